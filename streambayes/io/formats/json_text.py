"""The text of given fields in lines of JSON."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask
from streambayes.io.numerals import matches
from streambayes.io.sql import database

FieldPath = tuple[str, ...]
Fields = dict[str, list[FieldPath]]
"""Where each name lies. "a.b" may be a field so called, or b inside a."""

decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
_FEW_BYTES = 4096
"""Up to here, Python is done before a DuckDB query has begun."""
_FEW_BRACKETS = 200
"""A line with no more is too shallow to overflow the stack of DuckDB's `json_structure`."""


def load(line: str) -> Any:
    try:
        return decode(line) if "{" in line else None
    except (ValueError, RecursionError):
        return None


def fields_in(lines: pa.Array) -> Fields | None:
    """Every field of these lines, nested ones too, or None if no line is an object."""
    if lines.nbytes > _FEW_BYTES:
        is_shallow = arrays.values_of(pc.binary_length(lines), np.int32) <= 2 * _FEW_BRACKETS
        long = lines.filter(arrays.from_numpy(~is_shallow))
        brackets = pc.add(pc.count_substring(long, "{"), pc.count_substring(long, "["))
        is_shallow[~is_shallow] = arrays.values_of(brackets, np.int32) <= _FEW_BRACKETS
        (shapes,) = database.query(
            "SELECT DISTINCT json_structure(line)::VARCHAR FROM batch WHERE json_valid(line)",
            pa.RecordBatch.from_arrays([lines.filter(arrays.from_numpy(is_shallow))], ["line"]),
        )
        texts = [*shapes.to_pylist(), *lines.filter(arrays.from_numpy(~is_shallow)).to_pylist()]
    else:
        texts = lines.to_pylist()
    records = [record for record in map(load, texts) if isinstance(record, dict)]
    fields: Fields = {}
    for record in records:
        _collect(record, (), fields)
    return fields if records else None


def paths_of(name: str, path: FieldPath = ()) -> list[FieldPath]:
    """Where to look for a field, which was first seen at `path`."""
    return list(dict.fromkeys([path or (name,), (name,), tuple(name.split("."))]))


def _collect(record: dict[str, Any], above: FieldPath, fields: Fields) -> None:
    for key, value in record.items():
        path = (*above, key)
        name = ".".join(path)
        if name not in fields and name.isprintable():
            fields[name] = paths_of(name, path)
        if isinstance(value, dict) and len(path) < limits.FIELD_NESTING:
            _collect(value, path, fields)


def extract(lines: pa.Array, fields: Fields) -> tuple[list[pa.Array], Mask]:
    """Each field's text, and which lines are objects."""
    if lines.nbytes <= _FEW_BYTES and (columns := _extract_few(lines.to_pylist(), fields)):
        return columns, np.ones(len(lines), np.bool_)
    return _extract_many(lines, fields)


def _extract_few(lines: list[str], fields: Fields) -> list[pa.Array] | None:
    """What DuckDB would give, or None unless all lines are objects and all values plain."""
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


_decode_typed = json.JSONDecoder(
    parse_int=lambda digits: digits if digits != "-0" and len(digits) < 19 else [],
    # Of two fields with one name, DuckDB takes the first.
    object_pairs_hook=lambda pairs: dict(reversed(pairs)),
).decode


def _plain_text(record: dict[str, Any], paths: list[FieldPath]) -> str | None:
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


def _pointers(paths: list[FieldPath]) -> str:
    pointers = ("".join("/" + k.replace("~", "~0").replace("/", "~1") for k in p) for p in paths)
    return f"[{', '.join(map(database.literal, pointers))}]"


def _extract_many(lines: pa.Array, fields: Fields) -> tuple[list[pa.Array], Mask]:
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


def respell(column: pa.Array, lines: pa.Array, paths: list[FieldPath], mark: str) -> pa.Array:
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
    written = (_as_written(load(line), paths) or number for line, number in pairs)
    return pc.replace_with_mask(column, mask, arrays.from_texts(written))


def _as_written(record: Any, paths: list[FieldPath]) -> str | None:
    for path in paths:
        value = record
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return value
    return None
