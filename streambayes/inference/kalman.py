"""The Kalman filter and smoother, for any linear-Gaussian model."""

from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arguments import checked_cov, checked_numbers, cholesky
from streambayes.distributions.arrays import Numbers, in_float64, is_traced
from streambayes.distributions.gaussian import Gaussian
from streambayes.errors import UsageError
from streambayes.inference import kalman_passes as passes
from streambayes.inference.kalman_passes import Maps
from streambayes.inference.kalman_steps import Affine
from streambayes.pytree import Pytree

_AXES = {
    "transition": 2,
    "drift_cov": 2,
    "transition_offset": 1,
    "observation": 2,
    "noise_cov": 2,
    "observation_offset": 1,
}
"""How many axes each part has at one time."""


class Estimates(NamedTuple):
    """A belief for each row of the values. What is unknown under a diffuse start is NaN."""

    states: Gaussian
    """A batch over time, whose `mean()`, `sd()` and `cov()` have a leading axis."""
    log_likelihoods: Array
    """Of each row given those before it, and 0 for a row that is missing.

    Of the rows that are spent on finding a diffuse start, only the sum has a meaning.
    """
    last: Gaussian

    @property
    def log_likelihood(self) -> Array:
        return self.log_likelihoods.sum(-1)


class Kalman(Pytree):
    """A hidden state x that moves linearly, and values y that measure it.

        yₜ   = observation · xₜ + observation_offset + Normal(0, noise_cov)
        xₜ₊₁ = transition · xₜ + transition_offset + Normal(0, drift_cov)

    A covariance is a matrix, a variance for each entry or one for all, and may be singular. Any
    part may vary with time: give it in full, with a leading axis over the rows of the values.
    Only Cholesky factors are carried, so no covariance can turn negative.

    >>> walk = Kalman(transition=1, drift_cov=1, observation=1, noise_cov=2)
    >>> print(walk.filter([4, np.nan, 7]).states.mean()[:, 0].round(9))
    [4. 4. 6.]
    >>> print(walk.smooth([4, np.nan, 7]).states.mean()[:, 0].round(9))
    [5.  5.5 6. ]
    """

    transition: Numbers
    drift_cov: Numbers
    observation: Numbers
    noise_cov: Numbers
    transition_offset: Numbers = field(default=0.0, kw_only=True)
    observation_offset: Numbers = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        parts = {name: checked_numbers(name, getattr(self, name)) for name in _AXES}
        for name in ("transition", "observation"):
            parts[name] = parts[name].reshape(1, -1) if parts[name].ndim < 2 else parts[name]
        size, width = parts["transition"].shape[-1], parts["observation"].shape[-2]
        shapes = (size, size), (size, size), (size,), (width, size), (width, width), (width,)
        for (name, part), shape in zip(parts.items(), shapes, strict=True):
            self._settle(**{name: _shaped(name, part, shape)})
        if len(set(self._lengths().values())) > 1:
            listed = ", ".join(f"{name} has {length}" for name, length in self._lengths().items())
            raise UsageError(f"The parts that vary with time must have one length, but {listed}.")

    @in_float64
    def filter(self, values: Any, start: Gaussian | None = None) -> Estimates:
        """Each state given the values up to its own. A NaN among them is missing.

        `start` is the belief about the first state before its value is seen. Without it the
        start is flat, and the likelihood is the diffuse one of Durbin and Koopman.
        """
        return self._estimates(values, start, smooth=False)

    @in_float64
    def smooth(self, values: Any, start: Gaussian | None = None) -> Estimates:
        """Each state given all the values. The arguments and likelihoods are those of `filter`."""
        return self._estimates(values, start, smooth=True)

    @in_float64
    def predict(self, belief: Gaussian) -> Gaussian:
        """The state one step on: the `start` from which to filter the next batch."""
        self._require_steady("predict")
        later: Gaussian = passes.predicted(self._maps(), self._belief("belief", belief))
        return later

    @in_float64
    def forecast(self, belief: Gaussian, steps: int) -> Gaussian:
        """The value, noise included, at each of so many steps after the state `belief`."""
        self._require_steady("forecast")
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise UsageError(f"steps is {steps!r}, but must be a whole number from 1 up.")
        values: Gaussian = passes.forecasts(self._maps(), self._belief("belief", belief), steps)
        return values

    def _estimates(self, values: Any, start: Gaussian | None, *, smooth: bool) -> Estimates:
        values, start = self._values(values), self._belief("start", start)
        return Estimates(*passes.estimated(self._maps(), values, start, smooth=smooth))

    def _lengths(self) -> dict[str, int]:
        parts = {name: getattr(self, name) for name in _AXES}
        return {name: len(part) for name, part in parts.items() if part.ndim > _AXES[name]}

    def _maps(self) -> Maps:
        def factor(cov: Array) -> Array:
            return jnp.asarray(cholesky(cov) if cov.ndim == 2 else jax.vmap(cholesky)(cov))

        move = Affine(self.transition, self.transition_offset, factor(self.drift_cov))
        return Maps(move, Affine(self.observation, self.observation_offset, factor(self.noise_cov)))

    def _values(self, given: Any) -> Numbers:
        values, width = checked_numbers("values", given, missing=True), self.noise_cov.shape[-1]
        values = values[:, None] if values.ndim == width == 1 else values
        length = max(self._lengths().values(), default=None)
        if values.shape[1:] != (width,) or not len(values) or length not in (None, len(values)):
            raise UsageError(
                f"values has shape {np.shape(given)}, but must be ({length or 'rows'}, {width}). "
                "For many series, use jax.vmap."
            )
        return values

    def _belief(self, name: str, belief: Any) -> Any:
        size = self.transition.shape[-1]
        if (belief is not None or name != "start") and not isinstance(belief, Gaussian):
            raise UsageError(f"{name} is {belief!r}, but must be a Gaussian.")
        if belief is not None and belief.size != size:
            raise UsageError(f"{name} has length {belief.size}, but the state has {size}.")
        return belief

    def _require_steady(self, method: str) -> None:
        if varying := self._lengths():
            raise UsageError(
                f"{min(varying)} varies with time, so {method} does not know what comes next. "
                "Extend it, and filter with NaN for the values to come."
            )


def _shaped(name: str, part: Numbers, shape: tuple[int, ...]) -> Numbers:
    """One part in full, with or without a leading axis."""
    if name.endswith("_cov") and part.ndim < 3:
        return checked_cov(name, part, shape[0])
    if name.endswith("_offset") and not part.ndim:
        return part + np.zeros(shape)
    if shape not in (part.shape, part.shape[1:]):
        raise UsageError(
            f"{name} has shape {part.shape}, but must be {shape}, or that for each row of values."
        )
    if name.endswith("_cov") and not is_traced(part):
        for row in np.unique(part, axis=0, return_index=True)[1]:
            checked_cov(f"{name}[{row}]", part[row], shape[0])
    return part.copy()
