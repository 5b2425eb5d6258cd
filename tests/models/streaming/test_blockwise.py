import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import streambayes as sb
from tests.reference import generalised, normal_model, posteriordb
from tests.reference.normal_model import DOMAIN, INITIAL, log_prior
from tests.stored.cases import HERE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

VALUES = np.random.default_rng(0).normal(5, 2, 600)
IMPOSSIBLE, TRAP = 5.25, 5.5
METHODS = [sb.StreamingVI, sb.StreamingSGLD, sb.StreamingSMC]
EXHAUSTIVE = pytest.mark.exhaustive
STORED = HERE / "expansions"


def row(p, value):
    """Two values are faulty, so that the failures share each method's compiled programs."""
    is_nan = (value == IMPOSSIBLE) | ((value == TRAP) & (p["mean"] > 1))
    return normal_model.log_likelihood(p, value) + jnp.where(is_nan, jnp.nan, 0.0)


def simulate(key, p):
    return p["mean"] + jnp.sqrt(p["variance"]) * jax.random.normal(key)


def prior_of(method, **options):
    options = {"block": 128, "keep": 128} | options
    return method(row, log_prior, INITIAL, domain=DOMAIN, **options)


def moments(state):
    (marginal,) = state.marginals().values()
    return np.array([marginal.mean(), marginal.sd()])


def assert_matches(found, expected, mean_error=0.15, sd_error=0.1):
    assert (abs(found[0] - expected[0]) < mean_error * expected[1]).all(), (found, expected)
    np.testing.assert_allclose(found[1], expected[1], rtol=sd_error)


@pytest.mark.parametrize("count", [60, 256, 600])
@pytest.mark.parametrize("method", METHODS)
def test_a_conjugate_posterior_is_matched(method, count):
    state = sb.update(prior_of(method), VALUES[:count])
    assert_matches(moments(state), normal_model.moments(VALUES[:count]), mean_error=0.2)


@pytest.mark.parametrize("count", [0, 1, 60, 600])
def test_smc_finds_the_evidence_under_a_prior_with_no_normaliser(count):
    state = sb.update(prior_of(sb.StreamingSMC), VALUES[:count])
    assert state.log_evidence() == pytest.approx(normal_model.exact(VALUES[:count])[1], abs=0.4)


@pytest.mark.parametrize("method", METHODS)
def test_neither_cuts_nor_gaps_nor_questions_change_the_result(method):
    state = prior = prior_of(method)
    for piece in np.split(VALUES[:400], [1, 255, 256, 257, 383]):
        state = sb.update(state, np.append(piece, np.nan))
        state.report()
    np.testing.assert_array_equal(moments(state), moments(sb.update(prior, VALUES[:400])))


@pytest.mark.parametrize("method", METHODS[1:])
def test_another_seed_gives_other_draws(method):
    first, second = (sb.update(prior_of(method, seed=seed), VALUES[:30]) for seed in (0, 1))
    assert not np.isin(first.posterior().points, second.posterior().points).any()


@pytest.mark.parametrize("method", METHODS)
def test_an_event_with_no_likelihood_at_the_start_is_refused(method):
    with pytest.raises(sb.DataError, match=r"At index 1: value is 5\.25, but .* is finite at"):
        sb.update(prior_of(method), [1, IMPOSSIBLE])


@pytest.mark.parametrize("count", [20, 400])
@pytest.mark.parametrize("method", METHODS)
def test_a_nan_on_the_way_gets_an_error_that_says_where(method, count):
    state = sb.update(prior_of(method), np.append(TRAP, VALUES[:count]))
    with pytest.raises(sb.DataError, match=f"after event {count + 1}, near mean = .*: .* NaN"):
        state.posterior()
    marginals, evidence, failure = state.report()
    assert np.isnan([evidence, *marginals["mean", "variance"].mean()]).all()
    assert "NaN" in state.failures[failure]


