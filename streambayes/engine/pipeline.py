"""The path of a batch: Validator → Router (with its KeyIndex) → StateTable (with its Kernel)."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import checkpoint, limits
from streambayes.engine.alerts.storage import restore_alerts
from streambayes.engine.feeding import feed_chunks, read_chunks
from streambayes.engine.kernels.base import done
from streambayes.engine.kernels.select import select_kernel
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.names import ModelTag
from streambayes.engine.results.pooling import PoolCache
from streambayes.engine.results.view import EngineView, ViewVersion
from streambayes.engine.route.router import RoutedEvents, Router
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.activity import track_activity
from streambayes.engine.state.changes import ChangePoints
from streambayes.engine.state.engine_state import EngineState
from streambayes.engine.state.merging import merge_into
from streambayes.engine.state.sample import EventSample
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.state.table import StateTable
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.engine.validate.bad_rows import (
    BadRow,
    BadRowError,
    NoRoomRow,
    Rejection,
    iter_bad_rows,
)
from streambayes.engine.validate.labels import count_open
from streambayes.engine.validate.running_totals import RunningTotals
from streambayes.engine.validate.validator import ValidatedBatch, Validator
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import from_numpy, from_texts, is_true
from streambayes.io.batches import track_batches
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.key_text import decode_keys
from streambayes.io.counts import Counts, Outcome, Outcomes
from streambayes.io.write.rejects import spell_skipping
from streambayes.progress import ProgressBar
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.engine.results.score_log import ScoreLog

_FEWEST_BYTES_TO_FREE = 2**21
_BYTES_BESIDE_A_ROW = 96


class Pipeline:
    """Validates batches, maps their keys to slots and updates the state table.

    It is not thread-safe: `Engine` holds a lock around it. With `scores`, its kernel also predicts
    each event before learning it.
    """

    def __init__(self, spec: ModelSpec, scores: "ScoreLog | None" = None) -> None:
        self.spec, self.scores, self.alerts = spec, scores, scores.alerts if scores else None
        self.validator = Validator.of(spec)
        self.router = Router(spec)
        on_prediction = partial(scores.add_block, spec.prior) if scores else None
        self.table = StateTable(
            spec.prior, partial(select_kernel, device=spec.device, on_prediction=on_prediction)
        )
        self.state = EngineState(frozenset([uuid.uuid4().hex]), self.validator.first_labels)
        self.reported: ViewVersion | None = None
        """The version that `snapshot(changed=True)` last gave."""
        self.running_totals = RunningTotals(spec.prior.inputs, spec.terms)
        is_timed = bool(spec.time.column)
        self.activity = track_activity(is_timed=is_timed) if spec.has_live_clock else None
        self._pool_cache = PoolCache()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo all that the block does to this pipeline, if it raises."""
        before = self.spec, self.state, self.reported
        stages = self.validator, self.router, self.table, self.scores, self.alerts, self.activity
        undos = [stage.savepoint() for stage in stages if stage]
        try:
            yield
            self.table.prepare()
        except BaseException:
            self.spec, self.state, self.reported = before
            undo_all(*undos)()
            raise
        # They hold the key index's old arrays, which should go before the table grows.
        del undos
        self.table.commit()
        if self.activity:
            self.activity.commit(self.router.slot_map.slots.stop)

    def add(
        self,
        data: Any,
        /,
        *,
        skip_bad: bool,
        now: float | None,
        hold: float | None = None,
        outcomes: Outcomes | None = None,
        bar: ProgressBar | None = None,
    ) -> Iterator[BadRow]:
        """Take in batches, inside a transaction. This is the `Add` of an `Operator`."""
        bad_rows, offset = [], 0
        for batch in track_batches(data, bar):
            rows, events = self._add_batch(batch, offset, skip_bad, now or time.time(), hold)
            if rows.counts.rejected or events.rejections:
                bad_rows.append(events.merge_bad_rows(rows, offset))
            if outcomes is not None:
                rows.mark(own := outcomes[offset : offset + len(batch)])
                for each in events.rejections:
                    own[each.rows] = Outcome.LATE if each.is_late else Outcome.REJECTED
            offset += len(batch)
        if (clock := self.router.clock).watermark < clock.latest:
            self.router.clock = clock.release(hold)
        return chain.from_iterable(bad_rows)

    def add_files(
        self, paths: Any, *, skip_bad: bool, hold: float | None, bar: ProgressBar
    ) -> list[BadRow]:
        """Take in files, inside a transaction. They are sorted by time if the order matters."""
        spec, times = self.spec, None
        # The readers' threads get a selector of their own, since this one's learns as it goes.
        selector = Validator.of(spec).selector
        if spec.time.column and not spec.is_live and (spec.depends_on_order or self.scores):
            from streambayes.io.read.sorting import make_sort_key

            clock = spec.time.column, spec.time.options
            times = make_sort_key(*clock, spec.where, spec.key_columns, selector.labels)
        with closing(read_chunks(paths, selector.columns, spec.key_columns)) as chunks:
            return feed_chunks(
                chunks,
                lambda chunk: self.add(chunk.batch, skip_bad=skip_bad, now=None, hold=hold),
                self.account,
                times=times,
                scored=[spec.prior] if self.scores else [],
                skip_bad=skip_bad,
                bar=bar,
            )

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch."""
        self.state = self.state._replace(counts=self.state.counts + counts)

    def view(self, *, lasting: bool = False) -> EngineView:
        """Return all that has been learned. Unless it is `lasting`, it is valid until a change."""
        slot_map, times = self.router.slot_map, self.router.latest_times
        seen_ids = self.validator.seen_ids
        return EngineView(
            self.spec,
            self.state,
            slot_map.freeze() if lasting else slot_map,
            self.router.clock.at(time.time()),
            times and (times.copy() if lasting else times),
            self.validator.notation,
            self.alerts and (self.alerts.freeze() if lasting else self.alerts),
            seen_ids and (seen_ids.freeze() if lasting else seen_ids),
            self.table.copy() if lasting else done(self.table.read()),
            self._pool_cache,
            self.activity and (self.activity.freeze() if lasting else self.activity),
        )

    def resume(self, stored: StoredState) -> None:
        """Restore a state that may have had another prior, half-life or expiry."""
        if (dated := stored.manifest.get("clock", {}).get("dated")) is not None:
            self.spec.time.require_fit(dated)
        self._adopt_stored_settings(stored)
        if checkpoint.list_changes(stored, self.spec):
            from streambayes.engine.carry_over import carry_over

            stored = carry_over(stored, self.spec)
        self.restore(stored)

    def restore(self, stored: StoredState) -> None:
        """Take in a stored state, inside a transaction. Keys that are on both sides are merged."""
        manifest, state, router = stored.manifest, self.state, self.router
        self._adopt_stored_settings(stored)
        checkpoint.require_compatible(stored, self.spec)
        has_rows, origins = bool(state.counts.read), frozenset(manifest["origins"])
        if has_rows and origins & state.origins:
            raise UsageError(
                "One state holds a copy of the other, or of a part of it, so some events "
                "would count twice."
            )
        if (dated := manifest["clock"]["dated"]) is not None:
            self.spec.time.require_fit(dated)
            self._fit_prior_to_clock(dated)
        self.validator.restore(manifest)
        self._restore_ids(stored)
        if not has_rows:
            self.spec = replace(self.spec, by=manifest["by"])
            if self.spec.tag is None and "number" in manifest:
                self.spec = replace(self.spec, tag=ModelTag.of(manifest, 0))

        theirs = checkpoint.decode(stored, self.spec.prior)
        ids = router.slot_map.keys.assign(theirs.keys, theirs.summaries.size)
        slots = router.slot_map.restore(ids, theirs.slot_columns, manifest)
        clock = router.reassign_keys(theirs.clock, theirs.clock_keys)
        router.clock = router.clock.merge(clock, state.counts.read)
        limits.require_key_bytes(router.slot_map.keys.nbytes)
        if router.latest_times is not None and theirs.latest_times is not None:
            latest = router.latest_times.open(slots, router.slot_map.slots.stop)
            latest[slots] = np.maximum(latest[slots], theirs.latest_times)
        if self.activity:
            self.activity.restore(slots, theirs.slot_columns, theirs.summaries.counts())
        self.state = state._replace(
            origins=origins | state.origins if has_rows else origins,
            labels=state.labels and state.labels.merge(theirs.labels),
            counts=state.counts + Counts(**manifest["counts"]),
            changes=state.changes + (theirs.changes,) * bool(len(theirs.changes.numbers)),
            freed=state.freed + manifest["freed"],
        )
        self._merge_summaries(theirs, slots)
        if self.alerts:
            restore_alerts(stored, self.alerts)

    def collect_changes(self) -> tuple[ChangePoints, ...]:
        """Return the change points so far, in at least one part, so that the keys' types show."""
        new = ChangePoints.of(self.table.read(), self.router.slot_map)
        if not len(new.numbers):
            return (*self.state.changes, new)
        self.table.clear_changes()
        self.state = self.state._replace(changes=(*self.state.changes, new))
        return self.state.changes

    def _add_batch(
        self, batch: pa.RecordBatch, offset: int, skip_bad: bool, now: float, hold: float | None
    ) -> tuple[ValidatedBatch, RoutedEvents]:
        """Take in one batch, and return it as it was validated and as it was routed."""
        self._free_slots()
        if self.alerts:
            self.alerts.free_idle(self.router.clock.watermark, lazily=True)
        undo_ids = self.validator.seen_ids and self.validator.seen_ids.savepoint()
        rows, before = self._validate(batch, offset, skip_bad, now), self.state.counts
        if not before.used + before.missing:
            self.spec = replace(self.spec, by=self.validator.selector.key_names(batch.schema.names))
        if rows.times and rows.times.dated is not None:
            self._fit_prior_to_clock(rows.times.dated)

        events = self.router.route(rows, before.read, now, hold)
        if events.rejections and not skip_bad:
            if crowded := [each for each in events.rejections if not each.is_late]:
                reason = next(iter_bad_rows(crowded, None, offset)).reason
                raise LimitError(
                    f"{reason} To set such rows aside and go on, give {spell_skipping()}."
                )
            if not self.spec.is_live:
                raise BadRowError(next(iter_bad_rows(events.rejections, None, offset)))
        if undo_ids and not all(each.is_late for each in events.rejections):
            rows, events = self._release_ids(rows, events, undo_ids)

        counts = before + events.count_rejections(rows.counts)
        sample = self._extend_sample(rows, events)
        self.state = self.state._replace(labels=rows.labels, counts=counts, sample=sample)
        self.table.reserve(self.router.slot_map.slots.stop, count_open(rows.labels))
        if self.alerts:
            self.alerts.begin(rows, events, self.router.clock)
        self.table.append(events.slots, events.inputs)
        if self.activity:
            times = events.times
            times = times if times is None or events.positions is None else times[events.positions]
            self.activity.add(events.slots, times, now)
        if self.scores:
            self.table.flush()
            self.scores.add_batch(self.spec, self.router.clock, rows, events, before.read + 1)
        self.running_totals.add(rows)
        return rows, events

    def _validate(
        self, batch: pa.RecordBatch, offset: int, skip_bad: bool, now: float
    ) -> ValidatedBatch:
        spec, slot_map, most_labels = self.spec, self.router.slot_map, limits.CATEGORIES
        if self.state.open_labels:
            most_labels = spec.capacity.most_labels(len(slot_map.slots), slot_map.keys.nbytes)
        forget = self.validator.savepoint() if spec.is_live else None
        clock, labels = self.router.clock, self.state.labels
        rows = self.validator.validate(batch, offset, clock, now, labels, most_labels)
        if rows.excess and not (spec.is_live and skip_bad):
            raise LimitError(rows.excess)
        if rows.counts.rejected and not skip_bad:
            raise BadRowError(next(rows.bad_rows))
        if forget and not rows.counts.used + rows.counts.missing:
            # A stray must not decide how all later times are read.
            forget()
            return rows._replace(times=rows.times and replace(rows.times, dated=None))
        return rows

    def _release_ids(
        self, rows: ValidatedBatch, events: RoutedEvents, undo_ids: Undo
    ) -> tuple[ValidatedBatch, RoutedEvents]:
        """Forget the ids of the rows that found no room, and reject their repeats with them."""
        seen, ids = self.validator.seen_ids, decode_keys(rows.ids)
        assert seen
        crowded = np.concatenate([each.rows for each in events.rejections if not each.is_late])
        admitted = np.ones(len(ids), bool) if rows.accepted is None else rows.accepted.copy()
        admitted[crowded] = False
        undo_ids()
        seen.find_repeats(ids, admitted)
        if rows.repeats is None:
            return rows, events
        copies = np.flatnonzero(
            rows.repeats & is_true(pc.is_in(ids, ids.take(from_numpy(crowded))))
        )
        ending = "as in an earlier row, for which there was no room."
        rejection = Rejection(
            seen.name, copies, ids.take(from_numpy(copies)), ending, kind=NoRoomRow
        )
        # Rejections are taken out of the rows that count as used.
        counts = rows.counts + Counts(used=len(copies), duplicate=-len(copies))
        rejections = [*events.rejections, rejection]
        return rows._replace(counts=counts), events._replace(rejections=rejections)

    def _restore_ids(self, stored: StoredState) -> None:
        if (seen := self.validator.seen_ids) is None:
            return
        seen.restore(stored.tables)
        if "id" in stored.manifest["identity"] or not stored.manifest["counts"]["used"]:
            return
        note = f"A state was made without {opt.id}, so repeats of its events cannot be found"
        if self.state.counts.read:
            raise UsageError(f"{note}. Merge only states that have the same options.")
        logging.getLogger("streambayes.notes").warning("%s. Ids count from here on.", note)

    def _extend_sample(self, rows: ValidatedBatch, events: RoutedEvents) -> EventSample:
        if self.spec.obstacle_to_checking:
            return self.state.sample
        times = rows.times.values if rows.times else None
        times = times if times is None or events.positions is None else times[events.positions]
        return self.state.sample.add(events.slots, times, events.inputs)

    def _adopt_stored_settings(self, stored: StoredState) -> None:
        checkpoint.require_engine(stored)
        spec = self.spec.for_stored(stored.manifest["identity"])
        if spec is not self.spec and not self.state.counts.read:
            self.spec = spec
            self.table.replace(Summaries.of(spec.prior))

    def _fit_prior_to_clock(self, dated: bool) -> None:
        if self.router.clock.row is not None:
            return
        if self.spec.prior.can("with_step") or self.spec.awaits_timezone:
            self.spec = replace(self.spec, prior=self.spec.prior_for(dated))
            self.table.set_prior(self.spec.prior)

    def _merge_summaries(self, theirs: checkpoint.Contents, slots: Ids) -> None:
        labels, summaries = self.state.labels, theirs.summaries
        self.table.reserve(self.router.slot_map.slots.stop, count_open(labels))
        if count_open(labels) and not theirs.labels:
            return  # Their summaries have had no event.
        ours = self.table.read()
        if labels and theirs.labels:
            places = labels.positions(from_texts(theirs.labels)).astype(np.int64)
            summaries = summaries.relabel(ours.label_room, places)
        rows = summaries.shards[0]
        self.table.replace(merge_into(ours, slots, rows, self.spec.obstacle_to_merging))

    def _free_slots(self) -> None:
        """Drop closed panes and ended sessions, each time the slots have doubled."""
        slot_map, state = self.router.slot_map, self.state
        if not slot_map.frees_slots:
            return
        # A key whose rows were all late has no slot, but takes memory.
        count = max(len(slot_map.slots), len(slot_map.keys.slots))
        fewest = _FEWEST_BYTES_TO_FREE // (self.spec.capacity.row_bytes + _BYTES_BESIDE_A_ROW)
        if count < max(2 * state.slots_kept, fewest):
            return
        live = slot_map.live_slots(self.router.clock.watermark)
        self.state = state = state._replace(slots_kept=len(live))
        if len(live) == count:
            return
        summaries = self.table.read()
        changes = ChangePoints.of(summaries, slot_map)
        self.table.replace(summaries.with_rows(summaries.take(np.pad(live, (1, 0)))))
        self.router.compact(live)
        if self.activity:
            self.activity.compact(live, slot_map.slots.stop)
        self.reported = self.reported and self.reported.compact(live)
        self.state = state._replace(
            changes=state.changes + (changes,) * bool(len(changes.numbers)),
            freed=state.freed + len(slot_map.slots) - len(live),
            epoch=state.epoch + 1,
            sample=EventSample(),
        )
