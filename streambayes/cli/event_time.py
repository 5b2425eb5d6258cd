"""What a pass does about time before any model sees a row."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from streambayes.cli.options import ModelOptions
from streambayes.io.numerals import Floats
from streambayes.io.selection import Selection
from streambayes.io.sources import ReadOptions, read
from streambayes.io.times import TimeOptions, settled_format


def can_reread(files: Sequence[str]) -> bool:
    return bool(files) and all(file != "-" and Path(file).is_file() for file in files)


def with_date_order(options: ModelOptions, files: list[str], how: ReadOptions) -> ModelOptions:
    """Where the files begin with a date like 2/1/2013, any 13/1/2013 settles what it means."""
    if options.time is None or options.time_format is not None or not can_reread(files):
        return options
    zone = TimeOptions(options.timezone)
    selection = Selection(
        keys=(), numbers=(), where=options.where, time=options.time, time_options=zone
    )
    with closing(read(files, selection.columns, how, all_input=False)) as chunks:
        found = settled_format(selection.time_column(chunk.batch) for chunk in chunks)
    return replace(options, time_format=found)


def time_reader(
    options: ModelOptions, keys: Sequence[str], labels: Sequence[str] = ()
) -> Callable[[pa.RecordBatch], Floats]:
    from streambayes.io.sorting import times_to_sort_by

    how = TimeOptions(options.timezone, options.time_format)
    return times_to_sort_by(options.time, how, options.where, keys, labels)
