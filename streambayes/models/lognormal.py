"""Positive measurements whose logarithms are normal."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.log_student import LogStudent
from streambayes.models.entry import Entry
from streambayes.models.inputs import POSITIVE, Input
from streambayes.models.normal import NormalInverseGamma
from streambayes.precision import as_float64


class LogNormal(NormalInverseGamma):
    """The normal model of log x. Prior, posterior and summary are all those of the logarithm.

        log x ~ Normal(μ, σ²)

    exp(μ) is the median of x. The evidence and the predictive are of x itself, so they carry the
    Jacobian 1/x and can be compared with those of other models.

    >>> import streambayes as sb
    >>> state = sb.update(LogNormal(), [10, 100, 1000])
    >>> print(f"{state.predictive().quantile(0.5):.1f}")
    100.0
    """

    name: ClassVar[str] = "lognormal"

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "For values that may be 0 or negative, use --model normal."
        return (Input("value", POSITIVE, advice),)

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


ENTRY = Entry(
    (LogNormal,),
    group="Measurements",
    about="The mean and variance of a measurement's logarithm.",
    use_when="Each row is positive, with a long right tail: a latency, a price, a size.",
    parameters="mean and variance, of the natural logarithm. exp(mean) is the median.",
    prior="mean,kappa,variance,df: as for normal, but of the logarithm. The default is "
    "∝ 1/variance, which suits any unit and has no evidence.",
    example="--model lognormal --value latency --by route",
)
