"""The page on architecture, and the list of slower tests, name only files that exist."""

import re
from pathlib import Path

from tests.not_quick import NOT_QUICK

ROOT = Path(__file__).parents[1]


def test_every_path_on_the_page_is_in_the_package():
    page = (ROOT / "docs/project/architecture.md").read_text()
    paths = set(re.findall(r"`([\w/]+(?:\.pyi?|/))`", page)) - {"streambayes/"}
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / "streambayes" / path).exists()] == []


def test_what_the_quick_suite_leaves_out_exists():
    assert [path for path in NOT_QUICK if not (ROOT / path.split("::")[0]).exists()] == []
