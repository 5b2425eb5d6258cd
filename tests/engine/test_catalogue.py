"""Every named model, through the engine, against its own pure functions."""

import jax
import numpy as np
import pytest

import streambayes as sb
from streambayes.models.catalogue import CATALOGUE
from tests.stored.cases import ARGUMENTS, INTEGRATED, ROWS, assert_opens_as_recorded


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in INTEGRATED])
def test_a_named_model_reports_and_predicts(name, quick_compiling):
    engine = sb.Engine(name, **{"value": "x", **ARGUMENTS.get(name, {})})
    engine.update(ROWS)
    snapshot, state = engine.snapshot().to_pydict(), engine.state()
    means = jax.jit(lambda state: [m.mean() for m in state.marginals().values()])(state)
    np.testing.assert_allclose(np.array(snapshot["mean"], float), np.hstack(means), rtol=1e-9)
    assert set(snapshot["n"]) == {9}
    assert snapshot["lower"][0] < snapshot["mean"][0] < snapshot["upper"][0]
    assert_opens_as_recorded(name)
    predicted = engine.predict({column: values[:1] for column, values in ROWS.items()})
    assert predicted["lower"][0].as_py() < predicted["upper"][0].as_py()
