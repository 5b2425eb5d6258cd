"""What a multivariate normal model does whether or not its covariance is known."""

from collections.abc import Sequence
from typing import Any, ClassVar

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.models.inputs import Input
from streambayes.models.model import Model
from streambayes.models.names import checked_names
from streambayes.models.scatter import Scatter
from streambayes.precision import as_float64
from streambayes.pytree import static


class Vectors(Model):
    """Events that are vectors, with an entry for each of `names`."""

    names: Sequence[str] = static()
    mean: Numbers = None

    name: ClassVar[str] = "multivariate-normal"

    def __post_init__(self) -> None:
        self._settle(names=checked_names("names", self.names))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", entries=tuple(self.names)),)

    def empty(self) -> Scatter:
        return Scatter.empty(len(self.names))

    @in_float64
    def observe(self, value: Numbers) -> Any:
        return self.summary.add(as_float64(value))

    @in_float64
    def combine(self, other: Scatter) -> Any:
        return self.summary.combine(other)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return self.summary.decay(weight)

    def _each(self, parameter: str) -> tuple[str, ...]:
        return tuple(f"{parameter}[{name}]" for name in self.names)
