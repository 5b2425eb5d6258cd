"""Runs the examples of the README and the manual, and checks their links.

With `DRAW_PICTURES=1`, a picture that a page both shows and draws is copied to docs/images.
"""

import os
import re
import runpy
import shutil
from pathlib import Path

import pytest

from tests.manual.blocks import run_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The page on Spark runs in the cluster of tests/spark.
RUN_HERE = [page for page in PAGES if page.stem != "spark"]
INDEXES = (ROOT / "README.md", ROOT / "docs/reference/README.md")


def name_of(page):
    return str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/")


def links_of(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    return [(page.parent / target).resolve() for target in targets]


@pytest.mark.slow
@pytest.mark.parametrize("page", RUN_HERE, ids=name_of)
def test_a_page_shows_what_happens(page, scratch, default_jax):
    run_page(page)
    for picture in links_of(page) if os.environ.get("DRAW_PICTURES") else ():
        if picture.suffix == ".png" and Path(picture.name).exists():
            shutil.copyfile(picture.name, picture)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [target for target in links_of(page) if not target.exists()] == []


def test_the_page_of_options_is_that_of_their_declarations():
    script = runpy.run_path(str(ROOT / "docs/site/options.py"))
    assert script["PAGE"].read_text() == script["write_page"](), "`make docs` writes it again"


def test_every_page_is_in_an_index():
    listed = {target for index in INDEXES for target in links_of(index)}
    assert set(PAGES[1:]) <= listed
