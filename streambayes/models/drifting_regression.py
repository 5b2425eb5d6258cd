"""Linear regression whose coefficients wander."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.drift_answers import Drifting
from streambayes.models.drift_base import Track
from streambayes.models.drift_ladder import WALK, Ladder
from streambayes.models.drift_outliers import is_outlying
from streambayes.models.entry import Entry
from streambayes.models.inputs import NO_TIME, REAL, Input
from streambayes.models.names import checked_names
from streambayes.models.priors import condition
from streambayes.models.wrapper import TIME
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static


class Spread(Pytree):
    """Where one key's features have lain."""

    origin: Numbers
    """The first event's, from which all are measured. 0 without an intercept."""
    mean: Numbers
    variance: Numbers


class DriftingRegression(Drifting):
    """A regression whose coefficients take random walks in continuous time.

        value ~ Normal(xᵀβ, noise_sd²)
        βⱼ after a gap of d steps ~ Normal(βⱼ, d · drift_sdⱼ²)

    `drift_sd`, and the `mean` and `sd` of β at the first event, are one number or one for each
    coefficient with the intercept first. The start is flat without them.

    If `drift_sd` is not given, two drifts are learned: one for the height of the plane at the
    features' mean so far, and one that the slopes share, each per sd of its own feature. So no
    feature's unit or origin matters.

    >>> import streambayes as sb
    >>> prior = DriftingRegression(["x"], intercept=False, noise_sd=2, drift_sd=1)
    >>> state = sb.update(prior, [4, 7], features=[[1], [1]], time=[0, 4])
    >>> print(state.posterior().mean().round(9), f"{state.predictive([10]).mean():.6g}")
    [6.] 60
    """

    features: Sequence[str] = static()
    intercept: bool = static(default=True)

    name: ClassVar[str] = "drifting-regression"

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, bool | np.bool_):
            raise UsageError(f"intercept is {self.intercept!r}, but must be True or False.")
        features = checked_names("features", self.features)
        self._settle(features=features, intercept=bool(self.intercept))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input("value"), Input("features", entries=tuple(self.features)), TIME

    def empty(self) -> Track:
        return super().empty().replace(seen=Spread(*np.zeros((3, len(self.features)))))

    def observe(self, value: Numbers, features: Numbers, time: Numbers = NO_TIME) -> Any:
        return self._observed(value, time, as_float64(features))

    def predictive(self, features: Any, time: Any = NO_TIME) -> Univariate:
        """The value of an event with these features at this time, or of one for each row."""
        points, size = condition("features", features, REAL), len(self.features)
        if points.shape[-1:] != (size,):
            raise UsageError(
                f"features has shape {points.shape}, but must be ({size},) or (rows, {size}), "
                f"for {', '.join(self.features)}."
            )
        if points.ndim > 1 and np.shape(time) not in ((), points.shape[:-1]):
            raise UsageError(
                f"time has shape {np.shape(time)}, but must be one number, or one for each row "
                "of features."
            )
        return self._predictive(time, points)

    @property
    def _names(self) -> tuple[str, ...]:
        if not self.intercept:
            return tuple(self.features)
        spare = "intercept_feature"
        while spare in self.features:
            spare += "_feature"
        return "intercept", *(spare if name == "intercept" else name for name in self.features)

    @property
    def _kinds(self) -> tuple[Ladder, ...]:
        return (WALK,) * (1 + self.intercept)

    def _shapes(self) -> Array:
        sizes = self._exposures(jnp.ones(()))
        shares = jnp.where(sizes > 0, 1 / or_one(sizes), 0.0)
        first = np.arange(len(sizes)) == 0
        return jnp.stack([first * shares, ~first * shares]) if self.intercept else shares[None]

    def _exposures(self, gap: Array) -> Array:
        seen: Spread = self.summary.seen
        return gap * self._with_one(seen.variance + (seen.mean - self._pivot()) ** 2)

    def _moves(self, gap: Array) -> tuple[Array, Array]:
        directions = jnp.eye(len(self._names))
        if self.intercept:
            directions = directions.at[1:, 0].set(-self._pivot())
        return directions, self._rates() * gap

    def _pivot(self) -> Array:
        """The features at which a slope's drift leaves the value as it was."""
        seen: Spread = self.summary.seen
        return jnp.asarray(seen.mean if self.intercept and self.drift_sd is None else -seen.origin)

    def _design(self, time: Array, *given: Any) -> Array:
        return self._with_one(given[0] - self.summary.seen.origin)

    def _picks(self) -> Numbers:
        picks = jnp.eye(len(self._names))
        return picks.at[0, 1:].set(-self.summary.seen.origin) if self.intercept else picks

    def _screened(self, *given: Any) -> tuple[Numbers, tuple[Any, ...]]:
        track: Track = self.summary
        mean, total = track.seen.origin + track.seen.mean, track.seen.variance * track.used
        is_far = ((total > 0) & is_outlying((given[0] - mean) ** 2, total, track.used)).any()
        is_skipped = is_far & track.outliers.would_skip(track.count)
        return is_far, (jnp.where(is_skipped, mean, given[0]),)

    def _noted(self, time: Array, *given: Any) -> Track:
        track: Track = self.summary
        seen: Spread = track.seen
        if self.intercept:
            # The filter's intercept is the height at the origin, so that an offset costs no digits.
            moved = jnp.where(track.used > 0, 0.0, given[0])
            seen = seen.replace(origin=seen.origin + moved)
            track = track.replace(belief=self._belief.sheared(moved))
        gap, share = given[0] - seen.origin - seen.mean, 1 / (track.used + 1)
        variance = (1 - share) * (seen.variance + share * gap * gap)
        return track.replace(seen=Spread(seen.origin, seen.mean + share * gap, variance))

    def _with_one(self, entries: Array) -> Array:
        return jnp.append(1.0, entries) if self.intercept else entries


ENTRY = Entry(
    (DriftingRegression,),
    group="Over time",
    about="How a measurement depends on other columns now: regression with drifting coefficients.",
    use_when="As for regression, where the slopes or the intercept change with time. --noise-sd "
    "and --drift-sd, per --step, are learned if not given.",
    parameters="intercept (unless --no-intercept), and a slope under each feature's name.",
    prior="mean,sd: the coefficients at the first event, as one number or a list with the "
    "intercept first; flat by default, and they need --noise-sd.",
    example="--model drifting-regression --value arr_delay --features dep_delay --time time_hour",
)
