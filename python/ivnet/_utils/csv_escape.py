"""Escaping that keeps a spreadsheet from evaluating a CSV cell as a formula."""

import re

# A spreadsheet that splits at semicolons also starts a cell after each one.
_CELL_START = "(?:^|(?<=;))"
# A text's own apostrophes are escaped too, so that unescaping restores any text.
_FORMULA = r"""(?=[\s"']*[-+=@].)"""
FORMULA_START = re.compile(_CELL_START + _FORMULA)
# Such as -5, -.5, -12,50, -1,250.75, -1 250 or +3%. None can refer to a cell or call a function.
SIGNED_NUMBER = re.compile(r"[-+][.,]?[0-9]+([.,' ][0-9]+)*[.,%]?")


def escape_formula(text: str) -> str:
    """Return `text` with an apostrophe wherever a formula would start."""
    return text if SIGNED_NUMBER.fullmatch(text) else FORMULA_START.sub("'", text)


def unescape_formula(text: str) -> str:
    """Reverse `escape_formula`."""
    return re.sub(f"{_CELL_START}'{_FORMULA}", "", text)
