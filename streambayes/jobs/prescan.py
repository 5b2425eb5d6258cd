"""Scans files before a job starts, for what its engine must know from the first row.

These are the order of day and month in dates, and the levels of text features. A stream can be read
only once, so there the user must state them.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine import limits
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.validate.categoricals import categorical_names, declared_levels
from streambayes.engine.validate.labels import Labels
from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io.arrays import as_text, decode_array, from_numpy, from_texts, is_text_or_bytes
from streambayes.io.columns.names import find_column, require_column, split_list
from streambayes.io.columns.notation import MISSING_WORDS, split_quantity
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import TimeOptions, detect_date_order
from streambayes.io.databases.urls import is_database_url
from streambayes.io.read.frames import Frame
from streambayes.io.sources import ReadOptions, read
from streambayes.io.storage.objects import RemoteObject
from streambayes.io.tables.table import Table
from streambayes.jobs.messages import report_note
from streambayes.jobs.options.run import ModelOptions
from streambayes.spelling import opt

_SAMPLE_ROWS = 10_000
_MAX_LABELS_WITH_UNITS = 12


def can_reread(files: Sequence[str]) -> bool:
    """Return whether all the input is files, tables and frames, which can be read again."""
    return bool(files) and all(
        isinstance(file, RemoteObject | Table | Frame) or (file != "-" and os.path.isfile(file))  # noqa: PTH113
        for file in files
    )


def is_bounded(files: Sequence[str]) -> bool:
    """Return whether all the input is files and queries, whose rows need not be waited for."""
    return bool(files) and all(is_database_url(file) or can_reread([file]) for file in files)


def resolve_date_order(
    options: ModelOptions, files: list[str], reading: ReadOptions
) -> ModelOptions:
    """Return the options with `time_format` set, if the files show the order of day and month.

    Where the files begin with a date like 2/1/2013, any 13/1/2013 settles what it means.
    """
    if options.time is None or options.time_format is not None or not can_reread(files):
        return options
    zone = TimeOptions(options.timezone)
    selector = ColumnSelector(
        keys=(), numbers=(), where=options.where, time=options.time, time_options=zone
    )
    with closing(read(files, selector.columns, reading, all_input=False)) as chunks:
        found = detect_date_order(selector.time_column(chunk.batch) for chunk in chunks)
    return replace(options, time_format=found)


def make_time_reader(
    options: ModelOptions, keys: Sequence[str], labels: Sequence[str] = ()
) -> Callable[[pa.RecordBatch], Floats]:
    """Return a function that gives the event time of each row of a batch, to sort by."""
    from streambayes.io.read.sorting import make_sort_key

    times = TimeOptions(options.timezone, options.time_format)
    return make_sort_key(options.time, times, options.where, keys, labels)


def find_levels(
    options: ModelOptions, files: list[str], reading: ReadOptions
) -> dict[str, list[str]]:
    """Return each text feature's levels: those stated or declared, or else those seen, sorted."""
    given = options.features or ()
    features = split_list(given) if isinstance(given, str) else list(given)
    levels = {
        require_column(c, features, "feature"): list(v) for c, v in (options.levels or {}).items()
    }
    if len(files) == 1 and isinstance(frame := files[0], Frame):
        levels |= declared_levels(frame.given, {"features": features, "levels": levels})
    if can_reread(files):
        unstated = [feature for feature in features if feature not in levels]
        found = _find_categorical(unstated, files, reading)
        found += _find_text([f for f in unstated if f not in found], options, files, reading)
        levels |= {feature: [] for feature in unstated if feature in found}
    elif unlisted := [feature for feature, listed in levels.items() if not listed]:
        example = opt.levels({unlisted[0]: ["a", "b", "c"]})
        raise UsageError(f"A stream is read only once, so list them: {example}.")
    if unlisted := [feature for feature, listed in levels.items() if not listed]:
        for feature, seen in _collect_levels(unlisted, options, files, reading).items():
            report_note(f"The levels of {feature}: {', '.join(seen)}.")
            levels[feature] = seen
    return levels


