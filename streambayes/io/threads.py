"""How many threads to use, an ordered `map` on that many, and reading ahead on a thread."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import pyarrow as pa

Piece = TypeVar("Piece")
Result = TypeVar("Result")

MOST_THREADS = 32
"""A batch has too few morsels to keep more threads busy."""
MOST_PYTHON_THREADS = 8
"""More threads that run Python would only queue for its lock, each holding a piece's memory."""


def count() -> int:
    """Return Arrow's number of threads, which `pyarrow.set_cpu_count` and `OMP_NUM_THREADS` set."""
    return min(int(pa.cpu_count()), MOST_THREADS)


def spare_count() -> int:
    """Return how many threads to give light work that feeds an engine, whose own needs a core."""
    return max(min(count() - 1, MOST_PYTHON_THREADS), 1)


def in_order(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], threads: int | None = None
) -> Iterator[Result]:
    """Map `work` over the pieces on several threads, never far ahead of the reader.

    If getting a piece fails, the results of the earlier ones still come first. There is a
    thread for each core, unless `threads` is given.
    """
    threads = threads or min(count(), MOST_PYTHON_THREADS)
    if threads < 2 or (isinstance(pieces, Sized) and len(pieces) < 2):
        yield from map(work, pieces)
        return
    pool, coming = ThreadPoolExecutor(threads, "streambayes-piece"), deque[Future[Result]]()

    def submit_all() -> Iterator[Future[Result]]:
        try:
            yield from (pool.submit(copy_context().run, work, piece) for piece in pieces)
        except Exception as error:
            failure = Future[Result]()
            failure.set_exception(error)
            yield failure

    try:
        for future in submit_all():
            coming.append(future)
            if len(coming) > threads + 1:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(
    sources: Sequence[Iterable[Piece]],
    timeout: float | None = None,
    depth: int = 4,
    cancel: threading.Event | None = None,
) -> Generator[Piece | None, None, None]:
    """Read each source on a thread of its own, at most `depth` ahead, and yield what comes.

    None is yielded whenever nothing has come for `timeout` seconds. A source's error is raised
    here. If this ends early, it sets `cancel`, and waits briefly for the sources to heed that.
    """
    arrived: queue.Queue[Piece | BaseException | None] = queue.Queue(depth)

    def read(pieces: Iterable[Piece]) -> None:
        try:
            for piece in pieces:
                arrived.put(piece)
                if cancel and cancel.is_set():
                    return
            arrived.put(None)
        except BaseException as failure:
            arrived.put(failure)

    threads = [
        threading.Thread(None, copy_context().run, "streambayes-read", [read, source], daemon=True)
        for source in sources
    ]
    for thread in threads:
        thread.start()
    left = len(sources)
    try:
        while left:
            try:
                item = arrived.get(timeout=timeout)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, BaseException):
                raise item
            if item is None:
                left -= 1
            else:
                yield item
    except BaseException:
        if cancel:
            cancel.set()
            while not arrived.empty():
                arrived.get()
            for thread in threads:
                thread.join(1)
        raise
