"""The map between a pytree of constrained parameters and one vector of free numbers.

A free, or unconstrained, vector may be any vector, which is what samplers and optimisers need. A
flat vector lists the constrained entries themselves.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced
from streambayes.distributions.domain import domain_between, parse_domains
from streambayes.errors import UsageError, unknown_name

_NAMES = ("real", "positive", "negative", "ordered", "simplex")

_SHOWN = 8


@dataclass(frozen=True)
class Constraint(ABC):
    """Where one array of parameters may lie, and a smooth map onto that from free numbers."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """How many free numbers the array has."""
        return math.prod(self.shape)

    @abstractmethod
    def constrain(self, free: Array) -> tuple[Array, Numbers]:
        """Return the array, and the log determinant of the map's Jacobian."""

    @abstractmethod
    def unconstrain(self, values: Numbers, xp: Any) -> Numbers:
        """Invert `constrain`. The result is not finite for values outside the domain."""


@dataclass(frozen=True)
class Ranges(Constraint):
    """The constraint that each entry lies between its own ends. One pair of ends may serve all."""

    ends: tuple[tuple[float, float], ...]

    def constrain(self, free: Array) -> tuple[Array, Numbers]:
        values, log_slope = [], 0.0
        for ends, part in zip(self.ends, jnp.split(free, len(self.ends)), strict=True):
            values.append(domain_between(*ends).constrain(part))
            log_slope += domain_between(*ends).log_slope(part).sum()
        return jnp.concatenate(values).reshape(self.shape), log_slope

    def unconstrain(self, values: Numbers, xp: Any) -> Numbers:
        parts = zip(self.ends, xp.split(values.ravel(), len(self.ends)), strict=True)
        return xp.concatenate([domain_between(*ends).unconstrain(part, xp) for ends, part in parts])

    def __str__(self) -> str:
        return ", ".join(f"({low:g}, {high:g})" for low, high in self.ends)


class Ordered(Constraint):
    """The constraint that the entries rise along the last axis.

    The first entry is free, as are the logs of the gaps.
    """

    def constrain(self, free: Array) -> tuple[Array, Numbers]:
        first, log_gaps = jnp.split(free.reshape(self.shape), [1], axis=-1)
        return jnp.concatenate([first, jnp.exp(log_gaps)], axis=-1).cumsum(-1), log_gaps.sum()

    def unconstrain(self, values: Numbers, xp: Any) -> Numbers:
        return xp.concatenate([values[..., :1], xp.log(xp.diff(values))], axis=-1).ravel()

    def __str__(self) -> str:
        return "of rising numbers"


class Simplex(Constraint):
    """The constraint that the entries are positive and sum to 1 along the last axis.

    Their log ratios to the last entry are free.
    """

    @property
    def size(self) -> int:
        return int(np.prod(self.shape[:-1])) * (self.shape[-1] - 1)

    def constrain(self, free: Array) -> tuple[Array, Numbers]:
        rows = self.shape[:-1]
        logs = jax.nn.log_softmax(jnp.append(free.reshape(*rows, -1), np.zeros((*rows, 1)), -1))
        return jnp.exp(logs), logs.sum()

    def unconstrain(self, values: Numbers, xp: Any) -> Numbers:
        logs = xp.where(abs(values.sum(-1, keepdims=True) - 1) < 1e-6, xp.log(values), np.nan)
        return (logs[..., :-1] - logs[..., -1:]).ravel()

    def __str__(self) -> str:
        return "of positive numbers that sum to 1"


def parse_constraint(name: str, stated: Any, shape: tuple[int, ...]) -> Constraint:
    """Build the constraint that a user states for the parameter `name`."""
    if isinstance(stated, str) and stated not in _NAMES:
        raise unknown_name("domain", stated, _NAMES)
    if isinstance(stated, str) and stated in ("ordered", "simplex"):
        if not shape or shape[-1] < 2:
            raise UsageError(f"{name} has shape {shape}, but {stated!r} takes two entries or more.")
        return Ordered(shape) if stated == "ordered" else Simplex(shape)
    domains = parse_domains(f"The domain of {name}", stated, int(np.prod(shape)))
    ends = tuple((float(each.ends[0]), float(each.ends[1])) for each in domains)
    return Ranges(shape, ends[:1] if len(set(ends)) == 1 else ends)


def parse_parameters(initial: Any) -> Any:
    """Convert a user's pytree to float64 leaves, reading a list of numbers as one array."""

    def is_array(part: Any) -> bool:
        listed = isinstance(part, list) and len(part) > 0
        return listed and all(np.isscalar(entry) or is_array(entry) for entry in part)

    try:
        tree = jax.tree.map(as_numbers, initial, is_leaf=is_array)
    except (TypeError, ValueError):
        tree = None
    if not (leaves := jax.tree.leaves(tree)) or not all(leaf.size for leaf in leaves):
        raise UsageError(
            f"initial is {initial!r}, but must be a number, an array, or a pytree of them such as "
            "{'mean': 0.0, 'sd': 1.0}."
        )
    return tree


