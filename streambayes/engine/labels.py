"""Text that a model sees as positions in a list."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine import key_types, limits
from streambayes.errors import LimitError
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

    def extended(self, unlisted: pa.Array) -> "Labels":
        new = pc.unique(unlisted)
        if len(self.names) + len(new) > limits.CATEGORIES:
            raise LimitError(
                f"{self.column} has more than {limits.CATEGORIES:,} categories, which is the "
                "limit. If it holds ids, use it as a key; if measurements, use another model."
            )
        return Labels(self.names + tuple(new.to_pylist()), self.column)
