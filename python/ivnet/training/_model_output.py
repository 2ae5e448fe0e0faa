"""The model file that an update writes. Writers of one file are serialized by a lock."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor

from ivnet._utils.types import StrPath
from ivnet.output import ArgumentError, check_output_path, wrap_concurrent_creation
from ivnet.pretrained import READER_PATHS
from ivnet.serialization import StoredModel, write_model_file

ProgressHandler = Callable[[str], object]

# Some network and cluster file systems have no flock. `_get_file_version` still protects updates.
_LOCKS_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


@contextmanager
def open_model_output(
    source: Path | None,
    output: StrPath | None,
    inputs: Iterable[StrPath | None],
    overwrite: bool,
    on_progress: ProgressHandler,
) -> Iterator[Callable[[StoredModel], Path]]:
    """Check and lock `output`, or else `source`. Yield a function that writes and returns it."""
    if source and source in READER_PATHS.values() and output is None:
        raise ArgumentError(f"@{source.stem} is read-only, so `output` is required")
    if (output := output or source) is None:
        raise ArgumentError("a new model needs `output`, such as model.ivnet")
    path = Path(output)
    is_update = source is not None and os.path.realpath(path) == os.path.realpath(source)
    check_output_path(path, inputs, overwrite or is_update)

    def write_model(stored: StoredModel) -> Path:
        if is_update and _get_file_version(path) != initial_version:
            raise ValueError(f"another program changed {path}, so nothing was saved; try again")
        with wrap_concurrent_creation(path):
            write_model_file(stored, path, overwrite=overwrite or is_update)
        return path

    with lock_file(path, on_progress):
        initial_version = _get_file_version(path) if is_update else None
        yield write_model


@contextmanager
def lock_file(path: Path, on_progress: ProgressHandler) -> Iterator[None]:
    """Lock the file at `path`, if there is one, and report any wait to `on_progress`.

    The lock is on the file itself, so it follows links, leaves no lock file, and ends with the
    process.
    """
    while path.exists():
        with path.open("r+b") as file:  # NFS locks only files that are open for writing.
            try:
                if not lock_descriptor(file.fileno(), blocking=False):
                    on_progress(f"Waiting for another command to finish with {path}")
                    lock_descriptor(file.fileno())
            except OSError as error:
                if error.errno not in _LOCKS_UNSUPPORTED:
                    message = f"cannot be locked ({error.strerror})"
                    raise OSError(error.errno, message, str(path)) from error
            # Saving replaces the file, and then the new one must be locked.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return
    yield


def _get_file_version(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
