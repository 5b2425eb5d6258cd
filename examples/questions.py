"""Five questions about the flights that left New York on 1 May 2013."""

import zipfile

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv

import streambayes as sb
from streambayes.datasets import path_of

with zipfile.ZipFile(path_of("flights.csv.zip")).open("flights.csv") as file:
    flights = pyarrow.csv.read_csv(file).filter((pc.field("month") == 5) & (pc.field("day") == 1))
origins, delays = flights["origin"].to_numpy(), flights["dep_delay"].to_numpy()

prior = sb.beta_prior(0.2, interval=(0.05, 0.45))
print(f"A belief that 5% to 45% of flights leave late is Beta({prior['a']:.2f}, {prior['b']:.2f}).")

# A cancelled flight has no delay, and stays missing.
late = np.where(np.isnan(delays), np.nan, delays > 15)
newark, kennedy = (sb.update(sb.BetaBernoulli(**prior), late[origins == o]) for o in ("EWR", "JFK"))
print(f"P(Newark's share is the higher) = {sb.probability_greater(newark, kennedy):.4f}")

ratio = sb.simulate(lambda p, q: p / q, newark, kennedy)
lower, upper = ratio.interval()
print(f"Their ratio has the mean {ratio.mean()}, and lies between {lower} and {upper}.")

minutes = delays[delays > 0]
steady = sb.update(sb.GammaExponential(**sb.gamma_prior(interval=(1 / 100, 1 / 5))), minutes)
typical = sb.normal_prior(interval=np.log([3, 60]), variance=1, df=4)
long_tailed = sb.update(sb.LogNormal(**typical), minutes)
factor = sb.log_bayes_factor(long_tailed, steady)
print(f"For delays, the log Bayes factor of log-normal against exponential is {factor:.1f}.")

region = sb.hpd_region(flights["distance"].to_numpy(), 0.8)
print(
    "The densest 80% of distances:", ", ".join(f"{a:.0f} to {b:.0f}" for a, b in region), "miles."
)
