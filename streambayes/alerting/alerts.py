"""The alerts of one rule, each of which goes from pending to firing, and then resolves."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from streambayes.alerting.rules import Rule
from streambayes.io.columns.times.durations import Duration
from streambayes.report.formats import format_duration, format_label, format_probability

Key = tuple[tuple[str, str | None], ...]
"""A key's columns, each with the canonical text of its value. Unlike an id, it never changes."""

OVERFLOW: Key = (("", None),)
"""The key of the one alert that stands for all keys past a rule's `limit`."""
_SHOWN_CHARACTERS = 200


class Moment(NamedTuple):
    """The wall clock, and a model's event time if it has one. In a replay both are event time."""

    wall: float
    event: float | None = None
    is_dated: bool = True

    def has_passed(self, span: Duration | None, since: "Moment") -> bool:
        """Tell whether either clock has moved that far. A plain number is event time alone."""
        if span is None or not span.value:
            return True
        if span.has_unit and self.wall >= since.wall + span.value:
            return True
        if self.event is None or since.event is None or (span.has_unit and not self.is_dated):
            return False
        return self.event >= since.event + span.value


class Finding(NamedTuple):
    """What the latest look at a key found."""

    holds: bool
    """Whether the key meets the rule."""
    stays: bool
    """Whether it is near enough to that for an alert to go on firing."""
    mean: float | None = None
    probability: float | None = None
    detail: str = ""
    """The sentence of a rule that has no bound, or one that says why the key has lapsed."""
    mark: float = 0.0
    """A number that changes with each event of the key."""


@dataclass(eq=False)
class Alert:
    """One key that is pending or firing under one rule."""

    key: Key
    values: Mapping[str, Any]
    """The key as JSON gives it in a snapshot."""
    finding: Finding
    began: Moment
    fired: float | None = None
    """The wall clock when it began to fire."""
    lapsed: Moment | None = None
    """When it last fell short, if it has not recovered since."""
    is_inherited: bool = False
    """Whether it comes from an earlier condition, and has yet to meet the present one in full."""

    def lapse(self, why: str = "") -> None:
        """Record that the key no longer meets the rule, or is gone."""
        detail = why or self.finding.detail
        self.finding = self.finding._replace(holds=False, stays=False, detail=detail)


