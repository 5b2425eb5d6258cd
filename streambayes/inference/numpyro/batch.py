"""A NumPyro model with all its data, as a log density for `sb.sample` and `sb.laplace`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError, unknown_name
from streambayes.inference.numpyro import GIVE_DATA_BY_NAME, IF_A_DENSITY
from streambayes.inference.numpyro.program import Program
from streambayes.inference.numpyro.sites import Latents, name_of


@dataclass(frozen=True)
class BatchModel:
    """A log density over a dict of parameters, and what to report of each point."""

    log_density: Program
    initial: dict[str, Numbers]
    domains: dict[str, Any]
    """Those of the parameters that `report` returns as they are."""
    report: Program
    """Gives every latent site on its own scale, and every deterministic site."""


def bind_model(
    model: Callable[..., Any],
    initial: Any,
    args: tuple[Any, ...],
    data: Mapping[str, Any],
    *,
    only_ranges: bool = False,
) -> BatchModel:
    """Bind a model to its data, as `MCMC.run(key, *args, **data)` does."""
    name = name_of(model)
    _check_arguments(model, name, initial, args, data)
    bound = partial(model, *map(_as_data, args), **{n: _as_data(x) for n, x in data.items()})
    latents = Latents.of(bound, name, initial or {}, only_ranges=only_ranges)
    log_density, report = (
        Program(name, bound, partial(method, bound), latents.initial)
        for method in (latents.log_density, latents.values)
    )
    return BatchModel(log_density, latents.initial, latents.domains, report)


def _check_arguments(
    model: Callable[..., Any],
    name: str,
    initial: Any,
    args: tuple[Any, ...],
    data: Mapping[str, Any],
) -> None:
    if not isinstance(args, tuple):
        raise UsageError(f"args must be a tuple of the arguments of {name}.")
    signature = inspect.signature(model)
    if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
        for unknown in sorted(data.keys() - signature.parameters.keys()):
            raise unknown_name(f"option, or argument of {name},", unknown, signature.parameters)
    if not isinstance(initial, Mapping | None):
        raise UsageError(GIVE_DATA_BY_NAME)
    try:
        signature.bind(*args, **data)
    except TypeError as error:
        raise UsageError(
            f"As a NumPyro model, {name} cannot be called: {error}. {IF_A_DENSITY}"
        ) from None


def _as_data(value: Any) -> Any:
    """Convert a column of pandas, Polars or Arrow to an array, and any float32 to float64."""
    if hasattr(value, "to_numpy") and not hasattr(value, "columns"):
        value = np.asarray(value)
    if isinstance(value, np.ndarray | jax.Array) and jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(np.float64)
    return value
