"""A child made by fork has none of its parent's threads, so it is told instead of left waiting."""

import subprocess
import sys

PROGRAM = """
import os, signal, sys, warnings

import streambayes as sb
from tests.server.contexts import context_of, normal
from tests.server.listeners import listening, used

warnings.simplefilter("ignore")
rows = {"k": ["a", "b"], "x": [1.0, 2.0]}
with context_of() as context, listening(context) as listener:
    engine, producer = normal(), sb.Producer(listener.url)
    ab = sb.Experiments(variant="k", control="a", metric="x", row_per_unit=True)
    engine.update(rows)
    if not (child := os.fork()):
        signal.alarm(60)
        calls = [normal, engine.snapshot, producer.flush, ab.snapshot]
        calls += [lambda f=f: f(rows) for f in (engine.update, producer.send, ab.update)]
        for call in calls:
            try:
                call()
            except sb.UsageError as error:
                print(error, flush=True)
        producer.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    producer.send(rows)
    producer.close()
    assert used(context) == 2
"""


def test_a_forked_child_gets_a_clear_error_and_the_parent_goes_on():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("cannot be used in a child process made by fork") == 7
