"""An engine that scores each event before it learns from it."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.admission import Admitted
from streambayes.engine.computing import computing
from streambayes.engine.describing import Interval, Report
from streambayes.engine.engine import Engine
from streambayes.engine.foresight import Foresight, Noted, Steps
from streambayes.engine.renumbering import Renumbering
from streambayes.engine.scores import Scorer, Scores, in_one, require_scorable, scores_table
from streambayes.engine.screening import Screened
from streambayes.engine.store import Store
from streambayes.engine.subject import Add
from streambayes.engine.table import Table
from streambayes.errors import UnavailableError
from streambayes.models.model import Model

_PATIENCE_SECONDS = 2.0
_PREDICTING = ThreadPoolExecutor(thread_name_prefix="streambayes-score")


class _ScoringStore(Store):
    score: Callable[[Table, Screened, Admitted], pa.Table]
    scores: tuple[pa.Table, ...]
    """A tuple, so that a transaction takes it back with all else."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # Inside the transaction, letting earlier events go ahead would cost a copy of the table.
        self._release(whole_only=False)
        self._worker.wait()
        with super().transaction():
            yield

    def _take(self, batch: Screened, events: Admitted) -> None:
        if self._waiting:
            self._keep_copy()
        scores = self.score(self.table(), batch, events)
        # One table without rows is kept, to show the columns.
        self.scores += (scores,) if len(scores) or not self.scores else ()
        super()._take(batch, events)


class ScoringEngine(Engine):
    """An `Engine` that also says how surprising each event was, given its key's earlier ones.

    >>> engine = ScoringEngine("normal", value="x", by="k", alert=0.001)
    >>> _ = engine.update({"k": ["a"] * 6, "x": [10.1, 9.8, 10.0, 10.2, 14.0, 9.9]})
    >>> engine.scores().select(["row", "k", "value"]).to_pylist()
    [{'row': 5, 'k': 'a', 'value': 14.0}]

    `level` and `interval` are those of the predictive interval. With `alert`, only events whose
    tail probability is no more than that are kept. Its checkpoints are those of any engine.
    """

    _store_type = _ScoringStore
    _store: _ScoringStore

    def __init__(
        self,
        model: str | Model,
        *,
        level: float = 0.95,
        interval: Interval = "central",
        alert: float | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(model, **arguments)
        self._given |= {"level": level, "interval": interval, "alert": alert}
        require_scorable(self, alert)
        self._scorer = Scorer(self.prior, Report(level, interval), alert)
        self._store.score, self._store.scores = self._scored, ()
        self._foresight: tuple[Model, Foresight] | None = None
        self._renumbering = Renumbering()
        self._taking, self._taken = threading.Lock(), threading.Event()
        self.most_waiting: int | None = None
        """With more scores than this not yet taken, an update waits, and then is refused."""

    def scores(self) -> pa.Table:
        """Those since the last call. `row` counts from 1 over all rows that have been read."""
        with self.taking_scores() as scores:
            return scores

    @contextmanager
    def taking_scores(self) -> Iterator[pa.Table]:
        """Updates go on meanwhile, and the scores are forgotten only if the block ends well."""
        with self._taking:
            with self._lock:
                parts = self._store.scores
            yield _in_one_table(parts)
            with self._lock:
                self._store.scores = self._store.scores[len(parts) :]
            self._taken.set()

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        self._taken.clear()
        waiting = sum(map(len, self._store.scores)) if self.most_waiting else 0
        if waiting > (self.most_waiting or 0) and not self._taken.wait(_PATIENCE_SECONDS):
            raise UnavailableError(f"{waiting:,} scores wait to be written. Send it again later.")
        with super().transaction() as add:
            yield add

    def _scored(self, table: Table, batch: Screened, events: Admitted) -> pa.Table:
        held, slots = self._renumbering.of(events.slots, int(events.slots.max(initial=0)) + 1)
        with computing():
            if self._foresight is None or self._foresight[0] is not self.prior:
                made = Foresight([self.prior], in_full=True, device=self.device)
                self._foresight = self.prior, made
            foresight = self._foresight[1]
            rows = np.repeat(foresight.blank[None], len(held), axis=0)
            known = held < len(table.rows) - 1
            rows[known, 0] = table.rows_in(held[known])
            steps = Steps(slots, events.inputs)
            blocks = foresight.walk(rows, steps, foresight.block_size(len(slots)))
            if self.prior.has_costly_predictive:
                # On another thread, since this one would not hear a signal while XLA compiles.
                scores = in_one([_PREDICTING.submit(self._of_block, b).result() for b in blocks])
            else:
                scores = in_one(list(map(self._of_block, blocks)))
        positions = np.arange(len(slots)) if events.positions is None else events.positions
        about = self.prior, self._by, events.clock, batch, positions, scores
        first_row = self._store.counts.read + 1
        return scores_table(*about, first_row=first_row, alert=self._scorer.alert)

    def _of_block(self, block: Noted) -> Scores:
        with computing():
            return self._scorer.scores(block(), 0)


def _in_one_table(parts: tuple[pa.Table, ...]) -> pa.Table:
    """A key that has come in several types becomes text."""
    if not (tables := [part for part in parts if len(part)] or list(parts[-1:])):
        return pa.Table.from_arrays([], [])
    kinds = [set(each) for each in zip(*(table.schema.types for table in tables), strict=True)]
    types = [each.pop() if len(each) == 1 else pa.string() for each in kinds]
    schema = pa.schema(zip(tables[0].column_names, types, strict=True))
    return pa.concat_tables(t.rename_columns(schema.names).cast(schema) for t in tables)
