import datetime as dt
import uuid
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.engine import probes, word_index
from streambayes.engine.keys import Keys


def tally(*arrays):
    engine = sb.Engine("bernoulli", value="x", by="k")
    for array in arrays:
        engine.update({"k": array, "x": np.ones(len(array))})
    return [(row["k"], row["n"]) for row in engine.snapshot().to_pylist()]


def test_a_string_is_one_key_in_every_encoding():
    plain = pa.array(["skipped", "a", None, "", "a", "longer than twelve bytes"])[1:]
    encodings = [plain.cast(kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
    encodings += [plain.dictionary_encode(), pc.run_end_encode(plain)]
    assert tally(*encodings) == [("", 5), ("a", 10), ("longer than twelve bytes", 5), (None, 5)]


def test_an_integer_is_one_key_in_every_width_and_as_a_whole_float():
    kinds = (pa.int8(), pa.uint16(), pa.int64(), pa.uint64(), pa.float32())
    assert tally(*(pa.array([7, None], kind) for kind in kinds)) == [(7, 5), (None, 5)]


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (pa.array([7]), "7"),
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([True]), "true"),
        (pa.array([2.5]), "2.5"),
        (pa.array([Decimal("1.50")]), "1.5"),
        (pa.array([dt.date(2013, 1, 31)]), "2013-01-31"),
        (pa.array([dt.datetime(2013, 1, 31, 5)]), "2013-01-31 05:00:00"),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    ],
)
def test_a_typed_key_equals_its_plain_text(typed, text):
    assert tally(typed, pa.array([text])) == tally(pa.array([text]), typed) == [(text, 2)]


@pytest.mark.parametrize("keys", [[False, True], [dt.date(1969, 1, 1)], [-1.5, 2.0], [b"\xff"]])
def test_keys_come_back_in_their_own_type(keys):
    assert tally(pa.array(keys)) == [(key, 1) for key in keys]


@pytest.mark.parametrize("repeats", [1, 10])
def test_a_replaced_dictionary_sends_events_to_the_keys_they_name(repeats):
    def coded(indices, dictionary):
        return pa.DictionaryArray.from_arrays(pa.array(indices * repeats, pa.int8()), dictionary)

    batches = coded([0, 0, 1], ["a", "b"]), coded([0, 1, 2, 3], ["b", "a", None, "a", "unused"])
    assert tally(*batches) == [("a", 4 * repeats), ("b", 2 * repeats), (None, repeats)]


def test_numbers_in_text_are_spelled_as_given_and_ordered_by_value():
    assert [k for k, _ in tally(pa.array(["10", "7", "9", "007"]))] == ["007", "7", "9", "10"]


def test_a_nested_column_is_refused_as_a_key():
    with pytest.raises(sb.DataError, match="cannot be a key"):
        tally(pa.array([[1]]))


_BYTES = st.builds(bytes.__mul__, st.sampled_from([b"\0", b"a", b"ab\0"]), st.integers(0, 70))


@given(st.lists(st.lists(st.tuples(_BYTES | st.none(), st.integers(-2, 2) | st.none()))))
def test_rows_share_a_slot_only_if_all_their_keys_are_equal(batches):
    keys, slot_of = Keys(["a", "b"]), {}
    for rows in batches:
        arrays = [pa.array([a for a, _ in rows], pa.binary()), pa.array([b for _, b in rows], "i8")]
        slots = keys.assign(arrays, len(rows))
        assert [slot_of.setdefault(*pair) for pair in zip(rows, slots, strict=True)] == list(slots)
        assert list(zip(*(c.to_pylist() for c in keys.values(slots)), strict=True)) == rows
    assert len(keys.slots) == len(slot_of)


def test_keys_whose_cheap_hashes_all_agree_stay_apart():
    inverse = pow(int(probes.GOLDEN), -1, 2**64)
    hostile = pa.array([i * inverse % 2**64 for i in range(50_000)], pa.uint64())
    signed = hostile.view(pa.int64())
    assert tally(signed, signed) == [(key, 2) for key in sorted(signed.to_pylist())]


def test_the_compiled_probe_never_takes_one_string_for_another(monkeypatch):
    monkeypatch.setattr(word_index, "_ROWS_BEFORE_COMPILING", 0)
    random = np.random.default_rng(0)
    short = ["", "\0", "a", "a\0", "abcdefg", "abcdefgh", "abcdefgh\0", "abcdefghi"]
    long = [*short, "abcdefghi" + "\0" * 7, "abcdefghi" + "\0" * 256, "x" * 900]
    chosen = [[pool[i] for i in random.integers(len(pool), size=50_000)] for pool in (short, long)]
    batches = [chosen[0], chosen[0], chosen[1], chosen[1]]
    found = tally(*(pa.array(batch)[3:] for batch in batches))
    assert dict(found) == Counter(key for batch in batches for key in batch[3:])
