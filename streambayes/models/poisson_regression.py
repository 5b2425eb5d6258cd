"""Poisson regression, in one pass."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.negative_binomial import NegativeBinomial, draw_poisson
from streambayes.distributions.special import poisson_peak
from streambayes.inference.expansion import Expansion, Frame, Rows
from streambayes.models.entry import Entry
from streambayes.models.generalised import Generalised
from streambayes.models.inputs import COUNT, POSITIVE, Input
from streambayes.models.priors import condition
from streambayes.precision import as_float64

_HIGHEST = 42.0
"""A log mean far above any count. Past it the loss goes on as a parabola, and cannot overflow."""
_LEAST_VARIANCE = 1e-18


class Counts(Expansion):
    """With `mass` = Σ μ and `moment` = Σ μ x, for the rows' means μ.

    The loss is Σ μ less a linear term, and it is log Σ μ that is taken to be quadratic. That is
    exact for any change of the intercept, however far a huge count drags it.
    """

    mass: Numbers
    moment: Numbers

    @staticmethod
    def losses(predictors: Array, values: Array) -> Array:
        # Measured from the best fit to each count, since k η and log k! cancel for a large one.
        capped, count = jnp.minimum(predictors, _HIGHEST), or_one(values)
        gap, past = capped - jnp.log(count), predictors - capped
        deviance = jnp.where(values > 0, values * (jnp.expm1(gap) - gap), jnp.exp(capped))
        beyond = past * (jnp.exp(capped) * (1 + past / 2) - values)
        return deviance + beyond - poisson_peak(values)

    @staticmethod
    def derivatives(predictors: Array, values: Array) -> tuple[Array, Array]:
        capped = jnp.minimum(predictors, _HIGHEST)
        means = jnp.exp(capped)
        return means * (1 + (predictors - capped)) - values, means

    @classmethod
    def empty(cls, size: int) -> Self:
        shapes = (), (size,), (size, size), (), (size,)
        return cls(*(np.zeros(shape) for shape in shapes))

    @classmethod
    def of(cls, rows: Rows, frame: Frame) -> Self:
        sums, design, means = cls._sums(rows, frame)
        return cls(*sums, means.sum(), design @ means)

    def moved(self, step: Array) -> Self:
        mean, cov = self._features()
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

    def rebased(self, basis: Array) -> Self:
        return super().rebased(basis).replace(moment=basis @ self.moment)

    def reach(self, step: Array) -> Numbers:
        mean, cov = self._features()
        spread = jnp.abs(step @ cov @ step)
        return jnp.abs(mean @ step) + 3 * jnp.sqrt(spread)

    def _features(self) -> tuple[Array, Array]:
        """The mean and covariance of the features, weighted by μ."""
        mean = self.moment / or_one(self.mass)
        return mean, self.curvature / or_one(self.mass) - jnp.outer(mean, mean)


class PoissonRegression(Generalised):
    """Counts k over exposures t, whose log rate is a linear function of the `features`.

        k ~ Poisson(t · exp(xᵀβ))
        βⱼ ~ Normal(meanⱼ, sdⱼ²)

    The posterior is the normal distribution with the mode and the curvature of the true one.
    `mean` and `sd` are one number, or one for each coefficient with the intercept first. The
    default is weak, and takes its scale from the features and the exposures.

    >>> import streambayes as sb
    >>> state = sb.update(PoissonRegression(["x"], intercept=False, sd=1), [1000], features=[[1]])
    >>> print(state.marginals()["x",].mean().round(6))
    [6.900831]
    """

    name: ClassVar[str] = "poisson-regression"
    _likelihood: ClassVar[type[Expansion]] = Counts

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("value", COUNT, "For measurements, use --model regression."),
            Input("features", entries=tuple(self.features)),
            Input("exposure", POSITIVE, "Leave out rows with no exposure by --where.", default=1.0),
        )

    def observe(self, value: Numbers, features: Numbers, exposure: Numbers = 1.0) -> Any:
        return self._observed(value, features, jnp.log(as_float64(exposure)))

    def predictive(self, features: Any, exposure: Any = 1.0) -> NegativeBinomial:
        """The count of a new event, or of one for each row of features.

        Its rate is taken to be gamma, with the mode and curvature that its logarithm has.
        """
        mean, sd = self._predictor(features)
        shape = 1 / jnp.maximum(sd**2, _LEAST_VARIANCE)
        exposure = condition("exposure", exposure, POSITIVE)
        return NegativeBinomial(shape, shape * jnp.exp(-mean - jnp.log(exposure)))

    def log_likelihood(
        self, parameters: Array, value: Numbers, features: Numbers, exposure: Numbers = 1.0
    ) -> Array:
        predictor = self._plane(parameters, features) + jnp.log(as_float64(exposure))
        return -Counts.losses(predictor, as_float64(value))

    def draw(
        self, key: Array, parameters: Array, features: Numbers, exposure: Numbers = 1.0
    ) -> Array:
        return draw_poisson(key, as_float64(exposure) * jnp.exp(self._plane(parameters, features)))


ENTRY = Entry(
    (PoissonRegression,),
    group="Several columns",
    about="How a rate depends on other columns: Poisson regression.",
    use_when="Each row counts independent things, at a rate that may rise or fall with the columns "
    "in --features. If rows cover unequal spans, give those in --exposure. For counts that come "
    "in bursts the intervals are too narrow.",
    parameters="intercept (unless --no-intercept), and under each feature's name the change in "
    "the log rate for a unit of it.",
    prior="mean,sd: each coefficient is Normal(mean, sd²). Each is one number, or a list with the "
    "intercept first. The default is weak, takes its scale from the features, and has no evidence.",
    example="--model poisson-regression --value claims --features age,region --exposure years",
)
