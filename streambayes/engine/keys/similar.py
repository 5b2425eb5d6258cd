"""Finds keys that differ only in how they were typed, such as in case or in outer spaces."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.engine.keys.hash_tables import TextTable
from streambayes.io import arrays
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import matches

_NUMBER = r"[-+]?(?:0*\d{1,15}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?"
_NARROW = {wide: wide - 0xFEE0 for wide in range(ord("！"), ord("～") + 1)}
"""From each full-width character to the ASCII one."""
_TEXT_FOLDS: dict[str, tuple[Callable[[str], str], str]] = {
    "outer spaces": (str.strip, "trim({})"),
    "full-width letters": (lambda key: key.translate(_NARROW), "translate({}, {wide}, {narrow})"),
    "a final period": (lambda key: key.rstrip("."), "rtrim({}, '.')"),
    "Unicode form": (partial(unicodedata.normalize, "NFC"), "nfc_normalize({})"),
    "letter case": (str.lower, "lower({})"),
}
"""Each way in which text may differ, with what removes it in Python and in SQL."""
_EXAMPLES = 3
_EXAMINED = 1000


@dataclass(frozen=True)
class SimilarKeys:
    """`count` sets of keys differ only in some `ways`, and `expression` makes one key of each."""

    count: int
    examples: list[list[str]]
    ways: list[str]
    expression: str


def similar_keys(name: str, keys: pa.Array) -> SimilarKeys | None:
    """Find similar keys among the distinct values of a key column, if there are any.

    >>> found = similar_keys("city", pa.array(["Paris", "Rome", "paris "]))
    >>> found.examples, found.expression
    ([['Paris', 'paris ']], 'lower(trim(city))')
    """
    if keys.type not in key_text.STRINGS:
        return None
    keys = keys.drop_null()
    folded = _fold(keys)
    if folded.equals(keys) or pc.ascii_upper(folded).equals(keys):
        return None
    codes = TextTable().assign(folded)
    shared = np.flatnonzero(np.bincount(codes) > 1)
    if not len(shared):
        return None
    rows = np.flatnonzero(np.isin(codes, shared[:_EXAMINED]))
    sets: dict[int, list[str]] = {}
    for code, key in zip(codes[rows], keys.take(arrays.from_numpy(rows)).to_pylist(), strict=True):
        sets.setdefault(code, []).append(key)
    ways, expression = _explain(name, list(sets.values()), keys)
    examples = [sorted(each)[:_EXAMPLES] for each in list(sets.values())[:_EXAMPLES]]
    return SimilarKeys(len(shared), examples, ways, expression)


def _fold(keys: pa.Array) -> pa.Array:
    """Return each key in the one spelling that all keys like it share."""
    if pc.all(pc.string_is_ascii(keys), min_count=0).as_py():
        folded = pc.ascii_lower(pc.ascii_trim_whitespace(keys))
    else:
        folded = pc.utf8_normalize(pc.utf8_lower(pc.utf8_trim_whitespace(keys)), "NFD")
        if (is_wide := pc.match_substring_regex(folded, "[！-～]")).true_count:
            narrow = (key.translate(_NARROW) for key in folded.filter(is_wide).to_pylist())
            folded = pc.replace_with_mask(
                folded, is_wide, arrays.from_texts(narrow).cast(keys.type)
            )
    if pc.ends_with(folded, ".").true_count:
        folded = pc.ascii_rtrim(folded, ".")
    is_digits = pc.ascii_is_decimal(folded)
    if is_digits.true_count and pc.starts_with(folded, "0").true_count:
        folded = pc.if_else(is_digits, pc.ascii_lpad(pc.ascii_ltrim(folded, "0"), 1, "0"), folded)
    may_be_number = pc.less(folded, arrays.text_scalar(":").cast(folded.type))
    rows = np.flatnonzero(arrays.is_true(pc.and_not(may_be_number, is_digits)))
    rows = rows[matches(folded.take(arrays.from_numpy(rows)), _NUMBER)]
    if not len(rows):
        return folded
    numbers = key_text.format_keys(folded.take(arrays.from_numpy(rows)).cast(pa.float64()))
    is_number = np.zeros(len(folded), np.bool_)
    is_number[rows] = True
    return pc.replace_with_mask(folded, arrays.from_numpy(is_number), numbers.cast(folded.type))


def _explain(name: str, sets: list[list[str]], keys: pa.Array) -> tuple[list[str], str]:
    """Return how the keys within each set differ, and the SQL that removes those differences."""
    needs_no_quotes = re.fullmatch(r"[^\W\d]\w*|\w+\(.*\)|.*(\|\||::).*", name, re.DOTALL)
    sql = column = name if needs_no_quotes else '"' + name.replace('"', '""') + '"'

    def count_without(left_out: str | None) -> int:
        """Count the keys that remain of the sets when all differences but one are removed."""
        spellings = [key for each in sets for key in each]
        for way, (fold, _) in _TEXT_FOLDS.items():
            spellings = spellings if way == left_out else list(map(fold, spellings))
        return len(set(spellings))

    fewest = count_without(None)
    ways = [way for way in _TEXT_FOLDS if count_without(way) > fewest]
    wide = "".join(sorted({c for each in sets for key in each for c in key if ord(c) in _NARROW}))
    narrow = wide.translate(_NARROW).replace("'", "''")
    for way in ways:
        sql = _TEXT_FOLDS[way][1].format(sql, wide=f"'{wide}'", narrow=f"'{narrow}'")
    if any(re.search("[\t\r\n]", key) for each in sets for key in each):
        # SQL's trim removes only spaces.
        sql = sql.replace(f"trim({column})", f"trim({column}, ' ' || chr(9) || chr(10) || chr(13))")
    if fewest > len(sets):
        ways.append("the spelling of a number")
        has_words = not matches(keys, rf"\s*(?:{_NUMBER})?\s*").all()
        sql = f"coalesce(try({column} * 1)::TEXT, {sql})" if has_words else f"{column} * 1"
    return ways, sql
