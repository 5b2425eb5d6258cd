"""`sb.sample` and `sb.laplace` on NumPyro models, with no JAX setting."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

import streambayes as sb
from tests.reference import posteriordb
from tests.reference.generalised import dogs as dogs_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling", "default_jax")]

COUNTS = np.array([3, 0, 4, 2, 6])
RATE = stats.gamma(2 + COUNTS.sum(), scale=1 / (0.5 + len(COUNTS)))


def counts(y=None):
    rate = numpyro.sample("rate", dist.Gamma(2, 0.5))
    numpyro.sample("y", dist.Poisson(rate), obs=y)


@pytest.mark.exhaustive
def test_draws_of_a_conjugate_model_agree_with_its_exact_posterior():
    def model(y):
        shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
        numpyro.deterministic("first", shares[0] / (shares[0] + shares[1]))
        numpyro.deterministic("one", 1.0)
        numpyro.sample("y", dist.Categorical(shares), obs=y)

    draws = sb.sample(model, y=pd.Series([0, 0, 0, 1, 2, 2, 2, 2, 2]))
    assert draws.names == ("first", "one", "shares[0]", "shares[1]", "shares[2]")
    assert draws.converged
    assert_allclose(draws.mean(), [4 / 6, 1, 4 / 12, 2 / 12, 6 / 12], atol=0.015)
    assert_allclose(draws["first"].std(), stats.beta(4, 2).std(), rtol=0.06)


def test_laplace_gives_a_conjugate_models_interval_and_evidence():
    fit = sb.laplace(counts, y=COUNTS)
    shape, total = 2 + COUNTS.sum(), 0.5 + len(COUNTS)
    evidence = special.gammaln(shape) - shape * np.log(total) + 2 * np.log(0.5)
    assert_allclose(fit["rate"].interval(0.9), RATE.interval(0.9), rtol=1e-6)
    assert_allclose(fit.log_normaliser, evidence - special.gammaln(COUNTS + 1).sum(), rtol=1e-8)


def discrete(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Bernoulli(0.5))), obs=y)


def subsampled(y):
    mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("rows", len(y), subsample_size=2):
        numpyro.sample("y", dist.Normal(mean), obs=numpyro.subsample(y, 0))


@pytest.mark.parametrize("method", [sb.sample, sb.laplace])
@pytest.mark.parametrize(
    ("given", "named", "message"),
    [
        ((discrete,), {"y": 1.0}, "'z' of discrete is discrete"),
        ((counts,), {}, "'y' of counts is discrete.*give its values"),
        ((subsampled,), {"y": np.ones(5)}, "Leave out subsample_size"),
        ((counts,), {"yy": COUNTS}, "Did you mean 'y'"),
        ((counts, {"rat": 1}), {"y": COUNTS}, "Did you mean 'rate'"),
        ((counts, {"rate": -1}), {"y": COUNTS}, "outside its domain"),
        ((counts, COUNTS), {}, "NumPyro model. Give its data by name"),
        ((lambda x, y: None, COUNTS), {"y": COUNTS}, "NumPyro model. Give its data by name"),
        ((counts,), {"y": COUNTS, "domain": "positive"}, "takes no domain"),
        ((lambda x: -(x**2),), {}, "A log density needs initial"),
        ((lambda x: -(x**2), 0.0), {"chain": 2}, "no option.* 'chain'"),
    ],
)
def test_what_cannot_be_fitted_is_explained(method, given, named, message):
    with pytest.raises(sb.UsageError, match=message):
        method(*given, **named)


def unusual(y):
    """Has a bound that is a parameter, a correlation matrix, an ordered vector and a scan."""
    top = numpyro.sample("top", dist.Gamma(6, 2))
    step = numpyro.sample("step", dist.Uniform(0.2 * top, top))
    numpyro.sample("root", dist.LKJCholesky(2, 3.0))
    rising = dist.TransformedDistribution(
        dist.Normal(0, 0.5).expand([2]), dist.transforms.OrderedTransform()
    )
    start = numpyro.sample("cuts", rising)[1]

    def move(level, value):
        level = numpyro.sample("level", dist.Normal(level, step))
        numpyro.sample("y", dist.Normal(level, 1), obs=value)
        return level, None

    scan(move, start, y)


@pytest.mark.exhaustive
def test_draws_agree_with_numpyros_own_sampler():
    y = np.array([1.0, 3.5, 2.0, 6.0])
    ours = sb.sample(unusual, y=y, draws=4000)
    with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
        theirs = MCMC(NUTS(unusual), num_warmup=1000, num_samples=16000, progress_bar=False)
        theirs.run(jax.random.key(0), y)
        expected = jax.device_get(theirs.get_samples())
    assert ours.converged
    assert ours.tree.keys() == expected.keys()
    for name, values in expected.items():
        assert (abs(ours[name].mean((0, 1)) - values.mean(0)) <= 0.06 * values.std(0)).all()
        assert_allclose(ours[name].std((0, 1)), values.std(0), rtol=0.06)


def eight_schools(y, sigma):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", len(y)):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def kidiq(mom_iq, kid_score):
    beta = numpyro.sample("beta", dist.ImproperUniform(dist.constraints.real, (), (2,)))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("score", dist.Normal(beta[0] + beta[1] * mom_iq, sigma), obs=kid_score)


def low_dim_gauss_mix(y):
    mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = numpyro.sample("theta", dist.Beta(5, 5))
    which = dist.Categorical(jnp.stack([theta, 1 - theta]))
    numpyro.sample("y", dist.MixtureSameFamily(which, dist.Normal(mu, sigma)), obs=y)


def dogs(x, y):
    beta = numpyro.sample("beta", dist.Normal(0, 100).expand([3]))
    numpyro.sample("y", dist.Bernoulli(logits=beta[0] + x @ beta[1:]), obs=y)


def data_of(name, folder):
    if name == "dogs":
        return dict(zip("yx", dogs_rows(folder), strict=True))
    data = json.loads((folder / "posteriordb" / f"{name}.json").read_text())
    wanted = {"y", "sigma", "mom_iq", "kid_score"}
    return {field: np.array(data[field], float) for field in wanted & data.keys()}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", posteriordb.MODELS)
def test_draws_agree_with_posteriordb(name, reference_data):
    data = data_of(name, reference_data)
    draws = sb.sample(globals()[name], draws=4000, target_acceptance=0.9, **data)
    if name == "eight_schools":
        draws = draws.map(lambda p: jnp.hstack([p["theta"], p["mu"], p["tau"]]))
    means, sds = posteriordb.misses(name, reference_data, draws)
    assert means < 1
    assert sds < 0.05


@pytest.mark.exhaustive
def test_a_derived_site_of_laplace_sees_a_second_peak_that_the_marginals_have(flights_file):
    def model(dep_delay, arr_delay):
        a, b = numpyro.sample("a", dist.Normal(0, 30)), numpyro.sample("b", dist.Normal(1, 1))
        scale = numpyro.sample("scale", dist.HalfNormal(30))
        numpyro.deterministic("hour", a + 60 * b)
        numpyro.sample("y", dist.StudentT(4, a + b * dep_delay, scale), obs=arr_delay)

    # One of these flights left 22 hours late, and is either an outlier or sets the slope.
    rows = pd.read_csv(flights_file).query("carrier == 'HA'")[["dep_delay", "arr_delay"]]
    fit, draws = sb.laplace(model, **rows), sb.sample(model, draws=5000, **rows)
    assert fit.names == draws.names
    assert_allclose(fit.sd(), draws.sd(), rtol=0.1)
    assert (abs(fit.mean() - draws.mean()) < 0.1 * draws.sd()).all()
