"""Reads a pipe in large blocks while data come fast, and without delay while they come slowly."""

import io
import os
import re
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TypeVar

from streambayes.io.threads import read_ahead

_POLL_SECONDS = 0.1
"""How long any wait lasts before it checks whether the reader should stop."""
_IDLE_SECONDS = 0.01
"""After a silence this long, the data that have come are passed on."""
_MAX_DELAY_SECONDS = 0.2
"""Data are passed on after this long, even if more keep trickling in."""

_Item = TypeVar("_Item")


class ReadCancelled(Exception):
    """The reader was told to stop. Unlike the end of input, this does not complete a half line."""


class Pipe(io.BufferedIOBase):
    """A readable pipe whose waits can be cancelled by setting `stop`.

    It has a buffer of its own, since `select` cannot see into that of a BufferedReader.
    """

    def __init__(self, descriptor: int, stop: threading.Event | None) -> None:
        self._descriptor, self._stop = descriptor, stop or threading.Event()
        self._abandoned = threading.Event()
        self._buffer = bytearray()
        self._at_end = False

    @property
    def ended(self) -> bool:
        return self._at_end and not self._buffer

    def readable(self) -> bool:
        return True

    def head(self, size: int) -> bytes:
        """Return the first bytes without consuming them, waiting only until the format shows."""
        while not (
            self._at_end
            or len(self._buffer) >= size
            or re.search(rb"\A\xff{4}|[^\s\xef\xbb\xbf].*[\r\n]", self._buffer)
        ):
            self._wait()
        # The first rows settle a layout, so they are given longer to come.
        self._fill_until_idle(1 << 18, _POLL_SECONDS)
        return bytes(self._buffer[:size])

    def read_burst(self, size: int) -> bytes:
        """Read up to `size` bytes, until a pause. Returns b"" after a silence, or at the end."""
        if self._buffer or self._wait():
            self._fill_until_idle(size, _IDLE_SECONDS)
        return self._take(size)

    def peek(self, size: int = 1, /) -> bytes:
        while len(self._buffer) < size and not self._at_end:
            self._wait()
        return bytes(self._buffer[:size])

    def read(self, size: int | None = -1, /) -> bytes:
        data = self.peek(size if size is not None and size >= 0 else sys.maxsize)
        del self._buffer[: len(data)]
        return data

    def read1(self, size: int = -1, /) -> bytes:
        self.peek()
        return self._take(size if size >= 0 else len(self._buffer))

    def mark_pauses(self, items: Iterator[_Item]) -> Iterator[_Item | None]:
        """Yield the items that are read from this pipe, and None when those so far should not wait.

        They are read on a thread, because Arrow's reader cannot be left in the middle of a message.
        """
        deadline = None
        with closing(read_ahead([items], 3 * _IDLE_SECONDS, 2, self._abandoned)) as arrivals:
            try:
                for item in arrivals:
                    yield item
                    now = time.monotonic()
                    deadline = None if item is None else deadline or now + _MAX_DELAY_SECONDS
                    if deadline and now > deadline:
                        deadline = None
                        yield None
            except Exception:
                # The items that came before a failure count.
                yield None
                raise

    def _take(self, size: int) -> bytes:
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data

    def _wait(self) -> bool:
        """Wait briefly for data, and return whether any came."""
        if self._stop.is_set() or self._abandoned.is_set():
            raise ReadCancelled
        return self._fill(_POLL_SECONDS)

    def _fill_until_idle(self, size: int, idle: float) -> None:
        deadline = time.monotonic() + _MAX_DELAY_SECONDS
        while len(self._buffer) < size and time.monotonic() < deadline and self._fill(idle):
            pass

    def _fill(self, seconds: float) -> bool:
        if self._at_end or not select.select([self._descriptor], [], [], seconds)[0]:
            return False
        data = os.read(self._descriptor, 1 << 16)
        self._buffer += data
        self._at_end = not data
        return bool(data)
