"""The mixture-of-normals model, and the Gibbs sampler that gives its exact posterior."""

from collections import OrderedDict
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, call_host_per_key, in_float64, typed_jit
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.mixtures.student import StudentMixture
from streambayes.errors import DataError, UsageError
from streambayes.models.core.batches import to_columns
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import Positive, Real
from streambayes.models.core.summary import MergeableModel
from streambayes.models.core.update import update
from streambayes.models.mixture.clusters import Clusters
from streambayes.models.mixture.variational import (
    NOT_GIVEN,
    PRIOR_FIELDS,
    MixtureParameters,
    fit_mixtures,
)
from streambayes.precision import as_float64
from streambayes.pytree import static
from streambayes.spelling import opt

MAX_COMPONENTS = 8


class NormalMixture(MergeableModel):
    """A mixture of normals: each value comes from one of several, and which is not known.

        x ~ Σ weightₖ · Normal(μₖ, σₖ²)
        weights ~ Dirichlet(concentration)
        μₖ | σₖ² ~ Normal(mean, σₖ² / kappa)        σₖ² ~ InverseGamma(df / 2, df · variance / 2)

    The posterior is variational, from a summary of 32 clusters, and widened for the doubt about
    each value's component. Components are numbered by rising mean. What the prior leaves out is
    weak, and takes its scale from the key's own values.

    Args:
        components: How many normals there are, from 2 to 8.
        concentration: The prior's count for each component.
        mean: A guess at each component's mean.
        kappa: How many events the guess at the mean is worth.
        variance: A guess at each component's variance.
        df: How many events the guess at the variance is worth.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(NormalMixture(2), [1, 2, 3, 11, 12, 12, 13, 12])
        >>> print(state.marginals()["mean[1]"].mean().round(1), state.memberships(2.5).round(2))
        12.0 [1. 0.]
    """

    components: int = static()
    concentration: Positive = None
    mean: Real = None
    kappa: Positive = None
    variance: Positive = None
    df: Positive = None

    name: ClassVar[str] = "mixture"
    tolerance: ClassVar[float] = 0.01
    failures: ClassVar[tuple[str, ...]] = (
        "there are no more different values than components. Give the prior a variance",
        "some values lie 10¹² times further out than the rest lie apart. Filter them out",
    )

    def __post_init__(self) -> None:
        if self.components not in range(2, MAX_COMPONENTS + 1):
            raise UsageError(
                f"components is {self.components!r}, but must be a whole number from 2 to "
                f"{MAX_COMPONENTS}. For one, use {opt.model('normal')}."
            )
        self._set_fields(components=int(self.components))
        super().__post_init__()

    def empty(self) -> Clusters:
        return Clusters.empty()

    @in_float64
    def observe(self, value: Numbers) -> Any:
        return self.summary.add(value)

    @in_float64
    def observe_weighted(self, weight: Numbers, value: Numbers) -> Any:
        return self.summary.add(value, weight)

    @typed_jit
    def report(self) -> tuple[Marginals, Array, Array]:
        (a, mean, kappa, variance, df), inflation, _ = self._fit()
        rest = a.sum() - a
        # Widened no further than to what a single event would say.
        lost = jnp.minimum(inflation[0], jnp.maximum(jnp.minimum(a, rest), 1))
        weights = Beta(a / lost, rest / lost)
        means = Student(mean, jnp.sqrt(inflation[1] * variance / kappa), df)
        shape = jnp.where(df > 4, 2 + (df / 2 - 2) / inflation[2], df / 2)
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
        return self.report()[0]

    def log_evidence(self) -> Array:
        """Return NaN, since the clusters do not hold the evidence."""
        return as_float64(jnp.nan)

    def has_proper_prior(self) -> Array:
        return jnp.asarray(self.mean is not None and self.variance is not None)

    def predictive(self) -> StudentMixture:
        a, mean, kappa, variance, df = self._fit()[0]
        return StudentMixture(a / a.sum(), mean, jnp.sqrt(variance * (1 + 1 / kappa)), df)

    def classifier(self) -> StudentMixture:
        return self.predictive()

    def memberships(self, values: Any) -> Array:
        """Return the probability of each component for new values, along a last axis.

        Args:
            values: A number or an array.
        """
        return self.classifier().memberships(values)

    def gibbs(
        self, values: Any, *, chains: int = 4, draws: int = 1000, warmup: int = 500, seed: int = 0
    ) -> dict[str, Numbers]:
        """Draw from the exact posterior by Gibbs sampling, with the same prior as `update`.

        Args:
            values: All the values, in memory. The state itself must have seen none.
            chains: How many chains to run.
            draws: How many draws each chain gives.
            warmup: How many earlier sweeps are thrown away.
            seed: The seed of the chains.

        Returns:
            `weight`, `mean` and `variance`, each as chains × draws × components, by rising mean.
        """
        if self.summary.count or min(chains, draws, warmup + 1) < 1:
            raise UsageError("gibbs takes a state that has seen no events, and at least one draw.")
        posterior, _, prior = (state := update(self, values))._fit()
        if np.isnan(posterior.mean).any():
            reason = self.failures[int(state._failure())]
            raise DataError(f"The values give no posterior: {reason}.")
        rows, random = to_columns(self, values, {})[0], np.random.default_rng(seed)
        rows = np.tile(rows[~np.isnan(rows)], (chains, 1))
        start = np.tile(
            [posterior.concentration, posterior.mean, posterior.variance], (chains, 1, 1)
        )
        start[:, 1] = random.normal(start[:, 1], np.sqrt(start[:, 2]))
        prior = MixtureParameters(*(float(part[0]) for part in prior))
        result = run_gibbs_sweeps(rows, prior, start, warmup + draws, random)[:, warmup:]
        return dict(zip(("weight", "mean", "variance"), np.moveaxis(result, 2, 0), strict=True))

    def _failure(self) -> Array:
        """Return the index in `failures` of why there is no fit, if there is none."""
        enough = self.components if self.variance is None else 1
        return jnp.where(self.summary.distinct > enough, 1, 0)

    @jax.jit
    @in_float64
    def _fit(self) -> tuple[MixtureParameters, Array, MixtureParameters]:
        """Return the variational posterior, its inflation, and the prior with its defaults."""
        summary, origin = self.summary, self.summary.origin
        prior = self if self.mean is None else self.replace(mean=self.mean - origin)
        given = [NOT_GIVEN if (x := getattr(prior, name)) is None else x for name in PRIOR_FIELDS]
        arrays = summary.counts, summary.means, summary.squares, jnp.array(given)
        fit = partial(fit_mixtures, self.components)
        result = call_host_per_key(fit, (13, self.components), *arrays)
        result = result.at[np.array([1, 9])].add(origin)
        return MixtureParameters(*result[:5]), result[5:8], MixtureParameters(*result[8:])


