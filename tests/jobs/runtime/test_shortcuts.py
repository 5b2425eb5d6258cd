"""A run prunes row groups, parses ahead and spares the sort, and its results do not show it."""

import os
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read import chunks, sorting
from streambayes.io.read.formats import parquet, text
from streambayes.jobs.runtime import feeder

ROWS = np.arange(1000)
LOG = pa.table(
    {
        "n": ROWS,
        "x": pa.array(np.where(ROWS % 50, ROWS / 10, np.nan), mask=ROWS % 70 == 1),
        "tenth": (ROWS // 100 / 10).astype(np.float32),
        "big": ROWS.astype(np.uint64) + np.uint64(2**63 - 500),
        "t": pa.array(
            [datetime(2026, 1, 1) + timedelta(hours=n) for n in range(1000)], "timestamp[s]"
        ),
        "day": [date(2026, 1, 1) + timedelta(n // 100) for n in range(1000)],
        "city": [None if n == 950 else "ab"[n >= 450] for n in range(1000)],
        "arm": ["old", "new"] * 500,
        "y": np.sin(ROWS),
    }
)


@pytest.fixture
def groups_read(command, monkeypatch):
    pq.write_table(LOG, "log.parquet", row_group_size=100)
    pq.write_table(LOG, "bare.parquet", row_group_size=100, write_statistics=False)
    read, indices = parquet._Reader._read, []
    monkeypatch.setattr(parquet, "_MIN_PRUNED", 0)
    monkeypatch.setattr(
        parquet._Reader, "_read", lambda r, g: indices.append(g.index) or read(r, g)
    )
    return indices


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("n < 200", [0, 1]),
        ("200 >= n AND y > 0", [0, 1, 2]),
        ("n = 555", [5]),
        ("n > 5000", []),
        ("x BETWEEN 25 AND 31", [2, 3]),
        ("tenth <= 0.1", [0, 1]),
        ("big > 9223372036854776207", [9]),
        ("t >= '2026-02-07 12:00'", [9]),
        ("day = '2026-01-03'", [2]),
        ("city = 'a'", [0, 1, 2, 3, 4, 9]),
        ("city IS NULL", [4, 9]),
        ("n % 500 = 50", range(10)),
        ("n < 100 OR n > 900", range(10)),
        ("n = '55x'", range(10)),
    ],
)
def test_only_row_groups_that_may_pass_the_filter_are_read(command, groups_read, where, kept):
    line = f'--model normal --value y --by arm --where "{where}"'
    pruned = command(f"run log.parquet {line}")
    assert sorted(groups_read) == list(kept)
    whole = command(f"run bare.parquet {line}")
    assert (pruned.status, pruned.out, pruned.err) == (whole.status, whole.out, whole.err)


def test_a_row_group_that_one_model_needs_is_read_and_rows_keep_their_numbers(command, groups_read):
    model = '[[models]]\nmodel = "poisson"\nvalue = "{}"\nwhere = "{}"\nout = "{}.csv"\n'
    Path("job.toml").write_text(model.format("n", "n < 9", "a") + model.format("y", "n = 555", "b"))
    assert "log.parquet, row 556: " in command("run log.parquet --config job.toml").err
    assert {0, 5} == set(groups_read)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(chunks, "MIN_CHUNK_ROWS", 1)
    monkeypatch.setattr(feeder, "_MIN_PREPARED_ROWS", 1)
    monkeypatch.setattr("streambayes.io.read.formats.csv.layout._SAMPLE_ROWS", 4)


def test_what_a_late_batch_shows_of_units_and_dates_holds_for_those_parsed_before_it(
    command, small_chunks
):
    rows = ["1/1/2026,0"] * 900 + ["13/1/2026,5 ms"] + ["1/14/2026,1 s", "1/1/2026,2 s"] * 900
    Path("log.csv").write_text("\n".join(["t,x", *rows]))
    outcome = command("run log.csv --model normal --value x --time t --rejects bad.csv")
    assert float(outcome.column("mean")[0]) == pytest.approx((5 + 900 * 2000) / 1801)
    assert outcome.err.count("x is read in ms") == 1
    assert "900 rejected" in outcome.err


@pytest.mark.parametrize(
    ("late", "value", "typed"),
    [
        ("a,NA,7", "x", {"x", "n"}),
        ("a, 2.50 ,7", "x / 2", {"x", "n"}),
        ('a,"1,234.5",7', "x", {"x", "n"}),
        ("a,2.50,7", "x LIKE '%0'", {"n"}),
        ("a,9007199254740993,7", "x > 9007199254740992", {"x", "n"}),
        ("a,nan(1),7", "x", {"x", "n"}),
        ("a,5 ms,7", "x", {"x", "n"}),
        (",,\nk,x,n\nGrand Total,99,99", "x", {"x", "n"}),
    ],
)
def test_numbers_parsed_by_the_reader_are_those_of_the_text(
    command, small_chunks, monkeypatch, late, value, typed
):
    rows = [f"{'ab'[n % 2]},{n % 7}.25,{n % 9}" for n in range(30_000)]
    Path("log.csv").write_text("\n".join(["k,x,n", *rows, late, *rows[:9]]))
    line, seen = f'run log.csv --model normal --by k --where "n > 1" --value "{value}"', set()
    feed = feeder.Feeder._feed

    def note_types(self, chunk, holds):
        seen.update(field.name for field in chunk.batch.schema if field.type == pa.float64())
        feed(self, chunk, holds)

    monkeypatch.setattr(feeder.Feeder, "_feed", note_types)
    outcome = command(line)
    assert seen == typed
    monkeypatch.setattr(ColumnSelector, "list_textual", lambda _, names: set(names))
    assert outcome == command(line)


@pytest.mark.parametrize(
    "line",
    [
        "run {} --model normal --value y --by arm --time t --expire 365d",
        "ab {} --metric y --variant arm --control old --time t --unit n",
    ],
)
@pytest.mark.parametrize("early", [None, 3, 900])
def test_a_log_in_order_is_not_sorted_and_any_other_is(
    command, small_chunks, monkeypatch, line, early
):
    order = ROWS if early is None else np.insert(ROWS[1:], early, 0)
    pyarrow.csv.write_csv(LOG.take(order), "log.csv")
    pyarrow.csv.write_csv(LOG.take(ROWS[::-1]), "reversed.csv")
    line += ' --where "n % 7 <> 1" --rejects bad.csv'
    expected = command(line.format("reversed.csv"))
    monkeypatch.setattr(sorting, "RUN_BYTES", 10_000)
    add, sorted_rows = sorting._ExternalSorter.add, []
    monkeypatch.setattr(
        sorting._ExternalSorter,
        "add",
        lambda s, rows: sorted_rows.append(len(rows)) or add(s, rows),
    )
    outcome = command(line.format("log.csv"))
    assert outcome.column("n") == expected.column("n")
    np.testing.assert_allclose(*(np.array(o.column("mean"), float) for o in (outcome, expected)))
    assert sum(sorted_rows) == (0 if early is None else 1000)
    assert ("log.csv, row 902 is earlier" in outcome.err) == (early == 900)


def test_a_bad_row_on_a_pipe_that_stays_open_stops_the_run(command, monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        print("k,x\n" + "a,1\n" * 2000 + "a,zz", file=producer, flush=True)
        assert "row 2002: x is 'zz'" in command("run - --model normal --value x").err


def test_broken_rows_count_towards_what_is_held_to_see_if_a_log_is_in_order(monkeypatch):
    monkeypatch.setattr(sorting, "RUN_BYTES", 10_000)
    broken = chunks.Chunk("log", broken=[chunks.BrokenRow(1, "", "is bad")] * 100)
    source = iter([broken] * 50)
    assert next(sorting.pass_in_order(source, None)) is broken
    assert len(list(source)) == 49


def test_a_column_of_another_type_than_its_schema_says_does_not_abort_pruning(command, groups_read):
    pq.write_table(LOG.select(["n"]), "log.parquet", use_dictionary=False)
    data, described = Path("log.parquet").read_bytes(), b"\x1c\x15\x04\x19"
    assert data.count(described) == 1
    Path("log.parquet").write_bytes(data.replace(described, b"\x1c\x15\x02\x19"))
    outcome = command('run log.parquet --model normal --value n --where "n > 5000"')
    assert groups_read == [0] or "it is cut short or damaged" in outcome.err
