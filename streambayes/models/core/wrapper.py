"""The base of the models that add a behaviour, such as forgetting, to another model."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.core.inputs import NO_TIME, Input, Rule
from streambayes.models.core.model import Model, ParameterVector
from streambayes.precision import as_float64

TIME = Input("time", default=NO_TIME)


class Wrapper(Model):
    """A model whose events are those of an inner one, followed by any inputs of its own."""

    @property
    @abstractmethod
    def inner(self) -> Model:
        """The wrapped model."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.inner.inputs

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return self.inner.tolerance

    @property
    def failures(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inner.failures

    @property
    def is_costly(self) -> bool:  # type: ignore[override]
        return self.inner.is_costly

    @property
    def is_parametric(self) -> bool:  # type: ignore[override]
        return self.inner.is_parametric

    @property
    def allows_dependence(self) -> bool:
        return self.inner.allows_dependence

    @property
    def has_costly_predictive(self) -> bool:
        return self.inner.has_costly_predictive

    @property
    def parameter_vector(self) -> ParameterVector | None:
        return self.inner.parameter_vector

    @property
    def rules(self) -> tuple[Rule, ...]:
        size = len(self.inner.inputs)

        def ignore_own_inputs(rule: Rule) -> Rule:
            return Rule(lambda *event: rule.holds(*event[:size]), rule.description)

        return tuple(map(ignore_own_inputs, self.inner.rules))

    def verify(self) -> None:
        self.inner.verify()

    def log_evidence(self) -> Array:
        """Return NaN, since a wrapper changes the prior or the likelihood of its inner model."""
        return as_float64(jnp.nan)

    def _split_time(
        self, event: tuple[Any, ...], named: Mapping[str, Any], *, skipped: int = 0
    ) -> tuple[tuple[Any, ...], dict[str, Any], Numbers]:
        """Split a call's arguments into the inner model's, and the time.

        The first `skipped` inputs are not among the arguments, as the value is not in `predictive`.
        """
        names = [spec.name for spec in self.inputs[skipped:]]
        time = (dict(zip(names, event, strict=False)) | dict(named)).get("time", NO_TIME)
        if len(self.inputs) == len(self.inner.inputs):
            return event, dict(named), time
        return event[: len(names) - 1], {k: v for k, v in named.items() if k != "time"}, time


def require_prior(name: str, prior: Any) -> None:
    """Raise `UsageError` unless an argument is a model that has seen no events."""
    if not isinstance(prior, Model):
        raise UsageError(f"{name} is {prior!r}, but must be a prior such as sb.BetaBernoulli().")
    if not isinstance(prior.summary.count, jax.core.Tracer) and prior.summary.count:
        raise UsageError(f"{name} has seen events. Give the state before any, and then update.")
