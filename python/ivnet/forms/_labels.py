"""Filled forms and a spreadsheet of their values, as data for training and evaluation."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

import numpy as np

from ivnet._estimator.predictions import TopKPredictions
from ivnet._utils.errors import ErrorHandler, raise_error, wrap_file_errors
from ivnet._utils.text import format_count, format_list
from ivnet._utils.types import StrPath
from ivnet._validation.checks import require
from ivnet.datasets import Dataset, TableOptions, iter_image_files, read_label_grid
from ivnet.forms._assembly import ExtractedForm, iter_extracted_forms
from ivnet.forms._reading import iter_results
from ivnet.forms._recognition import FormRecognizer
from ivnet.forms._template import REVIEW_COLUMN, FormTemplate, resolve_template
from ivnet.forms._values import is_equivalent, normalize_label
from ivnet.prediction import Predictor

Row = dict[str, str]
"""A form's labels, by the names of their fields."""

_FILE_COLUMNS = ("input", "file")


@dataclass(frozen=True)
class FormLabels:
    """The values of filled forms, as people keyed them: 7 may stand for a written 007.

    Attributes
    ----------
    path : path
        A text table or workbook, such as the corrected output of `read --form`. It has the column
        input or file, the column page if a file holds several forms, and any fields by name.
    template : FormTemplate or path
    """

    path: StrPath
    template: FormTemplate | StrPath = field(repr=False)

    def load_fields(
        self,
        pages: StrPath,
        n_jobs: int | None = None,
        on_error: ErrorHandler | None = None,
        **options: Unpack[TableOptions],
    ) -> Dataset:
        """Return the handwritten fields of the labelled forms among `pages`, with their texts."""
        template = resolve_template(self.template)
        pairs = list(self._iter_labelled_forms(pages, template, n_jobs, on_error, options))
        data, skipped = FormRecognizer(template, None, n_jobs).transcribe_labels(pairs)
        if skipped:
            message = f"skipped {format_count(len(skipped), 'field')} that do not show their label"
            warnings.warn(f"{message}: {format_list(skipped, 3)}", stacklevel=2)
        require(len(data), f"{self.path} labels no handwritten field of {pages}")
        return data

    def read_fields(
        self,
        pages: StrPath,
        predictor: Predictor,
        on_error: ErrorHandler | None = None,
        **options: Unpack[TableOptions],
    ) -> tuple[Dataset, TopKPredictions]:
        """Return each labelled field with its value as the label, and what `read_forms` gives."""
        template, n_jobs = resolve_template(self.template), predictor.n_jobs
        pairs = list(self._iter_labelled_forms(pages, template, n_jobs, on_error, options))
        recognizer = FormRecognizer(template, predictor, n_jobs)
        results = iter_results(template, recognizer, (form for form, _ in pairs))
        records = []
        for (form, labels), result in zip(pairs, results, strict=True):
            for item in (item for item in template.fields if item.name in labels):
                read, label = result.fields[item.name], labels[item.name]
                label = read.value if is_equivalent(item, read.value, label) else label
                image = form.evidence[item.name].images[0]
                records.append((image, label, read.region.full_name, read.value, read.confidence))
        images, texts, names, values, confidences = zip(*records, strict=True)
        top_k = TopKPredictions(np.array(values)[:, None], np.array(confidences)[:, None])
        return Dataset(list(images), np.array(texts), names, "images"), top_k

    def _iter_labelled_forms(
        self,
        pages: StrPath,
        template: FormTemplate,
        n_jobs: int | None,
        on_error: ErrorHandler | None,
        options: TableOptions,
    ) -> Iterator[tuple[ExtractedForm, Row]]:
        on_error, path = on_error or raise_error, Path(self.path)
        files = list(iter_image_files([Path(pages)], on_error))
        grid = read_label_grid(path, options, as_displayed=False).tolist()
        with wrap_file_errors(path):
            rows = _parse_rows(grid, template, _index_files(files), path.parent)
            require(rows, f"names no file of {pages}")
        labelled = {file for file, _ in rows}
        if len(template.pages) == 1:  # Otherwise a form may continue in the next file.
            files = [file for file in files if Path(file).resolve() in labelled]
        whole_files, form_count = set(), 0
        for form in iter_extracted_forms(files, template, n_jobs, on_error):
            file = Path(form.file).resolve()
            require(
                file not in whole_files,
                f"{path} needs a column page: {form.file} has several forms",
            )
            if (file, None) in rows:
                whole_files.add(file)
            if labels := rows.pop((file, None), None) or rows.pop((file, str(form.page)), None):
                form_count += 1
                yield form, labels
        require(form_count, f"no form of {pages} has a row in {path}")
        if missing := [f"{file.name}:page{page or 1}" for file, page in rows]:
            warnings.warn(
                f"no form was read for the rows of {format_list(missing, 3)}", stacklevel=2
            )


def _index_files(files: Iterable[str]) -> dict[str, Path]:
    """Return each file's resolved path by itself, and by its name if that is unique."""
    paths = [Path(file) for file in files]
    counts = Counter(path.name for path in paths)
    by_name = {path.name: path.resolve() for path in paths if counts[path.name] == 1}
    return by_name | {str(path.resolve()): path.resolve() for path in paths}


def _parse_rows(
    grid: list[list[str]], template: FormTemplate, files: dict[str, Path], directory: Path
) -> dict[tuple[Path, str | None], Row]:
    """Return the labels of each form among `files`, by its file and its page if that is given."""
    header, fields = grid[0], {item.name: item for item in template.fields}
    file_column = next((n for n in _FILE_COLUMNS if n in header and n not in fields), "")
    require(file_column, "needs a first row of column names, with input or file")
    require(fields.keys() & header, f"has no column for a field, such as {next(iter(fields))!r}")
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    require(not repeated, f"has several columns named {format_list(repeated)}")
    if unknown := set(header) - fields.keys() - {file_column, "page", REVIEW_COLUMN, ""}:
        warnings.warn(f"the template has no field {format_list(sorted(unknown))}", stacklevel=2)
    rows: dict[tuple[Path, str | None], Row] = {}
    for number, cells in enumerate(grid[1:], 2):
        record = dict(zip(header, cells, strict=True))
        # As in a manifest, a path is relative to the list, or else to the working directory.
        name = record[file_column]
        candidates = [str((base / name).resolve()) for base in (directory, Path())] + [name]
        if not (file := next((files[key] for key in candidates if key in files), None)):
            continue
        key = file, record.get("page") or None
        require(key not in rows, f"row {number} repeats the form {name}")
        labels = rows[key] = {}
        for column in fields.keys() & record:
            try:
                labels[column] = normalize_label(fields[column], record[column])
            except ValueError as error:
                raise ValueError(f"row {number}, column {column!r}: {error}") from None
    return rows
