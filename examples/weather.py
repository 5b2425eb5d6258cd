"""The temperature at New York's airports: its level, its daily swing, and a forecast."""

import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

weather = pyarrow.csv.read_csv(path_of("weather.csv")).sort_by("time_hour")
engine = sb.Engine(
    "level", value="temp", by="origin", time="time_hour", season="1d", forecast="12h"
)
engine.update(weather)

print(f"At {engine.clock}, in °F:")
for row in engine.snapshot().to_pylist():
    print(
        "  {origin}  {parameter:8} {mean:5.1f}, 95% from {lower:5.1f} to {upper:5.1f}".format(**row)
    )
