import os
import sys
from pathlib import Path

import pytest

from streambayes.datasets import NAMES, path_of


@pytest.fixture
def scratch(tmp_path, tmp_path_factory, monkeypatch):
    """A reader's folder, with the sample data in it and the command on the path."""
    for name in NAMES:
        (tmp_path / name).symlink_to(path_of(name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("COLUMNS", "100")
    return tmp_path
