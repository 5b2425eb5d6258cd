"""Turns a batch into the rows that count, with their keys, numbers and times. Rejects the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.state.undo import Undo, undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.bad_rows import BadRow, BadRowError, Rejection, iter_bad_rows
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.errors import DataError, UnknownColumnError, UsageError
from streambayes.experiments.design.design import Design
from streambayes.experiments.design.metrics import Aggregation
from streambayes.experiments.join_checks import JoinChecks
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions, as_text, from_numpy, text_scalar
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector, SelectedColumns
from streambayes.io.columns.times import wall_clock
from streambayes.io.counts import Counts, Outcome, Outcomes
from streambayes.io.read.projection import holds_exposures
from streambayes.spelling import opt

_LARGEST = 1e100
"""The limit on a number's size, which leaves room for sums of squares."""
_MOST_UNITS = 1e15


class BlankError(BadRowError):
    """A blank whose meaning was not given. To set it aside would choose --missing skip unasked."""

    can_be_set_aside = False


@dataclass(frozen=True)
class ValidRows:
    """A batch's rows that were neither filtered nor rejected, and are exposures or events.

    An *exposure* names a variant, and may have values too. An *event* has only a unit and values.
    """

    keys: list[pa.Array]
    """Those of the exposures alone, as `variants` are."""
    variants: pa.Array
    exposures: Positions | None
    """Which of the rows are exposures, unless all are."""
    scoped: Positions
    """The events that name an experiment, and so belong to no other."""
    scope_keys: list[pa.Array]
    units: pa.Array | None
    numbers: list[Floats]
    """One array for each of `Design.inputs`. NaN is missing."""
    has_values: Mask
    """Whether each row has a number that a later exposure may need."""
    is_used: Mask
    """Whether each row counts as used, since it does not skip every metric."""
    aggregations: list[Aggregation]
    """How the rows of one unit combine, for each input."""
    times: Floats | None
    positions: Positions | None
    """Where in the batch the rows were, unless they are all of it."""
    counts: Counts
    bad_rows: Iterator[BadRow]

    def __len__(self) -> int:
        return len(self.has_values)

    def without_values(self, rows: Mask) -> "ValidRows":
        """Return a copy in which some rows have no numbers."""
        numbers = [np.where(rows, np.nan, values) for values in self.numbers]
        return replace(self, numbers=numbers, has_values=self.has_values & ~rows)