def run_gibbs_sweeps(
    values: Numbers,
    prior: MixtureParameters,
    start: Numbers,
    sweeps: int,
    random: np.random.Generator,
) -> Numbers:
    """Run Gibbs sweeps over values in memory, on the host.

    `values` is chains × events, and `start` is one draw for each chain. The result is chains ×
    sweeps × (weight, mean, variance) × components, each draw by rising mean.
    """
    (chains, _, size), draws = start.shape, []
    weight, mean, variance = np.moveaxis(start, 1, 0)
    first = size * np.arange(chains)[:, None]

    def totals(labels: Numbers, x: Numbers) -> Numbers:
        return np.bincount(labels.ravel(), x.ravel(), chains * size).reshape(chains, size)

    for _ in range(sweeps):
        logs = np.log(np.maximum(weight, 1e-300) / np.sqrt(variance)).T[..., None]
        logs = logs - (values - mean.T[..., None]) ** 2 / (2 * variance.T[..., None])
        odds = np.exp(logs - logs.max(0)).cumsum(0)
        labels = first + (odds[:-1] < odds[-1] * random.random(values.shape)).sum(0)
        n = totals(labels, np.ones_like(values))
        kappa = prior.kappa + n
        centre = prior.mean + totals(labels, values - prior.mean) / kappa
        squares = totals(labels, (values - centre.ravel()[labels]) ** 2)
        squares += prior.df * prior.variance + prior.kappa * (centre - prior.mean) ** 2
        variance = squares / random.chisquare(prior.df + n)
        mean = random.normal(centre, np.sqrt(variance / kappa))
        weight = random.standard_gamma(prior.concentration + n)
        weight /= weight.sum(1, keepdims=True)
        draw = np.stack([weight, mean, variance], 1)
        draws.append(np.take_along_axis(draw, mean.argsort(1)[:, None], 2))
    return np.stack(draws, 1)
