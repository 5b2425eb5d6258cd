"""How a model declares its events, so that callers can check one before it is observed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streambayes.display import Displayable
from streambayes.spelling import LazyText

LARGEST = 1e140
"""The largest magnitude of an input. Squares summed over 10²⁷ events still fit a float64."""

NO_TIME = -LARGEST
"""The default of an input named `time`: such an event comes one step after the last."""


@dataclass(frozen=True)
class Support:
    """The values that an input may take: an interval, or the whole numbers in one.

    Args:
        description: The same in words, for messages. It completes "but the model takes …".
        low: The least value, included.
        high: The greatest value, included.
        whole: Whether values must be whole numbers.

    Example:
        >>> import numpy as np
        >>> Support("a grade from 1 to 5", 1, 5, whole=True).holds(np.array([3, 3.5, 9]))
        array([ True, False, False])
    """

    description: str
    low: float = -LARGEST
    high: float = LARGEST
    whole: bool = False

    def holds(self, x: Any) -> Any:
        """Return whether each value is in the support. NaN is outside every support.

        Args:
            x: A NumPy or JAX array.
        """
        inside = (x >= self.low) & (x <= self.high)
        return inside & (x.round() == x) if self.whole else inside


REAL = Support("a finite number within ±1e140")
POSITIVE = Support("a number above 0, from 1e-140 to 1e140", low=1 / LARGEST)
NON_NEGATIVE = Support("a number from 0 to 1e140", low=0)
COUNT = Support("a whole number from 0 to 2⁵³", low=0, high=2**53, whole=True)
BINARY = Support("0 or 1", low=0, high=1, whole=True)


@dataclass(frozen=True)
class Input:
    """One part of an event, such as its value, its exposure or its features.

    Args:
        name: The engine's option that gives the column. A last input named "time" receives the
            event's time.
        support: The values that it may take. For a vector, those of every entry.
        advice: A sentence for the user whose value is outside the support.
        default: The value when no column is given. Without one the input is required.
        labels: For text, the allowed labels. The model sees a label's position among them. An empty
            tuple takes them from the data.
        entries: For a vector, a name for each entry.
        is_id: Whether the column holds names, such as users' ids. The model sees a number for each.

    Example:
        >>> Input("features", entries=("age", "height")).shape
        (2,)
    """

    name: str
    support: Support = REAL
    advice: str | LazyText = ""
    default: float | None = None
    labels: tuple[str, ...] | None = None
    entries: tuple[str, ...] | None = None
    is_id: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of this input in one event."""
        return () if self.entries is None else (len(self.entries),)

    @property
    def is_time(self) -> bool:
        """Whether this is the event's time, which an engine fills from its `time` column."""
        return self.name == "time"


CLUSTER = Input("cluster", default=0.0, is_id=True)
"""What an event shares with the others that it may depend on, such as a user or a day."""


@dataclass(frozen=True, repr=False)
class Rule(Displayable):
    """A condition between the inputs of one event. An event that breaks it is a bad row.

    Args:
        holds: The test. It takes the inputs in their declared order, as NumPy or JAX arrays, for
            one event or with a row for each.
        description: The same in words, for messages. It completes "but the model takes …".

    Example:
        >>> Rule(lambda value, trials: value <= trials, "no more successes than trials").holds(3, 2)
        False
    """

    holds: Callable[..., Any]
    description: str
