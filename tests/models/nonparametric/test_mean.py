"""The default model, against SciPy, textbook jackknives and simulated data of a known mean."""

import zipfile

import jax
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import signal, stats

import streambayes as sb
from streambayes.testing import check_model

RANDOM = np.random.default_rng(0)
SKEWED = RANDOM.lognormal(0, 1, 300)


def estimate(x, value="x", t=None, c=None, **options):
    """The snapshot's columns, with a key for each row of `x`."""
    x = np.atleast_2d(x)
    columns = {"k": np.arange(len(x))[:, None], "x": x, "t": t, "c": c}
    engine = sb.Engine(value=value, by="k", time=None if t is None else "t", **options)
    engine.update(
        {n: np.broadcast_to(v, x.shape).ravel() for n, v in columns.items() if v is not None}
    )
    snapshot = engine.snapshot()
    return {name: snapshot[name].to_numpy() for name in snapshot.column_names}


def coverage(found, truth):
    has_interval = ~np.isnan(found["lower"])
    return ((found["lower"] <= truth) & (truth <= found["upper"]))[has_interval].mean()


@pytest.mark.slow
@pytest.mark.parametrize("prior", [sb.Mean(), sb.Mean(0, 2, 3, timed=True, clustered=True)])
def test_it_keeps_the_laws(prior):
    events = SKEWED, RANDOM.integers(50, size=300), RANDOM.uniform(0, 1e4, 300)
    assert "merge" in check_model(prior, events[: len(prior.inputs)])


@pytest.mark.parametrize("offset", [0, 1e9])
def test_its_moments_are_scipys_however_far_from_zero(offset):
    x = SKEWED + offset
    parts = sb.update(sb.Mean(), x[:70]), sb.update(sb.Mean(), x[70:])
    for state in (sb.update(sb.Mean(), x), sb.merge(*parts)):
        moments = state.summary.moments
        expected = stats.skew(x - offset), stats.kurtosis(x - offset, fisher=False)
        np.testing.assert_allclose(moments.shape(), expected, rtol=1e-9)
        assert (moments.least, moments.most) == (x.min(), x.max())


def test_symmetric_values_get_students_interval():
    x = np.append(SKEWED[:9], -SKEWED[:9]) + 1
    expected = stats.ttest_1samp(x, 0).confidence_interval()
    found = estimate(x)
    np.testing.assert_allclose([found["lower"][0], found["upper"][0]], expected, rtol=1e-9)
    assert found["n_effective"] == 18


@pytest.mark.parametrize("unit", [1e-40, -3.0, 1e40])
def test_nothing_depends_on_the_unit(unit):
    plain, scaled = (estimate(SKEWED * each, t=np.arange(300)) for each in (1, unit))
    ends = np.sort([scaled["lower"][0] / unit, scaled["upper"][0] / unit])
    np.testing.assert_allclose(ends, [plain["lower"][0], plain["upper"][0]], rtol=1e-9)


@pytest.mark.parametrize(
    ("draw", "truth", "size"),
    [
        (lambda rng, shape: rng.lognormal(0, 1.5, shape), np.exp(1.125), 20),
        (lambda rng, shape: rng.negative_binomial(0.1, 1 / 51, shape), 5, 20),
        (lambda rng, s: (rng.random(s) < 0.02) * rng.lognormal(0, 1, s), 0.02 * np.exp(0.5), 200),
        (lambda rng, shape: rng.random(shape) < 0.02, 0.02, 500),
    ],
)
def test_intervals_cover_the_mean_of_skewed_values(draw, truth, size):
    found = estimate(draw(np.random.default_rng(1), (2000, size)))
    assert coverage(found, truth) >= 0.9
    assert np.nanmin(found["lower"]) >= 0


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_with_times_intervals_cover_the_mean_of_correlated_values(rho):
    x = signal.lfilter([1], [1, -rho], np.random.default_rng(2).normal(size=(1000, 600)))[:, 100:]
    found = estimate(x, t=1e9 + 60 * np.arange(500))
    assert 0.92 <= coverage(found, 0) <= 0.98
    assert np.median(found["n_effective"]) == pytest.approx(500 * (1 - rho) / (1 + rho), rel=0.35)


@pytest.mark.parametrize("size", [20, 500])
def test_independent_values_cost_little_width(size):
    rng, times = np.random.default_rng(3), np.arange(size)
    normal, ones = rng.normal(size=(500, size)), rng.random((500, size)) < 0.3
    exact = (
        2 * stats.t.ppf(0.975, size - 1) * stats.sem(normal, axis=1),
        np.ptp(stats.beta(1 + ones.sum(1), 1 + (~ones).sum(1)).interval(0.95), axis=0),
    )
    for x, widths in zip((normal, ones), exact, strict=True):
        found = estimate(x, t=times)
        assert 0.95 < np.nanmean((found["upper"] - found["lower"]) / widths) <= 1.15


def test_a_stray_time_takes_one_block_and_leaves_the_error_as_it_was():
    x = signal.lfilter([1], [1, -0.8], np.random.default_rng(4).normal(size=(200, 5000)))
    times = 1.7e9 + np.arange(5000.0)
    clean, dirty = (estimate(x, t=t)["sd"] for t in (times, np.append(0, times[1:])))
    assert np.median(dirty / clean) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("times", [[0] * 1000 + [1], [*range(-30, 0), *np.linspace(0, 0.04, 3000)]])
