"""What one event consists of, declared so that callers can check it before it is observed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

LARGEST = 1e140
"""The largest magnitude of an input. Squares summed over 10²⁷ events still fit a float64."""

NO_TIME = -LARGEST
"""The default of an input named `time`: such an event comes one step after the last."""


@dataclass(frozen=True)
class Support:
    """The numbers from `low` to `high`, ends included, and how to tell a user about them."""

    description: str
    low: float = -LARGEST
    high: float = LARGEST
    whole: bool = False

    def holds(self, x: Any) -> Any:
        """Elementwise, for NumPy and JAX arrays alike. NaN is outside every support."""
        inside = (x >= self.low) & (x <= self.high)
        return inside & (x.round() == x) if self.whole else inside


REAL = Support("a finite number within ±1e140")
POSITIVE = Support("a number above 0, from 1e-140 to 1e140", low=1 / LARGEST)
NON_NEGATIVE = Support("a number from 0 to 1e140", low=0)
COUNT = Support("a whole number from 0 to 2⁵³", low=0, high=2**53, whole=True)
BINARY = Support("0 or 1", low=0, high=1, whole=True)


@dataclass(frozen=True)
class Input:
    """One part of an event. Its name is that of the engine's option which gives the column."""

    name: str
    support: Support = REAL
    advice: str = ""
    """A sentence for the user whose value is outside the support."""
    default: float | None = None
    """Used when no column is given. Without one the input is required."""
    labels: tuple[str, ...] | None = None
    """Set for text: the model sees a label's position here. Empty if the data decide."""
    entries: tuple[str, ...] | None = None
    """Set for a vector: a name for each entry. The support is that of every entry."""

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.entries is None else (len(self.entries),)


@dataclass(frozen=True)
class Rule:
    """A condition that ties the inputs of one event together."""

    holds: Callable[..., Any]
    """Takes the inputs in their declared order, in NumPy or JAX, for one event or a row each."""
    description: str
    """Completes "but binomial takes …"."""
