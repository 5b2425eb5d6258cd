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
from streambayes.engine.keys import hash_tables, integer_loops, text_loops
from streambayes.engine.keys.hashing import NO_SLOT
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.native import instructions, loops, pool
from streambayes.io import threads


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
    keys, slot_of = KeyIndex(["a", "b"]), {}
    for rows in batches:
        arrays = [pa.array([a for a, _ in rows], pa.binary()), pa.array([b for _, b in rows], "i8")]
        assert list(keys.find(arrays, len(rows))) == [slot_of.get(row, NO_SLOT) for row in rows]
        slots = keys.assign(arrays, len(rows))
        assert [slot_of.setdefault(*pair) for pair in zip(rows, slots, strict=True)] == list(slots)
        assert list(zip(*(c.to_pylist() for c in keys.values(slots)), strict=True)) == rows
    assert len(keys.slots) == len(slot_of)


@pytest.fixture(params=["interpreted", "compiled"])
def cramped(request, monkeypatch):
    """Tables that must grow again and again, in Python and as machine code."""
    monkeypatch.setattr(hash_tables, "_FIRST_KEYS", 2)
    monkeypatch.setattr(hash_tables, "_SPARSE_KEYS", 0)
    if request.param == "interpreted":
        monkeypatch.setattr(loops, "MORSEL_ROWS", 30)
    monkeypatch.setattr(loops, "_INTERPRETED_WORK", -1 if request.param == "compiled" else np.inf)
    if request.param == "interpreted":
        monkeypatch.setattr(text_loops, "load_word", _word_inside)


def _word_inside(data, start):
    assert start + 8 <= len(data), "Machine code would read past the buffer."
    return instructions.load_word(data, start)


def _words(numbers):
    return np.array(numbers, np.uint64) * np.uint64(10**14)


def _dense_words(numbers):
    """On both sides of 0."""
    numbers = np.array(numbers, np.int64)
    return np.where(numbers % 3, numbers, -numbers).view(np.uint64)


def _words_at_the_ends(numbers):
    """Dense at first, by the largest int64, and then not."""
    numbers = np.array(numbers, np.uint64)
    return np.where(numbers < 20, np.uint64(2**63 - 1) - numbers, np.uint64(2**63) + numbers)


def _texts(numbers):
    tails = ["", "\0", "\0" * 7, "abcdefg", "x" * 22, "x" * 300]
    return pa.array(["skipped", *(f"{n // 6 or ''}{tails[n % 6]}" for n in numbers)])[1:]


@pytest.mark.parametrize("keys", [_words, _dense_words, _words_at_the_ends, _texts])
@pytest.mark.parametrize("cores", [1, 4])
def test_ids_go_by_first_appearance_and_an_undo_forgets_only_the_new(
    cramped, monkeypatch, keys, cores
):
    monkeypatch.setattr(threads, "count", lambda: cores)
    index = hash_tables.TextTable() if keys is _texts else hash_tables.IntegerTable()
    random, expected = np.random.default_rng(0), {}
    for reach in (1, 3, 8, 20, 21, 22, 300, 301):
        undo = index.savepoint()
        index.assign(keys(random.integers(2 * reach, size=reach)))
        undo()
        batch = random.integers(reach, size=200)
        found = index.find(keys(batch))
        assert list(found) == [expected.get(key, 0) for key in batch]
        ids = index.assign(keys(batch))
        assert list(ids) == [expected.setdefault(key, len(expected) + 1) for key in batch]
    assert index.size == len(expected)


@pytest.mark.parametrize("cached", [0, 100])
def test_keys_whose_hashes_agree_stay_apart(monkeypatch, cached):
    monkeypatch.setattr(hash_tables, "_CACHED_KEYS", cached)
    monkeypatch.setattr(loops, "_INTERPRETED_WORK", np.inf)
    for module in (integer_loops, text_loops):
        monkeypatch.setattr(module, "folded_multiply", lambda *_: np.uint64(2**64 - 7))
    for index, keys in ((hash_tables.IntegerTable(), _words), (hash_tables.TextTable(), _texts)):
        for _ in range(2):
            assert list(index.assign(keys([*range(30)] * 2))) == [*range(1, 31)] * 2
        assert list(index.find(keys(range(32)))) == [*range(1, 31), 0, 0]


