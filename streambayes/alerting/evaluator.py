"""Evaluates all the rules of one model, from one copy of it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from streambayes.alerting.alerts import OVERFLOW, Alert, Finding, Key, Moment, RuleState, finite
from streambayes.alerting.findings import IncidentFinder, apply_found, find_changes, find_decisions
from streambayes.alerting.keys import KeyTracker, grow
from streambayes.alerting.thresholds import FiringLevels, Posteriors, Verdicts, window_in_progress
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.blocks import block_size
from streambayes.engine.results.view import EngineView
from streambayes.io.arrays import Mask
from streambayes.report.formats import format_duration

_BLOCKS_A_LOOK = 3
"""A server looks at so many blocks of keys at once: 16,000 keys of the normal model."""
_UNKNOWN = -1
_FADED = "It has no recent events, so whether it has recovered is not known."
_NO_ESTIMATE = "It has no estimate any longer, so whether it has recovered is not known."
_GONE = "It has expired, or was dropped."
_HEARD = "It has had an event again."


class Evaluator:
    """Sets the findings of the rules in `states`, which all watch one model.

    The caller then has each state `advance`. An `earlier` evaluator of the model hands on what it
    knows of the keys.
    """

    def __init__(self, states: Sequence[RuleState], earlier: "Evaluator | None" = None) -> None:
        self.states = states
        self._keys: KeyTracker = earlier._keys if earlier else KeyTracker()
        self._incidents: IncidentFinder = earlier._incidents if earlier else IncidentFinder()
        self._keyed: list[_KeyedRule] | None = None

    @property
    def is_behind(self) -> bool:
        """Whether keys that have had events are still waiting to be evaluated."""
        return self._keys.is_behind and any(each.rule.bound is not None for each in self.states)

    def look_at_engine(
        self,
        view: EngineView,
        owner: object,
        now: Moment,
        changes: Sequence[pa.Table],
        *,
        is_thorough: bool,
    ) -> None:
        """Look at a view of the engine `owner`, and at the change points found since the last.

        Unless the look `is_thorough`, its work is bounded, and the busiest keys come first.
        """
        found = [find_changes(table, view.key_names) for table in changes]
        watches_incidents = any(state.rule.incident for state in self.states)
        incidents = [self._incidents.find(view)] if watches_incidents else []
        by_id = []
        for state in self.states:
            if state.rule.changepoint or state.rule.incident:
                apply_found(state, found if state.rule.changepoint else incidents, now)
            else:
                by_id.append(state)
        if by_id:
            self._look_at_keys(by_id, view, owner, now, is_thorough=is_thorough)

    def look_at_experiments(self, results: pa.Table, now: Moment) -> None:
        """Look at a snapshot of experiments."""
        for state in self.states:
            wanted = state.rule.decision or ()
            apply_found(state, [find_decisions(results, wanted)] if len(results) else [], now)

    def pass_over(self) -> None:
        """Leave out a look. Incidents that end before the next one will not fire."""
        self._incidents = IncidentFinder()

    def deadlines(self, after: float) -> Iterator[float]:
        """Yield the later times at which an alert may begin, fire or resolve without any event."""
        for state in self.states:
            yield from (time for time in state.deadlines() if time > after)
            if state.rule.silent:
                ends = self._keys.heard[self._keys.marks > 0] + state.rule.silent.value
                yield float(ends[ends > after].min(initial=np.inf))

    def _look_at_keys(
        self,
        states: Sequence[RuleState],
        view: EngineView,
        owner: object,
        now: Moment,
        *,
        is_thorough: bool,
    ) -> None:
        keys = self._keys
        window = window_in_progress(view, view.clock.now if now.event is None else now.event)
        if keys.refresh(view, owner, now.wall, window) or self._keyed is None:
            keys.start_over()
            ids = keys.find({key for state in states for key in state.alerts} - {OVERFLOW})
            self._keyed = [_KeyedRule(state, keys, view, ids) for state in states]
        for keyed in self._keyed:
            keyed.prepare()
            if keyed.state.rule.silent:
                keyed.judge_silence(now, has_keys=bool(view.key_names))
        if not (bounded := [each for each in self._keyed if not each.state.rule.silent]):
            return
        most = _BLOCKS_A_LOOK * block_size(view.summaries, len(keys.marks))
        chosen = keys.choose(len(keys.marks) if is_thorough else most)
        for keyed in bounded:
            keyed.state.is_excess_known = not keys.unvisited
        next_in_line = [each.next_in_line() for each in bounded]
        if not any(map(len, [chosen, *next_in_line])):
            return
        due = np.unique(np.concatenate([chosen, *next_in_line, *(e.ids for e in bounded)]))
        for start in range(0, len(due), 4 * most):
            some = due[start : start + 4 * most]
            posteriors = Posteriors.of(view, some, keys.marks[some] > 0, window)
            for keyed in bounded:
                keyed.judge_bound(some, posteriors, now)


class _KeyedRule:
    """What a rule with a bound or a silence knows by key id, until the ids change their meaning."""

    def __init__(
        self, state: RuleState, keys: KeyTracker, view: EngineView, ids: dict[Key, int]
    ) -> None:
        self.state, self._keys, rule = state, keys, state.rule
        self._levels = FiringLevels(0, 0) if rule.silent else FiringLevels.of(rule, view)
        self._alerts = {ids[key]: alert for key, alert in state.alerts.items() if key in ids}
        self._half_life = view.spec.time.spans.get("half_life")
        self._heard: dict[Alert, tuple[float, Moment]] = {}
        """The mark of each alert's key, and the first look that saw that mark."""
        self._is_waiting = np.zeros(0, bool)
        """The keys that meet the rule, and have found no room under its limit."""
        self._passes = np.zeros(0, np.int8)
        """Whether each key passes the rule's filter, where that has been worked out."""
        for key, alert in state.alerts.items():
            if key == OVERFLOW:
                continue
            if key not in ids:
                alert.lapse(_GONE)
            elif rule.silent and alert.finding.mark == keys.marks[ids[key]]:
                # Its silence began before this process did.
                silent_since = alert.began.wall - rule.silent.value
                keys.heard[ids[key]] = min(keys.heard[ids[key]], silent_since)

    @property
    def ids(self) -> Ids:
        """The ids of the keys that have alerts."""
        return np.fromiter(self._alerts, np.int32, len(self._alerts))

    def prepare(self) -> None:
        """Make room for new keys, and forget the alerts that have ended."""
        count, alerts = len(self._keys.marks), self.state.alerts
        self._is_waiting = grow(self._is_waiting, count, False)
        if self.state.rule.keys or self.state.rule.except_:
            self._passes = grow(self._passes, count, _UNKNOWN)
        self._alerts = {id_: alert for id_, alert in self._alerts.items() if alert.key in alerts}
        self._heard = {alert: each for alert, each in self._heard.items() if alert.key in alerts}

    def next_in_line(self) -> Ids:
        """Return some of the waiting keys, as many as there is now room for."""
        room = self.state.room if self.state.excess else 0
        return np.flatnonzero(self._is_waiting if room else [])[:room].astype(np.int32)

    def judge_bound(self, ids: Ids, posteriors: Posteriors, now: Moment) -> None:
        """Hold the keys with these sorted ids against the bound."""
        rule, wanted, has_alert = self.state.rule, self._filter(ids), np.isin(ids, self.ids)
        verdicts = posteriors.judge(rule, self._levels, wanted, has_alert)
        if self.state.room and (verdicts.holds & ~has_alert).any():
            verdicts = posteriors.judge(rule, self._levels, wanted, has_alert | verdicts.holds)
        self._apply(ids, verdicts, has_alert, now)
        highest = np.nanmax(verdicts.probability, initial=self.state.highest_probability)
        self.state.highest_probability = float(highest)
        have_faded = posteriors.have_faded()
        for place in np.flatnonzero(np.isin(ids, self.ids)).tolist():
            alert = self._alerts[id_ := int(ids[place])]
            is_idle = self._is_idle(alert, float(self._keys.marks[id_]), now)
            if alert.finding.stays:
                continue
            if is_idle or have_faded[place]:
                alert.lapse(_FADED)
            elif np.isnan(verdicts.probability[place]):
                alert.lapse(_NO_ESTIMATE)

    def judge_silence(self, now: Moment, *, has_keys: bool) -> None:
        """Find the keys that have had no event for too long. A model without keys needs none."""
        keys, span = self._keys, self.state.rule.silent
        assert span
        is_silent = (keys.heard + span.value <= now.wall) & ((keys.marks > 0) | (not has_keys))
        has_alert = np.zeros(len(is_silent), bool)
        has_alert[self.ids] = True
        self._is_waiting[:] = False
        ids = np.flatnonzero(is_silent | has_alert).astype(np.int32)
        holds, unknown = is_silent[ids] & self._filter(ids), np.broadcast_to(np.nan, len(ids))
        detail = f"It has had no event for {format_duration(span)} or more."
        self._apply(ids, Verdicts(holds, holds, unknown, unknown), has_alert[ids], now, detail)
        for id_ in ids[has_alert[ids] & ~holds].tolist():
            self._alerts[id_].lapse(_HEARD if keys.marks[id_] else _GONE)

    def _is_idle(self, alert: Alert, mark: float, now: Moment) -> bool:
        """Note a key's mark, and tell whether the key has had no event for a half-life.

        An idle key's estimate returns to the prior, which must not be taken for a recovery.
        """
        if alert not in self._heard or self._heard[alert][0] != mark:
            self._heard[alert] = mark, now
        return bool(self._half_life) and now.has_passed(self._half_life, self._heard[alert][1])

    def _filter(self, ids: Ids) -> Mask:
        if not (self.state.rule.keys or self.state.rule.except_):
            return np.ones(len(ids), bool)
        if len(new := ids[(self._passes[ids] == _UNKNOWN) & (self._keys.marks[ids] > 0)]):
            self._passes[new] = self._keys.columns(new).matching(self.state.rule)
        passes: Mask = self._passes[ids] == 1
        return passes

    def _apply(
        self, ids: Ids, verdicts: Verdicts, has_alert: Mask, now: Moment, detail: str = ""
    ) -> None:
        """Update the alerts of these keys, and begin new ones while there is room."""
        state, marks = self.state, self._keys.marks
        new, room = np.flatnonzero(verdicts.holds & ~has_alert), state.room
        if 0 < room < len(new):
            new = new[np.argpartition(-marks[ids[new]], room)]
        self._is_waiting[ids] = False
        self._is_waiting[ids[new[room:]]] = True
        state.excess = int(np.count_nonzero(self._is_waiting))
        if len(new := new[:room]):
            described = self._keys.columns(ids[new]).describe(np.arange(len(new)))
            for id_, (key, values) in zip(ids[new].tolist(), described, strict=True):
                alert = Alert(key, values, Finding(holds=True, stays=True), now)
                self._alerts[id_] = state.alerts.setdefault(key, alert)
        places = np.concatenate([np.flatnonzero(has_alert), new])
        columns = [ids[places], *(each[places] for each in verdicts), marks[ids[places]]]
        for id_, holds, stays, mean, p, mark in zip(*(c.tolist() for c in columns), strict=True):
            alert = self._alerts[id_]
            if not stays and finite(p) is None:
                alert.lapse()
            else:
                alert.finding = Finding(holds, stays, finite(mean), finite(p), detail, mark)