ORDERS = {
    "sorted": np.sort(VALUES),
    "leap": VALUES + 100 * (np.arange(600) > 400),
    "stuck": np.append(np.full(300, 3.0), VALUES[:300]),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("method", METHODS)
def test_the_order_of_the_rows_does_not_matter(method, order):
    state = sb.update(prior_of(method), ORDERS[order])
    assert_matches(moments(state), normal_model.moments(ORDERS[order]), mean_error=0.2)


def test_smc_finds_the_evidence_of_sorted_rows():
    state = sb.update(prior_of(sb.StreamingSMC), np.sort(VALUES))
    assert state.log_evidence() == pytest.approx(normal_model.exact(VALUES)[1], abs=0.4)


def decayed(state, weight):
    return state.replace(summary=state.decay(weight))


@pytest.mark.parametrize("count", [20, 200])
@pytest.mark.parametrize("method", METHODS)
def test_rows_that_come_twice_and_are_halved_count_once(method, count):
    early, late = VALUES[:count] + 3, VALUES[-count:]
    state = sb.update(decayed(sb.update(prior_of(method), np.tile(early, 2)), 0.5), late)
    assert state.summary.count == 2 * count
    assert_matches(moments(state), normal_model.moments(np.append(early, late)), mean_error=0.2)


@pytest.mark.parametrize("method", METHODS)
def test_a_history_that_has_faded_away_leaves_the_later_rows(method):
    state = sb.update(decayed(sb.update(prior_of(method), VALUES[:300] + 30), 0.0), VALUES[:150])
    assert_matches(moments(state), normal_model.moments(VALUES[:150]), mean_error=0.2)


def test_a_key_recovers_once_a_row_that_broke_its_fits_has_faded():
    state = sb.update(prior_of(sb.StreamingVI), np.append(TRAP, VALUES[:400]))
    state = sb.update(decayed(state, 0.0), VALUES[:200])
    assert_matches(moments(state), normal_model.moments(VALUES[:200]))


def test_a_state_that_was_stored_with_a_gaussian_factor_goes_on():
    prior = prior_of(sb.StreamingVI)
    engine = sb.Engine.load(STORED / "streaming", model=prior)

    def stored(key):
        return prior.replace(summary=jax.tree.map(jnp.asarray, engine.state(key).summary))

    state = stored("steady")
    assert_matches(moments(state), normal_model.moments(VALUES), mean_error=0.2)
    twice = sb.update(state, VALUES)
    assert_matches(moments(twice), normal_model.moments(np.tile(VALUES, 2)), mean_error=0.2)
    assert_matches(moments(decayed(twice, 0.5)), normal_model.moments(VALUES), mean_error=0.2)
    with pytest.raises(sb.DataError, match="folded with too much error"):
        stored("sorted").marginals()
    with pytest.raises(sb.DataError, match=r"after event 256, .* NaN"):
        sb.update(stored("failed"), VALUES).marginals()


def yes_or_no(odds, value):
    return value * odds - jnp.logaddexp(0, odds)


def uniform_chance(odds):
    return odds - 2 * jnp.logaddexp(0, odds)


@EXHAUSTIVE
@pytest.mark.parametrize("method", METHODS)
def test_rare_events_are_counted_wherever_they_come(method):
    prior, random = method(yes_or_no, uniform_chance, 0.0), np.random.default_rng(0)
    late = np.zeros(5000)
    late[-500::50] = 1
    for values in (0 * late, late, late[::-1], 1.0 * (random.random(5000) < 0.002)):
        a, b = 1 + values.sum(), 5001 - values.sum()
        sd = np.sqrt(special.polygamma(1, [a, b]).sum())
        exact = special.digamma(a) - special.digamma(b), sd
        assert_matches(moments(sb.update(prior, values)), exact, mean_error=0.2, sd_error=0.25)


def test_the_predictive_is_students():
    state = sb.update(prior_of(sb.StreamingSMC), VALUES[:5])
    evidence = [normal_model.exact(VALUES[:count])[1] for count in (5, 6)]
    assert state.predictive().log_prob(VALUES[5]) == pytest.approx(np.diff(evidence)[0], abs=0.05)
    with pytest.raises(sb.UsageError, match="give the model simulate="):
        state.predictive().mean()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (sb.StreamingVI, {"full_rank": False, "block": 224, "keep": 32}),  # Too few for a coreset.
        *(pytest.param(method, {}, marks=EXHAUSTIVE) for method in METHODS),
    ],
)
def test_an_engine_keys_saves_and_resumes(method, options, tmp_path):
    prior = prior_of(method, simulate=simulate, **options)
    values = np.column_stack([VALUES, 3 * VALUES[::-1], np.append(TRAP, VALUES[1:])]).ravel()
    keys = np.tile(["a", "b", "c"], len(VALUES))
    whole, first = (sb.Engine(prior, value="v", by="k", seed=3) for _ in range(2))
    whole.update({"k": keys, "v": values})
    first.update({"k": keys[:1000], "v": values[:1000]})
    first.save(tmp_path)
    with pytest.raises(sb.UsageError, match="your own code"):
        sb.Engine.load(tmp_path)
    with pytest.raises(sb.UsageError, match="for the prior"):
        sb.Engine.load(tmp_path, model=prior.replace(max_fold_error=9.0))
    resumed = sb.Engine.load(tmp_path, model=prior)
    with pytest.raises(sb.BadRowError, match="log likelihood is finite"):
        resumed.update({"k": ["a"], "v": [IMPOSSIBLE]})
    resumed.update({"k": keys[1000:], "v": values[1000:]})

    snapshot = resumed.snapshot().to_pydict()
    assert snapshot == whole.snapshot().to_pydict()
    found = np.array([snapshot["mean"], snapshot["sd"]], float)
    assert_matches(found[:, :2], normal_model.moments(VALUES), mean_error=0.2)
    assert_matches(found[:, 2:4], normal_model.moments(3 * VALUES), mean_error=0.2)
    assert snapshot["lower"][4:] == [None, None]
    assert snapshot["failed_at"] == [None] * 4 + [256 if options else None] * 2
    assert "NaN or infinite" in snapshot["reason"][4]
    if not options:
        a, c = resumed.predict({"k": ["a", "c"]}).to_pylist()
        expected = stats.norm(VALUES.mean(), VALUES.std()).interval(0.95)
        assert (a["lower"], a["upper"]) == pytest.approx(expected, abs=0.5)
        assert c["mean"] is None


