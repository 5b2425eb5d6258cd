"""Adaptive importance sampling of many small posteriors at once, on the host.

The points are Hammersley's, so equal input gives equal output, and the error falls nearly as fast
as a grid's. Each round fits a heavy-tailed proposal to the last round's weighted points, with the
weights tempered until enough of them count.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers

LogDensity = Callable[[Numbers, Numbers], Numbers]
"""From points (posteriors × points × dimensions), and which posteriors they are, to log heights."""

_TRIAL_POINTS = 256
_MAX_ROUNDS = 100
_UNTEMPERED_ROUNDS = 3
_TARGET_ESS = 0.1
_MIN_ESS = 0.01
"""Effective sample sizes, as shares of the points: the aim of tempering, and the least allowed."""
_COV_FLOOR = 0.01
"""How much of a proposal's covariance the next keeps, so that none can collapse."""
_DF = 4


def importance_sample(
    log_density: LogDensity, start: Numbers, scale: Numbers, size: int
) -> tuple[Numbers, Numbers, Numbers]:
    """Return `size` points for each row of `start`, their weights, and which posteriors were found.

    >>> def log_density(points, which):
    ...     return -(((points - 7) / 0.001) ** 2).sum(-1) / 2
    >>> points, weights, found = importance_sample(log_density, np.zeros((1, 2)), np.ones(2), 512)
    >>> print((weights[0] @ points[0]).round(4), found)
    [7. 7.] [ True]
    """
    count, dimensions = start.shape
    centre, chol = start.copy(), np.eye(dimensions) * (scale + 0 * start)[:, None]
    untempered = np.zeros(count, int)

    def draw(which: Numbers, size: int) -> tuple[Numbers, Numbers]:
        standard, log_proposal = _standard_proposal(size, dimensions)
        points = centre[which, None] + standard @ chol[which].mT
        with np.errstate(all="ignore"):
            logs = log_density(points, which) - log_proposal
        logs = np.where(np.isfinite(logs), logs, -1e300)
        return points, logs - logs.max(1, keepdims=True)

    standard = _standard_proposal(_TRIAL_POINTS, dimensions)[0]
    for _ in range(_MAX_ROUNDS):
        if not len(which := np.flatnonzero(untempered < _UNTEMPERED_ROUNDS)):
            break
        weights, is_untempered = temper(draw(which, _TRIAL_POINTS)[1])
        untempered[which] += is_untempered
        middle = np.einsum("gn,nd->gd", weights, standard)
        gaps = standard - middle[:, None]
        cov = (gaps * weights[..., None]).mT @ gaps + _COV_FLOOR * np.eye(dimensions)
        centre[which] += (chol[which] @ middle[..., None])[..., 0]
        chol[which] = chol[which] @ np.linalg.cholesky(cov)
    points, logs = draw(np.arange(count), size)
    weights = _normalise(logs)
    return points, weights, (untempered > 0) & (_effective_share(weights) >= _MIN_ESS)


def temper(logs: Numbers) -> tuple[Numbers, Numbers]:
    """Return the weights at the highest power up to 1 at which enough count, and if it is 1."""
    weights = _normalise(logs)
    uneven = _effective_share(weights) < _TARGET_ESS
    if uneven.any():
        logs, log_power = logs[uneven], np.full((uneven.sum(), 1), -32.0)
        for step in 16 / 2 ** np.arange(9):
            is_even = _effective_share(_normalise(logs * np.exp(log_power))) >= _TARGET_ESS
            log_power += np.where(is_even, step, -step)[:, None]
        weights[uneven] = _normalise(logs * np.exp(log_power))
    return weights, ~uneven


def _normalise(logs: Numbers) -> Numbers:
    weights = np.exp(logs)
    return weights / weights.sum(1, keepdims=True)


def _effective_share(weights: Numbers) -> Numbers:
    return 1 / (weights**2).sum(1) / weights.shape[1]


@cache
def _standard_proposal(size: int, dimensions: int) -> tuple[Numbers, Numbers]:
    """Evenly spread points whose coordinates are Student's, and their log density."""
    index = np.arange(size)
    columns = [(index + 0.5) / size]
    for base in (2, 3, 5, 7)[: dimensions - 1]:
        places = base ** np.arange(1, 14)
        mirrored = (index[:, None] * base // places % base / places).sum(1)
        columns.append((mirrored.argsort().argsort() + 0.5) / size)
    points = scipy.special.stdtrit(_DF, np.stack(columns, -1))
    return points, -(_DF + 1) / 2 * np.log1p(points**2 / _DF).sum(-1)
