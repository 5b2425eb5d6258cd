import jax
import pytest

from streambayes.engine.kernels.gpu import schedule


@pytest.fixture(scope="session")
def device():
    """A GPU if there is one. Named as a `jax.Device`, the CPU gets the same kernels."""
    return jax.local_devices()[0]


@pytest.fixture
def narrow_rounds(monkeypatch):
    """Eight keys make a round, so that a small test has both rounds and tails."""
    monkeypatch.setattr(schedule, "ROUND_BYTES", 0)
