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
from streambayes.engine.spec import ModelSpec
from streambayes.engine.time.spec import Span
from streambayes.engine.tracing import cached_jit
from streambayes.errors import LimitError, UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, from_texts
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.threads import in_order
from streambayes.models.core.model import Model
from streambayes.spelling import opt

Describe = Callable[[Any, Floats, Floats], Columns]
"""Turns a batch of predictives, with their means and sds, into columns."""

_PATH_LENGTHS = np.array([16, 64, 256, 1024, 4096, limits.FORECAST_STEPS])
BLOCK_STEPS = 4096
"""About how many steps, over all its keys, a block has."""
_TABLE_ROWS = 2**18
_STEP_SEARCHES = 6
_NO_SPACING = "their events are too few to show how long a step is"
_TOO_MANY_STEPS = f"more than {limits.FORECAST_STEPS:,} of their steps lie within the horizon"
_UNDETERMINED = "their events do not yet determine the value at that time"
"""Like a model's `failures`, each of these completes "3 keys have no forecast: …"."""


@dataclass(frozen=True)
class Horizon:
    """How far forecasts go: a `span` after the clock, or `steps` after a key's latest event."""

    span: float = np.nan
    steps: int = 0

    @classmethod
    def parse(
        cls, spec: ModelSpec, dated: bool | None, ahead: Span | None, steps: int | None = None
    ) -> Self:
        """Check that an engine forecasts, and how far. By default it is as far as `--forecast`.

        `dated` says whether its times are timestamps, and is None while that is not known.
        """
        if not spec.prior.can("time_after"):
            raise UsageError(
                f"{spec.prior.name} does not forecast. Use {opt.model('autoregression')}, level or "
                "trend."
            )
        if spec.time.windows:
            raise UsageError(
                f"A forecast needs a key's events in one state. Leave out {opt.window}."
            )
        if steps is not None:
            if ahead is not None:
                raise UsageError("Give a duration ahead or a number of steps, not both.")
            if not isinstance(steps, Integral) or not 1 <= steps <= limits.FORECAST_STEPS:
                most = limits.FORECAST_STEPS
                raise UsageError(f"steps is {steps!r}, but must be a whole number, 1 to {most:,}.")
            return cls(steps=int(steps))
        if ahead is None:
            if not (span := spec.time["forecast"]):
                raise UsageError(
                    f"Say how far ahead to forecast, since the model has no {opt.forecast}."
                )
            return cls(span)
        duration = parse_duration(opt.ahead, ahead)
        if not duration.value:
            raise UsageError("ahead is 0, but it must be longer than that.")
        dated = dated if spec.time.column else False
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
    reasons: pa.Array
    """Why a step has no interval, and null where it has one."""


