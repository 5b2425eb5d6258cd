"""From the options that name metrics to what is measured."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.lift_prior import LiftPrior
from streambayes.io.names import find, split_list

Names = str | Sequence[str] | None
"""A list, or one text with commas. The same goes for each entry of a list."""
Rule = Literal["sum", "any", "first", "by type"]

_SUFFIX = r"(?::(?:any|sum))?"
_SIDE = rf"""\s*((?:[^\W\d][\w. ]*|"[^"]+"|\((?:[^()]|\([^()]*\))*\)){_SUFFIX})\s*"""


@dataclass(frozen=True)
class Part:
    """A column or an expression, and how the rows of one unit make one value of it."""

    column: str
    rule: Rule


@dataclass(frozen=True)
class Metric:
    name: str
    value: Part
    denominator: Part | None = None
    covariate: Part | None = None
    variance: Part | None = None
    sign: int = 1
    """−1 where lower is better."""
    is_guardrail: bool = False
    prior: LiftPrior | None = None

    @property
    def parts(self) -> list[Part]:
        return [p for p in (self.value, self.denominator, self.covariate, self.variance) if p]


def listed(names: Names) -> list[str]:
    given = [names] if isinstance(names, str) else names or ()
    return [part for text in given for part in split_list(str(text))]


def parsed(text: str) -> Metric:
    """
    >>> parsed("revenue:any").value, parsed("clicks / views").denominator
    (Part(column='revenue', rule='any'), Part(column='views', rule='sum'))
    >>> parsed("cents / 100").denominator
    """
    if sides := re.fullmatch(f"{_SIDE}/{_SIDE}", text):
        return Metric(text, _part(sides[1], "sum"), _part(sides[2], "sum"))
    return Metric(text, _part(text, "by type"))


def metrics_of(
    metric: Names,
    guardrail: Names,
    lower_is_better: Names,
    covariate: Names,
    variance: Names,
    priors: LiftPrior | Mapping[str, LiftPrior] | None,
) -> tuple[Metric, ...]:
    """Guardrails come last."""
    found = [parsed(text) for text in listed(metric)]
    if not found:
        raise UsageError("Name what to compare with --metric: a column, or a SQL expression.")
    found += [replace(parsed(text), is_guardrail=True) for text in listed(guardrail)]
    names = [each.name for each in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"The metric {twice[0]!r} is named twice. Give each once.")
    for name in listed(lower_is_better):
        i = _place(name, found)
        found[i] = replace(found[i], sign=-1)
    owners = [_owner(text, names) for text in listed(covariate)]
    if len(set(owners)) < len(owners):
        raise UsageError("A metric takes one covariate. Give each as METRIC=COLUMN.")
    for text in sorted(listed(covariate), key=lambda text: _owner(text, names) is not None):
        owner = _owner(text, names)
        part = _part(text if owner is None else text.partition("=")[2], "first")
        for i in range(len(found)) if owner is None else [names.index(owner)]:
            found[i] = replace(found[i], covariate=replace(part, rule="first"))
    if columns := listed(variance):
        if len(columns) != len(found):
            raise UsageError(
                f"--variance names {len(columns)} columns, but it takes one for each of "
                f"{', '.join(names)}, in that order."
            )
        found = [replace(m, variance=Part(c, "sum")) for m, c in zip(found, columns, strict=True)]
    by_name = dict.fromkeys(names, priors) if isinstance(priors, LiftPrior) else priors or {}
    if by_name and by_name.keys().isdisjoint(names):
        raise UsageError(
            f"The prior on lift is for {', '.join(by_name)}, but the metrics are "
            f"{', '.join(names)}. Learn it for these, or give it as mean=0,sd=0.05."
        )
    return tuple(replace(each, prior=by_name.get(each.name)) for each in found)


def _part(text: str, rule: Rule) -> Part:
    if suffixed := re.fullmatch(r"(.*[^:]):(any|sum)", text.strip(), re.DOTALL):
        text, rule = suffixed[1], "any" if suffixed[2] == "any" else "sum"
    quoted = re.fullmatch(r'"([^"]+)"', text.strip())
    return Part(quoted[1] if quoted else text.strip(), rule)


def _place(name: str, metrics: Sequence[Metric]) -> int:
    for spellings in ([m.name for m in metrics], [m.value.column for m in metrics]):
        if (found := find(name, spellings)) is not None:
            return spellings.index(found)
    raise unknown_name("metric", name, [metric.name for metric in metrics])


def _owner(covariate: str, names: Sequence[str]) -> str | None:
    before, equals, _ = covariate.partition("=")
    return find(before, names) if equals else None
