"""Synthetic events, and the GROUP BY that DuckDB, Polars and pyarrow run over them."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import streambayes as sb

BATCH_ROWS = 2**17


@dataclass(frozen=True)
class Workload:
    keys: int
    text: bool = False
    zipf: bool = False
    key_bytes: int = 0
    """If given, string keys are filled up to this length. Otherwise they have about 17 bytes."""

    def __str__(self) -> str:
        kind = "string" if self.text else "integer"
        length = f" of {self.key_bytes} bytes" * bool(self.key_bytes)
        return f"{self.keys:,} {kind} keys{length}, {'Zipf' if self.zipf else 'uniform'}"

    def ids(self) -> pa.Array:
        """Scattered over 12 digits, so that none can index an array."""
        ids = pa.array(np.random.default_rng(0).choice(10**12, self.keys, replace=False))
        if not self.text:
            return ids
        digits = pc.ascii_lpad(ids.cast(pa.string()), max(self.key_bytes - len("user-"), 0), "0")
        return pc.binary_join_element_wise("user-", digits, "")

    def events(self, rows: int, seed: int = 0) -> pa.Table:
        """Columns `key` and `x`."""
        rng = np.random.default_rng(seed + 1)
        weights = np.arange(1, self.keys + 1) ** (-1.1 if self.zipf else 0.0)
        chosen = rng.choice(self.keys, rows, p=weights / weights.sum())
        table = pa.table({"key": self.ids().take(chosen), "x": rng.normal(100, 15, rows)})
        return pa.Table.from_batches(table.to_batches(BATCH_ROWS))


def duckdb_group_by(events: pa.Table | Path) -> pa.Table:
    # Of the default database, since starting another and its threads is no part of a query.
    with duckdb.cursor() as connection:
        in_memory = isinstance(events, pa.Table)
        rows = connection.from_arrow(events) if in_memory else connection.read_parquet(str(events))
        return rows.aggregate("key, count(x) n, avg(x) mean, var_samp(x) var").to_arrow_table()


def polars_group_by(events: pa.Table | Path) -> pl.DataFrame:
    in_memory = isinstance(events, pa.Table)
    rows = pl.from_arrow(events, rechunk=False).lazy() if in_memory else pl.scan_parquet(events)
    x = pl.col("x")
    return rows.group_by("key").agg(n=x.count(), mean=x.mean(), var=x.var()).collect()


def pyarrow_group_by(events: pa.Table | Path) -> pa.Table:
    """A file's keys are left encoded, which is quicker, and then must share one dictionary."""
    if isinstance(events, Path):
        events = pq.read_table(events, read_dictionary=["key"]).unify_dictionaries()
    wanted = [("x", "count"), ("x", "mean"), ("x", "variance", pc.VarianceOptions(ddof=1))]
    names = {"x_count": "n", "x_mean": "mean", "x_variance": "var"}
    return events.group_by("key").aggregate(wanted).rename_columns(names)


def require_equal(engine: sb.Engine, answer: pa.Table | pl.DataFrame) -> None:
    """An engine of the default model must have a peer's keys, counts, means and variances."""
    (keys, states), theirs = engine.states(), pa.table(answer)
    seen, key = states.summary.moments, theirs["key"].cast(keys["key"].type)
    theirs = theirs.drop_columns("key").take(pc.index_in(keys["key"], key.combine_chunks()))
    assert len(key) == len(keys)
    np.testing.assert_array_equal(seen.count, theirs["n"])
    np.testing.assert_allclose(seen.mean, theirs["mean"], rtol=1e-9)
    squares = (seen.count - 1) * theirs["var"].fill_null(0).to_numpy()
    np.testing.assert_allclose(seen.squares, np.nan_to_num(squares), rtol=1e-9, atol=1e-9)
