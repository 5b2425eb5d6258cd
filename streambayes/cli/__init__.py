"""The command line. It turns options into objects, and holds no statistics.

Start at `app`, which lists the commands. `plain_line`, or else `typer_app`, splits a line into
options, and `commands/` has what each command does. The options' declarations, and all that reads
rows and writes results, are in `streambayes.jobs`, which the Python functions share. `reload` swaps
the jobs of a running server. `dataclass_cache` and `special_functions` shorten a command's start.
"""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from streambayes.cli.dataclass_cache import caching_dataclasses


def main() -> NoReturn:
    """Run a command, and exit without waiting for JAX to be torn down or a pipe to be read."""
    # As an exception, a request to stop lets unfinished files be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports would bring on collections, which take long and find nothing. `app` starts them again.
    gc.disable()
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    # OpenBLAS's threads would spin for a tenth of a second when NumPy or SciPy starts them.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        with caching_dataclasses():
            from streambayes.cli.app import run_command

            status = run_command(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
