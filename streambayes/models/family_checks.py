"""Finding out about a user's functions: the shapes that they return, and where they are finite."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from streambayes.distributions.domain import Domain, between
from streambayes.errors import UsageError
from streambayes.precision import as_float64

_PROBES = np.arange(-2.0, 3.0)


def shape_of(
    name: str,
    function: Callable[..., Any],
    shapes: Sequence[tuple[int, ...]],
    size: int | None = None,
) -> tuple[int, ...]:
    """The shape that the argument `name` returns for arrays of `shapes`. Nothing is computed."""
    given = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]  # type: ignore[no-untyped-call,unused-ignore]
    try:
        with jax.enable_x64(True):
            shape: tuple[int, ...] = jax.eval_shape(
                lambda *x: as_float64(function(*x)), *given
            ).shape
    except (TypeError, ValueError, IndexError) as error:
        raise UsageError(
            f"{name} cannot take arrays of shape {', '.join(map(str, shapes))}. It must be written "
            f"in jax.numpy, for one event. It raised: {str(error).partition(chr(10))[0]}"
        ) from error
    if size is not None and math.prod(shape) != size:
        wanted = "one number" if size == 1 else f"{size} numbers"
        raise UsageError(f"{name} returns shape {shape}, but must return {wanted}.")
    return shape


@functools.lru_cache(maxsize=256)
def apparent_domains(
    log_partition: Callable[..., Any], shape: tuple[int, ...]
) -> tuple[Domain, ...]:
    """The domain of each entry of w, where it ends at −1, 0 or 1, as the textbook families' do.

    An end is where log Z stops being finite, whatever the other entries are. The whole number past
    it must fail too, which a logarithm or a log Γ does and a removable hole does not.
    """
    size = math.prod(shape)
    others = np.random.default_rng(0).choice([-50.0, -2.0, 2.0, 50.0], (256, size))
    others[:2] = [[2.0], [-2.0]]
    chosen = np.eye(size, dtype=bool)[:, None, None]
    points = np.where(chosen, _PROBES[:, None, None], others)
    with jax.core.eval_context():
        values = jax.jit(jax.vmap(log_partition))(points.reshape(-1, *shape))
    domains = []
    for alive in np.isfinite(np.asarray(values)).reshape(points.shape[:3]).any(-1):
        runs = dict(zip(_PROBES[1:-1], zip(alive, alive[1:], alive[2:], strict=False), strict=True))
        low = next((end for end, run in runs.items() if run == (False, False, True)), -np.inf)
        high = next((end for end, run in runs.items() if run == (True, False, False)), np.inf)
        domains.append(between(low, high))
    return tuple(domains)
