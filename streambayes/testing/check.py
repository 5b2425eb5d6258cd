"""Running the laws on a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError, unknown_name
from streambayes.models.batches import columns_of, present, refuse_invalid, valid
from streambayes.models.inputs import Input
from streambayes.models.model import Model
from streambayes.precision import require_float64
from streambayes.testing.laws import LAWS
from streambayes.testing.trial import Breach, Trial

_EVENTS = 16


def check_model(
    prior: Model,
    events: Any = None,
    *,
    laws: Iterable[str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> tuple[str, ...]:
    """Hold a model to every law that applies to it, and return the names of those laws.

    Raises `AssertionError` naming each law that is broken. `events` is a batch as for `update`;
    without it, small numbers from each input's support are used. `laws` picks laws by name, and
    each must then apply. `tolerance` is relative, and by default the model's own.

    >>> import streambayes as sb
    >>> check_model(sb.GammaExponential())
    ('count', 'empty', 'split', 'order', 'merge', 'decay')
    """
    require_float64()
    columns = _invented(prior, seed) if events is None else _given(prior, events)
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
        except Breach as breach:
            failures.append(f"the {name} law ({law.statement}): {breach}.")
    if failures:
        raise AssertionError(
            "\n".join(f"{type(prior).__name__} breaks {what}" for what in failures)
        )
    return tuple(names)


def _given(prior: Model, events: Any) -> tuple[Numbers, ...]:
    columns = columns_of(prior, events, {})
    refuse_invalid(prior, columns)
    kept = present(columns)
    if kept.sum() < 2:
        raise UsageError("events must hold at least two events that are not missing.")
    return tuple(column[kept] for column in columns)


def _invented(prior: Model, seed: int) -> tuple[Numbers, ...]:
    random = np.random.default_rng(seed)

    def near_zero(part: Input) -> Numbers:
        support = part.support
        centre = min(max(0, support.low), support.high)
        low, high = max(support.low, centre - 3), min(support.high, centre + 9)
        values = random.uniform(low, high, (100 * _EVENTS, *part.shape))
        return values.round() if support.whole else values

    columns = [near_zero(part) for part in prior.inputs]
    rows = np.flatnonzero(valid(prior, columns))[:_EVENTS]
    if len(rows) < _EVENTS:
        raise UsageError(f"Few small numbers satisfy the rules of {prior.name}. Pass events.")
    events = [column[rows] for column in columns]
    if prior.inputs[-1].name == "time" and not prior.can("combine"):
        events[-1].sort()
    return tuple(events)
