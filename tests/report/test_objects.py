"""How engines, experiments, replays, states and distributions print and plot."""

import dataclasses
import gc
import inspect
import weakref
from xml.etree import ElementTree

import jax
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from scipy import stats

import streambayes as sb
from streambayes.display import Displayable
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.discrete.bounded import BetaBinomialCount
from streambayes.distributions.mixtures.hurdle import HurdleLogStudent
from tests.experiments.helpers import events, make_experiments

pytestmark = pytest.mark.usefixtures("quick_compiling")

MARKUP = "<script>$\\frac$&"


def clicks(**arguments):
    engine = sb.Engine("bernoulli", value="x", by="k", **arguments)
    engine.update({"k": ["b", MARKUP, "b", "b"], "x": [1, 0, 1, 0], "t": [0, 1, 2, 30]})
    return engine


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def bars(panel):
    """The two ends of each interval that is drawn."""
    return np.array(panel.collections[0].get_segments())[:, :, 0]


def test_an_engine_prints_its_arguments_counts_and_estimates():
    title, counts, keys, _, _, last = repr(clicks()).splitlines()
    assert title == "Engine(model='bernoulli', value='x', by='k')"
    assert (counts, keys) == ("4 read = 4 used + 0 missing + 0 filtered + 0 rejected", "2 keys")
    posterior = stats.beta(3, 2)
    numbers = [posterior.mean(), posterior.std(), *posterior.interval(0.95)]
    assert last.split() == ["b", "p", "3", *(f"{each:.3f}" for each in numbers)]


def test_of_many_keys_only_the_first_are_printed():
    engine = sb.Engine("bernoulli", value="x", by="k")
    engine.update({"k": np.arange(1000)[::-1], "x": np.ones(1000)})
    _, _, keys, _, *rows, more = repr(engine).splitlines()
    assert (keys, more) == ("1,000 keys", "… and more rows in snapshot()")
    assert [row.split()[0] for row in rows] == list("012345")


def test_text_from_the_data_stays_text_in_html_and_in_a_plot():
    engine = clicks()
    page = ElementTree.fromstring(engine._repr_html_())
    assert MARKUP in [cell.text for cell in page.iter("td")]
    assert not list(page.iter("script"))
    figure = engine.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert labels(figure.axes[0].yaxis) == ["b", MARKUP]


def test_printing_and_plotting_take_nothing_from_an_engine():
    engine, untouched = (clicks(time="t", window=10, lateness=1) for _ in range(2))
    assert "window_start" in repr(engine)
    engine.plot()
    assert engine.snapshot(changed=True) == untouched.snapshot(changed=True)
    assert len(engine.closed_windows()) == 2


def test_an_engine_that_is_in_use_prints_without_waiting_for_itself():
    engine = clicks()
    with engine.transaction():
        assert repr(engine).endswith("is in progress.")


def test_printing_and_plotting_experiments_is_no_look():
    ab, untouched = (make_experiments(unit="user", time="t", cap="x=p90") for _ in range(2))
    for each in (ab, untouched):
        each.update(events(0, 3000, users=2000))
    text, panel = repr(ab), ab.plot().axes[0]
    stored, expected = ab.freeze().stored(), untouched.freeze().stored()
    assert stored.manifest == expected.manifest
    assert str(stored.tables) == str(expected.tables)
    compared = [row for row in ab.snapshot().to_pylist() if row["verdict"]]
    assert compared[0]["advice"] in text
    np.testing.assert_allclose(bars(panel), [[r["lift_lower"], r["lift_upper"]] for r in compared])
    with pytest.raises(sb.UsageError, match="no metric 'y'"):
        ab.plot(metric="y")


def test_a_plot_of_an_engine_takes_the_options_of_a_result_and_is_not_kept():
    engine = clicks()
    figure = engine.plot(sort="n", top=1, level=0.5)
    np.testing.assert_allclose(bars(figure.axes[0]), [stats.beta(3, 2).interval(0.5)])
    assert labels(engine.plot(keys={"k": [MARKUP]}).axes[0].yaxis) == [MARKUP]
    with pytest.raises(sb.UsageError, match="none of these keys"):
        engine.plot(keys={"k": ["z"]})
    reference = weakref.ref(figure)
    del figure
    gc.collect()
    assert reference() is None


def test_a_replay_prints_its_ranking_and_plots_the_gaps():
    replay = sb.Replay("bernoulli", value="x", prior=[{"a": 1, "b": 1}, {"a": 90, "b": 1}])
    assert repr(replay).endswith("2 candidates, not yet run.")
    replay.run({"x": np.random.default_rng(0).random(400) < 0.3})
    best, other = replay.leaderboard().to_pylist()
    assert repr(replay).splitlines()[-1].startswith(other["model"])
    panel = replay.plot().axes[0]
    assert labels(panel.yaxis) == [best["model"], other["model"]]
    ends = -other["gap"] + np.array([-2, 2]) * other["gap_se"]
    np.testing.assert_allclose(panel.collections[0].get_segments()[1][:, 0], ends / 400)


