"""Weighted mixtures of Student distributions, of one number or of a vector."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.host.roots import find_roots, invert_tails
from streambayes.distributions.joint import Joint
from streambayes.distributions.linalg import factorise, row_norms
from streambayes.distributions.mixtures.mixture import interval_leaving, sample_mixture, sum_tails
from streambayes.distributions.multivariate.student import MultivariateStudent
from streambayes.distributions.univariate import Interval, Univariate
from streambayes.precision import as_float64

NORMAL_DF = 1e17
"""Degrees of freedom at which a Student is a normal to the last digit."""

_NEGLIGIBLE = 1e-13
"""A component with less weight is left out of tail probabilities, where most of the cost is."""


class StudentMixture(Univariate):
    """A mixture of Students, which run along the last axis, with `weights` that sum to 1.

    >>> print(StudentMixture([0.5, 0.5], loc=[-1, 3], scale=1, df=5).quantile(0.5).round(9))
    1.0
    """

    weights: Numbers
    loc: Numbers
    scale: Numbers
    df: Numbers

    _parameter_axes: ClassVar[int] = 1

    @in_float64
    def mean(self) -> Array:
        """Return the average location, which like a Student's is known before the spread is."""
        return jnp.asarray(self._mean())

    @in_float64
    def memberships(self, x: Any) -> Array:
        """Return the probability that each component is the one that gave x, along a last axis."""
        shape = np.broadcast_shapes(self.batch_shape, np.shape(x := as_float64(x)))
        batch = self._broadcast(shape, jnp)
        return jax.nn.softmax(batch._weighted_log_probs(jnp.broadcast_to(x, shape)))

    def _proper(self) -> Numbers:
        return (self._components()._proper() & (self.weights >= 0)).all(-1)

    def _mean(self) -> Numbers:
        # Measured from one component, so that equal locations give exactly that location.
        return self.loc[..., 0] + (self.weights * (self.loc - self.loc[..., :1])).sum(-1)

    def _sd(self) -> Numbers:
        squares = self._components()._sd() ** 2 + (self.loc - self._mean()[..., None]) ** 2
        return jnp.sqrt((self.weights * squares).sum(-1))

    def _mode(self) -> Numbers:
        """The peak that is uphill of the mean, by expectation–maximisation."""

        def em_step(_: int, x: Array) -> Array:
            gap = self.loc - x[..., None]
            pull = (self.df + 1) / (self.df * self.scale**2 + gap**2)
            pull *= jax.nn.softmax(self._weighted_log_probs(x))
            return jnp.add(x, (pull * gap).sum(-1) / pull.sum(-1))

        return jax.lax.fori_loop(0, 200, em_step, self._mean())

    def _log_prob(self, x: Array) -> Numbers:
        return jax.nn.logsumexp(self._weighted_log_probs(x), axis=-1)

    def _sample(self, key: Array) -> Numbers:
        return sample_mixture(key, self.weights, self._components())

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        return sum_tails(*self._significant_components(), x)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        rows, weights, components = self._significant_components()
        centre = self._mean()
        unit = np.exp(np.bincount(rows, weights * np.log(components.scale)))
        inside = (below > 0) & (above > 0)
        below_, above_ = np.where(inside, below, 0.5), np.where(inside, above, 0.5)
        start = Student(0, 1, self.df[:, 0])._quantile(below_, above_)

        # The search is over asinh of the standardised point, since the tails may be very heavy.
        def tails(y: Numbers, asked: Numbers) -> tuple[Numbers, Numbers]:
            places = np.full(len(unit), -1)
            places[asked] = np.arange(len(asked))
            some = np.flatnonzero(places[rows] >= 0)
            x = centre[asked] + unit[asked] * np.sinh(y)
            return sum_tails(places[rows[some]], weights[some], components._rows(some), x)

        found = np.sinh(invert_tails(tails, below_, above_, np.arcsinh(start), np.ones_like(unit)))
        return np.where(inside, centre + unit * found, np.copysign(np.inf, below - above))

    def _shortest(self, level: Numbers) -> Interval:
        def ends(logit: Numbers, rows: Numbers) -> Interval:
            return interval_leaving(self._rows(rows), 1 - level[rows], scipy.special.expit(logit))

        def imbalance(logit: Numbers, rows: Numbers) -> Numbers:
            lower, upper = map(self._rows(rows)._host_density, ends(logit, rows))
            return np.log(lower / upper)

        logit = find_roots(imbalance, np.zeros_like(level), np.ones_like(level), 1e-8)
        return ends(logit, np.arange(len(level)))

    def _components(self) -> Student:
        return Student(self.loc, self.scale, self.df)

    def _weighted_log_probs(self, x: Array) -> Array:
        return jnp.add(jnp.log(self.weights), self._components()._log_prob(x[..., None]))

    def _significant_components(self) -> tuple[Numbers, Numbers, Student]:
        """The components that have weight, in one list, with the row that each belongs to."""
        kept = np.nonzero(self.weights > _NEGLIGIBLE)
        return kept[0], self.weights[kept], self._components()._rows(kept)

    def _host_density(self, x: Numbers) -> Numbers:
        df, z = self.df, (x[:, None] - self.loc) / self.scale
        log_beta = scipy.special.betaln(df / 2, 0.5)
        log_each = -(df + 1) / 2 * np.log1p(z * z / df) - np.log(df) / 2 - log_beta
        return (self.weights * np.exp(log_each) / self.scale).sum(-1)


