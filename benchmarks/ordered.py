"""Streaming inference on rows in the order that they come, against NUTS on all of them.

The model is the manual's: a centre and a scale, with Student's tails. The data are each carrier's
arrival delays in nycflights13.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import streambayes as sb
from streambayes.datasets import path_of

INITIAL, DOMAIN = {"centre": 0.0, "scale": 100.0}, {"scale": "positive"}
METHODS = {"VI": sb.StreamingVI, "SGLD": sb.StreamingSGLD, "SMC": sb.StreamingSMC}
HALF_LIFE_DAYS = 14


def row(p, value):
    z = (value - p["centre"]) / p["scale"]
    return -2.5 * jnp.log1p(z**2 / 4) + jnp.log(3 / 8 / p["scale"])


def log_prior(p):
    return -((p["centre"] / 1000) ** 2) / 2 - p["scale"] / 100


def log_density(p, values, weights):
    return log_prior(p) + weights @ row(p, values)


def load_flights():
    """In time order."""
    columns = ["carrier", "time_hour", "arr_delay"]
    flights = pd.read_csv(path_of("flights.csv.zip"), usecols=columns).dropna()
    times = pd.to_datetime(flights["time_hour"])
    flights["day"] = (times - times.min()).dt.total_seconds() / 86400
    return flights.sort_values("day", kind="stable")


def by_nuts(flights, half_life=None):
    """Each carrier's means and sds. Rows of equal value are summed, which changes nothing."""
    ages = flights["day"].max() - flights["day"]
    weighted = flights.assign(weight=2 ** (-ages / (half_life or np.inf)))
    table = weighted.pivot_table("weight", "carrier", "arr_delay", aggfunc="sum", fill_value=0)
    values, found = table.columns.to_numpy(float), {}
    for carrier, weights in table.iterrows():
        draws = sb.sample(log_density, INITIAL, domain=DOMAIN, args=(values, weights.to_numpy()))
        found[carrier] = np.array([draws.mean(), draws.sd()])
    return found


def compare(label, method, flights, exact, **options):
    prior = METHODS[method](row, log_prior, INITIAL, domain=DOMAIN)
    engine, start = (
        sb.Engine(prior, value="arr_delay", by="carrier", **options),
        time.process_time(),
    )
    engine.update(flights)
    found = engine.snapshot().to_pandas().dropna(subset="mean").groupby("carrier")
    taken = time.process_time() - start
    misses = [abs(each["mean"] - exact[name][0]) / exact[name][1] for name, each in found]
    ratios = {name: abs(each["sd"] / exact[name][1] - 1).max() for name, each in found}
    worst = sorted(ratios, key=ratios.get, reverse=True)[:2]
    print(
        f"{label} | {method} | {len(found)} of {len(exact)} | {np.max(misses, initial=0):.2f} | "
        f"{', '.join(f'{ratios[name]:.0%} ({name})' for name in worst)} | {taken:.0f}",
        flush=True,
    )


def main(others):
    """Run VI in every order or, if some methods are named, each of those in time order."""
    jax.config.update("jax_enable_x64", True)
    flights = load_flights()
    exact = by_nuts(flights)
    print("order | method | carriers with an estimate | worst mean, in sds | worst sds | seconds")
    for method in others or ["VI"]:
        compare("Time", method, flights, exact)
    if not others:
        compare("Value", "VI", flights.sort_values("arr_delay"), exact)
        recent = by_nuts(flights, HALF_LIFE_DAYS)
        compare("Time, forgetting", "VI", flights, recent, time="day", half_life=HALF_LIFE_DAYS)


if __name__ == "__main__":
    main(sys.argv[1:])
