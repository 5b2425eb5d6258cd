"""The closed-form catalogue as a textbook gives it: raw sums, in 50 digits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest

import streambayes as sb
from tests.reference.densities import log_beta, mp


def total(function, *columns):
    return mp.fsum(function(*map(mp.mpf, row)) for row in zip(*columns, strict=True))


def gamma_ratio(shape, rate, power, decay):
    """The log of the integral of λ^power · exp(−decay · λ) against Gamma(shape, rate)."""
    shape, rate = mp.mpf(shape), mp.mpf(rate)
    after = mp.loggamma(shape + power) - (shape + power) * mp.log(rate + decay)
    return after - mp.loggamma(shape) + shape * mp.log(rate)


# Each function gives the log evidence, and the first parameter's mean and sd, once every event
# has been seen `times` times.


def beta_moments(a, b):
    return a / (a + b), mp.sqrt(a * b / (a + b + 1)) / (a + b)


def gamma_posterior(base, shape, rate, power, decay):
    after = shape + power, rate + decay
    return (
        base + gamma_ratio(shape, rate, power, decay),
        after[0] / after[1],
        mp.sqrt(after[0]) / after[1],
    )


def negative_binomial(times, value, a, b, known_successes=1):
    r = mp.mpf(known_successes)
    ways = times * total(lambda k: mp.log(mp.binomial(k + r - 1, k)), value)
    after = a + times * len(value) * r, b + times * total(mp.mpf, value)
    return ways + log_beta(*after) - log_beta(a, b), *beta_moments(*after)


def multinomial(times, value, names, concentration):
    ways = sum(
        mp.loggamma(sum(row) + 1) - total(lambda k: mp.loggamma(k + 1), row) for row in value
    )
    after = [
        c + times * total(mp.mpf, k)
        for c, k in zip(concentration, zip(*value, strict=True), strict=True)
    ]
    evidence = times * ways + log_beta(*after) - log_beta(*concentration)
    return evidence, *beta_moments(after[0], sum(after[1:]))


def normal_known_mean(times, value, known_mean, variance, df):
    half = mp.mpf(times * len(value)) / 2
    decay = times * total(lambda x: (x - known_mean) ** 2, value) / 2
    evidence = gamma_ratio(df / 2, df * variance / 2, half, decay) - half * mp.log(2 * mp.pi)
    shape, scale = df / 2 + half, df * variance / 2 + decay
    return evidence, scale / (shape - 1), scale / (shape - 1) / mp.sqrt(shape - 2)


def gamma(times, value, known_shape, shape, rate):
    k = mp.mpf(known_shape)
    base = times * total(lambda x: (k - 1) * mp.log(x) - mp.loggamma(k), value)
    return gamma_posterior(base, shape, rate, times * len(value) * k, times * total(mp.mpf, value))


def exponential(times, value, censored, shape, rate):
    ended = times * total(lambda mark: 1 - mark, censored)
    return gamma_posterior(0, shape, rate, ended, times * total(mp.mpf, value))


def pareto(times, value, known_minimum, shape, rate):
    base, logs = -times * total(mp.log, value), total(lambda x: mp.log(x / known_minimum), value)
    return gamma_posterior(base, shape, rate, mp.mpf(times * len(value)), times * logs)


def weibull(times, value, censored, known_shape, scale, weight, divisor=1):
    k, ended = mp.mpf(known_shape), times * total(lambda mark: 1 - mark, censored)
    base = total(lambda x, mark: (1 - mark) * mp.log(k * x ** (k - 1) / divisor), value, censored)
    rate, decay = weight * mp.mpf(scale) ** k, times * total(lambda x: x**k / divisor, value)
    first, second = (mp.exp(gamma_ratio(weight + ended, rate + decay, -m / k, 0)) for m in (1, 2))
    return times * base + gamma_ratio(weight, rate, ended, decay), first, mp.sqrt(second - first**2)


def rayleigh(times, value, scale, weight):
    return weibull(times, value, [0] * len(value), 2, scale, weight, divisor=2)


def uniform(times, value, shape, minimum):
    after, top = mp.mpf(shape) + times * len(value), mp.mpf(max(minimum, *value))
    evidence = mp.log(shape / after) + shape * mp.log(minimum) - after * mp.log(top)
    return evidence, top * after / (after - 1), top / (after - 1) * mp.sqrt(after / (after - 2))


def hurdle(times, value, a, b, mean, kappa, variance, df):
    paid = [x for x in value if x > 0]
    n, logs = mp.mpf(times * len(paid)), times * total(mp.log, paid)
    squares = times * total(lambda x: mp.log(x) ** 2, paid) + kappa * mean**2
    decay = (squares - (logs + kappa * mean) ** 2 / (kappa + n)) / 2
    amounts = gamma_ratio(df / 2, df * variance / 2, n / 2, decay) - logs
    amounts += (mp.log(kappa / (kappa + n)) - n * mp.log(2 * mp.pi)) / 2
    after = a + n, b + times * len(value) - n
    return amounts + log_beta(*after) - log_beta(a, b), *beta_moments(*after)


@dataclass
class Case:
    model: type
    textbook: Callable
    prior: dict
    events: dict
    settings: dict[str, Any] = field(default_factory=dict)

    def proper_prior(self):
        return self.model(**self.settings, **self.prior)

    def exact(self, times):
        answers = self.textbook(times, **self.events, **self.settings, **self.prior)
        return np.array(answers, dtype=float)


COUNTS, SIZES, MARKS = [3, 0, 17, 0, 140], [4.1, 2.3, 2.0, 77, 9.25], [0, 1, 0, 1, 0]
BETA, GAMMA, GUESS = {"a": 3.5, "b": 1.5}, {"shape": 3.5, "rate": 2.5}, {"scale": 3, "weight": 2.5}

CASES = [
    Case(sb.BetaGeometric, negative_binomial, BETA, {"value": COUNTS}),
    Case(
        sb.BetaNegativeBinomial,
        negative_binomial,
        BETA,
        {"value": COUNTS},
        {"known_successes": 2.3},
    ),
    Case(
        sb.DirichletMultinomial,
        multinomial,
        {"concentration": [0.5, 1, 3]},
        {"value": [[3, 0, 20], [0, 0, 23], [5, 17, 1]]},
        {"names": ["a", "b", "c"]},
    ),
    Case(
        sb.NormalKnownMean,
        normal_known_mean,
        {"variance": 0.25, "df": 5},
        {"value": SIZES},
        {"known_mean": 7.5},
    ),
    Case(sb.GammaKnownShape, gamma, GAMMA, {"value": SIZES}, {"known_shape": 2.3}),
    Case(sb.GammaExponential, exponential, GAMMA, {"value": SIZES, "censored": MARKS}),
    Case(sb.GammaPareto, pareto, GAMMA, {"value": SIZES}, {"known_minimum": 2}),
    Case(
        sb.WeibullKnownShape,
        weibull,
        GUESS,
        {"value": SIZES, "censored": MARKS},
        {"known_shape": 1.7},
    ),
    Case(sb.Rayleigh, rayleigh, GUESS, {"value": SIZES}),
    Case(sb.ParetoUniform, uniform, {"shape": 2.5, "minimum": 3}, {"value": SIZES}),
    Case(
        sb.HurdleLogNormal,
        hurdle,
        {**BETA, "mean": 1.5, "kappa": 2, "variance": 0.25, "df": 5},
        {"value": COUNTS},
    ),
]

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.model.__name__)
