"""The states of the keys that some rows name, copied out of an engine, and a function of them.

An answer about one key must not cost more as the table grows. So only its row is copied, and it
takes one compiled call, whose arguments and result travel packed: JAX's cost is by the array.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from streambayes.engine.answers.rows import NewRows
from streambayes.engine.keys.hashing import NO_SLOT, Ids
from streambayes.engine.results.blocks import block_size
from streambayes.engine.results.pooling import PooledPriors
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.sliding import WindowCover, merge_panes
from streambayes.engine.results.view import EngineView
from streambayes.engine.route.panes import WindowedSlotMap
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.state.layout import Layout
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.windows import Windows
from streambayes.engine.validate.labels import Labels
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.inputs import NO_TIME
from streambayes.models.core.model import Model, marginal_names

Answer = Callable[..., Any]
"""A function at the top of a module, of (setting, a key's state, its events, *what is given)."""

_BLOCK_SIZES = (1, 4, 16, 64, 256)
_FEW_ROWS = 16
_KEPT_PROGRAMS = 256


class ModelBasis:
    """What all keys' states have in common, and what has been worked out from that.

    It holds for as long as the engine has the same prior and the same categories.
    """

    def __init__(self, view: EngineView) -> None:
        self._made_of = view.summaries.prior, view.state.open_labels
        self.builder, self.blank = view.builder.replace(pool=None), view.summaries.blank
        self.layout = Layout.of(self.builder)
        self.numbers: Floats = self.layout.pack(self.builder, np)
        self.has_exposure = self.builder.exposure is not None
        self.moves_with_clock = self.builder.prior.can("at")
        self.predictions: dict[Hashable, Any] = {}
        """The latest of single rows, by all that they depend on."""

    def suits(self, prior: Model, labels: Labels | None) -> bool:
        # Neither is ever changed in place, and each is equal only to itself.
        return self._made_of == (prior, labels)

    def numbers_with(self, exposure: Exposure | None) -> Floats:
        """Return the builder's `numbers`, for a model that needs it with the present exposure."""
        if exposure is None:
            return self.numbers
        numbers: Floats = self.layout.pack(self.builder.replace(exposure=exposure), np)
        return numbers

    @cached_property
    def parameters(self) -> list[str]:
        prior, labels = self.builder.prior, self.builder.labels
        if labels is not None:
            prior = prior.with_labels(labels, self.builder.positions)
        return marginal_names(prior)

    @cached_property
    def has_proper_prior(self) -> bool:
        return bool(_has_proper_prior(self.builder.prior))


class FoundKeys(NamedTuple):
    """A copy of the table's rows for some new rows' keys. It is all that needs the lock.

    The keys are numbered from 0. A key has a row for its slot, or for each of its panes in the
    clock's window, or else none.
    """

    places: Positions
    """Each new row's key."""
    ids: Ids
    """Each key's slot or, with windows, its id."""
    summaries: Summaries
    owners: Positions
    """The key of each row of `summaries`."""
    panes: Positions | None = None
    window: int = 0

    @classmethod
    def of(cls, slot_map: SlotMap, summaries: Summaries, now: float, rows: NewRows) -> Self:
        if isinstance(slot_map, WindowedSlotMap):
            ids, places = _distinct(slot_map.keys.find(rows.keys, rows.size))
            window, owners, panes, slots = slot_map.find_in_window(ids, now)
            found = summaries.with_rows(summaries.take(slots))
            return cls(places, ids, found, owners, panes, window)
        at = np.fmax(rows.times.values, now) if rows.times else now
        slots, places = _distinct(slot_map.find(rows.keys, rows.size, at))
        (owners,) = (slots != NO_SLOT).nonzero()
        return cls(places, slots, summaries.with_rows(summaries.take(slots[owners])), owners)

    def merge(self, windows: Windows | None, blank: Floats) -> Summaries:
        """Return one summary for each key."""
        found, owners = self.summaries, self.owners
        if windows and windows.size > 1 and self.panes is not None and len(owners):
            wanted, row_bytes = range(self.window, self.window + 1), found.layout.row_bytes
            cover = WindowCover.of(windows, owners, self.panes, wanted, row_bytes)
            slots = np.arange(len(owners), dtype=np.int32)
            found = merge_panes(found, slots, windows, owners, self.panes, cover)
            owners = owners[cover.first]
        if len(owners) == len(self.ids):
            return found
        rows = np.tile(blank, (len(self.ids), 1))
        rows[owners] = found.shards[0]
        return found.with_rows(rows)

    def pooled_priors(self, view: EngineView, rows: NewRows) -> PooledPriors:
        """Return the prior that pooling gives each of the new rows."""
        known = np.full(len(self.ids), NO_SLOT, np.int32)
        known[self.owners] = self.ids[self.owners]
        ids, times, owners = known[self.places], np.zeros(rows.size), None
        if self.panes is not None:
            owners = np.column_stack([ids, np.full(rows.size, self.window)])
        seen = ResultRows({}, self.summaries, ids, times, owners)
        priors: PooledPriors = view.builder.pool.priors_for_new_rows(rows.keys, seen)
        return priors


@dataclass(frozen=True)
class KeyStates:
    """All that the states of some rows' keys are made of. No later event changes it."""

    basis: ModelBasis
    summaries: Summaries
    places: Positions
    """Each row's summary."""
    now: float
    priors: PooledPriors | None = None
    exposure: Exposure | None = None
    """That of the clock's window or else of the stream, for a model that has `with_exposure`."""

    def part(self, rows: slice) -> "KeyStates":
        """Return the states of some consecutive rows."""
        priors = self.priors and PooledPriors(self.priors.table, self.priors.places[rows])
        return replace(self, places=self.places[rows], priors=priors)

    def of_each_key(self) -> "KeyStates":
        """Return these with one row for each summary, for an answer that depends on no more."""
        assert self.priors is None
        return replace(self, places=np.arange(self.summaries.size))

    def map(
        self,
        answer: Answer,
        setting: Hashable,
        given: Sequence[Floats] = (),
        times: Floats | None = None,
    ) -> Iterator[Any]:
        """Yield the answers for each block of rows, and for at least one, as NumPy pytrees.

        Each of `given` has an entry for each row. A state is as of the clock, or of its row's time.
        """
        count, summaries, now = len(self.places), self.summaries, max(self.now, NO_TIME)
        most = block_size(summaries, count)
        size = min(next((size for size in _BLOCK_SIZES if size >= count), most), most)
        pooled = None if self.priors is None else self.priors.table.shape[1:]
        shapes = tuple(each.shape[1:] for each in given)
        program = _program(answer, setting, self.basis.layout, summaries.layout, pooled, shapes)
        numbers = self.basis.numbers_with(self.exposure)
        for start in range(0, max(count, 1), size):
            block = slice(start, start + size)
            rows = summaries.shards[0][self.places[block]]
            moments = np.full(len(rows), now) if times is None else np.fmax(times[block], now)
            parts = [rows, moments, *(each[block] for each in given)]
            parts += [] if self.priors is None else [self.priors[block]]
            yield program(numbers, parts, size)


class _Program:
    """An answer, compiled for one structure of model. Engines that have it share the code."""

    def __init__(
        self,
        answer: Answer,
        setting: Hashable,
        builder_layout: Layout,
        layout: Layout,
        pooled: tuple[int, ...] | None,
        shapes: tuple[tuple[int, ...], ...],
    ) -> None:
        shapes = (layout.row_bytes // 8,), (), *shapes, *([] if pooled is None else [pooled])
        self._arguments = Layout.of([np.empty(shape) for shape in shapes])
        self._result: Layout

        def answer_one(numbers: Floats, cells: Floats) -> Any:
            builder = builder_layout.unpack(numbers)
            row, time, *given = self._arguments.unpack(cells)
            summary = layout.unpack(row)
            state = builder.state(summary, time, None if pooled is None else given.pop())
            # A prior that has seen events is a starting point: they are not this key's events.
            result = answer(setting, state, summary.count - builder.prior.summary.count, *given)
            self._result = Layout.of(result)
            return self._result.pack(result)

        self._run = jax.jit(jax.vmap(answer_one, (None, 0)))

    def __call__(self, numbers: Floats, parts: Sequence[Floats], size: int) -> Any:
        """Answer for the rows of `parts`, as a block of `size` rows."""
        if count := len(parts[0]):
            cells = np.concatenate([part.reshape(count, -1) for part in parts], axis=1)
            cells = cells if count == size else cells[np.arange(size) % count]
        else:
            cells = np.zeros((size, self._arguments.row_bytes // 8))
        rows = np.asarray(self._run(numbers, cells))[:count]
        return self._result.unpack(rows)


_program = lru_cache(_KEPT_PROGRAMS)(_Program)


@jax.jit
def _has_proper_prior(prior: Model) -> Any:
    return prior.has_proper_prior()


def _distinct(ids: Ids) -> tuple[Ids, Positions]:
    """Return some ids that cover these, and the place of each among them. A few may repeat."""
    if len(ids) <= _FEW_ROWS:
        return ids, np.arange(len(ids))
    distinct, places = np.unique(ids, return_inverse=True)
    return distinct, places
