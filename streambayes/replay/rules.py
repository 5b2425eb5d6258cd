"""Runs alert rules over a log in event time, and records when each would have fired."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import pyarrow as pa

from streambayes.alerting.alerts import OVERFLOW, Alert, Finding, Moment, RuleState
from streambayes.alerting.checks import key_lifetime
from streambayes.alerting.evaluator import Evaluator
from streambayes.alerting.rules import Rule
from streambayes.alerting.thresholds import window_in_progress
from streambayes.engine import BadRow, BadRowError, Engine
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.view import EngineView
from streambayes.engine.time.clock import Clock
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.durations import Duration
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.engine.scoring import ScoringEngine
    from streambayes.experiments.experiments import Experiments

_LOOKS_A_STEP = 1000
"""By default the step between looks doubles each time the log has lasted twice so many steps."""
_OWN_COLUMNS = ("rule", "model", "fired", "resolved", "mean", "probability", "summary")


@dataclass
class Spell:
    """One alert from firing to resolving, with what was found when it fired."""

    rule: Rule
    alert: Alert
    finding: Finding
    summary: str
    resolved: float = math.nan


class RuleReplay:
    """Feeds rows in the order of time to one model, and evaluates its checked `rules` in between.

    `read_times` gives the times of a batch's rows. `every` is the event time between looks.
    """

    def __init__(
        self,
        operator: "Engine | Experiments",
        rules: Sequence[Rule],
        read_times: Callable[[pa.RecordBatch], Floats],
        every: Duration | None,
    ) -> None:
        self.operator, self._read_times, self._every = operator, read_times, every
        self.states = list(map(RuleState, rules))
        self._evaluator = Evaluator(self.states)
        self.spells: dict[Alert, Spell] = {}
        self.step = every.value if every else 1.0
        """The event time between looks, at the point that the log has reached."""
        spans = operator.spec.time.spans if isinstance(operator, Engine) else {}
        own = [spans[n].value for n in ("half_life", "window", "slide", "expire") if n in spans]
        self._moves_in_silence = isinstance(operator, Engine) and bool(
            own or operator.prior.can("at")
        )
        self._shortest_memory = min(own, default=0.0)
        given = [span.value for rule in rules for span in (rule.for_, rule.silent) if span]
        self._shortest_span = min(filter(None, [*own, *given]), default=0.0)
        self._start = self._due = math.nan
        """The log's first time, and that of the look which will follow the rows so far."""

    @property
    def clock(self) -> Clock:
        return self.operator.vitals.clock

    def feed(self, batch: pa.RecordBatch, *, skip_bad: bool) -> list[BadRow]:
        """Take the next rows, and return the bad ones. A look sees the rows up to its own time."""
        times = self._read_times(batch)
        times = np.maximum.accumulate(np.where(np.isfinite(times), times, -np.inf))
        start, bad_rows = 0, []
        while start < len(batch):
            if math.isfinite(time := float(times[start])) and not time <= self._due:
                self._look_until(time)
            stop = int(times.searchsorted(np.fmax(self._due, -np.inf), "right"))
            try:
                with self.operator.transaction() as add:
                    found = list(add(batch[start:stop], skip_bad=skip_bad, now=None))
            except BadRowError as error:
                raise type(error)(replace(error.row, position=error.row.position + start)) from None
            bad_rows += [replace(row, position=row.position + start) for row in found]
            start = stop
        return bad_rows

    def finish(self) -> None:
        """Take a last look, at the time of the last event."""
        if math.isfinite(self.clock.latest):
            self._look(self.clock.latest)

    def _look_until(self, time: float) -> None:
        """Take the look that is due, and those in the pause before a row with this time."""
        clock = self.clock
        if math.isfinite(clock.latest):
            self._require_fit(bool(clock.dated))
            look = quiet_since = self._due
            while look < time:
                self._look(look)
                pause = max(self.step, (look - quiet_since) / 8, self._shortest_memory / 20)
                moved = look + pause if self._moves_in_silence else math.inf
                due = min([moved, *self._evaluator.deadlines(look)])
                look = max(self._round_up(due), look + self.step) if due < time else time
        self._start = float(np.fmin(self._start, time))
        if self._every is None:
            doubled = 2.0 ** math.floor(math.log2(max((time - self._start) / _LOOKS_A_STEP, 1)))
            self.step = min(doubled, self._longest_step())
        self._due = self._round_up(time)

    def _longest_step(self) -> float:
        """Return the limit of the default step, from the shortest half-life, window or `for`."""
        span = self._shortest_span
        # Over a minute is a long delay for an alert, unless it is small beside the span.
        for_dates = max(60.0, span / 24) if self.clock.dated else math.inf
        return min(span / 4 or math.inf, for_dates)

    def _round_up(self, time: float) -> float:
        return max(math.ceil(time / self.step) * self.step, time)

    def _look(self, time: float) -> None:
        now, operator = Moment(time, time, bool(self.clock.dated)), self.operator
        if isinstance(operator, Engine):
            self._look_at_engine(operator, now)
        else:
            self._evaluator.look_at_experiments(operator.look().snapshot(), now)
        for state in self.states:
            for alert in state.advance(now):
                if alert in self.spells:
                    self.spells[alert].resolved = time
                else:
                    summary = state.summarise(alert)
                    self.spells[alert] = Spell(state.rule, alert, alert.finding, summary)

    def _look_at_engine(self, engine: Engine, now: Moment) -> None:
        changes = [engine.changes(clear=True)] if engine.prior.can("change") else []
        view = engine.pipeline.view()
        silence = max(now.wall - view.clock.latest, 0)
        view = replace(view, clock=replace(view.clock, silence=silence))
        self._evaluator.look_at_engine(view, engine, now, changes, is_thorough=True)
        if view.alerts:
            # They would pile up, and the rules have no use for them.
            cast("ScoringEngine", engine).scores()
            view.alerts.ended = ()
        if view.slot_map.windows:
            self._drop_old_windows(view, now.wall)

    def _drop_old_windows(self, view: EngineView, time: float) -> None:
        """Free the windows that a server would have closed, or that no rule can need again."""
        firsts = [window_in_progress(view, time - key_lifetime(view.spec))]
        if not any(state.rule.silent for state in self.states):
            firsts.append(window_in_progress(view, time) - 1)
        view.slot_map.first_window = max(firsts)

    def _require_fit(self, dated: bool) -> None:
        spans: dict[str, Duration] = {opt.every: self._every} if self._every else {}
        for state in self.states:
            rule = state.rule
            given = {"for": rule.for_, "silent": rule.silent}
            spans |= {f"The rule {rule.name!r}: {n}": s for n, s in given.items() if s and s.value}
        for name, span in spans.items():
            if span.has_unit and not dated:
                raise UsageError(
                    f"{name} has a unit, but the times are plain numbers. If they count from 1970, "
                    f"give their unit with {opt.time_format('s')}, ms, us or ns."
                )


