"""How the defaults of `changepoint`, `level` and `trend` hold on data that break their models.

Run with `python -m benchmarks.robustness [PART ...]`, where the parts are those of `PARTS`.
"""

import sys
import zipfile
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.signal import lfilter

import streambayes as sb
from benchmarks.timing import show
from streambayes.datasets import path_of

Shape = tuple[int, int]
"""Series × events."""
Draw = Callable[[np.random.Generator, Shape], np.ndarray]


def autoregressive(rho: float) -> Draw:
    """Stationary from the first event, with an sd of 1."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        shocks = random.normal(size=shape)
        shocks[:, 1:] *= np.sqrt(1 - rho**2)
        return lfilter([1], [1, -rho], shocks)

    return draw


def lognormal(sigma: float) -> Draw:
    return lambda random, shape: random.lognormal(0, sigma, shape)


def bursty(mean: float, dispersion: float) -> Draw:
    """Negative binomial counts, whose variance is `dispersion` times their mean."""
    size, chance = mean / (dispersion - 1), 1 / dispersion
    return lambda random, shape: 1.0 * random.negative_binomial(size, chance, shape)


NOISES: dict[str, Draw] = {
    "normal": lambda random, shape: random.normal(size=shape),
    "exponential": lambda random, shape: random.exponential(size=shape),
    **{f"log-normal, {sigma}": lognormal(sigma) for sigma in (0.5, 1, 1.5, 2)},
    **{f"autoregressive, {rho}": autoregressive(rho) for rho in (0.5, 0.9)},
    "log-normal, 0.7 correlated": lambda random, shape: np.exp(autoregressive(0.7)(random, shape)),
    "Student, 2": lambda random, shape: random.standard_t(2, shape),
    "Student, 3": lambda random, shape: random.standard_t(3, shape),
    "Poisson, 0.01": lambda random, shape: 1.0 * random.poisson(0.01, shape),
    "Poisson, 0.5": lambda random, shape: 1.0 * random.poisson(0.5, shape),
    "Poisson, 5": lambda random, shape: 1.0 * random.poisson(5, shape),
    "counts, dispersion 3": bursty(5, 3),
    "counts, dispersion 18": bursty(5, 18),
    "95% zeros": lambda random, shape: (random.random(shape) < 0.05) * lognormal(1)(random, shape),
}
TARGETS = ("exponential", *(f"log-normal, {s}" for s in (0.5, 1, 1.5)), "autoregressive, 0.9")
COUNTS = ("Poisson, 5", "counts, dispersion 3", "counts, dispersion 18")


def draw(name: str, shape: Shape) -> np.ndarray:
    return NOISES[name](np.random.default_rng(shape), shape)


def feed(engine: sb.Engine, series: np.ndarray) -> sb.Engine:
    keys = np.repeat(np.arange(len(series)), series.shape[1])
    engine.update(pa.table({"key": keys, "x": series.ravel()}))
    return engine


def fitted(model: str, series: np.ndarray, **options: object) -> sb.Engine:
    return feed(sb.Engine(model, value="x", by="key", **options), series)


def estimates(engine: sb.Engine, parameter: str = "level") -> np.ndarray:
    """The mean and the two ends of the 95% interval, for each series."""
    table = engine.snapshot().sort_by("key")
    is_asked = table["parameter"].to_numpy() == parameter
    return np.array([table[name].to_numpy()[is_asked] for name in ("mean", "lower", "upper")])


def false_changes() -> None:
    def percent(name: str, length: int, **options: object) -> float:
        found = fitted("changepoint", draw(name, (500, length)), **options).changes()
        return len(found["key"].unique()) / 5

    print("Percent of 500 steady series with a change, at 200, 1,000 and 10,000 events")
    shares = {name: [percent(name, length) for length in (200, 1000, 10_000)] for name in NOISES}
    for name, each in shares.items():
        print(f"  {name}:", *each)
    for name in COUNTS:
        each = [percent(name, length, segment="poisson") for length in (200, 1000, 10_000)]
        print(f"  {name}, with Poisson segments:", *each)
    show("The most among those with a target", np.max([shares[name] for name in TARGETS]), most=5)


def early_changes() -> None:
    print("The share of normal series whose jump is found within 30 events, after 12, 20 and 50")
    for size in (3, 5, 8):
        shares = []
        for before in (12, 20, 50):
            series = draw("normal", (500, before + 30)) + size * (np.arange(before + 30) >= before)
            shares.append(len(fitted("changepoint", series).changes()["key"].unique()) / 500)
        print(f"  {size} sd:", *(f"{share:.0%}" for share in shares))


def real_changes() -> None:
    shape, later = (500, 1000), np.arange(1000) >= 500

    def report(what: str, series: np.ndarray, **options: object) -> None:
        found = fitted("changepoint", series, **options).changes().to_pydict()
        keys, at, detected = (np.array(found[name]) for name in ("key", "at", "detected_at"))
        first = np.unique(keys[detected > 500], return_index=True)[1]
        delay, error = (np.median(abs(x[detected > 500][first] - 501)) for x in (detected, at))
        print(f"  {what}: {len(first) / len(series):.0%}, {delay + 1:.0f}, {error:.0f}")

    print("A change at the middle of 1,000 events: found in, median delay, median error of at")
    for name, size in [*(("normal", size) for size in (2, 1, 0.5)), ("Student, 3", 2)]:
        report(f"{name}, moves by {size}", draw(name, shape) + size * later)
    for name, size in [("autoregressive, 0.5", 2), *(("autoregressive, 0.9", s) for s in (3, 6))]:
        report(f"{name}, moves by {size}", draw(name, shape) + size * later)
    report("normal, sd doubles", draw("normal", shape) * (1 + later))
    for name in ("exponential", "log-normal, 1", "log-normal, 1.5"):
        report(f"{name}, triples", draw(name, shape) * (1 + 2 * later))
        report(f"{name}, falls to a third", draw(name, shape) * (3 - 2 * later))
    for name in COUNTS:
        counts = draw(name, (shape[0], 2 * shape[1]))
        doubled = counts[:, ::2] + later * counts[:, 1::2]
        report(f"{name}, doubles, with Poisson segments", doubled, segment="poisson")


def outliers() -> None:
    print(
        "A lone outlier: the level's shift in sds of its posterior, and the interval's width over"
    )
    print("that without the event; the median and the 90th percentile of each")
    for model, keys, length in [
        *((model, 300, length) for model in ("level", "trend") for length in (50, 1000)),
        ("level", 30, 100_000),
        ("trend", 10, 100_000),
    ]:
        noise = draw("normal", (keys, length))
        # A third each among the first 30 events, anywhere, and among the last 3.
        low, high = np.resize([(0, 30), (0, length), (length - 3, length)], (keys, 2)).T
        is_outlier = np.arange(length) == np.random.default_rng(0).integers(low, high)[:, None]
        timed = np.where(is_outlier, np.nan, noise)
        mean, lower, upper = estimates(fitted(model, timed))
        for size in (6, 10, 100):
            found = estimates(fitted(model, np.where(is_outlier, size, noise)))
            shift = abs(found[0] - mean) / (upper - lower) * 3.92
            width = (found[2] - found[1]) / (upper - lower)
            figures = np.percentile([shift, width], [50, 90], axis=1).T.round(2)
            print(f"  {model}, {length:,} events, {size} sd:", *figures)


def jumps() -> None:
    print("A jump: coverage of the new level 4, 6 and 200 events after it, and then the width of")
    print("a forecast over that without the jump")
    for model in ("level", "trend"):
        for before in (20, 100, 2000):
            noise = draw("normal", (200, before + 200))
            _, lower, upper = estimates(fitted(model, noise, forecast=10), "forecast")
            for size in (5, 10, 100):
                engine, covered = fitted(model, noise[:, :before], forecast=10), []
                for part in np.split(noise[:, before:] + size, [4, 6], axis=1):
                    _, low, high = estimates(feed(engine, part))
                    covered.append(f"{np.mean((low < size) & (size < high)):.0%}")
                _, low, high = estimates(engine, "forecast")
                width = np.median((high - low) / (upper - lower))
                print(f"  {model}, after {before:,} events, {size} sd:", *covered, f"{width:.2f}")


def clean() -> None:
    print("Values from the model: coverage of the 95% interval, and its median width")
    for model, drift in [("level", 0), ("level", 0.1), ("level", 3), ("trend", 0), ("trend", 0.05)]:
        for length in (15, 50, 500):
            noise, moves = np.split(draw("normal", (2000, length)), 2)
            truth = (drift * moves).cumsum(1)
            truth = truth.cumsum(1) if model == "trend" else truth
            _, lower, upper = estimates(fitted(model, truth + noise))
            covered = np.mean((lower < truth[:, -1]) & (truth[:, -1] < upper))
            width = np.median(upper - lower)
            print(f"  {model}, drift {drift}, {length} events: {covered:.1%} {width:.3f}")


def skewed() -> None:
    def bias(model: str, series: np.ndarray) -> str:
        """Without drift, a level that used every value would be the sample mean."""
        options = {"drift_sd": 0} if model == "level" else {}
        parameter = "level" if model == "level" else "mean"
        means = estimates(fitted(model, series, **options), parameter)[0]
        return f"{np.nanmean(means) / series.mean() - 1:+.1%}"

    print("Skewed noise: the bias of level at 50, 1,000 and 10,000 events, and changepoint's")
    for name in ("exponential", "log-normal, 1", "log-normal, 2", "Poisson, 0.01", *COUNTS[2:]):
        each = [draw(name, (500, length)) for length in (50, 1000, 10_000)]
        print(f"  {name}:", *(bias(model, x) for model in ("level", "changepoint") for x in each))


def flights() -> None:
    with zipfile.ZipFile(path_of("flights.csv.zip")) as archive:
        table = csv.read_csv(archive.open("flights.csv"))
    table = table.select(["dest", "time_hour", "arr_delay"]).drop_null().sort_by("time_hour")
    columns = {"value": "arr_delay", "by": "dest", "time": "time_hour"}
    engine = sb.Engine("level", drift_sd=0, **columns)
    engine.update(table)
    means = table.group_by("dest").aggregate([("arr_delay", "mean")])
    found = engine.snapshot().select(["dest", "n", "mean"]).join(means, "dest")
    level, mean, count = (found[name].to_numpy() for name in ("mean", "arr_delay_mean", "n"))
    level, mean = (np.average(each, weights=count) for each in (level, mean))
    print(f"Flights' delays by destination: a level of {level:.2f} for a mean of {mean:.2f}")

    engine, errors = sb.Engine("level", **columns), []
    for batch in table.to_batches(500):
        forecasts = engine.predict(batch)["mean"].to_numpy()
        errors.append(batch["arr_delay"].to_numpy() - forecasts)
        engine.update(batch)
    errors = np.concatenate(errors)
    bias, spread = np.nanmean(errors), np.sqrt(np.nanmean(errors**2))
    print(f"  With the drift learned, forecasts are {bias:.2f} too low, and {spread:.2f} off (RMS)")


PARTS = {
    part.__name__: part
    for part in (
        false_changes,
        early_changes,
        real_changes,
        outliers,
        jumps,
        clean,
        skewed,
        flights,
    )
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
