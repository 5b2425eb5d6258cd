"""The logs that a server keeps in its state folder: change points, old windows, rejected rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from streambayes.io.atomic import open_atomic, write_errors


def merge_logs(folders: Sequence[str], into: Path) -> None:
    """Write each log into a folder, with the lines of all `folders`, which may include that one."""
    logs = [path for folder in folders for path in Path(folder).glob("*.jsonl")]
    for name in sorted({path.name for path in logs}):
        with open_atomic(str(into / name)) as merged, write_errors(str(into / name)):
            for path in logs:
                if path.name == name:
                    _copy_whole_lines(path, merged)


def _copy_whole_lines(path: Path, target: BinaryIO) -> None:
    """A server may be in the middle of writing the last."""
    with path.open("rb") as source:
        target.writelines(line for line in source if line.endswith(b"\n"))
