"""Builds the table of posteriors, which has a row for each key and parameter."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.context import engine_context
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.results.blocks import (
    Columns,
    SnapshotOptions,
    StateBuilder,
    block_size,
    concat_trees,
    map_blocks,
    with_nulls,
)
from streambayes.engine.results.columns import OWN_COLUMNS
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.unique import unique_states
from streambayes.engine.tracing import cached_jit
from streambayes.errors import LimitError
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.threads import in_order
from streambayes.progress import ProgressBar

_PIECE_KEYS, _COSTLY_PIECE_KEYS = 2**16, 2**6
_PIECE_BYTES = 2**23


def build_snapshot(
    rows: ResultRows, builder: StateBuilder, options: SnapshotOptions, bar: ProgressBar
) -> pa.Table:
    """Return the posteriors of the rows. Where most states are equal, each is worked out once."""
    priors = None if builder.pool is None else builder.pool.priors(rows).places
    if (alike := unique_states(rows, priors)) is None:
        names, cells = _compute_cells(rows, builder, options, len(rows.slots), bar)
    else:
        examples, kinds = alike
        names, cells = _compute_cells(rows.take(examples), builder, options, len(rows.slots), bar)
        spread = in_order(lambda values: values.take(kinds, axis=0), list(cells.values()))
        cells = dict(zip(cells, spread, strict=True))
    return _to_table(rows, names, cells, builder.prior.failures)


def _compute_cells(
    rows: ResultRows, builder: StateBuilder, options: SnapshotOptions, total: int, bar: ProgressBar
) -> tuple[list[str], Columns]:
    """Return the parameters' names, and each column as keys × parameters.

    The rows stand for `total` keys. Pieces are described on all cores, and written straight into
    the columns.
    """
    count, size = len(rows.slots), block_size(rows.summaries, total)
    builder, given = builder.prepare(rows)

    def blocks(start: int, stop: int) -> Iterator[Any]:
        slots, *rest = (each[start:stop] for each in (rows.slots, *given))
        for block in map_blocks(partial(_describe, builder), rows.summaries, slots, rest, size):
            done = len(block[0]["n"])
            bar.advance(done, (bar.count + done) / max(count, 1))
            yield block

    first = next(blocks(0, size))
    names = [entry for name in first[1] for entry in _entries(name)]
    if total * len(names) > limits.SNAPSHOT_ROWS:
        raise LimitError(
            f"{total:,} keys with {len(names):,} parameters each are more than the "
            f"{limits.SNAPSHOT_ROWS:,} rows that a snapshot may have."
        )
    columns: Columns = {}
    allotting = threading.Lock()

    def fill(keys: range) -> None:
        with engine_context():
            done = [] if keys.start else [first]
            start = keys.start + size * len(done)
            done += blocks(start, keys.stop) if start < keys.stop else ()
            by_key, marginals = concat_trees(done)
            for name, places, values in _iter_cells(by_key, marginals, options):
                with allotting:
                    if name not in columns:
                        columns[name] = np.empty((count, len(names)), values.dtype)
                columns[name][keys.start : keys.stop, places] = values

    key_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(first)) // max(min(size, count), 1)
    most = _COSTLY_PIECE_KEYS if builder.prior.is_costly else _PIECE_KEYS
    list(in_order(fill, _split_blocks(count, size, min(most, _PIECE_BYTES // max(key_bytes, 1)))))
    return names, columns


def posteriors(rows: ResultRows, builder: StateBuilder) -> Iterator[Any]:
    """Yield for each block of keys their own numbers, and each marginal with its mean and sd."""
    builder, given = builder.prepare(rows)
    return map_blocks(partial(_describe, builder), rows.summaries, rows.slots, given)


def _split_blocks(count: int, size: int, most: int) -> list[range]:
    """Return even runs of whole blocks, at least one. They do not depend on the number of cores."""
    blocks = max(-(-count // size), 1)
    pieces = -(-blocks // max(most // size, 1))
    edges = [min(blocks * piece // pieces * size, count) for piece in range(pieces + 1)]
    return [range(*ends) for ends in pairwise(edges)]


def _entries(name: str | tuple[str, ...]) -> tuple[str, ...]:
    return (name,) if isinstance(name, str) else name


def _iter_cells(
    by_key: Columns, marginals: dict[Any, Any], options: SnapshotOptions
) -> Iterator[tuple[str, slice, NDArray[Any]]]:
    """Yield a column's name, some of the parameters, and their numbers as keys × parameters."""
    stop = 0
    for name, described in marginals.items():
        places = slice(stop, stop := stop + len(_entries(name)))
        for column, values in options.columns(*described).items():
            yield column, places, np.reshape(values, (len(by_key["n"]), stop - places.start))
    for column, values in (by_key | {"n": by_key["n"].round().astype(np.int64)}).items():
        yield column, slice(None), values[:, None]


def _to_table(
    rows: ResultRows, names: list[str], cells: Columns, failures: Sequence[str]
) -> pa.Table:
    count, keys = len(rows.slots), rows.columns
    if len(names) != 1:
        of_key = from_numpy(np.arange(count, dtype=np.int32).repeat(len(names)))
        keys = {name: array.take(of_key) for name, array in keys.items()}
    arrays = {name: narrow_offsets(array) for name, array in keys.items()}
    columns = {name: values.ravel() for name, values in cells.items()}
    failure = columns.pop("failure")
    arrays |= {"parameter": _repeat_names(names, count), "n": from_numpy(columns.pop("n"))}
    last = {name: columns.pop(name) for name in OWN_COLUMNS[2:] if name in columns}
    arrays |= with_nulls(columns | last)
    if failures:
        # A key may lack only some of its parameters, such as a forecast.
        parts = [last[name] for name in ("mean", "sd", "lower", "upper") if name in last]
        is_null = ~np.all(list(map(np.isfinite, parts)), axis=0)
        arrays["reason"] = from_texts(failures).take(from_numpy(failure, is_null & (failure >= 0)))
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _repeat_names(names: list[str], count: int) -> pa.ChunkedArray:
    """Return the names over and over, as chunks that share their memory."""
    most = max(2 * _PIECE_KEYS // max(len(names), 1), 1)
    chunk = from_texts(names).take(from_numpy(np.tile(np.arange(len(names)), min(count, most))))
    starts = range(0, max(count, 1), most)
    return pa.chunked_array([chunk[: (count - start) * len(names)] for start in starts])


@cached_jit
def _describe(builder: StateBuilder, summaries: Any, *given: Any) -> Any:
    # A prior that has seen events is a starting point: they are not this key's events.
    earlier = builder.prior.summary.count

    def one(summary: Any, *given: Any) -> Any:
        state = builder.state(summary, *given)
        marginals, evidence, failure = state.report()
        by_key = {
            **state.measures(),
            "n": summary.count - earlier,
            "log_evidence": evidence - builder.earlier_evidence,
            "failure": jnp.asarray(failure),
        }
        return by_key, OrderedDict((name, (m, m.mean(), m.sd())) for name, m in marginals.items())

    return jax.vmap(one)(summaries, *given)
