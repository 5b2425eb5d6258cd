"""Text from the data, made harmless to terminals and spreadsheets."""

import re

CONTROLS = "\x00-\x1f\x7f-\x9f"
BIDI = "\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
"""Characters that reorder or break the text around them."""

_UNPRINTABLE = re.compile(f"[{CONTROLS}{BIDI}\ud800-\udfff]")


def printable(text: str) -> str:
    r"""The text with control and bidirectional characters shown as escapes.

    >>> print(printable("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
