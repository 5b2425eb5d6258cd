import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from benchmarks.ab import logs, scenarios
from streambayes.experiments.decisions.validity import log_mismatch
from tests.experiments.helpers import counted, make_experiments, rows_of, samples
from tests.reference import experiments as reference


@pytest.mark.parametrize(
    "counts",
    [
        (100, 1000, 130, 1000),
        (9, 9000, 5, 1000),
        (40, 500, 0, 500),
        (30, 30, 25, 25),
        (0, 900, 30, 900),
    ],
)
def test_a_rates_interval_ends_where_the_e_value_reaches_twenty(counts):
    _, row = counted(counts[:2], counts[2:])
    assert row["e_value"] == pytest.approx(reference.rate_e_value(*counts), rel=1e-6)
    assert (row["lift_lower"] == -1) == (counts[2] == 0)
    assert (row["lift_upper"] is None) == (row["lift"] is None) == (counts[0] == 0)
    for end in {row["lift_lower"], row["lift_upper"]} - {-1, None}:
        assert reference.rate_e_value(*counts, end) == pytest.approx(20, rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "factor"), [((900, 900), 1.3), ((3000, 400), 0.5), ((400, 3000), 3)]
)
def test_a_means_interval_ends_where_the_e_value_reaches_twenty(sizes, factor):
    rng = np.random.default_rng(0)
    x, y = (rng.exponential(size=n) * (rng.random(n) < 0.3) for n in sizes)
    _, row = rows_of(samples(x, factor * y), row_per_unit=True)
    assert row["e_value"] == pytest.approx(reference.mean_e_value(x, factor * y))
    assert row["lift_lower"] < row["lift"] < row["lift_upper"]
    for end in (row["lift_lower"], row["lift_upper"]):
        assert reference.mean_e_value(x, factor * y, end) == pytest.approx(20)


@pytest.mark.parametrize("factor", [1e9, 1e-9, -1])
def test_the_unit_of_measurement_changes_nothing_and_lift_has_the_sign_of_the_difference(factor):
    x, y = np.random.default_rng(1).normal([[2], [2.5]], 3, (2, 800))
    (_, plain), (_, row) = (rows_of(samples(f * x, f * y), row_per_unit=True) for f in (1, factor))
    assert row["difference"] == pytest.approx(factor * plain["difference"])
    assert row["e_value"] == pytest.approx(plain["e_value"])
    ends = sorted(np.sign(factor) * plain[name] for name in ("lift_lower", "lift", "lift_upper"))
    assert [row["lift_lower"], row["lift"], row["lift_upper"]] == pytest.approx(ends)


def test_a_lift_over_a_mean_that_may_be_zero_has_no_interval_but_the_verdict_stands():
    x, y = np.random.default_rng(2).normal([[0], [1]], 1, (2, 200))
    _, row = rows_of(samples(x, y), row_per_unit=True)
    assert (row["lift_lower"], row["lift_upper"], row["verdict"]) == (None, None, "better")


def test_a_variant_that_earns_nothing_is_worse_once_it_should_have_earned_often():
    rng = np.random.default_rng(3)
    for count, verdict in ((2000, "continue"), (10_000, "worse")):
        x = rng.lognormal(size=count) * (rng.random(count) < 0.02)
        assert (row := rows_of(samples(x, 0 * x), row_per_unit=True)[1])["verdict"] == verdict
    assert row["lift_lower"] == -1 < row["lift_upper"] < -0.5


@pytest.mark.parametrize(("values", "verdict"), [((3.3, 3.3), "continue"), ((2.0, 3.0), "better")])
def test_values_without_spread_break_nothing(values, verdict):
    data = samples(*(np.full(100, value) for value in values))
    assert rows_of(data, row_per_unit=True)[1]["verdict"] == verdict


def test_the_textbook_mismatch():
    log_e = log_mismatch(np.array([60.0, 40]), np.ones(2), np.array([0, 0]))
    assert np.exp(log_e) == pytest.approx([1.93265], abs=1e-5)
    assert np.exp(log_e) == pytest.approx(
        stats.betabinom.pmf(60, 100, 50, 50) / stats.binom.pmf(60, 100, 0.5)
    )


