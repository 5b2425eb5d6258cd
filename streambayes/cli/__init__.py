"""The command line. It turns options into objects, and holds no statistics.

Start at `app`, which lists the commands. `options/` declares and parses their options, and
`commands/` has what each command does. `jobs/` builds an engine from options and writes its
results, and `runtime/` reads the input and feeds it to the jobs.
"""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    """Run a command, and exit without waiting for JAX to be torn down or a pipe to be read."""
    # As an exception, a request to stop lets unfinished files be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports would bring on several full collections, which take long and find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    try:
        from streambayes.cli.app import run_command

        status = run_command(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
