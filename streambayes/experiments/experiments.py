"""`Experiments`, which runs any number of A/B tests on Arrow batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from streambayes.display import PATIENCE_SECONDS, Description, Displayable, format_call
from streambayes.engine.arguments import Change, refuse_changes
from streambayes.engine.feeding import TimeReader, feed_chunks, read_chunks
from streambayes.engine.names import ModelTag, find_model
from streambayes.engine.operators import Add, Edit, Operator, Vitals, list_names
from streambayes.engine.pickling import from_bytes, to_bytes
from streambayes.engine.recovery import Provenance, Savable
from streambayes.engine.state.undo import undo_all
from streambayes.engine.time.clock import Clock
from streambayes.engine.time.spec import Span
from streambayes.engine.validate.bad_rows import BadRow, BadRowError
from streambayes.errors import UsageError
from streambayes.experiments.design.design import Design
from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.experiments.design.metrics import MetricNames, bracket_quotients
from streambayes.experiments.design.split import TrafficSplit, write_split
from streambayes.experiments.results.results import ExperimentResults
from streambayes.experiments.results.tables import find_experiments
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.validator import RowValidator
from streambayes.io.arrays import Positions, decode_array, from_numpy
from streambayes.io.batches import iter_batches, track_batches
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts, Outcomes
from streambayes.io.forks import ProcessLock
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.frames import are_paths
from streambayes.io.read.projection import Projection, mark_exposures
from streambayes.io.read.sorting import make_sort_key
from streambayes.keywords import check_keywords
from streambayes.progress import ProgressBar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KIND = "experiments"
"""How a checkpoint's manifest tells experiments from a model."""
_NOT_PICKLED = ("design", "_validator", "_state", "_lock", "_projection")
_MOST_UNITS_TO_PRINT, _MOST_ARMS_TO_PRINT = 1_000_000, 2000

_AddRows = Callable[[Any], list[BadRow]]


