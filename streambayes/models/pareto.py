"""Sizes that follow a power law above a known minimum."""

from dataclasses import field
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced
from streambayes.distributions.pareto import LogLomax, Pareto, log_excess
from streambayes.errors import UsageError
from streambayes.models.entry import Entry
from streambayes.models.inputs import POSITIVE, Input, Support
from streambayes.models.model import Marginals
from streambayes.models.priors import parameter
from streambayes.models.waits import Waiting, Waits
from streambayes.precision import as_float64


class GammaPareto(Waiting):
    """Pareto values from m = `known_minimum` up: the exponential model of log(x / m).

        P(X > x) = (m / x)^index
        index ~ Gamma(shape, rate)

    After n values index ~ Gamma(shape + n, rate + Σ log(x / m)). The default, shape = rate = 0,
    is ∝ 1/index, and the posterior's mean is then Hill's estimate.

    >>> import streambayes as sb
    >>> state = sb.update(GammaPareto(known_minimum=10), [10, 20, 80])
    >>> print(f"{state.posterior().mean():.4f}")
    1.0820
    """

    # Static, because it sets the support, which is checked outside compiled code.
    known_minimum: float = field(kw_only=True, metadata={"static": True})

    name: ClassVar[str] = "pareto"

    def __post_init__(self) -> None:
        minimum = parameter("known_minimum", self.known_minimum, POSITIVE)
        if is_traced(minimum):
            raise UsageError("known_minimum sets which values are valid, so it cannot be traced.")
        self._settle(known_minimum=float(minimum))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        support = Support(f"a number from {self.known_minimum:.16g} to 1e140", self.known_minimum)
        return (Input("value", support, "Leave out smaller values by --where."),)

    def observe(self, value: Numbers) -> Any:
        return self.combine(Waits(1.0, 0.0, log_excess(as_float64(value), self.known_minimum), 0.0))

    def marginals(self) -> Marginals:
        return {"index": self.posterior()}

    def predictive(self) -> LogLomax:
        posterior = self.posterior()
        return LogLomax(posterior.shape, posterior.rate, self.known_minimum)

    @in_float64
    def log_evidence(self) -> Array:
        logs = self.summary.total + self.summary.count * jnp.log(self.known_minimum)
        return jnp.subtract(super().log_evidence(), logs)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Pareto(parameters, self.known_minimum).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return Pareto(parameters, self.known_minimum).sample(key)


ENTRY = Entry(
    (GammaPareto,),
    group="Measurements",
    about="How heavy the tail of a power law is.",
    use_when="Each row is a size from --known minimum=M up, with a few very large ones: files, "
    "claims, fortunes.",
    parameters="index, the power with which P(value > x) falls. Below 2 the values have no "
    "variance, and below 1 no mean.",
    prior="shape=0,rate=0: Gamma(shape, rate) on the index. The default is ∝ 1/index, which "
    "gives Hill's estimate and has no evidence.",
    example='--model pareto --value bytes --known minimum=1000 --where "bytes >= 1000"',
)
