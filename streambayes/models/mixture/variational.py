"""Variational Bayes for a mixture of normals from clusters, for many keys on the host.

Arrays are keys × components × clusters.
"""

from typing import Any, NamedTuple

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.mixture.clusters import CLUSTERS
from streambayes.pytree import index_tree

PRIOR_FIELDS = ("concentration", "mean", "kappa", "variance", "df")
NOT_GIVEN = np.inf

_TRIAL_ROUNDS, _MAX_ROUNDS, _ROUNDS_PER_CHECK = 20, 3000, 10
_TOLERANCE = 1e-4
"""How many of n events may still change component in a round, in units of √n: their noise."""
_OUTLIER_FACTOR, _OUTLIER_SHARE, _OUTLIER_ROUNDS, _MIN_TO_JUDGE = 50, 0.01, 3, 10
_CLUSTERS_WORTH = 2e5
"""Where components overlap, the clusters are off by as much as a sample of this size would be."""


class MixtureParameters(NamedTuple):
    """A prior or a posterior: Dirichlet weights, and a normal–inverse-gamma for each component."""

    concentration: Numbers
    mean: Numbers
    kappa: Numbers
    variance: Numbers
    df: Numbers


class _ClusterProblem(NamedTuple):
    """The clusters of many keys with their priors, and the two steps of variational Bayes."""

    counts: Numbers
    means: Numbers
    variances: Numbers
    prior: MixtureParameters

    def posterior(self, responsibilities: Numbers) -> MixtureParameters:
        """Update the parameters, given each component's responsibility for each cluster."""
        prior, taken = self.prior, responsibilities * self.counts
        n = _sum(taken)
        kappa, df = prior.kappa + n, prior.df + n
        mean = (prior.kappa * prior.mean + _sum(taken * self.means)) / kappa
        squares = _sum(taken * (self.variances + (self.means - mean) ** 2))
        squares += prior.df * prior.variance + prior.kappa * (mean - prior.mean) ** 2
        return MixtureParameters(prior.concentration + n, mean, kappa, squares / df, df)

    def responsibilities(self, posterior: MixtureParameters) -> Numbers:
        """Update each component's responsibility for each cluster, given the parameters."""
        from scipy.special import digamma

        a, mean, kappa, variance, df = posterior
        own = digamma(a) + (digamma(df / 2) - np.log(df * variance) - 1 / kappa) / 2
        logs = own - (self.variances + (self.means - mean) ** 2) / (2 * variance)
        odds = np.exp(logs - logs.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def iterate(self, responsibilities: Numbers, rounds: int) -> Numbers:
        for _ in range(rounds):
            responsibilities = self.responsibilities(self.posterior(responsibilities))
        return responsibilities

    def split_clusters(self) -> "_ClusterProblem":
        """Replace each cluster by two points with its mean and variance.

        As one point, all its values would share their responsibilities, and overlapping components
        would be pulled together.
        """
        sds = np.sqrt(self.variances)
        means = np.concatenate([self.means - sds, self.means + sds], -1)
        return _ClusterProblem(np.tile(self.counts / 2, 2), means, 0 * means, self.prior)

    def elbo(self, responsibilities: Numbers) -> Numbers:
        """Return the lower bound on the log evidence, up to a constant."""
        from scipy.special import entr, gammaln

        a, _, kappa, variance, df = self.posterior(responsibilities)
        each = gammaln(a) + gammaln(df / 2) - (df * np.log(df * variance) + np.log(kappa)) / 2
        return (each + _sum(self.counts * entr(responsibilities))).sum((1, 2))


def fit_mixtures(
    components: int, counts: Numbers, means: Numbers, squares: Numbers, given: Any
) -> Any:
    """Fit a mixture to each key's clusters.

    `given` is keys × `PRIOR_FIELDS`. All is NaN for a key whose values are too few to give a scale,
    or too far apart for a float to hold it.

    Returns:
        Keys × 13 × components: the posterior's five parameters, three factors of variance
        inflation, and the prior's five parameters.
    """
    counts, means, squares = (x[:, None] for x in (counts, means, squares))
    counts, means = _drop_outliers(counts, means, squares)
    n = np.maximum(_sum(counts), 1e-300)
    centre = _sum(counts * means) / n
    means = means - centre
    spread = _sum(squares + counts * means**2) / n
    split = _best_split(counts, means, components)
    taken = split * counts
    middles = _sum(taken * means) / np.maximum(_sum(taken), 1e-300)
    within = _sum((split * (squares + counts * (means - middles) ** 2)).sum(1, keepdims=True)) / n

    def given_or(name: str, default: Numbers) -> Numbers:
        value = given[:, PRIOR_FIELDS.index(name), None, None]
        return np.where(value == NOT_GIVEN, default, value)

    variance = given_or("variance", within / components**2)
    # Below this, what is left of the components' widths is rounding.
    variance = np.where(np.maximum(within, variance) > 1e-24 * spread, variance, np.nan)
    unit = np.sqrt(np.maximum(spread, variance))
    mean = given_or("mean", np.where(_sum(counts) > 0, centre, np.nan))
    kappa = given_or("kappa", variance / np.maximum(unit**2, (mean - centre) ** 2))
    a, df = given_or("concentration", 1.0), given_or("df", 1.0)
    prior = MixtureParameters(a, (mean - centre) / unit, kappa, variance / unit**2, df)
    variances = squares / np.maximum(counts, 1e-300) / unit**2
    problem = _ClusterProblem(counts, means / unit, variances, prior)
    known = np.flatnonzero(np.isfinite(mean + unit))
    result = np.full((len(counts), 13, components), np.nan)
    problem, centre, unit = index_tree((problem, centre, unit), known)
    start, problem = _best_start(problem, split[known]), problem.split_clusters()
    responsibilities = _converge(problem, np.tile(start, 2))
    posterior = problem.posterior(responsibilities)

    def in_units(each: MixtureParameters) -> MixtureParameters:
        return each._replace(mean=centre + unit * each.mean, variance=unit**2 * each.variance)

    parts = (
        *in_units(posterior),
        *_variance_inflation(problem, responsibilities, posterior),
        *in_units(problem.prior),
    )
    rows = np.concatenate(np.broadcast_arrays(*parts), -1).mT
    result[known] = np.take_along_axis(rows, posterior.mean.mT.argsort(kind="stable"), -1)
    return result


def _drop_outliers(counts: Numbers, means: Numbers, squares: Numbers) -> tuple[Numbers, Numbers]:
    """Return the counts and means, less any rare value that is far beyond all others.

    It would set the prior's scale and take a component, so that two true ones would share one. A
    small population far from the rest stays, since its values are near each other.
    """
    n = _sum(counts)
    middle = np.take_along_axis(means, (counts.cumsum(-1) >= n / 2).argmax(-1)[..., None], -1)
    gaps = np.where(counts > 0, means - middle, 0.0)
    is_rare = counts <= np.maximum(_OUTLIER_SHARE * n, 1)
    may_go = is_rare & (squares == 0) & (n >= _MIN_TO_JUDGE)
    is_outlier = np.zeros(counts.shape, bool)
    for _ in range(_OUTLIER_ROUNDS):
        ordered = np.sort(np.where(is_outlier, 0.0, gaps))
        # How far the values reach without the lowest and the highest.
        reach = np.maximum(-ordered[..., 1:2], ordered[..., -2:-1])
        is_outlier |= may_go & (reach > 0) & (abs(gaps) / _OUTLIER_FACTOR > reach)
    return np.where(is_outlier, 0.0, counts), np.where(is_outlier, middle, means)


def _best_split(counts: Numbers, means: Numbers, parts: int) -> Numbers:
    """Split the ordered clusters into parts with the least squares, by dynamic programming."""
    size, keys = counts.shape[-1], np.arange(len(counts))
    n, total = (np.pad(x[:, 0].cumsum(1), [(0, 0), (1, 0)]) for x in (counts, counts * means))
    held = n[:, None] - n[..., None]
    gains = np.where(held > 1e-12 * n[:, -1:, None], (total[:, None] - total[..., None]) ** 2, 0)
    gains = np.where(np.tri(size + 1, dtype=bool).T, gains / np.maximum(held, 1e-300), -np.inf)
    best, choices = gains[:, 0], []
    for _ in range(parts - 1):
        options = best[..., None] + gains
        best = options.max(1)
        choices.append(options.argmax(1))
    end, part = np.full(len(keys), size), np.zeros((len(keys), 1, size), int)
    for choice in reversed(choices):
        end = choice[keys, end]
        part += np.arange(size) >= end[:, None, None]
    return (part == np.arange(parts)[:, None]) * 1.0


def _best_start(problem: _ClusterProblem, split: Numbers) -> Numbers:
    """Try three starts briefly, and return the responsibilities with the best bound.

    They are the best split, equal shares from left to right, and equal shares from the middle
    outwards.
    """
    counts, parts = problem.counts, split.shape[1]
    ranks = (counts.cumsum(-1) - counts / 2) / np.maximum(_sum(counts), 1e-300)
    edges = np.arange(parts)[:, None]
    others = (np.minimum(x * parts // 1, parts - 1) == edges for x in (ranks, abs(2 * ranks - 1)))
    tried = np.array([problem.iterate(start, _TRIAL_ROUNDS) for start in (split, *others)])
    best = np.array(list(map(problem.elbo, tried))).argmax(0)
    return tried[best, np.arange(len(best))]


def _converge(problem: _ClusterProblem, responsibilities: Numbers) -> Numbers:
    """Iterate until each key's responsibilities have stopped changing."""
    active = np.arange(len(responsibilities))
    for _ in range(_MAX_ROUNDS // _ROUNDS_PER_CHECK):
        if not len(active):
            break
        part, before = index_tree(problem, active), responsibilities[active]
        responsibilities[active] = after = part.iterate(before, _ROUNDS_PER_CHECK)
        moved = (abs(after - before) * part.counts).sum((1, 2))
        active = active[moved > _TOLERANCE * _ROUNDS_PER_CHECK * np.sqrt(part.counts.sum((1, 2)))]
    return responsibilities


def _variance_inflation(
    problem: _ClusterProblem, responsibilities: Numbers, posterior: MixtureParameters
) -> Numbers:
    """Return how many times too small the variance of each weight, mean and variance is.

    The variational posterior is as sure as if every value's component were known. Louis's identity
    takes from that information the variance of the score over the components that a value may have.
    The error of the clusters is added, which shows only in a very long stream.
    """
    a, mean, kappa, variance, df = posterior
    keys, size = responsibilities.shape[:2]
    z = (problem.means - mean) / np.sqrt(variance)
    bend = (z * z + problem.variances / variance - 1) / np.sqrt(2 * df)
    scores = np.concatenate([1 / np.sqrt(a) + 0 * z, z / np.sqrt(kappa), bend], 1)
    expected, is_own = np.tile(responsibilities, (1, 3, 1)) * scores, np.tile(np.eye(size), (3, 3))
    weighted = expected * problem.counts
    missing = is_own * (weighted @ scores.mT) - weighted @ expected.mT
    lost, turn = np.linalg.eigh(missing)
    # However the components overlap, one event's worth of information is left.
    kept = np.maximum(1 - lost, 1 / a.sum(1))
    cov = (turn / kept[:, None]) @ turn.mT
    slopes = (np.eye(size) - (a / a.sum(1, keepdims=True)).mT) / np.sqrt(a).mT
    weights = _sum(slopes @ cov[:, :size, :size] * slopes) / np.maximum(_sum(slopes**2), 1e-300)
    others = cov.diagonal(0, 1, 2)[:, size:].reshape(keys, 2, size, 1)
    inflation = np.maximum([weights, others[:, 0], others[:, 1]], 1)
    # Components that do not overlap are not widened, and share no cluster.
    overlap = np.minimum(10 * (inflation[2] - 1), 1)
    own = overlap * np.maximum(a - CLUSTERS, 0) / _CLUSTERS_WORTH
    return inflation + np.array([np.broadcast_to(own.mean(1, keepdims=True), own.shape), own, own])


def _sum(x: Numbers) -> Numbers:
    return x.sum(-1, keepdims=True)
