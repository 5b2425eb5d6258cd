"""The Bayes factor: how far the same events favour one model over another."""

from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode
from streambayes.questions.arguments import map_states


@float64_mode
def log_bayes_factor(first: Model, second: Model) -> Numbers:
    """Compute the log Bayes factor, which is above 0 if the events favour `first` over `second`.

    It is the difference of their log evidences. Both must have seen the same events under proper
    priors. A state keeps no events, so only their number and kind can be checked.

    Args:
        first: A state, or a batch of states.
        second: The state of another model or prior, or a batch of the same shape.

    Example:
        >>> import streambayes as sb
        >>> flips = [1, 1, 1, 1, 1, 1, 1, 0]
        >>> any_coin, fair = (sb.update(sb.BetaBernoulli(a, a), flips) for a in (1, 1e12))
        >>> print(f"{np.exp(log_bayes_factor(any_coin, fair)):.4f}")
        3.5556
    """
    evidence, count, densities = _read_evidence("first", first)
    other_evidence, other_count, other_densities = _read_evidence("second", second)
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


def _read_evidence(argument: str, state: Any) -> list[Numbers]:
    """The log evidence, the count of events, and how many numbers the evidence is a density of."""
    if not isinstance(state, Model):
        raise UsageError(f"{argument} is a {type(state).__name__}, but must be a state.")
    parts = [np.asarray(part) for part in map_states(_evidence_of_state, state)]
    if np.isnan(parts[0]).any():
        raise UsageError(
            f"{argument} ({state.name}) has no evidence, as under an improper prior, whose "
            "constant is arbitrary. Give it a proper prior."
        )
    return parts


@jax.jit
def _evidence_of_state(state: Model) -> tuple[Numbers, Numbers, Numbers]:
    return state.log_evidence(), state.summary.count, state.densities()