@pytest.mark.parametrize("scenario", [*scenarios.SUMMED, logs.LOGGED[0]], ids=lambda s: s.name)
def test_few_of_the_tests_without_an_effect_ever_get_a_verdict(scenario):
    assert scenario.false_verdicts(np.random.default_rng(0), 400, 200) <= 20


@pytest.mark.parametrize("scenario", [*scenarios.SUMMED, logs.LOGGED[0]], ids=lambda s: s.name)
def test_the_interval_holds_the_lift_at_every_look(scenario):
    assert scenario.misses(np.random.default_rng(0), 300, 100, 0.2) <= 15


def test_ratios_and_covariates_keep_the_intervals_promise():
    rng, shape = np.random.default_rng(6), (1000, 300)
    treated, taste = rng.random(shape) < 0.2, rng.beta(1, 9, shape)
    views = 1 + rng.poisson(rng.lognormal(1, 1, shape))
    clicks, before = (rng.poisson(views * taste * factor) for factor in (1 + 0.3 * treated, 3))
    columns = {"arm": treated, "run": np.indices(shape)[1], "x": clicks, "v": views, "c": before}
    for metric, covariate in (("x/v", None), ("x", "c"), ("x/v", "c/v")):
        options = {"metric": metric, "covariate": covariate, "every": 6000}
        ab = make_experiments(control=False, experiment="run", row_per_unit=True, **options)
        ab.update({name: values.ravel() for name, values in columns.items()})
        history = ab.history().to_pandas()
        missed = history.query("lift_lower > 0.3 or lift_upper < 0.3")
        assert history.lift_upper.count() > 5000
        assert missed.experiment.nunique() <= 15


@pytest.mark.parametrize("scenario", logs.LOGGED[1:-2], ids=lambda s: s.name)
def test_ramps_caps_quantiles_and_open_windows_keep_the_error_rate(scenario):
    assert scenario.false_verdicts(np.random.default_rng(0), 60, 40) <= 3


def test_the_simulation_sees_what_the_monitor_sees_and_finds_a_true_effect():
    scenario, runs, looks = scenarios.SUMMED[3], 60, 80
    n, x = scenario.batches(np.random.default_rng(0), runs, looks, 0.25)[:, :2].swapaxes(0, 1)
    arm, run, time = np.indices(n.shape).reshape(3, -1)
    data = {"arm": arm, "run": run, "t": time, "n": n.ravel(), "x": x.ravel()}
    rows = rows_of(data, control=0, experiment="run", trials="n", time="t", split={0: 9, 1: 1})
    (comparison,) = scenario.comparisons(np.random.default_rng(0), runs, looks, 0.25)
    found = (comparison.log_e() >= np.log(20)).reshape(runs, looks).any(axis=1)
    assert [row["verdict"] in ("better", "worse") for row in rows[1::2]] == found.tolist()
    assert 10 < found.sum() < 55


@pytest.mark.parametrize("summed_up", [False, True])
@pytest.mark.parametrize(
    ("units", "share", "sigma", "signs"),
    [
        (25, 1, 2, [1]),
        (2000, 0.02, 2, [1]),
        (200, 1, 1.5, [-1]),
        (600, 0.1, 1.5, [1] * 19 + [-0.1]),
    ],
)
def test_a_skewed_means_interval_holds_where_students_fails(units, share, sigma, signs, summed_up):
    rng, shape = np.random.default_rng(4), (600, units)
    x = rng.lognormal(0, sigma, shape) * (rng.random(shape) < share) * rng.choice(signs, shape)
    truth = share * np.exp(sigma**2 / 2) * np.mean(signs)
    if summed_up:
        data = {"run": np.arange(600), "x": x.mean(axis=1), "v": x.var(axis=1, ddof=1)}
        options = {"count": str(units), "variance": "v"}
    else:
        data = {"run": np.repeat(np.arange(600), units), "x": x.ravel()}
        options = {"row_per_unit": True}
    rows = rows_of(data | {"arm": 0 * data["run"]}, control=0, experiment="run", **options)
    lower, upper = stats.ttest_1samp(x, 0, axis=1).confidence_interval()
    assert np.mean((lower < truth) & (truth < upper)) < 0.92
    assert np.mean([row["lower"] < truth < row["upper"] for row in rows]) > 0.94


