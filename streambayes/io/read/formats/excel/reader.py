"""Chooses a workbook's sheet, and reads it as CSV in which each row keeps its number."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from xml.etree.ElementTree import ParseError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import DataError, LimitError, StreambayesError, UsageError
from streambayes.io import arrays, limits
from streambayes.io.columns.names import require_column
from streambayes.io.columns.notation import NumberNotation, detect_decimal_marks
from streambayes.io.read.chunks import BrokenRow, Chunk
from streambayes.io.read.containers import Content
from streambayes.io.read.formats.excel import sheet as sheets
from streambayes.io.read.formats.excel.sheet import Number, Row, SheetReader
from streambayes.io.read.formats.excel.workbook import Sheet, Workbook
from streambayes.io.read.formats.lines import make_parser
from streambayes.io.read.options import ReadRequest
from streambayes.spelling import opt

_SAMPLE_ROWS = 1100
"""More than the CSV parser needs to settle a layout."""
_BLOCK_BYTES = limits.MIB
_PROBLEMS = {
    sheets.UNCALCULATED: "has a formula in {!r} whose result is not stored (open the workbook in "
    "a spreadsheet, recalculate it and save it)",
    sheets.MERGED: "shares a merged number in {!r} with the row above, so it may count once or for "
    "each row (unmerge the cells, and fill those that count)",
    sheets.UNCALCULATED_TOTAL: "is a total of the column {!r}",
}


_UNMARKED = dict.fromkeys(map(ord, _PROBLEMS))


def read(content: Content, request: ReadRequest) -> Iterator[Chunk]:
    """Yield the chunks of the sheet that the user named, or of the only one that can be meant."""
    if not content.head.startswith(b"PK"):
        raise DataError(f"it is not an .xlsx workbook. If it is text, give {opt.format('csv')}.")
    # The text is of this module's making, and a workbook is whole, so nothing need wait.
    options = replace(request.options, format="csv", delimiter=",", encoding=None)
    request = replace(request, options=options, lenient=False)
    with content.random_access() as file, zipfile.ZipFile(file) as archive:
        try:
            workbook = Workbook(archive)
            sheet = _choose_sheet(workbook, request)
            source = content.name + f", sheet {sheet.name!r}" * (len(workbook.sheets) > 1)
            with closing(SheetReader(workbook, sheet).rows()) as rows:
                yield from _read_rows(rows, source, request)
        except StreambayesError:
            raise
        except (ParseError, LookupError, ValueError, NotImplementedError) as error:
            raise DataError(f"the workbook is damaged ({error}).") from None


def _choose_sheet(workbook: Workbook, request: ReadRequest) -> Sheet:
    """Return the named sheet, or else the visible one that has the needed columns."""
    by_name = {sheet.name: sheet for sheet in workbook.sheets}
    if request.options.sheet is not None:
        return by_name[require_column(request.options.sheet, list(by_name), "sheet")]
    visible = [sheet for sheet in workbook.sheets if not sheet.is_hidden]
    if len(workbook.sheets) == len(visible) == 1:
        return visible[0]
    fitting: list[Sheet] = []
    empty: list[Sheet] = []
    errors: dict[Sheet, UsageError] = {}
    for sheet in visible:
        # With a lookup of its own, so that a sheet which is not read leaves no trace.
        lookup = request.projection.__call__
        trial = ReadRequest(lookup, request.options, partitions=request.partitions)
        try:
            with closing(SheetReader(workbook, sheet).rows()) as rows:
                chunks = list(_read_rows(islice(rows, _SAMPLE_ROWS), "", trial))
        except UsageError as error:
            errors[sheet] = error
        else:
            if any(len(chunk.batch) or chunk.broken for chunk in chunks):
                fitting.append(sheet)
            elif chunks:
                empty.append(sheet)
    if len(fitting) > 1:
        names = ", ".join(repr(sheet.name) for sheet in fitting)
        raise UsageError(f"the sheets {names} could each be meant. Name one with {opt.sheet}.")
    if fitting or empty:
        return (fitting or empty)[0]
    if len(errors) == 1 and len(visible) == len(by_name):
        return next(iter(errors))
    names = ", ".join(repr(s.name) + " (hidden)" * s.is_hidden for s in workbook.sheets)
    causes = "".join(f"\nIn {sheet.name!r}: {error}" for sheet, error in islice(errors.items(), 5))
    raise UsageError(
        f"no visible sheet has the columns asked for. {opt.sheet} names one of {names}.{causes}"
    )


def _read_rows(rows: Iterator[Row], source: str, request: ReadRequest) -> Iterator[Chunk]:
    """Write rows as CSV, and parse that."""
    sample = _take_sample(rows)
    columns = _find_columns(sample)
    # Only numbers that are stored as text show how this workbook's author writes them.
    marks = {
        column: detect_decimal_marks(
            text for _, cells in sample if type(text := cells.get(column)) is str
        )
        for column in columns
    }
    stated = request.options.decimal
    commas = [c for c in columns if (stated == "," if stated else marks[c] == {","})]
    has_points = any("." in shown for shown in marks.values())
    parser = make_parser(source, "csv", request, {})
    for text, final in _write_csv(chain(sample, rows), columns, commas):
        for chunk in parser.feed(text, final=final, overdue=False):
            if any(mark in text for mark in _PROBLEMS):
                chunk = _reject_doubtful(chunk, request)
            yield chunk if has_points else replace(chunk, batch=_unstate_points(chunk.batch))


def _take_sample(rows: Iterator[Row]) -> list[Row]:
    sample, size = [], 0
    for row in islice(rows, _SAMPLE_ROWS):
        sample.append(row)
        if (size := size + sum(map(len, row[1].values()))) > limits.ROW_CHARACTERS:
            break
    return sample


def _find_columns(sample: list[Row]) -> list[int]:
    """Return the columns of the table, without margins that are empty or hold only titles."""
    lone = Counter(column for _, cells in sample if len(cells) == 1 for column in cells)
    columns = {column for _, cells in sample if len(cells) > 1 for column in cells}
    columns |= {column for column, count in lone.items() if 2 * count > len(sample)}
    return sorted(columns or lone)


def _write_csv(
    rows: Iterator[Row], columns: list[int], commas: list[int]
) -> Iterator[tuple[str, bool]]:
    """Yield blocks of CSV, and whether each is the last. `commas` take a decimal comma."""
    block, last, total = io.StringIO(), 0, 0
    writer = csv.writer(block)
    for number, cells in rows:
        if number > last + 1:
            block.write("\r\n" * (number - last - 1))
        for column in commas:
            if type(text := cells.get(column)) is Number:
                cells[column] = text.replace(".", ",")
        writer.writerow(map(cells.get, columns))
        last = number
        if block.tell() > _BLOCK_BYTES:
            if (total := total + block.tell()) > limits.SHEET_BYTES:
                raise LimitError(
                    f"its cells take more than the limit of {limits.SHEET_BYTES >> 30} GiB as text."
                )
            yield block.getvalue(), False
            writer = csv.writer(block := io.StringIO())
    yield block.getvalue(), True


def _reject_doubtful(chunk: Chunk, request: ReadRequest) -> Chunk:
    """Make a broken row of each row with a needed cell that is in doubt."""
    batch, names = chunk.batch, chunk.batch.schema.names
    needed, keys = request.needed_columns(names, allow_absent=True), request.key_names(names)
    # `send` asks for every column as a key, since only the server knows which are.
    keys = set() if request.every_field else keys
    found: dict[int, tuple[str, str]] = {}
    for index, name in enumerate(names):
        cells = batch.column(index)
        for mark in _PROBLEMS if name in needed else ():
            if mark != sheets.MERGED or name not in keys:
                marked = np.flatnonzero(arrays.is_true(pc.starts_with(cells, mark)))
                found |= dict.fromkeys(marked.tolist(), (mark, name))
        plain = pc.ascii_ltrim(cells, "".join(_PROBLEMS))
        batch = batch.set_column(index, batch.field(index), plain)
    numbers, kept = chunk.row_numbers(np.arange(len(batch))), np.ones(len(batch), np.bool_)
    broken = [replace(row, text=row.text.translate(_UNMARKED)) for row in chunk.broken]
    for position, (mark, name) in found.items():
        text = ",".join(cells[position].as_py() for cells in batch.columns)
        problem, is_error = _PROBLEMS[mark].format(name), mark != sheets.UNCALCULATED_TOTAL
        broken.append(BrokenRow(int(numbers[position]), text, problem, is_error))
        kept[position] = False
    broken.sort(key=lambda row: row.row)
    batch = batch.filter(arrays.from_numpy(kept))
    return replace(chunk, batch=batch, broken=broken, rows=numbers[kept])


def _unstate_points(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Withdraw decimal points that only stored numbers have shown, so that "1,234" is in doubt."""
    fields = [
        NumberNotation().attach(field) if NumberNotation.from_field(field).decimal == "." else field
        for field in batch.schema
    ]
    return pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(fields))
