"""From summaries to a table of posteriors, a row for each key and parameter."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np
import pyarrow as pa
from jax import Array
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.probes import Ids
from streambayes.engine.table import Table
from streambayes.errors import LimitError, UsageError, unknown_name
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.models.model import Model

Interval = Literal["central", "hpd"]
Columns = dict[str, NDArray[np.float64]]

OWN_COLUMNS = ("parameter", "n", "mean", "sd", "lower", "upper", "log_evidence", "p_above")
"""No key column takes one of these names, or one of `_ADDED_COLUMNS`."""
_ADDED_COLUMNS = ("snapshot", "window_start", "window_end")

_BLOCK_BYTES = 2**17


@dataclass(frozen=True)
class Report:
    """What a snapshot says about each posterior."""

    level: float = 0.95
    interval: Interval = "central"
    above: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise UsageError(f"level is {self.level:g}, but it is a probability such as 0.95.")
        if self.interval not in ("central", "hpd"):
            raise unknown_name("interval", self.interval, ["central", "hpd"])
        if self.above is not None and not np.isfinite(self.above):
            raise UsageError(f"above is {self.above}, but it must be a finite number.")


@dataclass(frozen=True)
class Relabelling:
    """The arguments of `Model.with_labels`."""

    labels: tuple[str, ...]
    positions: NDArray[np.int64]

    def apply(self, state: Model) -> Model:
        return state.with_labels(self.labels, jax.numpy.asarray(self.positions))


def snapshot(
    keys: dict[str, pa.Array],
    table: Table,
    slots: Ids,
    report: Report,
    relabelling: Relabelling | None,
) -> pa.Table:
    remaining = _blocks(table, slots, report, relabelling)
    names, first = next(remaining)
    if len(slots) * len(names) > limits.SNAPSHOT_ROWS:
        raise LimitError(
            f"{len(slots):,} keys with {len(names):,} parameters each are more than the "
            f"{limits.SNAPSHOT_ROWS:,} rows that a snapshot may have."
        )
    blocks = [first, *(block for _, block in remaining)]
    columns = {name: np.concatenate([block[name] for block in blocks]).ravel() for name in first}
    of_key = from_numpy(np.repeat(np.arange(len(slots)), len(names)))
    of_parameter = from_numpy(np.tile(np.arange(len(names)), len(slots)))
    arrays = {name: narrowed(array.take(of_key)) for name, array in keys.items()}
    arrays["parameter"] = from_texts(names).take(of_parameter)
    arrays["n"] = from_numpy(columns.pop("n").round().astype(np.int64))
    arrays |= {name: from_numpy(values, np.isfinite(values)) for name, values in columns.items()}
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def unclashed(names: Sequence[str]) -> list[str]:
    """Key names, with `_key` added to any that a snapshot uses itself.

    >>> unclashed(["carrier", "Mean", "n", "n_key"])
    ['carrier', 'Mean_key', 'n_key_key', 'n_key']
    """
    own = OWN_COLUMNS + _ADDED_COLUMNS
    taken = {*own, *(name.casefold() for name in names)}
    result = []
    for name in names:
        if name.casefold() in own:
            while name.casefold() in taken:
                name += "_key"
            taken.add(name.casefold())
        result.append(name)
    return result


def _blocks(
    table: Table, slots: Ids, report: Report, relabelling: Relabelling | None
) -> Iterator[tuple[list[str], Columns]]:
    """Parameter names, and each column as keys × parameters. Blocks have one size: one compile."""
    size = max(1, _BLOCK_BYTES // table.layout.row_bytes)
    labels, positions = (relabelling.labels, relabelling.positions) if relabelling else (None, None)
    for start in range(0, max(1, len(slots)), size):
        block = slots[start : start + size]
        summaries = table.summaries(np.pad(block, (0, size - len(block))))
        described = _describe(table.prior, summaries, labels, positions)
        yield _columns(*jax.tree.map(_first(len(block)), described), report)


def _first(count: int) -> Any:
    return lambda leaf: np.asarray(leaf)[:count]


def _columns(
    count: NDArray[Any], evidence: NDArray[Any], marginals: dict[Any, Any], report: Report
) -> tuple[list[str], Columns]:
    names: list[str] = []
    parts: list[Columns] = []
    for name, (posterior, mean, sd) in marginals.items():
        entries = (name,) if isinstance(name, str) else name
        names += entries
        bounds = posterior.hpd if report.interval == "hpd" else posterior.interval
        lower, upper = bounds(report.level)
        part = {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
        if report.above is not None:
            part["p_above"] = posterior.sf(report.above)
        parts.append({c: np.reshape(v, (len(count), len(entries))) for c, v in part.items()})
    columns = {c: np.concatenate([part[c] for part in parts], axis=1) for c in parts[0]}
    for column, values in (("n", count), ("log_evidence", evidence)):
        columns[column] = np.repeat(values[:, None], len(names), axis=1)
    return names, {column: columns[column] for column in OWN_COLUMNS if column in columns}


def _describe_one(
    prior: Model, summary: Any, labels: tuple[str, ...] | None, positions: Array | None
) -> Any:
    state = prior.replace(summary=summary)
    if labels is not None and positions is not None:
        state = state.with_labels(labels, positions)
    marginals = OrderedDict((n, (m, m.mean(), m.sd())) for n, m in state.marginals().items())
    # A prior that has seen events is a starting point: they are not this key's events.
    earlier = jax.numpy.where(prior.summary.count > 0, prior.log_evidence(), 0)
    return summary.count - prior.summary.count, state.log_evidence() - earlier, marginals


def _describe_each(
    prior: Model, summaries: Any, labels: tuple[str, ...] | None, positions: Array | None
) -> Any:
    return jax.vmap(lambda summary: _describe_one(prior, summary, labels, positions))(summaries)


_describe = jax.jit(_describe_each, static_argnames="labels")


def narrowed(array: pa.Array) -> pa.Array | pa.ChunkedArray:
    """Text with 32-bit offsets, which every reader takes, in as many chunks as that needs."""
    narrow = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(array.type)
    if narrow is None:
        return array
    if array.nbytes < 2**31:
        return pa.concat_arrays([array]).cast(narrow)
    halves = [narrowed(array[: len(array) // 2]), narrowed(array[len(array) // 2 :])]
    return pa.chunked_array([c for half in halves for c in getattr(half, "chunks", [half])])
