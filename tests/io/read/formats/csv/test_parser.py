import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io import limits
from streambayes.io.read.formats import text


def test_keys_are_text_exactly_as_written(load):
    keys = ["007", "7", "NA", "NO", "18446744073709551616", "18446744073709551617", "", " a"]
    assert load("k,x\n" + "".join(f"{key},1\n" for key in keys)).keys == keys


def test_a_late_fraction_is_not_rounded(load):
    assert sum(load("x\n" + "1\n" * 30_000 + "1.5\n", by=None).values) == 30_001.5


def test_an_expression_sees_missing_words_as_null(load):
    assert load("x\n20\nNaN\nNA\n", "x > 15", by=None).values == [1, None, None]


@pytest.mark.parametrize("after", [0, 3])
@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (b"a,1,2", "has 3 fields, but the header has 2"),
        (b"a,1,", "has 3 fields"),
        (b"a", "has 1 field,"),
        (b'a,"1', "quote that is never closed"),
        (b'"a,1', "quote that is never closed"),
        (b"\xff,1", "`encoding`"),
        (b"a" * limits.ROW_CHARACTERS + b",1", "longer than"),
        (b"a" * 9_000_000 + b",1", "longer than"),
    ],
    ids=range(8),
)
def test_a_broken_row_is_named_and_costs_no_other(load, row, problem, after):
    loaded = load(b"k,x\n" + b"a,1\n" * 100 + row + b"\n" + b'"b",2\n' * after)
    assert loaded.values == [1] * 100 + [2] * after
    assert loaded.rows == [*range(2, 102), *range(103, 103 + after)]
    (broken,) = loaded.broken
    assert broken.row == 102
    assert problem in broken.problem
    assert broken.text == row.decode(errors="backslashreplace")[: limits.ROW_CHARACTERS]


@pytest.mark.parametrize("row", ["a,1,2,3,4,5,6", "a", '"a,1'])
def test_a_broken_first_row_is_not_taken_for_the_header(load, row):
    loaded = load(f"k,x\n{row}\nb,2\n")
    assert (loaded.values, [broken.row for broken in loaded.broken]) == ([2], [2])


def test_rows_that_all_have_a_field_too_many_are_all_broken(load):
    assert [row.row for row in load("k,x\na,1,5\nb,2,5\nc,3,5\n").broken] == [2, 3, 4]


@pytest.mark.parametrize(
    "saved",
    [
        "k;x\nä;1,5\nb;2\n",
        "k\tx\nä\t1.5\nb\t2",
        "k|x\r\nä|1.5\r\nb|2\r\n",
        "k,x\rä,1.5\rb,2\r",
        "\ufeffk,x\nä,1.5\n\ufeffk,x\nb,2\n",
        "k\tx\r\nä\t1,5\r\nb\t2\r\n".encode("utf-16"),
        "sep=:\nk:x\nä:1.5\nb:2\n",
        "Report, final\n\nk,x,y,z\nä,1.5,,\nb,2,,\n",
        "x\nk,x\nä,1.5\nb,2\n",
        "Report,\n,\nk,x\nä,1.5\n,\n  \n\nb,2\n\n",
        "Source,survey\nYear,2024\nk,x\nä,1.5\nb,2\n",
        'K , X , note\nä , 1.5 , "a, b"\n"b" , 2 , c\n',
        "k,x\nä,1.5,\nb,2,\n",
        "k,x,\nä,1.5\nb,2\n",
        '"k","x"\n"ä","1,5"\n"b","2"\n',
        'k,x,note\nä,1.5,"two\nlines, ""quoted"""\nb,2,5" disk\n',
    ],
)
def test_csv_as_people_save_it(load, saved):
    assert load(saved).pairs == [("ä", 1.5), ("b", 2)]


