"""The `streamtext` command. Nothing slow is imported until the arguments have been understood."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module

from .._base.errors import DataError
from .arguments import in_flags, parse
from .terminal import note, show

_MODULES = {
    "inspect": ".inspection",
    "vocab": ".vocabulary",
    "check": ".checking",
    "compile": ".compiling",
}
_BAD_DATA, _MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = parse(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {in_flags(message)}")
            status = import_module(_MODULES[arguments.command], __name__).run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # As under `| head`. Python flushes once more on exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if arguments.traceback:
            sys.excepthook = _show_traceback
            raise
        note(f"error: {in_flags(_explained(error))}")
        return _BAD_DATA if isinstance(error, DataError) else _MISTAKE
    return status


def _show_traceback(kind: object, error: BaseException, frames: object) -> None:
    """Python's own hook would print a file's name, in an error of Python's, as it is."""
    show("".join(traceback.format_exception(error)).rstrip().split("\n"), sys.stderr)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | ImportError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error}. --traceback shows where."
