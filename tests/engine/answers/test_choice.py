import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from streambayes.engine.answers.choice import ChoiceOptions, pick_best, read_offer
from streambayes.models.catalogue import CATALOGUE
from tests.stored import cases

pytestmark = pytest.mark.usefixtures("quick_compiling")

ARMS = {"arm": ["a", "b", "c"]}


def shares(engine, offered, count=400, **options):
    batch = read_offer(offered, ChoiceOptions())
    chosen = [engine.choose(batch, seed=seed, **options).position for seed in range(count)]
    return np.bincount(chosen, minlength=len(batch)) / count


def chances_of_being_best(posteriors):
    def chance(own):
        points = own.ppf((np.arange(2000) + 0.5) / 2000)
        return np.prod([each.cdf(points) for each in posteriors if each is not own], 0).mean()

    return np.array(list(map(chance, posteriors)))


def assert_agree(found, expected, count=400):
    assert stats.chisquare(found * count, expected / expected.sum() * count).pvalue > 1e-3


def clicks(**arguments):
    return sb.Engine("bernoulli", **{"value": "x", "by": "arm"} | arguments)


def test_each_arm_is_chosen_as_often_as_it_is_likely_to_be_best():
    engine = clicks()
    engine.update({"arm": ["a"] * 10 + ["b"] * 20, "x": [1] * 6 + [0] * 4 + [1] * 10 + [0] * 10})
    before = engine.freeze().stored()
    highest = chances_of_being_best([stats.beta(7, 5), stats.beta(11, 11), stats.beta(1, 1)])
    lowest = chances_of_being_best([stats.beta(5, 7), stats.beta(11, 11), stats.beta(1, 1)])
    assert_agree(shares(engine, ARMS), highest)
    assert_agree(shares(engine, ARMS, lower_is_better=True), lowest)
    for seed in range(5):
        choice = engine.choose(ARMS, seed=seed, probability=True)
        assert choice.position == engine.choose(ARMS, seed=seed).position
        assert choice.probability == pytest.approx(highest[choice.position], abs=0.06)
        assert (choice.key, choice.n) == (
            {"arm": "abc"[choice.position]},
            [10, 20, 0][choice.position],
        )
    after = engine.freeze().stored()
    assert (after.manifest, after.tables) == (before.manifest, before.tables)


@pytest.mark.slow
def test_a_regression_draws_the_expected_value_at_the_features():
    random = np.random.default_rng(1)
    f, y = random.normal(size=(2, 3, 8))
    # The feature `same` never varies, so no arm's coefficients are all determined.
    engine = sb.Engine("regression", value="y", by="arm", features="f, same")
    engine.update(
        {"arm": np.repeat(ARMS["arm"], 8), "f": f.ravel(), "same": [1] * 24, "y": y.ravel()}
    )
    posteriors = []
    for x, values in zip(f, y, strict=True):
        line = stats.linregress(x, values)
        noise = np.sum((values - line.intercept - line.slope * x) ** 2) / 6
        error = np.sqrt(noise * (1 / 8 + (2 - x.mean()) ** 2 / (8 * x.var())))
        posteriors.append(stats.t(6, line.intercept + 2 * line.slope, error))
    assert_agree(shares(engine, ARMS | {"f": 2, "same": 1}), chances_of_being_best(posteriors))
    # Only the arm a has met this value of `same`, and the others must still be tried at it.
    engine.update({"arm": ["a"], "f": [0], "same": [5], "y": [0]})
    assert_agree(shares(engine, ARMS | {"f": 0, "same": 5}), np.array([2, 3, 3]))
    with pytest.raises(sb.DataError, match="Row 2 of those offered lacks"):
        engine.choose(ARMS | {"f": [1, None, 1], "same": 1})


def test_forgetting_draws_from_the_posterior_as_of_the_clock():
    engine = clicks(time="t", half_life=10)
    engine.update(
        {"arm": ["a"] * 32 + ["b"] * 4, "x": [0] * 32 + [1, 1, 0, 0], "t": [0] * 32 + [40] * 4}
    )
    expected = chances_of_being_best([stats.beta(1, 3), stats.beta(3, 3), stats.beta(1, 1)])
    assert_agree(shares(engine, ARMS), expected)
    assert_agree(shares(engine, ARMS | {"t": 10**4}), np.ones(3))


