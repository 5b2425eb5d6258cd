import duckdb
import pyarrow.csv
import pyarrow.parquet
import pytest

import streambayes as sb


def result(data, **options):
    ab = sb.Experiments(**options)
    ab.update(data)
    return ab.snapshot()


def test_cookie_cats(reference_data):
    data = pyarrow.csv.read_csv(reference_data / "ab/cookie_cats.csv")
    options = {"variant": "version", "control": "gate_30", "unit": "userid"}
    rows = result(data, metric=["retention_7", "sum_gamerounds"], **options).to_pylist()
    counts = [(round(row["n"] * row["mean"]), row["n"]) for row in rows[:2]]
    assert counts == [(8502, 44_700), (8279, 45_489)]
    assert rows[0]["p_best"] == pytest.approx(0.99922266, abs=1e-8)
    assert (rows[3]["verdict"], rows[3]["e_value"] < 1) == ("continue", True)
    final = result(data, metric="retention_7", final=True, **options).to_pylist()[1]
    assert (final["verdict"], final["decision"]) == ("worse", "reject")


def test_upworthys_mismatches_lie_in_the_window_that_its_authors_warn_of(reference_data):
    data = pyarrow.csv.read_csv(reference_data / "ab/upworthy.csv")
    options = {"experiment": "test", "variant": "arm", "control": "A", "trials": "impressions"}
    found = result(data, metric="clicks", **options)  # noqa: F841
    tally = duckdb.sql("""
        SELECT count(*) FILTER (reason LIKE '%mismatch%'), count(*)
        FROM found JOIN data ON experiment = test AND variant = arm WHERE variant = 'A'
        GROUP BY created BETWEEN '2013-06-25' AND '2014-01-10' ORDER BY 2
    """).fetchall()
    assert tally == [(537, 1049), (4, 3824)]


def test_asos_has_more_findings_than_growthbooks_default_gives(reference_data):
    wide = pyarrow.parquet.read_table(reference_data / "ab/asos.parquet")  # noqa: F841
    data = duckdb.sql("""
        SELECT *, 'c' AS arm, count_c AS n, mean_c AS x, variance_c AS v FROM wide
        UNION ALL SELECT *, 't', count_t, mean_t, variance_t FROM wide
    """)
    options = {"variant": "arm", "control": "c", "count": "n", "variance": "v", "split": "any"}
    series = ["experiment_id", "variant_id", "metric_id"]
    found = result(
        data, experiment=series, metric="x", cumulative=True, time="time_since_start", **options
    )
    verdicts = found["verdict"].drop_null().to_pylist()
    assert len(verdicts) == 396
    assert verdicts.count("better") + verdicts.count("worse") >= 83


@pytest.mark.parametrize("time", [None, "timestamp"])
def test_udacitys_users_in_both_groups_are_left_out(reference_data, time):
    ab = sb.Experiments(
        variant="group", control="control", unit="user_id", metric="converted", time=time
    )
    ab.update(pyarrow.parquet.read_table(reference_data / "ab/udacity.parquet"))
    control, treatment = ab.snapshot().to_pylist()
    assert control["n"] + treatment["n"] == 290_584 - 1895
    assert "1,895 units" in control["reason"]
    assert treatment["verdict"] == "continue"
