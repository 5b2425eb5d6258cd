"""The coverage and width of the intervals of `arrivals` beside Poisson's, and its speed.

Each simulated key is one trial. Poisson's interval is the exact posterior under Jeffreys's prior.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray
from scipy import stats

import streambayes as sb
from benchmarks.timing import median_seconds
from streambayes.datasets import path_of

Floats = NDArray[np.float64]
Process = Callable[[np.random.Generator, float], Floats]
"""Gives the times of one key's events, which from 0 to `DAY` number so many on average."""

DAY, HALF_LIFE, KEYS, ROWS = 86_400, 7200, 2000, 4_000_000
_START = 1_700_000_000 // DAY * DAY


def poisson(random: np.random.Generator, mean: float, lead: float = 0) -> Floats:
    return random.uniform(-lead, DAY, random.poisson(mean * (1 + lead / DAY)))


def rounded(random: np.random.Generator, mean: float, tick: int) -> Floats:
    return poisson(random, mean) // tick * tick


def batches(random: np.random.Generator, mean: float) -> Floats:
    """Batches at one timestamp, of geometric size with a mean of 10."""
    times = poisson(random, mean / 10)
    return times.repeat(random.geometric(0.1, len(times)))


def hawkes(random: np.random.Generator, mean: float) -> Floats:
    """Each event sets off 0.7 others on average, some five minutes later."""
    generations = [poisson(random, 0.3 * mean, lead=DAY / 8)]
    while len(parents := generations[-1]):
        children = parents.repeat(random.poisson(0.7, len(parents)))
        generations.append(children + random.exponential(300, len(children)))
    return np.concatenate(generations)


def on_off(random: np.random.Generator, mean: float) -> Floats:
    """On for ten minutes and off for thirty, on average."""
    switches = random.exponential(np.tile([600, 1800], 150)).cumsum() - DAY / 4
    times = poisson(random, 4 * mean)
    return times[switches.searchsorted(times) % 2 == 0]


PROCESSES: dict[str, tuple[Process, list[int]]] = {
    "Poisson": (poisson, [3, 30, 1000]),
    "Poisson, in whole seconds": (partial(rounded, tick=1), [1000]),
    "Poisson, in whole hours": (partial(rounded, tick=3600), [30, 1000]),
    "Batches": (batches, [100, 1000]),
    "Hawkes": (hawkes, [100, 1000]),
    "On and off": (on_off, [100, 1000]),
}


def simulate(process: Process, mean: float, keys: int = KEYS) -> pa.Table:
    """Return a day of events. A key that has none is not there."""
    random = np.random.default_rng(1)
    times = [
        each[(each >= 0) & (each < DAY)] for each in (process(random, mean) for _ in range(keys))
    ]
    owners = np.arange(keys).repeat(list(map(len, times)))
    return pa.table({"key": owners, "t": _START + np.concatenate(times)})


def compare(events: pa.Table, truth: float, half_life: float | None) -> tuple[float, float, float]:
    """Return the coverage of our 95% intervals and of Poisson's, and their median ratio of widths.

    With a half-life, Poisson's has the variance of a weighted count, and so is as narrow as can be.
    """
    engine = sb.Engine("arrivals", by="key", time="t", step=DAY, half_life=half_life)
    engine.update(events)
    lower, upper = (engine.snapshot()[name].to_numpy() for name in ("lower", "upper"))
    keys, ages = events["key"].to_numpy(), _START + DAY - events["t"].to_numpy()
    weights, days, factor = np.ones(len(ages)), 1.0, 1
    if half_life:
        tick = np.diff(np.unique(ages)).min()
        weights, factor = 0.5 ** ((ages - tick / 2) / half_life), 2
        days = half_life / np.log(2) / DAY
    counts = np.bincount(keys, weights)[np.unique(keys)]
    low, high = stats.gamma.interval(0.95, 0.5 + factor * counts, scale=1 / (factor * days))
    ours, plain = (np.mean((a <= truth) & (truth <= b)) for a, b in ((lower, upper), (low, high)))
    return float(ours), float(plain), float(np.median((upper - lower) / (high - low)))


def compare_flights(flights: pa.Table, where: str) -> tuple[int, float, float]:
    """Count the pairs of successive four weeks of a carrier, and the shares that agree at 95%."""
    engine = sb.Engine("arrivals", by="carrier", time="time_hour", window="28d", where=where)
    engine.update(flights)
    rows = engine.snapshot()
    starts, carriers = rows["window_start"].to_numpy(), rows["carrier"].to_numpy()
    rows = rows.filter((starts > starts.min()) & (starts < starts.max()))
    n, mean, sd, carriers = (rows[name].to_numpy() for name in ("n", "mean", "sd", "carrier"))
    pairs = (carriers[1:] == carriers[:-1]) & (n[1:] + n[:-1] >= 20)
    ours, plain = (
        np.mean((np.abs(np.diff(mean)) <= 1.96 * np.hypot(each[1:], each[:-1]))[pairs])
        for each in (sd, np.sqrt(n + 0.5) / 28)
    )
    return int(pairs.sum()), float(ours), float(plain)


def ingest(events: pa.Table, model: str, **options: Any) -> None:
    engine = sb.Engine(model, by="key", time="t", **options)
    for batch in events.to_batches(2**17):
        engine.update(batch)
    engine.wait()


def count_blocks(events: pa.Table) -> None:
    """Have DuckDB find each key's count and dispersion, given the length of the blocks."""
    blocks = "SELECT key, count(*) n FROM events GROUP BY key, floor(t / 4096)"
    with duckdb.cursor() as connection:
        query = f"SELECT key, sum(n), var_samp(n) / avg(n) FROM ({blocks}) GROUP BY key"
        connection.register("events", events).sql(query).to_arrow_table()


def main() -> None:
    import zipfile

    print("Process | events a day | coverage, Poisson's, width over Poisson's | with a half-life")
    for name, (process, means) in PROCESSES.items():
        for mean in means:
            events = simulate(process, mean)
            found = (compare(events, mean, half_life) for half_life in (None, HALF_LIFE))
            cells = [f"{ours:.1%} | {plain:.1%} | {width:.2f}" for ours, plain, width in found]
            print(f"| {name} | {mean:,} | {' | '.join(cells)} |", flush=True)
    with (
        zipfile.ZipFile(path_of("flights.csv.zip")) as archive,
        archive.open("flights.csv") as file,
    ):
        flights = pyarrow.csv.read_csv(file)
    for where in ("dep_time IS NULL", "dep_delay > 60", "true"):
        pairs, ours, plain = compare_flights(flights, where)
        print(f"Flights where {where}: of {pairs} pairs {ours:.1%} agree, by Poisson's {plain:.1%}")
    keys = np.random.default_rng(0).integers(1000, size=ROWS)
    events = pa.table({"key": keys, "t": _START + DAY * np.arange(ROWS) / ROWS, "x": 1.0 * keys})
    ours, fading, mean, theirs = median_seconds(
        partial(ingest, events, "arrivals"),
        partial(ingest, events, "arrivals", half_life=HALF_LIFE),
        partial(ingest, events, "mean", value="x"),
        partial(count_blocks, events),
    )
    print(
        f"{ROWS / ours / 1e6:.1f} million events a second, and {ROWS / fading / 1e6:.1f} with a "
        f"half-life: {mean / ours:.2f} times mean with --time, and {theirs / ours:.2f} times DuckDB"
    )


if __name__ == "__main__":
    main()