@pytest.mark.parametrize("metric", ["x", "x/views"])
def test_a_means_interval_follows_the_metrics_unit_and_sign(metric):
    x = np.random.default_rng(5).lognormal(0, 1, 200) - 0.3
    first, second = (
        rows_of(samples(x * k, views=np.arange(200) % 3 + 1), metric=metric, row_per_unit=True)[0]
        for k in (1, -100)
    )
    assert [first["lower"], first["upper"]] == pytest.approx(
        [second["upper"] / -100, second["lower"] / -100]
    )


@pytest.mark.parametrize("number", [1, 3])
def test_a_plan_comes_true(number):
    scenario, rate = scenarios.SUMMED[number], (0.3, 0.001)[number > 1]
    split = dict(enumerate(scenario.shares))
    (planned,) = sb.plan(baseline=rate, lift=0.1, split=split, power=0.8).to_pylist()
    chances = []
    for units, looks in ((planned["units"], 500), (planned["one_look"], 2)):
        sized = scenarios.Scenario("", scenario.draw, units, scenario.shares)
        (comparison,) = sized.comparisons(np.random.default_rng(0), 600, looks, 0.1)
        chances.append((comparison.log_e() >= np.log(20)).reshape(600, looks).any(axis=1).mean())
    assert chances == pytest.approx([0.8, 0.8], abs=0.05)


@pytest.mark.parametrize("split", ["90,10", "90/10", "0.9, 0.1", "90%,10%", [9, 1], [0.9, 0.1]])
def test_bare_numbers_are_the_shares_of_a_plan(split):
    named, even, bare = (
        sb.plan(baseline=0.1, lift=0.05, split=s) for s in ("a=9,b=1", None, split)
    )
    assert bare == named != even


def test_a_plans_fixed_horizon_is_the_textbooks():
    from statsmodels.stats.power import NormalIndPower

    each = NormalIndPower().solve_power(0.02 * 50 / 80, alpha=0.05 / 4, power=0.9)
    (planned,) = sb.plan(
        baseline=50, sd=80, lift=-0.02, variants=3, metrics=2, power=0.9
    ).to_pylist()
    assert planned["fixed_horizon"] == pytest.approx(3 * each, rel=0.01)


@pytest.mark.parametrize(
    "wrong",
    [{"lift": 0}, {"baseline": 3}, {"lift": 1e-9}, {"variants": 1}, {"variants": 0}, {"power": 80}],
)
def test_an_impossible_plan_is_refused(wrong):
    with pytest.raises(sb.UsageError):
        sb.plan(**{"baseline": 0.1, "lift": 0.1, **wrong})


def test_a_prior_is_learned_from_past_lifts_and_shrinks_and_speeds_up_later_ones():
    rng = np.random.default_rng(5)
    truth = rng.normal(0.01, 0.05, 1000)
    x = rng.binomial(10_000, 0.1 * np.exp(np.column_stack([0 * truth, truth]))).ravel()
    data = {"test": np.repeat(np.arange(1000), 2), "arm": ["a", "b"] * 1000, "x": x}
    options = {"experiment": "test", "trials": "10000"}
    (past := make_experiments(**options)).update(data)
    prior = past.learn_prior()
    assert (prior["x"].mean, prior["x"].sd) == pytest.approx((0.01, 0.05), abs=0.005)
    rows, plain = (
        rows_of(data, lift_prior=prior, **options)[1::2],
        past.snapshot().to_pylist()[1::2],
    )

    def column(name):
        return np.log1p([row[name] for row in rows])

    assert np.std(column("shrunk_lift") - truth) < 0.85 * np.std(column("lift") - truth)
    assert (
        0.93 < np.mean((column("shrunk_lower") < truth) & (truth < column("shrunk_upper"))) < 0.97
    )
    decided = [sum(row["verdict"] != "continue" for row in each) for each in (plain, rows)]
    assert decided[0] < decided[1]
    (few := make_experiments(**options)).update({name: values[:6] for name, values in data.items()})
    with pytest.raises(sb.DataError, match="at least 10"):
        few.learn_prior()
