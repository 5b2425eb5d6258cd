"""How temperature, dew point and pressure move together at each of New York's airports.

Run with `python -m examples.multivariate_normal`.
"""

import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

engine = sb.Engine("multivariate-normal", value="temp,dewp,pressure", by="origin")
engine.update(pyarrow.csv.read_csv(path_of("weather.csv")))

for row in engine.snapshot().to_pylist():
    print("{origin} {parameter:>26} {mean:9.3f}  ({lower:.3f} to {upper:.3f})".format(**row))
