"""JSON lines, each field read as text so that no line's types bind another's."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import DataError, LimitError, StreambayesError, UsageError
from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask
from streambayes.io.chunks import BrokenRow, Chunk, no_rows
from streambayes.io.formats import text as texts
from streambayes.io.formats.json_text import (
    Fields,
    decode,
    extract,
    fields_in,
    load,
    paths_of,
    respell,
)
from streambayes.io.names import find, folded
from streambayes.io.numerals import matches
from streambayes.io.options import Request

_SAMPLE_LINES = 1000
_PIECE_LINES = 20 * texts.MOST_BROKEN
_PIECE_FIELDS = 1000
_PIECE_CELLS = 2**24
_NO_FIELDS: Fields = {"": [("",)]}
"""A batch needs a column for its rows to be counted."""


class JsonLines:
    """A parser for JSON lines, in which a field that a line lacks is null.

    Until each wanted field has appeared, every block is searched for it, since only the data show
    how its name is spelled. `known` are the fields that the source has shown before.
    """

    settled = True

    def __init__(self, source: str, request: Request, known: Sequence[str] = ()) -> None:
        self._source, self._request = source, request
        self._found: Fields = {name: paths_of(name) for name in known}
        self._is_json = request.lenient
        self._has_sample = self._has_found_all = False
        self._held: list[str] = []
        self._searched = 0
        self.row = 1

    @property
    def memory(self) -> dict[str, Any]:
        return {"fields": list(self._found)}

    def take_back(self) -> str:
        held, self._held, self._searched = "".join(self._held), [], 0
        return held

    def feed(self, text: str, *, final: bool, overdue: bool) -> Iterator[Chunk]:
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if text:
            self._held.append(text)
        self._is_json = self._is_json or _has_object(text)
        if not self._is_json:
            self._searched += len(text)
            self._require_json(final)
            return
        while self._held:
            yield from self._chunks(self._held.pop(0))

    def _require_json(self, final: bool) -> None:
        searched = self._searched
        if (final or searched > limits.MIB) and any(block.strip() for block in self._held):
            raise DataError(
                "it is not JSON lines, which has one whole {...} object on each line. "
                "To convert an array or indented JSON, use jq -c '.[]' or jq -c ."
            )
        if searched >= limits.BLANK_CHARACTERS:
            raise LimitError(f"its first {searched:,} characters are blank.")

    def _chunks(self, block: str) -> Iterator[Chunk]:
        lines, undecoded = _lines(block)
        try:
            pieces = _by_own_fields(lines) if self._request.every_field else self._pieces(lines)
        except (UsageError, LimitError) as error:
            if not self._request.lenient:
                raise
            yield self._refused(lines.to_pylist(), error)
            return
        start = 0
        for part, fields in pieces:
            yield self._chunk(part, undecoded[start : start + len(part)], fields or _NO_FIELDS)
            start += len(part)

    def _pieces(self, lines: pa.Array) -> list[tuple[pa.Array, Fields]]:
        fields = self._found if self._has_found_all else self._search(lines)
        starts = range(0, len(lines), _PIECE_LINES)
        return [(lines.slice(start, _PIECE_LINES), fields) for start in starts]

    def _search(self, lines: pa.Array) -> Fields:
        """The fields to read from these lines: the wanted ones, whether present or not."""
        request, wanted = self._request, self._request.wanted
        # The other fields of the first lines are the suggestions for a misspelt name.
        shown = None if self._has_sample else fields_in(lines[:_SAMPLE_LINES])
        names = _checked(self._with_found(shown or {}))
        stems = list(map(folded, self._absent(names)))
        if (stems or shown is None) and (everywhere := fields_in(lines)) is not None:
            # Later lines may have any number of names, as where ids are the keys of an object.
            alike = {n: p for n, p in everywhere.items() if any(s in folded(n) for s in stems)}
            shown = (shown or {}) | alike
            names = self._with_found(shown)
        absent = self._absent(names)
        names = self._without_parents(names, absent)
        needed = replace(request, is_partial=True).needed([*names, *absent])
        self._found = {name: names[name] for name in needed if name in names}
        if shown is not None:
            self._has_sample, self._has_found_all = True, not absent
            wanted.observe(request.offered(list(names)))
            if absent and request.parts:
                request.parts.require_seen()
        return {name: names.get(name) or paths_of(name) for name in needed}

    def _with_found(self, shown: Fields) -> Fields:
        """These lines' own spelling of a name comes before that of earlier ones."""
        own = set(map(folded, shown))
        return shown | {name: p for name, p in self._found.items() if folded(name) not in own}

    def _absent(self, names: Fields) -> list[str]:
        """The wanted fields that are not among these. Having `user` is not having `user.id`."""
        wanted, offered = self._request.wanted, self._request.offered(list(names))
        nested = [name for name in wanted.absent([]) if "." in name and not find(name, offered)]
        return [*nested, *wanted.absent([*offered, *nested])]

    def _without_parents(self, names: Fields, absent: Sequence[str]) -> Fields:
        """An expression would take `user` for a struct in which to find an absent `user.id`."""
        parents = {folded(name[:end]) for name in absent for end in _dots(name)}
        parents -= set(map(folded, self._request.wanted.absent([])))
        return {name: paths for name, paths in names.items() if folded(name) not in parents}

    def _refused(self, lines: list[str], error: StreambayesError) -> Chunk:
        broken = [
            texts.broken_row(row, line, texts.unusable(error))
            if isinstance(load(line), dict)
            else _broken(row, line, False, False)
            for row, line in enumerate(lines, self.row)
            if line.strip() and row > (self._request.options.skip or 0)
        ]
        self.row += len(lines)
        return Chunk(self._source, no_rows(), broken)

    def _chunk(self, lines: pa.Array, undecoded: Mask, fields: Fields) -> Chunk:
        request, options = self._request, self._request.options
        rows = np.arange(self.row, self.row + len(lines))
        self.row += len(lines)
        present = ~matches(lines, r"\s*") & (rows > (options.skip or 0))
        too_long = arrays.values_of(pc.utf8_length(lines), np.int32) >= limits.ROW_CHARACTERS
        columns, parsed = extract(lines, fields)
        sound = present & parsed & ~too_long & ~undecoded
        broken = [
            _broken(int(rows[i]), lines[i].as_py(), too_long[i], undecoded[i])
            for i in np.flatnonzero(present & ~sound)
        ]
        if not sound.all():
            lines, *columns = (c.filter(arrays.from_numpy(sound)) for c in (lines, *columns))
        keys = request.key_names(list(fields))
        if request.every_field and options.decimal != ",":
            # Only the server knows which fields are keys, so all keep their numbers as written.
            keys = set(fields)
        for place, (name, paths) in enumerate(fields.items()):
            if name in keys or options.decimal == ",":
                columns[place] = respell(columns[place], lines, paths, "." if name in keys else ",")
        batch = pa.RecordBatch.from_arrays(columns, list(fields))
        whole = lines if request.whole_rows else None
        return Chunk(self._source, batch, broken, rows=rows[sound], lines=whole)


