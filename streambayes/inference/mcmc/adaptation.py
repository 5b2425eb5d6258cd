"""Warm-up: learning a chain's step size and the covariance that shapes its steps.

The windows and the dual averaging are Stan's, from BlackJAX. The covariance is shrunk towards its
own diagonal and not towards a fixed number, so that no parameter's unit matters.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.inference.compilation import import_blackjax
from streambayes.pytree import Pytree

_STUCK = 1e-4
"""What a variance is multiplied by after a window in which the chain never moved."""


class WarmupStage(NamedTuple):
    """Whether an iteration tunes the step size, measures the covariance, and ends a window."""

    is_warmup: Numbers
    is_measured: Numbers
    ends_window: Numbers


def warmup_schedule(warmup: int, draws: int) -> WarmupStage:
    """Return a `WarmupStage` of arrays, with an entry for each iteration."""
    flags = np.zeros((warmup + draws, 2), bool)
    windows = import_blackjax().adaptation.window_adaptation.build_schedule(warmup)
    flags[:warmup] = np.asarray(windows).reshape(-1, 2)
    return WarmupStage(np.arange(warmup + draws) < warmup, *flags.T)


class Adaptation(Pytree):
    """A chain's step size and covariance, and the running sums of the present window.

    `cov` is a matrix, or a vector of variances.
    """

    cov: Array
    averaging: Any
    count: Array
    mean: Array
    squares: Array

    @classmethod
    def start(cls, cov: Array, step_size: Numbers) -> Self:
        """Begin a window with this covariance and step size."""
        averaging = _dual_averaging(0.0)[0](jnp.asarray(step_size, float))
        # Until the first update, the average would otherwise be that of a step of 1.
        averaging = averaging._replace(log_step_size_avg=averaging.log_step_size)
        return cls(cov, averaging, jnp.zeros(()), jnp.zeros(len(cov)), jnp.zeros_like(cov))

    def step_size(self, stage: WarmupStage) -> Array:
        """The step size: the one being tried during warm-up, and their average after it."""
        trying, settled = self.averaging.log_step_size, self.averaging.log_step_size_avg
        return jnp.exp(jnp.where(stage.is_warmup, trying, settled))

    def update(
        self,
        stage: WarmupStage,
        position: Array,
        acceptance: Array,
        target: Numbers,
        step_size: Numbers,
    ) -> Self:
        """Learn from one iteration. A new covariance starts again from `step_size`."""

        def learn() -> Any:
            averaging = _dual_averaging(target)[1](self.averaging, acceptance)
            weight, gap = stage.is_measured.astype(float), position - self.mean
            share = weight / (self.count + 1)
            spread = gap * gap if self.cov.ndim == 1 else jnp.outer(gap, gap)
            learned = self.replace(
                averaging=averaging,
                count=self.count + weight,
                mean=self.mean + share * gap,
                squares=self.squares + share * self.count * spread,
            )
            return lax.cond(stage.ends_window, lambda: learned._restart(step_size), lambda: learned)

        tuned: Self = lax.cond(stage.is_warmup, learn, lambda: self)
        return tuned

    def _restart(self, step_size: Numbers) -> Self:
        return self.start(self._estimate_cov(), step_size)

    def _estimate_cov(self) -> Array:
        cov = self.squares / (self.count - 1)
        if cov.ndim == 1:
            return jnp.where(cov > 0, cov, _STUCK * self.cov)
        variances = jnp.where(cov.diagonal() > 0, cov.diagonal(), _STUCK * self.cov.diagonal())
        shrinkage = jnp.minimum((len(cov) / self.count) ** 2, 1)
        return jnp.where(np.eye(len(cov), dtype=bool), variances[None], (1 - shrinkage) * cov)


def _dual_averaging(target: Numbers) -> Any:
    """BlackJAX's functions that start and update the search for a step size."""
    return import_blackjax().adaptation.step_size.dual_averaging_adaptation(target)