@pytest.mark.parametrize("spelled", [_words, _dense_words, _texts])
def test_looking_for_unknown_keys_writes_nothing(cramped, monkeypatch, spelled):
    keys = KeyIndex(["k"])
    keys.assign([pa.array(spelled(range(7)))], 7)
    for kind in (hash_tables.IntegerTable, hash_tables.TextTable):
        monkeypatch.setattr(kind, "_append", None)
    asked = pa.array(spelled([3, *range(9000, 9050, 3)])).take([0, None, *range(1, 18)])
    assert list(keys.find([asked], len(asked))) == [4] + [NO_SLOT] * 18
    assert keys.slots == range(1, 8)


def test_a_key_is_found_by_its_text_and_its_column_keeps_its_type():
    keys = KeyIndex(["k"])
    keys.assign([pa.array([5, None, 7])], 3)
    assert list(keys.find([pa.array(["7", "07", None]).dictionary_encode()], 3)) == [2, NO_SLOT, 0]
    assert keys.values(np.int32([1, 2]))[0].to_pylist() == [5, 7]


def test_compiled_and_interpreted_loops_share_a_table(monkeypatch):
    for index, keys in ((hash_tables.IntegerTable(), _words), (hash_tables.TextTable(), _texts)):
        for words, count in ((np.inf, 40), (-1, 80), (np.inf, 120)):
            monkeypatch.setattr(loops, "_INTERPRETED_WORK", words)
            assert list(index.assign(keys(range(count))[::-1]))[-40:] == [*range(1, 41)]
            assert index.size == count


@pytest.mark.parametrize("keys", [_words, _dense_words, _texts])
def test_many_keys_are_counted_as_by_a_counter(keys):
    chosen = pa.array(keys(np.random.default_rng(0).integers(30_000, size=200_000)))
    assert dict(tally(chosen[:130_000], chosen[130_000:])) == Counter(chosen.to_pylist())


@pytest.mark.parametrize("keys", [_words, _dense_words, _texts])
@pytest.mark.parametrize("cores", [1, 2, 7])
def test_threads_that_add_keys_together_number_them_by_first_appearance(monkeypatch, keys, cores):
    monkeypatch.setattr(threads, "count", lambda: cores)
    index = hash_tables.TextTable() if keys is _texts else hash_tables.IntegerTable()
    numbers = np.random.default_rng(0).zipf(1.1, 120_000) % 60_000
    ids = np.concatenate([index.assign(keys(part)) for part in np.split(numbers, 3)])
    expected = {}
    assert ids.tolist() == [expected.setdefault(key, len(expected) + 1) for key in numbers.tolist()]


@pytest.mark.parametrize("length", [*range(1, 18), 24, 25, 31, 32, 33, 39, 40, 64, 65])
def test_texts_that_differ_in_one_byte_stay_apart(cramped, length):
    texts = [
        "a" * length,
        *("a" * place + "b" + "a" * (length - place - 1) for place in range(length)),
    ]
    table = hash_tables.TextTable()
    ids = table.assign(pa.array(texts * 2))
    assert ids.tolist() == [*range(1, length + 2)] * 2
    assert table.strings(ids).cast(pa.string()).to_pylist() == texts * 2


def test_a_dictionary_seen_in_a_failed_update_is_looked_up_anew():
    engine = sb.Engine("bernoulli", value="x", by="k")
    keys = pa.array(["a"] * 9 + ["b"] * 9).dictionary_encode()
    good, bad = (pa.record_batch({"k": keys[:9], "x": [x] * 9}) for x in (1, 2))
    with pytest.raises(sb.BadRowError):
        engine.update(pa.Table.from_batches([good, bad]))
    engine.update({"k": keys[::-1], "x": [0] * 9 + [1] * 9})
    assert engine.snapshot()["mean"].to_pylist() == pytest.approx([10 / 11, 1 / 11])


@pytest.mark.parametrize("keys", [_words, _texts])
@pytest.mark.parametrize("step", ["claim", "link"])
def test_an_interrupt_as_a_loop_returns_leaves_no_key_behind(monkeypatch, keys, step):
    def interrupted(loop, *arguments, **work):
        result = pool.run_morsels(loop, *arguments, **work)
        if loop.__name__ == step:
            raise KeyboardInterrupt
        return result

    engine = sb.Engine("bernoulli", value="x", by="k")
    engine.update({"k": keys([0, 49]), "x": [1, 1]})
    rows = {"k": keys(range(50)), "x": [1] * 50}
    with monkeypatch.context() as patch:
        patch.setattr(hash_tables, "run_morsels", interrupted)
        with pytest.raises(KeyboardInterrupt):
            engine.update(rows)
    engine.update(rows)
    assert sorted(engine.snapshot()["n"].to_pylist()) == [1] * 48 + [2, 2]
