"""Parses an Arrow column of any type to float64.

A cell that is in doubt is reported, not guessed.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.column import Column
from streambayes.io.columns.notation import AMBIGUOUS, DecimalMark, number_pattern, quantity_pattern
from streambayes.io.columns.text_bytes import TextBytes
from streambayes.io.columns.units import column_unit, conversion_factor
from streambayes.spelling import opt

Floats = NDArray[np.float64]
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""For each of Arrow's units of time."""
_TRIED_ROWS = 256
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_WORDS = {
    1.0: ("true", "yes", "t", "y"),
    0.0: ("false", "no", "f", "n"),
    np.inf: ("inf", "+inf", "infinity", "+infinity"),
    -np.inf: ("-inf", "-infinity"),
}
TRUTH_WORDS = frozenset(_WORDS[1.0] + _WORDS[0.0])
_NEAR_NUMBERS = {
    r"\([0-9][0-9.,]*\)|[0-9][0-9.,]*-": "If it is negative, write it with a leading minus.",
    r"[-+()0-9eE.,'’\pZ]*": "",
    quantity_pattern(): "It has a unit, but the column's first number has none.",
    r"[-+]?[0-9][0-9.,]* ?[^0-9]+": (
        "To drop the text after each number, give an expression with rtrim or replace."
    ),
}
"""Advice on cells that are almost numbers. The first pattern to match gives it."""


