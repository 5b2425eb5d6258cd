"""Units are compared within their period of enrolment, so that a ramp makes no false winner."""

import numpy as np
import pyarrow as pa
import pytest
import scipy

import streambayes as sb
from tests.experiments.helpers import make_experiments, rows_of

SCHEDULE = "a=95,b=5; a=75,b=25 from 10; a,b from 20"


def ramp(lift, units=90_000, shares=(0.05, 0.25, 0.5), seed=0):
    """The base rate doubles over thirty days, while the variant's share rises."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 30, units))
    treated = rng.random(units) < np.take(shares, (t // 10).astype(int))
    x = rng.random(units) < 0.1 * (1 + t / 30) * (1 + lift * treated)
    return pa.table({"user": np.arange(units), "t": t, "arm": np.where(treated, "b", "a"), "x": x})


def by_day(rows):
    days = rows.set_column(1, "t", pa.array(np.floor(rows["t"].to_numpy())))
    sums = days.group_by(["t", "arm"]).aggregate([("x", "sum"), ("x", "count")])
    return sums.rename_columns({"x_sum": "x", "x_count": "n"})


@pytest.mark.parametrize("split", ["any", SCHEDULE])
@pytest.mark.parametrize("kind", [{"unit": "user"}, {"row_per_unit": True}, {"trials": "n"}])
def test_a_ramp_under_a_rising_rate_gives_the_true_lift(split, kind):
    for lift, decision in ((0, "continue"), (0.25, "ship")):
        rows = by_day(ramp(lift)) if "trials" in kind else ramp(lift)
        more = {"incremental": True} if "trials" in kind else {}
        control, variant = rows_of(rows, time="t", split=split, **kind, **more)
        assert variant["lift_lower"] < lift < variant["lift_upper"]
        assert variant["lift"] == pytest.approx(variant["mean"] / control["mean"] - 1)
        assert variant["lift"] == pytest.approx(lift, abs=0.05)
        assert (variant["decision"], control["n"] + variant["n"]) == (decision, 90_000)


@pytest.mark.parametrize(
    ("shares", "decision"), [((0.05, 0.25, 0.5), "invalid"), ((0.1,) * 3, "continue")]
)
def test_running_totals_are_not_compared_across_a_ramp(shares, decision):
    days = by_day(ramp(0, shares=shares)).sort_by("t").to_pandas()
    days[["n", "x"]] = days.groupby("arm")[["n", "x"]].cumsum()
    assert (
        rows_of(days, trials="n", cumulative=True, time="t", split="any")[1]["decision"] == decision
    )


@pytest.mark.parametrize("split", ["any", "a=9,b=1; a,b from 7"])
@pytest.mark.parametrize("live", [False, True])
def test_users_whom_a_ramp_moves_stay_in_their_first_variant(split, live):
    """Buckets move from the control on day 7, and the most active users come back to see it."""
    rng = np.random.default_rng(0)
    bucket, visits = rng.random(30_000), rng.geometric(0.3, 30_000)
    user = np.repeat(np.arange(30_000), visits)
    t = rng.uniform(0, 14, len(user))
    arm = np.where(bucket[user] < np.where(t < 7, 0.1, 0.5), "b", "a")
    rows = pa.table({"user": user, "t": t, "arm": arm, "x": np.ones(len(t))})
    options = {"unit": "user", "time": "t", "within": 3, "split": split, "live": live}
    control, variant = rows_of(rows if split != "any" else rows.sort_by("t"), **options)
    assert variant["lift_lower"] < 0 < variant["lift_upper"]
    assert variant["decision"] == "continue"
    assert "count for their first" in control["note"]


def test_a_schedule_may_start_with_the_control_alone_and_end_without_it():
    rows = ramp(0.25, shares=(0, 0.5, 1))
    options = {"unit": "user", "time": "t", "max_units": 200_000}
    row = rows_of(rows, split="a; a,b from 10; a=0,b=1 from 20", **options)[1]
    assert (row["decision"], row["lift"]) == ("ship", pytest.approx(0.25, abs=0.06))


def test_phases_are_weighed_as_cochran_weighs_strata():
    n, x = np.array([[9000, 1000], [4000, 4000]]), np.array([[900, 130], [1200, 1300]])
    data = {"arm": list("abab"), "t": [0, 0, 1, 1], "n": n.ravel(), "x": x.ravel()}
    options = {"trials": "n", "incremental": True, "time": "t", "split": "a=9,b=1; a,b from 1"}
    control, variant = rows_of(data, final=True, **options)
    weights = n.prod(axis=1) / n.sum(axis=1)
    assert [control["mean"], variant["mean"]] == pytest.approx(np.average(x / n, 0, weights))
    rates = x.sum(axis=1) / n.sum(axis=1)
    z = (weights @ np.diff(x / n)[:, 0]) / np.sqrt(weights @ (rates * (1 - rates)))
    assert -scipy.special.ndtri(variant["p_value"] / 2) == pytest.approx(z, rel=0.03)


def test_each_phase_is_tested_against_its_own_shares():
    rows = rows_of(ramp(0, shares=(0.05, 0.2, 0.53)), unit="user", time="t", split=SCHEDULE)
    assert rows[1]["decision"] == "invalid"
    assert "in phase 2 of the split" in rows[1]["reason"]


def test_a_variant_may_join_in_a_later_phase_but_not_before():
    def verdicts(early):
        data = {
            "arm": list("abcabc"),
            "t": [0] * 3 + [1] * 3,
            "n": [5000, 5000, early] + [3000] * 3,
        }
        data["x"] = np.array(data["n"]) // [10, 10, 10, 2, 2, 2]
        rows = rows_of(data, trials="n", incremental=True, time="t", split="a,b; a,b,c from 1")
        return [(row["verdict"], round(row["p_best"], 1)) for row in rows[1:]]

    assert [verdict for verdict, _ in verdicts(3)] == ["continue"] * 2
    assert all(0.2 <= chance <= 0.5 for _, chance in verdicts(3))
    assert verdicts(900)[0][0] == "invalid"


def test_a_steady_split_loses_next_to_nothing():
    rows = ramp(0.1, shares=(0.5,) * 3)
    free, fixed = (rows_of(rows, unit="user", time="t", split=s)[1] for s in ("any", None))
    widths = [row["lift_upper"] - row["lift_lower"] for row in (free, fixed)]
    assert widths[0] ** 2 / widths[1] ** 2 == pytest.approx(1, abs=0.015)


def test_segments_and_quantiles_are_weighed_too():
    rows = ramp(0, units=30_000)
    noise = np.random.default_rng(1).lognormal(0, 0.3, len(rows))
    rows = rows.append_column("ms", pa.array(noise * (100 + 5 * rows["t"].to_numpy())))
    found = rows_of(
        rows, metric=["ms", "ms:p90"], by="user % 2", unit="user", time="t", split="any"
    )
    user, t, arm, _, ms = (column.to_numpy() for column in rows.columns)
    share, expected = np.take([0.05, 0.25, 0.5], (t // 10).astype(int)), []
    weights = np.where(arm == "b", 1 - share, share)
    for segment in (user >= 0, user % 2 == 0, user % 2 == 1):
        sides = [segment & (arm == name) for name in "ab"]
        means = [np.average(ms[side], weights=weights[side]) for side in sides]
        p90 = [np.quantile(ms[s], 0.9, weights=weights[s], method="inverted_cdf") for s in sides]
        expected += [means[1] / means[0] - 1, p90[1] / p90[0] - 1]
    assert [row["lift"] for row in found[1::2]] == pytest.approx(expected, abs=0.007)


@pytest.mark.parametrize("first", ["a=95,b=5", "a=95,b=5; a=75,b=25 from 10"])
def test_a_live_experiment_changes_its_split(first):
    rows, options = ramp(0.25), {"unit": "user", "time": "t", "live": True}
    changed, planned = (make_experiments(split=each, **options) for each in (first, SCHEDULE))
    for ab in (changed, planned):
        ab.update(rows[:25_000])
    for wrong in ("a=75,b=25", "a=95,b=5; a,b from 3", None):
        with pytest.raises(sb.UsageError, match="`split`"):
            changed.change_split(wrong)
    changed.change_split(SCHEDULE)
    for ab in (changed, planned):
        ab.update(rows[25_000:])
    assert changed.snapshot() == planned.snapshot()


def test_a_stated_split_can_be_freed():
    rows = ramp(0, shares=(0.5, 0.1, 0.1))
    ab = make_experiments(unit="user", time="t", live=True)
    ab.update(rows[:29_000])
    ab.change_split("any")
    ab.update(rows[29_000:])
    assert ab.snapshot()["decision"].to_pylist() == [None, "continue"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "a,b; a=1,b=3 from 5"}, "needs `time`"),
        ({"split": "a,b; a,b from 5; a,b from 4", "time": "t"}, "later than"),
        ({"split": "a,b from 1; a,b from 4", "time": "t"}, "each but the first"),
        ({"split": "a,b; a,b from 2024-01-01", "time": "t"}, "as t is written"),
    ],
)
def test_a_faulty_schedule_is_refused(options, message):
    with pytest.raises(sb.UsageError, match=message):
        rows_of(ramp(0, units=10), unit="user", **options)
