"""What follows for any exponential family from its statistic and its log partition function."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.domain import Domain, between
from streambayes.errors import UsageError
from streambayes.inference.fits import FAILURES, NO_MODE, Fit, fit_closely, fit_plainly
from streambayes.inference.newton import total
from streambayes.inference.target import Target
from streambayes.models.family_predictive import predictive_of
from streambayes.models.inputs import LARGEST
from streambayes.models.model import Marginals, Model
from streambayes.models.moments import carry, scaled
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_MOST_ROUNDING = 0.01
"""In the log density. This much moves a mean by about a hundredth of an sd."""


class Sums(Pytree):
    """Σφ(x) and then Σ log h(x) in `high`, and in `low` what rounding left out of them."""

    count: Numbers
    high: Numbers
    low: Numbers

    def plus(self, count: Numbers, terms: Numbers) -> Self:
        return type(self)(self.count + count, *carry(self.high, self.low + terms))


class FamilyModel(Model):
    """Events from p(x | w) = h(x) exp(φ(x)ᵀw − log Z(w)), under p(w) ∝ exp(αᵀw − ν log Z(w)).

    Events add Σφ(x) to α and their number to ν. With F(α, ν) the prior's normaliser, the evidence
    is Πh(x) · F(α′, ν′) / F(α, ν). The posterior is over the parameters that `parameter_names`
    lists, from which `natural` gives w.
    """

    tolerance: ClassVar[float] = 1e-4
    failures: ClassVar[tuple[str, ...]] = (
        *FAILURES,
        "rounding swamps the posterior, as when values barely differ for their size",
        "an event was outside the family's support, which should be stated as support=",
    )

    @property
    @abstractmethod
    def parameter_names(self) -> tuple[str, ...]: ...

    @abstractmethod
    def statistic(self, value: Array) -> Array:
        """φ(x), as a vector."""

    @abstractmethod
    def log_partition(self, w: Array) -> Numbers: ...

    @abstractmethod
    def log_base(self, value: Array) -> Numbers: ...

    @abstractmethod
    def natural(self, parameters: Array) -> Array: ...

    @abstractmethod
    def _prior(self) -> tuple[Numbers, Numbers]:
        """α and ν before any event."""

    @abstractmethod
    def _domains(self) -> tuple[Domain, ...]: ...

    @abstractmethod
    def _log_measure(self, parameters: Array) -> Numbers:
        """The log density of the parameters where α and ν are 0."""

    @property
    def has_costly_predictive(self) -> bool:
        return True

    @property
    def _refined(self) -> bool:
        return True

    @property
    def _fewest_events(self) -> int:
        """Below which the posterior is known to be improper."""
        return 0

    def empty(self) -> Sums:
        size = len(self.parameter_names) + 1
        return Sums(np.zeros(()), np.zeros(size), np.zeros(size))

    @in_float64
    def observe(self, value: Numbers) -> Any:
        value = as_float64(value)
        return self.summary.plus(1, jnp.append(self.statistic(value), self._event_log_base(value)))

    @in_float64
    def combine(self, other: Sums) -> Any:
        return self.summary.plus(other.count, other.high + other.low)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    @property
    @in_float64
    def alpha(self) -> Array:
        return as_float64(self._prior()[0] + self.summary.high[..., :-1])

    @property
    @in_float64
    def nu(self) -> Array:
        return as_float64(self._prior()[1] + self.summary.count)

    @in_float64
    def posterior(self) -> Fit:
        return self.fit(refine=self._refined)

    @in_float64
    def fit(self, *, refine: bool) -> Fit:
        """The posterior by Laplace's method, refined or not."""
        alpha, nu = self.alpha, self.nu
        # A search that starts at NaN ends at once, and does not hold up the other keys of a batch.
        too_few = self.summary.count < self._fewest_events
        start = jnp.where(too_few, jnp.nan, self._start())
        fit: Fit = (fit_closely if refine else fit_plainly)(self._target(), start)
        w = self.natural(fit.centre)
        rounding = 2.0**-53 * (total(jnp.abs(alpha * w)) + jnp.abs(nu * self.log_partition(w)))
        spoilt = ~jnp.isfinite(self.summary.high).all()
        failure = jnp.where(too_few & ~spoilt, NO_MODE, len(FAILURES) + spoilt)
        return fit.failing(too_few | spoilt | (rounding > _MOST_ROUNDING), failure)

    def marginals(self) -> Marginals:
        return self._named(self.posterior())

    @in_float64
    def log_normaliser(self) -> Array:
        """log F(α, ν)."""
        known = self._known_log_normaliser()
        return self.posterior().log_normaliser if known is None else known

    @in_float64
    def log_evidence(self) -> Array:
        return self._evidence(self.log_normaliser())

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array]:
        fit, known = self.posterior(), self._known_log_normaliser()
        evidence = self._evidence(fit.log_normaliser if known is None else known)
        return self._named(fit), evidence, fit.failure

    def predictive(self) -> Any:
        return predictive_of(self)

    @in_float64
    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        w, value = self.natural(as_float64(parameters).reshape(-1)), as_float64(value)
        return as_float64(
            self.log_base(value) + total(self.statistic(value) * w) - self.log_partition(w)
        )

    def entry_log_likelihood(self, parameters: Array, entry: Array, x: Array) -> Array:
        """The log density of one entry of the value, alone."""
        if self.inputs[0].shape:
            raise UsageError(f"{self.name} has vector events, so its predictive has only log_prob.")
        return self.log_likelihood(parameters, x)

    def value_domain(self) -> Domain:
        """Where the next value's density is tabulated, relaxed a little if values are whole."""
        support = self.inputs[0].support
        low = -np.inf if support.low <= -LARGEST else support.low - support.whole
        high = np.inf if support.high >= (2**53 if support.whole else LARGEST) else support.high
        return between(low, high + support.whole)

    def _event_log_base(self, value: Array) -> Numbers:
        """`log_base` of a value that is known to be in the support."""
        return self.log_base(value)

    def _target(self) -> Target:
        args = (self.replace(summary=None), self.alpha, self.nu)
        return Target(_log_kernel, args, self._domains())

    def _start(self) -> Array:
        # Not 0, where log Z often has a hole, as log((eʷ − 1) / w) does.
        return jnp.stack([domain.constrain(jnp.full((), 0.1)) for domain in self._domains()])

    def _known_log_normaliser(self) -> Array | None:
        return None

    def _log_prior_normaliser(self) -> Numbers:
        # Nothing here depends on the summary, so under `vmap` it is found once for all keys.
        return self.replace(summary=self.empty()).log_normaliser()

    def _evidence(self, log_normaliser: Array) -> Array:
        return as_float64(log_normaliser - self._log_prior_normaliser() + self.summary.high[-1])

    def _named(self, fit: Fit) -> Marginals:
        return dict(zip(self.parameter_names, fit.marginals, strict=True))


def _log_kernel(parameters: Array, model: FamilyModel, alpha: Array, nu: Array) -> Numbers:
    w = model.natural(parameters)
    linear = sum(alpha[i] * w[i] for i in range(len(w)))
    return linear - nu * model.log_partition(w) + model._log_measure(parameters)
