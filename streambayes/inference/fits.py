"""The result of Laplace's method, and the reasons for which it can fail."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.display import Description, format_call
from streambayes.distributions.arrays import is_traced
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.inference.laplace.newton import Objective
from streambayes.precision import as_float64
from streambayes.pytree import mask_tree

FAILURES = (
    "the log density or its derivatives are not finite where the search starts",
    "the posterior has no mode, as when the prior is improper and the data are few or all alike",
    "the posterior could not be integrated: its tails are too heavy, it has several modes, or it "
    "is cut off inside its stated domain",
)
NO_START, NO_MODE, NO_INTEGRAL = range(len(FAILURES))


class Fit(Joint):
    """A normalised density, as `sb.laplace` returns it.

    A batch of fits from `vmap` gives `mean`, `sd`, `quantile`, `interval` and `hpd` at once.

    Args:
        log_normaliser: The log of the integral of the density as it was given.
        failure: −1, or else the number of the `reason` for which every result is NaN.
        marginals: The distribution of each entry.
        centre: The peak that the fit was built about.

    Example:
        >>> import streambayes as sb
        >>> fit = sb.laplace(lambda x: -((x - 3) ** 2) / 8, 0.0, refine=False)
        >>> print(fit.mean().round(6), fit.sd().round(6), fit.reason)
        [3.] [2.] None
    """

    log_normaliser: Array
    failure: Array
    marginals: tuple[Univariate, ...]
    centre: Array

    def __post_init__(self) -> None:
        """Skip the broadcasting of the fields, which are not all arrays."""

    @property
    def reason(self) -> str | None:
        """Why the fit failed, or None if it did not."""
        return FAILURES[int(self.failure)] if self.failure >= 0 else None

    @abstractmethod
    def laplace_cov(self) -> Array:
        """Return the inverse of minus the log density's Hessian at `mode`."""

    def failing(self, failed: Array, failure: Array | int) -> "Fit":
        """Return this fit, or a failed one whose numbers are all NaN.

        Args:
            failed: Whether to return the failed one. It may be traced.
            failure: The number of the reason to give it.
        """

        return mask_tree(failed, self).replace(failure=jnp.where(failed, failure, self.failure))

    def _title(self) -> str:
        return format_call(type(self).__name__, {"log_normaliser": self.log_normaliser})

    def _describe(self, *, in_full: bool) -> Description:
        if not is_traced(self) and not np.ndim(self.failure) and self.reason:
            return Description(self._title(), [f"The fit failed: {self.reason}."])
        return super()._describe(in_full=True)

    def _blocks(self) -> tuple[Univariate, ...]:
        axis = np.ndim(self.failure)
        blocks: tuple[Univariate, ...] = jax.tree.map(
            lambda leaf: leaf.reshape(*leaf.shape[:axis], 1, *leaf.shape[axis:]), self.marginals
        )
        return blocks

    def _require_single(self, method: str) -> None:
        if shape := np.shape(self.failure):
            raise UsageError(
                f"This is a batch of fits, of shape {shape}. Use jax.vmap for {method}."
            )

    def _map_points(self, function: Objective, x: Any) -> Array:
        """Evaluate a function of one point at each point along the last axis of `x`."""
        self._require_single("log_prob")
        x, size = as_float64(x), len(self.marginals)
        x = x[..., None] if size == 1 and x.shape[-1:] != (1,) else x
        if x.shape[-1:] != (size,):
            raise UsageError(f"x has shape {x.shape}, but its last axis must have {size} entries.")
        return jax.vmap(function)(x.reshape(-1, size)).reshape(x.shape[:-1])
