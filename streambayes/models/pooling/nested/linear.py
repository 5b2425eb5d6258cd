"""Nested pooling of means and of regression coefficients: a linear mixed model.

    β of a key ~ Normal(β of its group, Σ of that depth), and so on up to a flat prior

Each key has a noise variance of its own, and those are pooled over all keys. Given them the tree is
Gaussian. The fit is in standard units, so that nothing depends on the data's units or origins.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.families import (
    GammaHierarchy,
    df_from_log_gap,
    log_gap,
    squares_of_ties,
)
from streambayes.models.pooling.learning import Z_SCORES, LearnedPriors, learn_priors
from streambayes.models.pooling.nested.covariances import Covariances, TreePosterior
from streambayes.models.pooling.nested.scales import variance_factors
from streambayes.models.pooling.nested.tree import Moments, Sites, Tree
from streambayes.models.pooling.regression import (
    GaussianHierarchy,
    LinearPosteriors,
    LinearQuantiles,
    RegressionHierarchy,
    StandardFeatures,
)

_FLAT_SD = 1e5
_CONSTANT, _DEPENDENT = 1e-13, 1e-12
"""A feature's sd over its mean, and the share of its variance that the others leave unexplained."""


def learn_linear(hierarchy: GaussianHierarchy, tree: Tree) -> LearnedPriors | None:
    """Learn the priors of a tree whose leaves are the keys, unless their noise is unknowable."""
    df, squares = hierarchy.residuals()
    factors = variance_factors(tree, df, squares / np.where(df > 0, df, 1.0))
    tree, of_keys = replace(tree, factors=factors), factors[-1][tree.parents[-1]]
    hierarchy = hierarchy.replace(scatter=hierarchy.scatter / of_keys)
    keys = hierarchy.as_regression()
    noise = _KnownNoise(keys) if keys.is_noise_known else _PooledNoise.learn(keys)
    if noise is None or not (problem := _StandardProblem(keys, of_keys)).kept:
        return None
    covariances, moments, (variance, df) = _fit(problem, tree, noise, keys)

    def join(depths: list[Moments]) -> Moments:
        return Moments(*(np.concatenate(each, -1) for each in zip(*depths, strict=True)))

    of_new_keys = [
        Moments(mean, covariance + covariances.of_new_path(depth)[..., None] * factors[depth])
        for depth, (mean, covariance) in enumerate(moments[:-1])
    ]
    of_groups = np.concatenate(factors)
    own = problem.posteriors(moments[-1], variance, df, of_keys)
    new = problem.posteriors(join(of_new_keys), *noise.of_new_key(), of_groups)
    centres = problem.coefficients(join(moments[:-1]))
    means = centres[..., :1] + centres[..., 1:] * Z_SCORES
    sds = np.sqrt(of_groups)[:, None, None] * problem.sd_quantiles(covariances)
    variances, dfs = noise.quantiles()
    learned = LinearQuantiles(means, sds, of_groups[:, None] * variances, dfs)
    quantiles = np.stack(np.broadcast_arrays(*hierarchy.prior_quantiles(learned)), 1)
    priors, new_key_priors = hierarchy.pooled_priors(own, new)
    return LearnedPriors(
        LearnedPriors.unsliced(priors, is_posterior=hierarchy.gives_posteriors),
        np.arange(len(priors)),
        LearnedPriors.unsliced(new_key_priors, is_posterior=False),
        quantiles,
        centres,
    )


def _fit(
    problem: "_StandardProblem",
    tree: Tree,
    noise: "_KnownNoise | _PooledNoise",
    keys: RegressionHierarchy,
) -> tuple[Covariances, list[Moments], tuple[Numbers, Numbers]]:
    """Return the covariances, the nodes' moments, and each key's noise variance and its df."""
    variance, df = noise.posteriors()
    # By the mean of each variance. Any less, and the rest would pass for a spread between keys.
    expected = variance * (1 + 2 / np.maximum(df - 2, 2)) / keys.gain
    posterior = TreePosterior(tree, problem.sites(expected), _FLAT_SD)
    if not keys.is_noise_known:
        # Where the prior holds a key's coefficients, their misfit tells of its noise too.
        variance, df = noise.posteriors(*problem.misfit(posterior.moments[-1], expected))
        log_sd = np.sqrt(2 / np.maximum(df, 2))
        cases = (variance / keys.gain * np.exp(log_sd**2 / 2 + z * log_sd) for z in (-1, 1))
        posterior.allow_for([problem.sites(each) for each in cases])
    elif (keys.gain == 1).all():
        return posterior.covariances, posterior.moments, (variance, df)
    # Shrinkage follows the median variance, which is this much above Student's scale.
    excess = 1 + 1 / np.maximum(df, 1)
    *above, (mean, covariance) = posterior.moments_given(problem.sites(variance * excess))
    return posterior.covariances, [*above, Moments(mean, covariance / excess)], (variance, df)