class RowValidator:
    """Selects the columns that a design reads, and checks each row. Not thread-safe.

    It learns from the rows how times and units are written, and which columns are booleans.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._aggregations = [each.aggregation for each in design.inputs]
        self._columns = list(dict.fromkeys(each.column for each in design.inputs))
        self.selector = ColumnSelector(
            keys=[*design.keys, design.variant, *filter(None, [design.unit])],
            id=design.id,
            numbers=self._columns,
            where=design.where,
            time=design.time,
            time_options=design.timing.options,
            is_joined=design.joins_tables,
            filters_own_table=design.exposures,
        )
        self.selector.units.is_live = design.live
        self._joins = JoinChecks(design, self.selector, self._columns)
        self.seen_ids = SeenIds(design.id or "", is_live=design.live)

    def columns(self, names: Sequence[str]) -> list[str]:
        """Say which of a source's columns are read. Of joined tables, each needs only the unit.

        So it is for a live stream, in which exposures and events may be batches of their own.
        """
        if is_joined := self._design.joins_tables or bool(self._design.unit and self._design.live):
            ColumnSelector(keys=[self._design.unit or ""], numbers=()).columns(names)
        try:
            return self.selector.columns(names)
        except UnknownColumnError as error:
            error.is_optional = is_joined
            raise

    def validate(
        self,
        batch: pa.RecordBatch,
        offset: int,
        now: float | None,
        *,
        live: bool,
        outcomes: Outcomes | None = None,
    ) -> ValidRows:
        """Validate a batch that starts at row `offset`, and arrived at `now`.

        Unless the rows are `live`, a blank that `missing` does not explain raises `BlankError`.
        `outcomes` is filled with what has become of each row.
        """
        with wall_clock.freeze(now):
            design, selected = self._design, self.selector.apply(batch)
        kept = np.ones(len(batch), bool) if selected.kept is None else selected.kept
        keys, variant, times = selected.keys, len(design.keys), selected.times
        by_column = dict(zip(self._columns, selected.numbers, strict=True))
        numbers = [by_column[each.column] for each in design.inputs]
        is_exposure, has_values, present = self._sort_rows(batch, selected)
        present &= kept
        if design.unit:
            self._joins.check(batch, selected, present & is_exposure, present & ~is_exposure)
        rejections = [Rejection.of(f, self._advise(f.column)) for f in selected.invalid]
        rejections += self._check_times(selected, now)
        rejections += self._check_variants(keys[variant], present & is_exposure)
        rejections += self._check_numbers(batch, numbers, present)
        accepted = kept.copy()
        for rejection in rejections:
            accepted[rejection.rows] = False
        skipped, unexplained = self._fill_blanks(numbers, present & accepted)
        if unexplained and not live:
            raise BlankError(next(iter_bad_rows(unexplained, None, offset)))
        for rejection in unexplained:
            accepted[rejection.rows] = False
        present &= accepted
        repeats, before_ids = 0, present
        if selected.ids is not None:
            is_repeat = self.seen_ids.find_repeats(selected.ids, present)
            present, repeats = present & ~is_repeat, int(np.count_nonzero(is_repeat))
        used, fit, passed = (int(np.count_nonzero(m)) for m in (present & ~skipped, accepted, kept))
        if outcomes is not None:
            outcomes[:] = np.select(
                [present & ~skipped, before_ids & ~present, accepted, kept],
                [Outcome.USED, Outcome.DUPLICATE, Outcome.MISSING, Outcome.REJECTED],
                Outcome.FILTERED,
            )
        positions = None if present.all() else np.flatnonzero(present)
        rows = slice(None) if positions is None else positions
        exposed = None if (is_exposure := is_exposure[rows]).all() else np.flatnonzero(is_exposure)
        scoped = self._find_scoped(keys, rows, is_exposure)

        def take(column: pa.Array, some: Positions | None) -> pa.Array:
            if positions is not None:
                some = positions if some is None else positions[some]
            return column if some is None else _take(column, some)

        return ValidRows(
            keys=[take(column, exposed) for column in keys[:variant]],
            variants=take(keys[variant], exposed),
            exposures=exposed,
            scoped=scoped,
            scope_keys=[
                take(c, scoped) for c in keys[: len(design.experiment_keys)] if len(scoped)
            ],
            units=take(keys[-1], None) if design.unit else None,
            numbers=[values[rows] for values in numbers],
            has_values=has_values[rows],
            is_used=~skipped[rows],
            aggregations=self._aggregations,
            times=times.values[rows] if times else None,
            positions=positions,
            counts=Counts(
                used, fit - used - repeats, len(batch) - passed, passed - fit, 0, repeats
            ),
            bad_rows=iter_bad_rows(rejections + unexplained, kept, offset),
        )

    def clock_at(self, latest: float | None) -> Clock:
        """Return a clock for the kind of times that have been read, set to the latest one."""
        dated = self.selector.time_parser.learned[0]
        clock = replace(self._design.timing.first_clock(), dated=dated)
        return clock if latest is None else clock.after(latest)

    def savepoint(self) -> Undo:
        """Return a function that forgets all that is learned from now on."""
        undo = partial(setattr, self, "_aggregations", list(self._aggregations))
        return undo_all(undo, self.selector.savepoint(), self.seen_ids.savepoint())

    def manifest(self) -> dict[str, Any]:
        """Return what has been learned, for a checkpoint."""
        times, units = self.selector.time_parser.learned, self.selector.units.learned
        return {"rules": list(self._aggregations), "times": times, "units": units}

    def restore(self, manifest: Mapping[str, Any]) -> None:
        """Take over what a checkpoint's validator had learned."""
        self._aggregations = list(manifest["rules"])
        self.selector.time_parser.restore(*manifest["times"])
        self.selector.units.restore(manifest)

    def merge(self, manifest: Mapping[str, Any]) -> None:
        """Add what a validator of other rows has learned, and raise if the two disagree."""
        for place, theirs in enumerate(manifest["rules"]):
            if self._aggregations[place] == "by type":
                self._aggregations[place] = theirs
            elif theirs not in ("by type", self._aggregations[place]):
                column = self._design.inputs[place].column
                raise DataError(
                    f"{column} holds both numbers and words for true and false. Give "
                    f"{column}:any or {column}:sum."
                )
        self.selector.time_parser.merge(*manifest["times"])
        self.selector.units.merge(manifest["units"])

    def _sort_rows(self, batch: pa.RecordBatch, selected: SelectedColumns) -> tuple[Mask, ...]:
        """Find the exposures, the rows with a number, and those that have all that they need."""
        design, has_values = self._design, np.zeros(len(batch), bool)
        is_exposure = np.zeros(len(batch), bool)
        if not design.exposures or holds_exposures(batch):
            is_exposure = _is_written(selected.keys[len(design.keys)], spaces_count=False)
        present = is_exposure.copy()
        if design.unit:
            for values in selected.numbers if design.has_window or not present.all() else ():
                has_values |= ~np.isnan(values)
            present |= has_values
            present &= _is_written(selected.keys[-1], spaces_count=True)
        if selected.times:
            present &= ~np.isnan(selected.times.values)
        if design.summary:
            present &= ~np.isnan(selected.numbers[self._columns.index(design.summary)])
        return is_exposure, has_values, present

    def _find_scoped(
        self, keys: list[pa.Array], rows: Positions | slice, exposed: Mask
    ) -> Positions:
        design = self._design
        if design.exposures or not design.experiment or exposed.all():
            return np.zeros(0, np.int64)
        named = [
            _is_written(key, spaces_count=False) for key in keys[: len(design.experiment_keys)]
        ]
        return np.flatnonzero(np.any(named, axis=0)[rows] & ~exposed)

    def _advise(self, column: str) -> str:
        if column.strip().casefold() not in {i.column.casefold() for i in self._design.inputs}:
            return ""
        return (
            f"A metric takes numbers, or a condition such as \"{column} = 'a word'\". For whether "
            f'a unit has such a row at all, give "{column} IS NOT NULL".'
        )

    def _check_times(self, selected: SelectedColumns, now: float | None) -> list[Rejection]:
        design, times = self._design, selected.times
        if times is None or times.dated is None:
            return []
        design.timing.require_fit(times.dated)
        design.require_phases_fit(times.dated)
        if not times.dated:
            if design.period.seconds:
                raise UsageError(
                    f"{opt.every} has a unit, but {design.time} holds plain numbers. Drop "
                    f"{opt.every} for a look at each time, or give their unit with "
                    f"{opt.time_format}."
                )
            return []
        rows = np.flatnonzero(times.values > design.timing.horizon(now))
        shown = Clock(dated=True).column(times.values[rows])
        ending = f"which is in the future. If that is meant, raise {opt.max_ahead}."
        return [Rejection(design.time or "", rows, shown, ending)]

    def _check_variants(self, variants: pa.Array, present: Mask) -> list[Rejection]:
        """Reject variants that the split lacks. Of many experiments, they mark only their own."""
        design = self._design
        if design.experiment or not design.planned or not present.any():
            return []
        encoded = variants
        if not pa.types.is_dictionary(variants.type):
            encoded = pc.dictionary_encode(key_text.decode_keys(variants))
        texts = as_text(key_text.format_keys(key_text.decode_keys(encoded.dictionary)))
        names = (design.resolve_variant(text or "") for text in texts.to_pylist())
        unknown = from_numpy(np.array([name not in design.planned for name in names], bool))
        if not unknown.true_count:
            return []
        rows = np.flatnonzero(present & arrays.is_true(unknown.take(encoded.indices)))
        ending = (
            f"which is not among the variants that {opt.split} gives a share "
            f"({', '.join(design.planned)}). Give it one, or leave it out with {opt.where}."
        )
        return [Rejection(design.variant, rows, _take(variants, rows), ending)]

    def _check_numbers(
        self, batch: pa.RecordBatch, numbers: list[Floats], present: Mask
    ) -> Iterator[Rejection]:
        design = self._design
        for place, (each, values) in enumerate(zip(design.inputs, numbers, strict=True)):
            checks = []
            if not any(values is earlier for earlier in numbers[:place]):
                ending = f"but a number must be within ±{_LARGEST:g}."
                checks.append((np.abs(values) > _LARGEST, ending))
            if design.summary and place == len(numbers) - 1:
                ending = "but a number of units is whole, from 0 to 10¹⁵."
                checks.append((_is_no_count(values, _MOST_UNITS), ending))
            elif design.trials:
                ending = (
                    f"but with {opt.trials} a metric is a whole number from 0 to {design.trials}. "
                    f"For a mean, give {opt.count} and {opt.variance}."
                )
                checks.append((_is_no_count(values, numbers[-1]), ending))
            elif design.count and place % 2:
                checks.append((values < 0, "but a variance is not negative."))
            elif design.unit and each.aggregation == "by type":
                if self._aggregations[place] == "by type":
                    self._infer_aggregation(place, batch, values, present)
                if self._aggregations[place] == "any":
                    ending = f"but earlier rows are true or false. Give {each.column}:any or :sum."
                    checks.append(((np.abs(values) > 0) & (values != 1), ending))
            for bad, ending in checks:
                if bad.any() and len(rows := np.flatnonzero(bad & present)):
                    yield Rejection(each.column, rows, from_numpy(values[rows]), ending)

    def _infer_aggregation(
        self, place: int, batch: pa.RecordBatch, values: Floats, present: Mask
    ) -> None:
        """Let a column's first value say whether it holds booleans, since text has no type."""
        if (known := present & np.isfinite(values)).any():
            column, options = self._design.inputs[place].column, self._design.timing.options
            as_written = ColumnSelector(keys=(), numbers=(), labels=[column], time_options=options)
            (first,) = as_written.apply(batch.slice(int(known.argmax()), 1)).labels
            is_word = (as_text(first)[0].as_py() or "").strip().isalpha()
            self._aggregations[place] = "any" if is_word else "sum"

    def _fill_blanks(self, numbers: list[Floats], present: Mask) -> tuple[Mask, list[Rejection]]:
        """Apply `missing` to the numbers. Where a row skips a metric, its first input becomes NaN.

        Returns the rows that skip every metric, and the blanks whose meaning was not given.
        """
        design, rejections, first = self._design, [], 0
        skips_all = np.full(len(present), not design.unit)
        for metric in () if design.unit else design.metrics:
            skips = np.zeros(len(present), bool)
            for place, each in enumerate(metric.inputs, first):
                if each.aggregation == "first" or not (blank := np.isnan(numbers[place])).any():
                    continue
                if design.summary:
                    # Nobody expects a mean of no units, or a variance of one.
                    needless = numbers[-1] <= (each is metric.variance)
                    numbers[place] = np.where(blank & needless, 0, numbers[place])
                    blank &= ~needless
                if design.missing == "zero":
                    numbers[place] = np.where(blank, 0, numbers[place])
                elif design.missing or design.summary:
                    skips |= blank
                elif len(rows := np.flatnonzero(blank & present)):
                    empty = pa.repeat(text_scalar(""), len(rows))
                    rejections.append(Rejection(each.column, rows, empty, _explain_blank()))
            if skips.any():
                numbers[first] = np.where(skips, np.nan, numbers[first])
            skips_all &= skips
            first += len(metric.inputs)
        return skips_all, rejections


