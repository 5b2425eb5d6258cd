"""The side of an engine that takes events in, and can be stored and restored."""

import heapq
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.capacity import Capacity
from streambayes.engine.clock import Clock
from streambayes.engine.computing import computing
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.device.choosing import Device
from streambayes.engine.device.table import DeviceTable
from streambayes.engine.frozen import Frozen
from streambayes.engine.holdings import Incoming
from streambayes.engine.live_clock import LiveClock
from streambayes.engine.panes import Panes
from streambayes.engine.placement import Lives, Placement
from streambayes.engine.pool import Pooling
from streambayes.engine.recipe import described, identity, require_same
from streambayes.engine.refusals import bad_rows
from streambayes.engine.running_totals import RunningTotals
from streambayes.engine.screening import Screen
from streambayes.engine.store import Store
from streambayes.engine.subject import Add, Vitals
from streambayes.engine.table import Table
from streambayes.engine.terms import Terms
from streambayes.engine.timing import Timing
from streambayes.errors import LimitError, StreambayesError, UsageError
from streambayes.io.batches import batches_of
from streambayes.io.forks import ProcessLock
from streambayes.io.numerals import Floats
from streambayes.io.state.checkpoint import Stored
from streambayes.models.model import Model

_GOING_ON = "To set such rows aside and go on, give --rejects FILE, or in Python skip_bad=True."


