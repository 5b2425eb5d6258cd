from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambayes as sb

KINDS = {
    "plain": {},
    "two keys": {"by": ["k", "j"]},
    "no key": {"by": None},
    "half-life": {"time": "t", "half_life": 5},
    "sliding": {"time": "t", "window": 6, "slide": 3},
    "closing": {"time": "t", "window": 4, "lateness": 2},
    "expiring": {"time": "t", "expire": 4, "live": True},
    "in order": {"model": "level", "time": "t", "noise_sd": 1, "drift_sd": 1, "live": True},
    "labels": {"model": "categorical", "value": "label"},
}
EVENTS = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", "007", None]),
        st.integers(0, 1),
        st.integers(0, 20),
        st.none() | st.integers(0, 11),
    ),
    max_size=14,
)


def engine_of(**arguments):
    return sb.Engine(**{"model": "normal", "value": "x", "by": "k"} | arguments)


def rows(events):
    k, j, t, x = zip(*events, strict=True) if events else [()] * 4
    columns = {"k": pa.array(k, pa.string()), "j": pa.array(j, pa.int64())}
    columns |= {name: pa.array(v, pa.int64()) for name, v in (("t", t), ("x", x), ("label", x))}
    return pa.table(columns)


def assert_close(first, second):
    assert first.schema == second.schema
    for ours, theirs in zip(first.columns, second.columns, strict=True):
        if pa.types.is_floating(ours.type):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
        else:
            assert ours.equals(theirs)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(first=EVENTS, second=EVENTS)
def test_a_restart_changes_nothing(kind, tmp_path_factory, first, second):
    folder, outcomes = tmp_path_factory.mktemp("state"), []
    for restarts in (False, True):
        engine = engine_of(**KINDS[kind])
        engine.update(rows(first))
        if kind == "closing":
            engine.closed_windows()
        if restarts:
            engine.save(folder)
            engine = sb.Engine.load(folder)
        late = engine.update(rows(second))
        outcomes.append((engine.snapshot().to_pylist(), late, engine.counts, engine.clock))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("kind", ["plain", "no key", "half-life", "sliding", "labels"])
@settings(max_examples=6)
@given(first=EVENTS, second=EVENTS)
def test_merged_engines_equal_one_that_saw_all(kind, first, second):
    one, other, whole = (engine_of(**KINDS[kind]) for _ in range(3))
    for engine, events in ((one, first), (other, second), (whole, first + second)):
        engine.update(rows(events))
    one.merge(other)
    assert_close(one.snapshot(), whole.snapshot())
    assert (one.counts, one.clock) == (whole.counts, whole.clock)


def test_states_that_depend_on_order_merge_only_if_they_share_no_key():
    one, other, third = (engine_of(**KINDS["in order"]) for _ in range(3))
    one.update({"k": ["a"], "x": [1.0], "t": [5]})
    other.update({"k": ["b"], "x": [2.0], "t": [7]})
    third.update({"k": ["c", "a"], "x": [3.0, 4.0], "t": [8, 9]})
    one.merge(other)
    with pytest.raises(sb.UsageError, match=r"1 key is in both states.*depends on the order"):
        one.merge(third)
    assert one.snapshot().select(["k", "mean"]).to_pydict() == {"k": ["a", "b"], "mean": [1, 2]}
    assert one.clock.now == 7
    assert len(one.update({"k": ["b"], "x": [0.0], "t": [6]})) == 1


def test_a_state_is_not_merged_with_a_copy_of_its_part(tmp_path):
    one, other = engine_of(), engine_of()
    for engine in (one, other):
        engine.update({"k": ["a"], "x": [1.0]})
    other.save(tmp_path)
    one.merge(other)
    for twice in (one, sb.Engine.load(tmp_path)):
        with pytest.raises(sb.UsageError, match="count twice"):
            one.merge(twice)
    assert one.counts.used == 2


def test_a_key_expires_across_a_restart(tmp_path):
    engine = engine_of(time="t", expire=10)
    engine.update({"k": ["a"], "x": [1.0], "t": [0]})
    engine.save(tmp_path)
    engine = sb.Engine.load(tmp_path)
    engine.update({"k": ["b"], "x": [1.0], "t": [20]})
    assert (set(engine.snapshot()["k"].to_pylist()), engine.expired) == ({"b"}, 1)


