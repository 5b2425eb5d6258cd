"""Scores candidates that differ only in the numbers of their priors, all in one kernel."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streambayes.engine.alerts.detector import AlertDetector
from streambayes.engine.alerts.storage import add_alerts, restore_alerts
from streambayes.engine.context import engine_context
from streambayes.engine.kernels.base import log_kernel
from streambayes.engine.kernels.prequential import (
    PendingBlock,
    PrequentialKernel,
    Steps,
)
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.native import loops
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.scores import Scorer, Scores, concat_scores, densities, is_censored
from streambayes.engine.route.router import RoutedEvents, Router
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.bad_rows import BadRow
from streambayes.engine.validate.running_totals import RunningTotals
from streambayes.engine.validate.validator import ValidatedBatch, Validator
from streambayes.io.arrays import Positions
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.replay.ranking.candidates import Candidate
from streambayes.replay.ranking.delay import Delay, DelayQueue
from streambayes.replay.ranking.score_totals import share_below

_Result = TypeVar("_Result")

_MOST_TASKS = 8
"""Each task holds a block's summaries until it is done."""


class BoundedExecutor:
    """The threads that compute predictives, while the caller goes on to later events."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(min(pa.cpu_count(), _MOST_TASKS), "streambayes-score")
        self._room = threading.Semaphore(_MOST_TASKS)

    def submit(self, task: Callable[[], _Result]) -> Future[tuple[_Result, float]]:
        """Start a task once there is room. The future has its result and the seconds it took."""

        def run() -> tuple[_Result, float]:
            start = time.perf_counter()
            with engine_context():
                return task(), time.perf_counter() - start

        self._room.acquire()
        future = self._threads.submit(run)
        future.add_done_callback(lambda _: self._room.release())
        return future


class RoutedBatch(NamedTuple):
    """A batch's events with their slots, and the rows that gave none."""

    batch: ValidatedBatch
    events: RoutedEvents
    clock: Clock
    positions: Positions
    """Where the events are in the batch."""
    bad_rows: dict[int, BadRow]
    """By position."""

    def count_before(self, position: int) -> int:
        return int(np.searchsorted(self.positions, position))


class GroupResults(NamedTuple):
    """How a group fared, without the states of its candidates."""

    failure: str | None
    seconds: float
    events: int
    alerts: list[StoredState]


