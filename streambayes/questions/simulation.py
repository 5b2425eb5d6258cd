"""The distribution of any function of the parameters, by Monte Carlo."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.model import Model
from streambayes.precision import require_float64
from streambayes.questions.draws import Draws

_FEWEST_DRAWS = 1000


def simulate(
    function: Callable[..., Any], *posteriors: Any, draws: int = 100_000, seed: int = 0
) -> Draws:
    """Draws of `function`, applied to one independent draw from each of `posteriors`.

    Each is a state or a distribution. The function is written in JAX for a single draw, and
    returns one number. It gets a number from a posterior of one parameter, and else a vector in
    the order of the state's `marginals`.

    >>> import streambayes as sb
    >>> old, new = (sb.update(sb.BetaBinomial(), k, trials=1000) for k in (100, 120))
    >>> print(f"{simulate(lambda p, q: q / p - 1, old, new).quantile(0.5).value:.2f}")
    0.20
    """
    require_float64()
    if not callable(function) or not posteriors:
        raise UsageError(
            "simulate takes a function, and then a posterior for each of its arguments."
        )
    if not isinstance(draws, int | np.integer) or draws < _FEWEST_DRAWS:
        raise UsageError(f"draws is {draws!r}, but must be an integer from {_FEWEST_DRAWS:,} up.")
    keys = jax.random.split(jax.random.key(seed), len(posteriors))
    samples = [
        _sample(_distribution(place, subject), key, draws)
        for place, (subject, key) in enumerate(zip(posteriors, keys, strict=True), start=1)
    ]
    values = np.array(jax.vmap(function)(*samples), dtype=np.float64)
    if values.shape != (draws,):
        raise UsageError("function must return one number. For several, call simulate for each.")
    # A comparison would turn an improper posterior's NaN into a plain False.
    if any(np.isnan(sample).any() for sample in samples):
        values[:] = np.nan
    return Draws(values)


def _distribution(place: int, subject: Any) -> Any:
    if isinstance(subject, Model):
        if shape := np.shape(subject.summary.count):
            raise UsageError(f"Posterior {place} is a batch of states, of shape {shape}. Give one.")
        return subject.posterior()
    if not isinstance(subject, Univariate | Joint):
        raise UsageError(
            f"Posterior {place} is a {type(subject).__name__}, but must be a state or a "
            "distribution."
        )
    return subject


@partial(jax.jit, static_argnames="draws")
def _sample(distribution: Univariate | Joint, key: Array, draws: int) -> Array:
    return distribution.sample(key, (draws,))
