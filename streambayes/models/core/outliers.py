"""Finds the values in a sample that are so far from the rest that they would set its scale."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.inference.compilation import materialise

_MEDIAN_ROWS = 15
_LARGEST_SHARE = 0.1
_MIN_DEVIATIONS = 3
_DOUBLING, _INFINITY = 1 << 20, 0x7FF << 20
"""In the high 32 bits of a float64."""


class Outliers(NamedTuple):
    """What `find_outliers` finds in a sample of variables × observations."""

    median: Array
    """Each variable's median, from a few evenly spaced observations."""
    least_deviation: Array
    """The least distance from the median, other than 0. It is infinite if all values are equal."""
    mask: Array


def find_outliers(sample: Array, start: Numbers, stop: Numbers, doublings: int) -> Outliers:
    """Find the values that lie 2^doublings times further from the median than nine in ten others.

    Only the columns from `start` to `stop` are looked at. Values that equal the median do not count
    among the others, so an indicator that is seldom set has no outliers. Nothing is sorted, since
    XLA calls a library for that, which it cannot do inside an engine's compiled loop.

    Example:
        >>> sample = jnp.array([[1.0, 3, 2, 9999, 4, 2], [0, 0, 1, 0, 0, 0]])
        >>> print(find_outliers(sample, 0, 6, doublings=3).mask.sum(1))
        [1 0]
    """
    sample, places = lax.stop_gradient(sample), np.arange(sample.shape[1])
    spaced = start + (stop - start) * (np.arange(_MEDIAN_ROWS) + 0.5) / _MEDIAN_ROWS
    few = jnp.take(sample, jnp.asarray(spaced, np.int32), axis=1, mode="clip")
    is_low = (few[:, :, None] > few[:, None, :]).sum(2) <= _MEDIAN_ROWS // 2
    median = jnp.where(is_low, few, -jnp.inf).max(1)
    inside = (places >= start) & (places < stop)
    deviations = jnp.where(inside[None], jnp.abs(sample - median[:, None]), 0.0)
    # The high half of a float's bits has its order, and is several times quicker to reduce.
    sizes = materialise((lax.bitcast_convert_type(deviations, np.int64) >> 32).astype(np.int32))
    deviating = (sizes > 0).sum(1, dtype=np.int32)
    most = jnp.where(deviating >= _MIN_DEVIATIONS, jnp.ceil(_LARGEST_SHARE * deviating), -1)

    def lower_bound(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Lower the bound on outliers to the next largest deviation, if that is one too."""
        bound, _ = carry
        largest = jnp.where(sizes < bound[:, None], sizes, 0).max(1)
        near = (sizes > largest[:, None] - doublings * _DOUBLING).sum(1, dtype=np.int32)
        return jnp.where(near <= most, largest, bound), (near <= most).any()

    first = jnp.full(len(sample), _INFINITY, np.int32), jnp.asarray(True)
    bound, _ = lax.while_loop(lambda carry: carry[1], lower_bound, first)
    least = jnp.where(sizes > 0, sizes, _INFINITY).min(1).astype(np.int64) << 32
    return Outliers(median, lax.bitcast_convert_type(least, np.float64), sizes >= bound[:, None])