def _is_no_count(values: Floats, most: Floats | float) -> Mask:
    return (values < 0) | (values > most) | (np.trunc(values) < values)


def _is_written(column: pa.Array, *, spaces_count: bool) -> Mask:
    """Find the values that are not null, NaN or empty, nor only spaces unless those count."""
    if pa.types.is_dictionary(column.type):
        written = _is_written(column.dictionary, spaces_count=spaces_count)
        if written.all() and not column.null_count:
            return np.ones(len(column), bool)
        return arrays.is_true(from_numpy(written).take(column.indices))
    column = arrays.decode_array(column)
    if arrays.is_text_or_bytes(column.type):
        written = arrays.is_true(pc.binary_length(column).cast(pa.bool_()))
        if not spaces_count and column.type in (pa.string(), pa.large_string()):
            return written & ~arrays.is_true(pc.utf8_is_space(column))
        return written
    if pa.types.is_floating(column.type):
        return arrays.is_true(pc.invert(pc.is_nan(column.cast(pa.float64()))))
    return arrays.is_valid(column)


def _take(column: pa.Array, rows: Positions) -> pa.Array:
    is_dictionary = pa.types.is_dictionary(column.type)
    return (column if is_dictionary else key_text.decode_keys(column)).take(from_numpy(rows))


def _explain_blank() -> str:
    return (
        f"a blank that may mean zero or not measured. Say which: {opt.missing('zero')}, or "
        f"{opt.missing('skip')} to leave the unit out of this metric."
    )
