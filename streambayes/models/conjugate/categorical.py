"""The Dirichlet models of several categories: for one label a row, and for a row of counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.discrete.bounded import Categorical
from streambayes.distributions.multivariate import dirichlet
from streambayes.distributions.multivariate.dirichlet import Dirichlet
from streambayes.distributions.special import (
    dirichlet_occam,
    saturated_sequence,
    shared_rate_deviance,
)
from streambayes.errors import UsageError
from streambayes.models.core.inputs import COUNT, NON_NEGATIVE, Input, Support
from streambayes.models.core.model import Marginals, ParameterVector
from streambayes.models.core.priors import check_array, check_names, if_proper
from streambayes.models.core.summary import MergeableModel, Sums
from streambayes.precision import as_float64
from streambayes.pytree import static
from streambayes.spelling import LazyText, opt


class DirichletPrior:
    """The posterior of a model with a Dirichlet prior on shares, whose summary has `counts`.

    It is a mixin and no dataclass, so that each model can put its own field before `concentration`.
    """

    concentration: Numbers
    summary: Any

    @property
    def alpha(self) -> Array:
        """The counts with the prior's share, for the natural parameter log p."""
        return as_float64(self.concentration) + as_float64(self.summary.counts)

    @property
    def nu(self) -> Array:
        """The sum of the counts, with the prior's share."""
        return self.alpha.sum()

    def posterior(self) -> Dirichlet:
        """Return the distribution of the shares."""
        return Dirichlet(self.alpha)

    def _log_evidence(self, max_log_likelihood: Numbers) -> Array:
        counts = self.summary.counts
        prior = jnp.broadcast_to(self.concentration, counts.shape)
        return if_proper(lambda prior: max_log_likelihood + dirichlet_occam(prior, counts), prior)


class CategoryCounts(Sums):
    """The number of events, and how many fell into each category."""

    counts: Numbers


class DirichletCategorical(DirichletPrior, MergeableModel):
    """Labels from a list, each with its own share.

        x ~ Categorical(p)
        p ~ Dirichlet(concentration)

    Afterwards p ~ Dirichlet(concentration + counts). `concentration` is one number, or one for each
    category; the default, 1, is uniform. Without `categories` an engine takes them from the data.
    There is then no evidence, since the prior was not fixed before the data were seen.

    Args:
        categories: The labels, two or more.
        concentration: The prior's count for each category.

    Example:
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
        categories = () if self.categories is None else _check_categories(self.categories)
        self._set_fields(categories=categories, listed=listed)
        self._check_fields((len(categories),) if listed else (), concentration=NON_NEGATIVE)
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
        return (
            Input(
                "value", support, LazyText("List every category in {categories}."), labels=labels
            ),
        )

    def empty(self) -> CategoryCounts:
        return CategoryCounts(np.zeros(()), np.zeros(len(self._labels)))

    def observe(self, value: Numbers) -> Any:
        return self.combine(CategoryCounts(1.0, jnp.arange(len(self._labels)) == as_float64(value)))

    def with_labels(self, labels: tuple[str, ...], positions: Array) -> Self:
        if self.listed:
            raise UsageError("The categories were listed with the prior, so they cannot change.")
        # Position −1 finds the appended zero.
        counts = jnp.append(as_float64(self.summary.counts), 0.0)[positions]
        return self.replace(categories=tuple(labels), summary=self.summary.replace(counts=counts))

    @property
    def parameter_vector(self) -> ParameterVector:
        return ParameterVector("p", "category", self._labels)

    def marginals(self) -> Marginals:
        return {self._labels: self.posterior().of_each()}

    def predictive(self) -> Categorical:
        """Return the distribution of the next label's position in `categories`."""
        return Categorical(self.alpha)

    @in_float64
    def log_evidence(self) -> Array:
        peak = saturated_sequence(self.summary.counts)
        return self._log_evidence(peak) if self.listed else as_float64(jnp.nan)

    def has_proper_prior(self) -> Array:
        return jnp.all(as_float64(self.concentration) > 0)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return jnp.log(as_float64(parameters)[as_float64(value).astype(int)])

    def draw(self, key: Array, parameters: Array) -> Array:
        return as_float64(jax.random.categorical(key, jnp.log(parameters)))


