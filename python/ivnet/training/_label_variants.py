"""Labels that differ only in spelling, such as ``Barolo`` and ``barolo``, or ``1.0`` and ``1``."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np

from ivnet._utils.errors import AmbiguousInputError
from ivnet._utils.text import format_list, normalize_text
from ivnet._utils.types import Array
from ivnet._validation.checks import require

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.ASCII)
# Accents, invisible characters, and whatever joins two words. 1-2 is not 12, nor A- the grade A.
_INSIGNIFICANT = re.compile(r"[\u0300-\u036f\u00ad\u200b\ufeff]|(?<=\D)[\s_-]+(?=\w)")
_OUTER_PUNCTUATION = " .,*_'\""


def warn_of_variants(labels: Iterable[str]) -> None:
    """Warn of each label that is a spelling variant of another."""
    for first, *others in _group_variants(labels).values():
        for other in others:
            warnings.warn(f"{first!r} and {other!r} are learned as two classes", stacklevel=2)


def resolve_variants(
    labels: Array, classes: Array, new_classes: Collection[str], merge: bool
) -> Array:
    """Replace each variant of one of `classes` by that class if `merge` is set, or else raise.

    A label in `new_classes` is never a variant. Variants among other new labels get a warning.
    """
    distinct, inverse = np.unique(labels, return_inverse=True)
    names: list[str] = distinct.tolist()
    new_classes = set(map(normalize_text, new_classes))
    if absent := sorted(new_classes - set(names)):
        raise ValueError(f"the data has no label {format_list(absent)} to add as a new class")
    groups = _group_variants(classes.tolist())
    unknown = sorted(set(names) - {*classes.tolist(), *new_classes})
    variants = {name: groups[key] for name in unknown if (key := _get_spelling_key(name)) in groups}
    if variants and not merge:
        similar = format_list([matches[0] for matches in variants.values()])
        raise AmbiguousInputError(
            f"cannot learn {format_list(list(variants))} beside the model's {similar}, as only the "
            "spelling differs; merge them, or declare a new class",
            "merge_spellings",
            "new_classes",
        )
    for name, matches in variants.items():
        require(len(matches) == 1, f"{name!r} could be any of {format_list(matches)}; use one")
    warn_of_variants(name for name in unknown if name not in variants)
    return np.array([variants.get(name, [name])[0] for name in names])[inverse]


def parse_integer(label: str) -> int | None:
    """Return the integer whose canonical spelling is `label`, or None."""
    return int(label) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) else None


def _group_variants(labels: Iterable[str]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[_get_spelling_key(label)].append(label)
    return groups


def _get_spelling_key(label: str) -> object:
    text = unicodedata.normalize("NFKC", label)
    if _NUMBER.fullmatch(number := text.lower()):
        return Decimal(number.replace(",", "."))
    word = text.strip(_OUTER_PUNCTUATION)
    # Single characters that differ in case or accent are usually distinct, as are a and a_.
    if len(word) < 2:
        return text
    return _INSIGNIFICANT.sub("", unicodedata.normalize("NFD", word.casefold()))
