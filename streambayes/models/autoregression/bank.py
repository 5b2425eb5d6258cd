"""A bank of square-root regressions that learn their noise, and resist outliers.

Each is a Kalman filter of fixed coefficients. Their covariance is kept as U D Uᵀ, with U unit upper
triangular, and is updated by Bierman's method, so rounding cannot make a variance negative. The
last axis of every array runs over the regressions.
"""

from itertools import accumulate
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.vectorised import log, log1p
from streambayes.inference.compilation import materialise
from streambayes.pytree import Pytree, select_tree

_FULL_WEIGHT_SDS = 4
"""A row whose error is larger loses weight."""
_MOST_SDS, _OUTLIER_SDS = 8, 4
"""An error adds to the noise as if it were at most the first, and an outlier the second."""
_EVIDENCE_MEMORY, _EVIDENCE_DF, _EVIDENCE_FROM = 1000, 30, 3
"""The evidence fades over so many rows. It is that of a Student's t, from that many rows on."""


class Row(NamedTuple):
    """One observation, as each regression of a bank sees it."""

    projected: Array
    """Its design, after `Bank.project`."""
    error: Array
    """NaN for a row that is to be skipped."""
    noise_factor: Array
    extra_noise: Array
    """The row's noise is the bank's times the factor, plus the extra."""
    baseline_error: Array
    log_slope: Array
    """The log derivative of the transform, which makes densities comparable."""


class Fit(NamedTuple):
    """How well each regression has predicted."""

    noise: Numbers
    """The variance of an error, given the coefficients. It is 0 while there has been no error."""
    baseline_noise: Numbers
    """That of the error of repeating the last season."""
    rows: Numbers
    """The effective number of rows behind the two."""
    evidence: Numbers

    def squared_limit(self, sds: Numbers) -> Array:
        """Return the square of so many sds, widened for a noise that few rows have shown."""
        return jnp.where(self.noise > 0, sds**2 * (1 + 8 / or_one(self.rows)), np.inf)

    def add(self, row: Row, variance: Array, memory: Numbers, is_outlier: Array) -> Self:
        """Return the fit after a row whose error had this variance."""
        squared, has_scale = row.error**2 / or_one(variance), self.noise > 0
        most = self.squared_limit(jnp.where(is_outlier, _OUTLIER_SDS, _MOST_SDS))
        rows = self.rows * (1 - 1 / memory) + 1
        sample = jnp.where(has_scale, self.noise * jnp.minimum(squared, most), row.error**2)
        baseline = jnp.fmin(row.baseline_error**2, most * jnp.fmax(self.baseline_noise, sample))
        log_density = row.log_slope - log(or_one(variance)) / 2
        log_density -= (_EVIDENCE_DF + 1) / 2 * log1p(jnp.minimum(squared, 1e300) / _EVIDENCE_DF)
        counts = (has_scale & (self.rows >= _EVIDENCE_FROM)).all() & ~is_outlier
        return type(self)(
            self.noise + (sample - self.noise) / rows,
            self.baseline_noise + (baseline - self.baseline_noise) / rows,
            rows,
            self.evidence * (1 - 1 / _EVIDENCE_MEMORY) + jnp.where(counts, log_density, 0.0),
        )


class Bank(Pytree):
    """The state of several regressions that are fed side by side."""

    coefficients: Numbers
    variances: Numbers
    """D: each coefficient's variance, given the later ones."""
    columns: tuple[Numbers, ...]
    """U's columns above its diagonal, from the second on."""
    fit: Fit

    @classmethod
    def start(cls, means: Numbers, variances: Numbers, count: int) -> Self:
        """Return `count` regressions with one prior, under which coefficients are independent."""
        zeros = np.zeros(count)
        columns = tuple(np.zeros((length, count)) for length in range(1, len(means)))
        fit = Fit(zeros, zeros, zeros, zeros)
        return cls(means[:, None] + zeros, variances[:, None] + zeros, columns, fit)

    def project(self, design: Array) -> Array:
        """Return Uᵀ · design."""
        above = [(column * design[: len(column)]).sum(0) for column in self.columns]
        return materialise(design + jnp.stack([jnp.zeros_like(design[0]), *above]))

    def variance(self, projected: Array) -> Array:
        """Return the variance of design · coefficients, given the projected design."""
        return jnp.asarray((self.variances * projected**2).sum(0))

    def error_variance(self, row: Row) -> Numbers:
        return self.fit.noise * row.noise_factor + row.extra_noise + self.variance(row.projected)

    def learn(self, row: Row, memory: Numbers, is_outlier: Array) -> Self:
        """Return the bank after a row. The noise fades over `memory` rows.

        An outlier teaches the coefficients nothing. It still adds a little to the noise, so that
        outliers which keep coming become part of it.
        """
        variance, is_used = self.error_variance(row), ~jnp.isnan(row.error)
        fit = select_tree(is_used, self.fit.add(row, variance, memory, is_outlier), self.fit)
        excess = row.error**2 / or_one(variance) / self.fit.squared_limit(_FULL_WEIGHT_SDS)
        noise = (fit.noise * row.noise_factor + row.extra_noise) * jnp.maximum(excess, 1)
        is_used &= (noise > 0) & ~is_outlier
        projected = jnp.where(is_used, row.projected, 0.0)
        bank, gain = self._update_factors(*materialise((projected, or_one(noise))))
        coefficients = self.coefficients + gain * jnp.where(is_used, row.error, 0.0)
        return bank.replace(coefficients=coefficients, fit=fit)

    def _update_factors(self, projected: Array, noise: Array) -> tuple[Self, Array]:
        """Return the bank with U and D after one row, and the Kalman gain."""
        spread = materialise(self.variances * projected)
        totals = materialise(jnp.stack(list(accumulate(spread * projected, initial=noise))))
        ratios = materialise(projected / totals[:-1])
        gain, columns = spread[:1], []
        for j, column in enumerate(self.columns, 1):
            columns.append(column - gain * ratios[j])
            gain = materialise(jnp.vstack([gain + column * spread[j], spread[j]]))
        variances = self.variances * totals[:-1] / totals[1:]
        return self.replace(columns=tuple(columns), variances=variances), gain / totals[-1]
