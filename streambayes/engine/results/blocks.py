"""Turns summaries into states, and distributions into columns, a block of keys at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.distributions.arrays import Numbers
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.state.summaries import Summaries
from streambayes.errors import UsageError, unknown_name
from streambayes.io.arrays import from_numpy
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.model import Model
from streambayes.pytree import Pytree, static

Interval = Literal["central", "hpd"]
Columns = dict[str, NDArray[Any]]

_BLOCK_BYTES = 2**17


@dataclass(frozen=True)
class SnapshotOptions:
    """What a result says about each distribution."""

    level: float = 0.95
    interval: Interval = "central"
    above: float | None = None
    has_bounds: bool = True
    """Whether to work out the interval, which is most of the cost."""

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise UsageError(f"level is {self.level:g}, but it is a probability such as 0.95.")
        if self.interval not in ("central", "hpd"):
            raise unknown_name("interval", self.interval, ["central", "hpd"])
        if self.above is not None and not np.isfinite(self.above):
            raise UsageError(f"above is {self.above}, but it must be a finite number.")

    def columns(self, distribution: Any, mean: Numbers, sd: Numbers) -> Columns:
        """Return the columns. The mean and sd come from compiled code, the rest from the host."""
        columns = {"mean": mean, "sd": sd}
        if self.has_bounds:
            bounds = distribution.hpd if self.interval == "hpd" else distribution.interval
            columns["lower"], columns["upper"] = bounds(self.level)
        if self.above is not None:
            columns["p_above"] = distribution.sf(self.above)
        return columns


class StateBuilder(Pytree):
    """Makes a key's state from its summary, putting in order any labels that the data gave."""

    prior: Model
    earlier_evidence: Numbers
    """The log evidence of any events that the prior has seen itself."""
    positions: Numbers = None
    labels: tuple[str, ...] | None = static(default=None)
    pool: Any = None
    """The `Pool`, in an engine that pools. Compiled code is given its priors instead."""
    exposure: Exposure | None = None
    """That of the whole stream, for a model that has `with_exposure`."""

    def prepare(self, rows: ResultRows) -> tuple[Self, list[Any]]:
        """Return a builder for compiled code, and what its `state` takes after the summaries."""
        priors = [] if self.pool is None else [self.pool.priors(rows)]
        times = rows.times if rows.edges is None else np.column_stack([rows.times, rows.edges])
        return self.replace(pool=None), [times, *priors]

    def state(self, summary: Any, time: Numbers, pooled_prior: Numbers = None) -> Model:
        """Return a state at `time`, which may be followed by the two edges of a window."""
        state, exposure = self.prior.replace(summary=summary), self.exposure
        if exposure is not None:
            if jnp.ndim(time):
                time, start, stop = time
                # A window from before the stream's start holds strays, and counts in full.
                start = jnp.where(exposure.start < stop, jnp.maximum(exposure.start, start), start)
                exposure = exposure.replace(start=start, stop=stop)
            state = state.with_exposure(exposure)
        state = state.at(time)
        if pooled_prior is not None:
            from streambayes.models.pooling.pooled import pool_state

            return pool_state(state, pooled_prior)
        return state if self.labels is None else state.with_labels(self.labels, self.positions)


def block_size(summaries: Summaries, count: int) -> int:
    """Return the keys to take at a time. Sizes are few, since each compiles."""
    most = max(1, _BLOCK_BYTES // summaries.layout.row_bytes)
    most = min(most, 16) if summaries.prior.is_costly else most
    return min(most, next((size for size in (16, 256) if count <= size), most))


def map_blocks(
    describe: Callable[..., Any],
    summaries: Summaries,
    slots: Ids,
    given: Sequence[Numbers] = (),
    size: int | None = None,
) -> Iterator[Any]:
    """Yield `describe(summaries, *given)` for each block of slots, and for at least one."""
    size = size or block_size(summaries, len(slots))
    for start in range(0, max(1, len(slots)), size):
        count = min(size, len(slots) - start)
        block, *rest = (_pad(array[start : start + size], size) for array in (slots, *given))
        yield _take_first(count, describe(summaries.unpack(block), *rest))


def concat_trees(blocks: Iterable[Any]) -> Any:
    """Join pytrees along the first axis of each leaf."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *blocks)


def concat_blocks(blocks: Sequence[Columns]) -> Columns:
    """Join columns, and flatten each. Unlike `concat_trees`, it keeps their order."""
    return {name: np.concatenate([block[name] for block in blocks]).ravel() for name in blocks[0]}


def with_nulls(columns: Mapping[str, NDArray[Any]]) -> dict[str, pa.Array]:
    """Convert columns to Arrow, with null for each number that is not finite."""
    return {name: from_numpy(values, np.isfinite(values)) for name, values in columns.items()}


def _pad(array: NDArray[Any], size: int) -> NDArray[Any]:
    return array if len(array) == size else np.resize(array, (size, *array.shape[1:]))


def _take_first(count: int, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], tree)
