"""Shares of a whole."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.smooth import log_gamma
from streambayes.errors import UsageError
from streambayes.models.entry import Entry
from streambayes.models.family_guess import GuessedFamily
from streambayes.models.inputs import POSITIVE, Input, Rule, Support
from streambayes.models.names import checked_names
from streambayes.pytree import static

SHARE = Support("a number between 0 and 1, and neither", low=POSITIVE.low, high=1 - 2.0**-53)


class Shares(GuessedFamily):
    """What the beta and the Dirichlet have in common: w is a vector of concentrations."""

    def log_partition(self, w: Array) -> Numbers:
        return sum(map(log_gamma, w)) - log_gamma(sum(w))

    def log_base(self, value: Array) -> Numbers:
        return -sum(self.statistic(value))

    def natural(self, parameters: Array) -> Array:
        return parameters

    def _start(self) -> Array:
        # Geometric means fall short of summing to 1 by about (K − 1) / 2Σw.
        means = jnp.exp(self.alpha / or_one(self.nu))
        return 0.5 + means * (len(means) - 1) / (2 * or_one(1 - means.sum()))


class DirichletShares(Shares):
    """Vectors of positive shares that sum to 1, with an entry for each of `names`.

        x ~ Dirichlet(concentration)
        φ(x) = log x        w = concentration        h(x) = 1 / Πx
        log Z = Σ log Γ(w) − log Γ(Σw)

    The default prior, ∝ 1 / Πw, needs two different rows. Shares are scaled to sum to exactly 1.

    >>> import streambayes as sb
    >>> state = sb.update(DirichletShares(["a", "b", "c"]), [[0.5, 0.25, 0.25]])
    >>> print(state.alpha.round(3), state.nu)
    [-0.693 -1.386 -1.386] 1.0
    """

    names: Sequence[str] = static()
    concentration: Numbers = None

    name: ClassVar[str] = "dirichlet"
    tolerance: ClassVar[float] = 1e-2
    _guesses: ClassVar[dict[str, Support]] = {"concentration": POSITIVE}

    def __post_init__(self) -> None:
        self._settle(names=checked_names("names", self.names))
        if len(self.names) < 2:
            raise UsageError(f"names is {self.names!r}, but must list two or more shares.")
        super().__post_init__()

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(self.names)

    @property
    def inputs(self) -> tuple[Input, ...]:
        advice = "For counts, use --model multinomial."
        return (Input("value", SHARE, advice, entries=tuple(self.names)),)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return (Rule(lambda x: abs(x.sum(-1) - 1) <= 0.0201, "shares that sum to 1, within 0.02"),)

    def statistic(self, value: Array) -> Array:
        return jnp.log(value / sum(value))

    def entry_log_likelihood(self, parameters: Array, entry: Array, x: Array) -> Array:
        own = parameters[entry]
        rest = jnp.where(jnp.arange(len(parameters)) == entry, 0.0, parameters).sum()
        log_kernel = (own - 1) * jnp.log(x) + (rest - 1) * jnp.log1p(-x)
        return jnp.subtract(log_kernel, self.log_partition(jnp.stack([own, rest])))

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.clip(jax.random.dirichlet(key, parameters), SHARE.low, SHARE.high)


ENTRY = Entry(
    (DirichletShares,),
    group="Several columns",
    about="How a whole is usually shared out, and how much that varies.",
    use_when="Each row holds fractions above 0 that sum to 1, such as shares of time or of spend.",
    parameters="a concentration for each column. Their proportions are the mean shares; the "
    "larger their sum, the less rows vary.",
    prior="concentration,weight=1: a guess, one number or one for each column, worth weight rows. "
    "The default is ∝ 1/Π concentration, and has no evidence.",
    example="--model dirichlet --value sleep,work,leisure --by country",
)
