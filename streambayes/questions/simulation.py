"""The distribution of any function of the parameters, by Monte Carlo."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from streambayes.display import Description, HasMarginals
from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.arrays import Numbers
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.model import Model
from streambayes.precision import float64_mode
from streambayes.questions.arguments import require_level

# A mean needs a tail shape below 1, and an sd one below ½. The margins allow for noise.
_HEAVIEST_FOR_MEAN = 0.7
_HEAVIEST_FOR_SD = 0.4
_MIN_IN_TAIL = 30

_MIN_DRAWS = 1000


class Estimate(NamedTuple):
    """A Monte Carlo estimate, with its standard error."""

    value: float
    error: float
    """The standard error that is due to the finite number of draws."""

    def __str__(self) -> str:
        if not 0 < self.error < math.inf:
            return f"{self.value:.6g} ± {self.error:g}"
        places = max(0, 1 - math.floor(math.log10(self.error)))
        return f"{self.value:.{places}f} ± {self.error:.{places}f}"


_UNDEFINED = Estimate(math.nan, math.nan)


@dataclass(frozen=True, repr=False)
class IndependentDraws(HasMarginals):
    """Independent draws of one number, whose summaries each come with a standard error.

    If any draw is NaN, so is every estimate.

    A ratio or an exponential often has no mean, though its draws always have an average. So
    `mean` and `sd` are NaN where the tails of the draws are too heavy to support them.
    """

    values: Numbers

    def mean(self) -> Estimate:
        """Estimate the mean."""
        if not self._tail_shape < _HEAVIEST_FOR_MEAN:
            return _UNDEFINED
        return Estimate(float(self.values.mean()), self.sd().value / math.sqrt(len(self.values)))

    def sd(self) -> Estimate:
        """Estimate the standard deviation."""
        if not self._tail_shape < _HEAVIEST_FOR_SD:
            return _UNDEFINED
        gaps = self.values - self.values.mean()
        if (unit := np.abs(gaps).max()) == 0:
            return Estimate(0.0, 0.0)
        squares = (gaps / unit) ** 2
        sd = math.sqrt(squares.sum() / (len(gaps) - 1))
        return Estimate(float(unit * sd), float(unit * squares.std() / (2 * sd * len(gaps) ** 0.5)))

    def quantile(self, p: float) -> Estimate:
        """Estimate the point with probability `p` below it."""
        if not 0 < p < 1:
            raise UsageError(f"p is {p}, but must lie between 0 and 1.")
        # The share of draws below the true quantile is binomial.
        reach = 2 * math.sqrt(p * (1 - p) / len(self.values))
        if not 0 < p - reach < p + reach < 1:
            needed = math.ceil(4 * max(p, 1 - p) / min(p, 1 - p))
            raise UsageError(f"The {p:g} quantile needs more than {needed:,} draws.")
        shares = [p - reach, p, p + reach]
        low, value, high = map(float, np.quantile(self.values, shares, method="inverted_cdf"))
        return Estimate(value, (high - low) / 4)

    def interval(self, level: float = 0.95) -> tuple[Estimate, Estimate]:
        """Estimate the ends of the central interval that holds `level`."""
        require_level(level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def cdf(self, x: float) -> Estimate:
        """Estimate P(X ≤ x)."""
        return self._share(self.values <= x, x)

    def sf(self, x: float) -> Estimate:
        """Estimate P(X > x)."""
        return self._share(self.values > x, x)

    def _marginals_by_name(self) -> dict[str, Empirical]:
        return {"": Empirical(self.values)}

    def _describe(self, *, in_full: bool) -> Description:
        lower, upper = self.interval()
        lines = [f"mean {self.mean()}, sd {self.sd()}", f"95% interval from {lower} to {upper}"]
        return Description(self._title(), lines)

    def _share(self, hits: Numbers, x: float) -> Estimate:
        if math.isnan(x) or np.isnan(self.values).any():
            return _UNDEFINED
        # One more hit and miss, so that an event that was never drawn is not called impossible.
        hedged = (hits.sum() + 1) / (len(hits) + 2)
        return Estimate(float(hits.mean()), math.sqrt(hedged * (1 - hedged) / len(hits)))

    @cached_property
    def _tail_shape(self) -> float:
        """The ξ of a generalised Pareto fit to the farthest draws: moments exist below 1/ξ."""
        if not np.isfinite(self.values).all():
            return math.inf
        size = int(min(3 * math.sqrt(len(self.values)), len(self.values) / 5))
        far = np.sort(np.abs(self.values - np.median(self.values)))[-size - 1 :]
        excess = far[far > far[0]] - far[0]
        if len(np.unique(excess)) < _MIN_IN_TAIL:
            return 0.0
        # Hosking and Wallis's probability-weighted moments.
        plain, weighted = excess.mean(), (excess * np.linspace(1, 0, len(excess))).mean()
        return float(2 - plain / (plain - 2 * weighted))


@float64_mode
def simulate(
    function: Callable[..., Any], *posteriors: Any, draws: int = 100_000, seed: int = 0
) -> IndependentDraws:
    """Draw from the distribution of any function of the parameters of independent posteriors.

    Args:
        function: A JAX function of one draw from each posterior, which returns one number. It gets
            a number from a posterior of one parameter, and otherwise a vector in the order of the
            state's `marginals`.
        *posteriors: A state or a distribution for each argument of `function`.
        draws: How many draws to take, at least 1,000.
        seed: The seed of the random numbers.

    Returns:
        The draws, as `values`. Their `mean`, `sd`, `quantile`, `interval`, `cdf` and `sf` give
        estimates with a `value` and a standard `error`.

    Example:
        >>> import streambayes as sb
        >>> old, new = (sb.update(sb.BetaBinomial(), k, trials=1000) for k in (100, 120))
        >>> print(f"{simulate(lambda p, q: q / p - 1, old, new).quantile(0.5).value:.2f}")
        0.20
    """
    if not callable(function) or not posteriors:
        raise UsageError(
            "simulate takes a function, and then a posterior for each of its arguments."
        )
    if not isinstance(draws, int | np.integer) or draws < _MIN_DRAWS:
        raise UsageError(f"draws is {draws!r}, but must be an integer from {_MIN_DRAWS:,} up.")
    keys = jax.random.split(jax.random.key(seed), len(posteriors))
    samples = [
        _sample(_posterior_of(place, subject), key, draws)
        for place, (subject, key) in enumerate(zip(posteriors, keys, strict=True), start=1)
    ]
    values = np.array(jax.vmap(function)(*samples), dtype=np.float64)
    if values.shape != (draws,):
        raise UsageError("function must return one number. For several, call simulate for each.")
    # A comparison would turn an improper posterior's NaN into a plain False.
    if any(np.isnan(sample).any() for sample in samples):
        values[:] = np.nan
    return IndependentDraws(values)


def _posterior_of(place: int, subject: Any) -> Any:
    if isinstance(subject, Model):
        if shape := np.shape(subject.summary.count):
            raise UsageError(f"Posterior {place} is a batch of states, of shape {shape}. Give one.")
        return subject.posterior()
    if not isinstance(subject, Univariate | Joint):
        raise UsageError(
            f"Posterior {place} is a {type(subject).__name__}, but must be a state or a "
            "distribution."
        )
    return subject


@partial(jax.jit, static_argnames="draws")
def _sample(distribution: Univariate | Joint, key: Array, draws: int) -> Array:
    return distribution.sample(key, (draws,))
