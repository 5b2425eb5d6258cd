"""Reads JSON lines. Each field is read as text, so that no line's types constrain another's.

`JsonLinesParser` decides which fields to read and accounts for each line. The functions below it
find and extract fields, in DuckDB or, for a few lines, in Python.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import DataError, LimitError, StreambayesError, UsageError
from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.column import make_optional_field
from streambayes.io.columns.names import find_column, fold_name
from streambayes.io.columns.numbers import matches
from streambayes.io.columns.sql import database
from streambayes.io.columns.text_bytes import TextBytes
from streambayes.io.read.chunks import Chunk, renumber_chunk
from streambayes.io.read.formats import text as texts
from streambayes.io.read.options import ReadRequest

FieldPath = tuple[str, ...]
Fields = dict[str, list[FieldPath]]
"""The paths at which each name may lie. "a.b" may be a field so called, or b inside a."""

decode_json = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
_PYTHON_BYTES = 4096
"""Up to this size, Python has parsed the lines before a DuckDB query has begun."""
_SHALLOW_BRACKETS = 200
"""A line with no more is too shallow to overflow the stack of DuckDB's `json_structure`."""


_SAMPLE_LINES = 1000
_MAX_PIECE_LINES = 20 * texts.MAX_BROKEN_ROWS
_MAX_PIECE_FIELDS = 1000
_MAX_PIECE_CELLS = 2**24
_NO_FIELDS: Fields = {"": [("",)]}
"""What is read where no field is needed, since a batch needs a column to count its rows."""
_decode_typed = json.JSONDecoder(
    parse_int=lambda digits: digits if digits != "-0" and len(digits) < 19 else [],
    # Of two fields with one name, DuckDB takes the first.
    object_pairs_hook=lambda pairs: dict(reversed(pairs)),
).decode


