"""One key's state under a prior that was learned from all keys."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.errors import UsageError
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.wrapper import Wrapper
from streambayes.precision import as_float64
from streambayes.pytree import select_tree


class Pooled(Wrapper):
    """A pooled key's state: a mixture of conjugate states, one for each slice of the learned prior.

    `alone` is the key's state without pooling. Each row of `slices` has a slice's weight, whether
    the key's events are in it already, and the parameters of its prior: NaN for the model's own.
    There is no evidence, since the keys are not independent.
    """

    alone: Model
    slices: Numbers

    @property
    def inner(self) -> Model:
        return self.alone

    def empty(self) -> Any:
        return self.alone.empty()

    def observe(self, *event: Any, **named: Any) -> Any:
        raise UsageError("A pooled state depends on all keys. Update the engine, and ask it again.")

    def measures(self) -> Mapping[str, Array]:
        return self.alone.measures()

    def marginals(self) -> Marginals:
        marginals: Marginals = self._mix(lambda state: OrderedDict(state.marginals()))
        return marginals

    def posterior(self) -> Any:
        first, *others = self.marginals().values()
        if others:
            raise UsageError(f"A pooled {self.name} has no joint posterior. Use marginals().")
        return first

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the predictive as of when the prior was learned, whatever time is given."""
        untimed = [part for part in self.inputs[1:] if not part.is_time]
        named.pop("time", None)
        return self._mix(lambda state: state.predictive(*given[: len(untimed)], **named))

    def _mix(self, answer: Callable[[Model], Any]) -> Any:
        """Mix an answer of the conjugate model over the slices."""
        names, alone = self.alone.hierarchy().names, self.alone

        def of_slice(row: Array) -> Any:
            summary = select_tree(row[1] > 0, alone.empty(), alone.summary)
            prior = dict(zip(names, row[2:], strict=True))
            return answer(alone.replace(summary=summary).with_prior(prior))

        slices = as_float64(self.slices)
        if len(slices) == 1:
            return of_slice(slices[0])
        return Mixture.over(slices[:, 0], of_slice, slices)
