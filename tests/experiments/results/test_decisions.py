import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from tests.experiments.helpers import counted, make_experiments, rows_of


def decided(rows):
    return {row["variant"]: row["decision"] for row in rows}


def after_rounds(*rounds, **options):
    """Each round has the units of a variant, and each metric's conversions in the two variants."""
    ab = make_experiments(trials="n", incremental=True, live=True, **options)
    for n, counts in rounds:
        ab.update({"arm": ["a", "b"], "n": [n, n], **counts})
    return ab.snapshot().to_pylist()


def test_of_several_winners_the_best_ships():
    rows = counted((100, 9000), (300, 9000), (700, 9000), (110, 9000), (30, 9000))
    assert list(decided(rows).values()) == [None, "reject", "ship", "continue", "reject"]
    assert [row["harms"] for row in rows] == [False] * 4 + [True]
    assert rows[2]["advice"].startswith("Ship c: x is up 600")
    assert "18,000 users. It is the best of 2 winners." in rows[2]["advice"]
    assert "but c is ahead of it on x, with +600% against +200%" in rows[1]["advice"]
    assert (
        decided(counted((700, 9000), (300, 9000), (100, 9000), lower_is_better="x"))["c"] == "ship"
    )


def test_harm_leads_and_neither_a_guardrail_nor_a_secondary_metric_wins():
    fallen = after_rounds((5000, {"x": [900, 400], "g": [500, 900]}), guardrail="g")
    assert [row["decision"] for row in fallen[1::2]] == ["reject"] * 2
    mixed = after_rounds((5000, {"x": [500, 900], "g": [900, 400]}), metric=["x", "g"])
    assert mixed[1]["advice"].startswith("Do not ship b: g is down 55.6%")
    for role in ("guardrail", "secondary"):
        rows = after_rounds((5000, {"x": [500, 500], "g": [500, 900]}), **{role: "g"})
        assert (rows[3]["verdict"], rows[3]["role"], rows[3]["decision"]) == (
            "better",
            role,
            "continue",
        )
    rows = after_rounds((5000, {"x": [500, 900], "g": [900, 400]}), secondary="g")
    assert rows[1]["decision"] == "ship"


@pytest.mark.parametrize("early", [[500, 500], [500, 900]])
def test_a_guardrail_that_falls_later_takes_back_the_decision(early):
    rounds = (5000, {"x": [500, 900], "g": early}), (50_000, {"x": [5000, 9000], "g": [5000, 2000]})
    assert after_rounds(rounds[0], guardrail="g")[1]["decision"] == "ship"
    row = after_rounds(*rounds, guardrail="g")[1]
    assert (row["verdict"], row["decision"]) == ("better", "reject")
    assert "the guardrail g is down" in row["advice"]


@pytest.mark.parametrize(("later", "decision"), [(360, "reject"), (730, "inconclusive")])
def test_a_win_that_the_data_now_contradict_does_not_ship(later, decision):
    row = after_rounds((1500, {"x": [150, 300]}), (9000, {"x": [900, later]}))[1]
    assert (row["verdict"], row["decision"]) == ("better", decision)
    assert "now contradict" in row["advice"]
    assert "now contradict" in row["reason"]


def test_a_win_that_has_faded_does_not_ship():
    row = after_rounds((1500, {"x": [150, 300]}), (500_000, {"x": [50_000, 49_860]}))[1]
    assert (row["difference"] > 0, row["decision"]) == (True, "inconclusive")


def test_a_winners_advice_names_a_guardrail_that_is_unknown_or_not_cleared():
    data = {"arm": ["a", "b"], "n": [50_000] * 2, "x": [5000, 6000], "g": [5000, 5000]}
    held = rows_of(data, trials="n", guardrail="g", guardrail_margin=0.01, final=True)[1]
    assert held["decision"] == "inconclusive"
    assert "guardrails are not shown to be within 1%" in held["advice"]
    blank = rows_of(data | {"g": pa.nulls(2, pa.int64())}, trials="n", guardrail="g")[1]
    assert blank["advice"].endswith("The guardrail g has too little data.")


def test_after_the_planned_end_the_decision_keeps_its_numbers_unless_harm_is_beyond_doubt():
    first = (5000, {"x": [500, 510]})
    ended = after_rounds(first, max_units=10_000)[1]["advice"]
    for later in ([5000, 9000], [5000, 4730]):
        assert after_rounds(first, (50_000, {"x": later}), max_units=10_000)[1]["advice"] == ended
    assert after_rounds(first, (50_000, {"x": [5000, 4000]}), max_units=10_000)[1]["harms"]