class JsonLinesParser:
    """The `LineParser` for JSON lines, in which a field that a line lacks is null.

    Until each needed field has appeared, every block is searched for it, since only the data show
    how its name is spelled. `known` are the fields that the source has shown before.
    """

    settled = True

    def __init__(self, source: str, request: ReadRequest, known: Sequence[str] = ()) -> None:
        self._source, self._request = source, request
        self._found: Fields = {name: candidate_paths(name) for name in known}
        self._is_json = request.lenient
        self._has_sample = self._has_found_all = False
        self._stamp = request.projection.stamp("jsonl")
        """Says for which models the fields were found. A server's may change."""
        self._pending: list[str] = []
        self._searched = 0
        self.row = 1

    @property
    def memory(self) -> dict[str, Any]:
        return {"fields": list(self._found)}

    @property
    def is_ready(self) -> bool:
        is_current = self._stamp == self._request.projection.stamp("jsonl")
        return is_current and self._has_found_all and self.row > (self._request.options.skip or 0)

    def parse_ahead(self, block: texts.Block, following: texts.Block | None) -> texts.Finish | None:
        lines = texts.to_lines(block.data, texts.find_byte(block.data, "\n"))
        chunks = []
        for start in range(0, len(lines), _MAX_PIECE_LINES):
            piece = lines.slice(start, _MAX_PIECE_LINES)
            chunk = self._parse_lines(piece, np.zeros(len(piece), np.bool_), self._found)
            if len(chunk.broken) > texts.MAX_BROKEN_ROWS:
                return None
            chunks.append((chunk, start))

        def finish() -> list[Chunk]:
            first, self.row = self.row, self.row + len(lines)
            return [renumber_chunk(chunk, first + start) for chunk, start in chunks]

        return finish

    def parse_events(self, data: bytes) -> Chunk | None:
        lines = texts.to_lines(data, texts.find_byte(data, "\n"))
        if not self.is_ready or len(lines) > _MAX_PIECE_LINES:
            return None
        chunk = self._parse_lines(lines, np.zeros(len(lines), np.bool_), self._found)
        return renumber_chunk(chunk, 1) if len(chunk.batch) == len(lines) else None

    def take_back(self) -> str:
        pending, self._pending, self._searched = "".join(self._pending), [], 0
        return pending

    def feed(self, text: str, *, final: bool, overdue: bool) -> Iterator[Chunk]:
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if text:
            self._pending.append(text)
        self._is_json = self._is_json or _has_object(text)
        if not self._is_json:
            self._searched += len(text)
            self._require_json(final)
            return
        while self._pending:
            yield from self._parse_block(self._pending.pop(0))

    def _require_json(self, final: bool) -> None:
        """Raise if enough text has come, and none of its lines is an object."""
        searched = self._searched
        if (final or searched > limits.MIB) and any(block.strip() for block in self._pending):
            raise DataError(
                "it is not JSON lines, which has one whole {...} object on each line. "
                "To convert an array or indented JSON, use jq -c '.[]' or jq -c ."
            )
        if searched >= limits.BLANK_CHARACTERS:
            raise LimitError(f"its first {searched:,} characters are blank.")

    def _parse_block(self, block: str) -> Iterator[Chunk]:
        """Yield a chunk for each piece of a block of lines."""
        lines, undecoded = texts.split_lines(block)
        split = _split_by_fields if self._request.every_field else self._split_lines
        try:
            pieces = split(lines)
        except (UsageError, LimitError) as error:
            if not self._request.lenient:
                raise
            yield self._reject_lines(lines.to_pylist(), error)
            return
        for part, fields in pieces:
            first, self.row = self.row, self.row + len(part)
            skipped = min(max((self._request.options.skip or 0) + 1 - first, 0), len(part))
            chunk = self._parse_lines(part[skipped:], undecoded[skipped : len(part)], fields)
            yield renumber_chunk(chunk, first + skipped)
            undecoded = undecoded[len(part) :]

    def _split_lines(self, lines: pa.Array) -> list[tuple[pa.Array, Fields]]:
        if (stamp := self._request.projection.stamp("jsonl")) != self._stamp:
            self._stamp, self._has_sample, self._has_found_all = stamp, False, False
        fields = self._found if self._has_found_all else self._search_fields(lines)
        starts = range(0, len(lines), _MAX_PIECE_LINES)
        return [(lines.slice(start, _MAX_PIECE_LINES), fields) for start in starts]

    def _search_fields(self, lines: pa.Array) -> Fields:
        """Return the fields to read from these lines: the needed ones, whether present or not."""
        request, projection = self._request, self._request.projection
        # The other fields of the first lines are the suggestions for a misspelt name.
        shown = None if self._has_sample else find_fields(lines[:_SAMPLE_LINES])
        names = _limit_fields(self._with_found(shown or {}))
        stems = list(map(fold_name, self._absent(names)))
        if (stems or shown is None) and (everywhere := find_fields(lines)) is not None:
            # Later lines may have any number of names, as where ids are the keys of an object.
            alike = {n: p for n, p in everywhere.items() if any(s in fold_name(n) for s in stems)}
            shown = (shown or {}) | alike
            names = self._with_found(shown)
        absent = self._absent(names)
        names = self._without_parents(names, absent)
        needed = request.needed_columns([*names, *absent], allow_absent=True)
        self._found = {name: names[name] for name in needed if name in names}
        if shown is not None:
            self._has_sample, self._has_found_all = True, not absent
            projection.observe(request.available(list(names)))
            if absent and request.siblings:
                request.siblings.require_seen()
        return {name: names.get(name) or candidate_paths(name) for name in needed}

    def _with_found(self, shown: Fields) -> Fields:
        """Add the fields found earlier, unless these lines have their own spelling of the name."""
        own = set(map(fold_name, shown))
        return shown | {name: p for name, p in self._found.items() if fold_name(name) not in own}

    def _absent(self, names: Fields) -> list[str]:
        """Return the needed fields that are not among these. `user` does not provide `user.id`."""
        projection, available = self._request.projection, self._request.available(list(names))
        dotted = (name for name in projection.absent([]) if "." in name)
        nested = [name for name in dotted if not find_column(name, available)]
        return [*nested, *projection.absent([*available, *nested])]

    def _without_parents(self, names: Fields, absent: Sequence[str]) -> Fields:
        """Drop the parents of absent fields, unless they are needed themselves.

        An expression would take `user` for a struct in which to find an absent `user.id`.
        """
        parents = {fold_name(n[: dot.start()]) for n in absent for dot in re.finditer(r"\.", n)}
        parents -= set(map(fold_name, self._request.projection.absent([])))
        return {name: paths for name, paths in names.items() if fold_name(name) not in parents}

    def _reject_lines(self, lines: list[str], error: StreambayesError) -> Chunk:
        """Return all the lines as broken rows, for a source that must go on after an error."""
        broken = [
            texts.make_broken_row(
                row, line, _find_problem(line) or texts.describe_unreadable(error)
            )
            for row, line in enumerate(lines, self.row)
            if line.strip() and row > (self._request.options.skip or 0)
        ]
        self.row += len(lines)
        return Chunk(self._source, broken=broken)

    def _parse_lines(self, lines: pa.Array, undecoded: Mask, fields: Fields) -> Chunk:
        """Extract the fields of some lines as a chunk, whose rows are numbered from 0.

        A line that is no object is a broken row.
        """
        request, options, fields = self._request, self._request.options, fields or _NO_FIELDS
        columns, is_valid = extract_fields(lines, fields)
        too_long = texts.is_too_long(lines)
        is_valid &= ~(too_long | undecoded)
        rows: int | Positions = 0
        broken = []
        if not is_valid.all():
            left_out = np.flatnonzero(~is_valid)
            for i in left_out[~matches(lines.take(arrays.from_numpy(left_out)), r"\s*")].tolist():
                line = lines[i].as_py().rstrip("\r\n")
                found = str(texts.BAD_BYTES) if undecoded[i] else None
                found = texts.TOO_LONG if too_long[i] else found
                problem = found or _find_problem(line) or "is not valid JSON"
                broken.append(texts.make_broken_row(i, line, problem))
            lines, *columns = (c.filter(arrays.from_numpy(is_valid)) for c in (lines, *columns))
            rows = np.flatnonzero(is_valid)
        keys = request.key_names(list(fields))
        if request.every_field and options.decimal != ",":
            # Only the server knows which fields are keys, so all keep their numbers as written.
            keys = set(fields)
        for index, (name, paths) in enumerate(fields.items()):
            if name in keys or options.decimal == ",":
                mark = "." if name in keys else ","
                columns[index] = _respell_fractions(columns[index], lines, paths, mark)
        schema = pa.schema(map(make_optional_field, fields, (column.type for column in columns)))
        schema = schema.with_metadata(self._stamp) if request.whole_rows else schema
        batch = pa.RecordBatch.from_arrays(columns, schema=schema)
        whole = pc.ascii_rtrim(lines, "\r\n") if request.whole_rows else None
        return Chunk(self._source, batch, broken, rows=rows, lines=whole)


