"""A model for each key, fed by Arrow batches."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.batches import batches_of
from streambayes.engine.computing import computing
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.describing import Interval, Report, StateMaker
from streambayes.engine.hashing import Ids
from streambayes.engine.key_types import narrowed
from streambayes.engine.ordering import sort_order
from streambayes.engine.prediction import predictions
from streambayes.engine.priors import settled
from streambayes.engine.screening import Screen
from streambayes.engine.snapshot import snapshot, unclashed
from streambayes.engine.store import Store
from streambayes.engine.table import NO_SLOT
from streambayes.engine.terms import Columns
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.models.model import Model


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
        intercept: bool = True,
        levels: Mapping[str, Sequence[str]] | None = None,
        seed: int | None = None,
        max_keys: int = limits.KEYS,
        **inputs: Columns | None,
    ) -> None:
        self._by = [by] if isinstance(by, str) else list(by or ())
        if len(set(self._by)) < len(self._by):
            raise UsageError(f"by names a column twice: {', '.join(self._by)}.")
        if not 0 < max_keys <= limits.MOST_KEYS:
            raise UsageError(f"max_keys is {max_keys:,}, but must be 1 to {limits.MOST_KEYS:,}.")
        settings = {f"known_{name.casefold()}": value for name, value in (known or {}).items()}
        settings |= {"noise_sd": noise_sd, "noise_cov": noise_cov, "categories": categories}  # type: ignore[dict-item]
        settings |= {} if intercept else {"intercept": False}
        given = {name: columns for name, columns in inputs.items() if columns is not None}
        state, self._terms = settled(model, prior, settings, given, levels or {})
        if seed is not None and "seed" in state.__dataclass_fields__:
            state = state.replace(seed=seed)
        self.prior = state
        self._screen = Screen(state.name, state.inputs, state.rules, self._terms, self._by, where)
        self._store = Store(state, self._by, self._screen.first_labels, max_keys)
        self._lock = threading.Lock()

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
        bad_rows: list[BadRow] = []
        with self._lock, self._store.transaction():
            offset = 0
            for batch in batches_of(data):
                screened = self._screen.apply(batch, self._store.labels, offset)
                if screened.counts.rejected and not skip_bad:
                    raise BadRowError(next(screened.bad_rows))
                bad_rows += screened.bad_rows
                if not self._store.counts.read:
                    self._by = self._screen.selection.key_names(batch.schema.names)
                self._store.add(screened)
                offset += len(batch)
        return bad_rows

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
    ) -> pa.Table:
        """The posteriors, a row for each key and parameter, in the order of the keys.

        `above` adds `p_above`, the probability that the parameter exceeds it. With `changed`,
        only the keys that have moved since the last such snapshot are given.
        """
        report = Report(level, interval, above)
        with self._lock, computing():
            slots = self._store.changed_slots() if changed else self._store.slots()
            keys, slots = self._sorted(slots)
            result = snapshot(keys, self._store.table(), slots, self._maker(), report)
            if changed:
                self._store.mark_reported()
            return result

    def predict(
        self, data: Any, *, level: float = 0.95, interval: Interval = "central"
    ) -> pa.Table:
        """The predictive of each row's value, from its keys and other inputs. Nothing is learned.

        A key that has not been seen is predicted from the prior, and has an `n` of 0.
        """
        if not self.prior.can("predictive"):
            raise UsageError(f"{self.prior.name} cannot predict: it has no predictive method.")
        report, parts, offset = Report(level, interval), [], 0
        with self._lock, computing():
            for batch in batches_of(data):
                rows = self._asking.apply(batch, None, offset)
                if rows.counts.rejected:
                    raise BadRowError(next(rows.bad_rows))
                names, slots = (
                    unclashed(self._by, ["entry"]),
                    self._store.find(rows.keys, len(batch)),
                )
                table = self._store.table()
                parts.append(predictions(rows, names, table, slots, self._maker(), report))
                offset += len(batch)
        return pa.concat_tables(parts)

    def state(self, *key: Any) -> Model:
        """The state of one key, given as a value for each column of `by`."""
        if len(key) != len(self._by):
            raise UsageError(f"A key has a value for each of {self._by}, but this is {key!r}.")
        with self._lock, computing():
            slots = self._store.find([pa.array([part]) for part in key], 1)
            if slots[0] == NO_SLOT:
                raise UsageError(f"No row has had the key {', '.join(map(repr, key))}.")
            state: Model = jax.tree.map(lambda leaf: leaf[0, ...], self._states(slots))
            return state

    def states(self) -> tuple[pa.Table, Model]:
        """The keys, and one state whose every leaf has an entry for each, ready for `jax.vmap`."""
        with self._lock, computing():
            keys, slots = self._sorted(self._store.slots())
            columns = list(map(narrowed, keys.values()))
            return pa.Table.from_arrays(columns, list(keys)), self._states(slots)

    @cached_property
    def _asking(self) -> Screen:
        """For rows whose value is not known."""
        return Screen(self.prior.name, self.prior.inputs[1:], (), self._terms, self._by, None)

    @cached_property
    def _earlier_evidence(self) -> Any:
        return self.prior.log_evidence() if self.prior.summary.count else 0.0

    def _states(self, slots: Ids) -> Model:
        states = jax.vmap(self._maker().state)(self._store.table().summaries(slots))
        on_host: Model = jax.tree.map(np.asarray, states)
        return on_host

    def _sorted(self, slots: Ids) -> tuple[dict[str, pa.Array], Ids]:
        columns = self._store.keys.values(slots)
        if not columns:
            return {}, slots
        order = sort_order(columns)
        columns = [column.take(from_numpy(order)) for column in columns]
        names = unclashed(self._by, ["reason"] if self.prior.failures else [])
        return dict(zip(names, columns, strict=True)), slots[order]

    def _maker(self) -> StateMaker:
        maker, labels = (
            StateMaker(self._store.table().prior, self._earlier_evidence),
            self._store.labels,
        )
        if labels is None or not self._store.has_open_labels:
            return maker
        order = sort_order([from_texts(labels.names)])
        return maker.replace(positions=order, labels=tuple(labels.names[i] for i in order))
