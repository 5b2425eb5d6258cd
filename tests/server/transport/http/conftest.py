import pytest

from tests.server.transport.http.serving import serving


@pytest.fixture(scope="module", autouse=True)
def _compiles_quickly(quick_compiling):
    pass


@pytest.fixture
def served():
    with serving(push_seconds=0.01) as served:
        yield served
