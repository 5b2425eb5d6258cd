"""One concept has one name and one default: in every command, in TOML and in Python."""

import dataclasses
import inspect
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import typer

import streambayes as sb
from streambayes.cli.typer_app import app
from streambayes.errors import flag
from streambayes.jobs.options.config import TOP_OPTIONS, check_table
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.options import options_of

OPTIONS = {
    name: {p.name: p for p in command.params if p.param_type_name == "option"}
    for name, command in typer.main.get_command(app).commands.items()
}
REWORDED = {
    "predict": "above level model number segment",
    "ab": "by every level trials",
    "archive": "model number segment",
    "merge": "model segment state",
    "plan": "split",
    "repair": "model segment",
    "drop": "model segment",
    "rewind": "model segment to",
    "replay": "every forecast level token_file tls_cert",
    "send": "name token_file tls_cert",
    "show": "model segment",
}
"""Where a command explains an option in other words than the first that has it."""
ARGUMENTS = {
    "run": [sb.Engine, sb.Engine.snapshot, sb.ScoringEngine],
    "ab": [sb.Experiments],
    "replay": [sb.Replay],
    "plan": [sb.plan],
}
OF_FILES = {field.name for field in dataclasses.fields(SharedOptions)} - {"every"}
OF_OUTPUTS = {"name", "out", "plot", "changes", "prior_out", "scores", "parameter", "sort", "top"}
OF_OUTPUTS |= {"groups", "old_windows", "incidents", "report", "learn_prior", "forecasts", "ahead"}


def default_of(option):
    return option.show_default if isinstance(option.show_default, str) else option.default


def parameters_of(command):
    found = [inspect.signature(each).parameters.values() for each in ARGUMENTS[command]]
    return {p.name: p for each in found for p in each if p.kind != p.VAR_KEYWORD}


def test_an_option_is_spelled_as_its_field():
    for options in OPTIONS.values():
        assert [option.opts[0] for option in options.values()] == list(map(flag, options))


def test_commands_agree_on_an_options_default_and_but_for_a_few_on_its_help():
    first, reworded = {}, defaultdict(list)
    for command, options in OPTIONS.items():
        for name, option in options.items():
            other = first.setdefault(name, option)
            assert option.help.endswith(".")
            if option.help != other.help:
                reworded[command].append(name)
            if option.metavar != "MODULE:NAME":
                assert str(default_of(option)) == str(default_of(other)), (command, name)
    assert {c: sorted(names) for c, names in reworded.items()} == {
        command: sorted(names.split()) for command, names in REWORDED.items()
    }


def test_toml_takes_every_option_of_run_serve_and_ab_in_either_spelling():
    for name, option in (OPTIONS["run"] | OPTIONS["serve"] | OPTIONS["ab"]).items():
        for key in {name, name.replace("_", "-")} - {"config"}:
            table = {key: True if option.is_flag else 1}
            (field,) = check_table(table, TOP_OPTIONS)
            assert TOP_OPTIONS[field].key == name


@pytest.mark.parametrize(
    ("command", "only_here", "only_in_python"),
    [
        (
            "run",
            {"every", "incremental", "no_intercept"},
            {"intercept", "live", "changed", "keys", "progress"},
        ),
        ("ab", set(), {"live"}),
        ("plan", set(), set()),
    ],
)
def test_python_takes_a_commands_options_by_the_same_names(command, only_here, only_in_python):
    options, arguments = OPTIONS[command].keys(), parameters_of(command).keys() - {"self"}
    assert options - arguments - OF_FILES - OF_OUTPUTS == only_here
    assert arguments - options == only_in_python


@pytest.mark.parametrize("command", ARGUMENTS)
def test_the_default_that_help_shows_is_pythons(command):
    options = OPTIONS[command]
    for name, argument in parameters_of(command).items():
        if name in options and type(argument.default) in (int, float, str):
            assert str(default_of(options[name])).replace(",", "") == str(argument.default)


def test_every_option_of_a_model_is_replayed_or_is_about_snapshots():
    absent = {option.key for option in options_of(ModelOptions).values()} - OPTIONS["replay"].keys()
    assert absent - OF_OUTPUTS == {"above", "interval", "keep_windows", "lateness"}


@pytest.mark.parametrize(
    ("line", "option", "reason"),
    [
        ("replay events.csv --by k", "--pool", "A pooled prior is learned"),
        ("replay events.csv --time x --window 2", "--slide 1", "in several windows"),
        ("serve", "--plot p.png", "Use the dashboard"),
    ],
)
def test_a_refused_option_is_not_in_the_help_but_gets_its_reason(command, line, option, reason):
    assert OPTIONS[line.split()[0]][option.split()[0].strip("-")].hidden
    ran = command(f"{line} {option} --model normal --value x", "k,x\na,1\n")
    assert (ran.status, reason in ran.err) == (2, True)


def test_a_plan_goes_to_a_file_as_any_result_does(command):
    printed = command(line := "plan --baseline 0.1 --lift 0.05").out
    assert (command(f"{line} --out plan.csv").out, Path("plan.csv").read_text()) == ("", printed)


def test_help_the_models_and_the_usual_slips_do_not_wait_for_jax(tmp_path):
    script = """
import sys
from streambayes.cli.app import run_command
for line in sys.argv[1:]:
    status = run_command(line.split())
    print(status, "jax" in sys.modules, file=open("seen", "a"), flush=True)
"""
    lines = {
        **dict.fromkeys(["--help", "replay --help", "models", "models level"], 0),
        **dict.fromkeys(["run x.csv --model norml", "serve --model changepoint --segment no"], 2),
        **dict.fromkeys(["run x.csv --model normal", "ab x.csv", "replay x.csv"], 2),
        "send x.csv nowhere": 2,
    }
    subprocess.run([sys.executable, "-c", script, *lines], cwd=tmp_path, capture_output=True)
    assert (tmp_path / "seen").read_text().splitlines() == [f"{s} False" for s in lines.values()]
