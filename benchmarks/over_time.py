"""What forgetting and windows cost, and whether expiry keeps memory level."""

import resource
from functools import partial

import numpy as np
import pyarrow as pa

import streambayes as sb
from benchmarks.resources import MAXRSS_BYTES, apart
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS, Workload

ROWS = 8_000_000
START = np.datetime64("2020-01-01", "us")
FORMS = {
    "--half-life 1h": {"half_life": "1h"},
    "--window 1h": {"window": "1h"},
    "--window 6h --slide 1h": {"window": "6h", "slide": "1h"},
}


def ingest(batches: list[pa.RecordBatch], **options: str) -> None:
    engine = sb.Engine("normal", value="x", by="key", **options)
    for batch in batches:
        engine.update(batch)
    engine.wait()
    assert engine.counts.used == ROWS


def a_day_of(workload: Workload) -> list[pa.RecordBatch]:
    """As a log has them: in order, but for delays of a second on average."""
    seconds = np.linspace(0, 86400, ROWS) - np.random.default_rng(2).exponential(size=ROWS)
    times = pa.array(START + (seconds * 1e6).astype("m8[us]"))
    return workload.events(ROWS).append_column("t", times).to_batches()


def peak_with_passing_keys(keys: int) -> int:
    """This process's peak bytes. A new key comes each millisecond, and has four events."""
    engine = sb.Engine("normal", value="x", by="key", time="t", expire="1m")
    for start in range(0, 4 * keys, BATCH_ROWS):
        ids = np.arange(start, start + BATCH_ROWS) // 4
        rows = {"key": ids * 999_983, "x": np.ones(BATCH_ROWS), "t": START + ids.astype("m8[ms]")}
        engine.update(pa.record_batch(rows))
    assert engine.expired > keys - 61_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


def main() -> None:
    for workload in (Workload(1000), Workload(1000, text=True)):
        run = partial(ingest, a_day_of(workload))
        plain, *timed = median_seconds(run, *(partial(run, time="t", **o) for o in FORMS.values()))
        print(f"{workload}: {ROWS / plain / 1e6:.0f} million rows a second without a time")
        for form, seconds in zip(FORMS, timed, strict=True):
            show(f"  The rate with {form}, over that", plain / seconds, least=0.5)
    few, many = (apart(peak_with_passing_keys, keys) for keys in (2 * 10**6, 2 * 10**7))
    show(
        f"Peak memory for 20 million passing keys over 2 ({few / 1e6:.0f} MB)", many / few, most=1.2
    )


if __name__ == "__main__":
    main()
