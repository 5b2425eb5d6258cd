"""A model under test, the events it is tested on, and how two answers are compared."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.univariate import Univariate
from streambayes.models.model import Model
from streambayes.models.steps import update


class Breach(Exception):
    """What a law found wrong."""


@dataclass
class Trial:
    prior: Model
    columns: tuple[Numbers, ...]
    """The events, all present and valid: an array for each of the model's inputs."""
    tolerance: float
    seed: int

    def __len__(self) -> int:
        return len(self.columns[0])

    def feed(self, state: Model, rows: Any) -> Model:
        return update(state, tuple(column[rows] for column in self.columns))

    @functools.cached_property
    def whole(self) -> Model:
        """The state after every event, in one batch."""
        return self.feed(self.prior, slice(None))

    @functools.cached_property
    def has_evidence(self) -> bool:
        """Whether the prior is proper, which a model shows by having evidence."""
        return not np.isnan(answers(self.prior)["the log evidence"])

    def require_close(self, what: str, found: Numbers, expected: Numbers, scale: Numbers) -> None:
        """Breach unless the two agree to the tolerance, relative to their size or to `scale`."""
        found, expected = np.broadcast_arrays(found, expected)
        room = self.tolerance * np.fmax(np.abs(expected), np.abs(scale))
        with np.errstate(invalid="ignore"):
            close = np.isfinite(expected) & (np.abs(found - expected) <= room)
        wrong = ~(close | (found == expected) | (np.isnan(found) & np.isnan(expected)))
        if wrong.any():
            raise Breach(f"{what} is {found[wrong][0]:.12g}, not {expected[wrong][0]:.12g}")

    def require_same(self, state: Model, expected: Model) -> None:
        """Breach unless the two states would give one snapshot."""
        found, wanted = answers(state), answers(expected)
        for what, value in wanted.items():
            # A mean near 0 is judged against its sd, since it has no size of its own.
            scale = wanted.get(what.replace("the mean of", "the sd of", 1), 0)
            self.require_close(what, found[what], value, scale)


def answers(state: Model) -> dict[str, Numbers]:
    """What a snapshot reports of a state, each under a name that a message can use."""
    evidence, marginals = _summarise(state)
    report = {"the count": state.summary.count, "the log evidence": evidence}
    for name, (marginal, mean, sd) in marginals.items():
        lower, upper = marginal.interval()
        parts = {"mean": mean, "sd": sd, "lower end": lower, "upper end": upper}
        report |= {f"the {part} of {name}": value for part, value in parts.items()}
    return {what: np.asarray(value) for what, value in report.items()}


@jax.jit
def _summarise(state: Model) -> tuple[Numbers, dict[str, tuple[Univariate, Numbers, Numbers]]]:
    marginals, evidence, _ = state.report()
    return evidence, {repr(name): (m, m.mean(), m.sd()) for name, m in marginals.items()}
