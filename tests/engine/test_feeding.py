"""Updates from files, and the arguments that rank a snapshot."""

import pytest

import streambayes as sb


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_files_are_taken_whole_or_not_at_all(write):
    paths = [write("a.csv", "k,x\na,1\nb,0\n"), write("b.csv", "k,x\na,1,9\na,7\nb,\n")]
    engine = sb.Engine("bernoulli", value="x", by="k")
    with pytest.raises(sb.BadRowError, match=r"b\.csv, row 2: the row has 3 fields"):
        engine.update(paths)
    assert engine.counts == sb.Counts()
    bad = engine.update(paths, skip_bad=True)
    assert [(row.position, row.value) for row in bad] == [(2, "a,1,9"), (3, "7")]
    assert engine.counts == sb.Counts(used=2, missing=1, rejected=2)
    assert engine.snapshot()["mean"].to_pylist() == pytest.approx([2 / 3, 1 / 3])


def test_files_are_sorted_where_the_order_matters(write):
    engine = sb.Engine("bernoulli", value="x", time="t", expire=5)
    assert engine.update(write("a.csv", "t,x\n21,1\n0,0\n20,1\n")) == []
    assert engine.snapshot()["mean"].to_pylist() == [0.75]


@pytest.mark.slow
@pytest.mark.parametrize("joins", [False, True])
def test_experiments_read_files_as_they_do_tables(write, joins):
    design = {"variant": "arm", "control": "old", "metric": "x", "unit": "u", "time": "t"}
    exposures = write("who.csv", "u,arm,t\n1,old,1\n2,new,1\n") if joins else None
    experiments = sb.Experiments(**design, exposures=exposures)
    text = (
        "u,t,x\n2,4,5\n1,3,2\n2,2,1\n" if joins else "u,arm,t,x\n2,new,4,5\n1,old,3,2\n2,new,2,1\n"
    )
    assert experiments.update(str(write("events.csv", text))) == []
    assert experiments.snapshot()["mean"].to_pylist() == [2, 6]


def test_a_snapshot_is_ranked_as_by_the_command():
    engine = sb.Engine("bernoulli", value="x", by="k")
    engine.update({"k": ["a", "b", "b", "c"], "x": [1, 1, 1, 0]})
    assert engine.snapshot(top=2, parameter="p")["k"].to_pylist() == ["b", "a"]
    assert engine.snapshot(sort="mean:asc")["k"].to_pylist() == ["c", "a", "b"]
    with pytest.raises(sb.UsageError, match="no parameter 'q'"):
        engine.snapshot(parameter=["q"], changed=True)
    assert len(engine.snapshot(changed=True)) == 3
