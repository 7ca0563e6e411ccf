"""Sends `logging` and exceptions to the host's log."""

import logging
import re
import sys
import traceback

from . import _host
from ._errors import Error

# Where build.py mounts the project.
_PROJECT = "/0/"
_MAX_FRAMES = 12
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _frames(error: BaseException) -> list[tuple[str, int, str]]:
    return [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_tb(error.__traceback__)]


def _words(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}: {error}".removesuffix(": "), *getattr(error, "__notes__", [])])


def summary(error: BaseException) -> str:
    """One line, which starts with the innermost place in the user's own code, since the host cuts long ones."""
    places = [
        f"{file.removeprefix(_PROJECT)}:{line}: " for file, line, _ in _frames(error) if file.startswith(_PROJECT)
    ]
    hint = " (a guest has only the modules imported at build time: import it at the top of guest.py)"
    return "".join([*places[-1:], _words(error), hint if isinstance(error, ModuleNotFoundError) else ""])


def details(error: BaseException) -> list[tuple[str, str]]:
    frames = [f"{re.sub(r'^/[^/]+/', '', file)}:{line} in {name}" for file, line, name in _frames(error)]
    frames = [frame for frame in frames if not frame.startswith("wasmfleet/")]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    fields = [("cause", summary(cause) if cause else ""), ("stack", " < ".join(reversed(frames[-_MAX_FRAMES:])))]
    return [(name, value) for name, value in fields if value]


def report(error: BaseException) -> str:
    """Logs an exception that ended a call, and returns the message that the call fails with."""
    # An Error is an ordinary outcome, such as a conflict, and the host reports the failure itself.
    expected = isinstance(error, Error)
    _host.host().log(logging.DEBUG if expected else logging.ERROR, summary(error), details(error))
    return " ".join([str(error), *getattr(error, "__notes__", [])]) if expected else summary(error)


class Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            if _host.current is None:
                print(self.format(record), file=sys.stderr)
                return
            fields = [] if record.name == "root" else [("logger", record.name)]
            fields += [(name, str(value)) for name, value in vars(record).items() if name not in _STANDARD]
            if record.exc_info and (error := record.exc_info[1]):
                fields += [("error", summary(error)), *details(error)]
            _host.current.log(record.levelno, record.getMessage(), fields)
        except Exception:
            self.handleError(record)
