import os

import pytest

from tests.io.databases.server import find_programs, postgres_server


@pytest.fixture(scope="module")
def server():
    if not os.environ.get("CI"):
        pytest.importorskip("adbc_driver_postgresql")
        if find_programs() is None:
            pytest.skip("PostgreSQL is not installed")
    with postgres_server() as server:
        yield server


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
