"""NumPyro models as streams: the split into a prior and rows, the columns, and the refusals."""

import pickle
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from scipy import stats

import streambayes as sb
from streambayes.engine.validate.numpyro_terms import bind_columns
from tests.inference.numpyro.test_batch import counts, data_of, dogs, kidiq
from tests.reference import posteriordb

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling", "default_jax")]


def normal(name, mean=0.0):
    return numpyro.sample(name, dist.Normal(mean))


def observe(mean, y):
    numpyro.sample("y", dist.Normal(mean), obs=y)


def line(y, x, prior_mean=0.0):
    observe(normal("slope", prior_mean) * x, y)


def plane(x, y=None):
    observe(x @ numpyro.sample("beta", dist.Normal().expand([x.shape[1]])), y)


def test_the_prior_and_a_rows_likelihood_are_the_models_own():
    def model(hours, events=None):
        rate = numpyro.sample("rate", dist.Exponential(2))
        numpyro.factor("penalty", -(rate**2))
        numpyro.deterministic("daily", 24 * rate)
        with numpyro.plate("rows", len(hours)):
            expected = numpyro.deterministic("expected", rate * hours)
            numpyro.sample("events", dist.Poisson(expected), obs=events)

    def answers(state):
        point = {"rate": 0.7}
        return state.log_prior(point), state.row_log_likelihood(point, 3.0, np.array([2.5]))

    prior = sb.StreamingVI.from_numpyro(model)
    expected = stats.expon(scale=0.5).logpdf(0.7) - 0.49, stats.poisson(0.7 * 2.5).logpmf(3)
    assert_allclose(answers(prior), expected, rtol=1e-12)
    assert (prior.names, prior.features) == (("daily", "rate"), ("hours",))
    assert prior.support.holds(np.array([2, 2.5, -1])).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("model", "given", "columns"),
    [
        (line, {}, {"value": "y", "features": ["x"]}),
        (line, {"x": "a / 2", "value": "b"}, {"value": "b", "features": ["a / 2"]}),
        (plane, {"x": ["a"], "y": "c"}, {"value": "c", "features": ["a"]}),
        (plane, {"features": "a,b"}, {"value": "y", "features": "a,b"}),
    ],
)
def test_arguments_read_the_columns_that_are_given_or_else_their_own(model, given, columns):
    prior, found = bind_columns(model, given, {})
    assert (type(prior), found) == (sb.StreamingSMC, columns)


def test_a_state_pickles_and_is_told_apart_from_one_with_another_prior():
    first, second = (sb.StreamingVI.from_numpyro(partial(line, prior_mean=m)) for m in (0.0, 5.0))
    assert first.log_prior != second.log_prior
    copy = pickle.loads(pickle.dumps(second))
    assert_allclose(copy.log_prior({"slope": 4.0}), stats.norm(5).logpdf(4), rtol=1e-12)


def latent_for_each_row(y):
    with numpyro.plate("rows", len(y)):
        observe(normal("z"), y)


def scan_over_time(y):
    slope = normal("slope")

    def step(last, value):
        observe(slope * last, value)
        return value, None

    scan(step, 0.0, y)


def fixed_length(y):
    mean = normal("mean")
    with numpyro.plate("rows", 8):
        observe(mean, y)


def bounded(y):
    numpyro.sample("y", dist.Uniform(0, numpyro.sample("top", dist.LogNormal())), obs=y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (latent_for_each_row, "'z' is a latent variable for each row"),
        (lambda y: observe(numpyro.sample("z", dist.Bernoulli(0.5)), y), "'z' .* is discrete"),
        (scan_over_time, "rows are not independent"),
        (lambda y: observe(normal("slope") * y[:-7], y[7:]), "rows are not independent"),
        (lambda x, y: observe(normal("b") * (x - x.mean()) / x.std(), y), "not independent"),
        (lambda y: observe(normal("jump") * (jnp.arange(len(y)) > 100), y), "not independent"),
        (lambda y: observe(normal("mean", y.mean()), y), "prior of 'mean' depends on the data"),
        (fixed_length, "does not run on any number of rows"),
        (bounded, "values that 'y' may take depend on a parameter"),
        (lambda y: normal("mean"), "observes none of its arguments"),
    ],
)
def test_a_model_that_cannot_be_streamed_is_refused(model, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.Engine(model)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"xx": "a"}, "Did you mean 'x'"), ({"y": "a", "value": "b"}, "y is given twice")],
)
def test_a_wrong_column_argument_is_explained(given, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.Engine(line, **given)


@pytest.mark.exhaustive
def test_a_stream_agrees_with_the_conjugate_model_through_a_checkpoint(tmp_path):
    sizes, random = [3, 2000], np.random.default_rng(0)
    rows = {"k": np.repeat(["few", "many"], sizes), "y": random.poisson(np.repeat([1, 7], sizes))}
    engine = sb.Engine(counts, by="k")
    engine.update({name: column[:1000] for name, column in rows.items()})
    engine.save(tmp_path / "state")
    with pytest.raises(sb.UsageError, match="your own code"):
        sb.Engine.load(tmp_path / "state")
    engine = sb.Engine.load(tmp_path / "state", model=counts)
    engine.update({name: column[1000:] for name, column in rows.items()})
    assert len(engine.update({"k": ["few"] * 2, "y": [-1, 0.5]}, skip_bad=True)) == 2
    exact = sb.Engine("poisson", value="y", by="k", prior={"shape": 2, "rate": 0.5})
    exact.update(rows)
    keys = {"k": ["few", "many"]}
    for ask in (sb.Engine.snapshot, lambda each: each.predict(keys)):
        found, expected = (ask(each).to_pandas() for each in (engine, exact))
        assert (abs(found["mean"] - expected["mean"]) < 0.15 * expected["sd"]).all()
        assert_allclose(found["sd"], expected["sd"], rtol=0.1)
    assert_allclose(*(each.snapshot()["log_evidence"] for each in (engine, exact)), atol=0.5)


@pytest.mark.exhaustive
def test_streams_agree_with_posteriordb(reference_data):
    data = data_of("dogs", reference_data)
    engine = sb.Engine(dogs, x=["a", "b"])
    engine.update({"y": data["y"], "a": data["x"][:, 0], "b": data["x"][:, 1]})
    found = engine.posterior()
    assert (abs(found.mean() - posteriordb.DOGS_MEANS) < 0.25 * posteriordb.DOGS_SDS).all()
    assert_allclose(found.sd(), posteriordb.DOGS_SDS, rtol=0.1)

    engine = sb.Engine(kidiq)
    engine.update(data_of("kidiq", reference_data))
    found, sds = engine.posterior(), np.array([5.969, 0.05898, 0.6240])
    assert type(engine.prior) is sb.StreamingVI  # Its coefficients have flat priors.
    assert (abs(found.mean() - [25.917, 0.60863, 18.276]) < 0.1 * sds).all()
    assert_allclose(found.sd(), sds, rtol=0.05)
