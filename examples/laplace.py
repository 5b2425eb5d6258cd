"""How fast the odds of fog grow with humidity: a logistic fit for each airport, at once."""

import jax
import numpy as np
import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

jax.config.update("jax_enable_x64", True)

weather = pyarrow.csv.read_csv(path_of("weather.csv")).select(["origin", "humid", "visib"])
origin, humidity, miles = (column.to_numpy() for column in weather.drop_null().columns)
foggy, airports = miles < 1, np.unique(origin)


def log_likelihood(w, chosen):
    log_odds = w[0] + w[1] * (humidity - 95)
    return (chosen * (foggy * log_odds - jax.nn.softplus(log_odds))).sum()


def fit(chosen):
    return sb.laplace(log_likelihood, [0.0, 0.0], args=(chosen,), refine=False)


# The last row chooses no foggy hour, so its likelihood has no mode.
rows = np.vstack([origin == airports[:, None], ~foggy])
fits = jax.jit(jax.vmap(fit))(rows)
lower, upper = fits.interval()
for i, name in enumerate([*airports, "Clear hours alone"]):
    reason = jax.tree.map(lambda leaf, i=i: leaf[i], fits).reason
    odds = f"odds of fog grow {np.exp(lower[i, 1]):.2f} to {np.exp(upper[i, 1]):.2f} times a point"
    print(f"{name}: {reason or odds}")
