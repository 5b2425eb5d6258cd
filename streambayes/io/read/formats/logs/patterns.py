"""Extracts the named groups of a regular expression from lines, with Arrow's RE2.

RE2 takes linear time whatever the pattern, so no line of a log can stall a reader.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.columns.numbers import null_words
from streambayes.io.read.formats.logs.cells import ParsedLines
from streambayes.spelling import LazyText, opt

_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\\\]])*+\]"
    r"|(?P<group>\((?:\?P?<(?P<name>\w+)>|(?!\?)))",
    re.DOTALL,
)
"""Quoted text, an escape, a class, or the opening of a group. Only the last has a real bracket."""
_WORD = r"\pL\pM\pN_"


class PatternLog:
    """The `LogFormat` of the user's pattern, which may match any part of a line."""

    problem = LazyText("does not match {pattern}")

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self.names: Sequence[str] | None = list_groups(pattern)

    def parse(self, lines: pa.Array, needed: Sequence[str]) -> ParsedLines:
        groups = extract_groups(lines, self._pattern, needed)
        found = groups.drop_null()

        def extract(names: Sequence[str]) -> list[pa.Array]:
            return [null_words(found.field(name), ["", "-"]) for name in names]

        return ParsedLines(arrays.is_valid(groups), needed, extract)


def list_groups(pattern: str) -> list[str]:
    r"""Return the names of a pattern's groups.

    >>> list_groups(r"(?P<route>\S+) \((GET|PUT)\) [(] (?<ms>\d+)")
    ['route', 'ms']
    """
    return [token["name"] for token in _TOKEN.finditer(pattern) if token["name"]]


def check_pattern(pattern: str) -> None:
    """Raise UsageError unless the pattern is valid and names each of its columns once."""
    names = list_groups(pattern)
    try:
        # Without ASCII, so that the larger form of the pattern is compiled too.
        extract_groups(arrays.from_texts(["é"]), pattern, names)
    except (pa.ArrowInvalid, UnicodeError) as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        raise UsageError(
            f"{opt.pattern} cannot be used ({cause}). It takes RE2's syntax, which has no "
            "look-ahead, look-behind or back-reference."
        ) from None
    if not names:
        raise UsageError(
            f"{opt.pattern} names no column. Name a group for each, as in (?P<ms>\\d+)."
        )
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"{opt.pattern} has two groups called {repeated[0]!r}. Rename one.")


def extract_groups(lines: pa.Array, pattern: str, names: Collection[str]) -> pa.Array:
    """Return a struct of these groups for each line, which is null where there is no match."""
    narrow, wide = (_rewrite(pattern, names, is_unicode) for is_unicode in (False, True))
    if narrow == wide or (is_ascii := arrays.is_true(pc.string_is_ascii(lines))).all():
        return pc.extract_regex(lines, narrow)
    # Unicode's classes make a pattern many times slower, so only the lines that need them get them.
    rows = np.flatnonzero(is_ascii), np.flatnonzero(~is_ascii)
    parts = [
        pc.extract_regex(lines.take(arrays.from_numpy(own)), each)
        for own, each in zip(rows, (narrow, wide), strict=True)
    ]
    return pa.concat_arrays(parts).take(arrays.from_numpy(np.concatenate(rows).argsort()))


def _rewrite(pattern: str, names: Collection[str], is_unicode: bool) -> str:
    r"""Make only the named groups capture and, if asked, make \w take the letters of any script.

    In RE2 it takes only ASCII, and so would find "rich" in "Zürich".
    """

    def widen_class(escape: re.Match[str]) -> str:
        return _WORD if escape[0] == r"\w" else escape[0]

    def rewrite_token(token: re.Match[str]) -> str:
        if token["group"]:
            return f"(?P<{token['name']}>" if token["name"] in names else "(?:"
        if not is_unicode:
            return token[0]
        if token[0].startswith("["):
            return re.sub(r"\\.", widen_class, token[0])
        return {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(token[0], token[0])

    return _TOKEN.sub(rewrite_token, pattern)
