"""How the summaries of many keys lie in memory."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Blocks = tuple[Array, ...]


@dataclass(frozen=True)
class Layout:
    """One key's summary as a row in each of a few blocks, a block for each dtype.

    With a million keys the cost of an event is its cache misses, and an array for each leaf would
    take one for each.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]

    @classmethod
    def of(cls, summary: Any) -> Self:
        leaves, structure = jax.tree.flatten(summary)
        arrays = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        return cls(structure, tuple(a.shape for a in arrays), tuple(a.dtype for a in arrays))

    @property
    def row_bytes(self) -> int:
        pairs = zip(self.shapes, self.dtypes, strict=True)
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in pairs)

    def pack(self, summary: Any, xp: Any = jnp) -> Blocks:
        """A row for each block. `xp` is the array module to work in."""
        blocks: dict[np.dtype[Any], list[Array]] = {}
        for leaf, dtype in zip(jax.tree.leaves(summary), self.dtypes, strict=True):
            blocks.setdefault(dtype, []).append(xp.ravel(leaf))
        return tuple(xp.concatenate(parts) for parts in blocks.values())

    def unpack(self, blocks: Blocks) -> Any:
        """The summary in a row of each block. Leading axes, one for each key, are kept."""
        by_dtype = dict(zip(dict.fromkeys(self.dtypes), blocks, strict=True))
        taken = dict.fromkeys(self.dtypes, 0)
        leaves = []
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            block, start = by_dtype[dtype], taken[dtype]
            taken[dtype] += math.prod(shape)
            leaves.append(block[..., start : taken[dtype]].reshape(block.shape[:-1] + shape))
        return jax.tree.unflatten(self.structure, leaves)
