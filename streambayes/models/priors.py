"""Checking a prior's parameters, and setting aside what an improper prior leaves undefined."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced, or_one
from streambayes.errors import UsageError
from streambayes.models.inputs import NON_NEGATIVE, Support


def condition(name: str, value: Any, support: Support) -> Numbers:
    """The argument `value` in float64, of any shape. A traced value is taken on trust."""
    try:
        number = as_numbers(value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} is {value!r}, but must be {support.description}.") from None
    if not is_traced(number) and not np.all(inside := support.holds(number)):
        raise UsageError(f"{name} is {number[~inside][0]:g}, but must be {support.description}.")
    return number


def parameter(name: str, value: Any, support: Support, shape: tuple[int, ...] = ()) -> Numbers:
    """A prior's parameter in float64: one number, or an array of `shape`."""
    number = condition(name, value, support)
    if number.shape not in ((), shape):
        wanted = f"one number or {shape[0]}" if shape else "one number"
        raise UsageError(
            f"{name} has shape {number.shape}, but must be {wanted}. For many priors, use jax.vmap."
        )
    # A copy, so that the caller's array cannot change the prior later.
    return number.copy()


def weighted_guess(
    prior: Any, name: str, support: Support, weight_name: str, shape: tuple[int, ...] = ()
) -> dict[str, Numbers]:
    """Two fields of a prior, checked: a guess, and how many events it is worth.

    Without the guess both are 0. Without the weight it is worth one event.
    """
    guess, weight = getattr(prior, name), getattr(prior, weight_name)
    if guess is None and weight is not None:
        raise UsageError(
            f"{weight_name} says how many events the prior's {name} is worth. Give {name} too."
        )
    if guess is None:
        guess, weight = 0, 0
    weight = parameter(weight_name, 1 if weight is None else weight, NON_NEGATIVE)
    return {name: parameter(name, guess, support, shape), weight_name: weight}


def if_proper(formula: Callable[..., Numbers], *weights: Numbers) -> Array:
    """`formula(*weights)` if every weight is positive, and else NaN, with a finite gradient."""
    proper = jnp.all(jnp.stack([jnp.all(weight > 0) for weight in weights]))
    return jnp.where(proper, formula(*map(or_one, weights)), jnp.nan)
