"""Tails, quantiles and shortest intervals of Beta(a, b), on the host.

Points travel with their distance from 1, or as logits, so that both ends keep their digits.
"""

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.chebyshev_tables import ChebyshevTable
from streambayes.distributions.host.roots import invert_tails, probit, solve_width

_LARGE = 300
"""Once both parameters pass this, SciPy's inverse is slower than a search from a good start."""


def beta_tails(a: Numbers, b: Numbers, x: Numbers, rest: Numbers) -> tuple[Numbers, Numbers]:
    """The tails at x, where rest = 1 − x and the smaller of the two is exact."""
    flip = x > rest
    a, b, x = np.where(flip, b, a), np.where(flip, a, b), np.maximum(np.minimum(x, rest), 0)
    # For whole parameters SciPy raises a rounded 1 − x to the power b, which at b = 10⁹ leaves
    # seven digits. The next float up is not whole.
    b = np.where((b > 1000) & (a < 100), np.nextafter(b, np.inf), b)
    near = scipy.special.betainc(a, b, x)
    far = 1 - near
    small = far < 0.002
    far[small] = scipy.special.betaincc(a[small], b[small], x[small])
    return np.where(flip, far, near), np.where(flip, near, far)


def beta_quantile(a: Numbers, b: Numbers, below: Numbers, above: Numbers) -> Numbers:
    """The point with the tails `below` and `above`, of which the smaller is exact."""
    return scipy.special.expit(_QUANTILE((a, b), below, above)[0])


def beta_central(a: Numbers, b: Numbers, level: Numbers) -> Numbers:
    """The ends of the central interval, in two rows."""
    return scipy.special.expit(_CENTRAL((a, b), level))


def _logit_quantile(a: Numbers, b: Numbers, below: Numbers, above: Numbers) -> Numbers:
    """The logit of the quantile, solved for exactly."""
    # Cornish and Fisher's expansion, from the first cumulants of the logit.
    z, p, q = probit(below, above), 1 / a, 1 / b
    sd = np.sqrt(p * (1 + p / 2) + q * (1 + q / 2))
    skew, kurtosis = (q * q - p * p) / sd**3, 2 * (p**3 + q**3) / sd**4
    term = skew * (z * z - 1) / 6 + z * (kurtosis * (z * z - 3) / 24 - skew**2 * (z * z - 2.5) / 18)
    centre = np.log(a / b) + (q - p) * (0.5 + (p + q) / 12)
    y = centre + sd * (z + term)

    # SciPy's inverse is only a start, for it is far off at some lopsided parameters.
    few = np.minimum(a, b) < _LARGE
    left, right = few & (z <= 0), few & (z > 0)
    y[left] = scipy.special.logit(scipy.special.betaincinv(a[left], b[left], below[left]))
    y[right] = -scipy.special.logit(scipy.special.betaincinv(b[right], a[right], above[right]))
    y = np.where(np.isnan(y), centre, np.clip(y, -700, 700))

    inner = np.flatnonzero(np.isfinite(z))

    def tails(y: Numbers, rows: Numbers) -> tuple[Numbers, Numbers]:
        return beta_tails(a[inner[rows]], b[inner[rows]], *scipy.special.expit([y, -y]))

    z[inner] = invert_tails(tails, below[inner], above[inner], y[inner], sd[inner])
    return z[None]


def beta_shortest(a: Numbers, b: Numbers, level: Numbers) -> Numbers:
    """The ends of the shortest interval, in two rows."""
    ends = np.stack([np.zeros_like(a), np.ones_like(a)])
    peaked, flat = (a > 1) & (b > 1), (a == 1) & (b == 1)
    ends[:, peaked] = scipy.special.expit(_LEVEL_SET((a[peaked] - 1, b[peaked] - 1), level[peaked]))
    ends[:, flat] = (1 - level[flat]) / 2, (1 + level[flat]) / 2
    # Any other density peaks at the end of the smaller parameter, and the interval starts there.
    left, right = ~peaked & ~flat & (a <= b), ~peaked & (a > b)
    ends[1, left] = beta_quantile(a[left], b[left], level[left], 1 - level[left])
    ends[0, right] = beta_quantile(a[right], b[right], 1 - level[right], level[right])
    return ends


def _level_set(power: Numbers, other_power: Numbers, level: Numbers) -> Numbers:
    """The logits of two points of equal density, which have a closed form given their gap."""
    a, b = power + 1, other_power + 1

    def ends(width: Numbers, a: Numbers, b: Numbers) -> tuple[Numbers, ...]:
        # rise = log(upper / lower) and fall = log((1 − lower) / (1 − upper)).
        share = width / ((a - 1) + (b - 1))
        rise, fall, whole = share * (b - 1), share * (a - 1), np.expm1(-width)
        upper, past_lower = np.expm1(-fall) / whole, np.expm1(-rise) / whole
        return upper * np.exp(-rise), past_lower, upper, past_lower * np.exp(-fall)

    def outside(width: Numbers, rows: Numbers) -> Numbers:
        these = a[rows], b[rows]
        lower, past_lower, upper, past_upper = ends(width, *these)
        return beta_tails(*these, lower, past_lower)[0] + beta_tails(*these, upper, past_upper)[1]

    width = solve_width(outside, level, np.sqrt(1 / power + 1 / other_power))
    lower, past_lower, upper, past_upper = ends(width, a, b)
    return np.log([lower / past_lower, upper / past_upper])


def _from_centre(logits: Numbers, a: Numbers, b: Numbers) -> Numbers:
    return logits - np.log(a / b)


def _to_logits(offsets: Numbers, a: Numbers, b: Numbers) -> Numbers:
    return offsets + np.log(a / b)


_QUANTILE = ChebyshevTable(_logit_quantile, 1, _from_centre, _to_logits)
_CENTRAL = _QUANTILE.central_interval()
_LEVEL_SET = ChebyshevTable(_level_set, 2, _from_centre, _to_logits)
