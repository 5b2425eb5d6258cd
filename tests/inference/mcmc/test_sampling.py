import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import streambayes as sb
from streambayes.inference.compilation import can_fuse
from tests.reference import normal_model, posteriordb

with warnings.catch_warnings(action="ignore"):
    import arviz

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]

VALUES = np.random.default_rng(0).normal(5, 2, 30)
METHODS = ["metropolis", "hmc", "nuts"]
FAULTS = ["none", "nan", "inf", "flat", "plateau", "cliff", "two modes", "slope"]


def log_density(p, values, unit, fault):
    """The faults are chosen by an argument, so that all share one compiled sampler."""
    mean = p["mean"] / unit
    sound = {"mean": mean, "variance": p["variance"] / unit**2}
    others = {"flat": 0.0, "plateau": jnp.minimum(mean, 5), "two modes": jnp.abs(mean)}
    for name, other in others.items():
        sound["mean"] = jnp.where(fault == FAULTS.index(name), other, sound["mean"])
    sound["mean"] += 0 * jnp.sqrt(jnp.where(fault == FAULTS.index("slope"), mean**2, 1.0))
    total = normal_model.log_prior(sound) + normal_model.log_likelihood(sound, values).sum()
    for name, value in {"nan": jnp.nan, "inf": jnp.inf, "cliff": -jnp.inf}.items():
        total += jnp.where((fault == FAULTS.index(name)) & (mean > 5), value, 0.0)
    return total


def sample(method="nuts", fault="none", unit=1.0, initial=normal_model.INITIAL, **options):
    args = VALUES, unit, FAULTS.index(fault)
    domain = normal_model.DOMAIN
    return sb.sample(log_density, initial, method=method, args=args, domain=domain, **options)


@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
@pytest.mark.parametrize("method", METHODS)
def test_a_conjugate_posterior_is_matched_in_any_unit(method, unit):
    draws = sample(method, unit=unit, initial={"mean": 0.0, "variance": unit**2})
    units, (means, sds) = np.array([unit, unit**2]), normal_model.moments(VALUES)
    assert draws.values.shape == (4, 1000, 2)
    assert draws.converged, draws.problems
    assert (abs(draws.mean() - means * units) < 4 * draws.mcse).all()
    np.testing.assert_allclose(draws.sd(), sds * units, rtol=0.1)
    pairs = zip(normal_model.exact(VALUES)[0], (draws.interval(0.9) / units).T, strict=True)
    tails = [marginal.cdf(ends) for marginal, ends in pairs]
    np.testing.assert_allclose(tails, [[0.05, 0.95]] * 2, atol=0.025)


def test_a_seed_fixes_the_draws_of_each_chain():
    four = sample().values
    np.testing.assert_array_equal(sample(chains=2).values, four[:2])
    assert not np.isin(sample(seed=1).values, four).any()
    assert not np.isin(four[0], four[1:]).any()


def test_arviz_gets_the_same_draws_and_diagnostics():
    draws = sample()
    data = draws.to_arviz()
    np.testing.assert_array_equal(data.posterior["variance"], draws["variance"])
    assert int(data.sample_stats["diverging"].sum()) == draws.divergences
    for ours, theirs in [
        (draws.rhat, arviz.rhat),
        (draws.ess, arviz.ess),
        (draws.mcse, arviz.mcse),
    ]:
        np.testing.assert_allclose(ours, [theirs(data)[name].item() for name in draws.names])
    np.testing.assert_allclose(
        np.array(draws.hpd(0.9))[:, 1], arviz.hdi(draws["variance"].ravel(), 0.9), rtol=0.02
    )


def test_a_function_of_the_draws_has_its_own_diagnostics():
    draws = sample()
    mapped = draws.map(lambda p: {"sd": jnp.sqrt(p["variance"])})
    np.testing.assert_allclose(mapped["sd"] ** 2, draws.tree["variance"])
    assert mapped.ess[0] == pytest.approx(draws.ess[1])
    with pytest.raises(sb.DataError, match=r"chain 0, at draw \d+, the result .* x = nan"):
        draws.map(lambda p: jnp.sqrt(p["mean"] - 5))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("fault", "start", "message"),
    [
        ("nan", 6, "At the start, the log density is NaN at mean = 6, variance = 1"),
        ("inf", 6, "At the start, the log density is inf at mean = 6"),
        ("cliff", 6, "At the start, the log density is -inf at mean = 6"),
        ("nan", 0, r"In chain 0, at draw \d+, the log density is NaN at mean = [5-9]\."),
        ("inf", 0, r"In chain 0, at step \d+ of warm-up, the log density is inf at mean"),
        ("flat", 0, "At the start, .* never falls away along mean"),
    ],
)
def test_a_faulty_density_gets_an_error_that_says_where(method, fault, start, message):
    with pytest.raises(sb.DataError, match=message):
        sample(method, fault, initial={"mean": start, "variance": 1})


