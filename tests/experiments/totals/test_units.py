import duckdb
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from tests.experiments.helpers import events, make_experiments, rows_of, samples


def brief(rows):
    return [(row["n"], row["mean"]) for row in rows]


def test_one_user_on_two_days_is_one_unit_and_a_blank_adds_zero():
    data = {"user": [1, 1, 2, 3], "arm": list("aaab"), "x": [2.0, 3.0, None, 7.0]}
    assert brief(rows_of(data, unit="user")) == [(2, 2.5), (1, 7)]


def test_one_unit_in_each_arm_is_too_little():
    _, row = rows_of({"user": [1, 2], "arm": ["a", "b"], "x": [2.0, 3.0]}, unit="user")
    assert (row["verdict"], row["e_value"], row["lift_lower"]) == ("continue", 1, None)
    assert "Too little data" in row["reason"]


def test_a_user_in_both_arms_is_left_out_of_both_however_large():
    data = {
        "user": [99, *range(21), 99, 44, 99],
        "arm": ["a"] * 22 + list("bba"),
        "x": [-1e12, *(x := [-0.1, 0.4, 0.6] * 7), 1, 5, 8],
    }
    rows = rows_of(data, unit="user")
    assert brief(rows) == [(21, pytest.approx(0.3)), (1, 5)]
    assert rows[0]["upper"] == pytest.approx(rows_of(samples(x), row_per_unit=True)[0]["upper"])
    assert "1 unit was seen in two variants" in rows[0]["reason"]


@pytest.mark.parametrize("split", [None, "a,b"])
@pytest.mark.parametrize("kind", [list, lambda names: pa.array(names).dictionary_encode()])
def test_spaces_around_a_variants_name_make_no_new_variant(split, kind):
    data = {"user": [1, 1, 2, 3, 4], "x": [1, 2, 3, 4, 5]}
    clean, spaced = (
        rows_of(data | {"arm": arms}, unit="user", split=split)
        for arms in ([*"aabb", None], kind([" a", "a", "b\xa0", "b ", " "]))
    )
    assert spaced == clean


def test_a_large_offset_costs_no_digits():
    x = np.arange(20.0)
    (row,) = rows_of(samples(1e9 + x, user=np.arange(20)), unit="user")
    assert row["upper"] - 1e9 == pytest.approx(
        stats.ttest_1samp(x, 0).confidence_interval().high, abs=1e-6
    )


@pytest.mark.parametrize(
    ("values", "metric", "mean"),
    [
        ([True, True, None, False], "x", 0.5),
        (["TRUE", "yes", "", "false"], "x", 0.5),
        ([1, 1, 0, 0], "x", 1),
        (["1", "1", "NA", "0"], "x", 1),
        ([3, 4, 0, None], "x:any", 0.5),
        ([3, 4, 0, None], "x > 1", 0.5),
        (["3", "4", "0", ""], "x > 1", 0.5),
        ([True, True, False, False], "x:sum", 1),
        ([3, 4, 1, None], "x/(x IS NOT NULL)", 8 / 3),
    ],
)
def test_numbers_add_up_and_booleans_are_true_if_ever_true(values, metric, mean):
    data = pa.table({"user": [1, 1, 2, 2], "arm": ["a"] * 4, "x": values})
    ab = make_experiments(unit="user", metric=metric)
    ab.update(pa.Table.from_batches(data.to_batches(1)))
    assert brief(ab.snapshot().to_pylist()) == [(2, pytest.approx(mean))]


def test_units_are_those_that_sql_finds():
    data = events(0)
    metrics = ["x", "clicked", "x/views"]
    rows = rows_of(data, experiment="test", by="country", unit="user", metric=metrics)
    expected = duckdb.sql("""
        SELECT count(*), avg(x), avg(clicked::INT), sum(x) / sum(views) FROM (
            SELECT test, min(country) AS country, min(arm) AS arm, coalesce(sum(x), 0) AS x,
                bool_or(clicked) AS clicked, sum(views) AS views
            FROM data GROUP BY test, "user" HAVING count(DISTINCT arm) = 1
        ) GROUP BY test, ROLLUP (country), arm ORDER BY test, country NULLS FIRST, arm
    """).fetchall()
    for place, metric in enumerate(metrics, 1):
        found = brief(row for row in rows if row["metric"] == metric)
        assert found == [(row[0], pytest.approx(row[place])) for row in expected]
    assert list(rows[0])[:4] == ["experiment", "country", "breakdown", "metric"]


