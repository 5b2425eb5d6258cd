"""How much one engine holds. The limits on files are in `streambayes.io.limits`."""

from streambayes.errors import LimitError

KEYS = 100_000_000
"""The default of `max_keys`."""

MOST_KEYS = 500_000_000
"""The largest `max_keys`: ids have 32 bits."""

CATEGORIES = 16_384

ENTRIES = 256
"""The features of a regression, indicators included, or the entries of another vector."""

WINDOW_BYTES = 16 * 2**30
"""The summaries of all sliding windows in one snapshot."""

KEY_BYTES = 16 * 2**30
"""The text of all keys."""

WINDOWS_PER_EVENT = 100_000
"""A window's length over its slide."""

SNAPSHOT_ROWS = 250_000_000


def require_key_bytes(size: int) -> None:
    if size > KEY_BYTES:
        raise LimitError(
            f"The text of the keys would take more than the limit of {KEY_BYTES >> 30} GiB. "
            "Use fewer keys or shorter ones."
        )
