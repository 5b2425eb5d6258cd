"""How far the same events favour one model over another."""

from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.model import Model
from streambayes.questions.subjects import over_states


def log_bayes_factor(first: Model, second: Model) -> Numbers:
    """The log evidence of `first` less that of `second`: above 0 if the events favour `first`.

    Both states, or batches of states, must have seen the same events under proper priors. A state
    keeps no events, so only their number and kind can be checked.

    >>> import streambayes as sb
    >>> flips = [1, 1, 1, 1, 1, 1, 1, 0]
    >>> any_coin, fair = (sb.update(sb.BetaBernoulli(a, a), flips) for a in (1, 1e12))
    >>> print(f"{np.exp(log_bayes_factor(any_coin, fair)):.4f}")
    3.5556
    """
    evidence, count, densities = _facts("first", first)
    other_evidence, other_count, other_densities = _facts("second", second)
    if count.shape != other_count.shape:
        raise UsageError(
            f"first is a batch of shape {count.shape}, but second of shape {other_count.shape}."
        )
    if (apart := count != other_count).any():
        raise UsageError(
            f"first has seen {count[apart][0]:,.0f} events and second "
            f"{other_count[apart][0]:,.0f}. A Bayes factor compares two models of the same events."
        )
    if (apart := densities != other_densities).any():
        raise UsageError(
            f"The evidence of first ({first.name}) is a density of {densities[apart][0]:,.0f} "
            f"numbers, and that of second ({second.name}) of {other_densities[apart][0]:,.0f}; the "
            "rest are probabilities. Their ratio would change with the data's unit. Compare two "
            "models of counts, or two of measurements."
        )
    return (evidence - other_evidence)[()]


def _facts(argument: str, state: Any) -> list[Numbers]:
    if not isinstance(state, Model):
        raise UsageError(f"{argument} is a {type(state).__name__}, but must be a state.")
    facts = [np.asarray(fact) for fact in over_states(_facts_of_one, state)]
    if np.isnan(facts[0]).any():
        raise UsageError(
            f"{argument} ({state.name}) has no evidence, as under an improper prior, whose "
            "constant is arbitrary. Give it a proper prior."
        )
    return facts


@jax.jit
def _facts_of_one(state: Model) -> tuple[Numbers, Numbers, Numbers]:
    return state.log_evidence(), state.summary.count, state.densities()
