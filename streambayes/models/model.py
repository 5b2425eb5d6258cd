"""The interface between a model and everything that runs one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.models.inputs import Input, Rule
from streambayes.models.pooling.hierarchy import Hierarchy
from streambayes.pytree import Pytree

Marginals = Mapping[str | tuple[str, ...], Univariate]
"""Posteriors by parameter name. A tuple names the entries along a distribution's last axis."""


class Model(Pytree, ABC):
    """A prior, in a subclass's fields, and a `summary` of the events seen so far.

    The summary is any pytree of arrays with a `count`, and never depends on the prior. It is all
    that an engine stores for a key. Methods treat one key; `vmap` does the rest.
    """

    summary: Any = field(default=None, kw_only=True)

    name: ClassVar[str] = "the model"
    tolerance: ClassVar[float] = 1e-9
    """How closely, in relative terms, the model keeps its laws. An approximate one says more."""
    failures: ClassVar[tuple[str, ...]] = ()
    """Why `report` may find no posterior. Each completes "3 keys have no estimate: …"."""
    is_costly: ClassVar[bool] = False
    """Whether a key's `report`, or some events, take milliseconds, so that padding is dear."""
    added_fields: ClassVar[tuple[str, ...]] = ()
    """Last fields of the summary, which older checkpoints lack. They open as in `empty`."""

    def __post_init__(self) -> None:
        if self.summary is None:
            self._settle(summary=self.empty())

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The parts of one event, in the order in which `observe` takes them."""
        return (Input("value"),)

    @property
    def has_costly_predictive(self) -> bool:
        """Whether one `predictive` takes milliseconds, so that few are worked out at a time."""
        return self.is_costly

    @property
    def rules(self) -> tuple[Rule, ...]:
        return ()

    @abstractmethod
    def empty(self) -> Any:
        """The summary of no events, in NumPy arrays, so that making a prior starts no backend."""

    @abstractmethod
    def observe(self, *event: Any, **named: Any) -> Any:
        """The summary after one more event, which is known to be present and valid."""

    @abstractmethod
    def marginals(self) -> Marginals:
        """The posterior of each parameter that a snapshot reports. NaN where none exists."""

    @abstractmethod
    def log_evidence(self) -> Array:
        """The log probability of the events seen. NaN under an improper prior."""

    def report(self) -> tuple[Marginals, Array, Array | int]:
        """The marginals, the log evidence, and a place in `failures` or else -1.

        A model whose posterior is costly, or can fail, overrides this to find all three at once.
        """
        return self.marginals(), self.log_evidence(), -1

    def has_proper_prior(self) -> Array:
        """Whether the prior is a distribution, which most models show by having evidence."""
        return ~jnp.isnan(self.replace(summary=self.empty()).log_evidence())

    def densities(self) -> Any:
        """How many numbers the evidence is a density of, rather than a probability.

        It is the power of the data's unit in the evidence: models compare only where it is equal.
        """
        value = self.inputs[0]
        return self.summary.count * (0 if value.support.whole else math.prod(value.shape))

    def verify(self) -> None:
        """Raise `UsageError` for a fault of the prior that takes JAX to find.

        Making a prior starts no backend, so this is called before events are observed.
        """
        return

    def can(self, method: str) -> bool:
        """Whether the model has one of the optional methods that follow, such as "combine"."""
        return getattr(type(self), method) is not getattr(Model, method)

    def combine(self, other: Any) -> Any:
        """The summary of these events and those of the summary `other`, where order is moot."""
        raise NotImplementedError(f"{type(self).__name__} cannot be merged.")

    def decay(self, weight: Array) -> Any:
        """The summary with every event in it counted `weight` times, in its `count` too.

        The weight is from 0 to 1, or for a model with `combine`, up to 2⁵⁰.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot forget.")

    def at(self, time: Array) -> Self:
        """This state as of a later `time`, for a model with an input of that name."""
        return self

    def measures(self) -> Mapping[str, Array]:
        """Any numbers that a snapshot gives for the key beside `n`, by column name."""
        return {}

    def hierarchy(self) -> Hierarchy:
        """What these events say of a prior that many keys share, for pooling."""
        raise NotImplementedError(f"{type(self).__name__} cannot pool.")

    def with_prior(self, parameters: Mapping[str, Array]) -> Self:
        """This state under another prior. A parameter that is NaN stays as it was."""
        return self.replace(
            **{n: jnp.where(jnp.isnan(x), getattr(self, n), x) for n, x in parameters.items()}
        )

    def classifier(self) -> Any:
        """For a model of several components, a distribution of the value that has `memberships`."""
        raise NotImplementedError(f"{type(self).__name__} has no components.")

    def change(self) -> tuple[Array, Array]:
        """When a change began, and its probability, if the latest event revealed one. Else NaN."""
        raise NotImplementedError(f"{type(self).__name__} finds no changes.")

    def posterior(self) -> Univariate | Joint:
        """The distribution of all the parameters. `marginals` lists them first, in this order."""
        raise NotImplementedError(f"{type(self).__name__} has no joint posterior.")

    def predictive(self, *given: Any, **named: Any) -> Univariate | Joint:
        """The distribution of the next event's value, given its other inputs."""
        raise NotImplementedError(f"{type(self).__name__} cannot predict.")

    def log_likelihood(self, parameters: Array, *event: Any, **named: Any) -> Array:
        """The log probability of one event's value, at a point of `posterior`."""
        raise NotImplementedError(f"{type(self).__name__} states no likelihood.")

    def draw(self, key: Array, parameters: Array, *given: Any, **named: Any) -> Any:
        """A random value for one event, at a point of `posterior` and given its other inputs.

        Where those are random too, as a mark of censoring is, a tuple of all the event's inputs.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot draw events.")

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        """This state over other labels, for a model whose labels are left to the data.

        `labels[i]` takes over what was seen at `positions[i]`, or starts empty where that is -1.
        """
        raise NotImplementedError(f"{type(self).__name__} has no labels.")
