"""Atomic replacement of a file."""

import errno
import os
import secrets
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_replaceable(path: Path) -> None:
    """Raise the error that writing `path` would raise later, and reject devices and pipes."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "Its directory does not exist", str(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(errno.EEXIST, "Exists, and is not an ordinary file", str(path))
    if not all(os.access(item, os.W_OK) for item in (target, target.parent) if item.exists()):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@contextmanager
def open_atomic(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, or its link's target, on success.

    If `overwrite` is false and the file exists by then, raise `FileExistsError`.
    """
    check_replaceable(path)
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".ivnet-{secrets.token_hex(8)}.part")
    with _handle_termination():
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    _copy_access(target.stat(), file.fileno())
                yield file
                file.flush()
                os.fsync(file.fileno())
            if not overwrite:
                target.touch(exist_ok=False)  # Of several writers, only one can create the name.
            temporary.replace(target)
        except OSError as error:
            if error.filename not in (None, str(temporary), str(target)):
                raise  # The block failed on another file.
            raise OSError(error.errno, error.strerror, str(path)) from error
        finally:
            temporary.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    # One at a time, because a user may keep the group but not the owner.
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


@contextmanager
def _handle_termination() -> Iterator[None]:
    """Defer a fatal signal until the block's `finally` clauses have run."""
    received: list[int] = []

    def raise_exit(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)

    # A program's own handlers are left alone, and Python lets only the main thread set one.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, raise_exit)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
