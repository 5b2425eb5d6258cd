"""Parses `--split`, the share of units that each variant is meant to get."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streambayes.errors import UsageError
from streambayes.experiments.design.metrics import split_names
from streambayes.spelling import opt

TrafficSplit = str | Sequence[Any] | Mapping[Any, float | str] | None
"""Variants with their shares, or names alone for an even split, or `any` for no test of it.

A schedule is several of those, as a list or between semicolons, each but the first ending in
`from TIME`.
"""
_FROM = re.compile(r"\s+from\s+(?=[-\d])", re.IGNORECASE)


class Phase(NamedTuple):
    """The shares that hold from some time on. The first phase has no `start`."""

    start: str | None
    shares: dict[str, float]


def parse_phases(split: TrafficSplit) -> list[Phase]:
    """Return the phases of a split that names its variants. One that never changes has one.

    >>> parse_phases("old=90,new=10; old,new from 2024-03-08")[1]
    Phase(start='2024-03-08', shares={'old': 0.5, 'new': 0.5})
    """
    parts = split.split(";") if isinstance(split, str) else split
    if not isinstance(parts, Sequence) or not any(_FROM.search(str(part)) for part in parts):
        return [Phase(None, shares)] if (shares := parse_shares(split)) else []
    phases = []
    for place, part in enumerate(parts):
        text, *start = _FROM.split(part.strip()) if isinstance(part, str) else [part]
        if len(start) != (place > 0) or not (shares := parse_shares(text, fewest=1)):
            raise UsageError(
                f"{opt.split} has the phase {part!r}. Give each phase its shares, and each but the "
                "first its start, as in 'old=90,new=10; old=50,new=50 from 2024-03-08'."
            )
        phases.append(Phase(start[0] if start else None, shares))
    return phases


def write_phase(phase: Phase) -> str:
    """Write a phase as `parse_phases` reads it."""
    names = (name if name.isidentifier() else f'"{name}"' for name in phase.shares)
    shares = ",".join(map("{}={:.15g}".format, names, phase.shares.values()))
    return shares if phase.start is None else f"{shares} from {phase.start}"


def write_split(split: TrafficSplit) -> str:
    """Write a split in one spelling, which `parse_phases` reads.

    >>> write_split({"old": 90, "new": 10}), write_split(None)
    ('old=0.9,new=0.1', 'even')
    """
    return "; ".join(map(write_phase, parse_phases(split))) or str(split or "even")


def parse_shares(split: TrafficSplit, fewest: int = 2) -> dict[str, float]:
    """Return the share of each variant that gets units. One with a share of 0 is left out.

    >>> parse_shares("old=90,new=10,paused=0"), parse_shares("a,b"), parse_shares("any")
    ({'old': 0.9, 'new': 0.1}, {'a': 0.5, 'b': 0.5}, {})
    """
    if split is None or split in ("any", "even"):
        return {}
    weights = _parse_weights(split, fewest)
    total = math.fsum(weights.values())
    shares = {name: weight / total for name, weight in weights.items() if weight}
    if len(shares) < fewest:
        raise UsageError(f"{opt.split} is {split!r}, but two variants must have a share above 0.")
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
        raise UsageError(
            f"{opt.split} is {split!r}, but the first share, the control's, cannot be 0."
        )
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


def _parse_weights(split: Any, fewest: int = 2) -> dict[str, float]:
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
    if len(weights) < max(len(pairs), fewest) or not all(0 <= w < 1e15 for w in weights.values()):
        raise UsageError(
            f"{opt.split} is {split!r}, but it takes each variant once with its share, as in "
            "old=90,new=10; or their names, for an even split; or any, for no test of the split."
        )
    return weights
