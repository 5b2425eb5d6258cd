"""Any number of A/B tests, fed by Arrow batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from operator import attrgetter
from typing import Any, Self

import pyarrow as pa

from streambayes.engine.clock import Clock
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.indexes import all_of
from streambayes.engine.recipe import require_same
from streambayes.engine.saving import Provenance, Savable
from streambayes.engine.subject import Add, Vitals
from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.design import Design
from streambayes.experiments.lift_prior import LiftPrior
from streambayes.experiments.reading import Reader
from streambayes.experiments.schedule import Schedule
from streambayes.experiments.sorting import in_time_order
from streambayes.experiments.standing import Standing
from streambayes.experiments.state import State
from streambayes.io.batches import batches_of
from streambayes.io.forks import ProcessLock
from streambayes.io.state.checkpoint import Stored

KIND = "experiments"


class Experiments(Savable):
    """Compares variants with a control, and gives verdicts that hold however often they are read.

    >>> ab = Experiments(variant="arm", control="old", metric="sales", trials="visits")
    >>> _ = ab.update({"arm": ["old", "new"], "visits": [9000, 9000], "sales": [400, 520]})
    >>> ab.snapshot().select(["variant", "n", "verdict"]).to_pydict()
    {'variant': ['old', 'new'], 'n': [9000, 9000], 'verdict': [None, 'better']}

    The arguments are the options of `streambayes ab`, which `Design` lists. With `live`, each
    update ends in a look. Any thread may call any method.
    """

    def __init__(
        self, *, variant: str, control: Any, metric: str | Sequence[str], **options: Any
    ) -> None:
        names = [field.name for field in fields(Design)]
        for name in options.keys() - names:
            raise unknown_name("argument", name, names)
        self.design = Design(variant=variant, control=control, metric=metric, **options)
        self._reader, self._state = Reader(self.design), State(self.design)
        self._counts, self._provenance = Counts(), Provenance()
        self._lock = ProcessLock("Experiments")

    @classmethod
    def like(cls, stored: Stored, **changed: Any) -> Self:
        """Experiments without rows, made as the stored ones were."""
        _require_kind(stored)
        return cls(**{**stored.manifest["arguments"], **changed})

    def as_stored(self, stored: Stored) -> Self:
        twin = self.like(stored)
        require_same(twin.design.identity(), self.design.identity())
        return twin

    @property
    def counts(self) -> Counts:
        """What became of the rows of all updates that succeeded."""
        return self.vitals.counts

    @property
    def vitals(self) -> Vitals:
        with self._lock:
            return Vitals(self._counts, len(self._state.roster.layout.order), self._clock())

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns are read."""
        with self._lock:
            return self._reader.selection.columns(names)

    def update(self, data: Any, *, skip_bad: bool = False) -> list[BadRow]:
        """Take in a table or a stream of batches: all of it or, if this raises, none.

        A bad row raises `BadRowError`. With `skip_bad`, such rows are counted and returned.
        With `time`, and unless they are `live`, the rows of one update are sorted by it.
        """
        if self.design.time is None or self.design.live:
            with self.transaction() as add:
                return list(add(data, skip_bad=skip_bad, now=None))
        batch, order = in_time_order(data, self.design, self.columns)

        def as_given(row: BadRow) -> BadRow:
            return replace(row, position=int(order[row.position]))

        try:
            with self.transaction() as add:
                refused = add(batch, skip_bad=skip_bad, now=None)
        except BadRowError as error:
            raise type(error)(as_given(error.row)) from None
        return sorted(map(as_given, refused), key=attrgetter("position"))

    def snapshot(self, *, changed: bool = False) -> pa.Table:
        """A row for each experiment, metric and variant. It is a look, like any other.

        With `changed`, only the experiments that have moved since the last such snapshot are given.
        """
        if not changed:
            return self.look().snapshot()
        with self.transaction():
            if self.design.is_ordered:
                self._state.look()
            return self._standing(whole=False).interim(self._state.take_changed())

    def history(self) -> pa.Table:
        """The lift, its interval and the e-value: now, and at a look for each 5% more rows."""
        return self.look().history()

    def report(self) -> str:
        """A page of HTML that needs no other file."""
        return self.look().report()

    def learn_prior(self) -> dict[str, LiftPrior]:
        """The spread of true lifts among these experiments, by metric, for `lift_prior`."""
        return self.look().learn_prior()

    def look(self) -> Standing:
        """A copy to read, after a look whose verdicts stay if the order of the rows is real."""
        with self.transaction():
            if self.design.is_ordered:
                self._state.look()
            return self._standing(whole=False)

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """A function like `update` that never sorts. Its calls are undone if the block raises."""
        with self._lock:
            counts, undo = self._counts, all_of(self._reader.savepoint(), self._state.savepoint())
            try:
                yield self._add
            except BaseException:
                self._counts = counts
                undo()
                raise

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch."""
        with self._lock:
            self._counts += counts

    def freeze(self) -> Standing:
        """A copy to read or store on any thread. It is no look, and changes nothing."""
        with self._lock:
            return self._standing(whole=True)

    def restore(self, stored: Stored) -> None:
        """Take in a checkpoint's part."""
        _require_kind(stored)
        manifest = stored.manifest
        require_same(Design(**manifest["arguments"]).identity(), self.design.identity())
        with self.transaction():
            if self._counts.read:
                raise UsageError("Experiments cannot be merged, for a unit may be in both states.")
            self._state.restore(stored.tables)
            self._state.schedule = Schedule(**manifest["schedule"])
            self._reader.measures.rules = list(manifest["rules"])
            self._reader.selection.time_reader.assume(*manifest["times"])
            self._reader.selection.units.restore(manifest)
            self._counts = Counts(**manifest["counts"])
            if self.design.live:
                is_news = self.design.incremental and "incremental" not in manifest["arguments"]
                (self._state.look_again if is_news else self._state.look)()

    def _add(
        self, data: Any, /, *, skip_bad: bool, now: float | None, hold: float | None = None
    ) -> list[BadRow]:
        """Experiments have no watermark to `hold`."""
        refused: list[BadRow] = []
        # A batch with a time of arrival is a server's. Whoever replays it gives it the same look.
        offset, live = 0, self.design.live or now is not None
        for batch in batches_of(data):
            rows = self._reader.read(batch, offset, now, live=live)
            if rows.counts.rejected and not skip_bad:
                raise BadRowError(next(rows.bad_rows))
            self._state.add(rows)
            refused += rows.bad_rows
            self._counts += rows.counts
            offset += len(batch)
        if live:
            self._state.look()
        return refused

    def _clock(self) -> Clock:
        dated, latest = self._reader.selection.time_reader.learned[0], self._state.schedule.clock
        clock = replace(self.design.timing.first_clock(), dated=dated)
        return clock if latest is None else replace(clock, latest=latest)

    def _standing(self, *, whole: bool) -> Standing:
        manifest = {
            "kind": KIND,
            "arguments": self.design.arguments(),
            "counts": asdict(self._counts),
            "schedule": asdict(self._state.schedule),
            "rules": list(self._reader.measures.rules),
            "times": self._reader.selection.time_reader.learned,
            "units": self._reader.selection.units.learned,
        }
        state = self._state.frozen(whole=whole)
        return Standing(state, self._counts, self._clock(), manifest if whole else None)


def _require_kind(stored: Stored) -> None:
    if stored.manifest["kind"] != KIND:
        raise UsageError("The stored state is a model's, not that of experiments.")
