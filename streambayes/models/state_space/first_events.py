"""Finds outliers and a jump among a key's first events, which came before any noise was known.

They are compared with each other in hindsight, by least squares with no drift. If that finds
anything, the filter takes them in again.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.compilation import dot_rows
from streambayes.models.core.kurtosis import RunningKurtosis, student_factor
from streambayes.models.core.outliers import find_outliers
from streambayes.models.state_space.outliers import (
    FAR_SDS,
    LONGEST_STREAK,
    Verdict,
    is_far_from_constant,
)

REVIEWS = (11, 31)
"""A key's events are reviewed when they outnumber the entries of its filter by each of these."""
_WILD_DOUBLINGS = 5
_SDS_PER_SKEWNESS, _SKEWNESS_MARGIN = 10, 3
"""The margin, over √n, is as much skewness as n normal errors often show."""
_NEGLIGIBLE = 1e-12
"""A sum of squares that has shrunk to this share of itself is rounding error."""


def review_events(
    events: Array, designs: Array, count: Numbers, *, has_level: bool
) -> tuple[Verdict, RunningKurtosis]:
    """Return what each of the first `count` events is, and the kurtosis of the ordinary ones.

    `events` has a row for the values and for each feature, and `designs` one for each regressor.
    """
    events, designs = lax.stop_gradient((events, designs))
    is_present = np.arange(events.shape[1]) < count
    wild = find_outliers(events, 0, count, _WILD_DOUBLINGS)
    median = wild.median[0]
    deviations = jnp.where(is_present, events[0] - median, 0.0)
    has_scale = (deviations != 0).sum() > 1
    is_wild = wild.mask.any(0) | (~has_scale & is_far_from_constant(deviations, median))
    is_kept = is_present & ~is_wild
    values = jnp.where(is_kept, deviations if has_level else events[0], 0.0)
    basis = _orthonormalise(jnp.where(is_kept[None], designs, 0.0))
    found, errors = _find_intervention(values, basis, is_kept & has_scale, can_jump=has_level)
    kurtosis = RunningKurtosis.of(errors, is_kept.sum())
    return found._replace(is_outlier=is_wild | found.is_outlier), kurtosis


def _find_intervention(
    values: Array, basis: Array, is_kept: Array, *, can_jump: bool
) -> tuple[Verdict, Array]:
    """Find the one outlier or jump that would best mend the fit of `basis`, if it is significant.

    Each is a further regressor: 1 at its event, and for a jump at every later one. The
    errors that then remain are returned too.
    """
    size, places = len(values), np.arange(len(values))

    def unexplained(row: Array) -> Array:
        return row - dot_rows(basis.T, dot_rows(basis, row))

    def sums_onward(row: Array) -> Array:
        return dot_rows(jnp.triu(jnp.ones((size, size))), row)

    errors, onward = unexplained(values), sums_onward(1.0 * is_kept)
    overlaps = jnp.concatenate([errors, sums_onward(errors)])
    explained = jnp.concatenate([basis, lax.map(sums_onward, basis)], axis=1)
    norms = jnp.concatenate([1.0 * is_kept, onward]) - _squared_norms(explained.T)
    is_allowed = jnp.concatenate([is_kept, is_kept & (onward > LONGEST_STREAK) & can_jump])
    gains = jnp.where(is_allowed & (norms > 1e-6), overlaps**2 / or_one(norms), 0.0)
    best = gains.argmax()
    is_jump, place, effect = best >= size, best % size, overlaps[best] / or_one(norms[best])

    regressor = is_kept & jnp.where(is_jump, places >= place, places == place)
    rest = errors - effect * unexplained(1.0 * regressor)
    squares, df = rest @ rest, is_kept.sum() - (_squared_norms(basis) > 0).sum() - 1
    # Errors that wander, as under a drift, fit some step by chance. Their moves are then small.
    moves = (jnp.diff(rest) ** 2).sum() / 2
    variance = squares * jnp.maximum(squares / or_one(moves), 1.0) / or_one(df)
    # So few errors show a long tail sooner by their skewness than by their kurtosis.
    count, scaled = is_kept.sum() - 1.0, rest * lax.rsqrt(or_one(squares))
    skewness = jnp.sign(effect) * (scaled**3).sum() * jnp.sqrt(or_one(count))
    leaning = _SDS_PER_SKEWNESS * (skewness - _SKEWNESS_MARGIN * lax.rsqrt(or_one(count)))
    sds = FAR_SDS + jnp.maximum(RunningKurtosis.of(rest, count).extra_sds, leaning)
    is_found = gains[best] > sds**2 * student_factor(df) * variance
    is_found &= effect**2 > FAR_SDS**2 * variance
    # Equal values with one step between them are left as a drift, which gives them an interval.
    is_found &= ~is_jump | (squares > _NEGLIGIBLE * gains[best])
    is_there = is_found & (places == place)
    return Verdict(is_there & ~is_jump, is_there & is_jump), jnp.where(is_found, rest, errors)


def _squared_norms(rows: Array) -> Array:
    return dot_rows(rows * rows, jnp.ones(rows.shape[1]))


def _orthonormalise(rows: Array) -> Array:
    """Return an orthonormal basis by Gram and Schmidt, with zeros for a row that adds nothing."""
    sizes = _squared_norms(rows)

    def remove(rest: Array, j: Array) -> tuple[Array, Array]:
        size = rest[j] @ rest[j]
        unit = jnp.where(size > _NEGLIGIBLE * sizes[j], rest[j] * lax.rsqrt(or_one(size)), 0.0)
        return rest - dot_rows(rest, unit)[:, None] * unit[None], unit

    return lax.scan(remove, rows, jnp.arange(len(rows)))[1]
