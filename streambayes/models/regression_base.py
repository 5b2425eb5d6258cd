"""What a linear regression does whether or not the size of its noise is known."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.triangular import safe_sqrt
from streambayes.models.features import OnFeatures
from streambayes.models.inputs import Input
from streambayes.models.regression_fit import Estimate, Fit, fit
from streambayes.models.scatter import Scatter
from streambayes.precision import as_float64


class LeastSquares(NamedTuple):
    """The classical answers, which no prior affects. NaN where the data do not give one."""

    estimates: Array
    standard_errors: Array
    residual_sd: Array
    df: Array
    """The number of events less the rank of the design."""


class Linear(OnFeatures):
    """A value that is a linear function of the `features`, plus normal noise."""

    name: ClassVar[str] = "regression"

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

    def _fit(self) -> Fit:
        fitted: Fit = fit(self.summary, self.mean, self._penalty(), intercept=self.intercept)
        return fitted

    def _height(self, fitted: Fit, features: Any) -> Estimate:
        height: Estimate = fitted.at(self._points(features))
        return height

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
