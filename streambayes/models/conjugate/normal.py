"""The conjugate models of normal values: with neither parameter known, or with one of them."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.multivariate.normal_inverse_gamma import NormalInverseChiSquared
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI, gamma_log_moment, log1p_ratio
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.inputs import LARGEST, REAL, Support
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import (
    Positive,
    Real,
    check_parameter,
    check_weighted_guess,
    if_proper,
)
from streambayes.models.core.summary import MomentsModel
from streambayes.models.pooling.families import NormalHierarchy, NormalInverseGammaHierarchy
from streambayes.precision import as_float64

PRIOR_SD = Support("a number above 0, or inf for a flat prior", low=1 / LARGEST, high=np.inf)


VARIANCE = Support("a number from 0 to 1e280", low=0, high=LARGEST**2)


class NormalInverseGamma(MomentsModel):
    """Normal values of unknown mean and variance.

        x ~ Normal(μ, σ²)
        μ | σ² ~ Normal(mean, σ² / kappa)
        σ² ~ InverseGamma(df / 2, df · variance / 2)

    After n values with mean x̄ and centred squares S:

        kappa′ = kappa + n        mean′ = (kappa · mean + n x̄) / kappa′
        df′ = df + n              df′ · variance′ = df · variance + S + (x̄ − mean)² n kappa / kappa′

    Without `mean`, kappa is 0: μ is flat, and one event goes to finding it, so df′ = df + n − 1.
    Without `variance`, df is 0 and p(σ²) ∝ 1/σ². Without either, the interval is Student's. A
    `mean` or `variance` given without its weight is worth one event.

    Args:
        mean: A guess at the mean μ.
        kappa: How many events the guess at the mean is worth.
        variance: A guess at the variance σ².
        df: How many events the guess at the variance is worth.

    Example:
        >>> import streambayes as sb
        >>> wings = [1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08]
        >>> state = sb.update(NormalInverseGamma(mean=1.9, kappa=1, variance=0.01, df=1), wings)
        >>> print(f"{state.marginals()['mean'].mean():.3f}", state.posterior().df)
        1.814 10.0
    """

    mean: Numbers = None
    kappa: Numbers = None
    variance: Numbers = None
    df: Numbers = None

    name: ClassVar[str] = "normal"

    def __post_init__(self) -> None:
        self._set_fields(**check_weighted_guess(self, "mean", REAL, "kappa"))
        self._set_fields(**check_weighted_guess(self, "variance", VARIANCE, "df"))
        super().__post_init__()

    @property
    @in_float64
    def alpha(self) -> Array:
        """[Σx, Σx²] with the prior's share, for the natural parameter [μ/σ², −1/(2σ²)]."""
        summary = self.summary
        total = self.kappa * self.mean + summary.count * summary.mean
        prior_squares = self.df * self.variance + self.kappa * self.mean**2
        return jnp.stack([total, prior_squares + summary.squares + summary.count * summary.mean**2])

    @property
    @in_float64
    def nu(self) -> Array:
        """The number of events with the prior's share, `kappa`."""
        return as_float64(self.kappa + self.summary.count)

    @in_float64
    def posterior(self) -> NormalInverseChiSquared:
        n, kappa = self.summary.count, self.nu
        loc = self.kappa / or_one(kappa) * self.mean + n / or_one(kappa) * self.summary.mean
        started = (n > 0) | ((self.kappa > 0) & (self.df * self.variance > 0))
        df = self.df + (n - (self.kappa == 0))
        variance = (self.df * self.variance + self._added_squares()) / or_one(df)
        return NormalInverseChiSquared(jnp.where(started, loc, jnp.nan), kappa, variance, df)

    def marginals(self) -> Marginals:
        posterior = self.posterior()
        return {"mean": posterior.of_mean(), "variance": posterior.of_variance()}

    def hierarchy(self) -> NormalInverseGammaHierarchy:
        summary, n = self.summary, self.summary.count
        return NormalInverseGammaHierarchy(n, n, summary.mean, summary.squares / or_one(n))

    def predictive(self) -> Univariate:
        return self.posterior().of_next()

    @in_float64
    def log_evidence(self) -> Array:
        n = self.summary.count
        of_noise = noise_log_evidence(self.df, self.variance, n, self._added_squares())
        return of_noise - if_proper(lambda kappa: log1p_ratio(n, kappa) / 2, self.kappa)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Normal(parameters[0], jnp.sqrt(parameters[1])).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return parameters[0] + jnp.sqrt(parameters[1]) * jax.random.normal(key)

    def _added_squares(self) -> Numbers:
        """Return what the data add to df · variance."""
        summary = self.summary
        weight = self.kappa * summary.count / or_one(self.kappa + summary.count)
        return summary.squares + weight * summary.deviation(self.mean) ** 2