def test_a_window_that_was_handed_over_stays_closed_under_a_longer_wait(tmp_path):
    engine = engine_of(**KINDS["closing"])
    engine.update({"k": ["a", "a"], "x": [1.0, 2.0], "t": [0, 10]})
    assert len(engine.closed_windows()) == 2
    engine.save(tmp_path)
    engine = sb.Engine.load(tmp_path, lateness=100)
    assert len(engine.update({"k": ["a"], "x": [1.0], "t": [1]})) == engine.counts.late == 1


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**64 - 1, 7], pa.uint64()),
        pa.array([0.5, 7.0]),
        pa.array([True, False]),
        pa.array([b"\xff", b""]),
        pa.array(["", None]),
        pa.array([Decimal("1.50"), Decimal("2.00")]),
        pa.array([Decimal("1.50"), None], pa.decimal32(5, 2)),
        pa.array([datetime(2020, 1, 1, tzinfo=UTC), None]),
        pa.array([timedelta(1), timedelta(2)]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_keys_keep_their_type_and_meet_their_later_events(keys, tmp_path):
    engine = engine_of()
    engine.update({"k": keys, "x": [1.0, 2.0]})
    engine.save(tmp_path)
    loaded = sb.Engine.load(tmp_path)
    for each in (engine, loaded):
        each.update({"k": keys, "x": [1.0, 5.0]})
    assert loaded.snapshot().equals(engine.snapshot())
    assert set(loaded.snapshot()["n"].to_pylist()) == {2}


def test_a_key_that_no_snapshot_could_show_is_refused():
    with pytest.raises(sb.DataError, match="cannot be a key"):
        engine_of().update({"k": pa.array([0], pa.timestamp("s", "Mars/Base")), "x": [1.0]})


def test_a_step_of_a_day_and_the_kind_of_clock_are_restored(tmp_path):
    engine = engine_of(**KINDS["in order"])
    engine.update({"k": ["a"], "x": [1.0], "t": ["2020-01-01"]})
    engine.save(tmp_path)
    loaded = sb.Engine.load(tmp_path)
    for each in (engine, loaded):
        each.update({"k": ["a", "a"], "x": [3.0, 9.0], "t": ["7", "2020-01-03"]}, skip_bad=True)
    assert loaded.snapshot().equals(engine.snapshot())
    assert loaded.counts == sb.Counts(used=2, rejected=1)


@pytest.mark.parametrize(
    "prior",
    [
        sb.BetaBernoulli(2, 20),
        sb.Forgetting(sb.BetaBernoulli(), factor=0.5),
        sb.BetaBernoulli().replace(summary=sb.BetaBernoulli().summary.replace(count=np.array(3.0))),
    ],
    ids=["plain", "wrapped", "with events"],
)
def test_a_built_in_prior_is_stored_as_data(prior, tmp_path):
    engine = engine_of(model=prior)
    engine.update({"k": ["a", "a"], "x": [1, 0]})
    engine.save(tmp_path)
    assert sb.Engine.load(tmp_path).snapshot().equals(engine.snapshot())


class Coin(sb.BetaBernoulli):
    pass


def test_a_state_opens_after_its_model_has_gained_a_field_with_a_default():
    stored = sb.Engine("bernoulli", value="x").freeze().stored()
    del stored.manifest["identity"]["prior"]["fields"]["b"]
    sb.Engine("bernoulli", value="x").restore(stored)
    with pytest.raises(sb.UsageError, match="for the prior"):
        sb.Engine("bernoulli", value="x", prior={"b": 2}).restore(stored)


def test_a_checkpoint_imports_no_code(tmp_path):
    for number, model in enumerate(
        [Coin(), "streambayes.models.conjugate.bernoulli:BetaBernoulli"]
    ):
        engine = engine_of(model=Coin())
        engine.arguments["model"] = engine.arguments["model"] if number == 0 else model
        engine.update({"k": ["a"], "x": [1]})
        engine.save(folder := tmp_path / str(number))
        with pytest.raises(sb.UsageError, match="never imports"):
            sb.Engine.load(folder)
        assert sb.Engine.load(folder, model=Coin()).counts.used == 1
    with pytest.raises(sb.UsageError, match=r"Coin\(a=1.0, b=1.0\) for the prior, not Coin\(a=2"):
        sb.Engine.load(folder, model=Coin(2, 1))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"model": "lognormal"}, "normal for `model`, not lognormal"),
        ({"by": ["k", "j"]}, "k for `by`, not k,j"),
        ({"value": "y"}, "x for `value`, not y"),
        ({"where": "x > 0"}, "nothing for `where`"),
        ({"time": "t", "half_life": 2}, "nothing for `time`"),
        ({"known": {"mean": 1}}, "for the prior"),
    ],
)
def test_other_options_are_refused(tmp_path, changed, message):
    engine_of().save(tmp_path)
    with pytest.raises(sb.UsageError, match=message):
        sb.Engine.load(tmp_path, **changed)
    assert sb.Engine.load(tmp_path, model="Normal", by=[" K"], max_keys=5).counts.read == 0


def test_saving_never_writes_over_events_that_the_engine_lacks(tmp_path):
    first = engine_of()
    first.save(tmp_path)
    second = sb.Engine.load(tmp_path)
    second.update({"k": ["a"], "x": [1.0]})
    second.save(tmp_path)
    second.save(tmp_path)
    for stale in (first, engine_of()):
        with pytest.raises(sb.UsageError, match="would be lost"):
            stale.save(tmp_path)
    assert sb.Engine.load(tmp_path).counts.used == 1
    first.save(tmp_path, replace=True)
    assert sb.Engine.load(tmp_path).counts.used == 0


def test_a_frozen_engine_stays_as_it_was_while_keys_are_added_and_undone():
    engine = engine_of(**KINDS["expiring"])
    engine.update({"k": ["a", "b"], "x": [1.0, 2.0], "t": [0, 1]})
    frozen, before = engine.freeze(), engine.freeze().stored().tables["states"].to_pylist()
    many = {"k": list(map(str, range(9000))), "x": np.ones(9000), "t": np.full(9000, 2)}
    engine.update(many | {"k": ["a", *many["k"][1:]]})
    with pytest.raises(sb.BadRowError):
        engine.update({"k": ["c", "d"], "x": [1.0, np.inf], "t": [3, 3]})
    assert frozen.stored().tables["states"].to_pylist() == before
