"""`check_model`, which runs the laws on a model with given or invented events."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError, unknown_name
from streambayes.models.core.batches import present_rows, require_valid, to_columns, valid_rows
from streambayes.models.core.inputs import Input
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode
from streambayes.testing.laws import LAWS, LawViolation, Trial

_EVENTS = 16


@float64_mode
def check_model(
    prior: Model,
    events: Any = None,
    *,
    laws: Iterable[str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> tuple[str, ...]:
    """Check a model against every law that applies to it.

    Args:
        prior: The model, before any event.
        events: A batch, as for `update`. By default, small numbers from each input's support.
        laws: The names of the laws to check, each of which must then apply. By default, all that
            apply.
        tolerance: The relative error allowed. By default, the model's own.
        seed: The seed of the invented events, the splits and the draws.

    Returns:
        The names of the laws that were checked.

    Raises:
        AssertionError: Some laws are broken. The message names each.

    Example:
        >>> import streambayes as sb
        >>> check_model(sb.GammaExponential())
        ('count', 'empty', 'split', 'order', 'merge', 'decay')
    """
    columns = _invent_events(prior, seed) if events is None else _check_events(prior, events)
    trial = Trial(prior, columns, prior.tolerance if tolerance is None else tolerance, seed)
    by_name = {law.name: law for law in LAWS}
    names = [law.name for law in LAWS if law.applies(trial)] if laws is None else list(laws)
    failures = []
    for name in names:
        if name not in by_name:
            raise unknown_name("law", name, by_name)
        law = by_name[name]
        if not law.applies(trial):
            needs = (*law.needs, *["a proper prior"] * law.needs_evidence)
            raise UsageError(f"The {name} law needs {' and '.join(needs)}.")
        try:
            law.check(trial)
        except LawViolation as violation:
            model = type(prior).__name__
            failures.append(f"{model} breaks the {name} law ({law.statement}): {violation}.")
    if failures:
        raise AssertionError("\n".join(failures))
    return tuple(names)


def _check_events(prior: Model, events: Any) -> tuple[Numbers, ...]:
    """Convert a caller's events to valid columns, without the missing rows."""
    columns = to_columns(prior, events, {})
    require_valid(prior, columns)
    kept = present_rows(columns)
    if kept.sum() < 2:
        raise UsageError("events must hold at least two events that are not missing.")
    return tuple(column[kept] for column in columns)


def _invent_events(prior: Model, seed: int) -> tuple[Numbers, ...]:
    """Draw small numbers from each input's support that keep the model's rules."""
    random = np.random.default_rng(seed)

    def near_zero(spec: Input) -> Numbers:
        support = spec.support
        centre = min(max(0, support.low), support.high)
        low, high = max(support.low, centre - 3), min(support.high, centre + 9)
        values = random.uniform(low, high, (100 * _EVENTS, *spec.shape))
        return values.round() if support.whole else values

    columns = [near_zero(spec) for spec in prior.inputs]
    rows = np.flatnonzero(valid_rows(prior, columns))[:_EVENTS]
    if len(rows) < _EVENTS:
        raise UsageError(f"Few small numbers satisfy the rules of {prior.name}. Pass events.")
    events = [column[rows] for column in columns]
    if prior.takes_time and not prior.can("combine"):
        events[-1].sort()
    return tuple(events)
