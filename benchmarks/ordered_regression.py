"""Logistic and Poisson regression on rows that change or are sorted, against a fit to them all.

There are three features: one normal, one exponential and one indicator. The exact fit is Laplace's,
by SciPy, and under a half-life it gives each row its weight.
"""

import sys

import jax
import numpy as np

import streambayes as sb
from tests.reference.generalised import laplace, weak_precision, with_ones

ROWS, HALF_LIFE, SEEDS = 40_000, 1000, 3
FEATURES, SLOPES = ["normal", "exponential", "indicator"], [0.8, -0.5, 0.5]
MODELS = {"logistic": sb.LogisticRegression, "poisson": sb.PoissonRegression}


def streams(name, seed):
    random, place = np.random.default_rng(seed), np.arange(ROWS)
    x = np.column_stack(
        [random.normal(size=ROWS), random.exponential(size=ROWS) - 1, random.random(ROWS) < 0.3]
    )
    effect, is_early, is_last = x @ SLOPES, place < ROWS / 2, place >= ROWS - HALF_LIFE

    def draw(eta):
        y = random.logistic(size=ROWS) < eta if name == "logistic" else random.poisson(np.exp(eta))
        return 1.0 * y

    y = draw(effect - 1)
    yield "Steady", y, x
    yield "Rare, at an intercept of -7", draw(effect - 7), x
    yield "The intercept drifts from -3 to 1", draw(effect + np.linspace(-3, 1, ROWS)), x
    yield "It leaps from -4.6 to 0 halfway", draw(effect - 4.6 * is_early), x
    yield "The same, 1,000 rows from the end", draw(effect - 4.6 * ~is_last), x
    yield "It leaps from -8 to 3 there", draw(effect + np.where(is_last, 3, -8)), x
    yield "The slopes reverse halfway", draw(np.where(is_early, effect, -effect) - 1), x
    for label, key in (("Sorted by a feature", x[:, 0]), ("Sorted by value", y)):
        order = key.argsort(kind="stable")
        yield label, y[order], x[order]


def errors(prior, y, x, half_life):
    """The worst coefficient's error, in exact sds and in reported ones."""
    (found,) = sb.update(sb.Forgetting(prior, half_life), y, features=x).marginals().values()
    weights = 2 ** (-np.arange(ROWS)[::-1] / half_life)
    mode, cov, _ = laplace(prior.name, with_ones(x), y, weak_precision(x, weights), weights=weights)
    misses = np.abs(np.asarray(found.mean()) - mode)
    return (misses / np.sqrt(cov.diagonal())).max(), (misses / np.asarray(found.sd())).max()


def main(names):
    jax.config.update("jax_enable_x64", True)
    print(f"The worst of {SEEDS} streams, in exact sds (in reported sds)")
    print(f"model | rows | no forgetting | a half-life of {HALF_LIFE:,} rows")
    for name in names or MODELS:
        prior, found = MODELS[name](FEATURES), {}
        for seed in range(SEEDS):
            for label, y, x in streams(prior.name, seed):
                both = [errors(prior, y, x, half_life) for half_life in (1e30, HALF_LIFE)]
                found.setdefault(label, []).append(both)
        for label, each in found.items():
            cells = (f"{exact:.2f} ({reported:.2f})" for exact, reported in np.max(each, axis=0))
            print(prior.name, label, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