def _has_object(text: str) -> bool:
    return any(isinstance(load(line[0]), dict) for line in re.finditer(r"[^\n]+", text))


def _dots(name: str) -> list[int]:
    return [place for place, character in enumerate(name) if character == "."]


def _checked(fields: Fields) -> Fields:
    if len(fields) > limits.COLUMNS:
        raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} fields.")
    return fields


def _by_own_fields(lines: pa.Array) -> list[tuple[pa.Array, Fields]]:
    """The lines in pieces, each with all its fields. Many different fields make short pieces."""
    fields = fields_in(lines) or {}
    is_small = len(fields) <= _PIECE_FIELDS and len(fields) * len(lines) <= _PIECE_CELLS
    if len(lines) == 1 or (is_small and len(lines) <= _PIECE_LINES):
        return [(lines, _checked(fields))]
    half = len(lines) // 2
    return [*_by_own_fields(lines[:half]), *_by_own_fields(lines[half:])]


def _lines(block: str) -> tuple[pa.Array, Mask]:
    """The block's lines, and which of them have bytes outside the encoding."""
    if not block.isascii() and texts.has_bad_bytes(block):
        lines = block[:-1].split("\n")
        undecoded = np.array([bool(texts.has_bad_bytes(line)) for line in lines])
        return arrays.from_texts(map(texts.legible, lines)), undecoded
    array = pc.split_pattern(arrays.from_texts([block[:-1]]), "\n").values
    return array, np.zeros(len(array), np.bool_)


def _broken(row: int, line: str, too_long: bool, undecoded: bool) -> BrokenRow:
    if too_long or undecoded:
        return texts.broken_row(row, line, texts.TOO_LONG if too_long else texts.BAD_BYTES)
    problem = "is not valid JSON"
    try:
        if not isinstance(decode(line), dict):
            problem = "is not a JSON object"
    except json.JSONDecodeError as error:
        problem += f" ({error.msg.removesuffix(' at')} at character {error.colno})"
    except RecursionError:
        problem = "is not a JSON object"
    return texts.broken_row(row, line, problem)
