"""An engine as it was at one moment, from which results and checkpoints are made."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.display import Displayable, format_call
from streambayes.engine import checkpoint
from streambayes.engine.alerts.detector import AlertDetector
from streambayes.engine.alerts.storage import add_alerts
from streambayes.engine.context import engine_context
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import SnapshotOptions, StateBuilder
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.empty_windows import WindowChoice
from streambayes.engine.results.groups import group_table, prior_table
from streambayes.engine.results.pooling import Pool, PoolCache
from streambayes.engine.results.rows import LAST_WINDOW, ResultRows, rows_of_keys, rows_of_windows
from streambayes.engine.results.snapshot import build_snapshot
from streambayes.engine.route.panes import WindowedSlotMap
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.activity import Activity
from streambayes.engine.state.engine_state import EngineState
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.state.undo import UndoArray
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, from_texts
from streambayes.io.batches import iter_batches
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.models.core.inputs import NO_TIME
from streambayes.models.core.model import Model, marginal_names
from streambayes.progress import ProgressBar
from streambayes.spelling import opt


@dataclass(frozen=True)
class ViewVersion:
    """Enough of a view to tell later which of its slots have changed."""

    counts: Floats
    """The events of each slot, and NaN for a slot that is not in use."""
    context: tuple[Any, ...]
    """The epoch, the time, and all else that every key's result depends on.

    If this differs, they have all changed.
    """

    def compact(self, live: Ids) -> "ViewVersion":
        """Return this version for the next epoch, in which the `live` slots count from 1."""
        epoch, *rest = self.context
        return ViewVersion(np.append(np.nan, self.counts_of(live)), (epoch + 1, *rest))

    def counts_of(self, slots: Ids) -> Floats:
        return np.where(slots < len(self.counts), self.counts.take(slots, mode="clip"), np.nan)


@dataclass(frozen=True, repr=False)
class EngineView(Displayable):
    """The parts of a pipeline, for reading. One that `Engine.freeze` gives suits any thread."""

    spec: ModelSpec
    state: EngineState
    slot_map: SlotMap
    clock: Clock
    latest_times: UndoArray | None
    notation: Mapping[str, Any]
    """How the data write their times and units."""
    alerts: AlertDetector | None
    seen_ids: SeenIds | None
    _summaries: Future[Summaries]
    _pool_cache: PoolCache
    activity: Activity | None

    @property
    def summaries(self) -> Summaries:
        """The state table's rows. The first use waits for the kernel."""
        return self._summaries.result()

    @cached_property
    def key_names(self) -> list[str]:
        """The key columns, as a snapshot names them."""
        return avoid_clashes(self.spec.by, ["reason"] if self.spec.prior.failures else [])

    @cached_property
    def slots(self) -> Ids:
        """The slots that still count."""
        return self.slot_map.live_slots(self.clock.now)

    def slots_of(self, keys: Any) -> Ids:
        """Return the slots of the keys in a caller's table or, for None, of all keys."""
        if keys is None:
            return self.slots
        spec, index = self.spec, self.slot_map.keys
        selector = ColumnSelector(keys=spec.by, numbers=(), time_options=spec.time.options)
        ids = [index.find(selector.apply(batch).keys, len(batch)) for batch in iter_batches(keys)]
        return self.slots[np.isin(self.slot_map.key_ids(self.slots), np.concatenate(ids))]

    @cached_property
    def builder(self) -> StateBuilder:
        """What makes each key's state from its summary."""
        prior = self.spec.prior
        with engine_context():
            evidence = prior.log_evidence() if prior.summary.count else 0.0
        builder = StateBuilder(self.summaries.prior, evidence)
        if prior.can("with_exposure"):
            builder = builder.replace(exposure=self.clock.exposure(self.spec.time["expire"]))
        if self.spec.pools:
            pool = self._pool_cache.get(self._context, partial(self._pool, builder))
            return builder.replace(pool=pool)
        if (labels := self.state.open_labels) is None:
            return builder
        order = sort_order([from_texts(labels.names)])
        return builder.replace(positions=order, labels=tuple(labels.names[i] for i in order))

    @property
    def _context(self) -> tuple[Any, ...]:
        spec, state, slot_map, clock = self.spec, self.state, self.slot_map, self.clock
        exposure = spec.prior.can("with_exposure") and (clock.start, clock.tick)
        # A new label takes a share of every key's prior.
        context = state.epoch, spec.prior.can("at") and clock.now, state.open_labels, exposure
        if not spec.pools:
            return context
        # So does any event, and any key that comes or goes, where the prior is learned from all.
        keys = slot_map.slots, slot_map.first_window, spec.time["expire"] and len(self.slots)
        return *context, state.counts.used, keys

    @cached_property
    def version(self) -> ViewVersion:
        counts = self.summaries.counts()
        counts[: self.slot_map.slots.start] = np.nan
        return ViewVersion(counts, self._context)

    def changed(self, slots: Ids, since: ViewVersion | None) -> Mask:
        """Return whether each slot's posterior is new, or has moved, since an earlier version."""
        if since is None or since.context != self._context:
            return np.ones(len(slots), bool)
        moved: Mask = self.version.counts[slots] != since.counts_of(slots)
        return moved

    def rows(self, slots: Ids, marked: Mask | None = None, stop: int = LAST_WINDOW) -> ResultRows:
        """Return the rows of a result for these slots, or for the `marked` among them.

        With windows, there is a row for each window before `stop` that holds such a slot.
        """
        if not self.slot_map.windows:
            parts = self.slot_map, self.summaries, self.clock, self.key_names
            return rows_of_keys(*parts, slots if marked is None else slots[marked])
        return self._windows(slots, WindowChoice(range(self.slot_map.first_window, stop), marked))

    def rows_since(
        self, slots: Ids, since: ViewVersion | None, *, present: bool = False
    ) -> ResultRows:
        """Return the rows of these slots that have changed since an earlier version.

        Where empty windows are results, the clock changes only the windows that had not ended, and
        with `present` each key has only its window at the clock.
        """
        slot_map, (epoch, now, *rest) = self.slot_map, self._context
        if not (isinstance(slot_map, WindowedSlotMap) and slot_map.has_empty_windows):
            return self.rows(slots, None if since is None else self.changed(slots, since))
        first = slot_map.present_window(self.clock) if present else slot_map.first_window
        wanted = range(first, first + 1 if present else LAST_WINDOW)
        if since is None or since.context != (epoch, then := since.context[1], *rest):
            return self._windows(slots, WindowChoice(wanted))
        marked = self.version.counts[slots] != since.counts_of(slots)
        unfinished = None if then == now else slot_map.first_unfinished(min(then, now))
        return self._windows(slots, WindowChoice(wanted, marked, unfinished))

    def snapshot(
        self, rows: ResultRows, options: SnapshotOptions, bar: ProgressBar | None = None
    ) -> pa.Table:
        with engine_context():
            return build_snapshot(rows, self.builder, options, bar or ProgressBar(wanted=False))

    def states(self, rows: ResultRows) -> Model:
        """Return one state whose every leaf has an entry for each of the rows."""
        with engine_context():
            builder, given = self.builder.prepare(rows)
            summaries = rows.summaries.unpack(rows.slots)
            states = jax.vmap(builder.state)(summaries, *(each[:] for each in given))
            on_host: Model = jax.tree.map(np.asarray, states)
            return on_host

    def learned_prior(self, options: SnapshotOptions) -> pa.Table:
        if not self.spec.pools:
            raise UsageError(f"A prior is learned only with {opt.pool(True)} or {opt.pool_by}.")
        return prior_table(self.builder.pool, self.spec.by, options.level)

    def groups(self, options: SnapshotOptions) -> pa.Table:
        if not self.spec.pools:
            raise UsageError(f"Groups are estimated only with {opt.pool(True)} or {opt.pool_by}.")
        with engine_context():
            parameters = marginal_names(self.spec.prior)
        return group_table(self.builder.pool, self.spec.by, parameters, options.level)

    def stored(self) -> StoredState:
        stored = checkpoint.encode(self)
        if self.alerts is None:
            return stored
        return add_alerts(stored, self.alerts, self.spec.by)

    def _title(self) -> str:
        about = {"model": self.spec.prior.name, "by": self.spec.by, "rows": self.state.counts.read}
        return format_call("EngineView", about)

    def _windows(self, slots: Ids, choice: WindowChoice) -> ResultRows:
        parts = self.slot_map, self.summaries, self.clock, self.key_names
        with engine_context():
            return rows_of_windows(*parts, slots, choice)

    def _pool(self, builder: StateBuilder) -> Pool:
        if self.slot_map.windows:
            rows = self.rows(self.slots)
        else:
            times = np.full(len(self.slots), max(self.clock.now, NO_TIME))
            rows = ResultRows({}, self.summaries, self.slots, times)
        columns = self.spec.pool_columns or ()
        with engine_context():
            return Pool(self.slot_map.freeze(), self.clock, rows, builder, columns)