@dataclass(frozen=True)
class ForecastPlan:
    """The steps to forecast for each key of some rows. Making it fits no key, so it is cheap."""

    view: EngineView
    rows: ResultRows
    firsts: Positions
    counts: Positions
    """How many steps each key has. It is 0 for a key that would have too many."""
    strides: Positions
    """How far apart those steps are."""

    @classmethod
    def of(
        cls, view: EngineView, rows: ResultRows, horizon: Horizon, most_steps: int | None = None
    ) -> Self:
        """Plan every step within the horizon or, with `most_steps`, an even sample of them."""
        firsts, counts = np.ones(size := len(rows.slots), np.int64), np.full(size, horizon.steps)
        if not horizon.steps:
            builder, given = view.builder.prepare(rows)
            find = partial(_find_steps, builder, np.float64(horizon.span))
            with engine_context():
                firsts, counts = concat_trees(map_blocks(find, rows.summaries, rows.slots, given))
        strides = -(-counts // (most_steps or counts))
        # A sample ends at the last step.
        firsts, counts = firsts + (counts - 1) % strides, -(-counts // strides)
        return cls(view, rows, firsts, np.where(counts > limits.FORECAST_STEPS, 0, counts), strides)

    @property
    def sizes(self) -> Positions:
        """The rows of each key. One with too many steps has one row, which says so."""
        return np.maximum(self.counts, 1)

    def tables(self, options: SnapshotOptions, size: int = _TABLE_ROWS) -> Iterator[pa.Table]:
        """Yield at least one table, each with about `size` rows and with all steps of its keys."""
        if (total := self.sizes.sum()) > limits.SNAPSHOT_ROWS:
            raise LimitError(
                f"The forecasts of {len(self.counts):,} keys would have {total:,} rows, and the "
                f"limit is {limits.SNAPSHOT_ROWS:,}. Ask for fewer keys, or look less far ahead."
            )
        parts = (np.cumsum(self.sizes) - 1) // size
        for keys in np.split(np.arange(len(parts)), np.flatnonzero(np.diff(parts)) + 1):
            steps = self.firsts[keys], self.counts[keys], self.strides[keys]
            yield ForecastPlan(self.view, self.rows.take(keys), *steps)._to_table(options)

    def compute(self, describe: Describe) -> Paths:
        """Forecast the keys, a block at a time on all cores. Each key is fitted once."""
        rows, sizes = self.rows, self.sizes
        builder, given = self.view.builder.prepare(rows)
        owners, starts = np.arange(len(sizes)).repeat(sizes), np.cumsum(sizes) - sizes
        offsets = np.arange(len(owners)) - starts[owners]
        steps: Any = self.firsts[owners] + offsets * self.strides[owners]

        def forecast_block(block: tuple[Positions, int, int]) -> tuple[Positions, Columns]:
            keys, size, length = block
            # The padding repeats the last step, so that a model which simulates goes no further.
            places = starts[keys, None] + np.minimum(np.arange(length), sizes[keys, None] - 1)
            is_wanted = np.arange(length) < sizes[keys, None]
            arguments = [steps[places], *(each[keys] for each in given)]
            with engine_context():
                predict = partial(_predict_paths, builder)
                (found,) = map_blocks(predict, rows.summaries, rows.slots[keys], arguments, size)
                times, *described = jax.tree.map(lambda leaf: leaf[is_wanted], found)
                return places[is_wanted], {"time": times} | describe(*described)

        columns: Columns = {}
        for places, found in in_order(forecast_block, list(_split_keys(rows, sizes))):
            for name, values in found.items():
                columns.setdefault(name, np.empty(len(steps)))[places] = values
        times = columns.pop("time")
        for values in columns.values():
            values[starts[self.counts == 0]] = np.nan
        is_null = ~np.isfinite(columns["upper"] - columns["lower"])
        return Paths(owners, steps, times, columns, self._explain(owners, times, is_null))

    def _to_table(self, options: SnapshotOptions) -> pa.Table:
        paths, view = self.compute(options.columns), self.view
        names, owners = avoid_clashes(view.spec.by, ["time", "step", "reason"]), paths.owners
        keys = (narrow_offsets(key.take(from_numpy(owners))) for key in self.rows.columns.values())
        arrays = dict(zip(names, keys, strict=True))
        arrays |= {"time": view.clock.column(paths.times), "step": from_numpy(paths.steps)}
        arrays |= with_nulls(paths.columns) | {"reason": paths.reasons}
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))

    def _explain(self, owners: Positions, times: Floats, is_null: Mask) -> pa.Array:
        """Return the reason for each null. The model's own is asked for only where it is needed."""
        builder = self.view.builder
        reasons = [*builder.prior.failures, _NO_SPACING, _TOO_MANY_STEPS, _UNDETERMINED]
        codes = np.where(np.isnan(times), reasons.index(_NO_SPACING), reasons.index(_UNDETERMINED))
        if builder.prior.failures and is_null.any():
            failed, places = np.unique(owners[is_null], return_inverse=True)
            with engine_context():
                blocks = posteriors(self.rows.take(failed), builder)
                own = np.concatenate([by_key["failure"] for by_key, _ in blocks])[places]
            codes[is_null] = np.where(own >= 0, own, codes[is_null])
        codes[self.counts[owners] == 0] = reasons.index(_TOO_MANY_STEPS)
        return from_texts(reasons).take(from_numpy(codes, is_null))


def path_lengths(steps: Positions) -> Positions:
    """Return the lengths to which these numbers of steps are padded. Each length compiles."""
    return _PATH_LENGTHS[np.searchsorted(_PATH_LENGTHS, steps)]


def split_path(state: Model, *given: Array) -> Any:
    """Return a `predictive_path` in which every parameter has an entry for each step."""
    path = state.predictive_path(*given)
    return jax.vmap(path.entry)(jnp.arange(len(given[-1])))  # type: ignore[arg-type]


def _split_keys(rows: ResultRows, counts: Positions) -> Iterator[tuple[Positions, int, int]]:
    """Yield at least one block: its keys, and the keys and steps that it is padded to."""
    lengths = path_lengths(counts)
    for length in np.unique(lengths) if len(counts) else _PATH_LENGTHS[:1]:
        keys = np.flatnonzero(lengths == length)
        most = min(block_size(rows.summaries, len(keys)), max(BLOCK_STEPS // length, 1))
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
        path = split_path(state, *others, times)
        return times, path, path.mean(), path.sd()

    return jax.vmap(one)(summaries, steps, *given)
