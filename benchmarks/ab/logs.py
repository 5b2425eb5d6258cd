"""Simulated logs that go whole through `sb.Experiments`, with many runs side by side.

Each `feed` makes the experiments, gives them their rows with so many looks, and returns them with
the true lift.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streambayes as sb

DESIGN = {"experiment": "run", "variant": "arm", "control": False, "metric": "x"}


@dataclass(frozen=True)
class LogScenario:
    name: str
    feed: Callable[..., tuple[sb.Experiments, float]]

    def false_verdicts(self, rng, runs: int, looks: int) -> int:
        verdicts = self.feed(rng, runs, looks, 0.0)[0].snapshot()["verdict"].to_pylist()
        assert verdicts.count("invalid") < runs / 10
        return verdicts.count("better") + verdicts.count("worse")

    def misses(self, rng, runs: int, looks: int, lift: float) -> int:
        """At the looks that the history keeps: one for each 5% more rows."""
        ab, truth = self.feed(rng, runs, looks, lift)
        missed = (pc.field("lift_lower") > truth) | (pc.field("lift_upper") < truth)
        return len(ab.history().filter(missed)["experiment"].unique())


def watch(columns: dict, looks: int, **options) -> sb.Experiments:
    """Give rows in their order. Each column has a row for each step, and a column for each run."""
    shape = np.broadcast_shapes(*map(np.shape, columns.values()))
    columns = {"run": np.arange(shape[1]), **columns}
    rows = pa.table({name: np.broadcast_to(each, shape).ravel() for name, each in columns.items()})
    ab = sb.Experiments(**DESIGN | options, every=len(rows) // looks)
    ab.update(rows)
    return ab


def returning_users(rng, runs, looks, lift, users=300, events=3000):
    """Users keep coming back, and differ greatly."""
    treated, taste = rng.random((users, runs)) < 0.5, rng.gamma(0.5, 2, (users, runs))
    joined = np.minimum(np.arange(events) // 5 + 1, users)[:, None]
    user = (joined * rng.random((events, runs))).astype(np.int64)
    arm, taste = (np.take_along_axis(each, user, 0) for each in (treated, taste))
    columns = {"user": user, "arm": arm, "x": rng.poisson(taste * (1 + lift * arm))}
    return watch(columns, looks, unit="user"), lift


def ramp(rng, runs, looks, lift, units=12_000, **options):
    """The variant's share goes from 5% to 25% to 50%, while the base rate doubles."""
    t = np.arange(units)[:, None] * (3 / units)
    arm = rng.random((units, runs)) < np.take([0.05, 0.25, 0.5], t.astype(int))
    x = rng.random((units, runs)) < 0.1 * (1 + t / 3) * (1 + lift * arm)
    return watch({"t": t, "arm": arm, "x": x}, looks, row_per_unit=True, time="t", **options), lift


def thompson(rng, runs, looks, lift, units=20):
    """Each round's units are split by the latest weights, while the base rate doubles."""
    ab = sb.Experiments(**DESIGN, trials="n", incremental=True, weights=True, live=True)
    run, arm = np.indices((runs, 2)).reshape(2, -1)
    weights = np.full((runs, 2), 0.5)
    for rate in np.linspace(0.1, 0.2, looks):
        n = rng.multinomial(units, weights).ravel()
        ab.update(
            {"run": run, "arm": arm > 0, "n": n, "x": rng.binomial(n, rate * (1 + lift * arm))}
        )
        weights = ab.snapshot()["weight"].to_numpy().reshape(runs, 2).clip(0, 1)
    return ab, lift


def capped(rng, runs, looks, lift, units=10_000, share=0.2):
    """A fifth of the users buy, for log-normal amounts. A lift adds buyers, so a cap keeps it."""
    arm = rng.random((units, runs)) < 0.5
    x = rng.lognormal(3, 1.5, arm.shape) * (rng.random(arm.shape) < share * (1 + lift * arm))
    return watch({"arm": arm, "x": x}, looks, row_per_unit=True, cap="x=p99"), lift


def heavy_users(rng, runs, looks, lift, users=1500, events=6000):
    """Users' numbers of requests are log-normal with σ = 1.5, and each has a speed of their own."""
    treated, speed = rng.random((users, runs)) < 0.5, rng.normal(0, 0.5, (users, runs))
    weights = rng.lognormal(0, 1.5, (runs, users))
    counts = rng.multinomial(events, weights / weights.sum(axis=1, keepdims=True))
    user = np.array([np.repeat(np.arange(users), each) for each in counts]).T
    arm, speed = (np.take_along_axis(each, user, 0) for each in (treated, speed))
    x = (100 * rng.lognormal(speed, 0.5) * (1 + lift * arm)).round()
    return watch({"user": user, "arm": arm, "x": x}, looks, unit="user", metric="x:p90"), lift


def open_windows(rng, runs, looks, lift, units=3000, days=28, within=7):
    """Users buy some days after their exposure. The variant's buy much sooner, and no more often.

    So any count of a window that is still open favours the variant.
    """
    exposed = np.sort(rng.uniform(0, days, (units, runs)), axis=0)
    arm = rng.random(exposed.shape) < 0.5
    bought = exposed + within * rng.beta(np.where(arm, 1, 5), np.where(arm, 5, 1))
    x = rng.random(exposed.shape) < 0.3 * (1 + lift * arm)
    run, user = np.broadcast_arrays(np.arange(runs), np.arange(units * runs).reshape(units, runs))
    exposures = {"user": user, "t": exposed, "run": run, "arm": arm}
    events = {"user": user[x & (bought < days)], "t": bought[x & (bought < days)]}
    tables = exposures, events | {"x": np.ones(len(events["t"]))}
    rows = pa.concat_tables(
        [pa.table({name: np.ravel(each) for name, each in t.items()}) for t in tables],
        promote_options="default",
    )
    ab = sb.Experiments(**DESIGN, unit="user", time="t", within=within, every=len(rows) // looks)
    ab.update(rows)
    return ab, lift


def planned_end(rng, runs, looks, lift, units=20_000):
    """Conversion at 10%, with a look at each round up to the planned size."""
    n = rng.multinomial(units // looks, [0.5, 0.5], (looks, runs))
    x = rng.binomial(n, 0.1 * np.array([1, 1 + lift]))
    step, run, arm = np.indices(n.shape).reshape(3, -1)
    ab = sb.Experiments(**DESIGN, trials="n", incremental=True, time="t", max_units=units)
    ab.update({"t": step, "run": run, "arm": arm > 0, "n": n.ravel(), "x": x.ravel()})
    return ab, lift


SCHEDULE = "false=95,true=5; false=75,true=25 from 1; false,true from 2"
LOGGED = [
    LogScenario("Many correlated events per unit", returning_users),
    LogScenario("A ramp under a drifting rate, `--split any`", partial(ramp, split="any")),
    LogScenario("The same, with its schedule", partial(ramp, split=SCHEDULE)),
    LogScenario("Thompson weights under a drifting rate", thompson),
    LogScenario("A cap at p99", capped),
    LogScenario("p90, with heavy users", heavy_users),
    LogScenario("Open windows", open_windows),
    LogScenario("`--max-units`", planned_end),
    LogScenario("`--max-units` in a ramp", partial(ramp, split="any", max_units=12_000)),
]
