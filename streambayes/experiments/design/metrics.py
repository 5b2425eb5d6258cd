"""Parses `--metric` and the options that qualify a metric."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.io.columns.names import find_column, split_list

MetricNames = str | Sequence[str] | None
"""A list, or one text with commas. The same goes for each entry of a list."""
Aggregation = Literal["sum", "any", "first", "by type"]
"""How the rows of one unit make one value. `by type` is `any` for booleans, and otherwise `sum`."""

_SUFFIX = r"(?::(?:any|sum))?"
_RATIO_SIDE = rf"""\s*((?:[^\W\d][\w. ]*|"[^"]+"|\((?:[^()]|\([^()]*\))*\)){_SUFFIX})\s*"""
"""A name, a quoted name, or SQL in brackets."""


@dataclass(frozen=True)
class MetricInput:
    """A column or an expression that a metric reads, and how a unit's rows of it combine."""

    column: str
    aggregation: Aggregation


@dataclass(frozen=True)
class Metric:
    """One quantity on which the variants are compared."""

    name: str
    value: MetricInput
    denominator: MetricInput | None = None
    covariate: MetricInput | None = None
    variance: MetricInput | None = None
    sign: int = 1
    """−1 where lower is better."""
    is_guardrail: bool = False
    prior: LiftPrior | None = None

    @property
    def inputs(self) -> list[MetricInput]:
        """The numbers that it reads from a row, with the value first."""
        return [i for i in (self.value, self.denominator, self.covariate, self.variance) if i]


def split_names(names: MetricNames) -> list[str]:
    """Split an option into its entries, at commas that are not inside brackets or quotes."""
    texts = [names] if isinstance(names, str) else names or ()
    return [name for text in texts for name in split_list(str(text))]


def parse_metric(text: str) -> Metric:
    """Parse one metric. Division by a plain number is SQL, and not a ratio.

    >>> parse_metric("revenue:any").value
    MetricInput(column='revenue', aggregation='any')
    >>> parse_metric("clicks / views").denominator, parse_metric("cents / 100").denominator
    (MetricInput(column='views', aggregation='sum'), None)
    """
    if sides := re.fullmatch(f"{_RATIO_SIDE}/{_RATIO_SIDE}", text):
        return Metric(text, _parse_input(sides[1], "sum"), _parse_input(sides[2], "sum"))
    return Metric(text, _parse_input(text, "by type"))


def build_metrics(
    *,
    metric: list[str],
    guardrail: list[str],
    lower_is_better: list[str],
    covariate: list[str],
    variance: list[str],
    priors: LiftPrior | Mapping[str, LiftPrior] | None,
) -> tuple[Metric, ...]:
    """Build the metrics, and then the guardrails, from the options that describe them."""
    if not metric:
        raise UsageError("Name what to compare with --metric: a column, or a SQL expression.")
    names = metric + guardrail
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"The metric {twice[0]!r} is named twice. Give each once.")
    metrics = list(map(parse_metric, names))
    falling = [_find_metric(name, metrics) for name in lower_is_better]
    covariates = dict(_parse_covariate(text, names) for text in covariate)
    if len(covariates) < len(covariate):
        raise UsageError("A metric takes one covariate. Give each as METRIC=COLUMN.")
    if variance and len(variance) != len(names):
        raise UsageError(
            f"--variance names {len(variance)} columns, but it takes one for each of "
            f"{', '.join(names)}, in that order."
        )
    priors = dict.fromkeys(names, priors) if isinstance(priors, LiftPrior) else priors or {}
    if priors and priors.keys().isdisjoint(names):
        raise UsageError(
            f"The prior on lift is for {', '.join(priors)}, but the metrics are "
            f"{', '.join(names)}. Learn it for these, or give it as mean=0,sd=0.05."
        )
    return tuple(
        replace(
            each,
            covariate=covariates.get(each.name, covariates.get(None)),
            variance=MetricInput(variance[place], "sum") if variance else None,
            sign=-1 if place in falling else 1,
            is_guardrail=place >= len(metric),
            prior=priors.get(each.name),
        )
        for place, each in enumerate(metrics)
    )


def _parse_input(text: str, aggregation: Aggregation) -> MetricInput:
    if suffixed := re.fullmatch(r"(.*[^:]):(any|sum)", text.strip(), re.DOTALL):
        text, aggregation = suffixed[1], "any" if suffixed[2] == "any" else "sum"
    quoted = re.fullmatch(r'"([^"]+)"', text.strip())
    return MetricInput(quoted[1] if quoted else text.strip(), aggregation)


def _parse_covariate(text: str, names: Sequence[str]) -> tuple[str | None, MetricInput]:
    """Parse `[METRIC=]EXPR`. The metric is None if the covariate is for all of them."""
    before, equals, after = text.partition("=")
    metric = find_column(before, names) if equals else None
    column = _parse_input(text if metric is None else after, "first").column
    return metric, MetricInput(column, "first")


def _find_metric(name: str, metrics: Sequence[Metric]) -> int:
    """Find a metric's place by its name, or else by its column."""
    for spellings in ([m.name for m in metrics], [m.value.column for m in metrics]):
        if (found := find_column(name, spellings)) is not None:
            return spellings.index(found)
    raise unknown_name("metric", name, [metric.name for metric in metrics])
