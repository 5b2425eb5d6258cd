"""How much of a late departure is still there on arrival, at each of New York's airports.

Run with `python -m examples.regression`.
"""

import streambayes as sb
from streambayes.datasets import path_of
from streambayes.io.sources import read

engine = sb.Engine("regression", value="arr_delay", features=["dep_delay", "distance"], by="origin")
for chunk in read([str(path_of("flights.csv.zip"))], engine.columns):
    engine.update(chunk.batch)

for row in engine.snapshot().to_pylist():
    print("{origin} {parameter:>10} {mean:10.4f}  ({lower:.4f} to {upper:.4f})".format(**row))
