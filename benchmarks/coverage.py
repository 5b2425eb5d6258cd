"""How often the 95% intervals of `mean` and `quantiles` hold the truth, and how wide they are.

Each key is one simulated data set. The real data sets are split into random halves, whose
estimates should agree. NAB is read from the reference data.
"""

import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import signal, stats

import streambayes as sb
from benchmarks.needs import DATA, has_data
from benchmarks.timing import show
from streambayes.datasets import path_of

NAB = DATA / "series" / "nab.parquet"
EVENTS_IN_A_CELL, MOST_SETS, FEWEST_SETS = 2 * 10**7, 4000, 200
SIZES = (20, 100, 500, 10**4, 10**6)
Draw = Callable[[np.random.Generator, tuple[int, int]], Any]


def autoregression(rho: float) -> Draw:
    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        noise = rng.normal(size=shape)
        noise[:, 0] /= np.sqrt(1 - rho**2)
        return signal.lfilter([1], [1, -rho], noise)

    return draw


def mostly_zero(sigma: float) -> Draw:
    return lambda rng, shape: (rng.random(shape) < 0.02) * rng.lognormal(0, sigma, shape)


def zipf_clusters(rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """200 clusters, the k-th with a share ∝ 1/k. Half of the variance is between clusters."""
    shares = 1 / np.arange(1, 201)
    members = rng.choice(200, shape, p=shares / shares.sum())
    effects, names = rng.normal(size=(shape[0], 200)), rng.integers(10**9, size=(shape[0], 200))
    x = np.take_along_axis(effects, members, 1) + rng.normal(size=shape)
    return {"x": x, "user": np.take_along_axis(names, members, 1)}


def skewed_rates(rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """Yes or no, from 30 users of whom two or three have nearly all of the yeses."""
    members = rng.integers(30, size=shape)
    rates, names = rng.beta(0.05, 2.45, (shape[0], 30)), rng.integers(10**9, size=(shape[0], 30))
    x = rng.random(shape) < np.take_along_axis(rates, members, 1)
    return {"x": x, "user": np.take_along_axis(names, members, 1)}


INDEPENDENT: dict[str, tuple[Draw, float]] = {
    "Normal": (lambda rng, shape: rng.normal(size=shape), 0),
    "Yes or no, 30%": (lambda rng, shape: rng.random(shape) < 0.3, 0.3),
    "Yes or no, 2%": (lambda rng, shape: rng.random(shape) < 0.02, 0.02),
    "Negative binomial, shape 0.1": (lambda rng, s: rng.negative_binomial(0.1, 1 / 51, s), 5),
    "Negative binomial, shape 1": (lambda rng, s: rng.negative_binomial(1, 1 / 6, s), 5),
    "Log-normal, σ = 1": (lambda rng, shape: rng.lognormal(0, 1, shape), np.exp(0.5)),
    "Log-normal, σ = 1.5": (lambda rng, shape: rng.lognormal(0, 1.5, shape), np.exp(1.125)),
    "98% zeros, else log-normal, σ = 1": (mostly_zero(1), 0.02 * np.exp(0.5)),
    "98% zeros, else log-normal, σ = 1.5": (mostly_zero(1.5), 0.02 * np.exp(1.125)),
}
QUANTILE_CASES = {
    "Log-normal, σ = 1.5": stats.lognorm(1.5),
    "Exponential": stats.expon(),
    "Normal about 1000, sd 1": stats.norm(1000),
    "Student, 2 df, about 1": stats.t(2, 1),
}


def data_sets(draw: Draw, size: int) -> Iterator[pa.Table]:
    """Tables of some data sets each, with the columns `key`, `t`, and `x` or those drawn."""
    rng = np.random.default_rng(size)
    sets = int(np.clip(EVENTS_IN_A_CELL // size, FEWEST_SETS, MOST_SETS))
    for first in range(0, sets, step := max(4 * 10**6 // size, 1)):
        count = min(step, sets - first)
        drawn = draw(rng, (count, size))
        columns = drawn if isinstance(drawn, dict) else {"x": drawn}
        # Any start and spacing, since blocks of time are aligned to powers of 2.
        times = rng.uniform(1e9, 1.5e9, (count, 1)) + rng.uniform(1, 2, (count, 1)) * np.arange(
            size
        )
        columns |= {"key": np.arange(first, first + count).repeat(size), "t": times}
        yield pa.table({name: np.ravel(column) for name, column in columns.items()})


def estimate(tables: Any, model: str = "mean", value: str = "x", **options: Any) -> dict:
    """The snapshot's numbers by column, with NaN for null."""
    engine = sb.Engine(model, value=value, by="key", **options)
    for table in tables:
        engine.update(table)
    snapshot = engine.snapshot()
    snapshot = snapshot.filter(pc.field("parameter") != "variance")
    return {name: snapshot[name].to_numpy() for name in ("key", "mean", "sd", "lower", "upper")}


def coverage_row(name: str, draw: Draw, truth: float, sizes: Any, **options: Any) -> float:
    """Print the coverage of the intervals that are not null, and any share of nulls."""
    cells, shares = dict.fromkeys(SIZES, ""), []
    for size in sizes:
        found = estimate(data_sets(draw, size), **options)
        has_interval = ~np.isnan(found["lower"])
        shares.append(((found["lower"] <= truth) & (truth <= found["upper"]))[has_interval].mean())
        nulls = 1 - has_interval.mean()
        cells[size] = f"{shares[-1]:.1%}" + f" ({nulls:.0%} null)" * bool(nulls >= 0.005)
    print(f"| {name} | {' | '.join(cells.values())} |", flush=True)
    return min(shares)


def mean_coverage() -> None:
    print(f"| Events | {' | '.join(f'{size:,}' for size in SIZES)} |\n|---|{'--:|' * len(SIZES)}")
    least = [coverage_row(name, *case, SIZES) for name, case in INDEPENDENT.items()]
    for rho in (0, 0.5, 0.9):
        name = f"AR(1), ρ = {rho}, with `--time`"
        least.append(coverage_row(name, autoregression(rho), 0, SIZES[2:], time="t"))
    name = "Log-normal, σ = 1.5, with `--time`"
    least.append(coverage_row(name, *INDEPENDENT["Log-normal, σ = 1.5"], SIZES, time="t"))
    for model in ("mean", "normal --noise-sd"):
        name = f"Clusters of Zipf sizes, `{model}` with `--cluster`"
        options = {"model": "normal", "noise_sd": 2**0.5} if model != "mean" else {}
        least.append(coverage_row(name, zipf_clusters, 0, SIZES[2:], cluster="user", **options))
    name = "30 clusters with rare and skewed rates, with `--cluster`"
    least.append(coverage_row(name, skewed_rates, 0.02, SIZES[2:], cluster="user"))
    show("Lowest coverage, %", 100 * min(least), least=90)


def widths() -> None:
    sizes, ratios = SIZES[:4], []
    print(f"| Width over the exact model's | {' | '.join(f'{size:,}' for size in sizes)} |")
    for name, exact in zip(INDEPENDENT, ("normal", "bernoulli", "bernoulli"), strict=False):
        for label, options in (("", {}), (", with `--time`", {"time": "t"})):
            for size in sizes:
                tables = list(data_sets(INDEPENDENT[name][0], size))
                ours, theirs = (
                    (found := estimate(tables, model, **more))["upper"] - found["lower"]
                    for model, more in (("mean", options), (exact, {}))
                )
                ratios.append(np.nanmean(ours / theirs))
            print(f"| {name}{label} | {' | '.join(f'{r:.2f}' for r in ratios[-len(sizes) :])} |")
    show("Widest", max(ratios), most=1.15)


def quantile_accuracy() -> None:
    levels, errors, shares = np.array([0.5, 0.9, 0.99]), [], []
    print(
        "| Values | Events | Coverage of p50, p90, p99 | Median error | Within 1% | Largest error |"
    )
    for name, law in QUANTILE_CASES.items():
        for size in (1000, 10**4, 10**6):
            exact = []

            def draw(
                rng: np.random.Generator, shape: Any, law: Any = law, exact: Any = exact
            ) -> Any:
                exact.append(np.quantile(x := law.rvs(shape, random_state=rng), levels, axis=1).T)
                return x

            found = estimate(data_sets(draw, size), "quantiles")
            mean, lower, upper = (found[each].reshape(-1, 3) for each in ("mean", "lower", "upper"))
            error = np.abs(mean / np.concatenate(exact) - 1)
            covered = (~(lower > law.ppf(levels)) & ~(upper < law.ppf(levels))).mean(0)
            errors.append(error.max())
            shares += list(covered)
            cells = ", ".join(f"{each:.1%}" for each in covered)
            cells += f" | {np.median(error):.3%} | {np.mean(error <= 0.01):.2%} | {error.max():.2%}"
            print(f"| {name} | {size:,} | {cells} |")
    show("Largest error, %", 100 * max(errors), most=1)
    show("Lowest coverage, %", 100 * min(shares), least=93)
    show("Highest coverage, %", 100 * max(shares), most=98)


def agreement(events: pa.Table, splits: int, **options: Any) -> float:
    """The share of keys whose estimates from random halves of the days are within 1.96 sds."""
    rng, agreed = np.random.default_rng(0), []
    days, day = np.unique(events["day"], return_inverse=True)
    for _ in range(splits):
        is_first = (rng.permutation(len(days)) % 2 == 0)[day]
        one, other = (estimate([events.filter(half)], **options) for half in (is_first, ~is_first))
        _, mine, theirs = np.intersect1d(one["key"], other["key"], return_indices=True)
        for found, rows in ((one, mine), (other, theirs)):
            found.update({name: column[rows] for name, column in found.items()})
        gaps = np.abs(one["mean"] - other["mean"]) / np.hypot(one["sd"], other["sd"])
        agreed += list(gaps[~np.isnan(gaps)] < 1.96)
    return float(np.mean(agreed))


def real_data() -> None:
    with zipfile.ZipFile(path_of("flights.csv.zip")) as archive:
        read = pyarrow.csv.read_csv(archive.open("flights.csv"))
    day = pc.add(pc.multiply(read["month"], 100), read["day"])
    columns = {"key": read["carrier"], "x": read["arr_delay"], "t": read["time_hour"], "day": day}
    flights, nab = pa.table(columns), pq.read_table(NAB)
    nab = nab.filter(pc.match_substring_regex(nab["series"], "Twitter|request_count"))
    day = pc.floor_temporal(nab["timestamp"], unit="day")
    counts = pa.table({"key": nab["series"], "x": nab["value"], "t": nab["timestamp"], "day": day})
    cases = [
        ("Flights' delays", flights, "normal", "x"),
        ("Flights over 15 minutes late", flights, "bernoulli", "x > 15"),
        ("NAB's counts", counts, "poisson", "x"),
    ]
    print(
        "| Halves that agree | Named model | With `--cluster` | `mean --time` | `mean --cluster` |"
    )
    least = 1.0
    for name, events, model, value in cases:
        ways = (
            {"model": model},
            {"model": model, "cluster": "day"},
            {"time": "t"},
            {"cluster": "day"},
        )
        shares = [agreement(events, 100, value=value, **options) for options in ways]
        print(f"| {name}, `{model}` | {' | '.join(f'{each:.0%}' for each in shares)} |", flush=True)
        least = min(least, *shares[1:])
    show("Lowest agreement, %", 100 * least, least=92)


if __name__ == "__main__":
    if has_data(NAB):
        real_data()
    mean_coverage()
    widths()
    quantile_accuracy()
