"""Recent closed windows and change points, which the engines have already forgotten."""

import threading
import time
from collections import deque
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from streambayes.io.limits import MIB

FEED_BYTES = 32 * MIB
FEED_TABLES = 4096


class FeedItem(NamedTuple):
    """A table that was written out, with its event name: "closed" or "changepoints"."""

    event: str
    table: pa.Table
    time: float
    """When it was added, in seconds since 1970."""


class OutputFeed:
    """A bounded log of one model's recent outputs. The newest is kept whatever its size."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: deque[tuple[FeedItem, int]] = deque()
        self._bytes = 0
        self.count = 0
        """How many items have been added. They are numbered from 0."""

    def add(self, event: str, table: pa.Table) -> None:
        """Append a table, and drop the oldest past the limits. Any thread may call this."""
        if not len(table):
            return
        with self._lock:
            self._kept.append((FeedItem(event, table, time.time()), size := table.nbytes))
            self._bytes, self.count = self._bytes + size, self.count + 1
            while len(self._kept) > (1 if self._bytes > FEED_BYTES else FEED_TABLES):
                self._bytes -= self._kept.popleft()[1]

    def since(self, number: int, most: int = FEED_TABLES) -> tuple[int, list[FeedItem]]:
        """Return the number of the first item given, and up to `most` items from `number` on.

        The first number is higher than `number` if some items have been dropped.
        """
        with self._lock:
            start = max(number - (first := self.count - len(self._kept)), 0)
            return first + start, [each for each, _ in islice(self._kept, start, start + most)]
