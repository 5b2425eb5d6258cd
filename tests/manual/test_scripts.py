"""Checks that the manual's `sh` and `toml` blocks parse, and that a test runs each command."""

import re
import subprocess
import tomllib

import pytest

from tests.manual.blocks import BLOCK
from tests.manual.commands import ROOT, commands_of, from_manual
from tests.manual.test_pages import PAGES, name_of


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_script_and_config_parses(page):
    for language, _, text in BLOCK.findall(page.read_text()):
        if language == "toml":
            assert tomllib.loads(text)
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)


def test_each_command_in_a_script_is_taken_by_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    taken = re.findall(r'from_manual\(\s*"(.+?)",\s*"(.+?)"', tests)
    unrun = [
        (name_of(page), line)
        for page in PAGES
        for line in commands_of(page)
        if not any(name == name_of(page) and part in line for name, part in taken)
    ]
    assert unrun == [], "Run it in a test with `from_manual`, or put it in a `console` block"


@pytest.mark.parametrize(
    ("part", "stand_ins"),
    [
        ("serve kafka", {}),
        ("serve kafka", {"a:9093": "127.0.0.1:1"}),
        ("serve kafka", {"a:9093,b:9093": "127.0.0.1:1", "not on the page": ""}),
        ("run kafka", {"localhost:9092": "127.0.0.1:1"}),
    ],
)
def test_a_command_is_withheld_unless_every_address_is_replaced(part, stand_ins):
    with pytest.raises(AssertionError, match="kafka://"):
        from_manual("reference/sources", part, stand_ins)
