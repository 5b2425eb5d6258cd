"""The parameters of a NumPyro model: which they are, where they may lie, and where to start.

A parameter whose support is one of this package's domains keeps its own scale. Any other, such as a
correlation matrix or a number whose bounds are parameters too, is held unconstrained, and NumPyro
transforms it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import ImproperUniform, MaskedDistribution, biject_to, constraints
from numpyro.infer.util import constrain_fn, potential_energy

from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.errors import UsageError, unknown_name
from streambayes.inference.numpyro.program import Program

BoundModel: TypeAlias = Callable[[], Any]
"""A NumPyro model with its arguments filled in."""
Site: TypeAlias = Mapping[str, Any]
"""NumPyro's record of one call of `sample`, `deterministic` or `plate`."""


@dataclass(frozen=True)
class Latents:
    """A model's latent sites, by name."""

    initial: dict[str, Numbers]
    """The starting point, on the scale on which each parameter is held."""
    domains: dict[str, Any]
    """The domain of each parameter that keeps its own scale."""
    is_proper: bool
    """Whether no prior is declared to be improper."""

    @classmethod
    def of(
        cls, model: BoundModel, name: str, initial: Mapping[str, Any], *, only_ranges: bool = False
    ) -> Self:
        """Read a model's sites. `initial` may give some a start, on their own scale.

        With `only_ranges`, a simplex or an ordered vector is held unconstrained too.
        """
        domains, are_proper = {}, []

        def read() -> dict[str, Array]:
            sites = trace_at_start(model, name, initial)
            start = {}
            for label, site in sites.items():
                if is_latent(site):
                    support, value = site["fn"].support, jnp.asarray(site["value"], float)
                    domain = find_domain(support, value.shape, only_ranges)
                    domains.update({} if domain is None else {label: domain})
                    start[label] = biject_to(support).inv(value) if domain is None else value
                    are_proper.append(_is_proper(site["fn"]))
            return start

        start = jax.device_get(jax.jit(Program(name, read, read))())
        if not start:
            raise UsageError(
                f"{name} has no parameter. A NumPyro model calls numpyro.sample for each."
            )
        for label in initial.keys() - start.keys():
            raise unknown_name("parameter", str(label), start)
        return cls(start, domains, all(are_proper))

    def log_density(
        self, model: BoundModel, parameters: Mapping[str, Array], hide: Collection[str] = ()
    ) -> Array:
        """Return the log joint density of the parameters and of all sites that are not hidden."""
        own, free = self._split(parameters)
        shown = handlers.block(handlers.substitute(model, own), lambda m: m.get("name") in hide)
        return -jnp.asarray(potential_energy(shown, (), {}, free), float)

    def values(self, model: BoundModel, parameters: Mapping[str, Array]) -> dict[str, Array]:
        """Return each latent site on its own scale, and each deterministic site."""
        own, free = self._split(parameters)
        rest = constrain_fn(
            handlers.substitute(model, own), (), {}, free, return_deterministic=True
        )
        return {label: jnp.asarray(value, float) for label, value in (rest | own).items()}

    def _split(self, parameters: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        own = {label: parameters[label] for label in self.domains}
        return own, {label: each for label, each in parameters.items() if label not in own}


def name_of(function: Callable[..., Any]) -> str:
    """Return a model's name, through any `functools.partial` or effect handler around it."""
    inner = getattr(function, "func", None) or getattr(function, "fn", None)
    return name_of(inner) if inner else getattr(function, "__name__", type(function).__name__)


def is_latent(site: Site) -> bool:
    return bool(site["type"] == "sample" and not site["is_observed"])


def is_observed(site: Site) -> bool:
    return bool(site["type"] == "sample" and site["is_observed"])


def trace_at_start(model: BoundModel, name: str, initial: Mapping[str, Any]) -> dict[str, Site]:
    """Run a model with its parameters at their start, and return its sites."""
    started = handlers.substitute(model, substitute_fn=partial(_start_of, name, initial))
    sites: dict[str, Site] = handlers.trace(handlers.seed(started, 0)).get_trace()
    return sites


def find_range(support: Any) -> tuple[Numbers, Numbers] | None:
    """Return the bounds of each entry, if a support says nothing more and they are constants."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    is_bounded = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
    is_range = is_bounded or support is constraints.real
    return ends if is_range and not is_traced(ends) else None


def find_domain(support: Any, shape: tuple[int, ...], only_ranges: bool) -> Any:
    """Return a support as `sb.sample` takes a domain, or None if there is no such domain."""
    if ends := find_range(support):
        lows, highs = (np.broadcast_to(np.asarray(end, float), shape).ravel() for end in ends)
        return list(zip(lows.tolist(), highs.tolist(), strict=True))
    if only_ranges:
        return None
    if support is constraints.simplex:
        return "simplex"
    return "ordered" if support is constraints.ordered_vector else None


def _start_of(name: str, initial: Mapping[str, Any], site: Site) -> Array | None:
    """Start an unbounded parameter at its prior's mean, and any other at 0 when unconstrained.

    A random start would do for a sampler, but a stream rejects the rows that are impossible there.
    """
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise UsageError(
            f"The plate {site['name']!r} of {name} takes a subsample, so the model's density is "
            "random. Leave out subsample_size."
        )
    if not is_latent(site):
        return None
    prior = site["fn"]
    if prior.support.is_discrete:
        raise UsageError(
            f"The site {site['name']!r} of {name} is discrete and not observed, and only "
            "continuous parameters can be fitted. If it is data, give its values. Otherwise sum it "
            "out, as numpyro.distributions.MixtureSameFamily does."
        )
    shape = prior.shape(site["kwargs"]["sample_shape"])
    if site["name"] in initial:
        return jnp.broadcast_to(jnp.asarray(initial[site["name"]], float), shape)
    transform = biject_to(prior.support)
    start: Array = transform(jnp.zeros(transform.inverse_shape(shape)))
    if (ends := find_range(prior.support)) and np.isinf(ends[0]).all() and np.isinf(ends[1]).all():
        with suppress(NotImplementedError):
            return jnp.where(jnp.isfinite(prior.mean), prior.mean, start)
    return start


def _is_proper(prior: Any) -> bool:
    if isinstance(prior, ImproperUniform | MaskedDistribution):
        return False
    return not hasattr(prior, "base_dist") or _is_proper(prior.base_dist)
