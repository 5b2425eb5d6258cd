"""What the models of one unknown rate share."""

from abc import abstractmethod

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.gamma import Gamma
from streambayes.models.inputs import NON_NEGATIVE
from streambayes.models.model import Marginals, Model
from streambayes.models.priors import parameter


class Rate(Model):
    """A Gamma(shape, rate) prior on a rate: as if `shape` things had happened in time `rate`."""

    shape: Numbers = 0.0
    rate: Numbers = 0.0

    def __post_init__(self) -> None:
        self._settle(
            shape=parameter("shape", self.shape, NON_NEGATIVE),
            rate=parameter("rate", self.rate, NON_NEGATIVE),
        )
        super().__post_init__()

    @abstractmethod
    def posterior(self) -> Gamma: ...

    def marginals(self) -> Marginals:
        return {"rate": self.posterior()}
