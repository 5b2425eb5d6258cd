"""The `streambayes` commands in the manual's `sh` blocks, for the tests that run them.

Such a command needs a service or files that its page does not make. A test makes those, takes the
command from the page with `from_manual`, and checks the result.
"""

import csv
import os
import re
import shlex
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest

from tests.manual.blocks import BLOCK

ROOT = Path(__file__).parents[2]
COMMAND = re.compile(r"(?:^|[|;&] *)streambayes (.*)", re.MULTILINE)
ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}


def commands_of(page):
    """Yield what follows `streambayes` in each command, up to the shell's next operator."""
    for language, _, text in BLOCK.findall(page.read_text()):
        for line in COMMAND.findall(text.replace("\\\n", " ")) if language == "sh" else ():
            words = shlex.shlex(line, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            words = [*words, ";"]
            end = next(i for i, word in enumerate(words) if set(word) <= set("|&;<>"))
            yield shlex.join(words[:end])


def from_manual(page, part, stand_ins=None):
    """Return the one command of docs/PAGE.md that contains `part`, with `stand_ins` put in.

    It fails unless every stand-in is used, every URL then leads to loopback, and every path is
    relative. So an edit to a page cannot send a test to another machine or folder.
    """
    (line,) = (each for each in commands_of(ROOT / f"docs/{page}.md") if part in each)
    for shown, stand_in in (stand_ins or {}).items():
        assert shown in line, line
        line = line.replace(shown, stand_in)
    for scheme, hosts in re.findall(r"(\w+)://(?:\w+@)?([^/\s']*)", line):
        if scheme in ENDPOINTS:
            hosts = os.environ[ENDPOINTS[scheme]].removeprefix("http://")
        assert all(re.fullmatch(r"127\.0\.0\.1:\d+", host) for host in hosts.split(",")), line
    assert not any(word.startswith(("/", "~")) for word in shlex.split(line)), line
    return line


def means_of(pairs):
    """The mean of each key's values, to compare with `means_in`."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return pytest.approx({key: fmean(values) for key, values in groups.items()})


def means_in(rows, key):
    """Each key's estimated mean, from a snapshot's rows. By default it is the sample's mean."""
    return {row[key]: float(row["mean"]) for row in rows if row["parameter"] == "mean"}


def printed(outcome):
    """The rows that a command has printed."""
    assert outcome.status == 0, outcome.err
    return list(csv.DictReader(outcome.out.splitlines()))
