"""Models whose summary is a hash of the events in order, so that no slip can go unseen."""

from typing import NamedTuple

import numpy as np

import streambayes as sb
from streambayes.distributions.normal import Normal

BASE = 1_000_003


class Hashed(NamedTuple):
    count: np.ndarray
    digest: np.ndarray
    power: np.ndarray


class Digest(sb.Model):
    def empty(self):
        return Hashed(np.zeros(()), np.zeros((), np.int64), np.ones((), np.int64))

    def observe(self, value):
        count, digest, power = self.summary
        return Hashed(count + 1, digest * BASE + value.astype(np.int64), power * BASE)

    def marginals(self):
        return {"count": Normal(self.summary.count, 1.0)}

    def log_evidence(self):
        return self.summary.count * np.nan


class MergingDigest(Digest):
    def combine(self, other):
        count, digest, power = self.summary
        return Hashed(count + other.count, digest * other.power + other.digest, power * other.power)


def digests(keys, values, start=0):
    """By rising key, in plain Python."""
    found = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        found[key] = (found.get(key, start) * BASE + int(value)) % 2**64
    return [found[key] for key in sorted(found)]


def digests_in(engine):
    return engine.states()[1].summary.digest.astype(np.uint64).tolist()


def skewed(events, keys, hot, seed=0):
    """Keys, of which the first has the share `hot` of the events, and whole values."""
    random = np.random.default_rng(seed)
    drawn = np.where(random.random(events) < hot, 0, random.integers(keys, size=events))
    return drawn, random.integers(1, 1000, events).astype(float)
