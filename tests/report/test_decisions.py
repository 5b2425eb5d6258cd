import pytest

from streambayes.report.decisions import ExperimentIndex
from tests.experiments.helpers import make_experiments
from tests.report.examples import many_tests, shop


def only_experiment(ab):
    return ExperimentIndex(ab.snapshot()).read(0)


def test_harm_leads_and_the_best_winner_is_named():
    index = ExperimentIndex(shop(sales=(1000, 1300, 1900, 400)).snapshot())
    experiment = index.read(0)
    decisions = [(finding.decision, finding.variant) for finding in experiment.findings]
    assert decisions == [("harmful", "d"), ("ship", "c"), ("reject", "b")]
    assert experiment.headline.startswith("d does harm. Ship c")
    assert "1 with a harmful variant, 1 with a winner to ship (1 with both)" in index.summarise()


@pytest.mark.parametrize(
    ("options", "outcome"), [({}, "continue"), ({"final": True}, "inconclusive")]
)
def test_without_a_winner_the_variant_that_is_ahead_comes_first(options, outcome):
    experiment = only_experiment(shop(sales=(1000, 990, 1030), **options))
    assert (experiment.outcomes, experiment.findings[0].variant) == ([outcome], "c")


def test_a_stray_variant_does_not_make_its_experiment_invalid():
    ab = make_experiments(trials="n")
    ab.update({"arm": ["a", "b", "undefined"], "n": [9000, 9000, 1], "x": [400, 700, 0]})
    experiment = only_experiment(ab)
    assert experiment.outcomes == ["ship"]
    assert [finding.decision for finding in experiment.findings] == ["ship", "invalid"]


def test_an_invalid_experiment_says_so_once():
    ab = make_experiments(trials="n")
    ab.update({"arm": ["a", "b", "c"], "n": [9000, 9000, 5000], "x": [400, 700, 100]})
    experiment = only_experiment(ab)
    assert (experiment.outcomes, len(experiment.findings)) == (["invalid"], 1)


def test_experiments_are_found_by_their_names_and_outcomes_and_sorted_by_urgency():
    index = ExperimentIndex(many_tests(30).snapshot())
    found = index.find(["TEST", "002"])
    assert [index.read(place).title for place in found[:2]] == ["test 0002", "test 0020"]
    assert index.count(found) == {
        "harmful": 5,
        "ship": 3,
        "invalid": 0,
        "continue": 3,
        "inconclusive": 0,
    }
    assert len(index.find(outcome="ship")) == 10
