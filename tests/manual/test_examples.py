"""Runs the scripts in examples/."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.processes import request

ROOT = Path(__file__).parents[2]
SCRIPTS = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem != "live"]


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_an_example_runs_and_prints(script, scratch, capfd):
    runpy.run_path(str(script), run_name="__main__")
    assert capfd.readouterr().out.strip()


@pytest.mark.slow
def test_the_live_demo_serves_the_flights(scratch):
    command = [sys.executable, "-m", "examples.live", "--rate", "1000000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as demo:
        try:
            dashboard = demo.stdout.readline().split()[-1]
            assert any("327,346 used" in line for line in demo.stdout)
            rows = request(f"{dashboard}snapshot?parameter=mean")
        finally:
            os.killpg(demo.pid, signal.SIGINT)
    assert (sum(row["n"] for row in rows), demo.returncode) == (327_346, 0)
