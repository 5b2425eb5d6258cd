import gzip
import io
import sys
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io import limits
from streambayes.io.read.formats.excel import reader
from streambayes.io.sources import read

TABLE = [["k", "x"], ["a", 1], ["b", 2.5]]
PAIRS = [("a", 1), ("b", 2.5)]
SHEET = "xl/worksheets/sheet1.xml"


def written(*rows, at=(0, 0), edit=None, **options):
    """A workbook by XlsxWriter, which lays out its files as Excel does. A tuple has a format."""
    with xlsxwriter.Workbook(data := io.BytesIO(), {"in_memory": True, **options}) as book:
        sheet = book.add_worksheet()
        for r, row in enumerate(rows, at[0]):
            for c, cell in enumerate(row, at[1]):
                value, code = cell if isinstance(cell, tuple) else (cell, None)
                sheet.write(r, c, value, code and book.add_format({"num_format": code}))
        if edit:
            edit(sheet)
    return data.getvalue()


def sheets(hidden=(), merged=(), **tables):
    """A workbook by openpyxl, which stores no result for a formula."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in tables.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(data := io.BytesIO())
    return data.getvalue()


def rewritten(data, edit, part=SHEET):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if part in (name, None) else old.read(name))
    return out.getvalue()


@pytest.fixture
def load(load):
    return lambda data, *columns, name="book.xlsx", **options: load(
        data, *columns, name=name, **options
    )


def test_a_report_gives_its_table_under_the_row_numbers_of_the_sheet(load):
    rows = [["k", None, "day", "x"], ['a, "b"\nc', None, "Mon", 1], [], ["b", None, "Tue", " 2.5 "]]
    rows += [["c", None, "Wed"], ["Total", None, None, 3.5], [], ["Source: the ledger of March"]]

    def add_titles(sheet):
        sheet.merge_range("A1:F1", "Sales")
        sheet.write("B2", "In euros")

    loaded = load(written(*rows, at=(3, 2), edit=add_titles))
    assert (loaded.keys, loaded.values) == (['a, "b"\nc', "b", "c"], [1, 2.5, None])
    assert loaded.rows == [5, 7, 8]
    assert [(row.row, row.is_error) for row in loaded.broken] == [(9, False), (11, False)]


@pytest.mark.parametrize("date_1904", [False, True])
def test_cells_are_written_as_in_a_clean_file(tmp_path, date_1904):
    cells = {
        "2024-02-29": (date(2024, 2, 29), "d-mmm-yy"),
        "2024-03-01": (date(2024, 3, 1), 31),
        "2024-02-29 00:00:00": (datetime(2024, 2, 29), "m/d/yy h:mm"),
        "2024-02-29 23:59:59.250000": (datetime(2024, 2, 29, 23, 59, 59, 250000), "yyyy-mm-dd"),
        "08:30:00": (time(8, 30), "h:mm AM/PM"),
        "91800 s": (timedelta(hours=25.5), "[h]:mm"),
        "90.5 s": (90.5 / 86400, "mm:ss.0"),
        "0.045": (0.045, "0.0%"),
        "1234.567": (1234.567, '#,##0 "days"'),
        "00501": (501, "00000"),
        "007": "007",
        "123456789012345": 123456789012345,
        "1e-07": 1e-7,
        "TRUE": True,
        "a\rb _x0041_": "a\rb _x0041_",
    }
    path = tmp_path / "book"
    rows = ([n, cell] for n, cell in enumerate(cells.values()))
    path.write_bytes(written(["n", "cell"], *rows, date_1904=date_1904))
    (chunk,) = read([str(path)], lambda _: ["n", "cell"], dictionary=["cell"])
    assert chunk.batch["cell"].to_pylist() == list(cells)


def test_formulas_give_their_stored_results(load):
    def add_formulas(sheet):
        for row, result in enumerate([4, 0, "", "#N/A", "#DIV/0!", True], 1):
            sheet.write_formula(row, 1, "=C1", None, result)

    data = written(["k", "x"], *[["a"]] * 6, edit=add_formulas)
    loaded = load(rewritten(data, lambda xml: xml.replace(b'"B4"', b'"B4" t="str"')))
    assert (loaded.values, loaded.broken) == ([4, 0, None, None, None, 1], [])
    assert loaded.invalid == [(6, "#DIV/0!", "is not a number")]


@pytest.mark.parametrize("write", [lambda rows: sheets(a=rows), lambda rows: written(*rows)])
def test_a_formula_without_a_result_is_a_broken_row_only_where_it_is_needed(load, write):
    rows = [["k", "x", "y"], ["a", 1, "=B2"], ["b", "=B2*2", 1], ["=A2", 3, 1], ["c", 4, 1]]
    loaded = load(write([*rows, ["Summe", "=SUM(B2:B5)"]]))
    assert (loaded.values, loaded.rows) == ([1, 4], [2, 5])
    assert [(row.row, row.is_error) for row in loaded.broken] == [(3, True), (4, True), (6, False)]
    assert "formula in 'x' whose result is not stored" in loaded.broken[0].problem


def test_a_merged_label_holds_for_its_rows_but_a_merged_value_is_in_doubt(load):
    rows = [["k", "year", "x"], ["a", 2020, 1], [None, None, 2], ["b", 2021, 3], [None, 2022, 4]]
    data = sheets(a=rows, merged=["A2:A3", "B2:B3"])
    assert load(data).pairs == [("a", 1), ("a", 2), ("b", 3), ("", 4)]
    assert load(data, "x", "year").keys == ["2020", "2020", "2021", "2022"]
    (broken,) = load(data, "year").broken
    assert (broken.row, broken.is_error, broken.text) == (3, True, "a,2020")


@pytest.mark.parametrize(("value", "expected"), [("Q2", [2, 5]), ("x", [7, 8])])
def test_a_header_may_have_two_levels(load, value, expected):
    rows = [["k", "Sales", None, "x"], [None, "Q1", "Q2"], ["a", 1, 2, 7], ["b", 4, 5, 8]]
    loaded = load(sheets(a=rows, merged=["A1:A2", "B1:C1", "D1:D2"]), value)
    assert loaded.pairs == list(zip("ab", expected, strict=True))


def test_stored_numbers_and_numbers_as_text_keep_their_own_decimal_marks(load):
    def column(*cells):
        return written(["k", "x"], *(["a", cell] for cell in cells))

    assert load(column(1.234, "2,5")).values == [1.234, 2.5]
    assert load(column(1.234, "1,234.5")).values == [1.234, 1234.5]
    assert [row for row, *_ in load(column(1.5, "1,234")).invalid] == [3]
    assert load(column(1.5, "1,234"), decimal=",").values == [1.5, 1.234]
    assert load(column(1.5, "1,234"), decimal=".").values == [1.5, 1234]


def test_the_sheet_is_the_visible_one_with_the_columns(load):
    other = [["k", "x"], ["z", 9]]
    data = sheets(["Old"], Notes=[["Read me"]], Old=other, Form=other[:1], Data=TABLE, Blank=[])
    assert load(data).pairs == PAIRS
    assert load(data).chunks[0].source.endswith("book.xlsx, sheet 'Data'")
    assert load(data, sheet="old").pairs == [("z", 9)]
    with pytest.raises(UsageError, match="Did you mean 'Data'"):
        load(data, sheet="Date")
    with pytest.raises(UsageError, match=r"no visible sheet.*'Old' \(hidden\)"):
        load(data, "y")
    with pytest.raises(UsageError, match=r"'Jan', 'Feb' could each be meant.*`sheet`"):
        load(sheets(Jan=TABLE, Feb=other))


def test_a_long_sheet_is_read_in_blocks(load, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 9000)
    pairs = [(f"key é{n}", n / 8) for n in range(3000)]
    loaded = load(written(["k", "x"], *map(list, pairs)))
    assert (loaded.pairs, loaded.rows) == (pairs, list(range(2, 3002)))
    assert len(loaded.chunks) > 3


def test_other_writers_and_wrappings_give_the_same(load):
    data = written(*TABLE)
    strict = b"purl.oclc.org/ooxml/spreadsheetml/main"
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006/main"
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as outer:
        outer.writestr("inner.xlsm", data)
    for variant in (
        gzip.compress(data),
        archive.getvalue(),
        written(*TABLE, in_memory=False, constant_memory=True),
        rewritten(data, lambda xml: xml.replace(usual, strict), None),
        rewritten(data, lambda xml: xml.replace(b' r="', b' was="')),
        rewritten(data, lambda xml: xml.replace(b'ref="A1:B3"', b'ref="A1"')),
    ):
        assert load(variant, name="download").pairs == PAIRS


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda xml: xml[: xml.index(b'<row r="3"')], DataError, "damaged"),
        (lambda xml: xml.replace(b"<v>2</v>", b"<v>99</v>"), DataError, "damaged"),
        (lambda xml: xml.replace(b'row r="3"', b'row r="9999999999"'), LimitError, "1,048,576"),
        (lambda xml: xml + b" " * 4_000_000, LimitError, "200 times"),
    ],
)
def test_a_damaged_sheet_or_a_zip_bomb_is_refused(load, monkeypatch, edit, error, message):
    monkeypatch.setattr(limits, "XML_BYTES", limits.MIB)
    with pytest.raises(error, match=rf"book\.xlsx: .*{message}"):
        load(rewritten(written(*TABLE), edit))


@pytest.mark.parametrize("limit", ["SHEET_BYTES", "SHARED_TEXT_BYTES", "XML_BYTES"])
def test_a_part_over_its_limit_is_refused(load, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(LimitError, match="Save the sheet as CSV"):
        load(written(*TABLE))


def test_what_is_no_workbook_gets_advice(load):
    with pytest.raises(DataError, match=r"Save it as \.xlsx"):
        load(b"\xd0\xcf\x11\xe0" + bytes(600), name="old.xls")
    with pytest.raises(DataError, match='format="csv"'):
        load("k,x\na,1\n")
    with pytest.raises(DataError, match="cut short"):
        load(written(*TABLE)[:-100])


def test_a_missing_extra_is_named(load, monkeypatch):
    data = written(*TABLE)
    for name in list(sys.modules):
        if name.startswith("openpyxl"):
            monkeypatch.setitem(sys.modules, name, None)
        elif name.startswith("streambayes.io.read.formats.excel."):
            monkeypatch.delitem(sys.modules, name)
    with pytest.raises(UsageError, match=r"needs openpyxl.*streambayes\[excel\]"):
        load(data)
