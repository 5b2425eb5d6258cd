"""Regression by key, against river and against a native loop of Givens rotations.

Every rival starts from the same Arrow batches. The keys are 0 to 999, which the native loop uses
as indices, while the engine hashes them as it would any key.
"""

from collections import defaultdict
from functools import partial

import numba
import numpy as np
import pyarrow as pa
from river.linear_model import BayesianLinearRegression

import streambayes as sb
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS

KEYS, FEATURES = 1000, [f"x{i}" for i in range(8)]
BATCHES = 64


def events() -> list[pa.RecordBatch]:
    random, rows = np.random.default_rng(0), BATCHES * BATCH_ROWS
    x = random.normal(size=(len(FEATURES), rows))
    y = random.normal(size=len(FEATURES)) @ x + random.normal(size=rows)
    columns = {
        "key": random.integers(KEYS, size=rows),
        "y": y,
        **dict(zip(FEATURES, x, strict=True)),
    }
    return pa.table(columns).to_batches(BATCH_ROWS)


def ours(batches: list[pa.RecordBatch]) -> sb.Engine:
    engine = sb.Engine("regression", value="y", features=FEATURES, by="key")
    for batch in batches:
        engine.update(batch)
    engine.wait()
    return engine


@numba.njit
def rotate_in(factors, keys, columns):
    size = len(columns) + 1
    row = np.empty(size)
    for event, key in enumerate(keys):
        factor, row[0] = factors[key], 1.0
        for j, column in enumerate(columns):
            row[j + 1] = column[event]
        for j in range(size):
            length = np.sqrt(factor[j, j] ** 2 + row[j] ** 2)
            if length > 0:
                cos, sin, factor[j, j] = factor[j, j] / length, row[j] / length, length
                for k in range(j + 1, size):
                    above = factor[j, k]
                    factor[j, k], row[k] = cos * above + sin * row[k], cos * row[k] - sin * above


def native(batches: list[pa.RecordBatch]) -> np.ndarray:
    """For each key, the upper triangular factor of [1, features…, y]."""
    factors = np.zeros((KEYS, len(FEATURES) + 2, len(FEATURES) + 2))
    for batch in batches:
        columns = tuple(batch[name].to_numpy() for name in [*FEATURES, "y"])
        rotate_in(factors, batch["key"].to_numpy(), columns)
    return factors


def river_by_event(batches: list[pa.RecordBatch]) -> None:
    models = defaultdict(BayesianLinearRegression)
    for batch in batches:
        for row in batch.to_pylist():
            key, y, row["one"] = row.pop("key"), row.pop("y"), 1.0
            models[key].learn_one(row, y)


def river_by_group(batches: list[pa.RecordBatch]) -> None:
    """river's mini-batch method, which forms XᵀX, on each key's rows of each batch."""
    models = defaultdict(BayesianLinearRegression)
    for batch in batches:
        frame = batch.to_pandas().assign(one=1.0).set_index("key")
        for key, rows in frame.groupby("key"):
            y = rows.pop("y")
            models[key].learn_many(rows, y)


def main() -> None:
    batches = events()
    factor = native(batches)[0]
    first = ours(batches).snapshot()["mean"].to_numpy()[: len(FEATURES) + 1]
    np.testing.assert_allclose(
        first, np.linalg.solve(factor[:-1, :-1], factor[:-1, -1]), atol=1e-10
    )

    # river is given one batch, since the whole would take it a minute a round.
    rivals = {
        "streambayes": (ours, batches),
        "numba": (native, batches),
        "river, learn_one": (river_by_event, batches[:1]),
        "river, learn_many by key": (river_by_group, batches[:1]),
    }
    seconds = median_seconds(*(partial(*rival) for rival in rivals.values()))
    rates = [
        len(given) * BATCH_ROWS / s for (_, given), s in zip(rivals.values(), seconds, strict=True)
    ]
    for name, rate in zip(rivals, rates, strict=True):
        print(f"{name}: {rate / 1e6:.2f} million events a second")
    show("Ratio to the numba loop", rates[0] / rates[1], least=0.7)
    show("Ratio to river's learn_one", rates[0] / rates[2], least=40)
    print(f"Ratio to river's learn_many: {rates[0] / rates[3]:.1f}")


if __name__ == "__main__":
    main()
