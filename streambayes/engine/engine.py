"""A model for each key, fed by Arrow batches."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.batches import batches_of
from streambayes.engine.computing import computing
from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.ordering import sort_order
from streambayes.engine.priors import checked_prior
from streambayes.engine.probes import Ids
from streambayes.engine.screening import Screen
from streambayes.engine.snapshot import Interval, Relabelling, Report, narrowed, snapshot, unclashed
from streambayes.engine.store import Store
from streambayes.errors import UsageError
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.models.model import Model


class Engine:
    """Keeps one posterior for each key, over any number of batches.

    >>> engine = Engine("bernoulli", value="delay > 15", by="carrier")
    >>> _ = engine.update({"carrier": ["UA", "AA", "UA"], "delay": [20, 3, 45]})
    >>> engine.snapshot().select(["carrier", "n", "mean"]).to_pydict()
    {'carrier': ['AA', 'UA'], 'n': [1, 2], 'mean': [0.3333333333333333, 0.75]}

    `model` is a name, which `prior`, `noise_sd` and `categories` complete, or a prior state.
    Each of the model's inputs (`value`, `trials`, `exposure`) is given as a column or a SQL
    expression, as is the filter `where`. Any thread may call any method.
    """

    def __init__(
        self,
        model: str | Model,
        *,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        prior: Mapping[str, float] | None = None,
        noise_sd: float | None = None,
        categories: Sequence[str] | None = None,
        max_keys: int = limits.KEYS,
        **inputs: str | None,
    ) -> None:
        self._key_names = [by] if isinstance(by, str) else list(by or ())
        if len(set(self._key_names)) < len(self._key_names):
            raise UsageError(f"by names a column twice: {', '.join(self._key_names)}.")
        if not 0 < max_keys <= limits.MOST_KEYS:
            raise UsageError(f"max_keys is {max_keys:,}, but must be 1 to {limits.MOST_KEYS:,}.")
        self.prior = checked_prior(model, prior, noise_sd, categories)
        columns = {name: column for name, column in inputs.items() if column is not None}
        self._screen = Screen(self.prior, columns, self._key_names, where)
        self._store = Store(self.prior, self._key_names, self._screen.first_labels(), max_keys)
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
                    self._key_names = self._screen.selection.key_names(batch.schema.names)
                self._store.add(screened)
                offset += len(batch)
        return bad_rows

    def wait(self) -> None:
        """Return when all queued work is done. `snapshot` and `states` wait by themselves."""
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
            result = snapshot(keys, self._store.table(), slots, report, self._relabelling())
            if changed:
                self._store.mark_reported()
            return result

    def states(self) -> tuple[pa.Table, Model]:
        """The keys, and one state whose every leaf has an entry for each, ready for `jax.vmap`."""
        with self._lock, computing():
            keys, slots = self._sorted(self._store.slots())
            table, relabelling = self._store.table(), self._relabelling()

            def state_of(summary: Any) -> Model:
                state = table.prior.replace(summary=summary)
                return relabelling.apply(state) if relabelling else state

            states = jax.tree.map(np.asarray, jax.vmap(state_of)(table.summaries(slots)))
            return pa.Table.from_arrays(list(map(narrowed, keys.values())), list(keys)), states

    def _sorted(self, slots: Ids) -> tuple[dict[str, pa.Array], Ids]:
        columns = self._store.keys.values(slots)
        if not columns:
            return {}, slots
        order = sort_order(columns)
        columns = [column.take(from_numpy(order)) for column in columns]
        return dict(zip(unclashed(self._key_names), columns, strict=True)), slots[order]

    def _relabelling(self) -> Relabelling | None:
        labels = self._store.labels
        if labels is None or not self._store.has_open_labels:
            return None
        order = sort_order([from_texts(labels.names)])
        return Relabelling(tuple(labels.names[i] for i in order), order)
