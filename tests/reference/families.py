"""Three built-in models restated as families, each with its normaliser in closed form."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

import streambayes as sb
from streambayes.models.core.inputs import BINARY, COUNT


def normal_log_normaliser(alpha, nu):
    shape, squares = (nu + 3) / 2, alpha[1] - alpha[0] ** 2 / nu
    return jnp.log(jnp.pi / 2 / nu) / 2 + gammaln(shape) - shape * jnp.log(squares / 2)


BERNOULLI = sb.ExponentialFamily(
    statistic=lambda x: x,
    log_partition=jax.nn.softplus,
    log_base=lambda x: 0.0,
    log_normaliser=lambda alpha, nu: gammaln(alpha) + gammaln(nu - alpha) - gammaln(nu),
    support=BINARY,
)
POISSON = sb.ExponentialFamily(
    statistic=lambda x: jnp.array([x]),
    log_partition=lambda w: jnp.exp(w[0]),
    log_base=lambda x: -gammaln(x + 1),
    log_normaliser=lambda alpha, nu: gammaln(alpha[0]) - alpha[0] * jnp.log(nu),
    support=COUNT,
)
NORMAL = sb.ExponentialFamily(
    statistic=lambda x: jnp.array([x, x**2]),
    log_partition=lambda w: -(w[0] ** 2) / (4 * w[1]) - jnp.log(-2 * w[1]) / 2,
    log_base=lambda x: -jnp.log(2 * jnp.pi) / 2,
    log_normaliser=normal_log_normaliser,
)
