"""Makes one decision for each variant, from its goals, its guardrails and the test's validity."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streambayes.experiments.decisions import verdicts
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.design.design import Design
from streambayes.experiments.design.metrics import Metric
from streambayes.experiments.state import ExperimentState
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats
from streambayes.report.formats import format_label, format_lift, format_lift_interval

_NOUNS = (
    "visitor|customer|session|device|account|player|member|impression|visit|store|shop|team|"
    "participant|patient|student|driver|vehicle|plane"
)
"""A column with one of these in its name counts those. Any other is taken to count users."""


class Decision(NamedTuple):
    """What to do with a variant, with a sentence that says why."""

    word: str | None = None
    advice: str | None = None
    harms: bool = False


class Outcome(NamedTuple):
    """One variant's result on one metric. What does not exist is NaN."""

    metric: Metric
    verdict: float
    is_cleared: float
    is_contradicted: float
    is_shown: float
    """Whether the present e-value, which holds at any look, suffices for a verdict."""
    nonzero: float
    """How many units of the variant and its control have a value other than 0."""
    units: float
    difference: float
    lift: float
    lower: float
    upper: float
    more_units: float
    more_days: float

    @property
    def gain(self) -> float:
        """The difference, turned so that more is better."""
        return self.metric.sign * self.difference

    @property
    def worst_case(self) -> float:
        """The smallest gain that the interval allows, as a share of the control."""
        return self.lower if self.metric.sign > 0 else -self.upper

    @property
    def best_case(self) -> float:
        """The largest gain that the interval allows, as a share of the control."""
        return self.upper if self.metric.sign > 0 else -self.lower

    def is_harm(self, design: Design) -> bool:
        """Whether it is shown to be worse: at an earlier look, or now despite its verdict."""
        if self.verdict == verdicts.WORSE and not self.is_cleared:
            return True
        margin = design.margin if self.verdict == verdicts.EQUIVALENT else None
        tolerated = (design.guardrail_margin if self.is_cleared else margin) or 0
        # Under `fdr` an open verdict may need more than the interval does.
        is_open = self.verdict in (verdicts.CONTINUE, verdicts.INCONCLUSIVE) and design.fdr
        is_tolerated = tolerated and not self.best_case < -tolerated
        return bool(self.is_shown) and self.gain < 0 and not (is_tolerated or is_open)

    def describe(self) -> str:
        """Say how the metric has moved, as in "revenue is up 5.2% (+1.0% to +9.6%)"."""
        name = "the guardrail " * (self.metric.role == "guardrail") + format_label(self.metric.name)
        if not self.difference or math.isnan(self.difference):
            return f"{name} has not moved"
        size = f" {format_lift(self.lift)[1:]}" if math.isfinite(self.lift) else ""
        return f"{name} is {'up' if self.difference > 0 else 'down'}{size}{self._bracket()}"

    def _bracket(self) -> str:
        ends = [_or_none(self.lower), _or_none(self.upper)]
        return "" if ends == [None, None] else f" ({format_lift_interval(*ends)})"


def decide_variants(
    state: ExperimentState,
    looks: LookBatch,
    numbers: Sequence[Mapping[str, Floats]],
    contradicted: Sequence[Mask],
    invalid: Mapping[int, str],
) -> list[Decision]:
    """Return each entry's decision, given each metric's columns and why any entries are invalid."""
    design, names = state.design, list(map(format_label, state.arms.labels))
    decisions, entries = [Decision()] * len(looks), looks.treated[looks.view[looks.treated] == 0]
    by_metric = [
        _list_outcomes(state, looks, place, entries, numbers[place], contradicted[place])
        for place, metric in enumerate(design.metrics)
        if metric.role != "secondary"
    ]
    outcomes = zip(entries.tolist(), zip(*by_metric, strict=True), strict=True)
    for _, family in groupby(outcomes, lambda pair: looks.family[pair[0]]):
        valid = {entry: each for entry, each in family if entry not in invalid}
        variants = {names[looks.label[entry]]: each for entry, each in valid.items()}
        found = _decide_experiment(design, names[0], variants)
        for entry in valid:
            decisions[entry] = found[names[looks.label[entry]]]
    for start in looks.family_starts[looks.sum_overall(looks.label > 0) == 0].tolist():
        decisions[start] = Decision("continue", "Wait: no variant but the control has been seen.")
    # A fault in one segment spoils the totals over all of them.
    faults = {looks.family[entry]: why for entry, why in invalid.items() if not looks.label[entry]}
    for entry in np.flatnonzero(np.isin(looks.family, list(faults)) | looks.is_stray).tolist():
        why = faults.get(looks.family[entry])
        advice = f"Do not act on these results. {why}" if why else invalid[entry]
        decisions[entry] = Decision("invalid", advice)
    return [decisions[entry] for entry in looks.overall.tolist()]


