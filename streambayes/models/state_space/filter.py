"""The Kalman filter of one key: its clock, and its step from event to event."""

import functools
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions import vectorised
from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.errors import UsageError
from streambayes.inference.compilation import rarely
from streambayes.inference.information_filter import Belief, InformationForm, Innovation
from streambayes.models.core.inputs import NO_TIME, NON_NEGATIVE, POSITIVE, REAL
from streambayes.models.core.model import Model
from streambayes.models.core.priors import Positive
from streambayes.models.state_space import window
from streambayes.models.state_space.bank import Likelihood
from streambayes.models.state_space.first_events import REVIEWS, review_events
from streambayes.models.state_space.gaps import GapStatistics
from streambayes.models.state_space.grid import FIXED_AXIS, Axis, Grid
from streambayes.models.state_space.migration import upgrade_bank
from streambayes.models.state_space.outliers import ForecastError, OutlierRecord, Verdict
from streambayes.models.state_space.regrid import GridMover
from streambayes.models.state_space.summary import FilterSummary
from streambayes.precision import as_float64
from streambayes.pytree import select_tree, take_entry
from streambayes.spelling import opt

_UNLIKE_GAPS = 0.25
"""A first gap that differs by this share from the usual one has the first events filtered again."""
_STRAY_GAPS = 100
"""An event so long before the others is a stray one, and is not worth that."""


