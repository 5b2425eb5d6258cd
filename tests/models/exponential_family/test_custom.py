from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import streambayes as sb
from streambayes.models.exponential_family.custom import infer_domains
from tests.reference.families import BERNOULLI, NORMAL, POISSON

pytestmark = pytest.mark.usefixtures("quick_compiling")

RANDOM = np.random.default_rng(0)
PAIRS = {
    "bernoulli": (BERNOULLI, sb.BetaBernoulli(a=0.5, b=0.5), RANDOM.random(200) < 0.3),
    "poisson": (POISSON, sb.GammaPoisson(shape=0.5, rate=1), RANDOM.poisson(4, 200)),
    "normal": (
        NORMAL,
        sb.NormalInverseGamma(mean=90, kappa=1, variance=4, df=4),
        RANDOM.normal(100, 3, 200),
    ),
}


def stages(prior, values):
    """The summaries after 0, 1, 3 and all of the values, side by side."""
    padded = [np.where(np.arange(len(values)) < n, values, np.nan) for n in (0, 1, 3, len(values))]
    return jax.tree.map(lambda *x: np.stack(x), *(sb.update(prior, p).summary for p in padded))


def at_each(summaries, prior, ask):
    return jax.jit(jax.vmap(lambda summary: ask(prior.replace(summary=summary))))(summaries)


def restated(family, built_in, **changes):
    return replace(family, **changes).prior(np.asarray(built_in.alpha), float(built_in.nu))


@pytest.mark.parametrize("name", PAIRS)
def test_a_restated_model_has_the_built_in_evidence_with_its_normaliser_and_without(name):
    family, built_in, values = PAIRS[name]
    exact = at_each(stages(built_in, values), built_in, type(built_in).log_evidence)
    known, unknown = restated(family, built_in), restated(family, built_in, log_normaliser=None)
    summaries = stages(known, values)
    found = at_each(summaries, known, lambda state: state.log_evidence())
    np.testing.assert_allclose(found, exact, atol=1e-10, rtol=0)
    # The first stage is the prior, so one compilation finds both normalisers.
    log_f = np.asarray(at_each(summaries, unknown, lambda state: state.log_normaliser()))
    np.testing.assert_allclose(log_f - log_f[0] + summaries.high[:, -1], exact, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "means"), [(BERNOULLI, [0.3]), (POISSON, [4.0]), (NORMAL, [1.0, 5.0])]
)
def test_without_refinement_the_error_in_the_normaliser_falls_as_one_over_n(family, means):
    plain = replace(family, log_normaliser=None, refine=False)

    def error(n):
        alpha = n * np.array(means)
        return plain.prior(alpha, n).log_normaliser() - family.prior(alpha, n).log_normaliser()

    errors = np.asarray(jax.jit(jax.vmap(error))(np.array([1e2, 1e3, 1e4])))
    np.testing.assert_allclose(errors[:-1] / errors[1:], 10, rtol=0.03)


def test_an_engine_reports_the_usual_parameter_and_nulls_where_there_is_no_mode():
    rates = replace(POISSON, parameters={"rate": "positive"}, natural=jnp.log)
    engine = sb.Engine(rates.prior(0, 0), value="x", by="key")
    engine.update({"key": ["a", "a", "b", "b"], "x": [1, 2, 0, 0]})
    found, none = engine.snapshot().to_pylist()
    exact = sb.update(sb.GammaPoisson(shape=0), [1, 2]).posterior()
    assert (found["parameter"], found["log_evidence"]) == ("rate", None)
    np.testing.assert_allclose(
        [found[column] for column in ("mean", "sd", "lower", "upper")],
        [1.5, np.sqrt(3) / 2, *exact.interval()],
        rtol=1e-6,
    )
    assert [none[column] for column in ("n", "mean", "sd", "lower", "upper")] == [2] + [None] * 4


def test_the_predictive_of_counts_is_the_negative_binomial():
    exact = sb.update(sb.GammaPoisson(shape=2, rate=0), [30, 50]).predictive()
    found = sb.update(POISSON.prior(2, 0), [30, 50]).predictive()
    counts = np.array([0, 27, 200, -1, 0.5])
    np.testing.assert_allclose(found.log_prob(counts), exact.log_prob(counts), rtol=1e-10)
    assert found.interval() == exact.interval()
    assert found.sf(35) == pytest.approx(exact.sf(35), rel=1e-6)


def test_sums_keep_their_digits_past_ten_billion_events():
    one = sb.update(NORMAL.prior([0, 0], 0), [1 / 3])
    many = one.replace(summary=jax.tree.map(lambda leaf: leaf * 2.0**34, one.summary))
    after = sb.update(many, np.full(200, 1 / 3))
    added = (after.summary.high - many.summary.high) + after.summary.low
    np.testing.assert_allclose(added[:2], [200 / 3, 200 / 9], rtol=1e-13)


def test_counts_on_both_sides_of_the_table_get_their_own_base():
    counts = np.array([0, 5, 1023, 1024, 10**9])
    summary = sb.update(POISSON.prior(1, 0), counts).summary
    assert summary.high[-1] == pytest.approx(-special.gammaln(counts + 1).sum(), abs=1e-4, rel=0)


def test_ends_of_the_domain_are_found_and_a_removable_hole_is_not_one():
    def log_partition(w):
        hole = jnp.log(jnp.expm1(w[2]) / w[2])
        return jax.lax.lgamma(w[0] + 1) - (w[0] + 1) * jnp.log(-w[1]) + hole

    ends = [domain.ends for domain in infer_domains(log_partition, (3,))]
    assert ends == [(-1, np.inf), (-np.inf, 0), (-np.inf, np.inf)]


@pytest.mark.parametrize(
    ("changes", "alpha", "nu", "message"),
    [
        ({}, [1, 2, 3], 1, r"alpha has shape \(3,\), but statistic returns 2"),
        ({}, [0, np.nan], 1, "alpha is nan"),
        ({}, [0, 1], -1, "nu is -1"),
        ({"statistic": 3}, [0, 1], 1, "statistic is 3, but must be a function"),
        ({"statistic": np.log}, 0, 1, "statistic cannot take .* written in jax.numpy"),
        ({"log_partition": jnp.exp}, [0, 1], 1, r"log_partition returns shape \(2,\)"),
        ({"log_base": lambda x: jnp.ones(2)}, [0, 1], 1, r"log_base returns shape \(2,\)"),
        ({"domain": ["real"] * 3}, [0, 1], 1, "domain lists 3 ranges"),
        ({"parameters": {"mean": "real"}}, [0, 1], 1, "Give both or neither"),
        ({"parameters": {"m": "real"}, "natural": jnp.exp}, [0, 1], 1, "parameters has 1 names"),
        ({"parameters": {"m": "reel"}, "natural": jnp.exp}, [0, 1], 1, r"parameters\['m'\] is"),
    ],
)
def test_a_wrong_argument_is_named(changes, alpha, nu, message):
    with pytest.raises(sb.UsageError, match=message):
        replace(NORMAL, **changes).prior(alpha, nu)


def test_a_prior_of_more_successes_than_events_is_refused_before_any_event():
    with pytest.raises(sb.UsageError, match=r"alpha is \[5.0\] and nu is 2, but alpha / nu must"):
        sb.update(BERNOULLI.prior(5, 2), [1])