SPARK_PART = "part-00000-6c328c54-ae4b-4ada-8e33-d56785f7e819-c000.csv"
SPARK_CELLS = {
    r'"27\" monitor"': '27" monitor',
    "C:\\dir\\": "C:\\dir\\",
    r'"a,b\\"': "a,b\\",
    r'"x\\\"y"': 'x\\"y',
    r'"\""': '"',
    r'"\"start"': '"start',
    '""': "",
    '"a\nb"': "a\nb",
    r'"\\\\srv\\share, x"': r"\\srv\share, x",
    r'"end\""': 'end"',
    r'"{\"a\":\"b\",\"c\":1}"': '{"a":"b","c":1}',
    r'"a\"\"b"': 'a""b',
}
"""Cells as Spark 4 writes them by default, and what they stand for."""


@pytest.mark.parametrize("name", ["events.csv", SPARK_PART])
def test_backslash_escapes_are_read_as_spark_writes_them(load, name):
    loaded = load("k,x\n" + "".join(f"{cell},1\n" for cell in SPARK_CELLS), name=name)
    assert loaded.pairs == [(key, 1) for key in SPARK_CELLS.values()]


def test_a_backslash_escape_is_read_after_the_first_rows_too(load):
    assert load("k,x\n" + "a,1\n" * 2000 + '"27\\" monitor",2\n').pairs[-1] == ('27" monitor', 2)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_backslashes_in_standard_csv_are_text(load, quoting):
    keys = ["C:\\dir\\", "\\\\srv\\a, b\\", '{"a":"say \\"hi\\""}', "a,\\\\", '5\\"', "\\"]
    saved = io.StringIO()
    csv.writer(saved, quoting=quoting).writerows([("k", "x", "y"), *((k, 1, k) for k in keys)])
    assert load(saved.getvalue()).pairs == [(key, 1) for key in keys]


def test_options_override_what_is_found(load):
    saved = "k:x\nk:x:y\nk:x\nä:1.500\nb:nd\n".encode("cp1252")
    options = {"delimiter": ":", "decimal": ",", "encoding": "cp1252", "missing": ("ND",)}
    loaded = load(saved, skip=2, **options)
    assert (loaded.pairs, loaded.rows) == ([("ä", 1500), ("b", None)], [4, 5])


def test_rows_are_numbered_as_in_a_spreadsheet(load):
    assert load('Title\n\nk,x\n"a\nb",1\n\nk,x\nc,2\n').rows == [4, 7]


def test_a_row_is_blank_only_if_all_its_cells_are(load):
    assert load("k,x,y\n,,1\n,,\nk,x,1\n").rows == [2, 4]


def test_a_blank_line_in_a_single_column_is_missing(load):
    assert load("x\n1\n\n2\n", by=None).values == [1, None, 2]


def test_a_value_in_the_data_is_not_taken_for_a_column(load):
    with pytest.raises(UsageError, match="no column 'speed'"):
        load("k,metric,y\nk,speed,1\nk,speed,2\n", "speed")
    assert load("k,y\na,1\nb,1\n", "1", by=None).values == [1, 1]


@pytest.mark.parametrize(
    ("saved", "values"),
    [
        ("k;x\na;1.234\nb;2,5\n", [1234, 2.5]),
        ("k;x\na;1.234\nb;2.5\n", [1.234, 2.5]),
        ("k;x;y\na;1,234;0,5\n", [1.234]),
        ('k,x\na,"1,234"\nb,2.5\n', [1234, 2.5]),
        ('k,x,tags\na,1.234,"1,5"\n', [1.234]),
    ],
)
def test_other_numbers_settle_a_doubtful_mark(load, saved, values):
    assert load(saved).values == values


@pytest.mark.parametrize("saved", ["k;x\na;1.234\n", "k;x\na;1,234\n", 'k,x\na,"1,234"\n'])
def test_a_doubtful_mark_alone_asks_for_the_option(load, saved):
    ((row, _, problem),) = load(saved).invalid
    assert row == 2
    assert "decimal" in problem


def test_a_single_column_of_decimal_commas_needs_the_option(load):
    assert "decimal" in load("x\n1,5\n2,5\n", by=None).broken[0].problem
    assert load("x\n1,5\n2,5\n", by=None, decimal=",").values == [1.5, 2.5]


def test_a_header_in_another_encoding_asks_for_the_option(load):
    with pytest.raises(UsageError, match="`encoding`"):
        load("k,größe\na,1\n".encode("cp1252"), "größe")


