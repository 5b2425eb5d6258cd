"""The tables of what pooling has learned: each group's estimates, and the prior of its keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy
from numpy.typing import NDArray

from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import with_nulls
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.results.pooling import Pool
from streambayes.io.arrays import Positions, from_numpy, from_texts
from streambayes.models.pooling.learning import Z_SCORES

_NODES = 24


def prior_table(pool: Pool, by: Sequence[str], level: float) -> pa.Table:
    """Return a row for each of the smallest groups, and each parameter of its keys' prior."""
    lowest, parameters = pool.depths[-1], pool.hierarchy.parameter_names
    names = avoid_clashes([by[place] for place in lowest.columns], ["keys", "median"])
    groups, arrays = _label_rows(pool, len(lowest.columns), names, parameters)
    arrays["keys"] = from_numpy(_count_keys(pool)[groups].repeat(len(parameters)))
    quantiles = pool.learned.quantiles[groups].reshape(-1, len(Z_SCORES))
    reach = scipy.special.ndtri((1 + level) / 2)
    for name, score in (("median", 0), ("lower", -reach), ("upper", reach)):
        shares = [np.interp(score, Z_SCORES, row) for row in np.eye(len(Z_SCORES))]
        arrays |= with_nulls({name: quantiles @ shares})
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def group_table(pool: Pool, by: Sequence[str], parameters: Sequence[str], level: float) -> pa.Table:
    """Return a row for each group at every depth, and each of the parameters that it has.

    The whole comes first. A group is null in the columns that split it further.
    """
    hierarchy, lowest = pool.hierarchy, pool.depths[-1]
    parameters, columns = parameters[: hierarchy.centre_width], [by[c] for c in lowest.columns]
    names, tables = avoid_clashes(columns, ["breakdown", "keys"]), []
    keys, reach = _count_keys(pool), scipy.special.ndtri((1 + level) / 2)
    for depth in range(len(pool.depths)):
        groups, arrays = _label_rows(pool, depth, names[:depth], parameters)
        breakdown = from_texts([", ".join(columns[:depth]) or "overall"])
        parameter = arrays.pop("parameter")
        arrays["breakdown"] = breakdown.take(from_numpy(np.zeros(len(parameter), np.int32)))
        arrays |= {"parameter": parameter, "keys": from_numpy(keys[groups].repeat(len(parameters)))}
        centre, sd = pool.learned.centres[groups].reshape(-1, 2).T
        scores, weights = scipy.special.roots_hermitenorm(_NODES)
        values = hierarchy.from_centre(centre[:, None] + sd[:, None] * scores)
        mean = np.average(values, 1, weights)
        sds = np.sqrt(np.average((values - mean[:, None]) ** 2, 1, weights))
        lower, upper = (hierarchy.from_centre(centre + sign * reach * sd) for sign in (-1, 1))
        arrays |= with_nulls({"mean": mean, "sd": sds, "lower": lower, "upper": upper})
        tables.append(pa.Table.from_arrays(list(arrays.values()), list(arrays)))
    return pa.concat_tables(tables, promote_options="default").select(tables[-1].column_names)


def _label_rows(
    pool: Pool, depth: int, names: Sequence[str], parameters: Sequence[str]
) -> tuple[Positions, dict[str, pa.Array]]:
    """Return the groups' numbers in order, and the columns that name a row for each parameter."""
    groups = pool.depths[depth]
    ids, window = np.divmod(groups.codes, max(len(pool.windows), 1))
    columns = dict(zip(names, groups.index.values(ids.astype(np.int32)), strict=True))
    if windows := pool.slot_map.windows:
        columns |= windows.columns(pool.windows[window], pool.clock)
    order = sort_order(list(columns.values())) if columns else np.arange(len(ids))
    group, parameter = np.repeat(order, len(parameters)), np.arange(len(parameters))
    arrays = {name: narrow_offsets(c.take(from_numpy(group))) for name, c in columns.items()}
    arrays["parameter"] = from_texts(parameters).take(from_numpy(np.tile(parameter, len(ids))))
    return pool.tree.starts[depth] + order, arrays


def _count_keys(pool: Pool) -> NDArray[Any]:
    """Return the number of keys in each group of every depth."""
    tree = pool.tree
    totals: list[NDArray[Any]] = [np.ones(tree.sizes[-1])]
    for parents, size in zip(tree.parents[::-1], tree.sizes[-2::-1], strict=True):
        totals.insert(0, np.bincount(parents, totals[0], size))
    return np.concatenate(totals[:-1]).astype(np.int64)
