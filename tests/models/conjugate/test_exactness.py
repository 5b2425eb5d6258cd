"""Every number that a snapshot reports, against the textbook in 50 digits."""

import jax
import numpy as np
import pytest

import streambayes as sb
from streambayes.testing.laws import snapshot_values
from tests.reference import conjugate
from tests.reference.examples import every_example


def exact(value):
    return pytest.approx(np.nan if value is None else float(value), rel=1e-9, abs=0, nan_ok=True)


def evidence_of(state):
    return float(snapshot_values(state)["the log evidence"])


def doubled(state, times):
    for _ in range(times):
        state = sb.merge(state, state)
    return state


@jax.jit
def marginals_of(state):
    return [(m, m.mean(), m.sd()) for m in state.marginals().values()]


def assert_matches(state, densities, evidence):
    assert evidence_of(state) == exact(evidence)
    columns = [(mean, sd, *m.interval(), *m.hpd()) for m, mean, sd in marginals_of(state)]
    rows = np.vstack([np.column_stack(parts) for parts in columns])
    for (mean, sd, lower, upper, first, last), density in zip(rows, densities, strict=True):
        assert mean == exact(density.mean)
        assert sd == exact(density.sd)
        assert lower == exact(density.quantile_near(0.025, lower))
        assert upper == exact(density.quantile_near(0.975, upper))
        if first == 0:
            assert density.pdf(last * 1e-9) > density.pdf(last * 1e-3) > density.pdf(last)
            assert last == exact(density.quantile_near(0.95, last))
        elif last == 1:
            assert density.pdf(1 - 1e-9) > density.pdf(1 - 1e-3) > density.pdf(first)
            assert first == exact(density.quantile_near(0.05, first))
        else:
            assert [first, last] == list(map(exact, density.hpd_near(0.95, first, last)))


@every_example
@pytest.mark.parametrize("prior", ["proper", "default"])
def test_every_column_holds_from_one_event_to_ten_billion(example, prior):
    start = getattr(example, f"{prior}_prior")()
    given = {**example.options, **getattr(example, prior)}
    # One value has no spread, so a default prior on the variance leaves nothing to compare.
    first = 2 if prior == "default" and isinstance(start, sb.NormalInverseGamma) else 1
    few = {name: column[:first] for name, column in example.events.items()}
    assert_matches(sb.update(start, few), *example.textbook(**given, **few, times=1))
    for doublings in (0, 8, 18, 28, 31):
        state = doubled(sb.update(start, example.events), doublings)
        assert state.summary.count == 5 * 2**doublings
        assert_matches(state, *example.textbook(**given, **example.events, times=2**doublings))
    assert state.summary.count > 1e10


@pytest.mark.parametrize("doublings", [20, 24, 27, 30, 34])
def test_a_few_successes_in_very_many_events(doublings):
    prior = sb.BetaBernoulli()
    state = sb.merge(sb.update(prior, [1] * 6), doubled(sb.update(prior, [0]), doublings))
    n = 2**doublings + 6
    densities, _ = conjugate.binomial(1, 1, [6], [n], 1)
    assert_matches(state, densities, conjugate.log_beta(7, n - 5))


@pytest.mark.parametrize(
    ("a", "b", "value", "doublings"),
    [(1, 1, 1, 34), (0.5, 0.5, 0, 34), (1e10, 1, 1, 0), (1e12, 3e12, 0, 3), (1e-9, 1e-9, 1, 5)],
)
def test_evidence_where_the_log_gammas_all_but_cancel(a, b, value, doublings):
    state = doubled(sb.update(sb.BetaBernoulli(a, b), [value]), doublings)
    assert evidence_of(state) == exact(conjugate.bernoulli(a, b, [value], 2**doublings)[1])


@pytest.mark.parametrize("size", [1e3, 1e6, 1e10, 1e14])
def test_evidence_of_huge_counts(size):
    random = np.random.default_rng(0)
    exposure = random.uniform(1, 2, 12)
    counts = random.poisson(size * exposure)
    for shape in (2, size):
        state = sb.update(sb.GammaPoisson(shape, shape / size), counts, exposure=exposure)
        expected = conjugate.poisson(shape, shape / size, counts, exposure, 1)[1]
        assert evidence_of(state) == exact(expected)

    successes = random.binomial(counts, 0.3)
    state = sb.update(sb.BetaBinomial(), successes, trials=counts)
    assert evidence_of(state) == exact(conjugate.binomial(1, 1, successes, counts, 1)[1])


def test_evidence_of_counts_that_disagree_wildly():
    counts, exposure = [0, 2**53, 1, 0], [1e100, 1e-100, 1, 1e-140]
    state = sb.update(sb.GammaPoisson(1, 1), counts, exposure=exposure)
    assert evidence_of(state) == exact(conjugate.poisson(1, 1, counts, exposure, 1)[1])


def test_evidence_under_priors_worth_a_trillion_events():
    x, guesses = [0.5, 2.5, 1.25], {"mean": 1, "kappa": 1e12, "variance": 2, "df": 1e12}
    state = sb.update(sb.NormalInverseGamma(**guesses), x)
    assert evidence_of(state) == exact(conjugate.normal_inverse_gamma(x, 1, **guesses)[1])
    state = sb.update(sb.GammaExponential(1e12, 2e12), x)
    assert evidence_of(state) == exact(conjugate.exponential(1e12, 2e12, x, 1)[1])


def test_a_fraction_added_a_million_times_does_not_drift():
    tenths = np.full(10**6, 0.1)
    assert sb.update(sb.GammaExponential(), tenths).summary.total == 1e5
    state = sb.update(sb.GammaPoisson(1, 1), 3, exposure=tenths)
    assert state.summary.exposure == 1e5
    assert evidence_of(state) == exact(conjugate.poisson(1, 1, [3], [0.1], 10**6)[1])
