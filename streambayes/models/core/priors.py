"""Checks of a prior's parameters, and the guard for what an improper prior leaves undefined."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced, or_one
from streambayes.errors import UsageError
from streambayes.models.core.inputs import NON_NEGATIVE, POSITIVE, REAL, Support

Real: TypeAlias = Annotated[Numbers, REAL]
Positive: TypeAlias = Annotated[Numbers, POSITIVE]
NonNegative: TypeAlias = Annotated[Numbers, NON_NEGATIVE]
"""Types for a prior's fields. `Model` checks that such a field is one number in its support."""


def check_array(name: str, value: Any, support: Support) -> Numbers:
    """Check an argument of any shape, and return it in float64. A traced one is not checked."""
    try:
        number = as_numbers(value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{name} is {value!r}, but must be {support.description}.") from None
    if not is_traced(number) and not np.all(inside := support.holds(number)):
        raise UsageError(f"{name} is {number[~inside][0]:g}, but must be {support.description}.")
    return number


def check_parameter(
    name: str, value: Any, support: Support, shape: tuple[int, ...] = ()
) -> Numbers:
    """Check a prior's parameter, one number or an array of `shape`, and return it in float64."""
    number = check_array(name, value, support)
    if number.shape not in ((), shape):
        wanted = f"one number or {shape[0]}" if shape else "one number"
        raise UsageError(
            f"{name} has shape {number.shape}, but must be {wanted}. For many priors, use jax.vmap."
        )
    # A copy, so that the caller's array cannot change the prior later.
    return number.copy()


def check_weighted_guess(
    prior: Any, name: str, support: Support, weight_name: str, shape: tuple[int, ...] = ()
) -> dict[str, Numbers]:
    """Check two fields of a prior: a guess, and how many events it is worth.

    Without the guess both are 0. Without the weight it is worth one event.
    """
    guess, weight = getattr(prior, name), getattr(prior, weight_name)
    if guess is None and weight is not None:
        raise UsageError(
            f"{weight_name} says how many events the prior's {name} is worth. Give {name} too."
        )
    if guess is None:
        guess, weight = 0, 0
    weight = check_parameter(weight_name, 1 if weight is None else weight, NON_NEGATIVE)
    return {name: check_parameter(name, guess, support, shape), weight_name: weight}


def check_names(setting: str, given: Any) -> tuple[str, ...]:
    """Check that a setting lists one or more distinct strings, in a stated order."""
    ordered = np.iterable(given) and not isinstance(given, str | set | frozenset)
    names = tuple(given) if ordered else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{setting} is {given!r}, but must be a list of one or more names.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(f"{setting} has {repeated[0]!r} more than once. List each once.")
    return tuple(map(str, names))


def if_proper(formula: Callable[..., Numbers], *weights: Numbers) -> Array:
    """Return `formula(*weights)` if every weight is positive, and otherwise NaN.

    The gradient is finite either way.
    """
    proper = jnp.all(jnp.stack([jnp.all(weight > 0) for weight in weights]))
    return jnp.where(proper, formula(*map(or_one, weights)), jnp.nan)
