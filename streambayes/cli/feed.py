"""Chunks read ahead on another thread, and the moments at which a snapshot is due."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator

import numpy as np

from streambayes.io.chunks import Chunk, part

_AHEAD = 2


def paced(
    chunks: Iterable[Chunk], rows: int | None, seconds: float | None
) -> Iterator[Chunk | None]:
    """The chunks, with a None after every so many rows or seconds, even while a pipe is silent."""
    timed = _read_ahead(chunks, seconds)
    return timed if rows is None else _cut(timed, rows)


def _read_ahead(chunks: Iterable[Chunk], seconds: float | None) -> Iterator[Chunk | None]:
    arrived: queue.Queue[Chunk | BaseException | None] = queue.Queue(_AHEAD)

    def read() -> None:
        try:
            for chunk in chunks:
                arrived.put(chunk)
            arrived.put(None)
        except BaseException as failure:
            arrived.put(failure)

    threading.Thread(target=read, name="streambayes-reader", daemon=True).start()
    due = time.monotonic() + (seconds or np.inf)
    while True:
        if time.monotonic() >= due:
            yield None
            due = time.monotonic() + (seconds or np.inf)
        try:
            item = arrived.get(timeout=min(max(due - time.monotonic(), 0), 3600))
        except queue.Empty:
            continue
        if item is None:
            return
        if isinstance(item, BaseException):
            raise item
        yield item


def _cut(chunks: Iterable[Chunk | None], rows: int) -> Iterator[Chunk | None]:
    left = rows
    for chunk in filter(None, chunks):
        start, count = 0, len(chunk.batch)
        while count - start >= left:
            yield part(chunk, start, start + left)
            yield None
            start, left = start + left, rows
        if start < count or not count:
            yield part(chunk, start, count)
        left -= count - start
