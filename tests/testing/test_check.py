import re

import numpy as np
import pytest

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.pytree import Pytree
from streambayes.testing import check_model
from tests.reference.examples import every_example

pytestmark = pytest.mark.usefixtures("quick_compiling")

WITHOUT_EVIDENCE = ("count", "empty", "split", "order", "merge", "decay")
ALL = (*WITHOUT_EVIDENCE, "evidence", "bayes", "coverage")


@every_example
def test_every_model_keeps_every_law(example):
    assert check_model(example.proper_prior()) == ALL
    uniform = example.model in (sb.BetaBernoulli, sb.BetaBinomial, sb.DirichletCategorical)
    expected = ALL if uniform else WITHOUT_EVIDENCE
    assert check_model(example.default_prior(), example.events) == expected


class Level(Pytree):
    count: object
    level: object


class Smoother(sb.Model):
    """Depends on order, and so has no `combine`."""

    def empty(self):
        return Level(np.zeros(()), np.zeros(()))

    def observe(self, value):
        return Level(self.summary.count + 1, (self.summary.level + value) / 2)

    def marginals(self):
        return {"level": Normal(self.summary.level, 1)}

    def log_evidence(self):
        return np.nan


def test_a_model_is_held_only_to_what_it_can_do():
    assert check_model(Smoother()) == ("count", "empty", "split")
    with pytest.raises(sb.UsageError, match="The merge law needs combine"):
        check_model(Smoother(), laws=["merge"])
    with pytest.raises(sb.UsageError, match="cannot be merged"):
        sb.merge(Smoother(), Smoother())


class CountsTwice(Smoother):
    def observe(self, value):
        return Level(self.summary.count + 2, value)


class ClaimsToMerge(Smoother):
    def combine(self, other):
        return Level(self.summary.count + other.count, self.summary.level + other.level)


class ForgetsTheGap(sb.NormalKnownVariance):
    def combine(self, other):
        return super().combine(other).replace(squares=self.summary.squares + other.squares)


class KeepsTheSquares(sb.NormalKnownVariance):
    def decay(self, weight):
        return self.summary.replace(count=weight * self.summary.count)


class DropsAConstant(sb.NormalKnownVariance):
    def log_evidence(self):
        return super().log_evidence() + 1e-6 * self.summary.count


class Overconfident(sb.NormalKnownVariance):
    def marginals(self):
        posterior = self.posterior()
        return {"mean": Normal(posterior.loc, 0.85 * posterior.scale)}


@pytest.mark.parametrize(
    ("prior", "broken"),
    [
        (CountsTwice(), ["count"]),
        (ClaimsToMerge(), ["order", "merge"]),
        (ForgetsTheGap(1, 0, 1), ["merge"]),
        (KeepsTheSquares(1, 0, 1), ["decay"]),
        (DropsAConstant(1, 0, 1), ["evidence", "bayes"]),
        (Overconfident(1, 0, 1), ["coverage"]),
    ],
    ids=lambda given: type(given).__name__,
)
def test_a_broken_model_is_told_which_laws_it_breaks(prior, broken):
    with pytest.raises(AssertionError) as failure:
        check_model(prior)
    assert re.findall(rf"{type(prior).__name__} breaks the (\w+) law", str(failure.value)) == broken


def test_state_kept_outside_the_summary_breaks_the_split_law():
    traces = []

    class Leaky(Smoother):
        def observe(self, value):
            traces.append(value)
            return Level(self.summary.count + 1, value + len(traces))

    with pytest.raises(AssertionError, match="breaks the split law"):
        check_model(Leaky(), np.arange(20), laws=["split"])


def test_an_approximate_model_states_its_tolerance():
    class Approximate(DropsAConstant):
        tolerance = 1e-4

    assert check_model(Approximate(1, 0, 1), laws=["evidence"]) == ("evidence",)


def test_a_check_that_could_show_nothing_is_refused():
    with pytest.raises(sb.UsageError, match="at least two events"):
        check_model(Smoother(), [1, np.nan])
    with pytest.raises(sb.UsageError, match="Did you mean 'split'"):
        check_model(Smoother(), laws=["spilt"])
