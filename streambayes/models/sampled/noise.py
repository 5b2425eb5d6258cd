"""The posterior of a linear model's noise variance, from its summary, for many keys on the host.

    β | σ², y ~ Normal        σ² | β, y ~ InverseGamma

In the basis that makes both the prior and the design diagonal, a sweep costs a few operations for
each coefficient, whatever the number of events. Every key is given the same random numbers, so that
its answer depends on nothing but its own summary.

Predictions use a grid of variances that reaches far beyond the draws, since an outlier is explained
by a variance that no chain visits. A mixture over the draws alone would have a normal's tails,
where the true predictive has Student's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, call_host_per_key
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.inference.diagnostics import rhat_and_ess

CHAINS, WARMUP, DRAWS = 4, 100, 1000

# Finer in the tails, which set the ends of an interval.
_LOWER_EDGES = np.array([0, 4, 12, 30, 70, 140, 260, 440, 700, 1060, 1500])
_EDGES = np.concatenate([_LOWER_EDGES, [2000], CHAINS * DRAWS - _LOWER_EDGES[::-1]])
STRATUM_WEIGHTS = np.diff(_EDGES) / (CHAINS * DRAWS)
"""The share of the draws in each stratum, from the smallest draws to the largest."""

_COLLINEAR = 1e-13
_PERFECT = 1e-14


_NODES = 64
_NEGLIGIBLE = 1e-3
_FARTHEST = 60.0
"""How far the grid reaches beyond the largest draws, in log σ². That is 10¹³ in σ."""


class NoiseDraws(NamedTuple):
    """The Gibbs draws of σ², reduced to strata. All is NaN where the posterior is improper."""

    variances: Array
    """The mean σ² in each stratum of its draws."""
    scales: Array
    """The same for the scale of σ² | β, whose shape is `shape`."""
    shape: Array
    rhat: Array
    ess: Array


def sample_noise(
    root: Array, sd: Array, count: Numbers, df: Numbers, variance: Numbers, seed: Numbers
) -> NoiseDraws:
    """Draw the noise variance by Gibbs sampling.

    rootᵀ · root is Σ z zᵀ, for z = (features…, value less the plane at the prior's mean).
    """
    strata, posterior = len(STRATUM_WEIGHTS), (root, sd, count, df, variance)
    result = call_host_per_key(_sample_on_host, (2 * strata + 3,), seed, *posterior)
    return NoiseDraws(result[:strata], result[strata:-3], *result[-3:])


def diagonalise(
    root: Numbers, sd: Numbers, count: Numbers, df: Numbers, variance: Numbers
) -> tuple[Numbers, Numbers, Numbers, Numbers, Numbers]:
    """Rotate each key's problem so that its prior and its design are both diagonal.

    Returns:
        The singular values, projections, residual and shape that `_run_gibbs` takes, and which
        posteriors are proper.
    """
    design, value, is_flat = root[..., :-1], root[..., -1:], np.isinf(sd)[:, None]
    misfit = np.linalg.norm(_project_out(design, value)[0], axis=(1, 2))
    is_proper = (df * variance > 0) | (misfit > _PERFECT * np.linalg.norm(value, axis=(1, 2)))
    # A flat coefficient integrates out exactly, at the cost of one event.
    root, spent = _project_out(design * is_flat, root)
    shape = (df + count - spent) / 2
    is_proper &= shape > 0
    turn, singular_values, _ = np.linalg.svd(root[..., :-1] * np.where(is_flat, 0.0, sd[:, None]))
    turned = (turn.mT @ root[..., -1:])[..., 0]
    size = singular_values.shape[1]
    residual = df * variance + (turned[:, size:] ** 2).sum(1)
    return singular_values, turned[:, :size], residual, shape, is_proper


def _sample_on_host(seed: Numbers, *posterior: Numbers) -> Numbers:
    """Return the fields of `NoiseDraws` for many keys, end to end in a row for each."""
    singular_values, projections, residual, shape, is_proper = diagonalise(*posterior)
    result = np.full((len(seed), 2 * len(STRATUM_WEIGHTS) + 3), np.nan)
    for each in np.unique(seed[is_proper]):
        keys = is_proper & (seed == each)
        variances, scales = _run_gibbs(
            singular_values[keys], projections[keys], residual[keys], shape[keys], each
        )
        strata = map(_stratum_means, (variances, scales))
        result[keys] = np.column_stack([*strata, shape[keys], *rhat_and_ess(variances)])
    return result


def _run_gibbs(
    singular_values: Numbers, projections: Numbers, residual: Numbers, shape: Numbers, seed: float
) -> tuple[Numbers, Numbers]:
    """Draw σ², and the scale of σ² | β, as keys × chains × draws.

    The sum of squares is residual + Σ (projections − singular_values · γ)², for γ ~ N(0, I).
    """
    sweeps, seed = WARMUP + DRAWS, int(seed) % 2**64
    normals = np.random.default_rng([seed, 1]).normal(
        size=(sweeps, singular_values.shape[1], CHAINS, 1)
    )
    shapes, which = np.unique(shape, return_inverse=True)
    gammas = [np.random.default_rng(seed).standard_gamma(s, (sweeps, CHAINS)) for s in shapes]
    variances = np.stack(gammas, -1)[..., which]
    scales = np.empty_like(variances)
    signal, projections = singular_values.T[:, None] ** 2, projections.T[:, None]
    # The chains start from believing the data to believing the prior. If those are two modes,
    # each far from the other, the chains disagree and the key is marked.
    distrust = np.array([0, 1e-4, 1e-2, 1])[:, None]
    now = (residual + distrust * (projections**2).sum(0)) / np.maximum(2 * shape, 1)
    for sweep, normal in enumerate(normals):
        held = now / (signal + now + 1e-300)
        misses = projections * held - np.sqrt(signal * held) * normal
        scales[sweep] = (residual + (misses * misses).sum(0)) / 2
        now = variances[sweep] = scales[sweep] / variances[sweep]
    return np.ascontiguousarray(variances[WARMUP:].T), np.ascontiguousarray(scales[WARMUP:].T)


def _project_out(span: Numbers, columns: Numbers) -> tuple[Numbers, Numbers]:
    """Return what is left of `columns` outside the span of `span`, and that span's rank."""
    lengths = np.linalg.norm(span, axis=1, keepdims=True)
    basis, sizes, _ = np.linalg.svd(span / np.where(lengths > 0, lengths, 1), full_matrices=False)
    basis = basis * (sizes > _COLLINEAR)[:, None]
    return columns - basis @ (basis.mT @ columns), (sizes > _COLLINEAR).sum(1)


def _stratum_means(draws: Numbers) -> Numbers:
    ordered = np.sort(draws.reshape(len(draws), -1))
    return np.add.reduceat(ordered, _EDGES[:-1], axis=1) / np.diff(_EDGES)


class LogWeightMixture(Mixture):
    """A mixture that also keeps the logarithms of its weights.

    The components that explain an outlier may have weights too small for a float.
    """

    log_weights: Numbers

    def _log_prob(self, x: Array) -> Numbers:
        each = self.components.log_prob(x[..., None])
        return jax.nn.logsumexp(each + self.log_weights, axis=-1)

    def _sd(self) -> Numbers:
        """Return the sd, or NaN if the farthest component still adds to it, so that none exists."""
        sd = super()._sd()
        farthest = self.weights[..., -1] * (self.components.sd()[..., -1] / sd) ** 2
        return jnp.where(farthest < _NEGLIGIBLE, sd, jnp.nan)


def make_noise_grid(strata: Array, *posterior: Numbers) -> tuple[Array, Array]:
    """Return a grid of noise sds, and their log weights.

    The nodes are even in log σ² among the `strata` of the draws, and then ever farther apart.
    `posterior` is the arguments of `diagonalise`.
    """
    logs = jnp.log(strata)
    middle, width = logs[len(logs) // 2], logs[-5] - logs[4]
    low, high = logs[0] - width - middle, logs[-1] + _FARTHEST - middle
    steps = jnp.linspace(jnp.arcsinh(low / width), jnp.arcsinh(high / width), _NODES)
    nodes = middle + width * jnp.sinh(steps)
    heights = call_host_per_key(_log_noise_density, (_NODES,), nodes, *posterior)
    return jnp.exp(nodes / 2), jax.nn.log_softmax(heights + jnp.log(jnp.cosh(steps)))


def _log_noise_density(nodes: Numbers, *posterior: Numbers) -> Numbers:
    """Return the log density of log σ², up to a constant, with the coefficients integrated out."""
    singular_values, projections, residual, shape, _ = diagonalise(*posterior)
    with np.errstate(all="ignore"):
        noise = np.exp(nodes)
        spread = noise[..., None] + singular_values[:, None] ** 2
        misfit = np.log(spread / noise[..., None]) + projections[:, None] ** 2 / spread
        return -shape[:, None] * nodes - (residual[:, None] / noise + misfit.sum(-1)) / 2
