"""An ensemble of Metropolis chains that tune themselves from each other, and need no gradient.

It is one short loop, so that it compiles quickly and runs under `vmap` for many targets at once.
Each step proposes either a random walk or, independently of the present point, a Student about the
chains' mean. During warm-up both take their shape from the latest stage's draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CHAINS = 8
STAGE_DRAWS = 128
_WARMUP_STAGES = 6
_STEPS_PER_DRAW = 4
_DF = 5
_COV_FLOOR = 1e-4
"""How much of a stage's covariance the next keeps, so that none can collapse."""


class EnsembleDraws(NamedTuple):
    """The draws of an ensemble. They are NaN if a chain never found a density above 0."""

    points: Array
    """Chains × draws × dimensions."""
    met_nan: Array
    """Whether the log density was NaN or +inf at any point tried after warm-up."""


class _Ensemble(NamedTuple):
    points: Array
    logp: Array
    met_nan: Array


def run_ensemble(
    log_density: Callable[[Array], Array],
    start: Array,
    spread: Array,
    stages: int,
    random: np.random.Generator,
) -> EnsembleDraws:
    """Draw for so many `stages` after warm-up.

    `start` is chains × dimensions, and `spread` is a guess at the target's sds.
    """
    size = start.shape[1]
    # Made on the host and shared by all targets, since drawing them costs more than most densities.
    shape = _WARMUP_STAGES + stages, STAGE_DRAWS * _STEPS_PER_DRAW, CHAINS
    is_independent = np.broadcast_to((np.arange(shape[1]) % 4 > 0)[:, None], shape).copy()
    is_independent[:_WARMUP_STAGES, 1::2] = False
    stride = 2.4 / np.sqrt(size) * np.exp(random.normal(0, 0.5, shape))
    stride[:2] *= 10 ** random.uniform(-3, 1, (2, *shape[1:]))
    reach = np.where(is_independent, np.sqrt(_DF / random.chisquare(_DF, shape)), stride)
    noise = reach[..., None] * random.normal(size=(*shape, size))
    log_uniform = -random.exponential(size=shape)
    # The first step only finds the heights of the starting points.
    is_independent[0, 0], noise[0, 0], log_uniform[0, 0] = False, 0, -np.inf

    def log_proposal(standard: Array) -> Array:
        return -(_DF + size) / 2 * jnp.log1p((standard**2).sum(-1) / _DF)

    def stage(
        carry: tuple[_Ensemble, Array, Array], given: tuple[Array, ...]
    ) -> tuple[object, Array]:
        """Run one stage, within which points are in the units of its proposal."""
        ensemble, centre, chol = carry

        def step(ensemble: _Ensemble, given: tuple[Array, ...]) -> tuple[_Ensemble, Array]:
            is_independent, noise, log_uniform = given
            points = jnp.where(is_independent[:, None], noise, ensemble.points + noise)
            logp = jax.vmap(log_density)(centre[None] + (points[:, None] * chol[None]).sum(-1))
            is_number = logp < jnp.inf
            logp = jnp.where(is_number, logp, -jnp.inf)
            back = log_proposal(ensemble.points) - log_proposal(points)
            back = jnp.where(is_independent, back, 0.0)
            # Until some chain has found a density, they all wander in search of one.
            is_lost = (ensemble.logp == -jnp.inf).all()
            taken = (logp + back > ensemble.logp + log_uniform) | is_lost
            points = jnp.where(taken[:, None], points, ensemble.points)
            logp = jnp.where(taken, logp, ensemble.logp)
            return _Ensemble(points, logp, ensemble.met_nan | ~is_number.all()), points

        is_warmup, *steps = given
        ensemble, trace = lax.scan(step, ensemble, tuple(steps))
        # A chain that is still lost joins the highest, and its trail says nothing of the target.
        guide = jnp.where(ensemble.logp > -jnp.inf, jnp.arange(CHAINS), ensemble.logp.argmax())
        ensemble = ensemble._replace(points=ensemble.points[guide], logp=ensemble.logp[guide])
        trace = trace[:, guide][_STEPS_PER_DRAW - 1 :: _STEPS_PER_DRAW]
        late = trace[STAGE_DRAWS // 4 :].reshape(-1, size)
        middle = jnp.where(is_warmup, late.mean(0), 0.0)
        centred = late - middle[None]
        cov = centred.T @ centred / len(late) + _COV_FLOOR * jnp.eye(size)
        change = jnp.linalg.cholesky(jnp.where(is_warmup, cov, jnp.eye(size)))
        moved = lax.linalg.triangular_solve(
            change, ensemble.points - middle[None], lower=True, transpose_a=True
        )
        # Warm-up tries points so wild that a sound density may overflow there.
        ensemble = _Ensemble(moved, ensemble.logp, ensemble.met_nan & ~is_warmup)
        tuned = ensemble, centre + chol @ middle, chol @ change
        return tuned, centre[None, None] + trace @ chol.T

    centre = start.mean(0)
    standard = (start - centre[None]) / spread[None]
    first = _Ensemble(standard, jnp.full(CHAINS, -jnp.inf), jnp.bool(False))
    given = np.arange(shape[0]) < _WARMUP_STAGES, is_independent, noise, log_uniform
    (last, _, _), trace = lax.scan(stage, (first, centre, jnp.diag(spread)), given)  # type: ignore[arg-type]
    points = trace[_WARMUP_STAGES:].reshape(-1, CHAINS, size).swapaxes(0, 1)
    return EnsembleDraws(jnp.where((last.logp > -jnp.inf).all(), points, jnp.nan), last.met_nan)
