import os
from pathlib import Path

import jax
import pytest

from streambayes.cli import jax_settings
from streambayes.cli.jax_settings import configure_jax
from streambayes.engine import spec
from streambayes.engine.kernels import history
from streambayes.engine.kernels.gpu import device, segments

EVENTS = "k,x\na,1\nb,0\na,1\na,0\n"
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
MODEL = "--model bernoulli --value x --by k"


@pytest.fixture
def settings(command, monkeypatch):
    """What the real `configure_jax` would set. This process keeps its own."""
    jax.devices()
    asked = {}
    monkeypatch.setattr(jax_settings, "configure_jax", configure_jax)
    monkeypatch.setattr(jax_settings, "cache_folder", lambda _: None)
    monkeypatch.setattr(jax.config, "update", asked.__setitem__)
    monkeypatch.setenv(PREALLOCATE, "")  # So that it is put back afterwards.
    monkeypatch.delenv(PREALLOCATE)
    return asked


def test_only_the_cpu_is_started_unless_a_gpu_is_asked_for(settings, monkeypatch):
    monkeypatch.setattr(device, "find_device", lambda _: None)
    configure_jax([None, "cpu"])
    assert (settings["jax_platforms"], os.environ.get(PREALLOCATE)) == ("cpu", None)
    configure_jax([None, "GPU"])
    assert (settings["jax_platforms"], os.environ.get(PREALLOCATE)) == ("cpu,cuda", "false")


@pytest.mark.parametrize("name", ["run", "serve", "replay"])
def test_an_absent_gpu_is_refused_before_anything_is_read_or_written(name, command, settings):
    if jax.default_backend() != "cpu":
        pytest.skip("there is a GPU")
    Path("job.toml").write_text('device = "gpu"')
    Path("bad.csv").write_text("k,x\na,7\n")  # Were it read, the status would be 1.
    for asking, named in {
        "--device gpu": "--device gpu",
        "--config job.toml": 'device = "gpu"',
    }.items():
        outcome = command(f"{name} bad.csv {MODEL} --out result.csv {asking}")
        assert (outcome.status, outcome.out) == (2, "")
        assert f"{named} needs a GPU, and JAX finds none" in outcome.err
    assert {path.name for path in Path().iterdir()} == {"job.toml", "bad.csv"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "home", "kernel", "column"),
    [
        ("run", segments, "reduce_events", "mean"),
        ("replay --winner w.toml", history, "predict_steps", "n"),
    ],
)
def test_the_option_reaches_the_kernels(line, home, kernel, column, command, monkeypatch):
    usual = command(f"{line} events.csv {MODEL}", EVENTS).column(column)
    results, real = [], getattr(home, kernel)
    monkeypatch.setattr(spec, "find_device", {"gpu": jax.devices()[0]}.get)
    monkeypatch.setattr(home, kernel, lambda *given: results.append(real(*given)) or results[-1])
    assert command(f"{line} events.csv {MODEL} --device gpu").column(column) == usual
    assert jax.tree.leaves(results)[0].committed
    assert not any("device" in path.read_text() for path in Path().glob("*.toml"))
