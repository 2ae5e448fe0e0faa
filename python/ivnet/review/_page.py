"""Selects the images to review, and fills review.html with them."""

import hashlib
import heapq
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from ivnet._imaging import MAX_IMAGE_SIZE
from ivnet._utils.atomic_write import open_atomic
from ivnet._utils.csv_escape import FORMULA_START, SIGNED_NUMBER
from ivnet._utils.errors import ErrorHandler, raise_error
from ivnet._utils.text import escape_control_characters
from ivnet._utils.types import Array, StrPath
from ivnet._validation.checks import require
from ivnet.datasets import get_split_directory, read_image
from ivnet.output import (
    HTML_SUFFIXES,
    ArgumentError,
    check_output_path,
    encode_data_url,
    write_html_page,
)
from ivnet.prediction import (
    DEFAULT_THRESHOLD,
    LoadOptions,
    ModelInput,
    Predictor,
    TopKPredictions,
    get_labels,
    predict_files,
)

if TYPE_CHECKING:
    from ivnet.pages import TableSelection

_SOURCE = Path(__file__).with_name("review.html")
# The number of predictions that are offered for each image.
_TOP_K = 4
# Characters are downscaled to this size for `suggest`, to save memory.
_COMPARISON_SIZE = 128
# The maximum width and height of an image on the page.
_CHARACTER_SIZE = 192
_FIELD_SIZE = 768
_ENCODER_THREADS = 4
_MAX_CELL_NAME_LENGTH = 70


@dataclass(frozen=True)
class ReviewReport:
    """The result of `write_review_page`."""

    n_shown: int
    """If this is 0, no page was written."""
    n_omitted: int
    """The further images that need a review."""


class _Item(NamedTuple):
    """An image to review."""

    name: str
    pixels: Array | None = None
    """Present for a table cell, which has no file yet."""
    predictions: tuple[TopKPredictions, int] | None = None
    """The predictions for its batch, and its row in them."""
    label: str | None = None


def write_review_page(
    inputs: Sequence[StrPath],
    output: StrPath,
    predictor: Predictor | None = None,
    *,
    suspects: bool = False,
    fields: bool = False,
    count: int = 100,
    threshold: float | None = None,
    table: "TableSelection | None" = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
    on_error: ErrorHandler | None = None,
    **options: Any,
) -> ReviewReport:
    """Write a self-contained page on which to label and correct images.

    Parameters
    ----------
    inputs : sequence of path
        Images, or directories or manifests of them.
    output : path
        The HTML file. Table cells are saved in a directory beside it.
    predictor : Predictor, optional
        Show its least confident predictions. By default the page shows diverse images.
    suspects : bool
        The one input is labelled data; show its probable label errors.
    fields : bool
        Each image is a line of characters.
    count : int
        The maximum number of images.
    threshold : float, optional
        Show only the predictions below this confidence.
    table : ivnet.pages.TableSelection, optional
        The inputs are pages; show these cells.
    overwrite : bool
        Replace an existing `output`.
    n_jobs : int, optional
    on_error : callable, optional
        Called with the error of each invalid input, which is skipped. By default it is raised.
    **options
        Options of `ivnet.datasets.iter_inputs`. Here `split` is "train" by default.

    Returns
    -------
    ReviewReport
    """
    if suspects and (predictor or table or len(inputs) > 1):
        raise ArgumentError("`suspects` takes one labelled input, and no `predictor` or `table`")
    output, on_error, options = Path(output), on_error or raise_error, {"split": "train"} | options
    check_output_path(output, inputs, overwrite, HTML_SUFFIXES)
    paths = [get_split_directory(Path(path), options["split"]) for path in inputs]
    if predictor:
        reads_fields = predictor.input.kind == "fields"
        require(reads_fields or table or not fields, f"{predictor.name} does not read fields")
        title, fields = "The least confident predictions", reads_fields
        candidates = _iter_predictions(predictor, paths, table, on_error, options)
        items, n_flagged = _select_least_confident(candidates, count, threshold)
        classes = predictor.classes.tolist()
    elif suspects:
        title = "Probable label errors"
        items, classes = _find_label_errors(paths[0], fields, n_jobs, on_error, options)
        items, n_flagged = items[:count], len(items)
    else:
        title, classes, n_flagged = "Suggested images to label", [], 0
        items = _select_diverse(paths, count, fields, table, n_jobs, on_error, options)
    n_omitted = max(n_flagged - count, 0)
    with ThreadPoolExecutor(_ENCODER_THREADS) as pool:
        encode_item = partial(_encode_item, size=_FIELD_SIZE if fields else _CHARACTER_SIZE)
        entries = list(pool.map(encode_item, _iter_saved_items(items, output)))
    content = {"title": title, "areFields": fields, "classes": [] if fields else classes}
    return write_items(content, entries, n_omitted, output, overwrite)


def write_items(
    content: dict[str, Any], items: list[Any], n_omitted: int, output: Path, overwrite: bool
) -> ReviewReport:
    """Write review.html with `items` and the rest of its `content`, unless there are none."""
    if items:
        escaping = {"formulaStart": FORMULA_START.pattern, "signedNumber": SIGNED_NUMBER.pattern}
        extra = {"items": items, "listStem": output.stem, "omittedCount": n_omitted}
        write_html_page(_SOURCE, content | escaping | extra, output, overwrite)
    return ReviewReport(len(items), n_omitted)


