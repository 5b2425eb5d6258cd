"""Alerts: how well they keep their rate, what they find, and what they cost beside scores alone.

A rate is the share of events alerted, over the share asked for. The Numenta Anomaly Benchmark
(NAB) counts only events outside its windows. The settings of alerts were chosen on every other one
of its series, in the order of their names from the first, so the rest are scored apart.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.signal import lfilter

import streambayes as sb
from benchmarks.needs import DATA, has_data
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS
from streambayes.datasets import path_of
from tests.reference.alerts import find_alerts, read_nab, select_counts, standard_score

RATES, EVENTS = (0.01, 0.001, 0.0001), 1_200_000
OF_NAB = {"value": "value", "by": "series", "time": "timestamp"}
OF_DRAWS = {"value": "x", "by": "key"}

Case = tuple[str, str, pd.DataFrame, dict[str, str]]


def interleaved(series: np.ndarray) -> pd.DataFrame:
    keys, length = series.shape
    position = np.repeat(np.arange(length), keys)
    return pd.DataFrame(
        {"key": np.tile(np.arange(keys), length), "at": position, "x": series.T.ravel()}
    )


def real_cases(nab: pd.DataFrame | None) -> Iterator[Case]:
    flights = pd.read_csv(path_of("flights.csv.zip")).dropna(subset="arr_delay")
    flights = flights.sort_values("time_hour", kind="stable")
    flights["minutes_late"] = flights.arr_delay.clip(lower=0)
    for model in ("mean", "normal", "level", "poisson"):
        value = "minutes_late" if model == "poisson" else "arr_delay"
        yield "Flights", model, flights, {"value": value, "by": "carrier", "time": "time_hour"}
        if nab is not None:
            yield "NAB", model, select_counts(nab) if model == "poisson" else nab, OF_NAB


def drawn_cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    laws = {
        "Normal": rng.normal,
        "Exponential": rng.exponential,
        "Log-normal, σ = 1.5": partial(rng.lognormal, 0, 1.5),
        "AR(1), ρ = 0.9": lambda size: lfilter([1], [1, -0.9], rng.normal(size=size)),
        "Yes or no, 1%": lambda size: 1.0 * (rng.random(size) < 0.01),
    }
    for name, draw in laws.items():
        for length in (30, 1000, 30_000):
            events = interleaved(draw(size=(EVENTS // length, length)))
            for model in ("mean", "normal"):
                yield f"{name}, keys of {length:,} events", model, events, OF_DRAWS


def measure_rates(name: str, model: str, events: pd.DataFrame, arguments: dict[str, str]) -> None:
    ordinary = events.index[events.window < 0] if "window" in events else events.index
    ratios = []
    for rate in RATES:
        alerts = find_alerts(model, events, rate, **arguments)
        ratios.append(f"{ordinary.isin(alerts.index).mean() / rate:.2f} at {rate:g}")
    print(f"{name}, {model}: {', '.join(ratios)}", flush=True)


def measure_nab(nab: pd.DataFrame) -> None:
    alerts, names = find_alerts("mean", nab, 0.001, **OF_NAB), sorted(nab.series.unique())
    for part, series in (("all", names), ("tuning", names[::2]), ("held-out", names[1::2])):
        score = standard_score(nab[nab.series.isin(series)], alerts)
        show(f"NAB's standard score, {part} series", score, least=60)


def measure_shifts(keys: int = 200, length: int = 2000) -> None:
    """Each key is ordinary and shifted in turn, three times, for `length` events each."""
    rng, is_shifted = np.random.default_rng(1), np.arange(6 * length) // length % 2
    noise, chances = rng.normal(size=(keys, 6 * length)), rng.random((keys, 6 * length))
    shifts = {f"+{size} sd": noise + size * is_shifted for size in (1, 5, 50)}
    shifts["1% to 20%"] = 1.0 * (chances < np.where(is_shifted, 0.2, 0.01))
    for name, series in shifts.items():
        alerts, found = find_alerts("mean", interleaved(series), 0.001, **OF_DRAWS), []
        for start in range(length, 6 * length, 2 * length):
            soon = alerts[alerts["at"].between(start, start + 199)]
            delays = soon.groupby("key")["at"].min() - start + 1
            found.append(f"{len(delays) / keys:.0%} (median {delays.median():.0f})")
        print(f"Shifts of {name} found within 200 events: {', '.join(found)}", flush=True)


def measure_speed(keys: int = 1000, length: int = 2000) -> None:
    events = interleaved(np.random.default_rng(2).normal(size=(keys, length)))
    batches = pa.Table.from_pandas(events).to_batches(BATCH_ROWS)

    def score(model: str, alert: float | None) -> None:
        engine = sb.ScoringEngine(model, alert=alert, **OF_DRAWS)
        for batch in batches:
            engine.update(batch)
            engine.scores()

    for model in ("mean", "normal"):
        seconds = median_seconds(partial(score, model, None), partial(score, model, 0.001))
        scores, alerts = (len(events) / each / 1e6 for each in seconds)
        print(
            f"{model}: {alerts:.1f} million events a second with alerts, {scores:.1f} with scores"
        )


def main() -> None:
    nab = read_nab(DATA) if has_data(DATA) else None
    if nab is not None:
        measure_nab(nab)
    measure_shifts()
    measure_speed()
    print("The share of events alerted, over the share asked for:")
    for cases in (real_cases(nab), drawn_cases()):
        for case in cases:
            measure_rates(*case)


if __name__ == "__main__":
    main()
