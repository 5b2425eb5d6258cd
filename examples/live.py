"""Starts a server, and feeds it a year of flights in order, a day each second, until Ctrl-C.

Its arguments go to `streambayes send`, as in `--rate 50000`.
"""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import pyarrow.csv
import pyarrow.parquet

from streambayes.datasets import path_of

STREAMBAYES = [sys.executable, "-m", "streambayes"]
MODEL = ["--value", "arr_delay", "--by", "origin,dest", "--time", "time_hour", "--half-life", "14d"]


def main(folder: Path) -> None:
    with ZipFile(path_of("flights.csv.zip")) as archive, archive.open("flights.csv") as file:
        flights = pyarrow.csv.read_csv(file).select(["time_hour", "origin", "dest", "arr_delay"])
    pyarrow.parquet.write_table(flights.sort_by("time_hour"), folder / "flights.parquet")

    # Port 0 is any that is free. The server says which it got.
    serve = [*STREAMBAYES, "serve", *MODEL, "--listen", "tcp://:0", "--http", "0"]
    serve += ["--state", folder / "state"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            _, listening, dashboard = (server.stderr.readline() for _ in range(3))
            print(f"{dashboard}Ctrl-C stops it.", flush=True)
            send = [*STREAMBAYES, "send", folder / "flights.parquet", listening.split()[-1]]
            subprocess.run([*send, *(sys.argv[1:] or ["--rate", "1000"])], check=True)
            server.wait()
        except KeyboardInterrupt:
            # From a terminal the server has had the same signal, and is stopping by itself.
            with suppress(subprocess.TimeoutExpired):
                server.wait(2)
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
