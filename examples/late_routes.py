"""Which routes are truly late? Raw rates against pooled ones.

Both are taken from one flight in forty, and judged by all the others. It draws late_routes.png.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import streambayes as sb
from streambayes.datasets import path_of

ROUTE, SHOWN = ["carrier", "origin", "dest"], 15

flights = pd.read_csv(path_of("flights.csv.zip"), usecols=[*ROUTE, "arr_delay"]).dropna()
flights["late"] = flights.arr_delay > 15
is_seen = np.arange(len(flights)) % 40 == 0
seen, others = flights[is_seen], flights[~is_seen]

engine = sb.Engine("bernoulli", value="late", by=ROUTE, pool=True)
engine.update(seen)
routes = engine.snapshot().to_pandas()
for name, rows in (("raw", seen), ("others", others)):
    routes = routes.join(rows.groupby(ROUTE).late.mean().rename(name), ROUTE, how="inner")

for row in engine.learned_prior().to_pylist():
    print("The learned prior's {parameter} is {median:.1f}".format(**row))

figure = Figure(figsize=(11, 5.5), layout="constrained")
titles = {"raw": "The latest by the raw rate", "mean": "The latest after pooling"}
for axes, (column, title) in zip(figure.subplots(1, 2, sharex=True), titles.items(), strict=True):
    top, y = routes.nlargest(SHOWN, column), -np.arange(SHOWN)
    error = abs(top[column] - top.others).mean()
    print(f"{title}: estimated {top[column].mean():.0%}, truly {top.others.mean():.0%} late")
    axes.hlines(y, top["lower"], top["upper"], color="tab:blue", alpha=0.4, linewidth=4)
    axes.plot(top["mean"], y, "o", color="tab:blue", label="Pooled, with 95%")
    axes.plot(top["raw"], y, "x", color="tab:red", label="Raw")
    axes.plot(top["others"], y, "|", color="black", markersize=12, label="The other flights")
    axes.axvline(flights.late.mean(), color="grey", linestyle=":", label="All routes")
    names = zip(*(top[name] for name in (*ROUTE, "n")), strict=True)
    axes.set_yticks(y, ["{} {}–{}, n = {}".format(*name) for name in names])
    axes.set_title(f"{title}\nis off by {100 * error:.0f} points on average")
    axes.set_xlabel("Share of flights over 15 minutes late")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure.savefig("late_routes.png", dpi=90)