def test_a_header_alone_gives_an_empty_chunk_with_its_columns(load):
    (chunk,) = load("k,x,y").chunks
    assert (chunk.batch.num_rows, chunk.batch.schema.names) == (0, ["k", "x"])


def test_a_line_without_end_is_refused(load, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 4 * limits.MIB)
    with pytest.raises(LimitError, match=r"events\.csv: a line runs on"):
        load(gzip.compress(b"k,x\na,1\n" + b"0" * 16 * limits.MIB, 1))


def test_too_many_columns_are_refused(load):
    with pytest.raises(LimitError, match="columns"):
        load("k,x" + ",y" * limits.COLUMNS + "\n")


def test_bytes_that_are_not_text_are_refused(load):
    with pytest.raises(DataError, match="not text"):
        load(bytes(range(1, 256)) + bytes(9))


reusing_fixtures = settings(max_examples=60, suppress_health_check=list(HealthCheck))


@reusing_fixtures
@given(
    st.lists(st.text('ab,;"\n\r é', max_size=5), max_size=12),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(12, 60),
)
def test_any_keys_come_back_wherever_blocks_end(load, monkeypatch, keys, quoting, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    saved = io.StringIO()
    csv.writer(saved, quoting=quoting).writerows([("x", "k"), *enumerate(keys)])
    loaded = load(saved.getvalue())
    assert loaded.pairs == [(key, place) for place, key in enumerate(keys)]
    assert loaded.rows == list(range(2, 2 + len(keys)))


@reusing_fixtures
@given(st.lists(st.text('a,"\\\n', max_size=6), max_size=12), st.integers(12, 60))
@example(['",\n'], 60)
def test_any_keys_come_back_from_sparks_escapes(load, monkeypatch, keys, block):
    def written(key):
        escaped = key.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(key) & set(',"\n') else key

    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    saved = "x,k\n" + "".join(f"{place},{written(key)}\n" for place, key in enumerate(keys))
    assert load(saved, name=SPARK_PART).pairs == [(key, place) for place, key in enumerate(keys)]


@reusing_fixtures
@given(st.lists(st.sampled_from(['"', ",", "\n", "\r", "a", "a,1\n", '"a",1\n']), max_size=25))
def test_broken_text_is_read_the_same_wherever_blocks_end(load, monkeypatch, pieces):
    outcomes = []
    for block in (4096, 16, 23):
        monkeypatch.setattr(text, "BLOCK_BYTES", block)
        loaded = load("k,x\n" + "a,1\n" * 30 + "".join(pieces))
        outcomes.append((loaded.keys, loaded.values, loaded.rows, loaded.broken))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(
    ("name", "column", "header_row", "place", "delimiter", "encoding"),
    [
        ("erionite", "Cp", 1, 1, ";", "ascii"),
        ("eurostat_fx", "Value", 1, 4, ",", "ascii"),
        ("nba_scores", "nu_prime_eta", 1, 9, ",", "ascii"),
        ("pla_talc", 'E"(1.000 Hz)/MPa', 24, 4, ",", "latin-1"),
        ("pruefung_decimal_comma", "Prüfung2", 1, 1, ";", "utf-8"),
        ("worldbank_rail", "2015", 5, 59, ",", "utf-8-sig"),
        ("camborne", "sun", 6, 10, ",", "ascii"),
    ],
)
def test_files_from_the_wild_give_their_numbers(
    load, reference_data, name, column, header_row, place, delimiter, encoding
):
    path = reference_data / "formats" / "csv" / f"{name}.csv"
    with path.open(encoding=encoding, newline="") as file:
        cells = [
            row[place] for row in list(csv.reader(file, delimiter=delimiter))[header_row:] if row
        ]
    expected = [
        None if c in ("", ":", "---", "hours") else float(c.replace(",", ".")) for c in cells
    ]
    loaded = load(path, column, by=None)
    assert loaded.values == expected
    assert not loaded.broken
    assert loaded.invalid == ([(7, "hours", "is not a number")] if name == "camborne" else [])
