"""`scan_streams`, which divides the streams among devices and chooses the loop for each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.sharding import Mesh, PartitionSpec

from streambayes.distributions.arrays import is_traced
from streambayes.errors import UsageError
from streambayes.models.core.model import Model
from streambayes.models.core.update import require_state
from streambayes.models.dense.columns import (
    is_default,
    require_streams,
    require_valid_stream,
    to_dense_columns,
)
from streambayes.models.dense.compiled import compile_scan
from streambayes.models.dense.vmapped import Record, ScanResult, is_shared, scan_fused, scan_vmapped
from streambayes.precision import float64_mode
from streambayes.pytree import index_tree, mask_tree

State = TypeVar("State", bound=Model)
Devices = Sequence[Any] | None

_STREAMS = "streams"


@overload
def scan_streams(
    state: State, data: Any, *, record: None = None, devices: Devices = None, **inputs: Any
) -> State: ...
@overload
def scan_streams(
    state: State,
    data: Any,
    *,
    record: Callable[[State], Any],
    devices: Devices = None,
    **inputs: Any,
) -> tuple[State, Any]: ...
@float64_mode
def scan_streams(
    state: Model, data: Any, *, record: Record | None = None, devices: Devices = None, **inputs: Any
) -> Any:
    """Update a state for each of many streams, from data whose axes are time and streams.

    Each stream fares as under `update`: NaN is missing, and an invalid event raises `DataError` or,
    under a trace, turns that stream's summary to NaN.

    Args:
        state: One state for all streams, or an earlier result.
        data: An array or a frame of values, or a tuple or mapping of the model's inputs.
        record: A function of one stream's state, to be called after each step.
        devices: The devices among which the streams are divided. By default, all that JAX has.
        **inputs: Inputs other than the value, by name. One may lack the axis of streams, or both
            axes, or have either with length 1.

    Returns:
        A state whose every leaf has a leading axis over streams, for `jax.vmap`. With `record`, a
        pair of that state and what `record` gave, by time and stream.

    Example:
        >>> import streambayes as sb
        >>> states = sb.scan_streams(sb.BetaBernoulli(), [[1, 0], [1, np.nan], [1, 0]])
        >>> print(jax.vmap(lambda state: state.posterior().mean())(states))
        [0.8  0.25]
    """
    require_state(state)
    columns = to_dense_columns(state, data, inputs)
    require_streams(state, streams := columns[0].shape[1])
    if not streams:
        raise UsageError(f"The data have shape {columns[0].shape}, so there is no stream.")
    if is_shared(state):
        state.verify()
    if record is not None and not callable(record):
        raise UsageError(f"record is {record!r}, but must be a function of one stream's state.")
    chosen = tuple(jax.local_devices() if devices is None else np.ravel(devices))
    if not chosen or len({d for d in chosen if isinstance(d, jax.Device)}) < len(chosen):
        raise UsageError(f"devices is {devices!r}, but must list some of jax.devices(), each once.")
    mesh = None if devices is None and len(chosen) == 1 else Mesh(np.array(chosen), _STREAMS)
    given = state, columns
    if mesh is not None:
        given = jax.tree.map(partial(_shard, mesh), given, _stream_axes(state, columns))
    are_defaults = tuple(map(is_default, state.inputs, columns))
    states, is_bad, records = _scan_on_mesh(*given, streams, record, mesh, are_defaults)
    if not is_traced((columns, is_bad)) and (bad := np.asarray(is_bad)).any():
        require_valid_stream(state, columns, int(bad.argmax()))
    return states if record is None else (states, records)


def _stream_axes(state: Model, columns: Sequence[Array]) -> Any:
    """Return each leaf's axis of streams, or -1 if it has none."""
    axes = [1 if column.shape[1] == columns[0].shape[1] else -1 for column in columns]
    return jax.tree.map(lambda _: -1 if is_shared(state) else 0, state), axes


def _partition_spec(axis: int) -> Any:
    names = [] if axis < 0 else [*[None] * axis, _STREAMS]
    return PartitionSpec(*names)  # type: ignore[no-untyped-call,unused-ignore]


def _shard(mesh: Mesh, leaf: Any, axis: int) -> Any:
    """Give each device an equal share of a leaf, repeating the last stream to fill the shares."""
    if axis >= 0 and (spare := -leaf.shape[axis] % mesh.size):
        widths = [(0, spare * (each == axis)) for each in range(leaf.ndim)]
        leaf = (jnp if isinstance(leaf, Array) else np).pad(leaf, widths, "edge")
    if is_traced(leaf):
        return leaf
    return jax.device_put(leaf, jax.NamedSharding(mesh, _partition_spec(axis)))


@partial(jax.jit, static_argnames=("streams", "record", "mesh", "are_defaults"))
def _scan_on_mesh(
    state: Model,
    columns: Sequence[Array],
    streams: int,
    record: Record | None,
    mesh: Mesh | None,
    are_defaults: Sequence[bool],
) -> tuple[Model, Array, Any]:
    """Run the loop on each device, and return the states, their bad flags and the records."""
    run: Callable[..., ScanResult] = partial(_scan_on_device, record, are_defaults)
    if mesh is not None:
        given = jax.tree.map(_partition_spec, _stream_axes(state, columns))
        # Unchecked, since a model's own loops start from constants, which the check would refuse.
        results = _partition_spec(0), _partition_spec(0), _partition_spec(1)
        run = jax.shard_map(run, mesh=mesh, in_specs=given, out_specs=results, check_vma=False)
    summaries, is_bad, records = run(state, columns)
    summaries = jax.vmap(mask_tree)(is_bad, summaries)
    if is_shared(state):
        state = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (streams, *leaf.shape)), state)
    states, is_bad = index_tree((state.replace(summary=summaries), is_bad), slice(streams))
    return states, is_bad, jax.tree.map(lambda leaf: leaf[:, :streams], records)


def _scan_on_device(
    record: Record | None, are_defaults: Sequence[bool], state: Model, columns: Sequence[Array]
) -> ScanResult:
    """Run the compiled loop where the model and the device suit it, and else the vmapped one."""
    steps, streams = columns[0].shape[:2]
    vmapped = partial(scan_vmapped, steps=steps, streams=streams, record=record)
    if not steps or not (loop := compile_scan(state, columns, are_defaults, record)):
        return vmapped(state, columns)
    compiled = custom_vmap(loop)

    @compiled.def_vmap
    def batch_rule(_: int, batched: Any, *arguments: Any) -> Any:
        axes = jax.tree.map(lambda is_so: 0 if is_so else None, batched)
        outcome = jax.vmap(vmapped, axes)(*arguments)
        return outcome, jax.tree.map(lambda _: True, outcome)

    fused = vmapped if record else partial(scan_fused, steps=steps, streams=streams)

    @jax.custom_jvp
    def run(state: Model, columns: Sequence[Array]) -> Any:
        return lax.platform_dependent(state, columns, cpu=compiled, default=fused)

    run.defjvp(partial(jax.jvp, vmapped))
    outcome: ScanResult = run(state, columns)
    return outcome
