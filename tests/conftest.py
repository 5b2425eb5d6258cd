from pathlib import Path

import jax
import pytest

_MATHEMATICS = [
    Path(__file__).resolve().parent / layer
    for layer in ("distributions", "inference", "models", "questions", "testing")
]


def pytest_configure(config):
    about = "of a layer below the engine, and uses quick_compiling; CI compiles it faster still"
    config.addinivalue_line("markers", f"mathematics: {about}")


def pytest_itemcollected(item):
    is_quick = "quick_compiling" in item.fixturenames
    if is_quick and any(map(item.path.is_relative_to, _MATHEMATICS)):
        item.add_marker("mathematics")


@pytest.fixture(scope="module")
def quick_compiling():
    """For tests that run a large program once, where optimising it would take far longer."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def default_jax():
    """Turns 64-bit mode off on all threads, as it is for a user who has set nothing."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)
