import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from tests.experiments.helpers import make_experiments, rows_of

ASKS = "cumulative=True if .* incremental=True if"


def days(*, summed, count=12):
    """An A/A test in which b is ahead by chance, by too little for a verdict."""
    n = np.random.default_rng(0).integers(900, 1100, (count, 1)).repeat(2, axis=1)
    x = (n * [0.1, 0.11]).astype(int)
    n, x = (each.cumsum(axis=0) if summed else each for each in (n, x))
    times = np.arange(2 * count) // 2
    return pa.table({"arm": ["a", "b"] * count, "t": times, "n": n.ravel(), "x": x.ravel()})


@pytest.mark.parametrize("options", [{}, {"time": "t"}])
@pytest.mark.parametrize(
    "order", [np.arange(24), np.arange(24)[::-1], np.random.default_rng(1).permutation(24)]
)
def test_running_totals_are_never_added_up_unasked(order, options):
    totals, steps = (days(summed=summed).take(order) for summed in (True, False))
    with pytest.raises(sb.UsageError, match=ASKS):
        rows_of(totals, trials="n", **options)
    told = rows_of(totals, trials="n", cumulative=True, **options)
    assert told == rows_of(steps, trials="n", **options)
    assert told[1]["verdict"] == "continue"
    assert rows_of(totals, trials="n", incremental=True, **options)[1]["verdict"] == "better"


@pytest.mark.parametrize("size", [1, 5, 24])
def test_a_total_that_falls_once_is_noticed_however_the_batches_are_cut(size):
    data = days(summed=True).to_pydict()
    data["n"][12] -= 1500
    ab = make_experiments(trials="n", every=4)
    for batch in pa.table(data).to_batches(size):
        ab.update(batch)
    with pytest.raises(sb.UsageError, match=ASKS):
        ab.snapshot()


def test_live_they_get_no_verdict_until_it_is_said_even_after_a_restart(tmp_path):
    ab = make_experiments(trials="n", live=True)
    for number, batch in enumerate(days(summed=True).to_batches(2)):
        ab.update(batch)
        if number == 6:
            ab.save(tmp_path / "early")
            ab = sb.Experiments.load(tmp_path / "early")
    row = ab.snapshot().to_pylist()[1]
    assert (row["verdict"], row["e_value"]) == ("continue", 1)
    assert "incremental" in row["reason"]
    ab.save(tmp_path / "late")
    ab = sb.Experiments.load(tmp_path / "late", incremental=True)
    assert ab.snapshot()["verdict"].to_pylist() == [None, "better"]


def test_live_counts_that_rose_by_chance_are_judged_once_they_fall():
    ab, verdicts = make_experiments(trials="n", live=True), []
    for n, x in ((100, [10, 10]), (2000, [200, 400]), (1900, [190, 380])):
        ab.update({"arm": ["a", "b"], "n": [n, n], "x": x})
        verdicts.append(ab.snapshot()["verdict"][1].as_py())
    assert verdicts == ["continue", "continue", "better"]


def test_totals_that_stand_still_after_the_test_has_ended_are_noticed():
    data = days(summed=True, count=5).take([*range(10), *[8, 9] * 40])
    with pytest.raises(sb.UsageError, match=ASKS):
        rows_of(data, trials="n", every=2)


def test_totals_without_times_are_not_compared_if_only_one_is_stale():
    data = {"arm": list("abab"), "n": [900, 900, 1800, 1800], "x": [1, 1, 2, 2]}
    _, row = rows_of(data | {"v": [1, 1, 1, None]}, count="n", variance="v", cumulative=True)
    assert (row["verdict"], row["e_value"]) == ("continue", 1)
    assert "same span of time" in row["reason"]


def test_running_totals_of_segments_are_not_taken_for_one():
    one = days(summed=True)
    other = one.set_column(2, "n", [one["n"].to_numpy() + 50])
    both = pa.concat_tables(t.append_column("c", [[c] * 24]) for c, t in (("x", one), ("y", other)))
    with pytest.raises(sb.UsageError, match="several running totals for one time"):
        rows_of(both, trials="n", cumulative=True, time="t")
    assert len(rows_of(both, trials="n", cumulative=True, time="t", by="c")) == 6
    corrected = pa.concat_tables([one, other.slice(22)])
    found = rows_of(corrected, trials="n", cumulative=True, time="t")
    assert found[0]["n"] == other["n"][22].as_py()
