"""Logistic and Poisson regression on all the rows at once, by SciPy's trust-region search."""

import json

import numpy as np
from scipy import optimize, special, stats


def laplace(name, design, y, precision, mean=0.0, offset=0.0, weights=1.0):
    """The mode, the covariance and the log evidence, under a normal prior of that precision."""

    def loss(beta):
        eta, gap = design @ beta + offset, beta - mean
        if name == "logistic":
            each = special.log_expit((2 * y - 1) * eta)
        else:
            each = stats.poisson.logpmf(y, np.exp(np.minimum(eta, 100)))
        return gap @ precision @ gap / 2 - (weights * each).sum()

    def derivatives(beta):
        eta = design @ beta + offset
        mu = special.expit(eta) if name == "logistic" else np.exp(np.minimum(eta, 100))
        variance = mu * special.expit(-eta) if name == "logistic" else mu
        slope = design.T @ (weights * (mu - y)) + precision @ (beta - mean)
        return slope, (design.T * weights * variance) @ design + precision

    beta = optimize.minimize(
        loss,
        np.zeros(design.shape[1]),
        jac=lambda beta: derivatives(beta)[0],
        hess=lambda beta: derivatives(beta)[1],
        method="trust-exact",
    ).x
    for _ in range(5):
        slope, curvature = derivatives(beta)
        beta = beta - np.linalg.solve(curvature, slope)
    shrinkage = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(curvature)[1]
    return beta, np.linalg.inv(curvature), shrinkage / 2 - loss(beta)


def with_ones(x):
    return np.column_stack([np.ones(len(x)), x])


def weak_precision(x, weights=None):
    """Of the default prior: sd 10 at the features' means, and 5 for each of their sds."""
    means = np.average(x, 0, weights)
    level, variances = np.append(1, means) / 10, np.average((x - means) ** 2, 0, weights)
    return np.outer(level, level) + np.diag(np.append(0, variances / 25))


def dogs(reference_data):
    """Each trial, with the number of that dog's earlier zeros and of its earlier ones."""
    y = np.array(json.loads((reference_data / "posteriordb" / "dogs.json").read_text())["y"])
    ones = y.cumsum(1) - y
    return y.ravel(), np.column_stack([(np.arange(y.shape[1]) - ones).ravel(), ones.ravel()])
