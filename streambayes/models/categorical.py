"""Events that fall into one of several categories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.categorical import Categorical
from streambayes.distributions.dirichlet import Dirichlet
from streambayes.distributions.special import dirichlet_occam, sequence_peak
from streambayes.errors import UsageError
from streambayes.models.entry import Entry
from streambayes.models.inputs import COUNT, NON_NEGATIVE, Input, Support
from streambayes.models.model import Marginals, Model
from streambayes.models.moments import scaled
from streambayes.models.priors import if_proper, parameter
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static


class Tally(Pytree):
    count: Numbers
    counts: Numbers


class DirichletCategorical(Model):
    """Labels from a list, each with its own share.

        x ~ Categorical(p)
        p ~ Dirichlet(concentration)

    Afterwards p ~ Dirichlet(concentration + counts). `concentration` is one number, or one for
    each category; the default, 1, is uniform. Without `categories` an engine takes them from the
    data. There is then no evidence, since the prior was not fixed before the data were seen.

    >>> import streambayes as sb
    >>> prior = DirichletCategorical(categories=["red", "green", "blue"])
    >>> print(sb.update(prior, ["red", "blue", "red", "red", "red"]).posterior().mean())
    [0.625 0.125 0.25 ]
    """

    categories: Sequence[str] | None = static(default=None)
    concentration: Numbers = 1.0
    listed: bool = field(default=True, init=False, metadata={"static": True})
    """Whether the categories were given beforehand."""

    name: ClassVar[str] = "categorical"

    def __post_init__(self) -> None:
        listed = self.categories is not None
        categories = () if self.categories is None else _checked(self.categories)
        shape = (len(categories),) if listed else ()
        concentration = parameter("concentration", self.concentration, NON_NEGATIVE, shape)
        self._settle(categories=categories, concentration=concentration, listed=listed)
        super().__post_init__()

    @property
    def _labels(self) -> tuple[str, ...]:
        return tuple(self.categories or ())

    @property
    def inputs(self) -> tuple[Input, ...]:
        labels, shown = self._labels, 10
        if not labels:
            return (Input("value", COUNT, labels=()),)
        more = f" and {len(labels) - shown:,} more" if len(labels) > shown else ""
        description = f"one of {', '.join(map(repr, labels[:shown]))}{more}"
        support = Support(description, low=0, high=len(labels) - 1, whole=True)
        return (Input("value", support, "List every category in --categories.", labels=labels),)

    def empty(self) -> Tally:
        return Tally(np.zeros(()), np.zeros(len(self._labels)))

    def observe(self, value: Numbers) -> Any:
        return self.combine(Tally(1.0, jnp.arange(len(self._labels)) == as_float64(value)))

    @in_float64
    def combine(self, other: Tally) -> Any:
        return Tally(self.summary.count + other.count, self.summary.counts + other.counts)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        if self.listed:
            raise UsageError("The categories were listed with the prior, so they cannot change.")
        # Position −1 finds the appended zero.
        counts = jnp.append(as_float64(self.summary.counts), 0.0)[positions]
        return self.replace(categories=tuple(labels), summary=Tally(self.summary.count, counts))

    @property
    @in_float64
    def alpha(self) -> Array:
        """The counts with the prior's share, for the natural parameter log p."""
        return as_float64(self.concentration + self.summary.counts)

    @property
    def nu(self) -> Array:
        return self.alpha.sum()

    def posterior(self) -> Dirichlet:
        return Dirichlet(self.alpha)

    def marginals(self) -> Marginals:
        return {self._labels: self.posterior().of_each()}

    def predictive(self) -> Categorical:
        """The next label's position in `categories`."""
        return Categorical(self.alpha)

    @in_float64
    def log_evidence(self) -> Array:
        if not self.listed:
            return as_float64(jnp.nan)
        counts = self.summary.counts
        return if_proper(
            lambda prior: sequence_peak(counts) + dirichlet_occam(prior, counts),
            jnp.broadcast_to(self.concentration, counts.shape),
        )

    def has_proper_prior(self) -> Array:
        return jnp.all(as_float64(self.concentration) > 0)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.log(as_float64(parameters)[as_float64(value).astype(int)])

    def draw(self, key: Array, parameters: Array) -> Array:
        return as_float64(jax.random.categorical(key, jnp.log(parameters)))


def _checked(categories: Any) -> tuple[str, ...]:
    ordered = np.iterable(categories) and not isinstance(categories, str | set | frozenset)
    labels = tuple(categories) if ordered else ()
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        raise UsageError(f"categories is {categories!r}, but must list two or more strings.")
    label, times = Counter(labels).most_common(1)[0]
    if times > 1:
        raise UsageError(f"categories has {label!r} {times} times. List each once.")
    return tuple(map(str, labels))


ENTRY = Entry(
    (DirichletCategorical,),
    group="Chances",
    about="The share of each category.",
    use_when="Each row is one label of several: a status, a country, a destination.",
    parameters="Each category's share, under the category's name.",
    prior="concentration=1: Dirichlet, as if each category had been seen so many times. The "
    "default is uniform. The categories are those of --categories, or else those seen on any "
    "key; the evidence needs the list.",
    example="--model categorical --value origin --categories EWR,JFK,LGA --by carrier",
)
