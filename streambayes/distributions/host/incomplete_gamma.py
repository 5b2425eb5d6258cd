"""Tails, quantiles and equal-density intervals of Gamma(shape, 1), on the host."""

import numpy as np
import scipy
from numpy.polynomial.polynomial import polyval

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.chebyshev_tables import ChebyshevTable
from streambayes.distributions.host.roots import invert_tails, probit, solve_width

_LARGE = 1e5
"""Past this shape SciPy's series for the lower tail stops before it has converged."""

# Taylor coefficients in η of the first terms of Temme's uniform expansion.
_TEMME = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)


def gamma_tails(shape: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
    """P(X ≤ x) and P(X > x). The smaller keeps its digits."""
    x = np.maximum(x, 0)
    below, above = np.empty_like(x), np.empty_like(x)
    large = shape >= _LARGE
    below[large], above[large] = _uniform_expansion(shape[large], x[large])
    below[~large] = scipy.special.gammainc(shape[~large], x[~large])
    above[~large] = 1 - below[~large]
    far = ~large & (above < 0.02)
    above[far] = scipy.special.gammaincc(shape[far], x[far])
    return below, above


def _uniform_expansion(shape: Numbers, x: Numbers) -> tuple[Numbers, Numbers]:
    """The tails for a large shape, by Temme's uniform asymptotic expansion."""
    # A fifth away from so large a mean, the tail has long since underflowed.
    gap = np.clip((x - shape) / shape, -0.2, 0.2)
    # η²/2 = gap − log(1 + gap), by the series of artanh, because the difference cancels.
    v = gap / (2 + gap)
    eta = np.sign(gap) * np.sqrt(2 * v * (gap - 2 * v * v * polyval(v * v, 1 / np.r_[3:21:2])))
    z = eta * np.sqrt(shape)
    series = sum(polyval(eta, terms) / shape**order for order, terms in enumerate(_TEMME))
    skew = np.exp(-z * z / 2) / np.sqrt(2 * np.pi * shape) * series
    return np.maximum(scipy.special.ndtr(z) - skew, 0), np.maximum(scipy.special.ndtr(-z) + skew, 0)


def gamma_quantile(shape: Numbers, below: Numbers, above: Numbers) -> Numbers:
    """The point with the tails `below` and `above`, of which the smaller is exact."""
    return _QUANTILE((shape,), below, above)[0]


def gamma_central(shape: Numbers, level: Numbers) -> Numbers:
    """The ends of the central interval, in two rows."""
    return _CENTRAL((shape,), level)


def _quantile(shape: Numbers, below: Numbers, above: Numbers) -> Numbers:
    # Wilson and Hilferty's cube starts the large shapes.
    z = probit(below, above)
    x = shape * np.maximum(1 - 1 / (9 * shape) + z / (3 * np.sqrt(shape)), 0) ** 3
    left, right = (shape < _LARGE) & (below <= above), (shape < _LARGE) & (below > above)
    x[left] = scipy.special.gammaincinv(shape[left], below[left])
    x[right] = scipy.special.gammainccinv(shape[right], above[right])

    rough = (shape >= _LARGE) & np.isfinite(z)
    large, start = shape[rough], x[rough]

    def tails(y: Numbers, rows: Numbers) -> tuple[Numbers, Numbers]:
        return _uniform_expansion(large[rows], start[rows] * np.exp(y))

    x[rough] *= np.exp(invert_tails(tails, below[rough], above[rough], 0 * start, large**-0.5))
    return x[None]


def gamma_level_set(shape: Numbers, excess: Numbers, level: Numbers) -> Numbers:
    """The ends of the interval that holds `level`, at which x^(shape + excess) · e⁻ˣ is equal."""
    excess = np.broadcast_to(excess, shape.shape)
    return _LEVEL_SET((shape + np.minimum(excess, 0),), excess, level)


def _level_set(least: Numbers, excess: Numbers, level: Numbers) -> Numbers:
    """Solve for `gamma_level_set` exactly.

    `least` is the lesser of the shape and the power, at whose 0 the interval degenerates.

    Given the log of their ratio the ends have a closed form, so only that is searched for.
    """
    shape, power = least - np.minimum(excess, 0), least + np.maximum(excess, 0)

    def ends(width: Numbers, power: Numbers) -> tuple[Numbers, Numbers]:
        upper = power * width / -np.expm1(-width)
        return upper * np.exp(-width), upper

    def outside(width: Numbers, rows: Numbers) -> Numbers:
        lower, upper = ends(width, power[rows])
        return gamma_tails(shape[rows], lower)[0] + gamma_tails(shape[rows], upper)[1]

    return np.stack(ends(solve_width(outside, level, power**-0.5), power))


def _log_ratios(points: Numbers, shape: Numbers) -> Numbers:
    return np.log(points / shape)


def _points(log_ratios: Numbers, shape: Numbers) -> Numbers:
    return shape * np.exp(log_ratios)


_QUANTILE = ChebyshevTable(_quantile, 1, _log_ratios, _points)
_CENTRAL = _QUANTILE.central_interval()
_LEVEL_SET = ChebyshevTable(_level_set, 2, _log_ratios, _points)
