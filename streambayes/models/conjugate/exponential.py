"""The exponential model of waits, and the Pareto model, which is the same for logarithms."""

from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced, or_one
from streambayes.distributions.continuous.censored import CensoredLomax
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.continuous.pareto import LogLomax, Pareto, log_excess
from streambayes.distributions.special import gamma_log_moment
from streambayes.errors import UsageError
from streambayes.models.conjugate.base import GammaPriorModel
from streambayes.models.core.inputs import BINARY, NON_NEGATIVE, POSITIVE, Input, Support
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import check_array, check_parameter
from streambayes.models.core.summary import Sums, two_sum
from streambayes.precision import as_float64
from streambayes.spelling import LazyText

CENSORED = Input("censored", BINARY, "Give 1 where the wait had not ended yet.", default=0.0)


def censor_at(wait: Array, limit: Numbers, limited: Numbers) -> tuple[Array, Array]:
    """Return a wait as it is recorded, and its mark of censoring.

    Where `limited` is set, watching ends at `limit`.
    """
    censored = (as_float64(limited) > 0) & (wait > limit)
    return jnp.where(censored, limit, wait), as_float64(censored)


class Waits(Sums):
    """The number of waits, how many of them were censored, and their sum."""

    censored: Numbers
    total: Numbers
    total_low: Numbers
    """What rounding left out of `total`."""

    @property
    def ended(self) -> Numbers:
        return self.count - self.censored

    def combine(self, other: Self) -> Self:
        total = two_sum(self.total, self.total_low + other.total_low + other.total)
        return type(self)(self.count + other.count, self.censored + other.censored, *total)


class ExponentialRateModel(GammaPriorModel):
    """Base of the models with a gamma prior on the rate of exponential waits."""

    def empty(self) -> Waits:
        return Waits.empty()

    @property
    def alpha(self) -> Array:
        """The sum of the waits with the prior's share, for the natural parameter −λ."""
        return as_float64(self.posterior().rate)

    @property
    def nu(self) -> Array:
        """The posterior's shape less 1, since its density is λ^ν · exp(−αλ)."""
        return as_float64(self.posterior().shape - 1)

    @in_float64
    def posterior(self) -> Gamma:
        return Gamma(self.shape + self.summary.ended, self.rate + self.summary.total)

    def _log_evidence(self, shape: Array, rate: Array) -> Numbers:
        return gamma_log_moment(shape, rate, self.summary.ended, self.summary.total)


class GammaExponential(ExponentialRateModel):
    """Waiting times with one rate, which is 1 over their mean.

        x ~ Exponential(λ)
        λ ~ Gamma(shape, rate)

    After n waits λ ~ Gamma(shape + n, rate + Σx). The default, shape = rate = 0, is p(λ) ∝ 1/λ,
    which suits any unit of time.

    A wait with `censored` = 1 had not ended when it was recorded. Its likelihood is P(X > x), so it
    adds to Σx but not to n. The reason that watching stopped must say nothing of the wait.

    Args:
        shape: The shape of the gamma prior, which counts as that many waits.
        rate: The rate of the gamma prior, which counts as the sum of those waits.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(GammaExponential(), [1, 2, 5, 8])
        >>> print(state.posterior().mean(), f"{state.predictive().sf(16):.4f}")
        0.25 0.0625
        >>> print(sb.update(state, [4], censored=[1]).posterior().mean())
        0.2
    """

    name: ClassVar[str] = "exponential"
    inputs = (
        Input(
            "value",
            NON_NEGATIVE,
            LazyText("For values that may be negative, use {model}.", model="normal"),
        ),
        CENSORED,
    )

    def observe(self, value: Numbers, censored: Numbers = 0.0) -> Any:
        return self.combine(Waits(1.0, censored, value, 0.0))

    def densities(self) -> Any:
        return self.summary.ended

    def predictive(self, censored: Any = 0) -> CensoredLomax:
        """Return the distribution of the next wait, in full.

        Args:
            censored: 1 makes `log_prob` that of a wait which is longer than its argument. It
                changes nothing else.
        """
        posterior, censored = self.posterior(), check_array("censored", censored, BINARY)
        return CensoredLomax(posterior.shape, posterior.rate, censored)

    def log_likelihood(self, parameters: Array, value: Numbers, censored: Numbers = 0.0) -> Array:
        return (1 - as_float64(censored)) * jnp.log(parameters) - parameters * as_float64(value)

    def draw(self, key: Array, parameters: Array, censored: Numbers = 0.0) -> tuple[Array, Array]:
        wait = jax.random.exponential(key) / as_float64(parameters)
        return censor_at(wait, self.rate / or_one(self.shape), censored)


class GammaPareto(ExponentialRateModel):
    """Sizes that follow a power law from a known minimum m: the exponential model of log(x / m).

        P(X > x) = (m / x)^index
        index ~ Gamma(shape, rate)

    After n values index ~ Gamma(shape + n, rate + Σ log(x / m)). The default, shape = rate = 0, is
    ∝ 1/index, and the posterior's mean is then Hill's estimate.

    Args:
        shape: The shape of the gamma prior.
        rate: The rate of the gamma prior.
        known_minimum: The least possible value, m.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(GammaPareto(known_minimum=10), [10, 20, 80])
        >>> print(f"{state.posterior().mean():.4f}")
        1.0820
    """

    # Static, because it sets the support, which is checked outside compiled code.
    known_minimum: float = field(kw_only=True, metadata={"static": True})

    name: ClassVar[str] = "pareto"

    def __post_init__(self) -> None:
        minimum = check_parameter("known_minimum", self.known_minimum, POSITIVE)
        if is_traced(minimum):
            raise UsageError("known_minimum sets which values are valid, so it cannot be traced.")
        self._set_fields(known_minimum=float(minimum))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        support = Support(f"a number from {self.known_minimum:.16g} to 1e140", self.known_minimum)
        return (Input("value", support, LazyText("Leave out smaller values by {where}.")),)

    def observe(self, value: Numbers) -> Any:
        return self.combine(Waits(1.0, 0.0, log_excess(as_float64(value), self.known_minimum), 0.0))

    def marginals(self) -> Marginals:
        return {"index": self.posterior()}

    def predictive(self) -> LogLomax:
        posterior = self.posterior()
        return LogLomax(posterior.shape, posterior.rate, self.known_minimum)

    @in_float64
    def log_evidence(self) -> Array:
        logs = self.summary.total + self.summary.count * jnp.log(self.known_minimum)
        return jnp.subtract(super().log_evidence(), logs)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Pareto(parameters, self.known_minimum).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return Pareto(parameters, self.known_minimum).sample(key)
