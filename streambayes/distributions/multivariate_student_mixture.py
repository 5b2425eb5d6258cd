"""A weighted mixture of multivariate Student distributions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers, in_float64
from streambayes.distributions.joint import Joint
from streambayes.distributions.multivariate_student import MultivariateStudent
from streambayes.distributions.student_mixture import StudentMixture
from streambayes.distributions.triangular import row_norms, sweep
from streambayes.distributions.univariate import Univariate


class MultivariateStudentMixture(Joint):
    """Components run along the first axis of `weights`, `loc` and `chol`, and share one `df`.

    >>> pair = MultivariateStudentMixture([0.25, 0.75], [[0, 4], [4, 0]], [jnp.eye(2)] * 2, df=5)
    >>> print(pair.mean())
    [3. 1.]
    """

    weights: Numbers
    loc: Numbers
    chol: Numbers
    df: Numbers

    def __post_init__(self) -> None:
        self._settle(**{name: as_numbers(part) for name, part in vars(self).items()})

    @in_float64
    def mode(self) -> Array:
        """The peak that is uphill of the mean, by expectation and maximisation."""
        whitening = jax.vmap(lambda chol: sweep(chol, doubtful=False).whitening)(self.chol)

        def climb(_: int, x: Array) -> Array:
            gaps = jnp.einsum("cij,cj->ci", whitening, self.loc - x[None])
            pull = jax.nn.softmax(self._log_shares(x)) / (1 + (gaps**2).sum(1) / self.df)
            precision = jnp.einsum("c,cij,cik->jk", pull, whitening, whitening)
            step = jnp.linalg.solve(precision, jnp.einsum("c,cij,ci->j", pull, whitening, gaps))
            return jnp.add(x, step)

        return jnp.asarray(jax.lax.fori_loop(0, 200, climb, self.mean()))

    @in_float64
    def log_prob(self, x: Any) -> Array:
        return jax.nn.logsumexp(self._log_shares(x), axis=-1)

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

    def _log_shares(self, x: Any) -> Array:
        def one(weight: Array, loc: Array, chol: Array) -> Array:
            return jnp.log(weight) + self._component(loc, chol).log_prob(x)

        return jax.vmap(one, out_axes=-1)(self.weights, self.loc, self.chol)
