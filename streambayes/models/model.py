"""The interface between a model and everything that runs one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Self

from jax import Array

from streambayes.distributions.univariate import Univariate
from streambayes.models.inputs import Input, Rule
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

    def __post_init__(self) -> None:
        if self.summary is None:
            self._settle(summary=self.empty())

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The parts of one event, in the order in which `observe` takes them."""
        return (Input("value"),)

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

    def combine(self, other: Any) -> Any:
        """The summary of these events and those of the summary `other`, where order is moot."""
        raise NotImplementedError(f"{type(self).__name__} cannot be merged.")

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        """This state over other labels, for a model whose labels are left to the data.

        `labels[i]` takes over what was seen at `positions[i]`, or starts empty where that is -1.
        """
        raise NotImplementedError(f"{type(self).__name__} has no labels.")
