"""Scores for the default segment, whose values may be skewed, heavy-tailed, correlated or tied."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.vectorised import log2_1p
from streambayes.models.changepoint.runs import Runs, fast_min
from streambayes.models.changepoint.scorer import MEMORY, RunScorer, Scores
from streambayes.models.changepoint.student_fit import DF, PRIOR_EVENTS, StudentFit
from streambayes.models.core.kurtosis import RunningKurtosis, student_factor
from streambayes.models.core.model import Model
from streambayes.models.core.summary import Moments
from streambayes.pytree import Pytree, index_tree, static

_STUDENT_PEAK = math.pi * (math.gamma((DF + 1) / 2) / math.gamma(DF / 2)) ** 2
"""The square of Student's density at 0 over Cauchy's, where both have the same df · scale²."""
_CAUCHY_SCALES = 3

_SHAPE_SLACK, _SWELL_SLACK = 1.15, 3.0
"""Factors on two estimates of the weight, which `benchmarks/robustness.py` shows to be safe."""
_MIN_SHAPE_WEIGHT, _MIN_CORRELATION_WEIGHT = 0.1, 0.075
"""They are above 0, so that a series that drifts far enough has changed in the end."""
_LONGEST_MOVE = 3
"""The cap on a move, in scales. Without one, a single jump would look like a strong correlation."""
_FAR_BITS, _FAR_WEIGHT, _FAR_EVENTS = 6, 0.5, 300
"""A loss beyond these bits gets back this share of the weight that correlation took from it, once
the key has had well over so many events."""
_DECISIVE_BITS = 32
"""The most that a weight takes from a loss, so that any move of a constant series is seen."""
_JUMP_SDS, _JUMP_MOVES, _JUMP_AFTER, _YOUNG_EVENTS = 4, 3, 8, 60
"""A value so many sds out, and so many times its last move, is part of a jump. That holds after a
run of so many events, in a key of up to so many."""

_ROUNDING = 2.0**-50
_TINY, _HUGE = 1e-300, 1e300
_RANGE = 1e30
"""The cap on a ratio, ten of which must multiply within the range of a float."""
_STEP_FALL, _STEP_RISE = 0.85, 1.02
"""The most that one move changes the step by, so that one odd value among counts does not."""
_FINE_STEP = 0.25
"""Two values that hold within this share of the step show that the step is wrong."""
_EARLY_EVENTS, _EARLY_RATIO = 12, 4
"""By so many events, a run with a wild first value has been overtaken. See `_early_limit`."""


class NormalCalibration(Pytree):
    """Each run's Student fit, and the shape of the residuals of the likeliest run."""

    offsets: Numbers
    fit_squares: Numbers
    """With `offsets`, each run's `StudentFit`."""
    count: Numbers
    squares: Numbers
    fourths: Numbers
    """With the two fields before it, the fading sums of powers of the bounded residuals."""
    kurtosis: RunningKurtosis
    """That of the values themselves, which says how far out an outlier is."""
    held: Numbers
    """The latest value to have come three times in a row."""

    def shape_weight(self) -> Array:
        """Return the curvature of the log likelihood in the scale, over the variance of its slope.

        The two are equal for values that are Student's. This is the sandwich correction.
        """
        curvature = 2 * (self.squares - self.fourths / (DF + 1))
        variance = self.fourths - self.squares * self.squares / or_one(self.count)
        weight = _SHAPE_SLACK * curvature / jnp.maximum(variance, _TINY)
        return jnp.where(variance > 0, jnp.clip(weight, _MIN_SHAPE_WEIGHT, 1.0), 1.0)


