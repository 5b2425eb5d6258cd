"""The square-root Kalman filter and smoother, for any linear-Gaussian model.

`Kalman` checks its arguments, and calls the steps and then the passes below it.

A diffuse start is a proper one plus a flat vector δ. Given δ the filter is an ordinary one whose
mean is linear in δ, and each whitened innovation is one row of a regression on δ. So no large
number ever stands in for infinity.
"""

import functools
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from streambayes.distributions.arrays import (
    Numbers,
    in_float64,
    is_traced,
    typed_jit,
    validate_integer,
)
from streambayes.distributions.linalg import factorise, triangularise_known
from streambayes.distributions.multivariate import gaussian
from streambayes.distributions.multivariate.base import (
    pivoted_cholesky,
    validate_array,
    validate_cov,
)
from streambayes.distributions.multivariate.gaussian import Gaussian
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.errors import UsageError
from streambayes.inference.information_filter import InformationForm
from streambayes.pytree import Pytree, index_tree

_SHORT = 4
"""A vector up to this length is quicker an entry at a time."""

_AXES = {
    "transition": 2,
    "drift_cov": 2,
    "transition_offset": 1,
    "observation": 2,
    "noise_cov": 2,
    "observation_offset": 1,
}
"""How many axes each part has at one time."""


class _NoisyMap(NamedTuple):
    """The map from x to matrix · x + offset + noise, where the noise has the factor `chol`."""

    matrix: Numbers
    offset: Numbers
    chol: Numbers


class _SystemMaps(NamedTuple):
    """The move out of a row's state, and its measurement. Any part may have an axis over rows."""

    move: _NoisyMap
    measure: _NoisyMap


class Estimates(NamedTuple):
    """The result of `Kalman.filter` or `Kalman.smooth`: a belief for each row of the values.

    What is still unknown under a diffuse start is NaN.

    Args:
        states: A batch of Gaussians over time, whose `mean()`, `sd()` and `cov()` have a leading
            axis.
        log_likelihoods: That of each row given those before it, and 0 for a row that is missing. Of
            the rows that are spent on finding a diffuse start, only the sum has a meaning.
        last: The belief about the last state.

    Example:
        >>> found = Kalman(1, 1, 1, 2).filter([4, np.nan, 7])
        >>> print(found.states.mean().shape, found.last.mean().round(9))
        (3, 1) [6.]
    """

    states: Gaussian
    log_likelihoods: Array
    last: Gaussian

    @property
    def log_likelihood(self) -> Array:
        """The log likelihood of all the values."""
        return self.log_likelihoods.sum(-1)


