"""A stored state under another prior, half-life, expiry or spelling."""

import jax
import numpy as np
import pytest

import streambayes as sb
from streambayes.models.catalogue import CATALOGUE
from tests.stored.cases import ARGUMENTS, ROWS

COIN = {"model": "bernoulli", "value": "x", "by": "k"}


def changed(engine, **arguments):
    other = sb.Engine(**arguments)
    other.resume(engine.freeze().stored())
    return other


def fed(rows, **arguments):
    engine = sb.Engine(**arguments)
    engine.update(rows)
    return engine


@pytest.mark.parametrize(
    ("arguments", "prior"),
    [
        ({"model": "bernoulli", "value": "c > 1"}, {"a": 2, "b": 9}),
        ({"model": "normal", "value": "x"}, {"mean": 3, "kappa": 2, "variance": 1, "df": 4}),
        ({"model": "categorical", "value": "c"}, {"concentration": 5}),
        pytest.param(
            {"model": "poisson", "value": "c", "cluster": "z", "half_life": 4},
            {"shape": 3, "rate": 1},
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            {"model": "normal", "value": "x"},
            {"mean": 0, "sd": 1, "variance": 0.1},
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_new_prior_gives_what_a_fresh_run_gives(arguments, prior):
    first, rest = ({n: v[part] for n, v in ROWS.items()} for part in (slice(5), slice(5, None)))
    engine = changed(fed(first, **arguments), **arguments, prior=prior)
    engine.update(rest)
    fresh = fed(ROWS, **arguments, prior=prior)
    assert engine.snapshot().equals(fresh.snapshot())
    assert not engine.snapshot().equals(fed(ROWS, **arguments).snapshot())


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_summary_that_is_declared_free_of_the_prior_reads_none_of_it(name):
    prior = sb.Engine(name, **{"value": "x", **ARGUMENTS.get(name, {})}).prior
    if prior.summary_depends_on_prior:
        return
    leaves = {n: v for n, v in vars(prior).items() if n in prior.__dataclass_fields__}
    free = [n for n, v in leaves.items() if isinstance(v, float | np.ndarray | np.floating)]
    spoilt = prior.replace(**{n: np.nan * leaves[n] for n in free if not n.startswith("known_")})
    event = [np.full(part.shape, 0.0 if part.labels is not None else 0.5) for part in prior.inputs]
    with jax.enable_x64():
        ours, theirs = (str(jax.make_jaxpr(each.observe)(*event)) for each in (prior, spoilt))
    assert ours == theirs


@pytest.mark.parametrize(
    ("arguments", "change"),
    [
        ({"model": "logistic", "features": "z"}, {"prior": {"sd": 3}}),
        ({"model": "changepoint"}, {"prior": {"hazard": 0.1}}),
        ({"model": "level", "noise_sd": 1}, {"prior": {"mean": 0, "sd": 1}}),
        ({"model": "quantiles"}, {"prior": {"bins": 16}}),
        ({"model": "weibull", "known": {"shape": 2}}, {"known": {"shape": 3}}),
        ({"model": "regression", "features": "z"}, {"intercept": False}),
        ({"model": "categorical", "categories": ["a", "b"]}, {"categories": ["b", "a"]}),
    ],
)
def test_what_shapes_the_summary_cannot_change(arguments, change):
    with pytest.raises(sb.UsageError, match="for the prior"):
        changed(sb.Engine(value="x", **arguments), value="x", **arguments | change)


@pytest.mark.parametrize(("old", "new"), [(4, 16), (None, 4), (4, None)])
def test_a_half_life_applies_from_now_on(old, new):
    times, keys = np.array([0, 1, 2, 3, 6, 7, 8, 9.0]), np.array(list("aaabbbab"))
    rows = {"k": keys, "x": np.ones(8), "t": times}
    engine = fed({n: v[:5] for n, v in rows.items()}, **COIN, time="t", half_life=old)
    engine = changed(engine, **COIN, time="t", half_life=new)
    engine.update({n: v[5:] for n, v in rows.items()})
    halvings = np.maximum(6 - times, 0) / (old or np.inf) + (9 - np.maximum(times, 6)) / (
        new or np.inf
    )
    weights = np.array([(0.5**halvings)[keys == key].sum() for key in "ab"])
    np.testing.assert_allclose(engine.snapshot()["mean"], (1 + weights) / (2 + weights), 1e-12)


def test_a_half_life_in_events_and_over_open_categories_changes_too():
    how = {"model": "categorical", "value": "x"}
    engine = changed(fed({"x": ["a", "b"]}, **how, half_life=1), **how, half_life=2)
    engine.update({"x": ["c", "c"]})
    weights = 1 + np.array([0.25, 0.5, 1 + 0.5**0.5])
    np.testing.assert_allclose(engine.snapshot()["mean"], weights / weights.sum())


@pytest.mark.exhaustive
def test_the_blocks_of_a_mean_follow_a_shorter_half_life():
    rng, how = np.random.default_rng(0), {"value": "x", "time": "t"}
    rows = {"x": rng.normal(size=800).repeat(10), "t": np.arange(8000.0)}
    engine = changed(fed({n: v[:4000] for n, v in rows.items()}, **how), **how, half_life=200)
    engine.update({n: v[4000:] for n, v in rows.items()})
    ours, fresh = engine.snapshot(), fed(rows, **how, half_life=200).snapshot()
    np.testing.assert_allclose(ours["mean"], fresh["mean"], atol=1e-5)
    np.testing.assert_allclose(ours["sd"], fresh["sd"], 0.02)


@pytest.mark.parametrize(
    ("old", "new", "left"), [(10, 99, "bc"), (99, 10, "c"), (None, 10, "abc"), (10, None, "bc")]
)
def test_an_expiry_applies_from_now_on(old, new, left):
    rows = {"k": list("abc"), "x": [1, 1, 1], "t": [0, 15, 20]}
    engine = changed(fed(rows, **COIN, time="t", expire=old), **COIN, time="t", expire=new)
    engine.update({"k": ["c"], "x": [1], "t": [28]})
    assert "".join(engine.snapshot()["k"].to_pylist()) == left


def test_every_expression_may_be_respelled():
    old = {"value": "x+1", "features": "z*2", "by": "c>1", "where": "y!=2", "time": "c::int"}
    new = {
        "value": '("X" + 1)',
        "features": "Z * 2",
        "by": "(c > 1)",
        "where": "y <> 2",
        "time": "CAST(c AS INT)",
    }
    engine = changed(fed(ROWS, model="regression", **old), model="regression", **new)
    engine.update(ROWS)
    assert engine.counts.used == 18
    assert len(engine.snapshot()) == 6


@pytest.mark.parametrize("new", ["k = 'A'", "k = 'a '", "not k = 'a'", "j = 'a'", "k = a"])
def test_another_meaning_is_no_respelling(new):
    with pytest.raises(sb.UsageError, match="for `where`"):
        changed(sb.Engine(**COIN, where="k = 'a'"), **COIN, where=new)


def test_metrics_may_be_respelled_but_a_ratio_is_no_quotient():
    how = {"variant": "arm", "control": "a", "unit": "u"}
    old = sb.Experiments(**how, metric=["x/y", "x>1:any"], cap="x/y=5", where="y>0")
    old.update({"arm": ["a", "b"], "u": [1, 2], "x": [1, 2], "y": [1, 1]})
    stored = old.freeze().stored()
    new = sb.Experiments(**how, metric=["X / y", "(x > 1):any"], cap="X / y=5", where="Y > 0")
    new.resume(stored)
    assert new.snapshot()["mean"].equals(old.snapshot()["mean"])
    with pytest.raises(sb.UsageError, match=r"for `(metric|cap)`"):
        sb.Experiments(**how, metric=["(x/y)", "x>1:any"], cap="(x/y)=5", where="y>0").resume(
            stored
        )


def test_states_with_different_priors_still_do_not_merge():
    with pytest.raises(sb.UsageError, match="for the prior"):
        sb.Engine(**COIN).merge(sb.Engine(**COIN, prior={"a": 2}))
