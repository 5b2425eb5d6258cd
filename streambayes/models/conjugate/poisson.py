"""The gamma–Poisson model, for counts of things that happen at a steady rate."""

from typing import Any, ClassVar, Self

from jax import Array
from jax.scipy.special import gammaln, xlogy

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.discrete.unbounded import NegativeBinomial, draw_poisson
from streambayes.distributions.special import gamma_occam, saturated_poisson, shared_rate_deviance
from streambayes.models.conjugate.base import GammaPriorModel
from streambayes.models.core.inputs import COUNT, POSITIVE, Input
from streambayes.models.core.priors import NonNegative, check_array
from streambayes.models.core.summary import Sums, two_sum
from streambayes.models.pooling.families import GammaHierarchy
from streambayes.precision import as_float64
from streambayes.spelling import LazyText


class PoissonTotals(Sums):
    """The number of rows, and the sums of their counts and of their exposures."""

    total: Numbers
    exposure: Numbers
    exposure_low: Numbers
    """What rounding left out of `exposure`, which would drift as a fraction is added 10⁹ times."""
    peak: Numbers
    """The log likelihood at the best rate. A sum of log k! would lose digits for large k."""

    def combine(self, other: Self) -> Self:
        loss = shared_rate_deviance(self.total, self.exposure, other.total, other.exposure)
        exposure = two_sum(self.exposure, self.exposure_low + other.exposure_low + other.exposure)
        peak = self.peak + (other.peak - loss)
        return type(self)(self.count + other.count, self.total + other.total, *exposure, peak)


class GammaPoisson(GammaPriorModel):
    """Counts k over exposures t (hours, visitors, miles), with one rate per unit of exposure.

        k ~ Poisson(λ t)
        λ ~ Gamma(shape, rate)

    Afterwards λ ~ Gamma(shape + Σk, rate + Σt). The exposure is 1 unless it is given. The default,
    shape = ½ and rate = 0, is Jeffreys's prior, which suits any unit of exposure.

    Args:
        shape: The shape of the gamma prior, which counts as that many things.
        rate: The rate of the gamma prior, which counts as that much exposure.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(GammaPoisson(shape=2, rate=1), [3, 5], exposure=[1.5, 2.5])
        >>> print(state.posterior().mean(), state.predictive(exposure=10).mean())
        2.0 20.0
    """

    shape: NonNegative = 0.5

    name: ClassVar[str] = "poisson"
    inputs = (
        Input("value", COUNT, LazyText("For measurements, use {model}.", model="normal")),
        Input(
            "exposure",
            POSITIVE,
            LazyText("Leave out rows with no exposure by {where}."),
            default=1.0,
        ),
    )

    def empty(self) -> PoissonTotals:
        return PoissonTotals.empty()

    def observe(self, value: Numbers, exposure: Numbers = 1.0) -> Any:
        k = as_float64(value)
        return self.combine(PoissonTotals(1.0, k, exposure, 0.0, saturated_poisson(k)))

    @property
    def alpha(self) -> Array:
        """Σk with the prior's share, for the natural parameter log λ."""
        return as_float64(self.posterior().shape)

    @property
    def nu(self) -> Array:
        """Σt with the prior's share."""
        return as_float64(self.posterior().rate)

    @in_float64
    def posterior(self) -> Gamma:
        return Gamma(self.shape + self.summary.total, self.rate + self.summary.exposure)

    def hierarchy(self) -> GammaHierarchy:
        summary, exposure = self.summary, self.summary.exposure
        return GammaHierarchy(summary.count, exposure, summary.total / or_one(exposure))

    def predictive(self, exposure: Any = 1.0) -> NegativeBinomial:
        """Return the distribution of the count over a further exposure.

        Args:
            exposure: That exposure.
        """
        posterior, exposure = self.posterior(), check_array("exposure", exposure, POSITIVE)
        return NegativeBinomial(posterior.shape, posterior.rate / exposure)

    def _log_evidence(self, shape: Array, rate: Array) -> Numbers:
        summary = self.summary
        return summary.peak + gamma_occam(shape, rate, summary.total, summary.exposure)

    def log_likelihood(self, parameters: Array, value: Numbers, exposure: Numbers = 1.0) -> Array:
        k, mean = as_float64(value), parameters * as_float64(exposure)
        return xlogy(k, mean) - mean - gammaln(k + 1)

    def draw(self, key: Array, parameters: Array, exposure: Numbers = 1.0) -> Array:
        return draw_poisson(key, parameters * as_float64(exposure))
