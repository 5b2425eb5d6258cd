"""The check of fit: silent on data from the model, and right about how far others are from it."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import signal

import streambayes as sb
from streambayes.jobs.notes import describe_misfit

SIZE = 200_000


def check(model, x, keys=4, batch=SIZE, more=(), **options):
    rows = pa.table({"k": np.arange(len(x)) % keys, "x": x, "t": np.arange(len(x)), **dict(more)})
    engine = sb.Engine(model, value="x", by="k", **options)
    engine.update(pa.Table.from_batches(rows.to_batches(batch), rows.schema))
    return engine.check_fit()


def autoregression(rho):
    """Four series, in turn."""
    noise = np.random.default_rng(0).normal(size=(SIZE // 4, 4))
    return signal.lfilter([1], [1, -rho], noise, axis=0).ravel()


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        ("poisson", lambda rng, n: rng.poisson(0.002, n)),
        ("poisson", lambda rng, n: rng.poisson(1 + np.arange(n) % 4 * 100)),
        ("poisson", lambda rng, n: np.sort(rng.poisson(9, n))),
        ("bernoulli", lambda rng, n: rng.random(n) < 0.001),
        ("normal", lambda rng, n: rng.normal(size=n)),
        ("lognormal", lambda rng, n: rng.lognormal(0, 3, n)),
        ("mean", lambda rng, n: rng.standard_cauchy(n)),
    ],
)
def test_it_is_silent_on_data_from_the_model(model, draw):
    rng = np.random.default_rng(1)
    for size in (40, 300, 300, 3000, 3000, SIZE):
        assert check(model, draw(rng, size)) is None


def test_overdispersed_counts_are_told_by_how_much():
    counts = np.random.default_rng(2).negative_binomial(1, 1 / 16, SIZE)
    found = check("poisson", counts)
    assert (found.factor, found.dependence) == (pytest.approx(4, rel=0.05), 1)
    assert str(found).endswith('times the variance that poisson allows. Use model="mean".')


def test_a_row_with_trials_is_told_to_use_clusters():
    rng = np.random.default_rng(3)
    rows = {"x": rng.binomial(100, rng.beta(5, 5, 5000)), "more": {"n": np.full(5000, 100)}}
    found = check("binomial", **rows, trials="n")
    assert found.dispersion == pytest.approx(1 + 99 / 11, rel=0.1)
    assert "`cluster`" in found.advice


@pytest.mark.parametrize("model", ["normal", "mean"])
def test_correlated_values_are_told_by_how_much(model):
    assert check(model, autoregression(0.8)).factor == pytest.approx(3, rel=0.15)


def test_a_few_hundred_correlated_values_are_enough():
    series = autoregression(0.66)[::4][: 20 * 288].reshape(20, 288)
    factors = [check("mean", each, 1).factor for each in series]
    # The sum of 16 neighbours has 4.2 times the variance of as many independent values.
    assert np.median(factors) == pytest.approx(4.2**0.5, rel=0.1)


def test_times_give_the_order():
    order = np.random.default_rng(4).permutation(20_000)
    x, more = autoregression(0.9)[::4][order], {"t": order}
    assert check("normal", x, 1, more=more) is None
    assert check("normal", x, 1, more=more, time="t").dependence > 12


def test_the_sample_is_bounded_and_does_not_depend_on_batches_or_failed_updates():
    x = autoregression(0.5)
    assert check("normal", x, batch=777) == check("normal", x)
    x, engine = x[::4], sb.Engine("normal", value="x")
    engine.update({"x": x})
    before = engine.check_fit()
    failing = pa.table({"x": [*np.sin(np.arange(SIZE) / 99), np.inf]})
    with pytest.raises(sb.BadRowError):
        engine.update(pa.Table.from_batches(failing.to_batches(5000)))
    assert engine.check_fit() == before
    engine.update({"x": x})
    assert engine.check_fit() == check("normal", np.tile(x, 2), 1) is not None
    assert sum(len(piece.slots) for piece in engine.pipeline.state.sample.pieces) <= 2**15


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("poisson", {"cluster": "t"}, "allows for dependence"),
        ("mean", {"time": "t"}, "allows for dependence"),
        ("categorical", {}, "single numbers"),
        ("logistic", {"features": "t"}, "other inputs may explain"),
    ],
)
def test_a_model_that_cannot_be_checked_does_not_pass(model, options, reason):
    engine = sb.Engine(model, value="x", **options)
    with pytest.raises(sb.UsageError, match=reason):
        engine.check_fit()
    assert describe_misfit(engine) == []


def test_too_few_events_do_not_pass(tmp_path):
    for size, keys in [(0, 1), (29, 1), (40, 40)]:
        with pytest.raises(sb.DataError, match="too few events"):
            check("poisson", np.ones(size), keys)
    engine = sb.Engine("poisson", value="x")
    engine.update({"x": [0, 90] * 50})
    engine.save(tmp_path)
    with pytest.raises(sb.DataError, match="made or loaded"):
        sb.Engine.load(tmp_path).check_fit()
    assert describe_misfit(sb.Engine.load(tmp_path)) == []


class Costly(sb.NormalInverseGamma):
    """Stands for a user's likelihood, which would take many seconds to compile."""

    has_costly_predictive = True


def test_a_model_that_is_slow_to_predict_gets_the_test_of_neighbours_and_says_so():
    assert check(Costly(), autoregression(0.8)).factor == pytest.approx(3, rel=0.15)
    with pytest.warns(sb.StreambayesWarning, match="This is not a pass"):
        assert check(Costly(), autoregression(0)) is None
