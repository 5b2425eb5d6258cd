"""The calls answer each kind of frame in kind. A key's mean is (hits + 1) / (rows + 2)."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streambayes as sb

COLUMNS = {"k": ["b", "a", "b", "a"], "x": [1, 0, 1, 1]}
FRAME = pd.DataFrame(COLUMNS)
DAYS = pd.date_range("2024-03-30", periods=4, tz="Europe/Paris")


def estimate(data, **options):
    return sb.estimate(data, "bernoulli", value="x", **options)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (dict, pa.Table),
        (lambda _: FRAME.to_dict("records"), pa.Table),
        (pa.table, pa.Table),
        (lambda columns: pa.table(columns).to_reader(1), pa.Table),
        (lambda columns: duckdb.connect().from_arrow(pa.table(columns)), pa.Table),
        (pl.DataFrame, pl.DataFrame),
        (pl.LazyFrame, pl.DataFrame),
        (pd.DataFrame, pd.DataFrame),
        (lambda _: [FRAME[:1], pl.DataFrame(COLUMNS)[1:]], pd.DataFrame),
        (lambda _: FRAME.set_index("k"), pd.DataFrame),
        (lambda _: FRAME.assign(x=["1", 0, True, 1.0], other=object()), pd.DataFrame),
    ],
)
def test_the_result_is_of_the_caller_s_kind(make, kind):
    result = estimate(make(COLUMNS), by="k")
    assert type(result) is kind
    assert pa.table(result).select(["k", "mean"]).to_pydict() == {
        "k": ["a", "b"],
        "mean": [0.5, 0.75],
    }


def test_files_are_read_with_the_reading_options_and_can_be_written_too(tmp_path):
    for name in "12":
        (tmp_path / f"{name}.txt").write_text("An export\nk|x\na|1\na|?\n")
    reading = {"format": "csv", "delimiter": "|", "skip": 1, "missing_words": ["?"]}
    result = estimate(tmp_path / "*.txt", **reading, frame="polars", out=tmp_path / "out.parquet")
    assert result["mean"].to_list() == [0.75]
    assert pl.read_parquet(tmp_path / "out.parquet").equals(result)


@pytest.mark.parametrize(
    "keys",
    [
        pd.Categorical(["z", "a", None, "a"], ["z", "unused", "a"], ordered=True),
        pd.cut([11, 1, 5, 30], [0, 4, 10, 20]),
        pd.array([2**60, 2**60 + 1, None, 1], "Int64"),
        DAYS,
    ],
)
def test_keys_keep_their_type_so_that_the_result_joins_its_frame(keys):
    result = estimate(frame := FRAME.assign(k=keys), by="k")
    assert result["k"].dtype == frame["k"].dtype
    sizes = frame.groupby("k", dropna=False, observed=True)["x"].transform("size")
    assert frame.merge(result, how="left")["n"].tolist() == sizes.tolist()


def test_an_index_of_times_is_the_column_index():
    result = estimate(FRAME.set_index(DAYS), time="index", window="1d", timezone="Europe/Paris")
    assert result["window_start"].tolist() == DAYS.tolist()
    months = pd.period_range("2024-01", periods=4, freq="M")
    result = estimate(FRAME.set_index(months), by="index")
    assert result["index"].tolist() == months.to_timestamp().tolist()


def test_a_named_range_is_a_key_and_the_frame_is_left_alone():
    frame = FRAME.rename_axis("i")
    assert estimate(frame, by="i")["i"].tolist() == [0, 1, 2, 3]
    assert list(frame) == ["k", "x"]


def test_an_empty_frame_gives_the_usual_columns():
    result = estimate(FRAME[:0], by="k", top=1)
    assert (len(result), list(result)) == (0, list(estimate(FRAME, by="k")))
