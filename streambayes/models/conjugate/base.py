"""The beta and gamma priors, which the models of one chance or one rate share."""

from abc import abstractmethod

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma
from streambayes.distributions.special import dirichlet_occam, saturated_sequence
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import NonNegative, if_proper
from streambayes.models.core.summary import MergeableModel
from streambayes.models.pooling.families import BetaHierarchy
from streambayes.precision import as_float64


class BetaPriorModel(MergeableModel):
    """Base of the models with a Beta(a, b) prior on a chance p.

    The summary must have `successes` and `failures`.
    """

    a: NonNegative = 1.0
    b: NonNegative = 1.0

    @property
    @in_float64
    def alpha(self) -> Array:
        """The successes with the prior's share, for the natural parameter logit p."""
        return as_float64(self.a + self.summary.successes)

    @property
    @in_float64
    def nu(self) -> Array:
        """The trials with the prior's share."""
        return as_float64(self.a + self.b + self.summary.successes + self.summary.failures)

    @in_float64
    def posterior(self) -> Beta:
        return Beta(self.a + self.summary.successes, self.b + self.summary.failures)

    def hierarchy(self) -> BetaHierarchy:
        summary = self.summary
        trials = summary.successes + summary.failures
        return BetaHierarchy(summary.count, trials, summary.successes / or_one(trials))

    def marginals(self) -> Marginals:
        return {"p": self.posterior()}

    @in_float64
    def log_evidence(self) -> Array:
        counts = jnp.stack([self.summary.successes, self.summary.failures])
        return if_proper(
            lambda prior: self._max_log_likelihood() + dirichlet_occam(prior, counts),
            jnp.stack([self.a, self.b]),
        )

    def _max_log_likelihood(self) -> Numbers:
        """Return the highest log likelihood: by default, that of one sequence of outcomes."""
        return saturated_sequence(jnp.stack([self.summary.successes, self.summary.failures]))


class GammaPriorModel(MergeableModel):
    """Base of the models with a Gamma(shape, rate) prior on a rate.

    The prior is as if `shape` things had happened in the time `rate`.
    """

    shape: NonNegative = 0.0
    rate: NonNegative = 0.0

    @abstractmethod
    def posterior(self) -> Gamma: ...

    def marginals(self) -> Marginals:
        return {"rate": self.posterior()}

    @in_float64
    def log_evidence(self) -> Array:
        return if_proper(self._log_evidence, self.shape, self.rate)

    @abstractmethod
    def _log_evidence(self, shape: Array, rate: Array) -> Numbers:
        """Return the log evidence under this prior, which is proper."""
