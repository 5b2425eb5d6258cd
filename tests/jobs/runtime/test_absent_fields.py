"""A column that some of the input lacks is null there, and one that all lacks is an error."""

import json
import sys
import zipfile
from io import BytesIO, TextIOWrapper
from itertools import permutations
from pathlib import Path

import pyarrow as pa
import pytest

from streambayes.io.read.formats import text
from streambayes.io.write.sinks import open_sink

ERRORS = '--model bernoulli --value "error is not null"'
HEALTHY, FAILED = '{"k": "a"}\n', '{"k": "a", "error": {"code": 5}}\n'


def save(path, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    with open_sink(str(path)) as sink:
        sink.write(pa.table(columns))


def pipe(monkeypatch, lines):
    monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(lines.encode())))


def counts(outcome):
    """The trials and successes behind a Bernoulli posterior with a flat prior."""
    (n,), (mean,) = outcome.column("n"), outcome.column("mean")
    return int(n), round(float(mean) * (int(n) + 2) - 1)


@pytest.mark.parametrize("format", ["parquet", "arrow", "arrows", "csv", "jsonl", "csv.gz"])
def test_parts_that_lack_a_column_give_nulls_in_any_order(command, format):
    save(f"whole.{format}", k=["a", "b"], x=[1, 0], other=[5, 5])
    save(f"no_x.{format}", k=["a"], other=[5])
    save(f"no_k.{format}", x=[1, 1, 1], other=[5, 5, 5])
    for order in permutations(["whole", "no_x", "no_k"]):
        files = " ".join(f"{name}.{format}" for name in order)
        outcome = command(f"run {files} --model bernoulli --value x --by k")
        found = dict(zip(outcome.column("k"), outcome.column("n"), strict=True))
        assert found == {"a": "1", "b": "1", "": "3"}
        assert "6 read = 5 used + 1 missing" in outcome.err
        assert (f"no_x.{format} has no column 'x'" in outcome.err) == (format != "jsonl")


@pytest.mark.parametrize("more", ["", "--time t --half-life 1000000", "--state kept"])
def test_a_column_may_be_in_a_file_of_another_format(command, more):
    save("parts/1.parquet", t=[3, 1])
    save("parts/2.csv", t=[2])
    Path("parts/3.jsonl").write_text('{"t": 4}\n{"t": 5, "Error": "timeout"}\n')
    assert counts(command(f"run parts {ERRORS} {more}")) == (5, 1)


def test_the_members_of_an_archive_are_parts(command):
    with zipfile.ZipFile("parts.zip", "w") as archive:
        archive.writestr("1.csv", "k\na\n")
        archive.writestr("2.csv", "k,error\na,timeout\n")
    assert counts(command(f"run parts.zip {ERRORS}")) == (2, 1)


def test_a_file_without_a_header_is_not_a_part_that_lacks_the_columns(command):
    Path("1.csv").write_text("k,error\na,timeout\n")
    Path("2.csv").write_text("a,timeout\nb,timeout\n")
    outcome = command(f"run 1.csv 2.csv {ERRORS}")
    assert outcome.status == 2
    assert "2.csv: In 'error is not null': There is no column 'error'" in outcome.err


@pytest.mark.parametrize("files", ["1.csv 2.parquet", "3.jsonl", "3.jsonl 1.csv", "-"])
@pytest.mark.parametrize("more", ["", "--state kept"])
def test_a_column_that_no_input_has_is_a_misspelling(command, monkeypatch, files, more):
    save("1.csv", k=["a"], errors=["timeout"])
    save("2.parquet", k=["a"], errors=["timeout"])
    save("3.jsonl", k=["a"], errors=["timeout"])
    pipe(monkeypatch, Path("3.jsonl").read_text())
    outcome = command(f"run {files} {ERRORS} {more} --out result.csv")
    assert outcome.status == 2
    assert "There is no column 'error'. Did you mean 'errors'?" in outcome.err
    assert not Path("result.csv").exists()


def test_a_field_may_first_appear_late_in_a_pipe(command, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 8192)
    pipe(monkeypatch, HEALTHY * 3000 + "{}\n" + FAILED)
    assert counts(command(f"run - {ERRORS}")) == (3002, 1)


def test_a_nested_field_is_not_taken_from_its_parent(command, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 8192)
    Path("log.jsonl").write_text('{"error": {"text": "?"}}\n{"error": null}\n' * 1000 + FAILED)
    assert counts(command('run log.jsonl --model bernoulli --value "error.code is null"')) == (
        2001,
        2000,
    )
    outcome = command('run log.jsonl --model bernoulli --value "error.cod is null"')
    assert "Did you mean 'error.code'" in outcome.err


@pytest.mark.parametrize("name", ["has-failed", "has failed", "@failed"])
def test_a_late_field_may_have_a_name_that_is_not_sql(command, monkeypatch, name):
    monkeypatch.setattr(text, "BLOCK_BYTES", 8192)
    Path("log.jsonl").write_text(HEALTHY * 3000 + json.dumps({name: 1}) + "\n")
    assert counts(command(f"run log.jsonl --model bernoulli --value '{name}'")) == (1, 1)


def test_a_later_run_need_not_show_the_field_again(command):
    Path("monday.jsonl").write_text(HEALTHY + FAILED)
    Path("tuesday.jsonl").write_text('{"k": "b"}\n' * 2)
    assert counts(command(f"run monday.jsonl {ERRORS} --state kept")) == (2, 1)
    outcome = command(f"run tuesday.jsonl {ERRORS} --state kept")
    assert counts(outcome) == (4, 1)
    assert "No input has had the field 'error' yet" in outcome.err


def test_experiments_read_parts_that_lack_a_metric(command):
    save("1.parquet", user=[1, 2, 3, 4], arm=["old", "old", "new", "new"])
    save("2.parquet", user=[1, 3, 4], arm=["old", "new", "new"], revenue=[2.0, 4.0, 6.0])
    line = "ab 1.parquet 2.parquet --unit user --variant arm --control old --metric revenue"
    assert list(map(float, command(line).column("mean"))) == [1, 5]


@pytest.mark.parametrize("format", ["parquet", "arrow", "arrows"])
def test_a_struct_may_lack_a_field_that_another_part_has(command, format):
    save(f"parts/1.{format}", u=[{"a": 1}, None])
    save(f"parts/2.{format}", u=[{"a": 2, "b": 3}])
    run = "run parts --model normal --parameter mean --value"
    assert command(f"{run} u.b").column("n") == ["1"]
    assert command(f'{run} "u.a + coalesce(u.b, 0)"').column("mean") == ["3.0"]
    misspelt = command(f"{run} u.c")
    assert (misspelt.status, "There is no column 'u.c'" in misspelt.err) == (2, True)


def test_an_absent_field_may_be_named_like_a_call(command):
    Path("1.jsonl").write_text(HEALTHY)
    Path("2.jsonl").write_text('{"k": "a", "latency(ms)": 3}\n')
    run = "run 1.jsonl 2.jsonl --model normal --parameter mean --value"
    assert command(f'{run} "latency(ms)"').column("mean") == ["3.0"]
    assert "There is no column 'ms'" in command(f'{run} "ln(ms)"').err
