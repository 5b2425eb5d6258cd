"""The built-in exponential families: gamma, beta, Dirichlet and von Mises."""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.domain import Domain
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.distributions.vectorised import log_bessel, log_gamma
from streambayes.errors import UsageError
from streambayes.inference.fits import Fit
from streambayes.models.core.inputs import POSITIVE, Input, Rule, Support
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import check_names
from streambayes.models.exponential_family.base import GuessPriorFamily
from streambayes.pytree import mask_tree, static
from streambayes.spelling import LazyText

SHARE = Support("a number between 0 and 1, and neither", low=POSITIVE.low, high=1 - 2.0**-53)
_ANGLE = Support("an angle in radians, from −2π to 2π", low=-6.2832, high=6.2832)


class GammaShapeRate(GuessPriorFamily):
    """Positive values from a gamma distribution of unknown shape and rate.

        x ~ Gamma(shape, rate)
        φ(x) = [log x, x]        w = [shape, −rate]        h(x) = 1 / x
        log Z = log Γ(shape) − shape · log rate

    The default prior, ∝ 1 / (shape · rate), needs two different values. The values' mean is shape /
    rate, and their spread is in proportion to it.

    Args:
        shape: A guess at the shape.
        rate: A guess at the rate.
        weight: How many events the guess is worth, 1 unless given.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(GammaShapeRate(), [2.0, 3.0])
        >>> print(state.alpha.round(3), state.nu)
        [1.792 5.   ] 2.0
    """

    shape: Numbers = None
    rate: Numbers = None

    name: ClassVar[str] = "gamma"
    inputs = (
        Input(
            "value",
            POSITIVE,
            LazyText("For amounts with zeros, use {model}.", model="hurdle-lognormal"),
        ),
    )
    _guess_fields: ClassVar[dict[str, Support]] = {"shape": POSITIVE, "rate": POSITIVE}

    def statistic(self, value: Array) -> Array:
        """Return φ(x) = [log x, x].

        Args:
            value: One event's value.
        """
        return jnp.stack([jnp.log(value), value])

    def log_partition(self, w: Array) -> Array:
        """Return log Z(w) = log Γ(shape) − shape · log rate.

        Args:
            w: The natural parameter.
        """
        return log_gamma(w[0]) - w[0] * jnp.log(-w[1])

    def log_base(self, value: Array) -> Array:
        """Return log h(x) = −log x.

        Args:
            value: One event's value.
        """
        return -jnp.log(value)

    def natural(self, parameters: Array) -> Array:
        """Return w = [shape, −rate].

        Args:
            parameters: A vector in the order of `parameter_names`.
        """
        return jnp.stack([parameters[0], -parameters[1]])

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.maximum(jax.random.gamma(key, parameters[0]) / parameters[1], POSITIVE.low)

    def _start(self) -> Array:
        means = self.alpha / or_one(self.nu)
        mean = or_one(means[1])
        shape = 0.5 / or_one(jnp.log(mean) - means[0])
        return jnp.stack([shape, shape / mean])


class ConcentrationFamily(GuessPriorFamily):
    """Base of the beta and the Dirichlet, for which w is a vector of concentrations."""

    def log_partition(self, w: Array) -> Numbers:
        """Return log Z(w) = Σ log Γ(w) − log Γ(Σw).

        Args:
            w: The natural parameter.
        """
        return sum(map(log_gamma, w)) - log_gamma(sum(w))

    def log_base(self, value: Array) -> Numbers:
        """Return log h(x) = −Σφ(x).

        Args:
            value: One event's value.
        """
        return -sum(self.statistic(value))

    def natural(self, parameters: Array) -> Array:
        """Return w, which is the concentrations themselves.

        Args:
            parameters: A vector in the order of `parameter_names`.
        """
        return parameters

    def _start(self) -> Array:
        # Geometric means fall short of summing to 1 by about (K − 1) / 2Σw.
        means = jnp.exp(self.alpha / or_one(self.nu))
        return 0.5 + means * (len(means) - 1) / (2 * or_one(1 - means.sum()))


