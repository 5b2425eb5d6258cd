"""The Weibull and Rayleigh models: waits of which a known power is exponential."""

import math
from abc import abstractmethod
from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.censored import CensoredBurr
from streambayes.distributions.continuous.gamma_powers import InverseGammaRoot
from streambayes.distributions.special import remainder_change
from streambayes.models.conjugate.exponential import CENSORED, censor_at
from streambayes.models.core.inputs import BINARY, NON_NEGATIVE, POSITIVE, Input
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import Positive, check_array, check_weighted_guess, if_proper
from streambayes.models.core.summary import Sums, two_sum
from streambayes.precision import as_float64
from streambayes.pytree import select_tree
from streambayes.spelling import LazyText


class PowerSums(Sums):
    """The sum Σxᵏ, kept as largestᵏ · total because xᵏ itself overflows.

    The model combines and decays it, since both need k.
    """

    ended: Numbers
    largest: Numbers
    total: Numbers
    total_low: Numbers
    logs: Numbers
    """Σ log x over the waits that ended."""
    logs_low: Numbers


class WeibullScaleModel(Model):
    """Base of the models with P(X > x) = exp(−(x / (c s))ᵏ), for an unknown scale s.

    The prior is a guess at the scale that is worth `weight` events: s⁻ᵏ ~ Gamma(weight, weight ·
    scaleᵏ). A subclass gives k as `_power`, and the constant c as `_scale_factor`.
    """

    scale: Numbers = None
    weight: Numbers = None

    summary_depends_on_prior: ClassVar[bool] = False
    _scale_factor: ClassVar[float] = 1.0
    inputs = (
        Input(
            "value",
            POSITIVE,
            LazyText("For waits that may be 0, use {model}.", model="exponential"),
        ),
        CENSORED,
    )

    def __post_init__(self) -> None:
        self._set_fields(**check_weighted_guess(self, "scale", NON_NEGATIVE, "weight"))
        super().__post_init__()

    @property
    @abstractmethod
    def _power(self) -> Numbers: ...

    def empty(self) -> PowerSums:
        return PowerSums.empty()

    def observe(self, value: Numbers, censored: Numbers = 0.0) -> Any:
        x, ended = as_float64(value), 1 - as_float64(censored)
        return self.combine(PowerSums(1.0, ended, x, 1.0, 0.0, ended * jnp.log(x), 0.0))

    @in_float64
    def combine(self, other: PowerSums) -> Any:
        summary = self.summary
        is_larger = summary.largest >= other.largest
        large, small = select_tree(is_larger, (summary, other), (other, summary))
        # An empty side has a total of 0, and any finite factor serves it.
        ratio = jnp.where(small.largest > 0, small.largest / or_one(large.largest), 1.0)
        shrink = jnp.exp(self._power * jnp.log(ratio))
        total = two_sum(large.total, large.total_low + shrink * (small.total + small.total_low))
        logs = two_sum(summary.logs, summary.logs_low + other.logs_low + other.logs)
        counts = summary.count + other.count, summary.ended + other.ended
        return PowerSums(*counts, large.largest, *total, *logs)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        summary = self.summary.decay(weight)
        # Where k > 1 the weight goes into the unit. A long wait that has faded would otherwise
        # stay the unit for ever, and the powers of shorter ones would underflow against it.
        steep = self._power > 1
        largest = self.summary.largest * jnp.where(steep, weight ** (1 / self._power), 1.0)
        kept = jnp.where(steep, largest > 0, weight)
        total, total_low = kept * self.summary.total, kept * self.summary.total_low
        return summary.replace(largest=largest, total=total, total_low=total_low)

    def densities(self) -> Any:
        return self.summary.ended

    @property
    def alpha(self) -> Array:
        """Σ(x / c)ᵏ with the prior's share, for the natural parameter −s⁻ᵏ. It may overflow."""
        unit, total = self._scaled_power_sum()
        return as_float64(unit**self._power * total)

    @property
    def nu(self) -> Array:
        """The waits that ended with the prior's share, less 1."""
        return as_float64(self.posterior().shape - 1)

    @in_float64
    def posterior(self) -> InverseGammaRoot:
        shape, (unit, total) = self.weight + self.summary.ended, self._scaled_power_sum()
        scale = unit * (or_one(total) / or_one(shape)) ** (1 / self._power)
        return InverseGammaRoot(shape, scale, self._power)

    def marginals(self) -> Marginals:
        return {"scale": self.posterior()}

    def predictive(self, censored: Any = 0) -> CensoredBurr:
        """Return the distribution of the next wait, in full.

        Args:
            censored: 1 makes `log_prob` that of a wait which is longer than its argument. It
                changes nothing else.
        """
        s, censored = self.posterior(), check_array("censored", censored, BINARY)
        return CensoredBurr(1.0, s.shape, self._scale_factor * s.scale, s.power, censored)

    @in_float64
    def log_evidence(self) -> Array:
        summary, k, n = self.summary, self._power, self.summary.ended

        def evidence(scale: Array, weight: Array) -> Numbers:
            log_unit = jnp.log(self._scale_factor * scale)
            # growth = log(1 + Σ(x / (c · scale))ᵏ / weight).
            log_largest = jnp.log(or_one(summary.largest)) - log_unit
            log_sum = k * log_largest + jnp.log(or_one(summary.total))
            growth = jnp.where(summary.count > 0, jax.nn.softplus(log_sum - jnp.log(weight)), 0.0)
            averaged = (weight + n) * (jnp.log1p(n / weight) - growth) + remainder_change(weight, n)
            log_powers = k * (summary.logs - n * log_unit)
            return averaged + n * (jnp.log(k) - 1) + log_powers - summary.logs

        return if_proper(evidence, self.scale, self.weight)

    def log_likelihood(self, parameters: Array, value: Numbers, censored: Numbers = 0.0) -> Array:
        x, k = as_float64(value), self._power
        log_hazard = k * jnp.log(x / (self._scale_factor * parameters))
        ending = jnp.where(as_float64(censored) > 0, 0.0, log_hazard + jnp.log(k / x))
        return ending - jnp.exp(log_hazard)

    def draw(self, key: Array, parameters: Array, censored: Numbers = 0.0) -> tuple[Array, Array]:
        wait = self._scale_factor * parameters * jax.random.exponential(key) ** (1 / self._power)
        return censor_at(wait, self.scale, censored)

    @in_float64
    def _scaled_power_sum(self) -> tuple[Array, Array]:
        """Return a unit u and a total t, such that uᵏ t is weight · scaleᵏ + Σ(x / c)ᵏ."""
        guess, largest = jnp.where(self.weight > 0, self.scale, 0.0), self.summary.largest
        sizes = jnp.stack([guess, largest / self._scale_factor])
        unit = jax.lax.stop_gradient(sizes.max())
        shares = jnp.where(sizes > 0, or_one(sizes / or_one(unit)) ** self._power, 0.0)
        return unit, self.weight * shares[0] + self.summary.total * shares[1]


