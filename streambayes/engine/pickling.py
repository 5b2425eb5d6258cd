"""Turns a pipeline into plain data that can be pickled, and fills a new pipeline from that.

What has been learned travels as the bytes of a checkpoint. Beside it goes the little that a
checkpoint leaves out, so that the copy answers every later call as the original would.
"""

import io
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streambayes.engine.context import engine_context
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.results.view import ViewVersion
from streambayes.engine.state.sample import EventSample
from streambayes.io.checkpoint.format import (
    Checkpoint,
    StoredState,
    read_checkpoint,
    write_checkpoint,
)


@dataclass(frozen=True)
class PickledPipeline:
    """All that a pipeline holds, but for its spec."""

    checkpoint: bytes
    epoch: int
    reported: ViewVersion | None
    """What `snapshot(changed=True)` last gave, by the slots that the checkpoint's rows will get."""
    sample: EventSample
    scores: tuple[pa.Table, ...]
    """Those that have not been taken yet."""
    most_waiting: int | None

    @classmethod
    def of(cls, pipeline: Pipeline) -> "PickledPipeline":
        view, sample = pipeline.view(), pipeline.state.sample
        live = view.slot_map.live_slots(view.clock.watermark)
        # The sample names slots, which keep their numbers only if none is left out.
        keeps_slots = len(live) == len(view.slot_map.slots)
        return cls(
            to_bytes(view.stored()),
            pipeline.state.epoch + 1,
            pipeline.reported and pipeline.reported.compact(live),
            sample._replace(shared=sample.pieces) if keeps_slots else EventSample(),
            pipeline.scores.tables if pipeline.scores else (),
            pipeline.scores.most_waiting if pipeline.scores else None,
        )

    def fill(self, pipeline: Pipeline) -> None:
        """Put it all into a pipeline that has the same spec, and has had no rows."""
        own_origins = pipeline.state.origins
        with engine_context(), pipeline.transaction():
            pipeline.restore(from_bytes(self.checkpoint))
        state = pipeline.state._replace(epoch=self.epoch, sample=self.sample)
        # Copies of an engine without rows share no events, so they may be merged later.
        pipeline.state = state if state.counts.read else state._replace(origins=own_origins)
        pipeline.reported = self.reported
        if pipeline.scores:
            pipeline.scores.tables, pipeline.scores.most_waiting = self.scores, self.most_waiting


def to_bytes(stored: StoredState) -> bytes:
    """Encode a state as a checkpoint's file, with its format number and its checksum."""
    write_checkpoint(Checkpoint([stored], {}), file := io.BytesIO())
    return file.getvalue()


def from_bytes(data: bytes) -> StoredState:
    """Decode what `to_bytes` gave."""
    aligned = pa.allocate_buffer(len(data))
    np.frombuffer(aligned, np.uint8)[:] = np.frombuffer(data, np.uint8)
    return read_checkpoint(aligned).parts[0]
