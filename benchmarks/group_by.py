"""Ingest against the count, mean and variance by key of DuckDB and Polars."""

import statistics
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import streambayes as sb
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import Workload, duckdb_group_by, polars_group_by
from streambayes.cli.feed import paced
from streambayes.io.sources import read

ROWS = 16_000_000


def ingest(events: pa.Table | Path) -> sb.Engine:
    """From an empty engine to updated states, so every key is new once, as it is to the peers."""
    engine = sb.Engine("normal", value="x", by="key")
    if isinstance(events, Path):
        chunks = read([str(events)], engine.columns, dictionary=["key"])
        batches = (chunk.batch for chunk in paced(chunks, None, None))
    else:
        batches = events.to_batches()
    for batch in batches:
        engine.update(batch)
    engine.wait()
    assert engine.counts.used == ROWS
    return engine


def race(name: str, events: pa.Table | Path) -> float:
    rivals = (partial(rival, events) for rival in (ingest, duckdb_group_by, polars_group_by))
    ours, *peers = (ROWS / seconds / 1e6 for seconds in median_seconds(*rivals))
    ratio = ours / max(peers)
    print(f"| {name} | {ours:.1f} | {peers[0]:.1f} | {peers[1]:.1f} | {ratio:.2f} |", flush=True)
    return ratio


def main() -> None:
    print("| Million rows a second | streambayes | DuckDB | Polars | Ratio to the faster |")
    print("|---|--:|--:|--:|--:|")
    workloads = [Workload(*case) for case in product((1000, 10**6), (False, True), (False, True))]
    ratios = [race(str(workload), workload.events(ROWS)) for workload in workloads]
    with tempfile.TemporaryDirectory() as folder:
        workload, file = Workload(1000, text=True, zipf=True), Path(folder, "events.parquet")
        pq.write_table(workload.events(ROWS), file)
        ratios.append(race(f"Parquet file, {workload}", file))
    show("Geometric mean of the ratios", statistics.geometric_mean(ratios), least=1.0)
    show("Lowest ratio", min(ratios), least=0.7)


if __name__ == "__main__":
    main()
