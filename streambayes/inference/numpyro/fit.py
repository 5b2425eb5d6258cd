"""Laplace's method for a NumPyro model, with results by the names of its sites."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.display import Description, format_call
from streambayes.distributions.approximate.empirical import Empirical
from streambayes.distributions.arrays import is_traced
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import DataError, unknown_name
from streambayes.inference.arviz import CHAINS, DRAWS, convert_draws
from streambayes.inference.fits import Fit
from streambayes.inference.laplace.approximation import IntegratedFit
from streambayes.inference.parameters import Space
from streambayes.pytree import static

if TYPE_CHECKING:
    from streambayes.inference.numpyro.batch import BatchModel

_SHOWN = 8
_LARGEST_GAP = 0.03
"""Between a true CDF and that of 4,000 exact draws, a larger gap has a chance of 0.0015."""


class NamedFit(Joint):
    """The posterior of a NumPyro model, as `sb.laplace` returns it.

    `mean`, `sd`, `quantile`, `interval` and `hpd` have an entry for each of `names`, and
    `fit["beta[0]"]` is the distribution of one entry. Deterministic sites, and parameters whose
    support is not a fixed range, are summarised from 4,000 draws.

    Args:
        fit: The fit of the model's parameters, as one vector.
        marginals: The distribution of each entry of `names`, in batches along a last axis.

    Example:
        >>> import numpyro, numpyro.distributions as dist, streambayes as sb
        >>> def model(y):
        ...     numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal())), obs=y)
        >>> fit = sb.laplace(model, y=3.0, refine=False)
        >>> print(fit, fit["mean"].sf(1.5).round(6))
        NamedFit(mean=1.5 ± 0.707) 0.5
    """

    fit: Fit
    marginals: tuple[Univariate, ...]
    _report: Callable[[Array], Array] = static()
    _space: Space = static()

    def __post_init__(self) -> None:
        """Skip the broadcasting of the fields, which are not arrays."""

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each entry, such as "beta[0]", in the alphabetical order of the sites."""
        return self._space.names

    @property
    def log_normaliser(self) -> Array:
        """The log evidence: the log probability of the data under the model."""
        return self.fit.log_normaliser

    @property
    def reason(self) -> str | None:
        """Why the fit failed, so that every result is NaN, or None if it did not."""
        return self.fit.reason

    def __getitem__(self, name: str) -> Univariate:
        """The distribution of one entry of `names`."""
        if name not in self.names:
            raise unknown_name("parameter", str(name), self.names)
        ends = np.cumsum([block.batch_shape[-1] for block in self.marginals])
        block = int(np.searchsorted(ends, place := self.names.index(name), "right"))
        return self.marginals[block].entry(int(place - ends[block]))

    def __repr__(self) -> str:
        entries = zip(self.names[:_SHOWN], self.mean(), self.sd(), strict=False)
        shown = [f"{name}={mean:.4g} ± {sd:.3g}" for name, mean, sd in entries]
        return f"NamedFit({self.reason or ', '.join(shown + ['…'] * (len(self.names) > _SHOWN))})"

    def mode(self) -> Array:
        return self._report(self.fit.mode())

    def log_prob(self, x: Any) -> Array:
        raise NotImplementedError("Sites have no joint density. Ask one entry: fit[name].log_prob.")

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        points = _draw(_checked(self.fit), key, math.prod(shape))
        return jnp.reshape(_report_each(self._report, points), (*shape, len(self.names)))

    def to_arviz(self, seed: int = 0) -> Any:
        """Return 4 × 1,000 independent draws of each site, for ArviZ.

        Args:
            seed: The seed of the random numbers.
        """
        draws = np.asarray(self.sample(jax.random.key(seed), (CHAINS, DRAWS)))
        return convert_draws(self._space.unflatten(draws))

    def _name_entries(self) -> tuple[str, ...]:
        return self.names

    def _title(self) -> str:
        return format_call("NamedFit", {"log_normaliser": self.log_normaliser})

    def _describe(self, *, in_full: bool) -> Description:
        return super()._describe(in_full=True)

    def _blocks(self) -> tuple[Univariate, ...]:
        return self.marginals


def fit_sites(model: "BatchModel", laplace: Callable[..., Any]) -> NamedFit:
    """Fit a model by `laplace`, which takes a density of one vector, and name the results."""
    held = Space.from_parameters(model.initial)
    shown = Space.from_parameters(model.report.shapes)
    domain = [
        ends
        for label, start in sorted(model.initial.items())
        for ends in model.domains.get(label, ["real"] * start.size)
    ]
    start = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(model.initial)])
    fit = laplace(lambda point: model.log_density(held.unflatten(point)), start, domain=domain)

    def report(point: Array) -> Array:
        sites = jax.tree.leaves(model.report(held.unflatten(point)))
        return jnp.concatenate([site.ravel() for site in sites])

    exact, drawn = fit._blocks(), None
    if set(shown.labels) != set(model.domains):
        points = _draw(_checked(fit), jax.random.key(0), CHAINS * DRAWS)
        drawn = shown.unflatten(_report_each(report, points))
    places, marginals = held.unflatten(np.arange(start.size)), []
    for label in shown.labels:
        if drawn is None or label in model.domains:
            marginals += [exact[place] for place in places[label].ravel()]
        else:
            marginals.append(Empirical(drawn[label].reshape(CHAINS * DRAWS, -1).T))
    return NamedFit(fit, tuple(marginals), report, shown)


def _checked(fit: Fit) -> Fit:
    """Return the fit, set to draw in a way that agrees with its marginals.

    A draw takes one coordinate from its marginal, and the others from near their peak given it.
    That misses a second peak among the others, so another coordinate may have to go first.
    """
    if not isinstance(fit, IntegratedFit) or is_traced(fit) or fit.reason:
        return fit
    count, first = CHAINS * DRAWS, int(fit.smoothest)
    for axis in np.roll(np.arange(len(fit.marginals), dtype=fit.smoothest.dtype), -first):
        trial = fit.replace(smoothest=axis)
        columns = np.sort(_draw(trial, jax.random.key(0), count), axis=0).T
        levels = [each.cdf(column) for each, column in zip(fit.marginals, columns, strict=True)]
        if np.abs(levels - np.linspace(0, 1, count)).max() < _LARGEST_GAP:
            return trial
    raise DataError(
        "Laplace's method cannot draw from this posterior, which may have several modes. Use "
        "sb.sample."
    )


@partial(jax.jit, static_argnames="count")
def _draw(fit: Fit, key: Array, count: int) -> Array:
    """Draw a few points at a time, since each evaluates the model on all its data."""
    points: Array = jax.lax.map(fit.sample, jax.random.split(key, count), batch_size=50)
    return jnp.where(fit.failure < 0, points, jnp.nan)


@partial(jax.jit, static_argnames="report")
def _report_each(report: Callable[[Array], Array], points: Array) -> Array:
    return jnp.where(jnp.isnan(points).any(), jnp.nan, jax.vmap(report)(points))