def _has_object(text: str) -> bool:
    return any(isinstance(parse_line(line[0]), dict) for line in re.finditer(r"[^\n]+", text))


def _limit_fields(fields: Fields) -> Fields:
    if len(fields) > limits.COLUMNS:
        raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} fields.")
    return fields


def _split_by_fields(lines: pa.Array) -> list[tuple[pa.Array, Fields]]:
    """Split lines into pieces, each with all its fields.

    Many different fields make short pieces.
    """
    fields = find_fields(lines) or {}
    is_small = len(fields) <= _MAX_PIECE_FIELDS and len(fields) * len(lines) <= _MAX_PIECE_CELLS
    if len(lines) == 1 or (is_small and len(lines) <= _MAX_PIECE_LINES):
        return [(lines, _limit_fields(fields))]
    half = len(lines) // 2
    return [*_split_by_fields(lines[:half]), *_split_by_fields(lines[half:])]


def _find_problem(line: str) -> str | None:
    """Say why a line is not a JSON object, or return None if Python takes it for one."""
    try:
        return None if isinstance(decode_json(line), dict) else "is not a JSON object"
    except json.JSONDecodeError as error:
        return f"is not valid JSON ({error.msg.removesuffix(' at')} at character {error.colno})"
    except RecursionError:
        return "is not a JSON object"


def parse_line(line: str) -> Any:
    """Parse a line with its numbers left as text, or return None if it cannot be an object."""
    try:
        return decode_json(line) if "{" in line else None
    except (ValueError, RecursionError):
        return None


def find_fields(lines: pa.Array) -> Fields | None:
    """Return every field of these lines, nested ones too, or None if no line is an object."""
    if lines.nbytes > _PYTHON_BYTES:
        is_shallow = arrays.view_values(pc.binary_length(lines), np.int32) <= 2 * _SHALLOW_BRACKETS
        long = lines.filter(arrays.from_numpy(~is_shallow))
        brackets = pc.add(pc.count_substring(long, "{"), pc.count_substring(long, "["))
        is_shallow[~is_shallow] = arrays.view_values(brackets, np.int32) <= _SHALLOW_BRACKETS
        sql = "SELECT DISTINCT json_structure(line)::VARCHAR FROM batch WHERE json_valid(line)"
        (shapes,) = _query(sql, lines.filter(arrays.from_numpy(is_shallow)))
        samples = [*shapes.to_pylist(), *lines.filter(arrays.from_numpy(~is_shallow)).to_pylist()]
    else:
        samples = lines.to_pylist()
    records = [record for record in map(parse_line, samples) if isinstance(record, dict)]
    fields: Fields = {}
    for record in records:
        collect_fields(record, (), fields)
    return fields if records else None


def candidate_paths(name: str, path: FieldPath = ()) -> list[FieldPath]:
    """Return the paths at which to look for a field that was first seen at `path`."""
    return list(dict.fromkeys([path or (name,), (name,), tuple(name.split("."))]))


def collect_fields(record: dict[str, Any], parent_path: FieldPath, fields: Fields) -> None:
    """Add the fields of an object that lies at `parent_path`, nested ones too."""
    for key, value in record.items():
        path = (*parent_path, key)
        name = ".".join(path)
        if name not in fields and name.isprintable():
            fields[name] = candidate_paths(name, path)
        if isinstance(value, dict) and len(path) < limits.FIELD_NESTING:
            collect_fields(value, path, fields)


