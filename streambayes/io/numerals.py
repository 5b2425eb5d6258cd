"""From an Arrow column of any type to float64, strictly."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.arrays import Mask
from streambayes.io.faults import Fault, faults_at
from streambayes.io.notation import AMBIGUOUS, Notation, number_pattern, quantity_pattern
from streambayes.io.units import conversion_factor, unit_of

Floats = NDArray[np.float64]
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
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


def to_numbers(name: str, array: pa.Array, notation: Notation) -> tuple[Floats, list[Fault]]:
    """The column's values, NaN where missing or faulty, and the faults."""
    array = arrays.plain(array)
    kind = array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        values = _floats(array)
        sentinels = _sentinels(notation)
        return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values, []
    if pa.types.is_boolean(kind):
        return _with_gaps(arrays.is_true(array).astype(np.float64), array), []
    if pa.types.is_null(kind):
        return np.full(len(array), np.nan), []
    if pa.types.is_duration(kind):
        return _floats(array.view(pa.int64())) / _PER_SECOND[kind.unit], []
    if kind == pa.month_day_nano_interval():
        parts = arrays.values_of(array, [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
        valid, fixed = arrays.is_valid(array), parts["months"] == 0
        seconds = np.where(
            valid & fixed, parts["days"] * 86400.0 + parts["nanoseconds"] / 1e9, np.nan
        )
        return seconds, faults_at(valid & ~fixed, name, array, "has no fixed length in seconds")
    if pa.types.is_decimal(kind):
        # By way of text, because Arrow's own cast turns 0.3 into 0.30000000000000004.
        return _floats(array.cast(pa.string()).cast(pa.float64())), []
    if arrays.has_offsets(kind):
        text = arrays.as_text(array)
        if unit := unit_of(name, text):
            return _parse_quantities(name, text, notation, unit)
        return _parse(name, text, notation)
    raise UsageError(
        f"{name!r} holds {kind} values, not numbers. Give an expression that makes a number of it"
        + (f", such as epoch({name})." if pa.types.is_temporal(kind) else ".")
    )


def is_one_of(text: pa.Array, words: Iterable[str]) -> Mask:
    """Where the text is one of these lower-case words, whatever its case and padding."""
    import pyarrow.compute as pc

    folded = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    return arrays.is_true(pc.is_in(folded, value_set=arrays.from_texts(words)))


def matches(text: pa.Array, pattern: str) -> Mask:
    """Where the whole of the text fits a regular expression."""
    import pyarrow.compute as pc

    return arrays.is_true(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _floats(array: pa.Array) -> Floats:
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    values = arrays.values_of(array, f"{letter}{kind.byte_width}").astype(np.float64, copy=False)
    return _with_gaps(values, array)


def _with_gaps(values: Floats, array: pa.Array) -> Floats:
    return np.where(arrays.is_valid(array), values, np.nan) if array.null_count else values


def _sentinels(notation: Notation) -> list[float]:
    """The user's words for missing that are numbers, such as -999."""
    return [float(word) for word in notation.missing if _PLAIN_NUMBER.fullmatch(word.strip())]


def _parse(name: str, text: pa.Array, notation: Notation) -> tuple[Floats, list[Fault]]:
    import pyarrow.compute as pc

    values, faults = None, list[Fault]()
    if notation.decimal in (".", "unstated"):
        # Most columns hold only plain numbers and the commonest words for missing.
        absent = pc.is_in(text, value_set=arrays.from_texts(["", "NA", "null", *notation.missing]))
        present = pc.if_else(absent, arrays.text_scalar(None), text) if absent.true_count else text
        values = plain_numbers(present)
    if values is None:
        values, faults = _parse_spellings(name, text, notation)
    if sentinels := _sentinels(notation):
        values = np.where(np.isin(values, sentinels), np.nan, values)
    return values, faults


def plain_numbers(text: pa.Array) -> Floats | None:
    """The numbers, if all of the text is plain ones."""
    try:
        # A failing cast is slow, so a few rows are tried first.
        text.slice(0, 256).cast(pa.float64())
        numbers = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = _floats(numbers)
    # Arrow also takes spellings such as nan(1), which the careful path refuses.
    return values if np.isnan(values).sum() == numbers.null_count else None


def _parse_spellings(name: str, text: pa.Array, notation: Notation) -> tuple[Floats, list[Fault]]:
    import pyarrow.compute as pc

    cells = pc.replace_substring(pc.utf8_trim_whitespace(text), "−", "-")
    values = np.full(len(text), np.nan)
    pending = arrays.is_valid(text) & ~is_one_of(text, notation.missing_words())

    def settle(rows: Mask, problem: str) -> list[Fault]:
        faults = faults_at(rows & pending, name, text, problem)
        pending[rows] = False
        return faults

    faults = []
    if notation.decimal in ("unstated", "either"):
        unsure = AMBIGUOUS if notation.decimal == "either" else AMBIGUOUS.replace("[.,]", ",")
        advice = "may have a decimal mark or a thousands mark (say which with --decimal)"
        faults += settle(matches(cells, unsure), advice)
    allowed = {",": ",", "either": ".,"}.get(notation.decimal, ".")
    for mark in allowed:
        found = pending & matches(cells, number_pattern(mark))
        digits = cells.filter(arrays.from_numpy(found))
        digits = pc.replace_substring_regex(digits, f"[^-+0-9eE{mark}]", "")
        values[found] = _floats(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        pending &= ~found
    if pending.any():
        for value, words in _WORDS.items():
            found = pending & is_one_of(cells, words)
            values[found] = value
            pending &= ~found
    if pending.any():
        other, word = (".", "point") if allowed == "," else (",", "comma")
        advice = f"is a number only with a decimal {word} (for that, give --decimal '{other}')"
        faults += settle(matches(cells, number_pattern(other)), advice)
        for pattern, advice in _NEAR_NUMBERS.items():
            near = settle(matches(cells, pattern), "is not a number")
            faults += [replace(fault, advice=advice) for fault in near]
        faults += settle(pending.copy(), "is not a number")
    return values, faults


def _parse_quantities(
    name: str, text: pa.Array, notation: Notation, unit: str
) -> tuple[Floats, list[Fault]]:
    """The numbers of a column whose cells are written in `unit`, or in one that converts to it."""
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
    has_number = arrays.is_true(is_quantity) & ~is_one_of(text, notation.missing_words())
    values, faults = _parse(name, pc.if_else(arrays.from_numpy(has_number), digits, text), notation)
    faults = [replace(fault, values=text.take(arrays.from_numpy(fault.rows))) for fault in faults]

    written = pc.binary_join_element_wise(prefix, suffix, nothing)
    written = pc.dictionary_encode(pc.if_else(arrays.from_numpy(has_number), written, nothing))
    known = [conversion_factor(each, unit) for each in written.dictionary.to_pylist()]
    factors = np.array(known, np.float64)[arrays.values_of(written.indices, np.int32)]
    factors[(values == 0) & matches(text, r"\s*[-+]?[0.,]+\s*")] = 1
    unlike = np.isnan(factors) & ~np.isnan(values)
    problem = f"is not in {unit}, as the column's first number is (convert the rows to one unit)"
    return _scaled(values, factors), faults + faults_at(unlike, name, text, problem)


def _scaled(values: Floats, factors: Floats) -> Floats:
    """Products rounded to 15 digits, so that 1.1% is exactly the 0.011 that a filter would name."""
    products, converted = values * factors, factors != 1
    distinct, places = np.unique(products[converted], return_inverse=True)
    products[converted] = np.array([float(f"{x:.15g}") for x in distinct.tolist()])[places]
    return products