def _check_categories(categories: Any) -> tuple[str, ...]:
    """Check that the categories are two or more distinct strings, in a stated order."""
    ordered = np.iterable(categories) and not isinstance(categories, str | set | frozenset)
    labels = tuple(categories) if ordered else ()
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        raise UsageError(f"categories is {categories!r}, but must list two or more strings.")
    label, times = Counter(labels).most_common(1)[0]
    if times > 1:
        raise UsageError(f"categories has {label!r} {times} times. List each once.")
    return tuple(map(str, labels))


class MultinomialCounts(Sums):
    """The number of rows, and the sum of their counts for each category."""

    counts: Numbers
    peak: Numbers
    """The highest log likelihood. The multinomial coefficients cancel for large counts."""

    def combine(self, other: Self) -> Self:
        loss = shared_rate_deviance(
            self.counts, self.counts.sum(), other.counts, other.counts.sum()
        )
        return super().combine(other.replace(peak=other.peak - loss.sum()))


class DirichletMultinomial(DirichletPrior, MergeableModel):
    """Rows with a count for each category. A row's total is taken as given.

        x ~ Multinomial(Σx, p)
        p ~ Dirichlet(concentration)

    Afterwards p ~ Dirichlet(concentration + the sum of the rows). `concentration` is one number, or
    one for each name; the default, 1, is uniform.

    Args:
        names: The categories, two or more, in the order of a row's counts.
        concentration: The prior's count for each category.

    Example:
        >>> import streambayes as sb
        >>> prior = DirichletMultinomial(names=["yes", "no", "blank"])
        >>> print(sb.update(prior, [[6, 1, 0], [3, 6, 1]]).posterior().mean())
        [0.5 0.4 0.1]
    """

    names: Sequence[str] = static()
    concentration: Numbers = 1.0

    name: ClassVar[str] = "multinomial"

    def __post_init__(self) -> None:
        names = check_names("names", self.names)
        if len(names) < 2:
            raise UsageError(
                f"multinomial needs two or more columns of counts: {opt.value(['a', 'b', 'c'])}."
            )
        self._set_fields(names=names)
        self._check_fields((len(names),), concentration=NON_NEGATIVE)
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = LazyText("For shares that sum to 1, use {model}.", model="dirichlet")
        return (Input("value", COUNT, advice, entries=tuple(self.names)),)

    def empty(self) -> MultinomialCounts:
        return MultinomialCounts(np.zeros(()), np.zeros(len(self.names)), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        counts = as_float64(value)
        return self.combine(MultinomialCounts(1.0, counts, dirichlet.saturated_multinomial(counts)))

    @property
    def parameter_vector(self) -> ParameterVector:
        return ParameterVector("p", "category", tuple(self.names))

    def marginals(self) -> Marginals:
        return {tuple(self.names): self.posterior().of_each()}

    def predictive(self, trials: Any = None) -> dirichlet.DirichletMultinomialCounts:
        """Return the distribution of the counts in further tries.

        Args:
            trials: How many tries. Without it the distribution is of one try, but its `log_prob`
                takes a row of any total, as given.
        """
        tries = 1.0 if trials is None else check_array("trials", trials, COUNT)
        return dirichlet.DirichletMultinomialCounts(self.alpha, tries, any_total=trials is None)

    @in_float64
    def log_evidence(self) -> Array:
        return self._log_evidence(self.summary.peak)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        counts = as_float64(value)
        each = xlogy(counts, parameters) - gammaln(counts + 1)
        return jnp.add(gammaln(counts.sum() + 1), each.sum())

    def draw(self, key: Array, parameters: Array, trials: int = 5) -> Array:
        tries = jax.random.categorical(key, jnp.log(parameters), shape=(trials,))
        return as_float64(jnp.bincount(tries, length=len(self.names)))
