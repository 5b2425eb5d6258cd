"""Sorts the rows of a batch into used, missing, filtered and rejected."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.clock import Clock
from streambayes.engine.counts import BadRow, Counts, ExcessRow
from streambayes.engine.labels import UNLISTED, Labels, excess_labels
from streambayes.engine.refusals import Refusal, bad_rows
from streambayes.engine.supports import all_inside, taken
from streambayes.engine.terms import Term, Terms
from streambayes.engine.timing import Timing
from streambayes.errors import UsageError
from streambayes.io import wall_clock
from streambayes.io.arrays import Mask, from_numpy, from_texts
from streambayes.io.faults import Fault
from streambayes.io.selection import Selection
from streambayes.io.times import Times
from streambayes.io.zones import END_SECOND
from streambayes.models.inputs import LARGEST, Input, Rule, Support

Floats = NDArray[np.float64]

_FIRST_EPOCH_TIME = 1e9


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
    times: Times | None
    time_name: str
    excess: str | None = None
    """Why the rows with new labels were refused, if they were."""


@dataclass
class _Reading:
    """One batch on its way through: the columns still to take, and what was wrong so far."""

    numbers: Iterator[Floats]
    texts: Iterator[pa.Array]
    refusals: list[Refusal]
    complete: Mask | None = None

    def refuse(
        self, column: str, bad: Mask, values: pa.Array, ending: str, kind: type[BadRow] = BadRow
    ) -> None:
        if len(rows := np.flatnonzero(bad)):
            shown = values.take(from_numpy(rows))
            self.refusals.append(Refusal(column, rows, shown, ending, kind=kind))


class Screen:
    """Knows which columns give each of a model's inputs, and what the model takes."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Input],
        rules: Sequence[Rule],
        terms: Terms,
        by: Sequence[str],
        where: str | None,
        timing: Timing,
    ) -> None:
        self._timing = timing
        self._name, self._inputs, self._rules, self._terms = name, inputs, rules, terms
        pairs = [(part, term) for part in inputs for term in terms.get(part.name, ())]
        is_text = [part.labels is not None or bool(term.levels) for part, term in pairs]
        self.selection = Selection(
            keys=by,
            numbers=[t.column for (_, t), text in zip(pairs, is_text, strict=True) if not text],
            labels=[t.column for (_, t), text in zip(pairs, is_text, strict=True) if text],
            where=where,
            time=timing.column,
            time_options=timing.options,
        )
        self.selection.time_reader.expects = timing.needs_dates
        self._levels = {term: Labels(term.levels, term.column) for _, term in pairs if term.levels}
        lists = [Labels(p.labels, term.column) for p, term in pairs if p.labels is not None]
        if len(lists) > 1:
            raise UsageError(f"An engine takes one input of text, but {name} has more.")
        self.first_labels = lists[0] if lists else None

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block raises, what its batches showed of how times are written is forgotten."""
        undo = self.selection.savepoint()
        try:
            yield
        except BaseException:
            undo()
            raise

    def apply(
        self,
        batch: pa.RecordBatch,
        labels: Labels | None,
        offset: int,
        clock: Clock | None,
        now: float | None = None,
        most_labels: int = limits.CATEGORIES,
    ) -> Screened:
        """`offset` is added to the positions of bad rows. Without `clock`, any time will do.

        If the batch's new labels would make more than `most_labels`, their rows are refused.
        """
        with wall_clock.stopped_at(now):
            selected, rows = self.selection.apply(batch), len(batch)
        faults = [Refusal.of(fault, self._advice(fault)) for fault in selected.faults]
        reading = _Reading(iter(selected.numbers), iter(selected.labels), faults)
        inputs, text, kept, times = [], None, selected.kept, selected.times
        if times is not None:
            kept = _both(kept, self._check_times(reading, times, clock, now))
        for part in self._inputs:
            if part.name == "time" and times is not None:
                inputs.append(times.values)
            elif part.name not in self._terms:
                inputs.append(np.full(rows, part.default, np.float64))
            elif labels and part.labels is not None:
                text = labels.spell(next(reading.texts))
                ending = f"the categories ({labels}). {part.advice}" if part.labels else None
                inputs.append(_positions(reading, labels, text, ending))
            else:
                columns = [c for t in self._terms[part.name] for c in self._read(reading, part, t)]
                inputs.append(
                    np.reshape(columns, (len(columns), rows)).T if part.shape else columns[0]
                )
        self._apply_rules(reading, inputs)

        accepted = kept
        for refusal in reading.refusals:
            accepted = np.ones(rows, bool) if accepted is None else accepted.copy()
            accepted[refusal.rows] = False
        used, excess = _both(accepted, reading.complete), None
        for i, part in enumerate(self._inputs):
            if labels and part.labels == () and text is not None:
                new = _both(used, inputs[i] == UNLISTED)
                if new is None or not new.any():
                    continue
                unlisted = pc.unique(text.filter(from_numpy(new)))
                if (total := len(labels.names) + len(unlisted)) <= most_labels:
                    labels = labels.extended(unlisted)
                    inputs[i] = labels.positions(text)
                else:
                    excess = excess_labels(labels.column, total)
                    reading.refuse(labels.column, new, text, f"which is new. {excess}", ExcessRow)
                    accepted, used = _both(accepted, ~new), _both(used, ~new)
        counts = _counted(rows, kept, accepted, used)
        bad = bad_rows(reading.refusals, kept, offset)
        name = self._timing.column or ""
        keys = selected.keys
        return Screened(keys, inputs, accepted, used, counts, labels, bad, times, name, excess)

    def _check_times(
        self, reading: _Reading, times: Times, clock: Clock | None, now: float | None
    ) -> Mask | None:
        """Returns the rows that are not after `as_of`."""
        timing, values = self._timing, times.values
        if times.dated is not None:
            timing.require_fit(times.dated)
        if np.isnan(latest := values[times.peak] if len(values) else -np.inf):
            reading.complete = _both(reading.complete, ~np.isnan(values))
        name = timing.column or ""
        reach = timing.windows.reach if timing.windows else LARGEST
        if (times.dated is False or reach < END_SECOND) and not all_inside(
            values, Support("", -reach, reach)
        ):
            ending = f"but a time must be within ±{reach:.3g}"
            ending += (
                " for these windows. If it counts from 1970, give --time-format."
                if timing.windows
                else "."
            )
            reading.refuse(name, np.abs(values) > reach, from_numpy(values), ending)
        if clock and times.dated and not latest <= (horizon := timing.horizon(now)):
            ending = "which is in the future. If that is meant, raise --max-ahead."
            reading.refuse(
                name, values > horizon, replace(clock, dated=True).column(values), ending
            )
        if clock and times.dated is False and not latest < _FIRST_EPOCH_TIME:
            is_set = clock.shows_unit(now or time.time())
            usual = clock.latest if is_set else values[np.isfinite(values).argmax()]
            if not latest <= (horizon := timing.numeric_horizon(usual, now)):
                ending = (
                    f"but earlier times are near {usual:.0f}, so it is garbled or in another unit. "
                    "If it is meant, raise --max-ahead."
                )
                reading.refuse(name, values > horizon, from_numpy(values), ending)
        if clock and clock.as_of is not None and not latest <= clock.as_of:
            return ~(values > clock.as_of)
        return None

    def _read(self, reading: _Reading, part: Input, term: Term) -> list[Floats]:
        if term.levels:
            levels = self._levels[term]
            text = levels.spell(next(reading.texts))
            found = _positions(reading, levels, text, f"its levels ({levels}).")
            return [(found == i).astype(float) for i in range(term.has_baseline, len(term.levels))]
        values, inside = taken(next(reading.numbers), part.support)
        if not inside:
            present = ~np.isnan(values)
            reading.complete = _both(reading.complete, present)
            role = "" if part.name == "value" else f" for {part.name}"
            ending = f"but {self._name} takes {part.support.description}{role}. {part.advice}"
            outside = present & ~part.support.holds(values)
            reading.refuse(term.column, outside, from_numpy(values), ending)
        return [values]

    def _apply_rules(self, reading: _Reading, inputs: list[Floats]) -> None:
        for rule in self._rules:
            with np.errstate(all="ignore"):
                broken = _both(reading.complete, ~np.asarray(rule.holds(*inputs)))
            if broken is not None and len(rows := np.flatnonzero(broken)):
                column = ", ".join(term.column for term in self._terms[self._inputs[0].name])
                first = inputs[0][rows]
                values = (
                    from_texts(map(str, first.tolist())) if first.ndim > 1 else from_numpy(first)
                )
                ending = f"but {self._name} takes {rule.description}."
                reading.refusals.append(Refusal(column, rows, values, ending))

    def _advice(self, fault: Fault) -> str:
        features = [term.column.strip().casefold() for term in self._terms.get("features", ())]
        if fault.column.strip().casefold() in features:
            return f"If it is a text feature, state its levels: --levels {fault.column}=a,b,c."
        return ""


def _positions(reading: _Reading, labels: Labels, text: pa.Array, among: str | None) -> Floats:
    """A label that is not listed is refused as not `among` these, if that is given."""
    positions = labels.positions(text)
    if text.null_count:
        reading.complete = _both(reading.complete, ~np.isnan(positions))
    if among:
        reading.refuse(labels.column, positions == UNLISTED, text, f"which is not among {among}")
    return positions


def _counted(rows: int, *masks: Mask | None) -> Counts:
    kept, accepted, used = (rows if m is None else int(np.count_nonzero(m)) for m in masks)
    return Counts(used, missing=accepted - used, filtered=rows - kept, rejected=kept - accepted)


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second
