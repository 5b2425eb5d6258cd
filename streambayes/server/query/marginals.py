"""The marginal posterior of one parameter: its summary for sorting, and its shape for drawing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streambayes.distributions.univariate import Univariate
from streambayes.engine.context import engine_context
from streambayes.engine.results.blocks import Columns, SnapshotOptions, StateBuilder, concat_blocks
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.snapshot import posteriors

_BINS = 160
_TAIL = 0.0005
_MARGIN = 0.4
"""How far past the interval a heavy tail is drawn, in units of the interval's width."""


def list_parameters(rows: ResultRows, builder: StateBuilder) -> list[str]:
    """Return the names of the model's parameters, without computing any key's posterior."""
    with engine_context():
        _, marginals = next(posteriors(rows.take(np.arange(0)), builder))
    return [entry for name in marginals for entry in ((name,) if isinstance(name, str) else name)]


def marginal_columns(
    rows: ResultRows, builder: StateBuilder, parameter: str, options: SnapshotOptions
) -> Columns:
    """Return a snapshot's numeric columns for one parameter, with NaN for null."""
    with engine_context():
        blocks = [
            by_key | options.columns(*one)
            for by_key, one in _marginal_blocks(rows, builder, parameter)
        ]
    return {name: np.where(np.isfinite(c), c, np.nan) for name, c in concat_blocks(blocks).items()}


def marginal_cdf(
    rows: ResultRows, builder: StateBuilder, parameter: str, options: SnapshotOptions
) -> dict[str, Any] | None:
    """Return P(X ≤ x) at some bin edges, for the row of one key, or None if it is not finite.

    The dashboard draws the density from these, since every distribution has a CDF.
    """
    with engine_context():
        _, described = next(_marginal_blocks(rows, builder, parameter))
        bounds = replace(options, above=None).columns(*described)
        edges = _choose_edges(posterior := described[0], bounds["lower"][0], bounds["upper"][0])
        if len(edges) < 2 or not np.isfinite(below := posterior.cdf(edges)).all():
            return None
    return {"discrete": posterior.discrete, "edges": edges.tolist(), "below": below.tolist()}


def _choose_edges(posterior: Univariate, lower: float, upper: float) -> Any:
    """Return bin edges that cover the credible interval and most of both tails."""
    quantiles = posterior.quantile(np.linspace(_TAIL, 1 - _TAIL, _BINS // 2))
    with np.errstate(all="ignore"):
        margin = _MARGIN * (upper - lower) + 2 * posterior.discrete
        low = np.clip(quantiles[0], lower - margin, lower)
        high = np.clip(quantiles[-1], upper, upper + margin)
        if not np.isfinite(high - low):
            return []
    if posterior.discrete:
        step = np.ceil((high - low + 1) / _BINS)
        return np.arange(np.floor(low) - 1 - step, high + 2 * step, step)
    # Even steps draw the tails, and quantiles a peak that is narrow beside them.
    inner = quantiles[(quantiles > low) & (quantiles < high)]
    edges = np.unique(np.concatenate([np.linspace(low, high, _BINS), inner]))
    return edges[np.diff(edges, prepend=-np.inf) > 1e-7 * (high - low)]


def _marginal_blocks(
    rows: ResultRows, builder: StateBuilder, parameter: str
) -> Iterator[tuple[Columns, Any]]:
    """Yield, for each block of keys, their own columns and (posterior, mean, sd)."""
    for by_key, marginals in posteriors(rows, builder):
        for name, (posterior, mean, sd) in marginals.items():
            if name == parameter:
                yield by_key, (posterior, mean, sd)
            elif not isinstance(name, str) and parameter in name:
                place, shape = name.index(parameter), (len(by_key["n"]), len(name))
                moments = (np.reshape(moment, shape)[:, place] for moment in (mean, sd))
                yield by_key, (posterior.entry(place), *moments)
