"""Builds the table of forecasts, which has a row for each key and step ahead."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax import Array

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
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.snapshot import posteriors
from streambayes.engine.results.view import EngineView
from streambayes.engine.time.spec import Span
from streambayes.engine.tracing import cached_jit
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, from_texts
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.threads import in_order
from streambayes.models.core.model import Model

Describe = Callable[[Any, Floats, Floats], Columns]
"""Turns a batch of predictives, with their means and sds, into columns."""

_PATH_LENGTHS = np.array([16, 64, 256, 1024, 4096, limits.FORECAST_STEPS])
"""A key's steps are padded to one of these, since each length compiles."""
_BLOCK_STEPS = 4096
"""About how many steps, over all its keys, a block has."""
_STEP_SEARCHES = 6
_NO_SPACING = "their events are too few to show how long a step is"
_TOO_MANY_STEPS = f"more than {limits.FORECAST_STEPS:,} of their steps lie within the horizon"
_UNDETERMINED = "their events do not yet determine the value at that time"


@dataclass(frozen=True)
class Horizon:
    """How far forecasts go: a `span` after the clock, or `steps` after a key's latest event."""

    span: float = np.nan
    steps: int = 0

    @classmethod
    def parse(cls, view: EngineView, ahead: Span | None, steps: int | None = None) -> Self:
        """Check that an engine forecasts, and how far. By default it is as far as `--forecast`."""
        require_forecasts(view.spec.prior, has_windows=bool(view.spec.time.windows))
        if steps is not None:
            if ahead is not None:
                raise UsageError("Give a duration ahead or a number of steps, not both.")
            if not isinstance(steps, Integral) or not 1 <= steps <= limits.FORECAST_STEPS:
                most = limits.FORECAST_STEPS
                raise UsageError(f"steps is {steps!r}, but must be a whole number, 1 to {most:,}.")
            return cls(steps=int(steps))
        if ahead is None:
            if not (span := view.spec.time["forecast"]):
                raise UsageError("Say how far to forecast: a duration ahead, or a number of steps.")
            return cls(span)
        duration = parse_duration("ahead", ahead)
        if not duration.value:
            raise UsageError("ahead is 0, but it must be longer than that.")
        dated = view.clock.dated if view.spec.time.column else False
        if dated is not None and duration.has_unit != dated:
            right = "timestamps, so it needs a unit, as in 48h" if dated else "plain numbers"
            raise UsageError(f"ahead is {ahead!r}, but the events' times are {right}.")
        return cls(duration.value)


class Paths(NamedTuple):
    """The forecasts of some keys, one key after another. Each array has an entry for each step."""

    owners: Positions
    """The position of the step's key."""
    steps: Positions
    times: Floats
    columns: Columns
    """NaN stands for null."""
    is_too_long: Mask
    """Whether the key has too many steps. It then has only its first, with no forecast."""


def require_forecasts(prior: Model, *, has_windows: bool) -> None:
    if not prior.can("time_after"):
        raise UsageError(
            f"{prior.name} does not forecast. Use --model autoregression, level or trend."
        )
    if has_windows:
        raise UsageError("A forecast needs all of a key's events in one state. Leave out --window.")


def build_forecasts(
    view: EngineView,
    rows: ResultRows,
    horizon: Horizon,
    options: SnapshotOptions,
    most_rows: int = limits.SNAPSHOT_ROWS,
) -> pa.Table:
    """Return the forecast of each step within the horizon, for each of the rows' keys."""
    paths = compute_paths(rows, view.builder, horizon, options.columns, most_rows)
    owners = from_numpy(paths.owners)
    keys = (narrow_offsets(column.take(owners)) for column in rows.columns.values())
    arrays = dict(zip(avoid_clashes(view.spec.by, ["time", "step", "reason"]), keys, strict=True))
    arrays |= {"time": view.clock.column(paths.times), "step": from_numpy(paths.steps)}
    arrays |= with_nulls(paths.columns)
    arrays["reason"] = explain_nulls(rows, view.builder, paths)
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def compute_paths(
    rows: ResultRows,
    builder: StateBuilder,
    horizon: Horizon,
    describe: Describe,
    most_rows: int = limits.SNAPSHOT_ROWS,
) -> Paths:
    """Forecast the rows' keys, a block at a time on all cores. Each key is fitted once."""
    builder, given = builder.prepare(rows)
    firsts, counts = _plan_steps(rows, builder, given, horizon)
    is_too_long = counts > limits.FORECAST_STEPS
    counts = np.where(is_too_long, 1, counts)
    if (total := counts.sum()) > most_rows:
        raise LimitError(
            f"The forecasts of {len(counts):,} keys would have {total:,} rows, which is more than "
            f"the limit of {most_rows:,}. Ask for fewer keys, or less far ahead."
        )
    starts = np.cumsum(counts) - counts

    def forecast_block(block: tuple[Positions, int, int]) -> tuple[Positions, Columns]:
        keys, size, length = block
        # The padding repeats the last step, so that a model which simulates goes no further.
        offsets = np.minimum(np.arange(length), counts[keys, None] - 1)
        arguments = [firsts[keys, None] + offsets, *(each[keys] for each in given)]
        with engine_context():
            predict = partial(_predict_paths, builder)
            (found,) = map_blocks(predict, rows.summaries, rows.slots[keys], arguments, size)
            is_wanted = np.arange(length) < counts[keys, None]
            times, *described = jax.tree.map(lambda leaf: leaf[is_wanted], found)
            return (starts[keys, None] + offsets)[is_wanted], {"time": times} | describe(*described)

    columns: Columns = {}
    for places, found in in_order(forecast_block, list(_split_keys(rows, counts))):
        for name, values in found.items():
            columns.setdefault(name, np.empty(total))[places] = values
    owners, times = np.arange(len(counts)).repeat(counts), columns.pop("time")
    for values in columns.values():
        values[starts[is_too_long]] = np.nan
    steps = np.arange(total) + (firsts - starts)[owners]
    return Paths(owners, steps, times, columns, is_too_long[owners])


