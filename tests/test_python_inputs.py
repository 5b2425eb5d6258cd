"""What NumPy and pandas hand over means what it does there."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb

MASKED = np.ma.array([4.0, 999.0, 7.0, 5.0], mask=[False, True, False, False])
HOLED = MASKED.filled(np.nan)
WALK = {"transition": 1, "drift_cov": 1, "observation": 1, "noise_cov": 2}


def in_an_engine(values):
    engine = sb.Engine("normal", value="x")
    engine.update({"x": values})
    return engine.state().summary


def in_experiments(values):
    ab = sb.Experiments(variant="v", control="a", metric="x", row_per_unit=True, missing="skip")
    ab.update({"v": list("aabb"), "x": values})
    return ab.snapshot()["mean"].to_pylist()


def in_two_columns(values):
    return (np.ma if np.ma.isMaskedArray(values) else np).stack([values, values], 1)


WAYS_IN = {
    "filter": lambda x: sb.Kalman(**WALK).filter(x).states.mean(),
    "smooth": lambda x: sb.Kalman(**WALK).smooth([x[i : i + 1] for i in range(4)]).states.mean(),
    "update": lambda x: sb.update(sb.NormalInverseGamma(), x).summary,
    "exposure": lambda x: sb.update(sb.GammaPoisson(), [1, 2, 3, 4], exposure=x).summary,
    "scan": lambda x: sb.scan_streams(sb.NormalInverseGamma(), in_two_columns(x)).summary,
    "log_prob": lambda x: sb.update(sb.NormalInverseGamma(), [4, 5, 7]).predictive().log_prob(x),
    "engine": in_an_engine,
    "cells": lambda x: in_an_engine(list(x)),
    "experiments": in_experiments,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_masked_value_is_missing(way):
    found, expected = (jax.tree.leaves(WAYS_IN[way](x)) for x in (MASKED, HOLED))
    np.testing.assert_equal(list(map(np.asarray, found)), list(map(np.asarray, expected)))


def test_masked_draws_are_left_out_of_a_region():
    draws = stats.norm.ppf(np.linspace(0.001, 0.999, 2000))
    masked = np.ma.masked_equal(np.append(draws, [50.0] * 500), 50)
    np.testing.assert_equal(repr(sb.hpd_region(masked)), repr(sb.hpd_region(draws)))


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_column_of_mixed_types_is_read_cell_by_cell(kind):
    columns = {"k": [7, "7", 7.0, None], "x": [1, "2", pd.NA, 6], "note": [1, "a", {}, 2**70]}
    engine = sb.Engine("normal", value="x", by="k")
    engine.update(kind(columns))
    means = [row for row in engine.snapshot().to_pylist() if row["parameter"] == "mean"]
    assert {row["k"]: row["n"] for row in means} == {"7": 2, None: 1}
    with pytest.raises(sb.BadRowError, match="'many'"):
        engine.update(kind({"k": [1, 1], "x": [1, "many"]}))


def test_a_named_index_stays_a_column_beside_a_mixed_one():
    frame = pd.DataFrame({"x": [1.0, 2.0], 0: [1, "a"]}, pd.Index(["a", "b"], name="k"))
    (engine := sb.Engine("normal", value="x", by="k")).update(frame)
    assert engine.states()[0]["k"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        ({"x": 1.0}, sb.UsageError, r"For one row, write \{'x': \[1.0\]\}"),
        ({"x": np.float64(1)}, sb.UsageError, "a value for each row"),
        ({"x": [1, 2], "k": "ab"}, sb.UsageError, "'k' is 'ab'"),
        ({"x": [1, 2], "k": ["a"]}, sb.UsageError, "'x' has 2, 'k' has 1"),
        (pd.Series([1.0]), TypeError, "Expected a table, not Series"),
        (pa.array([1.0]), TypeError, "Expected a table"),
    ],
)
def test_what_is_not_a_table_is_named(data, kind, message):
    with pytest.raises(kind, match=message):
        sb.Engine("normal", value="x").update(data)


def seasons():
    """The effects of the months are on no line, and December is the baseline."""
    random = np.random.default_rng(1)
    month = random.choice([12, 1, 2], 60)
    sales = np.select([month == 1, month == 2], [5.0, -3.0]) + random.normal(size=60)
    return pd.DataFrame({"month": pd.Categorical(month, [12, 1, 2]), "sales": sales})


def test_a_replay_takes_a_categorical_for_indicators():
    arguments = {"value": "sales", "features": "month", "log_score_only": True}
    replay = sb.Replay("regression", **arguments).run(seasons())
    assert replay.backtest.candidates[0].arguments["levels"] == {"month": ["12", "1", "2"]}


@pytest.mark.parametrize("kind", [sb.Engine, partial(sb.ScoringEngine, alert=1e-12)])
@pytest.mark.parametrize("form", [pd.DataFrame, dict, pa.table])
def test_a_categorical_of_numbers_gives_an_indicator_for_each_of_its_levels(tmp_path, kind, form):
    frame, engine = seasons(), kind("regression", value="sales", features="month")
    with pytest.raises(sb.UsageError, match="no column 'sales'"):
        engine.update({"month": pd.Categorical([5, 6])})
    engine.update(form(frame[:30]))
    engine.update(frame[30:].astype({"month": int}))
    engine.save(tmp_path)
    means = frame.groupby("month")["sales"].mean()
    effects = {f"month[{month}]": means[month] - means[12] for month in (1, 2)}
    for each in (engine, sb.Engine.load(tmp_path)):
        found = {row["parameter"]: row["mean"] for row in each.snapshot().to_pylist()}
        assert {name: found[name] for name in effects} == pytest.approx(effects)
    assert engine.predict({"month": [12]})["mean"].to_pylist() == pytest.approx([means[12]])
    assert kind is sb.Engine or not len(engine.scores())