class NormalKnownVariance(MomentsModel):
    """Normal values of unknown mean, whose standard deviation is known.

        x ~ Normal(μ, noise_sd²)
        μ ~ Normal(mean, sd²)

    After n values with mean x̄, precisions add and weigh the two means:

        1 / sd′² = 1 / sd² + n / noise_sd²
        mean′ = sd′² · (mean / sd² + n x̄ / noise_sd²)

    Without `mean` and `sd` the prior is flat, which is sd = inf.

    Args:
        noise_sd: The standard deviation of one value.
        mean: The prior's mean for μ.
        sd: The prior's standard deviation for μ.

    Example:
        >>> import streambayes as sb
        >>> posterior = sb.update(NormalKnownVariance(noise_sd=2), [9, 10, 11, 14]).posterior()
        >>> print(posterior.mean(), posterior.sd())
        11.0 1.0
    """

    noise_sd: Positive
    mean: Numbers = None
    sd: Numbers = None

    name: ClassVar[str] = "normal"

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.sd is None):
            given, absent = ("mean", "sd") if self.sd is None else ("sd", "mean")
            raise UsageError(f"The prior has {given} but no {absent}. Give both, or neither.")
        self._set_fields(
            mean=check_parameter("mean", 0 if self.mean is None else self.mean, REAL),
            sd=check_parameter("sd", np.inf if self.sd is None else self.sd, PRIOR_SD),
        )
        super().__post_init__()

    @property
    @in_float64
    def alpha(self) -> Array:
        """Σx with the prior's share, for the natural parameter μ / noise_sd²."""
        return as_float64(self._prior_weight() * self.mean + self.summary.count * self.summary.mean)

    @property
    @in_float64
    def nu(self) -> Array:
        """The number of events with the prior's share, noise_sd² / sd²."""
        return as_float64(self._prior_weight() + self.summary.count)

    @in_float64
    def posterior(self) -> Normal:
        nu = or_one(self.nu)
        loc = self._prior_weight() / nu * self.mean + self.summary.count / nu * self.summary.mean
        return Normal(jnp.where(self.nu > 0, loc, jnp.nan), self.noise_sd / jnp.sqrt(nu))

    def marginals(self) -> Marginals:
        return {"mean": self.posterior()}

    def hierarchy(self) -> NormalHierarchy:
        n = self.summary.count
        return NormalHierarchy(n, n / self.noise_sd**2, self.summary.mean)

    @in_float64
    def predictive(self) -> Normal:
        posterior = self.posterior()
        return Normal(posterior.loc, jnp.hypot(posterior.scale, self.noise_sd))

    @in_float64
    def log_evidence(self) -> Array:
        summary, proper = self.summary, self.sd < jnp.inf
        # x̄ is normal about the prior's mean, with √n times this spread.
        root_n = jnp.where(summary.count > 0, jnp.sqrt(or_one(summary.count)), 0.0)
        spread = jnp.hypot(self.noise_sd, root_n * jnp.where(proper, self.sd, 1.0))
        z_score = root_n * summary.deviation(self.mean) / spread
        misfit = summary.squares / self.noise_sd**2 + z_score**2
        log_volume = (summary.count - 1) * jnp.log(self.noise_sd) + jnp.log(spread)
        return jnp.where(proper, -log_volume - (misfit + summary.count * LOG_TWO_PI) / 2, jnp.nan)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Normal(parameters, self.noise_sd).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return Normal(parameters, self.noise_sd).sample(key)

    def _prior_weight(self) -> Numbers:
        """Return how many events the prior is worth."""
        return (self.noise_sd / self.sd) ** 2


class NormalKnownMean(MomentsModel):
    """Normal values of unknown variance, about a known mean.

        x ~ Normal(known_mean, σ²)
        σ² ~ InverseGamma(df / 2, df · variance / 2)

    Each value adds 1 to df, and (x − known_mean)² to df · variance. Without `variance`, df is 0 and
    p(σ²) ∝ 1/σ², which suits any unit. A `variance` without `df` is worth one event.

    Args:
        known_mean: The values' mean.
        variance: A guess at the variance σ².
        df: How many events the guess is worth.

    Example:
        >>> import streambayes as sb
        >>> print(sb.update(NormalKnownMean(known_mean=10), [9, 11, 12, 8]).posterior().mean())
        5.0
    """

    known_mean: Real
    variance: Numbers = None
    df: Numbers = None

    name: ClassVar[str] = "normal"

    def __post_init__(self) -> None:
        self._set_fields(**check_weighted_guess(self, "variance", VARIANCE, "df"))
        super().__post_init__()

    @in_float64
    def observe(self, value: Numbers) -> Any:
        return self.summary.add(value - self.known_mean)

    @property
    def alpha(self) -> Array:
        """Σ(x − known_mean)² with the prior's share, for the natural parameter −1/(2σ²)."""
        return as_float64(2 * self.posterior().scale)

    @property
    def nu(self) -> Array:
        """The posterior's df less 2, since the precision has the density τ^(ν/2) · exp(−ατ/2)."""
        return as_float64(2 * self.posterior().shape - 2)

    @in_float64
    def posterior(self) -> InverseGamma:
        squares = self.df * self.variance + self._squares()
        return InverseGamma((self.df + self.summary.count) / 2, squares / 2)

    def marginals(self) -> Marginals:
        return {"variance": self.posterior()}

    @in_float64
    def predictive(self) -> Student:
        posterior = self.posterior()
        scale = jnp.sqrt(or_one(posterior.scale) / or_one(posterior.shape))
        scale = jnp.where(posterior.scale > 0, scale, 0.0)
        return Student(self.known_mean, scale, 2 * posterior.shape)

    @in_float64
    def log_evidence(self) -> Array:
        return noise_log_evidence(self.df, self.variance, self.summary.count, self._squares())

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Normal(self.known_mean, jnp.sqrt(parameters)).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return Normal(self.known_mean, jnp.sqrt(parameters)).sample(key)

    def _squares(self) -> Numbers:
        """Return Σ(x − known_mean)². The summary is of those differences."""
        return self.summary.squares + self.summary.count * self.summary.mean**2


def noise_log_evidence(df: Numbers, variance: Numbers, count: Numbers, squares: Numbers) -> Array:
    """Return the log density of `count` normal errors whose squares sum to `squares`.

    Their variance is averaged over InverseGamma(df / 2, df · variance / 2). If that is improper,
    the result is NaN.
    """

    def evidence(df: Array, variance: Array) -> Numbers:
        averaged = gamma_log_moment(df / 2, df * variance / 2, count / 2, squares / 2)
        return averaged - count * LOG_TWO_PI / 2

    return if_proper(evidence, df, variance)
