"""Users' labels and file names, made safe to compare and to show."""

import re
import unicodedata
from collections.abc import Sequence

# Control characters, line separators, marks that reorder text, and undecodable bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def normalize_text(text: str) -> str:
    """Strip outer whitespace and apply NFC, because neither difference is visible."""
    return unicodedata.normalize("NFC", text.strip())


def escape_control_characters(value: object) -> str:
    """Return `value` as one line of text, with terminal control characters escaped."""
    text = str(value)
    return text if text.isprintable() else _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_text(value: object, max_length: int) -> str:
    """Return `value`, escaped and truncated to `max_length` characters."""
    text = escape_control_characters(value)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_list(names: Sequence[object], max_items: int = 6) -> str:
    """Quote up to `max_items` of `names`, and count the rest."""
    shown = ", ".join(repr(n[:60] if isinstance(n, str) else n) for n in names[:max_items])
    return f"{shown} and {len(names) - max_items} more" if len(names) > max_items else shown


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 image" or "1,200 classes"."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural_suffix}"
