"""The posterior of the correlation between two normal columns."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.host.roots import find_roots, invert_tails, probit, solve_width
from streambayes.distributions.univariate import Interval, Univariate

# Each integrand is analytic, so equal steps in a stretched variable give about ten digits.
_INNER_STEP, _OUTER_STEP = 0.2, 0.2
_INNER = _INNER_STEP * (np.arange(21) + 0.5)
_OUTER = _OUTER_STEP * np.arange(-16, 22)
_REACH = np.exp(_OUTER - np.exp(-_OUTER))
_REACH_WEIGHTS = _OUTER_STEP * _REACH * (1 + np.exp(-_OUTER))


class Correlation(Univariate):
    """The correlation ρ of a 2 × 2 inverse Wishart matrix with ν = df + 1 degrees of freedom.

    `centre` is atanh of the scale matrix's own correlation. This is Fisher's distribution of a
    sample correlation, with the roles of sample and population exchanged. In z = atanh ρ,

        p(z) = (ν − 1) / π · cosh z · ∫₀^∞ (cosh z cosh c cosh w − sinh z sinh c)^−ν dw

    >>> print(np.round(Correlation(centre=0, df=2).interval(0.9), 6))
    [-0.9  0.9]
    """

    centre: Numbers
    df: Numbers

    support = (-1.0, 1.0)

    _signed = ("centre",)

    def _mean(self) -> Numbers:
        return jnp.tanh(self.centre) + self._moments()[0]

    def _sd(self) -> Numbers:
        first, second = self._moments()
        return jnp.sqrt(second - first**2)

    @jax.jit
    def _moments(self) -> tuple[Numbers, Numbers]:
        """The means of ρ − tanh(centre) and of its square."""
        rows = self._with_axis()
        scale = rows._scale(0.0, jnp)
        shape = (1,) * self.df.ndim + (-1,)
        reach, weights = _REACH.reshape(shape), _REACH_WEIGHTS.reshape(shape)
        steps = scale * np.concatenate([-reach, reach], -1)
        z = rows.centre + steps
        masses = scale * np.concatenate([weights, weights], -1) * jnp.exp(rows._log_density(z, jnp))
        # tanh z − tanh c, in a form that does not cancel near ±1.
        stretch = _log_cosh(steps, jnp) - _log_cosh(z, jnp) - _log_cosh(rows.centre, jnp)
        gaps = jnp.tanh(steps) * jnp.exp(stretch)
        return (masses * gaps).sum(-1), (masses * gaps**2).sum(-1)

    def _mode(self) -> Numbers:
        def halve(_: Any, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            rising = jax.grad(lambda z: self._log_height(z, jnp).sum())(middle) > 0
            return jnp.where(rising, middle, ends[0]), jnp.where(rising, ends[1], middle)

        peak = jnp.tanh(lax.fori_loop(0, 60, halve, (self.centre - 20, self.centre + 20))[0])
        # Below df = 2 the density is infinite at both ends, and at 2 it is monotone.
        end = jnp.where((self.df == 2) & (self.centre != 0), jnp.sign(self.centre), jnp.nan)
        return jnp.where(self.df > 2, peak, end)

    def _log_prob(self, x: Array) -> Numbers:
        inside = abs(x) < 1
        z = jnp.arctanh(jnp.where(inside, x, 0.0))
        return jnp.where(inside, self._log_height(z, jnp), -jnp.inf)

    def _sample(self, key: Array) -> Numbers:
        keys = jax.random.split(key, 3)
        along = jnp.sinh(self.centre) * jnp.sqrt(jax.random.chisquare(keys[0], self.df + 1))
        along += jax.random.normal(keys[1], self.batch_shape)
        return along / jnp.sqrt(along**2 + jax.random.chisquare(keys[2], self.df))

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        below, above = self._z_tails(np.arctanh(np.where(abs(x) < 1, x, 0)))
        return np.where(abs(x) < 1, below, x > 0), np.where(abs(x) < 1, above, x < 0)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        inside = (below > 0) & (above > 0)
        tails = np.where(inside, below, 0.5), np.where(inside, above, 0.5)
        sd = self._scale(0.0, np)
        start = self.centre + sd * probit(*tails)
        z = invert_tails(lambda z, rows: self._rows(rows)._z_tails(z), *tails, start, sd)
        return np.where(inside, np.tanh(z), below - above)

    def _shortest(self, level: Numbers) -> Interval:
        ends, peaked = np.empty((2, len(level))), self.df > 2
        ends[:, peaked] = self._rows(peaked)._level_set(level[peaked])
        # With no peak inside, the shortest interval reaches the end that the centre leans to.
        rows, level = self._rows(~peaked), level[~peaked]
        below = np.where(rows.centre < 0, level, 1 - level)
        far_end = np.where(rows.centre < 0, -1.0, 1.0)
        ends[:, ~peaked] = np.sort([rows._quantile(below, 1 - below), far_end], axis=0)
        return ends

    def _level_set(self, level: Numbers) -> Numbers:
        """The two points of equal density that hold `level` between them."""

        def lower_end(rows: Correlation, width: Numbers) -> Numbers:
            def drop(z: Numbers, which: Numbers) -> Numbers:
                some = rows._rows(which)
                return some._log_height(z, np) - some._log_height(z + width[which], np)

            return find_roots(drop, rows.centre - width / 2, rows.df * np.tanh(width))

        def outside(width: Numbers, which: Numbers) -> Numbers:
            rows = self._rows(which)
            lower = lower_end(rows, width)
            return rows._z_tails(lower)[0] + rows._z_tails(lower + width)[1]

        width = solve_width(outside, level, self._scale(0.0, np))
        lower = lower_end(self, width)
        return np.tanh([lower, lower + width])

    def _z_tails(self, z: Numbers) -> tuple[Numbers, Numbers]:
        """The tails at z = atanh ρ.

        The one away from the centre is integrated, so that a small tail keeps its digits.
        """
        is_below, scale = z < self.centre, self._scale(z - self.centre, np)
        points = z[:, None] + np.where(is_below, -scale, scale)[:, None] * _REACH
        far = scale * (np.exp(self._with_axis()._log_density(points, np)) @ _REACH_WEIGHTS)
        return np.where(is_below, far, 1 - far), np.where(is_below, 1 - far, far)

    def _scale(self, step: Numbers, xp: Any) -> Numbers:
        """About how far the density of z takes to fall, from `step` past the centre."""
        return 1 / (xp.minimum(xp.sqrt(self.df), self.df) + self.df * xp.tanh(abs(step)))

    def _log_height(self, z: Numbers, xp: Any) -> Numbers:
        """The log density of ρ, at tanh z."""
        return self._log_density(z, xp) + 2 * _log_cosh(z, xp)

    def _log_density(self, z: Numbers, xp: Any) -> Numbers:
        """The log density of z, with 2a sinh²(w / 2) = sinh² v put in the integral."""
        own, apart, nu = _log_cosh(z, xp), _log_cosh(z - self.centre, xp), self.df + 1
        a = xp.exp(own + _log_cosh(self.centre, xp) - apart)
        nodes, last = _INNER.reshape((1,) * nu.ndim + (-1,)), nu[..., None]
        v = np.sinh(nodes) / xp.sqrt(last)
        weights = np.cosh(nodes) * xp.exp((1 - 2 * last) * _log_cosh(v, xp))
        integral = (weights / xp.sqrt(2 * a[..., None] + xp.sinh(v) ** 2)).sum(-1)
        return xp.log(2 * _INNER_STEP / np.pi * self.df / xp.sqrt(nu) * integral) + own - nu * apart

    def _with_axis(self) -> "Correlation":
        return self.replace(centre=self.centre[..., None], df=self.df[..., None])


def _log_cosh(x: Numbers, xp: Any) -> Numbers:
    """log cosh x, with all its digits near 0, and without overflow far out."""
    held = xp.clip(x, -30, 30)
    return xp.log1p(2 * xp.sinh(held / 2) ** 2) + abs(x - held)
