"""Every named model, through the engine, against its own pure functions."""

import jax
import numpy as np
import pytest

import streambayes as sb
from streambayes.models.catalogue import entries

_RANDOM = np.random.default_rng(0)
_SHARE = _RANDOM.uniform(0.1, 0.9, 9)
ROWS = {"x": _SHARE, "y": 1 - _SHARE, "z": _RANDOM.normal(size=9), "c": np.arange(9.0) % 4}
ARGUMENTS = {
    "bernoulli": {"value": "c > 1"},
    "binomial": {"value": "c", "trials": "5"},
    "categorical": {"value": "c"},
    "drifting-regression": {"features": "z"},
    "geometric": {"value": "c"},
    "logistic": {"value": "c > 1", "features": "z"},
    "multinomial": {"value": "c, 5 - c"},
    "multivariate-normal": {"value": "x,z"},
    "negative-binomial": {"value": "c", "known": {"successes": 2}},
    "pareto": {"known": {"minimum": 0.1}},
    "poisson": {"value": "c"},
    "poisson-regression": {"value": "c", "features": "z"},
    "regression": {"features": "z"},
    "weibull": {"known": {"shape": 2}},
}


# These compile for half a minute each, and run through the engine as any family does.
INTEGRATED = ("beta", "dirichlet", "gamma", "von-mises")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in entries() if name not in INTEGRATED])
def test_a_named_model_reports_and_predicts(name, quick_compiling):
    engine = sb.Engine(name, **{"value": "x", **ARGUMENTS.get(name, {})})
    engine.update(ROWS)
    snapshot, state = engine.snapshot().to_pydict(), engine.state()
    means = jax.jit(lambda state: [m.mean() for m in state.marginals().values()])(state)
    np.testing.assert_allclose(np.array(snapshot["mean"], float), np.hstack(means), rtol=1e-9)
    assert set(snapshot["n"]) == {9}
    assert snapshot["lower"][0] < snapshot["mean"][0] < snapshot["upper"][0]
    predicted = engine.predict({column: values[:1] for column, values in ROWS.items()})
    assert predicted["lower"][0].as_py() < predicted["upper"][0].as_py()
