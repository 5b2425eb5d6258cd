"""Sorts the rows of a batch into used, missing, filtered and rejected."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.counts import BadRow, Counts
from streambayes.engine.labels import UNLISTED, Labels
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, as_text, from_numpy
from streambayes.io.escaping import printable
from streambayes.io.selection import Fault, Selection
from streambayes.models.inputs import Input, Support
from streambayes.models.model import Model

Floats = NDArray[np.float64]

_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Screened:
    """`keys` and `inputs` have a row for each row of the batch. A mask of None means all."""

    keys: list[pa.Array]
    inputs: list[Floats]
    accepted: Mask | None
    """Neither filtered nor rejected. These make a key exist, even if their value is missing."""
    used: Mask | None
    counts: Counts
    labels: Labels | None
    """The labels given, with any that this batch adds."""
    bad_rows: Iterator[BadRow]


@dataclass(frozen=True)
class _Refusal:
    """Like a `Fault`, with the whole rest of the sentence after the value."""

    column: str
    rows: NDArray[np.int64]
    values: pa.Array
    ending: str


class Screen:
    """Knows which column gives each of a model's inputs, and what the model takes."""

    def __init__(
        self, model: Model, columns: Mapping[str, str], by: Sequence[str], where: str | None
    ) -> None:
        _check_columns(model, columns)
        self._name, self._inputs, self._rules = model.name, model.inputs, model.rules
        self._columns = dict(columns)
        given = [part for part in self._inputs if part.name in columns]
        self.selection = Selection(
            keys=by,
            numbers=[columns[part.name] for part in given if part.labels is None],
            labels=[columns[part.name] for part in given if part.labels is not None],
            where=where,
        )

    def first_labels(self) -> Labels | None:
        lists = [
            Labels(part.labels, self._columns[part.name])
            for part in self._inputs
            if part.labels is not None
        ]
        if len(lists) > 1:
            raise UsageError(f"An engine takes one input of text, but {self._name} has more.")
        return lists[0] if lists else None

    def apply(self, batch: pa.RecordBatch, labels: Labels | None, offset: int) -> Screened:
        """`offset` is added to the positions of bad rows."""
        selected = self.selection.apply(batch)
        text = labels.spell(selected.labels[0]) if labels else None
        numbers, inputs, refusals = iter(selected.numbers), [], list(map(_refusal, selected.faults))
        complete: Mask | None = None
        for part in self._inputs:
            if labels and part.labels is not None:
                values = labels.positions(text)
                refusals += self._unlisted(part, values, text)
            elif part.name in self._columns:
                values = next(numbers)
            else:
                values = np.full(len(batch), part.default, np.float64)
            inputs.append(values)
            if part.labels is not None or not _all_inside(values, part.support):
                complete = _both(complete, ~np.isnan(values))
                refusals += self._outside(part, values)
        refusals += self._against_rules(inputs, complete)

        accepted = selected.kept
        for refusal in refusals:
            accepted = np.ones(len(batch), bool) if accepted is None else accepted.copy()
            accepted[refusal.rows] = False
        used = _both(accepted, complete)
        kept_rows, accepted_rows, used_rows = (
            len(batch) if mask is None else int(np.count_nonzero(mask))
            for mask in (selected.kept, accepted, used)
        )
        counts = Counts(
            used=used_rows,
            missing=accepted_rows - used_rows,
            filtered=len(batch) - kept_rows,
            rejected=kept_rows - accepted_rows,
        )
        for i, part in enumerate(self._inputs):
            if labels and part.labels == () and (new := (inputs[i] == UNLISTED) & used).any():
                labels = labels.extended(text.filter(from_numpy(new)))  # type: ignore[union-attr]
                inputs[i] = labels.positions(text)
        bad_rows = _bad_rows(refusals, selected.kept, offset)
        return Screened(selected.keys, inputs, accepted, used, counts, labels, bad_rows)

    def _outside(self, part: Input, values: Floats) -> list[_Refusal]:
        if part.labels is not None:
            return []
        rows = np.flatnonzero(~(part.support.holds(values) | np.isnan(values)))
        role = "" if part is self._inputs[0] else f" for {part.name}"
        ending = f"but {self._name} takes {part.support.description}{role}. {part.advice}"
        return self._refused(part, rows, from_numpy(values[rows]), ending)

    def _unlisted(self, part: Input, positions: Floats, text: pa.Array) -> list[_Refusal]:
        if not part.labels:
            return []
        rows = np.flatnonzero(positions == UNLISTED)
        listed = ", ".join(part.labels[:10]) + (", …" if len(part.labels) > 10 else "")
        ending = f"which is not among the categories ({listed}). {part.advice}"
        return self._refused(part, rows, text.take(from_numpy(rows)), ending)

    def _against_rules(self, inputs: list[Floats], complete: Mask | None) -> list[_Refusal]:
        refusals = []
        for rule in self._rules:
            with np.errstate(all="ignore"):
                broken = ~np.asarray(rule.holds(*inputs))
            rows = np.flatnonzero(broken if complete is None else broken & complete)
            values = from_numpy(inputs[0][rows])
            ending = f"but {self._name} takes {rule.description}."
            refusals += self._refused(self._inputs[0], rows, values, ending)
        return refusals

    def _refused(
        self, part: Input, rows: NDArray[np.int64], values: pa.Array, ending: str
    ) -> list[_Refusal]:
        column = self._columns.get(part.name, part.name)
        return [_Refusal(column, rows, values, ending.strip())] if len(rows) else []


def _check_columns(model: Model, columns: Mapping[str, str]) -> None:
    names = [part.name for part in model.inputs]
    for name in columns:
        if name not in names:
            raise UsageError(f"{model.name} takes no --{name}, only --{' and --'.join(names)}.")
    for part in model.inputs:
        if part.default is None and part.name not in columns:
            raise UsageError(f"{model.name} needs --{part.name}: a column or a SQL expression.")


def _all_inside(values: Floats, support: Support) -> bool:
    """The common case, in as few passes as can be. A NaN makes it false."""
    if not len(values):
        return True
    inside = support.low <= values.min() and values.max() <= support.high
    return bool(inside and (not support.whole or (np.trunc(values) == values).all()))


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _refusal(fault: Fault) -> _Refusal:
    ending = f"which {fault.problem}"
    return _Refusal(fault.column, fault.rows, fault.values, ending.removesuffix(".") + ".")


def _bad_rows(refusals: list[_Refusal], kept: Mask | None, offset: int) -> Iterator[BadRow]:
    """In the order of the rows, each with the first reason found."""
    if not refusals:
        return
    rows = np.concatenate([refusal.rows for refusal in refusals])
    owners = np.repeat(np.arange(len(refusals)), [len(refusal.rows) for refusal in refusals])
    values = pa.concat_arrays([as_text(refusal.values) for refusal in refusals])
    for i in np.unique(rows, return_index=True)[1].tolist():
        if kept is None or kept[rows[i]]:
            refusal, value = refusals[owners[i]], values[i].as_py() or ""
            shown = printable(value[:_SHOWN_CHARACTERS]) + "…" * (len(value) > _SHOWN_CHARACTERS)
            shown = shown if pa.types.is_floating(refusal.values.type) else f"'{shown}'"
            reason = f"{refusal.column} is {shown}, {refusal.ending}"
            yield BadRow(offset + int(rows[i]), refusal.column, value, reason)
