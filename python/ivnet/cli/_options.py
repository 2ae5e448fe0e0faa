"""Options that several commands share, and the parsing of their values."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from click import option

from ivnet.pretrained import resolve_model_path

if TYPE_CHECKING:
    from ivnet.pages import TableSelection
    from ivnet.prediction import Predictor

Arguments: TypeAlias = dict[str, Any]
"""A command's arguments, named as the parameters of its library function."""
Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


class _ModelPath(click.Path):
    def convert(self, value: Any, *context: Any) -> Any:
        return super().convert(resolve_model_path(value), *context)


MODEL = _ModelPath(exists=True, dir_okay=False, path_type=Path)
INPUT = click.Path(exists=True, path_type=Path)
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# One of several inputs. If it cannot be read, it is reported and the others are still read.
BATCH_INPUT = click.Path(readable=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


def combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that adds `options` in order."""
    return lambda command: reduce(lambda result, add: add(result), reversed(options), command)


def parse_assignments(texts: tuple[str, ...]) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. A value is a Python literal, or else a string."""
    values = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not (name and value):
            raise click.UsageError(f"--set {text!r} is not NAME=VALUE, such as order=2")
        try:
            values[name] = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
        except (ValueError, SyntaxError, TypeError):
            values[name] = value
    return values


def parse_fraction(text: str) -> float:
    """Parse a fraction such as 0.01 or 1%."""
    with suppress(ValueError):
        if 0 <= (fraction := float(text.removesuffix("%")) / (100 if "%" in text else 1)) <= 1:
            return fraction
    raise ValueError(f"{text!r} is not a fraction, such as 0.9 or 90%.")


def _parse_shape(text: str) -> tuple[int, int]:
    if not (sizes := re.fullmatch(r"(\d{1,5})[xX×,](\d{1,5})", text)):
        raise ValueError(f"{text!r} is not a height and width, such as 28x20.")
    return int(sizes[1]), int(sizes[2])


def _require_table(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    if value and not context.params["table"]:
        raise click.UsageError(f"{parameter.opts[0]} needs --table")
    return value


def pop_predictor(arguments: Arguments) -> "Predictor":
    """Remove the model and any --pattern, --choices and --classes, and load them."""
    from ivnet.prediction import Constraint, Predictor

    pattern, file = arguments.pop("pattern", None), arguments.pop("choices", None)
    choices = Constraint.from_file(file, **arguments).choices if file else None
    constraint = Constraint(pattern, choices, arguments.pop("classes", ()))
    return Predictor.load(arguments.pop("model"), constraint, n_jobs=arguments.pop("n_jobs"))


def pop_table_selection(arguments: Arguments) -> "TableSelection | None":
    """Remove the options that select table cells. Return None without --table."""
    skip_rows, all_tables = arguments.pop("skip_rows"), arguments.pop("all_tables")
    patterns, ignored = dict(arguments.pop("column_patterns", ())), arguments["ignore_columns"]
    if not arguments.pop("table"):
        return None
    if not all(re.fullmatch(r"[1-9]\d{0,5}", column) for column in ignored):
        raise click.UsageError("with --table, --ignore-column takes a number from 1")
    from ivnet.pages import TableSelection

    return TableSelection(skip_rows, tuple(map(int, ignored)), patterns, all_tables)


def convert_page_labels(arguments: Arguments) -> None:
    """Replace --labels, --form and the table's options by `cell_labels` or `form_labels`."""
    check_form_options(arguments)
    path, template = arguments.pop("labels"), arguments.pop("form")
    if selection := pop_table_selection(arguments):
        from ivnet.pages import CellLabels

        if not path:
            raise click.UsageError("--table needs --labels, a CSV file of the table's shape")
        arguments["cell_labels"] = CellLabels(path, selection)
    elif template:
        from ivnet.forms import FormLabels

        if not path:
            raise click.UsageError("--form needs --labels, a spreadsheet of the forms' values")
        arguments["form_labels"] = FormLabels(path, template)
    elif path:
        raise click.UsageError("--labels needs --table or --form")


def check_form_options(arguments: Arguments) -> None:
    """Reject the options that a template replaces."""
    given = [name for name in ("table", "pattern", "choices", "suspects") if arguments.get(name)]
    if "cells" in arguments and arguments["top"] > 1:  # The --top of `evaluate` is another option.
        given.append("top")
    if arguments["form"] and given:
        raise click.UsageError(f"--form conflicts with --{given[0]}")


flag = partial(option, is_flag=True)
repeated = partial(option, multiple=True)
_table_option = partial(option, callback=_require_table)

model = click.argument("model", type=MODEL)
inputs = click.argument("inputs", metavar="INPUT...", type=BATCH_INPUT, nargs=-1, required=True)
as_json = flag("--json", "as_json", help="Print the report as JSON.")
force = flag("--force", "overwrite", help="Replace the output file if it exists.")
fields = flag("--fields", help="Each image is a line of characters, and its label their text.")
threshold = partial(option, "--cut-off", "threshold", type=parse_fraction, metavar="CONFIDENCE")
jobs = option(
    "--jobs", "-j", "n_jobs", type=click.IntRange(1), metavar="N", help="Threads. [default: all]"
)
constraints = combine_options(
    option("--pattern", metavar="REGEX", help="A regular expression for the whole text."),
    option("--choices", type=INPUT_FILE, help="A text file with an allowed text on each line."),
)
table = combine_options(
    flag("--table", is_eager=True, help="The input is images, PDFs or TIFFs of a ruled table."),
    _table_option(
        "--skip-rows",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="With --table: skip N header rows.",
    ),
    _table_option(
        "--all-tables", is_flag=True, help="With --table: every table, not each page's largest."
    ),
)
form = option(
    "--form",
    type=INPUT_FILE,
    metavar="TEMPLATE",
    help="The input is images, PDFs or TIFFs of this form. See `ivnet template`.",
)
self_train = flag(
    "--self-train", help="First adapt the model to the inputs' handwriting, without labels."
)
labels = option(
    "--labels",
    type=INPUT_FILE,
    help="With --table or --form: a CSV file or workbook of the values.",
)
column_patterns = _table_option(
    "--column-pattern",
    "column_patterns",
    type=(click.IntRange(1), str),
    multiple=True,
    metavar="N REGEX",
    help="With --table: the pattern of column N, from 1. May be repeated.",
)


def add_load_options(split: str) -> Decorator:
    """Return a decorator that adds the options of `ivnet.datasets.load`."""
    return combine_options(
        option(
            "--split",
            type=click.Choice(["train", "test"]),
            default=split,
            help=f"The split to read, if the data has splits. [default: {split}]",
        ),
        option(
            "--label-column",
            metavar="NAME",
            help="A table's column of labels; without a header, its number from 1.",
        ),
        repeated(
            "--ignore-column",
            "ignore_columns",
            metavar="NAME",
            help="Skip a table's column, such as one of comments. May be repeated.",
        ),
        repeated(
            "--feature-column",
            "columns",
            metavar="NAME",
            callback=lambda _, __, names: names or None,
            help="Use only these columns as features. May be repeated.",
        ),
        option("--header/--no-header", default=None, help="Whether a table names its columns."),
        option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark."),
        option(
            "--encoding",
            metavar="NAME",
            help="A text table's encoding. [default: UTF-8, UTF-16 or Windows-1252, by content]",
        ),
        option("--separator", metavar="CHARACTER", help="A table's separator, such as ';' or tab."),
        option("--sheet", metavar="NAME", help="The sheet to read of a workbook."),
        option(
            "--image-shape",
            type=_parse_shape,
            metavar="HxW",
            help="Read rows of numbers as images of this height and width.",
        ),
        option(
            "--transpose/--no-transpose",
            default=None,
            help="Swap each image's rows and columns. [default: only files named as EMNIST's]",
        ),
    )


prediction = combine_options(
    option(
        "--top",
        type=click.IntRange(1, 100),
        default=1,
        metavar="N",
        help="List the N most probable predictions.",
    ),
    threshold(help="Flag the predictions below this confidence."),
    table,
    column_patterns,
    _table_option("--cells", is_flag=True, help="With --table: a row for each cell."),
    option("--plot", type=OUTPUT, help="With --table or --form: draw the first page's results."),
    option(
        "--output",
        "-o",
        type=OUTPUT,
        help="Write a .csv, .xlsx or .jsonl file. A workbook highlights low-confidence cells.",
    ),
    force,
    jobs,
    add_load_options("test"),
)
