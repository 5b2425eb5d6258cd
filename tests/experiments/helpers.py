import numpy as np
import pyarrow as pa

import streambayes as sb


def make_experiments(**options):
    return sb.Experiments(**{"variant": "arm", "control": "a", "metric": "x", **options})


def rows_of(data, **options):
    ab = make_experiments(**options)
    ab.update(data)
    return ab.snapshot().to_pylist()


def counted(*pairs, **options):
    """The result for variants a, b… that each have conversions and trials."""
    x, n = zip(*pairs, strict=True)
    data = {"arm": list("abcdefghijklmnopqrstuvwxyz"[: len(pairs)]), "x": x, "n": n}
    return rows_of(data, **{"trials": "n", "split": "any", **options})


def samples(*arms, **columns):
    names = np.repeat(list("abcdef"[: len(arms)]), list(map(len, arms)))
    return pa.table({"arm": names, "x": np.concatenate(arms), **columns})


def events(seed, count=4000, users=400):
    """Several experiments and segments, users who return, and some who cross over."""
    rng = np.random.default_rng(seed)
    user, test = rng.integers(users, size=count), rng.integers(3, size=count)
    treated = (user + test) % 2 ^ (rng.random(count) < 0.01)
    columns = {
        "test": [f"t{t}" for t in test],
        "country": np.where(user % 3, "NO", "NA"),
        "user": [f"u{u}" for u in user],
        "arm": np.where(treated, "b", "a"),
        "x": pa.array(rng.exponential(1 + test * treated), mask=rng.random(count) < 0.1),
        "views": rng.integers(1, 5, count),
        "clicked": rng.random(count) < 0.1 + 0.2 * treated,
        "before": user % 7.0,
        "t": np.arange(count) // 7,
    }
    return pa.table(columns)
