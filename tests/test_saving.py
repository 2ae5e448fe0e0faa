"""Concurrent or terminated writers of a model file lose no update and leave no temporary file."""

import errno
import os
import signal
import subprocess
import sys
import threading
from contextlib import chdir
from pathlib import Path

import pytest

import ivnet
from ivnet.cli import main
from ivnet.training import _train
from ivnet.training._model_output import lock_file

COMMAND = [sys.executable, "-m", "ivnet"]
INITIAL_FILES = {"model", "link", "ab.csv", "cd.csv", "ef.csv"}
TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def _working_directory(tmp_path):
    """Create `INITIAL_FILES`, and check afterwards that no file but "new" was added.

    Each CSV file is named after its two classes. "model" is trained on "ab.csv".
    """
    with chdir(tmp_path):
        for index, labels in enumerate(["ab", "cd", "ef"]):
            content = f"x,label\n{index}.0,{labels[0]}\n{index}.5,{labels[1]}\n"
            Path(f"{labels}.csv").write_text(content)
        assert main(["train", "ab.csv", "-o", "model"]) == 0
        Path("link").symlink_to("model")
        yield
        assert {path.name for path in Path().iterdir()} - {"new"} == INITIAL_FILES


def load_classes(path="model"):
    return "".join(ivnet.load(path).classes_)


def run_concurrently(*command_lines):
    """Hold the model's lock until every command is blocked on it, then check that all succeed."""
    with lock_file(Path("model"), print):
        processes = [
            subprocess.Popen([*COMMAND, *command_line.split()], stderr=subprocess.PIPE)
            for command_line in command_lines
        ]
        first_messages = [process.stderr.readline() for process in processes]
    for process, message in zip(processes, first_messages, strict=True):
        process.communicate()
        assert message.startswith(b"Waiting")
        assert process.returncode == 0


def install_pre_save_hook(monkeypatch, hook):
    """Make `train` call `hook` before it saves, to simulate a concurrent writer."""
    monkeypatch.setattr(_train, "_describe_columns", lambda _: hook() or "")


def test_concurrent_updates_both_persist_through_link():
    run_concurrently("train cd.csv --add-to model", "train ef.csv --add-to link")
    assert load_classes() == "abcdef"


def test_update_never_reverts_replacement():
    run_concurrently("train cd.csv --add-to model", "train ef.csv -o link --force")
    assert load_classes() in ("ef", "cdef")


def test_waiter_on_replaced_file_locks_new_file():
    is_blocked, has_lock, should_release = (threading.Event() for _ in range(3))

    def acquire_lock():
        with lock_file(Path("model"), lambda _: is_blocked.set()):
            has_lock.set()
            should_release.wait(TIMEOUT_SECONDS)

    thread = threading.Thread(target=acquire_lock)
    with lock_file(Path("model"), print):
        thread.start()
        assert is_blocked.wait(TIMEOUT_SECONDS)
        ivnet.save(ivnet.load("model"), "model")
    assert has_lock.wait(TIMEOUT_SECONDS)
    # The callback runs only if the thread holds the lock of the new file.
    with lock_file(Path("model"), lambda _: should_release.set()):
        was_contended = should_release.is_set()
    should_release.set()
    thread.join()
    assert was_contended


def test_update_fails_after_concurrent_unlocked_save(monkeypatch, capsys):
    assert main(["train", "ef.csv", "-o", "new"]) == 0
    install_pre_save_hook(monkeypatch, lambda: ivnet.save(ivnet.load("new"), "model"))
    assert main(["train", "cd.csv", "--add-to", "model"]) == 1
    assert "another program changed model" in capsys.readouterr().err
    assert load_classes() == "ef"


def test_second_command_creating_same_path_fails(monkeypatch, capsys):
    install_pre_save_hook(monkeypatch, lambda: ivnet.save(ivnet.load("model"), "new"))
    assert main(["train", "cd.csv", "-o", "new"]) == 1
    assert "another program created new" in capsys.readouterr().err
    assert load_classes("new") == "ab"


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_update_succeeds_on_file_system_without_locks(monkeypatch, error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", raise_os_error)
    assert main(["train", "cd.csv", "-o", "model", "--force"]) == 0
    assert main(["train", "ef.csv", "--add-to", "model"]) == 0
    assert load_classes() == "cdef"


@pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")
def test_save_preserves_owner_and_group():
    os.chown("model", 1234, 5678)
    ivnet.save(ivnet.load("model"), "link")
    file_status = Path("model").stat()
    assert (file_status.st_uid, file_status.st_gid) == (1234, 5678)


def test_save_succeeds_when_owner_cannot_be_preserved(monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(os, "fchown", raise_permission_error)
    assert main(["train", "cd.csv", "--add-to", "model"]) == 0


@pytest.mark.parametrize(
    ("signal_number", "statement"),
    [
        (signal.SIGTERM, "ivnet.save(ivnet.load('model'), 'new')"),
        (signal.SIGTERM, "main(['train', 'cd.csv', '--add-to', 'model'])"),
        (signal.SIGHUP, "main(['train', 'cd.csv', '-o', 'new'])"),
    ],
)
def test_signal_during_save_preserves_existing_file_and_creates_none(signal_number, statement):
    script = f"""
import os, signal, ivnet
from ivnet.cli import main
signal.signal({int(signal_number)}, signal.SIG_DFL)
os.fsync = lambda _: signal.raise_signal({int(signal_number)})
{statement}
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal_number
    assert load_classes() == "ab"
    assert not Path("new").exists()


def test_save_restores_signal_handler_and_works_outside_main_thread():
    model = ivnet.load("model")
    original_handler = signal.getsignal(signal.SIGTERM)
    ivnet.save(model, "model")
    assert signal.getsignal(signal.SIGTERM) == original_handler
    thread = threading.Thread(target=ivnet.save, args=(model, "new"))
    thread.start()
    thread.join()
    assert load_classes("new") == "ab"
