"""What older checkpoints cost, and how long a drop, a rewind and a backup take.

Each is given against writing one checkpoint of the same state. It ends with the bytes that a key
takes in a checkpoint, from which a disk can be sized.
"""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import streambayes as sb
from benchmarks.timing import median_seconds
from streambayes.engine.recovery import checkpoint_of
from streambayes.engine.rewind import Rewind, RewindRequest
from streambayes.io.checkpoint.backup import back_up
from streambayes.io.checkpoint.folder import StateFolder, lock_state_folder, read_state
from streambayes.io.checkpoint.older import Retention
from streambayes.io.checkpoint.positions import SourcePositions

SIZED: dict[str, dict[str, Any]] = {
    "bernoulli": {"value": "x > 0"},
    "normal": {"value": "x"},
    "mean": {"value": "x"},
    "quantiles": {"value": "x"},
}


def fill(keys: int, model: str = "normal") -> sb.Engine:
    """Return an engine with one event for each key, whose text has 16 bytes."""
    engine = sb.Engine(model, by="k", **SIZED[model])
    names = pa.array([f"/route/{number:09}" for number in range(keys)])
    engine.update({"k": names, "x": np.random.default_rng(0).normal(size=keys)})
    return engine


def store(folder: StateFolder, engine: sb.Engine, positions: SourcePositions) -> None:
    folder.write(checkpoint_of([engine.freeze()], positions))


def measure(root: Path, keys: int, kept: int, rounds: int) -> None:
    engine, positions, numbers = fill(keys), SourcePositions(), itertools.count()
    with (
        lock_state_folder(root / "plain", Retention(count=0)) as plain,
        lock_state_folder(root / "keeping", Retention(count=kept)) as keeping,
    ):
        for _ in range(kept + 1):
            store(keeping, engine, positions)

        def rewind() -> None:
            planned = Rewind(keeping, RewindRequest(time.time()), positions, can_seek=True)
            planned.apply([engine], checkpoint_of([engine.freeze()], positions))

        def backup() -> None:
            with read_state(plain.path) as reader:
                assert reader
                back_up(reader, root / f"backup{next(numbers)}")

        tasks = {
            f"a checkpoint that keeps {kept}": lambda: store(keeping, engine, positions),
            "a drop": lambda: engine.drop(f"/route/{next(numbers):09}"),
            "a rewind": rewind,
            "a backup": backup,
        }
        rivals = lambda: store(plain, engine, positions), *tasks.values()
        base, *others = median_seconds(*rivals, rounds=rounds)
    print(f"{keys:,} keys: a checkpoint that keeps none takes {1000 * base:,.1f} ms")
    for name, seconds in zip(tasks, others, strict=True):
        print(f"  {name}: {seconds / base:.2f} times that", flush=True)


def main() -> None:
    for keys, kept, rounds in ((1000, 100, 50), (1_000_000, 4, 5)):
        with tempfile.TemporaryDirectory() as root:
            measure(Path(root), keys, kept, rounds)
    for model in SIZED:
        stored = checkpoint_of([fill(10_000, model).freeze()], SourcePositions())
        print(f"{model}: {stored.nbytes / 10_000:,.0f} bytes a key in a checkpoint")


if __name__ == "__main__":
    main()
