import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from scipy import signal

from streambayes import UsageError
from streambayes.inference.diagnostics import (
    ess_bulk,
    ess_tail,
    has_converged,
    mcse,
    rhat,
    rhat_and_ess,
)

with warnings.catch_warnings(action="ignore"):
    import arviz

pytestmark = pytest.mark.usefixtures("quick_compiling")

NOISE = np.random.default_rng(0).normal(size=(4, 301))
KINDS = {
    "independent": NOISE,
    "sticky": signal.lfilter([1], [1, -0.97], NOISE),
    "antithetic": signal.lfilter([1], [1, 0.8], NOISE),
    "apart": NOISE + np.arange(4)[:, None],
    "unequal spreads": NOISE * np.arange(1, 5)[:, None],
    "heavy tails": NOISE / NOISE[::-1, ::-1].clip(min=1e-3),
    "tied": np.repeat(NOISE, 5, axis=1)[:, :301].round(1),
    "rare events": (NOISE > 2.2) * 1.0,
}


def in_numpy(draws):
    return [each(draws) for each in (rhat, ess_bulk, ess_tail, mcse)]


@pytest.fixture(scope="module", params=["numpy", "traced"])
def diagnose(request):
    run = in_numpy if request.param == "numpy" else jax.jit(in_numpy)
    return lambda draws: np.array(run(draws))


@pytest.mark.parametrize("kind", KINDS)
def test_diagnostics_agree_with_arviz(kind, diagnose):
    draws = KINDS[kind]
    expected = [
        arviz.rhat(draws),
        arviz.ess(draws, method="bulk"),
        arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
        arviz.mcse(draws),
    ]
    np.testing.assert_allclose(diagnose(draws), np.hstack(expected), rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_diagnostics_do_not_depend_on_the_unit(unit, diagnose):
    draws = KINDS["sticky"]
    expected = diagnose(draws) * np.array([1, 1, 1, unit])
    np.testing.assert_allclose(diagnose(draws * unit), expected, rtol=1e-6)


def test_draws_that_never_move_or_hold_a_nan_never_pass(diagnose):
    assert np.isnan(diagnose(np.full_like(NOISE, 0.1))).all()
    assert np.isnan(diagnose(np.where(NOISE > 3, np.nan, NOISE))).all()


@pytest.mark.parametrize("shape", [(4, 101), (2, 30), (4, 1000)])
def test_a_traced_rhat_of_draws_that_never_move_is_nan_at_any_length(shape):
    assert np.isnan(jax.jit(rhat)(np.zeros(shape)))


def test_too_few_draws_are_refused():
    with pytest.raises(UsageError, match=r"at least 4 draws, but the shape is \(4, 3\)"):
        rhat(NOISE[:, :3])


def test_two_values_that_fold_onto_one_still_have_an_rhat(diagnose):
    draws = np.tile([0.0, 1.0], (4, 151))[:, :301]
    draws[:, 150:] = 1 - draws[:, :151]
    draws[0, :150], draws[1, :150] = 0, 1
    assert diagnose(draws)[0] > 1.1
    assert diagnose(draws)[0] == pytest.approx(rhat(draws), rel=1e-12)


def test_a_batch_has_the_diagnostics_of_each_quantity():
    batch = np.array(list(KINDS.values()))
    expected = [[diagnostic(draws) for draws in batch] for diagnostic in (rhat, ess_bulk)]
    np.testing.assert_allclose(rhat_and_ess(batch), expected, rtol=1e-12)
    np.testing.assert_allclose(jax.vmap(ess_bulk)(batch), expected[1], rtol=1e-12)


def test_slow_stuck_and_broken_chains_have_not_converged():
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    draws = np.array([signal.lfilter([1], [1, -each], noise) for each in (0.3, 0.99, 0, 0, 0, 0)])
    draws[2], draws[3, 1], draws[4, 0, 0], draws[5, 0, 0] = 1, 0.1, np.nan, np.inf
    assert has_converged(*rhat_and_ess(draws)).tolist() == [True] + [False] * 5


@pytest.mark.slow
def test_blackjax_can_be_first_imported_inside_a_trace():
    script = """
import jax, numpy as np
jax.config.update("jax_enable_x64", True)
from streambayes.inference.diagnostics import rhat
with jax.checking_leaks():
    jax.make_jaxpr(rhat)(np.zeros((2, 8)))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
