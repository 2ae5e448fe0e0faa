"""The ``ivnet`` command. It uses only the library's public names."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

import click

from ivnet.cli._commands import cli
from ivnet.cli._console import format_error, print_diagnostic
from ivnet.output import ArgumentError

_INTERRUPTED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. An input error is printed in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["MPLBACKEND"] = "agg"  # Figures go to files, so no window system is needed.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            # Pillow warns of metadata that is not needed, and of sizes that are then rejected.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            warnings.showwarning = lambda message, *_, **__: print_diagnostic(
                format_error(message), "warning"
            )
            return cli.main(arguments, "ivnet", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        print_diagnostic(error.format_message())
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        print_diagnostic("interrupted")
        return _INTERRUPTED_STATUS
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print_diagnostic(format_error(error))
        _drop_unwritable_output()
        return click.UsageError.exit_code if isinstance(error, ArgumentError) else 1


def _drop_unwritable_output() -> None:
    """Python would otherwise try again as it exits, and report a full disk a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
