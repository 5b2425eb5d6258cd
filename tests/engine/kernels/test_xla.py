"""Models of the user's whose step calls one of XLA's libraries."""

import jax.numpy as jnp
import numpy as np
import pytest

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.pytree import Pytree, static

MATRIX = np.eye(24) + 1 / np.arange(1, 25)[:, None] / np.arange(1, 25)
STEPS = {
    "solve": lambda xp, seen, x: xp.linalg.solve(MATRIX + x * xp.eye(24), seen + x),
    "sort": lambda xp, seen, x: xp.sort(seen * -0.5 + x, axis=0),
    "product": lambda xp, seen, x: xp.tanh(MATRIX @ seen + x),
}


class Seen(Pytree):
    count: np.ndarray
    numbers: np.ndarray


class Mixer(sb.Model):
    step: str = static()

    def empty(self):
        return Seen(np.zeros(()), MATRIX)

    def observe(self, value):
        return Seen(self.summary.count + 1, STEPS[self.step](jnp, self.summary.numbers, value))

    def marginals(self):
        return {"corner": Normal(self.summary.numbers[0, 0], 1.0)}

    def log_evidence(self):
        return jnp.nan


@pytest.mark.parametrize("step", STEPS)
def test_a_step_may_use_any_of_jax(step):
    engine, expected = sb.Engine(Mixer(step), value="x", by="k"), {"a": MATRIX, "b": MATRIX}
    for keys, values in (("aba", [0.1, 0.2, 0.3]), ("b", [0.4])):
        engine.update({"k": list(keys), "x": values})
        for key, value in zip(keys, values, strict=True):
            expected[key] = STEPS[step](np, expected[key], value)
        corners = [numbers[0, 0] for numbers in expected.values()]
        assert engine.snapshot()["mean"].to_pylist() == pytest.approx(corners)