class WeibullKnownShape(WeibullScaleModel):
    """Weibull lifetimes of known shape k. The scale s is the age by which 63% have ended.

        P(X > x) = exp(−(x / s)ᵏ)
        s⁻ᵏ ~ Gamma(weight, weight · scaleᵏ)

    After n lifetimes s⁻ᵏ ~ Gamma(weight + n, weight · scaleᵏ + Σxᵏ). One with `censored` = 1 had
    not ended, and adds to Σxᵏ but not to n. Without `scale` the prior is p(s) ∝ 1/s, which suits
    any unit. A `scale` without `weight` is worth one event.

    Args:
        scale: A guess at the scale s.
        weight: How many lifetimes the guess is worth.
        known_shape: The shape k. Above 1, the risk rises with age.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(WeibullKnownShape(known_shape=2), [3, 4, 5], censored=[0, 0, 1])
        >>> print(f"{state.posterior().mean():.4f}")
        6.2666
    """

    known_shape: Positive = field(kw_only=True)

    name: ClassVar[str] = "weibull"

    @property
    def _power(self) -> Numbers:
        return self.known_shape


class Rayleigh(WeibullScaleModel):
    """Lengths of vectors whose two components are normal about 0, with one sd σ.

        P(X > x) = exp(−x² / (2σ²))
        σ² ~ InverseGamma(weight, weight · scale²)

    After n values σ² ~ InverseGamma(weight + n, weight · scale² + Σx² / 2). Without `scale` the
    prior is p(σ) ∝ 1/σ, which suits any unit. A `scale` without `weight` is worth one event.

    Args:
        scale: A guess at σ, which is also the likeliest length.
        weight: How many values the guess is worth.

    Example:
        >>> import streambayes as sb
        >>> print(f"{sb.update(Rayleigh(), [6, 8]).posterior().mean():.4f}")
        6.2666
    """

    name: ClassVar[str] = "rayleigh"
    _power = 2.0
    _scale_factor: ClassVar[float] = math.sqrt(2)
