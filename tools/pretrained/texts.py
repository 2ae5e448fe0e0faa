"""The random texts of synthetic fields, and the characters that each reader knows."""

import re
import string
from typing import NamedTuple

DIGITS = string.digits
CAPITALS = string.ascii_uppercase
ACCENTED_CAPITALS = "ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÑÒÓÔÕÖÙÚÛÜ"
# A mark or a character that the reader does not know.
UNKNOWN = "\ufffd"
# These are drawn in their own way, and transcribed as other characters.
RAISED_POINT, LONG_DASH, CROSSED_BOX, EMPTY_BOX = "·", "—", "╳", "□"
_TRANSCRIPTIONS = str.maketrans({RAISED_POINT: ".", LONG_DASH: "-", CROSSED_BOX: "", EMPTY_BOX: ""})

# In a format, # is a digit, and # followed by two digits is a run of that range of lengths.
_NUMBER_FORMATS = {
    "#11": 10,
    "#13": 12,
    "#27": 28,
    "#1200|#12000|#12.000|#12.500|#1211|#12.00": 10,
    "#13.#23|#13.#33|#13,#23": 14,
    "#12,#33.#22|#12.#33,#22|#11.#33.#33": 4,
    "#12/#12/#24|#22/#22/#24|#12-#12-#24|#12.#12.#24": 6,
    "-#14|.#13|#23-#14|-#12.#22": 5,
    "+#22 #23|#12:#22|#12%|(#23) #13|#12½|#13 #33|#12·#13|#12 #12|#11 #11/#11|+#13": 10,
}
_SPACED_FORMATS = ["#13 #13", "#22 #22 #22", "#12 #33,#22", "#12 #11/#11", "#34 #34", "#12 %"]
_ENDINGS = [".", ".", ".-", ".-", "-", "=", ".=", LONG_DASH, "." + LONG_DASH]
# Real numbers have more ones than other digits (Benford's law).
_NUMBER_DIGITS = "1" + DIGITS
# Rough letter frequencies of Western European names.
_VOWELS = "AAAAEEEEEIIIOOOUUY"
# Codes tend to avoid the letters that resemble digits.
_CODE_LETTERS = "IOQ" + 4 * re.sub("[IOQ]", "", CAPITALS)
_CONSONANTS = "BBCCDDFFGGHHJKLLLLMMMNNNNPPQRRRRSSSTTTVVWXZ"


class Profile(NamedTuple):
    """What the fields of one reader hold, and the sizes of its layers."""

    characters: str
    unknown_characters: str
    """Those that are drawn for `UNKNOWN`. None equals one of `characters`."""
    letter_fraction: float
    layout_weights: dict[str, float]
    plane_count: int
    cell_count: int
    stroke_radius: int
    reading_stroke_radius: int
    """A larger one keeps a blurred digit whole if its line is sampled at too large a scale."""


PROFILES = {
    "digits": Profile(
        DIGITS + ".,-/ +:%()½=",
        "ABBCDEFGHKMNPRUVWXYadefhkmnprtuvwxxy$€?@",
        0,
        {"handwritten": 62, "boxes": 18, "printed": 13, "display": 13, "defocused": 11},
        72,
        2560,
        9,
        11,
    ),
    "alphanumeric": Profile(
        DIGITS
        + string.ascii_letters
        + ACCENTED_CAPITALS
        + ACCENTED_CAPITALS.lower()
        + "ØøÆæß"
        + ".,-/ +:%()=';!?&@#€$£",
        "ΩΣΨЖЯЮλξ¶§",
        0.85,
        {"handwritten": 43, "boxes": 13, "printed": 23, "sign": 21},
        96,
        3584,
        4,
        4,
    ),
}


def transcribe_text(text):
    return " ".join(text.translate(_TRANSCRIPTIONS).split())


