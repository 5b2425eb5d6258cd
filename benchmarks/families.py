"""Laplace posteriors for many keys against a SciPy loop, and a user's family against a built-in."""

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax.scipy.special import gammaln
from scipy import optimize, special

import streambayes as sb
from benchmarks.timing import median_seconds, show
from benchmarks.workloads import BATCH_ROWS, Workload
from streambayes.models.core.inputs import BINARY, COUNT

KEYS = 100_000
BLOCK = 4000
LOOPED_KEYS = 200
ROWS = 4_000_000


def gamma_family(*, refine):
    return sb.ExponentialFamily(
        statistic=lambda x: jnp.array([jnp.log(x), x]),
        log_partition=lambda w: gammaln(w[0]) - w[0] * jnp.log(-w[1]),
        log_base=lambda x: -jnp.log(x),
        domain=["positive", "negative"],
        refine=refine,
    )


def scipy_laplace(alpha, nu):
    """The mode, the sds and log F, by L-BFGS-B with the exact gradient and then the Hessian."""

    def cost(w):
        shape, rate = w[0], -w[1]
        slope = np.array([special.digamma(shape) - np.log(rate), shape / rate])
        return nu * (special.gammaln(shape) - shape * np.log(rate)) - alpha @ w, nu * slope - alpha

    bounds = [(1e-8, None), (None, -1e-8)]
    found = optimize.minimize(cost, [1.0, -1.0], jac=True, method="L-BFGS-B", bounds=bounds)
    shape, rate = found.x[0], -found.x[1]
    cov = np.linalg.inv([[special.zeta(2, shape), 1 / rate], [1 / rate, shape / rate**2]]) / nu
    return found.x, np.sqrt(np.diag(cov)), np.log(2 * np.pi * np.linalg.det(cov) ** 0.5) - found.fun


def posteriors(family):
    """A function from each key's α and ν to its means, sds and log F."""

    @jax.jit
    @jax.vmap
    def block(alpha, nu):
        fit = family.prior(alpha, nu).posterior()
        return fit.mean(), fit.sd(), fit.log_normaliser

    def run(alpha, nu):
        parts = [block(alpha[i : i + BLOCK], nu[i : i + BLOCK]) for i in range(0, len(nu), BLOCK)]
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    return run


def compare_laplace():
    random = np.random.default_rng(0)
    nu = random.integers(5, 51, KEYS).astype(float)
    x = random.gamma(random.uniform(1, 5, (KEYS, 1)), random.uniform(0.5, 2, (KEYS, 1)), (KEYS, 50))
    seen = np.arange(50) < nu[:, None]
    alpha = np.stack([(np.log(x) * seen).sum(1), (x * seen).sum(1)], axis=1)
    plain, refined = posteriors(gamma_family(refine=False)), posteriors(gamma_family(refine=True))

    def loop():
        return [scipy_laplace(alpha[key], nu[key]) for key in range(LOOPED_KEYS)]

    log_f = plain(alpha, nu)[2]
    assert np.isfinite(log_f).all()
    np.testing.assert_allclose(log_f[:LOOPED_KEYS], [each[2] for each in loop()], atol=1e-2)
    seconds = median_seconds(
        loop, lambda: plain(alpha, nu), lambda: refined(alpha[:BLOCK], nu[:BLOCK]), rounds=3
    )
    looped, fast, close = np.array(seconds) / [LOOPED_KEYS, KEYS, BLOCK] * 1e6
    print(f"µs a key: scipy.optimize {looped:,.0f}, Laplace {fast:.1f}, refined {close:,.0f}")
    show(f"Laplace for {KEYS:,} keys, times SciPy's speed", looped / fast, least=100)
    print(f"Refined by quadrature, timed on {BLOCK:,} keys: {looped / close:,.2f} times SciPy's")


def compare_ingest(name, family, alpha, values):
    keys = Workload(1000).events(ROWS)["key"]
    events = pa.Table.from_batches(pa.table({"key": keys, "x": values}).to_batches(BATCH_ROWS))

    def ingest(model):
        def run():
            engine = sb.Engine(model, value="x", by="key")
            engine.update(events)
            engine.wait()

        return run

    built_in, own = median_seconds(ingest(name), ingest(family.prior(alpha, 0)))
    rates = f"{ROWS / own / 1e6:.0f} and {ROWS / built_in / 1e6:.0f} million events a second"
    show(f"Ingest of {name} as a family, times the built-in's ({rates})", built_in / own, least=0.7)


def main():
    jax.config.update("jax_enable_x64", True)
    random = np.random.default_rng(0)
    bernoulli = sb.ExponentialFamily(lambda x: x, jax.nn.softplus, lambda x: 0.0, support=BINARY)
    poisson = sb.ExponentialFamily(lambda x: x, jnp.exp, lambda x: -gammaln(x + 1), support=COUNT)
    normal = sb.ExponentialFamily(
        statistic=lambda x: jnp.array([x, x**2]),
        log_partition=lambda w: -(w[0] ** 2) / (4 * w[1]) - jnp.log(-2 * w[1]) / 2,
        log_base=lambda x: -jnp.log(2 * jnp.pi) / 2,
    )
    compare_ingest("bernoulli", bernoulli, 0, (random.random(ROWS) < 0.3).astype(float))
    compare_ingest("poisson", poisson, 0, random.poisson(4, ROWS).astype(float))
    compare_ingest("normal", normal, [0, 0], random.normal(100, 15, ROWS))
    compare_laplace()


if __name__ == "__main__":
    main()
