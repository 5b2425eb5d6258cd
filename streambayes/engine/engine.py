"""A model for each key, fed by Arrow batches."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from operator import attrgetter
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.batches import batches_of
from streambayes.engine.changes import changes_table
from streambayes.engine.clock import Clock
from streambayes.engine.columns import unclashed
from streambayes.engine.computing import computing
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.describing import Interval, Report, StateMaker
from streambayes.engine.hashing import Ids
from streambayes.engine.key_types import narrowed
from streambayes.engine.ordering import sort_order
from streambayes.engine.panes import Panes
from streambayes.engine.placement import Lives, Placement
from streambayes.engine.prediction import predictions
from streambayes.engine.priors import settled
from streambayes.engine.refusals import bad_rows
from streambayes.engine.screening import Screen, Screened
from streambayes.engine.snapshot import snapshot
from streambayes.engine.store import Store
from streambayes.engine.table import NO_SLOT
from streambayes.engine.terms import Columns
from streambayes.engine.timing import Span, Timing
from streambayes.engine.views import View, view_of_keys, view_of_windows
from streambayes.errors import UsageError
from streambayes.io.arrays import from_texts
from streambayes.io.selection import Selection
from streambayes.io.times import TimeOptions
from streambayes.models.inputs import NO_TIME
from streambayes.models.model import Model

_UNTIMED = Timing(None, TimeOptions(), None, {})


class Engine:
    """Keeps one posterior for each key, over any number of batches.

    >>> engine = Engine("bernoulli", value="delay > 15", by="carrier")
    >>> _ = engine.update({"carrier": ["UA", "AA", "UA"], "delay": [20, 3, 45]})
    >>> engine.snapshot().select(["carrier", "n", "mean"]).to_pydict()
    {'carrier': ['AA', 'UA'], 'n': [1, 2], 'mean': [0.3333333333333333, 0.75]}

    `model` is a prior state, the `module:attribute` of one, or a name, which the arguments from
    `prior` to `intercept` complete. Each of the model's inputs (`value`, `trials`, `features`…) is
    given as a column or a SQL expression, as is the filter `where`. `seed` goes to a model that has
    a field of that name. Any thread may call any method.

    The arguments from `time` on are the command line's options of the same names. An event that
    comes too late for its model, window or key is a bad row, unless the engine is `live`, as it
    is with `lateness`: then it is counted and returned.
    """

    def __init__(
        self,
        model: str | Model,
        *,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        prior: Mapping[str, Any] | None = None,
        known: Mapping[str, float] | None = None,
        noise_sd: float | None = None,
        noise_cov: Any = None,
        categories: Sequence[str] | None = None,
        drift_sd: Any = None,
        segment: str | Model | None = None,
        intercept: bool = True,
        levels: Mapping[str, Sequence[str]] | None = None,
        seed: int | None = None,
        max_keys: int = limits.KEYS,
        time: str | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        as_of: str | float | date | None = None,
        max_ahead: Span | None = None,
        half_life: Span | None = None,
        window: Span | None = None,
        slide: Span | None = None,
        lateness: Span | None = None,
        expire: Span | None = None,
        step: Span | None = None,
        season: Span | None = None,
        forecast: Span | None = None,
        live: bool = False,
        **inputs: Columns | None,
    ) -> None:
        self._by = [by] if isinstance(by, str) else list(by or ())
        if len(set(self._by)) < len(self._by):
            raise UsageError(f"by names a column twice: {', '.join(self._by)}.")
        if not 0 < max_keys <= limits.MOST_KEYS:
            raise UsageError(f"max_keys is {max_keys:,}, but must be 1 to {limits.MOST_KEYS:,}.")
        spans = {"half_life": half_life, "window": window, "slide": slide, "lateness": lateness}
        spans |= {"expire": expire, "step": step, "season": season, "forecast": forecast}
        self.timing = Timing.of(time, timezone, time_format, as_of, max_ahead=max_ahead, **spans)
        settings: dict[str, Any] = {f"known_{n.casefold()}": v for n, v in (known or {}).items()}
        settings |= {"noise_sd": noise_sd, "noise_cov": noise_cov, "categories": categories}
        settings |= {"drift_sd": drift_sd, "segment": segment}
        settings |= {} if intercept else {"intercept": False}
        given = {name: columns for name, columns in inputs.items() if columns is not None}
        state, self._terms = settled(model, prior, settings, given, levels or {}, self.timing)
        if seed is not None and "seed" in state.__dataclass_fields__:
            state = state.replace(seed=seed)
        self.prior = state
        self._is_named = isinstance(model, str) and ":" not in model
        self._is_live = live or lateness is not None
        self._screen = Screen(
            state.name, state.inputs, state.rules, self._terms, self._by, where, self.timing
        )
        self._store = Store(
            state,
            _placement(self._by, self.timing),
            self._screen.first_labels,
            self.timing.first_clock(),
            in_order=bool(time) and not state.can("combine") and state.inputs[-1].name == "time",
            max_keys=max_keys,
        )
        if lateness is not None and self._store.has_open_labels:
            raise UsageError("A window that has closed can gain no category. Give --categories.")
        self._lock = threading.Lock()

    @property
    def clock(self) -> Clock:
        with self._lock:
            return self._store.clock

    @property
    def expired(self) -> int:
        """How many times a key has been idle for longer than `expire`."""
        with self._lock:
            store = self._store
            gone = store.freed + len(store.places.slots) - len(store.places.live(store.clock))
            return gone if self.timing["expire"] else 0

    @property
    def depends_on_order(self) -> bool:
        by_count = self.prior.inputs[-1].name == "time" and not self.timing.column
        return by_count or not self.prior.can("combine") or bool(self.timing["expire"])

    @property
    def counts(self) -> Counts:
        """What became of the rows of all updates that succeeded."""
        with self._lock:
            return self._store.counts

    def columns(self, names: Sequence[str]) -> list[str]:
        """Which of a source's columns this engine reads."""
        with self._lock:
            return self._screen.selection.columns(names)

    def update(self, data: Any, *, skip_bad: bool = False) -> list[BadRow]:
        """Take in a table or a stream of batches: all of it or, if this raises, none.

        A bad row raises `BadRowError`. With `skip_bad`, such rows are counted and returned.
        The kernels may still be running on return, but `data` is free to be changed.
        """
        refused: list[BadRow] = []
        with self._lock, self._store.transaction(), _undone_on_failure(self._screen.selection):
            offset, by = 0, self._by
            for batch in batches_of(data):
                rows = self._screen.apply(batch, self._store.labels, offset, self._store.clock)
                if rows.counts.rejected and not skip_bad:
                    raise BadRowError(next(rows.bad_rows))
                if not self._store.counts.read:
                    by = self._screen.selection.key_names(batch.schema.names)
                self._settle_step(rows)
                late = bad_rows(self._store.add(rows), None, offset)
                if not (skip_bad or self._is_live) and (first := next(late, None)):
                    raise BadRowError(first)
                refused += sorted([*rows.bad_rows, *late], key=attrgetter("position"))
                offset += len(batch)
            self._by = by
        return refused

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
            result = snapshot(self._view(changed=changed, keys=keys), self._maker(), report)
            if changed and keys is None:
                self._store.mark_reported()
            return result

    def closed_windows(
        self, *, level: float = 0.95, interval: Interval = "central", above: float | None = None
    ) -> pa.Table | None:
        """The snapshot of the windows that `lateness` has closed since the last call, if any has.

        The engine then forgets them, and frees their memory.
        """
        report = Report(level, interval, above)
        with self._lock, computing():
            store, places = self._store, self._store.places
            if not isinstance(places, Panes) or self.timing["lateness"] is None:
                raise UsageError("Windows close only in an engine with window and lateness.")
            if (stop := places.first_open(store.clock)) <= places.first_held:
                return None
            view = view_of_windows(store, self._key_names, places.live(store.clock), None, stop)
            result = snapshot(view, self._maker(), report) if len(view.slots) else None
            places.first_held = stop
            return result

    def changes(self, *, clear: bool = False) -> pa.Table:
        """A row for each change found: the keys, `at`, `detected_at` and `probability`.

        With `clear`, the engine then forgets them.
        """
        if not self.prior.can("change"):
            raise UsageError(f"{self.prior.name} finds no changes. Use --model changepoint.")
        with self._lock, computing():
            clock = self._store.clock if self.timing.column else None
            return changes_table(self._by, self._store.changes(clear=clear), clock)

    def predict(
        self, data: Any, *, level: float = 0.95, interval: Interval = "central"
    ) -> pa.Table:
        """The predictive of each row's value, from its keys and other inputs. Nothing is learned.

        A key that has not been seen is predicted from the prior, and has an `n` of 0. Rows
        without the time column are predicted at the clock.
        """
        if not self.prior.can("predictive"):
            raise UsageError(f"{self.prior.name} cannot predict: it has no predictive method.")
        report, parts, offset = Report(level, interval), [], 0
        with self._lock, computing():
            store, names = self._store, unclashed(self._by, ["entry"])
            for batch in batches_of(data):
                rows = self._question(batch, offset)
                slots = store.places.find(rows.keys, len(batch), store.clock)
                table, now = store.table(), max(store.clock.now, NO_TIME)
                parts.append(predictions(rows, names, table, slots, now, self._maker(), report))
                offset += len(batch)
        return pa.concat_tables(parts)

    def state(self, *key: Any) -> Model:
        """The state of one key, given as a value for each column of `by`."""
        if len(key) != len(self._by):
            raise UsageError(f"A key has a value for each of {self._by}, but this is {key!r}.")
        with self._lock, computing():
            slots = self._store.places.find([pa.array([p]) for p in key], 1, self._store.clock)
            if slots[0] == NO_SLOT:
                gone = ", or it has expired" * bool(self.timing["expire"])
                raise UsageError(f"No row has had the key {', '.join(map(repr, key))}{gone}.")
            states = self._states(view_of_keys(self._store, self._key_names, slots))
            state: Model = jax.tree.map(lambda leaf: leaf[0, ...], states)
            return state

    def states(self) -> tuple[pa.Table, Model]:
        """The keys, and one state whose every leaf has an entry for each, ready for `jax.vmap`."""
        with self._lock, computing():
            view = self._view()
            columns = list(map(narrowed, view.columns.values()))
            return pa.Table.from_arrays(columns, list(view.columns)), self._states(view)

    @property
    def _key_names(self) -> list[str]:
        return unclashed(self._by, ["reason"] if self.prior.failures else [])

    @cached_property
    def _asking(self) -> list[Screen]:
        """For rows whose value is not known: with a time, and without."""
        name, inputs = self.prior.name, self.prior.inputs[1:]
        timings = (self.timing, _UNTIMED)
        return [Screen(name, inputs, (), self._terms, self._by, None, each) for each in timings]

    @cached_property
    def _earlier_evidence(self) -> Any:
        return self.prior.log_evidence() if self.prior.summary.count else 0.0

    def _question(self, batch: pa.RecordBatch, offset: int) -> Screened:
        screen, untimed = self._asking
        try:
            screen.selection.columns(batch.schema.names)
        except UsageError:
            screen = untimed
        with _undone_on_failure(screen.selection):
            rows = screen.apply(batch, None, offset, None)
            if rows.counts.rejected:
                raise BadRowError(next(rows.bad_rows))
            dated = self._store.clock.dated
            if rows.times and {rows.times.dated, dated} == {True, False}:
                kind = "timestamps" if dated else "plain numbers"
                raise UsageError(f"{rows.time_name} must hold {kind}, as it did in the events.")
        return rows

    def _settle_step(self, rows: Screened) -> None:
        """A named model's step depends on the kind of clock, which the first time shows."""
        first = rows.times and rows.times.dated is not None and self._store.clock.row is None
        if first and self._is_named and "step" in self.prior.__dataclass_fields__:
            step = np.float64(self.timing.step(bool(rows.times and rows.times.dated)))
            self.prior = self.prior.replace(step=step)
            self._store.amend_prior(lambda prior: prior.replace(step=step))

    def _view(self, *, changed: bool = False, keys: Any = None) -> View:
        store = self._store
        slots = store.places.live(store.clock)
        if keys is not None:
            slots = slots[np.isin(store.places.key_ids(slots), self._key_ids(keys))]
        marked = store.changed(slots, by_clock=self.prior.can("at")) if changed else None
        if isinstance(store.places, Panes):
            return view_of_windows(store, self._key_names, slots, marked)
        return view_of_keys(store, self._key_names, slots if marked is None else slots[marked])

    def _key_ids(self, keys: Any) -> Ids:
        selection, index = Selection(keys=self._by, numbers=()), self._store.places.keys
        return np.concatenate(
            [index.find(selection.apply(b).keys, len(b)) for b in batches_of(keys)]
        )

    def _states(self, view: View) -> Model:
        states = jax.vmap(self._maker().state)(view.table.summaries(view.slots), view.times)
        on_host: Model = jax.tree.map(np.asarray, states)
        return on_host

    def _maker(self) -> StateMaker:
        maker, labels = (
            StateMaker(self._store.table().prior, self._earlier_evidence),
            self._store.labels,
        )
        if labels is None or not self._store.has_open_labels:
            return maker
        order = sort_order([from_texts(labels.names)])
        return maker.replace(positions=order, labels=tuple(labels.names[i] for i in order))


def _placement(by: Sequence[str], timing: Timing) -> Placement:
    if timing.windows:
        return Panes(by, timing.windows, timing["lateness"])
    return Lives(by, expire) if (expire := timing["expire"]) else Placement(by)


@contextmanager
def _undone_on_failure(selection: Selection) -> Iterator[None]:
    undo = selection.savepoint()
    try:
        yield
    except BaseException:
        undo()
        raise
