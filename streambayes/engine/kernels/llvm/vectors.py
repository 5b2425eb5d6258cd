"""The arrays of a step, as LLVM's code sees them: flat, in row-major order.

A `Vector` is a rule that writes the code for one entry. Arithmetic on vectors only composes those
rules, so a whole expression becomes one loop when its result is stored or reduced. Changing one
entry of a row's array costs one store, however long the array is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

Value = Any
INDEX = ir.IntType(64)
ZERO, ONE = INDEX(0), INDEX(1)


@dataclass(frozen=True)
class Vector:
    """An array of `length` entries of the type `kind`. `entry` writes the code that gives one."""

    length: int
    kind: Any
    entry: Callable[[Value], Value]
    memory: Value = None
    """If given, the entries are those at this pointer, but for `changes`."""
    changes: tuple[tuple[Value, "Vector"], ...] = ()
    """Pairs of an index, and the entries from there on."""


def in_memory(code: Any, pointer: Value, length: int) -> Vector:
    """Return the vector at a pointer. Nothing may be stored there while it is in use."""
    kind = pointer.type.pointee
    return Vector(length, kind, lambda index: code.load(code.gep(pointer, [index])), pointer)


def as_vector(value: Value | Vector, length: int) -> Vector:
    """Repeat a number, or a vector of one entry. A longer vector stays as it is."""
    if isinstance(value, Vector) and value.length > 1:
        return value
    number = value.entry(ZERO) if isinstance(value, Vector) else value
    return Vector(length, number.type, lambda _: number)


def with_section(code: Any, vector: Vector, start: Value, new: Vector) -> Vector:
    """Return a vector with the entries from `start` on replaced. Those are worked out now."""
    new = as_vector(new, 1) if new.length == 1 else concatenate(code, [new])

    def entry(index: Value) -> Value:
        is_new = code.icmp_unsigned("<", offset := code.sub(index, start), INDEX(new.length))
        return code.select(
            is_new, new.entry(code.select(is_new, offset, ZERO)), vector.entry(index)
        )

    changes = (*vector.changes, (start, new))
    return Vector(vector.length, vector.kind, entry, vector.memory, changes)


def section(code: Any, vector: Vector, start: Value, length: int) -> Vector:
    """Return `length` entries from `start` on."""
    return Vector(length, vector.kind, lambda index: vector.entry(code.add(start, index)))


def concatenate(code: Any, parts: Sequence[Vector]) -> Vector:
    """Work out some vectors, and store them end to end on the stack."""
    with code.goto_entry_block():
        pointer = code.alloca(parts[0].kind, length := sum(part.length for part in parts))
    start = 0
    for part in parts:
        _store_all(code, part, code.gep(pointer, [INDEX(start)]))
        start += part.length
    return in_memory(code, pointer, length)


def reduce(code: Any, vector: Vector, join: Callable[[Value, Value], Value]) -> Value:
    """Join a vector's entries, from the first to the last."""

    def step(index: Value, so_far: Value) -> Value:
        return join(so_far, vector.entry(index))

    return repeat(code, ONE, INDEX(vector.length), step, carry=vector.entry(ZERO))


def store(code: Any, values: Sequence[Value | Vector], pointers: Sequence[Value]) -> None:
    """Store numbers and vectors, each at its pointer. Any may depend on what was there before."""
    ready = [
        concatenate(code, [value])
        if isinstance(value, Vector) and value.memory is not at
        else value
        for value, at in zip(values, pointers, strict=True)
    ]
    for value, pointer in zip(ready, pointers, strict=True):
        if not isinstance(value, Vector):
            code.store(value, pointer)
        elif value.memory is not pointer:
            _store_all(code, value, pointer)
        else:
            for start, new in value.changes:
                _store_all(code, new, code.gep(pointer, [start]))


def repeat(
    code: Any,
    start: Value,
    stop: Value,
    body: Callable[[Value, Value], Value],
    step: int = 1,
    carry: Value = ZERO,
) -> Value:
    """Write `for i in range(start, stop, step): carry = body(i, carry)`, and return `carry`."""
    before = code.block
    test, inside, after = (code.append_basic_block() for _ in range(3))
    code.branch(test)
    code.position_at_end(test)
    index, carried = code.phi(INDEX), code.phi(carry.type)
    index.add_incoming(start, before)
    carried.add_incoming(carry, before)
    code.cbranch(code.icmp_signed("<", index, stop), inside, after)
    code.position_at_end(inside)
    result = body(index, carried) or carried
    index.add_incoming(code.add(index, INDEX(step)), code.block)
    carried.add_incoming(result, code.block)
    code.branch(test)
    code.position_at_end(after)
    return carried


def _store_all(code: Any, vector: Vector, pointer: Value) -> None:
    def store_one(index: Value, _: Value) -> None:
        code.store(vector.entry(index), code.gep(pointer, [index]))

    repeat(code, ZERO, INDEX(vector.length), store_one)