def extract_fields(lines: pa.Array, fields: Fields) -> tuple[list[pa.Array], Mask]:
    """Return each field's text, and a mask of the lines that are objects."""
    if lines.nbytes <= _PYTHON_BYTES and (columns := _extract_in_python(lines.to_pylist(), fields)):
        return columns, np.ones(len(lines), np.bool_)
    return _extract_in_duckdb(lines, fields)


def _extract_in_python(lines: list[str], fields: Fields) -> list[pa.Array] | None:
    """Return what DuckDB would, or None unless all lines are objects and all values are plain."""
    try:
        records = list(map(_decode_typed, lines))
        if not all(isinstance(record, dict) for record in records):
            return None
        # Python takes half of a surrogate pair, which DuckDB refuses.
        if re.search(r"\\u[dD]", "".join(lines)):
            return None
        return [
            arrays.from_texts([_plain_text(record, paths) for record in records])
            for paths in fields.values()
        ]
    except (ValueError, RecursionError):
        return None


def _plain_text(record: dict[str, Any], paths: list[FieldPath]) -> str | None:
    """Return a field's text as DuckDB spells it. Raises ValueError where that is in doubt."""
    for path in paths:
        value: Any = record
        for key in path:
            if isinstance(value, list):
                raise ValueError
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, float) and (value == 0 or 1e-4 <= abs(value) < 1e15):
            return repr(value)
        if value is not None:
            raise ValueError
    return None


def _extract_in_duckdb(lines: pa.Array, fields: Fields) -> tuple[list[pa.Array], Mask]:
    """Extract the fields in one query. Each takes the first of its paths that has a value."""
    everywhere = [path for paths in fields.values() for path in paths]
    positions = iter(range(1, len(everywhere) + 1))
    picks = [f"coalesce({', '.join(f'v[{next(positions)}]' for _ in p)})" for p in fields.values()]
    extract = f"json_extract_string(line, {_json_pointers(everywhere)})"

    def select(values: str) -> list[pa.Array]:
        found = f"SELECT {values} AS v FROM batch"
        return _query(f"SELECT v IS NOT NULL, {', '.join(picks)} FROM ({found})", lines)

    try:
        parsed, *columns = select(extract)
    except duckdb.InvalidInputException:
        # Some line is not JSON. The test for that parses each line a second time.
        parsed, *columns = select(f"CASE WHEN json_valid(line) THEN {extract} END")
    is_object = TextBytes(lines).first_bytes() == ord("{")
    if not is_object.all():
        is_object = arrays.is_true(pc.starts_with(pc.ascii_ltrim_whitespace(lines), "{"))
    return columns, arrays.is_true(parsed) & is_object


def _query(sql: str, lines: pa.Array) -> list[pa.Array]:
    return database.query(sql, pa.RecordBatch.from_arrays([lines], ["line"]))


def _json_pointers(paths: list[FieldPath]) -> str:
    """Write paths as a SQL list of JSON pointers."""
    pointers = ("".join("/" + k.replace("~", "~0").replace("/", "~1") for k in p) for p in paths)
    return f"[{', '.join(map(database.quote_literal, pointers))}]"


def _respell_fractions(
    column: pa.Array, lines: pa.Array, paths: list[FieldPath], mark: str
) -> pa.Array:
    """Respell a column's fractions as written, or with a decimal comma.

    DuckDB gives 1.10 as 1.1.
    """
    cells = TextBytes(column)
    starts = cells.first_bytes()
    is_numeric = (starts == ord("-")) | ((starts >= ord("0")) & (starts <= ord("9")))
    if not is_numeric.any() or (cells.data.min() >= ord("0") and cells.data.max() <= ord("9")):
        return column
    suspect = matches(column, r"-?\d+(\.\d+)?e[-+]?\d+|-?\d+\.\d+")
    if not suspect.any():
        return column
    sql = f"SELECT list_contains(json_type(line, {_json_pointers(paths)}), 'DOUBLE') FROM batch"
    (fraction,) = _query(sql, lines)
    mask = arrays.from_numpy(suspect & arrays.is_true(fraction))
    found = column.filter(mask)
    if mark == ",":
        return pc.replace_with_mask(column, mask, pc.replace_substring(found, ".", ","))
    pairs = zip(lines.filter(mask).to_pylist(), found.to_pylist(), strict=True)
    written = (_as_written(parse_line(line), paths) or number for line, number in pairs)
    return pc.replace_with_mask(column, mask, arrays.from_texts(written))


def _as_written(record: Any, paths: list[FieldPath]) -> str | None:
    for path in paths:
        value = record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
    return None
