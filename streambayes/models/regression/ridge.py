"""Ridge regression from a summary, and which of its answers the data identify."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one, typed_jit
from streambayes.distributions.linalg import (
    ROUNDING,
    Factorisation,
    factorise,
    row_norms,
    safe_sqrt,
    triangularise_known,
)
from streambayes.distributions.special import log1p_ratio
from streambayes.models.core.scatter import Scatter
from streambayes.pytree import Pytree, static


class LinearEstimate(NamedTuple):
    """Estimates of linear functions of the coefficients. One that is not identified is all NaN."""

    loc: Array
    root: Array
    """root · rootᵀ is their covariance, were the noise variance 1."""

    @property
    def spread(self) -> Array:
        """Their standard deviations, were the noise variance 1."""
        return row_norms(self.root)

    @property
    def chol(self) -> Array:
        """The Cholesky factor of root · rootᵀ."""
        return jnp.tril(triangularise_known(self.root, jnp.isnan(self.loc), doubtful=False))


class RidgeFit(Pytree):
    """The minimum of Σ(y − xᵀβ)² + Σ kappa (β − mean)², as a plane through a `centre`.

    About the centre the plane's height is independent of its slopes, so an offset in a feature
    costs no digits.
    """

    intercept: bool = static()
    centre: Array
    """A point (features…, value), which is `centre + centre_low`."""
    centre_low: Array
    centre_spread: Array
    """The sd of the height at the centre, per unit of noise. NaN if nothing fixes the height."""
    slopes: Array
    """One solution among many, if the features are collinear."""
    features: Factorisation
    rounding: Array
    squares: Array
    """The minimum itself: exactly 0 for a fit that is perfect to within rounding."""
    df_used: Array
    """How many events went to finding coefficients whose prior is flat."""
    log_shrinkage: Array
    """The log of the prior's volume over the posterior's. NaN if the prior is improper."""

    @typed_jit
    def coefficients(self) -> LinearEstimate:
        """Estimate the intercept, if there is one, and the slopes."""
        size = len(self.slopes)
        heights, steps = jnp.zeros(size), jnp.eye(size)
        if self.intercept:
            heights = jnp.append(1.0, heights)
            steps = jnp.vstack([self._centred(jnp.zeros(size)), steps])
        return LinearEstimate(*jax.vmap(self._estimate)(heights, steps, abs(steps)))

    @typed_jit
    def at(self, features: Array) -> LinearEstimate:
        """Estimate the plane's height at each point along the last axis."""

        def height(point: Array) -> tuple[Array, Array]:
            return self._estimate(1.0, self._centred(point), abs(point))

        return LinearEstimate(*jnp.vectorize(height, signature="(p)->(),(k)")(features))

    def _centred(self, point: Array) -> Array:
        return (point - self.centre[:-1]) - self.centre_low[:-1]

    def _estimate(self, height: Numbers, step: Array, size: Array) -> tuple[Array, Array]:
        """Estimate height × the height at the centre + step · slopes.

        `size` is the magnitude at which the step was rounded.
        """
        loc = height * self.centre[-1] + (height * self.centre_low[-1] + step @ self.slopes)
        own = jnp.where(height == 0, 0.0, self.centre_spread)
        root = jnp.append(own, self.features.whitening @ step)
        # It is identified if, as one more row, it would leave every dependence among the features
        # standing. The slack grows with its leverage, as does the error in a dependence.
        constraints = self.features.constraints
        slack = abs(constraints) @ (self.rounding * row_norms(root) + ROUNDING * size)
        identified = (abs(constraints @ step) <= slack).all()
        return jnp.where(identified, loc, jnp.nan), jnp.where(identified, root, jnp.nan)


@partial(jax.jit, static_argnames="intercept")
def fit_ridge(summary: Scatter, mean: Numbers, kappa: Numbers, intercept: bool) -> RidgeFit:
    """Fit a ridge regression to a summary of the vectors (features…, value).

    `mean` and `kappa` are the prior's, and start with the intercept if there is one.
    """
    n, size = summary.count, len(summary.mean) - 1
    mean, kappa = (jnp.broadcast_to(given, (size + intercept,)) for given in (mean, kappa))
    # A prior on the intercept is so many events at the origin. No intercept is infinitely many.
    origin = jnp.zeros(size + 1)
    share, pull, spread, log_shrinkage, df_used = jnp.array([0.0, 1.0, 0.0, 0.0, 0.0])
    if intercept:
        origin, total = origin.at[-1].set(mean[0]), n + kappa[0]
        share, pull = n / or_one(total), kappa[0] / or_one(total)
        spread = jnp.where(total > 0, or_one(total) ** -0.5, jnp.nan)
        log_shrinkage = log1p_ratio(n, or_one(kappa[0])) / 2
        df_used = jnp.where((kappa[0] == 0) & (n > 0), 1.0, 0.0)
    proper, mean, kappa = (kappa > 0).all(), mean[-size:], kappa[-size:]
    to_origin = safe_sqrt(n) * safe_sqrt(pull) * summary.deviation(origin)
    penalties = jnp.vstack([jnp.eye(size), mean]) * safe_sqrt(kappa)[None]
    rounding = summary.rounding()
    others = jnp.hstack([to_origin[:, None], penalties])
    factors = factorise(root := jnp.hstack([summary.chol, others]), rounding)
    features, contrast = factors.first(size), factors.contrasts[-1]
    # A step of refinement, against the factor as it is stored, wins back the last digit.
    unit, weights = summary.factors()
    residuals = jnp.append(safe_sqrt(weights) * (contrast @ unit), contrast @ others)
    correction = (features.whitening @ (root[:-1] @ residuals)) @ features.whitening
    log_shrinkage += features.log_volume - jnp.log(or_one(kappa)).sum() / 2
    return RidgeFit(
        intercept,
        centre=share * summary.mean + pull * origin,
        centre_low=share * summary.mean_low,
        centre_spread=spread,
        slopes=correction - contrast[:-1],
        features=features,
        rounding=rounding[:-1],
        squares=factors.pivots[-1] ** 2,
        df_used=df_used + (features.free & (kappa == 0)).sum(),
        log_shrinkage=jnp.where(proper & features.free.all(), log_shrinkage, jnp.nan),
    )