class Experiments(Displayable, Savable):
    """Compares variants with a control, and gives verdicts that hold however often they are read.

    The arguments are the options of `streambayes ab`. Exactly one of `unit`, `row_per_unit`,
    `trials` and `count` must say what a row is. Thread-safe.

    Args:
        variant: The column that says who got what.
        control: The variant that the others are compared with.
        metric: What to compare: columns, SQL expressions, ratios such as `clicks/views`,
            `COLUMN:any`, `COLUMN:mean` or `COLUMN:p90`. `… AS name` names one.
        experiment: The column or columns that tell experiments apart.
        by: The columns of segments, each of which gets its own result.
        where: A SQL filter. Only the rows that pass it are used.
        unit: The column of what was randomised, such as a user, if a unit can have many rows.
        id: The column of event ids. A row whose id was seen before is dropped.
        exposures: A table or files of who got what and when, after which `update` takes events.
            Without it, a row that names a variant is an exposure, and any other row is an event.
        within: How long after a unit's first exposure its events count, such as "7d".
        before: The span before a unit's first exposure that gives each metric's covariate.
        row_per_unit: Whether each row is one unit.
        missing: With `row_per_unit`, what a missing value means: "zero" or "skip".
        trials: The column with the number of units, if a row counts the conversions of many.
        count: The column with the number of units, if a row holds the mean of many.
        variance: With `count`, the column of each metric's variance.
        cumulative: Whether each row of `trials` or `count` includes the earlier ones.
        incremental: Whether each row of `trials` or `count` holds only new units.
        secondary: Metrics that are reported and corrected apart, and decide nothing.
        guardrail: Metrics whose fall vetoes a win.
        lower_is_better: The metrics that should fall.
        covariate: A value from before the experiment, to reduce the variance.
        cap: The most that a unit counts for, as `{"revenue": 250}` or `"revenue=p99.9"`.
        split: The planned shares, as `"old=90,new=10"`, or `"any"` if they may change freely. A
            schedule is `"old=90,new=10; old=50,new=50 from 2024-03-08"`.
        alpha: The error rate of an experiment.
        fdr: Whether `alpha` is instead the false discovery rate over all experiments.
        max_units: The planned size of a test that is watched while it runs.
        final: Whether this is the one analysis of a finished test.
        margin: A lift within this fraction either way is equivalent.
        guardrail_margin: A win waits until no guardrail can be worse by more than this fraction.
        lift_prior: The lifts to expect, as `sb.LiftPrior(mean=0, sd=0.05)` or a dict with one for
            each metric.
        level: The probability between `lower` and `upper`.
        weights: Whether to add each variant's share of traffic by Thompson sampling.
        time: The column or expression that says when each row happened.
        timezone: The zone of times that name none, such as "Europe/Paris".
        time_format: How times are written, such as "%d/%m/%Y", or "ms" since 1970.
        max_ahead: A time further than this in the future makes a bad row.
        every: How often to look at the results: a number of rows, or a time such as "1d".
        live: Whether each update ends in a look.

    Example:
        >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
        >>> _ = ab.update({"arm": ["old", "new"], "visits": [9000, 9000], "sales": [400, 520]})
        >>> ab.snapshot().select(["variant", "n", "verdict"]).to_pydict()
        {'variant': ['old', 'new'], 'n': [9000, 9000], 'verdict': [None, 'better']}
    """

    @check_keywords
    def __init__(
        self,
        *,
        variant: str,
        control: Any,
        metric: MetricNames,
        experiment: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        unit: str | None = None,
        id: str | None = None,
        exposures: Any = None,
        within: Span | None = None,
        before: Span | None = None,
        row_per_unit: bool = False,
        missing: str | None = None,
        trials: str | None = None,
        count: str | None = None,
        variance: MetricNames = None,
        cumulative: bool = False,
        incremental: bool = False,
        secondary: MetricNames = None,
        guardrail: MetricNames = None,
        lower_is_better: MetricNames = None,
        covariate: MetricNames = None,
        cap: MetricNames = None,
        split: TrafficSplit = None,
        alpha: float = 0.05,
        fdr: bool = False,
        max_units: int | None = None,
        final: bool = False,
        margin: float | None = None,
        guardrail_margin: float | None = None,
        lift_prior: LiftPrior | Mapping[str, Any] | None = None,
        level: float = 0.95,
        weights: bool = False,
        time: str | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        max_ahead: Span | None = None,
        every: int | str | timedelta | None = None,
        live: bool = False,
    ) -> None:
        options = {name: value for name, value in locals().items() if name != "self"}
        options["exposures"] = exposures is not None and exposures is not False
        self.design = Design(**options)
        self._validator, self._state = RowValidator(self.design), ExperimentState(self.design)
        self._counts, self._provenance = Counts(), Provenance()
        self._lock, self._projection = (
            ProcessLock("Experiments"),
            Projection(self._validator.columns),
        )
        self._checks_columns = self.design.joins_tables and not self.design.live
        self._replaced_splits: list[str] = []
        self.tag: ModelTag | None = None
        """Their name and number among the models of a command, if they have been one of those."""
        if self.design.exposures and exposures is not True:
            self.update(exposures, exposures=True)
            if not self.design.live:
                self.close_enrolment()

    @classmethod
    def like(cls, stored: StoredState, **changed: Any) -> Self:
        """Make experiments without rows, with the arguments of stored ones.

        Args:
            stored: One part of a checkpoint.
            **changed: Arguments that take the place of the stored ones.
        """
        return cls(**{**_stored_arguments(stored), **changed})

    def as_stored(self, stored: StoredState) -> Self:
        """Make experiments like stored ones, after checking that these could continue them.

        Args:
            stored: One part of a checkpoint.
        """
        other = self.like(stored)
        refuse_changes(self.design.compare(other.design))
        self.design.require_split_follows(other.design, stored.manifest["schedule"]["clock"])
        return other

    def compare(self, stored: StoredState) -> list[Change]:
        """Return the options in which these differ from stored experiments. None carries over.

        Args:
            stored: One part of a checkpoint.
        """
        return self.design.compare(Design.of(**_stored_arguments(stored)))

    def resume(self, stored: StoredState) -> None:
        """Go on from a stored state, as `restore` does.

        Args:
            stored: One part of a checkpoint.
        """
        self.restore(stored)

    @property
    def counts(self) -> Counts:
        """What became of the rows of all updates that succeeded."""
        return self.vitals.counts

    @property
    def vitals(self) -> Vitals:
        """The counts of rows, the number of arms, and the clock."""
        with self._lock:
            return Vitals(self._counts, len(self._state.arms.layout.order), self._clock())

    def columns(self, names: Sequence[str]) -> list[str]:
        """Say which of a source's columns are read.

        Args:
            names: All the columns of the source.
        """
        with self._lock:
            return self._validator.columns(names)

    @check_keywords
    def update(
        self, data: Any, *, skip_bad: bool = False, exposures: bool = False, progress: bool = True
    ) -> list[BadRow]:
        """Take in a table, a stream of batches or files: all of it or, if this raises, none.

        With `time`, and unless the experiments are `live`, the rows of one update are sorted by it.

        Args:
            data: Anything that `Engine.update` takes.
            skip_bad: Whether to count bad rows and return them, and not raise `BadRowError`.
            exposures: Whether the rows are exposures and not events, if the experiments were
                given `exposures`.
            progress: Whether a long update shows its progress in a terminal or a notebook.

        Example:
            >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
            >>> day = {"arm": ["old", "new"], "visits": [90, -1], "sales": [4, 5]}
            >>> [row.position for row in ab.update(day, skip_bad=True)]
            [1]
        """
        sorts = not (self.design.time is None or self.design.live or self.design.exposures)
        with ProgressBar(wanted=progress, ticks=are_paths(data)) as bar:
            add = partial(self._add, skip_bad=skip_bad, now=None, exposures=exposures)
            if are_paths(data):
                return self._add_files(data, add, sorts=sorts, skip_bad=skip_bad, bar=bar)
            if sorts:
                return self._add_sorted(data, partial(add, bar=bar))
            with self.transaction():
                return add(data, bar=bar)

    def close_enrolment(self) -> None:
        """Say that all exposures have been given, so that no event is kept for later ones."""
        with self.transaction():
            if self._state.units:
                self._state.units.close_enrolment()

    def count_unexposed(self) -> int:
        """Count the events of units that have been exposed to no experiment."""
        with self._lock:
            return self._state.units.count_unexposed() if self._state.units else 0

    def change_split(self, split: TrafficSplit) -> None:
        """Go on under another split, which must leave the units so far with the plan that they had.

        Args:
            split: The old split with more phases that start after the latest row, or `"any"`.

        Example:
            >>> how = {"variant": "arm", "control": "old", "metric": "x", "trials": "n"}
            >>> ab = Experiments(**how, time="day", split="old=90,new=10")
            >>> _ = ab.update({"arm": ["old", "new"], "day": [1, 1], "n": [90, 10], "x": [9, 1]})
            >>> ab.change_split("old=90,new=10; old=50,new=50 from 2")
        """
        with self._lock:
            stored = self._freeze().stored()
            other = self.like(stored, split=split)
            other.restore(stored)
            if (dated := self._validator.selector.time_parser.learned[0]) is not None:
                other.design.require_phases_fit(dated)
            if (old := write_split(self.design.split)) not in self._replaced_splits:
                self._replaced_splits = [*self._replaced_splits, old]
            self.design, self._validator, self._state = other.design, other._validator, other._state
            self._projection = other._projection

    def archive(self, *names: Any) -> None:
        """End some experiments and free their units. Results stay, and later rows are filtered.

        Args:
            *names: Values of the result's column `experiment`. Without that option, give none.

        Example:
            >>> ab = Experiments(variant="arm", control="old", metric="x", unit="u", experiment="t")
            >>> _ = ab.update({"t": ["a", "a"], "u": [1, 2], "arm": ["old", "new"], "x": [1, 0]})
            >>> ab.archive("a")
            >>> ab.snapshot()["decision"].to_pylist()
            [None, 'inconclusive']
        """
        with self.transaction():
            self._state.archive(find_experiments(self._state, names))

    @check_keywords
    def snapshot(self, *, changed: bool = False) -> pa.Table:
        """Take a look, and return a row for each experiment, segment, metric and variant.

        Args:
            changed: Whether to give only the experiments that have moved since the last snapshot
                with this option.

        Example:
            >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
            >>> _ = ab.update({"arm": ["old", "new"], "visits": [900, 900], "sales": [40, 50]})
            >>> len(ab.snapshot(changed=True)), len(ab.snapshot(changed=True))
            (2, 0)
        """
        if not changed:
            return self.look().snapshot()
        with self.transaction():
            return self._look().interim_snapshot(self._state.take_changed())

    def history(self) -> pa.Table:
        """Return the lift, its interval and the e-value: now, and at each 5% more rows.

        Example:
            >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
            >>> _ = ab.update({"arm": ["old", "new"], "visits": [900, 900], "sales": [40, 50]})
            >>> ab.history()["lift"].to_numpy().round(2)
            array([0.25])
        """
        return self.look().history()

    def report(self) -> str:
        """Return the results as a page of HTML that needs no other file."""
        return self.look().report()

    @check_keywords
    def plot(self, *, metric: str | Sequence[str] | None = None, segments: bool = True) -> "Figure":
        """Draw each variant's lift with its interval, and return the Matplotlib figure.

        It shows what `snapshot` would, but is not recorded as a look.

        Args:
            metric: The metric to draw, or a list of them. By default each has a panel.
            segments: Whether to draw the segments of `by` too.

        Example:
            >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
            >>> _ = ab.update({"arm": ["old", "new"], "visits": [900, 900], "sales": [40, 50]})
            >>> ab.plot().get_suptitle()
            'Lift over old'
        """
        from streambayes.report.plots.lifts import draw_lifts

        with self._lock:
            design, results = self.design, self._preview()
        metrics = [metric] if isinstance(metric, str) else list(metric or ())
        table, control = results.snapshot(), design.control_label
        return draw_lifts(table, metrics, control=control, alpha=design.alpha, segments=segments)

    def learn_prior(self) -> dict[str, LiftPrior]:
        """Estimate the spread of true lifts in these experiments, by metric, for `lift_prior`."""
        return self.look().learn_prior()

    def look(self) -> ExperimentResults:
        """Take a look, and return a copy to read. Its verdicts stay if the rows' order is real."""
        with self.transaction():
            return self._look()

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """Yield a function like `update` that never sorts, and undo its calls on an exception."""
        with self._lock:
            counts = self._counts
            undo = undo_all(self._validator.savepoint(), self._state.savepoint())
            try:
                yield self._add
            except BaseException:
                self._counts = counts
                undo()
                raise

    @property
    def has_watermark(self) -> bool:
        """Whether windows close as events come, so that a source's backlog must hold them open."""
        return self.design.live and self.design.within is not None

    def event_times(self, batch: pa.RecordBatch) -> Floats:
        """Return the times of some rows, with NaN for those that have none. Nothing is learned.

        Args:
            batch: Rows that have not been added yet.
        """
        with self._lock:
            return self._validator.selector.peek_times(batch)

    def release(self, hold: float | None = None) -> None:
        """Close the windows that a backlog had held open, and take a look.

        Args:
            hold: A time past which no window may close yet.
        """
        with self.transaction():
            if self.has_watermark:
                self._state.schedule = self._state.schedule.held_at(hold)
                self._state.look()

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch, such as lines that could not be parsed.

        Args:
            counts: What became of them.
        """
        with self._lock:
            self._counts += counts

    def freeze(self) -> ExperimentResults:
        """Return a copy to read or store on any thread. It is no look, and changes nothing."""
        with self._lock:
            return self._freeze()

    def restore(self, stored: StoredState) -> None:
        """Take over a stored state. These experiments must not have read any rows.

        Args:
            stored: One part of a checkpoint.
        """
        arguments, manifest = _stored_arguments(stored), stored.manifest
        self.as_stored(stored)
        with self.transaction():
            if self._counts.read:
                raise UsageError("Experiments cannot be merged, for a unit may be in both states.")
            self._state.restore(stored)
            self._validator.restore(manifest)
            self._validator.seen_ids.restore(stored.tables)
            self._checks_columns = False
            self._replaced_splits = list(manifest.get("replaced_splits", ()))
            self._counts = Counts(**manifest["counts"])
            if self.tag is None and "number" in manifest:
                self.tag = ModelTag.of(manifest, 0)
            if self.design.live:
                # Adding --incremental frees the verdicts that waited for it, even without new rows.
                is_added = self.design.incremental and "incremental" not in arguments
                # A state without cells has no verdicts yet over all of its segments.
                self._state.look(at_all=is_added or "cells" not in stored.tables)

    @contextmanager
    def rewriting(self, edit: Edit) -> Iterator[None]:
        """Replace all that was learned by an edited copy, if the block ends well.

        Args:
            edit: Takes the state as it would be stored, and gives the one to go on with.
        """
        with self._lock:
            other = self.like(stored := self._freeze().stored())
            other.resume(edit(stored))
            yield
            self._validator, self._state = other._validator, other._state
            self._counts, self._projection = other._counts, other._projection

    def _add(
        self,
        data: Any,
        /,
        *,
        skip_bad: bool,
        now: float | None,
        hold: float | None = None,
        outcomes: Outcomes | None = None,
        exposures: bool = False,
        bar: ProgressBar | None = None,
    ) -> list[BadRow]:
        """Add batches inside a transaction."""
        self._state.schedule = self._state.schedule.held_at(hold)
        rejected: list[BadRow] = []
        # A batch with a time of arrival is a server's. Whoever replays it gives it the same look.
        offset, live = 0, self.design.live or now is not None
        for batch in track_batches(data, bar):
            complete = self._complete(mark_exposures(batch) if exposures else batch)
            own = None if outcomes is None else outcomes[offset : offset + len(batch)]
            rows = self._validator.validate(complete, offset, now, live=live, outcomes=own)
            if rows.counts.rejected and not skip_bad:
                raise BadRowError(next(rows.bad_rows))
            self._counts += self._state.add(rows, own)
            rejected += rows.bad_rows
            offset += len(batch)
        if live:
            self._state.look()
        return rejected

    def _add_sorted(self, data: Any, add: _AddRows) -> list[BadRow]:
        """Add a table's rows in the order of time. A bad row keeps its position in the table."""
        batch, order = self._sort_by_time(data)

        def unsort(row: BadRow) -> BadRow:
            return replace(row, position=int(order[row.position]))

        try:
            with self.transaction():
                rejected = add(batch)
        except BadRowError as error:
            raise type(error)(unsort(error.row)) from None
        return sorted(map(unsort, rejected), key=attrgetter("position"))

    def _add_files(
        self, paths: Any, add: _AddRows, *, sorts: bool, skip_bad: bool, bar: ProgressBar
    ) -> list[BadRow]:
        # The readers' threads get a validator of their own, since this one learns as it goes.
        columns = RowValidator(self.design).columns
        # `_complete` adds the columns that only the other tables have.
        wanted = Projection(columns).present if self.design.joins_tables else columns
        times = self._make_sort_key() if sorts else None

        def account(counts: Counts) -> None:
            self._counts += counts

        def complete(chunk: Chunk) -> Chunk:
            has_columns = chunk.batch.num_columns
            return replace(chunk, batch=self._complete(chunk.batch)) if has_columns else chunk

        with (
            self.transaction(),
            closing(read_chunks(paths, wanted, self.design.key_columns)) as read,
        ):
            chunks = map(complete, read) if sorts else read
            return feed_chunks(
                chunks, lambda c: add(c.batch), account, times=times, skip_bad=skip_bad, bar=bar
            )

    def _make_sort_key(self) -> TimeReader:
        design = self.design
        return make_sort_key(design.time, design.timing.options, design.where, design.key_columns)

    def _look(self) -> ExperimentResults:
        if self._checks_columns:
            self._projection.require_seen()
        self._state.look()
        return ExperimentResults(self._state.copy(), self._counts, self._clock())

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            frozen, columns = self._freeze(), self._projection.list_seen()
            attributes = {n: v for n, v in vars(self).items() if n not in _NOT_PICKLED}
            attributes["_provenance"] = deepcopy(self._provenance)
        return {
            "checkpoint": to_bytes(frozen.stored()),
            "columns": columns,
            "attributes": attributes,
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        stored = from_bytes(state["checkpoint"])
        # A user's subclass may take other arguments than these.
        (copy := Experiments.like(stored)).restore(stored)
        if state["columns"]:
            copy._projection.observe(state["columns"])
        vars(self).update(vars(copy) | state["attributes"])

    def _preview(self) -> ExperimentResults:
        """Return what a look would find, and then undo the look."""
        undo = self._state.savepoint()
        try:
            return self._look()
        finally:
            undo()

    def _title(self) -> str:
        return format_call(type(self).__name__, self.design.arguments())

    def _describe(self, *, in_full: bool) -> Description:
        with self._lock.held_within(PATIENCE_SECONDS):
            title, counts, state = self._title(), self._counts, self._state
            if not counts.read:
                return Description(title, ["No rows have been read."])
            units = state.units.size if state.units and self.design.needs_every_unit else 0
            if units > _MOST_UNITS_TO_PRINT or len(state.arms.layout.order) > _MOST_ARMS_TO_PRINT:
                note = "The decisions take too long to compute for printing. Call snapshot()."
                return Description(title, [str(counts)], notes=[note])
            results = self._preview()
        return results.describe(title)

    def _freeze(self) -> ExperimentResults:
        manifest = {
            "kind": KIND,
            **(self.tag.to_json() if self.tag else {}),
            "arguments": self.design.arguments(),
            "counts": asdict(self._counts),
            "replaced_splits": self._replaced_splits,
            **self._state.manifest(),
            **self._validator.manifest(),
        }
        state, seen_ids = self._state.copy(with_units=True), self._validator.seen_ids.freeze()
        return ExperimentResults(state, self._counts, self._clock(), manifest, seen_ids)

    def _complete(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give a table of exposures or of events the other tables' columns, as nulls."""
        if not self.design.joins_tables:
            return batch
        self._projection.check_schema(batch.schema)
        return self._projection.add_absent(batch)

    def _clock(self) -> Clock:
        schedule = self._state.schedule
        clock = self._validator.clock_at(schedule.clock)
        return replace(clock, watermark=schedule.watermark(clock.latest))

    def _sort_by_time(self, data: Any) -> tuple[pa.RecordBatch, Positions]:
        """Sort the rows stably, with those that lack a time last. Also say where each row was."""
        batches = []
        for batch in map(self._complete, iter_batches(data)):
            needed = batch.select(self.columns(batch.schema.names))
            arrays = [c if c.type == pa.uuid() else decode_array(c) for c in needed.columns]
            fields = (f.with_type(a.type) for f, a in zip(needed.schema, arrays, strict=True))
            batches.append(pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)))
        whole = pa.concat_batches(batches)
        order = np.argsort(self._make_sort_key()(whole), kind="stable")
        return whole.take(from_numpy(order)), order


def choose_experiments(operators: Sequence[Operator], wanted: object, option: str) -> Experiments:
    """Return the experiments of this name or number among some models, or else the only ones."""
    names = list_names(operators)
    found = {n: e for n, e in zip(names, operators, strict=True) if isinstance(e, Experiments)}
    if not found:
        raise UsageError("There are only models here, and no experiments.")
    if wanted is None and len(found) == 1:
        (wanted,) = found
    if isinstance(wanted, str | int) and wanted != "":
        with suppress(UsageError, KeyError):
            return found[names[find_model(names, wanted)]]
    raise UsageError(f"Choose the experiments with {option}: {' or '.join(found)}.")


def _stored_arguments(stored: StoredState) -> Mapping[str, Any]:
    if stored.manifest["kind"] != KIND:
        raise UsageError("The stored state is a model's, not that of experiments.")
    arguments = dict(stored.manifest["arguments"])
    if "cells" not in stored.tables and "covariate" in arguments:
        # A state without cells took such a covariate for a quotient within each row.
        metrics = [*arguments["metric"], *arguments.get("guardrail", ())]
        arguments["covariate"] = bracket_quotients(arguments["covariate"], metrics)
    return arguments
