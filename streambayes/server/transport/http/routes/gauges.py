"""Estimates as Prometheus gauges, with a label for each key column, and a cap on the series."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from streambayes.io.columns.key_text import decode_keys, format_keys
from streambayes.io.columns.numbers import TICKS_PER_SECOND
from streambayes.server.labels import label_names
from streambayes.server.models import ServedModel
from streambayes.server.query.request import Query
from streambayes.server.query.throttle import ReadThrottle
from streambayes.server.query.views import QueryView

MAX_SERIES = 50_000
"""The most series of estimates in one reply, which its models share equally."""

_PREFIX = "streambayes_estimate_"
_COLUMNS = {
    "mean": "The posterior mean.",
    "sd": "The posterior standard deviation.",
    "lower": "The lower end of the interval.",
    "upper": "The upper end of the interval.",
    "n": "The events that the estimate rests on.",
    "p_above": "The probability that the parameter exceeds the bound of `above`.",
    "window_start": "The start of the key's latest window.",
}
_TOTALS = {
    "keys": "The keys that the query matches.",
    "keys_omitted": "Those that are left out, by the query's limit or by the cap on series.",
}


class EstimateGauges(Collector):
    """The answer of some models to a query. Past the cap, each gives its busiest keys."""

    def __init__(self, models: Sequence[ServedModel], query: Query, throttle: ReadThrottle) -> None:
        meanings = (_COLUMNS | _TOTALS).items()
        self._families = {name: Metric(_PREFIX + name, text, "gauge") for name, text in meanings}
        self._throttle = throttle
        for model in models:
            self._add_model(model.name, model.view(), query, MAX_SERIES // len(models))

    def collect(self) -> Iterator[Metric]:
        return (family for family in self._families.values() if family.samples)

    def encode(self) -> bytes:
        """Return the gauges in Prometheus's text format."""
        with self._throttle.step():
            return generate_latest(self)

    def _add_model(self, name: str, view: QueryView, query: Query, most_series: int) -> None:
        query = replace(query, window="latest")
        empty = view.select(replace(query, limit=0, sort=None))
        gauges = len(_COLUMNS.keys() & set(next(empty.blocks).column_names))
        most_keys = most_series // (gauges * max(len(query.parameters or view.parameters), 1))
        limit = most_keys if query.limit is None else min(query.limit, most_keys)
        busiest_first = "n" if limit < empty.total else None
        page = view.select(replace(query, limit=limit, sort=query.sort or busiest_first))
        for block in page.blocks:
            with self._throttle.step(is_heavy=not page.is_small):
                self._add_rows(name, block, view.engine.key_names)
        self._add("keys", {"model": name}, page.total)
        self._add("keys_omitted", {"model": name}, page.total - len(page.rows.slots))

    def _add_rows(self, model: str, rows: pa.Table, key_columns: Sequence[str]) -> None:
        names = [*label_names(key_columns), "parameter"]
        cells = zip(*(_label_values(rows[c]) for c in (*key_columns, "parameter")), strict=True)
        labels = [_labels(model, dict(zip(names, row, strict=True))) for row in cells]
        for column in _COLUMNS.keys() & set(rows.column_names):
            for own, value in zip(labels, _numbers(rows[column]), strict=True):
                if value is not None:
                    self._add(column, own, value)

    def _add(self, name: str, labels: dict[str, str], value: float) -> None:
        self._families[name].add_sample(_PREFIX + name, labels, value)


def _label_values(column: pa.ChunkedArray) -> list[str | None]:
    cells = format_keys(decode_keys(column.combine_chunks())).to_pylist()
    return [cell.hex() if isinstance(cell, bytes) else cell for cell in cells]


def _numbers(column: pa.ChunkedArray) -> list[float | None]:
    """Return a column's numbers, with timestamps in seconds since 1970."""
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    return [
        ticks / TICKS_PER_SECOND[column.type.unit] for ticks in column.cast("int64").to_pylist()
    ]


def _labels(model: str, key: dict[str, str | None]) -> dict[str, str]:
    """Return a row's labels. An empty label is no label, so `null` names those that are null."""
    nulls = ",".join(name for name, text in key.items() if text is None)
    labels = {"model": model, **key, "null": nulls}
    return {name: text for name, text in labels.items() if text}
