"""Measurements that come from several populations."""

from collections import OrderedDict
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.beta import Beta
from streambayes.distributions.each_key import on_host
from streambayes.distributions.inverse_gamma import InverseGamma
from streambayes.distributions.student import Student
from streambayes.distributions.student_mixture import StudentMixture
from streambayes.errors import DataError, UsageError
from streambayes.models.batches import columns_of
from streambayes.models.clusters import Clusters
from streambayes.models.entry import Entry
from streambayes.models.inputs import POSITIVE, REAL
from streambayes.models.mixture_fit import FIELDS, NOT_GIVEN, Belief, fitted
from streambayes.models.mixture_gibbs import mixture_draws
from streambayes.models.model import Marginals, Model
from streambayes.models.priors import parameter
from streambayes.models.steps import update
from streambayes.precision import as_float64
from streambayes.pytree import static

MOST_COMPONENTS = 8


class NormalMixture(Model):
    """Each value comes from one of several normals, and which is not known.

        x ~ Σ weightₖ · Normal(μₖ, σₖ²)
        weights ~ Dirichlet(concentration)
        μₖ | σₖ² ~ Normal(mean, σₖ² / kappa)        σₖ² ~ InverseGamma(df / 2, df · variance / 2)

    The posterior is variational, from a summary of 32 clusters, and widened for the doubt about
    each value's component. Components are numbered by rising mean. What the prior leaves out is
    weak, and takes its scale from the key's own values.

    >>> import streambayes as sb
    >>> state = sb.update(NormalMixture(2), [1, 2, 3, 11, 12, 12, 13, 12])
    >>> print(state.marginals()["mean[1]"].mean().round(1), state.memberships(2.5).round(2))
    12.0 [1. 0.]
    """

    components: int = static()
    concentration: Numbers = None
    mean: Numbers = None
    kappa: Numbers = None
    variance: Numbers = None
    df: Numbers = None

    name: ClassVar[str] = "mixture"
    tolerance: ClassVar[float] = 0.01
    failures: ClassVar[tuple[str, ...]] = (
        "there are no more different values than components. Give the prior a variance",
        "some values lie 10¹² times further out than the rest lie apart. Drop them with --where",
    )

    def __post_init__(self) -> None:
        if self.components not in range(2, MOST_COMPONENTS + 1):
            raise UsageError(
                f"components is {self.components!r}, but must be a whole number from 2 to "
                f"{MOST_COMPONENTS}. For one, use --model normal."
            )
        self._settle(components=int(self.components))
        for name in FIELDS:
            if (value := getattr(self, name)) is not None:
                self._settle(**{name: parameter(name, value, REAL if name == "mean" else POSITIVE)})
        super().__post_init__()

    def empty(self) -> Clusters:
        return Clusters.empty()

    @in_float64
    def observe(self, value: Numbers) -> Any:
        return self.summary.add(value)

    @in_float64
    def combine(self, other: Clusters) -> Any:
        return self.summary.combine(other)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return self.summary.decay(weight)

    @jax.jit
    def report(self) -> tuple[Marginals, Array, Array]:
        (a, mean, kappa, variance, df), widenings, _ = self._fit()
        rest = a.sum() - a
        # Widened no further than to what a single event would say.
        lost = jnp.minimum(widenings[0], jnp.maximum(jnp.minimum(a, rest), 1))
        weights = Beta(a / lost, rest / lost)
        means = Student(mean, jnp.sqrt(widenings[1] * variance / kappa), df)
        shape = jnp.where(df > 4, 2 + (df / 2 - 2) / widenings[2], df / 2)
        same_mean = jnp.where(df > 4, (shape - 1) / (df / 2 - 1), 1.0)
        variances = InverseGamma(shape, same_mean * df * variance / 2)
        each = {"weight": weights, "mean": means, "variance": variances}
        marginals: Marginals = OrderedDict(
            (f"{name}[{k}]", distribution.entry(k))
            for name, distribution in each.items()
            for k in range(self.components)
        )
        return marginals, self.log_evidence(), jnp.where(jnp.isnan(mean[0]), self._failure(), -1)

    def marginals(self) -> Marginals:
        marginals: Marginals = self.report()[0]
        return marginals

    def log_evidence(self) -> Array:
        """The clusters do not hold it."""
        return as_float64(jnp.nan)

    def has_proper_prior(self) -> Array:
        return jnp.asarray(self.mean is not None and self.variance is not None)

    def predictive(self) -> StudentMixture:
        a, mean, kappa, variance, df = self._fit()[0]
        return StudentMixture(a / a.sum(), mean, jnp.sqrt(variance * (1 + 1 / kappa)), df)

    def classifier(self) -> StudentMixture:
        return self.predictive()

    def memberships(self, values: Any) -> Array:
        """The probability of each component for new values, along a last axis."""
        return self.classifier().memberships(values)

    def gibbs(
        self, values: Any, *, chains: int = 4, draws: int = 1000, warmup: int = 500, seed: int = 0
    ) -> dict[str, Numbers]:
        """Draws from the exact posterior after `values`, under the prior that `update` would take.

        `weight`, `mean` and `variance` are each chains × draws × components, by rising mean.
        """
        if self.summary.count or min(chains, draws, warmup + 1) < 1:
            raise UsageError("gibbs takes a state that has seen no events, and at least one draw.")
        belief, _, prior = (state := update(self, values))._fit()
        if np.isnan(belief.mean).any():
            reason = self.failures[int(state._failure())]
            raise DataError(f"The values give no posterior: {reason}.")
        rows, random = columns_of(self, values, {})[0], np.random.default_rng(seed)
        rows = np.tile(rows[~np.isnan(rows)], (chains, 1))
        start = np.tile([belief.concentration, belief.mean, belief.variance], (chains, 1, 1))
        start[:, 1] = random.normal(start[:, 1], np.sqrt(start[:, 2]))
        prior = Belief(*(float(part[0]) for part in prior))
        found = mixture_draws(rows, prior, start, warmup + draws, random)[:, warmup:]
        return dict(zip(("weight", "mean", "variance"), np.moveaxis(found, 2, 0), strict=True))

    def _failure(self) -> Array:
        """Why there is no fit, if there is none."""
        enough = self.components if self.variance is None else 1
        return jnp.where(self.summary.distinct > enough, 1, 0)

    @jax.jit
    @in_float64
    def _fit(self) -> tuple[Belief, Array, Belief]:
        """The variational posterior, the widenings, and the prior with its defaults filled in."""
        seen, origin = self.summary, self.summary.origin
        prior = self if self.mean is None else self.replace(mean=self.mean - origin)
        given = [NOT_GIVEN if (x := getattr(prior, name)) is None else x for name in FIELDS]
        arrays = seen.counts, seen.means, seen.squares, jnp.array(given)
        found = on_host(partial(fitted, self.components), (13, self.components), *arrays)
        found = found.at[np.array([1, 9])].add(origin)
        return Belief(*found[:5]), found[5:8], Belief(*found[8:])


ENTRY = Entry(
    (NormalMixture,),
    group="Measurements",
    about="The populations within a measurement: a mixture of normals.",
    use_when="Each row is a number from one of several populations, such as cache hits and "
    "misses, and no column says which. Give their number in --components, from 2 to 8.",
    parameters="weight[i], mean[i] and variance[i] for each component, from 0 by rising mean.",
    prior="concentration,mean,kappa,variance,df: a Dirichlet on the weights, and normal's prior on "
    "each component. What is not given is weak, and takes its scale from the key's own values.",
    example="--model mixture --components 2 --value air_time --by origin",
)
