"""Says which keys are meant by some values of their columns, as when keys are dropped."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, as_text, is_true
from streambayes.io.columns.key_text import BYTES, decode_keys, format_keys
from streambayes.io.columns.names import require_column


@dataclass(frozen=True)
class KeyPattern:
    """The keys that have one of the listed `values` in each listed column, given by its position.

    Values are plain text as keys are, so 7 and "7" are the same. None stands for null.

    >>> pattern = KeyPattern.of(["city", "year"], (), {"year": [2023, "2024"]})
    >>> pattern.matches([pa.array(["Rome", "Oslo"]), pa.array([2024, 2025])], 2)
    array([ True, False])
    """

    values: Mapping[int, Sequence[bytes | None]]

    @classmethod
    def of(cls, names: Sequence[str], key: Sequence[Any], columns: Mapping[str, Any]) -> Self:
        """Make the pattern of a whole `key`, or of a value or a list for some `columns`."""
        if not names:
            raise UsageError("The model has no keys, so there is none to drop.")
        if len(key) != (0 if columns else len(names)):
            raise UsageError(f"Give a value for each of {list(names)}, or name some of them.")
        values = {place: _spell([value]) for place, value in enumerate(key)}
        for name, given in columns.items():
            is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
            place = names.index(require_column(name, names, "key column"))
            values[place] = values.get(place, []) + _spell(given if is_many else [given])
        return cls(values)

    def matches(self, columns: Sequence[pa.Array], count: int) -> Mask:
        """Return which of `count` keys are meant. They may be given as their text."""
        found = np.ones(count, bool)
        for place, values in self.values.items():
            column, wanted = decode_keys(columns[place]), pa.array(values, BYTES)
            spellings = [format_keys(column)]
            if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
                # A snapshot writes these with their zone, or with all their places.
                spellings.append(as_text(column))
            elif pa.types.is_floating(column.type):
                wanted = pa.array([v and v.removesuffix(b".0") for v in values], BYTES)
            found &= np.any([is_true(pc.is_in(s.cast(BYTES), wanted)) for s in spellings], axis=0)
        return found


def _spell(values: Iterable[Any]) -> list[bytes | None]:
    texts: list[bytes | None] = []
    for value in values:
        try:
            texts += format_keys(decode_keys(pa.array([value]))).cast(BYTES).to_pylist()
        except OverflowError:
            texts.append(str(value).encode())
        except (pa.ArrowException, UnicodeError):
            raise UsageError(f"{str(value)[:60]!r} cannot be the value of a key.") from None
    return texts
