"""What each task is told, and the engine that it makes of that."""

import math
import pickle
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import pyarrow as pa

from streambayes.engine.computing import computing
from streambayes.engine.describing import Report
from streambayes.engine.engine import Engine
from streambayes.engine.layout import Layout
from streambayes.engine.screening import Screened
from streambayes.io.selection import Selection
from streambayes.io.state.checkpoint import Stored
from streambayes.spark.feeding import Feeder

TASK_BYTES = 2**28
"""The summaries and keys that a task holds, before it hands them on and starts afresh."""
_BYTES_BESIDE_A_SUMMARY = 96


class TaskEngine(Engine):
    _doubts_times = False

    @property
    def slot_bytes(self) -> int:
        labels = self._store.labels if self._store.has_open_labels else None
        own = Layout.of(self.prior.summary).row_bytes + 8 * len(labels.names if labels else ())
        return own + _BYTES_BESIDE_A_SUMMARY

    @property
    def nbytes(self) -> int:
        """Roughly."""
        places = self._store.places
        return len(places.slots) * self.slot_bytes + places.keys.nbytes

    @property
    def can_merge(self) -> bool:
        return self._obstacle_to_merging() is None

    @property
    def streams_rows(self) -> bool:
        """Whether a stream's buckets need the rows, and not summaries of them.

        Only a bucket knows how its stored windows are aligned, where there is a choice.
        """
        windows = self.timing.windows
        return not self.can_merge or bool(windows and (windows.origin or windows.zone))

    @property
    def has_open_labels(self) -> bool:
        return self._store.has_open_labels

    @property
    def selection(self) -> Selection:
        return self._screen.selection

    def cap_clock(self, wall: float) -> None:
        """Keep a stream's clock from passing the wall clock, unless `max_ahead` was raised."""
        clock, ceiling = self._store.clock, self.timing.ceiling(1.0, wall)
        if clock.dated and clock.latest > ceiling:
            self._store.clock = replace(clock, latest=-math.inf).after(ceiling)

    def screened(self, rows: pa.RecordBatch, now: float | None) -> Screened:
        """What would become of these rows. Nothing is learned from them."""
        return self._screen.apply(rows, self._screen.first_labels, 0, self.clock, now)


@dataclass(frozen=True)
class Job:
    recipe: bytes
    """The engine's arguments, pickled to travel with the tasks. They are never stored."""
    feeder: Feeder
    report: Report
    buckets: int
    task_bytes: int = TASK_BYTES

    def engine(self, **changed: Any) -> TaskEngine:
        return TaskEngine(**_arguments(self.recipe) | changed)

    @cached_property
    def idle(self) -> TaskEngine:
        """One that learns nothing, to say what the model can do."""
        return self.engine()

    @cached_property
    def blank(self) -> Stored:
        return self.idle.freeze().stored()

    @cached_property
    def keys(self) -> list[pa.Field]:
        return self.feeder.source.key_fields(self.idle.selection)

    @property
    def hashed(self) -> list[int]:
        """The places of the keys that choose a bucket. Keys that share a prior share a bucket."""
        return list(self.idle.pooling.places if self.idle.pooling else range(len(self.keys)))

    @property
    def reached(self) -> range:
        """The buckets that must hear from every task: all, where one key's row bears on others."""
        engine, timing = self.idle, self.idle.timing
        by_clock = engine.prior.can("at") or timing["expire"] or timing["lateness"] is not None
        is_shared = engine.has_open_labels or (timing.column and by_clock)
        return range((self.buckets if self.hashed else 1) if is_shared else 0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}


@lru_cache(maxsize=8)
def _arguments(recipe: bytes) -> dict[str, Any]:
    """Once for each process, since a model whose functions are new objects is compiled anew."""
    # Outside 64-bit mode, JAX's arrays would come back as float32.
    with computing():
        arguments: dict[str, Any] = pickle.loads(recipe)
    return arguments
