"""Amounts that are often 0, and otherwise log-normal."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.hurdle import ChanceAndNormal, HurdleLogStudent
from streambayes.distributions.log_student import LogStudent
from streambayes.models.bernoulli import BetaBernoulli, Outcomes
from streambayes.models.entry import Entry
from streambayes.models.inputs import NON_NEGATIVE, Input
from streambayes.models.lognormal import LogNormal
from streambayes.models.model import Marginals, Model
from streambayes.models.moments import Moments
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_CHANCE_PRIOR = ("a", "b")
_AMOUNT_PRIOR = ("mean", "kappa", "variance", "df")


class Purchases(Pytree):
    count: Numbers
    logs: Moments
    """Of the amounts above 0."""


class HurdleLogNormal(Model):
    """A Bernoulli model of whether a value is above 0, and a log-normal one of those that are.

        P(x > 0) = p                        p ~ Beta(a, b)
        log x | x > 0 ~ Normal(μ, σ²)       as `LogNormal`, with mean, kappa, variance and df

    The marginals are p, the mean μ and variance σ² of the logarithm, and the median exp(μ) of the
    amounts above 0. That median has an interval but no posterior mean: its centre is exp(mean).
    Nor has the expected value, p · exp(μ + σ²/2), whose quantiles `simulate` gives.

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

    def __post_init__(self) -> None:
        for part, names in ((BetaBernoulli, _CHANCE_PRIOR), (LogNormal, _AMOUNT_PRIOR)):
            checked = part(**_fields(self, names))
            self._settle(**_fields(checked, names))
        super().__post_init__()

    @property
    def chance(self) -> BetaBernoulli:
        """The state of whether a value is above 0."""
        seen = Outcomes(self.summary.count, self.summary.logs.count)
        return BetaBernoulli().replace(**_fields(self, _CHANCE_PRIOR), summary=seen)

    @property
    def amount(self) -> LogNormal:
        """The state of the values above 0."""
        return LogNormal().replace(**_fields(self, _AMOUNT_PRIOR), summary=self.summary.logs)

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (
            Input("value", NON_NEGATIVE, "Leave out refunds by --where, or use --model normal."),
        )

    def empty(self) -> Purchases:
        return Purchases(np.zeros(()), Moments.empty())

    @in_float64
    def observe(self, value: Numbers) -> Any:
        before = self.summary.logs
        after = before.add(jnp.log(or_one(value)))
        logs = jax.tree.map(lambda new, old: jnp.where(value > 0, new, old), after, before)
        return Purchases(self.summary.count + 1, logs)

    @in_float64
    def combine(self, other: Purchases) -> Any:
        return Purchases(self.summary.count + other.count, self.summary.logs.combine(other.logs))

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return Purchases(weight * self.summary.count, self.summary.logs.decay(weight))

    def densities(self) -> Any:
        return self.summary.logs.count

    @property
    def alpha(self) -> Array:
        """That of `chance`, and then the two of `amount`."""
        return jnp.append(self.chance.alpha, self.amount.alpha)

    @property
    def nu(self) -> Array:
        """That of `chance`, and that of `amount`."""
        return jnp.stack([self.chance.nu, self.amount.nu])

    def posterior(self) -> ChanceAndNormal:
        p, log = self.chance.posterior(), self.amount.posterior()
        return ChanceAndNormal(p.a, p.b, log.loc, log.kappa, log.variance, log.df)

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


ENTRY = Entry(
    (HurdleLogNormal,),
    group="Measurements",
    about="The chance of an amount above 0, and the typical size of one.",
    use_when="Most rows are 0 and the rest have a long right tail: revenue per visitor, claims, "
    "rainfall. For the average over all rows, zeros included, use normal.",
    parameters="p, the chance of a value above 0; mean and variance, of the natural logarithm of "
    "those values; median, their typical size, which is exp(mean). The median has an interval, "
    "but its posterior has no mean or sd.",
    prior="a=1,b=1,mean,kappa,variance,df: a and b as for bernoulli, and the rest as for "
    "lognormal. The default suits any unit and has no evidence.",
    example="--model hurdle-lognormal --value revenue --by campaign",
)
