"""Event ids: `SeenIds` against Python's sets, and an engine against DuckDB's DISTINCT ON."""

import uuid

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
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


def test_a_word_for_null_is_no_id():
    assert not any(find(SeenIds("id", is_live=False), ["NA", "NULL", "\\N", "None", "-", " "] * 2))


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


def engine_of(model="normal", kind=sb.Engine, **arguments):
    return kind(model, **{"value": "x", "by": "k", "id": "id"} | arguments)


def rows_of(ids, x=None, k=None, **more):
    return {"id": ids, "x": x or [1.0] * len(ids), "k": k or ["a"] * len(ids), **more}


@pytest.mark.parametrize("kind", [sb.Engine, sb.ScoringEngine])
@pytest.mark.parametrize("size", [600, 37])
def test_an_engine_agrees_with_distinct_on_across_cuts_and_restarts(kind, size, tmp_path):
    rng = np.random.default_rng(0)
    events = pa.table(
        {
            "row": np.arange(600),
            "id": pa.array(rng.integers(0, 300, 600), mask=rng.random(600) < 0.1),
            "k": rng.choice(["a", "b", "c"], 600),
            "x": rng.choice(["1", "2.5", "7", "40", None, "oops"], 600),
        }
    )
    engine = engine_of(kind=kind, where="row % 7 > 0")
    for number, batch in enumerate(events.to_batches(size)):
        engine.update(batch, skip_bad=True)
        if number % 8 == 0:
            engine.save(tmp_path)
            engine = kind.load(tmp_path)
    sound = duckdb.sql("FROM events WHERE row % 7 > 0 AND x IS DISTINCT FROM 'oops'")
    first = duckdb.sql("SELECT DISTINCT ON (coalesce(id, -1 - row)) * FROM sound ORDER BY row")
    expected = duckdb.sql("SELECT count(x), avg(x::DOUBLE) FROM first GROUP BY k ORDER BY k")
    means = [row for row in engine.snapshot().to_pylist() if row["parameter"] == "mean"]
    np.testing.assert_allclose([(row["n"], row["mean"]) for row in means], expected.fetchall())
    assert (engine.counts.read, engine.counts.duplicate) == (600, len(sound) - len(first))


def test_a_repeat_gets_no_score():
    engine = engine_of(kind=sb.ScoringEngine)
    engine.update(rows_of([1, 1, 2, 1, 3]))
    assert engine.scores()["row"].to_pylist() == [1, 3, 5]


def test_a_repeat_brings_no_key_category_or_time():
    engine = engine_of("categorical", time="t")
    engine.update(rows_of([1, 1, 2], ["u", "w", "v"], ["a", "b", "a"], t=[1, 9, 2]))
    engine.update(rows_of([2], ["w"], t=[9]))
    assert engine.snapshot().select(["k", "parameter"]).to_pydict() == {
        "k": ["a", "a"],
        "parameter": ["u", "v"],
    }
    assert engine.clock.latest == 2


def test_a_failed_update_uses_up_no_id():
    engine = engine_of(live=True)
    engine.update(rows_of([0]))
    good, bad = rows_of(list(range(100)), ["1"] * 100), rows_of([100], ["oops"])
    with pytest.raises(sb.BadRowError):
        engine.update(pa.concat_tables([pa.table(good), pa.table(bad)]).to_reader())
    engine.update(good)
    assert engine.counts == sb.Counts(used=100, duplicate=1)


@pytest.mark.parametrize("size", [5, 1])
def test_a_row_that_finds_no_room_does_not_use_up_its_id(size):
    engine = engine_of(live=True, max_keys=1)
    for batch in pa.table(rows_of([1, 2, 2, 1, 3], k=list("abbaa"))).to_batches(size):
        engine.update(batch, skip_bad=True)
    assert engine.counts == sb.Counts(used=2, rejected=2, duplicate=1)
    engine.update(rows_of([1, 2, 3]))
    assert engine.counts == sb.Counts(used=3, rejected=2, duplicate=3)


def test_ids_that_outgrow_the_memory_are_refused():
    with pytest.raises(LimitError, match=r"30,000 ids of id .* raise `max_memory`"):
        engine_of(max_memory=2**20).update(rows_of(list(range(30_000))))


def test_a_merge_joins_the_ids_or_changes_nothing():
    ours, theirs, overlapping, without = *(engine_of() for _ in range(3)), engine_of(id=None)
    for engine, ids in [(ours, [1, 2]), (theirs, [3]), (overlapping, [4, 2]), (without, [5])]:
        engine.update(rows_of(ids))
    with pytest.raises(UsageError, match="whose id is 2"):
        ours.merge(overlapping)
    with pytest.raises(UsageError, match="without `id`"):
        ours.merge(without)
    with pytest.raises(UsageError, match="has id for `id`, not nothing"):
        without.merge(ours)
    ours.merge(theirs)
    ours.update(rows_of([1, 3, 4]))
    assert ours.counts == sb.Counts(used=4, duplicate=2)


def test_a_state_without_ids_goes_on_with_them_but_not_with_others(tmp_path):
    (old := engine_of(id=None)).update(rows_of([1]))
    old.save(tmp_path)
    (engine := sb.Engine.load(tmp_path, id="id")).update(rows_of([1, 1]))
    assert engine.counts == sb.Counts(used=2, duplicate=1)
    engine.save(tmp_path)
    with pytest.raises(UsageError, match="has id for `id`, not k"):
        sb.Engine.load(tmp_path, id="k")