def test_a_variant_on_the_events_of_many_units_is_no_stray():
    users = np.arange(2000)
    data = {"user": [*users, *users[:300]], "arm": ["a", "b"] * 1000 + ["undefined"] * 300}
    assert rows_of(data | {"x": np.arange(2300) // 2000}, unit="user")[1]["decision"] == "invalid"


def test_a_guardrail_on_an_upper_percentile_must_not_rise():
    rng = np.random.default_rng(0)
    data = {
        "arm": ["a", "b"] * 3000,
        "x": rng.normal([10, 11] * 3000),
        "ms": rng.lognormal(5, 0.3, 6000),
    }
    for factor, decision in ((1.2, "reject"), (0.8, "ship")):
        rows = data | {"ms": data["ms"] * ([1, factor] * 3000)}
        assert rows_of(rows, row_per_unit=True, guardrail="ms:p90")[1]["decision"] == decision


def test_secondary_metrics_take_no_power_from_the_goal():
    alone = counted((100, 1000), (155, 1000))[1]
    rows = counted((100, 1000), (155, 1000), secondary=["x + 0", "x * 1"])
    assert (rows[1]["verdict"], rows[1]["lift_lower"]) == ("better", alone["lift_lower"])
    assert rows[3]["reason"].endswith("needs 40.")


@pytest.mark.parametrize("end", [{"final": True}, {"max_units": 20_000}, {"margin": 0.2}])
def test_a_test_that_ends_without_a_winner_says_what_is_ruled_out(end):
    row = counted((1000, 10_000), (1010, 10_000), **end)[1]
    assert row["decision"] == "inconclusive"
    assert f"rule out a relative gain of more than {row['lift_upper']:.1%} in x" in row["advice"]
    assert row["more_units"] is None


def test_no_verdict_comes_after_the_planned_end():
    rounds = (5000, {"x": [500, 510]}), (50_000, {"x": [5000, 9000]})
    assert after_rounds(*rounds, max_units=10_000)[1]["decision"] == "inconclusive"
    assert after_rounds(*rounds, max_units=200_000)[1]["decision"] == "ship"
    assert after_rounds(rounds[0], max_units=30_000)[1]["more_units"] == 20_000


def test_a_running_test_says_how_much_longer_it_needs():
    def after(days):
        times = np.repeat(np.datetime64("2024-01-01") + np.arange(days), 2)
        data = {"arm": ["a", "b"] * days, "t": times, "x": [100, 110] * days}
        return rows_of(data, trials="1000", time="t")[1]

    row = after(10)
    assert f"about {row['more_units']:,} more users, or {row['more_days']} days" in row["advice"]
    assert row["more_days"] == pytest.approx(row["more_units"] / 2000, rel=0.15)
    days = 10 + row["more_units"] // 2000
    assert [after(days + step)["decision"] for step in (-2, 1)] == ["continue", "ship"]


@pytest.mark.parametrize("options", [{}, {"split": "a,b", "experiment": "test"}])
def test_a_stray_variant_is_set_aside_and_shown(options):
    rng = np.random.default_rng(0)
    arms = np.append("undefined", rng.choice(["a", "b"], 10_000))
    data = {"user": np.arange(len(arms)), "arm": arms, "test": np.ones(len(arms))}
    data["x"] = rng.random(len(arms)) < np.where(arms == "b", 0.14, 0.1)
    rows = rows_of(data, unit="user", every=1, **options)
    assert decided(rows) == {"a": None, "b": "ship", "undefined": "invalid"}
    assert "set aside" in rows[2]["advice"]
    clean = rows_of(pa.table(data)[1:], unit="user", every=1, **options)
    assert rows[1]["lift_lower"] == clean[1]["lift_lower"]


def test_the_only_variant_is_no_stray_however_few_units_it_has():
    assert counted((1000, 10_000), (1, 5), split=None)[0]["decision"] == "invalid"


def test_weights_go_only_to_arms_that_exist():
    data = {"test": list("ppqq"), "arm": list("abbc"), "x": [10] * 4}
    rows = rows_of(data, experiment="test", trials="100", weights=True, live=True)
    assert [row["weight"] for row in rows[2:]] == [0, 0.5, 0.5]


def test_segments_have_an_overall_row_a_view_for_each_column_and_a_test_of_difference():
    rng = np.random.default_rng(0)
    country, device, treated = rng.integers(2, size=(3, 40_000))
    x = rng.normal(10 + country + treated * (0.1 + 0.6 * device), 3)
    data = {"country": country, "device": device, "arm": np.where(treated, "b", "a"), "x": x}
    rows = rows_of(data, row_per_unit=True, by=["country", "device"])[1::2]
    views = ["overall", *["country"] * 2, *["device"] * 2, *["country, device"] * 4]
    assert [row["breakdown"] for row in rows] == views
    assert [row["effect_differs"] for row in rows] == [None, False, False] + [True] * 6
    assert "The effect differs by device." in rows[0]["note"]
    assert {row["decision"] for row in rows} == {"ship"}
    for by, found in ((None, rows[:1]), ("device", rows[3:5])):
        alone = rows_of(data, row_per_unit=True, by=by)[1::2][-len(found) :]
        for name in ("n", "mean", "lift_lower", "e_value"):
            assert [r[name] for r in found] == pytest.approx([r[name] for r in alone], rel=1e-9)


def test_a_metric_that_a_few_units_carry_is_pointed_out_until_it_is_capped():
    rng = np.random.default_rng(0)
    data = {"arm": ["a", "b"] * 2000, "x": rng.lognormal(0, 1, 4000)}
    assert rows_of(data, row_per_unit=True)[1]["note"] is None
    data["x"][1] = 5000
    assert "A few users carry" in rows_of(data, row_per_unit=True)[1]["note"]
    control, variant = rows_of(data, row_per_unit=True, cap={"x": 25})
    assert (control["note"], variant["note"]) == ("No user counts for more than 25.", None)
    assert variant["mean"] == pytest.approx(np.minimum(data["x"][1::2], 25).mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"final": True, "live": True}, "cannot be live"),
        ({"final": True, "max_units": 5}, "not both"),
        ({"cap": "x=-1"}, "above 0"),
        ({"cap": "y=5"}, "metric"),
        ({"metric": "x:p100"}, "below 100"),
        ({"within": "7d"}, "needs `time`|need `unit`"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(sb.UsageError, match=message):
        make_experiments(unit="user", **options)


@pytest.mark.parametrize(
    ("column", "noun"), [("Patient_ID", "patients"), ("visitors", "visitors"), ("uid", "users")]
)
def test_the_advice_names_the_units_after_their_column(column, noun):
    ab = make_experiments(trials=column)
    ab.update({"arm": ["a", "b"], column: [9000, 9000], "x": [100, 300]})
    assert ab.snapshot()["advice"][1].as_py().endswith(f"over 18,000 {noun}.")
