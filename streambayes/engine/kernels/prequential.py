"""The kernel that predicts each event from its key's earlier ones, and then learns it.

A loop records the summary that each event meets, and updates it. The predictives, which cost more,
then depend on nothing but that history, and are worked out for a whole block at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from streambayes.engine.context import engine_context
from streambayes.engine.kernels import history
from streambayes.engine.kernels.base import Kernel, OnStart, collect_changes
from streambayes.engine.kernels.buffers import EventBuffer
from streambayes.engine.kernels.gpu.device import Device
from streambayes.engine.kernels.xla import call_fused
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.recoding import Renumbering
from streambayes.engine.native.memory import aligned_empty
from streambayes.engine.state.layout import Layout
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.state.undo import Undo, UndoArray, undo_all
from streambayes.io.arrays import Mask
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model

_COSTLY_BLOCK, _SMALL_BLOCK, _LARGE_BLOCK = 2**4, 2**8, 2**17
_MOST_COSTLY_PREDICTIVES = 2**6
"""In one block, over all priors. Each may take a megabyte while it is worked out."""
_FULL_BLOCK = 2**15
"""Smaller, so that several threads can search for the quantiles of one batch."""
_MOST_SMALL_BLOCKS = 16
_BLOCK_BYTES, _RUN_BYTES = 2**22, 2**18
_SHORTEST_RUN = 2**6
_FEWEST_ROWS = 2**10
"""Less room for the table would save little, and compile again as it grows."""


@dataclass(frozen=True)
class Steps:
    """Events in order. Each is predicted and then learned, unless `learns` says which."""

    slots: Ids
    inputs: Sequence[Floats]
    learns: Mask | None = None


@dataclass(frozen=True)
class PredictedBlock:
    """Predictions for a block of steps. `answers` has axes for priors and for steps.

    Only the steps that are `wanted` count: the others are padding, or were only to be learned.
    """

    wanted: slice | Ids
    inputs: list[Floats]
    answers: dict[str, Any]


PendingBlock = Callable[[], PredictedBlock]
"""A block that has been learned. One call, on any thread and at any later time, predicts it."""


class PrequentialKernel:
    """Predicts and learns for priors of one structure, which run together under `vmap`.

    Without `in_full`, the only answer is `log_score`. The predictives are worked out on `device`,
    if there is one. With `finds_changes`, the first prior's change points gather in `changes`.
    """

    def __init__(
        self,
        priors: Sequence[Model],
        *,
        in_full: bool,
        device: Device | None = None,
        finds_changes: bool = False,
    ) -> None:
        self._first, self._layout = priors[0], Layout.of(priors[0].summary)
        self._in_full, self._finds_changes = in_full, finds_changes
        self._blank = np.stack([self._layout.pack(prior.summary, np) for prior in priors])
        self.table = UndoArray(self._blank)
        """For each slot, a row for each prior."""
        self.changes: tuple[Floats, ...] = ()
        self._priors = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *priors))
        self._device, self._sent_priors = device, jax.device_put(self._priors, device)
        self._histories: defaultdict[int, list[Array]] = defaultdict(list)
        """Kept from block to block, since fresh memory costs more than a small model's loop."""
        self._renumbering = Renumbering()
        most = _FULL_BLOCK if in_full else _LARGE_BLOCK
        self._large = self._fit(_BLOCK_BYTES, _SMALL_BLOCK, most)
        self._run = history.RUN if device else self._fit(_RUN_BYTES, _SHORTEST_RUN, history.RUN)

    def block_size(self, steps: int) -> int:
        """Return the steps to take at a time. Sizes are few, since each compiles."""
        if self._priors.has_costly_predictive:
            return min(max(_MOST_COSTLY_PREDICTIVES // len(self._blank), 1), _COSTLY_BLOCK)
        return _SMALL_BLOCK if steps <= _MOST_SMALL_BLOCKS * _SMALL_BLOCK else self._large

    def walk(self, steps: Steps, slots_in_use: int, size: int) -> Iterator[PendingBlock]:
        """Learn the steps in blocks of `size`, and yield each block to be predicted."""
        table = self.table.open(steps.slots, slots_in_use)[:slots_in_use]
        rooms = (size // 64, size // 8) if size > _SMALL_BLOCK else ()
        room = next((some for some in rooms if some >= max(len(table), _FEWEST_ROWS)), size)
        for start in range(0, len(steps.slots), size):
            part = slice(start, start + size)
            slots, count = steps.slots[part], len(steps.slots[part])
            in_block: Any = slice(len(table))
            if len(table) > size:
                in_block, slots = self._renumbering.renumber(slots, len(table))
            rows, some = aligned_empty((room, *self._blank.shape), np.float64), table[in_block]
            rows[: len(some)] = some
            targets = slots = _pad(slots.astype(np.int32, copy=False), size)
            wanted: Any = slice(count)
            spare = room + size
            if count < size or steps.learns is not None:
                targets = aligned_empty((size,), np.int32)
                targets[:count], targets[count:] = slots[:count], spare
            if steps.learns is not None:
                targets[wanted := np.flatnonzero(~steps.learns[part])] = spare
            inputs = [_pad(values[part], size) for values in steps.inputs]
            states, learned, reports = self._record(rows, count, slots, targets, *inputs)
            table[in_block] = np.asarray(learned)[: len(some)]
            if reports is not None:
                events = EventBuffer(steps.slots[part], tuple(inputs))
                self.changes += collect_changes(self._first, events, np.asarray(reports)[:count])
            yield partial(self._predict, states, count, inputs, wanted)

    def _fit(self, room: int, least: int, most: int) -> int:
        """Return how many slots' rows go into `room` bytes, as a power of two."""
        return min(max(1 << max(room // self._blank.nbytes, 1).bit_length() - 1, least), most)

    def _record(self, rows: Floats, count: int, slots: Ids, *rest: Any) -> Any:
        if spare := self._histories[length := len(rows) + len(slots) + 1]:
            states = spare.pop()
        else:
            # Real summaries throughout, or a model that searches might search the padding in vain.
            states = jax.device_put(np.repeat(self._blank[None], length, axis=0), may_alias=False)
        arguments = self._layout, self._finds_changes, self._priors, states, rows, count, slots
        kind = jax.tree.structure(self._priors), len(self._blank)
        return call_fused(
            self._first, kind, lambda fuse: history.record_states(fuse, *arguments, *rest), states
        )

    def _predict(
        self, states: Array, count: int, inputs: list[Floats], wanted: slice | Ids
    ) -> PredictedBlock:
        # A predictive may be searched whole, so that of the padding must be a real one too.
        count = len(inputs[0]) if self._in_full else count
        arrays = (states, *inputs)
        sent, *given = jax.device_put(arrays, self._device) if self._device else arrays
        settings = self._layout, self._in_full, self._run, self._sent_priors
        answers = jax.tree.map(np.asarray, history.predict_steps(*settings, sent, count, *given))
        self._histories[len(states)].append(states)
        return PredictedBlock(wanted, inputs, answers)


class ScoringKernel(Kernel):
    """The prequential kernel of one model, for a state table. It runs on the caller's thread.

    `on_prediction` is given each block of events, once that has been learned.
    """

    description = "XLA's scoring loop"

    def __init__(
        self,
        summaries: Summaries,
        device: Device | None,
        on_prediction: Callable[[PendingBlock], None],
    ) -> None:
        super().__init__(summaries)
        prior, self._on_prediction = summaries.prior, on_prediction
        self._inner = PrequentialKernel(
            [prior], in_full=True, device=device, finds_changes=prior.can("change")
        )
        self._inner.table.read(self.size)[: self.size, 0] = summaries.to_rows(self.size)

    def observe(self, buffers: Sequence[EventBuffer], size: int, on_start: OnStart) -> None:
        # Events come only inside a transaction, whose savepoint covers an interruption.
        on_start()
        inner = self._inner
        inner.changes = self._summaries.changes
        with engine_context():
            for slots, inputs in buffers:
                for block in inner.walk(Steps(slots, inputs), size, inner.block_size(len(slots))):
                    self._on_prediction(block)
        rows, self.size = inner.table.read(size)[:, 0], size
        self._summaries = replace(self._summaries, shards=(rows,), size=size, changes=inner.changes)

    def wait_for_room(self) -> None:
        """There always is room, since `observe` finishes its work."""

    def savepoint(self) -> Undo:
        return undo_all(self._inner.table.savepoint(), partial(self._restore, self._summaries))


def _pad(array: Any, size: int) -> Any:
    """Aligned, or JAX would copy it on a thread of its own, and queue the loop behind all else."""
    if len(array) == size and array.flags.c_contiguous and not array.ctypes.data % 64:
        return array
    padded = aligned_empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)], padded[len(array) :] = array, array[-1]
    return padded
