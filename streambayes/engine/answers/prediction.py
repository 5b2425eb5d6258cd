"""Predicts new rows' values, and finds the components of a mixture that they belong to."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax import Array

from streambayes.distributions.host.small_batches import central_interval
from streambayes.engine.answers.rows import NewRows
from streambayes.engine.answers.states import KeyStates
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.results.blocks import (
    Columns,
    SnapshotOptions,
    concat_blocks,
    concat_trees,
    with_nulls,
)
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.forecasts import BLOCK_STEPS, path_lengths, split_path
from streambayes.errors import UsageError
from streambayes.io.arrays import Positions, decode_array, from_numpy, from_texts
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model
from streambayes.spelling import opt

_MEMBERSHIP_ROWS = 4096
_ROWS_PER_FIT = 4
"""With fewer rows for each key, the padding of their paths would cost more than it saves."""


class Predictions(NamedTuple):
    """The predictive of each of some rows."""

    keys: list[pa.Array]
    counts: Positions
    """The events that each row's key has had."""
    entries: Sequence[str] | None
    """The names of the value's entries, if it is a vector or a label."""
    columns: Columns
    """The mean, sd, interval and any `p_above`, as rows × entries. NaN stands for null."""

    def to_table(self, by: Sequence[str]) -> pa.Table:
        """Return a row for each row or, where the value has entries, for each of its entries."""
        count, width = self.columns["mean"].shape
        of_row = np.repeat(np.arange(count), width)
        keys = (narrow_offsets(decode_array(key).take(from_numpy(of_row))) for key in self.keys)
        arrays = dict(zip(avoid_clashes(by, ["entry"]), keys, strict=True))
        if self.entries is not None:
            places = np.tile(np.arange(width), count)
            arrays["entry"] = from_texts(self.entries).take(from_numpy(places))
        arrays["n"] = from_numpy(self.counts[of_row])
        arrays |= with_nulls({name: values.ravel() for name, values in self.columns.items()})
        return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def predict(rows: NewRows, states: KeyStates, options: SnapshotOptions) -> Predictions:
    """Return the predictive of each row, which has all the model's inputs but the value."""
    value = (builder := states.basis.builder).prior.inputs[0]
    entries = value.entries or (value.labels if builder.labels is None else builder.labels)
    if options.above is not None and value.labels is not None:
        raise UsageError(
            f"{opt.above} is for numbers, and {builder.prior.name} predicts labels. "
            "Each label's probability is its mean."
        )
    width = 1 if entries is None else len(entries)
    # With nothing given, all rows of a key have one answer.
    is_shared = not rows.inputs and states.priors is None and states.summaries.size < rows.size
    asked = states.of_each_key() if is_shared else states
    if entries is None and _share_fits(rows, states):
        columns = _predict_by_key(rows.inputs, states, options)
    else:
        blocks = [_to_columns(options, *each) for each in asked.map(_predict, None, rows.inputs)]
        columns = concat_blocks(blocks) if blocks[1:] else blocks[0]
    counts = columns.pop("n").round().astype(np.int64)
    columns = {name: values.reshape(len(counts), width) for name, values in columns.items()}
    if is_shared:
        counts, columns = counts[states.places], {n: c[states.places] for n, c in columns.items()}
    if rows.used is not None:
        columns = {name: np.where(rows.used[:, None], c, np.nan) for name, c in columns.items()}
    return Predictions(rows.keys, counts, entries, columns)


