"""Answers queries from copies of the engines, so that readers see whole batches only."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.operators import Operator
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.forecasts import BLOCK_STEPS, ForecastPlan, Horizon
from streambayes.engine.results.ranking import Ranking
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.view import EngineView, ViewVersion
from streambayes.errors import UsageError
from streambayes.io.arrays import Positions
from streambayes.io.columns.names import require_column
from streambayes.io.columns.numbers import Floats
from streambayes.server.ingest.coordinator import IngestCoordinator
from streambayes.server.query.keys import Key, KeyCatalog
from streambayes.server.query.marginals import list_parameters, marginal_columns
from streambayes.server.query.request import Query
from streambayes.server.query.selection import KeySelection
from streambayes.server.query.silence import measure_silence
from streambayes.server.query.sorting import SortCache, argsort_smallest
from streambayes.server.query.throttle import ReadThrottle
from streambayes.spelling import as_request

_BLOCK_ROWS = 2**14
_FIRST_KEYS = 256
_MANY_KEYS = 2**16
_LAST_EVENT = "last_event"
"""Keys can be sorted by this, though it is no column of a snapshot."""


@dataclass(frozen=True)
class Page:
    """The answer to a query: one page of a snapshot or of forecasts, computed block by block."""

    total: int
    """How many keys match, before `offset` and `limit`."""
    rows: ResultRows
    blocks: Iterator[pa.Table]
    """The rows in at least one table, each computed when it is asked for."""
    is_small: bool
    """Whether there is one block, and it has been computed."""


class QueryView:
    """An engine as it stood after some batch, ready to answer queries.

    `engine` is the copy, and `options` are the server's own level and kind of interval. Intervals
    are computed only for the rows that are asked for. Sorted keys and columns that still hold are
    taken over from the `earlier` view.
    """

    def __init__(
        self,
        engine: EngineView,
        options: SnapshotOptions,
        earlier: "QueryView | None",
        throttle: ReadThrottle,
    ) -> None:
        self.engine, self.options, self._throttle = engine, options, throttle
        self.has_windows = engine.slot_map.windows is not None
        keys = KeyCatalog(engine.slot_map.keys, engine.state.epoch)
        self._keys: KeyCatalog = keys.reuse(earlier._keys) if earlier else keys
        self._selection = KeySelection(engine, self._keys)
        self._sort_cache: SortCache = earlier._sort_cache if earlier else SortCache()
        self._parameters: list[str] | None = None
        if earlier and earlier.engine.state.open_labels == engine.state.open_labels:
            self._parameters = earlier._parameters

    @property
    def parameters(self) -> list[str]:
        """The names of the model's parameters."""
        if self._parameters is None:
            nothing = self._selection.unlabelled(np.zeros(0, np.int32))
            self._parameters = list_parameters(nothing, self.engine.builder)
        return self._parameters

    def select(self, query: Query, since: ViewVersion | None = None) -> Page:
        """Return the page that a query asks for.

        With `since`, the `engine.version` of an earlier view, only keys that have changed since are
        given. A query that is wrong raises here, and not while the blocks are read.
        """
        engine, options = self.engine, query.snapshot_options(self.options)
        ranking = Ranking(self._name_parameters(query))
        total, rows = self._find_rows(query, since)
        step = max(_BLOCK_ROWS // max(len(self.parameters), 1), 1)
        count, few = len(rows.slots), min(step, _FIRST_KEYS)

        def block(start: int, size: int) -> pa.Table:
            part = rows.take(np.arange(start, min(start + size, count)))
            return ranking.apply(engine.snapshot(part, options))

        def blocks(first: pa.Table) -> Iterator[pa.Table]:
            yield first
            for start in range(few, count, step):
                with self._throttle.step():
                    table = block(start, step)
                yield table

        return Page(total, rows, blocks(block(0, few)), count <= few)

    def forecast(self, query: Query, ahead: str | None, steps: int | None) -> Page:
        """Return the forecasts of the keys that a query asks for, as `Engine.forecast` does."""
        engine, options = self.engine, query.snapshot_options(self.options)
        with as_request("ahead"):
            horizon = Horizon.parse(engine.spec, engine.clock.dated, ahead, steps)
        total, rows = self._find_rows(query, None)
        with self._throttle.step(is_heavy=len(rows.slots) > _FIRST_KEYS):
            plan = ForecastPlan.of(engine, rows, horizon)
        tables = plan.tables(options, BLOCK_STEPS)

        def blocks(table: pa.Table | None) -> Iterator[pa.Table]:
            while table is not None:
                yield table
                with self._throttle.step():
                    table = next(tables, None)

        return Page(total, rows, blocks(next(tables)), plan.sizes.sum() <= BLOCK_STEPS)

    def find(self, key: Key) -> tuple[ResultRows, ResultRows]:
        """Return all of one key's windows, and its latest. Without windows, both are the key."""
        if len(key) != len(self.engine.spec.by):
            raise UsageError(f"A key has a value for each of {self.engine.key_names}.")
        wanted, selection = self._keys.equal_to(key), self._selection
        every, latest = (
            selection.labelled(selection.select(wanted, None, latest=b)) for b in (False, True)
        )
        return every, latest

    def _name_parameters(self, query: Query) -> list[str]:
        known = self.parameters
        names = (require_column(name[:200], known, "parameter") for name in query.parameters)
        return list(dict.fromkeys(names))

    def _find_rows(self, query: Query, since: ViewVersion | None) -> tuple[int, ResultRows]:
        """Return how many keys match a query, and the rows of its page in their order."""
        engine, options = self.engine, query.snapshot_options(self.options)
        names = self._name_parameters(query)
        with self._throttle.step(is_heavy=len(engine.slots) > _MANY_KEYS):
            is_filtered = query.keys or query.words
            wanted = self._keys.matching(engine.key_names, query) if is_filtered else None
            rows = self._selection.select(wanted, since, latest=bool(query.window))
        total, stop = len(rows.slots), query.limit and query.offset + query.limit
        if query.sort:
            rows = rows.take(self._order(rows, query.sort, names, options, stop)[query.offset :])
        else:
            rows = rows.take(np.arange(*slice(query.offset, stop).indices(total)))
        return total, self._selection.labelled(rows)

    def _order(
        self,
        rows: ResultRows,
        sort: str,
        parameters: list[str],
        options: SnapshotOptions,
        stop: int | None,
    ) -> Positions:
        """Return the positions of the first `stop` keys under `sort`.

        A key is ranked by its first parameter, and ties stay in the order of the keys.
        """
        engine, selection = self.engine, self._selection
        nothing = selection.labelled(rows.take(np.arange(0)))
        names = engine.snapshot(nothing, options).column_names
        order = Ranking(sort=sort[:200]).order(list(dict.fromkeys([*names, _LAST_EVENT])))
        assert order
        column, falling = order
        if column in rows.columns:
            return sort_order([rows.columns[column]], falling=falling)[:stop]
        if column in engine.key_names:
            by_id = self._keys.ranks(engine.key_names.index(column))
            values = by_id[engine.slot_map.key_ids(rows.slots)]
        elif self.has_windows and column in nothing.columns:
            values = engine.slot_map.panes(rows.slots).astype(float)
        elif column == _LAST_EVENT:
            values = measure_silence(engine, rows).last_event
        elif column == "n" or not (self.parameters and len(rows.slots)):
            is_merged = rows.summaries is not engine.summaries
            counts = rows.summaries.counts() if is_merged else engine.version.counts
            values = counts[rows.slots].astype(float)
        else:
            options = replace(options, has_bounds=column in ("lower", "upper"))
            what = column, (parameters or self.parameters)[0], options
            if rows.columns:
                values = self._compute_column(rows, *what)
            else:
                values = self._sort_cache.values_for(
                    what,
                    engine.version,
                    rows.slots,
                    lambda s: self._compute_column(selection.unlabelled(s), *what),
                )
        return argsort_smallest(-values if falling else values, stop)

    def _compute_column(
        self, rows: ResultRows, column: str, parameter: str, options: SnapshotOptions
    ) -> Floats:
        """Compute one column of a snapshot for one parameter, in throttled steps."""
        rows, count, parts = replace(rows, columns={}), len(rows.slots), []
        for start in range(0, count, _MANY_KEYS):
            with self._throttle.step(is_heavy=count > _MANY_KEYS):
                part = rows.take(np.arange(start, min(start + _MANY_KEYS, count)))
                found = marginal_columns(part, self.engine.builder, parameter, options)
            if column == "reason":
                ranks = np.append(np.argsort(np.argsort(self.engine.spec.prior.failures)), np.nan)
                found[column] = ranks[found["failure"].astype(int)]
            parts.append(found[column])
        return np.concatenate(parts)


_COPY_PAUSE = 10
"""The time between copies of an engine, in units of the time that one takes."""
_COPIED_BYTES_A_SECOND = 2e9


class ViewCache:
    """The latest `QueryView` of one engine, which all readers share until a batch comes."""

    def __init__(
        self, coordinator: IngestCoordinator, engine: Operator, options: SnapshotOptions
    ) -> None:
        self._coordinator, self._engine, self.options = coordinator, engine, options
        self._lock = threading.Lock()
        self._view: QueryView | None = None
        self._version, self._allowed_at = -1, 0.0

    def current(self) -> QueryView:
        """Return a view that holds every batch that was applied before this call."""
        coordinator, wanted = self._coordinator, self._coordinator.version
        with self._lock:
            if self._view is None or self._version < wanted:
                time.sleep(max(self._allowed_at - time.monotonic(), 0))
                version, copy = coordinator.freeze(self._engine)
                assert isinstance(copy, EngineView)
                cost = copy.summaries.nbytes / _COPIED_BYTES_A_SECOND
                self._allowed_at = time.monotonic() + _COPY_PAUSE * cost
                self._view = QueryView(copy, self.options, self._view, coordinator.throttle)
                self._version = version
            return self._view
