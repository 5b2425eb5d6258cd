"""A replay's memory, its response to a signal, and its measures that are not numbers."""

import threading

import numpy as np
import pytest
from scipy import special, stats

import streambayes as sb
from streambayes.engine.kernels import history
from streambayes.engine.kernels.prequential import PrequentialKernel


@pytest.mark.parametrize(
    "prior", [sb.GammaShapeRate(), sb.BetaFractions(), sb.VonMises()], ids=lambda each: each.name
)
@pytest.mark.parametrize("candidates", [1, 3, 256])
def test_few_integrated_predictives_are_in_memory_at_once(prior, candidates):
    priors = [sb.Forgetting(prior, half_life=1 + each) for each in range(candidates)]
    assert PrequentialKernel(priors, in_full=True).block_size(10**6) * candidates <= max(
        64, candidates
    )


@pytest.mark.parametrize("is_replay", [True, False])
def test_a_costly_predictive_compiles_off_the_thread_that_handles_signals(is_replay, monkeypatch):
    def compiling(*_):
        raise InterruptedError(threading.current_thread().name)

    monkeypatch.setattr(history, "predict_steps", compiling)
    replay, engine = sb.Replay("gamma", value="x"), sb.ScoringEngine("gamma", value="x")
    with pytest.raises(InterruptedError, match="streambayes-score"):
        (replay.run if is_replay else engine.update)({"x": [1.0, 2.0, 3.0]})


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_gamma_is_scored_as_by_quadrature_over_its_shape():
    values, tables = np.random.default_rng(0).gamma(3, size=41), []
    sb.Replay("gamma", value="x").run({"x": values}, scores=tables.append)
    last, past, n = tables[-1].to_pylist()[-1], values[:-1], 40
    shapes = np.linspace(0.3, 15, 3000)
    logs = special.gammaln(n * shapes) - n * special.gammaln(shapes) - np.log(shapes)
    weights = special.softmax(logs + shapes * np.log(past / past.sum()).sum())
    given = stats.betaprime(shapes, n * shapes, scale=past.sum())
    below = [weights @ given.cdf(last[end]) for end in ("lower", "upper")]
    assert below == pytest.approx([0.025, 0.975], abs=1e-4)
    assert last["log_score"] == pytest.approx(np.log(weights @ given.pdf(values[-1])), abs=1e-4)


def test_an_interval_too_wide_for_a_float_leaves_a_null_with_a_reason():
    log = {"k": ["a"] * 4 + ["b"] * 4, "x": [1, 1e30, 5, 7, 1, 2, 3, 4]}
    replay = sb.Replay("lognormal", value="x", by="k").run(log)
    (row,), keys = replay.leaderboard().to_pylist(), replay.by_key().to_pylist()
    assert row["interval_score"] is None
    assert "no interval_score" in row["reason"]
    assert "no interval_score" in replay.report()
    assert [each["reason"] for each in keys] == [row["reason"], None]
    assert keys[1]["interval_score"] > 0
    bounded = sb.Replay("lognormal", value="x", by="k", prior={"mean": 0, "variance": 1, "df": 5})
    assert bounded.run(log).leaderboard()["reason"].to_pylist() == [None]


def test_an_impossible_outcome_ranks_last_with_a_reason():
    replay = sb.Replay("normal", value="x", noise_sd=[1e-100, 1e100])
    best, worst = replay.run({"x": [0, 1e100]}).leaderboard().to_pylist()
    assert best["log_score"] == pytest.approx(stats.norm.logpdf(1e100, 0, 2**0.5 * 1e100))
    assert (best["reason"], worst["log_score"], worst["gap"]) == (None, None, None)
    assert "probability of 0" in worst["reason"]
    assert worst["reason"] in replay.report()
