"""Tells whether a model's posterior is quick enough to compute just to print it."""

import math
from collections import OrderedDict
from typing import Any

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from streambayes.engine.context import engine_context
from streambayes.models.core.model import Model

_MOST_OPERATIONS = 200_000

TOO_SLOW = "The posterior is found by iteration or sampling, which printing does not start."


def is_quick(state: Model) -> bool:
    """Return whether one key's marginals take a small number of operations, known in advance.

    The program is inspected and not run, so a user's model need not declare that it has a sampler.
    """
    if state.is_costly or state.has_costly_predictive:
        return False
    with engine_context():
        program = compute_marginals.trace(state).jaxpr.jaxpr
    return _count_operations(program) <= _MOST_OPERATIONS


@jax.jit
def compute_marginals(state: Model) -> Any:
    """Return the marginals in an ordered dict, since JAX sorts the keys of a plain one."""
    return OrderedDict(state.marginals())


def _count_operations(program: Jaxpr) -> float:
    """Count a program's operations, with each pass of a loop. A `while` may have any number."""
    total = 0.0
    for operation in program.eqns:
        if operation.primitive.name == "while":
            return math.inf
        passes = operation.params["length"] if operation.primitive.name == "scan" else 1
        total += 1 + max(passes, 1) * sum(
            map(_count_operations, jaxprs_in_params(operation.params))
        )
    return total
