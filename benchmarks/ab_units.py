"""The units by which 80% of tests find a true lift, beside a fixed horizon and GrowthBook."""

import numpy as np
from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
from gbstats.models.statistics import SampleMeanStatistic

import streambayes as sb
from benchmarks.ab.scenarios import LOG_NEEDED, Scenario, arrivals, conversions, revenue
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


if __name__ == "__main__":
    main()