@pytest.mark.parametrize(
    ("slide", "pool"),
    [
        (None, False),
        (2, False),
        pytest.param(2, True, marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_with_windows_an_answer_is_of_the_earliest_window_that_holds_the_clock(slide, pool):
    random = np.random.default_rng(0)
    events = {"arm": random.choice(list("abde"), 300), "x": random.integers(0, 2, 300)}
    events["t"] = np.sort(random.uniform(0, 25, 300))
    events["arm"][:5] = "c"
    windowed, alone = clicks(time="t", window=10, slide=slide, pool=pool), clicks(pool=pool)
    assert windowed.choose(ARMS).n == 0
    windowed.update(events)
    alone.update(
        {name: cells[events["t"] >= (16 if slide else 20)] for name, cells in events.items()}
    )
    offered = {"arm": [*"cabz"]}
    found, expected = (each.predict(offered).to_pydict() for each in (windowed, alone))
    assert (found["n"], found["mean"]) == (expected["n"], pytest.approx(expected["mean"]))
    assert shares(windowed, offered, 20) == pytest.approx(shares(alone, offered, 20))


def play(engine, reward, rounds, seed=0, **options):
    random, chosen = np.random.default_rng(seed), []
    for step in range(rounds):
        chosen.append(arm := engine.choose(ARMS, seed=seed * rounds + step, **options).key["arm"])
        engine.update({"arm": [arm], "x": [reward(arm, random)]})
    return chosen


def test_under_an_improper_prior_the_best_arm_is_found_in_any_unit():
    def choices(unit):
        def latency(arm, random):
            return unit * random.normal({"a": 12, "b": 10, "c": 11.5}[arm])

        return play(sb.Engine("normal", value="x", by="arm"), latency, 200, lower_is_better=True)

    chosen = choices(1)
    assert chosen == choices(2.0**40) == choices(2.0**-40)
    assert min(map(chosen.count, "abc")) >= 4
    assert chosen[100:].count("b") > 80


def test_a_new_arm_gets_half_the_choices_and_one_that_never_varies_ever_fewer():
    engine, offered = sb.Engine("normal", value="x", by="arm"), {"arm": ["a", "b"]}
    engine.update({"arm": ["a"] * 900, "x": np.tile([1e6, 2e6], 450)})
    assert_agree(shares(engine, offered), np.array([0.5, 0.5]))
    engine.update({"arm": ["b"] * 100, "x": np.zeros(100)})
    assert_agree(shares(engine, offered), np.array([11, 1]) / 12)
    assert shares(engine, offered, 50, lower_is_better=True)[1] == 1


def test_ties_and_arms_without_an_estimate_are_chosen_evenly():
    random, counts = np.random.default_rng(0), np.array([5.0, 5, 5])
    for draw, is_vague in [(1.0, False), (np.nan, True)]:
        chosen = pick_best(np.full((400, 3), draw), np.full(3, is_vague), counts, random)
        assert_agree(np.bincount(chosen) / 400, np.ones(3))


def test_a_model_of_several_parameters_is_told_which():
    engine = sb.Engine("categorical", value="x", by="arm")
    engine.update({"arm": ["a", "b"] * 40, "x": ["up", "down"] * 40})
    offered = pa.table({"arm": ["a", "b"]})
    assert [engine.choose(offered, parameter=p).position for p in ("up", "Down")] == [0, 1]
    with pytest.raises(sb.UsageError, match=r"which `parameter` of categorical.*down, up"):
        engine.choose(offered)


def test_text_finds_integer_keys_by_their_plain_digits():
    engine = clicks()
    engine.update({"arm": [0, 7, -(2**63)], "x": [1, 1, 1]})
    texts = ["0", "7", str(-(2**63)), "07", "-0", "7.0", " 7", "7\n", str(2**63), "", None, "x"]
    assert engine.predict({"arm": texts})["n"].to_pylist() == [1] * 3 + [0] * 9


def test_a_choice_needs_keys():
    with pytest.raises(sb.UsageError, match="Give it `by`"):
        clicks(by=None).choose(ARMS)


WITHOUT_A_MAIN_PARAMETER = {"beta", "categorical", "dirichlet", "gamma", "hurdle-lognormal"}
WITHOUT_A_MAIN_PARAMETER |= {
    "mixture",
    "multinomial",
    "multivariate-normal",
    "quantiles",
    "von-mises",
}


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [*CATALOGUE, *cases.VARIANTS, *cases.STREAMING])
def test_every_stored_model_can_choose(case):
    engine = sb.Engine.load(cases.copies_of(case)[-1], **cases.own_model(case))
    offered, options = {"k": ["a", "b", "new"], "z": 0.5}, {}
    if case.partition(".")[0] in WITHOUT_A_MAIN_PARAMETER and case not in (
        "gamma.known-shape",
        "quantiles.cluster",
    ):
        with pytest.raises(sb.UsageError, match="Say which `parameter`"):
            engine.choose(offered)
        options = {"parameter": engine.snapshot()["parameter"][0].as_py()}
    assert len({engine.choose(offered, seed=n, **options).position for n in range(40)}) > 1