@EXHAUSTIVE
@pytest.mark.parametrize("method", METHODS)
def test_a_gaussian_factor_forgets_and_is_withheld_once_the_fit_has_left_it(method):
    prior, values = prior_of(method, block=224, keep=32), np.tile(VALUES, 2)
    state = sb.update(decayed(sb.update(prior, values), 0.5), VALUES)
    assert_matches(moments(state), normal_model.moments(values), mean_error=0.3)
    with pytest.raises(sb.DataError, match="folded with too much error; raise keep"):
        sb.update(prior, np.sort(VALUES)).marginals()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sb.StreamingSMC(row, lambda p: 0.0, INITIAL), "never falls away along mean"),
        (lambda: sb.StreamingVI(row, lambda p: jnp.log(p["mean"]), INITIAL), "-inf at mean = 0"),
        (lambda: sb.StreamingVI(lambda p, y: p, jnp.sum, [0, 0]), r"returns shape \(2,\)"),
        (lambda: sb.StreamingVI(lambda p, y: np.exp(p), jnp.sum, 0), "row_log_lik.* not numpy"),
        (lambda: sb.StreamingVI(row, None, INITIAL), "log_prior is None"),
        (lambda: sb.StreamingVI(row, log_prior, INITIAL, block=0), "block is 0"),
        (lambda: sb.StreamingVI(row, log_prior, np.zeros(1001)), "1,000 at most"),
        (lambda: sb.StreamingSMC(row, log_prior, INITIAL, particles=5), "particles is 5"),
        (lambda: sb.StreamingSGLD(row, log_prior, INITIAL, step_size=0), "step_size is 0"),
    ],
)
def test_a_wrong_model_is_refused(make, message):
    with pytest.raises(sb.StreambayesError, match=message):
        sb.update(make(), [1.0])


@EXHAUSTIVE
@pytest.mark.parametrize("method", METHODS)
def test_dogs_is_matched_in_file_order_and_shuffled(method, reference_data):
    y, x = generalised.dogs(reference_data)
    prior = method(posteriordb.dogs_row, posteriordb.dogs_prior, np.zeros(3), features=["a", "b"])
    for rows in (np.arange(len(y)), np.random.default_rng(0).permutation(len(y))):
        found = moments(sb.update(prior, y[rows], features=x[rows]))
        assert_matches(found, (posteriordb.DOGS_MEANS, posteriordb.DOGS_SDS), 0.25, 0.25)


@EXHAUSTIVE
@pytest.mark.parametrize("full_rank", [True, False])
def test_each_block_as_the_next_prior_is_exact_for_a_linear_model(full_rank):
    def line(beta, y, x):
        return -((y - beta[0] - x @ beta[1:]) ** 2) / 2

    x = np.sort(np.random.default_rng(1).normal(100, 1, (600, 2)), axis=0) * np.array([1e-9, 1e9])
    y, design = VALUES + 1e9 * x[:, 0], generalised.with_ones(x)
    options = {"features": ["u", "v"], "keep": 0, "block": 50, "full_rank": full_rank}
    prior = sb.StreamingVI(line, lambda beta: 0.0, np.zeros(3), **options)
    posterior = sb.update(prior, y, features=x).posterior()
    norms = np.linalg.norm(design, axis=0)
    inverse = np.linalg.pinv(design / norms) / norms[:, None]
    sds = np.linalg.norm(inverse, axis=1)
    np.testing.assert_allclose(np.asarray(posterior.mean()) / sds, inverse @ y / sds, atol=1e-3)
    np.testing.assert_allclose(posterior.sd(), sds if full_rank else 1 / norms, rtol=1e-3)
    with pytest.raises(sb.DataError, match="has no mode"):
        sb.update(prior, y[:1], features=x[:1]).posterior()


@EXHAUSTIVE
def test_the_laws_hold_and_vmap_gives_each_key_its_own_fit():
    prior = sb.StreamingSMC(row, log_prior, INITIAL, domain=DOMAIN, block=6, keep=6)
    laws = sb.testing.check_model(prior.replace(max_fold_error=np.inf), VALUES[:16])
    assert laws == ("count", "empty", "split", "decay", "evidence")
    rows = VALUES[:28].reshape(2, 14)
    both = jax.vmap(lambda values: sb.update(prior, values).log_evidence())(rows)
    np.testing.assert_allclose(both, [sb.update(prior, each).log_evidence() for each in rows])
