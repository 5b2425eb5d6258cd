"""Four models of the catalogue, on the hourly weather at New York's airports in 2013."""

import streambayes as sb
from streambayes.datasets import path_of


def show(title, model, **columns):
    engine = sb.Engine(model, by="origin", **columns)
    engine.update(path_of("weather.csv"))
    print(title)
    for row in engine.snapshot().to_pylist():
        mean = "" if row["mean"] is None else f"{row['mean']:.4g}"
        interval = f"{row['lower']:.4g} to {row['upper']:.4g}"
        print(f"  {row['origin']}  {row['parameter']:<9}{mean:>8}  ({interval})")


# Calm hours read 0, and one reading of 1,048 mph is a fault.
windy = "wind_speed > 0 and wind_speed < 100"

show("Rain in inches an hour, mostly none", sb.HurdleLogNormal(), value="precip")
show(
    "Wind in mph, as the length of two normal components",
    sb.Rayleigh(),
    value="wind_speed",
    where=windy,
)
show(
    "Visibility in miles, which is recorded only up to 10",
    sb.WeibullKnownShape(known_shape=1.5),
    value="visib",
    censored="visib >= 10",
    where="visib > 0",
)
show(
    "The tail of gusts from 30 mph",
    sb.GammaPareto(known_minimum=30),
    value="wind_gust",
    where="wind_gust >= 30",
)
