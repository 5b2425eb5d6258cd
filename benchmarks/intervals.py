"""Beta and Gamma intervals for a million keys, against SciPy's inverses. One core each."""

import argparse
import itertools
from collections.abc import Iterator

import numpy as np
from scipy import special

from benchmarks.timing import median_seconds, show
from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma

LEVELS = itertools.count(0.95, 1e-9)


def counts(keys: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Trials from 1 to a million, and the successes among them."""
    rng = np.random.default_rng(0)
    spread = np.rint(10 ** rng.uniform(0, 6, keys)).astype(np.int64)
    even = rng.integers(1, 10**6, keys, endpoint=True)
    yield "log-uniform counts, any chance", spread, rng.binomial(spread, rng.random(keys))
    yield "uniform counts, balanced", even, rng.binomial(even, 0.5)
    yield "uniform counts, rare events", even, rng.binomial(even, 1e-5)
    faded = 10 ** rng.uniform(0, 6, keys)
    yield "faded counts, no two equal", faded, faded * rng.random(keys)


def race(name: str, distribution: Beta | Gamma, inverse) -> tuple[float, float]:
    """The speed-up, and the largest relative difference."""
    ours, theirs = [], []
    # A level of its own for each race, so that the time includes fitting every polynomial.
    tail = (1 - (level := next(LEVELS))) / 2
    seconds = median_seconds(
        lambda: ours.append(distribution.interval(level)),
        lambda: theirs.append([inverse(tail), inverse(1 - tail)]),
        rounds=1,
        warm=True,
    )
    ratio, error = seconds[1] / seconds[0], np.abs(np.divide(ours[-1], theirs[-1]) - 1).max()
    print(
        f"| {name} | {seconds[0]:.3f} | {seconds[1]:.2f} | {ratio:.1f} | {error:.0e} |", flush=True
    )
    return ratio, error


def main(keys: int) -> None:
    print(f"| Seconds for {keys:,} intervals | streambayes | SciPy | Ratio | Largest difference |")
    print("|---|--:|--:|--:|--:|")
    results = []
    for name, trials, successes in counts(keys):
        a, b, shape = successes + 1.0, trials - successes + 1.0, successes + 0.5
        results += [
            race(f"Beta, {name}", Beta(a, b), lambda p, a=a, b=b: special.betaincinv(a, b, p)),
            race(
                f"Gamma, {name}",
                Gamma(shape, trials),
                lambda p, shape=shape, rate=trials: special.gammaincinv(shape, p) / rate,
            ),
        ]
    ratios, errors = np.transpose(results)
    show("Lowest ratio", ratios.min(), least=3)
    assert errors.max() < 1e-9, "The intervals differ from SciPy's."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10**6)
    main(parser.parse_args().keys)
