"""Running several Markov chains, each on a thread: what `sample` and `gibbs` share."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from streambayes.distributions.arrays import is_traced, validate_integer
from streambayes.errors import LimitError, UsageError
from streambayes.inference.diagnostics import MIN_DRAWS
from streambayes.inference.parameters import parse_parameters
from streambayes.progress import ProgressBar

MAX_STORED_NUMBERS = 2**30
"""The limit on chains × iterations × parameters, which is 8 GiB."""
MAX_DENSE_SIZE = 20
"""The most parameters whose correlations are learned by default."""


@dataclass(frozen=True)
class ChainPlan:
    """How many chains to run, for how long, and from which seed."""

    chains: int
    draws: int
    warmup: int
    seed: int
    shows_progress: bool = True

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "draws": MIN_DRAWS, "warmup": 0, "seed": 0}.items():
            validate_integer(name, getattr(self, name), least)

    def keys(self, purpose: int) -> list[Array]:
        """Derive a random key for each chain, which does not depend on how many there are."""
        key = jax.random.fold_in(jax.random.key(self.seed), purpose)
        return [jax.random.fold_in(key, chain) for chain in range(self.chains)]

    def starts(self, initial: Any, args: Any) -> list[Any]:
        """Return each chain's first parameters, from one pytree or a function of a random key."""
        if not isinstance(args, tuple):
            raise UsageError("args must be a tuple of what follows the parameters in each call.")
        if is_traced((initial, args)):
            raise UsageError("A sampler checks its draws, so it cannot run under jit or vmap.")
        if callable(initial):
            return [parse_parameters(initial(key)) for key in self.keys(0)]
        return [parse_parameters(initial)] * self.chains

    def validate_size(self, size: int) -> None:
        """Refuse chains of `size` parameters that would not fit in memory."""
        if (numbers := self.chains * (self.warmup + self.draws) * size) > MAX_STORED_NUMBERS:
            raise LimitError(
                f"The chains would hold {numbers:,} numbers, and the limit is "
                f"{MAX_STORED_NUMBERS:,}. Ask for fewer draws, and raise thin instead."
            )

    def run(self, chain: Callable[[Array, Any], Any], starts: list[Any]) -> Any:
        """Run `chain(key, start)` for each chain, and stack the results in NumPy.

        Each chain has a thread. Under `vmap` they would share one core, and wait for the longest
        move. A chain is one compiled loop, which reports nothing and cannot be stopped. So the
        progress is in whole chains, and after Ctrl-C those that have begun end in the background.
        """

        def run_chain(key: Array, start: Any) -> Any:
            with jax.enable_x64(True):
                return jax.device_get(chain(key, start))

        pool = ThreadPoolExecutor(min(self.chains, os.cpu_count() or 1))
        try:
            futures = [
                pool.submit(run_chain, *each) for each in zip(self.keys(1), starts, strict=True)
            ]
            with ProgressBar(
                f"of {self.chains} chains", wanted=self.shows_progress, ticks=True
            ) as bar:
                for _ in as_completed(futures):
                    bar.advance(1, (bar.count + 1) / self.chains)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        results = [future.result() for future in futures]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

    def describe_step(self, chain: int, iteration: int) -> str:
        """Say where in a run something happened, to begin a message."""
        if iteration < self.warmup:
            return f"In chain {chain}, at step {iteration} of warm-up"
        return f"In chain {chain}, at draw {iteration - self.warmup}"
