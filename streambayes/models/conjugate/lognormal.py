"""The log-normal model of positive amounts, and its hurdle form for amounts that are often 0."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.student import LogStudent
from streambayes.distributions.mixtures.hurdle import HurdleLogStudent, HurdlePosterior
from streambayes.models.conjugate.bernoulli import BetaBernoulli, Outcomes
from streambayes.models.conjugate.normal import NormalInverseGamma
from streambayes.models.core.inputs import NON_NEGATIVE, POSITIVE, Input
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.summary import Moments
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, select_tree
from streambayes.spelling import LazyText


class LogNormal(NormalInverseGamma):
    """Positive values whose logarithms are normal.

        log x ~ Normal(μ, σ²)

    The prior, the posterior and the summary are those of `NormalInverseGamma` for log x, and exp(μ)
    is the median of x. The evidence and the predictive are of x itself, so they carry the Jacobian
    1/x and can be compared with those of other models.

    Args:
        mean: A guess at the mean μ.
        kappa: How many events the guess at the mean is worth.
        variance: A guess at the variance σ².
        df: How many events the guess at the variance is worth.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(LogNormal(), [10, 100, 1000])
        >>> print(f"{state.predictive().quantile(0.5):.1f}")
        100.0
    """

    name: ClassVar[str] = "lognormal"
    log_parameters = ("mean", "variance")
    inputs = (
        Input(
            "value",
            POSITIVE,
            LazyText("For values that may be 0 or negative, use {model}.", model="normal"),
        ),
    )

    def observe(self, value: Numbers) -> Any:
        return super().observe(jnp.log(as_float64(value)))

    def predictive(self) -> LogStudent:
        log = self.posterior().of_next()
        return LogStudent(log.loc, log.scale, log.df)

    @in_float64
    def log_evidence(self) -> Array:
        return jnp.subtract(super().log_evidence(), self.summary.count * self.summary.mean)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        log = jnp.log(as_float64(value))
        return super().log_likelihood(parameters, log) - log

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.exp(super().draw(key, parameters))


_CHANCE_PRIOR = ("a", "b")
_AMOUNT_PRIOR = ("mean", "kappa", "variance", "df")


class HurdleMoments(Pytree):
    """The number of values, and the moments of the logarithms of those above 0."""

    count: Numbers
    logs: Moments


class HurdleLogNormal(Model):
    """Amounts that are often 0, and otherwise log-normal.

        P(x > 0) = p                        p ~ Beta(a, b)
        log x | x > 0 ~ Normal(μ, σ²)       as `LogNormal`, with mean, kappa, variance and df

    The marginals are p, the mean μ and variance σ² of the logarithm, and the median exp(μ) of the
    amounts above 0. That median has an interval but no posterior mean: its centre is exp(mean). Nor
    has the expected value, p · exp(μ + σ²/2), whose quantiles `simulate` gives.

    Args:
        a: The prior's count of values above 0.
        b: The prior's count of zeros.
        mean: A guess at the mean μ.
        kappa: How many events the guess at the mean is worth.
        variance: A guess at the variance σ².
        df: How many events the guess at the variance is worth.

    Example:
        >>> import streambayes as sb
        >>> marginals = sb.update(HurdleLogNormal(), [0, 0, 0, 10, 0, 0, 40, 0]).marginals()
        >>> print(marginals["p"].mean(), f"{marginals['median'].quantile(0.5):.1f}")
        0.3 20.0
    """

    a: Numbers = 1.0
    b: Numbers = 1.0
    mean: Numbers = None
    kappa: Numbers = None
    variance: Numbers = None
    df: Numbers = None

    name: ClassVar[str] = "hurdle-lognormal"
    summary_depends_on_prior: ClassVar[bool] = False
    log_parameters = LogNormal.log_parameters
    inputs = (
        Input(
            "value",
            NON_NEGATIVE,
            LazyText("Leave out refunds by {where}, or use {model}.", model="normal"),
        ),
    )

    def __post_init__(self) -> None:
        for part, names in ((BetaBernoulli, _CHANCE_PRIOR), (LogNormal, _AMOUNT_PRIOR)):
            checked = part(**_fields(self, names))
            self._set_fields(**_fields(checked, names))
        super().__post_init__()

    @property
    def chance(self) -> BetaBernoulli:
        """The Bernoulli state of whether a value is above 0."""
        summary = Outcomes(self.summary.count, self.summary.logs.count)
        return BetaBernoulli().replace(**_fields(self, _CHANCE_PRIOR), summary=summary)

    @property
    def amount(self) -> LogNormal:
        """The log-normal state of the values above 0."""
        return LogNormal().replace(**_fields(self, _AMOUNT_PRIOR), summary=self.summary.logs)

    def empty(self) -> HurdleMoments:
        return HurdleMoments(np.zeros(()), Moments.empty())

    @in_float64
    def observe(self, value: Numbers) -> Any:
        logs = self.summary.logs
        logs = select_tree(value > 0, logs.add(jnp.log(or_one(value))), logs)
        return HurdleMoments(self.summary.count + 1, logs)

    @in_float64
    def combine(self, other: HurdleMoments) -> Any:
        summary = self.summary
        return HurdleMoments(summary.count + other.count, summary.logs.combine(other.logs))

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return HurdleMoments(weight * self.summary.count, self.summary.logs.decay(weight))

    def densities(self) -> Any:
        return self.summary.logs.count

    @property
    def alpha(self) -> Array:
        """The α of `chance`, and then the two of `amount`."""
        return jnp.append(self.chance.alpha, self.amount.alpha)

    @property
    def nu(self) -> Array:
        """The ν of `chance`, and that of `amount`."""
        return jnp.stack([self.chance.nu, self.amount.nu])

    def posterior(self) -> HurdlePosterior:
        p, log = self.chance.posterior(), self.amount.posterior()
        return HurdlePosterior(p.a, p.b, log.loc, log.kappa, log.variance, log.df)

    def marginals(self) -> Marginals:
        centre = self.amount.posterior().of_mean()
        median = LogStudent(centre.loc, centre.scale, centre.df)
        return {**self.chance.marginals(), **self.amount.marginals(), "median": median}

    def predictive(self) -> HurdleLogStudent:
        p, amount = self.chance.posterior(), self.amount.predictive()
        return HurdleLogStudent(p.a, p.b, amount.loc, amount.scale, amount.df)

    def log_evidence(self) -> Array:
        return self.chance.log_evidence() + self.amount.log_evidence()

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        paid = as_float64(value) > 0
        amount = self.amount.log_likelihood(parameters[1:], or_one(value))
        return self.chance.log_likelihood(parameters[0], paid) + jnp.where(paid, amount, 0.0)

    def draw(self, key: Array, parameters: Array) -> Array:
        first, second = jax.random.split(key)
        return self.chance.draw(first, parameters[0]) * self.amount.draw(second, parameters[1:])


def _fields(model: Model, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names}
