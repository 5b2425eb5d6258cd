import numpy as np
import pytest
from scipy import stats

import streambayes as sb


def test_a_regression_predicts_the_textbook_interval():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 12))
    engine = sb.Engine("regression", value="y", features="x", by="k")
    engine.update({"k": ["a"] * 12 + ["b"], "x": [*x, 0], "y": [*y, 9]})
    before = engine.snapshot()
    known, blank, new = engine.predict({"k": ["a", "a", "c"], "x": [2.0, None, 1.0]}).to_pylist()

    line = stats.linregress(x, y)
    noise = np.sum((y - line.intercept - line.slope * x) ** 2) / 10
    scale = np.sqrt(noise * (1 + 1 / 12 + (2 - x.mean()) ** 2 / (12 * x.var())))
    expected = stats.t(10, line.intercept + 2 * line.slope, scale)
    found = [known[name] for name in ("mean", "sd", "lower", "upper")]
    assert found == pytest.approx([expected.mean(), expected.std(), *expected.interval(0.95)])
    assert (blank["n"], blank["mean"], new["n"], new["mean"]) == (12, None, 0, None)
    assert engine.snapshot().equals(before)


def test_counts_are_predicted_for_each_rows_exposure_and_a_new_key_from_the_prior():
    engine = sb.Engine("poisson", value="x", exposure="t", by="k", prior={"shape": 2, "rate": 1})
    engine.update({"k": [1], "x": [8], "t": [3]})
    found = engine.predict({"k": [1, 2], "t": [10, 5]}, level=0.8, above=20).to_pydict()
    expected = stats.nbinom([10, 2], [4 / 14, 1 / 6])
    assert found["mean"] == pytest.approx(expected.mean())
    assert found["p_above"] == pytest.approx(expected.sf(20))
    np.testing.assert_array_equal([found["lower"], found["upper"]], expected.interval(0.8))
    with pytest.raises(sb.BadRowError, match="t is -1"):
        engine.predict({"k": [1], "t": [-1]})


def test_each_label_gets_its_chance():
    engine = sb.Engine("categorical", value="x", by="k")
    engine.update({"k": [1, 1, 1], "x": ["b", "a", "b"]})
    found = engine.predict({"k": [1]}).to_pydict()
    assert (found["entry"], found["mean"]) == (["a", "b"], pytest.approx([0.4, 0.6]))
    with pytest.raises(sb.UsageError, match="predicts labels"):
        engine.predict({"k": [1]}, above=0)


def test_before_any_category_has_come_there_is_nothing_to_predict():
    found = sb.Engine("categorical", value="x", by="k").predict({"k": ["a"]})
    assert (len(found), found.column_names[:3]) == (0, ["k", "entry", "n"])


@pytest.mark.filterwarnings("error")
def test_an_engine_with_expiry_predicts_from_the_prior_before_its_clock_is_set():
    engine = sb.Engine("bernoulli", value="x", by="k", time="t", expire=5)
    assert engine.predict({"k": ["a"]})["mean"].to_pylist() == [0.5]


def test_the_default_model_that_forgets_predicts_a_row_without_a_time_at_the_clock():
    engine = sb.Engine(value="x", time="t", half_life=1)
    engine.update({"x": [7, 0, 7], "t": [0, 1, 2]})
    untimed = engine.predict({"other": [0]})
    assert untimed["mean"].to_pylist() == pytest.approx([(7 / 4 + 7) / (1 / 4 + 1 / 2 + 1)])
    assert untimed.equals(engine.predict({"t": [2]}))


def test_a_kept_prediction_is_not_given_once_the_clock_has_moved():
    engine = sb.Engine("bernoulli", value="x", by="k", time="t", half_life=1)
    engine.update({"k": ["a", "a"], "x": [1, 1], "t": [0, 0]})
    means = [engine.predict({"k": ["a"]})["mean"][0].as_py() for _ in range(2)]
    engine.update({"k": ["b"], "x": [1], "t": [1]})
    means.append(engine.predict({"k": ["a"]})["mean"][0].as_py())
    assert means == pytest.approx([3 / 4, 3 / 4, 2 / 3])


@pytest.mark.parametrize("options", [{}, {"half_life": 20}, {"window": 30, "slide": 10}])
def test_a_rate_is_predicted_as_of_the_present_clock(options):
    engine = sb.Engine("arrivals", time="t", by="k", **options)
    engine.update({"k": ["early"] * 40, "t": np.linspace(0.1, 40.3, 40)})
    engine.predict({"k": ["early"]})
    engine.update({"k": ["late"] * 200, "t": np.linspace(40.4, 55.7, 200)})
    early = next(row for row in engine.snapshot().to_pylist() if row.get("window_start", 30) == 30)
    assert engine.predict({"k": ["early"]})["mean"][0].as_py() == pytest.approx(
        early["mean"], rel=0.1
    )
    if not options:
        assert early["mean"] == pytest.approx(40 / 55.6)


def test_each_entry_of_a_vector_gets_its_probability_above_a_bound():
    engine = sb.Engine("multivariate_normal", value=["x", "y"])
    engine.update(dict(zip("xy", np.random.default_rng(0).normal(size=(2, 30)), strict=True)))
    upper = engine.predict({"row": [0]}, level=0.8)["upper"][1].as_py()
    found = engine.predict({"row": [0]}, above=upper)
    assert (len(found), found["p_above"][1].as_py()) == (2, pytest.approx(0.1))
