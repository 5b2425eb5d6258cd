"""Draws from the posteriors of states, arranged as ArviZ's named variables and coordinates."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, validate_integer
from streambayes.errors import DataError, LimitError, UsageError
from streambayes.inference.arviz import CHAINS, convert_draws
from streambayes.models.core.model import Model, ParameterVector, marginal_names
from streambayes.precision import float64_mode

MAX_NUMBERS = 10**8
"""The limit on keys × chains × draws × parameters, which is 800 MB."""

_ENTRY = re.compile(r"([^\[]+)\[(.*)\]")


class Axis(NamedTuple):
    """A dimension, and the label of each of its entries."""

    name: str
    labels: Sequence[Any]


@float64_mode
def states_to_arviz(
    states: Sequence[Model], keys: Axis | None, *, draws: int, seed: int, joint: bool
) -> Any:
    """Draw from one state or, along the axis `keys`, from several states of one model."""
    draws, first = validate_integer("draws", draws, 1), states[0]
    if shape := np.shape(first.summary.count):
        raise UsageError(f"This is a batch of states, of shape {shape}. Use Engine.to_arviz.")
    names = marginal_names(first)
    if joint and len(names) > 1 and not first.can("posterior"):
        raise UsageError(
            f"Here {first.name} has a posterior for each parameter, but none for all together. "
            "Pass joint=False to draw each by itself. That is right for az.summary and plots of "
            "one parameter, but not for pair plots or for arithmetic between parameters."
        )
    if (numbers := len(states) * CHAINS * draws * len(names)) > MAX_NUMBERS:
        raise LimitError(
            f"The draws would hold {numbers:,} numbers, and the limit is {MAX_NUMBERS:,}. Ask for "
            "fewer draws or keys."
        )
    random_key = jax.random.key(validate_integer("seed", seed, 0))
    is_joint, values = joint and first.can("posterior"), []
    for place, state in enumerate(states):
        try:
            values.append(_draw(state, jax.random.fold_in(random_key, place), draws, is_joint))
        except DataError:  # One key without an estimate must not cost the others theirs.
            if keys is None:
                raise
            values.append(np.full((CHAINS, draws, len(names)), np.nan))
    # A joint posterior has the first of the parameters. The rest are functions of those, or noise.
    size = min(each.shape[-1] for each in values)
    stacked = np.stack([each[..., :size] for each in values], axis=2)
    variables = list(_group_entries(names[:size], first.parameter_vector))
    return _convert(stacked if keys else stacked[:, :, 0], variables, keys)


def _draw(state: Model, key: Array, draws: int, is_joint: bool) -> Numbers:
    """Return chains × draws × parameters."""
    parts = [state.posterior()] if is_joint else list(state.marginals().values())
    return np.asarray(_sample_each(parts, key, draws))


@partial(jax.jit, static_argnames="draws")
def _sample_each(distributions: list[Any], key: Array, draws: int) -> Array:
    pairs = zip(distributions, jax.random.split(key, len(distributions)), strict=True)
    drawn = [each.sample(key, (CHAINS * draws,)).reshape(CHAINS, draws, -1) for each, key in pairs]
    return jax.numpy.concatenate(drawn, axis=-1)


def _group_entries(
    names: Sequence[str], vector: ParameterVector | None
) -> Iterator[tuple[str, list[Axis]]]:
    """Gather the entries of each array, in order, as "beta[0]" and "beta[1]" into "beta".

    >>> list(_group_entries(["mean[a]", "mean[b]", "sd"], None))
    [('mean', [Axis(name='mean_dim_0', labels=['a', 'b'])]), ('sd', [])]
    """
    if vector and tuple(names[: len(vector.entries)]) == vector.entries:
        yield vector.name, [Axis(vector.dimension, list(vector.entries))]
        names = names[len(vector.entries) :]
    matches = [(name, _ENTRY.fullmatch(name)) for name in names]
    for variable, group in groupby(matches, lambda pair: pair[1][1] if pair[1] else pair[0]):
        labels = [match[2] for _, match in group if match]
        axes = _index_axes(labels) or [labels] * bool(labels)
        yield variable, [Axis(f"{variable}_dim_{i}", each) for i, each in enumerate(axes)]


def _index_axes(labels: list[str]) -> list[Any] | None:
    """Return the indices along each axis, if the labels are those of a whole array, as "1,2" is."""
    if not (labels and re.fullmatch(r"\d{1,4}(,\d{1,4})*", labels[-1])):
        return None
    shape = [int(last) + 1 for last in labels[-1].split(",")]
    if math.prod(shape) != len(labels):
        return None
    is_whole = labels == [",".join(map(str, index)) for index in np.ndindex(*shape)]
    return [list(range(size)) for size in shape] if is_whole else None


def _convert(values: Numbers, variables: list[tuple[str, list[Axis]]], keys: Axis | None) -> Any:
    taken = {"chain", "draw", *(name for name, _ in variables)}
    taken |= {axis.name for _, axes in variables for axis in axes}
    while keys and keys.name in taken:
        keys = keys._replace(name=f"{keys.name}_key")
    posterior, dims, start = {}, {}, 0
    coords: dict[str, Sequence[Any]] = {}
    for name, own in variables:
        shape = tuple(len(axis.labels) for axis in own)
        entries = values[..., start : (start := start + math.prod(shape))]
        posterior[name] = entries.reshape(values.shape[:-1] + shape)
        axes = [keys, *own] if keys else own
        dims[name] = [axis.name for axis in axes]
        coords |= dict(axes)
    return convert_draws(posterior, dims=dims, coords=coords)
