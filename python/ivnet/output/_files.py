"""Output files, which are checked before the work starts and written atomically."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ivnet._utils.atomic_write import check_replaceable, open_atomic
from ivnet._utils.errors import OutputExistsError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ivnet._utils.types import StrPath

_FIGURE_DPI = 150
# `ivnet.datasets` skips these files in a directory, except for the table of a split.
_RESULT_EXTENSIONS = {".csv", ".xlsx", ".jsonl", ".html", ".htm"}
_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation"}


class ArgumentError(ValueError):
    """Arguments conflict, or one is missing. The message names each parameter in backticks."""


def check_output_path(
    path: Path, inputs: Iterable["StrPath | None"], overwrite: bool, suffixes: Collection[str] = ()
) -> None:
    """Raise an error if `path` is unwritable, is among `inputs`, or exists without `overwrite`.

    If `suffixes` are given, the extension of `path` must be one of them.
    """
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the output's name must end in {', '.join(suffixes)}")
    check_replaceable(path)
    if not path.exists():
        return
    if any(_is_part_of_input(path, Path(source)) for source in inputs if source):
        raise ValueError(f"{path} is among the inputs; choose another name for the output")
    if not overwrite:
        raise OutputExistsError(f"{path} exists; choose another name, or replace it", "overwrite")


def _is_part_of_input(path: Path, source: Path) -> bool:
    """Return whether `path` is the file `source`, or may be read from the directory `source`."""
    from zipfile import is_zipfile

    if not source.is_dir():
        return source.exists() and path.samefile(source)
    target = path.resolve()
    if target in (f.resolve() for f in source.glob("*.*") if f.stem.lower() in _SPLIT_NAMES):
        return True
    # A link lies in one directory, and its target may lie in another.
    directories = {*target.parents, *(path.parent.resolve() / path.name).parents}
    is_result = target.suffix.lower() in _RESULT_EXTENSIONS or is_zipfile(path)  # A model is a zip.
    return source.resolve() in directories and not is_result


@contextmanager
def open_output(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a file that appears at `path`, which passed `check_output_path`, on success."""
    with wrap_concurrent_creation(path), open_atomic(path, overwrite=overwrite) as file:
        yield file


@contextmanager
def wrap_concurrent_creation(path: Path) -> Iterator[None]:
    """Explain the `FileExistsError` of an output that was created after `check_output_path`."""
    try:
        yield
    except FileExistsError:
        message = f"another program created {path} meanwhile; choose another name, or replace it"
        raise OutputExistsError(message, "overwrite") from None


def check_figure_path(path: Path, inputs: Iterable["StrPath | None"], overwrite: bool) -> None:
    """Apply `check_output_path` to a figure, and check that matplotlib is installed."""
    from ivnet.plot import require_matplotlib

    check_output_path(path, inputs, overwrite, (".png", ".pdf", ".svg"))
    require_matplotlib()


def save_figure(figure: "Figure", path: Path, *, overwrite: bool) -> None:
    """Save `figure` in the format that the extension of `path` names, and close it."""
    from matplotlib import pyplot

    with open_output(path, overwrite=overwrite) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=_FIGURE_DPI)
    pyplot.close(figure)
