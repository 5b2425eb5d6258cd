"""The posterior, predictions and evidence of a drifting model, from one filter or a bank."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one, typed_jit
from streambayes.distributions.joint import Joint
from streambayes.distributions.linalg import (
    row_norms,
    safe_sqrt,
    triangularise_known,
)
from streambayes.distributions.mixtures.student import MultivariateStudentMixture
from streambayes.distributions.multivariate.gaussian import Gaussian
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.univariate import Univariate
from streambayes.models.core.inputs import REAL
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import check_array
from streambayes.models.state_space.bank import BankPosterior, weigh_filters
from streambayes.models.state_space.filter import KalmanFilterModel
from streambayes.models.state_space.summary import FilterSummary

Answer = TypeVar("Answer")


class Scales(NamedTuple):
    """How large the noise and the drift are. NaN where the events do not yet say."""

    noise_sd: Array
    drift_sd: Array
    """The sd of each parameter's drift over one step."""


class StateSpaceModel(KalmanFilterModel):
    """Base of the drifting models, which adds the answers to the filter.

    Every answer is about a linear combination of the filter's state, at or after the latest event.
    """

    failures: ClassVar[tuple[str, ...]] = (
        "their events came out of time order",
        "their values move too far for so small a noise sd",
    )

    def marginals(self) -> Marginals:
        """Return each parameter's posterior, as of the latest event or the time given to `at`."""
        return self._call_compiled(type(self)._marginals)

    def posterior(self) -> Joint:
        """Return the distribution of the parameters that drift.

        It is a `Gaussian` if the noise and the drift are given, and otherwise a mixture.
        """
        return self._call_compiled(type(self)._posterior)

    def scales(self) -> Scales:
        """Return `noise_sd` and `drift_sd`: as given, or else their posterior medians."""
        return self._call_compiled(type(self)._scales)

    @in_float64
    def log_evidence(self) -> Array:
        """Return the log evidence. It is NaN unless `sd`, the noise and the drift are all given."""
        summary: FilterSummary = self.summary
        if self._bank_shape or not self._has_proper_start:
            return jnp.full((), jnp.nan)
        total = summary.log_det + summary.squares / self.noise_sd**2
        total += summary.count * (LOG_TWO_PI + 2 * jnp.log(self.noise_sd))
        return jnp.where(jnp.isnan(summary.time), jnp.nan, -total / 2)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array | int]:
        failure = jnp.where(self._exceeds_grid(self._bank_posterior()), 1, -1)
        failure = jnp.where(jnp.isnan(self.summary.time), 0, failure)
        return self._marginals(), self.log_evidence(), failure

    @in_float64
    def _call_compiled(self, method: Callable[..., Answer], *arguments: Any) -> Answer:
        """Call a method under `jit`, or each of its hundreds of operations would compile alone."""
        return typed_jit(method)(self, *arguments)

    def _parameter_designs(self) -> Numbers:
        """Return each parameter as a linear combination of the filter's state."""
        return np.eye(len(self._names), len(self._belief.reach))

    def _forecast_design(self, time: Array, *given: Any) -> Array:
        """Return the design of a value to come. NaN says that it cannot be known."""
        return self._design(time, *given)

    def _is_ready(self) -> Numbers:
        """Return whether there have been enough events to report anything."""
        return True

    def _marginals(self) -> Marginals:
        times = jnp.full(len(self._names), self._latest_time())
        return {self._names: self._project(self._parameter_designs(), times, 0.0)}

    def _latest_time(self) -> Array:
        return jnp.maximum(self.summary.time, self.now)

    def _predictive(self, time: Any, *given: Array) -> Univariate:
        """Return the predictive of one event or an array of them. Other inputs are vectors."""
        time = check_array("time", time, REAL)
        return self._call_compiled(type(self)._predict_values, time, *given)

    def _predict_values(self, time: Array, *given: Array) -> Univariate:
        shape = np.broadcast_shapes(time.shape, *(part.shape[:-1] for part in given))
        times = self._time_and_gap(jnp.broadcast_to(time, shape).ravel(), self._latest_time())[0]
        rows = (jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1]) for x in given)
        each = self._project(jax.vmap(self._forecast_design)(times, *rows), times, 1.0)
        shaped: Univariate = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), each)
        return shaped

    def _project(self, designs: Numbers, times: Array, noises: Numbers) -> Univariate:
        """Return the distribution of each design · state at its time.

        It includes the noise where `noises` is 1.
        """
        weights = self._bank_posterior()

        def one(design: Array, time: Array, noise: Array) -> Univariate:
            mean, parts = self._decompose(design, time, weights)
            variance = (parts**2).sum(0) + noise
            if weights is None:
                return Normal(mean, self.noise_sd * safe_sqrt(variance))
            return weights.mix(mean, variance)

        return jax.vmap(one)(designs, times, jnp.broadcast_to(noises, times.shape))

    def _posterior(self) -> Joint:
        """Compute `posterior`: a Gaussian for one filter, and a Student mixture for a bank."""
        weights = self._bank_posterior()
        designs, now = self._parameter_designs(), self._latest_time()
        means, roots = jax.vmap(lambda design: self._decompose(design, now, weights))(designs)
        if weights is None:
            return Gaussian._unchecked(loc=means, chol=_scaled_cholesky(roots, self.noise_sd))
        variances = (roots**2).sum(1)
        # A cell has the correlations of the nearest filter.
        roots = jnp.moveaxis(roots, -1, 0)[weights.centres.argmax(1)]
        sds = jax.vmap(weights.spread)(means, variances).T
        chols = jax.vmap(_scaled_cholesky)(roots, sds / or_one(row_norms(roots)))
        locs = jax.vmap(weights.interpolate)(means).T
        return MultivariateStudentMixture(weights.shares, locs, chols, weights.df)

    def _decompose(
        self, design: Array, time: Array, weights: BankPosterior | None
    ) -> tuple[Array, Array]:
        """Return each filter's mean of design · state, and its sd from each independent source."""
        summary: FilterSummary = self.summary
        gap, size = self._time_and_gap(time, summary.time)[1], len(self._names)
        mean, parts, open_ = self._belief.project(self._design_before(design, gap))
        directions, variances = self._drift_components(gap)
        levers = jnp.expand_dims(directions @ design[:size], range(1, variances.ndim))
        parts = jnp.concatenate([parts, levers * safe_sqrt(variances)])
        known = ~open_[:size].any() & (gap >= 0) & ~jnp.isnan(summary.time) & self._is_ready()
        known &= ~self._exceeds_grid(weights)
        # Until a value has been compared with a forecast, nothing says how large a drift is.
        blind = (
            self.drift_sd is None and (gap + summary.pace.gaps > 0) & ~self._has_forecast_error()
        )
        return jnp.where(known, mean, jnp.nan), jnp.where(known & (blind == 0), parts, jnp.nan)

    def _scales(self) -> Scales:
        """Compute `scales`."""
        weights = self._bank_posterior()
        if weights is None:
            return Scales(self.noise_sd, self._given_drift())
        known = (weights.df > 0) & (weights.noise > 0).all() & ~jnp.isnan(self.summary.time)
        known &= ~self._exceeds_grid(weights)
        noise = jnp.where(known, jnp.sqrt(weights.median(weights.noise)), jnp.nan)
        noise = noise if self.noise_sd is None else self.noise_sd
        if self.drift_sd is not None:
            return Scales(noise, self._given_drift())
        variances = self._rates(weights.ratios) * weights.noise[None]
        drift = safe_sqrt(jax.vmap(weights.median)(variances))
        return Scales(noise, jnp.where(known & self._has_forecast_error(), drift, jnp.nan))

    def _exceeds_grid(self, weights: BankPosterior | None) -> Array:
        """Return whether the values ask for more drift than the grid holds, for a given noise.

        A learned noise needs no such check: past the top of a grid, it is too small to see.
        """
        return jnp.asarray(False) if weights is None or self.noise_sd is None else weights.at_edge

    def _bank_posterior(self) -> BankPosterior | None:
        """Weigh the filters of the bank, or return None if there is only one filter."""
        return weigh_filters(self._grid, self._likelihood()) if self._bank_shape else None


def _scaled_cholesky(root: Array, scale: Numbers) -> Array:
    """Return the Cholesky factor of a root with its rows scaled. A row of NaN spoils no other."""
    root = root * jnp.reshape(scale, (-1, 1))
    return triangularise_known(root, jnp.isnan(root).any(1))
