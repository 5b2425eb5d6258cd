"""The state of a family that a user wrote."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.distributions.domain import Domain, domains_of
from streambayes.errors import UsageError
from streambayes.inference.fits import Fit, find_peak
from streambayes.models.family_checks import apparent_domains
from streambayes.models.family_model import FamilyModel
from streambayes.models.inputs import Input
from streambayes.precision import as_float64
from streambayes.pytree import static

if TYPE_CHECKING:
    from streambayes.models.family import ExponentialFamily

_TABLED = 1024


class OwnFamily(FamilyModel):
    """The state of an `ExponentialFamily`, as its `prior` makes it."""

    family: "ExponentialFamily" = static()
    shape: tuple[int, ...] = static()
    """Of w, as the family's functions take it."""
    prior_alpha: Numbers
    prior_nu: Numbers

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.family.name

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return 1e-4 if len(self.parameter_names) <= 2 else 1e-2

    @property
    def inputs(self) -> tuple[Input, ...]:
        entries = None if self.family.entries is None else tuple(self.family.entries)
        return (Input("value", self.family.support, entries=entries),)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        if self.family.parameters:
            return tuple(self.family.parameters)
        return tuple(f"w[{i}]" for i in range(self.shape[0])) if self.shape else ("w",)

    def statistic(self, value: Array) -> Array:
        return as_float64(self.family.statistic(value)).reshape(-1)

    def log_partition(self, w: Array) -> Array:
        return as_float64(self.family.log_partition(w.reshape(self.shape))).reshape(())

    def log_base(self, value: Array) -> Array:
        return as_float64(self.family.log_base(value)).reshape(())

    def natural(self, parameters: Array) -> Array:
        if self.family.natural is None:
            return parameters
        return as_float64(self.family.natural(*parameters)).reshape(-1)

    def natural_posterior(self) -> Fit:
        """The posterior of w, whether or not the family names other parameters."""
        return self.replace(family=self.family.unnamed).posterior()

    def verify(self) -> None:
        if not is_traced((self.prior_alpha, self.prior_nu)) and self.prior_nu > 0:
            alpha, nu = tuple(np.asarray(self.prior_alpha).tolist()), float(self.prior_nu)
            if not _is_proper(self.family, self.shape, alpha, nu):
                raise UsageError(
                    f"alpha is {list(alpha)} and nu is {nu:g}, but alpha / nu must be a mean that "
                    "the statistic can have, with w inside its domain. For an improper prior, set "
                    "nu to 0."
                )

    @property
    def _refined(self) -> bool:
        return self.family.refine

    def _event_log_base(self, value: Array) -> Numbers:
        support = self.family.support
        if not support.whole or value.ndim or support.high - support.low < 2 or support.low < 0:
            return self.log_base(value)
        # A count's base has a log Γ in it, which costs several times all the rest of an update.
        table = jnp.asarray(_small_log_bases(self.family.log_base))
        return lax.cond(
            value < _TABLED,
            lambda: lax.dynamic_index_in_dim(table, value.astype(jnp.int32), keepdims=False),
            lambda: self.log_base(value),
        )

    def _prior(self) -> tuple[Numbers, Numbers]:
        return self.prior_alpha, self.prior_nu

    def _domains(self) -> tuple[Domain, ...]:
        family, size = self.family, len(self.parameter_names)
        if family.parameters:
            return domains_of("parameters", list(family.parameters.values()), size)
        if family.domain is None:
            return apparent_domains(family.log_partition, self.shape)
        return domains_of("domain", family.domain, size)

    def _log_measure(self, parameters: Array) -> Numbers:
        if self.family.natural is None:
            return 0.0
        slopes = jax.jacfwd(self.natural)(parameters)
        return jnp.log(jnp.abs(slopes[0, 0] if len(slopes) == 1 else jnp.linalg.det(slopes)))

    def _known_log_normaliser(self) -> Array | None:
        if self.family.log_normaliser is None:
            return None
        known = self.family.log_normaliser(self.alpha.reshape(self.shape), self.nu)
        known = as_float64(known).reshape(())
        return jnp.where(jnp.isfinite(known), known, jnp.nan)


@functools.lru_cache(maxsize=256)
def _small_log_bases(log_base: Callable[..., Numbers]) -> Numbers:
    with jax.core.eval_context():
        return np.asarray(jax.jit(jax.vmap(log_base))(np.arange(float(_TABLED))), float).ravel()


@functools.lru_cache(maxsize=256)
def _is_proper(
    family: "ExponentialFamily", shape: tuple[int, ...], alpha: tuple[float, ...], nu: float
) -> bool:
    with jax.core.eval_context():
        return bool(_has_peak(OwnFamily(family, shape, np.array(alpha), np.array(nu))))


@jax.jit
def _has_peak(state: OwnFamily) -> Array:
    target = state._target()
    return find_peak(target.with_barrier, target, state._start())[1] < 0
