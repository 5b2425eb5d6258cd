"""The stretch of time in which events were watched for, by which a count of them is divided."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.pytree import Pytree


class Exposure(Pytree):
    """When a key's events would have been seen. An engine knows that from the times of all keys."""

    start: Numbers
    stop: Numbers = np.inf
    """The end of a window. Until then, the exposure ends at the state's own time."""
    tick: Numbers = 0.0
    """Unless this is 0, times are rounded down to `origin` plus a whole number of ticks."""
    origin: Numbers = 0.0
    """The time of the stream's first event."""
    idle: Numbers = np.inf
    """A key is forgotten after a silence this long, so no more is known of the time before it."""

    def round_up(self, time: Numbers) -> Array:
        """Return the earliest time from this one on that an event can have."""
        ticks = jnp.ceil((time - self.origin) / or_one(self.tick))
        return jnp.where(self.tick > 0, self.origin + ticks * self.tick, time)

    def end(self, time: Numbers) -> Array:
        """Return when the exposure of a state at this time ends: with its tick, or its window."""
        ticks = jnp.floor((time - self.origin) / or_one(self.tick)) + 1
        return jnp.minimum(
            jnp.where(self.tick > 0, self.origin + ticks * self.tick, time), self.stop
        )
