"""The commands that work on the files of a state, and load no model: `checkpoints` and `backup`."""

import csv
import sys
from pathlib import Path

from streambayes.errors import UsageError
from streambayes.io.checkpoint.backup import back_up
from streambayes.io.checkpoint.folder import read_state
from streambayes.io.checkpoint.older import describe_kept, require_kept
from streambayes.io.write.atomic import require_local, translate_write_errors
from streambayes.io.write.sinks import is_terminal_output
from streambayes.jobs.messages import print_message
from streambayes.jobs.options.stored import StoredOptions


def list_checkpoints(options: StoredOptions) -> None:
    """Print the kept checkpoints, oldest first: as a table on a terminal, and as CSV in a pipe."""
    require_kept(folder := Path(options.folder))
    rows = describe_kept(folder)
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    if not is_terminal_output():
        csv.writer(sys.stdout, lineterminator="\n").writerows(lines)
        return
    cells = [[f"{v:,}" if isinstance(v, int) else v or "" for v in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for time, *numbers, note in cells:
        print(time.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note, sep="  ")


def backup(options: StoredOptions) -> None:
    """Copy a state to a new folder, without locking it."""
    require_local(options.target, "a backup is a folder on a disk. Make it, and then upload it")
    with read_state(options.folder) as reader:
        if reader is None:
            raise UsageError(f"There is no state in {options.folder}.")
        with translate_write_errors(options.target):
            back_up(reader, Path(options.target))
    for note in reader.notes:
        print_message(note)
    print_message(f"{options.target} is a copy of {options.folder}.")