def name_units(design: Design) -> str:
    """Return the plural noun for what was randomised."""
    found = re.search(_NOUNS, (design.unit or design.summary or "").lower())
    return f"{found[0] if found else 'user'}s"


def _list_outcomes(
    state: ExperimentState,
    looks: LookBatch,
    place: int,
    entries: Positions,
    columns: Mapping[str, Floats],
    contradicted: Mask,
) -> list[Outcome]:
    """Gather a metric's outcomes. A test that ended without a verdict has those of its end."""
    metric, held = state.design.metrics[place], state.verdicts.read(place, looks.arm[entries])
    pairs, test = np.searchsorted(looks.treated, entries), looks.tests[place]
    is_shown = (looks.log_e[place] >= looks.log_needed[place])[pairs]
    names = ("difference", "lift", "lift_lower", "lift_upper", "more_units", "more_days")
    numbers = np.column_stack([looks.units[place][pairs], *(columns[n][entries] for n in names)])
    is_harm = is_shown & (metric.sign * test.difference[pairs] < 0)
    ended = (held[:, verdicts.VERDICT] == verdicts.INCONCLUSIVE) & ~is_harm
    ended &= ~np.isnan(held[:, verdicts.AT_LIFT])
    at_end = verdicts.AT_UNITS, *[verdicts.AT_LIFT] * 2, verdicts.AT_LOWER, verdicts.AT_UPPER
    numbers[ended, : len(at_end)] = held[ended][:, at_end]
    nonzero = (test.control.nonzero + test.variant.nonzero)[pairs]
    flags = held[:, verdicts.VERDICT], held[:, verdicts.CLEARED], contradicted[entries], is_shown
    return [Outcome(metric, *row) for row in np.column_stack([*flags, nonzero, numbers]).tolist()]


def _decide_experiment(
    design: Design, control: str, variants: Mapping[str, Sequence[Outcome]]
) -> dict[str, Decision]:
    noun, decisions, wins = name_units(design), {}, {}
    for name, outcomes in variants.items():
        goals = [each for each in outcomes if each.metric.role == "goal"]
        won = [g for g in goals if g.verdict == verdicts.BETTER and not g.is_contradicted]
        if harms := [each for each in outcomes if each.is_harm(design)]:
            decisions[name] = _reject(name, control, harms[0], noun)
        elif won:
            wins[name] = won
        else:
            decisions[name] = _hold_back(design, name, goals, noun)
    if not wins:
        return decisions
    # Winners are ranked on the first goal that any of them has won.
    place = min(design.metrics.index(won[0].metric) for won in wins.values())
    ranked = {name: variants[name][place] for name in wins}
    best = max(wins, key=lambda name: _or_else(ranked[name].gain, -math.inf))
    for name, won in wins.items():
        if name == best:
            advice = f"Ship {name}: {_compare(won, control, noun)}."
            advice += " The gain was shown earlier in the test." * all(
                g.worst_case < 0 for g in won
            )
            advice += f" It is the best of {len(wins)} winners." * (len(wins) > 1)
            decisions[name] = Decision("ship", advice + _describe_guardrails(variants[name]))
        else:
            lifts = " against ".join(format_lift(_or_none(ranked[n].lift)) for n in (best, name))
            advice = (
                f"Do not ship {name}: it beats {control}, but {best} is ahead of it on "
                f"{format_label(ranked[name].metric.name)}, with {lifts}. That gap is not tested."
            )
            decisions[name] = Decision("reject", advice)
    return decisions


