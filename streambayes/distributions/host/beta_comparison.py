"""The probability that one beta variable exceeds another, on the host.

It is an integral on the logit scale, where both ends keep their digits. If a parameter is whole it
is also a finite sum:

    P(Beta(c, d) > p) = Σ Γ(d + j) / (j! Γ(d)) · pʲ (1 − p)ᵈ        over j < c

The mean of each term over p ~ Beta(a, b) is a ratio times that of the last.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.incomplete_beta import beta_tails
from streambayes.distributions.host.quadrature import integrate_line
from streambayes.distributions.host.roots import map_unique_rows
from streambayes.distributions.special import SERIES_FROM, stirling_series

_MAX_LOGIT = 700
"""Past this logit a chance underflows, and its tail has become a pure power."""

_MAX_TERMS = 4096
"""So many terms of the sum cost about as much as the integral."""
_TERMS_AT_ONCE = 16
_FEW_ROWS = 256


def compare_betas(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    """P(X < Y) and P(X > Y) for X ~ Beta(a, b) and Y ~ Beta(c, d). The smaller keeps its digits."""
    # The narrower gives the density, and the wider its tail.
    swap = _logit_sd(a, b) > _logit_sd(c, d)
    a, b, c, d = np.where(swap, [c, d, a, b], [a, b, c, d])
    # Mirrored where need be, so that the narrower is the one less likely to be greater.
    digamma = scipy.special.digamma
    mirror = digamma(a) - digamma(b) > digamma(c) - digamma(d)
    unlikely = _integrate_exceeds(*np.where(mirror, [b, a, d, c], [a, b, c, d]))
    return np.where(swap != mirror, [unlikely, 1 - unlikely], [1 - unlikely, unlikely])


def compare_betas_by_sum(c: Numbers, d: Numbers, a: Numbers, b: Numbers) -> Numbers:
    """Compute `compare_betas(c, d, a, b)` by the finite sum, in the rows where that is short."""
    tails = np.full((2, len(a)), np.nan)
    # Mirrored, the same sum gives the other tail.
    for side, given in enumerate([(c, d, a, b), (d, c, b, a)]):
        whole = given[0]
        rows = np.flatnonzero(np.isnan(tails[0]) & (whole <= _MAX_TERMS) & (whole % 1 == 0))
        log_sum = _log_sum_exceeds(*(column[rows] for column in given))
        # A sum near 1 leaves its complement few digits.
        log_sum[(log_sum > -1e-3) & (whole[rows] > 1)] = np.nan
        tails[1 - side, rows], tails[side, rows] = np.exp(log_sum), -np.expm1(log_sum)
    if len(rest := np.flatnonzero(np.isnan(tails[0]))):
        tails[:, rest] = map_unique_rows(compare_betas, c[rest], d[rest], a[rest], b[rest])
    return tails


def logit_tails(a: Numbers, b: Numbers, logit: Numbers) -> tuple[Numbers, Numbers]:
    """The tails of Beta(a, b) at the point with this logit, on the host."""
    held = np.clip(logit, -_MAX_LOGIT, _MAX_LOGIT)
    below, above = beta_tails(*np.broadcast_arrays(a, b, *scipy.special.expit([held, -held])))
    left, right = a * np.minimum(logit - held, 0), b * np.minimum(held - logit, 0)
    return (
        below * np.exp(left) - above * np.expm1(right),
        above * np.exp(right) - below * np.expm1(left),
    )


def logit_deviance(a: Numbers, b: Numbers, gap: Numbers, xp: Any) -> Numbers:
    """How far the log density of the logit falls at `gap` from its peak, by the library `xp`."""

    def loss(own: Numbers, other: Numbers, y: Numbers) -> Numbers:
        close = xp.log1p(other / (own + other) * xp.expm1(xp.clip(y, -2, 2)))
        far = xp.logaddexp(-xp.log1p(other / own), y - xp.log1p(own / other))
        return own * xp.where(abs(y) < 1, close, far)

    return loss(a, b, -gap) + loss(b, a, gap)


def _integrate_exceeds(a: Numbers, b: Numbers, c: Numbers, d: Numbers) -> Numbers:
    """P(X > Y), as ∫ density of X · P(Y < x) over the distance of the logit from the peak of X."""
    peak = np.log(a / b)

    def integral(ones: Numbers, zeros: Numbers, *, weighted: bool) -> Numbers:
        centre, unit = np.log((ones + 1) / (zeros + 1)) - peak, _logit_sd(ones + 1, zeros + 1)

        def integrand(y: Numbers, rows: Numbers) -> Numbers:
            gap = centre[rows] + unit[rows] * y
            height = np.exp(-logit_deviance(a[rows], b[rows], gap, np))
            if weighted:
                height *= logit_tails(c[rows], d[rows], peak[rows] + gap)[0]
            return height

        reach = np.abs(centre) + 9 * _logit_sd(a, b) + 36 / np.minimum(a, b)
        # A logit is rounded to about 1e-16, which shows once the width is near that.
        return unit * integrate_line(integrand, reach / unit, 1e-9 + 1e-14 / unit)

    # However far apart the two lie, the product peaks about where their pooled counts would.
    return integral(a + c, b + d, weighted=True) / integral(a, b, weighted=False)


def _logit_sd(a: Numbers, b: Numbers) -> Numbers:
    """Roughly the sd of the logit."""
    return np.sqrt((1 + 1 / a) / a + (1 + 1 / b) / b)


def _log_sum_exceeds(c: Numbers, d: Numbers, a: Numbers, b: Numbers) -> Numbers:
    """The log of the sum, or NaN if its first term is too small for the rest to keep digits."""
    log_first = _log_all_fail(d, a, b)
    total, term = np.ones_like(a), np.ones_like(a)
    total[(log_first < -600) & (c > 1)] = np.nan
    done, rows = 1, np.flatnonzero((c > 1) & (total == 1))
    while len(rows):
        ends, last, added = c[rows], term[rows], total[rows]
        ratio = partial(_term_ratio, ends, d[rows], a[rows], a[rows] + b[rows] + d[rows])
        is_few = len(rows) <= _FEW_ROWS
        steps = np.arange(done, min(ends.max(), done + (_FEW_ROWS if is_few else _TERMS_AT_ONCE)))
        if is_few:
            # The same sums to the bit, without a round of Python for each term.
            terms = np.vstack([last, ratio(steps[:, None])]).cumprod(0)
            last, added = terms[-1], np.vstack([added, terms[1:]]).cumsum(0)[-1]
        else:
            for j in steps.tolist():
                last *= ratio(j)
                added += last
        term[rows], total[rows] = last, added
        done += len(steps)
        rows = rows[ends > done]
    return log_first + np.log(total)


def _term_ratio(c: Numbers, d: Numbers, a: Numbers, size: Numbers, j: Numbers) -> Numbers:
    """Term j over the one before, and 0 past the last."""
    return (d + (j - 1)) / (size + (j - 1)) * (a + (j - 1)) * ((j < c) / j)


def _log_all_fail(tries: Numbers, a: Numbers, b: Numbers) -> Numbers:
    """log E[(1 − p)^tries], a second difference of log Γ whose large parts cancel on paper."""

    def step(tries: Numbers, a: Numbers, b: Numbers) -> Numbers:
        return np.log1p(a / b * (tries / (a + b + tries)))

    # Γ's recurrence moves b to where Stirling's series holds.
    moved, small = np.zeros_like(b), b < SERIES_FROM
    moved[small] = step(tries[small], a[small], b[small] + np.arange(SERIES_FROM)[:, None]).sum(0)
    b = b + SERIES_FROM * small
    main = (b - 0.5) * step(tries, a, b) - tries * np.log1p(a / (b + tries))
    errors = stirling_series(np.stack([b + tries, b, a + b, a + b + tries]))
    rest = (errors[0] - errors[1]) + (errors[2] - errors[3])
    return main - a * np.log1p(tries / (a + b)) + rest - moved
