import jax
import pytest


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
