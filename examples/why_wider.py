"""Draws why the default's intervals are wider than a textbook's, in why-wider.png."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import streambayes as sb
from streambayes.datasets import path_of

PARTS, TEXTBOOK, DEFAULT = 12, "#d95f02", "#1b5e96"

flights = pd.read_csv(path_of("flights.csv.zip")).query("carrier == 'UA'").copy()
flights["date"] = flights.groupby(["month", "day"]).ngroup()
flights["part"] = np.random.default_rng(0).permutation(365)[flights.date] % PARTS
delays = flights.arr_delay.dropna().to_numpy()


def estimate(model, **options):
    engine = sb.Engine(model, value="arr_delay", **options)
    engine.update(flights)
    snapshot = engine.snapshot(parameter="mean")
    return [snapshot[name].to_numpy() for name in ("n", "mean", "lower", "upper")]


figure = Figure(figsize=(11, 4), layout="constrained")
left, right = figure.subplots(1, 2)

counts, means, _, _ = estimate("mean", by="date")
reach = 1.96 * delays.std() / np.sqrt(counts)
band = np.arange(365), delays.mean() - reach, delays.mean() + reach
left.fill_between(
    *band, color=TEXTBOOK, alpha=0.3, lw=0, label="95% of days, were flights independent"
)
inside = np.mean(abs(means - delays.mean()) < reach)
left.plot(means, ".", color="0.25", ms=4, label=f"The real days: {inside:.0%} fall there")
left.set(xlabel="Day of 2013", ylabel="United's mean arrival delay, in minutes")
left.set_title("Flights on one day share its weather", loc="left", weight="bold")

right.axhline(delays.mean(), color="0.25", lw=1, label="The whole year's mean")
for shift, colour, name, found in (
    (-0.13, TEXTBOOK, "--model normal", estimate("normal", by="part")),
    (0.13, DEFAULT, "The default, with --time", estimate("mean", by="part", time="time_hour")),
):
    _, means, lower, upper = found
    hits = np.sum((lower < delays.mean()) & (delays.mean() < upper))
    places, label = np.arange(1, PARTS + 1) + shift, f"{name}: {hits} of {PARTS} hold it"
    right.errorbar(
        places, means, [means - lower, upper - means], fmt="o", ms=4, c=colour, label=label
    )
    print(label)
right.set(xlabel="The days, dealt at random into 12 parts", xticks=range(1, PARTS + 1))
right.set_title("So a 95% interval has to be wider", loc="left", weight="bold")

for axes in (left, right):
    axes.margins(y=0.05)
    axes.set_ylim(top=1.35 * axes.get_ylim()[1])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
figure.savefig("why-wider.png", dpi=110)
