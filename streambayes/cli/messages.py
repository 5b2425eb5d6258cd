"""What goes to standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streambayes.io.escaping import printable


def tell(message: str) -> None:
    """A message may quote the data, so its control characters are shown as escapes."""
    print(printable(" ".join(message.split("\n"))), file=sys.stderr)


class _NoteHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._told:
            self._told.add(message)
            tell(message)


@contextmanager
def telling_notes() -> Iterator[None]:
    """Print the library's notes on how it reads the data: each once, though many passes make it."""
    logger, handler = logging.getLogger("streambayes.notes"), _NoteHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
