"""Vectors of an unknown mean, through noise of known covariance."""

from dataclasses import field

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.numpy.linalg import cholesky
from jax.scipy.linalg import solve_triangular

from streambayes.distributions.arguments import checked_cov
from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.gaussian_roots import conditioned
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.errors import UsageError
from streambayes.models.inputs import REAL
from streambayes.models.model import Marginals
from streambayes.models.multivariate_normal_base import Vectors
from streambayes.models.priors import parameter
from streambayes.precision import as_float64


class MultivariateNormalKnownCov(Vectors):
    """Normal vectors whose covariance, `noise_cov`, is known.

        x ~ Normal(μ, noise_cov)
        μ ~ Normal(mean, cov)

    After n events, μ is conditioned on one observation: their mean, with noise noise_cov / n.
    Without `mean` and `cov` the prior is flat. Either covariance is a matrix, a variance for each
    entry, or one variance for all.

    >>> import streambayes as sb
    >>> prior = MultivariateNormalKnownCov(["a", "b"], noise_cov=[[2, 1], [1, 8]])
    >>> posterior = sb.update(prior, [[1, 10], [3, 30]]).posterior()
    >>> print(posterior.mean(), posterior.sd())
    [ 2. 20.] [1. 2.]
    """

    noise_cov: Numbers = field(kw_only=True)
    cov: Numbers = None

    def __post_init__(self) -> None:
        if (self.mean is None) != (self.cov is None):
            given, absent = ("mean", "cov") if self.cov is None else ("cov", "mean")
            raise UsageError(f"The prior has {given} but no {absent}. Give both, or neither.")
        super().__post_init__()
        size = len(self.names)
        self._settle(noise_cov=checked_cov("noise_cov", self.noise_cov, size, definite=True))
        if self.cov is not None:
            mean = parameter("mean", self.mean, REAL, (size,)) + np.zeros(size)
            self._settle(mean=mean, cov=checked_cov("cov", self.cov, size, definite=True))

    @property
    @in_float64
    def alpha(self) -> Array:
        """Σx with the prior's share, for the natural parameter noise_cov⁻¹ μ."""
        total = self.summary.count * self.summary.mean
        return as_float64(total if self.cov is None else total + self._worth() @ self.mean)

    @property
    @in_float64
    def nu(self) -> Array:
        """The count with the prior's share: a matrix, since a prior's worth varies by direction."""
        count = self.summary.count * jnp.eye(len(self.names))
        return as_float64(count if self.cov is None else count + self._worth())

    @in_float64
    def posterior(self) -> Gaussian:
        return self._given_mean()[0]

    def marginals(self) -> Marginals:
        posterior = self.posterior()
        return {self._each("mean"): Normal(posterior.mean(), posterior.sd())}

    @in_float64
    def predictive(self) -> Gaussian:
        return self.posterior() + self._around(jnp.zeros(len(self.names)))

    @in_float64
    def log_evidence(self) -> Array:
        n, size, noise = self.summary.count, len(self.names), cholesky(self.noise_cov)
        squares = (solve_triangular(noise, self.summary.chol, lower=True) ** 2).sum()
        # The density of the events given their mean, in which μ plays no part.
        log_volume = (n - 1) * (jnp.log(noise.diagonal()) + LOG_TWO_PI / 2).sum()
        about_mean = -log_volume - (squares + size * jnp.log(or_one(n))) / 2
        return jnp.add(self._given_mean()[1], jnp.where(n > 0, about_mean, 0.0))

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return self._around(parameters).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return self._around(parameters).sample(key)

    def _around(self, mean: Array) -> Gaussian:
        return Gaussian(mean, cholesky(as_float64(self.noise_cov)))

    def _worth(self) -> Array:
        return as_float64(jnp.linalg.solve(self.cov, self.noise_cov).T)

    def _given_mean(self) -> tuple[Gaussian, Array]:
        """The posterior, and the log density of the events' mean."""
        seen = self.summary
        # NaN is how a Gaussian says that it knows nothing, and that an observation is missing.
        known = jnp.where(seen.count > 0, 1.0, jnp.nan)
        chol = cholesky(self.noise_cov) / jnp.sqrt(or_one(seen.count))
        if self.cov is None:
            return Gaussian(known * seen.mean, jnp.tril(known * chol)), as_float64(jnp.nan)
        # Measured from the events' mean, so that a large offset costs no digits.
        gap, identity = seen.gap_to(self.mean), jnp.eye(len(chol))
        zero = known * jnp.zeros(len(chol))
        step, chol, evidence = conditioned(gap, cholesky(self.cov), identity, zero, chol)
        return Gaussian(seen.mean + (seen.mean_low + step), chol), evidence
