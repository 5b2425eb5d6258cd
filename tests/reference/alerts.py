"""The Numenta Anomaly Benchmark's data and standard score, and the share of events alerted."""

from pathlib import Path

import numpy as np
import pandas as pd

import streambayes as sb

_FALSE_ALARM = 0.11


def find_alerts(model: str, events: pd.DataFrame, rate: float, **arguments: object) -> pd.DataFrame:
    """Return the events that are alerts, each with its `incident`."""
    engine = sb.ScoringEngine(model, alert=rate, **arguments)
    engine.update(events)
    scores = engine.scores()
    return events.iloc[scores["row"].to_numpy() - 1].assign(incident=scores["incident"].to_numpy())


def read_nab(folder: Path) -> pd.DataFrame:
    """Return all series in the order of time. `window` numbers a series' windows, or is -1."""
    events = pd.read_parquet(folder / "series/nab.parquet")
    events = events.sort_values("timestamp", kind="stable", ignore_index=True)
    events = events.assign(position=events.groupby("series").cumcount(), window=-1)
    windows = pd.read_csv(folder / "series/nab_windows.csv", parse_dates=["start", "end"])
    for name, series in events.groupby("series"):
        for number, window in enumerate(windows[windows.series == name].itertuples()):
            inside = series.timestamp.between(window.start, window.end)
            events.loc[series.index[inside], "window"] = number
    return events


def select_counts(events: pd.DataFrame) -> pd.DataFrame:
    """Return the series whose values are all whole, and none negative."""
    is_count = (events.value % 1 == 0) & (events.value >= 0)
    return events[is_count.groupby(events.series).transform("all")]


def standard_score(events: pd.DataFrame, alerts: pd.DataFrame) -> float:
    """Score the first alert of each incident: 0 for none, and 100 for each window at its start."""
    firsts, total, count = alerts.drop_duplicates(["series", "incident"]), 0.0, 0
    for name, series in events.groupby("series"):
        edges = series[series.window >= 0].groupby("window").position.agg(["min", "max"]).to_numpy()
        found = firsts[firsts.series == name]
        found = found[found.position >= min(int(0.15 * len(series)), 750)]
        for number, (start, end) in enumerate(edges):
            hits = found.position[found.window == number]
            earliness = (hits.min() - end - 1) / (end + 1 - start)
            total += _sigmoid(earliness) / _sigmoid(-1) if len(hits) else -1
        for position in found.position[found.window < 0]:
            widths = [(position - end) / (end - start) for start, end in edges if end < position]
            total += _FALSE_ALARM * (_sigmoid(widths[-1]) if widths and widths[-1] <= 3 else -1)
        count += len(edges)
    return 100 * (total + count) / (2 * count)


def _sigmoid(x: float) -> float:
    return 2 / (1 + np.exp(5 * x)) - 1
