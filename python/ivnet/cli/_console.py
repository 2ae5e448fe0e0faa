"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import click

from ivnet.output import ArgumentError, ParameterHint, escape_control_characters

# The option for each parameter that an error may name, unless it has the parameter's name.
_OPTIONS = {
    "columns": "--feature-column",
    "ignore_columns": "--ignore-column",
    "overwrite": "--force",
    "new_classes": "--new-class",
    "training_data": "--data",
    "header": "--header or --no-header",
    "method": "--model",
    "predictor": "--model",
    "parameters": "--set",
    "forget_classes": "--forget-class",
    "ivnet.pages": "--table",
}


def print_lines(*lines: str) -> None:
    click.echo("\n".join(map(escape_control_characters, lines)))


def print_status(line: str) -> None:
    click.echo(escape_control_characters(line), err=True)


def print_diagnostic(message: object, kind: str = "error") -> None:
    """Print an error or a warning in one line."""
    if sys.stderr.isatty():  # The line replaces any progress bar.
        click.echo("\r\x1b[K", err=True, nl=False)
    print_status(f"ivnet: {kind}: {message}")


def format_error(error: BaseException | str) -> str:
    """Return an error or a warning as one line that names options instead of parameters."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ParameterHint):
        error = ParameterHint(error.message, *map(_get_option, error.parameters))
    elif isinstance(error, ArgumentError):
        error = re.sub(r"`(\w+)`", lambda match: _get_option(match[1]), str(error))
    return " ".join(str(error).splitlines())


def _get_option(parameter: str) -> str:
    return _OPTIONS.get(parameter, f"--{parameter.replace('_', '-')}")


def print_json(report: Any) -> None:
    click.echo(json.dumps(asdict(report), default=str))


def print_table(rows: Iterable[Sequence[object]], indent: str = "  ") -> None:
    """Print aligned columns."""
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print_lines(*(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


class ErrorLog:
    """Reports unreadable inputs, so that the rest of a batch can continue."""

    def __init__(self) -> None:
        self.exit_status = 0

    def log_error(self, error: Exception) -> None:
        """Print `error`, and set the exit status to 1."""
        self.exit_status = 1
        print_diagnostic(format_error(error))


@contextmanager
def open_progress_bar(*, prints_results: bool) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar, which is hidden if results go to the terminal."""
    if (prints_results and sys.stdout.isatty()) or not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(unit=" rows", leave=False) as bar:
        yield bar.update
