"""Every model with every set of options works or is refused, as the manual's tables say."""

import re
from itertools import compress, product
from pathlib import Path

import pytest

import streambayes as sb
from tests.combinations.subjects import SUBJECTS
from tests.combinations.workings import arguments_of, check

WINDOWS = ((), ("--window",), ("--window", "--slide"))
SWITCHES = ("--half-life", "--expire", "--pool", "--state", "replay")
COMBINATIONS = [
    (*windows, *compress(SWITCHES, chosen))
    for windows in WINDOWS
    for chosen in product((False, True), repeat=len(SWITCHES))
]
CAUSES = {"--pool": "pool", "replay": "score", "--half-life": "half_life"}
"""The word for an option in a refusal, where that is not the option itself."""
# Every pair of options that combine, over a model that merges and one that does not.
COVERING = [
    ("poisson", ("--window", "--slide", "--pool", "--state")),
    ("poisson", ("--half-life", "--expire", "--pool", "--state")),
    ("poisson", ("--half-life", "--expire", "--state", "replay")),
    ("level", ("--window", "--state", "replay")),
]


def _tables():
    page = (Path(__file__).parents[2] / "docs/reference/combinations.md").read_text()
    for table in re.findall(r"(?m)(?:^\|.*\n)+", page):
        head, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        yield [cell.strip("`") for cell in head], rows


(HEAD, MODELS), (_, CLASHES), *_ = _tables()
TAKES = {
    label: {option for option, cell in zip(HEAD[1:], cells, strict=True) if cell == "yes"}
    for labels, *cells in MODELS
    for label in re.findall("`(.*?)`", labels)
}


def obstacles(subject, options):
    rows = [row for row in CLASHES if f"`{subject}` takes both" not in row[2]]
    clashes = [{cell.strip("`") for cell in row[:2]} for row in rows]
    clashing = [clash for clash in clashes if clash <= set(options)]
    return (set(options) - TAKES[str(subject)]).union(*clashing)


def test_the_manual_has_every_model_once():
    listed = [label for labels, *_ in MODELS for label in re.findall("`(.*?)`", labels)]
    assert sorted(listed) == sorted(map(str, SUBJECTS))


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_a_combination_is_accepted_or_else_refused_for_its_cause(subject):
    for options in (each for each in COMBINATIONS if "--state" not in each):
        arguments = arguments_of(subject, options)
        for make in (sb.ScoringEngine, _replay) if "replay" in options else (sb.Engine,):
            if causes := obstacles(subject, options):
                with pytest.raises(
                    sb.UsageError, match="|".join(CAUSES.get(c, f"`{c[2:]}`") for c in causes)
                ):
                    make(**arguments)
            else:
                make(**arguments)


def _replay(model, **arguments):
    return sb.Replay(model, **arguments)


def _cases():
    for subject, options in product(SUBJECTS, COMBINATIONS):
        if str(subject) in TAKES and not obstacles(subject, options):
            marks = [] if (str(subject), options) in COVERING else [pytest.mark.exhaustive]
            yield pytest.param(
                subject, options, marks=marks, id=" ".join([f"{subject}:", *options])
            )


@pytest.mark.slow
@pytest.mark.parametrize(("subject", "options"), list(_cases()))
def test_an_accepted_combination_works(subject, options, tmp_path, quick_compiling):
    check(subject, options, tmp_path / "state")
