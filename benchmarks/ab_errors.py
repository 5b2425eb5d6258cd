"""How often a verdict is false, and how often the lift's interval ever misses.

Arguments choose scenarios by number, from 0.
"""

import sys

import numpy as np

from benchmarks.ab.logs import LOGGED
from benchmarks.ab.scenarios import SUMMED

LOOKS, LIFT = 1000, 0.2
SUMMED_RUNS, LOGGED_RUNS = (10_000, 2000, 20), (2000, 1000, 250)
"""The A/A tests, the tests with a lift, and how many of either are run at once."""


def main() -> None:
    print(f"| {LOOKS:,} looks | A/A tests | False verdicts | Intervals that always hold |")
    print("|---|--:|--:|--:|")
    scenarios = [
        *((each, SUMMED_RUNS) for each in SUMMED),
        *((each, LOGGED_RUNS) for each in LOGGED),
    ]
    for number in map(int, sys.argv[1:] or range(len(scenarios))):
        rng, (scenario, (runs, lifted, step)) = np.random.default_rng(number), scenarios[number]
        false = sum(scenario.false_verdicts(rng, step, LOOKS) for _ in range(runs // step)) / runs
        misses = sum(scenario.misses(rng, step, LOOKS, LIFT) for _ in range(lifted // step))
        held = 1 - misses / lifted
        missed = " MISSED" * (false > 0.05 or held < 0.95)
        print(f"| {scenario.name} | {runs:,} | {false:.2%} | {held:.1%} |{missed}", flush=True)


if __name__ == "__main__":
    main()
