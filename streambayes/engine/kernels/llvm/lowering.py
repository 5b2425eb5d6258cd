"""Lowers JAX's operations on single numbers and on vectors to LLVM's instructions."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend.core import Literal
from llvmlite import ir

from streambayes.engine.kernels.llvm import vectors
from streambayes.engine.kernels.llvm.vectors import INDEX, ZERO, Value, Vector, as_vector

Finish = Callable[[list[Value]], None]
FLOAT, BOOL = ir.DoubleType(), ir.IntType(1)
TYPES = {"float64": FLOAT, "int64": ir.IntType(64), "int32": ir.IntType(32), "bool": BOOL}

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OF_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_OF_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "neg": "neg"}
_OF_BITS = {"and": "and_", "or": "or_", "xor": "xor", "not": "not_"}
_FUNCTIONS = (
    {"abs": "llvm.fabs.f64", "max": "llvm.maximum.f64", "min": "llvm.minimum.f64"}
    | {name: f"llvm.{name}.f64" for name in ("sqrt", "floor", "ceil", "exp", "log")}
    | {name: name for name in ("log1p", "expm1")}
)
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr"}
_REDUCTIONS = {"reduce_sum": "add", "reduce_min": "min", "reduce_max": "max"}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_TO_NEAREST_EVEN = 1


class UnsupportedError(Exception):
    """An operation or a type that is left to XLA."""


def lower(code: Any, program: Any, arguments: Sequence[Value], finish: Finish) -> None:
    """Write a jaxpr through the builder `code`, and call `finish` with its results.

    Each branch of a conditional gets its own copy of all that follows, `finish` included. So a
    branch that changes one entry of a vector need not store the others.
    """
    jaxpr = program.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    values |= {
        v: _constant(c, v.aval) for v, c in zip(jaxpr.constvars, program.consts, strict=True)
    }

    def read(name: Any) -> Value:
        return _constant(name.val, name.aval) if isinstance(name, Literal) else values[name]

    def resume(start: int, names: Sequence[Any], results: Sequence[Value]) -> None:
        values.update(zip(names, results, strict=True))
        for place, operation in enumerate(jaxpr.eqns[start:], start + 1):
            operands = list(map(read, operation.invars))
            if operation.primitive.name == "cond":
                rest = partial(resume, place, operation.outvars)
                return _write_branches(code, operation.params["branches"], operands, rest)
            values.update(zip(operation.outvars, _write(code, operation, operands), strict=True))
        return finish(list(map(read, jaxpr.outvars)))

    resume(0, (), ())


def call_function(code: Any, name: str, result: Any, *operands: Value) -> Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = code.module.globals.get(name) or ir.Function(code.module, kind, name)
    return code.call(function, operands)


def _write_branches(code: Any, branches: Any, operands: Sequence[Value], rest: Finish) -> None:
    if len(branches) != 2:
        raise UnsupportedError("switch")
    which, *arguments = operands
    with code.if_else(_compare(code, "==", which, which.type(0))) as blocks:
        for block, branch in zip(blocks, branches, strict=True):
            with block:
                lower(code, branch, arguments, rest)


def _write(code: Any, operation: Any, operands: list[Value]) -> list[Value]:
    """Write one operation that does not branch, and return its results."""
    name, params = operation.primitive.name, operation.params
    if name in _CALLS:
        endings: list[list[Value]] = []
        lower(code, params[_CALLS[name]], operands, endings.append)
        if len(endings) > 1:
            raise UnsupportedError("a conditional within a call")
        return endings[0]
    result = operation.outvars[0].aval
    kind = _type(result)
    if not _is_flat(name, [each.aval for each in operation.invars], result, params):
        raise UnsupportedError(f"{name} along one axis of several")
    if (arranged := _arrange(code, name, operands, result, params)) is not None:
        return [arranged]
    given = _type(operation.invars[0].aval) if operands else None
    if name in _REDUCTIONS:
        join = _instruction(code, _REDUCTIONS[name], given, kind, params)
        return [vectors.reduce(code, operands[0], join)]
    write = _instruction(code, name, given, kind, params)
    if not result.shape:
        return [write(*operands)]
    parts = [as_vector(each, result.size) for each in operands]
    return [Vector(result.size, kind, lambda i: write(*(part.entry(i) for part in parts)))]


def _is_flat(name: str, given: Sequence[Any], result: Any, params: Any) -> bool:
    """Return whether an operation does the same to arrays that are flattened."""
    if name == "reshape":
        return params["dimensions"] is None
    if name == "broadcast_in_dim" and given[0].size == result.size:
        return list(params["broadcast_dimensions"]) == sorted(params["broadcast_dimensions"])
    if name == "dynamic_slice":
        return bool(given[0].shape[1:] == result.shape[1:])
    if name == "dynamic_update_slice":
        return bool(given[1].shape[1:] == result.shape[1:])
    if name in ("iota", "concatenate", "slice", *_REDUCTIONS):
        return all(each.ndim == 1 for each in given or [result])
    return all(each.size in (1, result.size) for each in given)


def _arrange(code: Any, name: str, operands: list[Value], result: Any, params: Any) -> Value:
    """Return the result of an operation that only moves entries, or None for any other."""
    if name == "iota":
        kind = _type(result)
        return Vector(result.size, kind, partial(_convert, code, kind))
    if name in ("broadcast_in_dim", "reshape", "squeeze"):
        vector = as_vector(operands[0], result.size)
        return vector if result.shape else vector.entry(ZERO)
    if name == "concatenate":
        return vectors.concatenate(code, operands)
    if name == "slice" and not params["strides"]:
        return vectors.section(code, operands[0], INDEX(params["start_indices"][0]), result.size)
    if name == "dynamic_slice":
        whole, row = operands[0], math.prod(result.shape[1:])
        start = _find_start(code, operands[1], row, whole.length - result.size)
        return as_vector(vectors.section(code, whole, start, result.size), result.size)
    if name == "dynamic_update_slice":
        (whole, new, index, *_), row = operands, math.prod(result.shape[1:])
        start = _find_start(code, index, row, whole.length - new.length)
        return vectors.with_section(code, whole, start, new)
    return None


def _find_start(code: Any, index: Value, row: int, last: int) -> Value:
    """Return where a row starts, or else the nearest start from 0 to `last`, as XLA does."""
    index = _convert(code, INDEX, index)
    index = code.select(_compare(code, "<", index, ZERO), ZERO, index)
    index = code.select(_compare(code, ">", index, INDEX(last // row)), INDEX(last // row), index)
    return code.mul(index, INDEX(row))


def _type(aval: Any) -> Any:
    if not aval.size or aval.dtype.name not in TYPES:
        raise UnsupportedError(aval)
    return TYPES[aval.dtype.name]


def _constant(value: Any, aval: Any) -> Value:
    if aval.shape:
        raise UnsupportedError("a constant array")
    return _type(aval)(np.asarray(value, aval.dtype).item())


def _instruction(code: Any, name: str, given: Any, kind: Any, params: Any) -> Callable[..., Value]:
    """Return what writes an operation on a first operand of type `given`, giving a `kind`."""
    if name in ("copy", "stop_gradient"):
        return lambda x: x
    if name == "convert_element_type":
        return partial(_convert, code, kind)
    if name == "bitcast_convert_type":
        return lambda x: code.bitcast(x, kind)
    if name == "select_n" and given == BOOL:
        return lambda which, first, second=None: code.select(which, second or first, first)
    if name in _COMPARISONS:
        return partial(_compare, code, _COMPARISONS[name])
    if name in ("max", "min") and given != FLOAT:
        return lambda x, y: code.select(_compare(code, ">" if name == "max" else "<", x, y), x, y)
    methods = _OF_FLOATS if given == FLOAT else _OF_BITS | (_OF_INTEGERS if given != BOOL else {})
    if name in methods:
        method: Callable[..., Value] = getattr(code, methods[name])
        # A product and a sum may be one instruction with one rounding, as they are under XLA.
        return partial(method, flags=["contract"]) if given == FLOAT else method
    if name in _SHIFTS:
        shift = getattr(code, _SHIFTS[name])
        return lambda x, by: code.select(
            code.icmp_unsigned("<", by, kind(kind.width)), shift(x, by), kind(0)
        )
    if name == "clz":
        return lambda x: code.ctlz(x, BOOL(0))
    if given == FLOAT:
        if name in _FUNCTIONS:
            return partial(call_function, code, _FUNCTIONS[name], FLOAT)
        if name == "round" and params["rounding_method"] == _TO_NEAREST_EVEN:
            return partial(call_function, code, "llvm.rint.f64", FLOAT)
        if name == "is_finite":
            return lambda x: code.fcmp_ordered("==", code.fsub(x, x), FLOAT(0))
        if name in ("square", "integer_pow") and 0 < (power := params.get("y", 2)) <= 3:
            return lambda x: reduce(code.fmul, [x] * power)
    raise UnsupportedError(name)


def _compare(code: Any, how: str, x: Value, y: Value) -> Value:
    if x.type == FLOAT:
        return (code.fcmp_unordered if how == "!=" else code.fcmp_ordered)(how, x, y)
    return (code.icmp_unsigned if x.type == BOOL else code.icmp_signed)(how, x, y)


def _convert(code: Any, kind: Any, x: Value) -> Value:
    if x.type == kind:
        return x
    if kind == BOOL:
        return _compare(code, "!=", x, x.type(0))
    if x.type == FLOAT:
        return call_function(code, f"llvm.fptosi.sat.i{kind.width}.f64", kind, x)
    if kind == FLOAT:
        return (code.uitofp if x.type == BOOL else code.sitofp)(x, kind)
    if x.type.width > kind.width:
        return code.trunc(x, kind)
    return (code.zext if x.type == BOOL else code.sext)(x, kind)
