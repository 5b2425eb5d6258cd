"""Text that a model sees as positions in a list."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine import key_types, limits
from streambayes.io import key_text
from streambayes.io.arrays import as_text, from_numpy, from_texts, is_valid, values_of

UNLISTED = -1.0


class Labels:
    """An immutable list of labels. A typed label equals its plain text, as a key does."""

    def __init__(self, names: tuple[str, ...], column: str) -> None:
        self.names = names
        self.column = column
        self._listed = from_texts(names)

    def __str__(self) -> str:
        return ", ".join(self.names[:10]) + (", …" if len(self.names) > 10 else "")

    def spell(self, array: pa.Array) -> pa.Array:
        """The labels of a batch as strings, null where missing."""
        array = key_text.decoded(array)
        key_types.reported_type(array.type, self.column)
        text = as_text(key_text.as_text(array))
        present = is_valid(text) & (values_of(pc.binary_length(text), np.int32) > 0)
        if pa.types.is_floating(array.type):
            present &= ~np.isnan(values_of(array, f"f{array.type.byte_width}"))
        return text if present.all() else text.take(from_numpy(np.arange(len(text)), present))

    def positions(self, text: pa.Array) -> NDArray[np.float64]:
        """NaN where a label is missing, and `UNLISTED` where it is not in the list."""
        found = pc.index_in(text, self._listed)
        absent = np.where(is_valid(text), UNLISTED, np.nan)
        return np.where(is_valid(found), values_of(found, np.int32), absent)

    def extended(self, new: pa.Array) -> "Labels":
        """With these labels, which are distinct and not listed, at the end."""
        return Labels(self.names + tuple(new.to_pylist()), self.column)


def excess_labels(column: str, count: int) -> str:
    """The message for a column with more categories than there is room for."""
    problem = f"{column} has more than {limits.CATEGORIES:,} categories, which is the limit."
    if count <= limits.CATEGORIES:
        problem = f"With {count:,} categories in {column}, the keys would not fit in --max-memory."
    return f"{problem} If it holds ids, use it as a key; if measurements, use another model."