class KalmanFilterModel(Model):
    """Base of the models whose parameters drift, and whose values measure them through noise.

    Variances are kept in units of the noise's, so that one filter serves for any size of noise. A
    subclass describes its dynamics by the abstract methods.
    """

    noise_sd: Positive = field(default=None, kw_only=True)
    drift_sd: Numbers = field(default=None, kw_only=True)
    step: Positive = field(default=1.0, kw_only=True)
    mean: Numbers = field(default=None, kw_only=True)
    sd: Numbers = field(default=None, kw_only=True)
    now: Numbers = field(init=False)
    """The time that was given to `at`, or `NO_TIME`."""

    added_fields: ClassVar[tuple[str, ...]] = ("outliers", "window")

    def __post_init__(self) -> None:
        if self.mean is not None and self.sd is None:
            raise UsageError("The prior has mean but no sd. Give sd too.")
        if self.sd is not None and self.noise_sd is None:
            raise UsageError(f"A prior sd is weighed against the noise. Give {opt.noise_sd} too.")
        self._set_fields(now=np.float64(NO_TIME))
        shape = (len(self._names),)
        self._check_optional_fields(shape, drift_sd=NON_NEGATIVE, mean=REAL, sd=POSITIVE)
        super().__post_init__()

    def empty(self) -> FilterSummary:
        zero, bank = np.zeros(()), self._bank_shape
        belief = InformationForm.independent(*self._initial_state(), bank)
        summary = FilterSummary(zero, zero, belief)
        if bank or self._has_proper_start:
            summary = summary.replace(log_det=np.zeros(bank), squares=np.zeros(bank))
        if bank:
            pace = GapStatistics(zero, zero, zero)
            summary = summary.replace(pace=pace, anchors=np.zeros(len(self._axes)))
        if bank and not (grid := Grid.whole(self._axes)).is_fixed:
            summary = summary.replace(window=window.Window(grid.intervals, zero))
        if self.noise_sd is None:
            features = sum(len(part.entries or ()) for part in self.inputs)
            summary = summary.replace(outliers=OutlierRecord.empty(features, self._reviews[-1]))
        return summary

    def upgrade_leaves(self, leaves: Mapping[str, Numbers]) -> Mapping[str, Numbers]:
        if self.summary.window is None or "log_det" not in leaves:
            return {}
        return upgrade_bank(self._axes, self.noise_sd, leaves)

    def at(self, time: Numbers) -> Self:
        """Return this state with its answers carried forward to a later time.

        Later events still follow on from the last one.

        Args:
            time: In the unit of the events' times.
        """
        return self.replace(now=as_float64(time))

    def with_step(self, step: float) -> Self:
        return self.replace(step=np.float64(step))

    @property
    @abstractmethod
    def _names(self) -> tuple[str, ...]:
        """The names of the parameters that drift, which come first in the filter's state."""

    @property
    @abstractmethod
    def _drift_axes(self) -> tuple[Axis, ...]:
        """An axis for each kind of drift that is learned apart from the others."""

    @abstractmethod
    def _drift_shares(self) -> Array:
        """Return each parameter's share of the variance, for each kind of drift."""

    @abstractmethod
    def _unit_variances(self, gap: Array) -> Array:
        """Return the variance that a value gains over a gap from each parameter, at a rate of 1."""

    @abstractmethod
    def _drift_components(self, gap: Array) -> tuple[Array, Array]:
        """Split the drift over a gap into independent directions, and each filter's variances."""

    @abstractmethod
    def _design(self, time: Array, *given: Any) -> Array:
        """Return what a value measures, as a linear combination of the filter's state."""

    def _record_inputs(self, time: Array, *given: Any) -> FilterSummary:
        """Return the summary after recording what the model keeps about an event's other inputs."""
        summary: FilterSummary = self.summary
        return summary

    def _screen_inputs(self, *given: Any) -> tuple[Numbers, tuple[Any, ...]]:
        """Return whether an event's other inputs are wild, and usual ones to record instead."""
        return False, given

    def _design_before(self, design: Array, gap: Array) -> Array:
        """Convert a combination of the state after a gap with no drift to one before it."""
        return design

    def _advance(self, gap: Array) -> Belief:
        """Return the belief after a gap, before any drift is added."""
        return self._belief

    def _predict(self, gap: Array) -> Belief:
        """Return the belief after a gap, drift included: the filter's prediction step."""
        return self._advance(gap).drift(*self._drift_components(gap))

    def _predict_and_update(
        self, gap: Array, design: Array, value: Array
    ) -> tuple[Any, Innovation]:
        """Return the belief after a gap and then a value, and that value's innovation."""
        belief, innovation = self._predict(gap).update(design, value)
        return self.summary.with_belief(belief).belief, innovation

    @in_float64
    def _observe_event(self, value: Numbers, time: Numbers, *given: Any) -> FilterSummary:
        """Return the summary after an event. `given` is its inputs but for the value and time."""
        value, (time, gap) = as_float64(value), self._time_and_gap(time, self.summary.time)
        state, best = self._with_suitable_grid(gap) if self._bank_shape else (self, None)
        if self.summary.outliers is None:
            return _count_event(state._filter(value, time, gap, *given), time, gap)
        summary = state._filter_robustly(Verdict(False, False), best, value, time, gap, *given)
        record = summary.outliers.keep_event(jnp.hstack([time, value, *given]), self.summary.count)
        summary = summary.replace(outliers=record)
        is_due = (record.offered == self._reviews[0]) | (record.offered == self._reviews[1])
        return rarely(is_due, lambda each: self.replace(summary=each)._review(), summary)

    def _filter(self, value: Array, time: Array, gap: Array, *given: Any) -> FilterSummary:
        """Take an event into the filter, whatever its value."""
        state = self._prepare(time, gap, *given)
        belief, innovation = state._predict_and_update(gap, state._design(time, *given), value)
        return _add_innovation(state.summary, belief, innovation)

    def _filter_robustly(
        self, known: Verdict, best: Any, value: Array, time: Array, gap: Array, *given: Any
    ) -> FilterSummary:
        """Count an event, and skip it, restart the level at it, or take it into the filter.

        It is judged by the forecast of the filter `best`.
        """
        record, count = self.summary.outliers, self.summary.count
        is_wild, usual = self._screen_inputs(*given)
        known = known._replace(is_outlier=known.is_outlier | is_wild)
        recorded = select_tree(known.is_outlier & record.can_skip(count), usual, given)
        elapsed = jnp.where(self.summary.used > 0, gap, 0.0)
        state = self._prepare(time, elapsed, *recorded)
        summary: FilterSummary = state.summary
        design = state._design(time, *given)
        belief, innovation = state._predict_and_update(elapsed, design, value)
        miss = state._forecast_error(best, value, innovation)
        record, verdict = record.judge(miss, known, count, can_jump=self._has_level)

        def leave_out(_: FilterSummary) -> FilterSummary:
            predicted = state._predict(elapsed)
            restarted = predicted.restart_first(design, value)
            belief = select_tree(verdict.is_jump, restarted, predicted)
            return summary.with_belief(belief)

        after = _add_innovation(summary, belief, innovation)
        after = rarely(verdict.is_outlier | verdict.is_jump, leave_out, after)
        return _count_event(after.replace(outliers=record), time, gap)

    def _forecast_error(self, best: Array, value: Array, innovation: Innovation) -> ForecastError:
        """Return a value's error under one filter."""
        summary: FilterSummary = self.summary
        df = summary.used - self._spent_events()
        parts = innovation.error, innovation.squares, summary.squares
        error, square, total = (take_entry(part, best) for part in parts)
        return ForecastError(value - error, error, square, total, df)

    def _misfits(self) -> Array:
        """Return −2 times each filter's log likelihood, less a constant."""
        summary: FilterSummary = self.summary
        if self.noise_sd is not None:
            return jnp.asarray(summary.log_det + summary.squares / self.noise_sd**2)
        df = summary.used - self._spent_events()
        return jnp.asarray(summary.log_det + df * vectorised.log(or_one(summary.squares)))

    def _spent_events(self) -> Numbers:
        """Count the events that it takes to find a flat start."""
        return len(self._initial_state()[0])

    def _review(self) -> FilterSummary:
        """Return the summary of the first events, filtered again if hindsight judges them anew."""
        summary: FilterSummary = self.summary
        record: OutlierRecord = summary.outliers
        times, values = record.first_events[:2]
        given = (record.first_events[2:].T,) if len(record.first_events) > 2 else ()

        def design(time: Array, *given: Array) -> Array:
            return self._design_before(
                self._design(time, *given), (time - summary.time) / self.step
            )

        designs = jax.vmap(design)(times, *given).T
        events, count = record.first_events[1:], summary.count
        verdicts, kurtosis = review_events(events, designs, count, has_level=self._has_level)

        def replay(before: FilterSummary, event: tuple[Any, ...]) -> tuple[FilterSummary, None]:
            state, (verdict, value, time, *given) = self.replace(summary=before), event
            gap = state._time_and_gap(time, before.time)[1]
            best = vectorised.argmin(state._misfits())
            after = state._filter_robustly(verdict, best, value, time, gap, *given)
            after = after.replace(outliers=after.outliers.replace(kurtosis=kurtosis))
            return select_tree(before.count < count, after, before), None

        usual = self._usual_variances(summary.pace)

        def refilter(_: FilterSummary) -> FilterSummary:
            kept = {"first_events": record.first_events, "offered": record.offered}
            start = self.empty().replace(anchors=usual)
            after = lax.scan(replay, start, (verdicts, values, times, *given))[0]
            return after.replace(outliers=after.outliers.replace(**kept))

        is_needed = (verdicts.is_outlier | verdicts.is_jump).any() | (record.skipped > 0)
        if summary.window is not None:
            # So few filters are only as good as their first anchors, which one gap has set.
            gaps = jnp.diff(times) / self.step
            first = take_entry(gaps, (gaps > 0).argmax()) / or_one(summary.pace.usual)
            is_needed |= (jnp.abs(first - 1) > _UNLIKE_GAPS) & (first < _STRAY_GAPS)
        return rarely(is_needed, refilter, summary)

    def _prepare(self, time: Array, gap: Array, *given: Any) -> Self:
        """Return this state with all that it keeps beside the belief brought up to an event."""
        state = self.replace(summary=self._record_inputs(time, *given))
        if not self._bank_shape:
            return state
        summary: FilterSummary = state.summary
        pace = summary.pace.add(gap)
        anchors = jnp.where(summary.anchors > 0, summary.anchors, state._usual_variances(pace))
        return state.replace(summary=summary.replace(pace=pace, anchors=anchors))

    def _with_suitable_grid(self, gap: Array) -> tuple[Self, Array]:
        """Return this state, with its grid moved if an event after a gap finds that due.

        The number of the filter that fits best is returned too.
        """
        mover = GridMover(
            self._axes,
            likelihood=lambda summary: self.replace(summary=summary)._likelihood(),
            misfits=lambda summary: self.replace(summary=summary)._misfits(),
            add_missed_drift=self._add_missed_drift,
        )
        variances = self._usual_variances(self.summary.pace.add(gap))
        summary, best = mover.move_if_due(self.summary, variances)
        return self.replace(summary=summary), best

    def _add_missed_drift(self, belief: Belief, shortfalls: list[Numbers]) -> Belief:
        """Return a belief for filters whose ratios exceed those of their history by `shortfalls`.

        Without the drift that they missed, they would be too sure of all that the latest value did
        not measure.
        """
        if len(self._names) == 1:
            return belief
        missed = self._rates(shortfalls) * self.summary.pace.longest
        directions = self._drift_components(jnp.zeros(()))[0]
        return belief.drift(directions[1:], missed[1:])

    def _likelihood(self) -> Likelihood:
        """Return what the values say of each filter of the bank."""
        summary: FilterSummary = self.summary
        factors = or_one(self._usual_variances(summary.pace)) / or_one(summary.anchors)
        terms = Likelihood(summary.log_det, summary.squares, self._residual_df().min(), factors)
        if self.noise_sd is not None:
            return terms._replace(noise=self.noise_sd**2, is_noise_known=True)
        if self.drift_sd is None:
            return terms
        noise = or_one(summary.anchors[0]) / self._grid.ratios()[0]
        is_known = (summary.anchors[0] > 0) & self._has_forecast_error()
        return terms._replace(noise=noise, is_noise_known=is_known)

    def _residual_df(self) -> Array:
        """Count the events that were not spent on finding a flat start."""
        given = 0 if self.sd is None else len(self._names)
        return jnp.asarray(self.summary.used - self._belief.rank + given)

    def _has_forecast_error(self) -> Array:
        """Return whether some value has been compared with a forecast across a gap."""
        return jnp.asarray((self.summary.pace.gaps > 0) & (self._residual_df() > 0).all())

    @property
    def _axes(self) -> tuple[Axis, ...]:
        """The axis of each ratio that is learned. There is none if noise and drift are given."""
        if self.drift_sd is not None:
            return (FIXED_AXIS,) if self.noise_sd is None else ()
        if len(self._drift_axes) == 1 and not self._has_large_filters:
            return (FIXED_AXIS,)
        if self.noise_sd is None:
            return self._drift_axes
        return tuple(axis.for_given_noise() for axis in self._drift_axes)

    @property
    def _has_large_filters(self) -> bool:
        return False

    @property
    def _grid(self) -> Grid:
        return window.grid_in(self._axes, self.summary.window)

    @property
    def _bank_shape(self) -> tuple[int, ...]:
        return (Grid.whole(self._axes).filters,) if self._axes else ()

    @property
    def _has_proper_start(self) -> bool:
        return self.sd is not None

    @property
    def _has_level(self) -> bool:
        """Whether the first entry of the state is added to every value, and so can jump."""
        return True

    @property
    def _reviews(self) -> tuple[int, ...]:
        """The numbers of events at which a key's first events are reviewed."""
        return tuple(len(self._initial_state()[0]) + spare for spare in REVIEWS)

    @property
    def _belief(self) -> Belief:
        summary: FilterSummary = self.summary
        return summary.general_belief()

    def _initial_state(self) -> tuple[Numbers, Numbers]:
        """Return the mean and precision of each entry of the state at the first event."""
        zeros = np.zeros(len(self._names))
        precision = 0 if self.sd is None else (self.noise_sd / self.sd) ** 2
        return zeros + (0 if self.mean is None else self.mean), zeros + precision

    def _time_and_gap(self, time: Numbers, after: Array) -> tuple[Array, Array]:
        """Return an event's time, and how many steps that is past the latest event.

        An event with no time comes one step after `after`.
        """
        time = jnp.where(time == NO_TIME, after + self.step, time)
        return time, jnp.where(self.summary.count > 0, (time - self.summary.time) / self.step, 0.0)

    def _given_drift(self) -> Array:
        """Return each parameter's `drift_sd`."""
        return jnp.broadcast_to(self.drift_sd, len(self._names))

    def _grid_variances(self) -> Array:
        """Return the variance per step that each axis gives each parameter, at a rate of 1."""
        return self._drift_shares() if self.drift_sd is None else self._given_drift()[None] ** 2

    def _usual_variances(self, pace: GapStatistics) -> Array:
        """Return the variance that each axis adds to a value over the usual gap, at a rate of 1."""
        return (self._grid_variances() * self._unit_variances(pace.usual)[None]).sum(1)

    def _rates(self, ratios: list[Numbers] | None = None) -> Array:
        """Return the drift's variance per step over the noise's, by parameter and filter.

        `ratios` may stand in for those of the grid.
        """
        if not self._bank_shape:
            return jnp.square(self._given_drift() / self.noise_sd)
        # The division comes first, since XLA keeps its result and would repeat a product.
        rates = map(jnp.divide, ratios or self._grid.ratios(), or_one(self.summary.anchors))
        return functools.reduce(jnp.add, map(jnp.outer, self._grid_variances(), rates))


def _add_innovation(summary: FilterSummary, belief: Any, innovation: Innovation) -> FilterSummary:
    """Return the summary with the belief after a value, and with that value's likelihood."""
    if summary.squares is None:
        return summary.replace(belief=belief)
    log_det = summary.log_det + vectorised.log(innovation.growth)
    squares = summary.squares + innovation.squares
    return summary.replace(belief=belief, log_det=log_det, squares=squares)


def _count_event(summary: FilterSummary, time: Array, gap: Array) -> FilterSummary:
    return summary.replace(count=summary.count + 1, time=jnp.where(gap >= 0, time, jnp.nan))
