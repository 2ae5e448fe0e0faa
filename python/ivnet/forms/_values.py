"""The relation between a field's text, as it is written, and its value, as it is keyed."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache

from ivnet.forms._template import FormField
from ivnet.prediction import Constraint

_DATE_SEPARATOR = "( ?[-./] ?| )"
# A later year of two digits belongs to the previous century.
_MAX_YEARS_AHEAD = 10
_MAX_DROPPED_ZEROS = 20
_UNMARKED = {"", "0", "no", "false", "n"}


def build_constraint(field: FormField) -> Constraint:
    """Return the texts that the field may hold. It may always be empty."""
    if field.type == "text":
        pattern = field.pattern or (field.length and f"( ?[^ ]){{1,{field.length}}}")
        return Constraint(
            f"{pattern}|" if pattern else None, field.choices and (*_spell_choices(field), "")
        )
    if field.type == "date":
        groups = rf"\d{{1,4}}{_DATE_SEPARATOR}\d\d?{_DATE_SEPARATOR}\d{{1,4}}"
        counts = [field.length] if field.length else [6, 8]
        return Constraint("|".join([groups, *(rf"([-./]? ?\d){{{n}}}" for n in counts), "[-./ ]*"]))
    if field.length:  # A dash may fill an unused box.
        mark = "[.,]? ?" if field.type == "decimal" else ""
        return Constraint(rf"({mark}[\d-] ?){{0,{field.length}}}{mark}")
    integer = r"([-+] ?)?\d( ?\d|[.,]\d\d\d)*"
    number = integer if field.type == "integer" else rf"({integer}|-?) ?([.,] ?(\d+|-+)?)?"
    return Constraint(f"{number}|-*")


@lru_cache(maxsize=256)
def _spell_choices(field: FormField) -> dict[str, str]:
    """Return the choice for each of its spellings. People write block capitals."""
    choices = field.choices or ()
    return {choice.upper(): choice for choice in choices} | {choice: choice for choice in choices}


def parse_text(field: FormField, text: str) -> list[str]:
    """Return each value that `text` may mean: several if it is ambiguous, and none if invalid."""
    if field.type == "text":
        return [_spell_choices(field).get(text, text)]
    if not re.search(r"\d", text):
        return [""]
    if field.type == "date":
        return _parse_date(field, text)
    compact = text.replace(" ", "")
    digits = compact.strip("+-")
    if "-" in digits:
        return []
    signs = [""]
    if re.match(r"-[^-]", compact):
        signs = ["", "-"] if field.length == len(compact) else ["-"]
    if field.type == "integer":
        numbers = [re.sub("[.,]", "", digits)]
    elif digits.isdigit():
        numbers = _place_decimal_mark(field, text, digits)
    else:
        numbers = _parse_decimal(field, digits)
    return list(dict.fromkeys(_format_number(sign + n) for n in numbers for sign in signs))


def _place_decimal_mark(field: FormField, text: str, digits: str) -> list[str]:
    """Return the meanings of a decimal without a mark, which a printed line may stand for."""
    place_count = 2 if field.decimals is None else field.decimals
    if field.has_implied_mark:
        empty_count = text[text.rindex(digits[-1]) :].count("-")
        scaled = Decimal(digits + "0" * min(empty_count, place_count)).scaleb(-place_count)
        others = [Decimal(digits).scaleb(-place_count)] if empty_count > place_count else []
        return [f"{number:f}" for number in (scaled, *others)]
    is_ambiguous = field.length or field.decimals or re.search(r"\d \d\d$", text)
    return [digits, f"{Decimal(digits).scaleb(-place_count):f}"] if is_ambiguous else [digits]


def _parse_decimal(field: FormField, text: str) -> list[str]:
    *groups, last = re.split("[.,]", text)
    fraction, integer, mark = (
        f"{''.join(groups)}.{last}",
        "".join([*groups, last]),
        text[-len(last) - 1],
    )
    if len(last) != 3 or not groups[0].strip("0") or len(groups[0]) > 3:
        return [fraction]
    if len(groups) > 1:
        return [integer if text.count(mark) > 1 else fraction]
    if field.decimal_mark:
        return [fraction if mark == field.decimal_mark else integer]
    if field.decimals is not None:
        return [fraction if field.decimals == 3 else integer]
    return [fraction, integer] if mark == "." else [integer, fraction]


def _format_number(text: str) -> str:
    number = Decimal(text)
    return f"{number if number else abs(number):f}"


def _parse_date(field: FormField, text: str) -> list[str]:
    """Return an ISO date, or without a format the text, whose order of day and month is unknown."""
    groups = re.findall(r"\d+", text)
    if not field.format:
        if len(groups) != 3:
            return ["".join(groups)]
        return [(re.findall("[-./]", text) or ["/"])[0].join(groups)]
    directives = re.findall("%[dmyY]", field.format)
    if len(groups) != 3:
        digits = "".join(groups)
        sizes = [len(digits) - 4 if d in ("%y", "%Y") else 2 for d in directives]
        groups = [digits[sum(sizes[:i]) : sum(sizes[: i + 1])] for i in range(3)]
    for year in "%Y", "%y":
        with suppress(ValueError):
            layout = re.sub("%[yY]", year, " ".join(directives))
            parsed = datetime.strptime(" ".join(groups), layout).date()
            is_past = year == "%y" and parsed.year > date.today().year + _MAX_YEARS_AHEAD
            return [parsed.replace(year=parsed.year - 100 * is_past).isoformat()]
    return []


def get_number(value: str) -> Decimal:
    """Return the value of a numeric field in a sum, where an empty one counts as 0."""
    return Decimal(value or 0)


def normalize_label(field: FormField, label: str) -> str:
    """Return a keyed value in a form that equals that of the same value in other spellings."""
    if field.type == "checkbox":
        return "" if label.lower() in _UNMARKED else "yes"
    if field.type == "choice":
        unpadded = {name.lstrip("0") or "0": name for name in field.options} | {
            n: n for n in field.options
        }
        selected = {unpadded.get(name.strip(), name.strip()) for name in label.split(";")} - {""}
        if unknown := selected - field.options.keys():
            raise ValueError(f"{min(unknown)!r} is not one of its options")
        return ";".join(name for name in field.options if name in selected)
    if field.type == "date" and label:
        with suppress(ValueError):  # A spreadsheet stores a date as such.
            if "-" in label:
                return datetime.fromisoformat(label).date().isoformat()
        if not (values := _parse_date(field, label)):
            raise ValueError(f"{label!r} is not a date in the format {field.format}")
        return values[0]
    if field.is_numeric:
        if re.fullmatch(r"[-+]?(\d+(\.\d*)?)|", label, re.ASCII):
            return _format_number(f"{get_number(label).normalize():f}")
        pattern = build_constraint(FormField(field.name, field.type, field.box)).pattern
        values = parse_text(field, label) if re.fullmatch(pattern or "", label) else []
        if len(values) != 1:
            raise ValueError(f"{label!r} is not an unambiguous number")
        return normalize_label(field, values[0])
    if field.pattern and label:
        # A spreadsheet drops a number's leading zeros.
        padded = (
            label.zfill(len(label) + n) for n in range(_MAX_DROPPED_ZEROS * label.isdigit() + 1)
        )
        return next((text for text in padded if re.fullmatch(field.pattern, text)), label)
    return label


def is_equivalent(field: FormField, value: str, label: str) -> bool:
    """Return whether a result agrees with a normalized label."""
    if field.type == "date" and value and label:
        return bool(value == label or re.fullmatch(build_label_pattern(field, label), value))
    return (
        normalize_label(field, value) == label
        if field.is_numeric
        else value.upper() == label.upper()
    )


def build_label_pattern(field: FormField, label: str) -> str:
    """Return the texts that a normalized label may stand for."""
    if field.type == "text":
        return re.escape(label)
    if not label:
        return "[-./ ]*"
    if field.type == "date":
        groups = re.findall(r"\d+", label)
        orders = [groups]
        with suppress(ValueError):
            keyed = date.fromisoformat(label if "-" in label else "")
            layouts = [field.format] if field.format else ["%d %m %Y", "%m %d %Y", "%Y %m %d"]
            orders = [re.findall(r"\d+", keyed.strftime(f.replace("%", " %"))) for f in layouts]
        spellings = ([_build_date_part(group) for group in groups] for groups in orders)
        return "|".join(f"{_DATE_SEPARATOR}?".join(parts) for parts in spellings)
    integer, _, fraction = label.removeprefix("-").partition(".")
    digits = "[., ]?".join(integer.lstrip("0"))
    max_fillers = max(field.length - len(integer.lstrip("0")), 0) if field.length else ""
    pattern = f"{'- ?' * label.startswith('-')}([0-] ?){{0,{max_fillers}}}{digits}"
    if field.type == "decimal":
        # Where the mark is implied, leading zeros may be omitted.
        decimals = fraction if digits or not field.decimals else fraction.lstrip("0")
        return f"{pattern} ?([.,] ?{' ?'.join(fraction)}|{' ?'.join(decimals)})( ?[0-])*"
    return f"{pattern}( ?-)*"


def _build_date_part(digits: str) -> str:
    if len(digits) == 4:
        return f"({' ?'.join(digits[:2])} ?)?{' ?'.join(digits[2:])}"
    return f"(0 ?)?{' ?'.join(digits.removeprefix('0'))}"
