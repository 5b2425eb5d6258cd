"""Candidates that differ only in their priors' numbers, and so run together."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from streambayes.engine.computing import computing
from streambayes.engine.describing import Report
from streambayes.engine.foresight import Foresight, Noted, Steps
from streambayes.engine.scores import Scorer, Scores, densities, in_one, is_censored
from streambayes.errors import UsageError
from streambayes.io.durations import Duration
from streambayes.io.numerals import Floats
from streambayes.replay.candidates import Candidate
from streambayes.replay.crew import Crew
from streambayes.replay.delay import Backlog
from streambayes.replay.gate import Entered


class Team:
    """`members` are places among all the candidates. Without a `report`, only log scores."""

    def __init__(
        self,
        members: list[int],
        candidates: Sequence[Candidate],
        delay: Duration,
        report: Report | None,
        crew: Crew,
    ) -> None:
        self.members, self._gates = members, [candidates[i].gate for i in members]
        self.gate, self._delay, self._report = self._gates[0], delay, report
        self._backlog, self._crew = Backlog(delay.value), crew
        self._foresight: Foresight | None = None
        self._table: Floats = np.zeros(0)
        self._compiled: set[int] = set()
        self._seconds, self._events = 0.0, 0
        self.failure: str | None = None

    @property
    def speed(self) -> float:
        """Events a second for each member on one thread, apart from reading and compiling."""
        return self._events * len(self.members) / self._seconds if self._events else np.nan

    def score(self, entered: Entered, stop: int) -> Callable[[], list[Scores]]:
        """Learns the events before the position `stop`. The result gives each member's scores."""
        events, count = entered.events, entered.count_before(stop)
        if not count:
            return lambda: [in_one([]) for _ in self.members]
        inputs, times = [values[:count] for values in events.inputs], entered.batch.times
        if times and self._delay.value and self._delay.has_unit != events.clock.dated:
            raise UsageError(
                "--delay is a plain number, but the times are timestamps. Give it a unit, as in 1h."
                if events.clock.dated
                else "--delay has a unit, but the times are plain numbers. Drop the unit."
            )
        at = times.values[entered.positions[:count]] if times and self._delay.value else None
        with computing():
            steps = self._backlog.steps(events.slots[:count], inputs, at)
            foresight, size = self._ready(steps, events.clock.dated)
            scorer, tasks = Scorer(self.gate.prior, self._report or Report()), []
            start = time.perf_counter()
            for block in foresight.walk(self._table[: self.gate.slots], steps, size):
                self._seconds += time.perf_counter() - start
                tasks.append(self._crew.submit(partial(self._scores, scorer, block)))
                start = time.perf_counter()
        return partial(self._gathered, tasks, count)

    def _scores(self, scorer: Scorer, block: Noted) -> list[Scores]:
        answered = block()
        scores = [scorer.scores(answered, setting) for setting in range(len(self.members))]
        inputs, kinds = [values[answered.wanted] for values in answered.inputs], {}
        if densities(scorer.prior) is None:
            kinds["densities"] = densities(scorer.prior, answered.inputs)[answered.wanted]
        return [each | self._losses(each, inputs) | kinds for each in scores]

    def _gathered(
        self, tasks: list[Future[tuple[list[Scores], float]]], count: int
    ) -> list[Scores]:
        blocks, seconds = zip(*(task.result() for task in tasks), strict=True)
        self._seconds, self._events = self._seconds + sum(seconds), self._events + count
        return list(map(in_one, zip(*blocks, strict=True)))

    def _ready(self, steps: Steps, dated: bool | None) -> tuple[Foresight, int]:
        if self._foresight is None:
            priors = [gate.prior_for(dated) for gate in self._gates]
            in_full = self._report is not None
            self._foresight = Foresight(priors, in_full=in_full, device=self.gate.device)
            self._table = self._foresight.blank[None].copy()
        foresight, blank = self._foresight, self._foresight.blank[None]
        if (lacking := self.gate.slots - len(self._table)) > 0:
            more = np.repeat(blank, lacking + len(self._table) // 2, axis=0)
            self._table = np.concatenate([self._table, more])
        size = max([foresight.block_size(len(steps.slots)), *self._compiled])
        if size not in self._compiled:
            first = Steps(np.zeros(1, np.int32), [values[:1] for values in steps.inputs])
            for block in foresight.walk(self._table[: self.gate.slots].copy(), first, size):
                # On another thread, since this one would not hear a signal while XLA compiles.
                self._crew.submit(block).result()
            self._compiled.add(size)
        return foresight, size

    def _losses(self, scores: Scores, inputs: list[Floats]) -> Scores:
        if self._report is None or "below" not in scores:
            return {}
        tail, value, part = (1 - self._report.level) / 2, inputs[0], self.gate.prior.inputs[0]
        losses = {"coverage": share_below(scores, 1 - tail) - share_below(scores, tail)}
        if "median" not in scores:
            return losses
        value = np.where(is_censored(self.gate.prior, inputs), np.nan, value)
        losses["median_error"] = np.abs(value - scores["median"])
        if part.support.whole and (part.support.low, part.support.high) == (0, 1):
            return losses | {"brier": (value - scores["mean"]) ** 2}
        lower, upper = scores["lower"], scores["upper"]
        with np.errstate(all="ignore"):
            miss = np.maximum(np.maximum(lower - value, value - upper), 0)
            return losses | {"interval_score": upper - lower + miss / tail}


def share_below(scores: Scores, probability: float) -> Floats:
    """How much of each outcome lies below a quantile. One that straddles it counts in part."""
    below, upto = scores["below"], scores["upto"]
    with np.errstate(all="ignore"):
        return np.clip((probability - below) / np.maximum(upto - below, 1e-300), 0, 1)
