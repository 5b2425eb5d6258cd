"""From a name as the user typed it to the column that it means."""

import re
import unicodedata
from collections.abc import Sequence

from streambayes.errors import UsageError, unknown_name


def find(name: str, names: Sequence[str]) -> str | None:
    """The column so named, forgiving surrounding spaces and then letter case.

    >>> find("delay", ["carrier", " Delay"])
    ' Delay'
    """
    for fold in (str, str.strip, folded):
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


def require(name: str, names: Sequence[str], kind: str = "column") -> str:
    """Like `find`, but an unknown name is an error that lists the near ones."""
    found = find(name, names)
    if found is None:
        raise unknown_name(kind, name, names)
    return found


def split_list(text: str) -> list[str]:
    """The parts between the commas that lie outside all quotes and brackets.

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


def folded(name: str) -> str:
    """A name without the differences that `find` forgives."""
    return unicodedata.normalize("NFC", name).strip().casefold()
