"""Compiles loops with Numba. Importing this loads Numba, whose extension interfaces it uses."""

import ctypes
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.core.compiler import Flags
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable
from numba.np.arrayobj import populate_array

from streambayes.codegen.machine_code import ENTRY
from streambayes.engine.native import instructions, jobs
from streambayes.engine.native.dispatch import RAISED

Function = Callable[..., Any]

# Where colorama is installed, Numba replaces sys.stdout and sys.stderr while it formats a message,
# hundreds of times for each loop. Loops are compiled on any thread, so putting the streams back
# could undo another thread's redirection. Nothing is printed meanwhile, so they can stay.
errors.ColorShell = nullcontext

_INT, _WORD, _DOUBLE_WORD = ir.IntType(32), ir.IntType(64), ir.IntType(128)
_BYTE = ir.IntType(8)
_BLOCK = ir.VectorType(_BYTE, instructions.BLOCK_BYTES)
_TASK = ir.FunctionType(_WORD, [_WORD, _WORD])
# Without Numba's runtime, arrays have no reference counts for the threads to contend on.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_ARRAY_OBJECT = ir.LiteralStructType(
    [ir.ArrayType(_BYTE, object.__basicsize__), _BYTE.as_pointer(), _INT, *[_WORD.as_pointer()] * 2]
)
"""How an array's object starts, in NumPy's C interface: Python's header, data, ndim, shape and
strides."""


def compile_loop(
    loop: Function, helpers: Sequence[Function], arguments: tuple[Any, ...], *, parallel: bool
) -> bytes:
    """Return object code for arguments of these types, to be called as `dispatch` says."""
    with global_compiler_lock:
        for helper in (*helpers, jobs.publish, jobs.finish, jobs.run_next_piece):
            _register(helper)
        compile_bare = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
        dispatcher = compile_bare(_as_job(loop) if parallel else loop)
        arguments = (*arguments[:2], arguments[2:]) if parallel else arguments
        dispatcher.compile(kinds := tuple(map(numba.typeof, arguments)))
        compiled = dispatcher.overloads[kinds]
        library = compiled.target_context.codegen().create_library(loop.__name__)
        library.enable_object_caching()
        library.add_linking_library(compiled.library)
        library.add_ir_module(_write_entry(compiled))
        library.finalize()
        _require_standalone(library)
        return bytes(library._get_compiled_object())


def _write_entry(compiled: Any) -> Any:
    """Write a module with the C function that puts the arguments together and calls the loop."""
    context, signature = compiled.target_context, compiled.signature
    assert signature.return_type == types.none or signature.return_type in types.integer_domain
    module = context.create_module(ENTRY)
    parameters = [
        _ARRAY_OBJECT.as_pointer() if isinstance(kind, types.Array) else context.get_data_type(kind)
        for kind in _iter_leaves(signature.args)
    ]
    entry = ir.Function(module, ir.FunctionType(_WORD, parameters), ENTRY)
    builder, leaves = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)

    def assemble(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, list(map(assemble, kind)))
        if isinstance(kind, types.Array):
            return _read_array(context, builder, kind, next(leaves))
        return context.data_model_manager[kind].from_data(builder, next(leaves))

    arguments = list(map(assemble, signature.args))
    status, result = context.call_internal_no_propagate(
        builder, compiled.fndesc, signature, arguments
    )
    if signature.return_type == types.none:
        result = _WORD(0)
    else:
        result = context.cast(builder, result, signature.return_type, types.int64)
    builder.ret(builder.select(status.is_error, _WORD(RAISED), result))
    return module


def _iter_leaves(kinds: Any) -> Iterator[Any]:
    for kind in kinds:
        yield from _iter_leaves(kind) if isinstance(kind, types.BaseTuple) else [kind]


def _read_array(context: Any, builder: Any, kind: Any, pointer: Any) -> Any:
    """Return Numba's array for the NumPy array whose object is at `pointer`."""
    _, data, _, shape, strides = cgutils.unpack_tuple(builder, builder.load(pointer))
    shape, strides = (
        [builder.load(builder.gep(first, [_WORD(axis)])) for axis in range(kind.ndim)]
        for first in (shape, strides)
    )
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(data, array.data.type)
    itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    populate_array(array, data, shape, strides, itemsize, meminfo=None)
    return array._getvalue()


