import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from tests.experiments.helpers import counted, events, make_experiments, rows_of, samples

FULL = {
    "experiment": "test",
    "by": "country",
    "unit": "user",
    "metric": "x,x/views",
    "guardrail": "clicked",
    "covariate": "x=before",
    "margin": 0.5,
    "weights": True,
}


def verdicts(rows):
    return [row["verdict"] for row in rows]


def live(*days, **options):
    """The result after each day. A day has the new x and y of a and of b, in 1,000 units each."""
    ab, results = make_experiments(**{"trials": "1000", "live": True, **options}), []
    for x, y in days:
        ab.update({"arm": ["a", "b"], "x": x, "y": y})
        results.append(ab.snapshot().to_pylist())
    return results


def test_the_result_has_its_columns_and_the_direction_can_be_turned():
    control, row = counted((100, 1000), (170, 1000))
    assert " ".join(row) == (
        "experiment metric variant n mean lower upper p_best expected_loss difference lift "
        "lift_lower lift_upper e_value verdict reason decision advice harms role note more_units "
        "more_days"
    )
    assert (control["verdict"], row["verdict"], row["lift"]) == (None, "better", pytest.approx(0.7))
    _, row = counted((100, 1000), (170, 1000), lower_is_better="x")
    assert (row["verdict"], row["lift"]) == ("worse", pytest.approx(0.7))
    assert row["reason"].startswith("Higher")


def test_more_variants_metrics_or_segments_need_more_evidence_but_leave_the_e_value():
    pairs = (100, 1000), (155, 1000)
    segments = {"arm": list("abab"), "x": [100, 155] * 2, "s": list("ppqq")}
    alone = counted(*pairs)[1]
    assert alone["verdict"] == "better"
    for rows in (
        counted(*pairs, (100, 1000)),
        counted(*pairs, metric=["x", "x + 0"]),
        rows_of(segments, trials="1000", by="s")[2:],
        counted(*pairs, alpha=0.025),
    ):
        assert (rows[1]["verdict"], rows[1]["e_value"]) == ("continue", alone["e_value"])
        assert rows[1]["reason"].endswith("a verdict needs 40.")
        assert rows[1]["lift_lower"] < 0 < alone["lift_lower"]


def test_equivalence_needs_the_whole_interval_within_the_margin():
    pairs = (10_000, 100_000), (10_050, 100_000)
    reach = counted(*pairs)[1]["lift_upper"]
    assert counted(*pairs, margin=1.01 * reach)[1]["verdict"] == "equivalent"
    assert counted(*pairs, margin=0.99 * reach)[1]["verdict"] == "continue"


def test_a_balanced_file_sorted_by_variant_gets_one_look():
    x = np.tile([0.0, 1, 5], 1000)
    ab = make_experiments(row_per_unit=True)
    for batch in samples(x, x).to_batches(500):
        ab.update(batch)
        ab.snapshot()
    assert verdicts(ab.snapshot().to_pylist()) == [None, "continue"]
    assert verdicts(rows_of(samples(x, x), row_per_unit=True, every=500)) == ["invalid"] * 2


@pytest.mark.parametrize("arms", [("a", "b"), ("b", "c")])
def test_a_variant_that_got_no_units_is_a_mismatch(arms):
    rows = rows_of({"arm": arms, "x": [10, 10]}, trials="100", split="a,b,c")
    assert verdicts(rows) == ["invalid"] * 3
    assert sorted(row["n"] for row in rows) == [0, 100, 100]
    assert "mismatch" in rows[0]["reason"]
    assert "had 0% of 200 units, where 33.3% was planned" in rows[0]["reason"]


def test_the_split_is_even_unless_it_is_given():
    pairs = (90, 900), (10, 100)
    found = [counted(*pairs, split=split)[1]["verdict"] for split in (None, "a=90%,b=10%", "any")]
    assert found == ["invalid", "continue", "continue"]