def parse_numbers(column: Column) -> Floats:
    """Return a column's numbers, with NaN where a cell is missing or is flagged as invalid.

    Booleans are 0 and 1, and durations are in seconds. Raises UsageError for a type that holds no
    numbers.
    """
    name, array = column.name, arrays.decode_array(column.cells)
    kind = array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return _drop_sentinels(_to_floats(array), column)
    if pa.types.is_boolean(kind):
        return _nan_where_null(arrays.is_true(array).astype(np.float64), array)
    if pa.types.is_null(kind):
        return np.full(len(array), np.nan)
    if pa.types.is_duration(kind):
        return _to_floats(array.view(pa.int64())) / TICKS_PER_SECOND[kind.unit]
    if kind == pa.month_day_nano_interval():
        parts = arrays.view_values(array, [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
        valid, fixed = arrays.is_valid(array), parts["months"] == 0
        column.flag(valid & ~fixed, "has no fixed length in seconds")
        return np.where(valid & fixed, parts["days"] * 86400.0 + parts["nanoseconds"] / 1e9, np.nan)
    if pa.types.is_decimal(kind):
        # By way of text, because Arrow's own cast turns 0.3 into 0.30000000000000004.
        return _to_floats(array.cast(pa.string()).cast(pa.float64()))
    if arrays.is_text_or_bytes(kind):
        unit = column_unit(name, text := arrays.as_text(array))
        return _parse_quantities(column, text, unit) if unit else _parse_text(column, text)
    raise UsageError(
        f"{name!r} holds {kind} values, not numbers. Give an expression that makes a number of it"
        + f", such as epoch({name})" * pa.types.is_temporal(kind)
        + f', or a condition such as "{name} IS NOT NULL".'
    )


def is_one_of(text: pa.Array, words: Iterable[str]) -> Mask:
    """Mark the cells that are one of these lower-case words, whatever their case and padding."""
    import pyarrow.compute as pc

    folded = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return arrays.is_true(pc.is_in(folded, value_set=arrays.from_texts(words)))


def matches(text: pa.Array, pattern: str) -> Mask:
    """Mark the cells that match a regular expression as a whole."""
    import pyarrow.compute as pc

    return arrays.is_true(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def null_words(text: pa.Array, words: Sequence[str]) -> pa.Array:
    """Replace the cells that are exactly one of these words by null. Quicker than `is_one_of`."""
    import pyarrow.compute as pc

    longest = max(len(word.encode()) for word in words)
    if not (arrays.is_valid(text) & (TextBytes(text).sizes() <= longest)).any():
        return text
    found = pc.is_in(text, value_set=arrays.from_texts(words))
    return pc.if_else(found, arrays.text_scalar(None), text) if found.true_count else text


def _to_floats(array: pa.Array) -> Floats:
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    values = arrays.view_values(array, f"{letter}{kind.byte_width}").astype(np.float64, copy=False)
    return _nan_where_null(values, array)


def _nan_where_null(values: Floats, array: pa.Array) -> Floats:
    return np.where(arrays.is_valid(array), values, np.nan) if array.null_count else values


def _drop_sentinels(values: Floats, column: Column) -> Floats:
    """Replace the user's words for missing that are numbers, such as -999, by NaN."""
    has_comma = column.notation.decimal == ","
    words = (w.replace(",", ".") if has_comma else w for w in column.notation.missing)
    sentinels = [float(w) for w in words if _PLAIN_NUMBER.fullmatch(w.strip())]
    return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values


def _parse_text(column: Column, text: pa.Array) -> Floats:
    """Parse `text`, which stands for the column's cells. Errors quote the cells themselves."""
    values, others = _parse_plain_cells(text, column.notation.decimal)
    if len(others):
        part, cells = column.take(others), text.take(arrays.from_numpy(others))
        found = None
        if column.notation.decimal in (".", "unstated"):
            # These are mostly the commonest words for missing, or have an exponent.
            words = ["", "NA", "null", *column.notation.missing]
            found = cast_plain_numbers(null_words(cells, words))
        values = values.copy()
        values[others] = _parse_any_spelling(part, cells) if found is None else found
        column.invalid.extend(replace(bad, rows=others[bad.rows]) for bad in part.invalid)
    return _drop_sentinels(values, column)


def _parse_plain_cells(text: pa.Array, mark: DecimalMark) -> tuple[Floats, Positions]:
    """Parse the cells that are only a sign, digits and the mark. Also return where others are."""
    import pyarrow.compute as pc

    def cast(cells: pa.Array, is_plain: Mask) -> tuple[Floats, Positions]:
        numbers = _to_floats(arrays.null_unless(cells, is_plain).cast(pa.float64()))
        return numbers, np.flatnonzero(~is_plain & arrays.is_valid(text))

    if mark in (".", "unstated"):
        sifted = TextBytes(text)
        if sifted.are_short_digits():
            # Arrow parses integers in half the time.
            return _to_floats(text.cast(pa.int64())), np.empty(0, np.int64)
        is_likely = ~(sifted.is_empty() | sifted.has_byte_outside("-", "9"))
        # The cast fails at a cell such as 1-2, and slowly at many, so a few are tried first.
        with suppress(pa.ArrowInvalid):
            if len(text) > _TRIED_ROWS:
                arrays.null_unless(text[:_TRIED_ROWS], is_likely[:_TRIED_ROWS]).cast(pa.float64())
            return cast(text, is_likely)
    fraction = {",": "(,[0-9]+)?", "either": ""}.get(mark, r"(\.[0-9]+)?")
    is_plain = matches(text, f"-?[0-9]+{fraction}")
    return cast(pc.replace_substring(text, ",", ".") if mark == "," else text, is_plain)


def cast_plain_numbers(text: pa.Array) -> Floats | None:
    """Return the numbers if Arrow's cast takes every cell, and otherwise None."""
    try:
        # A failing cast is slow, so a few rows are tried first.
        text[:_TRIED_ROWS].cast(pa.float64())
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = _to_floats(numbers)
    # Arrow also takes spellings such as nan(1), which the careful path refuses.
    return values if np.isnan(values).sum() == numbers.null_count else None


def _parse_any_spelling(column: Column, text: pa.Array) -> Floats:
    """The slow path: parse thousands marks, decimal commas and words, and explain what is left."""
    import pyarrow.compute as pc

    cells = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
    values, decimal = np.full(len(text), np.nan), column.notation.decimal
    pending = arrays.is_valid(text) & ~is_one_of(text, column.notation.missing_words())

    def claim(rows: Mask) -> Mask:
        """Return those of the rows that no earlier test has claimed."""
        found: Mask = rows & pending
        pending[found] = False
        return found

    if decimal in ("unstated", "either"):
        unsure = AMBIGUOUS if decimal == "either" else AMBIGUOUS.replace("[.,]", ",")
        problem = f"may have a decimal mark or a thousands mark (say which with {opt.decimal})"
        column.flag(claim(matches(cells, unsure)), problem)
    for mark in {",": ",", "either": ".,"}.get(decimal, "."):
        found = claim(matches(cells, number_pattern(mark)))
        digits = cells.filter(arrays.from_numpy(found))
        digits = pc.replace_substring_regex(digits, f"[^-+0-9eE{mark}]", "")
        values[found] = _to_floats(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    if pending.any():
        for value, words in _WORDS.items():
            values[claim(is_one_of(cells, words))] = value
    if pending.any():
        other, word = (".", "point") if decimal == "," else (",", "comma")
        problem = f"is a number only with a decimal {word} (for that, give {opt.decimal(other)})"
        column.flag(claim(matches(cells, number_pattern(other))), problem)
        for pattern, advice in _NEAR_NUMBERS.items():
            column.flag(claim(matches(cells, pattern)), "is not a number", advice)
        column.flag(pending, "is not a number")
    return values


def _parse_quantities(column: Column, text: pa.Array, unit: str) -> Floats:
    """Parse a column whose cells are written in `unit`, or in a unit that converts to it."""
    import pyarrow.compute as pc

    nothing = arrays.text_scalar("")
    parts = pc.extract_regex(pc.utf8_trim_whitespace(text), f"^(?:{quantity_pattern()})$")
    outer, sign, prefix, inner, number, suffix, closing = parts.flatten()
    opening, dash = pc.binary_join_element_wise(outer, inner, nothing), arrays.text_scalar("-")
    is_nil = pc.and_(pc.equal(number, dash), pc.not_equal(prefix, nothing))
    number = pc.if_else(is_nil, arrays.text_scalar("0"), number)
    is_quantity = pc.equal(pc.binary_length(opening), pc.binary_length(closing))
    minus = pc.replace_substring(opening, "(", "-")
    digits = pc.binary_join_element_wise(minus, sign, number, nothing)
    has_number = arrays.is_true(is_quantity) & ~is_one_of(text, column.notation.missing_words())
    values = _parse_text(column, pc.if_else(arrays.from_numpy(has_number), digits, text))

    written = pc.binary_join_element_wise(prefix, suffix, nothing)
    written = pc.dictionary_encode(pc.if_else(arrays.from_numpy(has_number), written, nothing))
    known = [conversion_factor(each, unit) for each in written.dictionary.to_pylist()]
    factors = np.array(known, np.float64)[arrays.view_values(written.indices, np.int32)]
    factors[(values == 0) & matches(text, r"\s*[-+]?[0.,]+\s*")] = 1
    problem = f"is not in {unit}, as the column's first number is (convert the rows to one unit)"
    column.flag(np.isnan(factors) & ~np.isnan(values), problem)
    return _scale(values, factors)


def _scale(values: Floats, factors: Floats) -> Floats:
    """Multiply and round to 15 digits, so that 1.1% is exactly the 0.011 that a filter names."""
    products, converted = values * factors, factors != 1
    distinct, inverse = np.unique(products[converted], return_inverse=True)
    products[converted] = np.array([float(f"{x:.15g}") for x in distinct.tolist()])[inverse]
    return products
