"""The engine whose kernel scores each event before it learns from it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import pyarrow as pa

from streambayes import signatures
from streambayes.engine.alerts.detector import AlertDetector, reserve_memory
from streambayes.engine.alerts.incidents import Incidents
from streambayes.engine.engine import Engine
from streambayes.engine.operators import Edit
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.results.blocks import Interval, SnapshotOptions
from streambayes.engine.results.score_log import ScoreLog, concat_tables
from streambayes.engine.results.scores import require_scorable
from streambayes.errors import UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.keywords import typed_as
from streambayes.models.core.model import Model
from streambayes.options import DEFAULT_MODEL


class ScoringEngine(Engine):
    """An `Engine` that also says how surprising each event was, given its key's earlier ones.

    Any engine can open its checkpoints. With `alert`, they also hold what alerts have learned.

    Args:
        model: A model's name, a prior state, or the `module:attribute` of one.
        level: The probability of each predictive interval.
        interval: "central", or "hpd" for the shortest interval.
        alert: The share of ordinary events to alert on, such as 0.001. If it is given, only the
            scores of alerts are kept, each with the number of its key's `incident`.
        **arguments: The other arguments of `Engine`.

    Example:
        >>> engine = ScoringEngine("normal", value="x", by="k", alert=0.001)
        >>> _ = engine.update({"k": ["a"] * 6, "x": [10.1, 9.8, 10.0, 10.2, 14.0, 9.9]})
        >>> engine.scores().select(["row", "k", "value", "incident"]).to_pylist()
        [{'row': 5, 'k': 'a', 'value': 14.0, 'incident': 1}]
    """

    @typed_as(signatures.ScoringEngine)
    def __init__(
        self,
        model: str | Model | Callable[..., Any] = DEFAULT_MODEL,
        *,
        level: float = 0.95,
        interval: Interval = "central",
        alert: float | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(model, **arguments)
        require_scorable(self.spec, alert)
        alerts = None if alert is None else AlertDetector(self.spec, alert)
        self._taking = threading.Lock()
        self._scoring: dict[str, Any] = {"level": level, "interval": interval, "alert": alert}
        spec = reserve_memory(self.spec, alerts.blank.nbytes) if alerts else self.spec
        self.pipeline = Pipeline(spec, ScoreLog(SnapshotOptions(level, interval), alerts))

    @property
    def _log(self) -> ScoreLog:
        assert self.pipeline.scores
        return self.pipeline.scores

    @classmethod
    def like(cls, stored: StoredState, **changed: Any) -> Self:
        """Make an engine without events, with the arguments of a stored one and its `alert`.

        Args:
            stored: A part of a checkpoint.
            **changed: Arguments that replace the stored ones.
        """
        alert = stored.manifest.get("alerts", {}).get("rate")
        return super().like(stored, **{"alert": alert} | changed)

    @property
    def most_waiting(self) -> int | None:
        """With more scores than this not yet taken, an update waits, and then is refused."""
        return self._log.most_waiting

    @most_waiting.setter
    def most_waiting(self, count: int | None) -> None:
        self._log.most_waiting = count

    @property
    def has_ended_incidents(self) -> bool:
        """Whether any incidents have ended that have not been cleared."""
        with self._lock:
            return bool(self._log.alerts and self._log.alerts.ended)

    def scores(self) -> pa.Table:
        """Return the scores since the last call. `row` counts from 1 over all rows read."""
        with self.taking_scores() as scores:
            return scores

    @contextmanager
    def taking_scores(self) -> Iterator[pa.Table]:
        """Like `scores`, but they are forgotten only if the block ends well. Updates go on."""
        with self._taking:
            with self._lock:
                tables = self._log.tables
            yield concat_tables(tables)
            with self._lock:
                self._log.drop(len(tables))

    def incidents(self, *, clear: bool = False) -> pa.Table:
        """Return a row for each incident: the keys, `incident`, `start`, `end` and its `alerts`.

        The end is null while an incident is open. Without `time`, a start or an end is the number
        of a key's event, counting from 1.

        Args:
            clear: Whether the engine then forgets those that have ended.

        Example:
            >>> engine = ScoringEngine("normal", value="x", alert=0.001)
            >>> _ = engine.update({"x": [10.1, 9.8, 10.0, 10.2, 14.0] + [10.0] * 20})
            >>> engine.incidents().to_pylist()
            [{'incident': 1, 'start': 5, 'end': 5, 'alerts': 1}]
        """
        with self.taking_incidents(clear=clear) as incidents:
            return incidents

    @contextmanager
    def taking_incidents(self, *, clear: bool = True, with_open: bool = True) -> Iterator[pa.Table]:
        """Like `incidents`, but they are forgotten only if the block ends well. Updates go on.

        Args:
            clear: Whether the engine then forgets those that have ended.
            with_open: Whether to list the open ones too, which takes a pass over all keys.
        """
        with self._taking:
            if (alerts := self._log.alerts) is None:
                raise UsageError(
                    "Incidents are stretches of alerts. Give the engine an `alert` rate."
                )
            with self._lock:
                by, clock = self.spec.by, self.pipeline.router.clock
                if with_open:
                    alerts.free_idle(clock.watermark)
                parts = alerts.list_incidents(with_open=with_open)
            yield Incidents.concat(by, parts).to_table(by, clock if self.spec.time.column else None)
            with self._lock:
                alerts.ended = alerts.ended[(len(parts) - 1) * clear :]

    @contextmanager
    def rewriting(self, edit: Edit) -> Iterator[None]:
        """Like that of `Engine`, once no scores or incidents are on their way out.

        Args:
            edit: Takes the state as it would be stored, and gives the one to go on with.
        """
        with self._taking, super().rewriting(edit):
            yield

    def _start_anew(self, state: Mapping[str, Any]) -> None:
        ScoringEngine.__init__(self, **state["_given"], **state["_scoring"])

    def _list_arguments(self) -> dict[str, Any]:
        return super()._list_arguments() | {"alert": self._scoring["alert"]}
