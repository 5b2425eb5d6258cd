"""The share of ingest that cannot run in parallel, and what more cores could gain at most.

Each case of `group_by` runs on one core, with a clock around every parallel loop and every shard of
the kernel. All else counts as serial. The kernel is also run with the shards of 8 and of 16 cores,
one after another, to find what sharding costs and how long the busiest shard takes.
"""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa

from benchmarks.group_by import ROWS, cases, ingest, one_core
from benchmarks.timing import show
from streambayes.engine.kernels.llvm import kernel
from streambayes.engine.native import loops, pool

PROJECTED_CORES = (8, 16)
ROUNDS = 5


def profile(events: pa.Table | Path, shards: int) -> list[float]:
    """Processor nanoseconds a row: serial, in loops, in the kernel and in its busiest shard."""
    spent: Counter[str | int] = Counter()
    compile_loop, call_task = loops.compile_loop, pool.call_task

    def timed(part: str | int, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent[part] += time.thread_time() - start
        return result

    def compile_timed(loop: Callable[..., Any], *, parallel: bool = False) -> Any:
        if not parallel:
            return compile_loop(loop)
        return lambda *arguments: timed("loops", compile_loop(loop, parallel=True), *arguments)

    with (
        one_core(),
        mock.patch.object(loops, "compile_loop", compile_timed),
        mock.patch.object(pool, "call_task", lambda *task: timed(task[-1], call_task, *task)),
        mock.patch.object(kernel, "_choose_shards", return_value=shards),
    ):
        start = time.process_time()
        ingest(events)
        serial = time.process_time() - start - spent.total()
    by_shard = [spent[shard] for shard in range(shards)]
    return [each / ROWS * 1e9 for each in (serial, spent["loops"], sum(by_shard), max(by_shard))]


def report(name: str, events: pa.Table | Path) -> float:
    """Print a case's row, and return its serial share."""
    ingest(events)
    (serial, in_loops, in_kernel, _), *sharded = (
        np.median([profile(events, shards) for _ in range(ROUNDS)], axis=0)
        for shards in (1, *PROJECTED_CORES)
    )
    whole = serial + in_loops + in_kernel
    cells = [f"{serial:.1f}", f"{in_loops:.1f}", f"{in_kernel:.1f}", f"{serial / whole:.0%}"]
    for cores, (_, _, all_shards, busiest) in zip(PROJECTED_CORES, sharded, strict=True):
        # The limit is the caller's thread, or the busiest shard, or all the work over all cores.
        limit = max(serial + in_loops / cores, busiest, (serial + in_loops + all_shards) / cores)
        cells.append(f"{whole / limit:.1f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return float(serial / whole)


def main() -> None:
    names = ["Serial", "Checks and keys", "Kernel", "Serial share"]
    names += [f"Projected gain on {cores} cores" for cores in PROJECTED_CORES]
    print(f"| Nanoseconds a row | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    show("Largest serial share", max(report(*case) for case in cases()), most=0.08)


if __name__ == "__main__":
    main()
