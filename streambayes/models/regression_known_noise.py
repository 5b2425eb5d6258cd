"""Linear regression through noise of known size."""

from dataclasses import field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.errors import UsageError
from streambayes.models.inputs import POSITIVE
from streambayes.models.model import Marginals
from streambayes.models.normal_known_variance import PRIOR_SD
from streambayes.models.priors import parameter
from streambayes.models.regression_base import Linear
from streambayes.precision import as_float64


class RegressionKnownNoise(Linear):
    """A linear regression whose noise has the known standard deviation `noise_sd`.

        y ~ Normal(xᵀβ, noise_sd²)
        βⱼ ~ Normal(meanⱼ, sdⱼ²)

    With K = diag(noise_sd² / sd²), the posterior is normal, and its mode is ridge regression:

        mean′ = (XᵀX + K)⁻¹ (Xᵀy + K · mean)        cov′ = noise_sd² (XᵀX + K)⁻¹

    `mean` and `sd` are one number, or one for each coefficient with the intercept first. The mean
    is 0 unless given. The default sd, inf, is flat, and any flat coefficient leaves no evidence.

    >>> import streambayes as sb
    >>> prior = RegressionKnownNoise(["x"], intercept=False, noise_sd=1, sd=1)
    >>> print(sb.update(prior, [1], features=[[1]]).predictive([1]).sd().round(6))
    1.224745
    """

    noise_sd: Numbers = field(kw_only=True)
    sd: Numbers = None

    def __post_init__(self) -> None:
        if self.mean is not None and self.sd is None:
            raise UsageError("The prior has mean but no sd. Give sd too.")
        super().__post_init__()
        self._settle(
            noise_sd=parameter("noise_sd", self.noise_sd, POSITIVE),
            sd=self._per_coefficient("sd", np.inf, PRIOR_SD),
        )

    @property
    @in_float64
    def alpha(self) -> Array:
        """[Xᵀy, XᵀX by rows] with the prior's share, for [β, −ββᵀ/2] / noise_sd²."""
        return self._products()[0]

    @property
    def nu(self) -> Array:
        return as_float64(self.summary.count)

    @in_float64
    def posterior(self) -> Gaussian:
        coefficients = self._fit().coefficients()
        return Gaussian(coefficients.loc, self.noise_sd * coefficients.chol)

    @in_float64
    def marginals(self) -> Marginals:
        each = self._fit().coefficients()
        return {self.coefficient_names: Normal(each.loc, self.noise_sd * each.spread)}

    @in_float64
    def predictive(self, features: Any) -> Normal:
        """The value of a new event with these features, or of one for each row of them."""
        height = self._height(self._fit(), features)
        return Normal(height.loc, self.noise_sd * jnp.hypot(1.0, height.spread))

    @in_float64
    def log_evidence(self) -> Array:
        fitted, n = self._fit(), self.summary.count
        peak = -(fitted.squares / self.noise_sd**2 + n * LOG_TWO_PI) / 2
        return jnp.subtract(peak - n * jnp.log(self.noise_sd), fitted.log_shrinkage)

    def log_likelihood(self, parameters: Array, value: Numbers, features: Numbers) -> Array:
        return Normal(self._plane(parameters, features), self.noise_sd).log_prob(value)

    def draw(self, key: Array, parameters: Array, features: Numbers) -> Array:
        return Normal(self._plane(parameters, features), self.noise_sd).sample(key)

    def _penalty(self) -> Numbers:
        return (self.noise_sd / self.sd) ** 2
