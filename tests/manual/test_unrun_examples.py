"""Checks what can be checked of the examples that need a machine, a bucket or a broker."""

import re
import shlex
import subprocess
import tomllib

import pytest
import typer

from streambayes.cli.typer_app import app
from tests.manual.blocks import BLOCK
from tests.manual.test_pages import PAGES, name_of

COMMAND = re.compile(r"(?:^|[|;&] *)streambayes (.*)", re.MULTILINE)


def arguments_of(line):
    """The words up to the shell's next operator."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    words = [*words, ";"]
    return words[: next(i for i, word in enumerate(words) if word[0] in "|&;<>")]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_script_command_and_config_parses(page):
    commands = typer.main.get_command(app).commands
    for language, _, text in BLOCK.findall(page.read_text()):
        if language == "toml":
            assert tomllib.loads(text)
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
            for line in COMMAND.findall(text.replace("\\\n", " ")):
                name, *arguments = arguments_of(line)
                commands[name].make_context(name, arguments)