@dataclass(frozen=True)
class Space:
    """The structure of a pytree of parameters, with the label and the constraint of each leaf.

    A streaming model's checkpoint holds the names of this class, of the constraints' classes and
    of their fields, so a stored state no longer opens if one is renamed.
    """

    structure: Any
    labels: tuple[str, ...]
    constraints: tuple[Constraint, ...]

    @classmethod
    def from_parameters(cls, parameters: Any, domain: Any = "real") -> Self:
        """Build the space of parameters shaped like these.

        `domain` has the structure of `parameters`, but a mapping may leave names out, and one
        domain may serve a whole branch.
        """
        leaves, structure = jax.tree.flatten_with_path(parameters)
        paths = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
        labels = tuple(f"x[{path}]" if path.isdigit() else path or "x" for path in paths)
        stated = zip(labels, _domain_per_leaf(parameters, domain), leaves, strict=True)
        constraints = (parse_constraint(name, it, leaf.shape) for name, it, (_, leaf) in stated)
        return cls(structure, labels, tuple(constraints))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the entries of a flat vector, such as "beta[0]"."""
        return tuple(
            f"{label}[{','.join(map(str, index))}]" if index else label
            for label, constraint in zip(self.labels, self.constraints, strict=True)
            for index in np.ndindex(constraint.shape)
        )

    @property
    def size(self) -> int:
        """The length of a free vector."""
        return sum(constraint.size for constraint in self.constraints)

    @property
    def is_free(self) -> bool:
        """Whether no parameter is constrained."""
        line = ((-math.inf, math.inf),)
        return all(isinstance(each, Ranges) and each.ends == line for each in self.constraints)

    def label_at(self, place: int) -> str:
        """The parameter to which an entry of a free vector belongs."""
        stops = np.cumsum([constraint.size for constraint in self.constraints])
        return self.labels[int(np.searchsorted(stops, place, "right"))]

    def constrain(self, free: Array) -> tuple[Any, Array]:
        """Return the parameters at a free vector, and the log determinant of the map's Jacobian."""
        parts = jnp.split(free, [*accumulate(each.size for each in self.constraints)][:-1])
        pairs = [each.constrain(part) for each, part in zip(self.constraints, parts, strict=True)]
        leaves, log_slopes = zip(*pairs, strict=True)
        return jax.tree.unflatten(self.structure, leaves), jnp.asarray(sum(log_slopes))

    def unconstrain(self, parameters: Any) -> Numbers:
        """Return the free vector. Concrete parameters that are outside their domain are refused."""
        leaves, xp = jax.tree.leaves(parameters), jnp if is_traced(parameters) else np
        parts = []
        for label, constraint, leaf in zip(self.labels, self.constraints, leaves, strict=True):
            with np.errstate(all="ignore"):
                parts.append(constraint.unconstrain(as_numbers(leaf), xp))
            if xp is np and not np.isfinite(parts[-1]).all():
                shown = np.array2string(np.asarray(leaf), threshold=_SHOWN, separator=", ")
                raise UsageError(f"{label} starts at {shown}, outside its domain {constraint}.")
        return xp.concatenate(parts)

    def constrain_flat(self, free: Array) -> Array:
        """Return the flat vector at a free one."""
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(self.constrain(free)[0])])

    def unflatten(self, flat: Numbers) -> Any:
        """Build parameters from flat vectors along the last axis. Other axes come first."""
        leaves, start = [], 0
        for constraint in self.constraints:
            cells = flat[..., start : (start := start + math.prod(constraint.shape))]
            leaves.append(cells.reshape(flat.shape[:-1] + constraint.shape))
        return jax.tree.unflatten(self.structure, leaves)

    def describe(self, flat: Numbers) -> str:
        """Describe a flat vector for a message, with any entries that are not finite first."""
        values, names = np.asarray(flat), self.names
        order = np.argsort(np.isfinite(values), stable=True)[:_SHOWN]
        more = ["…"] * (len(values) > _SHOWN)
        return ", ".join([f"{names[i]} = {values[i]:.6g}" for i in order] + more)


def _domain_per_leaf(tree: Any, domain: Any) -> list[Any]:
    """List the stated domain of each leaf of `tree`, in the order in which JAX visits them."""
    if isinstance(domain, Mapping):
        branches = tree._asdict() if hasattr(tree, "_asdict") else tree
        if not isinstance(branches, Mapping):
            raise UsageError("domain has names, but initial has none there. Give one domain.")
        for name in domain:
            if name not in branches:
                raise unknown_name("parameter", str(name), map(str, branches))
        # Each name stands in for its branch, to learn the order in which JAX visits them.
        named = type(tree)(*branches) if branches is not tree else _names_as_leaves(tree)
        order = jax.tree.leaves(named)
        pairs = [(branches[name], domain.get(name, "real")) for name in order]
        return [it for pair in pairs for it in _domain_per_leaf(*pair)]
    if isinstance(tree, list | tuple) and _lists_domains(domain):
        if len(domain) != len(tree):
            raise UsageError(f"domain has {len(domain)} entries, but initial has {len(tree)}.")
        return [it for pair in zip(tree, domain, strict=True) for it in _domain_per_leaf(*pair)]
    return [domain] * len(jax.tree.leaves(tree))


def _names_as_leaves(tree: Any) -> Any:
    keyed = tree.copy()
    keyed.update({name: name for name in tree})
    return keyed


def _lists_domains(domain: Any) -> bool:
    listed = isinstance(domain, Sequence) and not isinstance(domain, str)
    return listed and not any(isinstance(entry, int | float | np.number) for entry in domain)
