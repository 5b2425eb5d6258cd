"""Delivers notes, counts and errors: a command prints them, and a Python call collects them.

They are printed on standard error, since standard output is for results.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from streambayes.io.storage.urls import mask_credentials
from streambayes.io.write.escaping import escape_controls

_NOTES, _DETAILS = logging.getLogger("streambayes.notes"), logging.getLogger("streambayes.details")
_COLLECTED: ContextVar[list[str] | None] = ContextVar("collected_notes", default=None)


class Caveat(str):
    """A note which says that a result may mislead. A Python call makes a warning of it."""


def report_note(note: str) -> None:
    """Print a note or, inside `collecting_notes`, add it to the list."""
    if (notes := _COLLECTED.get()) is None:
        print_message(note)
    elif note not in notes:
        notes.append(note)


@contextmanager
def collecting_notes() -> Iterator[list[str]]:
    """Give a list that gets the notes of this block and of its threads, in place of the screen."""
    _NOTES.addFilter(_divert_to_collected)
    token = _COLLECTED.set(notes := list[str]())
    try:
        yield notes
    finally:
        _COLLECTED.reset(token)


def _divert_to_collected(record: logging.LogRecord) -> bool:
    """Collect what the library logs inside `collecting_notes`, and let all else pass."""
    if is_collected := _COLLECTED.get() is not None:
        report_note(Caveat(record.getMessage()))
    return not is_collected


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
