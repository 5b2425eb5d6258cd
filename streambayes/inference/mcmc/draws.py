"""A sampler's result: its draws, and the diagnostics that say whether to believe them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from streambayes.display import Column, Description, HasMarginals
from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.arrays import Numbers
from streambayes.errors import DataError, unknown_name
from streambayes.inference import diagnostics
from streambayes.inference.arviz import convert_draws
from streambayes.inference.diagnostics import MAX_RHAT, MIN_ESS
from streambayes.inference.parameters import Space
from streambayes.precision import float64_mode
from streambayes.pytree import index_tree

_SHOWN_ROWS = 40
_FORMATS = {
    "mean": ".4g",
    "sd": ".3g",
    "lower": ".4g",
    "upper": ".4g",
    "mcse": ".2g",
    "ess": ",.0f",
    "rhat": ".3f",
}


@dataclass(frozen=True, eq=False, repr=False)
class Draws(HasMarginals):
    """The draws of several Markov chains, without their warm-up, as `sample` and `gibbs` return.

    Each summary and diagnostic has an entry for each parameter, in the order of `names`.
    `draws["beta"]` gives the draws of one leaf, and `draws["beta[0]"]` those of one entry.

    Args:
        values: Chains × draws × parameters.
        diverging: Chains × draws: whether a trajectory diverged on the way to that draw.
        acceptance: Chains × draws: the mean probability with which moves were accepted.

    Example:
        >>> import streambayes as sb
        >>> draws = sb.gibbs({"x": lambda key, _: 5 + jax.random.normal(key)}, {"x": 0.0})
        >>> print(draws.names, draws.values.shape, draws.mean().round(), draws.converged)
        ('x',) (4, 1000, 1) [5.] True
    """

    values: Numbers
    diverging: Numbers
    acceptance: Numbers
    _space: Space
    _has_constants: bool = False
    """Whether an entry that never moves is constant by construction, as a correlation of 1 is."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter, such as "beta[0]". A dict's are in alphabetical order."""
        return self._space.names

    @property
    def tree(self) -> Any:
        """The draws in the structure of `initial`. Each leaf is chains × draws × its own shape."""
        return self._space.unflatten(self.values)

    def __getitem__(self, name: str) -> Numbers:
        """The draws of one leaf, such as "beta", or of one entry, such as "beta[0]"."""
        if name in self._leaves:
            return self._leaves[name]
        if name not in self.names:
            raise unknown_name("parameter", str(name), self._leaves)
        return self.values[..., self.names.index(name)]

    def mean(self) -> Numbers:
        """Return the mean of each parameter."""
        return self.values.mean(axis=(0, 1))

    def sd(self) -> Numbers:
        """Return the standard deviation of each parameter."""
        return self.values.std(axis=(0, 1), ddof=1)

    def quantile(self, p: Any) -> Numbers:
        """Return a quantile of each parameter.

        Args:
            p: The probability below the quantile. An array of them adds leading axes.
        """
        return self._marginals.quantile(np.asarray(p)[..., None])

    def interval(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """Return the lower and upper ends of each parameter's central interval.

        Args:
            level: The share of the draws inside each interval, between 0 and 1.
        """
        return self._marginals.interval(level)

    def hpd(self, level: float = 0.95) -> tuple[Numbers, Numbers]:
        """Return the lower and upper ends of each parameter's shortest interval.

        Args:
            level: The share of the draws inside each interval, between 0 and 1.
        """
        return self._marginals.hpd(level)

    @cached_property
    def rhat(self) -> Numbers:
        """The rank-normalised split R̂, which is near 1 once the chains agree."""
        return self._per_parameter(diagnostics.rhat)

    @cached_property
    def ess(self) -> Numbers:
        """The effective sample size in the bulk."""
        return self._per_parameter(diagnostics.ess_bulk)

    @cached_property
    def ess_tail(self) -> Numbers:
        """The effective sample size for the 5% and 95% quantiles."""
        return self._per_parameter(diagnostics.ess_tail)

    @cached_property
    def mcse(self) -> Numbers:
        """The Monte Carlo standard error of `mean()`."""
        return self._per_parameter(diagnostics.mcse)

    @property
    def divergences(self) -> int:
        """How many draws met a divergence."""
        return int(self.diverging.sum())

    @property
    def problems(self) -> tuple[str, ...]:
        """Each reason to doubt the draws, with what to do about it."""
        found = []
        if (still := np.isnan(self.rhat)).any() and not self._has_constants:
            found.append(f"{self.names[still.argmax()]} never moved.")
        if (rhat := np.nan_to_num(self.rhat)).max() > MAX_RHAT:
            found.append(
                f"The chains disagree on {self.names[rhat.argmax()]}: R̂ is {rhat.max():.3f}, over "
                f"{MAX_RHAT}. Raise warmup and draws, or look for a second mode."
            )
        if (ess := np.fmin(np.fmin(self.ess, self.ess_tail), np.inf)).min() < MIN_ESS:
            found.append(
                f"{self.names[ess.argmin()]} has {ess.min():.0f} effective draws, under "
                f"{MIN_ESS}. Raise draws or thin."
            )
        if self.divergences:
            found.append(
                f"{self.divergences:,} of {self.diverging.size:,} draws met a divergence. Raise "
                "target_acceptance, state a domain, or write the model in non-centred form."
            )
        return tuple(found)

    @property
    def converged(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    @float64_mode
    def map(self, function: Callable[[Any], Any]) -> "Draws":
        """Return the draws of a function of the parameters, with diagnostics of their own.

        Args:
            function: A function in `jax.numpy` from one draw, in the structure of `initial`, to a
                pytree.
        """
        tree = jax.device_get(jax.jit(jax.vmap(jax.vmap(function)))(self.tree))
        return collect_draws(tree, self.diverging, self.acceptance)

    def to_arviz(self) -> Any:
        """Convert to ArviZ's `InferenceData` or, from ArviZ 1 on, to a `DataTree`."""
        stats = {"diverging": self.diverging, "acceptance_rate": self.acceptance}
        return convert_draws(self._leaves, sample_stats=stats)

    def _title(self) -> str:
        return "Draws"

    def _marginals_by_name(self) -> dict[tuple[str, ...], Empirical]:
        return {self.names: self._marginals}

    def _describe(self, *, in_full: bool) -> Description:
        numbers = [self.mean(), self.sd(), *self.interval(), self.mcse, self.ess, self.rhat]
        table = [Column("parameter", self.names[:_SHOWN_ROWS], False)]
        for (heading, spec), values in zip(_FORMATS.items(), numbers, strict=True):
            table.append(Column(heading, [format(x, spec) for x in values[:_SHOWN_ROWS]], True))
        chains, draws, size = self.values.shape
        more = [f"… and {size - _SHOWN_ROWS:,} more"] * (size > _SHOWN_ROWS)
        verdict = "converged" if self.converged else "NOT CONVERGED"
        notes = [*more, f"{chains} × {draws:,} draws: {verdict}", *self.problems]
        return Description(self._title() * in_full, (), table, notes)

    @property
    def _leaves(self) -> dict[str, Numbers]:
        return dict(zip(self._space.labels, jax.tree.leaves(self.tree), strict=True))

    @property
    def _marginals(self) -> Empirical:
        return Empirical(self.values.reshape(-1, self.values.shape[-1]).T)

    def _per_parameter(self, diagnostic: Callable[[Numbers], Numbers]) -> Numbers:
        return np.array([diagnostic(column) for column in np.moveaxis(self.values, -1, 0)])


def collect_draws(tree: Any, diverging: Numbers, acceptance: Numbers) -> Draws:
    """Build `Draws` from a pytree whose leaves are chains × draws × their own shapes."""
    space = Space.from_parameters(index_tree(tree, (0, 0)))
    leaves = [leaf.reshape(*diverging.shape, -1) for leaf in jax.tree.leaves(tree)]
    values = np.concatenate(leaves, axis=-1, dtype=np.float64)
    if not (finite := np.isfinite(values).all(axis=-1)).all():
        chain, draw = np.argwhere(~finite)[0]
        raise DataError(
            f"In chain {chain}, at draw {draw}, the result is not finite: "
            f"{space.describe(values[chain, draw])}."
        )
    return Draws(values, diverging, acceptance, space)
