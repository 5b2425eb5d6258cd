"""Moves a bank of filters to the grid that `window.py` chooses, without the events that it saw.

A filter at a new node needs a state, and a likelihood for the events so far. Both come from its
source: the point of the old grid that is nearest along each axis, interpolated from the old
filters. So a filter whose slope hardly drifts does not get the steep slope that a faster one has
just read into a spike.

A grid reopens in the middle of a change, when nothing yet says whether that is a spike or will
last. So the evidence against the new ratios is estimated and kept. Without it, the next few events,
such as the fall of the spike, would choose the drift alone. At the grid's next check a spike has
passed, and the likelihood is tempered, so that a lasting change can outweigh a long past.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions import vectorised
from streambayes.distributions.arrays import Numbers, or_one
from streambayes.inference.compilation import rarely
from streambayes.inference.information_filter import Belief
from streambayes.models.state_space import window
from streambayes.models.state_space.bank import Likelihood
from streambayes.models.state_space.gaps import anchor_factors, are_outgrown
from streambayes.models.state_space.grid import (
    Axis,
    Grid,
    interpolate,
    interpolate_positive,
    to_ratios,
)
from streambayes.models.state_space.summary import FilterSummary
from streambayes.pytree import select_tree

Ratios = list[Numbers]
"""Each filter's ratio, in an array for each kind of drift."""

_TEMPERED_EVENTS = 40
"""A tempered likelihood weighs about as much as so many events."""
_COSINES = np.cos(np.pi * (np.arange(64) + 0.5) / 64)
_DRIFT_SPECTRA = {2: 1 / (2 - 2 * _COSINES), 4: (2 + _COSINES) / 3 / (2 - 2 * _COSINES) ** 2}
"""By an axis's power: the spectrum of a random walk, or of its integral, at a ratio of 1."""


class GridMover(NamedTuple):
    """Moves a key's grid when that is due. The fields are what it needs of the model."""

    axes: tuple[Axis, ...]
    likelihood: Callable[[FilterSummary], Likelihood]
    misfits: Callable[[FilterSummary], Array]
    """Gives −2 times each filter's log likelihood, less a constant."""
    add_missed_drift: Callable[[Belief, Ratios], Belief]
    """Widens the belief of filters whose ratios are so much above those of their sources."""

    def move_if_due(self, summary: FilterSummary, variances: Array) -> tuple[FilterSummary, Array]:
        """Return the summary on a grid that suits the next event, and its likeliest filter.

        `variances` are what each axis adds to a value over the usual gap, at a rate of 1.
        """
        grid = self._grid(summary)
        is_due = is_outgrown = are_outgrown(summary.anchors, variances)
        age = 0 if grid.is_fixed else summary.used - summary.window.opened
        is_due |= not grid.is_fixed and window.is_check_due(age)

        def check(before: tuple[FilterSummary, Array]) -> tuple[FilterSummary, Array]:
            checked, misfits = before
            move = window.rescale(grid, age, anchor_factors(summary.anchors, variances))
            if not grid.is_fixed:
                is_first = (age == window.FIRST_CHECK) & (summary.window.opened > 0)
                checked = select_tree(is_first, self._temper(checked, misfits), checked)
                move = select_tree(is_outgrown, move, window.follow(grid, self.likelihood(checked)))
            checked = rarely(move.is_needed, lambda each: self._move(each, move), checked)
            return checked, self.misfits(checked)

        suited, misfits = rarely(is_due, check, (summary, self.misfits(summary)))
        best = vectorised.argmin(misfits)
        if grid.is_fixed:
            return suited, best

        def reopen(before: tuple[FilterSummary, Array]) -> tuple[FilterSummary, Array]:
            reopened = self._reopen(*before)
            return reopened, vectorised.argmin(self.misfits(reopened))

        has_escaped = window.has_escaped(self._grid(suited), age, misfits, best)
        return rarely(has_escaped, reopen, (suited, best))

    def _grid(self, summary: FilterSummary) -> Grid:
        return window.grid_in(self.axes, summary.window)

    def _move(self, summary: FilterSummary, move: window.Move) -> FilterSummary:
        """Return the summary on a grid that is near to its own, or that has other anchors."""
        new = Grid(self.axes, move.intervals).ratios()
        wanted = [ratios / factor for ratios, factor in zip(new, move.factors, strict=True)]
        weights, sources = _find_sources(self._grid(summary), wanted, move.reach)
        moved = _interpolate_filters(summary, weights)
        belief = self.add_missed_drift(moved.general_belief(), _shortfalls(sources, wanted))
        return moved.with_belief(belief).replace(
            anchors=summary.anchors * move.factors,
            window=summary.window and summary.window.replace(intervals=move.intervals),
        )

    def _reopen(self, summary: FilterSummary, best: Array) -> FilterSummary:
        """Return the summary on a grid that spans every ratio. `best` is the likeliest filter."""
        whole = Grid.whole(self.axes)
        weights, sources = _find_sources(self._grid(summary), whole.ratios(), 0.0)
        # If the sentinel is the likeliest, no filter of the old grid has kept up with the values.
        is_copied = whole.is_sentinel | (best == whole.filters - 1)
        weights = jnp.where(is_copied[:, None], whole.is_sentinel[None], weights)
        sources = list(map(functools.partial(jnp.where, is_copied), whole.sentinel, sources))
        inherited = _interpolate_filters(summary, weights)
        # The events before the last reopening have been tempered, and are not counted again.
        share = 1 - summary.window.opened / summary.used
        extended = _extend_likelihood(inherited, whole, sources, self.likelihood(summary), share)
        return extended.replace(window=window.Window(whole.intervals, summary.used))

    def _temper(self, summary: FilterSummary, misfits: Array) -> FilterSummary:
        """Return the summary with its likelihood raised to a power below 1.

        On a grid that spans every ratio, each event adds about 1 to the mean excess misfit.
        """
        likelihood, excess = self.likelihood(summary), misfits - misfits.min()
        events = jnp.minimum(excess.mean(), summary.used)
        power = _TEMPERED_EVENTS / jnp.maximum(events, _TEMPERED_EVENTS)
        if likelihood.is_noise_known:
            return summary.replace(log_det=power * summary.log_det, squares=power * summary.squares)
        # Only the evidence about the ratios is weakened: the best filter keeps its noise.
        shrinkage = jnp.exp((power - 1) * excess / or_one(likelihood.df))
        return summary.replace(squares=summary.squares * shrinkage)


