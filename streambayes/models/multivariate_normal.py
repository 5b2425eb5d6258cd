"""Vectors of unknown mean and covariance."""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arguments import checked_cov
from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.multivariate_student import MultivariateStudent
from streambayes.distributions.normal_inverse_wishart import NormalInverseWishart, split
from streambayes.distributions.special import gamma_log_moment, log1p_ratio
from streambayes.distributions.triangular import cholesky, safe_sqrt, sweep
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.entry import Entry
from streambayes.models.inputs import REAL, Support
from streambayes.models.model import Marginals
from streambayes.models.multivariate_normal_base import Vectors
from streambayes.models.multivariate_normal_known_cov import MultivariateNormalKnownCov
from streambayes.models.priors import if_proper, parameter, weighted_guess
from streambayes.precision import as_float64


class MultivariateNormal(Vectors):
    """Normal vectors of d entries, under a normal–inverse-Wishart prior.

        x ~ Normal(μ, Σ)
        μ | Σ ~ Normal(mean, Σ / kappa)
        Σ ~ InverseWishart(df, scale)

    After n events with mean x̄ and scatter S about it, and with g = x̄ − mean:

        kappa′ = kappa + n        mean′ = (kappa · mean + n x̄) / kappa′
        df′ = df + n              scale′ = scale + S + g gᵀ n kappa / kappa′

    Without `mean`, μ is flat and df′ = df + n − 1; with it, kappa is 1 unless given. Without `df`
    and `scale`, df is d − 1 and scale is 0. The default, p(μ, Σ) ∝ |Σ|^−d, has no unit, and gives
    each entry the mean and variance that the normal model would give it alone.

    >>> import streambayes as sb
    >>> state = sb.update(MultivariateNormal(["a", "b"]), [[1, 2], [2, 1], [3, 5], [6, 4]])
    >>> print(state.summary.mean, state.nu)
    [3. 3.] 4.0
    """

    kappa: Numbers = None
    scale: Numbers = None
    df: Numbers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size = len(self.names)
        self._settle(**weighted_guess(self, "mean", REAL, "kappa", (size,)))
        self._settle(mean=self.mean + np.zeros(size))
        if (self.scale is None) != (self.df is None):
            raise UsageError("The prior needs both scale and df for the covariance, or neither.")
        if self.df is None:
            self._settle(scale=np.zeros((size, size)), df=np.array(size - 1.0))
        else:
            enough = Support(f"a number above {size - 1}", low=max(size - 1, 1e-140) * (1 + 1e-15))
            scale = checked_cov("scale", self.scale, size, definite=True)
            self._settle(scale=scale, df=parameter("df", self.df, enough))

    @property
    @in_float64
    def alpha(self) -> Array:
        """[Σx, Σxxᵀ by rows] with the prior's share, for the natural parameter [Σ⁻¹μ, −Σ⁻¹/2]."""
        total = self.kappa * self.mean + self.summary.count * self.summary.mean
        prior_products = self.scale + self.kappa * jnp.outer(self.mean, self.mean)
        return jnp.append(total, prior_products + self.summary.products())

    @property
    @in_float64
    def nu(self) -> Array:
        return as_float64(self.kappa + self.summary.count)

    @in_float64
    def posterior(self) -> NormalInverseWishart:
        seen, kappa = self.summary, self.nu
        share, pull = seen.count / or_one(kappa), self.kappa / or_one(kappa)
        started = (seen.count > 0) | ((self.kappa > 0) & self.scale.any())
        loc = jnp.where(started, pull * self.mean + share * seen.mean, jnp.nan)
        surprise = safe_sqrt(self.kappa * share) * seen.gap_to(self.mean)
        root = jnp.hstack([self._scale_chol(), seen.chol, surprise[:, None]])
        chol = sweep(root, seen.rounding(), doubtful=~self.scale.any()).chol
        return NormalInverseWishart(loc, chol, kappa, self.df + (seen.count - (self.kappa == 0)))

    def marginals(self) -> Marginals:
        posterior = self.posterior()
        found: dict[str | tuple[str, ...], Univariate] = {
            self._each("mean"): posterior.of_means(),
            self._each("variance"): posterior.of_variances(),
        }
        if pairs := tuple(f"correlation[{a},{b}]" for a, b in combinations(self.names, 2)):
            found[pairs] = posterior.of_correlations()
        return found

    def predictive(self) -> MultivariateStudent:
        return self.posterior().of_next()

    @in_float64
    def log_evidence(self) -> Array:
        n, size = self.summary.count, len(self.names)

        def evidence(kappa: Array, own_df: Array, before: Array, after: Array) -> Numbers:
            gammas = gamma_log_moment((own_df + np.arange(size)) / 2, 1.0, n / 2, 0.0)
            volumes = self.df * jnp.log(after / before) + n * jnp.log(after)
            each = gammas - volumes - (n * np.log(np.pi) + log1p_ratio(n, kappa)) / 2
            return each.sum()

        pivots = map(jnp.diagonal, (self._scale_chol(), self.posterior().chol))
        return if_proper(evidence, self.kappa, self.df - size + 1, *pivots)

    def log_likelihood(self, parameters: Array, value: Numbers) -> Array:
        return Gaussian(*split(as_float64(parameters), len(self.names))).log_prob(value)

    def draw(self, key: Array, parameters: Array) -> Array:
        return Gaussian(*split(as_float64(parameters), len(self.names))).sample(key)

    def _scale_chol(self) -> Array:
        given = self.scale.any()
        chol = cholesky(jnp.where(given, (self.scale + self.scale.T) / 2, jnp.eye(len(self.names))))
        return jnp.where(given, chol, 0.0)


ENTRY = Entry(
    (MultivariateNormal, MultivariateNormalKnownCov),
    group="Several columns",
    about="The means, variances and correlations of several measurements.",
    use_when="Each row holds several numbers, listed in --value, and you want to know how they "
    "move together. The intervals of variances and correlations hold only for normal data.",
    parameters="mean[a] and variance[a] for each column, and correlation[a,b] for each pair. With "
    "--noise-cov, the known covariance of a row, only the means.",
    prior="mean,kappa,scale,df: a guess at the means worth kappa events (1 unless given), and "
    "InverseWishart(df, scale) for the covariance. The default gives each column Student's "
    "interval, and has no evidence. With --noise-cov it is mean,cov: a normal prior, flat by "
    "default.",
    example="--model multivariate-normal --value dep_delay,arr_delay --by carrier",
)
