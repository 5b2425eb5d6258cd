"""Online logistic regression with 8 features, against river.

Every rival starts from the same Arrow batches. Among 1,000 keys each sees about 4,000 events, so
the first fits, which take several Newton steps, weigh more than they do for one key.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
from river.linear_model import LogisticRegression

import streambayes as sb
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS

FEATURES = [f"x{i}" for i in range(8)]
SLOPES = np.linspace(-1, 1, len(FEATURES))
EVENTS = 2**22


def events(keys: int) -> list[pa.RecordBatch]:
    random = np.random.default_rng(0)
    x = random.normal(size=(len(FEATURES), EVENTS))
    columns = {
        "key": random.integers(keys, size=EVENTS),
        "y": random.logistic(size=EVENTS) < SLOPES @ x,
        **dict(zip(FEATURES, x, strict=True)),
    }
    return pa.table(columns).to_batches(BATCH_ROWS)


def ours(batches: list[pa.RecordBatch]) -> sb.Engine:
    engine = sb.Engine("logistic", value="y", features=FEATURES, by="key")
    for batch in batches:
        engine.update(batch)
    engine.wait()
    return engine


def river_by_event(batches: list[pa.RecordBatch]) -> None:
    models = defaultdict(LogisticRegression)
    for batch in batches:
        for row in batch.to_pylist():
            key, y = row.pop("key"), row.pop("y")
            models[key].learn_one(row, y)


def river_by_group(batches: list[pa.RecordBatch]) -> None:
    """river's mini-batch method, which takes one gradient step for each key and batch."""
    models = defaultdict(LogisticRegression)
    for batch in batches:
        for key, rows in batch.to_pandas().set_index("key").groupby("key"):
            y = rows.pop("y")
            models[key].learn_many(rows, y)


def compare(keys: int) -> None:
    batches = events(keys)
    fitted = ours(batches).snapshot()
    misses = (fitted["mean"].to_numpy() - np.tile([0, *SLOPES], keys)) / fitted["sd"].to_numpy()
    assert np.sqrt(np.mean(misses**2)) < 1.5

    # river is given one batch, since the whole would take it half a minute a round.
    rivals = {
        "streambayes": (ours, batches),
        "river, learn_one": (river_by_event, batches[:1]),
        "river, learn_many by key": (river_by_group, batches[:1]),
    }
    seconds = median_seconds(*(partial(*rival) for rival in rivals.values()), rounds=3)
    rates = [
        sum(map(len, given)) / s for (_, given), s in zip(rivals.values(), seconds, strict=True)
    ]
    print(f"Keys: {keys:,}")
    for name, rate in zip(rivals, rates, strict=True):
        print(f"{name}: {rate / 1e6:.2f} million events a second")
    show("Ratio to river's learn_one", rates[0] / rates[1], least=20)
    print(f"Ratio to river's learn_many: {rates[0] / rates[2]:.1f}")


if __name__ == "__main__":
    compare(1)
    compare(1000)