class Kalman(Pytree):
    """A linear-Gaussian state-space model, with its filter, smoother and forecasts.

    A hidden state x moves linearly, and the values y measure it:

        yₜ   = observation · xₜ + observation_offset + Normal(0, noise_cov)
        xₜ₊₁ = transition · xₜ + transition_offset + Normal(0, drift_cov)

    A covariance is a matrix, a variance for each entry or one for all, and may be singular. Any
    part may vary with time: give it in full, with a leading axis over the rows of the values. Only
    Cholesky factors are carried, so no covariance can turn negative.

    Args:
        transition: The square matrix that moves the state.
        drift_cov: The covariance of the noise in each move.
        observation: The matrix that measures the state. A vector is one row.
        noise_cov: The covariance of the noise in each measurement.
        transition_offset: What each move adds to the state: a vector, or one number for all.
        observation_offset: What each measurement adds: a vector, or one number for all.

    Example:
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
        parts = {name: validate_array(name, getattr(self, name)) for name in _AXES}
        for name in ("transition", "observation"):
            parts[name] = parts[name].reshape(1, -1) if parts[name].ndim < 2 else parts[name]
        size, width = parts["transition"].shape[-1], parts["observation"].shape[-2]
        shapes = (size, size), (size, size), (size,), (width, size), (width, width), (width,)
        for (name, part), shape in zip(parts.items(), shapes, strict=True):
            self._set_fields(**{name: _validate_part(name, part, shape)})
        if len(set(self._lengths().values())) > 1:
            listed = ", ".join(f"{name} has {length}" for name, length in self._lengths().items())
            raise UsageError(f"The parts that vary with time must have one length, but {listed}.")

    @in_float64
    def filter(self, values: Any, start: Gaussian | None = None) -> Estimates:
        """Estimate each state from the values up to its own.

        Args:
            values: A row of values for each time, or a vector if one is measured. A NaN is missing.
            start: The belief about the first state before its value is seen. Without it the start
                is flat, and the likelihood is the diffuse one of Durbin and Koopman.
        """
        return self._estimates(values, start, smooth=False)

    @in_float64
    def smooth(self, values: Any, start: Gaussian | None = None) -> Estimates:
        """Estimate each state from all the values. The likelihoods are those of `filter`.

        Args:
            values: A row of values for each time, or a vector if one is measured. A NaN is missing.
            start: The belief about the first state, as for `filter`.
        """
        return self._estimates(values, start, smooth=True)

    @in_float64
    def predict(self, belief: Gaussian) -> Gaussian:
        """Return the state one step on, which is the `start` from which to filter the next batch.

        Args:
            belief: The belief about the present state, such as the `last` of a filter's result.
        """
        self._require_constant("predict")
        return _predict(self._maps(), self._validate_belief("belief", belief))

    @in_float64
    def forecast(self, belief: Gaussian, steps: int) -> Gaussian:
        """Return the distribution of the value, noise included, at each of the steps to come.

        Args:
            belief: The belief about the present state, such as the `last` of a filter's result.
            steps: How many steps ahead to go.
        """
        self._require_constant("forecast")
        steps = validate_integer("steps", steps, 1)
        values: Gaussian = _forecast(self._maps(), self._validate_belief("belief", belief), steps)
        return values

    def _estimates(self, values: Any, start: Gaussian | None, *, smooth: bool) -> Estimates:
        values, start = self._validate_values(values), self._validate_belief("start", start)
        if is_traced(values):
            return Estimates(*_run_passes_shared(self._maps(), values, start, smooth))
        return Estimates(*_run_passes(self._maps(), values, start, smooth, ~jnp.isnan(values)))

    def _lengths(self) -> dict[str, int]:
        """The length of each part that varies with time."""
        parts = {name: getattr(self, name) for name in _AXES}
        return {name: len(part) for name, part in parts.items() if part.ndim > _AXES[name]}

    def _maps(self) -> _SystemMaps:
        def factor(cov: Array) -> Array:
            return pivoted_cholesky(cov) if cov.ndim == 2 else jax.vmap(pivoted_cholesky)(cov)

        move = _NoisyMap(self.transition, self.transition_offset, factor(self.drift_cov))
        measure = _NoisyMap(self.observation, self.observation_offset, factor(self.noise_cov))
        return _SystemMaps(move, measure)

    def _validate_values(self, given: Any) -> Numbers:
        values, width = validate_array("values", given, missing=True), self.noise_cov.shape[-1]
        values = values[:, None] if values.ndim == width == 1 else values
        length = max(self._lengths().values(), default=None)
        if values.shape[1:] != (width,) or not len(values) or length not in (None, len(values)):
            raise UsageError(
                f"values has shape {np.shape(given)}, but must be ({length or 'rows'}, {width}). "
                "For many series, use jax.vmap."
            )
        return values

    def _validate_belief(self, name: str, belief: Any) -> Any:
        size = self.transition.shape[-1]
        if (belief is not None or name != "start") and not isinstance(belief, Gaussian):
            raise UsageError(f"{name} is {belief!r}, but must be a Gaussian.")
        if belief is not None and belief.size != size:
            raise UsageError(f"{name} has length {belief.size}, but the state has {size}.")
        return belief

    def _require_constant(self, method: str) -> None:
        if varying := self._lengths():
            raise UsageError(
                f"{min(varying)} varies with time, so {method} does not know what comes next. "
                "Extend it, and filter with NaN for the values to come."
            )


def _validate_part(name: str, part: Numbers, shape: tuple[int, ...]) -> Numbers:
    """Check one part of the model, and return it in full, with or without a leading axis."""
    if name.endswith("_cov") and part.ndim < 3:
        return validate_cov(name, part, shape[0])
    if name.endswith("_offset") and not part.ndim:
        return part + np.zeros(shape)
    if shape not in (part.shape, part.shape[1:]):
        raise UsageError(
            f"{name} has shape {part.shape}, but must be {shape}, or that for each row of values."
        )
    if name.endswith("_cov") and not is_traced(part):
        for row in np.unique(part, axis=0, return_index=True)[1]:
            validate_cov(f"{name}[{row}]", part[row], shape[0])
    return part.copy()


class _Belief(NamedTuple):
    """A belief about the state given δ: Normal(mean + loadings · δ, chol · cholᵀ).

    Under a proper start δ has no entries.

    Only `mean` depends on the values, so under `vmap` the rest can be worked out once for all.
    """

    mean: Array
    loadings: Array
    chol: Array

    def propagate(self, by: _NoisyMap) -> "_Belief":
        """Return the belief about the result of a noisy linear map."""
        chol = gaussian.propagate_factor(self.chol, by.matrix, by.chol)
        mean = _add_matvec(by.offset, by.matrix, self.mean)
        return _Belief(mean, by.matrix @ self.loadings, chol)

    def to_gaussian(self, diffuse: InformationForm | None) -> Gaussian:
        """Average δ out. An entry that depends on a part of it that is still flat is NaN."""
        if diffuse is None:
            return Gaussian._unchecked(loc=self.mean, chol=self.chol)
        shift, parts, open_ = jax.vmap(diffuse.project)(self.loadings)
        unknown = open_.any(1)
        chol = triangularise_known(jnp.hstack([self.chol, parts]), unknown)
        return Gaussian._unchecked(loc=jnp.where(unknown, jnp.nan, self.mean + shift), chol=chol)


def _initialise(start: Gaussian | None, move: _NoisyMap) -> tuple[_Belief, InformationForm | None]:
    """Return the first belief and, for a diffuse start, that about δ."""
    size = len(move.chol)
    if start is not None:
        return _Belief(start.mean(), jnp.zeros((size, 0)), jnp.asarray(start.chol)), None
    # Any proper part would do. The drift has the state's units and, once it has had the steps to
    # reach every entry, lets the noise be 0.
    spread = lax.scan(lambda chol, _: (move.matrix @ chol, chol), move.chol, length=size)[1]
    belief = _Belief(jnp.zeros(size), jnp.eye(size), factorise(jnp.hstack(spread)).chol)
    return belief, InformationForm.independent(*np.zeros((2, size)))


def _update(
    belief: _Belief, diffuse: InformationForm | None, by: _NoisyMap, value: Array, seen: Array
) -> tuple[_Belief, InformationForm | None, Array]:
    """Return both beliefs after the `seen` entries of `value`, and the log likelihood of those."""
    factors = gaussian.factor_jointly(belief.chol, by.matrix, by.chol, seen)
    observed, count = factors.first(len(value)), len(value)
    matrix = jnp.where(seen[:, None], by.matrix, 0.0)
    value = jnp.where(seen, value - by.offset, 0.0)
    gap = value - _matvec(matrix, belief.mean)
    size = abs(value) + _matvec(abs(matrix), abs(belief.mean))
    white, designs = _matvec(observed.whitening, gap), observed.whitening @ matrix @ belief.loadings
    if diffuse is None:
        score = gaussian.residual_log_density(observed, gap, size)
        broken = gaussian.is_off_support(observed, gap, size)
    else:
        diffuse, innovation = lax.scan(lambda old, row: old.update(*row), diffuse, (designs, white))
        score = -(innovation.squares + jnp.log(innovation.growth)).sum() / 2
        score -= seen.sum() * LOG_TWO_PI / 2 + observed.log_volume
        # A value without variance would fix δ exactly, which a regression cannot express.
        broken = (seen & ~observed.free).any()
        score = jnp.where(broken, jnp.nan, score)
    gain = factors.chol[count:, :count]
    mean = _add_matvec(belief.mean, gain, jnp.where(broken, jnp.nan, white))
    updated = _Belief(mean, belief.loadings - gain @ designs, factors.chol[count:, count:])
    return updated, diffuse, score


def _smooth_step(filtered: _Belief, by: _NoisyMap, later: _Belief) -> _Belief:
    """Return a state given all the data, from that of the next state, which `by` leads to."""
    size, ahead = len(filtered.chol), filtered.propagate(by)
    factors = gaussian.factor_jointly(filtered.chol, by.matrix, by.chol, jnp.ones(size, bool))
    gain = factors.chol[size:, :size] @ factors.first(size).whitening
    return _Belief(
        filtered.mean + _matvec(gain, later.mean - ahead.mean),
        filtered.loadings + gain @ (later.loadings - ahead.loadings),
        gaussian.propagate_factor(later.chol, gain, factors.chol[size:, size:]),
    )


def _add_matvec(start: Array, matrix: Array, vector: Array) -> Array:
    """start + matrix @ vector. Under `vmap`, XLA vectorises a short one only entry by entry."""
    if max(matrix.shape) > _SHORT:
        return start + _matvec(matrix, vector)
    rows = zip(start, matrix, strict=True)
    return jnp.stack([sum(map(jnp.multiply, row, vector), first) for first, row in rows])


def _matvec(matrix: Array, vector: Array) -> Array:
    """matrix @ vector. For a few columns, a sum that XLA can fuse beats a call to its product."""
    if len(vector) > _SHORT:
        return matrix @ vector
    return jnp.asarray(sum(column * x for column, x in zip(matrix.T, vector, strict=True)))


@typed_jit
def _predict(maps: _SystemMaps, belief: Gaussian) -> Gaussian:
    return _initialise(belief, maps.move)[0].propagate(maps.move).to_gaussian(None)


@functools.partial(jax.jit, static_argnames="steps")
def _forecast(maps: _SystemMaps, belief: Gaussian, steps: int) -> Any:
    def step(state: _Belief, _: None) -> tuple[_Belief, Gaussian]:
        state = state.propagate(maps.move)
        return state, state.propagate(maps.measure).to_gaussian(None)

    return lax.scan(step, _initialise(belief, maps.move)[0], length=steps)[1]


@functools.partial(jax.jit, static_argnames="smooth")
def _run_passes_shared(
    maps: _SystemMaps, values: Array, start: Gaussian | None, smooth: bool
) -> Any:
    """Run the passes so that series which lack the same values share their covariances.

    Under `vmap`, those are most of the work.
    """
    run = functools.partial(_run_passes, maps, values, start, smooth)
    alike, common = _common_mask(~jnp.isnan(values))
    return lax.cond(alike, lambda: run(common), lambda: run(~jnp.isnan(values)))


@custom_vmap
def _common_mask(seen: Array) -> tuple[Array, Array]:
    """Whether `vmap` runs over series that were all seen at the same places, and those places.

    Neither answer is batched. Outside `vmap` the first is a constant, so one branch is compiled.
    """
    return jnp.asarray(False), seen


@_common_mask.def_vmap
def _common_mask_of_batch(_: int, batched: Any, seen: Array) -> Any:
    common = seen.all(0)
    return ((seen == common[None]).all(), common), (False, False)


def _run_passes(
    maps: _SystemMaps, values: Array, start: Gaussian | None, smooth: bool, seen: Array
) -> Any:
    """Return the state at each row, each row's log likelihood, and the last state."""
    (beyond, diffuse, last), (beliefs, diffuses, scores) = _forward(maps, values, start, seen)
    if smooth:
        beliefs = _backward(maps.move, beliefs, beyond)
        diffuses = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(values), *x.shape)), diffuse)
    states = _gaussians(beliefs, diffuses)
    if is_traced(values):
        # Taken from the loop, so that a caller who wants no other state stores none.
        return states, scores, last.to_gaussian(diffuse)
    return states, scores, index_tree(states, -1)


