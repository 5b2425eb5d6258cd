"""Frozen dataclasses that JAX can trace, and operations on whole pytrees."""

import dataclasses
import functools
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jax import lax

from streambayes.display import Displayable
from streambayes.precision import float64_mode

Tree = TypeVar("Tree")

_PUBLIC_SPECIAL_METHODS = ("__call__", "__add__")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Mark a field as structure rather than data: hashable, and fixed under `jit`."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(
    eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field, static)
)
class Pytree(Displayable):
    """The base of frozen dataclasses whose fields are the children of a JAX pytree.

    JAX rebuilds pytrees around tracers and placeholders, so rebuilding skips `__init__`, and
    `__post_init__` is free to check and convert its arguments.

    Public methods, properties and operators run in `float64_mode`, in a user's subclass too.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        _decorate_public_methods(cls)

        # Not before its first use, since a class that is unpickled gets its fields only later.
        @functools.cache
        def names() -> tuple[tuple[str, ...], tuple[str, ...], tuple[Any, ...]]:
            fields = dataclasses.fields(cls)
            fixed = tuple(field.name for field in fields if field.metadata.get("static"))
            traced = tuple(field.name for field in fields if field.name not in fixed)
            return fixed, traced, tuple(map(jax.tree_util.GetAttrKey, traced))

        def flatten(tree: Pytree) -> tuple[list[Any], tuple[Any, ...]]:
            values, (fixed, traced, _) = vars(tree), names()
            return [values[name] for name in traced], tuple(values[name] for name in fixed)

        def flatten_with_keys(tree: Pytree) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
            children, structure = flatten(tree)
            return list(zip(names()[2], children, strict=True)), structure

        def unflatten(structure: tuple[Any, ...], children: Iterable[Any]) -> Pytree:
            tree, (fixed, traced, _) = object.__new__(cls), names()
            vars(tree).update(zip(fixed + traced, (*structure, *children), strict=True))
            return tree

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. The new values are not checked.

        Args:
            **changes: The new value of each field, by its name.
        """
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}.")
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Pickle NumPy's arrays, since JAX's come back as float32 wherever 64-bit mode is off."""
        return {
            name: jax.tree.map(_to_host, each, is_leaf=_is_pytree)
            for name, each in vars(self).items()
        }

    def _set_fields(self, **fields: Any) -> None:
        """Set fields from `__post_init__`, the one place where a pytree may change."""
        vars(self).update(fields)


def _decorate_public_methods(cls: type[Pytree]) -> None:
    """Put `float64_mode` around each method that a class, or a plain mixin, has for its users."""
    own = [base for base in cls.__mro__ if base is cls or not issubclass(base, Pytree)]
    for name, member in [pair for base in own for pair in vars(base).items()]:
        is_private = name.startswith("_") and name not in _PUBLIC_SPECIAL_METHODS
        if is_private or name in cls.__dataclass_fields__:
            continue
        if member is not inspect.getattr_static(cls, name):  # It is overridden.
            continue
        if isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(float64_mode(member.fget)))
        elif isinstance(member, classmethod | staticmethod):
            setattr(cls, name, type(member)(float64_mode(member.__func__)))
        elif callable(member) and hasattr(type(member), "__get__"):  # A function, or one under jit.
            setattr(cls, name, float64_mode(member))


def _is_pytree(node: Any) -> bool:
    return isinstance(node, Pytree)


def _to_host(leaf: Any) -> Any:
    is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    is_key = is_array and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.device_get(leaf) if is_array and not is_key else leaf


def select_tree(condition: Any, first: Tree, second: Tree) -> Tree:
    """Return `first` if a condition, which may be traced, holds, and otherwise `second`."""
    selected: Tree = jax.tree.map(lambda x, y: jnp.where(condition, x, y), first, second)
    return selected


def index_tree(tree: Tree, index: Any) -> Tree:
    """Index every leaf in the same way."""
    indexed: Tree = jax.tree.map(lambda leaf: leaf[index], tree)
    return indexed


def take_entry(tree: Tree, index: Any) -> Tree:
    """Return one entry of every leaf. The index may be traced, and past the end means the last."""
    taken: Tree = jax.tree.map(
        lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, False, allow_negative_indices=False),
        tree,
    )
    return taken


def put_entry(tree: Tree, index: Any, entry: Tree) -> Tree:
    """Return the tree with one entry of every leaf replaced. The index is as for `take_entry`."""
    put: Tree = jax.tree.map(
        lambda leaf, value: lax.dynamic_update_index_in_dim(
            leaf, value, index, 0, allow_negative_indices=False
        ),
        tree,
        entry,
    )
    return put


def mask_tree(condition: Any, tree: Tree) -> Tree:
    """Set every floating-point leaf to NaN if `condition` holds."""

    def mask(leaf: Any) -> Any:
        floating = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.where(condition, jnp.nan, leaf) if floating else leaf

    masked: Tree = jax.tree.map(mask, tree)
    return masked
