"""How likely a flight from each airport is to be late: lately, and week by week."""

import zipfile

import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

with zipfile.ZipFile(path_of("flights.csv.zip")) as archive, archive.open("flights.csv") as file:
    flights = pyarrow.csv.read_csv(file)

late = {"value": "arr_delay > 15", "by": "origin", "time": "time_hour"}
fading, weekly = (
    sb.Engine("bernoulli", **late, half_life="7d"),
    sb.Engine("bernoulli", **late, window="7d"),
)
for engine in (fading, weekly):
    engine.update(flights)  # They are not in time order, and need not be.

print(f"At {fading.clock}, with a half-life of a week:")
for row in fading.snapshot().to_pylist():
    print("  {origin}  {mean:.1%}, as if from {n_effective:,.0f} flights".format(**row))

print("The worst weeks:")
for row in weekly.snapshot().sort_by([("lower", "descending")]).to_pylist()[:5]:
    print("  {origin}  from {window_start:%d %b}  {mean:.1%}, at least {lower:.1%}".format(**row))