def test_a_density_that_levels_off_gets_an_error():
    with pytest.raises(sb.DataError, match=r"drifted to mean = .* never falls away along mean"):
        sample("metropolis", "plateau")


def test_only_metropolis_can_start_where_there_is_no_gradient():
    with pytest.raises(sb.DataError, match=r"At the start, the gradient .* at mean = 0"):
        sample("nuts", "slope")
    assert sample("metropolis", "slope").converged


def test_divergences_are_counted_and_spoil_convergence():
    draws = sample("nuts", "cliff")
    assert draws.divergences > 100
    assert draws["mean"].max() <= 5
    assert "NOT CONVERGED" in str(draws)
    assert "met a divergence" in draws.problems[-1]


def test_chains_in_different_modes_have_not_converged():
    def initial(key):
        return {"mean": 5.0 * jax.random.rademacher(key, ()), "variance": 4.0}

    draws = sample("nuts", "two modes", initial=initial, chains=8)
    assert "The chains disagree on mean" in draws.problems[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nut"}, "Did you mean 'nuts'"),
        ({"chains": 0}, "chains is 0"),
        ({"draws": 1e3}, "draws is 1000.0, but must be a whole number"),
        ({"thin": 0}, "thin is 0"),
        ({"target_acceptance": 80}, "between 0 and 1"),
        ({"draws": 10**10}, "the limit is"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(sb.StreambayesError, match=message):
        sample(**options)


def test_a_density_must_return_one_number():
    with pytest.raises(sb.UsageError, match=r"returns shape \(2,\)"):
        sb.sample(lambda x: -(x**2), [0, 0])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "method"),
    [*((name, "nuts") for name in posteriordb.MODELS), ("kidiq", "metropolis"), ("kidiq", "hmc")],
)
def test_posteriordb_is_matched(name, method, reference_data):
    model = posteriordb.posterior(name, reference_data)
    draws = sb.sample(
        model.log_density, model.initial, method=method, args=model.args, domain=model.domain
    )
    mean_miss, sd_miss = posteriordb.misses(name, reference_data, draws.map(model.reported))
    assert mean_miss < 1
    assert sd_miss < 0.1


@pytest.mark.exhaustive
def test_many_shares_match_their_dirichlet():
    counts = np.arange(1.0, 31)
    draws = sb.sample(lambda p: (counts - 1) @ jnp.log(p), np.full(30, 1 / 30), domain="simplex")
    means = counts / counts.sum()
    assert (abs(draws.mean() - means) < 4 * draws.mcse).all()
    np.testing.assert_allclose(draws.sd() ** 2, means * (1 - means) / (counts.sum() + 1), rtol=0.25)


def test_only_short_and_plain_densities_are_fused():
    def fuses(density):
        return can_fuse(jax.value_and_grad(density), np.ones(2))

    assert fuses(lambda x: posteriordb.dogs(jnp.append(x, 1), np.ones(9), np.ones((9, 2))))
    assert not fuses(lambda x: jnp.exp(x[0] * np.ones(5000)).sum())
    assert not fuses(lambda x: x[np.array([0, 1, 1])].sum())
    assert not fuses(lambda x: jnp.linalg.cholesky(jnp.diag(x)).sum())


@pytest.mark.exhaustive
def test_a_density_that_cannot_be_fused_is_sampled_in_silence(capfd):
    groups, values = np.arange(6000) % 3, np.random.default_rng(0).normal(size=6000)
    draws = sb.sample(lambda means: -((values - means[groups]) ** 2).sum() / 2, np.zeros(3))
    assert (abs(draws.mean() - values.reshape(-1, 3).mean(0)) < 4 * draws.mcse).all()
    assert capfd.readouterr().err == ""
