"""A copy, by pickle or by `deepcopy`, must answer every later call as its original does."""

import copy
import pickle
from collections import namedtuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.server.transport.http.responses import HttpError
from tests.experiments.helpers import events, make_experiments

pytestmark = pytest.mark.usefixtures("quick_compiling")


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def rows(start, stop, keys="abcde"):
    """Simulated events, one in each unit of time. A few are far out, and `id` repeats."""
    t = np.arange(start, stop)
    x = np.random.default_rng(start).normal(size=len(t)) + 30 * (t % 97 == 96)
    return {"k": [keys[i % len(keys)] for i in t], "t": t, "x": x, "id": t % 250}


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"id": "id"},
        {"pool": True},
        {"time": "t", "expire": 20},
        {"time": "t", "expire": 20, "live": True},
        {"time": "t", "window": 100, "lateness": 10},
    ],
    ids=",".join,
)
def test_a_copy_of_an_engine_goes_on_as_the_original_does(arguments):
    engine = sb.Engine("normal", value="x", by="k", **arguments)
    engine.update(rows(0, 100))
    engine.update(rows(100, 200, keys="cde"))
    if "lateness" in arguments:
        assert len(engine.closed_windows())
    engine.snapshot(changed=True)
    engine.update(rows(200, 203, keys="d"))
    twin = round_trip(engine)

    assert twin.snapshot(changed=True) == engine.snapshot(changed=True)
    for each in (engine, twin):
        each.update(rows(203, 300, keys="aef"))
        each.update(rows(0, 5), skip_bad=True)
    assert twin.snapshot() == engine.snapshot()
    assert (twin.counts, twin.expired) == (engine.counts, engine.expired)
    assert twin.clock.now == engine.clock.now


@pytest.mark.parametrize("make_copy", [copy.copy, copy.deepcopy])
def test_a_copy_is_independent_and_remembers_the_sample_that_checks_the_fit(make_copy):
    engine = sb.Engine("poisson", value="x")
    engine.update({"x": [0, 1, 40, 0, 90, 2, 0] * 20})
    twin, before = make_copy(engine), engine.snapshot()
    assert twin.check_fit() == engine.check_fit() is not None
    twin.update({"x": [3]})
    assert engine.snapshot() == before != twin.snapshot()


def test_copies_of_an_empty_engine_merge_but_copies_that_share_events_do_not():
    total, whole = (sb.Engine("normal", value="x", by="k") for _ in range(2))
    parts = [round_trip(total), round_trip(total)]
    for part, data in zip(parts, (rows(0, 50), rows(50, 90)), strict=True):
        part.update(data)
        whole.update(data)
        total.merge(round_trip(part))
    assert total.counts == whole.counts
    np.testing.assert_allclose(total.snapshot()["mean"], whole.snapshot()["mean"], rtol=1e-12)
    with pytest.raises(sb.UsageError, match="count twice"):
        total.merge(round_trip(parts[0]))


def test_a_scoring_engine_keeps_its_alerts_and_the_scores_that_wait():
    engine = sb.ScoringEngine("normal", value="x", by="k", alert=0.01, level=0.5)
    engine.update(rows(0, 200))
    twin = round_trip(engine)
    for each in (engine, twin):
        each.update(rows(200, 400))
    scores = engine.scores()
    assert {97, 194, 291, 388} <= set(scores["row"].to_pylist())
    assert twin.scores() == scores
    assert twin.incidents() == engine.incidents()


def test_levels_that_the_first_data_declared_are_kept():
    engine = sb.Engine("regression", value="x", features="k")
    engine.update(pd.DataFrame(rows(0, 20)).astype({"k": "category"}))
    assert round_trip(engine).freeze().stored().tables == engine.freeze().stored().tables