def test_a_state_prints_its_prior_and_posterior_and_plots_both():
    state = sb.update(sb.BetaBernoulli(a=2, b=3), [1, 1, 1])
    assert repr(state).splitlines()[:2] == ["BetaBernoulli(a=2, b=3)", "After 3 events"]
    assert repr(state).split()[-4] == "0.625"
    posterior, prior = state.plot().axes[0].lines
    for line, exact in ((posterior, stats.beta(5, 3)), (prior, stats.beta(2, 3))):
        np.testing.assert_allclose(line.get_ydata(), exact.pdf(line.get_xdata()), atol=1e-4)


def test_an_improper_prior_is_not_drawn():
    assert len(sb.update(sb.GammaPoisson(), [1, 4]).plot().axes[0].lines) == 1


def test_a_batch_of_states_prints_its_common_prior_and_plots_each_member():
    _, states = clicks().states()
    title, size, _, first, second = repr(states).splitlines()
    assert (title, size) == (
        "BetaBernoulli(a=1, b=1)",
        "A batch of 2 states, after 4 events in all",
    )
    assert [first.split()[:4], second.split()[:4]] == [
        ["[0]", "p", "1", "0.333"],
        ["[1]", "p", "3", "0.600"],
    ]
    assert len(states.plot().axes[0].lines) == 2


def test_traced_and_half_made_objects_print():
    printed = []
    jax.eval_shape(lambda *each: printed.extend(map(repr, each)), sb.BetaBernoulli(), Beta(1, 2))
    assert printed == [f"{name}(a=float64[], b=float64[])" for name in ("BetaBernoulli", "Beta")]
    for kind in (sb.Engine, sb.Experiments, sb.Replay, sb.BetaBernoulli, sb.Draws):
        assert "No more can be shown" in repr(object.__new__(kind))


def test_printing_does_not_run_a_sampler_that_a_users_model_does_not_declare():
    class Sampled(sb.BetaBernoulli):
        def marginals(self):
            def step(x, _):
                jax.debug.callback(steps.append, x)
                return x + 1, None

            return {"p": Beta(jax.lax.scan(step, 1.0, length=10**6)[0], 1)}

    steps, state = [], sb.update(sb.BetaBernoulli(), [1])
    assert "printing does not start" in repr(Sampled(summary=state.summary))
    assert steps == []


def test_a_discrete_distribution_is_drawn_as_its_mass():
    patches = BetaBinomialCount(trials=6, a=2, b=3).plot().axes[0].patches
    heights = [each.get_height() for each in patches]
    np.testing.assert_allclose(heights, stats.betabinom(6, 2, 3).pmf(range(7)))


def test_a_point_mass_is_marked_and_kept_out_of_the_density():
    panel = HurdleLogStudent(0.7, 0.3, 0.0, 0.5, 30.0).plot().axes[0]
    assert [text.get_text() for text in panel.texts] == [" 30% at 0"]
    x, y = panel.lines[-1].get_data()
    np.testing.assert_allclose(y, 0.7 * stats.t(30, 0, 0.5).pdf(np.log(x)) / x, atol=1e-3)


def test_a_joint_distribution_prints_its_parameters_and_plots_each_entry():
    pair = sb.Gaussian.from_cov([0, 10], [1, 4])
    assert repr(pair) == "Gaussian(loc=[0, 10], chol=[[1, 0], [0, 2]])"
    x, y = pair.plot("[1]").axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm(10, 2).pdf(x), atol=1e-4)


def test_no_public_class_prints_an_address():
    classes = [each for name in sb.__all__ if inspect.isclass(each := getattr(sb, name))]
    plain = [each for each in classes if not issubclass(each, Displayable | Exception)]
    assert [each for each in plain if not dataclasses.is_dataclass(each)] == []
    assert (
        repr(sb.MetropolisStep(np.sum)) == "MetropolisStep(log_density=sum, domain='real', moves=5)"
    )


@pytest.mark.slow
def test_a_notebook_shows_a_plot_once_with_or_without_pyplot():
    cells = {
        "import streambayes.distributions.normal as n; normal = n.Normal(0, 1)": 0,
        "normal.plot()": 1,
        "import matplotlib.pyplot as plt; normal.plot()": 1,
        "plt.plot([1, 2]);": 1,
        "normal.plot(level=0.5)": 1,
        "figure = normal.plot(); assert not plt.get_fignums()": 0,
    }
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3").execute()
    shown = [sum("image/png" in out.get("data", ()) for out in c.outputs) for c in notebook.cells]
    assert shown == list(cells.values())
