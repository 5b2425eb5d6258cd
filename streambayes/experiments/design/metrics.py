"""Parses `--metric` and the options that qualify a metric."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.io.columns.names import find_column, split_list
from streambayes.spelling import opt

MetricNames = str | Sequence[str] | Mapping[str, Any] | None
"""A list, or one text with commas, as each entry may have too. A mapping stands for NAME=VALUE."""
Aggregation = Literal["sum", "any", "mean", "count", "first", "by type"]
"""How the rows of one unit make one value. `by type` is `any` for booleans, and otherwise `sum`."""
Role = Literal["goal", "secondary", "guardrail"]

_SUFFIXES: dict[str, Aggregation] = {"any": "any", "sum": "sum", "mean": "mean"}
_RATIO_SIDE = r"""\s*((?:[^\W\d][\w. ]*|"[^"]+"|\((?:[^()]|\([^()]*\))*\))(?::any|:sum)?)\s*"""
"""A name, a quoted name, or SQL in brackets."""
_PERCENTILE = r"[pP](\d+(?:\.\d+)?)"
_NAMED = r"""(.*\S)\s+AS\s+(?:"([^"]+)"|([^\W\d]\w*))\s*"""


@dataclass(frozen=True)
class MetricInput:
    """A column or an expression that a metric reads, and how a unit's rows of it combine."""

    column: str
    aggregation: Aggregation
    is_before: bool = False
    """Whether it takes the events of `before`, ahead of the unit's first exposure."""


class Cap(NamedTuple):
    """The most that one unit counts for: a number, or a quantile of the experiment's units."""

    value: float = math.inf
    quantile: float | None = None


@dataclass(frozen=True)
class Metric:
    """One quantity on which the variants are compared."""

    name: str
    value: MetricInput
    denominator: MetricInput | None = None
    covariate: MetricInput | None = None
    covariate_denominator: MetricInput | None = None
    variance: MetricInput | None = None
    quantile: float | None = None
    """Which quantile of all events it is, if it is no mean. `value` then counts the events."""
    cap: Cap | None = None
    sign: int = 1
    """−1 where lower is better."""
    role: Role = "goal"
    prior: LiftPrior | None = None

    @cached_property
    def terms(self) -> list[MetricInput]:
        """The numbers of one unit whose means and covariances are kept, with the value first."""
        terms = self.value, self.denominator, self.covariate, self.covariate_denominator
        return [term for term in terms if term]

    @cached_property
    def inputs(self) -> list[MetricInput]:
        """The numbers that it reads from a row: the terms, each mean followed by its count."""
        inputs = []
        for term in self.terms:
            inputs += [term, *[replace(term, aggregation="count")] * (term.aggregation == "mean")]
        return inputs + ([self.variance] if self.variance else [])


def split_names(names: MetricNames) -> list[str]:
    """Split an option into its entries, at commas that are not inside brackets or quotes."""
    if isinstance(names, Mapping):
        return [f"{name}={value}" for name, value in names.items()]
    texts = [names] if isinstance(names, str) else names or ()
    return [name for text in texts for name in split_list(str(text))]


def parse_metric(text: str) -> Metric:
    """Parse one metric. Division by a plain number is SQL, and not a ratio.

    >>> parse_metric("revenue:any").value.aggregation, parse_metric("ms:p99.5").quantile
    ('any', 0.995)
    >>> metric = parse_metric("clicks / views AS ctr")
    >>> metric.name, metric.denominator.column, parse_metric("cents / 100").denominator
    ('ctr', 'views', None)
    """
    name = text
    if named := re.fullmatch(_NAMED, text, re.DOTALL | re.IGNORECASE):
        text, name = named[1], named[2] or named[3]
    if sides := _split_ratio(text):
        return Metric(name, _parse_input(sides[0], "sum"), _parse_input(sides[1], "sum"))
    if found := re.fullmatch(rf"(.*[^:]):{_PERCENTILE}", text.strip(), re.DOTALL):
        return Metric(name, _parse_input(found[1], "count"), quantile=_to_share(found[2], text))
    return Metric(name, _parse_input(text, "by type"))


def build_metrics(
    *,
    metric: list[str],
    secondary: list[str],
    guardrail: list[str],
    lower_is_better: list[str],
    covariate: list[str],
    cap: list[str],
    variance: list[str],
    priors: LiftPrior | Mapping[str, LiftPrior] | None,
    has_before: bool,
) -> tuple[Metric, ...]:
    """Build the goals, the secondary metrics and the guardrails, in that order."""
    if not metric:
        raise UsageError(f"Name what to compare with {opt.metric}: a column, or a SQL expression.")
    roles: dict[Role, list[str]] = {"goal": metric, "secondary": secondary, "guardrail": guardrail}
    metrics = [replace(parse_metric(t), role=role) for role, texts in roles.items() for t in texts]
    names = [each.name for each in metrics]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"The metric {twice[0]!r} is named twice. Give each once.")
    falling = [_find_metric(name, metrics) for name in lower_is_better]
    covariates = dict(_split_covariate(text, names) for text in covariate)
    if len(covariates) < len(covariate):
        raise UsageError("A metric takes one covariate. Give each as METRIC=COLUMN.")
    caps = _parse_caps(cap, metrics)
    if variance and len(variance) != len(names):
        raise UsageError(
            f"{opt.variance} names {len(variance)} columns, but it takes one for each of "
            f"{', '.join(names)}, in that order."
        )
    priors = dict.fromkeys(names, priors) if isinstance(priors, LiftPrior) else priors or {}
    if priors and priors.keys().isdisjoint(names):
        raise UsageError(
            f"The prior on lift is for {', '.join(priors)}, but the metrics are "
            f"{', '.join(names)}. Learn it for these, or give it as mean=0,sd=0.05."
        )
    if lone := [each.name for each in metrics if each.quantile and each.name in covariates]:
        raise UsageError(f"{lone[0]} is a quantile, which takes no {opt.covariate}.")
    return tuple(
        replace(
            _add_covariate(each, covariates.get(each.name, covariates.get(None)), has_before),
            cap=caps.get(place),
            variance=MetricInput(variance[place], "sum") if variance else None,
            sign=-1 if place in falling or _guards_upper_tail(each) else 1,
            prior=priors.get(each.name),
        )
        for place, each in enumerate(metrics)
    )


