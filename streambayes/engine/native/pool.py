"""The helper threads that share compiled loops with their callers.

A batch takes well under a millisecond, which is too short to hand to Python threads: each would
have to be woken, and then wait for Python's lock. So the helpers stay in machine code while work
keeps coming, and poll two jobs. The foreground job is a loop whose caller waits for it, such as
key lookup. The background job is a kernel, which runs while its caller prepares the next batch.

A caller runs any piece that no helper has claimed, so the helpers only ever add speed.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from streambayes.engine.native import jobs, loops
from streambayes.engine.native.instructions import call_task
from streambayes.io import threads


class _Pool:
    def __init__(self) -> None:
        self.background, self.foreground = np.zeros((2, jobs.JOB_LENGTH), np.int64)
        self.background_lock, self.foreground_lock = threading.Lock(), threading.Lock()
        self.background_memory: Any = None
        """Whatever the background job reads or writes, kept alive until it has finished."""
        self._executor = ThreadPoolExecutor(threads.MOST_THREADS, "streambayes-helper")
        self._polling: list[None] = []
        """An entry for each helper that is awake. A list can be changed without a lock."""

    def wake(self, count: int) -> None:
        """See to it that `count` helpers are polling."""
        while len(self._polling) < count:
            self._polling.append(None)
            self._executor.submit(self._help)

    def finish_background(self) -> None:
        """The caller holds `background_lock`."""
        if self.background_memory is not None:
            loops.compile_loop(jobs.finish)(self.background)
            self.background_memory = None

    def _help(self) -> None:
        try:
            loops.compile_loop(jobs.help_until_idle)(self.background, self.foreground)
        finally:
            self._polling.pop()
        with self.background_lock:
            self.finish_background()


_pools: dict[int, _Pool] = {}


def _pool_of(process: int) -> _Pool:
    """One for each process, since a fork has none of its parent's threads."""
    # `functools.cache` could give two racing threads a pool each.
    return _pools.get(process) or _pools.setdefault(process, _Pool())


@cache
def _compile_publish() -> Callable[..., None]:
    """Compile now, and not at the first real call, when Ctrl-C would lose its job."""
    publish: Callable[..., None] = loops.compile_loop(jobs.publish)
    publish(np.zeros(jobs.JOB_LENGTH, np.int64), 0, 0, 0)
    return publish


def run_morsels(
    loop: Callable[..., int], rows: int, *arguments: Any, work: int | None = None
) -> int:
    """Call `loop(morsel, *arguments)` for each morsel of `rows` rows, and add up the results.

    The calls run in any order, on all cores. `work` is the words read, if that is not `rows`.
    """
    morsels = loops.count_morsels(rows)
    if not loops.add_work(rows if work is None else work):
        with np.errstate(over="ignore"):
            return sum(loop(morsel, *arguments) for morsel in range(morsels))
    compiled: Callable[..., int] = loops.compile_loop(loop, parallel=True)
    if morsels > 1 and (helpers := threads.count() - 1):
        pool = _pool_of(os.getpid())
        # If another thread is using the helpers, this one works alone.
        if not pool.foreground_lock.locked():
            with pool.foreground_lock:
                pool.wake(min(helpers, morsels - 1))
                return compiled(pool.foreground, morsels, *arguments)
    return compiled(np.zeros(jobs.JOB_LENGTH, np.int64), morsels, *arguments)


def start_background(
    task: int, arguments: int, pieces: int, memory: object, on_start: Callable[[], object]
) -> None:
    """Start the machine code at `task` on each piece, after the previous background job.

    `memory` is kept alive meanwhile, and `on_start` is called when all waiting is over. Without
    helpers, the job has finished on return.
    """
    pool, helpers = _pool_of(os.getpid()), threads.count() - 1
    with pool.background_lock:
        pool.finish_background()
        if helpers and loops.is_compiling():
            publish = _compile_publish()
            pool.wake(min(helpers, pieces))
            pool.background_memory = memory
            on_start()
            publish(pool.background, task, arguments, pieces)
            return
    on_start()
    for piece in range(pieces):
        call_task(task, arguments, piece)


def finish_background() -> None:
    """Help with the background job until it has finished."""
    pool = _pool_of(os.getpid())
    with pool.background_lock:
        pool.finish_background()