def _describe_guardrails(outcomes: Sequence[Outcome]) -> str:
    """Say of a winner's guardrails which cannot be judged or have risen, or that all is well."""
    guardrails, sentences = [each for each in outcomes if each.metric.role == "guardrail"], ""
    for each in guardrails:
        if math.isnan(each.lower) and math.isnan(each.upper):
            sentences += f" The guardrail {format_label(each.metric.name)} has too little data."
        elif each.verdict == verdicts.BETTER and each.metric.sign > 0 < each.difference:
            sentences += f" Note that {each.describe()}, which counts as no harm."
    return sentences or " No guardrail shows harm." * bool(guardrails)


def _reject(name: str, control: str, harm: Outcome, noun: str) -> Decision:
    if harm.is_contradicted and harm.verdict == verdicts.WORSE:
        advice = (
            f"Do not ship {name}: it was worse earlier in the test, though the data now contradict "
            f"that, as {_compare([harm], control, noun)}. Find out what changed, and test it again."
        )
    else:
        advice = f"Do not ship {name}: {_compare([harm], control, noun)}."
        advice += " The data now contradict its earlier win." * bool(harm.is_contradicted)
    return Decision("reject", advice, harms=True)


def _hold_back(design: Design, name: str, goals: Sequence[Outcome], noun: str) -> Decision:
    """Decide on a variant that has neither won nor done harm."""
    units = f"{goals[0].units:,.0f} {noun}"
    if contradicted := [goal for goal in goals if goal.is_contradicted]:
        advice = (
            f"Do not ship {name} on its earlier win, which the data now contradict: after {units}, "
            f"{contradicted[0].describe()}. Find out what changed, and test it again."
        )
        return Decision("inconclusive", advice)
    running = [goal for goal in goals if goal.verdict == verdicts.CONTINUE]
    word = "continue" if running else "inconclusive"
    unknown = f"{name} cannot be judged{' yet' * bool(running)}"
    if goals[0].units and not any(goal.nonzero or goal.metric.quantile for goal in goals):
        return Decision(word, f"{unknown}: none of {units} has a value. Check the events and ids.")
    if all(math.isnan(goal.lower) and math.isnan(goal.upper) for goal in goals):
        return Decision(word, f"{unknown}: {units} are too few.")
    if design.guardrail_margin and (ahead := [goal for goal in goals if goal.worst_case > 0]):
        advice = f"Keep {name} running" if running else f"Do not ship {name}"
        advice += f": after {units}, {ahead[0].describe()}, but its guardrails are not shown to be"
        return Decision(word, f"{advice} within {100 * design.guardrail_margin:g}% of the control.")
    if not running:
        limits = ", or ".join(
            f"of more than {format_lift(goal.best_case)[1:]} in {format_label(goal.metric.name)}"
            for goal in goals
            if 0 < goal.best_case < math.inf
        )
        found = (
            f"rule out a relative gain {limits}" if limits else "show no gain that is safe to ship"
        )
        return Decision(
            "inconclusive", f"The test did not show {name} to be better: {units} {found}."
        )
    # The goal that is nearest to a verdict.
    goal = min(running, key=lambda each: _or_else(each.more_units, math.inf))
    advice = f"Keep {name} running: after {units}, {goal.describe()}, which may be chance."
    return Decision("continue", advice + _forecast(design, goal, noun))


def _forecast(design: Design, goal: Outcome, noun: str) -> str:
    if math.isnan(goal.more_units) and math.isnan(goal.lower):
        return ""
    if math.isnan(goal.more_units):
        return " An effect this small would need over 100 times as many to show."
    days = goal.more_days
    time = "" if math.isnan(days) else f", or {days:,.0f} day{'s' * (days != 1)}"
    if design.max_units:
        return f" The test ends in {goal.more_units:,.0f} more {noun}{time}."
    return f" At this size, an answer needs about {goal.more_units:,.0f} more {noun}{time}."


def _or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _or_else(value: float, default: float) -> float:
    return default if math.isnan(value) else value


def _compare(outcomes: Sequence[Outcome], control: str, noun: str) -> str:
    moves = " and ".join(outcome.describe() for outcome in outcomes)
    return f"{moves} against {control}, over {outcomes[0].units:,.0f} {noun}"
