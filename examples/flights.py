"""Each carrier's mean arrival delay, from an engine that could go on to take more flights."""

import streambayes as sb
from streambayes.datasets import path_of

engine = sb.Engine(value="arr_delay", by="carrier", time="time_hour")
engine.update(path_of("flights.csv.zip"))

for row in engine.snapshot(sort="mean:asc").to_pylist():
    print("{carrier}  {mean:6.2f} minutes, 95% from {lower:6.2f} to {upper:6.2f}".format(**row))
print(engine.counts)