class CandidateGroup:
    """Holds the states of some candidates of one kind, and scores each event before learning it.

    It has an engine's validator and router, and then one kernel for all the priors, whose slots
    are never freed. `members` are the places of its candidates among them all. Without
    `intervals`, only log scores are computed. With an `alert` rate, each member has alerts.
    """

    def __init__(
        self,
        members: list[int],
        candidates: Sequence[Candidate],
        delay: Delay,
        intervals: SnapshotOptions | None,
        alert: float | None,
        executor: BoundedExecutor,
    ) -> None:
        self.members, self._specs = members, [candidates[i].spec for i in members]
        self.spec, self._delay, self._intervals = self._specs[0], delay, intervals
        self._validator, self._router = Validator.of(self.spec), Router(self.spec)
        self._running_totals = RunningTotals(self.spec.prior.inputs, self.spec.terms)
        self.selector, self._rows_read = self._validator.selector, 0
        self._delayed, self._executor = DelayQueue(delay), executor
        self.alerts = [AlertDetector(spec, alert) for spec in self._specs] if alert else []
        self._kernel: PrequentialKernel | None = None
        self._compiled_sizes: set[int] = set()
        self._seconds, self._events = 0.0, 0
        self.failure: str | None = None
        """The row that these candidates could not take, and why."""

    @property
    def speed(self) -> float:
        """Events a second for each member on one thread, apart from reading and compiling."""
        return self._events * len(self.members) / self._seconds if self._events else np.nan

    @property
    def keys(self) -> KeyIndex | None:
        """The index whose ids are the slots, unless a key can have several."""
        slot_map = self._router.slot_map
        return None if slot_map.frees_slots else slot_map.keys

    def export_results(self) -> GroupResults:
        """Return what a backtest's results need of this group, as plain data."""
        alerts = [add_alerts(StoredState({}, {}), each, self.spec.by) for each in self.alerts]
        return GroupResults(self.failure, self._seconds, self._events, alerts)

    def import_results(self, results: GroupResults) -> None:
        """Take in what `export_results` gave, in a group that has had no rows."""
        self.failure, self._seconds, self._events, alerts = results
        for stored, detector in zip(alerts, self.alerts, strict=True):
            restore_alerts(stored, detector)

    def route(self, batch: pa.RecordBatch) -> RoutedBatch:
        """Validate the next rows, and give their events slots."""
        rows = self._validator.validate(batch, 0, self._router.clock, now := time.time())
        events = self._router.route(rows, self._rows_read, now)
        self._rows_read += len(batch)
        self._running_totals.add(rows)
        positions = _count_to(len(events.slots)) if events.positions is None else events.positions
        bad_rows = {row.position: row for row in events.merge_bad_rows(rows, 0)}
        return RoutedBatch(rows, events, self._router.clock, positions, bad_rows)

    def score(self, routed: RoutedBatch, stop: int) -> Callable[[], list[Scores]]:
        """Learn the events before the row `stop`. The result waits for each member's scores."""
        events, count = routed.events, routed.count_before(stop)
        if not count:
            return lambda: [concat_scores([]) for _ in self.members]
        inputs, times = [values[:count] for values in events.inputs], routed.batch.times
        if times:
            self._delay.require_fit(routed.clock.dated)
        at = times.values[routed.positions[:count]] if times and self._delay else None
        with engine_context():
            steps = self._delayed.interleave(events.slots[:count], inputs, at)
            kernel, size = self._prepare_kernel(steps, routed.clock.dated)
            scorer, tasks = Scorer(self.spec.prior, self._intervals or SnapshotOptions()), []
            start = time.perf_counter()
            for block in kernel.walk(steps, self._router.slot_map.slots.stop, size):
                self._seconds += time.perf_counter() - start
                tasks.append(self._executor.submit(partial(self._score_block, scorer, block)))
                start = time.perf_counter()
        return partial(self._gather, tasks, count)

    def mark_alerts(self, routed: RoutedBatch, scores: Sequence[Scores]) -> None:
        """Add each event's `incident` to each member's scores. Batches must come in order."""
        for alerts, each in zip(self.alerts, scores, strict=False):
            alerts.begin(routed.batch, routed.events, routed.clock)
            each["incident"] = alerts.judge(each.pop("surprise", np.zeros(0)))

    def _score_block(self, scorer: Scorer, block: PendingBlock) -> list[Scores]:
        answered = block()
        scores = [scorer.score(answered, member) for member in range(len(self.members))]
        inputs, kinds = [values[answered.wanted] for values in answered.inputs], {}
        if densities(scorer.prior) is None:
            kinds["densities"] = densities(scorer.prior, answered.inputs)[answered.wanted]
        for member in range(len(self.alerts)):
            scores[member]["surprise"] = scorer.measure_surprises(answered, member, scores[member])
        return [each | self._compute_measures(each, inputs) | kinds for each in scores]

    def _gather(self, tasks: list[Future[tuple[list[Scores], float]]], count: int) -> list[Scores]:
        blocks, seconds = zip(*(task.result() for task in tasks), strict=True)
        self._seconds, self._events = self._seconds + sum(seconds), self._events + count
        return list(map(concat_scores, zip(*blocks, strict=True)))

    def _prepare_kernel(self, steps: Steps, dated: bool | None) -> tuple[PrequentialKernel, int]:
        """Compile the kernel outside the timing. Return it and its block size."""
        if self._kernel is None:
            priors = [spec.prior_for(dated) for spec in self._specs]
            in_full = self._intervals is not None
            self._kernel = PrequentialKernel(priors, in_full=in_full, device=self.spec.device)
            log_kernel(priors[0].name, self._kernel.recorder.description)
        kernel = self._kernel
        size = max([kernel.block_size(len(steps.slots)), *self._compiled_sizes])
        if size not in self._compiled_sizes:
            inputs = [values[:1] for values in steps.inputs]
            unlearned = Steps(np.zeros(1, np.int32), inputs, learns=np.zeros(1, bool))
            for block in kernel.walk(unlearned, self._router.slot_map.slots.stop, size):
                # On another thread, since this one would not hear a signal while XLA compiles.
                self._executor.submit(block).result()
            self._compiled_sizes.add(size)
        return kernel, size

    def _compute_measures(self, scores: Scores, inputs: list[Floats]) -> Scores:
        """Compute those of the `MEASURES` that this model's predictive allows, for each event."""
        if self._intervals is None or "below" not in scores:
            return {}
        tail, support = (1 - self._intervals.level) / 2, self.spec.prior.inputs[0].support
        measures = {"coverage": share_below(scores, 1 - tail) - share_below(scores, tail)}
        if "median" not in scores:
            return measures
        value = np.where(is_censored(self.spec.prior, inputs), np.nan, inputs[0])
        measures["median_error"] = np.abs(value - scores["median"])
        if support.whole and (support.low, support.high) == (0, 1):
            return measures | {"brier": (value - scores["mean"]) ** 2}
        lower, upper = scores["lower"], scores["upper"]
        with np.errstate(all="ignore"):
            miss = np.maximum(np.maximum(lower - value, value - upper), 0)
            return measures | {"interval_score": upper - lower + miss / tail}


@lru_cache(1)
def _count_to(count: int) -> Positions:
    """Return `arange(count)`. Batches mostly have one size, so the last is kept."""
    return loops.read_only(np.arange(count))
