"""Normal models whose prior on the mean is independent of the variance."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, typed_jit
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.linalg import safe_sqrt
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.errors import UsageError
from streambayes.inference.diagnostics import NOT_CONVERGED_REASON, has_converged
from streambayes.models.conjugate.normal import PRIOR_SD, VARIANCE, NormalKnownVariance
from streambayes.models.core.inputs import COUNT, REAL
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import check_weighted_guess
from streambayes.models.core.summary import MomentsModel
from streambayes.models.regression.linear import LinearModel, RegressionKnownNoise
from streambayes.models.sampled.noise import (
    STRATUM_WEIGHTS,
    LogWeightMixture,
    NoiseDraws,
    make_noise_grid,
    sample_noise,
)


class SemiConjugateModel(Model):
    """Base of the models that are conjugate once the noise variance is given.

    Each answer is that conjugate model's, mixed over Gibbs draws of the noise. That has far less
    Monte Carlo error than the draws themselves.
    """

    sd: Numbers = field(kw_only=True, default=None)
    variance: Numbers = field(kw_only=True, default=None)
    df: Numbers = field(kw_only=True, default=None)
    seed: Numbers = field(kw_only=True, default=0)

    tolerance: ClassVar[float] = 0.01
    failures: ClassVar[tuple[str, ...]] = (
        f"{NOT_CONVERGED_REASON}. The prior's mean may be many sds from the data's",
        "the data show no noise yet. Give the prior a variance",
    )

    def __post_init__(self) -> None:
        self._set_fields(**check_weighted_guess(self, "variance", VARIANCE, "df"))
        self._check_fields(seed=COUNT)
        super().__post_init__()

    @abstractmethod
    def _given_noise(self, noise_sd: Numbers) -> Model:
        """Return this state as a conjugate model's, were the noise known."""

    @abstractmethod
    def _data_root(self) -> Array:
        """Return a root of the events' products, as `sample_noise` takes it."""

    @jax.jit
    def diagnostics(self) -> dict[str, Array]:
        """Return `rhat` and `ess` for the variance, which is all that a chain holds."""
        noise = self._noise()
        return {"rhat": noise.rhat, "ess": noise.ess}

    @typed_jit
    @in_float64
    def report(self) -> tuple[Marginals, Array, Array]:
        noise = self._noise()
        weights, sds = self._weights(noise), jnp.sqrt(noise.variances)
        variance = Mixture(weights, InverseGamma(noise.shape[None], noise.scales))
        marginals = Mixture.over(
            weights, lambda s: OrderedDict(self._given_noise(s).marginals()), sds
        )
        # Chib's identity: likelihood × prior ÷ posterior, at a variance in the thick of the last.
        middle, prior = sds[len(sds) // 2], InverseGamma(self.df / 2, self.df * self.variance / 2)
        odds = prior.log_prob(middle**2) - variance.log_prob(middle**2)
        evidence = self._given_noise(middle).log_evidence() + odds
        evidence = jnp.where((self.summary.count == 0) & self.has_proper_prior(), 0.0, evidence)
        failure = jnp.where(jnp.isnan(noise.shape), 1, jnp.where(jnp.isnan(weights[0]), 0, -1))
        return OrderedDict(marginals, variance=variance), evidence, failure

    def marginals(self) -> Marginals:
        return self.report()[0]

    def log_evidence(self) -> Array:
        return self.report()[1]

    def has_proper_prior(self) -> Array:
        return jnp.all((self.sd < jnp.inf) & (self.df * self.variance > 0))

    @in_float64
    def _mix_over_noise(self, answer: Callable[[Model], Any]) -> Mixture:
        """Mix an answer of the conjugate model over a grid of the noise's sd."""
        noise = self._noise()
        posterior = jnp.atleast_1d(self.sd), self.summary.count, self.df, self.variance
        sds, logs = make_noise_grid(noise.variances, self._data_root(), *posterior)
        logs = jnp.where(jnp.isnan(self._weights(noise)[0]), jnp.nan, logs)
        mixed = Mixture.over(jnp.exp(logs), lambda s: answer(self._given_noise(s)), sds)
        logs = jnp.broadcast_to(logs, mixed.weights.shape)
        return LogWeightMixture(mixed.weights, mixed.components, logs)

    @in_float64
    def _noise(self) -> NoiseDraws:
        prior = self.df, self.variance, self.seed
        return sample_noise(self._data_root(), jnp.atleast_1d(self.sd), self.summary.count, *prior)

    def _weights(self, noise: NoiseDraws) -> Array:
        """Return the strata's weights, or NaN if the chains have not converged."""
        return jnp.where(has_converged(noise.rhat, noise.ess), STRATUM_WEIGHTS, jnp.nan)


class SemiConjugateNormal(SemiConjugateModel, MomentsModel):
    """Normal values, with independent priors on their mean and variance.

        x ~ Normal(μ, σ²)
        μ ~ Normal(mean, sd²)        σ² ~ InverseGamma(df / 2, df · variance / 2)

    The posterior is found by Gibbs sampling from the count, mean and centred squares. Without
    `variance`, p(σ²) ∝ 1/σ²; with it, `df` is 1 unless given.

    Args:
        mean: The prior's mean for μ.
        sd: The prior's standard deviation for μ.
        variance: A guess at the noise variance σ².
        df: How many events that guess is worth.
        seed: The seed of the chains.

    Example:
        >>> import streambayes as sb
        >>> wings = [1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08]
        >>> state = sb.update(SemiConjugateNormal(mean=1.9, sd=0.95, variance=0.01, df=1), wings)
        >>> print(state.diagnostics()["rhat"].round(2))
        1.0
    """

    mean: Numbers = None

    name: ClassVar[str] = "normal"

    def __post_init__(self) -> None:
        if self.mean is None or self.sd is None:
            raise UsageError("A semi-conjugate prior needs both mean and sd.")
        self._check_fields(mean=REAL, sd=PRIOR_SD)
        super().__post_init__()

    def predictive(self) -> Mixture:
        return self._mix_over_noise(lambda state: state.predictive())

    def _given_noise(self, noise_sd: Numbers) -> Model:
        known = {"noise_sd": noise_sd, "mean": self.mean, "sd": self.sd}
        return NormalKnownVariance(noise_sd=1).replace(summary=self.summary, **known)

    def _data_root(self) -> Array:
        summary, root_n = self.summary, safe_sqrt(self.summary.count)
        return jnp.array(
            [[root_n, -root_n * summary.deviation(self.mean)], [0, safe_sqrt(summary.squares)]]
        )


class SemiConjugateRegression(SemiConjugateModel, LinearModel):
    """Linear regression with independent priors on its coefficients and its noise.

        y ~ Normal(xᵀβ, σ²)
        βⱼ ~ Normal(meanⱼ, sdⱼ²)        σ² ~ InverseGamma(df / 2, df · variance / 2)

    `mean` and `sd` are one number, or one for each coefficient with the intercept first. The mean
    is 0 unless given, and an sd of inf is flat.

    Args:
        features: The name of each feature.
        intercept: Whether to fit an intercept.
        mean: The prior's mean for the coefficients.
        sd: The prior's standard deviation for the coefficients.
        variance: A guess at the noise variance σ².
        df: How many events that guess is worth.
        seed: The seed of the chains.

    Example:
        >>> import streambayes as sb
        >>> prior = SemiConjugateRegression(["x"], sd=10, variance=1)
        >>> state = sb.update(prior, [1, 3, 4, 8], features=[[0], [1], [2], [3]])
        >>> print(state.least_squares().estimates.round(6))
        [0.7 2.2]
    """

    _other_parameters: ClassVar[tuple[str, ...]] = ("variance",)

    def __post_init__(self) -> None:
        if self.sd is None:
            raise UsageError("A semi-conjugate prior needs sd.")
        super().__post_init__()
        self._set_fields(sd=self._per_coefficient("sd", np.inf, PRIOR_SD))

    def predictive(self, features: Any) -> Mixture:
        """Return the distribution of a new event's value.

        Args:
            features: One number for each feature, or a row of them for each event.
        """
        return self._mix_over_noise(lambda state: state.predictive(features))

    def predictor(self, features: Any) -> Mixture:
        return self._mix_over_noise(lambda state: state.predictor(features))

    def can(self, method: str) -> bool:
        # Pooling learns a conjugate prior, which would replace this one.
        return method != "hierarchy" and super().can(method)

    def _penalty(self) -> Numbers:
        raise NotImplementedError("The prior's weight depends on the noise.")

    def _given_noise(self, noise_sd: Numbers) -> Model:
        known = RegressionKnownNoise(self.features, self.intercept, noise_sd=1)
        return known.replace(summary=self.summary, noise_sd=noise_sd, mean=self.mean, sd=self.sd)

    def _data_root(self) -> Array:
        summary = self.summary
        root = jnp.vstack([safe_sqrt(summary.count) * summary.mean, summary.chol.T])
        if self.intercept:
            root = jnp.hstack([safe_sqrt(summary.count) * jnp.eye(len(root), 1), root])
        return root.at[:, -1].add(-root[:, :-1] @ self.mean)