def _iter_predictions(
    predictor: Predictor,
    paths: list[Path],
    table: "TableSelection | None",
    on_error: ErrorHandler,
    options: LoadOptions,
) -> Iterator[tuple[float, _Item]]:
    if table:
        from ivnet.pages import read_tables

        for result in read_tables(paths, predictor, table, top=_TOP_K, on_error=on_error):
            is_filled = result.cells.is_filled
            data, top_k = result.cells.to_dataset(is_filled), result.top_k.select_rows(is_filled)
            for row, confidence in enumerate(top_k.confidences.tolist()):
                yield confidence, _Item(data.names[row], data.samples[row], (top_k, row))
        return
    input_count = 0
    for batch in predict_files(predictor, paths, _TOP_K, on_error=on_error, **options):
        if _check_image_files(batch.names, on_error):
            input_count += len(batch.names)
            for row, confidence in enumerate(batch.confidences.tolist()):
                yield confidence, _Item(batch.names[row], None, (batch.top_k, row))
    require(input_count, "no image could be read")


def _select_least_confident(
    candidates: Iterable[tuple[float, _Item]], count: int, threshold: float | None
) -> tuple[list[_Item], int]:
    """Return up to `count` items, and the total number of low-confidence ones."""
    low_count = 0

    def filter_candidates() -> Iterator[tuple[float, _Item]]:
        nonlocal low_count
        for confidence, item in candidates:
            low_count += confidence < (DEFAULT_THRESHOLD if threshold is None else threshold)
            if threshold is None or confidence < threshold:
                yield confidence, item

    selected = heapq.nsmallest(count, filter_candidates(), key=lambda candidate: candidate[0])
    return [item for _, item in selected], low_count


def _find_label_errors(
    path: Path, fields: bool, n_jobs: int | None, on_error: ErrorHandler, options: LoadOptions
) -> tuple[list[_Item], list[str]]:
    """Return the samples of the probable label errors, and the classes of the data."""
    from ivnet.labelling import rank_label_errors

    model_input = ModelInput("fields") if fields else ModelInput("images", MAX_IMAGE_SIZE)
    data = model_input.load_dataset(path, options, on_error, n_jobs)
    _check_image_files(data.names, raise_error)
    labels, estimator = get_labels(data), _create_estimator(fields, n_jobs)
    indices, top_k = rank_label_errors(data.samples, labels, estimator)
    items = [_Item(data.names[i], None, (top_k, row), labels[i]) for row, i in enumerate(indices)]
    return items, np.unique(labels).tolist()


def _select_diverse(
    paths: list[Path],
    count: int,
    fields: bool,
    table: "TableSelection | None",
    n_jobs: int | None,
    on_error: ErrorHandler,
    options: LoadOptions,
) -> list[_Item]:
    from ivnet.labelling import suggest

    items, images = list[_Item](), list[Any]()
    if table:
        from ivnet.pages import iter_tables

        for cells in iter_tables(paths, table, n_jobs, on_error):
            data = cells.to_dataset(cells.is_filled)
            items += map(_Item, data.names, data.samples)
            images.extend(data.samples)
    else:
        model_input = ModelInput("fields") if fields else ModelInput("images", _COMPARISON_SIZE)
        for data in model_input.iter_batches(paths, options, on_error, n_jobs):
            if _check_image_files(data.names, on_error):
                items += map(_Item, data.names)
                # Fields are compared at full size, so only the sampled ones are decoded again.
                images.extend(data.names if fields else data.samples)
    require(images, "no image could be read")
    return [items[index] for index in suggest(images, count, _create_estimator(fields, n_jobs))]


def _create_estimator(fields: bool, n_jobs: int | None) -> Any:
    from ivnet.fields import FieldReader
    from ivnet.neocognitron import NeocognitronClassifier

    return (FieldReader if fields else NeocognitronClassifier)(n_jobs=n_jobs)


def _check_image_files(names: Sequence[str], on_error: ErrorHandler) -> bool:
    """Return whether a batch consists of image files. If it does not, call `on_error`."""
    # A batch comes from one kind of source, so its first name is representative.
    if len(names) and not Path(names[0]).is_file():
        on_error(ValueError(f"{names[0]} is not an image file, so a manifest cannot name it"))
        return False
    return True


def _iter_saved_items(items: Iterable[_Item], page: Path) -> Iterator[_Item]:
    """Yield the items with file names that a manifest can hold. Cells are saved beside `page`."""
    directory = page.with_name(f"{page.stem}-cells")
    for item in items:
        name = item.name
        if item.pixels is not None:
            stem = re.sub(r"\W", "-", Path(name).name)[-_MAX_CELL_NAME_LENGTH:]
            # No other image gets this name, so an earlier manifest stays valid.
            digest = hashlib.sha256(item.pixels.data).hexdigest()[:8]
            name = str(directory / f"{stem}-{digest}.png")
            directory.mkdir(exist_ok=True)
            with open_atomic(Path(name)) as file:
                Image.fromarray(item.pixels).save(file, "PNG")
        if name.encode(errors="replace").decode() == name:
            yield item._replace(name=name)
        else:
            warnings.warn(f"{name} is skipped: its name is not UTF-8; rename it", stacklevel=2)


def _encode_item(item: _Item, size: int) -> dict[str, Any]:
    """Return the JSON object that the page's script reads."""
    notes = {} if item.label is None else {item.label: "current label"}
    if item.predictions:
        (labels, confidences), row = item.predictions
        for label, confidence in zip(labels[row], confidences[row], strict=True):
            if np.isfinite(confidence):
                notes.setdefault(label, f"{confidence:.0%}")
    return {
        # In a manifest, a path that starts with "./" may be relative to the working directory.
        "file": os.path.join(".", item.name),  # noqa: PTH118  # Path drops the dot.
        "name": escape_control_characters(item.name),
        "options": [*notes.items()],
        "image": encode_data_url(read_image(item.name, max_side=size)),
    }
