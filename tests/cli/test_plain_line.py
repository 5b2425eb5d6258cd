"""The parser of plain lines, against Typer."""

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.cli import typer_app
from streambayes.cli.app import COMMANDS
from streambayes.cli.plain_line import parse_plain_line
from streambayes.jobs.options.values import command_line_type

VALUES = [
    "3",
    "-2",
    "007",
    "0.5",
    "1e3",
    "1_0",
    " 4",
    "٣",
    "",
    "-",
    "--",
    "--by",
    "a=b",
    "x\ny",
    "-h",
]
TYPER_COMMANDS = typer.main.get_command(typer_app.app).commands


def parse_with_typer(name, words):
    options = COMMANDS[name].options
    values = TYPER_COMMANDS[name].make_context(name, list(words)).params
    return typer_app.collect_given(options, values)


def assert_same(found, expected):
    assert [(*item, type(item[1])) for item in found.items()] == [
        (*item, type(item[1])) for item in expected.items()
    ]


@pytest.mark.parametrize("name", ["run", "ab"])
def test_every_option_is_parsed_without_typer_as_it_is_with(name):
    options, words = COMMANDS[name].options, ["a.csv"]
    for option in (each for each in options.values() if not each.positional):
        words += [option.flag] + ["3"] * (command_line_type(option) is not bool)
    found = parse_plain_line(options, words)
    assert found.keys() == options.keys()
    assert_same(found, parse_with_typer(name, words))


@settings(max_examples=150)
@given(st.sampled_from(["run", "ab"]), st.data())
def test_a_line_is_either_left_to_typer_or_parsed_as_typer_would(name, data):
    options = COMMANDS[name].options
    of_each_type = {(command_line_type(o), o.type, o.default): o.flag for o in options.values()}
    flags, values = st.sampled_from(list(of_each_type.values())), st.sampled_from(VALUES)
    pairs = st.tuples(flags, values)
    parts = st.one_of(pairs, pairs.map(lambda pair: ["=".join(pair)]), st.tuples(flags | values))
    words = [word for part in data.draw(st.lists(parts, max_size=4)) for word in part]
    if (found := parse_plain_line(options, words)) is not None:
        assert_same(found, parse_with_typer(name, words))


@pytest.mark.parametrize(
    "line", ["", "a --help", "a --valu x", "a --value", "a --top 1 --top 2", "a --follow=yes"]
)
def test_help_and_mistakes_are_left_to_typer(line):
    assert parse_plain_line(COMMANDS["run"].options, line.split()) is None
