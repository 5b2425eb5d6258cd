"""Runs the code blocks of a page of the manual, in order, in the current folder.

A block with a `title` is saved under that name. A `python` block is run, and a `pycon` block is a
doctest. A `console` block is compared with what a terminal shows, where `...` stands for anything.

A command that ends in `&` runs in the background. The page goes on once it has printed the lines
shown under it. Such jobs are numbered as in Bash. `kill %1` or `kill -9 %1` stops one, and the end
of the page stops them all. A job takes a moment to act, so while one runs, a `cat`, a `sort` or a
`curl` without a body is repeated until it shows what the page says.
"""

import doctest
import fcntl
import os
import pty
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
KILL = re.compile(r"kill( -9)? %(\d)")
ONLY_READS = re.compile(r"(?s)cat |sort |curl (?!.*(?:-d|--json|-X) |.*--data)")
PATIENCE_SECONDS = 60


def run_page(page):
    names, jobs = {"__name__": page.stem}, {}
    with ExitStack() as stack:
        if re.search(r" &$", page.read_text(), re.MULTILINE):
            stack.enter_context(_default_ports())
        for language, title, text in BLOCK.findall(page.read_text()):
            if title:
                Path(title).write_text(text)
            elif language == "python":
                exec(text, names)
            elif language == "pycon":
                test = doctest.DocTestParser().get_doctest(text, names, page.stem, str(page), 0)
                runner = doctest.DocTestRunner(optionflags=FLAGS)
                assert not runner.run(test, clear_globs=False).failed
                names = test.globs
            elif language == "console":
                for command, expected in COMMAND.findall(text):
                    _run_command(command, expected, jobs, stack)


def _run_command(command, expected, jobs, stack):
    if command.endswith(" &"):
        job = stack.enter_context(_in_background(command.removesuffix(" &"), expected))
        jobs[max(jobs, default=0) + 1] = job
    elif kill := KILL.fullmatch(command):
        job = jobs.pop(int(kill[2]))
        job.send_signal(signal.SIGKILL if kill[1] else signal.SIGTERM)
        job.communicate()
    else:
        may_repeat = jobs and ONLY_READS.match(command)
        deadline = time.monotonic() + (PATIENCE_SECONDS if may_repeat else 0)
        shown = _on_a_terminal(command)
        while not _matches(expected, shown) and time.monotonic() < deadline:
            time.sleep(0.2)
            shown = _on_a_terminal(command)
        assert _matches(expected, shown), f"$ {command}\n{shown}"
        assert "Error" in expected or "Error" not in shown, f"$ {command}\n{shown}"


def _matches(expected, shown):
    return doctest.OutputChecker().check_output(expected, shown, FLAGS)


def _on_a_terminal(command):
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, shell=True, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m|\r", "", shown.decode())


@contextmanager
def _default_ports():
    """Pages use the default ports, so only one at a time may start servers."""
    with Path(tempfile.gettempdir(), "streambayes-manual.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _in_background(command, expected):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(f"exec env {command}", shell=True, text=True, **pipes) as job:
        try:
            shown = "".join(job.stdout.readline() for _ in expected.splitlines())
            assert _matches(expected, shown), f"$ {command} &\n{shown}"
            yield job
        finally:
            if job.poll() is None:
                job.terminate()
                job.communicate()


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
