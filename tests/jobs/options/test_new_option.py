"""A model option that is added as docs/project/contributing.md says works everywhere."""

import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streambayes as sb

DECLARATIONS = """\
    slip: float | None = _setting("P", "The chance that an outcome is recorded wrongly.")
    negate: bool = _setting(None, "Count failures.")
"""
FIELDS = """\
    slip: Numbers = 0.0
    negate: bool = static(default=False)
"""
USES = """
import contextlib, io, pathlib
import streambayes as sb
from streambayes.cli.app import run_command

def command(line, status=0):
    with contextlib.redirect_stderr(text := io.StringIO()):
        assert run_command(line.split()) == status, text.getvalue()
    return text.getvalue()

def stored(folder):
    prior = sb.Engine.load(folder).prior
    return prior.slip, prior.negate

prior = sb.Engine("bernoulli", value="x", slip=0.5, negate=True).prior
assert (prior.slip, prior.negate) == (0.5, True)

run = "run events.csv --model bernoulli --value x --out out.csv"
command(f"{run} --slip 0.25 --negate --state flags")
assert stored("flags") == (0.25, True)
assert "slip=0.25" in command(f"{run} --state flags", 2)
assert "It is for --model bernoulli" in command(f"{run} --slip 1".replace("bernoulli", "normal"), 2)
command(f"{run} --state older")

pathlib.Path("c.toml").write_text("slip = 0.125\\nnegate = true")
command("serve events.csv --model bernoulli --value x --out out.csv --config c.toml --state served")
assert stored("served") == (0.125, True)

command(f"{run} --slip 0.25,0.5 --negate --log-score-only --winner w.toml".replace("run", "replay"))
assert "bernoulli slip=0.5" in pathlib.Path("out.csv").read_text()
command("run events.csv --config w.toml --out out.csv --state won")
assert stored("won") == (0.25, True)
command("run --help")
"""


def insert(path, before, text):
    source = path.read_text()
    assert source.count(before) == 1
    path.write_text(source.replace(before, text + before))


@pytest.mark.slow
def test_an_option_added_in_two_files_works_everywhere(command, tmp_path):
    line = "run events.csv --model bernoulli --value x --state older"
    assert command(line, "x\n1\n0\n1\n").status == 0
    package = Path(sb.__file__).parent
    copy = shutil.copytree(package, tmp_path / "streambayes")
    model = copy / Path(inspect.getfile(sb.BetaBernoulli)).relative_to(package)
    insert(copy / "options.py", "    components: int", DECLARATIONS)
    insert(model, "    name: ClassVar", FIELDS)
    insert(model, "class BetaBernoulli(", "from streambayes.pytree import static\n")
    done = subprocess.run(
        [sys.executable, "-c", USES],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert "--slip" in done.stdout
