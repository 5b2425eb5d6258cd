"""The cost of intervals that hold on real data: times, clusters, quantiles and the check of fit.

DuckDB gets the same errors from a GROUP BY of two levels: by key and group, and then by key.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streambayes as sb
from benchmarks.resources import apart, peak_with_keys
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS, Workload

ROWS, DAY = 16_000_000, 86_400
WORKLOADS = [Workload(1000), Workload(1000, text=True, zipf=True), Workload(100_000)]
JACKKNIFE = """
    WITH groups AS (
        SELECT key, count(x) n, sum(x) total, sum(x * x) squares FROM events GROUP BY key, {group}
    ), keys AS (
        SELECT key, sum(n) n, sum(total) / sum(n) mean, sum(squares) squares
        FROM groups GROUP BY key
    )
    SELECT key, mean, (keys.squares / keys.n - mean * mean) / (keys.n - 1) independent,
        sum(((total - groups.n * mean) / (keys.n - groups.n)) ^ 2) * (1 - 1 / count(*)) jackknife
    FROM groups JOIN keys USING (key) GROUP BY key, mean, keys.n, keys.squares
"""
# A day holds 21 to 22 blocks of 4,096 seconds. DuckDB is told that length, which we must find.
CASES = {
    "`--time`": ({"time": "t"}, JACKKNIFE.format(group="epoch_us(t) // 4096000000"), 1),
    "`--cluster`": ({"cluster": "user"}, JACKKNIFE.format(group="hash(user) % 32"), 1),
    "`quantiles`": (
        {"model": "quantiles"},
        "SELECT key, approx_quantile(x, [0.5, 0.9, 0.99])[1] mean FROM events GROUP BY key",
        2,
    ),
}
TIMED_RUN = """
import sys, time
from streambayes.cli import main
from streambayes.engine.engine import Engine
from streambayes.engine.state.sample import EventSample
spent = []
def timed(method):
    def call(*arguments):
        start = time.perf_counter()
        result = method(*arguments)
        spent.append(time.perf_counter() - start)
        return result
    return call
def check_fit(engine, check=timed(Engine.check_fit)):
    engine.wait()
    found = check(engine)
    print(sum(spent), flush=True)
    return found
Engine.check_fit, EventSample.add = check_fit, timed(EventSample.add)
main()
"""


def events_of(workload: Workload) -> pa.Table:
    """A day of events in the order of their times, from 100,000 users."""
    times = (1.7e9 + DAY * np.arange(ROWS) / ROWS) * 1e6
    table = workload.events(ROWS).append_column("t", pa.array(times.astype("M8[us]")))
    users = np.random.default_rng(0).integers(100_000, size=ROWS)
    return pa.Table.from_batches(
        table.append_column("user", pa.array(users)).to_batches(BATCH_ROWS)
    )


def ours(events: pa.Table, options: dict[str, Any]) -> sb.Engine:
    engine = sb.Engine(value="x", by="key", **options)
    for batch in events.to_batches():
        engine.update(batch)
    engine.wait()
    return engine


def theirs(events: pa.Table, query: str) -> pa.Table:
    with duckdb.cursor() as connection:
        return connection.register("events", events).sql(query).to_arrow_table()


def require_alike(engine: sb.Engine, answer: pa.Table) -> None:
    """The groups differ, so the errors agree only on average. Both sides' medians are estimates."""
    snapshot, answer = engine.snapshot(), answer.sort_by("key")
    snapshot = snapshot.filter(np.isin(snapshot["parameter"], ("mean", "p50"))).sort_by("key")
    is_exact = "jackknife" in answer.column_names
    np.testing.assert_allclose(snapshot["mean"], answer["mean"], rtol=1e-9 if is_exact else 0.05)
    if is_exact:
        errors = np.sqrt(np.maximum(answer["jackknife"], answer["independent"]))
        assert 0.95 < np.nanmean(snapshot["sd"].to_numpy() / errors) < 1.1


def speeds() -> None:
    print("| Million rows a second | Keys | streambayes | DuckDB | Ratio | Target |")
    for workload in WORKLOADS:
        events = events_of(workload)
        for name, (options, query, target) in CASES.items():
            rivals = partial(ours, events, options), partial(theirs, events, query)
            require_alike(*(rival() for rival in rivals))
            mine, other = (ROWS / each / 1e6 for each in median_seconds(*rivals, warm=True))
            cells = f"{mine:.1f} | {other:.1f} | {mine / other:.2f} | {target}"
            print(f"| {name} | {workload} | {cells} |", flush=True)


def memory() -> None:
    for name, keys, most, options in (
        ("`--time`", 10**6, 700, {"time": "t"}),
        ("`--cluster`", 10**6, 700, {"cluster": "t"}),
        ("`quantiles`", 200_000, 4000, {"model": "quantiles"}),
    ):
        few, many = (apart(partial(peak_with_keys, **options), n) for n in (1000, keys + 1000))
        show(f"Peak bytes for each of {keys:,} keys, {name}", (many - few) / keys, most=most)


def check_of_fit(folder: Path) -> None:
    """The share of a whole command's time that goes to sampling and checking."""
    file, environment = folder / "events.parquet", os.environ | {"XDG_CACHE_HOME": str(folder)}
    for rows in (10**5, ROWS):
        pq.write_table(Workload(1000).events(rows), file)
        for model, value in (("mean", "x"), ("normal", "x"), ("poisson", "floor(abs(x))")):
            options = ["--model", model, "--value", value, "--by", "key", "--out", folder / "o.csv"]
            command, spent = [sys.executable, "-c", TIMED_RUN, "run", file, *options], []

            def run(command: list = command, spent: list = spent) -> None:
                done = subprocess.run(command, env=environment, check=True, capture_output=True)
                spent.append(float(done.stdout))

            (whole,) = median_seconds(run)
            share = 100 * np.median(spent[1:]) / whole
            show(
                f"The check of fit, % of {whole:.1f} s for {rows:,} rows of {model}", share, most=3
            )


if __name__ == "__main__":
    speeds()
    memory()
    with tempfile.TemporaryDirectory() as scratch:
        check_of_fit(Path(scratch))