def _require_standalone(library: Any) -> None:
    """Refuse code that calls into Numba. It would crash a later process, which lacks Numba."""
    process = ctypes.CDLL(None)
    for function in library._final_module.functions:
        name = function.name
        if function.is_declaration and not (name.startswith("llvm.") or hasattr(process, name)):
            raise RuntimeError(f"The loop {library.name} calls {name}, which only Numba has.")


@cache
def _register(helper: Function) -> None:
    register_jitable(forceinline=True, **_OPTIONS)(helper)


def _as_job(loop: Function) -> Function:
    """Wrap `loop(piece, *arguments)` in a function that publishes it as a job and finishes it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = Flags()
        flags.error_model = _OPTIONS["error_model"]
        loop_type = types.int64(types.int64, *signature.args[0])
        code = context.compile_subroutine(builder, loop, loop_type, flags=flags, caching=False)
        # The arguments stay on the caller's stack, since it returns only when the job is done.
        arguments = cgutils.alloca_once_value(builder, values[0])
        task = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        task.linkage = "internal"
        body, (address, piece) = ir.IRBuilder(task.append_basic_block()), task.args
        given = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, arguments.type)))
        call = context.call_internal_no_propagate(body, code.fndesc, loop_type, [piece, *given])
        body.ret(call[1])
        addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (task, arguments)]
        return context.make_tuple(builder, signature.return_type, addresses)

    @intrinsic  # type: ignore[untyped-decorator]
    def as_task(typing_context: Any, arguments: Any) -> Any:
        return types.UniTuple(types.int64, 2)(arguments), lower

    def run_job(job: jobs.Job, pieces: int, arguments: tuple[Any, ...]) -> int:
        task, address = as_task(arguments)
        jobs.publish(job, task, address, pieces)
        return jobs.finish(job)

    return run_job


class _Entry(NamedTuple):
    """An array and an index into it, as the code of an instruction is given them."""

    pointer: Any
    remaining: Any
    """The entries from this one to the end of the array."""


def _instruction(meaning: Function, result: Any = None) -> Callable[[Function], Function]:
    """Register the LLVM code for one of `instructions`.

    The code is given a builder and the arguments. An array and the index after it arrive as one
    `_Entry`. Other numbers arrive as int64 or, without a `result` type, in the array's type, which
    is then that of the result too.
    """

    def register(code: Function) -> Function:
        def typer(*given: Any) -> Any:
            return given[0].dtype if result is None else result

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, arguments = zip(values, signature.args, strict=True), []
            number_type = signature.return_type if result is None else types.int64
            for value, kind in given:
                if isinstance(kind, types.Array):
                    array = context.make_array(kind)(context, builder, value)
                    index = context.cast(builder, *next(given), types.int64)
                    pointer = builder.gep(array.data, [index])
                    arguments.append(_Entry(pointer, builder.sub(array.nitems, index)))
                else:
                    arguments.append(context.cast(builder, value, kind, number_type))
            value = code(builder, *arguments)
            return context.get_dummy_value() if result == types.none else value

        typer.__signature__ = inspect.signature(meaning)  # type: ignore[attr-defined]
        type_callable(meaning)(lambda context: typer)
        lower_builtin(meaning, types.VarArg(types.Any))(lower)
        return code

    return register


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _load(builder: Any, entry: _Entry, kind: Any) -> Any:
    return builder.load(builder.bitcast(entry.pointer, kind.as_pointer()), align=1)


def _load_block(builder: Any, entry: _Entry, length: Any) -> Any:
    """Load `length` bytes as a vector filled up with zeros, without passing the array's end."""
    lanes = builder.insert_element(_BLOCK(None), builder.trunc(length, _BYTE), _INT(0))
    lanes = builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, _BLOCK.count)(None))
    wanted = builder.icmp_signed("<", _BLOCK(list(range(_BLOCK.count))), lanes)
    with builder.goto_entry_block():
        copy = builder.bitcast(builder.alloca(_BLOCK), entry.pointer.type)
    is_near_end = builder.icmp_signed("<", entry.remaining, _WORD(_BLOCK.count))
    before = builder.block
    with builder.if_then(is_near_end, likely=False):
        cgutils.raw_memcpy(builder, copy, entry.pointer, length, 1)
        copied = builder.block
    source = builder.phi(copy.type)
    source.add_incoming(entry.pointer, before)
    source.add_incoming(copy, copied)
    return builder.select(wanted, _load(builder, _Entry(source, length), _BLOCK), _BLOCK(None))


