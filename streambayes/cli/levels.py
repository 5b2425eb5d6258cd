"""Finds the levels of text features, in a pass of its own over the files."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.cli import values
from streambayes.cli.event_time import can_reread
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions
from streambayes.engine import limits
from streambayes.engine.categoricals import categorical_names
from streambayes.engine.labels import Labels
from streambayes.engine.ordering import sort_order
from streambayes.engine.timing import Timing
from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io.arrays import as_text, from_numpy, from_texts, has_offsets, plain
from streambayes.io.names import find, require, split_list
from streambayes.io.notation import MISSING_WORDS, split_quantity
from streambayes.io.selection import Selection
from streambayes.io.sources import ReadOptions, read
from streambayes.io.times import TimeOptions

_FIRST_ROWS = 10_000
_MOST_LABELS_WITH_UNITS = 12


def levels_for(options: ModelOptions, files: list[str], how: ReadOptions) -> dict[str, list[str]]:
    """Those that were stated and, for other text features, those seen, in rising order."""
    given = options.features or ()
    features = split_list(given) if isinstance(given, str) else list(map(str, given))
    levels = {require(c, features, "feature"): v for c, v in values.levels(options.levels).items()}
    if can_reread(files):
        unstated = [feature for feature in features if feature not in levels]
        columns = _categorical_columns(unstated, files, how)
        others = [feature for feature in unstated if feature not in columns]
        texts = _holding_text(others, options, files, how)
        levels |= {feature: [] for feature in unstated if feature in (*columns, *texts)}
    elif unlisted := [feature for feature, listed in levels.items() if not listed]:
        raise UsageError(f"A stream is read only once, so list them: --levels {unlisted[0]}=a,b,c.")
    if unlisted := [feature for feature, listed in levels.items() if not listed]:
        for feature, seen in _seen(unlisted, options, files, how).items():
            tell(f"The levels of {feature}: {', '.join(seen)}.")
            levels[feature] = seen
    return levels


def _categorical_columns(features: Sequence[str], files: list[str], how: ReadOptions) -> list[str]:
    """Those that could be read as numbers, but whose first rows show them to be categories."""
    if not features:
        return []
    heads: dict[str, list[pa.Array]] = {feature: [] for feature in features}
    declared, rows = set(), 0
    columns = Selection(keys=(), numbers=features).columns
    with closing(read(files, columns, how, all_input=False)) as chunks:
        for chunk in chunks:
            batch = chunk.batch.slice(0, _FIRST_ROWS - rows)
            declared |= {f for f in features if find(f, categorical_names(batch.schema))}
            for feature in features:
                if name := find(feature, batch.schema.names):
                    heads[feature].append(plain(batch.column(name)))
            if (rows := rows + len(batch)) >= _FIRST_ROWS:
                break
    return [f for f in features if f in declared or _are_labels_with_units(heads[f])]


def _are_labels_with_units(pieces: list[pa.Array]) -> bool:
    """Whether text such as 3g, 4g and 5g keeps to a few values, as amounts would not."""
    texts = (as_text(piece).drop_null() for piece in pieces if has_offsets(piece.type))
    cells = [cell.strip() for text in texts for cell in text.to_pylist()]
    cells = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    distinct = set(cells)
    is_few = len(distinct) <= min(_MOST_LABELS_WITH_UNITS, len(cells) // 2)
    return is_few and sum(bool(split_quantity(cell)[1]) for cell in distinct) > 1


def _holding_text(
    features: Sequence[str], options: ModelOptions, files: list[str], how: ReadOptions
) -> list[str]:
    """Those with text in them and no number. One number makes all its text a matter of bad rows."""
    candidates, faulty = list(features), set()
    if not candidates:
        return []
    columns = Selection(keys=(), numbers=features).columns
    times = TimeOptions(options.timezone, options.time_format)
    with closing(read(files, columns, how, all_input=False)) as chunks:
        for chunk in chunks:
            for feature in list(candidates):
                selected = Selection(keys=(), numbers=[feature], time_options=times).apply(
                    chunk.batch
                )
                if selected.faults:
                    faulty.add(feature)
                if not np.isnan(selected.numbers[0]).all():
                    candidates.remove(feature)
            if not candidates:
                break
    return [feature for feature in candidates if feature in faulty]


def _seen(
    features: list[str], options: ModelOptions, files: list[str], how: ReadOptions
) -> dict[str, list[str]]:
    """In the rows that `--where` and `--as-of` leave."""
    timing = Timing.of(options.time, options.timezone, options.time_format, options.as_of)
    selection = Selection(
        keys=values.keys(options.by),
        numbers=(),
        labels=features,
        where=options.where,
        time=timing.column if timing.as_of else None,
        time_options=timing.options,
    )
    seen: dict[str, set[str]] = {feature: set() for feature in features}
    for chunk in read(files, selection.columns, how):
        selected = selection.apply(chunk.batch)
        kept = np.ones(len(chunk.batch), bool) if selected.kept is None else selected.kept
        if timing.as_of and selected.times and selected.times.dated is not None:
            timing.require_fit(selected.times.dated)
            kept = kept & ~(selected.times.values > timing.as_of.values[0])
        for feature, column in zip(features, selected.labels, strict=True):
            text = Labels((), feature).spell(column).filter(from_numpy(kept))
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