def test_a_burst_of_independent_events_is_about_as_sure_as_without_times(times):
    x = np.random.default_rng(7).normal(size=(400, len(times)))
    timed, plain = (estimate(x, t=t) for t in (1e9 + 86400 * np.array(times), None))
    ratios = (timed["upper"] - timed["lower"]) / (plain["upper"] - plain["lower"])
    assert np.median(ratios) < 1.05
    assert np.quantile(ratios, 0.85) < 2


def test_values_that_do_not_vary_have_a_reason_unless_they_are_a_condition():
    found = estimate(np.zeros(1000))
    assert (found["mean"], np.isnan(found["upper"])) == (0, True)
    assert "do not vary" in found["reason"][0]
    none, every = (estimate(np.zeros(1000), value) for value in ("x >= 500", "x is not null"))
    assert (none["lower"], every["upper"]) == (0, 1)
    exact = stats.beta(1, 1001).ppf(0.975)
    np.testing.assert_allclose([none["upper"], 1 - every["lower"]], exact, rtol=0.15)


def test_errors_that_have_faded_leave_a_rate_as_unsure_as_none():
    x = np.zeros((2, 3000))
    x[0, :5] = 1
    upper = estimate(x, "x = 1", t=np.arange(3000), half_life=100)["upper"]
    assert upper[0] == pytest.approx(upper[1], rel=0.01)


def test_an_idle_key_keeps_its_dependence_and_its_interval_only_widens():
    x = signal.lfilter([1], [1, -0.9], np.random.default_rng(6).normal(size=3000))
    idle_half_lives = np.array([0, 1, 2, 3, 4, 5, 600, 2000])
    times = np.arange(3000) - 256 * idle_half_lives[::-1, None]
    found = estimate(np.tile(x, (8, 1)), t=times, half_life=256)
    widths, worth = (found["upper"] - found["lower"])[::-1], found["n_effective"][::-1]
    assert (np.diff(widths[:6]) > -0.05 * widths[:5]).all()
    assert widths[5] > widths[0]
    assert worth[6:].tolist() == pytest.approx([0, 0], abs=1e-100)


@pytest.mark.parametrize("prior", [sb.Mean(timed=True), sb.Clustered(sb.BetaBernoulli())])
def test_the_mean_weight_is_that_of_its_definition(prior):
    times, x = np.random.default_rng(7).uniform(0, 100, 50), np.arange(50) % 2
    fading, weights = sb.Forgetting(prior, half_life=20), 2 ** ((times - 130) / 20)
    first, second = (sb.update(fading, x[i::2], time=times[i::2]) for i in (0, 1))
    found = sb.merge(first, second).at(130).weighted.summary.mean_weight.value
    assert found == pytest.approx((weights**2).sum() / weights.sum(), rel=1e-12)


@pytest.mark.parametrize(
    "prior", [sb.Mean(timed=True, clustered=True), sb.Clustered(sb.BetaBernoulli())]
)
def test_an_empty_summary_is_all_zeros_so_that_its_table_is_never_held_twice(prior):
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(prior.summary))


def test_a_prior_is_weighed_against_the_average_by_precision():
    x = np.append(SKEWED, -SKEWED) + 3
    found, precisions = estimate(x, prior={"mean": 1, "sd": 0.1}), (100, stats.sem(x) ** -2)
    assert found["mean"][0] == pytest.approx(np.average([1, 3], weights=precisions))
    assert found["sd"][0] == pytest.approx(sum(precisions) ** -0.5, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [100, 2000])
def test_pooling_rare_events_is_unbiased_and_gives_every_key_an_interval(keys):
    rng = np.random.default_rng(5)
    rates = rng.beta(4, 196, keys)
    x = rng.random((keys, 100)) < rates[:, None]
    pooled = estimate(x, pool=True)
    assert np.mean((pooled["mean"] - rates) ** 2) < 0.6 * np.mean((x.mean(1) - rates) ** 2)
    assert pooled["mean"].mean() == pytest.approx(x.mean(), rel=0.1)
    assert ((pooled["lower"] < rates) & (rates < pooled["upper"])).mean() >= 0.88
    assert pooled["lower"].min() >= 0


@pytest.mark.slow
def test_random_halves_of_the_flights_days_agree(flights_file):
    with zipfile.ZipFile(flights_file) as archive:
        flights = pyarrow.csv.read_csv(archive.open("flights.csv"))
    flights = flights.select(["carrier", "arr_delay", "time_hour", "month", "day"])
    days = 31 * flights["month"].to_numpy() + flights["day"].to_numpy()
    rng, halves = np.random.default_rng(6), []
    for split in range(12):
        half = 2 * split + rng.permutation(404)[days] % 2
        halves.append(flights.append_column("half", pa.array(half)))
    for options in ({"time": "time_hour"}, {"cluster": "31 * month + day"}):
        engine = sb.Engine(value="arr_delay", by=["carrier", "half"], **options)
        engine.update(pa.concat_tables(halves))
        mean, sd = (engine.snapshot()[name].to_numpy().reshape(-1, 2).T for name in ("mean", "sd"))
        assert (np.abs(mean[0] - mean[1]) < 1.96 * np.hypot(*sd)).mean() >= 0.92