class RuleState:
    """The `alerts` of one rule, by key. There are at most `limit`, and one for the keys past that.

    An evaluator sets each alert's finding, and `advance` then applies `for` and the hysteresis.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule, self.condition = rule, describe_condition(rule)
        self.alerts: dict[Key, Alert] = {}
        self.excess = 0
        """How many more keys meet the rule, and have no alert of their own."""
        self.is_excess_known = True
        """Whether all keys have been looked at, so that an `excess` of 0 means that none is."""
        self.highest_probability = 0.0
        """The highest that has been worked out for any key, if the rule has a bound."""

    @property
    def room(self) -> int:
        """How many more keys may get an alert."""
        return max(self.rule.limit - len(self.alerts) + (OVERFLOW in self.alerts), 0)

    def inherit(self, alerts: list[Alert], condition: str) -> None:
        """Take over the alerts that a rule of this name had under `condition`."""
        for alert in sorted(alerts, key=lambda each: each.fired is None):
            if alert.key == OVERFLOW or self.room:
                alert.is_inherited |= condition != self.condition
                self.alerts[alert.key] = alert

    def advance(self, now: Moment) -> list[Alert]:
        """Fire and resolve what is due, and return those alerts. The resolved ones are dropped."""
        self._note_excess(now)
        rule, changed = self.rule, []
        for alert in list(self.alerts.values()):
            found, is_strict = alert.finding, alert.fired is None or alert.is_inherited
            if found.holds or (found.stays and not is_strict):
                alert.lapsed, alert.is_inherited = None, False
                if alert.fired is None and now.has_passed(rule.for_, alert.began):
                    alert.fired = now.wall
                    changed.append(alert)
                continue
            alert.lapsed = alert.lapsed or now
            if is_strict or now.has_passed(rule.keep_firing_for, alert.lapsed):
                del self.alerts[alert.key]
                changed += [alert] * (alert.fired is not None)
        return changed

    def deadlines(self) -> Iterator[float]:
        """Yield the times at which alerts will fire or resolve if no finding changes."""
        rule = self.rule
        for alert in self.alerts.values():
            if alert.fired is None and rule.for_:
                yield alert.began.wall + rule.for_.value
            elif alert.lapsed and rule.keep_firing_for:
                yield alert.lapsed.wall + rule.keep_firing_for.value

    def summarise(self, alert: Alert) -> str:
        """Return a sentence that says what is the matter with a key."""
        found = alert.finding
        return _prefix_key(alert.key, found.detail or _describe_estimate(self.rule, found))

    def summarise_end(self, alert: Alert) -> str:
        """Return a sentence that says why an alert has resolved."""
        rule, found = self.rule, alert.finding
        if alert.is_inherited:
            sentence = "The rule has changed, and its new condition is not met."
        elif alert.key == OVERFLOW:
            sentence = "No more keys are left out by the rule's limit."
        elif rule.changepoint:
            sentence = "It has had no further change point."
        elif rule.incident:
            sentence = "Its incident has ended."
        elif rule.decision:
            sentence = "The experiment is archived, or no longer has this decision."
        else:
            sentence = found.detail or f"It has recovered. Now {_describe_estimate(rule, found)}"
        return _prefix_key(alert.key, sentence)

    def _note_excess(self, now: Moment) -> None:
        if not self.excess:
            if self.is_excess_known and (alert := self.alerts.get(OVERFLOW)):
                alert.lapse()
            return
        more = "1 more key meets" if self.excess == 1 else f"{self.excess:,} more keys meet"
        detail = f"{more} this rule, whose alerts were cut at its limit of {self.rule.limit:,}."
        found = Finding(holds=True, stays=True, detail=detail)
        self.alerts.setdefault(OVERFLOW, Alert(OVERFLOW, {}, found, now)).finding = found


def _describe_estimate(rule: Rule, found: Finding) -> str:
    return (
        f"{rule.parameter} is {rule.kind} {rule.bound:g} with probability "
        + format_probability(found.probability)
        + ("." if found.mean is None else f", and is estimated at {found.mean:,.4g}.")
    )


def _prefix_key(key: Key, sentence: str) -> str:
    if not key or key == OVERFLOW:
        return sentence
    named = ", ".join(f"{name}={format_label(text)[:_SHOWN_CHARACTERS]}" for name, text in key)
    return f"{named}: {sentence}"


def describe_condition(rule: Rule) -> str:
    """Return what a rule asks of a key, as a phrase.

    >>> describe_condition(Rule(name="a", parameter="p", above=0.05, for_=Duration(120, True)))
    'P(p > 0.05) ≥ 0.99 for 2m'
    """
    if rule.bound is not None:
        sign = ">" if rule.kind == "above" else "<"
        phrase = f"P({rule.parameter} {sign} {rule.bound}) ≥ {rule.probability}"
        phrase += f" from {rule.min_events:g} events" if rule.min_events else ""
    elif rule.silent:
        phrase = f"no event in {format_duration(rule.silent)}"
    elif rule.decision:
        phrase = f"the decision {' or '.join(rule.decision)}"
    else:
        phrase = "a change point" if rule.changepoint else "an incident"
    phrase += f" for {format_duration(rule.for_)}" if rule.for_ and rule.for_.value else ""
    for word, patterns in (("where", rule.keys), ("except where", rule.except_)):
        tests = [f"{column} is {' or '.join(values)}" for column, values in patterns.items()]
        phrase += f", {word} {' and '.join(tests)}" if tests else ""
    return phrase


def finite(number: float) -> float | None:
    """Return a number as JSON can hold it."""
    return number if math.isfinite(number) else None
