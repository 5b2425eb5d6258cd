"""A forecaster that is simple enough to check by hand, and quick to compile."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.models.core.inputs import NO_TIME, Input
from streambayes.models.core.wrapper import TIME

KEPT = 4


class Latest(NamedTuple):
    count: Any
    times: Any
    values: Any


class RandomWalk(sb.Model):
    """Forecasts the latest value, with a variance of the time since. A step is the latest gap.

    A negative value has no forecast, and a reason of the model's own.
    """

    name = "walk"
    inputs = Input("value"), TIME
    failures = ("their latest value is negative",)

    def empty(self):
        return Latest(np.zeros(()), np.full(KEPT, np.nan), np.full(KEPT, np.nan))

    def observe(self, value, time=NO_TIME):
        count, times, values = self.summary
        time = jnp.where(time == NO_TIME, count, time)
        return Latest(count + 1, jnp.append(times[1:], time), jnp.append(values[1:], value))

    def marginals(self):
        return {"level": Normal(self.summary.values[-1], 1.0)}

    def log_evidence(self):
        return jnp.nan

    def report(self):
        return self.marginals(), jnp.nan, jnp.where(self.summary.values[-1] < 0, 0, -1)

    def predictive(self, time=NO_TIME):
        _, times, values = self.summary
        time = jnp.where(time == NO_TIME, times[-1] + 1, time)
        return Normal(jnp.where(values[-1] < 0, np.nan, values[-1]), jnp.sqrt(time - times[-1]))

    def time_after(self, steps):
        before, latest = self.summary.times[-2:]
        return latest + jnp.where(steps == 0, 0, steps * (latest - before))

    def recent_values(self):
        return self.summary.times, self.summary.values


WALK = RandomWalk()
