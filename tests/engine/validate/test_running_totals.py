import numpy as np
import pytest

import streambayes as sb

BINOMIAL = {"model": "binomial", "value": "x", "trials": "n"}


def is_named(caplog, data, **options):
    caplog.clear()
    sb.Engine(**options).update(data)
    return "running totals" in caplog.text


@pytest.fixture
def counters():
    """Three interleaved keys, one of which restarts."""
    rng = np.random.default_rng(0)
    n = rng.poisson([20, 200, 2000], (30, 3))
    x, n = rng.binomial(n, 0.05).cumsum(axis=0), n.cumsum(axis=0)
    x[15:, 0], n[15:, 0] = x[15:, 0] - x[14, 0], n[15:, 0] - n[14, 0]
    return {"k": np.tile([1, 2, 3], 30), "t": np.arange(90) // 3, "x": x.ravel(), "n": n.ravel()}


@pytest.mark.parametrize(
    "options",
    [
        BINOMIAL,
        {"model": "poisson", "value": "x", "exposure": "n"},
        {"model": "poisson", "value": "n"},
        {"model": "multinomial", "value": ["x", "n"]},
    ],
)
def test_counters_are_named(caplog, counters, options):
    assert is_named(caplog, counters, by="k", **options)


def test_with_a_time_the_order_of_rows_does_not_matter(caplog, counters):
    newest_first = {name: column[::-1] for name, column in counters.items()}
    assert is_named(caplog, newest_first, by="k", time="t", **BINOMIAL)


def test_counters_that_come_row_by_row_are_named_once(caplog, counters):
    engine = sb.Engine(by="k", **BINOMIAL)
    for i in range(90):
        engine.update({name: column[i : i + 1] for name, column in counters.items()})
    assert caplog.text.count("running totals") == 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("rows", [5, 15, 300])
def test_honest_counts_raise_no_alarm(caplog, seed, rows):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 500, rows)
    growing = 100 + 10 * np.arange(rows)
    for n in (sizes, np.sort(sizes), np.sort(sizes)[::-1], growing, np.full(rows, 50)):
        for p in (0.002, 0.2):
            assert not is_named(caplog, {"x": rng.binomial(n, p), "n": n}, **BINOMIAL)
    for x in (rng.poisson(50, rows), np.sort(rng.poisson(3, rows))):
        assert not is_named(caplog, {"x": x}, model="poisson", value="x")
