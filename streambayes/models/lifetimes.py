"""What the Weibull and Rayleigh models share: waits of which a known power is exponential."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.censored import CensoredBurr
from streambayes.distributions.inverse_gamma_root import InverseGammaRoot
from streambayes.distributions.special import remainder_change
from streambayes.models.inputs import BINARY, NON_NEGATIVE, POSITIVE, Input
from streambayes.models.model import Marginals, Model
from streambayes.models.moments import carry, scaled
from streambayes.models.priors import condition, if_proper, weighted_guess
from streambayes.models.waits import CENSORED, watched
from streambayes.precision import as_float64
from streambayes.pytree import Pytree


class Powers(Pytree):
    """Σxᵏ is largestᵏ · total. Kept so, because xᵏ itself overflows."""

    count: Numbers
    ended: Numbers
    largest: Numbers
    total: Numbers
    total_low: Numbers
    logs: Numbers
    """Σ log x over the waits that ended."""
    logs_low: Numbers


class Lifetimes(Model):
    """P(X > x) = exp(−(x / (c s))ᵏ), with a guess at the scale s that is worth `weight` events.

    The prior is s⁻ᵏ ~ Gamma(weight, weight · scaleᵏ). A subclass gives k and the constant c.
    """

    scale: Numbers = None
    weight: Numbers = None

    _stretch: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        self._settle(**weighted_guess(self, "scale", NON_NEGATIVE, "weight"))
        super().__post_init__()

    @property
    @abstractmethod
    def _power(self) -> Numbers: ...

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input(
            "value", POSITIVE, "For waits that may be 0, use --model exponential."
        ), CENSORED

    def empty(self) -> Powers:
        return Powers(*(np.zeros(()) for _ in range(7)))

    def observe(self, value: Numbers, censored: Numbers = 0.0) -> Any:
        x, ended = as_float64(value), 1 - as_float64(censored)
        return self.combine(Powers(1.0, ended, x, 1.0, 0.0, ended * jnp.log(x), 0.0))

    @in_float64
    def combine(self, other: Powers) -> Any:
        seen = self.summary
        first = seen.largest >= other.largest
        large = jax.tree.map(lambda x, y: jnp.where(first, x, y), seen, other)
        small = jax.tree.map(lambda x, y: jnp.where(first, y, x), seen, other)
        # An empty side has a total of 0, and any finite factor serves it.
        ratio = jnp.where(small.largest > 0, small.largest / or_one(large.largest), 1.0)
        shrink = jnp.exp(self._power * jnp.log(ratio))
        total = carry(large.total, large.total_low + shrink * (small.total + small.total_low))
        logs = carry(seen.logs, seen.logs_low + other.logs_low + other.logs)
        counts = seen.count + other.count, seen.ended + other.ended
        return Powers(*counts, large.largest, *total, *logs)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        seen = scaled(self.summary, weight)
        # Where k > 1 the weight goes into the unit. A long wait that has faded would otherwise
        # stay the unit for ever, and the powers of shorter ones would underflow against it.
        steep = self._power > 1
        largest = self.summary.largest * jnp.where(steep, weight ** (1 / self._power), 1.0)
        kept = jnp.where(steep, largest > 0, weight)
        total, total_low = kept * self.summary.total, kept * self.summary.total_low
        return seen.replace(largest=largest, total=total, total_low=total_low)

    def densities(self) -> Any:
        return self.summary.ended

    @property
    def alpha(self) -> Array:
        """Σ(x / c)ᵏ with the prior's share, for the natural parameter −s⁻ᵏ. It may overflow."""
        unit, total = self._powers()
        return as_float64(unit**self._power * total)

    @property
    def nu(self) -> Array:
        """The waits that ended with the prior's share, less 1."""
        return as_float64(self.posterior().shape - 1)

    @in_float64
    def posterior(self) -> InverseGammaRoot:
        shape, (unit, total) = self.weight + self.summary.ended, self._powers()
        scale = unit * (or_one(total) / or_one(shape)) ** (1 / self._power)
        return InverseGammaRoot(shape, scale, self._power)

    def marginals(self) -> Marginals:
        return {"scale": self.posterior()}

    def predictive(self, censored: Any = 0) -> CensoredBurr:
        """The next wait, in full. `censored` changes only `log_prob`, to that of a longer wait."""
        s, censored = self.posterior(), condition("censored", censored, BINARY)
        return CensoredBurr(1.0, s.shape, self._stretch * s.scale, s.power, censored)

    @in_float64
    def log_evidence(self) -> Array:
        seen, k, n = self.summary, self._power, self.summary.ended

        def evidence(scale: Array, weight: Array) -> Numbers:
            log_unit = jnp.log(self._stretch * scale)
            # growth = log(1 + Σ(x / (c · scale))ᵏ / weight).
            log_sum = k * (jnp.log(or_one(seen.largest)) - log_unit) + jnp.log(or_one(seen.total))
            growth = jnp.where(seen.count > 0, jax.nn.softplus(log_sum - jnp.log(weight)), 0.0)
            averaged = (weight + n) * (jnp.log1p(n / weight) - growth) + remainder_change(weight, n)
            return averaged + n * (jnp.log(k) - 1) + k * (seen.logs - n * log_unit) - seen.logs

        return if_proper(evidence, self.scale, self.weight)

    def log_likelihood(self, parameters: Array, value: Numbers, censored: Numbers = 0.0) -> Array:
        x, k = as_float64(value), self._power
        log_hazard = k * jnp.log(x / (self._stretch * parameters))
        ending = jnp.where(as_float64(censored) > 0, 0.0, log_hazard + jnp.log(k / x))
        return ending - jnp.exp(log_hazard)

    def draw(self, key: Array, parameters: Array, censored: Numbers = 0.0) -> tuple[Array, Array]:
        wait = self._stretch * parameters * jax.random.exponential(key) ** (1 / self._power)
        return watched(wait, self.scale, censored)

    @in_float64
    def _powers(self) -> tuple[Array, Array]:
        """A unit u and a total t, such that uᵏ t is weight · scaleᵏ + Σ(x / c)ᵏ."""
        guess, largest = jnp.where(self.weight > 0, self.scale, 0.0), self.summary.largest
        sizes = jnp.stack([guess, largest / self._stretch])
        unit = jax.lax.stop_gradient(sizes.max())
        shares = jnp.where(sizes > 0, or_one(sizes / or_one(unit)) ** self._power, 0.0)
        return unit, self.weight * shares[0] + self.summary.total * shares[1]