def classify(rows: NewRows, states: KeyStates, by: Sequence[str]) -> pa.Table:
    """Return each row's probability of each component. A key is fitted once for all its rows."""
    classifiers = concat_trees(states.of_each_key().map(_fit_classifier, None))
    shares = np.empty((rows.size, classifiers.weights.shape[1]))
    for start in range(0, rows.size, _MEMBERSHIP_ROWS):
        block = np.minimum(np.arange(start, start + _MEMBERSHIP_ROWS), rows.size - 1)
        chosen = jax.tree.map(itemgetter(states.places[block]), classifiers)
        shares[block] = _memberships(chosen, rows.inputs[0][block])
    if rows.used is not None:
        shares[~rows.used] = np.nan
    keys = (narrow_offsets(decode_array(key)) for key in rows.keys)
    arrays = dict(zip(avoid_clashes(by, ["component"]), keys, strict=True))
    arrays["component"] = from_numpy(shares.argmax(1), ~np.isnan(shares[:, 0]))
    arrays |= with_nulls({f"p[{k}]": column.copy() for k, column in enumerate(shares.T)})
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _share_fits(rows: NewRows, states: KeyStates) -> bool:
    """Return whether a key's rows are better predicted together, from one fit.

    They are if a model forecasts the rows' own times, or if keys have several rows of features.
    """
    if not rows.size or states.priors is not None:
        return False
    prior = states.basis.builder.prior
    if rows.times is not None and prior.can("time_after"):
        return True
    has_features = any(part.entries for part in prior.inputs[1:])
    return has_features and rows.size >= _ROWS_PER_FIT * states.summaries.size


def _predict_by_key(inputs: list[Floats], states: KeyStates, options: SnapshotOptions) -> Columns:
    """Predict the rows of each key, in the order of any times, as paths that take one fit each."""
    times = [inputs[-1]] if inputs[-1].ndim == 1 else []
    order = np.lexsort((*times, states.places))
    owners = states.places[order]
    ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
    starts = np.flatnonzero(ranks % BLOCK_STEPS == 0)
    sizes = np.diff(starts, append=len(order))
    lengths = np.where(sizes == 1, 1, path_lengths(sizes))
    columns: Columns = {}
    for length in np.unique(lengths):
        paths = np.flatnonzero(lengths == length)
        for some in np.split(paths, range(most := BLOCK_STEPS // length, len(paths), most)):
            rows = order[starts[some, None] + np.minimum(np.arange(length), sizes[some, None] - 1)]
            is_wanted = np.arange(length) < sizes[some, None]
            keys = replace(states, places=owners[starts[some]])
            found = concat_trees(keys.map(_predict_path, None, [each[rows] for each in inputs]))
            found = jax.tree.map(itemgetter(is_wanted), found)
            for name, values in _to_columns(options, *found).items():
                columns.setdefault(name, np.empty(len(order)))[rows[is_wanted]] = values
    return columns


def _to_columns(
    options: SnapshotOptions, count: Floats, predictive: Any, mean: Floats, sd: Floats
) -> Columns:
    if options.interval == "hpd":
        lower, upper = predictive.hpd(options.level)
    else:
        lower, upper = central_interval(predictive, options.level)
    columns = {"n": count, "mean": mean, "sd": sd, "lower": lower, "upper": upper}
    if options.above is not None:
        columns["p_above"] = predictive.sf(options.above)
    return columns


def _predict(_: None, state: Model, count: Array, *given: Array) -> Any:
    predictive = state.predictive(*given)
    if (labels := state.inputs[0].labels) is not None:
        # Positions in a list have no mean, so each label is predicted as a yes or a no.
        log_chances = predictive.log_prob(jnp.arange(len(labels)))
        from streambayes.distributions.discrete.bounded import Bernoulli

        predictive = Bernoulli(jnp.exp(log_chances), -jnp.expm1(log_chances))
    return count, predictive, predictive.mean(), predictive.sd()


def _predict_path(_: None, state: Model, count: Array, *given: Array) -> Any:
    path = split_path(state, *given)
    return jnp.full(len(given[-1]), count), path, path.mean(), path.sd()


def _fit_classifier(_: None, state: Model, count: Array) -> Any:
    return state.classifier()


@jax.jit
def _memberships(classifiers: Any, values: Floats) -> Any:
    return classifiers.memberships(values)
