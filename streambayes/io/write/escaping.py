"""Escapes the characters in data that could control a terminal or reorder the text around them."""

import re

CONTROLS = "\x00-\x1f\x7f-\x9f"
BIDI = "\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
"""Characters that reorder or break the text around them."""

_UNPRINTABLE = re.compile(f"[{CONTROLS}{BIDI}\ud800-\udfff]")


def escape_controls(text: str) -> str:
    r"""Return the text with control and bidirectional characters shown as escapes.

    >>> print(escape_controls("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
