"""Wind speeds by airport, under an inverse Gaussian likelihood written down here."""

import jax.numpy as jnp
import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

# p(x) = √(λ / 2πx³) exp(−λ (x − μ)² / 2μ²x)
inverse_gaussian = sb.ExponentialFamily(
    statistic=lambda x: jnp.array([x, 1 / x]),
    log_partition=lambda w: -2 * jnp.sqrt(w[0] * w[1]) - jnp.log(-2 * w[1]) / 2,
    log_base=lambda x: -jnp.log(2 * jnp.pi * x**3) / 2,
    parameters={"mean": "positive", "shape": "positive"},
    natural=lambda mean, shape: jnp.array([-shape / (2 * mean**2), -shape / 2]),
    support=sb.Support("a speed above 0", low=1e-9),
)
prior = inverse_gaussian.prior(alpha=[0, 0], nu=0)

if __name__ == "__main__":
    engine = sb.Engine(prior, value="wind_speed", where="wind_speed > 0", by="origin")
    engine.update(pyarrow.csv.read_csv(path_of("weather.csv")))
    for row in engine.snapshot().to_pylist():
        print("{origin} {parameter:5} {mean:6.2f} ({lower:.2f} to {upper:.2f})".format(**row))
