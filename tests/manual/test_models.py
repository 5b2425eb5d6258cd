"""Holds the manual's list of models to the catalogue."""

import dataclasses
import re
from pathlib import Path

import pytest

from streambayes.models.catalogue import CATALOGUE
from tests.combinations.subjects import SUBJECTS

PAGE = Path(__file__).parents[2] / "docs/reference/models.md"


def parameters_of(prior):
    """Return the names in text such as `a=1,b`, each with its default or None."""
    pairs = re.findall(r"(\w+)(?:=([\d.e-]+))?", "" if prior.startswith("None") else prior)
    return {name: float(default) if default else None for name, default in pairs}


def listed_priors():
    """Yield each row's model, such as `normal --known mean`, and the parameters of its prior."""
    tables = PAGE.read_text().partition("## Every model")[2]
    for line in re.findall(r"(?m)^\| \[?`\w.*", tables):
        model, _, _, prior, _ = line.strip("| ").split(" | ")
        yield re.search("`(.*?)([ =][A-Z])?`", model)[1], parameters_of(prior)


def test_every_class_in_the_catalogue_has_one_row():
    assert sorted(model for model, _ in listed_priors()) == sorted(map(str, SUBJECTS))


@pytest.mark.parametrize("subject", SUBJECTS, ids=str)
def test_a_row_has_its_class_s_parameters_and_defaults(subject):
    defaults = {field.name: field.default for field in dataclasses.fields(subject.model)}
    for name, default in dict(listed_priors())[str(subject)].items():
        assert name in defaults
        if default is not None and defaults[name] is not None:
            assert default == defaults[name]


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_row_has_all_that_the_catalogue_says_of_the_prior(name):
    described = parameters_of(CATALOGUE[name].prior.partition(":")[0])
    assert described.items() <= dict(listed_priors())[name].items()
