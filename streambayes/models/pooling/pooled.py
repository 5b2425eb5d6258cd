"""One key's state under a prior that was learned from all keys."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.continuous.gamma import InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.distributions.normal import Normal
from streambayes.errors import UsageError
from streambayes.models.core.model import Marginals, Model, marginal_names
from streambayes.models.core.wrapper import Wrapper
from streambayes.models.pooling.regression import LinearPosteriors, RegressionHierarchy
from streambayes.precision import as_float64
from streambayes.pytree import select_tree


def pool_state(alone: Model, slices: Numbers) -> "Pooled":
    """Return a key's state under a pooled prior."""
    is_regression = isinstance(jax.eval_shape(type(alone).hierarchy, alone), RegressionHierarchy)
    return (PooledRegression if is_regression else Pooled)(alone, slices, summary=alone.summary)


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

    def can(self, method: str) -> bool:
        return (
            len(marginal_names(self.alone)) == 1 if method == "posterior" else super().can(method)
        )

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


class PooledRegression(Pooled):
    """A pooled key's regression. Its one slice holds a posterior, or the prior of a new key.

    A key that is not pooled has the answers of `alone`. So has one whose events the slice lacks.
    """

    def posterior(self) -> Any:
        raise UsageError(f"A pooled {self.name} has no joint posterior. Use marginals().")

    @in_float64
    def marginals(self) -> Marginals:
        alone, pooled = OrderedDict(self.alone.marginals()), self._posterior()
        found = [self._distribution(pooled.features.of_coefficients(), 0.0)]
        found.append(InverseGamma(pooled.df / 2, pooled.df * pooled.variance / 2))
        marginals: Marginals = self._or_alone(OrderedDict(zip(alone, found, strict=False)), alone)
        return marginals

    @in_float64
    def predictive(self, *given: Any, **named: Any) -> Any:
        features, pooled = given[0] if given else named["features"], self._posterior()
        alone = self.alone.predictive(features)
        design = pooled.features.design(as_float64(features))
        return self._or_alone(self._distribution(design, pooled.variance), alone)

    @in_float64
    def predictor(self, features: Any) -> Any:
        alone = self.alone.predictor(features)
        design = self._posterior().features.design(as_float64(features))
        return self._or_alone(self._distribution(design, 0.0), alone)

    @property
    def _hierarchy(self) -> RegressionHierarchy:
        """The key's hierarchy, with only the shapes of its numbers."""
        shapes: RegressionHierarchy = jax.eval_shape(type(self.alone).hierarchy, self.alone)
        return shapes

    def _posterior(self) -> LinearPosteriors:
        return self._hierarchy.unpack(as_float64(self.slices)[0, 2:])

    def _distribution(self, design: Array, noise: Numbers) -> Any:
        """Return that of design · coefficients, plus noise of some variance."""
        features, mean, covariance, _, df, _ = self._posterior()
        known = jnp.where(features.identifies(design), 1.0, jnp.nan)
        variance = ((design @ covariance) * design).sum(-1) + noise
        loc, scale = known * (design @ mean), known * jnp.sqrt(variance)
        return Normal(loc, scale) if self._hierarchy.is_noise_known else Student(loc, scale, df)

    def _or_alone(self, pooled: Any, alone: Any) -> Any:
        _, is_posterior, first = as_float64(self.slices)[0, :3]
        is_pooled = ~jnp.isnan(first) & ((is_posterior > 0) | (self.summary.count == 0))
        return select_tree(is_pooled, pooled, alone)
