"""How a file writes its numbers, carried from reader to selection in a column's metadata."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

import pyarrow as pa

from streambayes.errors import DataError

NULL_WORDS = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>", "\\n"})
"""What programs write for a missing value of any type, in lower case."""

MISSING_WORDS = NULL_WORDS | {"none", "nil", "missing", "n.a.", "-nan", "#na", "nat"}
MISSING_WORDS |= {"-", "--", "---", "–", "—", ".", "..", "...", ":", "?"}
"""What stands for a missing number."""

Mark = Literal[".", ",", "unstated", "either"]
"""The decimal mark. Unstated is a point, but 1,234 is refused; either refuses 1.234 too."""

AMBIGUOUS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_METADATA_KEY = b"streambayes.notation"

_CURRENCIES = (
    r"(?:US|AU?|CA?|NZ|HK|MX|R|S)?\$|[€£¥₹₩₽₺₪฿₫₱₴]|kr|zł|Kč|"
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
)
_MEASURES = (
    "%|‰|[°º] ?[CF]?|℃|℉|[nuµμm]s|s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?|"
    "[kKMGT]i?B|bytes|[kKMG]bps|[kKMG][Bb]/s|[nµμmck]?m|mi|ft|m[²³]|km/h|m/s|mph|[µμmk]?g|lbs?|oz|"
    "m[lL]|[kMG]?Wh?|[mk]V|mAh?|[kMG]?Hz|[hkM]?Pa|m?bar|psi|dBm?|ppm|ppb|rpm|bpm|k?cal|px"
)
"""A list, so that a code such as 12A or 3rd is never taken for a number."""


def quantity_pattern() -> str:
    """A regular expression for a number that may have a unit, with a named group for each part.

    Accountants put a negative amount in brackets, and write zero as "$ -".
    """
    space = "[ \u00a0\u202f\u2009]"
    digits = f"[.,]?[0-9]+(?:(?:[.,'’]|{space})[0-9]+)*[.,]?(?:[eE][-+]?[0-9]+)?"
    return (
        rf"(?P<open>\()?(?P<sign>[-+−])?(?:(?P<prefix>{_CURRENCIES}){space}*)?"
        rf"(?P<inner>\()?(?P<number>[-+−]?{digits}|-)"
        rf"(?:{space}*(?P<suffix>{_CURRENCIES}|{_MEASURES}))?"
        r"(?P<close>\))?"
    )


_quantity = re.compile(quantity_pattern()).fullmatch


def split_quantity(cell: str) -> tuple[str, str]:
    """A cell's number as it is written, and its unit. Other text comes back as it is.

    >>> split_quantity("12,5 °C"), split_quantity("($1,200.00)"), split_quantity("12A")
    (('12,5', '°C'), ('-1,200.00', '$'), ('12A', ''))
    """
    parts = found.groupdict("") if (found := _quantity(cell)) else {}
    if not (unit := parts.get("prefix", "") + parts.get("suffix", "")):
        return cell, ""
    minus = "-" * bool(parts["open"] + parts["inner"])
    return minus + parts["sign"] + ("0" if parts["number"] == "-" else parts["number"]), unit


def number_pattern(mark: str) -> str:
    """A regular expression for numbers with this decimal mark, with or without thousands marks."""
    thousands = "[" + ("," if mark == "." else ".") + " '’\u00a0\u202f\u2009]"
    # Indian grouping has twos before the last three: 12,34,567.
    grouped = (
        f"[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}"
        if mark == "."
        else f"[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+"
    )
    return f"[-+]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class Notation:
    decimal: Mark = "unstated"
    missing: tuple[str, ...] = ()

    def missing_words(self, usual: frozenset[str] = MISSING_WORDS) -> frozenset[str]:
        return usual | {word.strip().lower() for word in self.missing}

    def attach(self, field: pa.Field) -> pa.Field:
        described = json.dumps([self.decimal, self.missing])
        return field.with_metadata({**(field.metadata or {}), _METADATA_KEY: described})

    @staticmethod
    def of(field: pa.Field) -> "Notation":
        described = (field.metadata or {}).get(_METADATA_KEY)
        if described is None:
            return Notation()
        # It may come from a file or a client, and the mark goes into patterns and SQL.
        with suppress(ValueError, TypeError, RecursionError):
            decimal, missing = json.loads(described)
            if decimal in get_args(Mark) and all(isinstance(word, str) for word in missing):
                return Notation(decimal, tuple(missing))
        raise DataError(f"The column {field.name!r} has damaged {_METADATA_KEY.decode()} metadata.")


def marks_shown(cells: Iterable[str]) -> set[Mark]:
    """The decimal marks proved by cells that are numbers under one mark only.

    >>> marks_shown(["1,5", "1.234", "12"]), marks_shown(["1,234"])
    ({','}, set())
    """
    point, comma = (re.compile(number_pattern(mark)).fullmatch for mark in ".,")
    shown: set[Mark] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            text = cell.strip().replace("−", "-")
            text = text if text[0].isdigit() and text[-1].isdigit() else split_quantity(text)[0]
            # An address such as 192.168.100.200 proves nothing about the numbers beside it.
            if text.count(".") < 3 and bool(point(text)) != bool(comma(text)):
                shown.add("." if point(text) else ",")
    return shown
