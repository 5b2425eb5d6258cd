"""Poisson regression, in one pass."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.discrete.unbounded import NegativeBinomial, draw_poisson
from streambayes.distributions.special import saturated_poisson
from streambayes.inference.glm import AffineFrame, DesignRows, LossExpansion
from streambayes.models.core.inputs import COUNT, POSITIVE, Input
from streambayes.models.core.priors import check_array
from streambayes.models.regression.glm import GeneralisedLinearModel
from streambayes.precision import as_float64
from streambayes.spelling import LazyText

_MAX_LOG_MEAN = 42.0
"""A log mean far above any count. Past it the loss goes on as a parabola, and cannot overflow."""
_MIN_VARIANCE = 1e-18


class PoissonExpansion(LossExpansion):
    """The expansion of the folded rows' Poisson loss.

    For the rows' means μ, `mass` is Σ μ and `moment` is Σ μ x. The loss is Σ μ less a linear term,
    and it is log Σ μ that is taken to be quadratic. That is exact for any change of the intercept,
    however far a huge count drags it.
    """

    mass: Numbers
    moment: Numbers

    @staticmethod
    def losses(predictors: Array, values: Array) -> Array:
        # Measured from the best fit to each count, since k η and log k! cancel for a large one.
        capped, count = jnp.minimum(predictors, _MAX_LOG_MEAN), or_one(values)
        gap, past = capped - jnp.log(count), predictors - capped
        deviance = jnp.where(values > 0, values * (jnp.expm1(gap) - gap), jnp.exp(capped))
        beyond = past * (jnp.exp(capped) * (1 + past / 2) - values)
        return deviance + beyond - saturated_poisson(values)

    @staticmethod
    def derivatives(predictors: Array, values: Array) -> tuple[Array, Array]:
        capped = jnp.minimum(predictors, _MAX_LOG_MEAN)
        means = jnp.exp(capped)
        return means * (1 + (predictors - capped)) - values, means

    @classmethod
    def empty(cls, size: int) -> Self:
        shapes = (), (size,), (size, size), (), (size,)
        return cls(*(np.zeros(shape) for shape in shapes))

    @classmethod
    def from_rows(cls, rows: DesignRows, frame: AffineFrame) -> Self:
        sums, design, means = cls._sums(rows, frame)
        return cls(*sums, means.sum(), design @ means)

    def shift(self, step: Array) -> Self:
        mean, cov = self._feature_moments()
        shift = cov @ step
        rise = step @ (mean + shift / 2)
        mass, gain, after = self.mass * jnp.exp(rise), jnp.expm1(rise), mean + shift
        return type(self)(
            self.loss + self.slope @ step + self.mass * (gain - mean @ step),
            self.slope + gain * self.moment + mass * shift,
            mass * (cov + jnp.outer(after, after)),
            mass,
            mass * after,
        )

    def rebase(self, basis: Array) -> Self:
        return super().rebase(basis).replace(moment=basis @ self.moment)

    def curvature_change(self, step: Array) -> Numbers:
        mean, cov = self._feature_moments()
        spread = jnp.abs(step @ cov @ step)
        return jnp.abs(mean @ step) + 3 * jnp.sqrt(spread)

    def _feature_moments(self) -> tuple[Array, Array]:
        """Return the mean and covariance of the features, weighted by μ."""
        mean = self.moment / or_one(self.mass)
        return mean, self.curvature / or_one(self.mass) - jnp.outer(mean, mean)


class PoissonRegression(GeneralisedLinearModel):
    """Poisson regression: counts k over exposures t, whose log rate is linear in the features.

        k ~ Poisson(t · exp(xᵀβ))
        βⱼ ~ Normal(meanⱼ, sdⱼ²)

    The posterior is the normal distribution with the mode and the curvature of the true one. `mean`
    and `sd` are one number, or one for each coefficient with the intercept first. The default is
    weak, and takes its scale from the features and the exposures.

    Args:
        features: The name of each feature.
        intercept: Whether to fit an intercept.
        mean: The prior's mean for the coefficients.
        sd: The prior's standard deviation for the coefficients.

    Example:
        >>> import streambayes as sb
        >>> prior = PoissonRegression(["x"], intercept=False, sd=1)
        >>> state = sb.update(prior, [1000], features=[[1]])
        >>> print(state.marginals()["x",].mean().round(6))
        [6.900831]
    """

    name: ClassVar[str] = "poisson-regression"
    _likelihood: ClassVar[type[LossExpansion]] = PoissonExpansion
    # Its expansion is exact for a change of the intercept, which the sample gives only with noise.
    _trust: ClassVar[float] = 3.0

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("value", COUNT, LazyText("For measurements, use {model}.", model="regression")),
            Input("features", entries=tuple(self.features)),
            Input(
                "exposure",
                POSITIVE,
                LazyText("Leave out rows with no exposure by {where}."),
                default=1.0,
            ),
        )

    def observe(self, value: Numbers, features: Numbers, exposure: Numbers = 1.0) -> Any:
        return self._observe_row(value, features, jnp.log(as_float64(exposure)))

    def predictive(self, features: Any, exposure: Any = 1.0) -> NegativeBinomial:
        """Return the distribution of a new event's count.

        Its rate is taken to be gamma, with the mode and curvature that its logarithm has.

        Args:
            features: One number for each feature, or a row of them for each event.
            exposure: The event's exposure.
        """
        mean, sd = self._predictor_moments(features)
        shape = 1 / jnp.maximum(sd**2, _MIN_VARIANCE)
        exposure = check_array("exposure", exposure, POSITIVE)
        return NegativeBinomial(shape, shape * jnp.exp(-mean - jnp.log(exposure)))

    def log_likelihood(
        self, parameters: Array, value: Numbers, features: Numbers, exposure: Numbers = 1.0
    ) -> Array:
        predictor = self._linear_predictor(parameters, features) + jnp.log(as_float64(exposure))
        return -PoissonExpansion.losses(predictor, as_float64(value))

    def draw(
        self, key: Array, parameters: Array, features: Numbers, exposure: Numbers = 1.0
    ) -> Array:
        rate = jnp.exp(self._linear_predictor(parameters, features))
        return draw_poisson(key, as_float64(exposure) * rate)
