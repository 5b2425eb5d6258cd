"""Prints notes, counts and errors on standard error, since standard output is for results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streambayes.io.storage.urls import mask_credentials
from streambayes.io.write.escaping import escape_controls

_NOTES, _DETAILS = logging.getLogger("streambayes.notes"), logging.getLogger("streambayes.details")


def print_message(message: str) -> None:
    """Print one line. It may quote the data, so control characters are shown as escapes."""
    print(escape_controls(" ".join(mask_credentials(message).split("\n"))), file=sys.stderr)


class _NoteHandler(logging.Handler):
    """Prints each distinct message once, though every scan of the files logs it again."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._printed:
            self._printed.add(message)
            print_message(message)


@contextmanager
def printing_notes() -> Iterator[None]:
    """Print the library's notes on how it reads the data, for as long as the block runs.

    Its details are printed too, from when `set_verbose` asks for them.
    """
    handler, level = _NoteHandler(), _DETAILS.level
    set_verbose(False)
    for logger in (_NOTES, _DETAILS):
        logger.addHandler(handler)
    try:
        yield
    finally:
        _DETAILS.setLevel(level)
        for logger in (_NOTES, _DETAILS):
            logger.removeHandler(handler)


def set_verbose(is_verbose: bool) -> None:
    """Choose whether the library's details are printed, such as the kernel of each model."""
    _DETAILS.setLevel(logging.INFO if is_verbose else logging.WARNING)
