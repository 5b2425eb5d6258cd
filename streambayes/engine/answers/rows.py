"""Validates the rows that a question is about. They have keys and inputs, but are not events."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streambayes.engine.spec import ModelSpec
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.validate.bad_rows import BadRowError
from streambayes.engine.validate.terms import Term
from streambayes.engine.validate.validator import Validator
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import Mask, from_texts
from streambayes.io.batches import iter_batches
from streambayes.io.columns.names import find_column
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import Times
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.projection import Projection
from streambayes.io.write.rejects import find_first_error
from streambayes.models.core.inputs import NO_TIME, Input, Support

Record = Mapping[str, Any]
"""One row, as Python's `json` gives it."""

_CACHED_SCHEMAS = 64


class NewRows(NamedTuple):
    """Validated rows: their key columns, and an array for each input that was asked for."""

    size: int
    keys: list[pa.Array]
    inputs: list[Floats]
    used: Mask | None = None
    """The rows that lack no input. None stands for all."""
    times: Times | None = None

    def part(self, rows: slice) -> "NewRows":
        """Return some consecutive rows, without their times, which their inputs hold if need be."""
        keys, inputs = [key[rows] for key in self.keys], [each[rows] for each in self.inputs]
        used = None if self.used is None else self.used[rows]
        return NewRows(len(range(self.size)[rows]), keys, inputs, used)


class NewRowReader:
    """Reads the keys and some of a model's `inputs` from rows, with or without the time column.

    Units and dates are read as the validator of the `events` has learned to read them. What one
    batch shows is forgotten before the next, so no caller changes another's answer. Thread-safe.
    """

    def __init__(self, spec: ModelSpec, inputs: Sequence[Input], events: Validator) -> None:
        # A row may lack the time, even where an event may not.
        inputs = [replace(part, default=NO_TIME) if part.is_time else part for part in inputs]
        self._by, self._inputs, self._events = spec.by, inputs, events.selector
        # An answer does not depend on an event's cluster.
        names = {part.name for part in inputs if not part.is_id}
        self._terms = {name: each for name, each in spec.terms.items() if name in names}
        self._timed, self._untimed = (
            Validator(spec.prior.name, inputs, (), self._terms, spec.by, None, time)
            for time in (spec.time, TimeSpec(None, spec.time.options, None, {}))
        )
        self._is_live = spec.is_live
        self._key_selector = ColumnSelector(keys=spec.by, numbers=())
        self._time_selector = ColumnSelector(
            keys=(), numbers=(), time=spec.time.column, time_options=spec.time.options
        )
        self._lock = threading.Lock()
        self._projection = Projection(self.columns)
        self._find_fields = lru_cache(_CACHED_SCHEMAS)(self._find_fields_uncached)

    def columns(self, names: Sequence[str]) -> list[str]:
        """Return which of a source's columns are read. Raises UsageError if one is lacking."""
        with self._lock:
            return self._choose_validator(names).selector.columns(names)

    def present_columns(self, names: Sequence[str]) -> list[str]:
        """Return which of a source's columns are read, even if others are lacking."""
        return self._projection.present(names)

    def key_columns(self, names: Sequence[str]) -> list[str]:
        """Return which of a source's columns the keys are made of."""
        if (fields := self._find_fields(tuple(names))) is not None:
            return [fields[name] for name in self._by]
        with self._lock:
            return self._key_selector.columns(names)

    def read(self, batch: pa.RecordBatch, offset: int = 0) -> NewRows:
        """Validate a batch. A bad row raises `BadRowError`, with `offset` added to its position."""
        with self._lock, ExitStack() as forgetting:
            validator = self._choose_validator(batch.schema.names)
            forgetting.callback(validator.savepoint())
            validator.selector.units.learned = self._events.units.learned
            validator.selector.time_parser.restore(None, self._events.time_parser.learned[1])
            rows = validator.validate(batch, offset)
            if rows.counts.rejected:
                raise BadRowError(next(rows.bad_rows))
        return NewRows(len(batch), rows.keys, rows.inputs, rows.used, rows.times)

    def read_chunk(self, chunk: Chunk) -> NewRows:
        """Validate a source's chunk. A broken or bad row raises DataError, which says where."""
        if broken := find_first_error(chunk):
            raise DataError(broken.describe(chunk.source))
        try:
            return self.read(chunk.batch)
        except BadRowError as error:
            raise DataError(f"{chunk.place_of(error.row.position)}: {error.row.reason}") from None

    def read_all(self, data: Any) -> Iterator[NewRows]:
        """Validate a caller's table, a batch at a time."""
        offset = 0
        for batch in iter_batches(data):
            yield self.read(batch, offset)
            offset += len(batch)

    def read_plain(self, records: Sequence[Record]) -> NewRows | None:
        """Return what `read` gives for these rows as JSON, in a twentieth of the time.

        It returns None unless that is beyond doubt: every column is a field of each record, no
        record has a time, and each cell is valid as it stands.
        """
        names = tuple(records[0])
        if (fields := self._find_fields(names)) is None or any(self._events.units.learned.values()):
            return None
        for record in records:
            if tuple(record) != names or dict in map(type, record.values()):
                return None
        try:
            keys = [from_texts(key_text(r[fields[name]]) for r in records) for name in self._by]
            inputs = [self._read_plain_input(part, fields, records) for part in self._inputs]
        except ValueError:
            return None
        return NewRows(len(records), keys, inputs)

    def _choose_validator(self, names: Sequence[str]) -> Validator:
        """Rows without a time are taken to be at the clock."""
        try:
            reads_column = bool(self._time_selector.columns(names))
        except UsageError:
            return self._untimed
        # Under `--time "now()"` the rows have no say in their time, and a live clock has it.
        return self._timed if reads_column or not self._is_live else self._untimed

    def _find_fields_uncached(self, names: tuple[str, ...]) -> dict[str, str] | None:
        """Return the field of each key and term, if all are plain fields and there is no time."""
        wanted = [*self._by, *(term.column for terms in self._terms.values() for term in terms)]
        fields = {name: field for name in wanted if (field := find_column(name, names))}
        if len(fields) < len(set(wanted)) or any(p.labels is not None for p in self._inputs):
            return None
        with self._lock:
            is_timed = self._choose_validator(names).selector.time is not None
        return None if is_timed or not all(map(str.isprintable, names)) else fields

    def _read_plain_input(
        self, part: Input, fields: Mapping[str, str], records: Sequence[Record]
    ) -> Floats:
        if (terms := self._terms.get(part.name)) is None:
            return np.full(len(records), part.default, np.float64)
        rows = [
            [x for term in terms for x in _numbers(record[fields[term.column]], term, part.support)]
            for record in records
        ]
        return np.array(rows, np.float64).reshape(len(records), *part.shape)


def key_text(cell: Any) -> str | None:
    """Return a key as the reader of JSON spells it, or raise ValueError."""
    if cell is None or (type(cell) is str and cell.isprintable()):
        return cell
    if isinstance(cell, int):
        return str(cell).lower()
    raise ValueError


def _numbers(cell: Any, term: Term, support: Support) -> list[float]:
    """Return the numbers that a cell gives for a term, or raise ValueError."""
    if term.levels:
        if not (text := key_text(cell)):
            raise ValueError
        found = term.levels.index(text)
        return [found == place for place in range(term.has_baseline, len(term.levels))]
    is_inside = isinstance(cell, float | int) and support.low <= cell <= support.high
    if not is_inside or (support.whole and cell % 1):
        raise ValueError
    return [cell]
