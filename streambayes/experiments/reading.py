"""From a batch to the rows that count: their keys, their numbers and their times."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.clock import Clock
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.indexes import Undo, all_of
from streambayes.engine.refusals import Refusal, bad_rows
from streambayes.errors import UsageError
from streambayes.experiments.design import Design
from streambayes.experiments.measures import Measures
from streambayes.experiments.metrics import Rule
from streambayes.io import arrays, key_text, wall_clock
from streambayes.io.arrays import Mask, Positions, from_numpy
from streambayes.io.numerals import Floats
from streambayes.io.selection import Selected, Selection


class BlankError(BadRowError):
    """To set such a row aside would be to choose --missing skip unasked."""

    can_be_set_aside = False


@dataclass(frozen=True)
class Rows:
    """A batch's rows that were neither filtered nor rejected, and have a variant and a unit."""

    keys: list[pa.Array]
    variants: pa.Array
    units: pa.Array | None
    numbers: list[Floats]
    """The parts of each metric in turn, and last a summary's count. NaN is missing."""
    rules: list[Rule]
    times: Floats | None
    positions: Positions | None
    """Where in the batch they were, unless they are all of it."""
    counts: Counts
    bad_rows: Iterator[BadRow]

    def __len__(self) -> int:
        return len(self.variants)


class Reader:
    def __init__(self, design: Design) -> None:
        self._design = design
        self.measures = Measures(design)
        self.selection = Selection(
            keys=[*design.keys, design.variant, *filter(None, [design.unit])],
            numbers=[part.column for part in self.measures.parts],
            where=design.where,
            time=design.time,
            time_options=design.timing.options,
        )
        self.selection.units.is_live = design.live

    def savepoint(self) -> Undo:
        return all_of(self.measures.savepoint(), self.selection.savepoint())

    def read(self, batch: pa.RecordBatch, offset: int, now: float | None, *, live: bool) -> Rows:
        with wall_clock.stopped_at(now):
            design, selected = self._design, self.selection.apply(batch)
        kept = np.ones(len(batch), bool) if selected.kept is None else selected.kept
        keys, names = selected.keys, selected.keys[len(design.keys) :]
        present = kept.copy()
        for column in names:
            present &= _is_written(column)
        present &= ~_is_spaces(names[0])
        refusals = [Refusal.of(f, self.measures.advice(f.column)) for f in selected.faults]
        refusals += self._check_times(selected, present, now)
        numbers = list(selected.numbers)
        if design.summary:
            present &= ~np.isnan(numbers[-1])
        refusals += self._check_variants(names[0], present)
        refusals += self.measures.check(batch, numbers, present)
        accepted = kept.copy()
        for refusal in refusals:
            accepted[refusal.rows] = False
        blanks, unexplained = self.measures.settle_blanks(numbers, present & accepted)
        for refusal in unexplained:
            accepted[refusal.rows] = False
        if unexplained and not live:
            raise BlankError(next(bad_rows(unexplained, None, offset)))
        refusals += unexplained
        present &= accepted
        used, fit, passed = (int(np.count_nonzero(m)) for m in (present & ~blanks, accepted, kept))
        counts = Counts(used, fit - used, len(batch) - passed, passed - fit)
        times, positions = selected.times.values if selected.times else None, None
        if not present.all():
            positions = np.flatnonzero(present)
            keys = [_taken(column, positions) for column in keys]
            numbers = [values[positions] for values in numbers]
            times = None if times is None else times[positions]
        units = keys[-1] if design.unit else None
        *keys, variants = keys[: len(design.keys) + 1]
        bad, rules = bad_rows(refusals, kept, offset), self.measures.rules
        return Rows(keys, variants, units, numbers, rules, times, positions, counts, bad)

    def _check_times(self, selected: Selected, present: Mask, now: float | None) -> list[Refusal]:
        if (times := selected.times) is None:
            return []
        present &= ~np.isnan(times.values)
        if times.dated is None:
            return []
        self._design.timing.require_fit(times.dated)
        if not times.dated:
            if self._design.period[1]:
                raise UsageError(
                    f"--every has a unit, but {self._design.time} holds plain numbers. Drop "
                    "--every for a look at each time, or give their unit with --time-format."
                )
            return []
        rows = np.flatnonzero(times.values > self._design.timing.horizon(now))
        shown = Clock(dated=True).column(times.values[rows])
        ending = "which is in the future. If that is meant, raise --max-ahead."
        return [Refusal(self._design.time or "", rows, shown, ending)]

    def _check_variants(self, variants: pa.Array, present: Mask) -> list[Refusal]:
        """Among many experiments, a variant that the split lacks marks only its own."""
        design = self._design
        if design.experiment or not design.shares:
            return []
        encoded = variants
        if not pa.types.is_dictionary(variants.type):
            encoded = pc.dictionary_encode(key_text.decoded(variants))
        texts = arrays.as_text(key_text.as_text(key_text.decoded(encoded.dictionary)))
        names = (design.variant_named(text or "") for text in texts.to_pylist())
        strange = arrays.from_numpy(np.array([name not in design.shares for name in names], bool))
        if not strange.true_count:
            return []
        rows = np.flatnonzero(present & arrays.is_true(strange.take(encoded.indices)))
        ending = (
            "which is not among the variants that --split gives a share "
            f"({', '.join(design.shares)}). Give it one, or leave it out with --where."
        )
        return [Refusal(design.variant, rows, _taken(variants, rows), ending)]


def _is_written(column: pa.Array) -> Mask:
    if pa.types.is_dictionary(column.type):
        written = _is_written(column.dictionary)
        if written.all() and not column.null_count:
            return np.ones(len(column), bool)
        return arrays.is_true(from_numpy(written).take(column.indices))
    column = arrays.plain(column)
    if arrays.has_offsets(column.type):
        return arrays.is_true(pc.binary_length(column).cast(pa.bool_()))
    if pa.types.is_floating(column.type):
        return arrays.is_true(pc.invert(pc.is_nan(column.cast(pa.float64()))))
    return arrays.is_valid(column)


def _is_spaces(column: pa.Array) -> Mask:
    if pa.types.is_dictionary(column.type):
        if (spaces := _is_spaces(column.dictionary)).any():
            return arrays.is_true(from_numpy(spaces).take(column.indices))
    elif (column := arrays.plain(column)).type in (pa.string(), pa.large_string()):
        return arrays.is_true(pc.utf8_is_space(column))
    return np.zeros(len(column), bool)


def _taken(column: pa.Array, rows: Positions) -> pa.Array:
    is_dictionary = pa.types.is_dictionary(column.type)
    return (column if is_dictionary else key_text.decoded(column)).take(from_numpy(rows))
