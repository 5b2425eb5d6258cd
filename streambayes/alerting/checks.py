"""Fits rules to the models that they watch, and refuses those that could never fire."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from streambayes.alerting.findings import DECISION_KEY
from streambayes.alerting.rules import Patterns, Rule
from streambayes.alerting.thresholds import list_parameters
from streambayes.engine import Engine
from streambayes.engine.results.view import EngineView
from streambayes.engine.spec import ModelSpec
from streambayes.errors import UsageError, unknown_name
from streambayes.io.columns.names import require_column
from streambayes.io.columns.times.durations import Duration

_BRIEF_ALERT = Duration(300.0, has_unit=True)
"""How long an alert goes on firing after a change point or an incident, which may last no time."""


def check_rules(rules: Sequence[Rule], models: Mapping[str, object]) -> list[Rule]:
    """Return the rules with their defaults filled in, or raise UsageError. Nothing is changed.

    `models` has each model's operator by its name, in the order of their numbers.
    """
    checked, views = [], dict[str, EngineView]()
    for rule in rules:
        try:
            rule = replace(rule, model=(name := _find_model(rule, models)))
            if not isinstance(engine := models[name], Engine):
                checked.append(_check_decision(rule))
                continue
            if name not in views:
                views[name] = engine.freeze()
            checked.append(_check_engine_rule(rule, views[name]))
        except UsageError as error:
            raise UsageError(f"The rule {rule.name!r}: {error}") from None
    return checked


def key_lifetime(spec: ModelSpec) -> float:
    """Return the time for which an idle key is sure to be remembered."""
    if (windows := spec.time.windows) is None:
        return spec.time["expire"] or math.inf
    if spec.keep_windows:
        return spec.keep_windows * float(windows.pane * windows.stride)
    return math.inf if (lateness := spec.time["lateness"]) is None else lateness


def _find_model(rule: Rule, models: Mapping[str, object]) -> str:
    """Return the name of the rule's model. By default it is the first that suits the rule."""
    names = list(models)
    if rule.model is None:
        return next((name for name in names if _suits(rule, models[name])), names[0])
    by_number = {str(number): name for number, name in enumerate(names)}
    if rule.model not in models and rule.model not in by_number:
        raise unknown_name("model", rule.model, dict.fromkeys([*names, *by_number]))
    return rule.model if rule.model in models else by_number[rule.model]


def _suits(rule: Rule, operator: object) -> bool:
    if not isinstance(operator, Engine):
        return rule.kind == "decision"
    if rule.changepoint:
        return operator.prior.can("change")
    return operator.pipeline.alerts is not None if rule.incident else rule.kind != "decision"


def _check_decision(rule: Rule) -> Rule:
    if rule.kind != "decision":
        raise UsageError(f"model {rule.model} has experiments, so only decision applies to it.")
    _require_units(rule, may_be_plain=False)
    return _with_key_columns(rule, DECISION_KEY)


def _check_engine_rule(rule: Rule, view: EngineView) -> Rule:
    spec, model = view.spec, f"model {rule.model}"
    if rule.decision:
        raise UsageError(f"decision is for a table of [[experiments]], which {model} is not.")
    if rule.changepoint and not spec.prior.can("change"):
        raise UsageError(f'{model} finds no change points. Watch one with model = "changepoint".')
    if rule.incident and view.alerts is None:
        raise UsageError(f"{model} has no incidents. Give it a rate, as in alert = 0.001.")
    may_be_plain = bool(spec.time.column) and not (spec.time.needs_dates or view.clock.dated)
    _require_units(rule, may_be_plain=may_be_plain)
    if rule.silent and rule.silent.value >= key_lifetime(spec):
        raise UsageError(
            f"{model} may forget an idle key before it has been silent for so long. Shorten "
            "silent, or watch a model without expire or window."
        )
    if rule.bound is not None:
        rule = replace(rule, parameter=_find_parameter(rule, view))
    if rule.keep_firing_for is None:
        if rule.changepoint or rule.incident:
            rule = replace(rule, keep_firing_for=_BRIEF_ALERT)
        elif rule.bound is not None and "lateness" in spec.time.spans:
            # The last window is handed over while the next has too few events to tell.
            spans = spec.time.spans
            rule = replace(rule, keep_firing_for=spans.get("slide", spans["window"]))
    return _with_key_columns(rule, view.key_names)


def _require_units(rule: Rule, *, may_be_plain: bool) -> None:
    for name, span in rule.durations.items():
        if not (span.has_unit or may_be_plain):
            raise UsageError(f'{name} is a plain number. Give it a unit, as in "90s" or "10m".')


def _find_parameter(rule: Rule, view: EngineView) -> str:
    if view.state.open_labels is None:
        names = list_parameters(view)
        return require_column(rule.parameter or names[0], names, "parameter")
    # A category that is watched may be one that has not come yet.
    if rule.parameter is None:
        raise UsageError('say which category to watch, as in parameter = "error".')
    return rule.parameter


def _with_key_columns(rule: Rule, names: Sequence[str]) -> Rule:
    def spell(patterns: Patterns) -> Patterns:
        return {require_column(name, names, "key column"): v for name, v in patterns.items()}

    return replace(rule, keys=spell(rule.keys), except_=spell(rule.except_))
