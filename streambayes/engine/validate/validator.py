"""Reads a model's inputs from a batch, and sorts its rows into those of `Counts`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import limits
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.validate.bad_rows import BadRow, ExcessRow, Rejection, iter_bad_rows
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.engine.validate.ids import number_ids
from streambayes.engine.validate.labels import UNLISTED, Labels, describe_excess_labels
from streambayes.engine.validate.supports import are_inside, check_and_copy, check_and_stack
from streambayes.engine.validate.terms import Terms
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, from_numpy, from_texts
from streambayes.io.columns.column import InvalidCells
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times import wall_clock
from streambayes.io.columns.times.parser import Times
from streambayes.io.columns.times.zones import END_SECOND
from streambayes.io.counts import Counts, Outcome, Outcomes
from streambayes.models.core.inputs import LARGEST, Input, Rule, Support
from streambayes.spelling import opt

_FIRST_EPOCH_TIME = 1e9


class ValidatedBatch(NamedTuple):
    """A batch as a model sees it. `keys` and `inputs` have all rows, as has a mask of None."""

    keys: list[pa.Array]
    inputs: list[Floats]
    accepted: Mask | None
    """Not filtered, rejected or repeated. These make a key exist, even without a value."""
    used: Mask | None
    counts: Counts
    labels: Labels | None
    """The labels that were given, with any that this batch adds."""
    bad_rows: Iterator[BadRow]
    times: Times | None
    time_name: str
    excess: str | None = None
    """Why the rows with new labels were rejected, if they were."""
    ids: pa.Array | None = None
    repeats: Mask | None = None
    """The rows whose event id was seen before. None if there are none."""
    kept: Mask | None = None
    """The rows that pass the filter."""

    def mark(self, outcomes: Outcomes) -> None:
        """Write what has become of each row."""
        outcomes[:] = Outcome.FILTERED
        stages = self.kept, self.accepted, self.used
        reached = Outcome.REJECTED, Outcome.MISSING, Outcome.USED
        for rows, outcome in zip(stages, reached, strict=True):
            outcomes[slice(None) if rows is None else rows] = outcome
        if self.repeats is not None:
            outcomes[self.repeats] = Outcome.DUPLICATE


class _Findings:
    """What is wrong with one batch so far."""

    def __init__(self, rejections: list[Rejection]) -> None:
        self.rejections = rejections
        self.complete: Mask | None = None

    def require_present(self, present: Mask) -> None:
        self.complete = _both(self.complete, present)

    def reject(
        self, column: str, bad: Mask, values: pa.Array, ending: str, kind: type[BadRow] = BadRow
    ) -> None:
        if len(rows := np.flatnonzero(bad)):
            shown = values.take(from_numpy(rows))
            self.rejections.append(Rejection(column, rows, shown, ending, kind=kind))


class Validator:
    """The first stage of the pipeline. It knows which columns give each input of the model `name`.

    All that it remembers is how the data write their times and units, in its `selector`, and any
    event ids, in `seen_ids`.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Input],
        rules: Sequence[Rule],
        terms: Terms,
        by: Sequence[str],
        where: str | None,
        time_spec: TimeSpec,
        seen_ids: SeenIds | None = None,
    ) -> None:
        self._name, self._inputs, self._rules = name, inputs, rules
        self._terms, self._time, self.seen_ids = terms, time_spec, seen_ids
        pairs = [(part, term) for part in inputs for term in terms.get(part.name, ())]
        is_text = [p.is_id or p.labels is not None or bool(t.levels) for p, t in pairs]
        self.selector = ColumnSelector(
            keys=by,
            numbers=[t.column for (_, t), text in zip(pairs, is_text, strict=True) if not text],
            labels=[t.column for (_, t), text in zip(pairs, is_text, strict=True) if text],
            where=where,
            time=time_spec.column,
            time_options=time_spec.options,
            id=seen_ids.name if seen_ids else None,
        )
        self.selector.time_parser.expects_dates = time_spec.needs_dates
        self._levels = {term: Labels(term.levels, term.column) for _, term in pairs if term.levels}
        lists = [
            Labels(part.labels, term.column, is_open=not part.labels)
            for part, term in pairs
            if part.labels is not None
        ]
        if len(lists) > 1:
            raise UsageError(f"An engine takes one input of text, but {name} has more.")
        self.first_labels = lists[0] if lists else None

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        """Make the validator of a model's events."""
        prior, seen = spec.prior, None
        if spec.id is not None:
            seen = SeenIds(spec.id, is_live=spec.is_live, max_memory=spec.capacity.max_memory)
        made = cls(
            prior.name, prior.inputs, prior.rules, spec.terms, spec.by, spec.where, spec.time, seen
        )
        made.selector.units.is_live = spec.is_live
        return made

    @property
    def notation(self) -> dict[str, Any]:
        """How the data write their times and units, as the fields of a checkpoint's manifest."""
        return {"times": self.selector.time_parser.learned, "units": self.selector.units.learned}

    def restore(self, manifest: Mapping[str, Any]) -> None:
        """Take on a stored `notation`."""
        self.selector.units.restore(manifest)
        if self.selector.time_parser.learned[0] is None:
            self.selector.time_parser.restore(*manifest["times"])

    def savepoint(self) -> Undo:
        undo = self.selector.savepoint()
        return undo_all(undo, self.seen_ids.savepoint()) if self.seen_ids else undo

    def validate(
        self,
        batch: pa.RecordBatch,
        offset: int = 0,
        clock: Clock | None = None,
        now: float | None = None,
        labels: Labels | None = None,
        most_labels: int = limits.CATEGORIES,
    ) -> ValidatedBatch:
        """Validate a batch that arrives when the wall clock shows `now`.

        `offset` is added to the positions of bad rows. Without a `clock`, any time will do.
        `labels` are those so far. If new ones would exceed `most_labels`, their rows are rejected.
        """
        with wall_clock.freeze(now):
            selected, rows = self.selector.apply(batch), len(batch)
        findings = _Findings([Rejection.of(each, self._advise(each)) for each in selected.invalid])
        numbers, texts = iter(selected.numbers), iter(selected.labels)
        labels = labels or self.first_labels
        inputs, text, kept, times = [], None, selected.kept, selected.times
        if times is not None:
            kept = _both(kept, self._check_times(findings, times, clock, now))
        for part in self._inputs:
            if part.is_time and times is not None:
                inputs.append(times.values)
            elif part.name not in self._terms:
                inputs.append(np.full(rows, part.default, np.float64))
            elif part.is_id:
                inputs.append(number_ids(next(texts), self._terms[part.name][0].column))
            elif labels and part.labels is not None:
                text, place = labels.to_text(next(texts)), len(inputs)
                among = None if labels.is_open else f"the categories ({labels}). {part.advice}"
                inputs.append(_find_labels(findings, labels, text, among))
            else:
                inputs.append(self._read_numbers(findings, part, numbers, texts, rows))
        self._apply_rules(findings, inputs)

        accepted = kept
        for rejection in findings.rejections:
            accepted = np.ones(rows, bool) if accepted is None else accepted.copy()
            accepted[rejection.rows] = False
        used, excess, unlisted = _both(accepted, findings.complete), None, ()
        if labels and labels.is_open and text is not None:
            new = (inputs[place] == UNLISTED) & (True if used is None else used)
            unlisted = pc.unique(text.filter(from_numpy(new))) if new.any() else ()
            if len(unlisted) and (total := len(labels.names) + len(unlisted)) > most_labels:
                excess = describe_excess_labels(labels.column, total)
                findings.reject(labels.column, new, text, f"which is new. {excess}", ExcessRow)
                accepted, used = _both(accepted, ~new), _both(used, ~new)
        valid, repeats = accepted, self._find_repeats(selected.ids, accepted)
        if repeats is not None:
            accepted, used = _both(accepted, ~repeats), _both(used, ~repeats)
        if labels and text is not None and len(unlisted) and not excess:
            if repeats is not None:
                unlisted = pc.unique(text.filter(from_numpy(new & ~repeats)))
            labels = labels.extend(unlisted)
            inputs[place] = labels.positions(text)
        counts = _count(rows, kept, valid, accepted, used)
        bad, name = iter_bad_rows(findings.rejections, kept, offset), self._time.column or ""
        sorted_rows = accepted, used, counts, labels, bad
        return ValidatedBatch(
            selected.keys, inputs, *sorted_rows, times, name, excess, selected.ids, repeats, kept
        )

    def _find_repeats(self, ids: pa.Array | None, valid: Mask | None) -> Mask | None:
        if self.seen_ids is None or ids is None:
            return None
        repeats = self.seen_ids.find_repeats(
            ids, np.ones(len(ids), bool) if valid is None else valid
        )
        return repeats if repeats.any() else None

    def _check_times(
        self, findings: _Findings, times: Times, clock: Clock | None, now: float | None
    ) -> Mask | None:
        """Reject times that cannot be true. Return the rows that are not after `as_of`."""
        spec, values, name = self._time, times.values, self._time.column or ""
        if times.dated is not None:
            spec.require_fit(times.dated)
        if np.isnan(latest := values[times.argmax] if len(values) else -np.inf):
            findings.require_present(~np.isnan(values))
        reach = spec.windows.reach if spec.windows else LARGEST
        may_exceed = times.dated is False or reach < END_SECOND
        if may_exceed and not are_inside(values, Support("", -reach, reach)):
            advice = f" for these windows. If it counts from 1970, give {opt.time_format}"
            ending = f"but a time must be within ±{reach:.3g}{advice * bool(spec.windows)}."
            findings.reject(name, np.abs(values) > reach, from_numpy(values), ending)
        if clock is None:
            return None
        if times.dated and not latest <= (horizon := spec.horizon(now)):
            ending = f"which is in the future. If that is meant, raise {opt.max_ahead}."
            shown = replace(clock, dated=True).column(values)
            findings.reject(name, values > horizon, shown, ending)
        if times.dated is False and not latest < _FIRST_EPOCH_TIME:
            is_set = clock.shows_unit(now or time.time())
            usual = clock.latest if is_set else values[np.isfinite(values).argmax()]
            if not latest <= (horizon := spec.numeric_horizon(usual, now)):
                ending = (
                    f"but earlier times are near {usual:.0f}, so it is garbled or in another unit. "
                    f"If it is meant, raise {opt.max_ahead}."
                )
                findings.reject(name, values > horizon, from_numpy(values), ending)
        if clock.as_of is not None and not latest <= clock.as_of:
            return ~(values > clock.as_of)
        return None

    def _read_numbers(
        self,
        findings: _Findings,
        part: Input,
        numbers: Iterator[Floats],
        texts: Iterator[pa.Array],
        rows: int,
    ) -> Floats:
        """Take the next columns for a numeric input, and turn text features into indicators."""
        columns, given = [], []
        for term in self._terms[part.name]:
            if term.levels:
                levels = self._levels[term]
                text = levels.to_text(next(texts))
                found = _find_labels(findings, levels, text, f"its levels ({levels}).")
                columns += [1.0 * (found == i) for i in range(term.has_baseline, len(term.levels))]
            else:
                columns.append(next(numbers))
                given.append((term.column, columns[-1]))
        if not columns:
            return np.empty((rows, 0))  # A regression with only an intercept.
        if part.shape:
            result, are_fit = check_and_stack(columns, part.support)
        else:
            result, are_fit = check_and_copy(columns[0], part.support)
        for name, values in () if are_fit else given:
            if len(given) == 1 or not are_inside(values, part.support):
                findings.require_present(present := ~np.isnan(values))
                role = "" if part.name == "value" else f" for {part.name}"
                ending = f"but {self._name} takes {part.support.description}{role}. {part.advice}"
                outside = present & ~part.support.holds(values)
                findings.reject(name, outside, from_numpy(values), ending)
        return result

    def _apply_rules(self, findings: _Findings, inputs: list[Floats]) -> None:
        for rule in self._rules:
            with np.errstate(all="ignore"):
                broken = _both(findings.complete, ~np.asarray(rule.holds(*inputs)))
            if broken is not None and len(rows := np.flatnonzero(broken)):
                column = ", ".join(term.column for term in self._terms[self._inputs[0].name])
                first = inputs[0][rows]
                shown = (
                    from_texts(map(str, first.tolist())) if first.ndim > 1 else from_numpy(first)
                )
                ending = f"but {self._name} takes {rule.description}."
                findings.rejections.append(Rejection(column, rows, shown, ending))

    def _advise(self, cells: InvalidCells) -> str:
        features = [term.column.strip().casefold() for term in self._terms.get("features", ())]
        if cells.column.strip().casefold() in features:
            levels = opt.levels({cells.column: ["a", "b", "c"]})
            return f"If it is a text feature, state its levels: {levels}."
        return ""


def _find_labels(findings: _Findings, labels: Labels, text: pa.Array, among: str | None) -> Floats:
    """Return the labels' positions. With `among`, one that is not listed is rejected."""
    positions = labels.positions(text)
    if text.null_count:
        findings.require_present(~np.isnan(positions))
    if among:
        findings.reject(labels.column, positions == UNLISTED, text, f"which is not among {among}")
    return positions


def _count(rows: int, *masks: Mask | None) -> Counts:
    kept, valid, accepted, used = [rows if m is None else int(np.count_nonzero(m)) for m in masks]
    return Counts(used, accepted - used, rows - kept, kept - valid, duplicate=valid - accepted)


def _both(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second
