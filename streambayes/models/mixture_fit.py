"""Variational Bayes for a mixture of normals from clusters, for many keys on the host.

Arrays are keys × components × clusters.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.clusters import CLUSTERS

FIELDS = ("concentration", "mean", "kappa", "variance", "df")
NOT_GIVEN = np.inf

_TRIAL_ROUNDS, _MOST_ROUNDS, _ROUNDS_A_CHECK = 20, 3000, 10
_SETTLED = 1e-4
"""How many of n events may still change component in a round, in units of √n: their noise."""
_OUTLIER_FACTOR, _OUTLIER_SHARE, _OUTLIER_ROUNDS, _FEWEST_TO_JUDGE = 50, 0.01, 3, 10
_CLUSTERS_WORTH = 2e5
"""Where components overlap, the clusters are off by as much as a sample of this size would be."""


class Belief(NamedTuple):
    """Dirichlet weights, and a normal–inverse-gamma for each component."""

    concentration: Numbers
    mean: Numbers
    kappa: Numbers
    variance: Numbers
    df: Numbers


class _Problem(NamedTuple):
    counts: Numbers
    means: Numbers
    variances: Numbers
    prior: Belief

    def belief(self, shares: Numbers) -> Belief:
        prior, taken = self.prior, shares * self.counts
        n = _sum(taken)
        kappa, df = prior.kappa + n, prior.df + n
        mean = (prior.kappa * prior.mean + _sum(taken * self.means)) / kappa
        squares = _sum(taken * (self.variances + (self.means - mean) ** 2))
        squares += prior.df * prior.variance + prior.kappa * (mean - prior.mean) ** 2
        return Belief(prior.concentration + n, mean, kappa, squares / df, df)

    def shares(self, belief: Belief) -> Numbers:
        from scipy.special import digamma

        a, mean, kappa, variance, df = belief
        own = digamma(a) + (digamma(df / 2) - np.log(df * variance) - 1 / kappa) / 2
        logs = own - (self.variances + (self.means - mean) ** 2) / (2 * variance)
        odds = np.exp(logs - logs.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def improved(self, shares: Numbers, rounds: int) -> Numbers:
        for _ in range(rounds):
            shares = self.shares(self.belief(shares))
        return shares

    def in_halves(self) -> "_Problem":
        """Each cluster as two points with its mean and variance. As one, all its values would share
        their responsibilities, and overlapping components would be pulled together."""
        sds = np.sqrt(self.variances)
        means = np.concatenate([self.means - sds, self.means + sds], -1)
        return _Problem(np.tile(self.counts / 2, 2), means, 0 * means, self.prior)

    def bound(self, shares: Numbers) -> Numbers:
        """The lower bound on the log evidence, but for a constant."""
        from scipy.special import entr, gammaln

        a, _, kappa, variance, df = self.belief(shares)
        each = gammaln(a) + gammaln(df / 2) - (df * np.log(df * variance) + np.log(kappa)) / 2
        return (each + _sum(self.counts * entr(shares))).sum((1, 2))


def fitted(components: int, counts: Numbers, means: Numbers, squares: Numbers, given: Any) -> Any:
    """Keys × (the five of a `Belief`, three widenings, the five of the prior) × components.

    `given` is keys × `FIELDS`. All is NaN for a key whose values are too few to give a scale,
    or too far apart for a float to hold it.
    """
    counts, means, squares = (x[:, None] for x in (counts, means, squares))
    counts, means = _without_outliers(counts, means, squares)
    n = np.maximum(_sum(counts), 1e-300)
    centre = _sum(counts * means) / n
    means = means - centre
    spread = _sum(squares + counts * means**2) / n
    split = _best_split(counts, means, components)
    taken = split * counts
    middles = _sum(taken * means) / np.maximum(_sum(taken), 1e-300)
    within = _sum((split * (squares + counts * (means - middles) ** 2)).sum(1, keepdims=True)) / n

    def chosen(name: str, default: Numbers) -> Numbers:
        value = given[:, FIELDS.index(name), None, None]
        return np.where(value == NOT_GIVEN, default, value)

    variance = chosen("variance", within / components**2)
    # Below this, what is left of the components' widths is rounding.
    variance = np.where(np.maximum(within, variance) > 1e-24 * spread, variance, np.nan)
    unit = np.sqrt(np.maximum(spread, variance))
    mean = chosen("mean", np.where(_sum(counts) > 0, centre, np.nan))
    kappa = chosen("kappa", variance / np.maximum(unit**2, (mean - centre) ** 2))
    a, df = chosen("concentration", 1.0), chosen("df", 1.0)
    prior = Belief(a, (mean - centre) / unit, kappa, variance / unit**2, df)
    variances = squares / np.maximum(counts, 1e-300) / unit**2
    problem = _Problem(counts, means / unit, variances, prior)
    known = np.flatnonzero(np.isfinite(mean + unit))
    found = np.full((len(counts), 13, components), np.nan)
    problem, centre, unit = _keys((problem, centre, unit), known)
    start, problem = _best_start(problem, split[known]), problem.in_halves()
    shares = _settled(problem, np.tile(start, 2))
    belief = problem.belief(shares)

    def in_units(each: Belief) -> Belief:
        return each._replace(mean=centre + unit * each.mean, variance=unit**2 * each.variance)

    parts = *in_units(belief), *_widenings(problem, shares, belief), *in_units(problem.prior)
    rows = np.concatenate(np.broadcast_arrays(*parts), -1).mT
    found[known] = np.take_along_axis(rows, belief.mean.mT.argsort(kind="stable"), -1)
    return found


def _without_outliers(counts: Numbers, means: Numbers, squares: Numbers) -> tuple[Numbers, Numbers]:
    """The counts and means, less any rare value that is far beyond all others.

    It would set the prior's scale and take a component, so that two true ones would share one.
    A small population far from the rest stays, since its values are near each other.
    """
    n = _sum(counts)
    middle = np.take_along_axis(means, (counts.cumsum(-1) >= n / 2).argmax(-1)[..., None], -1)
    gaps = np.where(counts > 0, means - middle, 0.0)
    may_go = (
        (squares == 0) & (counts <= np.maximum(_OUTLIER_SHARE * n, 1)) & (n >= _FEWEST_TO_JUDGE)
    )
    is_outlier = np.zeros(counts.shape, bool)
    for _ in range(_OUTLIER_ROUNDS):
        ordered = np.sort(np.where(is_outlier, 0.0, gaps))
        # How far the values reach without the lowest and the highest.
        reach = np.maximum(-ordered[..., 1:2], ordered[..., -2:-1])
        is_outlier |= may_go & (reach > 0) & (abs(gaps) / _OUTLIER_FACTOR > reach)
    return np.where(is_outlier, 0.0, counts), np.where(is_outlier, middle, means)


def _best_split(counts: Numbers, means: Numbers, parts: int) -> Numbers:
    """The runs of clusters with the least squares between them, by dynamic programming."""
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


def _best_start(problem: _Problem, split: Numbers) -> Numbers:
    """Beside the best split: equal shares from left to right, and from the middle outwards."""
    counts, parts = problem.counts, split.shape[1]
    ranks = (counts.cumsum(-1) - counts / 2) / np.maximum(_sum(counts), 1e-300)
    edges = np.arange(parts)[:, None]
    others = (np.minimum(x * parts // 1, parts - 1) == edges for x in (ranks, abs(2 * ranks - 1)))
    tried = np.array([problem.improved(start, _TRIAL_ROUNDS) for start in (split, *others)])
    best = np.array(list(map(problem.bound, tried))).argmax(0)
    return tried[best, np.arange(len(best))]


def _settled(problem: _Problem, shares: Numbers) -> Numbers:
    going = np.arange(len(shares))
    for _ in range(_MOST_ROUNDS // _ROUNDS_A_CHECK):
        if not len(going):
            break
        part, before = _keys(problem, going), shares[going]
        shares[going] = after = part.improved(before, _ROUNDS_A_CHECK)
        moved = (abs(after - before) * part.counts).sum((1, 2))
        going = going[moved > _SETTLED * _ROUNDS_A_CHECK * np.sqrt(part.counts.sum((1, 2)))]
    return shares


def _widenings(problem: _Problem, shares: Numbers, belief: Belief) -> Numbers:
    """How many times the variational variance of each weight, mean and variance is too small.

    It is as if every value's component were known. Louis's identity takes from that information
    the variance of the score over the components that a value may have. The error of the clusters
    is added, which shows only in a very long stream.
    """
    a, mean, kappa, variance, df = belief
    keys, size = shares.shape[:2]
    z = (problem.means - mean) / np.sqrt(variance)
    bend = (z * z + problem.variances / variance - 1) / np.sqrt(2 * df)
    scores = np.concatenate([1 / np.sqrt(a) + 0 * z, z / np.sqrt(kappa), bend], 1)
    expected, is_own = np.tile(shares, (1, 3, 1)) * scores, np.tile(np.eye(size), (3, 3))
    weighted = expected * problem.counts
    missing = is_own * (weighted @ scores.mT) - weighted @ expected.mT
    lost, turn = np.linalg.eigh(missing)
    # However the components overlap, one event's worth of information is left.
    kept = np.maximum(1 - lost, 1 / a.sum(1))
    cov = (turn / kept[:, None]) @ turn.mT
    slopes = (np.eye(size) - (a / a.sum(1, keepdims=True)).mT) / np.sqrt(a).mT
    weights = _sum(slopes @ cov[:, :size, :size] * slopes) / np.maximum(_sum(slopes**2), 1e-300)
    others = cov.diagonal(0, 1, 2)[:, size:].reshape(keys, 2, size, 1)
    widenings = np.maximum([weights, others[:, 0], others[:, 1]], 1)
    # Components that do not overlap are not widened, and share no cluster.
    overlap = np.minimum(10 * (widenings[2] - 1), 1)
    own = overlap * np.maximum(a - CLUSTERS, 0) / _CLUSTERS_WORTH
    return widenings + np.array([np.broadcast_to(own.mean(1, keepdims=True), own.shape), own, own])


def _sum(x: Numbers) -> Numbers:
    return x.sum(-1, keepdims=True)


def _keys(tree: Any, which: Numbers) -> Any:
    return jax.tree.map(lambda leaf: leaf[which], tree)
