"""Slow, obvious versions of the filters: the textbook's loop, and one large covariance matrix."""

from typing import NamedTuple

import numpy as np
from scipy import stats


def textbook(values, F, Q, H, R, mean, cov, b=0.0, d=0.0):
    """Kalman's filter and the smoother of Rauch, Tung and Striebel, in covariance form.

    Gives filtered means and covariances, smoothed ones, and each row's log likelihood.
    """
    F, Q, H, R = (np.broadcast_to(part, (len(values), *part.shape[-2:])) for part in (F, Q, H, R))
    filtered, predicted, scores = [], [], []
    for t, y in enumerate(values):
        seen = ~np.isnan(y)
        A, miss = H[t][seen], (y - H[t] @ mean - d)[seen]
        S = A @ cov @ A.T + R[t][np.ix_(seen, seen)]
        gain = cov @ A.T @ np.linalg.inv(S)
        scores.append(stats.multivariate_normal.logpdf(miss, cov=S) if seen.any() else 0.0)
        mean, cov = mean + gain @ miss, cov - gain @ S @ gain.T
        filtered.append((mean, cov))
        mean, cov = F[t] @ mean + b, F[t] @ cov @ F[t].T + Q[t]
        predicted.append((mean, cov))
    smoothed = [filtered[-1]]
    for t in reversed(range(len(values) - 1)):
        (mean, cov), (ahead, spread), (later, later_cov) = filtered[t], predicted[t], smoothed[0]
        gain = cov @ F[t].T @ np.linalg.inv(spread)
        both = mean + gain @ (later - ahead), cov + gain @ (later_cov - spread) @ gain.T
        smoothed.insert(0, both)
    parts = (*zip(*filtered, strict=True), *zip(*smoothed, strict=True), scores)
    return tuple(map(np.array, parts))


def walk(s, t):
    """The covariance of a random walk from time 0, between two lists of times."""
    return np.minimum.outer(s, t)


def integrated_walk(s, t):
    first, last = np.minimum.outer(s, t), np.maximum.outer(s, t)
    return first**2 * (3 * last - first) / 6


class Kriged(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    log_det: float
    squares: float


def krige(values, X, cov, picks, across, own):
    """Targets picks · β + u, given values X β + v, with β flat and (u, v) normal about 0.

    `cov` is that of v, `own` that of u, and `across` that of u with v.
    """
    inverse = np.linalg.inv(cov)
    precision = X.T @ inverse @ X
    beta = np.linalg.solve(precision, X.T @ inverse @ values)
    rest, lever = values - X @ beta, picks - across @ inverse @ X
    return Kriged(
        picks @ beta + across @ inverse @ rest,
        own - across @ inverse @ across.T + lever @ np.linalg.solve(precision, lever.T),
        np.linalg.slogdet(cov)[1] + np.linalg.slogdet(precision)[1],
        rest @ inverse @ rest,
    )


def trend(values, times, now, noise, level, slope, waves=None):
    """The level and the slope at `now`, then each wave's size, from the three variances."""
    t, now = times - times[0], np.array([now - times[0]])
    X = np.column_stack([np.ones_like(t), t, *([] if waves is None else [waves])])
    picks, across = np.eye(X.shape[1]), np.zeros(X.T.shape)
    picks[0, 1], own = now[0], np.zeros_like(picks)
    across[0] = level * walk(now, t) + slope * integrated_walk(now, t)
    across[1] = slope * t**2 / 2
    end = now[0]
    own[:2, :2] = slope * np.array([[end**3 / 3, end**2 / 2], [end**2 / 2, end]])
    own[0, 0] += level * end
    cov = noise * np.eye(len(t)) + level * walk(t, t) + slope * integrated_walk(t, t)
    return krige(values, X, cov, picks, across, own)


def trend_bank(values, levels, slopes):
    """What `trend` gives at the last of some values a step apart, for each pair of drifts.

    It is Kalman's loop with a noise of 1, from the state that the first two values determine.
    A later value that is NaN is missing.
    """
    F, unit = np.array([[1.0, 1], [0, 1]]), np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    Q = np.multiply.outer(levels, np.diag([1.0, 0])) + np.multiply.outer(slopes, unit)
    mean = np.tile([values[1], values[1] - values[0]], (len(Q), 1))
    cov = np.array([[1, 1], [1, 2]]) + np.multiply.outer(levels + slopes / 3, np.diag([0, 1.0]))
    log_det = squares = 0
    for value in values[2:]:
        mean, cov = mean @ F.T, F @ cov @ F.T + Q
        if np.isnan(value):
            continue
        miss, total = value - mean[:, 0], cov[:, 0, 0] + 1
        gain = cov[:, 0] / total[:, None]
        mean, cov = mean + gain * miss[:, None], cov - gain[:, :, None] * cov[:, :1]
        log_det, squares = log_det + np.log(total), squares + miss**2 / total
    return list(map(Kriged, mean, cov, log_det, squares))


def regression(values, X, times, now, noise, drifts):
    """The coefficients at `now`, where each walks with its own variance. A level has X = 1."""
    t, drifts = times - times[0], np.asarray(drifts, float)
    cov = noise * np.eye(len(t)) + walk(t, t) * ((X * drifts) @ X.T)
    across, own = (X * drifts).T * t, np.diag(drifts) * (now - times[0])
    return krige(values, X, cov, np.eye(len(drifts)), across, own)


def averaged(fits, ratios, df, noises=None, powers=2):
    """The mean and sd of the targets over a fine, even grid of log ratios, by brute force.

    The fits have a noise of 1. Its true variance is `noises`, or else has the prior 1/σ².
    """
    means, covs, log_det, squares = map(np.array, zip(*fits, strict=True))
    ratios = np.reshape(ratios, (len(fits), -1))
    log_weights = -np.log(ratios**0.5 + ratios ** -np.divide(1, powers)).sum(1) - log_det / 2
    if noises is None:
        log_weights -= df * np.log(squares) / 2
        noises = squares / (df - 2)
    else:
        log_weights -= (df * np.log(noises) + squares / noises) / 2
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(means, 0, weights)
    variances = np.diagonal(covs, axis1=1, axis2=2) * np.reshape(noises, (-1, 1))
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))
