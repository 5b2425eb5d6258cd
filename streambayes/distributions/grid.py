"""Nodes that crowd about a peak and thin out along its tails, and sums over them.

The trapezoid rule converges exponentially on a smooth function that dies away at both ends, and
spacing the nodes by sinh makes even a power tail do so.
"""

import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.pytree import Pytree

_ORDER = 12
_DIFFERENCE = np.array([(-1) ** k * math.comb(_ORDER, k) for k in range(_ORDER + 1)]) / 2**_ORDER


class Grid(Pytree):
    """Node i is at centre + scale · sinh(first + i · step). A place is such an i, whole or not."""

    centre: Numbers
    scale: Numbers
    first: Numbers
    step: Numbers

    @classmethod
    def spanning(cls, centre: Numbers, sd: Numbers, reach: Array, nodes: int) -> Self:
        """From `reach[0]` sds below the centre to `reach[1]` above it."""
        # A near end means a cliff, which the curvature at the peak knows nothing of.
        knee = jnp.minimum(1.4, reach.min() / 3)
        below, above = jnp.arcsinh(reach / knee)
        return cls(centre, knee * sd, -below, (below + above) / (nodes - 1))

    def at(self, place: Numbers, xp: Any = jnp) -> Numbers:
        grown = xp.exp(self.first + place * self.step)
        return self.centre + self.scale * (grown - 1 / grown) / 2

    def place_of(self, x: Numbers, xp: Any = jnp) -> Numbers:
        return (xp.arcsinh((x - self.centre) / self.scale) - self.first) / self.step

    def spacing(self, place: Numbers, xp: Any = jnp) -> Numbers:
        """The derivative of `at`, which is the trapezoid rule's weight."""
        grown = xp.exp(self.first + place * self.step)
        return self.scale * self.step * (grown + 1 / grown) / 2


def beyond(terms: Array) -> Array:
    """What terms along the last axis would add past each end, were they to go on falling so.

    Infinite where they do not fall, unless they are too small to matter.
    """
    last, before = terms[..., np.array([0, -1])], terms[..., np.array([1, -2])]
    falling = last < before
    rest = jnp.where(falling, last * last / jnp.where(falling, before - last, 1.0), jnp.inf)
    return jnp.where(last <= 1e-9 * terms.sum(-1, keepdims=True), 0.0, rest)


def roughness(shares: Array) -> Array:
    """The part of a vector that alternates from node to node: what half the nodes would miss."""
    differences = np.array([np.convolve(row, _DIFFERENCE) for row in np.eye(len(shares))])
    return jnp.abs((shares[:, None] * differences).sum(0)).sum()
