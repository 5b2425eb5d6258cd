"""Textbook densities in 50-digit arithmetic, with tails by plain quadrature."""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 50

NODES, WEIGHTS = np.polynomial.legendre.leggauss(16)


@dataclass
class Density:
    """A density of x, integrated over a variable y that runs along the whole line."""

    log_pdf: Callable
    to_y: Callable
    log_pdf_of_y: Callable
    peak_y: float
    mean: float | None
    sd: float | None

    def tails(self, x):
        y = self.to_y(mp.mpf(float(x)))
        far = self._outwards(y, 1 if y > self.peak_y else -1) if mp.isfinite(y) else mp.zero
        return (1 - far, far) if y > self.peak_y else (far, 1 - far)

    def _outwards(self, y, direction):
        g, total, width = self.log_pdf_of_y, 0, mp.one
        first = here = g(y)
        near = max(1, abs(y))
        while here + mp.log(max(1, abs(y) / near)) > first - 42:
            width = min(2 * width, max(1, abs(y) / 2))
            while here - (there := g(y + direction * width)) > 9:
                width /= 2
            points = (y + direction * width * (1 + node) / 2 for node in NODES)
            total += width / 2 * mp.fdot(WEIGHTS, (mp.exp(g(point)) for point in points))
            y, here = y + direction * width, there
        return total

    def pdf(self, x):
        return mp.exp(self.log_pdf(mp.mpf(float(x))))

    def quantile_near(self, p, x):
        """The p quantile, by a Newton step from x: if x is off by ε, this is off by ε²."""
        return float(x - (self.tails(x)[0] - p) / self.pdf(x))

    def hpd_near(self, level, lower, upper):
        """The same for the two points of equal density that hold `level` between them."""
        ends = mp.mpf(float(lower)), mp.mpf(float(upper))
        rise, fall = (mp.diff(self.log_pdf, x, h=abs(x) * mp.mpf(10) ** -25) for x in ends)
        tilt = self.log_pdf(ends[0]) - self.log_pdf(ends[1])
        excess = self.tails(upper)[0] - self.tails(lower)[0] - level
        left, right = self.pdf(lower), self.pdf(upper)
        determinant = rise * right - fall * left
        return (
            float(ends[0] - (tilt * right + fall * excess) / determinant),
            float(ends[1] - (tilt * left + rise * excess) / determinant),
        )


def log_beta(*parameters):
    return mp.fsum(map(mp.loggamma, parameters)) - mp.loggamma(mp.fsum(parameters))


def beta(a, b):
    a, b = mp.mpf(a), mp.mpf(b)
    norm = log_beta(a, b)
    return Density(
        lambda x: (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - norm,
        lambda x: mp.log(x) - mp.log1p(-x),
        lambda y: a * y - (a + b) * mp.log(1 + mp.exp(y)) - norm,
        mp.log(a / b),
        a / (a + b),
        mp.sqrt(a * b / (a + b + 1)) / (a + b),
    )


def gamma(shape, rate):
    a, b = mp.mpf(shape), mp.mpf(rate)
    norm = mp.loggamma(a)
    return Density(
        lambda x: a * mp.log(b) + (a - 1) * mp.log(x) - b * x - norm,
        lambda x: mp.log(b * x),
        lambda y: a * y - mp.exp(y) - norm,
        mp.log(a),
        a / b,
        mp.sqrt(a) / b,
    )


def inverse_gamma(shape, scale):
    a, b = mp.mpf(shape), mp.mpf(scale)
    norm = mp.loggamma(a)
    return Density(
        lambda x: a * mp.log(b) - (a + 1) * mp.log(x) - b / x - norm,
        lambda x: mp.log(x / b),
        lambda y: -a * y - mp.exp(-y) - norm,
        -mp.log(a),
        b / (a - 1) if a > 1 else None,
        b / (a - 1) / mp.sqrt(a - 2) if a > 2 else None,
    )


def student(loc, scale, df):
    loc, scale, df = mp.mpf(loc), mp.mpf(scale), mp.mpf(df)
    norm = mp.log(df) / 2 + log_beta(df / 2, mp.mpf(0.5))

    def standard(z):
        return -(df + 1) / 2 * mp.log(1 + z * z / df) - norm

    return Density(
        lambda x: standard((x - loc) / scale) - mp.log(scale),
        lambda x: (x - loc) / scale,
        standard,
        0,
        loc,
        scale * mp.sqrt(df / (df - 2)) if df > 2 else None,
    )


def normal(loc, scale):
    loc, scale = mp.mpf(loc), mp.mpf(scale)

    def standard(z):
        return -(z * z + mp.log(2 * mp.pi)) / 2

    return Density(
        lambda x: standard((x - loc) / scale) - mp.log(scale),
        lambda x: (x - loc) / scale,
        standard,
        0,
        loc,
        scale,
    )
