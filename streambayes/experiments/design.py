"""What was said of the experiments, checked before any row is read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from streambayes.engine.timing import Span, Timing
from streambayes.engine.windows import Windows
from streambayes.errors import UsageError, flag, unknown_name
from streambayes.experiments.lift_prior import LiftPrior
from streambayes.experiments.metrics import Metric, Names, listed, metrics_of
from streambayes.experiments.split import Split, label_of, shares_of
from streambayes.io.durations import duration
from streambayes.io.numerals import Floats

_WHAT_A_ROW_IS = (
    "Say what a row is, since what was randomised is the unit, and counting one user's rows as "
    "independent makes false winners. Give one of: --unit COL, if a unit such as a user can have "
    "many rows; --row-per-unit, if each has exactly one; --trials COL, if a row counts the "
    "conversions of many; or --count COL with --variance COL, if it holds the mean of many."
)
_MAY_CHANGE = ("level", "weights", "timezone", "time_format", "max_ahead", "every", "live")
_MAY_BE_ADDED = ("incremental",)
"""It only confirms how a stored state was summed."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """The options of `streambayes ab`, by the same names."""

    variant: str
    control: Any
    metric: Names
    experiment: str | Sequence[str] | None = None
    by: str | Sequence[str] | None = None
    where: str | None = None
    unit: str | None = None
    row_per_unit: bool = False
    missing: str | None = None
    trials: str | None = None
    count: str | None = None
    variance: Names = None
    cumulative: bool = False
    incremental: bool = False
    guardrail: Names = None
    lower_is_better: Names = None
    covariate: Names = None
    split: Split = None
    alpha: float = 0.05
    fdr: bool = False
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

    def __post_init__(self) -> None:
        if sum(map(bool, (self.unit, self.row_per_unit, self.trials, self.count))) != 1:
            raise UsageError(_WHAT_A_ROW_IS)
        for name in ("alpha", "level", "margin", "guardrail_margin"):
            if (value := getattr(self, name)) is not None and not 0 < value < 1:
                raise UsageError(
                    f"{flag(name)} is {value:g}, but it takes a fraction between 0 "
                    "and 1, such as 0.05 for 5%."
                )
        if self.missing not in (None, "zero", "skip"):
            raise UsageError(f"--missing is {self.missing!r}, but it takes zero or skip.")
        if self.shares and self.control_label not in self.shares:
            raise UsageError(
                f"In --split: {unknown_name('control', self.control_label, self.shares)} "
                "Name each variant before its share, as in old=90,new=10. The control needs one."
            )
        columns = [name.strip().casefold() for name in (*self.keys, self.variant)]
        if len(set(columns)) < len(columns):
            raise UsageError("--experiment, --by and --variant must name different columns.")
        for clashes, why in self._clashes():
            if clashes:
                raise UsageError(why)
        _ = self.timing, self.period

    def _clashes(self) -> list[tuple[object, str]]:
        needs_units = any(
            m.denominator or m.covariate or m.value.rule == "any" for m in self.metrics
        )
        return [
            (bool(self.count) != bool(self.variance), "--count and --variance go together."),
            (self.cumulative and not self.summary, "--cumulative is for --trials or --count."),
            (self.incremental and not self.summary, "--incremental is for --trials or --count."),
            (self.cumulative and self.incremental, "Give --cumulative or --incremental, not both."),
            (
                self.summary and needs_units,
                "Ratios, covariates and :any need each unit's values: --unit or --row-per-unit.",
            ),
            (
                self.missing == "skip" and self.unit,
                "With --unit a missing number adds 0, so --missing skip cannot apply. For the "
                "mean over the rows that have one, give a ratio: --metric 'x/(x IS NOT NULL)'.",
            ),
            (
                self.missing == "zero" and self.count,
                "A summary's blank mean cannot be taken for 0.",
            ),
            (self.guardrail_margin and not self.guardrail, "--guardrail-margin needs --guardrail."),
        ]

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        lists = self.metric, self.guardrail, self.lower_is_better, self.covariate, self.variance
        return metrics_of(*lists, _priors(self.lift_prior))

    @property
    def summary(self) -> str | None:
        """The column that counts a row's units, if a row is a summary."""
        return self.trials or self.count

    @property
    def experiment_keys(self) -> list[str]:
        return _columns(self.experiment)

    @property
    def keys(self) -> list[str]:
        """The columns that tell one group of variants from another."""
        return self.experiment_keys + _columns(self.by)

    @property
    def control_label(self) -> str:
        return label_of(self.control)

    @cached_property
    def shares(self) -> dict[str, float]:
        """Empty unless the split names the variants."""
        return shares_of(self.split)

    @property
    def labels(self) -> list[str]:
        """The variants that every experiment has, the control first."""
        return list(dict.fromkeys([self.control_label, *self.shares]))

    def variant_named(self, text: str) -> str:
        """A split says which variants there are, so it forgives letter case where that is clear."""
        text = text.strip()
        alike = [name for name in self.shares if name.casefold() == text.casefold()]
        return alike[0] if len(alike) == 1 else text

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the rows is real, so that a verdict once reached stays."""
        return self.live or self.time is not None or self.every is not None

    @cached_property
    def timing(self) -> Timing:
        has_period = self.every is not None and not str(self.every).isdecimal()
        if has_period and self.time is None:
            raise UsageError(f"--every is {self.every}, which needs --time. Or give it in rows.")
        return Timing.of(self.time, self.timezone, self.time_format, None, max_ahead=self.max_ahead)

    @cached_property
    def period(self) -> tuple[int | None, float | None]:
        """`every` as rows, or else as seconds of event time."""
        if self.every is None:
            return None, None
        span = duration("--every", self.every)
        if not span.value or not (span.has_unit or span.value.is_integer()):
            raise UsageError(f"--every is {self.every}, but it takes rows, or a time such as 1d.")
        return (None, span.value) if span.has_unit else (int(span.value), None)

    def period_numbers(self, times: Floats) -> Floats:
        """Which period of `every` each time is in. Periods are aligned as windows are."""
        periods = Windows.of(self.period[1] or 1, None).in_zone(self.timing.options.zone)
        numbers, known = times.copy(), ~np.isnan(times)
        even, length = periods.on_even_scale(times[known])
        numbers[known] = even // float(length)
        return numbers

    def arguments(self) -> dict[str, Any]:
        """Those that differ from their defaults, as JSON, each in one spelling."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("metric", "guardrail", "lower_is_better", "covariate", "variance"):
            given[name] = listed(given[name]) or None
        given |= {name: _columns(given[name]) or None for name in ("experiment", "by")}
        for name in ("max_ahead", "every"):
            if isinstance(given[name], timedelta):
                given[name] = f"{given[name].total_seconds()}s"
        given["control"] = self.control_label
        given["split"] = self.shares or ("any" if self.split == "any" else None)
        given["lift_prior"] = {m.name: asdict(m.prior) for m in self.metrics if m.prior} or None
        return {f.name: given[f.name] for f in fields(self) if given[f.name] != f.default}

    def identity(self) -> dict[str, Any]:
        """The arguments that a stored state depends on."""
        free = (*_MAY_CHANGE, *_MAY_BE_ADDED)
        kept = {name: value for name, value in self.arguments().items() if name not in free}
        if self.shares:
            kept["split"] = list(map(list, self.shares.items()))
        if "lift_prior" in kept:
            kept["lift_prior"] = json.dumps(kept["lift_prior"])
        by_size = self.cumulative and not self.is_ordered
        return kept | ({"cumulative": "true (with rows in no order)"} if by_size else {})


def _columns(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _priors(given: LiftPrior | Mapping[str, Any] | None) -> LiftPrior | dict[str, LiftPrior] | None:
    """A mapping is either one prior's parameters, or a prior for each metric."""
    if not isinstance(given, Mapping):
        return given
    try:
        if all(isinstance(value, Mapping | LiftPrior) for value in given.values()):
            return {n: p if isinstance(p, LiftPrior) else LiftPrior(**p) for n, p in given.items()}
        return LiftPrior(**given)
    except TypeError:
        raise UsageError("--lift-prior takes an sd and a mean, as in mean=0,sd=0.05.") from None
