"""What only a real process shows: pipes, terminals, signals and the cache."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pyarrow as pa
import pytest

import streambayes as sb
from streambayes import progress
from streambayes.cli import jax_settings

COMMAND = [sys.executable, "-m", "streambayes"]
RUN = [*COMMAND, "run", "--model", "bernoulli", "--value", "x", "--by", "k"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def send_rows(process):
    """Enough for one batch, with the pipe left open."""
    batch = pa.record_batch({"k": ["a"] * 70_000, "x": [1] * 70_000})
    writer = pa.ipc.new_stream(process.stdin, batch.schema)
    writer.write_batch(batch)
    process.stdin.flush()
    return writer


def shown_on(terminal):
    """All up to when its other side is closed, which is an error to the reader."""
    shown = b""
    with suppress(OSError):
        while part := os.read(terminal, 4096):
            shown += part
    os.close(terminal)
    return shown


def test_a_terminal_gets_a_table_with_escapes_made_harmless():
    ours, theirs = pty.openpty()
    events = b"k,x\n\x1b[2J,1\n[red]a,0\n"
    subprocess.run([*RUN, "-"], input=events, stdout=theirs, check=True)
    os.close(theirs)
    lines = shown_on(ours).decode().splitlines()
    assert lines[1].split() == [r"\x1b[2J", "p", "1", "0.667", "0.236", "0.158", "0.987", "-0.69"]
    assert lines[2].startswith("[red]a ")


def test_a_closed_pipe_ends_the_run_quietly_with_its_files_whole(tmp_path):
    with subprocess.Popen([*RUN, "--rejects", "bad.csv"], **PIPES) as process:
        process.stdout.close()
        process.stdin.write(b"k,x\na,1\nb,2\n")
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert "x is 2" in (tmp_path / "bad.csv").read_text()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_silent_pipe_gets_its_timed_snapshot_and_a_signal_leaves_nothing_behind(tmp_path, sent):
    with subprocess.Popen([*RUN, "--every", "0.1s", "--rejects", "bad.csv"], **PIPES) as process:
        send_rows(process)
        assert process.stdout.readline().startswith(b"snapshot,k,")
        assert b",a,p,70000," in process.stdout.readline()
        process.send_signal(sent)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + sent)
    assert not list(tmp_path.iterdir())


def test_a_long_run_shows_its_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    pipes = PIPES | {"stderr": theirs}
    with subprocess.Popen(
        [*RUN, "--every", "0.1s"], **pipes, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        writer = send_rows(process)
        process.stdout.readline()
        time.sleep(progress._QUIET_SECONDS)
        writer.write_batch(pa.record_batch({"k": ["b"], "x": [1]}))
        writer.close()
        process.stdin.close()
        assert b"70,001 rows" in shown_on(ours)


def test_the_version_and_completion_come_without_jax():
    asked = {"_STREAMBAYES_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    asked["COMP_WORDS"] = "streambayes run --mod"
    for arguments, more, answer in ((["--version"], {}, sb.__version__), ([], asked, "--model")):
        env = os.environ | more | {"PYTHONPROFILEIMPORTTIME": "1"}
        done = subprocess.run([*COMMAND, *arguments], env=env, capture_output=True, text=True)
        assert done.stdout.split()[-1] == answer
        assert "jaxlib" not in done.stderr


def test_an_empty_kernel_is_dropped_from_the_cache(tmp_path):
    (folder := tmp_path / "kernels").mkdir()
    (folder / "empty-cache").touch()
    (folder / "sound-cache").write_bytes(b"code")
    jax_settings._remove_empty_entries(folder)
    assert [entry.name for entry in folder.iterdir()] == ["sound-cache"]