def test_a_mismatch_is_found_in_one_segment_and_when_spread_thinly_over_all():
    def found(sizes):
        data = {"arm": ["a", "b"] * len(sizes), "s": np.repeat(np.arange(len(sizes)), 2)}
        return verdicts(
            rows_of(data | {"n": np.ravel(sizes), "x": np.ravel(sizes) // 9}, trials="n", by="s")
        )[3::2]

    assert found([(1000, 600), (10**6, 10**6)]) == ["invalid", "continue"]
    assert found([(1050, 950)] * 30) == ["invalid"] * 30


def test_a_live_verdict_stays_until_a_mismatch_overrides_it():
    ab = make_experiments(trials="n", live=True)
    days = [
        ([100, 170], [1000, 1000]),
        ([170, 100], [1000, 1000]),
        ([1, 1], [900, 9]),
        ([1, 1], [9, 900]),
    ]
    rows = []
    for x, n in days:
        ab.update({"arm": ["a", "b"], "x": x, "n": n})
        rows.append(ab.freeze().snapshot().to_pylist()[1])
    assert verdicts(rows) == ["better", "better", "invalid", "invalid"]
    assert rows[1]["e_value"] < 1 < 20 < rows[0]["e_value"]


def test_time_says_that_the_order_is_real_whatever_order_the_rows_are_in():
    data = {"arm": list("bbaa"), "x": [100, 170, 170, 100], "t": ["2024-01-02", "2024-01-01"] * 2}
    assert rows_of(data, trials="1000")[1]["verdict"] == "continue"
    assert rows_of(data, trials="1000", time="t")[1]["verdict"] == "better"
    assert rows_of(data, trials="1000", time="t", every="1d")[1]["verdict"] == "better"
    assert rows_of(data, trials="1000", time="t", every="3650d")[1]["verdict"] == "continue"
    with pytest.raises(sb.BadRowError, match=r"Row 0.*future"):
        rows_of(data | {"t": ["2999-01-01", *data["t"][1:]]}, trials="1000", time="t")


@pytest.mark.parametrize("time", [None, "t"])
def test_a_look_between_one_variants_summary_and_the_next_decides_nothing(time):
    days = {"x": [100, 500, 1200], "n": [1000, 2000, 3000], "t": [1, 2, 3]}
    data = {"arm": list("ababab")} | {name: np.repeat(v, 2) for name, v in days.items()}
    assert (
        rows_of(data, trials="n", cumulative=True, every=1, time=time)[1]["verdict"] == "continue"
    )


def test_cumulative_summaries_of_different_days_are_not_compared():
    data = {"arm": list("abab"), "t": [1, 1, 2, 2], "x": [1, 1, 2, 2], "v": [1, 1, 1, None]}
    options = {"count": "1000", "variance": "v", "cumulative": True, "time": "t"}
    for rows in (rows_of(data, **options), rows_of(pa.table(data)[:3], **options)):
        assert rows[1]["verdict"] == "continue"
        assert "same span of time" in rows[1]["reason"]


def test_a_guardrail_vetoes_a_win_but_takes_back_none():
    win, calm, harm = [100, 190], [100, 100], [100, 300]
    options = {"guardrail": "y", "lower_is_better": "y", "weights": True}
    (rows,) = live((win, harm), **options)
    assert verdicts(rows) == [None, "worse", None, "worse"]
    assert rows[1]["reason"].startswith("Vetoed by a guardrail: y is worse")
    assert [row["weight"] for row in rows[:2]] == [1, 0]
    _, rows = live((win, calm), (calm, harm), **options)
    assert verdicts(rows) == [None, "better", None, "worse"]
    assert "do not ship" in rows[1]["reason"]


def test_with_a_margin_a_win_waits_for_the_guardrails():
    days = live(*[([100, 190], [500, 500])] * 8, guardrail="y", guardrail_margin=0.1)
    assert "waits" in days[0][1]["reason"]
    for _, row, _, guardrail in days:
        assert row["verdict"] == ("better" if guardrail["lift_lower"] > -0.1 else "continue")
    assert days[-1][1]["verdict"] == "better"


def many(seed, lifts, days=1):
    x = np.random.default_rng(seed).binomial(
        2000, 0.1 * (1 + np.outer(lifts, [0, 1])), (days, len(lifts), 2)
    )
    t, test, arm = np.indices(x.shape).reshape(3, -1)
    return pa.table({"t": t, "test": test, "arm": np.where(arm, "b", "a"), "x": x.ravel()})


def test_fdr_is_the_e_value_procedure_of_benjamini_and_hochberg():
    rows = rows_of(many(0, np.linspace(0, 0.6, 200)), experiment="test", trials="2000", fdr=True)[
        1::2
    ]
    e = np.sort([row["e_value"] for row in rows])[::-1]
    count = max(k for k in range(1, 201) if e[k - 1] >= 200 / (0.05 * k))
    assert [row["verdict"] == "better" for row in rows] == [
        row["e_value"] >= e[count - 1] for row in rows
    ]
    assert 10 < count < np.sum(e >= 20)


def test_fdr_holds_over_many_looks():
    data = many(1, np.repeat([0, 0.1], [950, 50]), days=30)
    options = {"experiment": "test", "trials": "2000", "time": "t"}
    for fdr in (False, True):
        found = np.isin(verdicts(rows_of(data, fdr=fdr, **options)[1::2]), ["better", "worse"])
        assert found[950:].sum() > 35
        assert (found[:950].sum() <= 0.05 * found.sum()) == fdr


def test_a_discovery_lets_in_an_experiment_that_has_no_new_rows():
    ab = make_experiments(experiment="test", trials="1000", fdr=True, live=True)
    ab.update({"test": list("ppqq"), "arm": list("abab"), "x": [100, 155, 100, 100]})
    assert verdicts(ab.snapshot().to_pylist())[1::2] == ["continue"] * 2
    ab.update({"test": list("qq"), "arm": list("ab"), "x": [100, 400]})
    assert verdicts(ab.snapshot().to_pylist())[1::2] == ["better"] * 2


def test_one_broken_experiment_is_marked_and_all_broken_is_an_error():
    data = {"test": list("ppqqrr"), "arm": list("abbbaz"), "x": [10, 50] * 3}
    rows = rows_of(data, experiment="test", trials="100", split="a,b")
    assert verdicts(rows) == [None, "better", *["invalid"] * 5]
    assert "'z' is not among" in rows[-1]["reason"]
    assert (
        rows_of(data, experiment="test", trials="100")[2]["reason"]
        == "No row has the control, 'a'."
    )
    with pytest.raises(sb.UsageError, match=r"no variant 'A'.*Did you mean 'a'"):
        rows_of(data, experiment="test", trials="100", control="A")
    with pytest.raises(sb.UsageError, match="variant 'z'"):
        rows_of(data, experiment="test", trials="100", split="a,c")


def test_weights_follow_the_chances_but_starve_no_variant():
    rows = counted((100, 1000), (110, 1000), (20, 1000), weights=True)
    assert [row["weight"] for row in rows] == pytest.approx(
        [0.9 * r["p_best"] + 0.1 / 3 for r in rows]
    )
    assert [row["weight"] for row in counted((0, 3), (3, 3), weights=True)] == [0.5, 0.5]


@pytest.mark.parametrize("order", [{}, {"every": 150}, {"time": "t"}, {"every": 400, "fdr": True}])
def test_nothing_depends_on_where_batches_are_cut(order):
    data, results = events(1), []
    for size in (4000, 333):
        ab = make_experiments(**FULL, **order, where="views < 4")
        for batch in data.to_batches(size):
            ab.update(batch)
        results.append((ab.snapshot(), ab.history()))
    for first, second in zip(*results, strict=True):
        assert first.to_pylist() == [pytest.approx(row) for row in second.to_pylist()]
    assert {"better", "continue"} <= set(results[0][0]["verdict"].to_pylist())


@pytest.mark.parametrize(
    "options",
    [
        FULL | {"fdr": True, "time": "t"},
        {"experiment": "test", "trials": "views", "metric": "clicked"},
    ],
)
def test_a_failure_a_copy_and_a_checkpoint_all_keep_the_state_exactly(options, tmp_path):
    first, second, third = events(2).to_batches(1500)
    plain, shaken = (make_experiments(**options, live=True) for _ in range(2))
    for ab in (plain, shaken):
        ab.update(first)
    copy, before = shaken.freeze(), shaken.snapshot()

    def fail():
        with shaken.transaction() as add:
            other = events(3).set_column(0, "test", [["t0", "new"] * 2000])
            for batch in (second[:5], third, *other.to_batches()):
                add(batch, skip_bad=False, now=None)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert shaken.freeze().stored().tables.keys() == copy.stored().tables.keys()
    shaken.update(second)
    assert copy.snapshot() == before
    shaken.save(tmp_path)
    loaded = sb.Experiments.load(tmp_path)
    loaded.update(third)
    plain.update(second)
    plain.update(third)
    assert (loaded.snapshot(), loaded.history()) == (plain.snapshot(), plain.history())
    assert loaded.counts == plain.counts
    with pytest.raises(sb.UsageError, match=r"nothing for `alpha`, not 0\.1"):
        sb.Experiments.load(tmp_path, alpha=0.1)
