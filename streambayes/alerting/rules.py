"""A rule, and how it is read from a table of `[[alerts]]`."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from streambayes.alerting.webhooks import Webhook
from streambayes.errors import UsageError, unknown_name
from streambayes.io.columns.times.durations import Duration, parse_duration

KINDS = ("above", "below", "silent", "changepoint", "incident", "decision")
DECISIONS = ("ship", "harmful", "reject", "inconclusive", "invalid")
OWN_LABELS = ("alertname", "model", "overflow")
"""The labels that the server sets itself."""
MAX_LIMIT = 10_000

Patterns = Mapping[str, Sequence[str]]
"""Values by key column, in which * stands for any text."""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One table of `[[alerts]]`. It sets exactly one of `KINDS`.

    docs/reference/alerts.md has each field.
    """

    name: str
    model: str | None = None
    """A name or a number. `check_rules` makes it the name, and fills in `parameter`."""
    parameter: str | None = None
    above: float | None = None
    below: float | None = None
    silent: Duration | None = None
    changepoint: bool | None = None
    incident: bool | None = None
    decision: Sequence[str] | None = None
    probability: float = 0.99
    resolve_probability: float | None = None
    min_events: float = 0
    for_: Duration | None = None
    keep_firing_for: Duration | None = None
    keys: Patterns = field(default_factory=dict)
    except_: Patterns = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    webhook: Sequence[Webhook] = ()
    limit: int = 1000

    @property
    def kind(self) -> str:
        """Which of `KINDS` it is."""
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def bound(self) -> float | None:
        """The value of `above` or `below`."""
        return self.below if self.above is None else self.above

    @property
    def durations(self) -> dict[str, Duration]:
        """Those that are given and are not zero, by their names in the file."""
        spans = {"for": self.for_, "silent": self.silent, "keep-firing-for": self.keep_firing_for}
        return {name: span for name, span in spans.items() if span and span.value}


def parse_rules(tables: Sequence[Mapping[str, Any]]) -> list[Rule]:
    """Return the rules of a file. A key may be in any letter case, with hyphens or underscores.

    >>> (rule,) = parse_rules([{"name": "errors", "above": 0.05, "for": "2m"}])
    >>> rule.kind, rule.probability, rule.for_.value
    ('above', 0.99, 120.0)
    """
    rules: dict[str, Rule] = {}
    for number, table in enumerate(tables, 1):
        try:
            rule = _parse_rule(table)
        except UsageError as error:
            name = table.get("name")
            which = f"The rule {name!r}" if name else f"Table {number} of [[alerts]]"
            raise UsageError(f"{which}: {error}") from None
        if rules.setdefault(rule.name, rule) is not rule:
            raise UsageError(f"Two rules are named {rule.name!r}. Give each a name of its own.")
    return list(rules.values())


def _parse_rule(table: Mapping[str, Any]) -> Rule:
    values: dict[str, Any] = {}
    for spelling, value in table.items():
        key = spelling.casefold().replace("_", "-")
        if key not in _READERS:
            advice = "An option of the server or a model goes above the first [[alerts]]."
            raise UsageError(f"{unknown_name('option', spelling, _READERS)} {advice}")
        if key in values:
            raise UsageError(f"{key} is given twice.")
        values[key] = _READERS[key](key, value)
    if "name" not in values:
        raise UsageError('it needs a name, as in name = "errors".')
    if len(kinds := [kind for kind in KINDS if values.get(kind) is not None]) != 1:
        given = f", but has {' and '.join(kinds)}. Write a rule for each" if kinds else ""
        raise UsageError(f"it needs one of {', '.join(KINDS[:-1])} or {KINDS[-1]}{given}.")
    unused = [] if kinds[0] in ("above", "below") else list(_OF_THRESHOLDS)
    for key in unused + ["for"] * (kinds == ["changepoint"]):
        if key in values:
            raise UsageError(f"{key} does not apply to a rule with {kinds[0]}. Leave it out.")
    names = {"for": "for_", "except": "except_"}
    rule = Rule(**{names.get(key, key.replace("-", "_")): v for key, v in values.items()})
    if (rule.resolve_probability or 0) > rule.probability:
        raise UsageError("resolve-probability is above probability. Make it lower, such as 0.5.")
    if rule.silent and not rule.silent.value:
        raise UsageError('silent is 0. Give the longest pause that is normal, such as "10m".')
    if taken := [name for name in rule.labels if name in OWN_LABELS]:
        raise UsageError(f"the server sets the label {taken[0]} itself. Choose another name.")
    return rule


def _text(key: str, value: Any) -> str:
    if isinstance(value, list | dict) or not str(value).strip():
        raise UsageError(f"{key} is {value!r}, but it takes text.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _number(key: str, value: Any, wanted: str, fits: Callable[[Any], bool]) -> Any:
    if type(value) not in (int, float) or not (abs(value) < 1e308 and fits(value)):
        raise UsageError(f"{key} is {value!r}, but it takes {wanted}, without quotes.")
    return value


def _switch(key: str, value: Any) -> bool | None:
    if not isinstance(value, bool):
        raise UsageError(f"{key} is {value!r}, but it takes true.")
    return value or None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _decisions(key: str, value: Any) -> Sequence[str] | None:
    if isinstance(value, bool):
        return DECISIONS if value else None
    words = [_text(key, each).strip().lower() for each in _as_list(value)]
    for word in sorted(set(words) - set(DECISIONS)):
        raise unknown_name("decision", word, DECISIONS)
    return words or None


def _patterns(key: str, value: Any) -> Patterns:
    if not isinstance(value, dict) or [] in value.values():
        raise UsageError(f'{key} takes values by key column, as in {key} = {{ route = "/api/*" }}.')
    return {
        column: ["" if each == "" else _text(key, each) for each in listed]
        for column, listed in zip(value, map(_as_list, value.values()), strict=True)
    }


def _pairs(key: str, value: Any) -> Mapping[str, str]:
    if not isinstance(value, dict):
        raise UsageError(f'{key} takes a table, as in {key} = {{ team = "web" }}.')
    for name in value:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError(
                f"{key} has the name {name!r}, but Alertmanager takes only letters, digits and "
                "underscores, with no digit first."
            )
    return {name: _text(f"{key}.{name}", each) for name, each in value.items()}


_bound = partial(_number, wanted="a number such as 0.05", fits=math.isfinite)
_probability = partial(_number, wanted="a number between 0 and 1", fits=lambda p: 0 < p < 1)
_OF_THRESHOLDS = ("parameter", "probability", "resolve-probability", "min-events")
_READERS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("name", "model", "parameter"), _text),
    **dict.fromkeys(("above", "below"), _bound),
    **dict.fromkeys(("probability", "resolve-probability"), _probability),
    **dict.fromkeys(("for", "keep-firing-for", "silent"), parse_duration),
    **dict.fromkeys(("changepoint", "incident"), _switch),
    **dict.fromkeys(("keys", "except"), _patterns),
    **dict.fromkeys(("labels", "annotations"), _pairs),
    "decision": _decisions,
    "min-events": partial(_number, wanted="a number such as 20", fits=lambda n: n >= 0),
    "webhook": lambda _, value: list(map(Webhook.parse, _as_list(value))),
    "limit": partial(
        _number,
        wanted=f"a whole number from 1 to {MAX_LIMIT:,}",
        fits=lambda n: isinstance(n, int) and 1 <= n <= MAX_LIMIT,
    ),
}
