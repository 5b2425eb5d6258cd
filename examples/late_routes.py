"""Which routes are truly late? Raw rates against pooled ones.

Both are taken from one flight in forty, and judged by all the others. It draws late_routes.png.
"""

import zipfile

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
from matplotlib.figure import Figure

import streambayes as sb
from streambayes.datasets import path_of

ROUTE, SHOWN = ["carrier", "origin", "dest"], 15

with zipfile.ZipFile(path_of("flights.csv.zip")) as archive, archive.open("flights.csv") as file:
    wanted = pyarrow.csv.ConvertOptions(include_columns=[*ROUTE, "arr_delay"])
    flights = pyarrow.csv.read_csv(file, convert_options=wanted).drop_null()
flights = flights.append_column("late", pc.greater(flights["arr_delay"], 15))
is_seen = np.arange(len(flights)) % 40 == 0
seen, others = flights.filter(is_seen), flights.filter(~is_seen)

engine = sb.Engine("bernoulli", value="late", by=ROUTE, pool=True)
engine.update(seen)
routes = engine.snapshot()
for name, rows in (("raw", seen), ("others", others)):
    rates = rows.group_by(ROUTE).aggregate([("late", "mean")]).rename_columns([*ROUTE, name])
    routes = routes.join(rates, ROUTE, join_type="inner")

for row in engine.learned_prior().to_pylist():
    print("The learned prior's {parameter} is {median:.1f}".format(**row))

figure = Figure(figsize=(11, 5.5), layout="constrained")
titles = {"raw": "The latest by the raw rate", "mean": "The latest after pooling"}
for axes, (column, title) in zip(figure.subplots(1, 2, sharex=True), titles.items(), strict=True):
    order = [(column, "descending"), *((name, "ascending") for name in ROUTE)]
    top, y = routes.sort_by(order)[:SHOWN].to_pydict(), -np.arange(SHOWN)
    error = np.abs(np.subtract(top[column], top["others"])).mean()
    print(f"{title}: estimated {np.mean(top[column]):.0%}, truly {np.mean(top['others']):.0%} late")
    axes.hlines(y, top["lower"], top["upper"], color="tab:blue", alpha=0.4, linewidth=4)
    axes.plot(top["mean"], y, "o", color="tab:blue", label="Pooled, with 95%")
    axes.plot(top["raw"], y, "x", color="tab:red", label="Raw")
    axes.plot(top["others"], y, "|", color="black", markersize=12, label="The other flights")
    axes.axvline(pc.mean(flights["late"]).as_py(), color="grey", linestyle=":", label="All routes")
    names = zip(*(top[name] for name in (*ROUTE, "n")), strict=True)
    axes.set_yticks(y, ["{} {}–{}, n = {}".format(*name) for name in names])
    axes.set_title(f"{title}\nis off by {100 * error:.0f} points on average")
    axes.set_xlabel("Share of flights over 15 minutes late")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("late_routes.png", dpi=90)
