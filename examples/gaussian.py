"""Fuse three airports' thermometers, hour by hour, with readings missing: a Kalman filter.

Run with `python -m examples.gaussian`.
"""

import jax
import numpy as np
import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

jax.config.update("jax_enable_x64", True)

AIRPORTS = ["EWR", "JFK", "LGA"]


def hourly_readings() -> np.ndarray:
    """Degrees Fahrenheit, an hour to a row and an airport to a column. NaN where none was taken."""
    weather = pyarrow.csv.read_csv(path_of("weather.csv"))
    hours = weather["time_hour"].to_numpy().astype("datetime64[h]").astype(int)
    columns = [AIRPORTS.index(airport) for airport in weather["origin"].to_pylist()]
    readings = np.full((np.ptp(hours) + 1, len(AIRPORTS)), np.nan)
    readings[hours - hours.min(), columns] = weather["temp"].to_numpy()
    return readings


@jax.jit
def follow(readings, drift_variance):
    """The city's temperature after the last hour, and the log evidence of all the readings."""
    drift = sb.Gaussian.from_cov([0], drift_variance)

    def step(belief, reading):
        return (belief + drift).condition_with_evidence(np.ones((3, 1)), reading, noise_cov=4)

    belief, evidence = jax.lax.scan(step, sb.Gaussian.from_cov([50], 30**2), readings)
    return belief, evidence.sum()


readings = hourly_readings()
print(f"{len(readings):,} hours, {np.isnan(readings).sum()} readings missing")
for drift_variance in (0.5, 2.0, 8.0):
    belief, evidence = follow(readings, drift_variance)
    print(
        f"drift variance {drift_variance}: log evidence {evidence:,.0f}, "
        f"last hour {belief.mean()[0]:.1f} ± {belief.sd()[0]:.1f} °F"
    )
