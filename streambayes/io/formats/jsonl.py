"""JSON lines, each field read as text so that no line's types bind another's."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask
from streambayes.io.chunks import BrokenRow, Chunk
from streambayes.io.containers import Content
from streambayes.io.formats import text as texts
from streambayes.io.numerals import matches
from streambayes.io.options import Request
from streambayes.io.sql import database

FieldPath = tuple[str, ...]
Fields = dict[str, list[FieldPath]]
"""Where each name lies. "a.b" may be a field so called, or b inside a."""

_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
_SAMPLE_LINES = 1000


def read(content: Content, request: Request) -> Iterator[Chunk]:
    blocks = texts.blocks(content, request.options.encoding, keep_returns=False)
    held: deque[str] = deque()
    fields = _find_fields(blocks, held, request)
    if fields is None:
        return
    keys = request.key_names(list(fields))
    row, skip = 1, request.options.skip or 0
    while block := held.popleft() if held else next(blocks, None):
        lines, undecoded = _lines(block)
        for start in range(0, len(lines), step := 20 * texts.MOST_BROKEN):
            part = lines.slice(start, step)
            rows = np.arange(row, row + len(part))
            row += len(part)
            present = ~matches(part, r"\s*") & (rows > skip)
            too_long = arrays.values_of(pc.utf8_length(part), np.int32) >= limits.ROW_CHARACTERS
            columns, parsed = _extract(part, fields)
            sound = present & parsed & ~too_long & ~undecoded[start : start + step]
            broken = [
                _broken(int(rows[i]), part[i].as_py(), too_long[i], undecoded[start + i])
                for i in np.flatnonzero(present & ~sound)
            ]
            if not sound.all():
                part, *columns = (c.filter(arrays.from_numpy(sound)) for c in (part, *columns))
            for place, (name, paths) in enumerate(fields.items()):
                if name in keys or request.options.decimal == ",":
                    mark = "." if name in keys else ","
                    columns[place] = _respell(columns[place], part, paths, mark)
            batch = pa.RecordBatch.from_arrays(columns, list(fields))
            whole = part if request.whole_rows else None
            yield Chunk(content.name, batch, broken, rows=rows[sound], lines=whole)


def _find_fields(blocks: Iterator[str], held: deque[str], request: Request) -> Fields | None:
    """The fields to read, looking on until all have appeared. The blocks passed go to `held`."""
    fields: Fields = {}
    failure: Exception | None = None
    searched = tried = 0
    for block in blocks:
        held.append(block)
        lines = block.split("\n")
        for start in range(0, len(lines), _SAMPLE_LINES):
            for line in lines[start : start + _SAMPLE_LINES]:
                if isinstance(record := _load(line), dict):
                    _collect(record, (), fields)
            if len(fields) > limits.COLUMNS:
                raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} fields.")
            if len(fields) > tried:
                tried = len(fields)
                try:
                    return {n: fields[n] for n in request.needed(list(fields)) or list(fields)[:1]}
                except UsageError as error:
                    failure = error
        if not fields and block.strip():
            raise DataError(
                "it is not JSON lines, which has one whole {...} object on each line. "
                "To convert an array or indented JSON, use jq -c '.[]' or jq -c ."
            )
        if (searched := searched + len(block)) >= limits.FIELD_SEARCH_CHARACTERS:
            if failure is None:
                raise LimitError(f"its first {searched:,} characters are blank.")
            raise UsageError(f"{failure} Only the first {searched:,} characters were searched.")
    if failure is not None:
        raise failure
    return None


def _load(line: str) -> Any:
    try:
        return _decode(line) if "{" in line else None
    except (ValueError, RecursionError):
        return None


def _collect(record: dict[str, Any], above: FieldPath, fields: Fields) -> None:
    for key, value in record.items():
        path = (*above, key)
        name = ".".join(path)
        if name not in fields and name.isprintable():
            fields[name] = list(dict.fromkeys([path, (name,), tuple(name.split("."))]))
        if isinstance(value, dict) and len(path) < limits.FIELD_NESTING:
            _collect(value, path, fields)


def _lines(block: str) -> tuple[pa.Array, Mask]:
    """The block's lines, and which of them have bytes outside the encoding."""
    if not block.isascii() and texts.has_bad_bytes(block):
        lines = block[:-1].split("\n")
        undecoded = np.array([bool(texts.has_bad_bytes(line)) for line in lines])
        return arrays.from_texts(map(texts.legible, lines)), undecoded
    array = pc.split_pattern(arrays.from_texts([block[:-1]]), "\n").values
    return array, np.zeros(len(array), np.bool_)


def _pointers(paths: list[FieldPath]) -> str:
    pointers = ("".join("/" + k.replace("~", "~0").replace("/", "~1") for k in p) for p in paths)
    return f"[{', '.join(map(database.literal, pointers))}]"


def _extract(lines: pa.Array, fields: Fields) -> tuple[list[pa.Array], Mask]:
    """Each field's text, and which lines are objects."""
    everywhere = [path for paths in fields.values() for path in paths]
    places = iter(range(1, len(everywhere) + 1))
    picks = [f"coalesce({', '.join(f'v[{next(places)}]' for _ in p)})" for p in fields.values()]
    extract = f"json_extract_string(line, {_pointers(everywhere)})"
    parsed, *columns = database.query(
        f"SELECT v IS NOT NULL, {', '.join(picks)} "
        f"FROM (SELECT CASE WHEN json_valid(line) THEN {extract} END AS v FROM batch)",
        pa.RecordBatch.from_arrays([lines], ["line"]),
    )
    is_object = arrays.is_true(pc.starts_with(pc.ascii_ltrim_whitespace(lines), "{"))
    return columns, arrays.is_true(parsed) & is_object


def _respell(column: pa.Array, lines: pa.Array, paths: list[FieldPath], mark: str) -> pa.Array:
    """The column with its fractions as written, with this mark. DuckDB gives 1.10 as 1.1."""
    suspect = matches(column, r"-?\d+(\.\d+)?e[-+]?\d+|-?\d+\.\d+")
    if not suspect.any():
        return column
    (fraction,) = database.query(
        f"SELECT list_contains(json_type(line, {_pointers(paths)}), 'DOUBLE') FROM batch",
        pa.RecordBatch.from_arrays([lines], ["line"]),
    )
    mask = arrays.from_numpy(suspect & arrays.is_true(fraction))
    found = column.filter(mask)
    if mark == ",":
        return pc.replace_with_mask(column, mask, pc.replace_substring(found, ".", ","))
    pairs = zip(lines.filter(mask).to_pylist(), found.to_pylist(), strict=True)
    written = (_as_written(_load(line), paths) or number for line, number in pairs)
    return pc.replace_with_mask(column, mask, arrays.from_texts(written))


def _as_written(record: Any, paths: list[FieldPath]) -> str | None:
    for path in paths:
        value = record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
    return None


def _broken(row: int, line: str, too_long: bool, undecoded: bool) -> BrokenRow:
    if too_long or undecoded:
        return texts.broken_row(row, line, texts.TOO_LONG if too_long else texts.BAD_BYTES)
    problem = "is not valid JSON"
    try:
        if not isinstance(_decode(line), dict):
            problem = "is not a JSON object"
    except json.JSONDecodeError as error:
        problem += f" ({error.msg.removesuffix(' at')} at character {error.colno})"
    except RecursionError:
        problem = "is not a JSON object"
    return texts.broken_row(row, line, problem)
