"""What a linear regression does whether or not the size of its noise is known."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.triangular import safe_sqrt
from streambayes.errors import UsageError
from streambayes.models.inputs import REAL, Input, Support
from streambayes.models.model import Model
from streambayes.models.names import checked_names
from streambayes.models.priors import condition, parameter
from streambayes.models.regression_fit import Estimate, Fit, fit
from streambayes.models.scatter import Scatter
from streambayes.precision import as_float64
from streambayes.pytree import static


class LeastSquares(NamedTuple):
    """The classical answers, which no prior affects. NaN where the data do not give one."""

    estimates: Array
    standard_errors: Array
    residual_sd: Array
    df: Array
    """The number of events less the rank of the design."""


class Linear(Model):
    """A value that is a linear function of the `features`, plus normal noise."""

    features: Sequence[str] = static()
    intercept: bool = static(default=True)
    mean: Numbers = None

    name: ClassVar[str] = "regression"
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

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input("value"), Input("features", entries=tuple(self.features))

    def empty(self) -> Scatter:
        return Scatter.empty(len(self.features) + 1)

    @in_float64
    def observe(self, value: Numbers, features: Numbers) -> Any:
        return self.summary.add(jnp.append(as_float64(features), value))

    @in_float64
    def combine(self, other: Scatter) -> Any:
        return self.summary.combine(other)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        return self.summary.decay(weight)

    @in_float64
    def least_squares(self) -> LeastSquares:
        plain = fit(self.summary, 0.0, 0.0, intercept=self.intercept)
        df, coefficients = self.summary.count - plain.spent, plain.coefficients()
        sd = jnp.where(df > 0, safe_sqrt(plain.squares / or_one(df)), jnp.nan)
        return LeastSquares(coefficients.loc, sd * coefficients.spread, sd, df)

    @abstractmethod
    def _penalty(self) -> Numbers:
        """The prior's precision for each coefficient, times the noise variance."""

    def _per_coefficient(self, name: str, default: float, support: Support) -> Numbers:
        given, shape = getattr(self, name), (len(self.features) + self.intercept,)
        return parameter(name, default if given is None else given, support, shape) + np.zeros(
            shape
        )

    def _fit(self) -> Fit:
        fitted: Fit = fit(self.summary, self.mean, self._penalty(), intercept=self.intercept)
        return fitted

    def _height(self, fitted: Fit, features: Any) -> Estimate:
        points, size = condition("features", features, REAL), len(self.features)
        if points.shape[-1:] != (size,):
            raise UsageError(
                f"features has shape {points.shape}, but must be ({size},) or (rows, {size}), "
                f"for {', '.join(self.features)}."
            )
        height: Estimate = fitted.at(as_float64(points))
        return height

    def _plane(self, coefficients: Array, features: Numbers) -> Array:
        design = jnp.append(1.0, as_float64(features)) if self.intercept else as_float64(features)
        return design @ as_float64(coefficients)

    def _products(self) -> tuple[Array, Array]:
        """Xᵀy and then the rows of XᵀX, and yᵀy, each with the coefficients' prior's share."""
        seen = self.summary
        products = seen.products()
        if self.intercept:
            totals = seen.count * jnp.append(1.0, seen.mean)
            products = jnp.vstack([totals, jnp.hstack([totals[1:, None], products])])
        rows = jnp.hstack([jnp.eye(len(self.mean)), self.mean[:, None]])
        products += rows.T @ (self._penalty()[:, None] * rows)
        return jnp.append(products[-1, :-1], products[:-1, :-1]), products[-1, -1]
