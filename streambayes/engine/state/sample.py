"""A bounded sample of an engine's events, on which the fit of its model is checked."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.io.columns.numbers import Floats

RUN = 2**12
"""Events are taken in runs of this many, so that neighbours stay together."""
_MOST_EVENTS, _MOST_RUNS, _MOST_SLOTS = 2**15, 2**7, 64


class SampledEvents(NamedTuple):
    """Some events of one run. Without times, their order stands for time."""

    run: int
    slots: Ids
    times: Floats
    inputs: list[Floats]


class EventSample(NamedTuple):
    """The events of the first slots, in every `stride`-th run. The stride doubles as they come.

    Which events it holds does not depend on where batches were cut. Only the first `length` of
    `shared` are this sample's, and `add` leaves those alone. So a transaction takes a batch back by
    keeping the earlier sample.
    """

    shared: list[SampledEvents] | None = None
    length: int = 0
    size: int = 0
    """The events in the sample."""
    seen: int = 0
    stride: int = 1

    @property
    def pieces(self) -> list[SampledEvents]:
        return (self.shared or [])[: self.length]

    def add(self, slots: Ids, times: Floats | None, inputs: Sequence[Floats]) -> Self:
        """Return the sample after more events."""
        pieces, size, stride, first = self.shared or [], self.size, self.stride, self.seen
        del pieces[self.length :]
        run, stop = first // RUN, first + len(slots)
        while (run := run + -run % stride) * RUN < stop:
            start = max(run * RUN - first, 0)
            (chosen,) = (slots[start : (run + 1) * RUN - first] <= _MOST_SLOTS).nonzero()
            if len(chosen):
                chosen += start
                when = (chosen + first).astype(np.float64) if times is None else times[chosen]
                pieces.append(SampledEvents(run, slots[chosen], when, [x[chosen] for x in inputs]))
                size += len(chosen)
            while size > _MOST_EVENTS or run >= _MOST_RUNS * stride:
                stride *= 2
                pieces = [piece for piece in pieces if not piece.run % stride]
                size = sum(len(piece.slots) for piece in pieces)
            run += 1
        return type(self)(pieces, len(pieces), size, stop, stride)
