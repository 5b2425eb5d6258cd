"""Commands as processes that start quickly, by forking one that has imported all they need."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import socket
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("streambayes.cli.app", "streambayes.cli.commands.serve", "streambayes.jobs.runtime.run"),
        *("streambayes.server.transport.http.listener", "streambayes.models.conjugate.normal"),
        *("scipy.special", __name__),
    ]
)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return found


@contextmanager
def reserved_port():
    """One that a server may take and leave, and that the system gives to no one else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def request(url, body=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, headers), timeout=60) as reply:
        return json.load(reply)


class Command:
    """Runs in `folder`, and writes to NAME.out and NAME.err there. `prepare` is called first."""

    def __init__(self, line, folder, *, name="serve", prepare=None, cache=None):
        self._stem = Path(folder, name)
        for suffix in (".out", ".err"):
            self._stem.with_suffix(suffix).write_text("")
        arguments = shlex.split(line), self._stem, prepare, cache or Path(folder).parent / "cache"
        self._process = _FORKS.Process(target=_main, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    @property
    def out(self):
        return self._stem.with_suffix(".out").read_text()

    @property
    def err(self):
        return self._stem.with_suffix(".err").read_text()

    @property
    def is_alive(self):
        return self._process.is_alive()

    def url(self, scheme="http"):
        """That of a listener, once the server has announced it."""

        def announced():
            is_alive, found = self.is_alive, re.search(rf"{scheme}://\S*[^/\s](?=/?\n)", self.err)
            assert found or is_alive, self.err
            return found

        return until(announced)[0]

    def stop(self, sent=signal.SIGTERM):
        if self.is_alive:
            os.kill(self.pid, sent)
        return self.wait()

    def wait(self):
        self._process.join(120)
        return self._process.exitcode


def _main(arguments, stem, prepare, cache):
    from streambayes.cli import main
    from streambayes.server import runtime

    # On a busy machine, compiling alone may take the usual time.
    runtime.DRAIN_SECONDS = 60
    os.chdir(stem.parent)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(stem.with_suffix(suffix), os.O_WRONLY | os.O_APPEND), descriptor)
    if prepare:
        prepare()
    sys.argv[1:] = arguments
    main()
