"""The hierarchy of each conjugate prior that can pool: beta, gamma and normal."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.hierarchy import (
    Bounds,
    ConjugateHierarchy,
    PriorParameters,
    Slices,
    bounded_exp,
    count_bounds,
    few_have,
    group_median,
    group_sum,
    log_range_penalty,
    log_rising,
    log_weight_prior,
    ratio_bounds,
)
from streambayes.models.pooling.regression import (
    GaussianHierarchy,
    LinearPosteriors,
    LinearQuantiles,
    RegressionHierarchy,
)


class CountHierarchy(ConjugateHierarchy):
    """A hierarchy of counts, of which a key has `size` × `level`. A point is (centre, weight)."""

    @abstractmethod
    def rough_centre(self, counts: Numbers, size: Numbers) -> tuple[Numbers, Numbers]:
        """Return an estimate of the centre and its precision, were the keys all alike."""

    @abstractmethod
    def spread_at(self, *point: Numbers) -> Numbers:
        """Return roughly the variance between keys, on the scale of the centre."""

    def start_weight(self, centre: Numbers) -> Numbers:
        """Return a weight at which keys differ by about half."""
        return 1.5 + np.log(self.spread_at(centre, 0.0))


class BetaHierarchy(CountHierarchy):
    """Chances drawn from one beta distribution.

    `size` is a key's trials, and `level` the share that succeeded.

        p ~ Beta(a, b)        a / (a + b) and 1 / √(1 + 4ab / (a + b)) are uniform

    The second measures the spread against the chance itself, as for rates. By a + b alone, a rare
    event would most likely be impossible for nearly all keys and certain for a few. A point is (log
    a / b, log(a + b)).
    """

    names: ClassVar[tuple[str, ...]] = ("a", "b")

    @staticmethod
    def from_centre(centre: Numbers) -> Numbers:
        return scipy.special.expit(centre)

    def rough_centre(self, counts: Numbers, size: Numbers) -> tuple[Numbers, Numbers]:
        successes, failures = counts + 0.5, np.maximum(size - counts, 0) + 0.5
        return np.log(successes / failures), 1 / (1 / successes + 1 / failures)

    def spread_at(self, *point: Numbers) -> Numbers:
        a, b = self.prior_at(*point)
        return 1 / a + 1 / b

    def is_sparse(self, copies: Numbers) -> Numbers:
        return np.logical_or(*(few_have(counts, copies) for counts in self._outcomes()))

    def distances(self, active: Numbers) -> list[Bounds]:
        """Bound the trials for each success, and for each failure."""
        trials = self.size, self.size
        return [ratio_bounds(trials, count_bounds(counts)) for counts in self._outcomes()]

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        successes, failures = (group_sum(copies * x) + 0.5 for x in self._outcomes())
        return [np.log(successes / failures), 2 + np.log1p(failures / successes)], [1.0, 3.0]

    def prior_at(self, *point: Numbers) -> PriorParameters:
        odds, weight = map(bounded_exp, point)
        return weight * odds / (1 + odds), weight / (1 + odds)

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        log_odds, log_weight = point
        uniform = log_odds - 2 * np.logaddexp(0, log_odds)
        of_spread = log_weight_prior(np.log(4) + uniform + log_weight)
        return uniform + of_spread + log_range_penalty(*point)

    def log_evidence(self, *prior: Numbers) -> Numbers:
        (a, b), (successes, failures) = prior, self._outcomes()
        return log_rising(a, successes) + log_rising(b, failures) - log_rising(a + b, self.size)

    def posterior(self, slices: Slices, *prior: Numbers) -> PriorParameters:
        a, b = (before + counts for before, counts in zip(prior, self._outcomes(), strict=True))
        p, q = a / (a + b), b / (a + b)
        within = slices.mean(p * q / (a + b + 1))
        # The variance and what it lacks of its largest value, each without a subtraction.
        weight = slices.mean(p * q * (a + b) / (a + b + 1)) / (within + slices.variance(p))
        return weight * slices.mean(p), weight * slices.mean(q)

    def cell_coordinates(self, copies: Numbers) -> list[Numbers]:
        successes, failures = self._outcomes()
        usual = np.clip(self.average(self.level, copies), 1e-15, 1 - 1e-15)
        score = (self.level - usual) * np.sqrt(self.size / (usual * (1 - usual)))
        rarer = np.minimum(successes, failures)
        return [3 * np.arcsinh(score), 3 * np.log1p(20 * rarer)]

    def _outcomes(self) -> tuple[Numbers, Numbers]:
        """Return the successes and the failures of each key."""
        return self.size * self.level, self.size * np.maximum(1 - self.level, 0)


class GammaHierarchy(CountHierarchy):
    """Rates drawn from one gamma distribution.

    `size` is a key's exposure, and `level` its count for each unit of that.

        λ ~ Gamma(shape, rate)        1 / √(1 + shape) is uniform

    The mean, shape / rate, has Jeffreys's prior up to some ten times the overall rate, and past
    that a falling one, without which counts that are all 0 would leave no posterior. A point is
    (log mean, log shape).
    """

    names: ClassVar[tuple[str, ...]] = ("shape", "rate")

    @staticmethod
    def from_centre(centre: Numbers) -> Numbers:
        return np.exp(centre)

    def rough_centre(self, counts: Numbers, size: Numbers) -> tuple[Numbers, Numbers]:
        return np.log((counts + 0.5) / (size + 0.5)), counts + 0.5

    def spread_at(self, *point: Numbers) -> Numbers:
        return 1 / self.prior_at(*point)[0]

    def is_sparse(self, copies: Numbers) -> Numbers:
        return few_have(self.size * self.level, copies)

    def distances(self, active: Numbers) -> list[Bounds]:
        counts, exposures = count_bounds(self.size * self.level), (self.size, self.size)
        return [ratio_bounds(counts, exposures), ratio_bounds(exposures, counts)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        unit = self.average(self.level, copies) + 0.5 / group_sum(copies * self.size)
        return 0 * unit, unit

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        return self.replace(size=self.size * unit, level=self.level / unit)

    def out_of_units(
        self, prior: PriorParameters, origin: Numbers, unit: Numbers
    ) -> PriorParameters:
        return prior[0], prior[1] / unit

    def centre_out_of_units(self, centre: Numbers, origin: Numbers, unit: Numbers) -> Numbers:
        return centre + np.log(unit)

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        return [0.0, 2.0], [1.0, 3.0]

    def prior_at(self, *point: Numbers) -> PriorParameters:
        mean, shape = map(bounded_exp, point)
        return shape, shape / mean

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        log_mean, log_shape = point
        tapered = log_mean / 2 - 1.75 * np.logaddexp(0, 2 * (log_mean - np.log(10)))
        return tapered + log_weight_prior(log_shape) + log_range_penalty(*point)

    def log_evidence(self, *prior: Numbers) -> Numbers:
        (shape, rate), counts = prior, self.size * self.level
        lift = np.log1p(self.size / rate)
        return log_rising(shape, counts) - shape * lift - counts * np.log(rate + self.size)

    def posterior(self, slices: Slices, *prior: Numbers) -> PriorParameters:
        rate = prior[1] + self.size
        means = (prior[0] + self.size * self.level) / rate
        mean, variance = slices.mean(means), slices.mean(means / rate) + slices.variance(means)
        return mean * mean / variance, mean / variance

    def cell_coordinates(self, copies: Numbers) -> list[Numbers]:
        score = (self.level - 1) * np.sqrt(self.size)
        return [3 * np.arcsinh(score), 3 * np.log1p(20 * self.size * self.level)]


class NormalHierarchy(ConjugateHierarchy, GaussianHierarchy):
    """Means drawn from one normal distribution.

    `level` is a key's mean, and `size` is that mean's precision, since the noise is known.

        μ ~ Normal(mean, sd²)        p(mean, sd) ∝ 1 / √(sd² + s²)

    s is a usual key's standard error. A point is (mean, log s² / sd²).
    """

    names: ClassVar[tuple[str, ...]] = ("mean", "sd")

    def distances(self, active: Numbers) -> list[Bounds]:
        gap = abs(self.level - group_median(self.level, active))
        error = 3 / np.sqrt(np.where(active, self.size, 1.0))
        return [(np.maximum(gap - error, 0), gap + error)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        return self.average(self.level, copies), np.sqrt(self._usual_variance(copies))

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        return self.replace(size=self.size * unit * unit, level=(self.level - origin) / unit)

    def out_of_units(
        self, prior: PriorParameters, origin: Numbers, unit: Numbers
    ) -> PriorParameters:
        return origin + unit * prior[0], unit * prior[1]

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        spread = self.average(self.level**2, copies) + self._usual_variance(copies)
        return [0.0, -np.log(spread)], [np.sqrt(spread), 2.0]

    def prior_at(self, *point: Numbers) -> PriorParameters:
        return point[0], bounded_exp(point[1]) ** -0.5

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        return log_range_penalty(point[1]) - np.logaddexp(0, point[1]) / 2

    def log_evidence(self, *prior: Numbers) -> Numbers:
        mean, sd = prior
        widening = 1 + self.size * sd**2
        return -(np.log(widening) + self.size * (self.level - mean) ** 2 / widening) / 2

    def posterior(self, slices: Slices, *prior: Numbers) -> PriorParameters:
        mean, sd = prior
        variance = 1 / (self.size + sd**-2)
        loc = mean + variance * self.size * (self.level - mean)
        return slices.mean(loc), np.sqrt(slices.mean(variance) + slices.variance(loc))

    def cell_coordinates(self, copies: Numbers) -> list[Numbers]:
        return [3 * np.arcsinh(self.level * np.sqrt(self.size))]

    def as_regression(self) -> RegressionHierarchy:
        noise = np.full(len(self.size), self.count.sum() / self.size.sum())
        return RegressionHierarchy.of_means(
            self, size=self.count, scatter=noise, is_noise_known=True
        )

    def pooled_priors(
        self, own: LinearPosteriors, new: LinearPosteriors
    ) -> tuple[Numbers, Numbers]:
        return np.column_stack(self._conjugate(own)), np.column_stack(self._conjugate(new))

    def prior_quantiles(self, learned: LinearQuantiles) -> list[Numbers]:
        return [learned.mean[:, 0], learned.sd[:, 0]]

    def _conjugate(self, posteriors: LinearPosteriors) -> PriorParameters:
        return posteriors.mean[:, 0], np.sqrt(posteriors.covariance[:, 0, 0])

    def _usual_variance(self, copies: Numbers) -> Numbers:
        """Return s², the squared standard error of a key of the average size."""
        return group_sum(copies) / group_sum(copies * self.size)


class NormalInverseGammaHierarchy(NormalHierarchy):
    """Means and variances drawn from one normal–inverse-gamma distribution.

    `size` is a key's count, `level` its mean and `scatter` its variance.

        μ | σ² ~ Normal(mean, σ² / kappa)        p(mean, 1 / √kappa) ∝ 1 / √(1 + 1 / kappa)
        σ² ~ InverseGamma(df / 2, df · variance / 2)        1 / √(1 + df) is uniform

    log variance is normal about the log of the keys' average, with an sd of 5. A point is (mean,
    log kappa, log variance, log df).
    """

    names: ClassVar[tuple[str, ...]] = ("mean", "kappa", "variance", "df")
    cuts: ClassVar[dict[int, tuple[float, ...]]] = {1: (0.03, 0.15, 0.4, 0.7), 3: (0.3,)}

    def is_learnable(self, copies: Numbers) -> Numbers:
        """Also require that some key's values differ, or noise and spread cannot be told apart."""
        return super().is_learnable(copies) & (group_sum(copies * self.size * self.scatter) > 0)

    def distances(self, active: Numbers) -> list[Bounds]:
        """Return the root mean square of a key's values about the median key's mean."""
        distance = np.hypot(self.level - group_median(self.level, active), np.sqrt(self.scatter))
        return [(distance, distance)]

    def units(self, copies: Numbers) -> tuple[Numbers, Numbers]:
        return self.average(self.level, copies), np.sqrt(self.average(self.scatter, copies))

    def in_units(self, origin: Numbers, unit: Numbers) -> Self:
        """Also give tied values a little scatter, or they would prove a variance of 0."""
        scatter = self.scatter / unit / unit
        of_ties = squares_of_ties(self.size - 1) / np.maximum(self.size, 1)
        scatter = np.where(scatter < 1e-24, of_ties, scatter)
        return self.replace(level=(self.level - origin) / unit, scatter=scatter)

    def out_of_units(
        self, prior: PriorParameters, origin: Numbers, unit: Numbers
    ) -> PriorParameters:
        mean, kappa, variance, df = prior
        return origin + unit * mean, kappa, variance * unit * unit, df

    def start(self, copies: Numbers) -> tuple[list[Numbers], list[Numbers]]:
        point, scale = super().start(copies)
        return [*point, 0.0, 2.0], [*scale, 1.0, 2.0]

    def prior_at(self, *point: Numbers) -> PriorParameters:
        return point[0], *map(bounded_exp, point[1:])

    def log_hyperprior(self, *point: Numbers) -> Numbers:
        of_variances = log_weight_prior(point[3]) - point[2] ** 2 / 50
        return super().log_hyperprior(*point) + (of_variances + log_range_penalty(*point[2:]))

    def log_evidence(self, *prior: Numbers) -> Numbers:
        _, kappa, variance, df = prior
        n, squares = self.size, df * variance
        misfit = (df + n) * np.log1p(self._added_squares(*prior) / squares) + n * np.log(squares)
        return log_rising(df / 2, n / 2) - (misfit + np.log1p(n / kappa)) / 2

    def posterior(self, slices: Slices, *prior: Numbers) -> PriorParameters:
        """Match the moments of the precision-weighted mean, and the mean precision and its log.

        The precision's variance is not matched, since it may come all from one far tail.
        """
        (mean, kappa, variance, df), n = prior, self.size
        each = (df + n) / (df * variance + self._added_squares(*prior))
        precision = slices.mean(each)
        spread = slices.mean(log_gap(df + n)) + slices.log_gap(each)
        middle, gaps = slices.centred(mean + n / (kappa + n) * (self.level - mean))
        shift = slices.mean(each * gaps) / precision
        between = np.maximum(slices.mean(each * gaps * gaps) - precision * shift**2, 0)
        worth = 1 / (slices.mean(1 / (kappa + n)) + between)
        return middle + shift, worth, 1 / precision, df_from_log_gap(spread)

    def cell_coordinates(self, copies: Numbers) -> list[Numbers]:
        score = self.level * np.sqrt(self.size)
        return [2 * np.arcsinh(score), 2 * np.log(self.scatter)]

    def as_regression(self) -> RegressionHierarchy:
        return RegressionHierarchy.of_means(self)

    def prior_quantiles(self, learned: LinearQuantiles) -> list[Numbers]:
        # kappa is variance / sd², and the logs of those two are taken to be independent.
        logs, middle = np.log([learned.variance, learned.sd[:, 0] ** 2]), len(learned.df) // 2
        medians, signs = logs[..., middle, None], np.sign(np.arange(-middle, middle + 1))
        kappa = np.exp(medians[0] - medians[1] + signs * np.hypot(*(logs - medians)))
        return [learned.mean[:, 0], kappa, learned.variance, learned.df]

    def _conjugate(self, posteriors: LinearPosteriors) -> PriorParameters:
        _, mean, covariance, variance, df, _ = posteriors
        return mean[:, 0], variance / covariance[:, 0, 0], variance, df

    def _added_squares(self, mean: Numbers, kappa: Numbers, *_: Numbers) -> Numbers:
        n = self.size
        return n * (self.scatter + kappa / (kappa + n) * (self.level - mean) ** 2)


def squares_of_ties(df: Numbers) -> Numbers:
    """Return the sum of squares that values which tie are taken to have, in usual variances."""
    return 0.001 + 0.25 * np.clip(df, 0, 1)


def log_gap(df: Numbers) -> Numbers:
    """Return log E[x] − E[log x] for χ², by Minka's approximation, which has a closed inverse."""
    return (3 * df + 2) / (df * (3 * df + 1))


def df_from_log_gap(gap: Numbers) -> Numbers:
    """Invert `log_gap`."""
    return (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (6 * gap)
