"""From a batch to what a model needs: keys, numbers, labels, times and a filter."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa

from streambayes.errors import unknown_name
from streambayes.io.arrays import Mask, from_numpy, plain
from streambayes.io.faults import Fault, among
from streambayes.io.interleaving import MOST_SCHEMAS, separated
from streambayes.io.names import find, require
from streambayes.io.notation import Notation
from streambayes.io.numerals import Floats, to_numbers
from streambayes.io.selected import Selected, interleaved
from streambayes.io.times import TimeOptions, TimeReader
from streambayes.io.units import Units
from streambayes.io.zones import iana_name

if TYPE_CHECKING:
    from streambayes.io.sql.expression import Expression

__all__ = ["Fault", "Selected", "Selection"]
_USUAL_TIMES = TimeOptions()


@dataclass(frozen=True)
class _Plan:
    """The selection in terms of one list of column names. A string is a column."""

    keys: list[str]
    numbers: "list[str | Expression]"
    labels: "list[str | Expression]"
    conditions: "list[str | Expression]"
    times: "list[str | Expression]"


class Selection:
    """A number, a label or the time is a column or, if none has that name, a SQL expression.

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
        self._where, self._time = where, time
        self.time_reader = TimeReader(time_options)
        self.units = Units()
        self._zone = iana_name(time_options.zone)
        self._plans: dict[tuple[str, ...], _Plan] = {}

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns are needed, as the source spells them."""
        plan = self._plan(list(names))
        needed = list(plan.keys)
        for entry in (*plan.numbers, *plan.labels, *plan.conditions, *plan.times):
            needed += [entry] if isinstance(entry, str) else entry.columns
        return list(dict.fromkeys(needed))

    @property
    def labels(self) -> tuple[str, ...]:
        """The filter takes their text as written, as it does that of the keys."""
        return self._labels

    def key_names(self, names: Sequence[str]) -> list[str]:
        """The key columns, as the source spells them."""
        return [require(key, names) for key in self._keys]

    def time_column(self, batch: pa.RecordBatch) -> pa.Array:
        """The time as it is written or computed, for `settled_format` to look through."""
        (entry,) = self._plan(batch.schema.names).times
        return _column(entry, batch, "text")[1]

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
        numbers, labels = [], []
        with self.units.learning_from(kept):
            for entry in plan.numbers:
                values, found = _numbers(entry, batch)
                numbers.append(values)
                faults += found
            for entry in plan.labels:
                _, label, _, found = _column(entry, batch, "text")
                labels.append(label)
                faults += found
        times = None
        for entry in plan.times:
            name, column, notation, failed = _column(entry, batch, "text")
            if kept is not None and not kept.all():
                # A filtered row has no say in how the times are read.
                column = plain(column).take(from_numpy(np.arange(len(kept)), kept))
            times, found = self.time_reader.read(name, column, notation)
            faults += failed + found
        keys = [batch.column(key) for key in plan.keys]
        return Selected(
            keys, numbers, labels, kept, faults if kept is None else among(faults, kept), times
        )

    def _plan(self, names: list[str]) -> _Plan:
        plan = self._plans.get(tuple(names))
        if plan is None:
            if len(self._plans) > MOST_SCHEMAS:
                self._plans.clear()
            keys = self.key_names(names)
            numbers = [_resolve(entry, names, keys) for entry in self._numbers]
            labels = [_resolve(entry, names, keys) for entry in self._labels]
            conditions: list[str | Expression] = []
            if self._where is not None:
                verbatim = keys + [label for label in labels if isinstance(label, str)]
                where = _resolve(self._where, names, verbatim)
                conditions += [where] if isinstance(where, str) else where.conditions()
            times = [] if self._time is None else [_resolve(self._time, names, keys, self._zone)]
            plan = self._plans[tuple(names)] = _Plan(keys, numbers, labels, conditions, times)
        return plan


def _resolve(
    entry: str, names: list[str], keys: list[str], zone: str | None = "UTC"
) -> "str | Expression":
    column = find(entry, names)
    if column is not None:
        return column
    if re.fullmatch(r"(?!(true|false|null)$)[^\W\d]\w*", entry.strip(), re.IGNORECASE):
        raise unknown_name("column", entry, names)
    from streambayes.io.sql.expression import Expression

    return Expression(entry, names, keys, zone)


def _column(
    entry: "str | Expression", batch: pa.RecordBatch, wanted: Literal["number", "text"]
) -> tuple[str, pa.Array, Notation, list[Fault]]:
    """An entry's name, its values, how they are written, and the rows in which it fails."""
    if isinstance(entry, str):
        return entry, batch.column(entry), Notation.of(batch.schema.field(entry)), []
    result, faults = entry.evaluate(batch, wanted)
    notation = Notation()
    if pa.types.is_string(result.type) and entry.columns:
        # Text cut from a column, as by replace(price, '€', ''), is written as that column is.
        notation = Notation.of(batch.schema.field(entry.columns[0]))
    return entry.text, result, notation, faults


def _numbers(entry: "str | Expression", batch: pa.RecordBatch) -> tuple[Floats, list[Fault]]:
    name, column, notation, faults = _column(entry, batch, "number")
    values, found = to_numbers(name, column, notation)
    return values, faults + found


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