@_instruction(instructions.prefetch, types.none)
def _prefetch(builder: Any, entry: _Entry, for_writing: bool = False) -> None:
    address, every_cache, as_data = builder.bitcast(entry.pointer, _BYTE.as_pointer()), 3, 1
    hints = map(_INT, (int(for_writing), every_cache, as_data))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)


_instruction(instructions.prefetch_for_writing, types.none)(partial(_prefetch, for_writing=True))


@_instruction(instructions.hash_block, types.uint64)
def _hash_block(builder: Any, text: _Entry, seeds: _Entry, length: Any) -> Any:
    halves, words = ir.VectorType(_INT, 8), ir.VectorType(_WORD, 4)
    block = builder.bitcast(_load_block(builder, text, length), halves)
    pairs = builder.bitcast(builder.add(block, _load(builder, seeds, halves)), words)
    low, high = builder.and_(pairs, words([2**32 - 1] * 4)), builder.lshr(pairs, words([32] * 4))
    return _call(builder, "llvm.vector.reduce.add.v4i64", _WORD, builder.mul(low, high))


@_instruction(instructions.are_blocks_equal, types.boolean)
def _are_blocks_equal(builder: Any, first: _Entry, second: _Entry, length: Any) -> Any:
    differences = builder.icmp_signed(
        "!=", *(_load_block(builder, e, length) for e in (first, second))
    )
    return builder.icmp_signed("==", builder.bitcast(differences, _INT), _INT(0))


@_instruction(instructions.load_word, types.uint64)
def _load_word(builder: Any, entry: _Entry) -> Any:
    return _load(builder, entry, _WORD)


@_instruction(instructions.folded_multiply, types.uint64)
def _folded_multiply(builder: Any, *words: Any) -> Any:
    product = builder.mul(*(builder.zext(word, _DOUBLE_WORD) for word in words))
    return builder.trunc(builder.xor(product, builder.lshr(product, _DOUBLE_WORD(64))), _WORD)


@_instruction(instructions.atomic_load)
def _atomic_load(builder: Any, entry: _Entry) -> Any:
    return builder.load_atomic(entry.pointer, "acquire", entry.pointer.type.pointee.width // 8)


@_instruction(instructions.atomic_add)
def _atomic_add(builder: Any, entry: _Entry, amount: Any) -> Any:
    return builder.atomic_rmw("add", entry.pointer, amount, "acq_rel")


@_instruction(instructions.compare_and_swap)
def _compare_and_swap(builder: Any, entry: _Entry, expected: Any, new: Any) -> Any:
    outcome = builder.cmpxchg(entry.pointer, expected, new, "acq_rel", "acquire")
    return builder.extract_value(outcome, 0)


@_instruction(instructions.call_task, types.int64)
def _call_task(builder: Any, function: Any, *arguments: Any) -> Any:
    return builder.call(builder.inttoptr(function, _TASK.as_pointer()), arguments)


@_instruction(instructions.pause, types.none)
def _pause(builder: Any, microseconds: Any) -> None:
    with builder.if_else(builder.icmp_signed(">", microseconds, _WORD(0))) as (sleeps, yields):
        with sleeps:
            _call(builder, "usleep", _INT, builder.trunc(microseconds, _INT))
        with yields:
            _call(builder, "sched_yield", _INT)
