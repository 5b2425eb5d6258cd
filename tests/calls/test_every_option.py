"""Each option of a command that bears on its result is an argument in Python."""

import inspect

import pytest

import streambayes as sb
from streambayes.cli.app import COMMANDS
from streambayes.jobs.options.network import ClientOptions
from streambayes.jobs.options.run import ReadingOptions
from streambayes.options import options_of

# The paths are the first argument, and `verbose` is the logger streambayes.details.
_NOT_OF_RESULTS = {"files", "folders", "verbose", "follow"}
_OF_LOAD_TESTS = {"to", "speed", *options_of(ClientOptions)}
_STORED = [sb.Engine.load, sb.Engine, sb.Experiments, sb.Engine.snapshot, sb.Engine.forecast]
_METHODS = {
    "plot": "Engine.plot",
    "forecasts": "Engine.forecast",
    "prior_out": "Engine.learned_prior",
    "groups": "Engine.groups",
    "changes": "Engine.changes",
    "state": "Engine.save",
    "learn_prior": "Experiments.learn_prior",
    "report": "Experiments.report",
}
"""What gives each output of a stored state, which the commands write to a file."""


def list_lacking(command, *functions):
    taken = {name for each in functions for name in inspect.signature(each).parameters}
    return COMMANDS[command].options.keys() - taken - _NOT_OF_RESULTS


def test_each_call_takes_all_the_options_of_its_command():
    assert list_lacking("run", sb.estimate) == set()
    assert list_lacking("ab", sb.ab) == set()
    assert list_lacking("replay", sb.backtest) == _OF_LOAD_TESTS
    assert list_lacking("plan", sb.plan) == {"out"}


@pytest.mark.parametrize("command", ["show", "merge"])
def test_a_loaded_state_gives_all_that_the_commands_do(command):
    for option in list_lacking(command, *_STORED) - {"out"}:
        owner, method = _METHODS[option].split(".")
        assert callable(getattr(getattr(sb, owner), method))


def test_a_prediction_takes_all_the_options_of_its_result():
    lacking = list_lacking("predict", sb.Engine.load, sb.Engine, sb.Engine.predict)
    assert lacking <= {"out", *options_of(ReadingOptions)}
