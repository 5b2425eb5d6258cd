"""The probability that one variable exceeds another, independent one. On the host."""

from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers, as_numbers
from streambayes.distributions.beta import Beta
from streambayes.distributions.gamma import Gamma
from streambayes.distributions.inverse_gamma import InverseGamma
from streambayes.distributions.log_student import LogStudent
from streambayes.distributions.logit_beta import beta_order, logit_tails
from streambayes.distributions.normal import Normal
from streambayes.distributions.quadrature import over_line
from streambayes.distributions.roots import once_each
from streambayes.distributions.student import Student
from streambayes.distributions.univariate import Univariate

_REACH = 8.0
"""A normal score past which no probability is left that 1 would notice."""


def exceeds(first: Univariate, second: Univariate) -> Numbers:
    """P(first > second) for continuous distributions, broadcast. NaN where either is improper."""
    shape = np.broadcast_shapes(first.batch_shape, second.batch_shape)
    x, y = (jax.tree.map(as_numbers, each)._spread(shape, np) for each in (first, second))
    result = np.full(shape, np.nan)
    with np.errstate(all="ignore"):
        known = x._proper() & y._proper()
        if known.any():
            result[known] = _by_kind(x._rows(known), y._rows(known))
    return result[()]


def _by_kind(x: Any, y: Any) -> Numbers:
    from scipy.special import ndtr

    kinds = {type(x), type(y)}
    if kinds == {Beta}:
        return once_each(beta_order, x.a, x.b, y.a, y.b)[1]
    if kinds == {Gamma}:
        # Of two standard gamma variables, the first's share of their sum is beta.
        return logit_tails(x.shape, y.shape, np.log(x.rate / y.rate))[1]
    if kinds == {InverseGamma}:
        return _by_kind(Gamma(y.shape, y.scale), Gamma(x.shape, x.scale))
    if kinds == {LogStudent}:
        return _by_kind(x._log, y._log)
    if kinds == {Normal}:
        return ndtr((x.loc - y.loc) / np.hypot(x.scale, y.scale))
    if kinds <= {Normal, Student}:
        # A location far larger than the spread would round every node.
        x, y = x.replace(loc=x.loc - y.loc), y.replace(loc=0 * y.loc)
    return _over_the_narrower(x, y)


def _over_the_narrower(x: Univariate, y: Univariate) -> Numbers:
    """Across the narrower of the two, the other's tail changes slowly."""
    (a, b), (c, d) = x.interval(0.5), y.interval(0.5)
    narrower, result = b - a <= d - c, np.empty(len(a))
    result[narrower] = _mean_cdf(x._rows(narrower), y._rows(narrower))
    result[~narrower] = 1 - _mean_cdf(y._rows(~narrower), x._rows(~narrower))
    return np.clip(result, 0, 1)


def _mean_cdf(x: Univariate, y: Univariate) -> Numbers:
    """E[P(Y ≤ X)], by normal scores of X within the support of Y, at whose ends lie the kinks."""
    from scipy.special import ndtr

    start, beyond = x.cdf(y.quantile(0)), x.sf(y.quantile(1))
    within = np.maximum(1 - start - beyond, 0)

    def integrand(z: Numbers, rows: Numbers) -> Numbers:
        points = x._rows(rows).quantile(np.minimum(start[rows] + within[rows] * ndtr(z), 1))
        return y._rows(rows).cdf(points) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    return beyond + within * over_line(integrand, np.full(len(start), _REACH), 0, 1e-10)
