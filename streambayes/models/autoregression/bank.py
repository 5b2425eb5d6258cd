"""A bank of square-root regressions that learn their noise, forget, and resist outliers.

Each is a Kalman filter of fixed coefficients. Their covariance is kept as U D Uᵀ, with U unit upper
triangular, and is updated by Bierman's method, so rounding cannot make a variance negative. The
last axis of every array runs over the regressions.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.vectorised import log, log1p
from streambayes.pytree import Pytree

_FULL_WEIGHT_SDS = 4
"""A row whose error is larger gets Huber's weight, and adds at most twice this to the noise."""
_EVIDENCE_MEMORY, _EVIDENCE_DF, _EVIDENCE_FROM = 1000, 30, 3
"""The evidence fades over so many rows. It is of a Student's t, from that many rows on."""


class Factors(NamedTuple):
    """U and D of the coefficients' covariance."""

    columns: Array
    """The columns of U, with zeros on its diagonal."""
    diagonal: Array

    def project(self, design: Array) -> Array:
        """Return Uᵀ · design."""
        return design + (self.columns * design[None]).sum(1)

    def variance(self, design: Array) -> Array:
        """Return the variance of design · coefficients."""
        return (self.diagonal * self.project(design) ** 2).sum(0)

    def pack(self) -> Array:
        column, row = np.tril_indices(len(self.diagonal), -1)
        flat = self.columns.reshape(-1, *self.columns.shape[2:])
        return jnp.concatenate([self.diagonal, flat[column * len(self.diagonal) + row]])

    @classmethod
    def unpack(cls, packed: Array, size: int) -> Self:
        column, row = np.indices((size, size))
        is_above = row < column
        entries = packed[np.where(is_above, size + column * (column - 1) // 2 + row, 0)]
        is_above = np.expand_dims(is_above, tuple(range(2, entries.ndim)))
        return cls(jnp.where(is_above, entries, 0.0), packed[:size])


class Bank(Pytree):
    """The state of several regressions that are fed side by side."""

    coefficients: Numbers
    packed_factors: Numbers
    noise: Numbers
    """The variance of an error, given the coefficients. It is 0 while there has been no error."""
    baseline_noise: Numbers
    """That of the error of repeating the last season."""
    rows: Numbers
    """The effective number of rows behind the two."""
    evidence: Numbers

    @classmethod
    def start(cls, means: Numbers, variances: Numbers, count: int) -> Self:
        """Return `count` regressions with one prior, under which coefficients are independent."""
        packed = np.pad(variances, (0, len(means) * (len(means) - 1) // 2))
        zeros = np.zeros(count)
        return cls(means[:, None] + zeros, packed[:, None] + zeros, zeros, zeros, zeros, zeros)

    @property
    def factors(self) -> Factors:
        return Factors.unpack(self.packed_factors, len(self.coefficients))

    @property
    def variances(self) -> Array:
        """D: each coefficient's variance, given the later ones."""
        return jnp.asarray(self.packed_factors[: len(self.coefficients)])

    def with_variances(self, variances: Array) -> Self:
        rest = self.packed_factors[len(variances) :]
        return self.replace(packed_factors=jnp.concatenate([variances, rest]))

    def learn(self, row: "Row", memory: Numbers) -> Self:
        """Return the bank after a row. The noise fades over `memory` rows."""
        squared = row.error**2 / or_one(row.variance)
        has_scale = self.noise > 0
        limit = jnp.where(has_scale, row.tolerance(self.rows, _FULL_WEIGHT_SDS), np.inf)
        rows = self.rows * (1 - 1 / memory) + 1
        sample = jnp.where(has_scale, self.noise * jnp.minimum(squared, 4 * limit), row.error**2)
        noise = self.noise + (sample - self.noise) / rows
        most = jnp.where(has_scale, 4 * limit * jnp.maximum(self.baseline_noise, noise), np.inf)
        baseline = jnp.minimum(row.baseline_error**2, most)
        log_density = row.log_slope - log(or_one(row.variance)) / 2
        log_density -= (_EVIDENCE_DF + 1) / 2 * log1p(jnp.minimum(squared, 1e300) / _EVIDENCE_DF)
        counts = (has_scale & (self.rows >= _EVIDENCE_FROM)).all()
        row_noise = (noise * row.noise_factor + row.extra_noise) * jnp.maximum(1, squared / limit)
        design = jnp.where(row_noise > 0, row.design, 0.0)
        factors, gain = _update(self.factors, design, or_one(row_noise))
        return type(self)(
            self.coefficients + gain * row.error,
            factors.pack(),
            noise,
            self.baseline_noise + (baseline - self.baseline_noise) / rows,
            rows,
            self.evidence * (1 - 1 / _EVIDENCE_MEMORY) + jnp.where(counts, log_density, 0.0),
        )


class Row(NamedTuple):
    """One observation, as each regression of a bank sees it."""

    design: Array
    error: Array
    variance: Array
    """That of the error, with the coefficients' uncertainty."""
    noise_factor: Array
    extra_noise: Array
    """The row's noise is the bank's times the factor, plus the extra."""
    baseline_error: Array
    log_slope: Array
    """The log derivative of the transform, which makes densities comparable."""

    @staticmethod
    def tolerance(rows: Numbers, sds: float) -> Array:
        """Return the square of so many sds, widened for a noise that few rows have shown."""
        return sds**2 * (1 + 8 / or_one(rows))


def _update(factors: Factors, design: Array, noise: Array) -> tuple[Factors, Array]:
    """Return the factors after one row, and the Kalman gain."""

    def step(
        carry: tuple[Array, Array], each: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], Factors]:
        (gain, before), (column, variance, projected, unit) = carry, each
        spread = variance * projected
        after = before + spread * projected
        updated = Factors(column - gain * (projected / before), variance * (before / after))
        return (gain + (column + unit[:, None]) * spread, after), updated

    each = *factors, factors.project(design), jnp.eye(len(design))
    (gain, total), updated = lax.scan(step, (jnp.zeros_like(design), noise), each)
    return updated, gain / total