class _StandardProblem:
    """The keys' least squares in standard units, less any feature that the others determine.

    Noise variances, here and in the keys, are over the `factors` of the keys' groups.
    """

    def __init__(self, keys: RegressionHierarchy, factors: Numbers) -> None:
        self._keys, self._factors = keys, factors
        shares, total = keys.size / keys.size.sum(), keys.size.sum()
        origin, self._origin = (shares @ x * keys.has_intercept for x in (keys.centre, keys.level))
        spread = shares @ (keys.centre - origin) ** 2 + (keys.root**2).sum((0, 2)) / total
        unit = np.sqrt(spread)
        unit = np.where(unit > _CONSTANT * abs(origin), unit, np.where(origin, abs(origin), 1.0))
        level = keys.level - self._origin
        explained = (np.einsum("ki,kij->kj", keys.slopes, keys.root) ** 2).sum() / total
        self._unit = np.sqrt(shares @ (level**2 + keys.scatter * factors) + explained)

        size = len(keys.coefficients)
        features = StandardFeatures(origin, unit, np.zeros((size, size)))
        centre = features.design(keys.centre).T
        root = features.design(keys.root.mT, 0.0).T
        gram = keys.size * centre[:, None] * centre + np.einsum("irk,jrk->ijk", root, root)
        estimate = (keys.slopes * unit).T
        if keys.has_intercept:
            estimate = np.vstack([level - (estimate * centre[1:]).sum(0), estimate])

        self.kept, in_kept = _independent_columns(gram.sum(-1) / total)
        self._gram = gram[np.ix_(self.kept, self.kept)]
        self._estimate = in_kept @ estimate / self._unit
        self._embedding = np.eye(size)[:, self.kept]
        dependences = np.eye(size) - (self._embedding @ in_kept).T
        lengths = np.maximum(np.linalg.norm(dependences, axis=1, keepdims=True), 1)
        self._features = features._replace(dependences=dependences / lengths)

    def sites(self, variance: Numbers) -> Sites:
        """Return the keys' likelihoods, given their noise variances."""
        return Sites(self._gram * (self._unit**2 / (variance * self._factors)), self._estimate)

    def misfit(self, moments: Moments, variance: Numbers) -> tuple[Numbers, Numbers]:
        """Return the degrees of freedom and the squares that pooling adds to the residuals."""
        gaps = moments.mean - self._estimate
        squares = np.einsum("ik,ijk,jk->k", gaps, self._gram, gaps) * self._unit**2 / self._factors
        fitted = np.einsum("ijk,ijk->k", self.sites(variance).precision, moments.covariance)
        return np.maximum(self._keys.rank - fitted, 0) / self._keys.gain, np.maximum(squares, 0)

    def posteriors(
        self, moments: Moments, variance: Numbers, df: Numbers, factor: Numbers
    ) -> LinearPosteriors:
        """Return posteriors in the unit of the values, with 0 for the features left out."""
        embedding = self._embedding * self._unit
        mean = (embedding @ moments.mean).T
        mean[:, 0] += self._origin
        size, count = len(embedding), len(mean)
        covariance = np.kron(embedding, embedding) @ moments.covariance.reshape(-1, count)
        noise = (np.broadcast_to(each, count) for each in (variance * factor, df, factor))
        return LinearPosteriors(self._features, mean, covariance.T.reshape(-1, size, size), *noise)

    def coefficients(self, moments: Moments) -> Numbers:
        """Return nodes × the model's coefficients × (mean, sd). NaN if one is not identified."""
        design = self._features.of_coefficients()
        mean = self.posteriors(moments, np.nan, np.nan, 1.0).mean @ design.T
        sd = self._sds(moments.covariance).T
        return np.stack([np.where(np.isnan(sd), np.nan, mean), sd], -1)

    def sd_quantiles(self, covariances: Covariances) -> Numbers:
        """Return the quantiles of each coefficient's sd between the keys of a group."""
        logs = np.log(self._sds(covariances.matrices[-1]))
        mean = logs @ covariances.weights[:, None]
        return np.exp(mean + np.sqrt((logs - mean) ** 2 @ covariances.weights[:, None]) * Z_SCORES)

    def _sds(self, covariances: Numbers) -> Numbers:
        design = self._features.of_coefficients()
        known = np.where(self._features.identifies(design), self._unit, np.nan)[:, None]
        design = known * design @ self._embedding
        return np.sqrt(np.einsum("ai,ijk,aj->ak", design, covariances, design))


