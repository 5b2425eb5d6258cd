"""What the models that run another model over time share."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.inputs import NO_TIME, Input, Rule
from streambayes.models.model import Marginals, Model

TIME = Input("time", default=NO_TIME)


class Wrapper(Model):
    """A model whose events are those of an inner one, followed by any inputs of its own."""

    @property
    @abstractmethod
    def _inner(self) -> Model:
        """The inner model, before any event."""

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return self._inner.tolerance

    @property
    def failures(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._inner.failures

    @property
    def is_costly(self) -> bool:  # type: ignore[override]
        return self._inner.is_costly

    @property
    def has_costly_predictive(self) -> bool:
        return self._inner.has_costly_predictive

    @property
    def rules(self) -> tuple[Rule, ...]:
        size = len(self._inner.inputs)

        def widened(rule: Rule) -> Rule:
            return Rule(lambda *event: rule.holds(*event[:size]), rule.description)

        return tuple(map(widened, self._inner.rules))

    def verify(self) -> None:
        self._inner.verify()

    def _split(
        self, event: tuple[Any, ...], named: Mapping[str, Any], *, skipped: int = 0
    ) -> tuple[tuple[Any, ...], dict[str, Any], Numbers]:
        """The inner model's arguments, and the time. The first `skipped` inputs are not given."""
        names = [part.name for part in self.inputs[skipped:]]
        time = (dict(zip(names, event, strict=False)) | dict(named)).get("time", NO_TIME)
        if len(self.inputs) == len(self._inner.inputs):
            return event, dict(named), time
        return event[: len(names) - 1], {k: v for k, v in named.items() if k != "time"}, time


def require_prior(name: str, prior: Any) -> None:
    if not isinstance(prior, Model):
        raise UsageError(f"{name} is {prior!r}, but must be a prior such as sb.BetaBernoulli().")
    if not isinstance(prior.summary.count, jax.core.Tracer) and prior.summary.count:
        raise UsageError(f"{name} has seen events. Give the state before any, and then update.")


def chosen(condition: Numbers, first: Any, second: Any) -> Any:
    """One of two pytrees of the same structure."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)


def nulled(condition: Numbers, tree: Any) -> Any:
    """A distribution that has no answers if `condition` holds."""

    def null(leaf: Numbers) -> Numbers:
        floating = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(condition, jnp.nan, leaf) if floating else leaf

    return jax.tree.map(null, tree)


def each_nulled(condition: Numbers, marginals: Marginals) -> Marginals:
    # Ordered, because JAX sorts the keys of a plain dict.
    return OrderedDict((name, nulled(condition, one)) for name, one in marginals.items())
