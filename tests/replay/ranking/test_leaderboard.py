"""The leaderboard says which candidate is right, and how sure that is."""

import tomllib
from html.parser import HTMLParser

import numpy as np
import pytest

import streambayes as sb
from streambayes.replay.ranking import backtest
from streambayes.replay.ranking.score_totals import ScoreTotals
from tests.reference.prequential import PRIOR, log_of, log_scores

ROWS = 4000
KEYS = np.arange(ROWS) % 40


def board(models, log, **options):
    replay = sb.Replay(models, **{"value": "x", "by": "k"} | options)
    return replay.run(log).leaderboard().to_pylist()


@pytest.mark.parametrize("truth", ["normal", "lognormal"])
def test_the_model_that_made_the_data_wins_in_any_unit_and_covers(truth):
    random = np.random.default_rng(1)
    x = random.normal(10 + KEYS, 2) if truth == "normal" else random.lognormal(KEYS / 10, 0.5)
    (best, other), (_, scaled) = (
        board(["normal", "lognormal"], {"k": KEYS, "x": x * unit}) for unit in (1, 1e9)
    )
    assert best["model"] == truth
    assert other["gap"] > 2 * other["gap_se"]
    assert (scaled["gap"], scaled["gap_se"]) == pytest.approx((other["gap"], other["gap_se"]))
    assert best["coverage"] == pytest.approx(0.95, abs=0.012)
    assert (best["n"], best["left_out"]) == (ROWS - 80, 80)


def test_coverage_is_nominal_for_counts_and_for_yes_or_no():
    random = np.random.default_rng(2)
    counts = {"k": KEYS, "x": random.poisson(random.gamma(2, 1 / 4, 40)[KEYS])}
    (row,) = board("poisson", counts, prior={"shape": 2, "rate": 4}, level=0.8)
    assert row["coverage"] == pytest.approx(0.8, abs=0.015)
    chances = random.uniform(size=40)[KEYS]
    outcomes = {"k": KEYS, "x": random.uniform(size=ROWS) < chances}
    best, other = board(["poisson", "bernoulli"], outcomes, level=0.8)
    assert (best["model"], other["brier"], best["interval_score"]) == ("bernoulli", None, None)
    assert best["coverage"] == pytest.approx(0.8, abs=0.015)
    assert best["brier"] == pytest.approx(np.mean(chances * (1 - chances)), abs=0.015)


def test_on_drifting_data_an_inner_half_life_wins():
    random = np.random.default_rng(3)
    x = random.normal(0, 0.1, ROWS).cumsum() + random.normal(size=ROWS)
    log = {"k": KEYS * 0, "t": np.arange(ROWS), "x": x}
    rows = board("normal", log, time="t", half_life=[2, 10, 1000])
    assert rows[0]["model"] == "normal half-life=10"
    assert all(row["gap"] > 2 * row["gap_se"] for row in rows[1:])
    # So short a memory leaves the default prior too little to predict from.
    hindered = sb.Replay("normal", value="x", time="t", half_life=[1, 10, 1000]).run(log)
    assert "since normal half-life=1 could not yet predict" in hindered.report()
    with pytest.raises(sb.DataError, match="no winner"):
        hindered.config()


@pytest.mark.parametrize("alike", ["none", "keys", "times", "both"])
def test_the_standard_error_matches_the_spread_of_dependent_gaps(alike):
    random, gaps, errors = np.random.default_rng(4), [], []
    for _ in range(150):
        keys = random.integers(0, 30, 2000).astype(np.int32)
        x = random.normal(size=2000) + random.normal(size=30)[keys] * (alike in ("keys", "both"))
        x += random.normal(size=100).repeat(20) * (alike in ("times", "both"))
        totals = ScoreTotals(2)
        totals.add([keys], lambda at: at, {0: {"log_score": x}, 1: {"log_score": 0 * x}})
        gaps.append(x.sum())
        errors.append(totals.gap_error(0, 1))
    assert 0.85 < np.sqrt(np.mean(np.square(errors))) / np.std(gaps) < 1.3


def test_an_event_that_one_cannot_predict_is_left_out_for_all():
    log = log_of(50)
    rows = {row["model"]: row for row in board("normal", log, prior=[PRIOR, None])}
    is_third = np.array([np.sum(log["k"][:i] == k) >= 2 for i, k in enumerate(log["k"])])
    proper = rows["normal mean=0.5,kappa=2,variance=1.5,df=3"]
    assert (proper["n"], proper["left_out"], rows["normal"]["n"]) == (44, 6, 44)
    assert proper["log_score"] == pytest.approx(log_scores(log)[is_third].sum(), rel=1e-10)


def test_a_candidate_that_cannot_take_a_row_fails_there_under_any_batching(monkeypatch):
    log = log_of(1500)
    log["x"] = np.where(np.arange(1500) == 1200, 0, np.abs(log["x"]))
    models, boards = [{"model": "normal", "prior": PRIOR}, "lognormal"], []
    for batch in (10**6, 202):
        monkeypatch.setattr(backtest, "_SCORES_AT_ONCE", batch)
        boards.append([row | {"events_per_second": 0} for row in board(models, log)])
    assert boards[0] == [pytest.approx(row) for row in boards[1]]
    finished, failed = boards[0]
    assert (finished["n"], failed["n"], failed["log_score"]) == (1494, None, None)
    assert failed["failure"].startswith("the data, row 1201: x is 0, but lognormal takes")