class DirichletShares(ConcentrationFamily):
    """Vectors of positive shares that sum to 1, from a Dirichlet distribution.

        x ~ Dirichlet(concentration)
        φ(x) = log x        w = concentration        h(x) = 1 / Πx
        log Z = Σ log Γ(w) − log Γ(Σw)

    The default prior, ∝ 1 / Πw, needs two different rows. Shares are scaled to sum to exactly 1.

    Args:
        names: A name for each share, two or more.
        concentration: A guess at the concentrations: one number, or one for each share.
        weight: How many events the guess is worth, 1 unless given.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(DirichletShares(["a", "b", "c"]), [[0.5, 0.25, 0.25]])
        >>> print(state.alpha.round(3), state.nu)
        [-0.693 -1.386 -1.386] 1.0
    """

    names: Sequence[str] = static()
    concentration: Numbers = None

    name: ClassVar[str] = "dirichlet"
    rules = (Rule(lambda x: abs(x.sum(-1) - 1) <= 0.0201, "shares that sum to 1, within 0.02"),)
    tolerance: ClassVar[float] = 1e-2
    _guess_fields: ClassVar[dict[str, Support]] = {"concentration": POSITIVE}

    def __post_init__(self) -> None:
        self._set_fields(names=check_names("names", self.names))
        if len(self.names) < 2:
            raise UsageError(f"names is {self.names!r}, but must list two or more shares.")
        super().__post_init__()

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The shares' names, each of which stands for its concentration."""
        return tuple(self.names)

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = LazyText("For counts, use {model}.", model="multinomial")
        return (Input("value", SHARE, advice, entries=tuple(self.names)),)

    def statistic(self, value: Array) -> Array:
        """Return φ(x) = log x, after scaling the shares to sum to 1.

        Args:
            value: One event's value.
        """
        return jnp.log(value / sum(value))

    def entry_log_likelihood(self, parameters: Array, entry: Array, x: Array) -> Array:
        """Return the log density of one share, which has a beta distribution.

        Args:
            parameters: The concentrations.
            entry: The share's index.
            x: The share's value.
        """
        own = parameters[entry]
        rest = jnp.where(jnp.arange(len(parameters)) == entry, 0.0, parameters).sum()
        log_kernel = (own - 1) * jnp.log(x) + (rest - 1) * jnp.log1p(-x)
        return jnp.subtract(log_kernel, self.log_partition(jnp.stack([own, rest])))

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.clip(jax.random.dirichlet(key, parameters), SHARE.low, SHARE.high)


class BetaFractions(ConcentrationFamily):
    """Values between 0 and 1, from a beta distribution with mean a / (a + b).

        x ~ Beta(a, b)
        φ(x) = [log x, log(1 − x)]        w = [a, b]        h(x) = 1 / (x (1 − x))
        log Z = log B(a, b)

    The default prior, ∝ 1 / (a b), needs two different values.

    Args:
        a: A guess at the first shape.
        b: A guess at the second shape.
        weight: How many events the guess is worth, 1 unless given.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(BetaFractions(), [0.25, 0.5])
        >>> print(state.alpha.round(3), state.nu)
        [-2.079 -0.981] 2.0
    """

    a: Numbers = None
    b: Numbers = None

    name: ClassVar[str] = "beta"
    inputs = (
        Input(
            "value", SHARE, LazyText("For successes out of trials, use {model}.", model="binomial")
        ),
    )
    _guess_fields: ClassVar[dict[str, Support]] = {"a": POSITIVE, "b": POSITIVE}

    def statistic(self, value: Array) -> Array:
        """Return φ(x) = [log x, log(1 − x)].

        Args:
            value: One event's value.
        """
        return jnp.stack([jnp.log(value), jnp.log1p(-value)])

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.clip(jax.random.beta(key, parameters[0], parameters[1]), SHARE.low, SHARE.high)


