"""What a model whose parameters drift can say, from one filter or from a bank of them."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.joint import Joint
from streambayes.distributions.multivariate_student_mixture import MultivariateStudentMixture
from streambayes.distributions.normal import Normal
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.triangular import row_norms, safe_sqrt, triangularise
from streambayes.distributions.univariate import Univariate
from streambayes.models.drift_bank import Evidence, Weights, weighed
from streambayes.models.drift_base import Filtered, Track
from streambayes.models.inputs import REAL
from streambayes.models.model import Marginals
from streambayes.models.priors import condition


class Scales(NamedTuple):
    """How large the noise and the drift are. NaN where the events do not yet say."""

    noise_sd: Array
    drift_sd: Array
    """For each parameter, over one step."""


class Drifting(Filtered):
    """Every answer is of a linear combination of the filter's state, some time on."""

    failures: ClassVar[tuple[str, ...]] = (
        "their events came out of time order",
        "their values move too far for so small a --noise-sd",
    )

    def marginals(self) -> Marginals:
        """As of the latest event, or of the time given to `at`."""
        marginals: Marginals = self._compiled(type(self)._marginals)
        return marginals

    def posterior(self) -> Joint:
        """Of the parameters that drift. A `Gaussian` if the noise and the drift are given."""
        posterior: Joint = self._compiled(type(self)._posterior)
        return posterior

    def scales(self) -> Scales:
        """The noise and the drift: as given, or else their posterior medians."""
        scales: Scales = self._compiled(type(self)._scales)
        return scales

    @in_float64
    def log_evidence(self) -> Array:
        """Known where the start is proper, and the noise and the drift are given."""
        track: Track = self.summary
        if self._bank or not self._proper:
            return jnp.full((), jnp.nan)
        total = track.log_det + track.squares / self.noise_sd**2
        total += track.count * (LOG_TWO_PI + 2 * jnp.log(self.noise_sd))
        return jnp.where(jnp.isnan(track.time), jnp.nan, -total / 2)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array | int]:
        failure = jnp.where(self._outrun(self._weights()), 1, -1)
        failure = jnp.where(jnp.isnan(self.summary.time), 0, failure)
        return self._marginals(), self.log_evidence(), failure

    @in_float64
    def _compiled(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """An answer takes hundreds of operations, and each would otherwise be compiled alone."""
        return jax.jit(method)(self, *arguments)

    def _picks(self) -> Numbers:
        """Each parameter, as a combination of the filter's state."""
        return np.eye(len(self._names), len(self._belief.reach))

    def _earlier(self, design: Array, gap: Array) -> Array:
        """A combination of the state after a gap without drift, as one of the state before."""
        return design

    def _ready(self) -> Numbers:
        return True

    def _marginals(self) -> Marginals:
        times = jnp.full(len(self._names), self._latest())
        return {self._names: self._combinations(self._picks(), times, 0.0)}

    def _latest(self) -> Array:
        return jnp.maximum(self.summary.time, self.now)

    def _predictive(self, time: Any, *given: Array) -> Univariate:
        """For one event, or for any array of them, whose other inputs are vectors."""
        time = condition("time", time, REAL)
        predictive: Univariate = self._compiled(type(self)._predicted, time, *given)
        return predictive

    def _predicted(self, time: Array, *given: Array) -> Any:
        shape = np.broadcast_shapes(time.shape, *(part.shape[:-1] for part in given))
        times = self._placed(jnp.broadcast_to(time, shape).ravel(), self._latest())[0]
        rows = (jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1]) for x in given)
        each = self._combinations(jax.vmap(self._design)(times, *rows), times, 1.0)
        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), each)

    def _combinations(self, designs: Numbers, times: Array, noises: Numbers) -> Univariate:
        """The distribution of each design · state at its time, with the noise if that is 1."""
        weights = self._weights()

        def one(design: Array, time: Array, noise: Array) -> Univariate:
            mean, parts = self._parts(design, time, weights)
            variance = (parts**2).sum(0) + noise
            if weights is None:
                return Normal(mean, self.noise_sd * safe_sqrt(variance))
            return weights.mixed(mean, variance)

        return jax.vmap(one)(designs, times, jnp.broadcast_to(noises, times.shape))

    def _posterior(self) -> Joint:
        weights = self._weights()
        means, roots = jax.vmap(lambda pick: self._parts(pick, self._latest(), weights))(
            self._picks()
        )
        if weights is None:
            return Gaussian._unchecked(loc=means, chol=_factor(roots, self.noise_sd))
        roots = jnp.moveaxis(roots.reshape(*roots.shape[:2], -1), -1, 0)
        variances = (roots**2).sum(-1).T.reshape(means.shape)
        sds = jax.vmap(weights.spread)(means, variances).T
        chols = jax.vmap(_factor)(roots, sds / or_one(row_norms(roots)))
        locs = jax.vmap(weights.centred)(means).T
        return MultivariateStudentMixture(weights.shares, locs, chols, weights.df)

    def _parts(self, design: Array, time: Array, weights: Weights | None) -> tuple[Array, Array]:
        """Each filter's mean of design · state, and its sd from each independent source."""
        track: Track = self.summary
        gap, size = self._placed(time, track.time)[1], len(self._names)
        mean, parts, open_ = self._belief.decomposed(self._earlier(design, gap))
        directions, variances = self._moves(gap)
        levers = jnp.expand_dims(directions @ design[:size], range(1, variances.ndim))
        parts = jnp.concatenate([parts, levers * safe_sqrt(variances)])
        known = ~open_[:size].any() & (gap >= 0) & ~jnp.isnan(track.time) & self._ready()
        known &= ~self._outrun(weights)
        # Until a value has been compared with a forecast, nothing says how large a drift is.
        blind = self.drift_sd is None and (gap + track.pace.gaps > 0) & ~self._tested()
        return jnp.where(known, mean, jnp.nan), jnp.where(known & (blind == 0), parts, jnp.nan)

    def _scales(self) -> Scales:
        weights = self._weights()
        if weights is None:
            return Scales(self.noise_sd, self._given_drift())
        known = (weights.df > 0) & (weights.noise > 0).all() & ~jnp.isnan(self.summary.time)
        known &= ~self._outrun(weights)
        noise = jnp.where(known, jnp.sqrt(weights.median(weights.noise)), jnp.nan)
        noise = noise if self.noise_sd is None else self.noise_sd
        if self.drift_sd is not None:
            return Scales(noise, self._given_drift())
        drift = jax.vmap(lambda rate: weights.median(weights.scaled(rate)))(self._rates())
        return Scales(noise, jnp.where(known & self._tested(), safe_sqrt(drift), jnp.nan))

    def _spare(self) -> Array:
        """The events that were not spent on finding a flat start."""
        given = 0 if self.sd is None else len(self._names)
        return jnp.asarray(self.summary.used - self._belief.rank + given)

    def _tested(self) -> Array:
        return jnp.asarray((self.summary.pace.gaps > 0) & (self._spare() > 0).all())

    def _outrun(self, weights: Weights | None) -> Array:
        """A learned noise needs no such check: past the top of a ladder, it is too small to see."""
        return jnp.asarray(False) if weights is None or self.noise_sd is None else weights.crowded

    def _weights(self) -> Weights | None:
        if not self._bank:
            return None
        track: Track = self.summary
        seen = Evidence(track.log_det, track.squares, self._spare())
        lifts = or_one(self._usual(track.pace)) / or_one(track.anchors)
        if self.noise_sd is not None:
            return weighed(self._ladders, seen, lifts, self.noise_sd**2, True)
        if self.drift_sd is None:
            return weighed(self._ladders, seen, lifts, 1.0, False)
        noise = or_one(track.anchors[0]) / 2 ** self._ladders[0].octaves
        return weighed(self._ladders, seen, lifts, noise, (track.anchors[0] > 0) & self._tested())


def _factor(root: Array, scale: Numbers) -> Array:
    """The Cholesky factor of a root with its rows scaled. An unknown row spoils no other."""
    root = root * jnp.reshape(scale, (-1, 1))
    unknown = jnp.isnan(root).any(1, keepdims=True)
    return jnp.where(unknown, jnp.nan, triangularise(jnp.where(unknown, 0.0, root)))
