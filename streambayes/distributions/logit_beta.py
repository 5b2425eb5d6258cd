"""Beta variables on the logit scale, where both ends keep their digits."""

from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.incomplete_beta import beta_tails
from streambayes.distributions.quadrature import over_line

_EDGE = 700
"""Past this logit a chance underflows, and its tail has become a pure power."""


def logit_tails(a: Numbers, b: Numbers, logit: Numbers) -> tuple[Numbers, Numbers]:
    """The tails of Beta(a, b) at the point with this logit, on the host."""
    from scipy.special import expit

    held = np.clip(logit, -_EDGE, _EDGE)
    below, above = beta_tails(*np.broadcast_arrays(a, b, expit(held), expit(-held)))
    left, right = a * np.minimum(logit - held, 0), b * np.minimum(held - logit, 0)
    return (
        below * np.exp(left) - above * np.expm1(right),
        above * np.exp(right) - below * np.expm1(left),
    )


def logit_misfit(a: Numbers, b: Numbers, gap: Numbers, xp: Any) -> Numbers:
    """How far the log density of the logit falls at `gap` from its peak, by the library `xp`."""

    def loss(own: Numbers, other: Numbers, y: Numbers) -> Numbers:
        close = xp.log1p(other / (own + other) * xp.expm1(xp.clip(y, -2, 2)))
        far = xp.logaddexp(-xp.log1p(other / own), y - xp.log1p(own / other))
        return own * xp.where(abs(y) < 1, close, far)

    return loss(a, b, -gap) + loss(b, a, gap)


def beta_order(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> tuple[Numbers, Numbers]:
    """P(X < Y) and P(X > Y) for X ~ Beta(a, b) and Y ~ Beta(c, d). The smaller keeps its digits."""
    from scipy.special import digamma

    # The narrower gives the density, and the wider its tail.
    swap = _spread(a, b) > _spread(c, d)
    a, b, c, d = np.where(swap, [c, d, a, b], [a, b, c, d])
    # Mirrored where need be, so that the narrower is the one less likely to be greater.
    mirror = digamma(a) - digamma(b) > digamma(c) - digamma(d)
    unlikely = _exceeds(*np.where(mirror, [b, a, d, c], [a, b, c, d]))
    first_less = swap != mirror
    return (
        np.where(first_less, unlikely, 1 - unlikely),
        np.where(first_less, 1 - unlikely, unlikely),
    )


def _exceeds(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    """∫ density of X · P(Y < x), over the distance of the logit from the peak of X."""
    peak = np.log(a / b)

    def integral(ones: Numbers, zeros: Numbers, *, weighted: bool) -> Numbers:
        centre, unit = np.log((ones + 1) / (zeros + 1)) - peak, _spread(ones + 1, zeros + 1)

        def integrand(y: Numbers, rows: Numbers) -> Numbers:
            gap = centre[rows] + unit[rows] * y
            height = np.exp(-logit_misfit(a[rows], b[rows], gap, np))
            if weighted:
                height *= logit_tails(c[rows], d[rows], peak[rows] + gap)[0]
            return height

        reach = np.abs(centre) + 9 * _spread(a, b) + 36 / np.minimum(a, b)
        # A logit is rounded to about 1e-16, which shows once the width is near that.
        return unit * over_line(integrand, reach / unit, 1e-9 + 1e-14 / unit)

    # However far apart the two lie, the product peaks about where their pooled counts would.
    return integral(a + c, b + d, weighted=True) / integral(a, b, weighted=False)


def _spread(a: Numbers, b: Numbers) -> Numbers:
    """Roughly the sd of the logit."""
    return np.sqrt((1 + 1 / a) / a + (1 + 1 / b) / b)
