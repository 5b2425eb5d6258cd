"""Makes each allowed change to a server in the middle of a stream, and counts the events lost."""

import tempfile
from pathlib import Path

from tests.cli.changing import CHANGES, change_in_stream

WAYS = {"sighup": "SIGHUP", "kill": "kill -9, restart", "both": "SIGHUP, kill -9 within 0.5 s"}

if __name__ == "__main__":
    print(f"{len(CHANGES)} changes in each run: {'; '.join(CHANGES)}.")
    with tempfile.TemporaryDirectory() as root:
        for way, title in WAYS.items():
            Path(root, way).mkdir()
            events, faults = change_in_stream(Path(root, way), [way] * len(CHANGES), batches=50)
            gap = faults.pop("against a fresh run")
            print(
                f"{title}: {events:,} events, {sum(faults.values())} lost or counted twice. "
                f"The new prior differs from a fresh run by {gap:g}."
            )
