"""`Design`, which declares the options of experiments and checks that they fit together."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from streambayes.engine.arguments import Change, compare_identities, is_same_sql
from streambayes.engine.time.spec import Span, TimeSpec
from streambayes.engine.time.windows import Windows
from streambayes.errors import UnknownArgumentError, UsageError, unknown_name
from streambayes.experiments.design.lift_prior import LiftPrior, parse_lift_priors
from streambayes.experiments.design.metrics import (
    Metric,
    MetricInput,
    MetricNames,
    build_metrics,
    split_names,
)
from streambayes.experiments.design.split import (
    Phase,
    TrafficSplit,
    fold_variant,
    label_variant,
    parse_phases,
    write_phase,
)
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.columns.times.parser import Times, parse_time_option
from streambayes.spelling import LazyText, opt

_WHAT_A_ROW_IS = LazyText(
    "Say what a row is, since what was randomised is the unit, and counting one user's rows as "
    "independent makes false winners. Give one of: {unit}, if a unit such as a user can have "
    "many rows; {row_per_unit}, if each has exactly one; {trials}, if a row counts the "
    "conversions of many; or {count} with {variance}, if it holds the mean of many.",
    row_per_unit=True,
    **dict.fromkeys(("unit", "trials", "count", "variance"), "COL"),
)
_METRIC_OPTIONS = (
    *("metric", "secondary", "guardrail"),
    *("lower_is_better", "covariate", "cap", "variance"),
)
_MAY_CHANGE = ("level", "weights", "timezone", "time_format", "max_ahead", "every", "live")
"""A stored state does not depend on these."""
_MOST_PHASES = 100


class LookPeriod(NamedTuple):
    """How often to look: after so many rows, or so many seconds of event time, or neither."""

    rows: int | None = None
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    """The options of `streambayes ab`, by the same names. `Experiments` explains each."""

    variant: str
    control: Any
    metric: MetricNames
    experiment: str | Sequence[str] | None = None
    by: str | Sequence[str] | None = None
    where: str | None = None
    unit: str | None = None
    id: str | None = None
    exposures: bool = False
    within: Span | None = None
    before: Span | None = None
    row_per_unit: bool = False
    missing: str | None = None
    trials: str | None = None
    count: str | None = None
    variance: MetricNames = None
    cumulative: bool = False
    incremental: bool = False
    secondary: MetricNames = None
    guardrail: MetricNames = None
    lower_is_better: MetricNames = None
    covariate: MetricNames = None
    cap: MetricNames = None
    split: TrafficSplit = None
    alpha: float = 0.05
    fdr: bool = False
    max_units: int | None = None
    final: bool = False
    margin: float | None = None
    guardrail_margin: float | None = None
    lift_prior: LiftPrior | Mapping[str, Any] | None = None
    level: float = 0.95
    weights: bool = False
    time: str | None = None
    timezone: str | None = None
    time_format: str | None = None
    max_ahead: Span | None = None
    every: int | str | timedelta | None = None
    live: bool = False

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Make a design from a user's arguments, and suggest a name for one that is misspelt."""
        names = [field.name for field in fields(cls)]
        for name in options.keys() - names:
            raise UnknownArgumentError.among(name, names)
        return cls(**options)

    def __post_init__(self) -> None:
        if sum(map(bool, (self.unit, self.row_per_unit, self.trials, self.count))) != 1:
            raise UsageError(str(_WHAT_A_ROW_IS))
        for name in ("alpha", "level", "margin", "guardrail_margin"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                raise UsageError(
                    f"{opt[name]} is {value:g}, but it takes a fraction between 0 and 1, such as "
                    "0.05 for 5%."
                )
        if self.missing not in (None, "zero", "skip"):
            raise UsageError(f"{opt.missing} is {self.missing!r}, but it takes zero or skip.")
        if self.max_units is not None and not 1 <= self.max_units <= 1e15:
            raise UsageError(
                f"{opt.max_units} is {self.max_units}, but it takes a number of units."
            )
        if self.planned and self.control_label not in self.planned:
            raise UsageError(
                f"In {opt.split}: {unknown_name('control', self.control_label, self.planned)} Name "
                "each variant before its share, as in old=90,new=10. The control needs one."
            )
        columns = [name.strip().casefold() for name in (*self.keys, self.variant)]
        if len(set(columns)) < len(columns):
            raise UsageError(
                f"{opt.experiment}, {opt.by} and {opt.variant} must name different columns."
            )
        self._check_combinations()
        _ = self.timing, self.period, self.phase_starts  # Each checks its own options.

    def _check_combinations(self) -> None:
        summary, missing = self.summary, self.missing
        needs_units = any(
            len(m.terms) > 1 or m.cap or m.value.aggregation not in ("sum", "by type")
            for m in self.metrics
        )
        is_scheduled = len(self.phases) > 1
        conflicts = [
            (
                bool(self.count) != bool(self.variance),
                f"{opt.count} and {opt.variance} go together.",
            ),
            (
                self.cumulative and (not summary),
                f"{opt.cumulative} is for {opt.trials} or {opt.count}.",
            ),
            (
                self.incremental and (not summary),
                f"{opt.incremental} is for {opt.trials} or {opt.count}.",
            ),
            (
                self.cumulative and self.incremental,
                f"Give {opt.cumulative(True)} or {opt.incremental(True)}, not both.",
            ),
            (
                summary and needs_units,
                "Ratios, covariates, caps, quantiles, :any and :mean need each unit's values: "
                f"{opt.unit} or {opt.row_per_unit(True)}.",
            ),
            (
                missing == "skip" and self.unit,
                f"With {opt.unit} a missing number adds 0, so {opt.missing('skip')} cannot apply. "
                f"For the mean over the rows that have one, give {opt.metric('x:mean')}.",
            ),
            (
                self.joins_tables and (not self.unit),
                f"{opt.exposures}, {opt.within} and {opt.before} need {opt.unit}, which joins "
                "events to exposures.",
            ),
            (is_scheduled and self.time is None, f"A {opt.split} with phases needs {opt.time}."),
            (
                is_scheduled and self.cumulative,
                f"Running totals do not say when their units came, so {opt.cumulative} cannot "
                f"follow a {opt.split} with phases. Give each period's own totals.",
            ),
            (
                len(self.phases) > _MOST_PHASES,
                f"{opt.split} can have {_MOST_PHASES} phases. For more, give {opt.split('any')}.",
            ),
            (
                self.final and (self.live or self.every),
                f"{opt.final} is the one analysis of a finished test, so it cannot be live or take "
                f"{opt.every}. To watch a test of a planned size, give {opt.max_units}.",
            ),
            (
                self.final and self.max_units,
                f"Give {opt.final(True)} or {opt.max_units}, not both.",
            ),
            (missing == "zero" and self.count, "A summary's blank mean cannot be taken for 0."),
            (
                self.guardrail_margin and (not self.guardrail),
                f"{opt.guardrail_margin} needs {opt.guardrail}.",
            ),
        ]
        for is_conflict, message in conflicts:
            if is_conflict:
                raise UsageError(message)

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        """The goals, the secondary metrics and the guardrails, in that order."""
        options = {name: split_names(getattr(self, name)) for name in _METRIC_OPTIONS}
        priors = parse_lift_priors(self.lift_prior)
        return build_metrics(**options, priors=priors, has_before=self.before is not None)

    @cached_property
    def inputs(self) -> list[MetricInput]:
        """The numbers that are read from a row: those of each metric, then a summary's count."""
        count = [MetricInput(self.summary, "sum")] if self.summary else []
        return [each for metric in self.metrics for each in metric.inputs] + count

    @property
    def summary(self) -> str | None:
        """The column that counts a row's units, if a row is a summary of many."""
        return self.trials or self.count

    @property
    def experiment_keys(self) -> list[str]:
        """The columns that tell one experiment from another."""
        return _list_columns(self.experiment)

    @property
    def keys(self) -> list[str]:
        """The columns that tell one group of variants from another."""
        return self.experiment_keys + _list_columns(self.by)

    @property
    def key_columns(self) -> list[str]:
        """All the columns that are read as keys: the group's, the variant, and any id and unit."""
        return [*self.keys, self.variant, *filter(None, [self.id, self.unit])]

    @cached_property
    def breakdowns(self) -> list[list[str]]:
        """The columns of `by` that split each view of an experiment: none, each alone, and all."""
        by = _list_columns(self.by)
        return [[], *([name] for name in by), *[by] * (len(by) > 1)]

    @property
    def has_window(self) -> bool:
        """Whether the time since a unit's first exposure decides what an event counts for."""
        return self.within is not None or self.before is not None

    @property
    def joins_tables(self) -> bool:
        """Whether exposures and events may be in tables that have different columns."""
        return self.exposures or self.has_window

    @property
    def defers_looks(self) -> bool:
        """Whether events may come in any order, so that looks wait until all have been read."""
        return self.exposures and self.time is not None and not self.live

    @property
    def units_wait(self) -> bool:
        """Whether a unit counts only once the clock has passed its exposure and any window."""
        return self.within is not None or (self.exposures and self.time is not None)

    @property
    def control_label(self) -> str:
        """The control's name as text."""
        return label_variant(self.control)

    @cached_property
    def phases(self) -> list[Phase]:
        """The planned shares of the variants over time. Empty unless the split names them."""
        return parse_phases(self.split)

    @cached_property
    def phase_starts(self) -> list[Times]:
        """When each phase but the first starts."""
        options = self.timing.options
        starts = [parse_time_option(opt.split, str(p.start), options) for p in self.phases[1:]]
        if (np.diff([start.values[0] for start in starts]) <= 0).any():
            raise UsageError(f"In {opt.split}, each phase must start later than the one before.")
        return starts

    @cached_property
    def planned(self) -> list[str]:
        """The variants that the split gives a share at some time."""
        return list(dict.fromkeys(name for phase in self.phases for name in phase.shares))

    @property
    def labels(self) -> list[str]:
        """The variants that every experiment has, with the control first."""
        return list(dict.fromkeys([self.control_label, *self.planned]))

    @property
    def is_split_free(self) -> bool:
        """Whether the shares may change at any time, as they do when traffic follows weights."""
        return self.split == "any" or (self.split is None and self.weights and self.keeps_verdicts)

    @property
    def keeps_first_variant(self) -> bool:
        """Whether a unit that is later given another variant stays in its first, as in a ramp.

        A ramp moves returning units out of the control. To leave those out would take its most
        active units from the control alone.
        """
        return self.is_ordered and (self.is_split_free or len(self.phases) > 1)

    def resolve_variant(self, text: str) -> str:
        """Return the variant that a text names. A split takes in other spellings of its own."""
        text = text.strip()
        for fold in (str.casefold, fold_variant):
            if len(matches := [name for name in self.planned if fold(name) == fold(text)]) == 1:
                return matches[0]
        return text

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the rows is real."""
        return self.live or self.time is not None or self.every is not None

    @property
    def keeps_verdicts(self) -> bool:
        """Whether there are many looks, so that a verdict once reached stays."""
        return self.is_ordered and not self.final

    @cached_property
    def needs_every_unit(self) -> bool:
        """Whether a metric has a quantile, which no running sum can give."""
        return any(m.quantile or (m.cap and m.cap.quantile) for m in self.metrics)

    @cached_property
    def timing(self) -> TimeSpec:
        """How the rows' times are read."""
        if self.every is not None and not str(self.every).isdecimal() and self.time is None:
            raise UsageError(
                f"{opt.every} is {self.every}, which needs {opt.time}. Or give it in rows."
            )
        spans = {"max_ahead": self.max_ahead, "within": self.within, "before": self.before}
        return TimeSpec.parse(self.time, self.timezone, self.time_format, None, **spans)

    @cached_property
    def period(self) -> LookPeriod:
        """`every`, parsed."""
        if self.every is None:
            return LookPeriod()
        span = parse_duration(opt.every, self.every)
        if not span.value or not (span.has_unit or span.value.is_integer()):
            raise UsageError(
                f"{opt.every} is {self.every}, but it takes rows, or a time such as 1d."
            )
        return LookPeriod(seconds=span.value) if span.has_unit else LookPeriod(int(span.value))

    def period_numbers(self, times: Floats) -> Floats:
        """Say which period of `every` each time is in. Periods are aligned as windows are."""
        periods = Windows.of(self.period.seconds or 1, None).in_zone(self.timing.options.zone)
        numbers, known = times.copy(), ~np.isnan(times)
        even, length = periods.rescale(times[known])
        numbers[known] = even // float(length)
        return numbers

    def arguments(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as JSON, each in one spelling."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given |= {name: split_names(given[name]) or None for name in _METRIC_OPTIONS}
        given |= {name: _list_columns(given[name]) or None for name in ("experiment", "by")}
        given |= {n: f"{v.total_seconds()}s" for n, v in given.items() if isinstance(v, timedelta)}
        given["control"] = self.control_label
        given["split"] = self._write_split()
        given["lift_prior"] = {m.name: asdict(m.prior) for m in self.metrics if m.prior} or None
        return {f.name: given[f.name] for f in fields(self) if given[f.name] != f.default}

    def identity(self) -> dict[str, Any]:
        """Return the arguments that a stored state depends on, to compare with its own."""
        # `incremental` may be added later, since it only confirms how the state was summed.
        free = (*_MAY_CHANGE, "incremental", "split")
        kept = {name: value for name, value in self.arguments().items() if name not in free}
        kept |= {name: self.timing[name] for name in ("within", "before") if name in kept}
        if "lift_prior" in kept:
            kept["lift_prior"] = json.dumps(kept["lift_prior"])
        if self.cumulative and not self.is_ordered:
            kept["cumulative"] = "true (with rows in no order)"
        return kept

    def compare(self, earlier: "Design") -> list[Change]:
        """Return the options in which this differs from an earlier design, but for spelling."""
        # To SQL alone a/b is (a/b), but the first is a ratio of sums and the second a quotient.
        changes = compare_identities(earlier.identity(), self.identity(), _METRIC_OPTIONS)
        if len(earlier.metrics) == len(self.metrics) and all(
            map(_is_same_metric, earlier.metrics, self.metrics)
        ):
            return [each for each in changes if each.option not in (*_METRIC_OPTIONS, "lift_prior")]
        return changes

    def require_split_follows(self, earlier: "Design", clock: float | None) -> None:
        """Raise unless this split leaves the units up to the time `clock` with their old plan."""
        ours, theirs = self._list_phases(), earlier._list_phases()
        if len(ours) > 1 and not theirs and len(set(ours[0][1].values())) == 1:
            # A schedule names the variants of a split that was even by default.
            theirs = ours[:1]
        now = -math.inf if clock is None else clock
        is_kept = [p for p in ours if p[0] <= now] == [p for p in theirs if p[0] <= now]
        if not (self.split == "any" or (is_kept and earlier.split != "any")):
            raise UsageError(
                f"The stored state has {_show_split(earlier)} for {opt.split}, not "
                f"{_show_split(self)}. Keep its phases, and add those that start after its latest "
                f"row; or give {opt.split('any')}, after which the shares may change freely."
            )

    def require_phases_fit(self, dated: bool) -> None:
        """Raise unless the phases start at timestamps, or at plain numbers, as the rows' times."""
        if any(start.dated != dated for start in self.phase_starts):
            raise UsageError(f"In {opt.split}, write each phase's start as {self.time} is written.")

    def _list_phases(self) -> list[tuple[float, dict[str, float]]]:
        """List each phase's start and its shares, rounded so that they can be compared."""
        starts = [-math.inf, *(float(start.values[0]) for start in self.phase_starts)]
        shares = ({n: round(s, 12) for n, s in phase.shares.items()} for phase in self.phases)
        return list(zip(starts, shares, strict=False))

    def _write_split(self) -> Any:
        if len(self.phases) > 1:
            return list(map(write_phase, self.phases))
        return self.phases[0].shares if self.phases else self.split


def _is_same_metric(first: Metric, second: Metric) -> bool:
    """Return whether two metrics differ only in their names and in the spelling of their SQL."""

    def split(metric: Metric) -> tuple[Metric, list[str]]:
        inputs = {n: v for n, v in vars(metric).items() if isinstance(v, MetricInput)}
        blank: dict[str, Any] = {n: replace(each, column="") for n, each in inputs.items()}
        return replace(metric, name="", **blank), [each.column for each in inputs.values()]

    (ours, our_columns), (theirs, their_columns) = split(first), split(second)
    return ours == theirs and is_same_sql(our_columns, their_columns)


def _show_split(design: Design) -> str:
    return "; ".join(map(write_phase, design.phases)) or str(design.split or "an even split")


def _list_columns(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
