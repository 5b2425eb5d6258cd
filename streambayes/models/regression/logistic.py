"""Logistic regression, in one pass."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from streambayes.distributions import vectorised
from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.discrete.bounded import Bernoulli
from streambayes.inference.glm import AffineFrame, DesignRows, LossExpansion
from streambayes.models.core.inputs import BINARY, Input
from streambayes.models.regression.glm import GeneralisedLinearModel
from streambayes.precision import as_float64
from streambayes.spelling import LazyText

_SLACK = 10.0
"""The loss, in nats, that a few rows may add without refuting an expansion."""
_NODES = np.arange(-36, 36.5, 0.5)
_WIDE = 3.0


class LogisticExpansion(LossExpansion):
    """The quadratic expansion of the folded rows' logistic loss.

    It also keeps Σ x and Σ 1 over the zeros and over the ones, by which to check the expansion.
    """

    totals: Numbers
    counts: Numbers

    @staticmethod
    def losses(predictors: Array, values: Array) -> Array:
        against = (1 - 2 * values) * predictors
        return jnp.maximum(against, 0) + vectorised.log1p(jnp.exp(-jnp.abs(against)))

    @staticmethod
    def derivatives(predictors: Array, values: Array) -> tuple[Array, Array]:
        sign = 1 - 2 * values
        wrong = sign * predictors > 0
        odds = jnp.exp(jnp.where(wrong, -sign, sign) * predictors)
        likelier = 1 / (1 + odds)
        return sign * likelier * jnp.where(wrong, 1.0, odds), odds * likelier**2

    @classmethod
    def empty(cls, size: int) -> Self:
        shapes = (), (size,), (size, size), (2, size), (2,)
        return cls(*(np.zeros(shape) for shape in shapes))

    @classmethod
    def from_rows(cls, rows: DesignRows, frame: AffineFrame) -> Self:
        sides = rows.weights * (1 - rows.values), rows.weights * rows.values
        totals = jnp.stack([rows.design @ side for side in sides])
        return cls(*cls._sums(rows, frame)[0], totals, jnp.stack([side.sum() for side in sides]))

    def is_refuted(self, coefficients: Array) -> Numbers:
        # By Jensen's inequality, each side loses at least what it would at its mean.
        means = self.totals @ coefficients / or_one(self.counts)
        return self.counts @ self.losses(means, jnp.arange(2.0)) > 2 * self.loss + _SLACK


class LogisticRegression(GeneralisedLinearModel):
    """Logistic regression: a yes or a no whose log odds are linear in the features.

        y ~ Bernoulli(1 / (1 + exp(−xᵀβ)))
        βⱼ ~ Normal(meanⱼ, sdⱼ²)

    The posterior is the normal distribution with the mode and the curvature of the true one. `mean`
    and `sd` are one number, or one for each coefficient with the intercept first. The default is
    weak, and takes its scale from the features.

    Args:
        features: The name of each feature.
        intercept: Whether to fit an intercept.
        mean: The prior's mean for the coefficients.
        sd: The prior's standard deviation for the coefficients.

    Example:
        >>> import streambayes as sb
        >>> prior = LogisticRegression(["x"])
        >>> state = sb.update(prior, [0, 1, 0, 1], features=[[0], [1], [2], [3]])
        >>> print(state.marginals()["intercept", "x"].mean().round(2))
        [-1.29  0.86]
    """

    name: ClassVar[str] = "logistic"
    _likelihood: ClassVar[type[LossExpansion]] = LogisticExpansion

    @property
    def inputs(self) -> tuple[Input, ...]:
        value = Input(
            "value", BINARY, LazyText("For counts, use {model}.", model="poisson-regression")
        )
        return value, Input("features", entries=tuple(self.features))

    def observe(self, value: Numbers, features: Numbers) -> Any:
        return self._observe_row(value, features, 0.0)

    def predictive(self, features: Any) -> Bernoulli:
        """Return the distribution of a new event's value.

        Args:
            features: One number for each feature, or a row of them for each event.
        """
        mean, sd = self._predictor_moments(features)
        return Bernoulli(_average_sigmoid(mean, sd), _average_sigmoid(-mean, sd))

    def log_likelihood(self, parameters: Array, value: Numbers, features: Numbers) -> Array:
        predictor = self._linear_predictor(parameters, features)
        return -LogisticExpansion.losses(predictor, as_float64(value))

    def draw(self, key: Array, parameters: Array, features: Numbers) -> Array:
        chance = jax.nn.sigmoid(self._linear_predictor(parameters, features))
        return as_float64(jax.random.bernoulli(key, chance))


@jax.jit
@jnp.vectorize
def _average_sigmoid(mean: Array, sd: Array) -> Array:
    """Average the sigmoid over a normal η.

    That is P(L < η) for a logistic L, by the trapezoid rule over the narrower of the two.
    """
    normal, logistic = np.exp(-((_NODES / 4) ** 2) / 2), np.cosh(_NODES / 2) ** -2
    narrow = jax.nn.sigmoid(mean + sd * _NODES / 4) @ (normal / normal.sum())
    wide = ndtr((mean - _NODES) / jnp.maximum(sd, _WIDE)) @ (logistic / logistic.sum())
    return jnp.maximum(jnp.where(sd < _WIDE, narrow, wide), np.finfo(np.float64).tiny)
