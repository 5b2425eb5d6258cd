"""The hierarchy of regression coefficients, and the base of all whose keys are Gaussian."""

from abc import abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.models.pooling.hierarchy import Bounds, Hierarchy, group_median
from streambayes.pytree import static

MOST_COEFFICIENTS = 20
"""The time to learn their covariance grows as the fifth power of their number."""


class StandardFeatures(NamedTuple):
    """Features less an `origin`, over a `unit`, and the dependences that all keys' features have.

    It works in NumPy and in JAX. With an intercept, a design starts with a 1.
    """

    origin: Numbers
    unit: Numbers
    dependences: Numbers
    """A row for each coefficient: 0, or a unit vector to which every event's design is normal."""

    def design(self, features: Numbers, height: Numbers = 1.0) -> Numbers:
        """Return the design of each row of features. A `height` of 0 makes it that of a step."""
        each_row = (None,) * (features.ndim - 1)
        standard = (features - height * self.origin[each_row]) / self.unit[each_row]
        is_intercept = np.arange(size := len(self.dependences)) < size - len(self.unit)
        return standard @ np.eye(size)[~is_intercept] + height * is_intercept[each_row]

    def of_coefficients(self) -> Numbers:
        """Return the design whose products with the standard coefficients are the model's own."""
        size, count = len(self.dependences), len(self.unit)
        is_intercept = np.arange(size) < size - count
        return self.design(np.eye(size)[:, ~is_intercept], is_intercept[:, None])

    def identifies(self, design: Numbers) -> Numbers:
        """Flag the rows of a design that keep the dependences."""
        return abs(design @ self.dependences.T).max(-1) <= 1e-6 * abs(design).max(-1)


class LinearPosteriors(NamedTuple):
    """Posteriors of standard coefficients and of the noise, with an entry for each key.

    The covariance is at the noise `variance`, which is the inverse of the mean precision.
    """

    features: StandardFeatures
    mean: Numbers
    covariance: Numbers
    variance: Numbers
    df: Numbers
    factor: Numbers = 1.0
    """The usual noise variance of the key's group, over that of all groups."""


class LinearQuantiles(NamedTuple):
    """The quantiles of what each group's prior is made of, along the last axis."""

    mean: Numbers
    """Groups × coefficients."""
    sd: Numbers
    """Between the keys of a group, likewise."""
    variance: Numbers
    """For each group. Where the noise is known, it is only the group's factor."""
    df: Numbers


class GaussianHierarchy(Hierarchy):
    """A hierarchy whose keys can be pooled as regressions are. A mean is one without features."""

    def residuals(self) -> tuple[Numbers, Numbers]:
        """Return the degrees of freedom that each key has for its noise, and its sum of squares."""
        return self.as_regression().residuals()

    @abstractmethod
    def as_regression(self) -> "RegressionHierarchy":
        """Return these keys as regressions."""

    @abstractmethod
    def pooled_priors(
        self, own: LinearPosteriors, new: LinearPosteriors
    ) -> tuple[Numbers, Numbers]:
        """Return what `Pooled` takes for these keys, and for a new key in each group."""

    @abstractmethod
    def prior_quantiles(self, learned: LinearQuantiles) -> list[Numbers]:
        """Return the quantiles of each of `parameter_names`, for all groups or for each."""


class RegressionHierarchy(GaussianHierarchy):
    """Coefficients drawn from one normal distribution, with any correlations: random slopes.

        β ~ Normal(mean, Σ)        1 / σ² ~ Gamma(df / 2, df · variance / 2)

    `size` is a key's count, and `level` the mean of its values. `scatter` is the noise variance
    if that is known, and otherwise the mean square of the residuals of least squares.
    """

    centre: Numbers = None
    """The mean of the features."""
    root: Numbers = None
    """A factor of the features' sum of squares about that mean."""
    slopes: Numbers = None
    """Those of least squares, or one solution among many."""
    rank: Numbers = None
    coefficients: tuple[str, ...] = static(default=("mean",))
    is_noise_known: bool = static(default=False)

    @classmethod
    def of_means(cls, keys: Hierarchy, **fields: Any) -> Self:
        """Return regressions without features, with the fields of `keys` but for those given."""
        none, root = np.zeros((len(keys.count), 0)), np.zeros((len(keys.count), 0, 0))
        plain = cls(keys.count, keys.size, keys.level, keys.scatter, keys.gain)
        return plain.replace(centre=none, root=root, slopes=none, rank=keys.size > 0, **fields)

    @property
    def has_intercept(self) -> bool:
        return bool(len(self.coefficients) > self.centre.shape[-1])

    @property
    def parameter_names(self) -> tuple[str, ...]:
        of_each = [f"{what}[{name}]" for what in ("mean", "sd") for name in self.coefficients]
        return *of_each, *("variance", "df") * (not self.is_noise_known)

    @property
    def prior_width(self) -> int:
        size = len(self.coefficients)
        return 2 + 2 * (size - self.has_intercept) + size + 2 * size * size

    @property
    def centre_width(self) -> int:
        return len(self.coefficients)

    def distances(self, active: Numbers) -> list[Bounds]:
        """Return the root mean square of the value and of each feature, about the median key's."""
        size = np.maximum(self.size, 1e-100)
        explained = (np.einsum("...i,...ij->...j", self.slopes, self.root) ** 2).sum(-1)
        means = self.level, *np.moveaxis(self.centre, -1, 0)
        squares = self.scatter * size + explained, *np.moveaxis((self.root**2).sum(-1), -1, 0)
        distances = [
            np.hypot(mean - group_median(mean, active), np.sqrt(square / size))
            for mean, square in zip(means, squares, strict=True)
        ]
        return [(distance, distance) for distance in distances]

    def residuals(self) -> tuple[Numbers, Numbers]:
        df = np.maximum(self.size - self.rank / self.gain, 0) * (not self.is_noise_known)
        return df, self.size * self.scatter * (df > 0)

    def as_regression(self) -> Self:
        return self

    def pooled_priors(
        self, own: LinearPosteriors, new: LinearPosteriors
    ) -> tuple[Numbers, Numbers]:
        return _pack(own), _pack(new)

    def prior_quantiles(self, learned: LinearQuantiles) -> list[Numbers]:
        noise = [] if self.is_noise_known else [learned.variance, learned.df]
        return [*learned.mean.swapaxes(0, 1), *learned.sd.swapaxes(0, 1), *noise]

    def unpack(self, numbers: Numbers) -> LinearPosteriors:
        """Return one key's posterior, from the numbers that `pooled_priors` gave it."""
        count, size = self.centre.shape[-1], len(self.coefficients)
        ends = np.cumsum([0, count, count, size * size, size, size * size])
        origin, unit, dependences, mean, covariance = (numbers[a:b] for a, b in pairwise(ends))
        features = StandardFeatures(origin, unit, dependences.reshape(size, size))
        return LinearPosteriors(features, mean, covariance.reshape(size, size), *numbers[-2:])


def _pack(posteriors: LinearPosteriors) -> Numbers:
    features, *of_each, _ = posteriors
    count, shared = len(posteriors.mean), np.concatenate([each.ravel() for each in features])
    rows = np.broadcast_to(shared, (count, len(shared))), *(x.reshape(count, -1) for x in of_each)
    return np.hstack(rows)