def test_a_model_and_a_subclass_from_a_notebook_travel_by_cloudpickle():
    Totals = namedtuple("Totals", "count total")

    class Offset(sb.Model):
        spread: float = 1.0

        def empty(self):
            return Totals(np.zeros(()), np.zeros(()))

        def observe(self, value):
            return Totals(self.summary.count + 1, self.summary.total + value)

        def marginals(self):
            count, total = self.summary
            return {"mean": Normal(total / count, self.spread * count**-0.5)}

        def log_evidence(self):
            return np.nan

    class Labelled(sb.Engine):
        def __init__(self, label):
            super().__init__(Offset(spread=2.0), value="x")
            self.label = label

    engine = Labelled("mine")
    engine.update({"x": [1, 2, 6]})
    pickled = cloudpickle.dumps(engine)
    Offset.__qualname__ = "Offset"  # As it is in another process, which rebuilds the class.
    twin = pickle.loads(pickled)
    twin.update({"x": [7]})
    assert (type(twin), twin.label) == (Labelled, "mine")
    assert twin.snapshot().select(["mean", "sd"]).to_pylist() == [{"mean": 4.0, "sd": 1.0}]


@pytest.mark.parametrize(
    "options",
    [{"unit": "user", "time": "t", "every": 300, "by": "country"}, {"unit": "user", "live": True}],
    ids=",".join,
)
def test_a_copy_of_experiments_goes_on_as_the_original_does(options):
    ab = round_trip(make_experiments(**options))
    ab.update(events(0, 900, users=150))
    ab.snapshot(changed=True)
    twin = round_trip(ab)
    assert twin.snapshot(changed=True) == ab.snapshot(changed=True)
    for each in (ab, twin):
        each.update(events(1, 900, users=300))
    assert twin.snapshot() == ab.snapshot()
    assert twin.history() == ab.history()


def test_a_copy_of_experiments_still_finds_a_misspelt_metric():
    exposures = {"user": [1, 2], "arm": ["old", "new"]}
    how = {"variant": "arm", "control": "old", "unit": "user", "exposures": exposures}
    twin = round_trip(sb.Experiments(metric=["sales", "vists"], **how))
    twin.update({"user": [1], "sales": [3], "visits": [1]})
    with pytest.raises(sb.UsageError, match="vists"):
        twin.snapshot()


def test_a_replay_is_copied_before_it_runs_and_after():
    replay = round_trip(sb.Replay(["normal", "lognormal"], value="x", by="k", alert=0.01))
    replay.run(rows(0, 300), scores=lambda table: None)
    twin = round_trip(replay)
    assert replay.leaderboard()["failure"].null_count == 1
    assert len(replay.incidents())
    for method in ("leaderboard", "by_key", "incidents", "config", "report"):
        assert getattr(twin, method)() == getattr(replay, method)()
    with pytest.raises(sb.UsageError, match="runs once"):
        twin.run(rows(0, 10))


def test_states_and_distributions_keep_float64_where_64_bit_mode_is_off():
    third = jnp.asarray(1 / 3)
    state = sb.Forgetting(sb.GammaPoisson(), half_life=2.0)
    state = jax.tree.map(lambda leaf: leaf + third, state)
    pickled = pickle.dumps([state, Normal(0, 1).replace(loc=third), third])
    with jax.enable_x64(False):
        twin, normal, bare = pickle.loads(pickled)
    assert float(bare) != 1 / 3, "JAX no longer rounds its own arrays, so __getstate__ can go."
    assert normal.loc == 1 / 3
    assert list(map(float, jax.tree.leaves(twin))) == list(map(float, jax.tree.leaves(state)))


def test_an_error_keeps_its_class_message_and_attributes():
    errors = [HttpError(404, "No such key.")]
    for data in ({"x": ["one"]}, {"y": [1]}):
        with pytest.raises(sb.StreambayesError) as caught:
            sb.Engine("normal", value="x").update(data)
        errors.append(caught.value)
    with pytest.raises(sb.UsageError) as caught:
        sb.Engine("normal", value="x", halflife=3)
    for error in (*errors, caught.value):
        twin = round_trip(error)
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))
