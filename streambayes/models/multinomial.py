"""Rows that count how many tries fell into each of several categories."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, xlogy

from streambayes.distributions import dirichlet_multinomial
from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.dirichlet import Dirichlet
from streambayes.distributions.special import dirichlet_occam, pooling_loss
from streambayes.errors import UsageError
from streambayes.models.entry import Entry
from streambayes.models.inputs import COUNT, NON_NEGATIVE, Input
from streambayes.models.model import Marginals, Model
from streambayes.models.moments import scaled
from streambayes.models.names import checked_names
from streambayes.models.priors import condition, if_proper, parameter
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static


class Splits(Pytree):
    count: Numbers
    counts: Numbers
    peak: Numbers
    """The highest log likelihood. The multinomial coefficients cancel for large counts."""


class DirichletMultinomial(Model):
    """Rows with a count for each of `names`. A row's total is taken as given.

        x ~ Multinomial(Σx, p)
        p ~ Dirichlet(concentration)

    Afterwards p ~ Dirichlet(concentration + the sum of the rows). `concentration` is one number,
    or one for each name; the default, 1, is uniform.

    >>> import streambayes as sb
    >>> prior = DirichletMultinomial(names=["yes", "no", "blank"])
    >>> print(sb.update(prior, [[6, 1, 0], [3, 6, 1]]).posterior().mean())
    [0.5 0.4 0.1]
    """

    names: Sequence[str] = static()
    concentration: Numbers = 1.0

    name: ClassVar[str] = "multinomial"

    def __post_init__(self) -> None:
        names = checked_names("names", self.names)
        if len(names) < 2:
            raise UsageError("multinomial needs two or more columns of counts: --value a,b,c.")
        concentration = parameter("concentration", self.concentration, NON_NEGATIVE, (len(names),))
        self._settle(names=names, concentration=concentration)
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "For shares that sum to 1, use --model dirichlet."
        return (Input("value", COUNT, advice, entries=tuple(self.names)),)

    def empty(self) -> Splits:
        return Splits(np.zeros(()), np.zeros(len(self.names)), np.zeros(()))

    def observe(self, value: Numbers) -> Any:
        counts = as_float64(value)
        return self.combine(Splits(1.0, counts, dirichlet_multinomial.multinomial_peak(counts)))

    @in_float64
    def combine(self, other: Splits) -> Any:
        seen = self.summary
        loss = pooling_loss(seen.counts, seen.counts.sum(), other.counts, other.counts.sum()).sum()
        peak = seen.peak + (other.peak - loss)
        return Splits(seen.count + other.count, seen.counts + other.counts, peak)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return scaled(self.summary, weight)

    @property
    def alpha(self) -> Array:
        """The counts with the prior's share, for the natural parameter log p."""
        return as_float64(self.concentration) + as_float64(self.summary.counts)

    @property
    def nu(self) -> Array:
        """The tries with the prior's share."""
        return self.alpha.sum()

    def posterior(self) -> Dirichlet:
        return Dirichlet(self.alpha)

    def marginals(self) -> Marginals:
        return {tuple(self.names): self.posterior().of_each()}

    def predictive(self, trials: Any = None) -> dirichlet_multinomial.DirichletMultinomial:
        """The counts in `trials` more tries.

        Without `trials` it is of one try, but `log_prob` takes a row of any total, as given.
        """
        tries = 1.0 if trials is None else condition("trials", trials, COUNT)
        return dirichlet_multinomial.DirichletMultinomial(
            self.alpha, tries, any_total=trials is None
        )

    @in_float64
    def log_evidence(self) -> Array:
        seen = self.summary
        return if_proper(
            lambda prior: seen.peak + dirichlet_occam(prior, seen.counts),
            jnp.broadcast_to(self.concentration, seen.counts.shape),
        )

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        counts = as_float64(value)
        each = xlogy(counts, parameters) - gammaln(counts + 1)
        return jnp.add(gammaln(counts.sum() + 1), each.sum())

    def draw(self, key: Array, parameters: Array, trials: int = 5) -> Array:
        tries = jax.random.categorical(key, jnp.log(parameters), shape=(trials,))
        return as_float64(jnp.bincount(tries, length=len(self.names)))


ENTRY = Entry(
    (DirichletMultinomial,),
    group="Several columns",
    about="The share of each category, from a column of counts for each.",
    use_when="Each row counts the tries that fell into each category, such as votes by party. "
    "For one label a row, use categorical.",
    parameters="Each category's share, under its column's name.",
    prior="concentration=1: Dirichlet, as if each category had been counted so many times; one "
    "number, or a list with one for each column. The default is uniform.",
    example="--model multinomial --value yes,no,blank --by region",
)
