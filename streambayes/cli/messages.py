"""What goes to standard error."""

import sys

from streambayes.io.escaping import printable


def tell(message: str) -> None:
    """A message may quote the data, so its control characters are shown as escapes."""
    print(printable(" ".join(message.split("\n"))), file=sys.stderr)
