"""What all regressions on a list of features share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.inputs import REAL, Support
from streambayes.models.model import Model
from streambayes.models.names import checked_names
from streambayes.models.priors import condition, parameter
from streambayes.precision import as_float64
from streambayes.pytree import static


class OnFeatures(Model):
    """A coefficient for each of the `features`, and an intercept. `mean` is their prior's."""

    features: Sequence[str] = static()
    intercept: bool = static(default=True)
    mean: Numbers = None

    _other_parameters: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, bool | np.bool_):
            raise UsageError(f"intercept is {self.intercept!r}, but must be True or False.")
        features = checked_names("features", self.features)
        self._settle(features=features, intercept=bool(self.intercept))
        self._settle(mean=self._per_coefficient("mean", 0, REAL))
        super().__post_init__()

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """The intercept, then the features. One named like another parameter gains `_feature`."""
        first = ("intercept",) * self.intercept
        own = {*first, *self._other_parameters}

        def unclashed(name: str) -> str:
            while name in own:
                name += "_feature"
                while name in self.features:
                    name += "_feature"
            return name

        return (*first, *map(unclashed, self.features))

    def _per_coefficient(self, name: str, default: float, support: Support) -> Numbers:
        given, shape = getattr(self, name), (len(self.features) + self.intercept,)
        return parameter(name, default if given is None else given, support, shape) + np.zeros(
            shape
        )

    def _points(self, features: Any) -> Array:
        points, size = condition("features", features, REAL), len(self.features)
        if points.shape[-1:] != (size,):
            raise UsageError(
                f"features has shape {points.shape}, but must be ({size},) or (rows, {size}), "
                f"for {', '.join(self.features)}."
            )
        return as_float64(points)

    def _plane(self, coefficients: Array, features: Numbers) -> Array:
        design = jnp.append(1.0, as_float64(features)) if self.intercept else as_float64(features)
        return design @ as_float64(coefficients)
