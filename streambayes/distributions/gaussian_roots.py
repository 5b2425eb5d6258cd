"""Gaussian algebra on means and Cholesky factors, for arguments already checked.

No covariance is ever formed or subtracted from, so none can lose its positive definiteness.
"""

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.triangular import ROUNDING, Sweep, row_norms, sweep

_NEAR = 1e-8
"""How far off a singular Gaussian's support a point may lie, in its standard deviations."""


@jax.jit
def mapped(chol: Numbers, matrix: Numbers) -> Array:
    """The factor of matrix · x."""
    swept: Sweep = sweep(matrix @ chol, _rounding(abs(matrix) @ abs(chol)))
    return swept.chol


@jax.jit
def summed(chol: Numbers, other: Numbers) -> Array:
    """The factor of the sum of two independent vectors."""
    doubtful = (jnp.diagonal(chol) == 0) & (jnp.diagonal(other) == 0)
    swept: Sweep = sweep(jnp.hstack([chol, other]), doubtful=doubtful)
    return swept.chol


def blurred(chol: Numbers, matrix: Numbers, noise_chol: Numbers) -> Array:
    """The factor of matrix · x + noise."""
    sizes = jnp.hstack([abs(matrix) @ abs(chol), noise_chol])
    root, doubtful = jnp.hstack([matrix @ chol, noise_chol]), jnp.diagonal(noise_chol) == 0
    swept: Sweep = sweep(root, _rounding(sizes), doubtful)
    return swept.chol


def jointly(chol: Numbers, matrix: Numbers, noise_chol: Numbers, seen: Numbers) -> Sweep:
    """The factor of (y, x), for y = matrix · x + noise. Its corner is the factor of x given y.

    An entry of y that is not `seen` is held at 0.
    """
    matrix, noise_chol = (jnp.where(seen[:, None], rows, 0.0) for rows in (matrix, noise_chol))

    def joint(noise_chol: Array, matrix: Array, chol: Array) -> Array:
        return jnp.block([[noise_chol, matrix @ chol], [jnp.zeros((len(chol), len(seen))), chol]])

    # Noise keeps an observation free, and noise on them all keeps free what was so before.
    exact = seen & (jnp.diagonal(noise_chol) == 0)
    doubtful = jnp.concatenate([exact, exact.any() | (jnp.diagonal(chol) == 0)])
    sizes = joint(noise_chol, abs(matrix), abs(chol))
    swept: Sweep = sweep(joint(noise_chol, matrix, chol), _rounding(sizes), doubtful)
    return swept


@jax.jit
def conditioned(
    loc: Numbers, chol: Numbers, matrix: Numbers, y: Numbers, noise_chol: Numbers
) -> tuple[Array, Array, Array]:
    """The mean and factor of x given y = matrix · x + noise, and the log density of y."""
    count, seen = len(y), ~jnp.isnan(y)
    swept = jointly(chol, matrix, noise_chol, seen)
    matrix, y = jnp.where(seen[:, None], matrix, 0.0), jnp.where(seen, y, 0.0)
    observed, gap = swept.first(count), y - matrix @ loc
    log_evidence = gap_density(observed, gap, abs(y) + abs(matrix) @ abs(loc))
    possible = log_evidence != -jnp.inf
    step = swept.chol[count:, :count] @ (observed.whitening @ gap)
    loc = jnp.where(possible, loc + step, jnp.nan)
    return loc, jnp.where(possible, swept.chol[count:, count:], jnp.nan), log_evidence


@jax.jit
def log_density(loc: Numbers, chol: Numbers, x: Numbers) -> Array:
    """At each point along the last axis of `x`. A singular Gaussian's is that on its support."""
    swept = _swept(chol)

    def at(point: Array) -> Array:
        far = jnp.isinf(point)
        point = jnp.where(far, loc, point)
        density = gap_density(swept, point - loc, abs(point) + abs(loc))
        return density - jnp.where(far.any(), jnp.inf, 0.0)

    return jax.vmap(at)(x.reshape(-1, len(loc))).reshape(x.shape[:-1])


@jax.jit
def divergence(loc: Numbers, chol: Numbers, other_loc: Numbers, other_chol: Numbers) -> Array:
    """KL(first ‖ other), which is infinite unless the two have one support."""
    mine, theirs = _swept(chol), _swept(other_chol)
    steps = jnp.vstack([chol.T, loc - other_loc])
    sizes = jnp.vstack([abs(chol.T), abs(loc) + abs(other_loc)])
    apart = jax.vmap(off_support, (None, 0, 0))(theirs, steps, sizes).any()
    squares = ((theirs.whitening @ steps.T) ** 2).sum()
    finite = (squares - theirs.free.sum()) / 2 + theirs.log_volume - mine.log_volume
    return jnp.where(apart | (mine.free != theirs.free).any(), jnp.inf, 0.0) + finite


def _swept(chol: Array) -> Sweep:
    swept: Sweep = sweep(chol, doubtful=jnp.diagonal(chol) == 0)
    return swept


def _rounding(sizes: Array) -> Array:
    return ROUNDING * len(sizes) * row_norms(sizes)


def off_support(swept: Sweep, gap: Array, size: Array) -> Array:
    """Whether `gap`, a difference of numbers as large as `size`, breaks a constraint."""
    slack = _NEAR * row_norms(swept.chol) + 16 * ROUNDING * size
    return (abs(swept.constraints @ gap) > abs(swept.constraints) @ slack).any()


def gap_density(swept: Sweep, gap: Array, size: Array) -> Array:
    """The log density at `gap` from the mean, a difference of numbers as large as `size`."""
    # The support is larger than its shadow on the free variables, by the volume of the constraints.
    log_volume = swept.log_volume + sweep(swept.constraints, doubtful=False).log_volume
    squares = ((swept.whitening @ gap) ** 2).sum()
    density = -(squares + swept.free.sum() * LOG_TWO_PI) / 2 - log_volume
    return jnp.where(off_support(swept, gap, size), -jnp.inf, density)
