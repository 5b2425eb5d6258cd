"""One key's filter for parameters that drift: its clock, and its step from event to event."""

import functools
from abc import abstractmethod
from dataclasses import field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.errors import UsageError
from streambayes.inference.kalman_information import Information, Surprise
from streambayes.models.drift_ladder import SINGLE, Ladder, Pace, followed, slid
from streambayes.models.drift_outliers import OutlierRecord, is_outlying
from streambayes.models.inputs import NO_TIME, NON_NEGATIVE, POSITIVE, REAL
from streambayes.models.model import Model
from streambayes.models.priors import parameter
from streambayes.models.wrapper import chosen
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_HEADROOM = 16
"""Octaves added to a ladder where the noise is given, and so cannot grow to meet the drift."""


class Track(Pytree):
    """One key's filter, or bank of them. A part that the model's settings do not need is None."""

    count: Numbers
    time: Numbers
    """Of the latest event. NaN once an event has come out of order."""
    belief: Any
    log_det: Numbers = None
    squares: Numbers = None
    pace: Any = None
    anchors: Numbers = None
    """For each ladder, what its ratios are divided by to give rates. 0 before the first gap."""
    seen: Any = None
    """Anything that the model keeps about its other inputs."""
    outliers: Any = None
    """An `OutlierRecord`, where the noise is learned."""

    @property
    def used(self) -> Numbers:
        """The number of events in the filter."""
        return self.count if self.outliers is None else self.count - self.outliers.skipped


