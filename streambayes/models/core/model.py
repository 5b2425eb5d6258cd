"""The interface between a model and everything that runs one."""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.display import HasMarginals
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.inputs import Input, Rule, Support
from streambayes.models.core.priors import check_parameter
from streambayes.models.pooling.hierarchy import Hierarchy
from streambayes.pytree import Pytree

Marginals = Mapping[str | tuple[str, ...], Univariate]
"""Posteriors by parameter name. A tuple names the entries along a distribution's last axis."""


class ParameterVector(NamedTuple):
    """A vector parameter, such as a "coefficient" for each "feature", and its entries' names."""

    name: str
    dimension: str
    entries: tuple[str, ...]


class Model(Pytree, HasMarginals, ABC):
    """The base class of all models: a prior, and a summary of the events seen so far.

    A subclass is a frozen dataclass whose fields are the prior. It must implement `empty`,
    `observe`, `marginals` and `log_evidence`. Each optional method that it adds turns a feature on:
    `combine` gives merging and sliding windows, `decay` forgetting, `predictive` predictions and
    scores, and `time_after` forecasts.

    Methods treat one key, and never change the state. An engine applies them to many keys with
    `jax.vmap`.

    Args:
        summary: Any pytree of arrays with a field `count`, which does not depend on the prior. It
            is all that an engine stores for a key. By default it is `empty()`.

    Example:
        >>> import numpy as np, streambayes as sb
        >>> from collections import namedtuple
        >>> from streambayes.distributions.normal import Normal
        >>> Totals = namedtuple("Totals", "count total")
        >>> class Offset(sb.Model):
        ...     def empty(self):
        ...         return Totals(np.zeros(()), np.zeros(()))
        ...     def observe(self, value):
        ...         return Totals(self.summary.count + 1, self.summary.total + value)
        ...     def marginals(self):
        ...         count, total = self.summary
        ...         return {"mean": Normal(total / count, count**-0.5)}
        ...     def log_evidence(self):
        ...         return np.nan
        >>> print(sb.update(Offset(), [1, 2, 6]).marginals()["mean"].mean())
        3.0
    """

    summary: Any = field(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = "the model"
    """What messages and checkpoints call the model."""
    tolerance: ClassVar[float] = 1e-9
    """The relative error within which the model keeps its laws. Approximate models raise it."""
    failures: ClassVar[tuple[str, ...]] = ()
    """The reasons why `report` may find no posterior. Each completes "3 keys have no estimate: …".
    """
    is_costly: ClassVar[bool] = False
    """Whether a key's `report`, or some events, take milliseconds. Batches are then padded less."""
    is_parametric: ClassVar[bool] = True
    """Whether the model assumes a shape for its values, which its predictive then has."""
    summary_depends_on_prior: ClassVar[bool] = True
    """Whether the prior's parameters may shape the summary, as where `observe` fits or filters.

    If not, a stored state can go on under another prior. Static fields, and those named `known_…`,
    are no part of the prior, and can never change.
    """
    log_parameters: ClassVar[tuple[str, ...]] = ()
    """The parameters that describe the values' logarithms. The first is the log of the median."""
    added_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that were added to the end of the summary after checkpoints had been stored.

    When an older checkpoint is opened, they take the values that `empty` gives them. A field of a
    field is named with a dot.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited `observe_weighted` would pass over the subclass's own way to observe.
        if "observe" in vars(cls) and "observe_weighted" not in vars(cls):
            cls.observe_weighted = Model.observe_weighted  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for each in fields(self):
            # A type such as `Positive` declares a support. A default of None may stay None.
            check = self._check_optional_fields if each.default is None else self._check_fields
            for support in getattr(each.type, "__metadata__", ()):
                if isinstance(support, Support):
                    check(**{each.name: support})
        if self.summary is None:
            self._set_fields(summary=self.empty())

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The parts of one event, in the order in which `observe` takes them."""
        return (Input("value"),)

    @property
    def takes_time(self) -> bool:
        """Whether events have a time. A model asks for it with a last input named "time"."""
        return self.inputs[-1].is_time

    @property
    def allows_dependence(self) -> bool:
        """Whether the intervals allow for events that depend on each other."""
        return self.takes_time

    @property
    def has_costly_predictive(self) -> bool:
        """Whether one `predictive` takes milliseconds, so that few are computed at a time."""
        return self.is_costly

    @property
    def parameter_vector(self) -> ParameterVector | None:
        """The vector that the first of `marginals` are entries of, if their names do not say so."""
        return None

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The conditions between one event's inputs, beyond each one's own support."""
        return ()

    @abstractmethod
    def empty(self) -> Any:
        """Return the summary of no events.

        It is made of NumPy arrays, so that making a prior starts no JAX backend.
        """

    @abstractmethod
    def observe(self, *event: Any, **named: Any) -> Any:
        """Return the summary after one more event, which is known to be present and valid.

        To feed a state a batch, with checks, use `sb.update`.

        Args:
            *event: The event's inputs, in the order of `inputs`.
            **named: Any of those inputs by name.
        """

    @abstractmethod
    def marginals(self) -> Marginals:
        """Return the posterior of each parameter that a snapshot reports. NaN where none exists.

        Example:
            >>> import streambayes as sb
            >>> print(sb.update(sb.BetaBernoulli(), [1, 1]).marginals()["p"].mean())
            0.75
        """

    @abstractmethod
    def log_evidence(self) -> Array:
        """Return the log probability of the events seen. It is NaN under an improper prior."""

    def report(self) -> tuple[Marginals, Array, Array | int]:
        """Return the marginals, the log evidence, and an index into `failures` or else -1.

        A model whose posterior is costly, or can fail, overrides this to find all three at once.
        """
        return self.marginals(), self.log_evidence(), -1

    def has_proper_prior(self) -> Array:
        """Return whether the prior is a distribution. By default, whether it gives an evidence."""
        return ~jnp.isnan(self.replace(summary=self.empty()).log_evidence())

    def densities(self) -> Any:
        """Count the continuous measurements seen. Counts and censored waits are not among them.

        Each adds a density to the evidence, which therefore changes with the data's unit. So
        `log_bayes_factor` compares two states only if they agree on this number.
        """
        value = self.inputs[0]
        return self.summary.count * (0 if value.support.whole else math.prod(value.shape))

    def verify(self) -> None:
        """Raise `UsageError` for a fault of the prior that takes JAX to find.

        Making a prior starts no backend, so this is called before events are observed.
        """
        return

    def can(self, method: str) -> bool:
        """Return whether the model implements one of the optional methods.

        Args:
            method: The method's name, such as "combine".

        Example:
            >>> import streambayes as sb
            >>> sb.BetaBernoulli().can("decay"), sb.ParetoUniform().can("decay")
            (True, False)
        """
        return getattr(type(self), method) is not getattr(Model, method)

    def combine(self, other: Any) -> Any:
        """Return the summary of the events of two summaries, for a model that ignores their order.

        Args:
            other: Another summary of the same model.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot be merged.")

    def decay(self, weight: Array) -> Any:
        """Return the summary with every event counted `weight` times, in its `count` too.

        Args:
            weight: From 0 to 1 or, for a model with `combine`, up to 2⁵⁰.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot forget.")

    def observe_weighted(self, weight: Array, *event: Any, **named: Any) -> Any:
        """Return the summary after one more event, which counts `weight` times.

        A model with `combine` and `decay` need not implement it, unless that is much quicker.

        Args:
            weight: From 0 to 2⁵⁰.
            *event: The event's inputs, in the order of `inputs`.
            **named: Any of those inputs by name.
        """
        alone = self.replace(summary=self.empty()).observe(*event, **named)
        return self.combine(self.replace(summary=alone).decay(weight))

    def at(self, time: Array) -> Self:
        """Return this state as of a later time, for a model that `takes_time`.

        Args:
            time: In the unit of the events' times.
        """
        return self

    def measures(self) -> Mapping[str, Array]:
        """Return any numbers that a snapshot gives for the key beside `n`, by column name."""
        return {}

    def hierarchy(self) -> Hierarchy:
        """Return what these events say about a prior that many keys share, for pooling."""
        raise NotImplementedError(f"{type(self).__name__} cannot pool.")

    def with_prior(self, parameters: Mapping[str, Array]) -> Self:
        """Return this state under another prior.

        Args:
            parameters: New values for the prior's fields, by name. One that is NaN stays as it was.
        """
        return self.replace(
            **{n: jnp.where(jnp.isnan(x), getattr(self, n), x) for n, x in parameters.items()}
        )

    def with_step(self, step: float) -> Self:
        """Return this state with another unit of time, for a model whose rates are per step.

        An engine calls it on a named model when the first event shows whether times are dates.

        Args:
            step: The length of one step, in the unit of the events' times.
        """
        return self

    def with_timezone(self, timezone: str | None) -> Self:
        """Return this state with the zone of its events' times. By default, set a field `timezone`.

        An engine calls it as it does `with_step`, on a named model that has that field.

        Args:
            timezone: The zone's name, or None if the times are plain numbers.
        """
        return self.replace(timezone=timezone)

    def with_exposure(self, exposure: Exposure) -> Self:
        """Return this state, told when its events were watched for. An engine calls it.

        It is for a model that learns from silence too. Such a model gets a result for each of a
        key's empty windows, and since its events have no value, they cannot be scored.

        Args:
            exposure: When the stream or the window began, and how its times are rounded.
        """
        return self

    def with_half_life(self, half_life: Any) -> Self:
        """Return this prior, made ready to forget. `Forgetting` calls it.

        Args:
            half_life: The age at which an event will count half.
        """
        return self

    def fit_half_life(self) -> Any:
        """Return the summary, made fit for `with_half_life` after it was built under another."""
        return self.summary

    def with_clusters(self) -> "Model":
        """Return this prior with a `cluster` input, by a better way than `Clustered`."""
        raise NotImplementedError(f"{type(self).__name__} leaves clusters to sb.Clustered.")

    def stored_settings(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return the fields that this prior must take to go on with a stored state.

        It is for a model whose defaults have changed in a way that shapes its summary.

        Args:
            fields: Those of the stored state's prior, as JSON has them.
        """
        return {}

    def upgrade_leaves(self, leaves: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the leaves that must change, in summaries that an earlier version may have stored.

        Args:
            leaves: The stored leaves by their paths, as `belief.rows`. Each is a NumPy array with
                a flat row for each key, as the results must be.
        """
        return {}

    def with_seed(self, seed: int) -> Self:
        """Return this state with another random seed. By default, set a field `seed`, if any.

        Args:
            seed: The engine's seed.
        """
        return self.replace(seed=seed) if "seed" in self.__dataclass_fields__ else self

    def classifier(self) -> Any:
        """Return the value's distribution, with `memberships`, for a model that has components."""
        raise NotImplementedError(f"{type(self).__name__} has no components.")

    def change(self) -> tuple[Array, Array]:
        """Return when the change that the latest event revealed began, and its probability.

        Both are NaN if the event revealed none.
        """
        raise NotImplementedError(f"{type(self).__name__} finds no changes.")

    def posterior(self) -> Univariate | Joint:
        """Return the distribution of all the parameters.

        `marginals` lists them first, in the same order.
        """
        raise NotImplementedError(f"{type(self).__name__} has no joint posterior.")

    def to_arviz(self, *, draws: int = 1000, seed: int = 0, joint: bool = True) -> Any:
        """Return independent draws of the posterior, for `az.summary` and ArviZ's plots.

        The result is an `InferenceData` or, from ArviZ 1 on, a `DataTree`.

        Args:
            draws: How many draws each of the four chains has.
            seed: The seed of the random numbers.
            joint: Whether the parameters are drawn together. If not, each parameter of a snapshot
                is drawn by itself, and the draws say nothing of how the parameters are related.
        """
        from streambayes.models.core.drawing import states_to_arviz

        return states_to_arviz([self], None, draws=draws, seed=seed, joint=joint)

    def predictive(self, *given: Any, **named: Any) -> Univariate | Joint:
        """Return the distribution of the next event's value.

        Args:
            *given: The event's other inputs, in the order of `inputs`.
            **named: Any of those inputs by name.

        Example:
            >>> import streambayes as sb
            >>> print(sb.update(sb.BetaBernoulli(), [1, 1]).predictive().mean())
            0.75
        """
        raise NotImplementedError(f"{type(self).__name__} cannot predict.")

    def time_after(self, steps: Array) -> Array:
        """Return the times of some steps after the latest event, for a model that forecasts.

        A step is the series' usual spacing, which may be a calendar month. Step 0 is that of the
        latest event, whatever was given to `at`. The others are NaN while the spacing is unknown.

        Args:
            steps: Whole numbers from 0 up, in an array of any shape.
        """
        raise NotImplementedError(f"{type(self).__name__} does not forecast.")

    def predictive_path(self, *given: Array) -> Univariate:
        """Return the distribution of the value at each of many times, from one fit.

        Each is what `predictive` gives for that event alone. By default that is mapped over them,
        and whatever does not depend on the time is worked out once. A model that reaches a step
        through the earlier ones should override this.

        Args:
            *given: The events' other inputs, in the order of `inputs`, each with a first axis over
                the events. The times come last, and never fall.
        """
        path: Univariate = jax.vmap(self.predictive)(*given)  # type: ignore[assignment]
        return path

    def recent_values(self) -> tuple[Array, Array]:
        """Return the rising times and the values that the summary holds, for a chart of forecasts.

        Both are vectors of a fixed length, with NaN where there is no value. By default, none.
        """
        return jnp.zeros(0), jnp.zeros(0)

    def season_lengths(self) -> tuple[float, ...]:
        """Return the length of each pattern that repeats, in the unit of the events' times.

        A replay repeats each of these seasons, as a baseline. Months have their mean length.
        """
        return ()

    def predictor(self, features: Any) -> Univariate:
        """Return the posterior of a regression's linear predictor, xᵀβ.

        Without this method a choice draws the coefficients, so the data must determine them all.

        Args:
            features: One number for each feature.
        """
        raise NotImplementedError(f"{type(self).__name__} has no linear predictor.")

    def log_likelihood(self, parameters: Array, *event: Any, **named: Any) -> Array:
        """Return the log probability of one event's value, given the parameters.

        Args:
            parameters: A point of `posterior`.
            *event: The event's inputs, in the order of `inputs`.
            **named: Any of those inputs by name.
        """
        raise NotImplementedError(f"{type(self).__name__} states no likelihood.")

    def draw(self, key: Array, parameters: Array, *given: Any, **named: Any) -> Any:
        """Draw a random value for one event, given the parameters.

        Where the other inputs are random too, as a mark of censoring is, the result is a tuple of
        all the event's inputs.

        Args:
            key: A JAX random key.
            parameters: A point of `posterior`.
            *given: The event's other inputs, in the order of `inputs`.
            **named: Any of those inputs by name.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot draw events.")

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        """Return this state over other labels, for a model that takes its labels from the data.

        Args:
            labels: The new labels.
            positions: For each new label, the position of the old one whose events it takes over,
                or -1 to start empty.
        """
        raise NotImplementedError(f"{type(self).__name__} has no labels.")

    def _check_fields(self, shape: tuple[int, ...] = (), /, **supports: Support) -> None:
        """Check that each named field is one number, or has `shape`, and store it in float64."""
        for name, support in supports.items():
            self._set_fields(**{name: check_parameter(name, getattr(self, name), support, shape)})

    def _check_optional_fields(self, shape: tuple[int, ...] = (), /, **supports: Support) -> None:
        """Do as `_check_fields`, but leave a field that is None."""
        given = {name: each for name, each in supports.items() if getattr(self, name) is not None}
        self._check_fields(shape, **given)


def marginal_names(model: Model) -> list[str]:
    """List the name of each parameter that a snapshot reports, without computing any."""
    # Ordered, because JAX sorts the keys of a plain dict.
    keys = jax.eval_shape(lambda state: OrderedDict(state.marginals()), model)
    return [name for key in keys for name in ((key,) if isinstance(key, str) else key)]
