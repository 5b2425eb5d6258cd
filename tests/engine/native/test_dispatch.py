"""A compiled loop gets its arguments as Python's own call would give them."""

import importlib
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest

from streambayes.engine.native.dispatch import CompiledLoop

RECORD = np.dtype([("a", np.float64), ("b", np.int32)], align=True)


class Inputs(NamedTuple):
    table: np.ndarray
    records: np.ndarray
    numbers: tuple


def weigh(inputs, is_doubled, out):
    big, small, scale = inputs.numbers
    for row in range(inputs.table.shape[0]):
        for column in range(inputs.table.shape[1]):
            out[row] += (column + 1) * inputs.table[row, column] * scale
        out[row] += inputs.records[row]["b"] * (2 if is_doubled else 1) + small
    return np.int64(big >> np.uint64(60))


def test_arrays_of_any_layout_and_numbers_of_any_type_arrive_whole():
    compiled, table = CompiledLoop(weigh, [], parallel=False), np.arange(24.0).reshape(4, 6)
    records = np.array([(0.5, n) for n in range(4)], RECORD)
    numbers = np.uint64(2**64 - 1), np.int32(-3), 0.25
    for layout in table, table[::-1, 1::2], np.asfortranarray(table), table[1:3]:
        for is_doubled in (True, False):
            given, (found, expected) = (
                (Inputs(layout, records, numbers), is_doubled),
                np.zeros((2, 4)),
            )
            assert compiled(*given, found) == weigh(*given, expected) == 15
            assert found.tolist() == expected.tolist()


def count_steps(step):
    return len(range(0, 10, step))


def test_an_exception_in_a_loop_is_not_taken_for_its_result():
    compiled = CompiledLoop(count_steps, [], parallel=False)
    assert compiled(2) == 5
    with pytest.raises(RuntimeError, match="count_steps"):
        compiled(0)


def test_compiling_leaves_the_standard_streams_alone():
    """It may run on any thread, where putting a stream back would undo another's redirection."""
    assigned = []

    class Watched(ModuleType):
        def __setattr__(self, name, value):
            assigned.append(name)
            super().__setattr__(name, value)

    importlib.import_module("streambayes.engine.native.compiler")
    sys.__class__ = Watched
    try:
        assert CompiledLoop(count_steps, [], parallel=False)(5) == 2
    finally:
        sys.__class__ = ModuleType
    assert not {"stdout", "stderr"} & set(assigned)