def bracket_quotients(covariates: Iterable[str], metrics: Sequence[str]) -> list[str]:
    """Write each covariate `a/b` of a ratio as `(a/b)`, which is a quotient within each row.

    >>> bracket_quotients(["x/n=a/b", "y=a/b"], ["x/n", "y"])
    ['x/n=(a/b)', 'y=a/b']
    """
    ratios, written = [metric for metric in metrics if _split_ratio(metric)], []
    for text in covariates:
        name, value = _split_covariate(text, metrics)
        is_ratio = _split_ratio(value) and (name in ratios if name else ratios)
        written.append(f"{text.removesuffix(value)}({value})" if is_ratio else text)
    return written


def _guards_upper_tail(metric: Metric) -> bool:
    """Whether it is a guardrail such as `latency:p90`, which keeps a tail from rising."""
    return metric.role == "guardrail" and (metric.quantile or 0) > 0.5


def _split_ratio(text: str) -> tuple[str, str] | None:
    sides = re.fullmatch(f"{_RATIO_SIDE}/{_RATIO_SIDE}", text)
    return (sides[1], sides[2]) if sides else None


def _parse_input(text: str, aggregation: Aggregation) -> MetricInput:
    if suffixed := re.fullmatch(rf"(.*[^:]):({'|'.join(_SUFFIXES)})", text.strip(), re.DOTALL):
        text, aggregation = suffixed[1], _SUFFIXES[suffixed[2]]
    quoted = re.fullmatch(r'"([^"]+)"', text.strip())
    return MetricInput(quoted[1] if quoted else text.strip(), aggregation)


def _to_share(percent: str, text: str) -> float:
    if not 0 < float(percent) < 100:
        raise UsageError(f"{text!r} needs a percentile above 0 and below 100, such as p99.9.")
    return round(float(percent) / 100, 15)


def _split_covariate(text: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Split `[METRIC=]EXPR`. The metric is None if the covariate is for all of them."""
    before, equals, after = text.partition("=")
    metric = find_column(before, names) if equals else None
    return metric, text if metric is None else after


def _add_covariate(metric: Metric, text: str | None, has_before: bool) -> Metric:
    """Give a metric the covariate that is named, or else its own value before the exposure."""
    if metric.quantile:
        return metric
    if text is not None:
        sides = (metric.denominator and _split_ratio(text)) or [text]
        terms = [MetricInput(_parse_input(side, "first").column, "first") for side in sides]
    else:
        terms = [replace(term, is_before=True) for term in metric.terms if has_before]
    covariate, denominator, *_ = *terms, None, None
    return replace(metric, covariate=covariate, covariate_denominator=denominator)


def _parse_caps(texts: Sequence[str], metrics: Sequence[Metric]) -> dict[int, Cap]:
    """Parse each `METRIC=250` or `METRIC=p99.9`, by the metric's place."""
    caps = {}
    for text in texts:
        name, _, limit = map(str.strip, text.rpartition("="))
        percentile = re.fullmatch(_PERCENTILE, limit)
        if not (name and (percentile or re.fullmatch(r"0*[1-9]\d*(\.\d*)?|0*\.0*[1-9]\d*", limit))):
            raise UsageError(
                f"{opt.cap} is {text!r}, but it takes a metric and either a number above 0 or a "
                "percentile, as in revenue=250 or revenue=p99.9."
            )
        place = _find_metric(name, metrics)
        if place in caps or metrics[place].quantile:
            raise UsageError(
                f"{name} cannot take {opt.cap}: it is a quantile, or has a cap already."
            )
        share = _to_share(percentile[1], text) if percentile else None
        caps[place] = Cap(quantile=share) if share else Cap(float(limit))
    return caps


def _find_metric(name: str, metrics: Sequence[Metric]) -> int:
    """Find a metric's place by its name, or else by its column."""
    for spellings in ([m.name for m in metrics], [m.value.column for m in metrics]):
        if (found := find_column(name, spellings)) is not None:
            return spellings.index(found)
    raise unknown_name("metric", name, [metric.name for metric in metrics])
