"""Draws the density or the mass of each parameter of a state or a distribution.

Heights are differences of the distribution function, which every distribution has. Some have no
smooth density, as draws have not, or hold a mass at one point, as a hurdle does at 0.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streambayes.display import HasMarginals
from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.approximate.order_statistics import SampleQuantile
from streambayes.distributions.univariate import Univariate
from streambayes.engine.context import engine_context
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.errors import UsageError, unknown_name
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model
from streambayes.report.objects.marginals import (
    Marginal,
    find_batch_shape,
    format_member,
    iter_marginals,
    write_title,
)
from streambayes.report.plots.figure import INK, PALE, add_caption, make_figure, plot_style, shorten

_MOST_PANELS, _ACROSS = 12, 3
_COLOURS = ("#14406b", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""One for each member of a batch that is drawn."""
_BINS, _BINS_OF_SAMPLES, _MOST_BARS = 300, 30, 120
_FARTHEST_TAIL, _MARGIN = 1e-4, 0.4
"""A panel goes this share of an interval's width beyond each end, but not past this tail."""
_PRIOR_STYLE: Any = {"color": "0.45", "linestyle": "--", "linewidth": 1.1}


@plot_style()
def draw_marginals(subject: HasMarginals, parameters: Sequence[str], level: float) -> Figure:
    """Draw a panel for each of these parameters, or of all. A batch has a curve for each member."""
    SnapshotOptions(level)  # It checks the level.
    with engine_context():
        members: set[tuple[int, ...]] = set()
        found = takewhile(lambda each: _has_room(members, each.member), iter_marginals(subject))
        panels = _group_by_parameter(list(found))
        if not panels:
            raise UsageError("There is nothing to plot, since the batch is empty.")
        for name in (name for name in parameters if name not in panels):
            raise unknown_name("parameter", name, filter(None, panels))
        names, priors = list(parameters or panels), _find_priors(subject)
        figure, axes = _arrange(min(len(names), _MOST_PANELS))
        for panel, name in zip(axes, names, strict=False):
            _draw_panel(
                panel, [each.distribution for each in panels[name]], priors.get(name), level
            )
            panel.set_xlabel(shorten(name or "value", 40))
    drawn = [each.member for each in panels[names[0]]]
    if len(drawn) > 1:
        handles = [Line2D([], [], color=colour) for colour in _COLOURS[: len(drawn)]]
        axes[0].legend(handles, list(map(format_member, drawn)), frameon=False, fontsize=8)
    notes = _write_notes(subject, len(drawn), len(names), level)
    notes += ["The dashed line is the prior"] * any(name in priors for name in names[:_MOST_PANELS])
    title = shorten(write_title(subject), int(9.5 * figure.get_figwidth()))
    return add_caption(figure, title, notes)


def _has_room(members: set[tuple[int, ...]], member: tuple[int, ...]) -> bool:
    members.add(member)
    return len(members) <= len(_COLOURS)


def _group_by_parameter(marginals: Sequence[Marginal]) -> dict[str, list[Marginal]]:
    groups: dict[str, list[Marginal]] = {}
    for each in marginals:
        groups.setdefault(each.parameter, []).append(each)
    return groups


def _find_priors(subject: HasMarginals) -> dict[str, Univariate]:
    """Return the prior of each parameter, if this is one state with events and a proper prior."""
    if not isinstance(subject, Model) or find_batch_shape(subject) or not subject.summary.count:
        return {}
    prior = subject.replace(summary=subject.empty())
    proper = {
        each.parameter: each.distribution
        for each in iter_marginals(prior)
        if np.isfinite(each.distribution.quantile(0.5))
    }
    return proper if proper and _has_proper_prior(jax.device_get(subject)) else {}


@jax.jit
def _has_proper_prior(state: Model) -> Any:
    return state.has_proper_prior()


def _write_notes(subject: HasMarginals, members: int, parameters: int, level: float) -> list[str]:
    notes, size = [], math.prod(find_batch_shape(subject))
    if isinstance(subject, Model) and size == 1:
        events = float(np.sum(subject.summary.count))
        after = f"The posterior after {events:,.10g} event{'s' * (events != 1)}"
        notes.append(after if events else "The prior")
    if members == 1:
        notes.append(f"The central {100 * level:.10g}% interval is shaded")
    else:
        which = f"the first {members} of {size:,}" if size > members else "the"
        notes.append(f"A curve for each of {which} members of the batch")
    if parameters > _MOST_PANELS:
        notes.append(f"{_MOST_PANELS} of {parameters:,} parameters (choose with parameter=)")
    return notes