def _independent_columns(gram: Numbers) -> tuple[list[int], Numbers]:
    """Return the columns that those before do not determine, and all columns in terms of them."""
    kept: list[int] = []
    for column, products in enumerate(gram):
        explained = products[kept] @ np.linalg.solve(gram[np.ix_(kept, kept)], products[kept])
        if products[column] - explained > _DEPENDENT:
            kept.append(column)
    in_kept = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept])
    in_kept[:, kept] = np.eye(len(kept))
    return kept, in_kept


class _KnownNoise(NamedTuple):
    keys: RegressionHierarchy

    def posteriors(self, *_: Numbers) -> tuple[Numbers, Numbers]:
        return self.keys.scatter, np.inf

    def of_new_key(self) -> tuple[Numbers, Numbers]:
        return self.keys.scatter[0], np.inf

    def quantiles(self) -> tuple[Numbers, Numbers]:
        return 1.0, np.nan


class _PooledNoise(NamedTuple):
    """The keys' noise variances, pooled.

    The likelihood of a precision is that of a rate, with half the residuals' degrees of freedom as
    its count and half their squares as its exposure. So precisions are pooled as rates are.
    """

    learned: LearnedPriors
    df: Numbers
    squares: Numbers

    @classmethod
    def learn(cls, keys: RegressionHierarchy) -> "_PooledNoise | None":
        df, squares = keys.residuals()
        if not squares.any():
            return None
        usual = squares.sum() / df.sum()
        squares = np.where(squares < 1e-24 * usual * df, usual * squares_of_ties(df), squares)
        level = df / np.where(df > 0, squares, 1.0)
        rates = GammaHierarchy(df, squares / 2, level, 0 * df, keys.gain)
        learned = learn_priors(rates, np.zeros(len(df), int), 1)
        return None if np.isnan(learned.quantiles).any() else cls(learned, df, squares)

    def posteriors(self, df: Numbers = 0.0, squares: Numbers = 0.0) -> tuple[Numbers, Numbers]:
        """Return each key's variance and degrees of freedom, with some more added to its own."""
        weights, is_posterior, shape, rate = self.learned.priors[self.learned.prior_of_key].T
        df = 2 * np.nan_to_num(shape) + df + (1 - is_posterior) * self.df
        squares = 2 * np.nan_to_num(rate) + squares + (1 - is_posterior) * self.squares
        return _match_precision(weights, df, squares)

    def of_new_key(self) -> tuple[Numbers, Numbers]:
        weights, _, shape, rate = self.learned.new_key_priors[0].T
        return _match_precision(weights, 2 * shape, 2 * rate)

    def quantiles(self) -> tuple[Numbers, Numbers]:
        """Return those of the prior's variance and df."""
        log_precision, sd = self.learned.centres[0, 0]
        return np.exp(sd * Z_SCORES - log_precision), 2 * self.learned.quantiles[0, 0]


def _match_precision(weights: Numbers, df: Numbers, squares: Numbers) -> tuple[Numbers, Numbers]:
    """Return the variance and df that have a mixture's mean precision, and its mean log."""
    if len(weights) == 1:
        return squares[0] / df[0], df[0]
    precision = (weights * df / squares).sum(0)
    gap = (weights * (log_gap(df) - np.log(df / squares / precision))).sum(0)
    return 1 / precision, df_from_log_gap(np.maximum(gap, 1e-12))
