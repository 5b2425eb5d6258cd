"""Holds each model's watermark back for the slowest file or partition that has unread rows.

Sources read their splits in no particular order of time. Without a hold, the first split of a
backlog would close the windows, and expire the keys, that the others still have rows for.
"""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streambayes.engine.operators import Watermarked
from streambayes.io.read.chunks import Chunk

PATIENCE = 300.0
"""For how many seconds of other input a source that has fallen silent keeps its hold."""
_LONGEST_PAUSE = 30.0
"""A longer pause in all input counts as this long, since the server itself may have been stuck."""
_SAMPLE_ROWS = 64
_UNKNOWN = frozenset([""])
"""The backlog of a source that has not yet said whether it has one."""

Holds = Sequence[float | None]
"""One for each model, with None where nothing holds it. It is empty if none needs a hold."""
Split = tuple[str, str]


@dataclass(frozen=True)
class BacklogStep:
    """The holds while a batch is applied, the holds after it, and the backlog that it leaves."""

    during: Holds
    after: Holds
    backlog: "Backlog"


@dataclass(frozen=True)
class Backlog:
    """The `splits` of each source that have unread rows, and each model's latest `times` in them.

    `elapsed` counts the seconds in which input has flowed, and `heard` is its value at each
    source's last chunk. `engines` has None for each model whose events cannot make others late.
    """

    engines: Sequence[Watermarked | None]
    splits: Mapping[str, frozenset[str]] = field(default_factory=dict)
    times: Mapping[Split, Sequence[Sequence[float]]] = field(default_factory=dict)
    patience: float = math.inf
    heard: Mapping[str, float] = field(default_factory=dict)
    elapsed: float = 0.0
    last_step: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, operators: Sequence[object], sources: Iterable[str], *, endless: bool) -> Self:
        """Each source holds the watermark until its first chunk. `sources` are their ids."""
        patience = PATIENCE if endless else math.inf
        engines = [s if isinstance(s, Watermarked) and s.has_watermark else None for s in operators]
        return cls(engines, dict.fromkeys(sources, _UNKNOWN), patience=patience)

    def without(self, source: str) -> Self:
        return replace(self, splits={s: each for s, each in self.splits.items() if s != source})

    def step(self, chunk: Chunk | None) -> BacklogStep:
        """Work out the holds for a source's chunk or, with None, for a batch from a producer."""
        if not (any(self.engines) and (self.splits or (chunk and chunk.source_id))):
            return BacklogStep((), (), self)
        left = self._after(chunk)
        source, split = (chunk.source_id, chunk.split_id) if chunk else (None, None)
        own = [(source, split)] if source and split else []
        waiting = [(name, each) for name, splits in left.splits.items() for each in splits]
        # A split that is read alone sets its own pace, as the rows of one file or pipe do.
        is_shared = any(each not in own for each in waiting)
        is_held = [e is not None and (is_shared or e.vitals.clock.is_held) for e in self.engines]
        if not any(is_held):
            return BacklogStep((), (), left)
        during = self._holds([*waiting, *own], is_held)
        if chunk and own and own[0] in waiting and len(chunk.batch):
            left = replace(left, times={**left.times, own[0]: self._sample_times(own[0], chunk)})
        return BacklogStep(during, left._holds(waiting, is_held), left)

    def _after(self, chunk: Chunk | None) -> Self:
        now = time.monotonic()
        elapsed = self.elapsed + min(now - self.last_step, _LONGEST_PAUSE)
        splits, heard = dict(self.splits), dict(self.heard)
        if chunk and chunk.source_id:
            # Without cursors it is only a part of a chunk, and the other parts are still to come.
            rest = [chunk.split_id] if chunk.cursors is None and chunk.split_id else []
            splits[chunk.source_id], heard[chunk.source_id] = chunk.backlog.union(rest), elapsed
        splits = {
            source: each
            for source, each in splits.items()
            if each and elapsed - heard.get(source, 0) <= self.patience
        }
        times = {key: each for key, each in self.times.items() if key[1] in splits.get(key[0], ())}
        return replace(
            self, splits=splits, times=times, heard=heard, elapsed=elapsed, last_step=now
        )

    def _holds(self, splits: Sequence[Split], is_held: Sequence[bool]) -> Holds:
        def progress(split: Split, model: int) -> float:
            return _lower_quartile(self.times[split][model]) if split in self.times else -math.inf

        return [
            min((progress(split, model) for split in splits), default=None) if held else None
            for model, held in enumerate(is_held)
        ]

    def _sample_times(self, split: Split, chunk: Chunk) -> list[Sequence[float]]:
        """Return the last times of a split, in order of row, with those of this chunk."""
        tail = chunk.batch.slice(max(len(chunk.batch) - _SAMPLE_ROWS, 0))
        earlier = self.times.get(split) or [()] * len(self.engines)
        samples: list[Sequence[float]] = []
        for engine, old in zip(self.engines, earlier, strict=True):
            new = engine.event_times(tail) if engine else np.empty(0)
            samples.append([*old, *new[np.isfinite(new)].tolist()][-_SAMPLE_ROWS:])
        return samples


def release_watermarks(operators: Sequence[object], holds: Holds) -> None:
    """Let each watermark catch up with its latest event, as far as its hold allows."""
    for operator, hold in zip(operators, holds, strict=False):
        if isinstance(operator, Watermarked):
            operator.release(hold)


def _lower_quartile(times: Sequence[float]) -> float:
    """Return how far a split has come. It is not the latest time, which may be a stray.

    >>> _lower_quartile([1e12]), _lower_quartile([10.0, 1e12]), _lower_quartile([10, 0, 11, 12.0])
    (-inf, 10.0, 10)
    """
    return sorted(times)[len(times) // 4] if len(times) > 1 else -math.inf