class MultivariateStudentMixture(Joint):
    """A mixture of multivariate Students that share one `df`.

    The components run along the first axis of `weights`, `loc` and `chol`.

    >>> pair = MultivariateStudentMixture([0.25, 0.75], [[0, 4], [4, 0]], [jnp.eye(2)] * 2, df=5)
    >>> print(pair.mean())
    [3. 1.]
    """

    weights: Numbers
    loc: Numbers
    chol: Numbers
    df: Numbers

    def __post_init__(self) -> None:
        self._set_fields(**self._convert_fields())

    @in_float64
    def mode(self) -> Array:
        """Return the peak that is uphill of the mean, by expectation–maximisation."""
        whitening = jax.vmap(lambda chol: factorise(chol, doubtful=False).whitening)(self.chol)

        def em_step(_: int, x: Array) -> Array:
            gaps = jnp.einsum("cij,cj->ci", whitening, self.loc - x[None])
            pull = jax.nn.softmax(self._weighted_log_probs(x)) / (1 + (gaps**2).sum(1) / self.df)
            precision = jnp.einsum("c,cij,cik->jk", pull, whitening, whitening)
            step = jnp.linalg.solve(precision, jnp.einsum("c,cij,ci->j", pull, whitening, gaps))
            return jnp.add(x, step)

        return jnp.asarray(jax.lax.fori_loop(0, 200, em_step, self.mean()))

    @in_float64
    def log_prob(self, x: Any) -> Array:
        return jax.nn.logsumexp(self._weighted_log_probs(x), axis=-1)

    @in_float64
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        choosing, drawing = jax.random.split(key)
        which = jax.random.categorical(choosing, jnp.log(self.weights), shape=shape)
        size = self.loc.shape[1]
        steps = self._component(jnp.zeros(size), jnp.eye(size)).sample(drawing, shape)
        return jnp.add(self.loc[which], (self.chol[which] @ steps[..., None])[..., 0])

    @in_float64
    def _blocks(self) -> tuple[Univariate, ...]:
        weights, df = self.weights[..., None, :], self.df[..., None, None]
        return (StudentMixture(weights, self.loc.mT, row_norms(self.chol).mT, df),)

    def _component(self, loc: Array, chol: Array) -> MultivariateStudent:
        return MultivariateStudent._unchecked(loc=loc, chol=chol, df=self.df)

    def _weighted_log_probs(self, x: Any) -> Array:
        def one(weight: Array, loc: Array, chol: Array) -> Array:
            return jnp.log(weight) + self._component(loc, chol).log_prob(x)

        return jax.vmap(one, out_axes=-1)(self.weights, self.loc, self.chol)
