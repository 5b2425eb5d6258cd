"""What all regressions share: their features, their intercept, and a prior mean for each."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError
from streambayes.models.core.inputs import REAL, Support
from streambayes.models.core.model import Model, ParameterVector
from streambayes.models.core.priors import check_array, check_names, check_parameter
from streambayes.precision import as_float64
from streambayes.pytree import static


class FeatureModel(Model):
    """Base of the models with a coefficient for each of `features`, and perhaps an intercept."""

    features: Sequence[str] = static()
    intercept: bool = static(default=True)

    _other_parameters: ClassVar[tuple[str, ...]] = ()
    """The names of the parameters that are not coefficients."""

    def __post_init__(self) -> None:
        if not isinstance(self.intercept, bool | np.bool_):
            raise UsageError(f"intercept is {self.intercept!r}, but must be True or False.")
        features = check_names("features", self.features)
        self._set_fields(features=features, intercept=bool(self.intercept))
        super().__post_init__()

    @property
    def parameter_vector(self) -> ParameterVector:
        return ParameterVector("coefficient", "feature", self.coefficient_names)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """The intercept, then the features. One named like another parameter gains `_feature`."""
        first = ("intercept",) * self.intercept
        own = {*first, *self._other_parameters}

        def make_unique(name: str) -> str:
            while name in own:
                name += "_feature"
                while name in self.features:
                    name += "_feature"
            return name

        return (*first, *map(make_unique, self.features))

    def _check_features(self, features: Any) -> Array:
        """Check the features of one event, or of a row for each, and return them in float64."""
        points, size = check_array("features", features, REAL), len(self.features)
        if points.shape[-1:] != (size,):
            raise UsageError(
                f"features has shape {points.shape}, but must be ({size},) or (rows, {size}), "
                f"for {', '.join(self.features)}."
            )
        return as_float64(points)


class RegressionModel(FeatureModel):
    """Base of the regressions with fixed coefficients. `mean` is their prior's, 0 by default."""

    mean: Numbers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_fields(mean=self._per_coefficient("mean", 0, REAL))

    def _per_coefficient(self, name: str, default: float, support: Support) -> Numbers:
        """Check a field that is one number or one for each coefficient, and return one for each."""
        given, shape = getattr(self, name), (len(self.features) + self.intercept,)
        checked = check_parameter(name, default if given is None else given, support, shape)
        return checked + np.zeros(shape)

    def _linear_predictor(self, coefficients: Array, features: Numbers) -> Array:
        """Return xᵀβ for one event."""
        design = jnp.append(1.0, as_float64(features)) if self.intercept else as_float64(features)
        return design @ as_float64(coefficients)
