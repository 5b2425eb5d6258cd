"""From a batch to what a model needs: keys, numbers, labels, times and a filter."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streambayes.errors import unknown_name
from streambayes.io.arrays import Mask, from_numpy, plain
from streambayes.io.faults import Fault, among
from streambayes.io.interleaving import MOST_SCHEMAS, separated
from streambayes.io.names import find
from streambayes.io.notation import Notation
from streambayes.io.numerals import Floats, to_numbers
from streambayes.io.selected import Selected, interleaved
from streambayes.io.times import TimeOptions, TimeReader
from streambayes.io.units import Units

if TYPE_CHECKING:
    from streambayes.io.sql.expression import Expression

__all__ = ["Fault", "Selected", "Selection"]
_USUAL_TIMES = TimeOptions()


@dataclass(frozen=True)
class _Plan:
    """The selection in terms of one list of column names. A string is a column."""

    keys: "list[str | Expression]"
    numbers: "list[str | Expression]"
    labels: "list[str | Expression]"
    conditions: "list[str | Expression]"
    times: "list[str | Expression]"


class Selection:
    """A key, a number, a label or the time is a column or, if none has that name, a SQL expression.

    >>> batch = pa.record_batch({"Delay": ["20", "NA", "3"], "carrier": ["UA", "UA", "AA"]})
    >>> Selection(keys=["carrier"], numbers=["delay > 15"]).apply(batch).numbers
    [array([ 1., nan,  0.])]
    """

    def __init__(
        self,
        *,
        keys: Sequence[str],
        numbers: Sequence[str],
        labels: Sequence[str] = (),
        where: str | None = None,
        time: str | None = None,
        time_options: TimeOptions = _USUAL_TIMES,
    ) -> None:
        self._keys, self._numbers, self._labels = tuple(keys), tuple(numbers), tuple(labels)
        self._where, self.time = where, time
        self.time_reader = TimeReader(time_options)
        self.units = Units()
        self._time_options = time_options
        self._plans: dict[tuple[str, ...], _Plan] = {}

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns are needed, as the source spells them."""
        plan = self._plan(list(names))
        return _columns([*plan.keys, *plan.numbers, *plan.labels, *plan.conditions, *plan.times])

    @property
    def labels(self) -> tuple[str, ...]:
        """The filter takes their text as written, as it does that of the keys."""
        return self._labels

    def key_names(self, names: Sequence[str]) -> list[str]:
        """The key columns, as the source spells them. An expression is named by its text."""
        return [key if isinstance(key, str) else key.text for key in self._plan(list(names)).keys]

    def time_column(self, batch: pa.RecordBatch) -> pa.Array:
        """The time as it is written or computed, for `settled_format` to look through."""
        (entry,) = self._plan(batch.schema.names).times
        return _column(entry, batch)[1]

    def savepoint(self) -> Callable[[], None]:
        """A function that forgets what later batches show of times and units."""
        undo_times, undo_units = self.time_reader.savepoint(), self.units.savepoint()

        def undo() -> None:
            undo_times()
            undo_units()

        return undo

    def apply(self, batch: pa.RecordBatch) -> Selected:
        if (parts := separated(batch)) is not None:
            return interleaved([(self.apply(part), positions) for part, positions in parts])
        plan = self._plan(batch.schema.names)
        kept, faults = _filter(plan.conditions, batch, self.units)
        keys, numbers, labels = [], [], []
        with self.units.learning_from(kept):
            for entry in plan.keys:
                if isinstance(entry, str):
                    keys.append(batch.column(entry))
                else:
                    key, found = entry.evaluate(batch, "key")
                    keys.append(key)
                    faults += found
            for entry in plan.numbers:
                values, found = _numbers(entry, batch)
                numbers.append(values)
                faults += found
            for entry in plan.labels:
                _, label, _, found = _column(entry, batch)
                labels.append(label)
                faults += found
        times = None
        for entry in plan.times:
            name, column, notation, failed = _column(entry, batch)
            if kept is not None and not kept.all():
                # A filtered row has no say in how the times are read.
                column = plain(column).take(from_numpy(np.arange(len(kept)), kept))
            times, found = self.time_reader.read(name, column, notation)
            faults += failed + found
        return Selected(
            keys, numbers, labels, kept, faults if kept is None else among(faults, kept), times
        )

    def _plan(self, names: list[str]) -> _Plan:
        plan = self._plans.get(tuple(names))
        if plan is None:
            if len(self._plans) > MOST_SCHEMAS:
                self._plans.clear()
            resolve = partial(_resolve, names=names, options=self._time_options)
            keys = [resolve(entry, verbatim=names) for entry in self._keys]
            for key in keys:
                if not isinstance(key, str) and not key.columns:
                    raise unknown_name("column", key.text, names)
            verbatim = _columns(keys)
            numbers = [resolve(entry, verbatim=verbatim) for entry in self._numbers]
            labels = [resolve(entry, verbatim=verbatim) for entry in self._labels]
            times = [] if self.time is None else [resolve(self.time, verbatim=verbatim)]
            conditions: list[str | Expression] = []
            if self._where is not None:
                verbatim = verbatim + [label for label in labels if isinstance(label, str)]
                where = resolve(self._where, verbatim=verbatim)
                conditions += [where] if isinstance(where, str) else where.conditions()
            plan = self._plans[tuple(names)] = _Plan(keys, numbers, labels, conditions, times)
        return plan


def _columns(entries: "Sequence[str | Expression]") -> list[str]:
    read = ([entry] if isinstance(entry, str) else entry.columns for entry in entries)
    return list(dict.fromkeys(name for names in read for name in names))


def _resolve(
    entry: str, *, names: list[str], verbatim: list[str], options: TimeOptions
) -> "str | Expression":
    """The column so named, or else the expression. It takes the `verbatim` columns as written."""
    column = find(entry, names)
    if column is not None:
        return column
    if re.fullmatch(r"(?!(true|false|null)$)[^\W\d]\w*", entry.strip(), re.IGNORECASE):
        raise unknown_name("column", entry, names)
    from streambayes.io.sql.expression import Expression

    return Expression(entry, names, verbatim, options)


def _column(
    entry: "str | Expression", batch: pa.RecordBatch
) -> tuple[str, pa.Array, Notation, list[Fault]]:
    """An entry's name, its values, how they are written, and the rows in which it fails."""
    if isinstance(entry, str):
        return entry, batch.column(entry), Notation.of(batch.schema.field(entry)), []
    result, faults = entry.evaluate(batch, "text")
    notation = Notation()
    if pa.types.is_string(result.type) and entry.columns:
        # Text cut from a column, as by replace(price, '€', ''), is written as that column is.
        notation = Notation.of(batch.schema.field(entry.columns[0]))
    return entry.text, result, notation, faults


def _numbers(entry: "str | Expression", batch: pa.RecordBatch) -> tuple[Floats, list[Fault]]:
    if isinstance(entry, str):
        return to_numbers(entry, batch.column(entry), Notation.of(batch.schema.field(entry)))
    values, faults = entry.evaluate(batch, "number")
    return to_numbers(entry.text, values, Notation())[0], faults


def _filter(
    conditions: "list[str | Expression]", batch: pa.RecordBatch, units: Units
) -> tuple[Mask | None, list[Fault]]:
    kept: Mask | None = None
    faults: list[Fault] = []
    for condition in conditions:
        with units.learning_from(kept):
            values, found = _numbers(condition, batch)
        passed = np.abs(values) > 0
        for fault in found:
            passed[fault.rows] = True
        kept = passed if kept is None else kept & passed
        faults += found
    return kept, faults
