"""Answers queries about A/B tests, computing each result once for all readers."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.experiments import Experiments
from streambayes.experiments.results.results import ExperimentResults
from streambayes.experiments.results.tables import PLOT_COLUMNS
from streambayes.io.arrays import as_text, from_texts
from streambayes.io.columns import key_text
from streambayes.io.columns.names import require_column
from streambayes.report.decisions import OUTCOMES, ExperimentIndex
from streambayes.server.context import ServerContext
from streambayes.server.models import ServedModel
from streambayes.server.query.throttle import ReadThrottle
from streambayes.spelling import opt

_LIGHT_ARMS = 200


class ExperimentView:
    """A set of experiments as it stood after some batch."""

    def __init__(
        self, results: ExperimentResults, throttle: ReadThrottle, *, is_heavy: bool
    ) -> None:
        self.results, self._throttle, self._is_heavy = results, throttle, is_heavy
        self._lock = threading.Lock()
        self._table: pa.Table | None = None

    @property
    def table(self) -> pa.Table:
        """All results, computed when they are first needed."""
        with self._lock:
            if self._table is None:
                with self._throttle.step(is_heavy=self._is_heavy):
                    self._table = self.results.snapshot(shapes=True)
            return self._table

    def rows(self, wanted: Mapping[str, Sequence[str]]) -> pa.Table:
        """Return the rows that have one of the `wanted` values, as text, in each named column."""
        table = self.table.drop_columns(list(PLOT_COLUMNS))
        names = [
            *table.column_names[: table.column_names.index("n")],
            "role",
            "verdict",
            "decision",
        ]
        for name, values in wanted.items():
            texts = _texts(table[require_column(name[:200], names, "filter")])
            table = table.filter(pc.is_in(texts, from_texts(values)))
        return table

    def list_page(self, search: str, outcome: str, offset: int, limit: int) -> dict[str, Any]:
        """Return a page of the dashboard's list of experiments, the most urgent first."""
        if outcome and outcome not in OUTCOMES:
            raise unknown_name("decision", outcome[:60], OUTCOMES)
        index, words = self._index, search.split()[:20]
        chosen = index.find(words, outcome)
        lines = [
            {
                "key": str(each.rows[0]["group"]),
                "title": each.title,
                "outcomes": each.outcomes,
                "headline": each.headline,
            }
            for each in map(index.read, chosen[offset : offset + limit])
        ]
        return {"total": len(chosen), "counts": index.count(index.find(words)), "rows": lines}

    @cached_property
    def _index(self) -> ExperimentIndex:
        return ExperimentIndex(self.table)


class ExperimentViewCache:
    """The latest `ExperimentView` of each model, which all readers share until a batch comes.

    A view holds results only, so making one does not copy the units.
    """

    def __init__(self, context: ServerContext) -> None:
        self._context, self._lock = context, threading.Lock()
        self._latest: WeakKeyDictionary[ServedModel, tuple[int, ExperimentView]]
        self._latest = WeakKeyDictionary()

    def current(self, name: str | None) -> ExperimentView:
        """Return the current view of the model with this name, or of the first with experiments."""
        context, coordinator = self._context, self._context.coordinator
        found = {m: m.operator for m in context.models if isinstance(m.operator, Experiments)}
        if not found:
            raise UsageError(
                f"This server has no experiments. Start it with {opt.variant} and {opt.metric}."
            )
        model = next(iter(found)) if name is None else context.model(name)
        if model not in found:
            raise UsageError(f"Experiments are in model {', '.join(each.name for each in found)}.")
        wanted, throttle = coordinator.version, coordinator.throttle
        with self._lock:
            if model not in self._latest or self._latest[model][0] < wanted:
                is_heavy = found[model].vitals.keys > _LIGHT_ARMS
                with throttle.step(is_heavy=is_heavy):
                    results = found[model].look()
                self._latest[model] = wanted, ExperimentView(results, throttle, is_heavy=is_heavy)
            return self._latest[model][1]


def _texts(column: pa.ChunkedArray) -> pa.Array:
    return as_text(key_text.format_keys(column.combine_chunks()))
