import csv
import io
import shlex
from dataclasses import dataclass
from pathlib import Path

import jax
import pytest

from streambayes.cli import app, jax_settings


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def column(self, name):
        assert self.status == 0, self.err
        return [row[name] for row in csv.DictReader(io.StringIO(self.out))]


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command line in this process, in a scratch folder. `events` becomes events.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nowhere")
    monkeypatch.setattr(jax_settings, "configure_jax", lambda *_: None)

    def command(line, events=None):
        if events is not None:
            Path("events.csv").write_text(events)
        return Outcome(app.run_command(shlex.split(line)), *capfd.readouterr())

    return command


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
