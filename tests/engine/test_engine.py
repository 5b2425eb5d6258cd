import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.engine.kernels import select, xla
from streambayes.pytree import Pytree


def column(engine, name, parameter=None):
    rows = engine.snapshot().to_pylist()
    return [row[name] for row in rows if parameter in (None, row["parameter"])]


class Trail(Pytree):
    count: np.ndarray
    digest: np.ndarray
    last: np.ndarray
    odd: np.ndarray


class Digest(sb.Model):
    """Depends on the order of its events, and has leaves of several shapes and types."""

    def empty(self):
        return Trail(np.int64(0), np.uint64(0), np.zeros(2), np.False_)

    def observe(self, value):
        seen = self.summary
        digest = seen.digest * np.uint64(1_000_003) + value.astype(np.uint64)
        return Trail(seen.count + 1, digest, jnp.stack([value, seen.last[0]]), ~seen.odd)

    def marginals(self):
        return {("latest", "before"): Normal(self.summary.last, 1.0)}

    def log_evidence(self):
        return jnp.asarray(jnp.nan)


@given(st.lists(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 99))), max_size=5))
def test_a_model_defined_here_gets_each_keys_events_in_order(batches):
    engine, expected = sb.Engine(Digest(), value="x", by="k"), {}
    for i, batch in enumerate(batches):
        engine.update({"k": [k for k, _ in batch], "x": [x for _, x in batch]})
        if i % 2:
            engine.wait()
        for k, x in batch:
            expected.setdefault(k, []).append(x)
    keys, states = engine.states()
    assert keys["k"].to_pylist() == sorted(expected)
    for i, values in enumerate(expected[k] for k in sorted(expected)):
        digest = sum(x * 1_000_003**power for power, x in enumerate(values[::-1])) % 2**64
        assert (states.summary.digest[i], states.summary.odd[i]) == (digest, len(values) % 2)
    assert column(engine, "mean", "latest") == [expected[k][-1] for k in sorted(expected)]


@pytest.mark.parametrize("text", [False, True])
def test_many_skewed_keys_agree_with_a_group_by(text):
    random, rows = np.random.default_rng(0), 1_200_001
    keys = pa.array(random.zipf(1.1, rows) % 10**6 * 7919)
    events = pa.table(
        {"k": keys.cast(pa.string()) if text else keys, "x": random.normal(size=rows)}
    )
    engine = sb.Engine("normal", value="x", by="k")
    for batch in events.to_batches(100_001):
        engine.update(batch)
    found, states = engine.states()
    query = "select k, count(*) n, avg(x) m, var_pop(x) * n s from events group by k"
    expected = duckdb.sql(f"{query} order by k::bigint").to_arrow_table()
    assert len(found) > 200_000
    assert found["k"].equals(expected["k"])
    np.testing.assert_array_equal(states.summary.count, expected["n"])
    np.testing.assert_allclose(states.summary.mean, expected["m"], atol=1e-14)
    np.testing.assert_allclose(states.summary.squares, expected["s"], rtol=1e-9)


def test_the_count_passes_two_to_the_24_whatever_the_callers_settings():
    ones = pa.table({"x": np.ones(2**24 + 1, bool)})

    def count():
        with jax.enable_x64(False), jax.debug_nans(True):
            engine = sb.Engine("bernoulli", value="x")
            engine.update(ones)
            return engine.snapshot().to_pylist()

    with ThreadPoolExecutor() as pool:
        (row,) = pool.submit(count).result()
    assert (row["n"], row["mean"]) == (16_777_217, 16_777_218 / 16_777_219)


def test_batches_of_every_length_compile_a_handful_of_times(monkeypatch):
    monkeypatch.setattr(select, "compile_llvm_loop", lambda _: None)
    before, engine = xla._kernel.__wrapped__._cache_size(), sb.Engine("poisson", value="x", by="k")
    for length in range(1, 1001):
        engine.update({"k": np.arange(length) * length, "x": np.ones(length)})
        engine.wait()
    assert engine.counts.used == 500_500
    assert xla._kernel.__wrapped__._cache_size() - before <= 3


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(1),
        lambda table: table.to_struct_array().chunk(0),
        lambda table: pd.DataFrame(table.to_pydict()),
        pl.from_arrow,
        duckdb.from_arrow,
    ],
)
def test_anything_that_speaks_arrow_is_taken(convert):
    engine = sb.Engine("normal", value="x", by="k")
    engine.update(convert(pa.table({"k": ["a", "b", "a", "a"], "x": [1.0, 5.0, None, 2.0]})))
    assert column(engine, "mean", "mean") == [1.5, 5.0]
    assert engine.counts == sb.Counts(used=3, missing=1)


def test_the_caller_may_reuse_its_arrays_at_once():
    engine, keys, values = sb.Engine("normal", value="x", by="k"), np.zeros(9, int), np.ones(9)
    engine.update({"k": keys, "x": values})
    keys += 1
    values += 1
    engine.update({"k": keys, "x": values})
    assert column(engine, "mean", "mean") == [1, 2]


def test_threads_may_update_and_read_together():
    engine, start = sb.Engine("poisson", value="x", by="k"), threading.Barrier(4)

    def work(worker):
        start.wait()
        for i in range(20):
            engine.update({"k": [worker, 100 + i], "x": [1, 1]})
            assert sum(column(engine, "n")) % 2 == 0

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert column(engine, "n") == [20] * 4 + [4] * 20


def test_a_prior_that_has_seen_events_is_a_starting_point():
    engine = sb.Engine(sb.update(sb.BetaBernoulli(), [1, 1, 0]), value="x")
    engine.update({"x": [1]})
    (row,) = engine.snapshot().to_pylist()
    assert (row["n"], row["mean"], row["log_evidence"]) == pytest.approx((1, 4 / 6, np.log(3 / 5)))


def test_one_keys_state_can_be_asked_for():
    engine = sb.Engine("bernoulli", value="x", by=["a", "b"])
    engine.update({"a": ["p", "p", "q"], "b": [1, 1, None], "x": [1, 1, 0]})
    assert (engine.state("p", 1).alpha, engine.state("q", None).nu) == (3, 3)
    with pytest.raises(sb.UsageError, match="No row has had the key 'q', 1"):
        engine.state("q", 1)
    assert column(engine, "b") == [1, None]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("normal", {}, "normal needs `value`"),
        ("binomial", {"value": "x"}, "binomial needs `trials`"),
        ("normal", {"value": "x", "exposure": "t"}, "takes no `exposure`, only `value`"),
        ("normal", {"value": ["x", "y"]}, "one column or expression"),
        ("normal", {"value": "x", "by": ["k", "k"]}, "names a column twice"),
        ("weibull", {"value": "x"}, 'needs known={"shape": …}'),
        ("multinomial", {}, "several columns"),
        ("nowhere:prior", {"value": "x"}, "Cannot load nowhere:prior: ModuleNotFoundError"),
        (sb.BetaBernoulli, {"value": "x"}, r"is the class BetaBernoulli.* write BetaBernoulli\(\)"),
        (sb.BetaBernoulli(), {"value": "x", "prior": {"a": 2}}, "takes no prior"),
    ],
)
def test_a_wrong_request_fails_before_any_data(model, arguments, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.Engine(model, **arguments)


def test_a_model_whose_summary_changes_shape_is_refused():
    class Growing(Digest):
        def observe(self, value):
            return self.summary.replace(last=jnp.append(self.summary.last, value))

    with pytest.raises(sb.UsageError, match=r"Growing\.observe must return"):
        sb.Engine(Growing(), value="x")