class VonMises(GuessPriorFamily):
    """Angles about a mean direction μ, more tightly so the higher the concentration κ.

        x ~ VonMises(μ, κ)
        φ(x) = [cos x, sin x]        w = κ [cos μ, sin μ]        h(x) = 1 / 2π
        log Z = log I₀(κ)

    The circle is cut opposite the posterior's own direction. So the mean is within π of the prior's
    direction, or of 0, and an interval runs on past that: 3.0 to 3.3, not 3.0 to −2.98. The default
    prior, ∝ 1 / √(1 + κ²), is flat in μ and needs two different angles.

    Args:
        direction: A guess at μ, in radians.
        concentration: A guess at κ.
        weight: How many events the guess is worth, 1 unless given.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(VonMises(), [3.0, -3.0])
        >>> print(state.alpha.round(3), state.nu)
        [-1.98  0.  ] 2.0
    """

    direction: Numbers = None
    concentration: Numbers = None

    name: ClassVar[str] = "von-mises"
    inputs = (
        Input("value", _ANGLE, LazyText("For degrees, use {value}.", value="radians(column)")),
    )
    _guess_fields: ClassVar[dict[str, Support]] = {"direction": _ANGLE, "concentration": POSITIVE}

    def statistic(self, value: Array) -> Array:
        """Return φ(x) = [cos x, sin x].

        Args:
            value: One event's value.
        """
        return jnp.stack([jnp.cos(value), jnp.sin(value)])

    def log_partition(self, w: Array) -> Array:
        """Return log Z(w) = log I₀(‖w‖).

        Args:
            w: The natural parameter.
        """
        return log_bessel(jnp.sqrt(w[0] ** 2 + w[1] ** 2))

    def log_base(self, value: Array) -> float:
        """Return log h(x) = −log 2π.

        Args:
            value: One event's value.
        """
        return -LOG_TWO_PI

    def natural(self, parameters: Array) -> Array:
        """Return w = κ [cos μ, sin μ].

        Args:
            parameters: A vector in the order of `parameter_names`.
        """
        return parameters[1] * self.statistic(parameters[0])

    def draw(self, key: Array, parameters: Array) -> Array:
        """Draw an angle, by inverting the distribution function over eight sds or the circle.

        Args:
            key: A JAX random key.
            parameters: The direction and the concentration.
        """
        edges = jnp.linspace(-1, 1, 513) * jnp.minimum(math.pi, 8 / jnp.sqrt(parameters[1]))
        masses = jnp.exp(-2 * parameters[1] * jnp.sin((edges[1:] + edges[:-1]) / 4) ** 2)
        below = jnp.append(0.0, masses.cumsum()) / masses.sum()
        return _wrap_angle(parameters[0] + jnp.interp(jax.random.uniform(key), below, edges))

    def value_domain(self) -> Domain:
        """Return the circle, cut opposite the posterior's mean direction."""
        return self._domains()[0]

    def _mean_direction(self) -> Array:
        """Return the direction of α, within π of the guess or of 0."""
        near = 0.0 if self.direction is None else self.direction
        direction = jnp.arctan2(self.alpha[1], self.alpha[0])
        return lax.stop_gradient(near + _wrap_angle(direction - near))

    def _domains(self) -> tuple[Domain, ...]:
        return Domain("circle", self._mean_direction() - math.pi, 2 * math.pi), Domain("above")

    def _log_measure(self, parameters: Array) -> Array:
        kappa = parameters[1]
        return -jnp.log(1 + kappa**2) / 2 if self.weight is None else jnp.log(kappa)

    def _start(self) -> Array:
        spread = 1 - jnp.linalg.norm(self.alpha) / or_one(self.nu)
        return jnp.stack([self._mean_direction(), 0.5 / or_one(spread)])

    def _name_marginals(self, fit: Fit) -> Marginals:
        # Angles that cancel exactly leave every direction as likely as any other.
        aimless = jnp.linalg.norm(self.alpha) <= 1e-12 * self.nu
        direction = mask_tree(aimless, fit.marginals[0])
        return {"direction": direction, "concentration": fit.marginals[1]}


def _wrap_angle(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))
