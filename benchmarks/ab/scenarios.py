"""Simulated experiments whose truth is known. Units arrive one by one and are assigned at random.

Between two looks only the sums matter, so those are drawn directly where that is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.statistics.lift_test import LiftTest

LOG_NEEDED = np.log(20)


def arrivals(units: int, looks: int) -> np.ndarray:
    """The new units before each look: one at a time at first, and then ever more."""
    totals = np.round(np.geomspace(1, units - looks + 1, looks)) + np.arange(looks)
    return np.diff(totals, prepend=0).astype(np.int64)


def conversions(rate: float | Callable) -> Callable:
    def draw(rng, new, lift):
        base = rate(np.linspace(0, 1, new.shape[1])) if callable(rate) else rate
        converted = rng.binomial(new, base * (1 + lift))
        return converted, converted, converted

    return draw


def revenue(rng, new, lift):
    """98% zeros, and log-normal otherwise. A lift is half in buyers and half in what they spend."""
    buyers = rng.binomial(new, 0.02 * np.sqrt(1 + lift))
    spent = rng.lognormal(3, 1, buyers.sum()) * np.sqrt(1 + lift)
    owners = np.repeat(np.arange(buyers.size), buyers.ravel())
    sums = (np.bincount(owners, x, buyers.size).reshape(buyers.shape) for x in (spent, spent**2))
    return buyers, *sums


def normal(sd: float) -> Callable:
    def draw(rng, new, lift):
        mean = 10 * (1 + lift) + sd * rng.standard_normal(new.shape) / np.sqrt(np.maximum(new, 1))
        squares = 2 * sd**2 * rng.standard_gamma(np.maximum(new - 1, 0) / 2)
        return new, new * mean, squares + new * mean**2

    return draw


@dataclass(frozen=True)
class Scenario:
    """A draw gives, for some new units, how many are not 0, their sum and their sum of squares."""

    name: str
    draw: Callable
    units: int
    shares: tuple[float, ...] = (0.5, 0.5)
    draw_control: Callable | None = None

    def batches(self, rng, runs: int, looks: int, lift: float) -> np.ndarray:
        """By variant: the new units and their three sums, each for every run and look."""
        new = rng.multinomial(arrivals(self.units, looks), self.shares, (runs, looks))
        first, *others = np.moveaxis(new, -1, 0)
        control = [first, *(self.draw_control or self.draw)(rng, first, 0.0)]
        return np.array([control, *([n, *self.draw(rng, n, lift)] for n in others)], float)

    def comparisons(self, rng, runs: int, looks: int, lift: float) -> list[LiftTest]:
        """One for each variant, with an entry for every run and look."""
        sums = self.batches(rng, runs, looks, lift).cumsum(axis=-1).reshape(-1, 4, runs * looks)
        binary = np.full(runs * looks, np.array_equal(sums[:, 1], sums[:, 2]))
        signed = np.full(runs * looks, self.draw_control is not None)
        arms = []
        for n, nonzero, total, squares in sums:
            with np.errstate(divide="ignore", invalid="ignore"):
                mean, variance = total / n, np.maximum(squares - total**2 / n, 0) / (n - 1)
            arms.append(
                ArmStatistics(n, mean, variance, nonzero, binary, signed, 0 * n, np.abs(mean))
            )
        return [LiftTest(arms[0], other) for other in arms[1:]]

    def false_verdicts(self, rng, runs: int, looks: int) -> int:
        needed = LOG_NEEDED + np.log(len(self.shares) - 1)
        reached = [each.log_e() >= needed for each in self.comparisons(rng, runs, looks, 0.0)]
        return int(np.reshape(reached, (-1, runs, looks)).any(axis=(0, 2)).sum())

    def misses(self, rng, runs: int, looks: int, lift: float) -> int:
        """The runs in which some interval at some look leaves out the true lift."""
        needed = np.full(runs * looks, LOG_NEEDED + np.log(len(self.shares) - 1))
        ends = [each.interval(needed) for each in self.comparisons(rng, runs, looks, lift)]
        missed = [(lower > lift) | (upper < lift) for lower, upper in ends]
        return int(np.reshape(missed, (-1, runs, looks)).any(axis=(0, 2)).sum())


LOPSIDED = (0.9, 0.1)
SUMMED = [
    Scenario("Conversion at 0.1%", conversions(0.001), 2_000_000),
    Scenario("Conversion at 30%", conversions(0.3), 1_000_000),
    Scenario("Revenue, 98% zeros", revenue, 200_000),
    Scenario("Conversion at 0.1%, 90/10", conversions(0.001), 2_000_000, LOPSIDED),
    Scenario("Conversion at 30%, 90/10", conversions(0.3), 1_000_000, LOPSIDED),
    Scenario("Revenue, 98% zeros, 90/10", revenue, 200_000, LOPSIDED),
    Scenario("Equal means, sd 1 and 5", normal(5), 1_000_000, draw_control=normal(1)),
    Scenario("Equal means, sd 1 and 5, 90/10", normal(5), 1_000_000, LOPSIDED, normal(1)),
    Scenario("Five variants at 10%", conversions(0.1), 1_000_000, (0.2,) * 5),
    Scenario("A base rate that drifts", conversions(lambda t: 0.1 + 0.08 * np.sin(20 * t)), 10**6),
]
