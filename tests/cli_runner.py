"""Runs the command in the test's process."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from ivnet.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        """Parse standard output as CSV with a header."""
        return list(csv.DictReader(io.StringIO(self.out)))


def invoke_cli(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return Result(status, out.getvalue(), err.getvalue())


def run_cli(*arguments):
    result = invoke_cli(*arguments)
    assert result.status == 0, result.err
    return result
