"""A form's reference images, fields and sums, and their JSON format. See docs/forms.md."""

import base64
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ivnet._utils.errors import wrap_file_errors
from ivnet._utils.text import format_list, normalize_text, truncate_text
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import check_choice, check_number, require
from ivnet.fields import compile_constraints
from ivnet.pages import iter_pages
from ivnet.pretrained import resolve_model_path

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""

KEY_COLUMNS = ("input", "page")
REVIEW_COLUMN = "needs_review"
RESERVED_NAMES = (*KEY_COLUMNS, REVIEW_COLUMN)
MAX_PAGES = 50
_MAX_BOXES = 10_000
_MAX_FILE_BYTES = 256 * 2**20
_MAX_LENGTH = 100
_MIN_BOX_SIZE = 4
# The keys of each type, besides `name` and `type`. The first is required.
TYPE_KEYS = {
    "text": ("box", "length", "pattern", "choices", "model"),
    "integer": ("box", "length", "model"),
    "decimal": ("box", "length", "decimals", "decimal_mark", "model"),
    "date": ("box", "length", "format", "model"),
    "checkbox": ("box",),
    "choice": ("options", "multiple"),
    "barcode": ("box",),
}
_JSON_TYPES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


@dataclass(frozen=True, eq=False)
class FormField:
    """One field of a template. The attributes are the keys of docs/forms.md.

    A choice's `box` encloses its `options`.
    """

    name: str
    type: str
    box: Box
    length: int | None = None
    pattern: str | None = None
    choices: tuple[str, ...] | None = None
    model: str | None = None
    decimals: int | None = None
    decimal_mark: str | None = None
    format: str | None = None
    options: Mapping[str, Box] = field(default_factory=dict)
    multiple: bool = False

    @property
    def is_written(self) -> bool:
        """Whether a field reader reads it."""
        return "model" in TYPE_KEYS[self.type]

    @property
    def is_numeric(self) -> bool:
        return self.type in ("integer", "decimal")

    @property
    def has_implied_mark(self) -> bool:
        """Whether its last boxes are the decimal places."""
        return bool(self.length and self.decimals)

    @property
    def mark_boxes(self) -> Mapping[str, Box]:
        """The box of each value that a mark can select."""
        return {"yes": self.box} if self.type == "checkbox" else self.options


class TemplatePage(NamedTuple):
    """A reference image, and the fields in its pixels."""

    image: Array
    fields: tuple[FormField, ...]


class FormSum(NamedTuple):
    """The field `total` should equal the sum of the fields `terms`."""

    total: str
    terms: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class FormTemplate:
    """The description of a form. Create it with `from_file`.

    Attributes
    ----------
    pages : tuple
        Each has a reference `image` and its `fields`.
    sums : tuple
        Each has the name of a `total` and of its `terms`.
    """

    pages: tuple[TemplatePage, ...] = field(repr=False)
    sums: tuple[FormSum, ...] = ()

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """Load and validate a JSON template. An error names the file and the key."""
        path = Path(path)
        with wrap_file_errors(path):
            require(path.stat().st_size <= _MAX_FILE_BYTES, "exceeds the limit of 256 MB")
            try:
                content = json.loads(path.read_bytes(), object_pairs_hook=_build_object)
            except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
                raise ValueError(f"is not valid JSON: {error}") from None
            _check_keys("the template", content, ["pages"], ["sums"])
            items = _check_type("pages", content["pages"], list)
            require(len(items) <= MAX_PAGES, f"pages must have at most {MAX_PAGES} items")
            pages = [_parse_page(f"pages[{i}]", item, path.parent) for i, item in enumerate(items)]
            fields = _index_fields(pages)
            sums = enumerate(_check_type("sums", content.get("sums", []), list, allow_empty=True))
            return cls(tuple(pages), tuple(_parse_sum(f"sums[{i}]", s, fields) for i, s in sums))

    @property
    def fields(self) -> list[FormField]:
        """The fields of all pages, in order."""
        return [field for page in self.pages for field in page.fields]

    @property
    def columns(self) -> list[str]:
        """The header of a table of results."""
        return [*KEY_COLUMNS, *(field.name for field in self.fields), REVIEW_COLUMN]


def resolve_template(template: FormTemplate | StrPath) -> FormTemplate:
    return template if isinstance(template, FormTemplate) else FormTemplate.from_file(template)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        require(count == 1, f"the key {key!r} occurs twice in one object")
    return dict(pairs)


def _check_type(key: str, value: Any, expected: type, *, allow_empty: bool = False) -> Any:
    if not isinstance(value, expected):
        actual = truncate_text(json.dumps(value), 40)
        raise ValueError(f"{key} must be {_JSON_TYPES[expected]}, not {actual}")
    require(value or allow_empty, f"{key} must not be empty")
    return value


def _check_keys(key: str, item: Any, required: Collection[str], optional: Collection[str]) -> None:
    _check_type(key, item, dict, allow_empty=True)
    known = list(dict.fromkeys([*required, *optional]))
    for name in item:
        require(name in known, f"{key} has the unknown key {name!r}; it takes {', '.join(known)}")
    for name in required:
        require(name in item, f"{key} lacks the key {name!r}")


def _parse_strings(key: str, value: Any) -> tuple[str, ...]:
    items = enumerate(_check_type(key, value, list))
    return tuple(normalize_text(_check_type(f"{key}[{i}]", item, str)) for i, item in items)


