"""Lets XLA's kernel update a summary's buffer of rows where it lies in the table.

Such a buffer takes kilobytes, and most events write only one row of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.engine.state.layout import Layout
from streambayes.inference.compilation import as_one_function
from streambayes.models.core.buffer import Buffer
from streambayes.pytree import static

Parts = tuple[int, int]
OUTSIDE, _INSIDE = (0, 3), (1, 2)


class _InTable(Buffer):
    """A buffer that stands for one in the table: `rows` is the whole table, `notes` the slot."""

    layout: "BufferedLayout" = static()

    def put(self, index: Array, row: Array) -> Self:
        column = self.layout.starts[1] + index.astype(np.int64) * len(row)
        return self.replace(rows=_write(self.rows, self.notes, column, row))

    def revise_if(self, due: Array, revise: Callable[[Buffer], Buffer]) -> Self:
        layout, slot = self.layout, self.notes

        def once(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            table, due = carry
            cells = as_one_function(partial(layout.read, _INSIDE))(table, slot)
            # The conditional keeps XLA from moving any of the work out of the loop.
            buffer = Buffer(*layout.unpack(_INSIDE, cells)).revised_rows(due, revise)
            return layout.write(_INSIDE, table, slot, [buffer.rows, buffer.notes]), ~due

        # A loop, because XLA would copy the table into a conditional.
        return self.replace(rows=lax.while_loop(lambda carry: carry[1], once, (self.rows, due))[0])


@dataclass(frozen=True)
class BufferedLayout:
    """A row in four parts: the leaves before its buffer, the rows, the notes, and those after."""

    structure: Any
    parts: tuple[Layout, ...]

    @classmethod
    @lru_cache
    def of(cls, layout: Layout) -> Self | None:
        """Split a layout, or return None unless its summary has exactly one buffer."""
        leaves, structure = _flatten(layout.unpack(np.zeros(layout.row_bytes // 8)))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Buffer)]
        if len(places) != 1 or (buffer := leaves[place := places[0]]).rows.ndim != 2:
            return None
        parts = leaves[:place], buffer.rows, buffer.notes, leaves[place + 1 :]
        return cls(structure, tuple(map(Layout.of, parts)))

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(part.row_bytes // 8 for part in self.parts)]

    def summary(self, table: Array, slot: Array, cells: list[Array]) -> Any:
        """Return the summary whose `OUTSIDE` parts are these cells."""
        before, after = self.unpack(OUTSIDE, cells)
        return jax.tree.unflatten(self.structure, [*before, _InTable(table, slot, self), *after])

    def table(self, summary: Any) -> Array:
        """Return the table that such a summary's buffer holds, with the rest written into it."""
        leaves, place = _flatten(summary)[0], len(self.parts[0].leaf_types)
        sides = [leaves[:place], leaves[place + 1 :]]
        return self.write(OUTSIDE, leaves[place].rows, leaves[place].notes, sides)

    def read(self, which: Parts, table: Array, slot: Array) -> list[Array]:
        return [_read(table, slot, self.starts[i], self.starts[i + 1]) for i in which]

    def unpack(self, which: Parts, cells: list[Array]) -> list[Any]:
        return [self.parts[i].unpack(part) for i, part in zip(which, cells, strict=True)]

    def write(self, which: Parts, table: Array, slot: Array, trees: list[Any]) -> Array:
        for i, tree in zip(which, trees, strict=True):
            if self.parts[i].row_bytes:
                table = _write(table, slot, self.starts[i], self.parts[i].pack(tree))
        return table


def _flatten(summary: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(summary, is_leaf=lambda part: isinstance(part, Buffer))


def _corner(slot: Array, column: Array | int) -> tuple[Array, Array]:
    return slot.astype(np.int64), jnp.asarray(column, np.int64)


def _read(table: Array, slot: Array, start: int, stop: int) -> Array:
    corner, shape = _corner(slot, start), (1, stop - start)
    return lax.dynamic_slice(table, corner, shape, allow_negative_indices=False)[0]


@as_one_function
def _write(table: Array, slot: Array, column: Array | int, cells: Array) -> Array:
    corner = _corner(slot, column)
    return lax.dynamic_update_slice(table, cells[None], corner, allow_negative_indices=False)
