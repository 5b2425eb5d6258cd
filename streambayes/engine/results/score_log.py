"""The scores that an engine has made and that no one has taken yet."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streambayes.engine.alerts.detector import AlertDetector
from streambayes.engine.context import engine_context
from streambayes.engine.kernels.prequential import PendingBlock
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.scores import Scorer, Scores, build_scores_table, concat_scores
from streambayes.engine.route.router import RoutedEvents
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.undo import Undo
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.validator import ValidatedBatch
from streambayes.errors import UnavailableError
from streambayes.models.core.model import Model

_Result = TypeVar("_Result")

_PATIENCE_SECONDS = 2.0
_PREDICTING = ThreadPoolExecutor(thread_name_prefix="streambayes-score")


class ScoreLog:
    """Turns the scoring kernel's predictions into tables, and keeps them until they are taken.

    With `alerts`, it keeps only the events that they choose.
    """

    def __init__(self, options: SnapshotOptions, alerts: AlertDetector | None) -> None:
        self._options, self.alerts = options, alerts
        self._blocks: list[Scores] = []
        self.tables: tuple[pa.Table, ...] = ()
        self.most_waiting: int | None = None
        self._taken = threading.Event()

    def add_block(self, prior: Model, block: PendingBlock) -> None:
        """Score some of a batch's events, in their order."""
        scorer, predicted = Scorer(prior, self._options), _compute(prior, block)
        if self.alerts is None:
            self._blocks.append(_compute(prior, lambda: scorer.score(predicted, 0)))
            return
        scores = _compute(prior, lambda: scorer.score_tails(predicted, 0))
        surprises = _compute(prior, lambda: scorer.measure_surprises(predicted, 0, scores))
        scores["incident"] = self.alerts.judge(surprises)
        chosen = scores["incident"] > 0
        self._blocks.append(scores | _compute(prior, lambda: scorer.locate(predicted, 0, chosen)))

    def add_batch(
        self,
        spec: ModelSpec,
        clock: Clock,
        batch: ValidatedBatch,
        events: RoutedEvents,
        first_row: int,
    ) -> None:
        """Make a table of the blocks since the last batch, which are those of `events`."""
        scores, self._blocks = concat_scores(self._blocks), []
        positions = np.arange(len(events.slots)) if events.positions is None else events.positions
        about = spec.prior, spec.by, clock, batch, positions, scores
        table = build_scores_table(*about, first_row=first_row, only_alerts=bool(self.alerts))
        # One table without rows is kept, to show the columns.
        if len(table) or not self.tables:
            self.tables += (table,)

    def savepoint(self) -> Undo:
        tables = self.tables

        def undo() -> None:
            self.tables, self._blocks = tables, []

        return undo

    def drop(self, count: int) -> None:
        """Forget the first tables, which have been taken."""
        self.tables = self.tables[count:]
        self._taken.set()

    def wait_for_room(self) -> None:
        """Give a slow reader a moment if over `most_waiting` scores wait, and then raise."""
        self._taken.clear()
        waiting = sum(map(len, self.tables)) if self.most_waiting else 0
        if waiting > (self.most_waiting or 0) and not self._taken.wait(_PATIENCE_SECONDS):
            raise UnavailableError(f"{waiting:,} scores wait to be written. Send it again later.")


def _compute(prior: Model, task: Callable[[], _Result]) -> _Result:
    """Run a task, on another thread if it is costly: this one hears no signal as XLA compiles."""

    def run() -> _Result:
        with engine_context():
            return task()

    return _PREDICTING.submit(run).result() if prior.has_costly_predictive else run()


def concat_tables(parts: Sequence[pa.Table]) -> pa.Table:
    """Join tables of scores. A key that has come in several types becomes text."""
    if not (tables := [part for part in parts if len(part)] or list(parts[-1:])):
        return pa.Table.from_arrays([], [])
    kinds = [set(each) for each in zip(*(table.schema.types for table in tables), strict=True)]
    types = [each.pop() if len(each) == 1 else pa.string() for each in kinds]
    schema = pa.schema(zip(tables[0].column_names, types, strict=True))
    return pa.concat_tables(t.rename_columns(schema.names).cast(schema) for t in tables)
