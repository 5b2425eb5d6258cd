"""Logistic regression, in one pass."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.bernoulli import Bernoulli
from streambayes.inference.expansion import Expansion, Frame, Rows
from streambayes.models.entry import Entry
from streambayes.models.generalised import Generalised
from streambayes.models.inputs import BINARY, Input
from streambayes.precision import as_float64

_SLACK = 10.0
"""In nats: what a few rows may cost without refuting an expansion."""
_NODES = np.arange(-36, 36.5, 0.5)
_WIDE = 3.0


class Outcomes(Expansion):
    """A quadratic, with Σ x and Σ 1 over the zeros and over the ones, by which to check it."""

    totals: Numbers
    counts: Numbers

    @staticmethod
    def losses(predictors: Array, values: Array) -> Array:
        against = (1 - 2 * values) * predictors
        return jnp.maximum(against, 0) + _log1p(jnp.exp(-jnp.abs(against)))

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
    def of(cls, rows: Rows, frame: Frame) -> Self:
        sides = rows.weights * (1 - rows.values), rows.weights * rows.values
        totals = jnp.stack([rows.design @ side for side in sides])
        return cls(*cls._sums(rows, frame)[0], totals, jnp.stack([side.sum() for side in sides]))

    def is_refuted(self, coefficients: Array) -> Numbers:
        # By Jensen's inequality, each side loses at least what it would at its mean.
        means = self.totals @ coefficients / or_one(self.counts)
        return self.counts @ self.losses(means, jnp.arange(2.0)) > 2 * self.loss + _SLACK


class LogisticRegression(Generalised):
    """A yes or a no whose log odds are a linear function of the `features`.

        y ~ Bernoulli(1 / (1 + exp(−xᵀβ)))
        βⱼ ~ Normal(meanⱼ, sdⱼ²)

    The posterior is the normal distribution with the mode and the curvature of the true one.
    `mean` and `sd` are one number, or one for each coefficient with the intercept first. The
    default is weak, and takes its scale from the features.

    >>> import streambayes as sb
    >>> state = sb.update(LogisticRegression(["x"]), [0, 1, 0, 1], features=[[0], [1], [2], [3]])
    >>> print(state.marginals()["intercept", "x"].mean().round(2))
    [-1.29  0.86]
    """

    name: ClassVar[str] = "logistic"
    _likelihood: ClassVar[type[Expansion]] = Outcomes

    @property
    def inputs(self) -> tuple[Input, ...]:
        value = Input("value", BINARY, "For counts, use --model poisson-regression.")
        return value, Input("features", entries=tuple(self.features))

    def observe(self, value: Numbers, features: Numbers) -> Any:
        return self._observed(value, features, 0.0)

    def predictive(self, features: Any) -> Bernoulli:
        """The value of a new event with these features, or of one for each row of them."""
        mean, sd = self._predictor(features)
        return Bernoulli(_mean_chance(mean, sd), _mean_chance(-mean, sd))

    def log_likelihood(self, parameters: Array, value: Numbers, features: Numbers) -> Array:
        return -Outcomes.losses(self._plane(parameters, features), as_float64(value))

    def draw(self, key: Array, parameters: Array, features: Numbers) -> Array:
        chance = jax.nn.sigmoid(self._plane(parameters, features))
        return as_float64(jax.random.bernoulli(key, chance))


def _log1p(x: Array) -> Array:
    """For x from 0 to 1, as 2 artanh(x / (2 + x)). XLA vectorises a series, but no logarithm."""
    ratio = x / (2 + x)
    total: Numbers = 0.0
    for power in range(33, 0, -2):
        total = total * ratio**2 + 2 / power
    return jnp.asarray(ratio * total)


@jax.jit
@jnp.vectorize
def _mean_chance(mean: Array, sd: Array) -> Array:
    """P(L < η) for a normal η and a logistic L, by the trapezium rule over the narrower."""
    normal, logistic = np.exp(-((_NODES / 4) ** 2) / 2), np.cosh(_NODES / 2) ** -2
    narrow = jax.nn.sigmoid(mean + sd * _NODES / 4) @ (normal / normal.sum())
    wide = ndtr((mean - _NODES) / jnp.maximum(sd, _WIDE)) @ (logistic / logistic.sum())
    return jnp.maximum(jnp.where(sd < _WIDE, narrow, wide), np.finfo(np.float64).tiny)


ENTRY = Entry(
    (LogisticRegression,),
    group="Several columns",
    about="How the chance of a yes depends on other columns: logistic regression.",
    use_when="Each row is a yes or a no whose chance may rise or fall with the columns in "
    "--features, and you want the effects or predictions. Shuffle a file sorted by --value.",
    parameters="intercept (unless --no-intercept), and under each feature's name the change in "
    "the log odds for a unit of it.",
    prior="mean,sd: each coefficient is Normal(mean, sd²). Each is one number, or a list with the "
    "intercept first. The default is weak, takes its scale from the features, and has no evidence.",
    example='--model logistic --value "arr_delay > 15" --features hour,distance --by origin',
)
