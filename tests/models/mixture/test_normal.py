import numpy as np
import pandas as pd
import pytest
from scipy import stats

import streambayes as sb
from streambayes.models.mixture.normal import run_gibbs_sweeps
from streambayes.models.mixture.variational import MixtureParameters
from streambayes.testing import check_model
from tests.reference.calibration import assert_uniform

pytestmark = pytest.mark.usefixtures("quick_compiling")


def fed(x, components=2, **columns):
    engine = sb.Engine("mixture", components=components, value="x", by=list(columns))
    engine.update({"x": x, **columns})
    return engine


def means(engine):
    return np.array(engine.snapshot()["mean"].to_pylist(), float)


@pytest.fixture
def waiting(reference_data):
    return pd.read_csv(reference_data / "classic/old_faithful.csv").waiting.to_numpy(float)


@pytest.mark.parametrize(
    "worlds", [300, pytest.param(4000, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_the_gibbs_sampler_is_calibrated(worlds):
    random, prior = np.random.default_rng(0), MixtureParameters(3, 1, 0.2, 2, 6)

    def from_the_prior():
        variance = 12 / random.chisquare(6, (worlds, 2))
        mean = random.normal(1, np.sqrt(variance / 0.2))
        draw = np.stack([random.dirichlet([3, 3], worlds), mean, variance], 1)
        return np.take_along_axis(draw, mean.argsort()[:, None], 2)

    truth = from_the_prior()
    labels = 1 * (random.random((worlds, 15)) > truth[:, 0, :1])
    _, mean, variance = np.moveaxis(np.take_along_axis(truth, labels[:, None], 2), 1, 0)
    draws = run_gibbs_sweeps(
        random.normal(mean, variance**0.5), prior, from_the_prior(), 900, random
    )
    below = (draws[:, 100::8] < truth[:, None]).sum(1).reshape(worlds, -1)
    for ranks in ((below + random.random(below.shape)) / 101).T:
        assert_uniform(ranks)


@pytest.mark.slow
def test_old_faithful_in_any_order_matches_the_published_fit_and_gibbs(waiting):
    draws = np.dstack(list(sb.NormalMixture(2).gibbs(waiting).values()))
    for rows in (waiting, np.sort(waiting), np.sort(waiting)[::-1]):
        found = fed(rows).snapshot().to_pandas()
        np.testing.assert_allclose(found["mean"][:4], [0.361, 0.639, 54.61, 80.09], atol=0.05)
        assert (abs(found["mean"] - draws.mean((0, 1))) < 0.15 * found.sd).all()
        np.testing.assert_allclose(found.sd, draws.std((0, 1)), rtol=0.1)


@pytest.mark.slow
def test_the_unit_the_origin_and_the_batches_change_nothing(waiting):
    expected, parts = means(fed(waiting)), fed(waiting[:7])
    parts.update({"x": waiting[7:]})
    assert means(parts).tolist() == expected.tolist()
    for unit, origin in ((2.0**-30, 0), (2.0**30, 0), (1, 1e12)):
        found = means(fed(waiting * unit + origin)) - np.repeat([0, origin, 0], 2)
        np.testing.assert_allclose(found / np.repeat([1, unit, unit**2], 2), expected, rtol=1e-5)


@pytest.mark.slow
def test_it_recovers_when_the_rows_come_sorted_and_finds_one_bell_inside_another():
    random = np.random.default_rng(0)
    x = np.sort(random.normal(size=100_000) + 4 * (random.random(100_000) < 0.3))
    np.testing.assert_allclose(means(fed(x)), [0.7, 0.3, 0, 4, 1, 1], atol=0.05)
    x = np.sort(random.normal(size=400_000) + 2.5 * (random.random(400_000) < 0.3))
    np.testing.assert_allclose(means(fed(x)), [0.7, 0.3, 0, 2.5, 1, 1], atol=0.03)
    nested = means(fed(random.normal(size=20_000) * random.choice([1, 6], 20_000)))
    np.testing.assert_allclose(sorted(nested[4:]), [1, 36], rtol=0.1)


@pytest.mark.slow
def test_new_rows_get_memberships_and_too_few_values_get_a_reason(waiting):
    engine = fed([*waiting, 1, 1, 2], k=["geyser"] * 272 + ["few"] * 3)
    assert "different values" in engine.snapshot()["reason"][0].as_py()
    rows = {"k": ["geyser"] * 4 + ["few", "new"], "x": [50, 67, 90, None, 1, 1]}
    found = engine.memberships(rows).to_pydict()
    odds = stats.norm.pdf(np.c_[[50, 67, 90]], [54.61, 80.09], 5.87) * [0.361, 0.639]
    assert found["p[0]"][:3] == pytest.approx(odds[:, 0] / odds.sum(1), abs=0.01)
    assert found["component"] == [0, 1, 1, None, None, None]
    with pytest.raises(sb.UsageError, match='model="mixture"'):
        sb.Engine("normal", value="x").memberships(rows)


def test_the_number_of_components_is_checked():
    for components, message in ((None, "needs `components`"), (1, "2 to 8"), (2.5, "whole")):
        with pytest.raises(sb.UsageError, match=message):
            sb.Engine("mixture", value="x", components=components)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_intervals_cover_where_components_overlap():
    random, k = np.random.default_rng(0), np.arange(800_000) % 400
    x = random.normal(size=len(k)) + 3 * (random.random(len(k)) < 0.3)
    found, truth = fed(x, k=k).snapshot().to_pandas(), np.tile([0.7, 0.3, 0, 3, 1, 1], 400)
    covered = ((found.lower < truth) & (truth < found.upper)).to_numpy().reshape(-1, 6).mean(0)
    assert (abs(covered - 0.95) < 0.035).all()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_it_keeps_the_laws_past_the_size_of_its_summary_and_forgets():
    random = np.random.default_rng(0)
    x = random.normal(random.choice([10, 20, 35], 600))
    assert "decay" in check_model(sb.NormalMixture(3), x)
    assert "decay" in check_model(sb.NormalMixture(2))
    engine = sb.Engine("mixture", components=3, value="x", time="t", half_life=100)
    engine.update({"x": np.append(np.tile(x, 5) + 500, np.tile(x, 6)), "t": np.arange(6600)})
    np.testing.assert_allclose(means(engine)[3:6], [10, 20, 35], atol=0.5)
    assert engine.memberships({"x": [19]})["component"].to_pylist() == [1]


@pytest.mark.parametrize("prior", [None, {"variance": 1}])
def test_a_value_too_far_out_for_a_float_is_the_reason_given_wherever_it_comes(prior):
    near = [1.0, 2, 3, 1, 2, 3, 2.5]
    rows = {"first": [1e17, *near], "last": [*near, 1e17], "sound": [1e6, *near]}
    engine = sb.Engine("mixture", components=2, prior=prior, value="x", by="k")
    engine.update({"k": np.repeat(list(rows), 8), "x": np.concatenate(list(rows.values()))})
    first, last, sound = engine.snapshot()["reason"].to_pylist()[::6]
    assert ("further out" in first, last, sound) == (True, first, None)
    summary = engine.state("first").summary
    assert set((summary.origin + summary.means)[summary.counts > 0]) == {1e17, *near}


@pytest.mark.slow
def test_a_wild_value_takes_no_component_but_a_rare_population_does(waiting):
    strays = [{0: 4294967295}, {271: 1e30}, {5: 9999, 9: -9999}, {3: 1e9, 70: 1e9, 99: 1e4}]
    series = [[each.get(place, x) for place, x in enumerate(waiting)] for each in strays]
    series.append([*waiting[2:], 30_000, 31_000])
    found = means(fed(np.ravel(series), k=np.arange(5).repeat(272))).reshape(5, 6)
    np.testing.assert_allclose(found[:4, 2:4] - np.array([[54.61, 80.09]]), 0, atol=0.3)
    assert found[4, 3] == pytest.approx(30_500, rel=0.01)


@pytest.mark.slow
def test_intervals_allow_for_the_error_of_the_clusters_in_a_long_sorted_stream():
    # Quantiles, so that the values have no sampling error to speak of.
    parts = (stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (2_800_000, 1_200_000))
    found = fed(np.sort(np.r_[next(parts), 5 + 1.5 * next(parts)])).snapshot().to_pandas()
    truth = [0.7, 0.3, 0, 5, 1, 2.25]
    assert ((found.lower < truth) & (truth < found.upper)).all()
    assert (found.upper - found.lower < 0.05).all()
