"""Small experiments and replays, for the tests of what is shown of them."""

import numpy as np

import streambayes as sb
from tests.experiments.helpers import make_experiments


def shop(sales, stayed=None, **options):
    """Variants a, b… of 20,000 users each, of whom so many bought, and so many stayed."""
    ab = make_experiments(metric="sales", trials="20000", **options)
    arms = list("abcdef"[: len(sales)])
    ab.update({"arm": arms, "sales": list(sales), "stayed": list(stayed or sales)})
    return ab


def rows_of_tests(count):
    """Test i has 10,000 + i users in each variant. In turn, b does nothing, wins and harms."""
    tests = np.arange(count).repeat(2)
    return {
        "test": [f"test {test:04}" for test in tests],
        "arm": ["a", "b"] * count,
        "n": 10_000 + tests,
        "x": np.resize([500, 500, 500, 800, 500, 250], 2 * count),
    }


def many_tests(count):
    ab = make_experiments(experiment="test", trials="n")
    ab.update(rows_of_tests(count))
    return ab


def poor_replay():
    """Two good candidates for a drifting value, and one whose prior is firm and far off."""
    random = np.random.default_rng(0)
    log = {"x": random.normal(100 + random.normal(0, 0.1, 1000).cumsum()), "k": ["a", "b"] * 500}
    prior = {"mean": 0, "variance": 1, "kappa": 1e5, "df": 1e5}
    good = {"model": "normal", "half_life": [50, 200]}
    models = [good, {"model": "normal", "name": "poor", "prior": prior}]
    return sb.Replay(models, value="x", by="k").run(log)