def explain_nulls(rows: ResultRows, builder: StateBuilder, paths: Paths) -> pa.Array:
    """Return the reason for each step that has no interval, and null for the others."""
    reasons = [*builder.prior.failures, _NO_SPACING, _TOO_MANY_STEPS, _UNDETERMINED]
    is_null = ~np.isfinite(paths.columns["upper"] - paths.columns["lower"])
    codes = np.where(np.isnan(paths.times), reasons.index(_NO_SPACING), len(reasons) - 1)
    if builder.prior.failures and is_null.any():
        failed, places = np.unique(paths.owners[is_null], return_inverse=True)
        with engine_context():
            reports = concat_trees(by_key for by_key, _ in posteriors(rows.take(failed), builder))
        own = reports["failure"][places]
        codes[is_null] = np.where(own >= 0, own, codes[is_null])
    codes[paths.is_too_long] = reasons.index(_TOO_MANY_STEPS)
    return from_texts(reasons).take(from_numpy(codes, is_null))


def _plan_steps(
    rows: ResultRows, builder: StateBuilder, given: list[Any], horizon: Horizon
) -> tuple[Positions, Positions]:
    """Return each key's first step, and its number of steps."""
    if horizon.steps:
        return np.ones(len(rows.slots), np.int64), np.full(len(rows.slots), horizon.steps)
    find = partial(_find_steps, builder, np.float64(horizon.span))
    with engine_context():
        firsts, counts = concat_trees(map_blocks(find, rows.summaries, rows.slots, given))
    return firsts, counts


def _split_keys(rows: ResultRows, counts: Positions) -> Iterator[tuple[Positions, int, int]]:
    """Yield at least one block: its keys, and the keys and steps that it is padded to."""
    lengths = _PATH_LENGTHS[np.searchsorted(_PATH_LENGTHS, counts)]
    for length in np.unique(lengths) if len(counts) else _PATH_LENGTHS[:1]:
        keys = np.flatnonzero(lengths == length)
        most = min(block_size(rows.summaries, len(keys)), max(_BLOCK_STEPS // length, 1))
        size = 1 if len(keys) == 1 else most
        for start in range(0, max(len(keys), 1), size):
            yield keys[start : start + size], size, length


@cached_jit
def _find_steps(builder: StateBuilder, span: Array, summaries: Any, *given: Array) -> Any:
    """Return each key's first step after the clock, and how many steps from there fill the span."""

    def one(summary: Any, now: Array, *pooled_prior: Array) -> tuple[Array, Array]:
        state = builder.state(summary, now, *pooled_prior)
        current = _nearest_step(state, now)
        # A time that misses a step only by rounding is in that step.
        is_early = state.time_after(current) - now > 4 * jnp.spacing(abs(now))
        current = jnp.maximum(current - is_early, 0)
        last = _nearest_step(state, state.time_after(current) + span)
        return current + 1, jnp.maximum(last - current, 1)

    return jax.vmap(one)(summaries, *given)


def _nearest_step(state: Model, time: Array) -> Array:
    """Return the step that is nearest to a time, or 0 if the spacing is unknown.

    Months, and days in local time, differ in length. So an estimate from the mean length of a step
    is corrected a few times.
    """
    spacing = (state.time_after(jnp.asarray(12)) - state.time_after(jnp.asarray(0))) / 12

    def correct(_: int, step: Array) -> Array:
        better = step + jnp.round((time - state.time_after(step)) / spacing)
        return jnp.clip(jnp.nan_to_num(better), 0, 2**52).astype(step.dtype)

    return jnp.asarray(jax.lax.fori_loop(0, _STEP_SEARCHES, correct, jnp.zeros((), np.int64)))


@cached_jit
def _predict_paths(builder: StateBuilder, summaries: Any, steps: Array, *given: Array) -> Any:
    """Return the times, predictives, means and sds of each key's steps."""

    def one(summary: Any, steps: Array, *given: Array) -> Any:
        state = builder.state(summary, *given)
        times = state.time_after(steps)
        # Nothing is known of a future event but its time.
        others = (
            jnp.full((len(steps), *part.shape), np.nan if part.default is None else part.default)
            for part in state.inputs[1:-1]
        )
        path = state.predictive_path(*others, times)
        # Taken apart, so that every parameter has an entry for each step.
        path = jax.vmap(path.entry)(jnp.arange(len(steps)))  # type: ignore[arg-type]
        return times, path, path.mean(), path.sd()

    return jax.vmap(one)(summaries, steps, *given)