def _find_categorical(features: Sequence[str], files: list[str], reading: ReadOptions) -> list[str]:
    """Return the features that could be read as numbers, but whose first rows show categories."""
    if not features:
        return []
    heads: dict[str, list[pa.Array]] = {feature: [] for feature in features}
    declared, rows = set(), 0
    columns = ColumnSelector(keys=(), numbers=features).columns
    with closing(read(files, columns, reading, all_input=False)) as chunks:
        for chunk in chunks:
            batch = chunk.batch.slice(0, _SAMPLE_ROWS - rows)
            declared |= {f for f in features if find_column(f, categorical_names(batch.schema))}
            for feature in features:
                if name := find_column(feature, batch.schema.names):
                    heads[feature].append(decode_array(batch.column(name)))
            if (rows := rows + len(batch)) >= _SAMPLE_ROWS:
                break
    return [f for f in features if f in declared or _are_labels_with_units(heads[f])]


def _are_labels_with_units(pieces: list[pa.Array]) -> bool:
    """Return whether text such as 3g, 4g and 5g keeps to a few values, as amounts would not."""
    texts = (as_text(piece).drop_null() for piece in pieces if is_text_or_bytes(piece.type))
    cells = [cell.strip() for text in texts for cell in text.to_pylist()]
    cells = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    distinct = set(cells)
    is_few = len(distinct) <= min(_MAX_LABELS_WITH_UNITS, len(cells) // 2)
    return is_few and sum(bool(split_quantity(cell)[1]) for cell in distinct) > 1


def _find_text(
    features: Sequence[str], options: ModelOptions, files: list[str], reading: ReadOptions
) -> list[str]:
    """Return the features that hold text and no number. Beside a number, text is a bad row."""
    candidates, faulty = list(features), set()
    if not candidates:
        return []
    columns = ColumnSelector(keys=(), numbers=features).columns
    times = TimeOptions(options.timezone, options.time_format)
    with closing(read(files, columns, reading, all_input=False)) as chunks:
        for chunk in chunks:
            for feature in list(candidates):
                selected = ColumnSelector(keys=(), numbers=[feature], time_options=times).apply(
                    chunk.batch
                )
                if selected.invalid:
                    faulty.add(feature)
                if not np.isnan(selected.numbers[0]).all():
                    candidates.remove(feature)
            if not candidates:
                break
    return [feature for feature in candidates if feature in faulty]


def _collect_levels(
    features: list[str], options: ModelOptions, files: list[str], reading: ReadOptions
) -> dict[str, list[str]]:
    """Return the features' distinct values, in the rows that `--where` and `--as-of` leave."""
    timing = TimeSpec.parse(options.time, options.timezone, options.time_format, options.as_of)
    selector = ColumnSelector(
        keys=options.by,
        numbers=(),
        labels=features,
        where=options.where,
        time=timing.column if timing.as_of else None,
        time_options=timing.options,
    )
    seen: dict[str, set[str]] = {feature: set() for feature in features}
    for chunk in read(files, selector.columns, reading):
        selected = selector.apply(chunk.batch)
        kept = np.ones(len(chunk.batch), bool) if selected.kept is None else selected.kept
        if timing.as_of and selected.times and selected.times.dated is not None:
            timing.require_fit(selected.times.dated)
            kept = kept & ~(selected.times.values > timing.as_of.values[0])
        for feature, column in zip(features, selected.labels, strict=True):
            text = Labels((), feature).to_text(column).filter(from_numpy(kept))
            seen[feature].update(pc.unique(text).drop_null().to_pylist())
            if len(seen[feature]) > limits.ENTRIES:
                raise LimitError(
                    f"The feature {feature} is text with more than {limits.ENTRIES} levels, which "
                    "is the limit. Such a column can be a key instead."
                )
    levels = {}
    for feature, found in seen.items():
        if len(names := list(found)) < 2:
            raise DataError(f"The feature {feature} has fewer than two levels: {names}. Drop it.")
        levels[feature] = [names[i] for i in sort_order([from_texts(names)])]
    return levels
