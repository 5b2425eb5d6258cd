"""Tests with an end, quantiles and the covariate of a ratio, against independent computations."""

import numpy as np
import pytest
import scipy
import statsmodels.api as sm

import streambayes as sb
from streambayes.experiments.statistics.evidence import EffectMixture, PlannedEnd
from streambayes.experiments.statistics.quantiles import estimate_quantile
from tests.experiments.helpers import rows_of


def users(count=6000, seed=0):
    rng = np.random.default_rng(seed)
    treated, taste = rng.random(count) < 0.3, rng.gamma(4, 5, count)
    orders, before = rng.poisson(1.5, (2, count))
    return {
        "arm": np.where(treated, "b", "a"),
        "orders": orders,
        "x": orders * taste * rng.lognormal(0.03 * treated, 0.2),
        "orders_before": before,
        "x_before": before * taste * rng.lognormal(0, 0.2, count),
    }


def difference_and_error(data, values, covariate=None):
    """By least squares with a robust error."""
    columns = [data["arm"] == "b", *([] if covariate is None else [covariate])]
    fit = sm.OLS(values, sm.add_constant(np.column_stack(columns) * 1.0)).fit(cov_type="HC2")
    return fit.params[1], fit.bse[1]


def linearise(above, under):
    ratio = above.sum() / under.sum()
    return ratio + (above - ratio * under) / under.mean()


@pytest.mark.parametrize("metric", ["x", "x/orders"])
@pytest.mark.parametrize("has_covariate", [False, True])
def test_a_final_analysis_agrees_with_least_squares(metric, has_covariate):
    data, is_ratio = users(), "/" in metric
    values, before = data["x"], data["x_before"]
    if is_ratio:
        values, before = linearise(values, data["orders"]), linearise(before, data["orders_before"])
    covariate = ("x_before/orders_before" if is_ratio else "x_before") if has_covariate else None
    control, row = rows_of(
        data, row_per_unit=True, metric=metric, covariate=covariate, final=True, split="a=7,b=3"
    )
    difference, error = difference_and_error(data, values, before if has_covariate else None)
    assert row["difference"] == pytest.approx(difference, abs=0.1 * error)
    width = np.log((1 + row["lift_upper"]) / (1 + row["lift_lower"])) * np.mean(values)
    assert width == pytest.approx(2 * 1.96 * error, rel=0.04)
    assert (row["p_value"] < 0.05) == (row["lift_lower"] > 0) == (row["decision"] == "ship")
    assert control["p_value"] is None


def test_a_planned_end_spends_nearly_all_of_its_error_and_no_more():
    rng, fraction = np.random.default_rng(0), np.arange(1, 1001) / 1000
    plan = PlannedEnd(EffectMixture.of(1e4 * fraction), fraction)
    boundary = plan.boundary(np.full(1000, np.log(20)))
    np.testing.assert_allclose(plan.log_e(boundary), np.log(20), rtol=1e-6)
    paths = rng.normal(0, 1000**-0.5, (10_000, 1000)).cumsum(axis=1)
    assert 0.038 < (paths**2 / fraction >= boundary).any(axis=1).mean() < 0.05
    (planned,) = sb.plan(baseline=0.1, lift=0.05, power=0.8).to_pylist()
    drift = scipy.stats.norm.ppf([0.975, 0.8]).sum()
    drift *= np.sqrt(planned["max_units"] / planned["fixed_horizon"])
    found = ((paths + drift * fraction) ** 2 / fraction >= boundary).any(axis=1)
    assert found.mean() == pytest.approx(0.8, abs=0.015)


@pytest.mark.parametrize("whole", [False, True])
def test_a_quantiles_error_is_that_of_drawing_units_anew(whole):
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        units = np.repeat(np.arange(500), rng.geometric(0.2, 500))
        values = 20 * rng.lognormal(rng.normal(0, 0.4, 500)[units], 0.3)
        order = np.argsort(values := values.round() if whole else values)
        found.append(estimate_quantile(values[order], units[order], np.ones(len(units)), 0.9))
        assert whole or found[-1].quantile == pytest.approx(
            np.quantile(values, 0.9, method="hazen")
        )
    n, quantiles, variances, _ = np.transpose(found)
    assert np.sqrt(np.mean(variances / n)) == pytest.approx(quantiles.std(), rel=0.12)
