"""Categories and levels: text that a model sees as positions in a list."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine import limits
from streambayes.engine.keys import key_types
from streambayes.errors import LimitError
from streambayes.io.arrays import as_text, from_numpy, from_texts, is_valid, view_values
from streambayes.io.columns import key_text
from streambayes.spelling import opt

UNLISTED = -1.0


class Labels:
    """An immutable list of labels. A typed label equals its plain text, as a key does.

    A list that `is_open` is left to the data, and is replaced by a longer one as they bring more.
    """

    def __init__(self, names: tuple[str, ...], column: str, *, is_open: bool = False) -> None:
        self.names, self.column, self.is_open = names, column, is_open
        self._listed = from_texts(names)

    def __str__(self) -> str:
        return ", ".join(self.names[:10]) + (", …" if len(self.names) > 10 else "")

    def to_text(self, array: pa.Array) -> pa.Array:
        """Return the labels of a batch as strings, null where missing."""
        array = key_text.decode_keys(array)
        key_types.reported_type(array.type, self.column)
        text = as_text(key_text.format_keys(array))
        present = is_valid(text) & (view_values(pc.binary_length(text), np.int32) > 0)
        if pa.types.is_floating(array.type):
            present &= ~np.isnan(view_values(array, f"f{array.type.byte_width}"))
        return text if present.all() else text.take(from_numpy(np.arange(len(text)), present))

    def positions(self, text: pa.Array) -> NDArray[np.float64]:
        """Return each position: NaN where a label is missing, and `UNLISTED` where it is new."""
        found = pc.index_in(text, self._listed)
        absent = np.where(is_valid(text), UNLISTED, np.nan)
        return np.where(is_valid(found), view_values(found, np.int32), absent)

    def extend(self, new: pa.Array) -> "Labels":
        """Return this list with more labels, which are distinct and not listed, at its end."""
        return Labels(self.names + tuple(new.to_pylist()), self.column, is_open=True)

    def merge(self, names: Sequence[str]) -> "Labels":
        """Return this list with those of another's labels that it lacks."""
        theirs = from_texts(names)
        if not len(new := theirs.filter(from_numpy(self.positions(theirs) == UNLISTED))):
            return self
        if (count := len(self.names) + len(new)) > limits.CATEGORIES:
            raise LimitError(describe_excess_labels(self.column, count))
        return self.extend(new)


def count_open(labels: Labels | None) -> int:
    """Return how many labels the data have brought, which is 0 unless the list is open."""
    return len(labels.names) if labels and labels.is_open else 0


def describe_excess_labels(column: str, count: int) -> str:
    """Return the message for a column with more categories than there is room for."""
    problem = f"{column} has more than {limits.CATEGORIES:,} categories, which is the limit."
    if count <= limits.CATEGORIES:
        problem = (
            f"With {count:,} categories in {column}, the keys would not fit in {opt.max_memory}."
        )
    return f"{problem} If it holds ids, use it as a key; if measurements, use another model."