def tabulate_spells(replays: Sequence[RuleReplay]) -> pa.Table:
    """Return a row for each spell of firing, in the order in which they began."""
    spells = [spell for replay in replays for spell in replay.spells.values()]
    spells.sort(key=lambda each: (each.alert.fired, each.rule.name, str(each.alert.key)))
    keys = [{} if each.alert.key == OVERFLOW else dict(each.alert.key) for each in spells]
    engines = [each.operator for each in replays if isinstance(each.operator, Engine)]
    known = [name for engine in engines for name in engine.pipeline.view().key_names]
    names = list(dict.fromkeys([*known, *(name for key in keys for name in key)]))
    clock = next((each.clock for each in replays if each.clock.dated is not None), Clock())

    def numbers(values: list[float | None]) -> pa.Array:
        return from_numpy(array := np.array(values, float), np.isfinite(array))

    columns = {
        "rule": from_texts(each.rule.name for each in spells),
        "model": from_texts(each.rule.model for each in spells),
        **{
            shown: from_texts(key.get(name) for key in keys)
            for name, shown in zip(names, avoid_clashes(names, _OWN_COLUMNS), strict=True)
        },
        "fired": clock.column(np.array([each.alert.fired for each in spells], float)),
        "resolved": clock.column(np.array([each.resolved for each in spells], float)),
        "mean": numbers([each.finding.mean for each in spells]),
        "probability": numbers([each.finding.probability for each in spells]),
        "summary": from_texts(each.summary for each in spells),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))