def test_a_ratio_has_the_variance_of_the_delta_method():
    rng = np.random.default_rng(0)
    views = rng.integers(1, 30, 500)
    x = rng.binomial(views, rng.beta(1, 4, 500)) + 0.5
    (row,) = rows_of(samples(x, views=views), row_per_unit=True, metric="x/views")
    gradient = np.array([1, -x.mean() / views.mean()]) / views.mean()
    error = np.sqrt(gradient @ np.cov(x, views) @ gradient / 500)
    assert row["lower"] == pytest.approx(x.sum() / views.sum() - stats.t.ppf(0.975, 499) * error)


def test_a_covariate_gives_the_difference_of_a_regression_and_a_narrower_interval():
    rng = np.random.default_rng(1)
    before, treated = rng.normal(10, 3, 2000), np.arange(2000) >= 1000
    x = before + 0.3 * treated + rng.normal(size=2000)
    once = samples(x[:1000] / 2, x[1000:] / 2, before=before, user=np.arange(2000))
    twice = pa.concat_tables([once, once])
    (_, plain), (_, row) = (rows_of(twice, unit="user", covariate=c) for c in (None, "x=before"))
    fit = np.linalg.lstsq(np.column_stack([treated, before, np.ones(2000)]), x)[0]
    assert row["difference"] == pytest.approx(fit[0])
    assert row["lift_upper"] - row["lift_lower"] < 0.35 * (
        plain["lift_upper"] - plain["lift_lower"]
    )
    assert (plain["verdict"], row["verdict"]) == ("continue", "better")


@pytest.mark.parametrize(
    "options", [{"covariate": "x"}, {"metric": "x * 1e-200"}, {"metric": "x/(1e-200)"}]
)
def test_rounding_underflow_and_overflow_make_no_winner(options):
    data = samples(*np.random.default_rng(0).lognormal(size=(2, 300)))
    assert rows_of(data, row_per_unit=True, **options)[1]["verdict"] == "continue"


def test_a_blank_in_a_units_only_row_must_be_explained():
    data = {"arm": list("aaab"), "x": [1.0, None, 5.0, 2.0], "y": [1, 1, 1, 1]}
    for skip_bad in (False, True):
        with pytest.raises(
            sb.BadRowError, match=r"Row 1.*x is.*missing=\"zero\".*missing=\"skip\""
        ):
            make_experiments(row_per_unit=True).update(data, skip_bad=skip_bad)
    assert brief(rows_of(data, row_per_unit=True, missing="zero"))[0] == (3, 2)
    skipped = rows_of(data, row_per_unit=True, missing="skip", metric="x,y")
    assert brief(skipped) == [(2, 3), (1, 2), (3, 1), (1, 1)]


def test_rows_without_a_unit_or_with_neither_variant_nor_value_are_missing():
    ab = make_experiments(unit="user", where="x IS DISTINCT FROM 9")
    ab.update(
        {
            "user": ["1", "", None, "2", "3", "4"],
            "arm": ["a", "a", "a", "", None, "b"],
            "x": [1, 1, 1, 1, None, 9],
        }
    )
    assert ab.counts == sb.Counts(used=2, missing=3, filtered=1)


