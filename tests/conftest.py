import jax
import pytest


@pytest.fixture(scope="module")
def quick_compiling():
    """For tests that run a large program once, where optimising it would take far longer."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
