"""Parses `--split`, the share of units that each variant is meant to get."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from streambayes.errors import UsageError
from streambayes.experiments.design.metrics import split_names

TrafficSplit = str | Sequence[Any] | Mapping[Any, float | str] | None
"""Variants with their shares, or names alone for an even split, or `any` for no test of it."""


def parse_shares(split: TrafficSplit) -> dict[str, float]:
    """Return the share of each variant that gets units. One with a share of 0 is left out.

    >>> parse_shares("old=90,new=10,paused=0"), parse_shares("a,b"), parse_shares("any")
    ({'old': 0.9, 'new': 0.1}, {'a': 0.5, 'b': 0.5}, {})
    """
    if split is None or split in ("any", "even"):
        return {}
    weights = _parse_weights(split)
    total = math.fsum(weights.values())
    shares = {name: weight / total for name, weight in weights.items() if weight}
    if len(shares) < 2:
        raise UsageError(f"--split is {split!r}, but two variants must have a share above 0.")
    return shares


def parse_unnamed_shares(split: TrafficSplit) -> list[float]:
    """Return the shares of a plan, which needs no names. Bare numbers are then shares.

    >>> [parse_unnamed_shares(text) for text in ("90,10", "50/50", "a=3,b=1")]
    [[0.9, 0.1], [0.5, 0.5], [0.75, 0.25]]
    """
    if split is not None and not isinstance(split, Mapping):
        parts = re.split("[,/:]", split) if isinstance(split, str) else list(map(str, split))
        if all(re.fullmatch(r"\s*[\d.]+%?\s*", part) for part in parts):
            split = dict(enumerate(parts))
    shares = parse_shares(split)
    if shares and next(iter(_parse_weights(split))) not in shares:
        raise UsageError(f"--split is {split!r}, but the first share, the control's, cannot be 0.")
    return list(shares.values())


def label_variant(value: Any) -> str:
    """Write a variant as a key of its type is written, without spaces around it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def fold_variant(name: str) -> str:
    """Remove what differs between two spellings of a variant.

    That is letter case, a final period, and the form of a character, such as its width.

    >>> {fold_variant(name) for name in ("new", "NEW", "New.", "\uff4e\uff45\uff57")}
    {'new'}
    """
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def _parse_weights(split: Any) -> dict[str, float]:
    if isinstance(split, Mapping):
        pairs = [(label_variant(name), str(weight)) for name, weight in split.items()]
    else:
        parts = split_names(split) if isinstance(split, str) else map(label_variant, split)
        found = (re.fullmatch(r'"?(.*?)"?\s*(?:=([^="]*))?', part, re.DOTALL) for part in parts)
        pairs = [(each[1].strip(), "1" if each[2] is None else each[2]) for each in found if each]
    try:
        weights = {name: float(text.strip().removesuffix("%")) for name, text in pairs}
    except ValueError:
        weights = {}
    if len(weights) < max(len(pairs), 2) or not all(0 <= w < 1e15 for w in weights.values()):
        raise UsageError(
            f"--split is {split!r}, but it takes each variant once with its share, as in "
            "old=90,new=10; or their names, for an even split; or any, for no test of the split."
        )
    return weights