class Filtered(Model):
    """Parameters that wander in continuous time, and values that measure them through noise.

    Variances are kept in units of the noise's, so that one filter serves for any size of it.
    """

    noise_sd: Numbers = field(default=None, kw_only=True)
    drift_sd: Numbers = field(default=None, kw_only=True)
    step: Numbers = field(default=1.0, kw_only=True)
    mean: Numbers = field(default=None, kw_only=True)
    sd: Numbers = field(default=None, kw_only=True)
    now: Numbers = field(init=False)

    added_fields: ClassVar[tuple[str, ...]] = ("outliers",)

    def __post_init__(self) -> None:
        if self.mean is not None and self.sd is None:
            raise UsageError("The prior has mean but no sd. Give sd too.")
        if self.sd is not None and self.noise_sd is None:
            raise UsageError("A prior sd is weighed against the noise. Give --noise-sd too.")
        self._settle(step=parameter("step", self.step, POSITIVE), now=np.float64(NO_TIME))
        supports = {"noise_sd": POSITIVE, "drift_sd": NON_NEGATIVE, "mean": REAL, "sd": POSITIVE}
        for name, support in supports.items():
            if (given := getattr(self, name)) is not None:
                shape = () if name == "noise_sd" else (len(self._names),)
                self._settle(**{name: parameter(name, given, support, shape)})
        super().__post_init__()

    def empty(self) -> Track:
        zero, each = np.zeros(()), np.zeros(self._bank)
        track = Track(zero, zero, Information.of(*self._start(), self._bank))
        if self._bank:
            track = track.replace(pace=Pace(zero, zero, zero), anchors=np.zeros(len(self._bank)))
        if self.noise_sd is None:
            features = sum(len(part.entries or ()) for part in self.inputs)
            track = track.replace(outliers=OutlierRecord.empty(len(track.belief.reach), features))
        return track.replace(log_det=each, squares=each) if self._bank or self._proper else track

    def at(self, time: Numbers) -> Self:
        """The belief carried forward to `time`. Later events still follow on from the last one."""
        return self.replace(now=as_float64(time))

    @property
    @abstractmethod
    def _names(self) -> tuple[str, ...]:
        """Of the parameters that drift, which come first in the filter's state."""

    @property
    @abstractmethod
    def _kinds(self) -> tuple[Ladder, ...]:
        """A ladder for each kind of drift that is learned apart from the others."""

    @abstractmethod
    def _shapes(self) -> Array:
        """For each of `_kinds`, each parameter's share of the drift's variance."""

    @abstractmethod
    def _exposures(self, gap: Array) -> Array:
        """The variance that a value gains over a gap from each parameter, if its rate is 1."""

    @abstractmethod
    def _moves(self, gap: Array) -> tuple[Array, Array]:
        """The drift over a gap as independent moves: directions, and each filter's variances."""

    @abstractmethod
    def _design(self, time: Array, *given: Any) -> Array:
        """What a value measures, as a combination of the filter's state."""

    def _noted(self, time: Array, *given: Any) -> Track:
        """The summary, with what it keeps about an event's other inputs brought up to date."""
        track: Track = self.summary
        return track

    def _screened(self, *given: Any) -> tuple[Numbers, tuple[Any, ...]]:
        """Whether an event's other inputs are outliers, and ordinary ones to note if so."""
        return False, given

    def _carried(self, gap: Array) -> Information:
        """The belief after a gap, before any drift."""
        return self._belief

    def _drifted(self, gap: Array) -> Any:
        """The belief after a gap that ends with no value."""
        return self._carried(gap).drifted(*self._moves(gap))

    def _stepped(self, gap: Array, design: Array, value: Array) -> tuple[Any, Surprise]:
        belief: Information = self._drifted(gap)
        return belief.measured(design, value)

    @in_float64
    def _observed(self, value: Numbers, time: Numbers, *given: Any) -> Track:
        time, gap = self._placed(time, self.summary.time)
        observed = type(self)._filtered if self.summary.outliers is None else type(self)._guarded
        track = observed(self, as_float64(value), time, gap, *given)
        return track.replace(count=track.count + 1, time=jnp.where(gap >= 0, time, jnp.nan))

    def _filtered(self, value: Array, time: Array, gap: Array, *given: Any) -> Track:
        state = self._prepared(time, gap, *given)
        return _measured(state.summary, *state._stepped(gap, state._design(time, *given), value))

    def _guarded(self, value: Array, time: Array, gap: Array, *given: Any) -> Track:
        """As `_filtered`, but an outlier is skipped."""
        track: Track = self.summary
        track = lax.cond(track.outliers.is_check_due, self._checked, lambda same: same, track)
        gap, state = jnp.where(track.used > 0, gap, 0.0), self.replace(summary=track)
        is_outlier, ordinary = state._screened(*given)
        state = state._prepared(time, gap, *ordinary)
        track = state.summary
        belief, surprise = state._stepped(gap, state._design(time, *given), value)
        df = track.used - len(self._start()[0])
        has_scale = (track.squares > 0).all() | track.outliers.dwarfs_constant(value)
        is_outlier |= has_scale & is_outlying(surprise.squares, track.squares, df).all()
        record, skip = track.outliers.after(jnp.hstack([value, *given]), track.count, is_outlier)
        skipped = track.replace(belief=state._drifted(gap))
        after: Track = chosen(skip, skipped, _measured(track, belief, surprise))
        return after.replace(outliers=record)

    def _checked(self, track: Track) -> Track:
        """The summary, or an empty filter if there was an outlier among its first events."""
        fresh = self.empty().replace(
            count=track.count, time=track.time, outliers=track.outliers.restarted(track.count)
        )
        checked: Track = chosen(track.outliers.first_has_outlier(track.count), fresh, track)
        return checked

    def _prepared(self, time: Array, gap: Array, *given: Any) -> Self:
        """This state with all that it keeps beside the belief brought up to an event."""
        state = self.replace(summary=self._noted(time, *given))
        return state.replace(summary=state._paced(gap)) if self._bank else state

    def _paced(self, gap: Array) -> Track:
        """The summary with its ladders moved to suit the gaps, this one included."""
        track: Track = self.summary
        pace = track.pace.after(gap)
        anchors, octaves = followed(track.anchors, self._usual(pace))
        paced = track.replace(pace=pace, anchors=anchors)
        slide = functools.partial(slid, self._ladders, octaves)

        def moved(belief: Any, log_det: Array, squares: Array) -> tuple[Any, Array, Array]:
            belief = belief.each(slide)
            if len(self._names) > 1:
                # A filter that takes over a slower one's history would be too sure of all that the
                # latest value did not measure, so it is given the drift that it missed.
                missed = self.replace(summary=paced)._rates() - slide(self._rates())
                directions = self._moves(jnp.zeros(()))[0]
                variances = jnp.maximum(missed, 0.0) * track.pace.longest
                belief = belief.drifted(directions[1:], variances[1:])
            return belief, slide(log_det), slide(squares)

        parts = track.belief, track.log_det, track.squares
        belief, log_det, squares = lax.cond((octaves != 0).any(), moved, lambda *x: x, *parts)
        return paced.replace(belief=belief, log_det=log_det, squares=squares)

    @property
    def _ladders(self) -> tuple[Ladder, ...]:
        if self.drift_sd is not None:
            return (SINGLE,) if self.noise_sd is None else ()
        if len(self._kinds) == 1:
            return (SINGLE,)
        more = 0 if self.noise_sd is None else _HEADROOM
        return tuple(ladder._replace(high=ladder.high + more) for ladder in self._kinds)

    @property
    def _bank(self) -> tuple[int, ...]:
        return tuple(len(ladder.octaves) for ladder in self._ladders)

    @property
    def _proper(self) -> bool:
        return self.sd is not None

    @property
    def _belief(self) -> Information:
        belief: Information = self.summary.belief
        return belief

    def _start(self) -> tuple[Numbers, Numbers]:
        """The mean and precision of each entry of the state at the first event."""
        zeros = np.zeros(len(self._names))
        precision = 0 if self.sd is None else (self.noise_sd / self.sd) ** 2
        return zeros + (0 if self.mean is None else self.mean), zeros + precision

    def _placed(self, time: Numbers, after: Array) -> tuple[Array, Array]:
        """The time of an event, and how many steps that is past the latest one."""
        time = jnp.where(time == NO_TIME, after + self.step, time)
        return time, jnp.where(self.summary.count > 0, (time - self.summary.time) / self.step, 0.0)

    def _given_drift(self) -> Array:
        """Each parameter's `drift_sd`."""
        return jnp.broadcast_to(self.drift_sd, len(self._names))

    def _groups(self) -> Array:
        """For each ladder, the variance per step that it gives each parameter at a rate of 1."""
        return self._shapes() if self.drift_sd is None else self._given_drift()[None] ** 2

    def _usual(self, pace: Pace) -> Array:
        return (self._groups() * self._exposures(pace.usual)[None]).sum(1)

    def _rates(self) -> Array:
        """The drift's variance per step over the noise's, for each parameter and each filter."""
        if not self._bank:
            return jnp.square(self._given_drift() / self.noise_sd)
        ratios = np.meshgrid(*(2**ladder.octaves for ladder in self._ladders), indexing="ij")
        groups = self._groups() / or_one(self.summary.anchors)[:, None]
        parts = map(functools.partial(jnp.tensordot, axes=0), groups, ratios)
        return functools.reduce(jnp.add, parts)


def _measured(track: Track, belief: Any, surprise: Surprise) -> Track:
    """The summary with the belief after a value, and with that value's likelihood."""
    if track.squares is None:
        return track.replace(belief=belief)
    log_det = track.log_det + _log(surprise.growth)
    return track.replace(belief=belief, log_det=log_det, squares=track.squares + surprise.squares)


def _log(x: Array) -> Array:
    """Of positive numbers. XLA takes its own one at a time, at 40% of a bank's cost."""
    fraction, exponent = jnp.frexp(x)
    low = fraction < np.sqrt(0.5)
    fraction = jnp.where(low, 2 * fraction, fraction)
    ratio = (fraction - 1) / (fraction + 1)
    # The series of 2 artanh(ratio), to the last term that rounding leaves.
    series = jnp.zeros_like(ratio)
    for power in range(19, 0, -2):
        series = series * ratio**2 + 2 / power
    return jnp.add(ratio * series, np.log(2) * (exponent - low).astype(np.float64))
