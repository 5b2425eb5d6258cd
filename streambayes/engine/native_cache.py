"""Numba's cache of machine code, made to survive a damaged file or a full disk."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache


class RecoveringCache(FunctionCache):  # type: ignore[misc]
    """Numba does not sync its files, so a power cut can leave them empty or cut short."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # Saving reads the index too, which is still damaged if it could not be replaced.
        with suppress(Exception):
            super().save_overload(sig, data)
