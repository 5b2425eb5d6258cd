"""Each carrier's mean arrival delay, as the year's flights come in a batch at a time."""

import zipfile

import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

engine = sb.Engine(value="arr_delay", by="carrier", time="time_hour")
with zipfile.ZipFile(path_of("flights.csv.zip")) as archive, archive.open("flights.csv") as file:
    for batch in pyarrow.csv.open_csv(file):
        engine.update(batch)

for row in engine.snapshot().sort_by("mean").to_pylist():
    print("{carrier}  {mean:6.2f} minutes, 95% from {lower:6.2f} to {upper:6.2f}".format(**row))
print(engine.counts)