@jax.jit
def _forward(maps: _SystemMaps, values: Array, start: Gaussian | None, seen: Array) -> Any:
    """Filter. Return the beliefs past and at the last row, and the results of each row."""

    def step(carry: tuple[Any, Any, Any], row: tuple[Array, Array, Array]) -> Any:
        measure = _map_at(maps.measure, row[0])
        belief, diffuse, score = _update(_join_mean(carry[0]), carry[1], measure, *row[1:])
        ahead = belief.propagate(_map_at(maps.move, row[0]))
        return (_split_mean(ahead), diffuse, _split_mean(belief)), (belief, diffuse, score)

    first, diffuse = _initialise(start, _map_at(maps.move, 0))
    rows = jnp.arange(len(values)), values, seen
    initial = _split_mean(first), diffuse, _split_mean(first)
    (beyond, diffuse, last), each = lax.scan(step, initial, rows)
    return (_join_mean(beyond), diffuse, _join_mean(last)), each


def _split_mean(belief: _Belief) -> Any:
    """Split a short mean's entries, so that under `vmap` each is a vector over the series."""
    return tuple(belief.mean) if len(belief.mean) <= _SHORT else belief.mean, *belief[1:]


def _join_mean(parts: Any) -> _Belief:
    return _Belief(jnp.asarray(parts[0]), *parts[1:])


@jax.jit
def _backward(move: _NoisyMap, filtered: _Belief, beyond: _Belief) -> Any:
    """Smooth the filtered beliefs, from the one beyond the last row back to the first."""

    def step(later: _Belief, row: tuple[Array, _Belief]) -> tuple[_Belief, _Belief]:
        belief = _smooth_step(row[1], _map_at(move, row[0]), later)
        return belief, belief

    return lax.scan(step, beyond, (jnp.arange(len(filtered.mean)), filtered), reverse=True)[1]


_gaussians = jax.jit(jax.vmap(_Belief.to_gaussian))


def _map_at(by: _NoisyMap, row: Array | int) -> _NoisyMap:
    parts = zip(by, (2, 1, 2), strict=True)
    return _NoisyMap(*(part[row] if part.ndim > axes else part for part, axes in parts))
