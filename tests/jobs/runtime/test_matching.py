"""Changes to the models of a state, on a restart."""

import re
import shutil
from pathlib import Path

import pytest

import streambayes as sb
from tests.cli.changing import write_config
from tests.server.contexts import chunk, context_of, normal

X = {"model": "normal", "value": "x", "by": "k"}
Y = X | {"value": "y"}


@pytest.fixture
def run(command):
    """Add a row to the events, and run these models over them."""
    Path("events.csv").write_text("k,x,y,t\n")

    def run(*tables):
        with Path("events.csv").open("a") as file:
            file.write("a,1,10,0\n")
        write_config("c.toml", [each | {"out": "/dev/null"} for each in tables])
        return command("run events.csv --config c.toml --state state")

    return run


def held(name):
    engine = sb.Engine.load("state", number=name)
    return engine.arguments["value"], engine.counts.used


def test_unnamed_models_keep_their_states_and_names_wherever_they_move(run):
    run(X, Y)
    assert "Model" not in run(Y, X).err
    assert (held(0), held(1)) == (("x", 2), ("y", 2))
    assert "Model 0 is removed" in run(Y).err
    assert "Model 1 is now named why" in run(Y | {"name": "why"}).err
    back = run(Y | {"name": "why"}, X).err
    assert "Model 0 is back with its state. It has missed the 2 rows" in back
    assert (held(0), held("why")) == (("x", 3), ("y", 5))
    assert not list(Path("state").glob("removed*"))


def test_an_added_model_starts_from_now_and_takes_no_ones_files(run):
    run(X, Y)
    run(Y)
    assert "Model 2 is new, and starts from now" in run(X | {"by": "t"}, Y).err
    assert (held(0), held(1), held(2)) == (("x", 1), ("y", 3), ("x", 1))


@pytest.mark.parametrize("name", [{}, {"name": "mine"}])
def test_a_typo_is_refused_and_the_advice_starts_that_model_alone_anew(run, name):
    run(X | name, Y)
    refused = run(X | name | {"value": "x + t"}, Y)
    assert refused.status == 2
    assert f"has x for `value`, not x + t. So model {name.get('name', 0)} cannot" in refused.err
    new = re.search('name = "(.*?)"', refused.err)[1]
    assert run(X | {"value": "x + t", "name": new}, Y).status == 0
    assert (held(new), held(1), held(name.get("name", "0"))[0]) == (("x + t", 2), ("y", 3), "x")


def test_an_added_model_that_would_refuse_every_batch_is_refused(run):
    run(X | {"time": "t"})
    added = Y | {"time": "t", "half_life": "1h"}
    assert "Model 1: `half_life` has a unit" in run(X | {"time": "t"}, added).err


def test_a_misspelt_name_keeps_the_state(run):
    run(X | {"name": "errors"})
    assert "Model errors is now named erors" in run(X | {"name": "erors"}).err
    assert held("erors") == ("x", 2)


def test_twins_that_both_change_must_be_named(run):
    run(X | {"half_life": 1}, X | {"half_life": 2})
    assert "not clear which" in run(X | {"half_life": 3}, X | {"half_life": 4}).err
    run(X | {"half_life": 2, "name": "b"}, X | {"half_life": 1, "name": "a"})
    changed = run(X | {"half_life": 3, "name": "a"}, X | {"half_life": 4, "name": "b"})
    assert "Model a keeps its state, under its new `half_life`" in changed.err
    assert sb.Engine.load("state", number="a").tag.number == 0


def test_a_removed_model_is_shown_backed_up_and_deleted_only_on_request(run, command):
    run(X | {"name": "ex"}, Y)
    Path("state/changes-0.jsonl").write_text("{}\n")
    assert "first take it out of the config" in command("delete state ex").err
    run(Y)
    assert "Removed, and given by --number: ex" in command("show state").err
    command("merge state --state backup")
    assert command("delete state ex").status == 0
    assert not list(Path("state").glob("*-0.*"))
    assert command("show backup --number ex --parameter mean").column("n") == ["1"]
    assert "Model ex is new" in run(X | {"name": "ex"}, Y).err


def test_a_model_that_returns_after_an_idle_one_does_not_read_its_files_again(run):
    run(X)
    run(Y | {"name": "idle", "where": "y < 0"})
    run(X)
    assert held(0) == ("x", 2)


def test_a_journal_is_replayed_under_the_models_that_wrote_it(run):
    with context_of(normal(), normal(value="y"), state=Path("live")) as context:
        context.coordinator.push([chunk(k=["a"] * 2, x=[1.0, 2], y=[3.0, 4])]).durable.result()
        shutil.copytree("live", "state")
    assert run(X | {"value": "t", "name": "t"}, Y | {"half_life": 5}).status == 0
    assert (held("t"), held(1)) == (("t", 1), ("y", 3))
    run(X)
    assert held(0) == ("x", 3)


def test_states_merge_by_what_their_models_are(run, command):
    run(X, Y)
    Path("state/changes-0.jsonl").write_text('"x"\n')
    Path("state").rename("other")
    run(Y, X)
    assert command("merge state other --state state").status == 0
    assert (held(0), held(1)) == (("y", 3), ("x", 3))
    assert Path("state/changes-1.jsonl").read_text() == '"x"\n'


@pytest.mark.parametrize("names", [["7"], ["../x"], ["a b"], [""], ["é"], ["a", "A"]])
def test_a_name_is_unique_and_no_number(run, names):
    outcome = run(*(X | {"name": name} for name in names))
    assert outcome.status == 2
    assert re.search("will not do|Two models are named", outcome.err)
