"""The side of an engine that says what it has learned."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.engine.changes import changes_table
from streambayes.engine.computing import computing
from streambayes.engine.describing import Interval, Report
from streambayes.engine.frozen import Frozen
from streambayes.engine.hashing import Ids
from streambayes.engine.key_types import narrowed
from streambayes.engine.learner import Learner
from streambayes.engine.panes import Panes
from streambayes.engine.table import NO_SLOT
from streambayes.engine.views import View
from streambayes.errors import UsageError
from streambayes.io.batches import batches_of
from streambayes.io.selection import Selection
from streambayes.models.model import Model

_SHARE_FOR_KEPT_WINDOWS = 0.25
"""`keep_windows` keeps fewer where they would take more than this share of the memory."""


class Reporter(Learner):
    """Snapshots, closed windows, changes and states. Any thread may call any method."""

    _handing_over: threading.Lock
    """Held while windows or changes are on their way out, so that none goes out twice."""

    @property
    def has_closed_windows(self) -> bool:
        """Whether any have been handed over, and are in no later snapshot."""
        return isinstance(places := self._store.places, Panes) and places.has_handed_over

    @property
    def expired(self) -> int:
        """How many times a key has been idle for longer than `expire`."""
        with self._lock:
            store = self._store
            gone = store.freed + len(store.places.slots) - len(store.places.live(store.present.now))
            return gone if self.timing["expire"] else 0

    def wait(self) -> None:
        """Return when all queued work is done. The methods that give results wait by themselves."""
        with self._lock:
            self._store.table()

    def snapshot(
        self,
        *,
        level: float = 0.95,
        interval: Interval = "central",
        above: float | None = None,
        changed: bool = False,
        keys: Any = None,
    ) -> pa.Table:
        """The posteriors, a row for each key and parameter, in the order of the keys.

        `above` adds `p_above`, the probability that the parameter exceeds it. With `changed`,
        only the keys that have moved since the last such snapshot are given. `keys` is a table
        of the only keys that are wanted.
        """
        report = Report(level, interval, above)
        with self._lock, computing():
            frozen = self._frozen()
            result = frozen.describe(self._view(frozen, changed=changed, keys=keys), report)
            if changed and keys is None:
                self._store.mark_reported()
            return result

    def learned_prior(self, *, level: float = 0.95) -> pa.Table:
        """What pooling has learned: a row for each group, window and parameter of the prior."""
        with self._lock, computing():
            return self._frozen().learned_prior(Report(level))

    def closed_windows(
        self, *, level: float = 0.95, interval: Interval = "central", above: float | None = None
    ) -> pa.Table | None:
        """The snapshot of the windows that `lateness` has closed since the last call, if any has.

        The engine then forgets them, and frees their memory.
        """
        with self.closing_windows(Report(level, interval, above)) as windows:
            return windows

    @contextmanager
    def closing_windows(
        self, report: Report, now: float | None = None
    ) -> Iterator[pa.Table | None]:
        """Updates go on meanwhile, and the windows are forgotten only if the block ends well.

        `now` is a time on the wall clock before which no more batches will be said to have come.
        """
        with self._handing_over:
            with self._lock, computing():
                places = self._store.places
                if not isinstance(places, Panes) or not places.closes:
                    raise UsageError("Windows close only in an engine with window and lateness.")
                stop = self._first_kept_window(places, now or time.time())
                frozen = self._frozen(lasting=True) if stop > places.first_held else None
            yield frozen and frozen.windows_before(stop, report)
            with self._lock:
                assert isinstance(self._store.places, Panes)
                self._store.places.first_held = max(stop, self._store.places.first_held)

    def changes(self, *, clear: bool = False) -> pa.Table:
        """A row for each change found: the keys, `at`, `detected_at` and `probability`.

        With `clear`, the engine then forgets them.
        """
        with self.taking_changes(clear=clear) as changes:
            return changes

    @contextmanager
    def taking_changes(self, *, clear: bool = True) -> Iterator[pa.Table]:
        """The changes are forgotten only if the block ends well."""
        if not self.prior.can("change"):
            raise UsageError(f"{self.prior.name} finds no changes. Use --model changepoint.")
        with self._handing_over:
            with self._lock, computing():
                found, clock = self._store.changes(), self._store.clock
            yield changes_table(self._by, found, clock if self.timing.column else None)
            with self._lock:
                self._store.forget_changes(found if clear else ())

    def state(self, *key: Any) -> Model:
        """The state of one key, given as a value for each column of `by`."""
        if len(key) != len(self._by):
            raise UsageError(f"A key has a value for each of {self._by}, but this is {key!r}.")
        with self._lock, computing():
            now = self._store.present.now
            slots = self._store.places.find([pa.array([p]) for p in key], 1, now)
            if slots[0] == NO_SLOT:
                gone = ", or it has expired" * bool(self.timing["expire"])
                raise UsageError(f"No row has had the key {', '.join(map(repr, key))}{gone}.")
            frozen = self._frozen()
            states = _states(frozen, frozen.view(slots))
            state: Model = jax.tree.map(lambda leaf: leaf[0, ...], states)
            return state

    def states(self) -> tuple[pa.Table, Model]:
        """The keys, and one state whose every leaf has an entry for each, ready for `jax.vmap`."""
        with self._lock, computing():
            frozen = self._frozen()
            view = self._view(frozen)
            columns = list(map(narrowed, view.columns.values()))
            return pa.Table.from_arrays(columns, list(view.columns)), _states(frozen, view)

    def _first_kept_window(self, places: Panes, wall: float) -> int:
        """Silence closes a window only if times are those of arrival, since no row is then late."""
        store = self._store
        clock = store.clock.at(wall)
        watermark = clock.latest + clock.silence if clock.is_arrival_time else clock.watermark
        stop = places.first_open(watermark)
        most = int(store.most_slots * _SHARE_FOR_KEPT_WINDOWS)
        if self.timing["lateness"] is None and len(places.slots) > most and watermark > -np.inf:
            early = min(places.first_of_latest(most), places.first_unfinished(watermark))
            stop = max(stop, early)
        return stop

    def _view(self, frozen: Frozen, *, changed: bool = False, keys: Any = None) -> View:
        store, slots = self._store, frozen.slots
        if keys is not None:
            slots = slots[np.isin(store.places.key_ids(slots), self._key_ids(keys))]
        marked = store.changed(slots, by_clock=self.prior.can("at")) if changed else None
        if changed and self.pooling and store.changed(frozen.slots, by_clock=False).any():
            marked = None
        return frozen.view(slots, marked)

    def _key_ids(self, keys: Any) -> Ids:
        selection = Selection(keys=self._by, numbers=(), time_options=self.timing.options)
        index = self._store.places.keys
        return np.concatenate(
            [index.find(selection.apply(b).keys, len(b)) for b in batches_of(keys)]
        )


def _states(frozen: Frozen, view: View) -> Model:
    maker, given = frozen.maker.lent(view)
    states = jax.vmap(maker.state)(view.table.summaries(view.slots), *(each[:] for each in given))
    on_host: Model = jax.tree.map(np.asarray, states)
    return on_host
