from typing import Any, NamedTuple

import numpy as np
import pytest

import streambayes as sb


class Count(NamedTuple):
    count: Any


class Own(sb.Model):
    """Written as the manual says, with no word of time, step or seed beyond its own names."""

    step: Any = 3.0
    seed: Any = 0

    @property
    def inputs(self):
        return sb.Input("value"), sb.Input("time")

    def empty(self):
        return Count(np.zeros(()))

    def observe(self, value, time):
        return Count(self.summary.count + 1)

    def marginals(self):
        return {}

    def log_evidence(self):
        return np.nan


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (sb.BetaBernoulli(), False),
        (sb.Forgetting(sb.BetaBernoulli(), factor=0.9), False),
        (sb.Forgetting(sb.BetaBernoulli(), half_life=9), True),
        (sb.Level(), True),
        (Own(), True),
    ],
)
def test_a_model_takes_a_time_if_its_last_input_is_named_so(model, expected):
    assert model.takes_time == expected


def test_only_a_model_that_says_so_takes_the_engines_step():
    assert sb.Level().with_step(60).step == 60
    assert not Own().can("with_step")
    assert Own().with_step(60).step == 3


def test_a_seed_reaches_a_field_of_that_name_and_is_otherwise_ignored():
    assert Own().with_seed(7).seed == 7
    prior = sb.BetaBernoulli()
    assert prior.with_seed(7) is prior
