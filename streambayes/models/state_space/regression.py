"""Linear regression whose coefficients drift."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.core.inputs import NO_TIME, Input
from streambayes.models.core.wrapper import TIME
from streambayes.models.regression.base import FeatureModel
from streambayes.models.state_space.base import StateSpaceModel
from streambayes.models.state_space.grid import WALK_AXIS, Axis
from streambayes.models.state_space.summary import FilterSummary
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_WILD_SDS, _WILD_RATIO = 30, 4
"""A feature is wild if it is so many sds from its mean, and would so multiply its variance."""


class FeatureMoments(Pytree):
    """The running mean and variance of one key's features."""

    origin: Numbers
    """The first event's features, from which all are measured. 0 without an intercept."""
    mean: Numbers
    variance: Numbers


class DriftingRegression(FeatureModel, StateSpaceModel):
    """A regression whose coefficients take random walks in continuous time.

        value ~ Normal(xᵀβ, noise_sd²)
        βⱼ after a gap of d steps ~ Normal(βⱼ, d · drift_sdⱼ²)

    `drift_sd`, and the `mean` and `sd` of β at the first event, are one number or one for each
    coefficient with the intercept first. The start is flat without them.

    If `drift_sd` is not given, two drifts are learned: one for the height of the plane at the
    features' mean so far, and one that the slopes share, each per sd of its own feature. So no
    feature's unit or origin matters.

    Args:
        features: The name of each feature.
        intercept: Whether to fit an intercept.
        noise_sd: The standard deviation of a value about what the model expects. It is learned if
            not given.
        step: The unit of time for the drift, in the unit of the events' times.
        drift_sd: The standard deviation of each coefficient's drift over one step.
        mean: The prior's mean for the coefficients at the first event.
        sd: The prior's standard deviation for them, which needs `noise_sd`.

    Example:
        >>> import streambayes as sb
        >>> prior = DriftingRegression(["x"], intercept=False, noise_sd=2, drift_sd=1)
        >>> state = sb.update(prior, [4, 7], features=[[1], [1]], time=[0, 4])
        >>> print(state.posterior().mean().round(9), f"{state.predictive([10]).mean():.6g}")
        [6.] 60
    """

    name: ClassVar[str] = "drifting-regression"

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input("value"), Input("features", entries=tuple(self.features)), TIME

    def empty(self) -> FilterSummary:
        return super().empty().replace(seen=FeatureMoments(*np.zeros((3, len(self.features)))))

    def observe(self, value: Numbers, features: Numbers, time: Numbers = NO_TIME) -> Any:
        return self._observe_event(value, time, as_float64(features))

    def predictive(self, features: Any, time: Any = NO_TIME) -> Univariate:
        """Return the distribution of a new event's value.

        Args:
            features: One number for each feature, or a row of them for each event.
            time: One time, or one for each row. By default, one step after the latest.
        """
        points = self._check_features(features)
        if points.ndim > 1 and np.shape(time) not in ((), points.shape[:-1]):
            raise UsageError(
                f"time has shape {np.shape(time)}, but must be one number, or one for each row "
                "of features."
            )
        return self._predictive(time, points)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.coefficient_names

    @property
    def _has_level(self) -> bool:
        return self.intercept

    @property
    def _drift_axes(self) -> tuple[Axis, ...]:
        return (WALK_AXIS,) * (1 + self.intercept)

    def _drift_shares(self) -> Array:
        sizes = self._unit_variances(jnp.ones(()))
        shares = jnp.where(sizes > 0, 1 / or_one(sizes), 0.0)
        first = np.arange(len(sizes)) == 0
        return jnp.stack([first * shares, ~first * shares]) if self.intercept else shares[None]

    def _unit_variances(self, gap: Array) -> Array:
        moments: FeatureMoments = self.summary.seen
        return gap * self._with_intercept(moments.variance + (moments.mean - self._pivot()) ** 2)

    def _drift_components(self, gap: Array) -> tuple[Array, Array]:
        directions = jnp.eye(len(self._names))
        if self.intercept:
            directions = directions.at[1:, 0].set(-self._pivot())
        return directions, self._rates() * gap

    def _pivot(self) -> Array:
        """Return the features at which a slope's drift leaves the value as it was."""
        moments: FeatureMoments = self.summary.seen
        is_centred = self.intercept and self.drift_sd is None
        return jnp.asarray(moments.mean if is_centred else -moments.origin)

    def _design(self, time: Array, *given: Any) -> Array:
        return self._with_intercept(given[0] - self.summary.seen.origin)

    def _parameter_designs(self) -> Numbers:
        picks = jnp.eye(len(self._names))
        return picks.at[0, 1:].set(-self.summary.seen.origin) if self.intercept else picks

    def _screen_inputs(self, *given: Any) -> tuple[Numbers, tuple[Any, ...]]:
        summary: FilterSummary = self.summary
        mean, variance = summary.seen.origin + summary.seen.mean, summary.seen.variance
        limit = variance * jnp.maximum(_WILD_SDS**2, _WILD_RATIO * summary.used)
        is_wild = ((variance > 0) & ((given[0] - mean) ** 2 > limit)).any()
        return is_wild & (summary.count >= self._reviews[0]), (mean,)

    def _record_inputs(self, time: Array, *given: Any) -> FilterSummary:
        """Add an event's features to their running mean and variance."""
        summary: FilterSummary = self.summary
        moments: FeatureMoments = summary.seen
        if self.intercept:
            # The filter's intercept is the height at the origin, so that an offset costs no digits.
            moved = jnp.where(summary.used > 0, 0.0, given[0])
            moments = moments.replace(origin=moments.origin + moved)
            summary = summary.replace(belief=self._belief.shear(moved))
        gap, share = given[0] - moments.origin - moments.mean, 1 / (summary.used + 1)
        variance = (1 - share) * (moments.variance + share * gap * gap)
        moments = moments.replace(mean=moments.mean + share * gap, variance=variance)
        return summary.replace(seen=moments)

    def _with_intercept(self, entries: Array) -> Array:
        return jnp.append(1.0, entries) if self.intercept else entries
