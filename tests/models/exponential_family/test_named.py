"""The catalogue's numerical models, against sums of SciPy's likelihoods over a dense lattice."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import streambayes as sb
from streambayes.inference.fits import NO_MODE
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compiling")]


def reports(prior, *samples):
    """The failures, and the marginals with their means, for one key per sample."""
    summaries = jax.tree.map(
        lambda *x: np.stack(x), *(sb.update(prior, s).summary for s in samples)
    )

    def report(summary):
        marginals, _, failure = prior.replace(summary=summary).report()
        return failure, [(marginal, marginal.mean()) for marginal in marginals.values()]

    return jax.jit(jax.vmap(report))(summaries)


def assert_first_key_matches(marginals, axes, log_weights, tolerance):
    weights = special.softmax(log_weights)
    for i, ((marginal, mean), axis) in enumerate(zip(marginals, axes, strict=True)):
        masses = weights.sum(tuple(j for j in range(len(axes)) if j != i))
        assert mean[0] == pytest.approx(masses @ axis, rel=tolerance)
        # The trapezoid rule, with its end correction.
        below = masses.cumsum() - masses / 2 - np.gradient(masses) / 12
        found = marginal.cdf(axis[:, None])[:, 0]
        np.testing.assert_allclose(found, below, atol=tolerance)


def lattice(*axes):
    return np.meshgrid(*axes, indexing="ij", sparse=True)


def test_gamma_is_right_for_five_values_in_any_unit_and_null_for_equal_ones():
    values = np.array([1.2, 0.4, 2.9, 1.7, 0.8])
    failure, marginals = reports(sb.GammaShapeRate(), values, values * 1e9, [0.3], [0.3] * 5)
    axes = np.geomspace(1e-3, 100, 400), np.geomspace(1e-25, 100, 2000)
    shape, rate = lattice(*axes)
    log_weights = sum(stats.gamma.logpdf(x, shape, scale=1 / rate) for x in values)
    assert_first_key_matches(marginals, axes, log_weights, 1e-4)
    (_, shapes), (_, rates) = marginals
    np.testing.assert_allclose([shapes[1], rates[1] * 1e9], [shapes[0], rates[0]], rtol=1e-6)
    assert failure[:3].tolist() == [-1, -1, NO_MODE]
    assert failure[3] >= 0
    assert np.isnan(shapes[2:]).all()


def test_beta_is_right_for_four_values():
    values = [0.12, 0.4, 0.31, 0.66]
    _, marginals = reports(sb.BetaFractions(), values)
    axes = (np.geomspace(1e-4, 300, 400),) * 2
    log_weights = sum(stats.beta.logpdf(x, *lattice(*axes)) for x in values)
    assert_first_key_matches(marginals, axes, log_weights, 1e-4)


def test_dirichlet_is_right_for_four_rows():
    rows = np.array([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6], [0.05, 0.25, 0.7]])
    _, marginals = reports(sb.DirichletShares(["a", "b", "c"]), rows)
    axes = (np.geomspace(5e-3, 100, 120),) * 3
    w = lattice(*axes)
    log_weights = 4 * special.gammaln(sum(w)) + sum(
        (entry - 1) * total - 4 * special.gammaln(entry)
        for entry, total in zip(w, np.log(rows).sum(0), strict=True)
    )
    assert_first_key_matches(marginals, axes, log_weights, 1e-2)


def test_von_mises_intervals_run_on_past_pi_and_turn_with_the_data():
    angles = np.array([3.0, -3.1, 2.6, -2.7, 3.1, 2.9])
    failure, marginals = reports(sb.VonMises(), angles, angles - 3, [0, np.pi])
    heading = np.angle(np.exp(1j * angles).sum())
    axes = heading + np.linspace(-np.pi, np.pi, 1001), np.geomspace(1e-6, 500, 400)
    direction, kappa = lattice(*axes)
    log_weights = sum(stats.vonmises.logpdf(x - direction, kappa) for x in angles)
    log_weights += np.log(kappa / np.sqrt(1 + kappa**2))
    assert_first_key_matches(marginals, axes, log_weights, 1e-3)
    lower, upper = marginals[0][0].interval()
    assert lower[0] < np.pi < upper[0]
    np.testing.assert_allclose([lower[1], upper[1]], [lower[0] - 3, upper[0] - 3], atol=1e-4)
    assert failure.tolist() == [-1] * 3
    assert np.isnan(lower[2]), "opposite angles have no mean direction"


@pytest.mark.parametrize(
    ("name", "prior", "settings", "message"),
    [
        ("gamma", {"shape": 2}, {}, "Give rate too"),
        ("beta", {"weight": 2}, {}, "Give a and b too"),
        ("beta", {"a": -1, "b": 1}, {}, "a is -1"),
        ("von-mises", {"direction": 180, "concentration": 1}, {}, "direction is 180, but"),
        ("dirichlet", {"concentration": [1, 2]}, {"names": list("abc")}, "concentration has shape"),
        ("dirichlet", {}, {"names": ["a"]}, "two or more"),
    ],
)
def test_a_wrong_prior_is_named(name, prior, settings, message):
    with pytest.raises(sb.UsageError, match=message):
        build_prior(name, prior, **settings)


def test_shares_that_do_not_sum_to_one_are_refused():
    with pytest.raises(sb.DataError, match="shares that sum to 1"):
        sb.update(sb.DirichletShares(["a", "b"]), [[0.5, 0.6]])


@pytest.mark.parametrize(
    "prior",
    [
        sb.GammaShapeRate(shape=2, rate=1, weight=2),
        pytest.param(sb.BetaFractions(a=2, b=3, weight=2), marks=pytest.mark.exhaustive),
        pytest.param(
            sb.VonMises(direction=3, concentration=2, weight=4), marks=pytest.mark.exhaustive
        ),
        pytest.param(
            sb.DirichletShares(["a", "b", "c"], concentration=[2, 3, 4], weight=2),
            marks=pytest.mark.exhaustive,
        ),
    ],
    ids=lambda prior: prior.name,
)
def test_every_law_holds(prior):
    assert len(check_model(prior)) == 9
