"""Matches a name as the user typed it to the column that it means."""

import re
import unicodedata
from collections.abc import Sequence

from streambayes.errors import UsageError, unknown_name


def find_column(name: str, names: Sequence[str]) -> str | None:
    """Return the column of this name or None, ignoring surrounding spaces and then letter case.

    Raises UsageError if several columns match equally well.

    >>> find_column("delay", ["carrier", " Delay"])
    ' Delay'
    """
    for fold in (str, str.strip, fold_name):
        wanted = fold(name)
        matches = [candidate for candidate in names if fold(candidate) == wanted]
        if len(matches) == 1:
            return matches[0]
        if matches:
            advice = "Spell it exactly" if len(set(matches)) > 1 else "Rename all but one"
            raise UsageError(
                f"The name {name!r} is ambiguous: {len(matches)} columns are called "
                f"{' or '.join(map(repr, dict.fromkeys(matches)))}. {advice}."
            )
    return None


def require_column(name: str, names: Sequence[str], kind: str = "column") -> str:
    """Return the column of this name, or raise an error that lists the similar names."""
    found = find_column(name, names)
    if found is None:
        raise unknown_name(kind, name, names)
    return found


def split_list(text: str) -> list[str]:
    """Split text at the commas that lie outside all quotes and brackets.

    >>> split_list('a, round(b, 1), "c,d"')
    ['a', 'round(b, 1)', '"c,d"']
    """
    cuts, depth = [-1], 0
    for token in re.finditer(r"""(?<!\w)'[^']*'|"[^"]*"|[][(),]""", text):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == "," and depth <= 0:
            cuts.append(token.start())
    parts = (text[a + 1 : b].strip() for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True))
    return [part for part in parts if part]


def fold_name(name: str) -> str:
    """Return a name without the differences that `find_column` ignores."""
    return unicodedata.normalize("NFC", name).strip().casefold()