def test_a_row_that_none_can_take_is_a_bad_row():
    log = {"k": [0] * 6, "x": ["1", "2", "oops", "3", None, "5"]}
    with pytest.raises(sb.DataError, match="row 3: x is 'oops'"):
        board(["normal", "lognormal"], log)
    replay = sb.Replay(["normal", "lognormal"], value="x").run(log, skip_bad=True)
    assert replay.counts == sb.Counts(used=4, missing=1, rejected=1)
    assert (len(replay.skipped), replay.leaderboard()["failure"].null_count) == (1, 2)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["poisson", "normal"], {}, "normal gives a density where poisson gives a probability"),
        (["normal", {"model": "normal", "value": "y"}], {}, "differ in `value`"),
        (["normal", "lognormal"], {"prior": {"maen": 1}}, "Did you mean 'mean'"),
        (["normal", "lognormal"], {"half_life": [5, "1h"]}, "needs `time`"),
        (["regression", "normal"], {"features": "t", "half_life": "1h"}, "needs `time`"),
        ("normal", {"half_life": list(range(1, 300))}, "the limit is 256"),
        ("normal", {"delay": "1h"}, "`delay` needs `time`"),
        ("normal", {"delay": "1h", "time": "k"}, "Drop the unit"),
        ("normal", {"half_life": [5, "1h"], "time": "t"}, "`half_life` has a unit"),
        (["normal", {"model": None}], {}, "Name a model"),
        ([{"model": "normal", "time": "t", "window": 5, "lateness": 1}], {}, "takes no lateness"),
    ],
)
def test_an_unfair_or_mistyped_replay_is_refused(models, options, message):
    with pytest.raises(sb.UsageError, match=message):
        board(models, log_of(9), **options)


@pytest.mark.slow
def test_a_probability_of_zero_is_not_ranked_against_a_density_there():
    log = {"k": [0] * 3, "x": [1, 2, 0]}
    with pytest.raises(sb.UsageError, match="At row 3, normal gives a density where hurdle"):
        board(["hurdle-lognormal", "normal"], log, prior=PRIOR)


def test_densities_of_different_dimensions_are_not_ranked():
    class Doubled(sb.NormalKnownVariance):
        def densities(self):
            return 2 * self.summary.count

    models = [Doubled(noise_sd=1), sb.NormalKnownVariance(noise_sd=1)]
    with pytest.raises(sb.UsageError, match=r"At row \d, .* cannot be ranked"):
        board(models, {"k": [0] * 3, "x": [1, 2, 0]})


def test_a_setting_goes_to_the_models_that_take_it():
    replay = sb.Replay(["bernoulli", "poisson"], value="x", prior=[{"a": 2}, {"shape": 2}])
    names = [candidate.name for candidate in replay.backtest.candidates]
    assert names == ["bernoulli a=2", "bernoulli", "poisson", "poisson shape=2"]


def test_candidates_that_share_a_name_are_told_apart_by_their_settings():
    tables = [{"name": "a", "model": "normal", "half_life": [5, None], "by": "k"}]
    tables += [{"name": "b", "model": ["normal", "lognormal"]}]
    names = [candidate.name for candidate in sb.Replay(tables, value="x").backtest.candidates]
    assert names == ["a half-life=5", "a", "b normal", "b lognormal"]


def test_the_rows_are_counted_alike_whichever_candidate_comes_first():
    log = {"x": [1, 0, None, 2, 1], "e": [1, None, 1, 2, 1]}
    models = [{"model": "poisson", "exposure": "e"}, "poisson"]
    for order in (models, models[::-1]):
        replay = sb.Replay(order, value="x", prior={"shape": 1, "rate": 1}, log_score_only=True)
        assert replay.run(log).counts == sb.Counts(used=4, missing=1)
        assert replay.leaderboard()["left_out"].to_pylist() == [1, 1]


def test_keys_can_be_candidates_and_the_winner_makes_an_engine():
    replay = sb.Replay("normal", value="x", by=[[], ["k"]]).run(log := log_of(500))
    assert replay.leaderboard()["model"].to_pylist() == ["normal by=k", "normal"]
    assert tomllib.loads(replay.config()) == replay.winner
    sb.Engine(**replay.winner).update(log)
    by_key = replay.by_key().to_pydict()
    assert by_key["k"] == [0, 0, 1, 1, 2, 2]
    assert by_key["n"][::2] == list(np.bincount(log["k"]) - 2)


def test_the_standard_error_does_not_depend_on_whose_keys_come_first():
    log = log_of(900, keys=8) | {"half": np.arange(900) % 2}
    first, second = (
        board("normal", log, by=by)[1] for by in ([["k"], ["half"]], [["half"], ["k"]])
    )
    assert first["gap_se"] == pytest.approx(second["gap_se"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("rows", [3, 600])
def test_the_report_keeps_keys_as_text_and_fetches_nothing(rows):
    log = log_of(rows, keys=1 + rows // 300)
    log = {"k": [f"<script>{k}</script>" for k in log["k"]], "x": np.abs(log["x"])}
    page = Page(sb.Replay(["normal", "lognormal"], value="x", by="k").run(log).report())
    assert page.tags.count("svg") >= 2
    assert not {"script", "link", "img"} & set(page.tags)
    assert "</script>" in page.text
    assert "The worst moments" in page.text
    assert ("most events were left out" in page.text) == (rows == 3)
