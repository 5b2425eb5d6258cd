"""Each event is scored by what was known just before it."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import streambayes as sb
from streambayes.engine.kernels import prequential
from streambayes.engine.results import score_log
from streambayes.models.catalogue import CATALOGUE
from streambayes.replay.ranking import backtest
from tests.reference.prequential import PRIOR, log_of, log_scores, predictives
from tests.stored.cases import ARGUMENTS, INTEGRATED

NORMAL = {"value": "x", "by": "k", "prior": PRIOR}


def scores_of(log, models="normal", **options):
    parts = []
    sb.Replay(models, **NORMAL | options).run(log, scores=parts.append)
    return pa.concat_tables(parts)


def test_each_score_is_that_of_the_textbook_predictive():
    log = log_of(60)
    scores, each = scores_of(log, level=0.8), list(predictives(log))
    pairs = list(zip(each, log["x"], strict=True))
    expected = {
        "log_score": [p.logpdf(x) for p, x in pairs],
        "p_tail": [2 * min(p.cdf(x), p.sf(x)) for p, x in pairs],
        "median": [p.median() for p in each],
        "lower": [p.ppf(0.1) for p in each],
        "upper": [p.ppf(0.9) for p in each],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, rtol=1e-10)
    (row,) = sb.Replay("normal", **NORMAL, level=0.8).run(log).leaderboard().to_pylist()
    low, high, x = np.array(expected["lower"]), np.array(expected["upper"]), log["x"]
    penalty = 10 * ((low - x) * (x < low) + (x - high) * (x > high))
    assert row["coverage"] == pytest.approx(np.mean((low <= x) & (x <= high)))
    assert row["interval_score"] == pytest.approx(np.mean(high - low + penalty))
    assert row["median_error"] == pytest.approx(np.mean(abs(x - expected["median"])))


@pytest.mark.parametrize("batch", [7, 10**6])
@pytest.mark.parametrize("delay", [0, 1, 12.5, 1000])
def test_shuffled_rows_are_sorted_and_outcomes_held_back(monkeypatch, delay, batch):
    monkeypatch.setattr(backtest, "_SCORES_AT_ONCE", batch)
    log = log_of(60)
    shuffled = np.argsort(
        np.random.default_rng(0).permutation(60)[log["t"].astype(int)], stable=True
    )
    scores = scores_of(pa.table(log).take(shuffled), time="t", delay=delay)
    np.testing.assert_allclose(scores["log_score"], log_scores(log, delay=delay), rtol=1e-10)
    assert shuffled[scores["row"].to_numpy() - 1].tolist() == list(range(60))


def test_without_times_a_delay_counts_the_events_between():
    log = log_of(40) | {"t": np.arange(40)}
    scores = scores_of(log, delay=3)
    np.testing.assert_allclose(scores["log_score"], log_scores(log, delay=4), rtol=1e-10)


@pytest.mark.parametrize("clock", ["tenths", "milliseconds", "microseconds"])
def test_a_delay_ends_at_the_same_event_in_any_unit_of_time(clock):
    log = log_of(60)
    ticks = log["t"].astype(np.int64)
    times, delay = {
        "tenths": ((ticks - 20) / 10, 0.2),
        "milliseconds": (pa.array(1_700_000_000_000 + ticks, pa.timestamp("ms")), "2ms"),
        "microseconds": (pa.array(1_700_000_000_000_000 + ticks, pa.timestamp("us")), "2us"),
    }[clock]
    scores = scores_of(log | {"t": times}, time="t", delay=delay)
    np.testing.assert_allclose(scores["log_score"], log_scores(log, delay=2), rtol=1e-10)


def test_half_lives_run_together_and_each_fades_to_the_moment_of_the_event():
    log, how = log_of(50), {"time": "t", "delay": 2, "half_life": [3, 10, 100]}
    assert len(sb.Replay("normal", **NORMAL, **how).backtest.groups) == 1
    scores = scores_of(log, **how)["log_score"].to_numpy().reshape(-1, 3)
    for column, half_life in zip(scores.T, how["half_life"], strict=True):
        np.testing.assert_allclose(column, log_scores(log, delay=2, half_life=half_life), rtol=1e-9)


@given(st.integers(1, 39), st.floats(-1e6, 1e6), st.integers(0, 4), st.sampled_from([0, 3]))
def test_changing_a_later_event_never_changes_an_earlier_score(place, value, key, delay):
    log, other = log_of(40), log_of(40)
    other["x"][place], other["k"][place] = value, key
    before, after = (scores_of(each, time="t", delay=delay, prior=None) for each in (log, other))
    assert before[:place] == after[:place]
    if key == log["k"][place]:
        assert before["upper"][place] == after["upper"][place]


@given(st.integers(20, 700), st.sampled_from([1, 5, 400]))
def test_the_log_score_is_the_evidence_under_any_batching(batch, keys):
    log, engine = pa.table(log_of(700, keys)), sb.ScoringEngine("normal", **NORMAL)
    # One update of several batches, and then an update for each.
    engine.update(pa.Table.from_batches(log[:350].to_batches(batch)))
    for part in log[350:].to_batches(batch):
        engine.update(part)
    evidence = engine.snapshot()["log_evidence"].to_numpy()[::2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backtest, "_SCORES_AT_ONCE", batch)
        replay = sb.Replay("normal", **NORMAL).run(log)
    np.testing.assert_allclose(replay.by_key()["log_score"], evidence, rtol=1e-9)
    assert replay.leaderboard()["log_score"][0].as_py() == pytest.approx(evidence.sum(), rel=1e-9)
    assert engine.scores()["log_score"].to_numpy().sum() == pytest.approx(evidence.sum(), rel=1e-9)


def test_an_update_that_fails_leaves_no_scores_and_no_trace_in_later_ones():
    log, engine = log_of(30), sb.ScoringEngine("normal", **NORMAL)
    table = pa.table(log)
    engine.update(table[:10])
    with pytest.raises(sb.BadRowError):
        engine.update(
            pa.concat_tables([table[5:], table[:8], pa.table([[0], [0.0], [np.inf]], list("ktx"))])
        )
    engine.update(table[10:])
    scores = engine.scores()
    assert scores["row"].to_pylist() == list(range(1, 31))
    np.testing.assert_allclose(scores["log_score"], log_scores(log), rtol=1e-10)
    assert not len(engine.scores())


def test_scores_that_no_one_takes_hold_up_updates(monkeypatch):
    monkeypatch.setattr(score_log, "_PATIENCE_SECONDS", 0)
    engine = sb.ScoringEngine("normal", **NORMAL)
    engine.most_waiting = 5
    engine.update(log_of(10))
    with pytest.raises(OSError, match="full"), engine.taking_scores():
        raise OSError("full")
    with pytest.raises(sb.UnavailableError, match="10 scores wait"):
        engine.update(log_of(10))
    assert len(engine.scores()) == 10
    engine.update(log_of(10))


def test_scoring_leaves_the_checkpoint_that_of_any_engine():
    plain, scored = sb.Engine("normal", **NORMAL), sb.ScoringEngine("normal", **NORMAL)
    for engine in (plain, scored):
        engine.update(log_of(30))
    first, second = (engine.freeze().stored() for engine in (plain, scored))
    assert first.tables == second.tables
    assert {**first.manifest, "origins": 0} == {**second.manifest, "origins": 0}


def test_a_count_has_both_its_tails_and_its_own_probability():
    engine = sb.ScoringEngine("poisson", value="x", prior={"shape": 4, "rate": 1})
    engine.update({"x": (counts := np.array([0, 3, 30, 0]))})
    rates = 1 + np.arange(4)
    law = stats.nbinom(4 + counts.cumsum() - counts, rates / (1 + rates))
    expected = np.minimum(1, 2 * np.minimum(law.cdf(counts), law.sf(counts - 1)))
    np.testing.assert_allclose(engine.scores()["p_tail"], expected, rtol=1e-9)


def test_labels_are_as_surprising_as_all_that_are_no_likelier():
    parts, log = [], {"c": ["a", "a", "b", "c"]}
    replay = sb.Replay("categorical", value="c", categories=list("abc")).run(
        log, scores=parts.append
    )
    assert parts[0].select(["value", "likeliest"])[2:].to_pydict() == {
        "value": ["b", "c"],
        "likeliest": ["a", "a"],
    }
    np.testing.assert_allclose(parts[0]["p_tail"], [1, 1, 2 / 5, 1 / 6])
    brier = np.mean([6 / 9, 6 / 16, 26 / 25, 38 / 36]) / 2
    assert replay.leaderboard()["brier"][0].as_py() == pytest.approx(brier)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("categorical", {}, "list `categories`"),
        ("normal", {"time": "t", "window": 4, "slide": 2}, "several windows"),
        ("normal", {"by": "k", "pool": True}, "pooled prior"),
        ("normal", {"alert": 2}, "a probability"),
        ("multivariate-normal", {"value": "x,t", "alert": 0.1}, "no tail probability"),
    ],
)
def test_what_cannot_be_scored_is_refused(model, options, message):
    for scorer in (sb.Replay, sb.ScoringEngine):
        with pytest.raises(sb.UsageError, match=message):
            scorer(model, **{"value": "x"} | options)


def test_a_model_that_does_not_predict_is_refused():
    class Mute(sb.NormalInverseGamma):
        predictive = sb.Model.predictive

    with pytest.raises(sb.UsageError, match="no predictive method"):
        sb.Replay(Mute(), value="x")


def test_a_long_log_scores_as_a_loop_does_on_any_threads_and_in_any_pieces(monkeypatch):
    monkeypatch.setattr(prequential, "_LARGE_BLOCK", 2**13)
    random, seen, expected = np.random.default_rng(0), {}, []
    keys = np.concatenate([np.arange(9000), random.integers(0, 500, 21_001)])
    values = random.normal(size=len(keys))
    for key, x in zip(keys.tolist(), values.tolist(), strict=True):
        n, total, squares = seen.get(key, (0, 0, 0))
        if n > 1:
            spread = (squares - total**2 / n) / (n - 1) * (1 + 1 / n)
            expected.append((x, n - 1, total / n, spread**0.5))
        seen[key] = n + 1, total + x, squares + x * x
    boards = []
    for threads, piece in [(1, 10**6), (4, 10**6), (4, 5000)]:
        monkeypatch.setattr(pa, "cpu_count", lambda threads=threads: threads)
        monkeypatch.setattr(backtest, "_SCORES_AT_ONCE", piece)
        replay, parts = sb.Replay("normal", value="x", by="k", log_score_only=True), []
        boards.append(replay.run({"k": keys, "x": values}, scores=parts.append).by_key())
        scores = pa.concat_tables(parts)["log_score"].drop_null()
        np.testing.assert_allclose(scores, stats.t.logpdf(*np.transpose(expected)), 1e-6, 1e-6)
        assert boards[-1].equals(boards[0])
    assert sum(boards[0]["n"].to_pylist()) == len(expected)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bank_of_filters_predicts_in_short_runs_as_it_does_alone(monkeypatch):
    random = np.random.default_rng(0)
    log = {"t": np.arange(300), "x": random.normal(size=300).cumsum() + random.normal(size=300)}

    def scores():
        sb.Replay("level", value="x", time="t").run(log, scores=(parts := []).append)
        return pa.concat_tables(parts).to_pylist()

    whole = scores()
    for row in (70, 255, 299):
        predictive = sb.update(sb.Level(), log["x"][:row], time=log["t"][:row]).predictive(row)
        expected = [predictive.log_prob(log["x"][row]), *predictive.interval()]
        found = [whole[row][name] for name in ("log_score", "lower", "upper")]
        np.testing.assert_allclose(found, expected, 1e-9)
    monkeypatch.setattr(backtest, "_SCORES_AT_ONCE", 77)
    assert scores() == whole


@pytest.mark.slow
@pytest.mark.exhaustive
def test_large_blocks_give_what_small_ones_do(monkeypatch):
    log, how = log_of(70_000, 50_000), {"time": "t", "delay": 500}
    large = scores_of(log, **how)
    monkeypatch.setattr(prequential, "_FULL_BLOCK", 256)
    np.testing.assert_allclose(large["log_score"], scores_of(log, **how)["log_score"], rtol=1e-12)


GAMMA, DRIFT = (
    {"shape": 2, "rate": 1},
    {"noise_sd": 1, "drift_sd": 0.3, "prior": {"mean": 0, "sd": 2}},
)
PROPER = {
    "categorical": {"categories": list("0123")},
    "exponential": {"prior": GAMMA, "censored": "c > 2"},
    "gamma": {"prior": GAMMA, "known": {"shape": 2}},
    "poisson": {"prior": GAMMA, "exposure": "y"},
    "pareto": {"prior": GAMMA},
    "normal": {"prior": PRIOR},
    "lognormal": {"prior": PRIOR},
    "hurdle-lognormal": {"prior": PRIOR, "value": "x * c"},
    "multivariate-normal": {"prior": {"mean": 0, "kappa": 1, "scale": 1, "df": 4}},
    "regression": {"prior": PRIOR},
    "uniform": {"prior": {"shape": 2, "minimum": 0.5}},
    "rayleigh": {"prior": {"scale": 1, "weight": 2}},
    "weibull": {"prior": {"scale": 1, "weight": 2}},
    **dict.fromkeys(("level", "trend", "drifting-regression"), DRIFT | {"time": "t"}),
}
INEXACT = ("autoregression", "changepoint", "logistic", "mixture", "poisson-regression")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("model", [name for name in CATALOGUE if name != "arrivals"])
def test_every_model_is_scored_and_an_exact_one_by_its_evidence(model, monkeypatch):
    monkeypatch.setattr(backtest, "_SCORES_AT_ONCE", 37)
    random, rows = np.random.default_rng(0), 100
    share = random.uniform(0.1, 0.9, rows)
    log = {"x": share, "y": 1 - share, "z": random.normal(size=rows), "t": np.arange(rows)}
    log |= {"c": random.integers(0, 4, rows), "k": random.integers(0, 2, rows)}
    arguments = {"value": "x", "by": "k"} | ARGUMENTS.get(model, {}) | PROPER.get(model, {})
    is_integrated = model in INTEGRATED and "known" not in arguments
    if is_integrated and model != "von-mises":
        pytest.skip("it runs as von-mises does, and takes a minute to compile")
    (row,) = sb.Replay(model, **arguments).run(log).leaderboard().to_pylist()
    assert row["n"] > 50
    assert np.isfinite(row["log_score"])
    assert row["coverage"] is None or row["coverage"] > 0.8
    if model not in INEXACT and not is_integrated:
        engine = sb.Engine(model, **arguments)
        engine.update(log)
        snapshot = engine.snapshot().to_pylist()
        evidence = sum({each["k"]: each["log_evidence"] for each in snapshot}.values())
        assert (row["n"], row["log_score"]) == (rows, pytest.approx(evidence, rel=1e-9))
