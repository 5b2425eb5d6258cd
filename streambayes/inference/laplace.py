"""Laplace's method for a log density of the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from streambayes.distributions.arrays import as_numbers, is_traced
from streambayes.distributions.domain import Range, domains_of
from streambayes.errors import UsageError
from streambayes.inference.fits import Fit, fit_closely, fit_plainly
from streambayes.inference.target import Target
from streambayes.precision import require_float64


def laplace(
    log_density: Callable[..., Any],
    initial: Any,
    *,
    args: tuple[Any, ...] = (),
    domain: Range | Sequence[Range] = "real",
    refine: bool = True,
) -> Fit:
    """Normalise `log_density(point, *args)`, which has one mode, by a search from `initial`.

    The point is shaped like `initial`: a number or a vector. `domain` is "real", "positive",
    "negative" or (low, high), for all entries or in a list for each. Works under `jit`, `vmap`
    and `grad`. Where there is no mode, every answer is NaN, and `failure` and `reason` say why.

    Without `refine` the answer is the Gaussian at the mode. With it, the density is integrated:
    by quadrature in one or two dimensions, with seeded importance sampling above.

    >>> import jax.numpy as jnp
    >>> fit = laplace(lambda x: 2 * jnp.log(x) - x, 1.0, domain="positive", refine=False)
    >>> print(fit.mode().round(6), fit.laplace_cov().round(6))
    [2.] [[2.]]
    """
    require_float64()
    if not callable(log_density):
        raise UsageError(f"log_density is {log_density!r}, but must be a function of a point.")
    if not isinstance(args, tuple):
        raise UsageError("args must be a tuple of what log_density takes after the point.")
    try:
        start = as_numbers(initial)
    except (TypeError, ValueError):
        raise UsageError(f"initial is {initial!r}, but must be a number or a vector.") from None
    if start.ndim > 1 or start.size == 0:
        raise UsageError(
            f"initial has shape {start.shape}, but must be a number or a vector. For many "
            "densities, use jax.vmap."
        )
    domains = domains_of("domain", domain, start.size)
    if not is_traced(start):
        for entry, within in zip(np.ravel(start), domains, strict=True):
            if not within.holds(entry):
                low, high = within.ends
                raise UsageError(
                    f"initial holds {entry:g}, outside its domain ({low:g}, {high:g})."
                )
    shape = np.shape(jax.eval_shape(lambda point: log_density(point, *args), start))
    if shape not in ((), (1,)):
        raise UsageError(f"log_density returns shape {shape}, but must return one number.")
    target = Target(log_density if start.ndim else _OfScalar(log_density), args, domains)
    fit: Fit = (fit_closely if refine else fit_plainly)(target, start.reshape(-1))
    return fit


@dataclass(frozen=True)
class _OfScalar:
    """Equal for equal functions, unlike a lambda, so that a second call compiles nothing."""

    function: Callable[..., Any]

    def __call__(self, point: Array, *args: Any) -> Any:
        return self.function(point[0], *args)
