"""A user's log density as a function of an unconstrained vector, with its checks and errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, typed_jit
from streambayes.errors import DataError, UsageError
from streambayes.inference.parameters import Space
from streambayes.pytree import Pytree, static

_LOG_WIDEST = 128.0
_HALVINGS = 10
_ROUNDING = 1e-12


def call_traced(name: str, function: Any, *arguments: Any) -> Any:
    """Call a user's function on tracers, and explain a failure to trace as a `UsageError`."""
    try:
        return function(*arguments)
    except (
        jax.errors.ConcretizationTypeError,
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
    ) as error:
        raise UsageError(
            f"{name} cannot be compiled. Write it in jax.numpy and jax.scipy, not numpy, scipy or "
            "math, and with jnp.where in place of `if`."
        ) from error


def require_scalar_result(name: str, function: Any, *arguments: Any) -> None:
    """Refuse a `function` that does not return one number."""
    if not callable(function):
        raise UsageError(f"{name} is {function!r}, but must be a function of the parameters.")
    result = jax.eval_shape(partial(call_traced, name, function), *arguments)
    if (shape := getattr(result, "shape", None)) not in ((), (1,)):
        what = type(result).__name__ if shape is None else f"shape {shape}"
        raise UsageError(f"{name} returns {what}, but must return one number. Sum its terms.")


class UnconstrainedDensity(Pytree):
    """The log density of a free vector: `function(parameters, *args)` plus the log Jacobian."""

    function: Callable[..., Any] = static()
    space: Space = static()
    args: tuple[Any, ...]

    def __call__(self, free: Array) -> Array:
        parameters, log_jacobian = self.space.constrain(free)
        return jnp.asarray(self.function(parameters, *self.args), float).reshape(()) + log_jacobian

    def describe(self, free: Numbers) -> str:
        """Describe the parameters at a free vector, for a message."""
        return self.space.describe(_evaluate(self, free)[1])

    def at(self, free: Numbers) -> float:
        """The value at a concrete point."""
        return float(_evaluate(self, free)[0])


@jax.jit
def _evaluate(density: UnconstrainedDensity, free: Array) -> tuple[Array, Array]:
    return density(free), density.space.constrain_flat(free)


def non_finite_error(place: str, density: UnconstrainedDensity, free: Numbers) -> DataError:
    """Build the error for a point whose parameters, density or gradient is not finite."""
    value, at = density.at(free), density.describe(free)
    if not np.isfinite(_evaluate(density, free)[1]).all():
        return DataError(
            f"{place}, the parameters ran off to {at}. The density may have no finite integral: "
            "give them a proper prior."
        )
    if np.isfinite(value):
        return DataError(
            f"{place}, the gradient of the log density is not finite at {at}. Look for a root of 0 "
            "or a NaN in an unused branch of `where`, or use method='metropolis'."
        )
    advice = {
        "nan": "State the parameters' domain, and look for NaN in the data.",
        "-inf": "Start where the density is above 0.",
        "inf": "It has no upper bound there: give the parameters a prior that keeps them away.",
    }[str(value)]
    spelled = "NaN" if np.isnan(value) else value
    return DataError(f"{place}, the log density is {spelled} at {at}. {advice}")


@typed_jit
def estimate_scales(log_density: UnconstrainedDensity, point: Array) -> Array:
    """Estimate a density's scale in each coordinate, with no derivative and no unit.

    It is how far the coordinate must move for the log density to bend by ½: the sd of a normal.

    It is infinite where the density is flat, or an exponential that rises for ever.
    """
    here, places = log_density(point), jnp.arange(len(point))

    def along(place: Array) -> Array:
        def halve(log_width: Array, stride: Array) -> tuple[Array, None]:
            step = jnp.where(places == place, jnp.exp(log_width), 0.0)
            sides = lax.map(log_density, jnp.stack([point - step, point + step]))
            slack = _ROUNDING * (jnp.abs(here) + jnp.abs(sides).sum())
            straight = (jnp.abs(here - sides.mean()) < 0.5 + slack) & jnp.isfinite(slack)
            return log_width + jnp.where(straight, stride, -stride), None

        strides = _LOG_WIDEST / 2.0 ** jnp.arange(1, _HALVINGS + 1)
        log_width, _ = lax.scan(halve, jnp.zeros(()), strides)
        return jnp.where(log_width > _LOG_WIDEST - 1, jnp.inf, jnp.exp(log_width))

    found: Array = lax.map(along, places)
    return found
