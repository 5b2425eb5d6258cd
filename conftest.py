"""Settings shared by the tests and the docstring examples."""

import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from streambayes.datasets import path_of
from tests.not_quick import NOT_QUICK
from tests.spark.cluster_fixture import spark  # noqa: F401

# Tracing makes millions of objects. By default, a tenth of the time goes on searching for cycles.
gc.set_threshold(50_000, 10, 100)
# Or the first of several workers would take three quarters of a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
# Hypothesis mixes in the literals of every module imported so far, and has no setting against it.
# Its examples would then depend on which tests ran before, and on any edit of the source.
providers._get_local_constants = lambda: providers._local_constants


def _is_example_of(package, item):
    return isinstance(item, pytest.DoctestItem) and item.name.startswith(f"streambayes.{package}.")


def _is_quick(item):
    needs_more = {"reference_data", "spark", "browser"} & set(item.fixturenames)
    return not (needs_more or item.get_closest_marker("slow") or item.nodeid.startswith(NOT_QUICK))


def pytest_terminal_summary(terminalreporter, config):
    if config.option.markexpr == "quick":
        terminalreporter.write_line(
            "Left out: the slower tests, and those that need other programs or data. "
            "`make test-all` runs them."
        )


def pytest_itemcollected(item):
    if _is_example_of("spark", item):
        item.add_marker("slow")
        item.add_marker(pytest.mark.filterwarnings("ignore:::pyspark", "ignore::ResourceWarning"))
    if _is_quick(item):
        item.add_marker("quick")


@pytest.fixture(autouse=True)
def _services_for_examples(request):
    """Gives the docstring examples the `spark` session or the running `server` that they name."""
    item = request.node
    if _is_example_of("spark", item) and "spark." in item.dtest.docstring:
        item.dtest.globs["spark"] = request.getfixturevalue("spark")
    if not (_is_example_of("client", item) and "`server`" in item.dtest.docstring):
        yield
        return
    from tests.server.contexts import context_of
    from tests.server.listeners import listening

    with context_of() as context, listening(context, "tcp://:0") as listener:
        item.dtest.globs["server"] = listener.url
        yield


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets with published answers, kept beside the checkout."""
    folder = Path(__file__).resolve().parents[1] / "shared" / "data"
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the reference data are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def flights_file():
    return path_of("flights.csv.zip")