def summarised(parts):
    columns = {"n": len, "x": np.mean, "v": lambda x: np.var(x, ddof=1) if len(x) > 1 else None}
    table = {name: [f(x) for _, x in parts] for name, f in columns.items()}
    return pa.table({"arm": [arm for arm, _ in parts], "t": np.arange(len(parts)) // 2, **table})


def test_summaries_give_what_their_units_give():
    x = dict(zip("ab", np.random.default_rng(2).normal(5, 4, (2, 300)), strict=True))
    spans, options = [(0, 1), (1, 120), (120, 300)], {"count": "n", "variance": "v"}
    steps = summarised([(arm, x[arm][start:stop]) for start, stop in spans for arm in x])
    totals = summarised([(arm, x[arm][:stop]) for _, stop in spans for arm in x])
    expected = rows_of(samples(*x.values()), row_per_unit=True)
    for rows in (
        rows_of(steps, incremental=True, **options),
        rows_of(totals.take([5, 4, 3, 2, 1, 0]), cumulative=True, **options),
        rows_of(totals.take([5, 0, 3, 2, 1, 4]), cumulative=True, time="t", **options),
    ):
        for name in ("n", "mean", "p_best", "lift_lower", "e_value"):
            assert [r[name] for r in rows] == pytest.approx([r[name] for r in expected])


def test_a_later_cumulative_row_counts_though_it_is_smaller_but_not_if_it_is_blank():
    data = {"arm": ["a"] * 3, "t": [1, 2, 3], "n": [50, 40, 60], "x": [1, 2, 3], "v": [1, 1, None]}
    assert brief(rows_of(data, count="n", variance="v", cumulative=True, time="t")) == [(40, 2)]


@pytest.mark.parametrize(
    ("options", "values", "words"),
    [
        ({"unit": "n"}, ["1", "ten"], "x is 'ten', which is not a number"),
        ({"unit": "n"}, [1, np.inf], "x is inf"),
        ({"unit": "n"}, ["true", "2.5"], "x is 2.5, but earlier rows are true or false"),
        ({"trials": "n"}, [1, 6], "x is 6, but with `trials`"),
        ({"trials": "n"}, [1, 0.5], "x is 0.5, but with `trials`"),
        ({"count": "x", "variance": "n"}, [1, 2.5], "a number of units is whole"),
        ({"count": "n", "variance": "x"}, [1, -1], "a variance is not negative"),
        ({"unit": "n", "split": "a,c"}, [1, 1], "arm is 'b', which is not among the variants"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(options, values, words):
    ab, data = make_experiments(**options), {"arm": ["a", "b"], "n": [4, 5], "x": values}
    with pytest.raises(sb.BadRowError, match=words):
        ab.update(data)
    assert (len(ab.snapshot()), ab.counts.read) == (0, 0)
    assert [row.position for row in ab.update(data, skip_bad=True)] == [1]
    assert ab.counts == sb.Counts(used=1, rejected=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Say what a row is.*unit=.*row_per_unit=True.*trials="),
        ({"unit": "u", "trials": "n"}, "Say what a row is"),
        ({"count": "n"}, "go together"),
        ({"trials": "n", "metric": "a/b"}, "each unit's values"),
        ({"unit": "u", "split": "b=1,c=1"}, "no control 'a'"),
        ({"unit": "u", "split": "a=1,b=0"}, "two variants must have a share"),
        ({"unit": "u", "alpha": 5}, "fraction"),
        ({"unit": "u", "lower_is_better": "y"}, "no metric 'y'"),
        ({"unit": "u", "guardrail": "x"}, "named twice"),
        ({"unit": "u", "lift_prior": {"sd": -1}}, "sd above 0"),
        ({"unit": "u", "every": "1d"}, "needs `time`"),
        ({"unit": "u", "margn": 0.1}, "Did you mean 'margin'"),
    ],
)
def test_wrong_options_are_explained(options, words):
    with pytest.raises(sb.UsageError, match=words):
        make_experiments(**options)


@pytest.mark.parametrize(
    ("other", "way"), [("B", "letter case"), ("b.", "their spelling"), ("\uff42", "their spelling")]
)
def test_variants_that_differ_only_in_spelling_are_in_doubt_until_a_split_names_them(other, way):
    data = {"test": list("sssttt"), "arm": [*"ab", other, *"aab"], "x": [1.0, 2, 3, 4, 5, 6]}

    def rows(**options):
        return rows_of(data, row_per_unit=True, experiment="test", **options)

    assert [row["verdict"] for row in rows()] == [*["invalid"] * 3, None, "continue"]
    assert f"'b' and '{other}' differ only in {way}" in rows()[0]["reason"]
    assert brief(rows(split="a,b")) == [(1, 1), (2, 2.5), (2, 4.5), (1, 6)]
    assert brief(rows(split=f"a,b,{other}")[:3]) == [(1, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("encoded", [False, True])
def test_a_lone_experiments_split_takes_in_other_spellings_too(live, encoded):
    arms = pa.array(["a", "b", " B", None, "\uff21."])
    data = {"arm": arms.dictionary_encode() if encoded else arms, "x": [1.0, 2, 3, 4, 5]}
    assert brief(rows_of(data, row_per_unit=True, split="a,b", live=live)) == [(2, 3), (2, 2.5)]
    with pytest.raises(sb.BadRowError, match="'C', which is not among"):
        rows_of({"arm": ["a", "C"], "x": [1, 2]}, row_per_unit=True, split="a,b", live=live)