class NormalRunScorer(RunScorer):
    """Scores normal segments in the data's own unit, where no prior gives one.

    A run's predictive is Student's, from its `StudentFit`. The scale has a prior worth 3 events at
    the likeliest run's. A first event is Cauchy about that run's centre, at 3 times its scale.

    An event's weight is learned for the key. It falls where the residuals are more skewed or heavy
    than Student's, and it is (1 − ρ) / (1 + ρ) times as much where they are correlated, or every
    swell would be a segment.

    No squared scale is less than half the square of the step between successive values. A density
    would otherwise grow without bound on ties, and make a segment of each run of them. A move that
    holds, as a new price does, is no sign of such a step: the step is set by two moves in a row,
    and is not applied to a third equal value that is new.
    """

    variance: Numbers
    """The likeliest run's squared scale."""
    last: Numbers
    before_last: Numbers
    step: Numbers
    """A low quantile of the recent moves. It is 0 until there have been two in a row."""
    moves: Numbers
    double_moves: Numbers
    """The fading sums of the bounded residual's squared moves, over one event and over two."""
    logarithmic: bool = static()

    @classmethod
    def empty(cls, *, logarithmic: bool) -> Self:
        zero = np.zeros(())
        return cls(zero, zero, zero, zero, zero, zero, logarithmic)

    def empty_calibration(self, prior: Model, runs: int) -> NormalCalibration:
        each, zero = np.zeros(runs), np.zeros(())
        return NormalCalibration(
            each, each, zero, zero, zero, RunningKurtosis.empty(), zero + _HUGE
        )

    def score(
        self, prior: Model, runs: Runs, event: Sequence[Numbers], calibration: Any, most_bits: Array
    ) -> Scores:
        x = jnp.log(event[0]) if self.logarithmic else event[0]
        fits = StudentFit.of(runs.summaries, calibration.offsets, calibration.fit_squares)
        leader: StudentFit = runs.take_leader(fits)
        after = self._observe(x, leader)
        after = after.replace(variance=jnp.minimum(after.variance, _early_limit(runs)))

        has_held = (x == self.last) & (x == self.before_last)
        is_new_level = has_held & (leader.deviation(x) ** 2 > 2 * after.variance)
        # A hold this near to the last shows that the step and the scale came from wild values.
        is_fine = has_held & (x != calibration.held)
        is_fine &= abs(x - calibration.held) < _FINE_STEP * self.step
        # With no step, a run of equal values has no spread at all.
        is_exact = is_fine | (has_held & (self.step == 0))
        scorer = after.replace(step=jnp.where(is_new_level | is_fine, 0.0, self.step))
        bits, nearness = scorer._log_losses(x, fits, leader, is_exact)
        least, kurtosis = scorer._screen(x, leader.summary, calibration.kurtosis, most_bits)
        taken = (nearness >= least) | (fits.count < PRIOR_EVENTS)
        # A young key's fit and weight would otherwise bend to a jump before it was found.
        is_jump = self._holds_far_out(x, leader) & (calibration.count < _YOUNG_EVENTS)
        offsets, fit_squares = fits.add(x, jnp.where(is_jump & ~taken, 0.0, nearness), taken)
        bits -= fast_min(bits)
        bits = jnp.where(is_new_level | is_fine | is_jump, bits, self._weigh(bits, calibration))

        # A key's early events are left out, since their leader may hold a wild value.
        number = runs.take_leader(runs.firsts) + leader.count
        is_counted = (leader.count > 1) & (number > _EARLY_EVENTS) & ~is_jump
        after, calibration = after._add_residual(
            self, leader, calibration, scorer._unit(), is_counted
        )
        # Once a constant segment has taken over, the moves that set the step are behind it.
        is_constant = has_held & (leader.squares == 0) & (leader.count <= _EARLY_EVENTS)
        after = after.replace(step=jnp.where(is_constant, 0.0, after.step))
        calibration = calibration.replace(
            offsets=offsets,
            fit_squares=fit_squares,
            kurtosis=kurtosis,
            held=jnp.where(has_held & ~is_fine, x, calibration.held),
        )
        return Scores(bits, taken, after, calibration)

    def _holds_far_out(self, x: Numbers, leader: StudentFit) -> Array:
        """Return whether a value is far from the likeliest run, and near the value before it."""
        variance = jnp.maximum(
            leader.summary.squares / or_one(leader.count), self._least_variance()
        )
        square = leader.deviation(x) ** 2
        is_far = (square > _JUMP_SDS**2 * variance) & (leader.count >= _JUMP_AFTER)
        return jnp.asarray(is_far & (square > (_JUMP_MOVES * (x - self.last)) ** 2))

    def _log_losses(
        self, x: Numbers, fits: StudentFit, leader: StudentFit, is_exact: Array
    ) -> tuple[Array, Array]:
        """Return each run's log loss, and 1 / (1 + t² / df) of the value under its predictive.

        The log losses are in bits, plus a number that all runs share.
        """
        count, new, unit = fits.count, fits.count == 0, self._unit()
        prior = jnp.where(
            is_exact & (fits.squares == 0) & (count > 1), 0.0, PRIOR_EVENTS * self.variance
        )
        least = (count + (PRIOR_EVENTS - 1)) * self._least_variance()
        widths = DF * jnp.maximum(fits.squares + prior, least) * fits.per_event
        widths = jnp.where(new, _CAUCHY_SCALES**2 * unit, widths)
        gap = jnp.where(new, leader.deviation(x), fits.deviation(x))
        nearness = widths / (widths + gap * gap)
        # The Cauchy is Student's with one degree of freedom, so one logarithm serves every run.
        base = jnp.maximum(nearness, 1 / _RANGE)
        squared_density = jnp.where(new, base**2, _STUDENT_PEAK * base ** (DF + 1))
        relative = jnp.clip(widths / unit * _RANGE, _STUDENT_PEAK, _RANGE**2)
        twice = log2_1p(relative / squared_density - 1)
        # XLA stores a quotient, where it would work out a product again for each of its uses.
        return twice * (count + 1) / (2 * count + 2), nearness

    def _screen(
        self, x: Numbers, leader: Moments, kurtosis: RunningKurtosis, most_bits: Array
    ) -> tuple[Array, RunningKurtosis]:
        """Return the least nearness at which a summary takes a value, and the kurtosis with it.

        An outlier is about `most_bits` less likely under a normal than under a new run, and further
        out still where the tails are heavy, so that a segment's mean keeps its tail.
        """
        limit = (jnp.sqrt(2 * math.log(2) * most_bits + 6) + kurtosis.extra_sds) ** 2
        limit *= student_factor(leader.count)
        variance = jnp.maximum(leader.squares / or_one(leader.count), self._unit())
        square = leader.deviation(x) ** 2 / variance
        kurtosis = kurtosis.add(square, square > jnp.minimum(limit, _RANGE), leader.count > DF)
        return DF * self._unit() / (DF * self._unit() + limit * variance), kurtosis

    def _weigh(self, bits: Array, calibration: NormalCalibration) -> Array:
        """Return the log losses times the event's weight."""
        correlation, count = self._correlation_weight(calibration), calibration.count
        # No swell reaches so far out, unless the tails are heavy, so a large jump is soon seen.
        beyond = jnp.maximum(bits - (_FAR_BITS + calibration.kurtosis.extra_sds / 2), 0.0)
        restored = _FAR_WEIGHT * (1 - correlation) * count / (count + _FAR_EVENTS)
        weighed = calibration.shape_weight() * correlation * bits + restored * beyond
        return jnp.maximum(weighed, bits - _DECISIVE_BITS)

    def _correlation_weight(self, calibration: NormalCalibration) -> Array:
        """Return a cautious estimate of (1 − ρ) / (1 + ρ).

        Squared moves over two events are 1 + ρ times those over one, and a change of level spoils
        only two of them. Where ρ is near 1 that ratio is slow to learn, so it is also held to a
        multiple of von Neumann's, of the moves to the residuals, which a change does spoil.
        """
        by_moves = (2 * self.moves - self.double_moves) / or_one(self.double_moves)
        weight = jnp.where(self.double_moves > self.moves, by_moves, 1.0)
        swells = 4 * calibration.squares - self.moves
        by_swells = _SWELL_SLACK * self.moves / or_one(swells)
        weight = jnp.where(swells > 0, jnp.minimum(weight, by_swells), weight)
        weight -= (1 - weight) * lax.rsqrt(calibration.count + 1)
        return jnp.maximum(weight, _MIN_CORRELATION_WEIGHT)

    def _add_residual(
        self,
        before: Self,
        leader: StudentFit,
        calibration: NormalCalibration,
        unit: Array,
        is_counted: Array,
    ) -> tuple[Self, NormalCalibration]:
        """Add the latest value's bounded residual to the sums that weigh an event."""

        def bounded(value: Numbers) -> Array:
            gap = leader.deviation(value)
            return jnp.multiply(gap, lax.rsqrt((DF * unit + gap * gap) / (DF + 1)))

        def added(total: Numbers, term: Numbers) -> Array:
            return jnp.where(is_counted, (1 - 1 / MEMORY) * total + term, total)

        def moved(earlier: Numbers) -> Array:
            return jnp.minimum((residual - bounded(earlier)) ** 2, _LONGEST_MOVE**2)

        residual = bounded(self.last)
        scorer = self.replace(
            moves=added(self.moves, moved(before.last)),
            double_moves=added(self.double_moves, moved(before.before_last)),
        )
        return scorer, calibration.replace(
            count=added(calibration.count, 1.0),
            squares=added(calibration.squares, residual**2),
            fourths=added(calibration.fourths, residual**4),
        )

    def _observe(self, x: Numbers, leader: StudentFit) -> Self:
        """Update the variance, the step and the latest values with a value."""
        has_moved = (leader.count > 0) & (jnp.abs(x - self.last) > _ROUNDING * jnp.abs(x))
        total = leader.squares + PRIOR_EVENTS * self.variance
        variance = total / (leader.count + (PRIOR_EVENTS - 1))
        return self.replace(
            variance=jnp.where(leader.count > 1, variance, self.variance),
            last=x,
            before_last=self.last,
            step=jnp.where(has_moved, self._update_step(x, leader), self.step),
        )

    def _update_step(self, x: Numbers, leader: StudentFit) -> Array:
        """Return the step after a move to `x`."""
        moved, earlier = jnp.abs(x - self.last), jnp.abs(self.last - self.before_last)
        # A run takes its first events whatever they are, so an outlier among them sets no step.
        is_second = (leader.count > PRIOR_EVENTS) & (earlier > _ROUNDING * jnp.abs(x))
        step = jnp.clip(moved, _STEP_FALL * self.step, _STEP_RISE * self.step)
        # Three different values in a row show that the step is no coarser than their moves.
        is_onward = is_second & (x != self.before_last)
        step = jnp.where(is_onward, jnp.minimum(step, jnp.maximum(moved, earlier)), step)
        step = jnp.where(leader.squares > 0, step, moved)
        return jnp.where(self.step > 0, step, is_second * moved)

    def _least_variance(self) -> Array:
        finest = jnp.maximum(self.step, _ROUNDING * jnp.abs(self.last))
        return jnp.maximum(finest * finest / 2, _TINY)

    def _unit(self) -> Array:
        return jnp.maximum(self.variance, self._least_variance())


def _early_limit(runs: Runs) -> Array:
    """Return the most that the prior on a squared scale may be, early in a key's life.

    The first run takes its first events on trust. A wild one would set the scale of every rival, so
    that none could overtake it. The limit comes from the first run that began after those events.
    """
    run: Moments = index_tree(runs.summaries, PRIOR_EVENTS)
    is_early = (runs.firsts[PRIOR_EVENTS] == PRIOR_EVENTS + 1) & (run.count <= 2 * _EARLY_EVENTS)
    return jnp.where(is_early & (run.count > 1), _EARLY_RATIO * run.squares / run.count, np.inf)
