"""Intervals and random draws for a batch of a few distributions, whose leaves are NumPy vectors.

For so few, the methods of `Univariate` spend most of their time on broadcasting, and JAX's
samplers on waking a thread for their rejection loops.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.continuous.skewed import SkewedStudent
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.normal import Normal
from streambayes.distributions.univariate import Interval, Univariate

_SAMPLERS: dict[type, Callable[[Any, np.random.Generator, tuple[int, ...]], Numbers]] = {
    Beta: lambda d, random, shape: random.beta(d.a, d.b, shape),
    Gamma: lambda d, random, shape: random.standard_gamma(d.shape, shape) / d.rate,
    Normal: lambda d, random, shape: d.loc + d.scale * random.standard_normal(shape),
    Student: lambda d, random, shape: d.loc + d.scale * random.standard_t(d.df, shape),
    SkewedStudent: lambda d, random, shape: d._from_standard(random.standard_t(d.df, shape), np),
}


def central_interval(batch: Any, level: float) -> Interval:
    """Return what `batch.interval(level)` does, for a level that is known to be a probability.

    >>> print(np.round(central_interval(Student([0.0], [1.0], [4.0]), 0.95), 4).ravel())
    [-2.7764  2.7764]
    """
    if type(batch).interval is Univariate.interval and not batch._parameter_axes:
        shape, *others = {leaf.shape for leaf in jax.tree.leaves(batch)}
        with np.errstate(all="ignore"):
            if len(shape) == 1 and shape[0] and not others and batch._proper().all():
                return [np.asarray(end, float) for end in batch._central(np.full(shape, level))]
    return batch.interval(level)


def prepare_draws(one: Univariate, key: jax.Array, count: int) -> tuple[Any, Numbers]:
    """In compiled code, return what `finish_draws` needs, and whether the distribution is proper.

    That is the distribution if NumPy can draw from it, and otherwise `count` of JAX's draws.
    """
    if type(one) not in _SAMPLERS:
        draws = one.sample(key, (count,))
        return draws, ~jnp.isnan(draws).any()
    is_proper = one._proper()
    return jax.tree.map(lambda leaf: jnp.where(is_proper, leaf, 1.0), one), is_proper


def finish_draws(prepared: Any, random: np.random.Generator, shape: tuple[int, int]) -> Numbers:
    """Return draws × distributions, from a batch of what `prepare_draws` gave."""
    if isinstance(prepared, np.ndarray):
        return prepared.T
    with np.errstate(all="ignore"):
        return _SAMPLERS[type(prepared)](prepared, random, shape)
