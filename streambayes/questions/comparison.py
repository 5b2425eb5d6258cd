"""The probability that one posterior's parameter exceeds another's. It runs on the host."""

from typing import Any

import jax
import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma, InverseGamma
from streambayes.distributions.continuous.student import LogStudent, Student
from streambayes.distributions.host.beta_comparison import compare_betas, logit_tails
from streambayes.distributions.host.quadrature import integrate_line
from streambayes.distributions.host.roots import map_unique_rows
from streambayes.distributions.normal import Normal
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import float64_mode
from streambayes.questions.arguments import resolve_univariate

_MAX_NORMAL_SCORE = 8.0
"""A normal score past which no probability is left that 1 would notice."""


@float64_mode
def probability_greater(first: Any, second: Any, parameter: str | None = None) -> Numbers:
    """Compute P(first > second) for independent posteriors, in closed form or by quadrature.

    The result is NaN where a posterior is improper. It cannot run under `jit`.

    Args:
        first: A state or a continuous distribution, or a batch of either.
        second: Another, whose batch broadcasts against that of `first`.
        parameter: The name of the parameter to compare, if the states have several.

    Example:
        >>> import streambayes as sb
        >>> many = sb.update(sb.BetaBinomial(), 461, trials=1172)
        >>> one = sb.update(sb.BetaBernoulli(), 0)
        >>> print(f"{probability_greater(many, one):.6f}")
        0.631987
    """
    if is_traced((first, second)):
        raise UsageError("probability_greater runs on the host. Call it outside jit, on a batch.")
    x = resolve_univariate("first", first, parameter)
    y = resolve_univariate("second", second, parameter)
    for argument, distribution in (("first", x), ("second", y)):
        if distribution.discrete or np.any(distribution.cdf(distribution.quantile(0)) > 0):
            raise UsageError(
                f"{argument} is a {type(distribution).__name__}, whose values can tie. "
                "Use simulate(lambda x, y: x > y, first, second)."
            )
    try:
        np.broadcast_shapes(x.batch_shape, y.batch_shape)
    except ValueError:
        raise UsageError(
            f"first is a batch of shape {x.batch_shape} and second of shape {y.batch_shape}, "
            "which do not broadcast."
        ) from None
    return probability_exceeds(x, y)


def probability_exceeds(first: Univariate, second: Univariate) -> Numbers:
    """P(first > second) for continuous distributions, broadcast. NaN where either is improper."""
    shape = np.broadcast_shapes(first.batch_shape, second.batch_shape)
    x, y = (jax.tree.map(as_numbers, each)._broadcast(shape, np) for each in (first, second))
    result = np.full(shape, np.nan)
    with np.errstate(all="ignore"):
        known = x._proper() & y._proper()
        if known.any():
            result[known] = _compare_by_family(x._rows(known), y._rows(known))
    return result[()]


def _compare_by_family(x: Any, y: Any) -> Numbers:
    """P(x > y), by the method that suits the two families, or else by quadrature."""
    kinds = {type(x), type(y)}
    if kinds == {Beta}:
        return map_unique_rows(compare_betas, x.a, x.b, y.a, y.b)[1]
    if kinds == {Gamma}:
        # Of two standard gamma variables, the first's share of their sum is beta.
        return logit_tails(x.shape, y.shape, np.log(x.rate / y.rate))[1]
    if kinds == {InverseGamma}:
        return _compare_by_family(Gamma(y.shape, y.scale), Gamma(x.shape, x.scale))
    if kinds == {LogStudent}:
        return _compare_by_family(x._log, y._log)
    if kinds == {Normal}:
        return scipy.special.ndtr((x.loc - y.loc) / np.hypot(x.scale, y.scale))
    if kinds <= {Normal, Student}:
        # A location far larger than the spread would round every node.
        x, y = x.replace(loc=x.loc - y.loc), y.replace(loc=0 * y.loc)
    return _compare_by_quadrature(x, y)


def _compare_by_quadrature(x: Univariate, y: Univariate) -> Numbers:
    """P(x > y), integrated over the narrower, across which the other's tail changes slowly."""
    (a, b), (c, d) = x.interval(0.5), y.interval(0.5)
    narrower, result = b - a <= d - c, np.empty(len(a))
    result[narrower] = _mean_cdf(x._rows(narrower), y._rows(narrower))
    result[~narrower] = 1 - _mean_cdf(y._rows(~narrower), x._rows(~narrower))
    return np.clip(result, 0, 1)


def _mean_cdf(x: Univariate, y: Univariate) -> Numbers:
    """E[P(Y ≤ X)], by normal scores of X within the support of Y, at whose ends lie the kinks."""
    start, beyond = x.cdf(y.quantile(0)), x.sf(y.quantile(1))
    within = np.maximum(1 - start - beyond, 0)

    def integrand(z: Numbers, rows: Numbers) -> Numbers:
        below = np.minimum(start[rows] + within[rows] * scipy.special.ndtr(z), 1)
        points = x._rows(rows).quantile(below)
        return y._rows(rows).cdf(points) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    reach = np.full(len(start), _MAX_NORMAL_SCORE)
    return beyond + within * integrate_line(integrand, reach, 0, 1e-10)
