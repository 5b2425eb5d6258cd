"""What the dashboard remembers of each model: earlier states, closed windows and change points."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from streambayes.engine import Engine
from streambayes.engine.checkpoint import to_array
from streambayes.io.arrays import Mask, from_numpy
from streambayes.io.limits import MIB
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.models import ServedModel
from streambayes.server.query import samples
from streambayes.server.query.archive import ARCHIVE_FILE, Archive, Segment
from streambayes.server.query.feed import FeedItem, OutputFeed
from streambayes.server.query.keys import Key, KeyFilter

BUDGETS = {"states": 64 * MIB, "closed": 32 * MIB, "changepoints": 16 * MIB}
"""The bytes for each kind of segment, which the models share equally."""
RECORDED = " recorded"
"""The column that tells when each row of an output came, by the wall clock."""
_UNUSED_COLUMNS = ("sd", "log_evidence", "p_above", "reason")
_SMALL_BYTES = 2**16
"""A segment of outputs takes in later ones until it is this large."""
_REMOVED_MODELS = 2
"""How many models keep their history after they were removed, in case they come back."""


@dataclass(eq=False)
class ModelHistory:
    """One model's segments, oldest first for each kind. A list is replaced, and never changed."""

    name: str
    origins: frozenset[str]
    """Those of the engine, which it keeps for as long as its state is carried over."""
    segments: dict[str, list[Segment]] = field(default_factory=lambda: {k: [] for k in BUDGETS})
    watched: samples.WatchList = field(default_factory=samples.WatchList)
    feed: OutputFeed | None = None
    next_item: int = 0

    def outputs(self, kind: str, key: Key) -> list[pa.Table]:
        """Return a key's closed windows or change points, in one table for each schema."""
        tables = (each.table for each in self.segments[kind] if each.table is not None)
        alike = (pa.concat_tables(run) for _, run in groupby(tables, lambda table: table.schema))
        return [
            t.filter(from_numpy(KeyFilter.from_table(t, len(key)).equal_to(key))) for t in alike
        ]

    def add(self, kind: str, segment: Segment, budget: int) -> None:
        """Append a segment, and drop the oldest that no longer fit."""
        labels = {"kind": kind, "model": self.name, "origins": sorted(self.origins)}
        kept = [*self.segments[kind], Segment({**segment.about, **labels}, segment.table)]
        kept = samples.thin(kept) if kind == "states" else kept
        newest_first = np.cumsum([_count_bytes(each) for each in reversed(kept)])
        self.segments[kind] = kept[-max(int(np.sum(newest_first <= budget)), 1) :]

    def rename(self, name: str) -> None:
        self.name = name
        for kind, segments in self.segments.items():
            self.segments[kind] = [Segment({**s.about, "model": name}, s.table) for s in segments]

    def add_output(self, item: FeedItem, width: int, budget: int) -> None:
        """Append a table whose first `width` columns are the key, which is kept as text."""
        kind, table = item.event, item.table
        keys = KeyFilter.from_table(table, width).texts
        names = [name for name in table.column_names[width:] if name not in _UNUSED_COLUMNS]
        values = [table[name].combine_chunks() for name in names]
        table = pa.Table.from_arrays(
            [*keys, *values, from_numpy(np.full(len(table), item.time))],
            [*table.column_names[:width], *names, RECORDED],
        )
        if (size := table.nbytes) > budget:
            # Copied, since a slice would keep all of it in memory.
            table = table.take(from_numpy(np.arange(len(table))[-len(table) * budget // size :]))
        for last in self.segments[kind][-1:]:
            assert last.table is not None
            is_small = last.table.nbytes + table.nbytes <= _SMALL_BYTES
            if is_small and last.table.schema == table.schema:
                table = pa.concat_tables([last.table, table]).combine_chunks()
                self.segments[kind] = self.segments[kind][:-1]
        self.add(kind, Segment({"time": item.time}, table), budget)

    def drop_rows(self, choose: Callable[[Segment, pa.Table], Mask]) -> None:
        """Remove the rows that `choose` marks, from every segment."""
        for kind, segments in self.segments.items():
            kept = []
            for each in segments:
                assert each.table is not None
                if not (marked := choose(each, each.table)).any():
                    kept.append(each)
                elif not marked.all():
                    kept.append(Segment(each.about, each.table.filter(from_numpy(~marked))))
            self.segments[kind] = kept


class History:
    """The histories of a server's models, which a state folder keeps too. Thread-safe.

    No method takes the lock of the server's state while it holds its own.

    Args:
        models: The server's own list, which may change.
        rejects: Its latest rejected rows and refused batches are stored and restored too.
    """

    def __init__(self, models: Sequence[ServedModel], rejects: RejectLog) -> None:
        self._served, self._rejects = models, rejects
        self._lock, self._saving = threading.RLock(), threading.Lock()
        self._models: list[ModelHistory] = []
        self._archive: Archive | None = None
        self._rejects_segment = self._encode_rejects()
        self._times_forgotten = 0

    def open(self, folder: Path, log: Callable[[str], None]) -> None:
        """Take in the history that a state folder holds, and keep it there from now on."""
        self._archive = Archive(folder / ARCHIVE_FILE, log)
        found: dict[frozenset[str], ModelHistory] = {}
        for segment in sorted(self._archive.load(), key=lambda each: each.about.get("time", 0)):
            about = segment.about
            if about["kind"] == "rejects":
                self._rejects.restore(about)
                self._rejects_segment = segment
            elif about["kind"] in BUDGETS:
                blank = ModelHistory(about["model"], frozenset(about["origins"]))
                found.setdefault(blank.origins, blank).segments[about["kind"]].append(segment)
        self._models = list(found.values())

    def of(self, model: ServedModel) -> ModelHistory:
        """Return an engine's history, up to its latest outputs.

        That is the one made of the state which the engine carries on, whatever its name was then.
        """
        engine = model.operator
        assert isinstance(engine, Engine)
        with self._lock:
            origins = engine.pipeline.state.origins
            found = next((each for each in self._models if each.origins & origins), None)
            found = found or ModelHistory(model.name, origins)
            # A reader may still hold a model that has just been replaced.
            if model in self._served:
                if found not in self._models:
                    self._models.append(found)
                if found.name != model.name:
                    found.rename(model.name)
                if found.feed is not model.feed:
                    found.feed, found.next_item = model.feed, 0
            if found.feed:
                first, items = found.feed.since(found.next_item)
                found.next_item = first + len(items)
                for item in items:
                    found.add_output(item, len(engine.spec.by), self._share(item.event))
            return found

    def sample(self, model: ServedModel, now: float) -> None:
        """Record an engine's present state, unless it has windows, which are its history."""
        engine = model.operator
        if not isinstance(engine, Engine) or engine.spec.time.windows:
            return
        before, history, budget = self._times_forgotten, self.of(model), self._share("states")
        view = model.view().engine
        if view.activity:
            # Without event times, it is a reading that dates the keys' latest events.
            view.activity.spans(view.slots[:0], view.version.counts)
        sample = samples.take_sample(view, history.watched, now, budget // samples.POINTS)
        with self._lock:
            if before == self._times_forgotten and sample.table:
                history.add("states", sample, budget)

    def save(self) -> None:
        """Take in the models' latest outputs, and bring the state folder up to date."""
        with self._saving:
            with self._lock:
                segments = list(self._collect())
            if self._archive:
                self._archive.mirror(segments)

    def forget_keys(self, model: str, matches: Callable[[Sequence[pa.Array], int], Mask]) -> None:
        """Forget some keys' states, closed windows and change points, after they were dropped.

        Args:
            model: The model's name.
            matches: Takes some columns, which start with the key's as text, and their length. It
                marks the rows to forget.
        """
        self._forget(
            model, lambda _, table: matches([c.combine_chunks() for c in table.columns], len(table))
        )

    def forget_after(self, moment: float) -> None:
        """Forget all that was recorded after a wall-clock time, in seconds since 1970.

        Call it after the state was rewound.
        """

        def is_later(segment: Segment, table: pa.Table) -> Mask:
            if RECORDED in table.column_names:
                return to_array(table[RECORDED]) > moment
            return np.full(len(table), segment.about["time"] > moment)

        self._rejects.forget_after(moment)
        self._forget(None, is_later)

    def _forget(self, model: str | None, choose: Callable[[Segment, pa.Table], Mask]) -> None:
        with self._lock:
            self._catch_up()
            self._times_forgotten += 1
            for history in self._models:
                if model in (None, history.name):
                    history.drop_rows(choose)
        self.save()

    def _catch_up(self) -> list[ModelHistory]:
        """Take in the outputs of the engines that are served, and return their histories."""
        return [self.of(m) for m in list(self._served) if isinstance(m.operator, Engine)]

    def _collect(self) -> Iterator[Segment]:
        """Yield all that is to be kept."""
        served = self._catch_up()
        removed = [each for each in self._models if each not in served]
        # Without any models, this is a command that changes a state folder.
        for history in sorted(removed, key=_last_recorded)[:-_REMOVED_MODELS] if served else ():
            self._models.remove(history)
        for history in self._models:
            for segments in history.segments.values():
                yield from segments
        if (rejects := self._encode_rejects()).about != self._rejects_segment.about:
            self._rejects_segment = rejects
        yield self._rejects_segment

    def _encode_rejects(self) -> Segment:
        return Segment({"kind": "rejects", **self._rejects.encode()})

    def _share(self, kind: str) -> int:
        return BUDGETS[kind] // max(len(self._served), 1)


def _count_bytes(segment: Segment) -> int:
    return 0 if segment.table is None else int(segment.table.nbytes)


def _last_recorded(history: ModelHistory) -> float:
    newest = (segments[-1] for segments in history.segments.values() if segments)
    return max((segment.about["time"] for segment in newest), default=0.0)
