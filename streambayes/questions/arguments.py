"""The arguments that questions share: a distribution, or a state and one of its parameters."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError, unknown_name
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode


def resolve_univariate(argument: str, subject: Any, parameter: str | None) -> Univariate:
    """Return `subject` itself, or the marginal of a state's `parameter`. States may be a batch."""
    if isinstance(subject, Model):
        return select_marginal(subject, parameter)
    if not isinstance(subject, Univariate):
        raise UsageError(
            f"{argument} is a {type(subject).__name__}, but must be a state or the distribution "
            "of one number."
        )
    if parameter is not None:
        raise UsageError(f"parameter picks from a state, but {argument} is a distribution already.")
    return subject


def require_level(level: float) -> None:
    """Refuse a level that is not one number between 0 and 1."""
    if np.ndim(level) or not 0 < level < 1:
        raise UsageError(f"level is {level}, but must lie between 0 and 1, as 0.95 does.")


def map_states(ask: Callable[[Model], Any], state: Model) -> Any:
    """Apply `ask` to a state, or to each state in a batch such as `vmap` makes."""
    for _ in np.shape(state.summary.count):
        ask = jax.vmap(ask)
    return ask(state)


@float64_mode
def select_marginal(state: Model, parameter: str | None) -> Univariate:
    """The marginal of `parameter`, which may be left out if the state has only one."""
    # `vmap` would sort the keys of a plain dict.
    marginals = map_states(lambda one: OrderedDict(one.marginals()), state)
    places = {
        entry: (marginal, None if isinstance(names, str) else place)
        for names, marginal in marginals.items()
        for place, entry in enumerate([names] if isinstance(names, str) else names)
    }
    if parameter is None and len(places) > 1:
        raise UsageError(
            f"{state.name} has the parameters {', '.join(places)}. Choose one, as in "
            f"parameter={next(iter(places))!r}."
        )
    if parameter is not None and parameter not in places:
        raise unknown_name(f"{state.name} parameter", parameter, places)
    marginal, place = places[next(iter(places)) if parameter is None else parameter]
    chosen: Univariate = marginal if place is None else marginal.entry(place)
    return chosen
