"""``ivnet predict`` and ``ivnet read``: stream the predictions as rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ivnet.cli._console import ErrorLog, open_progress_bar, print_diagnostic, print_status
from ivnet.cli._options import pop_predictor, pop_table_selection
from ivnet.output import (
    Rows,
    RowWriter,
    check_figure_path,
    format_count,
    format_csv,
    open_row_writer,
    save_figure,
)
from ivnet.prediction import DEFAULT_THRESHOLD, RowFormat, TopKPredictions, predict_files

if TYPE_CHECKING:
    from ivnet.pages import TableResult

# A table's own layout has no confidences, and a constraint can force a text that is not written.
# Without --cut-off, a constrained cell below this confidence gets a warning.
_MIN_CONSTRAINED_CONFIDENCE = 0.5


def write_predictions(
    column_name: str,
    inputs: tuple[Path, ...],
    top: int,
    threshold: float | None,
    cells: bool,
    plot: Path | None,
    output: Path | None,
    overwrite: bool,
    self_train: bool = False,
    **options: Any,
) -> int:
    """Write a "label" or a "text" for each input. Return the exit status."""
    sources = [*inputs, options["model"], options.get("choices")]
    table, errors = pop_table_selection(options), ErrorLog()
    # JSON Lines has records, and no layout.
    lists_cells = cells or (output is not None and output.suffix.lower() == ".jsonl")
    if table and top > 1 and not lists_cells:
        raise click.UsageError("with --table, --top needs --cells")
    if plot and not table:
        raise click.UsageError("--plot needs --table or --form")
    if plot:
        check_figure_path(plot, sources, overwrite)
    predictor, row_format = pop_predictor(options), RowFormat(column_name, top, threshold)
    if not table:
        if column_name == "text":
            predictor.check_reads_fields("use `predict`, or train with --fields")
        batches = predict_files(
            predictor, inputs, top, self_train=self_train, on_error=errors.log_error, **options
        )
        with _open_results(output, row_format.build_header("input"), sources, overwrite) as write:
            for batch in batches:
                write(row_format.build_rows([batch.names], batch.top_k))
        return errors.exit_status

    from ivnet.pages import CELL_KEYS, read_tables

    header = row_format.build_header(*CELL_KEYS) if lists_cells else []
    results = read_tables(
        inputs,
        predictor,
        table,
        top=top,
        keep_pages=bool(plot),
        self_train=self_train,
        on_error=errors.log_error,
    )
    first_page: list[TableResult] = []
    with _open_results(output, header, sources, overwrite) as write:
        for result in results:
            write((_build_cell_rows if lists_cells else _build_table_rows)(result, row_format))
            pixels = result.cells.page_pixels
            if plot and (not first_page or pixels is first_page[0].cells.page_pixels):
                first_page.append(result)
    if plot and first_page:
        save_figure(_draw_page(first_page), plot, overwrite=overwrite)
    return errors.exit_status


def write_forms(
    template_path: Path,
    inputs: tuple[Path, ...],
    threshold: float | None,
    plot: Path | None,
    output: Path | None,
    overwrite: bool,
    self_train: bool,
    **options: Any,
) -> int:
    """Write a row for each form. Return the exit status."""
    from ivnet.forms import FormTemplate, iter_forms

    sources, errors = [*inputs, template_path, options["model"]], ErrorLog()
    if plot:
        check_figure_path(plot, sources, overwrite)
    template = FormTemplate.from_file(template_path)
    forms = iter_forms(
        inputs,
        template,
        pop_predictor(options),
        threshold=DEFAULT_THRESHOLD if threshold is None else threshold,
        self_train=self_train,
        keep_pages=bool(plot),
        on_error=errors.log_error,
    )
    first_form, flagged_count = None, 0
    with _open_results(output, template.columns, sources, overwrite) as write:
        for form in forms:
            write(form.to_rows())
            first_form, flagged_count = first_form or form, flagged_count + bool(form.needs_review)
    if flagged_count:
        print_status(f"Fields need a review in {format_count(flagged_count, 'form')}.")
    if plot and first_form:
        save_figure(first_form.plot(), plot, overwrite=overwrite)
    return errors.exit_status


@contextmanager
def _open_results(
    path: Path | None, header: list[str], sources: Sequence[Path | None], overwrite: bool
) -> Iterator[RowWriter]:
    """Yield a function that appends rows to the file at `path`, or prints them as CSV."""
    row_count = 0

    def print_rows(rows: Rows) -> None:
        first_rows = [header] if header and rows.values and not row_count else []
        click.echo(format_csv([*first_rows, *rows.values]), nl=False)

    def write_rows(rows: Rows) -> None:
        nonlocal row_count
        append_rows(rows)
        row_count += len(rows.values)
        advance(len(rows.values))

    writer = open_row_writer(path, header, sources, overwrite) if path else nullcontext(print_rows)
    with writer as append_rows, open_progress_bar(prints_results=path is None) as advance:
        yield write_rows
        if path and not row_count:
            raise ValueError(f"no input could be read, so {path} was not written")
    if path:
        print_status(f"Wrote {format_count(row_count, 'row')} to {path}")


def _build_cell_rows(result: "TableResult", row_format: RowFormat) -> Rows:
    cells = result.cells
    rows, columns = ((indices + 1).tolist() for indices in cells.positions)
    table_keys: list[Any] = [[key] * len(rows) for key in (cells.file, cells.page, cells.number)]
    return row_format.build_rows([*table_keys, rows, columns], result.top_k)


def _build_table_rows(result: "TableResult", row_format: RowFormat) -> Rows:
    """Return the texts in the table's own layout, and warn of those with low confidence."""
    top_k, names, cut_off = result.top_k, result.cells.names, row_format.cut_off
    thresholds = np.where(result.is_constrained, _MIN_CONSTRAINED_CONFIDENCE, 0)
    for index in np.flatnonzero(top_k.confidences < (thresholds if cut_off is None else cut_off)):
        text, confidence = str(top_k.labels[index]), top_k.confidences[index]
        hint = "; it may not match the pattern or choices" if result.is_constrained[index] else ""
        message = f"{names[index]} is read as {text!r} with low confidence ({confidence:.4f}){hint}"
        print_diagnostic(message, "warning")
    highlighted = np.argwhere(result.confidences < row_format.threshold).tolist()
    return Rows(result.texts.tolist(), [(row, column) for row, column in highlighted])


def _draw_page(results: list["TableResult"]) -> Any:
    from ivnet.plot import cells as draw_cells

    corners = np.concatenate([r.cells.table.corners[r.cells.positions] for r in results])
    top_k = TopKPredictions.concatenate_batches([result.top_k for result in results])
    return draw_cells(results[0].cells.page_pixels, corners, top_k.labels, top_k.confidences)
