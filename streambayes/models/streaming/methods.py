"""The three ways to fit a stream: variational inference, particles and Langevin dynamics."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, is_traced, validate_integer
from streambayes.distributions.linalg import row_norms, triangularise
from streambayes.distributions.multivariate.gaussian import Gaussian
from streambayes.distributions.normal import Normal
from streambayes.errors import UsageError
from streambayes.inference.density import estimate_scales
from streambayes.inference.streaming.folding import BlockFit, BlockPosterior, standard_normal_points
from streambayes.inference.streaming.sgld import CHAINS, fit_sgld
from streambayes.inference.streaming.smc import fit_smc
from streambayes.inference.streaming.variational import fit_variational
from streambayes.models.core.inputs import Support
from streambayes.models.core.model import Marginals
from streambayes.models.streaming.blockwise import BlockwiseModel, LastFit
from streambayes.pytree import static

_DRAWS = 4096


_STEP = Support("a number from 0.001 to 1", low=1e-3, high=1)


class StreamingVI(BlockwiseModel):
    """Gaussian variational inference on a stream, for any likelihood.

    The posterior is the normal distribution q, over the unconstrained parameters, that is nearest
    to the true one:

        q = argmin KL(q ‖ prior × weighted likelihood of the kept rows)

    It suits a posterior near normal. With `keep=0`, each block's posterior is the next one's prior.
    Without `full_rank` the parameters are independent under q, whose sds are then too small
    wherever they are correlated.

    Args:
        row_log_likelihood: The log likelihood of one event, in `jax.numpy`. It takes the parameters
            and the value, and the features too if there are any.
        log_prior: The log prior density of the parameters, up to a constant.
        initial: A pytree of the parameters, at which fits start.
        domain: Where the parameters may lie, as for `sb.sample`.
        features: The name of each feature.
        entries: A name for each entry of a value that is a vector.
        support: The values that an event may have.
        simulate: A function that draws a value, for predictions. It takes a random key and the
            parameters, and the features too if there are any.
        derived: A function from the parameters to the pytree that is reported in their place.
        block: How many new rows wait before they are folded.
        keep: How many rows remain after that, with weights that make up for the others.
        max_fold_error: How far folding may move an interval, in sds, before the key has no
            estimate.
        seed: The seed of the random numbers.
        full_rank: Whether q has a full covariance, rather than independent parameters.

    Example:
        >>> import streambayes as sb
        >>> def log_likelihood(mean, value):
        ...     return -((value - mean) ** 2) / 2
        >>> prior = StreamingVI(log_likelihood, lambda mean: -(mean**2) / 200, 0.0)
        >>> engine = sb.Engine(prior, value="delay", by="route")
    """

    _: KW_ONLY
    full_rank: bool = static(default=True)

    name: ClassVar[str] = "StreamingVI"

    def posterior(self) -> Any:
        """Return a `Gaussian` or, if any parameter is constrained or derived, draws."""
        if self.derived or not self._space.is_free:
            return super().posterior()
        fit, _ = self._fit_or_raise()
        loc = jnp.where(fit.failure < 0, fit.mean, jnp.nan)
        return Gaussian._unchecked(loc=loc, chol=triangularise(fit.root))

    def _fit(
        self, problem: BlockPosterior, start: Array, previous: LastFit, key: Array, *, last: bool
    ) -> BlockFit:
        return fit_variational(problem, start, full_rank=self.full_rank)

    def _draws(self, fit: BlockFit) -> Any:
        return fit.mean[None] + standard_normal_points(len(fit.mean), _DRAWS) @ fit.root.T

    def _marginals(self, fit: BlockFit, points: Array) -> Marginals:
        if self.derived or not self._space.is_free:
            return super()._marginals(fit, points)
        return {self.names: Normal(fit.mean, row_norms(fit.root))}


class StreamingSMC(BlockwiseModel):
    """Sequential Monte Carlo on a stream, for any likelihood. It also gives the evidence.

    The particles start from the prior, and take in the rows by tempering:

        weight ∝ likelihood^δ;    resample;    move by Metropolis steps
        evidence = Π mean weight

    The prior must be proper, but need not be normalised. The evidence has every constant that the
    likelihood has.

    Args:
        row_log_likelihood: The log likelihood of one event, in `jax.numpy`. It takes the parameters
            and the value, and the features too if there are any.
        log_prior: The log prior density of the parameters, up to a constant.
        initial: A pytree of the parameters, at which fits start.
        domain: Where the parameters may lie, as for `sb.sample`.
        features: The name of each feature.
        entries: A name for each entry of a value that is a vector.
        support: The values that an event may have.
        simulate: A function that draws a value, for predictions. It takes a random key and the
            parameters, and the features too if there are any.
        derived: A function from the parameters to the pytree that is reported in their place.
        block: How many new rows wait before they are folded.
        keep: How many rows remain after that, with weights that make up for the others.
        max_fold_error: How far folding may move an interval, in sds, before the key has no
            estimate.
        seed: The seed of the random numbers.
        particles: How many particles there are.

    Example:
        >>> import streambayes as sb
        >>> def log_likelihood(mean, value):
        ...     return -((value - mean) ** 2) / 2
        >>> prior = StreamingSMC(log_likelihood, lambda mean: -(mean**2) / 200, 0.0)
        >>> engine = sb.Engine(prior, value="delay", by="route")
    """

    _: KW_ONLY
    particles: int = static(default=1024)

    name: ClassVar[str] = "StreamingSMC"

    def verify(self) -> None:
        super().verify()
        if is_traced(self.initial):
            return
        with jax.ensure_compile_time_eval():
            is_endless = np.isinf(estimate_scales(self._prior, self._start))
        if is_endless.any():
            label = self._space.label_at(int(is_endless.argmax()))
            raise UsageError(
                f"log_prior never falls away along {label}, so no particle can be drawn from it. "
                f"Give {label} a proper prior, or use sb.StreamingVI."
            )

    def has_proper_prior(self) -> Array:
        return jnp.array(True)

    def log_evidence(self) -> Array:
        return jnp.asarray(self._fit_or_raise()[0].log_evidence)

    def _empty_draws(self) -> Numbers:
        size = self._space.size
        return np.zeros((validate_integer("particles", self.particles, max(64, 8 * size)), size))

    def _fit(
        self, problem: BlockPosterior, start: Array, previous: LastFit, key: Array, *, last: bool
    ) -> BlockFit:
        # Particles lag behind a posterior that travels far. That will do to fold at, but an answer
        # starts from the prior.
        is_carried = previous.is_usable & (not last)
        weights = jnp.append(previous.weights.mean(axis=0), jnp.zeros(self.block))
        before = problem.replace(
            folded=previous.folded.scale(is_carried), weights=is_carried * weights
        )
        origin = jnp.where(is_carried, start, self._start)
        return fit_smc(problem, before, origin, previous.draws, ~is_carried, key)


class StreamingSGLD(BlockwiseModel):
    """Stochastic gradient Langevin dynamics on a stream, for any likelihood.

    There are eight chains, and each of their steps reads a minibatch of the kept rows:

        θ ← θ + (h / 2) Σ ĝ(θ) + Normal(0, h Σ)

    The preconditioner Σ is Laplace's covariance, so the `step_size` h has no unit. ĝ has the mode
    as its control variate. Where the `draws` fail their tests, h is halved, up to four times.

    Args:
        row_log_likelihood: The log likelihood of one event, in `jax.numpy`. It takes the parameters
            and the value, and the features too if there are any.
        log_prior: The log prior density of the parameters, up to a constant.
        initial: A pytree of the parameters, at which fits start.
        domain: Where the parameters may lie, as for `sb.sample`.
        features: The name of each feature.
        entries: A name for each entry of a value that is a vector.
        support: The values that an event may have.
        simulate: A function that draws a value, for predictions. It takes a random key and the
            parameters, and the features too if there are any.
        derived: A function from the parameters to the pytree that is reported in their place.
        block: How many new rows wait before they are folded.
        keep: How many rows remain after that, with weights that make up for the others.
        max_fold_error: How far folding may move an interval, in sds, before the key has no
            estimate.
        seed: The seed of the random numbers.
        draws: How many draws the chains give in all.
        minibatch: How many rows a step reads.
        step_size: The step h, from 0.001 to 1.

    Example:
        >>> import streambayes as sb
        >>> def log_likelihood(mean, value):
        ...     return -((value - mean) ** 2) / 2
        >>> prior = StreamingSGLD(log_likelihood, lambda mean: -(mean**2) / 200, 0.0)
        >>> engine = sb.Engine(prior, value="delay", by="route")
    """

    _: KW_ONLY
    draws: int = static(default=1024)
    minibatch: int = static(default=32)
    step_size: Numbers = 0.25

    name: ClassVar[str] = "StreamingSGLD"

    def __post_init__(self) -> None:
        self._set_fields(minibatch=validate_integer("minibatch", self.minibatch, 1))
        self._check_fields(step_size=_STEP)
        super().__post_init__()
        fewest = max(32 * CHAINS, 4 * self._space.size)
        self._set_fields(draws=validate_integer("draws", self.draws, fewest))

    def _fit(
        self, problem: BlockPosterior, start: Array, previous: LastFit, key: Array, *, last: bool
    ) -> BlockFit:
        return fit_sgld(
            problem,
            start,
            key,
            draws=self.draws,
            minibatch=self.minibatch,
            step_size=self.step_size,
            is_checked=last,
        )
