"""A function that is traced once, and from then on is evaluated without running its Python.

NumPyro keeps its effect handlers on one stack for the whole process. Chains and kernels are traced
on threads of their own, where running a model could mix its sites with those of another.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from streambayes.precision import float64_mode

_tracing = threading.RLock()


class Program:
    """What a function computes from arguments that are shaped like `examples`.

    Programs are equal, and share their compiled code, if they have the same `origin` and compute
    the same. A checkpoint holds `name`.
    """

    def __init__(
        self, name: str, origin: Hashable, function: Callable[..., Any], *examples: Any
    ) -> None:
        self._arguments, self.__qualname__ = (name, origin, function, *examples), name
        with _tracing, jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            self._traced, self.shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        # A model may read a global variable, which a notebook may have changed since the last run.
        constants = (hash(np.asarray(each).tobytes()) for each in self._traced.consts)
        self._identity = (origin, str(self._traced.jaxpr), *constants)

    @float64_mode
    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(
            self._traced.jaxpr, self._traced.consts, *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)

    def depends_on(self, chosen: Any) -> Any:
        """Flag each result that is computed from a chosen argument.

        `chosen` has the structure of the tuple of arguments, with a flag for each array.
        """
        jaxpr = self._traced.jaxpr
        pairs = zip(jaxpr.invars, jax.tree.leaves(chosen), strict=True)
        reached = {id(variable) for variable, is_chosen in pairs if is_chosen}
        for operation in jaxpr.eqns:
            if not reached.isdisjoint(map(id, operation.invars)):
                reached.update(map(id, operation.outvars))
        flags = [id(variable) in reached for variable in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(self.shapes), flags)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._arguments

    def __repr__(self) -> str:
        return f"<NumPyro model {self.__qualname__}>"
