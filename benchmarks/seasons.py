"""The seasons of `level` and `trend`: accuracy on M4's hourly series, and the cost of an event.

Each is set beside six waves, which `harmonics=6` gives.

Run with `python -m benchmarks.seasons [accuracy] [cost]`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import streambayes as sb

M4 = Path(__file__).resolve().parents[2] / "shared/data/series/m4_hourly.parquet"
HORIZON, EVERY = 48, 6
KINDS = {"curve": None, "six waves": {"harmonics": 6}}


def score(table: pa.Table, season: list[int], prior: dict[str, int] | None) -> str:
    """Forecast the hours after 0, and scale the errors by those of repeating yesterday."""
    past, future = table.filter(pc.field("hour") <= 0), table.filter(pc.field("hour") > 0)
    engine = sb.Engine("level", value="value", by="series", time="hour", season=season, prior=prior)
    engine.update(past.sort_by("hour"))
    found = engine.predict(future.drop_columns("value"))
    mean, lower, upper = (found[name].to_numpy() for name in ("mean", "lower", "upper"))
    truth, histories = future["value"].to_numpy(), past.to_pandas().groupby("series")["value"]
    scales = histories.apply(lambda values: values.diff(24).abs().mean()).to_numpy().repeat(HORIZON)
    missed = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    mase, msis = (
        np.mean(abs(mean - truth) / scales),
        np.mean((upper - lower + 40 * missed) / scales),
    )
    return f"MASE {mase:.2f}, MSIS {msis:.1f}, coverage {np.mean(missed == 0):.0%}"


def accuracy() -> None:
    if not M4.exists():
        print("M4 is left out, since it is not in ../shared/data.")
        return
    table = pq.read_table(M4)
    chosen = pc.unique(table["series"])[::EVERY]
    table = table.filter(pc.field("series").isin(chosen))
    table = table.sort_by([("series", "ascending"), ("hour", "ascending")])
    for season in ([24], [168], [24, 168]):
        for kind, prior in KINDS.items():
            print(f"{len(chosen)} series, season {season}, {kind}: {score(table, season, prior)}")


def cost() -> None:
    for model, events in {"level": 5000, "trend": 300}.items():
        hours = np.arange(3.0 * events)
        values = 10 * np.sin(hours * np.pi / 12) + np.random.default_rng(0).normal(size=len(hours))
        for season, kind in [(24, "six waves"), (24, "curve"), (168, "curve")]:
            engine = sb.Engine(model, value="x", time="t", season=season, prior=KINDS[kind])
            seconds = []
            for batch in pa.table({"t": hours, "x": values}).to_batches(events):
                start = time.process_time()
                engine.update(batch)
                engine.wait()
                seconds.append(time.process_time() - start)
            size, each = engine.spec.capacity.row_bytes, 1e6 * min(seconds[1:]) / events
            print(f"{model}, season {season}, {kind}: {size:,} bytes a key, {each:.0f} µs an event")


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "cost": cost}
    for part in sys.argv[1:] or parts:
        parts[part]()
