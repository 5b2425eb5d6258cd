"""Gives each event the predictive of its key as it stood just before.

A loop notes each event's summary on a tape and then updates it. The predictives, which cost more,
then depend on nothing but the tape, and are worked out for a whole block at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from streambayes.engine import tapes
from streambayes.engine.computing import aligned_empty
from streambayes.engine.device.choosing import Device
from streambayes.engine.hashing import Ids
from streambayes.engine.layout import Layout
from streambayes.engine.renumbering import Renumbering
from streambayes.inference.one_function import as_one_function
from streambayes.io.arrays import Mask
from streambayes.io.numerals import Floats
from streambayes.models.model import Model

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

_calling_libraries: set[Any] = set()


@dataclass(frozen=True)
class Steps:
    """Events in order. Each is predicted and then learned, unless `learns` says which."""

    slots: Ids
    inputs: Sequence[Floats]
    learns: Mask | None = None


@dataclass(frozen=True)
class Foreseen:
    """A block of steps. `answers` has axes for settings and for steps, of which `wanted` count."""

    wanted: slice | Ids
    inputs: list[Floats]
    answers: dict[str, Any]


Noted = Callable[[], Foreseen]
"""A block that has been learned. One call, on any thread and at any later time, predicts it."""


class Foresight:
    """For priors of one structure, which run together under `vmap`.

    A table has a row for each slot, and in it a packed summary for each prior. Without `in_full`
    the only answer is `log_score`. The predictives are worked out on `device`, if there is one.
    """

    def __init__(self, priors: Sequence[Model], *, in_full: bool, device: Device = None) -> None:
        self._layout, self._in_full = Layout.of(priors[0].summary), in_full
        self.blank = np.stack([self._layout.pack(prior.summary, np) for prior in priors])
        self._priors = jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *priors))
        self._device, self._sent_priors = device, jax.device_put(self._priors, device)
        self._tapes: defaultdict[int, list[Array]] = defaultdict(list)
        """Kept from block to block, since fresh memory costs more than a small model's loop."""
        self._renumbering = Renumbering()
        most = _FULL_BLOCK if in_full else _LARGE_BLOCK
        self._large = self._fitting(_BLOCK_BYTES, _SMALL_BLOCK, most)
        self._run = tapes.RUN if device else self._fitting(_RUN_BYTES, _SHORTEST_RUN, tapes.RUN)

    def block_size(self, steps: int) -> int:
        """Sizes are few, since each compiles."""
        if self._priors.has_costly_predictive:
            return min(max(_MOST_COSTLY_PREDICTIVES // len(self.blank), 1), _COSTLY_BLOCK)
        return _SMALL_BLOCK if steps <= _MOST_SMALL_BLOCKS * _SMALL_BLOCK else self._large

    def walk(self, table: Floats, steps: Steps, size: int) -> Iterator[Noted]:
        """Writes what is learned into `table`."""
        rooms = (size // 64, size // 8) if size > _SMALL_BLOCK else ()
        room = next((some for some in rooms if some >= max(len(table), _FEWEST_ROWS)), size)
        for start in range(0, len(steps.slots), size):
            part = slice(start, start + size)
            slots, count = steps.slots[part], len(steps.slots[part])
            held: Any = slice(len(table))
            if len(table) > size:
                held, slots = self._renumbering.of(slots, len(table))
            rows, some = aligned_empty((room, *self.blank.shape), np.float64), table[held]
            rows[: len(some)] = some
            targets = slots = _padded(slots.astype(np.int32, copy=False), size)
            wanted: Any = slice(count)
            if count < size or steps.learns is not None:
                targets = aligned_empty((size,), np.int32)
                targets[:count], targets[count:] = slots[:count], room + size
            if steps.learns is not None:
                targets[wanted := np.flatnonzero(~steps.learns[part])] = room + size
            inputs = [_padded(values[part], size) for values in steps.inputs]
            tape, learned = self._noted(rows, count, slots, targets, *inputs)
            table[held] = np.asarray(learned)[: len(some)]
            yield partial(self._foreseen, tape, count, inputs, wanted)

    def _fitting(self, room: int, least: int, most: int) -> int:
        """A power of two: how many rows go into so many bytes."""
        return min(max(1 << max(room // self.blank.nbytes, 1).bit_length() - 1, least), most)

    def _foreseen(
        self, tape: Array, count: int, inputs: list[Floats], wanted: slice | Ids
    ) -> Foreseen:
        about = self._layout, self._in_full, self._run, self._sent_priors
        # A predictive may be searched whole, so that of the padding must be a real one too.
        count = len(inputs[0]) if self._in_full else count
        notes = jax.device_put((tape, *inputs), self._device) if self._device else (tape, *inputs)
        answers = jax.tree.map(np.asarray, tapes.answers(*about, notes[0], count, *notes[1:]))
        self._tapes[len(tape)].append(tape)
        return Foreseen(wanted, inputs, answers)

    def _noted(self, rows: Floats, count: int, slots: Ids, *rest: Any) -> Any:
        if spare := self._tapes[length := len(rows) + len(slots) + 1]:
            tape = spare.pop()
        else:
            # Real summaries throughout, or a model that searches might search the padding in vain.
            tape = jax.device_put(np.repeat(self.blank[None], length, axis=0), may_alias=False)
        arguments = self._layout, self._priors, tape, rows, count, slots, *rest
        if (kind := (jax.tree.structure(self._priors), len(self.blank))) not in _calling_libraries:
            try:
                return tapes.noted(as_one_function, *arguments)
            except jax.errors.JaxRuntimeError:
                _calling_libraries.add(kind)
        return tapes.noted(jax.jit, *arguments)


def _padded(array: Any, size: int) -> Any:
    """Aligned, or JAX would copy it on a thread of its own, and queue the loop behind all else."""
    if len(array) == size and array.flags.c_contiguous and not array.ctypes.data % 64:
        return array
    padded = aligned_empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)], padded[len(array) :] = array, array[-1]
    return padded
