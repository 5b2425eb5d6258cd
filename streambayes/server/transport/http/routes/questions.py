"""Turns the body of POST /predict or POST /choose into validated rows.

A body is anything that POST /events takes. A few plain rows of JSON are read in Python alone, since
the general reader takes ten times as long as the answer.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streambayes.engine.answers.choice import ChoiceOptions, require_offer
from streambayes.engine.answers.rows import NewRowReader, NewRows, Record, key_text
from streambayes.errors import DataError
from streambayes.io.columns.key_text import STRINGS, decode_keys, format_keys
from streambayes.io.limits import MIB
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.projection import Projection
from streambayes.server.context import ServerContext
from streambayes.server.transport.http.bodies import BodyParser

KeyAt = Callable[[int], dict[str, Any]]

_PYTHON_BYTES = 2**14
_LISTED_BYTES = 4 * MIB
_EXACT_DIGITS = 15


@dataclass(frozen=True)
class QuestionBody:
    """The body of one request. `source` names the request in messages."""

    source: str
    data: bytes
    parser: BodyParser
    context: ServerContext

    def read_rows(self, reader: NewRowReader) -> list[NewRows]:
        """Return the rows in batches, none of them empty. A bad row raises DataError."""
        records = self._plain_records(self._decode(_PYTHON_BYTES))
        if rows := records and reader.read_plain(records):
            return [rows]
        return [reader.read_chunk(chunk) for chunk in self._parse(self.data, reader)]

    def read_offer(self, reader: NewRowReader, options: ChoiceOptions) -> tuple[NewRows, KeyAt]:
        """Return the rows that are offered, and what gives one's key columns, as JSON's cells.

        One JSON object stands for several rows if a field that is read holds a list.
        """
        data, value = self.data, self._decode(_LISTED_BYTES)
        if listed := isinstance(value, dict) and _expand_lists(value, reader, options):
            value = listed
        if (records := self._plain_records(value)) and (rows := reader.read_plain(records)):
            names = reader.key_columns(list(records[0]))
            return rows, lambda at: {name: key_text(records[at][name]) for name in names}
        if listed:
            data = self._spell_lines(listed)
        chunks = self._parse(data, reader)
        require_offer(sum(len(chunk.batch) for chunk in chunks), options)
        if len({chunk.batch.schema for chunk in chunks}) > 1:
            raise DataError("The rows that are offered must all have the same columns and types.")
        batch = pa.concat_batches([chunk.batch for chunk in chunks])
        rows = reader.read_chunk(Chunk(self.source, batch) if chunks[1:] else chunks[0])
        columns = {name: batch[name] for name in reader.key_columns(batch.schema.names)}
        return rows, lambda at: {name: key_cells(c[at : at + 1])[0] for name, c in columns.items()}

    def _decode(self, most_bytes: int) -> Any:
        """Return the body as Python's objects, or None unless it is one short, sound JSON value."""
        if len(self.data) > most_bytes or not self.parser.takes_plain_json:
            return None
        try:
            return _decode_json(self.data.decode())
        except (ValueError, RecursionError):
            return None

    def _plain_records(self, value: Any) -> list[Record] | None:
        """Return the objects of a JSON value, unless an option changes how their cells are read."""
        options, records = self.context.read_options, value if type(value) is list else [value]
        if options.decimal == "," or options.encoding or options.missing:
            return None
        # Python takes half of a surrogate pair, which the general reader refuses.
        if b"\\ud" in self.data or b"\\uD" in self.data:
            return None
        return records if all(type(record) is dict for record in records) else None

    def _spell_lines(self, records: list[Record]) -> bytes:
        """Write rows as JSON lines, within the limit of a body."""
        lines, size = [], 0
        for record in records:
            try:
                lines.append(_spell(record))
            except RecursionError:
                raise DataError("The body's objects are nested too deeply.") from None
            self.context.limits.check(size := size + len(lines[-1]), "The body, as rows,")
        return "\n".join(lines).encode()

    def _parse(self, data: bytes, reader: NewRowReader) -> list[Chunk]:
        """Parse a body as POST /events does, but refuse a broken row or a field that no row has."""
        columns = Projection(reader.columns)
        chunks = self.parser.parse(data, self.context, columns, self.source)
        for chunk in chunks:
            for row in chunk.broken:
                raise DataError(row.describe(chunk.source))
        columns.require_seen()
        return [chunk for chunk in chunks if len(chunk.batch)]


def key_cells(column: pa.Array) -> list[Any]:
    """Return a key column as cells for JSON, each of which names the same key if it is posted."""
    if column.type not in STRINGS and not pa.types.is_integer((column := decode_keys(column)).type):
        cells = format_keys(column).to_pylist()
        return [c.decode(errors="backslashreplace") if isinstance(c, bytes) else c for c in cells]
    plain: list[Any] = column.to_pylist()
    return plain


def _expand_lists(record: Record, reader: NewRowReader, options: ChoiceOptions) -> list[Record]:
    """Return a row for each entry of the lists in the fields that are read, if there are any."""
    lists = {name: cells for name, cells in record.items() if type(cells) is list}
    if not lists:
        return []
    names = reader.present_columns(list(record))
    lists = {name: cells for name, cells in lists.items() if name in names}
    if len(sizes := set(map(len, lists.values()))) > 1:
        raise DataError(f"The lists {', '.join(lists)} must have one length.")
    shared = {name: cell for name, cell in record.items() if name in names or type(cell) is dict}
    for size in sizes:
        require_offer(size, options)
    rows = zip(*lists.values(), strict=True)
    return [shared | dict(zip(lists, cells, strict=True)) for cells in rows]


def _spell(value: Any) -> str:
    """Write JSON in which each fraction has the digits that it came with, as a key must."""
    if type(value) is dict:
        return "{" + ",".join(f"{json.dumps(n)}:{_spell(cell)}" for n, cell in value.items()) + "}"
    return value.text if isinstance(value, _Fraction) else json.dumps(value)


class _Fraction(float):
    """A number of JSON that Python would not spell as it is written."""

    text: str


def _parse_fraction(text: str) -> float:
    (number := _Fraction(text)).text = text
    return number


def _parse_integer(text: str) -> float:
    return _parse_fraction(text) if text == "-0" or len(text) > _EXACT_DIGITS else int(text)


def _to_record(pairs: list[tuple[str, Any]]) -> Record:
    """Of two fields with one name, the general reader takes the first."""
    record = dict(pairs)
    return record if len(record) == len(pairs) else dict(reversed(pairs))


_decode_json = json.JSONDecoder(
    parse_float=_parse_fraction, parse_int=_parse_integer, object_pairs_hook=_to_record
).decode