class Learner:
    """A `Subject`. Any thread may call any method."""

    _store_type = Store
    _doubts_times = True
    """Whether a live engine has the live clock, for which it must see all the events."""

    def __init__(
        self,
        prior: Model,
        terms: Terms,
        by: list[str],
        where: str | None,
        timing: Timing,
        arguments: Mapping[str, Any],
        *,
        is_live: bool,
        max_keys: int,
        max_memory: int,
        keep_windows: int | None,
        pooling: Pooling | None = None,
        device: Device | None = None,
    ) -> None:
        self.prior, self.timing, self.pooling, self.device = prior, timing, pooling, device
        self.arguments = {
            n: described(value) for n, value in arguments.items() if value is not None
        }
        """As they were given, in JSON's terms."""
        self._by, self._is_live = by, is_live
        self._is_named = isinstance(model := arguments["model"], str) and ":" not in model
        self._screen = Screen(prior.name, prior.inputs, prior.rules, terms, by, where, timing)
        self._screen.selection.units.is_live = is_live
        self.running_totals = RunningTotals(prior.inputs, terms)
        is_timed = bool(timing.column) and prior.inputs[-1].name == "time"
        table = Table.of(prior) if device is None else DeviceTable.on(device, prior)
        sizes = table.layout.row_bytes, table.most_bytes
        self._store = self._store_type(
            table,
            _placement(by, timing, keep_windows),
            self._screen.first_labels,
            timing.first_clock(),
            in_order=is_timed and not prior.can("combine"),
            capacity=Capacity(max_keys, max_memory, *sizes, is_live),
        )
        self._identity = identity(prior, by, where, terms, timing)
        self._origins = frozenset([uuid.uuid4().hex])
        """The engines whose events this one holds."""
        self._lock = ProcessLock("An engine")

    @property
    def clock(self) -> Clock:
        with self._lock:
            return self._store.present

    @property
    def counts(self) -> Counts:
        """What became of the rows of all updates that succeeded."""
        with self._lock:
            return self._store.counts

    @property
    def vitals(self) -> Vitals:
        with self._lock:
            return Vitals(self._store.counts, len(self._store.places.keys.slots), self._store.clock)

    @property
    def changes_in_silence(self) -> bool:
        """Whether results are moving with the wall clock, even while no event comes."""
        clock = self.clock
        closes = self.timing.windows and clock.is_arrival_time
        return bool(clock.silence and (self.prior.can("at") or self.timing["expire"] or closes))

    @property
    def has_watermark(self) -> bool:
        """Whether events close windows or expire keys as they come, and so can make others late."""
        return self._is_live and bool(self.timing.windows or self.timing["expire"])

    @property
    def depends_on_order(self) -> bool:
        by_count = self.prior.inputs[-1].name == "time" and not self.timing.column
        return by_count or not self.prior.can("combine") or bool(self.timing["expire"])

    @property
    def label_columns(self) -> tuple[str, ...]:
        """Those that give categories, or the levels of a feature."""
        return self._screen.selection.labels

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns this engine reads."""
        with self._lock:
            return self._screen.selection.columns(names)

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """A function like `update`, all of whose calls are undone if the block raises."""
        with self._lock, self._store.transaction(), self._screen.undone_on_failure():
            before = self._by, self.prior
            try:
                yield self._add
            except BaseException:
                self._by, self.prior = before
                raise

    def event_times(self, batch: pa.RecordBatch) -> Floats:
        """The times of some rows, with NaN for those that have none. Nothing is learned."""
        with self._lock:
            forget = self._screen.selection.savepoint()
            try:
                times = self._screen.selection.apply(batch).times
            except StreambayesError:
                # The batch is refused, with this error, when it is added.
                times = None
            finally:
                forget()
        return np.full(len(batch), np.nan) if times is None else times.values

    def release(self, hold: float | None = None) -> None:
        """Let the watermark catch up with the latest event, as far as `hold` allows."""
        with self._lock:
            if self._store.clock.is_held:
                self._store.clock = self._store.clock.released(hold)

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch."""
        with self._lock:
            self._store.counts += counts

    def freeze(self) -> Frozen:
        """A copy to read or store on any thread, while this engine goes on."""
        with self._lock, computing():
            return self._frozen(lasting=True)

    def restore(self, stored: Stored) -> None:
        """Take in a checkpoint's part."""
        require_engine(stored)
        manifest, reader = stored.manifest, self._screen.selection.time_reader
        require_same(manifest["identity"], self._identity)
        with self.transaction(), computing():
            has_rows, origins = bool(self._store.counts.read), frozenset(manifest["origins"])
            if has_rows and origins & self._origins:
                raise UsageError(
                    "One state holds a copy of the other, or of a part of it, so some events "
                    "would count twice."
                )
            if (dated := manifest["clock"]["dated"]) is not None:
                self.timing.require_fit(dated)
                self._settle_step(dated)
            self._screen.selection.units.restore(manifest)
            self._store.absorb(Incoming.of(stored, self.prior), self._obstacle_to_merging())
            if not has_rows:
                self._by = manifest["by"]
            if reader.learned[0] is None:
                reader.assume(*manifest["times"])
            self._origins = origins | self._origins if has_rows else origins

    def _add(
        self, data: Any, /, *, skip_bad: bool, now: float | None, hold: float | None = None
    ) -> Iterator[BadRow]:
        refused = []
        store, offset, live = self._store, 0, None
        for batch in batches_of(data):
            arrival = now or time.time()
            if self._is_live and self._doubts_times:
                live = LiveClock(self.timing, arrival, hold)
            forget = self._screen.selection.savepoint()
            rows = self._screen.apply(
                batch, store.labels, offset, store.clock, arrival, store.most_labels
            )
            if rows.excess and not (self._is_live and skip_bad):
                raise LimitError(rows.excess)
            if self._is_live and not rows.counts.used + rows.counts.missing:
                # A stray must not decide how all later times are read.
                forget()
                rows = replace(rows, times=rows.times and replace(rows.times, dated=None))
            if rows.counts.rejected and not skip_bad:
                raise BadRowError(next(rows.bad_rows))
            if not store.counts.used + store.counts.missing:
                self._by = self._screen.selection.key_names(batch.schema.names)
            if rows.times and rows.times.dated is not None:
                self._settle_step(rows.times.dated)
            refusals = store.add(rows, live)
            if not skip_bad and (crowded := [each for each in refusals if not each.late]):
                raise LimitError(f"{next(bad_rows(crowded, None, offset)).reason} {_GOING_ON}")
            others = bad_rows(refusals, None, offset)
            if not (skip_bad or self._is_live) and (first := next(others, None)):
                raise BadRowError(first)
            if rows.counts.rejected or refusals:
                refused.append(heapq.merge(rows.bad_rows, others, key=attrgetter("position")))
            self.running_totals.add(rows)
            offset += len(batch)
        if store.clock.watermark < store.clock.latest:
            store.clock = store.clock.released(hold)
        return chain.from_iterable(refused)

    def _frozen(self, *, lasting: bool = False) -> Frozen:
        manifest = {
            "kind": "engine",
            "arguments": self.arguments,
            "identity": self._identity,
            "origins": sorted(self._origins),
            "by": self._by,
            "max_memory": self._store.capacity.max_memory,
            "times": self._screen.selection.time_reader.learned,
            "units": self._screen.selection.units.learned,
        }
        held = self._store.holdings(lasting=lasting)
        return Frozen(held, self.prior, self._by, self._earlier_evidence, manifest, self.pooling)

    def _obstacle_to_merging(self) -> str | None:
        if self.depends_on_order:
            what = "expiry" if self.timing["expire"] else self.prior.name
            return f"{what} depends on the order of events"
        return "the prior's own events would count twice" if self.prior.summary.count else None

    @cached_property
    def _earlier_evidence(self) -> Any:
        return self.prior.log_evidence() if self.prior.summary.count else 0.0

    def _settle_step(self, dated: bool) -> None:
        """A named model's step depends on the kind of clock, which the first time shows."""
        first = self._store.clock.row is None
        if first and self._is_named and "step" in self.prior.__dataclass_fields__:
            step = np.float64(self.timing.step(dated))
            self.prior = self.prior.replace(step=step)
            self._store.amend_prior(lambda prior: prior.replace(step=step))


def require_engine(stored: Stored) -> None:
    if (kind := stored.manifest["kind"]) != "engine":
        raise UsageError(f"The stored state is not a model's: it holds {kind}.")


def _placement(by: Sequence[str], timing: Timing, keep_windows: int | None) -> Placement:
    if windows := timing.windows:
        kept = keep_windows and float(keep_windows * windows.stride * windows.pane)
        return Panes(by, windows, kept if timing["lateness"] is None else timing["lateness"])
    return Lives(by, expire) if (expire := timing["expire"]) else Placement(by)