def _parse_page(key: str, item: Any, directory: Path) -> TemplatePage:
    _check_keys(key, item, ["image", "fields"], ["page"])
    source, number = _check_type(f"{key}.image", item["image"], str), item.get("page", 1)
    check_number(f"{key}.page", number, 1, 5000, integer=True)
    try:
        is_embedded = source.startswith("data:")
        file = base64.b64decode(source.partition(",")[2]) if is_embedded else directory / source
        page = next(islice(iter_pages(file), number - 1, None), None)
    except (ValueError, OSError) as error:
        raise ValueError(f"{key}.image cannot be read: {error}") from None
    if page is None:
        raise ValueError(f"{key}.page is {number}, but {key}.image has fewer pages")
    image = page[1]
    items = enumerate(_check_type(f"{key}.fields", item["fields"], list, allow_empty=True))
    fields = (_parse_field(f"{key}.fields[{i}]", field, image, directory) for i, field in items)
    return TemplatePage(image, tuple(fields))


def _parse_box(key: str, value: Any, image: Array) -> Box:
    require(len(_check_type(key, value, list)) == 4, f"{key} must be [left, top, right, bottom]")
    for index, number in enumerate(value):
        check_number(f"{key}[{index}]", number, 0, image.shape[1 - index % 2])
    left, top, right, bottom = value
    require(
        min(right - left, bottom - top) >= _MIN_BOX_SIZE,
        f"{key} must be [left, top, right, bottom], at least {_MIN_BOX_SIZE} pixels wide and high, "
        f"not {value}",
    )
    return left, top, right, bottom


def _parse_field(key: str, item: Any, image: Array, directory: Path) -> FormField:
    check_choice(f"{key}.type", _check_type(key, item, dict).get("type"), [*TYPE_KEYS])
    required, *optional = TYPE_KEYS[item["type"]]
    _check_keys(key, item, ["name", "type", required], optional)
    values = dict(item)
    for name in item.keys() & {"name", "pattern", "model", "format"}:
        _check_type(f"{key}.{name}", item[name], str)
    for name, low in ("length", 1), ("decimals", 0):
        check_number(f"{key}.{name}", item.get(name, low), low, _MAX_LENGTH, integer=True)
    check_choice(f"{key}.multiple", item.get("multiple", False), [True, False])
    check_choice(f"{key}.decimal_mark", item.get("decimal_mark", "."), [".", ","])
    values["name"] = normalize_text(item["name"])
    require(
        values["name"] not in ("", *RESERVED_NAMES) and ";" not in values["name"],
        f"{key}.name must not be blank, contain ';', or be input, page or {REVIEW_COLUMN}",
    )
    if "options" in item:
        options = _check_type(f"{key}.options", item["options"], dict).items()
        boxes = {name: _parse_box(f"{key}.options.{name}", box, image) for name, box in options}
        is_valid = all(name.strip() and ";" not in name for name in boxes)
        require(is_valid, f"{key}.options has a value that is blank or contains ';'")
        lefts, tops, rights, bottoms = zip(*boxes.values(), strict=True)
        values |= {"options": boxes, "box": (min(lefts), min(tops), max(rights), max(bottoms))}
    else:
        values["box"] = _parse_box(f"{key}.box", item["box"], image)
    if "choices" in item:
        values["choices"] = _parse_strings(f"{key}.choices", item["choices"])
    if "model" in item:
        model = directory / resolve_model_path(item["model"])
        require(model.is_file(), f"{key}.model: {item['model']} is no model file")
        values["model"] = item["model"] if item["model"].startswith("@") else str(model)
    try:
        compile_constraints(np.array(["0"]), f"{item.get('pattern', '')}|", None)
    except ValueError as error:
        raise ValueError(f"{key}.pattern: {error}") from None
    require(
        "format" not in item or _is_date_format(item["format"]),
        f"{key}.format must hold %d, %m, and %Y or %y, as in %d/%m/%Y",
    )
    return FormField(**values)


def _is_date_format(text: str) -> bool:
    return sorted(re.findall("%.?", text)) in (["%Y", "%d", "%m"], ["%d", "%m", "%y"])


def _index_fields(pages: list[TemplatePage]) -> dict[str, FormField]:
    fields: dict[str, FormField] = {}
    for page_index, page in enumerate(pages):
        for index, item in enumerate(page.fields):
            key = f"pages[{page_index}].fields[{index}].name"
            require(item.name not in fields, f"{key}: {item.name!r} is used twice")
            fields[item.name] = item
    box_count = sum(len(item.options) or 1 for item in fields.values())
    require(0 < box_count <= _MAX_BOXES, f"fields must have 1 to {_MAX_BOXES:,} boxes in all")
    return fields


def _parse_sum(key: str, item: Any, fields: Mapping[str, FormField]) -> FormSum:
    _check_keys(key, item, ["total", "terms"], [])
    total = normalize_text(_check_type(f"{key}.total", item["total"], str))
    terms = _parse_strings(f"{key}.terms", item["terms"])
    for name, names in ("total", [total]), ("terms", terms):
        invalid = [n for n in names if n not in fields or not fields[n].is_numeric]
        require(not invalid, f"{key}.{name}: {format_list(invalid)} is no integer or decimal field")
    require(len({total, *terms}) > len(terms), f"{key} names a field twice")
    return FormSum(total, terms)
