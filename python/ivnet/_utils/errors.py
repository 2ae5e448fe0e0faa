"""One-line errors that name the file."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeAlias

from ivnet._utils.text import escape_control_characters

InputError: TypeAlias = ValueError | OSError
"""The error of one input that cannot be read."""
ErrorHandler: TypeAlias = Callable[[InputError], object]


def raise_error(error: InputError) -> NoReturn:
    """Raise `error`. This is the default `ErrorHandler`."""
    raise error


class ParameterHint(Exception):
    """A message, and the keyword parameters that would resolve it.

    The command prints its own options instead of the parameters.
    """

    def __init__(self, message: str, *parameters: str) -> None:
        super().__init__(message, *parameters)
        self.message, self.parameters = message, parameters

    def __str__(self) -> str:
        return self.message + "".join(f" (use {parameter})" for parameter in self.parameters)


class AmbiguousInputError(ParameterHint, ValueError):
    """An input cannot be read unless a parameter says how."""


class AmbiguousInputWarning(ParameterHint, UserWarning):
    """An input was read on an assumption that a parameter can confirm or override."""


class OutputExistsError(ParameterHint, ValueError):
    """An output file exists, and may not be replaced."""


class FileContentError(ParameterHint, ValueError):
    """An error whose message already names its file."""


@contextmanager
def wrap_file_errors(
    path: str | os.PathLike[str], *decoder_errors: type[Exception]
) -> Iterator[None]:
    """Re-raise any error in the content of `path` as ``ValueError("path: cause")``."""
    error_types: tuple[type[Exception], ...] = ValueError, OSError, EOFError, zlib.error
    try:
        yield
    except FileContentError:
        raise
    except error_types + decoder_errors as error:
        # The system's own errors name the file; decoders raise OSError without a name.
        if isinstance(error, OSError) and error.filename is not None:
            raise
        hint = error if isinstance(error, ParameterHint) else ParameterHint(str(error).strip())
        cause = hint.message if isinstance(error, ValueError) else f"damaged file ({error})"
        message = escape_control_characters(f"{path}: {cause}")
        raise FileContentError(message, *hint.parameters) from error