def _arrange(count: int) -> tuple[Figure, list[Axes]]:
    across = 2 if count == 4 else min(count, _ACROSS)
    down = -(-count // across)
    figure = make_figure(3.4 + 2.6 * across, 1 + 2.1 * down)
    axes = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.locator_params(nbins=5)
    return figure, axes


def _draw_panel(
    panel: Axes, curves: Sequence[Univariate], prior: Univariate | None, level: float
) -> None:
    ranges = [_choose_range(each, level) for each in curves]
    if not np.isfinite(ranges).all(axis=1).any():
        text = "No distribution yet:\nit needs more data, or a proper prior"
        panel.text(
            0.5, 0.5, text, ha="center", va="center", transform=panel.transAxes, color="0.35"
        )
        panel.set(xticks=[], yticks=[])
        return
    for curve, (low, high), colour in zip(curves, ranges, _COLOURS, strict=False):
        if np.isfinite([low, high]).all():
            draw = _draw_mass if curve.discrete else _draw_density
            draw(panel, curve, low, high, colour, level if len(curves) == 1 else None)
    panel.set_ylim(0, panel.get_ylim()[1])
    if prior is not None:
        edges = _choose_edges(prior, *ranges[0])
        panel.plot(*_measure_density(prior.cdf(edges), edges), **_PRIOR_STYLE, scaley=False)


def _choose_range(distribution: Univariate, level: float) -> tuple[float, float]:
    """Return the values to draw between. Far tails would squeeze a heavy-tailed peak to a line."""
    lower, upper = _find_finite_ends(distribution, max(level, 0.95))
    least, most = _find_finite_ends(distribution, max(level, 1 - 2 * _FARTHEST_TAIL))
    if lower == upper or (distribution.discrete and most - least < _MOST_BARS / 4):
        return least, most
    margin = _MARGIN * (upper - lower)
    return max(least, lower - margin), min(most, upper + margin)


def _find_finite_ends(distribution: Univariate, level: float) -> tuple[float, float]:
    """Return the central interval, with the farthest finite quantile in place of an open end."""
    points = distribution.quantile(np.linspace((1 - level) / 2, (1 + level) / 2, 101))
    points = points[np.isfinite(points)]
    return (points[0], points[-1]) if len(points) else (np.nan, np.nan)


def _draw_mass(
    panel: Axes, distribution: Univariate, low: float, high: float, colour: str, level: float | None
) -> None:
    """Draw a bar for each outcome or, if there are many, the mean probability of each few."""
    step = max(1, math.ceil((high - low) / _MOST_BARS))
    edges = np.arange(math.floor(low) - 1, math.ceil(high) + step, step, dtype=float)
    outcomes, masses = edges[1:] - (step - 1) / 2, np.diff(distribution.cdf(edges)) / step
    if level is None:
        panel.plot(outcomes, masses, "o-", color=colour, markersize=3, linewidth=0.6)
    else:
        lower, upper = distribution.interval(level)
        fills = np.where((outcomes >= lower) & (outcomes <= upper), PALE, "white")
        panel.bar(outcomes, masses, 0.8 * step, color=fills, edgecolor=INK, linewidth=0.6)
    panel.update_datalim([(low - 0.8, 0), (high + 0.8, 0)])  # Or a lone bar would fill the panel.
    panel.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    panel.set_ylabel("probability")


def _draw_density(
    panel: Axes, distribution: Univariate, low: float, high: float, colour: str, level: float | None
) -> None:
    points, masses = _find_point_masses(distribution)
    for point, mass in zip(points, masses, strict=True):
        panel.axvline(point, 0, 0.92, color=colour, linewidth=2)
        text, place = f" {mass:.0%} at {point:.4g}", panel.get_xaxis_transform()
        panel.text(point, 0.92, text, color=colour, va="top", transform=place)
    panel.set_ylabel("density")
    if not high > low:
        return
    edges = _choose_edges(distribution, low, high)
    below = distribution.cdf(edges) - (edges[:, None] >= points) @ masses
    x, heights = _measure_density(below, edges)
    panel.plot(x, heights, color=colour, linewidth=1.4)
    if level is not None:
        lower, upper = np.clip(distribution.interval(level), x[0], x[-1])
        inside = np.concatenate([[lower], x[(x > lower) & (x < upper)], [upper]])
        panel.fill_between(inside, np.interp(inside, x, heights), color=PALE, alpha=0.55, lw=0)


def _find_point_masses(distribution: Univariate) -> tuple[Floats, Floats]:
    """Find the values that have 2% or more of the probability to themselves, and how much."""
    values, times = np.unique(distribution.quantile(np.arange(0.005, 1, 0.01)), return_counts=True)
    points = values[(times > 1) & np.isfinite(values)]
    # XLA and SciPy may take a subnormal number for 0.
    before = points - np.maximum(np.spacing(np.abs(points)), np.finfo(float).tiny)
    return points, distribution.cdf(points) - distribution.cdf(before)


def _choose_edges(distribution: Univariate, low: float, high: float) -> Floats:
    # Narrow bins would show the gaps between single values of a sample.
    bins = _BINS_OF_SAMPLES if isinstance(distribution, Empirical | SampleQuantile) else _BINS
    return np.unique(np.linspace(low, high, bins + 1))


def _measure_density(below: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Return the middle of each bin and its mean density, from the probability below each edge."""
    return edges[:-1] + np.diff(edges) / 2, np.diff(below) / np.diff(edges)
