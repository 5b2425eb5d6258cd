"""The units by which 80% of tests find a true lift, beside a fixed horizon and GrowthBook."""

import numpy as np
from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import SampleMeanStatistic

import streambayes as sb
from benchmarks.ab.scenarios import LOG_NEEDED, Scenario, arrivals, conversions, revenue
from benchmarks.timing import show
from streambayes.experiments.statistics.lift_test import LiftTest

RUNS, LOOKS, AT_ONCE = 1000, 1000, 20
SPEND = 0.02 * np.exp(3.5)
SQUARES = 0.02 * np.exp(8) * (1 + 1.2**1.5) / 2
"""The mean square of revenue, over both variants."""
CASES = [
    ("Conversion at 10%, +30%", conversions(0.1), {"baseline": 0.1, "lift": 0.3}),
    ("Conversion at 10%, +5%", conversions(0.1), {"baseline": 0.1, "lift": 0.05}),
    ("Conversion at 10%, +0.5%", conversions(0.1), {"baseline": 0.1, "lift": 0.005}),
    ("Conversion at 0.1%, +10%", conversions(0.001), {"baseline": 0.001, "lift": 0.1}),
    (
        "Revenue, 98% zeros, +20%",
        revenue,
        {"baseline": SPEND, "lift": 0.2, "sd": np.sqrt(SQUARES - (1.1 * SPEND) ** 2)},
    ),
]


def growthbook_finds(comparison: LiftTest) -> np.ndarray:
    """Its default test on arrays. One entry is checked against gbstats itself."""
    a, b = comparison.control, comparison.variant
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = b.variance / b.n / a.mean**2 + a.variance / a.n * b.mean**2 / a.mean**4
        last = [
            SampleMeanStatistic(int(n), n * mean, (n - 1) * spread + n * mean**2)
            for n, mean, spread in ((x.n[-1], x.mean[-1], x.variance[-1]) for x in (a, b))
        ]
        test = SequentialTwoSidedTTest(*last, SequentialConfig())
        grown = (a.n + b.n) * test.rho**2
        reach = np.sqrt(2 * variance * (1 + 1 / grown) * np.log(np.sqrt(1 + grown) / 0.05))
    np.testing.assert_allclose(comparison.lift[-1] - reach[-1], test.confidence_interval[0], 1e-6)
    return (comparison.lift > reach) & (a.variance * b.variance > 0)


def main() -> None:
    print("| Units for 80% power | Fixed horizon | streambayes | `plan` said | GrowthBook |")
    print("|---|--:|--:|--:|--:|")
    for seed, (name, draw, effect) in enumerate(CASES):
        (planned,) = sb.plan(**effect, power=0.8).to_pylist()
        rng, scenario = np.random.default_rng(seed), Scenario(name, draw, 2 * planned["units"])
        found = np.zeros((2, LOOKS))
        for _ in range(RUNS // AT_ONCE):
            (comparison,) = scenario.comparisons(rng, AT_ONCE, LOOKS, effect["lift"])
            ours = (comparison.log_e() >= LOG_NEEDED) & (comparison.difference > 0)
            both = np.reshape([ours, growthbook_finds(comparison)], (2, AT_ONCE, LOOKS))
            found += np.logical_or.accumulate(both, axis=2).sum(axis=1)
        ours, theirs = arrivals(scenario.units, LOOKS).cumsum()[
            (found >= 0.8 * RUNS).argmax(axis=1)
        ]
        units = (planned["fixed_horizon"], ours, planned["units"], theirs)
        cells = (format(float(f"{n:.3g}"), ",.0f") for n in units)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def units_for_power(drawn: np.ndarray, **options) -> float:
    """The units by which 80% of runs have their verdict, through `sb.Experiments` itself."""
    n, x = drawn[:, :2].swapaxes(0, 1)
    arm, run, look = np.indices(n.shape).reshape(3, -1)
    rows = {"arm": arm, "run": run, "look": look, "n": n.ravel(), "x": x.ravel()}
    design = {"variant": "arm", "control": 0, "metric": "x", "trials": "n", "incremental": True}
    found = sb.replay_verdicts(rows, experiment="run", time="look", **design, **options)
    is_found = found["verdict"].to_numpy() == "better"
    units = np.where(is_found, found["units"].fill_null(0).to_numpy(), np.inf)
    return float(np.quantile(units, 0.8, method="inverted_cdf"))


def power_at(size: int, draw, lift: float) -> float:
    """The share of tests of this planned size that find the lift, with 200 even looks."""
    rng = np.random.default_rng(0)
    n = rng.multinomial(-(-size // 200), [0.5, 0.5], (4 * RUNS, 200))
    x = np.stack([draw(rng, n[..., arm], lift * arm)[0] for arm in (0, 1)], axis=-1)
    run, look, arm = np.indices(n.shape).reshape(3, -1)
    design = {"variant": "arm", "control": 0, "metric": "x", "trials": "n", "incremental": True}
    ab = sb.Experiments(experiment="run", time="look", max_units=size, **design)
    ab.update({"arm": arm, "run": run, "look": look, "n": n.ravel(), "x": x.ravel()})
    return ab.snapshot()["verdict"].to_pylist().count("better") / len(n)


def other_plans() -> None:
    """What it costs to leave the shares free, and what a planned size gains."""
    for name, draw, effect in CASES[:2] + CASES[3:4]:
        (planned,) = sb.plan(**effect, power=0.8).to_pylist()
        scenario = Scenario(name, draw, 2 * planned["units"])
        drawn = scenario.batches(np.random.default_rng(0), RUNS, LOOKS, effect["lift"])
        free, stated = (units_for_power(drawn, split=split) for split in ("any", None))
        show(
            f"{name}: units with --split any, over those of an even split", free / stated, most=1.03
        )
        sizes = np.round(planned["fixed_horizon"] * np.array([1.0, 1.1, 1.2]))
        powers = [power_at(int(size), draw, effect["lift"]) for size in sizes]
        needed = np.interp(0.8, powers, sizes, right=np.inf) / planned["fixed_horizon"]
        show(f"{name}: --max-units for 80% power, over a fixed horizon", needed, most=1.2)


if __name__ == "__main__":
    main()
    other_plans()