def _find_sources(grid: Grid, wanted: Ratios, reach: Numbers) -> tuple[Array, Ratios]:
    """Return the weights on a grid's filters that give each new filter's source, and its ratios."""
    positions = [jnp.clip(each, -reach, 1 + reach) for each in grid.positions(wanted)]
    is_sentinel = grid.is_sentinel
    weights = jnp.where(is_sentinel[:, None], is_sentinel[None], grid.weights(positions))
    pairs = zip(grid.pairs(), positions, strict=True)
    return weights, to_ratios([axis.ratios(interval, each) for (axis, interval), each in pairs])


def _interpolate_filters(summary: FilterSummary, weights: Array) -> FilterSummary:
    """Return the summary with a new filter for each row of weights on the old ones."""
    weights, belief = lax.stop_gradient(weights), summary.general_belief()
    moved = belief.map_filters(functools.partial(interpolate, weights))
    moved = moved.replace(precisions=interpolate_positive(weights, belief.precisions))
    return summary.with_belief(moved).replace(
        log_det=interpolate(weights, summary.log_det),
        squares=interpolate_positive(weights, summary.squares),
    )


def _shortfalls(sources: Ratios, wanted: Ratios) -> Ratios:
    """Return by how much each new filter's ratio exceeds that of its source."""
    shortfalls = [jnp.maximum(a - b, 0.0) for a, b in zip(wanted, sources, strict=True)]
    # A history that is far too slow for every filter, as after a stray event, favours none.
    is_void = [(a > 2 * b).all() for a, b in zip(wanted, sources, strict=True)]
    return list(map(jnp.where, is_void, map(jnp.max, shortfalls), shortfalls))


def _extend_likelihood(
    summary: FilterSummary, grid: Grid, sources: Ratios, likelihood: Likelihood, share: Array
) -> FilterSummary:
    """Return the summary with the likelihood that each filter would have if its source were true.

    By Whittle's approximation, a filter that assumes the spectrum S, on values that have the
    spectrum T, gains mean(log S) in `log_det` and mean(T / S) in `squares` with each event. Only a
    `share` of the events counts as evidence between the two.
    """

    def spectra(ratios: Ratios) -> Array:
        at_usual_gap = map(jnp.multiply, ratios, likelihood.factors)
        drifts = map(jnp.outer, (_DRIFT_SPECTRA[axis.power] for axis in grid.axes), at_usual_gap)
        return jnp.asarray(1 + sum(drifts))

    quotients = spectra(sources) / spectra(grid.ratios())
    growth = -jnp.log(quotients).mean(0)
    # For the other events, a learned noise is scaled so that each filter expects errors of the same
    # size. With one noise for all, only a huge drift could explain a series that has grown noisier.
    neutral = 0.0 if likelihood.is_noise_known else (1 - share) * growth
    return summary.replace(
        log_det=summary.log_det + likelihood.df * (share * growth + neutral),
        squares=summary.squares * jnp.exp(share * jnp.log(quotients.mean(0)) - neutral),
    )
