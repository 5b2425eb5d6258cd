"""What a drifting model keeps for one key."""

from typing import Any, Self

from streambayes.distributions.arrays import Numbers
from streambayes.inference.information_filter import Belief
from streambayes.pytree import Pytree


class FilterSummary(Pytree):
    """One key's filter, or bank of them. A part that the model's settings do not need is None."""

    count: Numbers
    time: Numbers
    """The time of the latest event. NaN once an event has come out of order."""
    belief: Any
    """The filter's `InformationForm`, or a smaller form of it. A bank is its last axis."""
    log_det: Numbers = None
    squares: Numbers = None
    pace: Any = None
    """A `GapStatistics`, where there is a bank."""
    anchors: Numbers = None
    """For each axis, what its ratios are divided by to give rates. 0 before the first gap."""
    seen: Any = None
    """Anything that the model keeps about its other inputs."""
    outliers: Any = None
    """An `OutlierRecord`, where the noise is learned."""
    spacing: Any = None
    """A `Spacing`, where the model forecasts."""
    window: Any = None
    """A `Window`, where the grid follows the data."""

    @property
    def used(self) -> Numbers:
        """The number of events in the filter, less one for each jump of its level."""
        return self.count if self.outliers is None else self.count - self.outliers.skipped

    def general_belief(self) -> Belief:
        """Return the belief in a form that has all of a filter's operations."""
        kept = self.belief
        belief: Belief = kept if isinstance(kept, Belief) else kept.information()
        return belief

    def with_belief(self, belief: Belief) -> Self:
        """Return the summary with another belief, in the form in which it keeps its own."""
        kept = self.belief
        return self.replace(
            belief=belief if isinstance(kept, Belief) else type(kept).from_information(belief)
        )
