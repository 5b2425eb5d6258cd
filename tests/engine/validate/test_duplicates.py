"""`SeenIds` against Python's sets."""

import uuid

import numpy as np
import pyarrow as pa
import pytest

from streambayes.engine import limits
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.errors import DataError, LimitError, UsageError

GENERATION = 40


@pytest.fixture(autouse=True)
def small_generations(monkeypatch):
    monkeypatch.setattr(limits, "LIVE_IDS", GENERATION)


def repeats_by_sets(ids, candidates, is_live):
    earlier, latest, repeats = set(), set(), []
    for each, is_candidate in zip(ids, candidates, strict=True):
        counts = bool(is_candidate) and each not in (None, "")
        repeats.append(counts and (each in earlier or each in latest))
        if counts and not repeats[-1]:
            latest.add(each)
        if is_live and sum(-(-len(str(one)) // 64) for one in latest) >= GENERATION:
            earlier, latest = latest, set()
    return repeats


def find(seen, ids):
    ids = ids if isinstance(ids, pa.Array) else pa.array(ids)
    return seen.find_repeats(ids, np.ones(len(ids), bool)).tolist()


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("spell", [int, str, lambda n: "x" * (n % 150)])
@pytest.mark.parametrize("cuts", [0, 7, 300])
def test_repeats_are_those_of_a_set_across_cuts_restarts_and_failures(is_live, spell, cuts):
    rng = np.random.default_rng(cuts)
    ids = [spell(int(n)) if n % 11 else None for n in rng.integers(0, 200, 900)]
    candidates = rng.random(len(ids)) < 0.8
    bounds = [0, *np.sort(rng.integers(0, len(ids), cuts)).tolist(), len(ids)]
    seen, found = SeenIds("id", is_live=is_live), []
    for rows in map(slice, bounds, bounds[1:]):
        if rng.random() < 0.3:
            undo = seen.savepoint()
            find(seen, list(map(str, rng.integers(0, 400, 100))))
            undo()
        if rng.random() < 0.3:
            frozen = seen.freeze()
            find(seen, list(range(100)))
            (seen := SeenIds("id", is_live=is_live)).restore(frozen.to_arrow())
        array = pa.array(ids[rows])
        array = array.cast(pa.string()) if rng.random() < 0.2 else array
        found += seen.find_repeats(array, candidates[rows]).tolist()
    assert found == repeats_by_sets(ids, candidates, is_live)


def test_an_id_is_the_same_in_any_type():
    seen, name, large = SeenIds("id", is_live=False), uuid.UUID(int=2**100), 2**62
    assert find(seen, [7, large, large + 1]) == [False] * 3
    assert find(seen, [7.0, np.nan, np.nan]) == [True, False, False]
    texts = pa.array(["7", "07", str(large), str(large + 2), str(name), "", ""])
    assert find(seen, texts.dictionary_encode()) == [True, False, True] + [False] * 4
    assert find(seen, pa.array([name.bytes, None], pa.uuid())) == [True, False]


def test_a_list_is_no_id():
    with pytest.raises(DataError, match="'id' holds list"):
        find(SeenIds("id", is_live=False), [[1], [2]])


def test_finite_input_is_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "IDS", 3)
    seen = SeenIds("id", is_live=False)
    assert find(seen, [1, 2, 3, 3]) == [False] * 3 + [True]
    with pytest.raises(LimitError, match="more than the 3 ids"):
        find(seen, [4])


@pytest.mark.parametrize("is_live", [False, True])
def test_states_that_share_an_id_are_not_merged(is_live):
    ours, theirs = SeenIds("id", is_live=is_live), SeenIds("id", is_live=False)
    find(ours, [5])
    find(theirs, [*map(str, range(100, 300)), "5"])
    ours.restore({})
    with pytest.raises(UsageError, match="whose id is 5"):
        ours.restore(theirs.to_arrow())