def generate_text(profile, layout, sampler):
    """Return the characters to draw in a field of `layout`."""
    has_letters = sampler.draw_flag(profile.letter_fraction)
    if layout == "display":
        return "0" * sampler.randrange(3) + _fill_format(
            sampler.choice(["#25", "#25", "#25.#11", "#25.#11", "#13.#23"]), sampler
        )
    if layout == "defocused":
        return _fill_format(sampler.choice(["#11", "#11", "#13", "#24", "#12.#12"]), sampler)
    if layout == "boxes" and has_letters:
        words = [_generate_word(sampler) for _ in range(sampler.choice([1, 1, 1, 2]))]
        return sampler.choice("   -").join(words) + EMPTY_BOX * sampler.randrange(3)
    if layout == "boxes":
        prefix = sampler.choice([CROSSED_BOX, EMPTY_BOX, "0", "0"]) * sampler.randrange(3)
        return prefix + sampler.draw_string(
            "0" + _NUMBER_DIGITS, 0 if prefix else 1, 4 - len(prefix)
        )
    if sampler.draw_flag(0.04):
        return sampler.choice(["-", "-", LONG_DASH, "", "", "", UNKNOWN, UNKNOWN * 3])
    if not has_letters and layout == "printed" and sampler.draw_flag(0.2):
        text = _fill_format(sampler.choice(_SPACED_FORMATS), sampler)
    elif has_letters:
        text = _generate_words(profile, layout, sampler)
    else:
        number_format = sampler.choice(sampler.draw_key(_NUMBER_FORMATS).split("|"))
        text = _fill_format(number_format, sampler)
        if layout == "handwritten" and number_format[-1] in DIGITS and sampler.draw_flag(0.18):
            text += sampler.choice(_ENDINGS)
        text = text if "½" in profile.characters else text.replace("½", "")
    if sampler.draw_flag(0.03 if has_letters else 0.08):
        index = sampler.choice([0, len(text), sampler.randint(0, len(text))])
        text = text[:index] + UNKNOWN * sampler.choice([1, 1, 2, 3]) + text[index:]
    return text


def _fill_format(number_format, sampler):
    return re.sub(
        r"#(\d)(\d)",
        lambda match: sampler.draw_string(_NUMBER_DIGITS, *map(int, match.groups())),
        number_format,
    )


def _generate_word(sampler):
    letters, is_vowel = [], sampler.draw_flag(0.3)
    for _ in range(sampler.randint(1, 7)):
        letters.append(sampler.choice(_VOWELS if is_vowel else _CONSONANTS))
        if sampler.draw_flag(0.05):
            letters[-1] = sampler.choice(ACCENTED_CAPITALS + "ÉÉÉÉÈÜÖÄ")
        is_vowel ^= sampler.draw_flag(0.8)
    return "".join(letters)


def generate_caption(length, sampler):
    """Return a printed prompt or slogan of `length` characters."""
    text = " ".join(_generate_word(sampler) for _ in range(length))[:length].strip()
    return sampler.choice([text, text, text.title(), text.capitalize()])


def _generate_code(layout, sampler):
    groups = [sampler.draw_string(group, 1, 4) for group in (_CODE_LETTERS, DIGITS)]
    if sampler.draw_flag(0.5):
        groups.append(sampler.draw_string(sampler.choice([_CODE_LETTERS, DIGITS]), 1, 3))
    separators = ["", "", " ", "-"] + [" ", RAISED_POINT, UNKNOWN] * (layout == "sign")
    first, *others = sampler.sample(groups, len(groups))
    text = first + sampler.choice(separators) + sampler.choice(["", "", " ", "-"]).join(others)
    return UNKNOWN * (layout == "sign" and sampler.draw_flag(0.12)) + text


def _generate_words(profile, layout, sampler):
    if sampler.draw_flag(0.9 if layout == "sign" else 0.15):  # Such as a number plate.
        return _generate_code(layout, sampler)
    words = [_generate_word(sampler) for _ in range(sampler.choice([1, 1, 2]))]
    text = sampler.choice("     --'").join(words)
    if layout == "printed":
        text = sampler.choice([text, text.title(), text.title(), text.lower()])
        if sampler.draw_flag(0.3):
            index = sampler.choice([len(text), sampler.randint(0, len(text))])
            text = text[:index] + sampler.choice(profile.characters[-26:] + ":::..,") + text[index:]
    return text
