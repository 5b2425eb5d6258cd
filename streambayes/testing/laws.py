"""The laws of a model. Each takes a `Trial`, and raises `LawViolation` with what it found."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.univariate import Univariate
from streambayes.models.core.model import Model
from streambayes.models.core.update import merge, update

_SIMULATIONS = 4000
_LEVELS = (0.5, 0.9)
_FALSE_ALARM_SDS = 5


class LawViolation(Exception):
    """What a law found wrong."""


@dataclass
class Trial:
    """A model under test, the events that it is tested on, and how answers are compared."""

    prior: Model
    columns: tuple[Numbers, ...]
    """The events, all present and valid: an array for each of the model's inputs."""
    tolerance: float
    seed: int

    def __len__(self) -> int:
        return len(self.columns[0])

    def feed(self, state: Model, rows: Any) -> Model:
        """Update a state with some rows of the events."""
        return update(state, tuple(column[rows] for column in self.columns))

    @functools.cached_property
    def whole(self) -> Model:
        """The state after every event, in one batch."""
        return self.feed(self.prior, slice(None))

    @functools.cached_property
    def has_evidence(self) -> bool:
        """Whether the prior is proper, which a model shows by having evidence."""
        return not np.isnan(_log_evidence(self.prior))

    def require_close(self, what: str, found: Numbers, expected: Numbers, scale: Numbers) -> None:
        """Raise unless the two agree to the tolerance, relative to their size or to `scale`."""
        found, expected = np.broadcast_arrays(found, expected)
        room = self.tolerance * np.fmax(np.abs(expected), np.abs(scale))
        with np.errstate(invalid="ignore"):
            close = np.isfinite(expected) & (np.abs(found - expected) <= room)
        wrong = ~(close | (found == expected) | (np.isnan(found) & np.isnan(expected)))
        if wrong.any():
            raise LawViolation(f"{what} is {found[wrong][0]:.12g}, not {expected[wrong][0]:.12g}")

    def require_same(self, state: Model, expected: Model) -> None:
        """Raise unless the two states would give the same snapshot."""
        found, wanted = snapshot_values(state), snapshot_values(expected)
        for what, value in wanted.items():
            # A mean near 0 is judged against its sd, since it has no size of its own.
            scale = wanted.get(what.replace("the mean of", "the sd of", 1), 0)
            self.require_close(what, found[what], value, scale)


def snapshot_values(state: Model) -> dict[str, Numbers]:
    """Return what a snapshot reports of a state, each under a name that a message can use."""
    evidence, marginals = _summarise(state)
    report = {"the count": state.summary.count, "the log evidence": evidence}
    for name, (marginal, mean, sd) in marginals.items():
        lower, upper = marginal.interval()
        parts = {"mean": mean, "sd": sd, "lower end": lower, "upper end": upper}
        report |= {f"the {part} of {name}": value for part, value in parts.items()}
    return {what: np.asarray(value) for what, value in report.items()}


def _log_evidence(state: Model) -> Numbers:
    return np.asarray(_summarise(state)[0])


@jax.jit
def _summarise(state: Model) -> tuple[Numbers, dict[str, tuple[Univariate, Numbers, Numbers]]]:
    marginals, evidence, _ = state.report()
    return evidence, {repr(name): (m, m.mean(), m.sd()) for name, m in marginals.items()}


@dataclasses.dataclass(frozen=True)
class Law:
    """A property that every model with the needed methods must have, and the check of it."""

    name: str
    statement: str
    check: Callable[[Trial], None]
    needs: tuple[str, ...] = ()
    """The optional methods that a model must have for the law to apply."""
    needs_evidence: bool = False

    def applies(self, trial: Trial) -> bool:
        able = all(map(trial.prior.can, self.needs))
        return able and (trial.has_evidence or not self.needs_evidence)


def _check_count(trial: Trial) -> None:
    trial.require_close("the prior's count", trial.prior.summary.count, 0, 0)
    trial.require_close("the count", trial.whole.summary.count, len(trial), 0)


def _check_empty(trial: Trial) -> None:
    missing = tuple(np.full((3, *column.shape[1:]), np.nan) for column in trial.columns)
    for state in (trial.prior, trial.whole):
        trial.require_same(trial.feed(state, slice(0)), state)
        trial.require_same(update(state, missing), state)


def _check_split(trial: Trial) -> None:
    rows, random = np.arange(len(trial)), np.random.default_rng(trial.seed)
    for cuts in (rows[1:100], np.sort(random.integers(len(trial), size=4))):
        state = trial.prior
        for piece in np.split(rows, cuts):
            state = trial.feed(state, piece)
        trial.require_same(state, trial.whole)


def _check_order(trial: Trial) -> None:
    shuffled = np.random.default_rng(trial.seed).permutation(len(trial))
    rising = np.argsort(trial.columns[0].reshape(len(trial), -1)[:, 0])
    for rows in (slice(None, None, -1), shuffled, rising):
        trial.require_same(trial.feed(trial.prior, rows), trial.whole)


def _check_merge(trial: Trial) -> None:
    pieces = np.split(np.arange(len(trial)), [1, max(1, len(trial) // 3)])
    a, b, c = (trial.feed(trial.prior, piece) for piece in pieces)
    trial.require_same(merge(merge(a, b), c), trial.whole)
    trial.require_same(merge(c, merge(a, b)), trial.whole)
    trial.require_same(merge(a, merge(c, b)), trial.whole)
    trial.require_same(merge(trial.prior, trial.whole), trial.whole)
    trial.require_same(merge(trial.whole, trial.prior), trial.whole)
    trial.require_same(merge(trial.prior, trial.prior), trial.prior)


@jax.jit
def _decay_state(state: Model, weight: Array) -> Model:
    return state.replace(summary=state.decay(weight))


def _check_decay(trial: Trial) -> None:
    whole, quarter = trial.whole, _decay_state(trial.whole, 0.25)
    trial.require_close("a quarter of the count", quarter.summary.count, len(trial) / 4, 0)
    trial.require_same(_decay_state(whole, 1.0), whole)
    trial.require_same(_decay_state(_decay_state(whole, 0.5), 0.5), quarter)
    if trial.prior.can("combine"):
        half = _decay_state(whole, 0.5)
        trial.require_same(merge(half, half), whole)
        trial.require_same(_decay_state(whole, 2.0), trial.feed(whole, slice(None)))
        trial.require_same(trial.feed(_decay_state(whole, 0.0), slice(None)), whole)


def _check_evidence(trial: Trial) -> None:
    def step(state: Model, event: tuple[Array, ...]) -> tuple[Model, Array]:
        score = state.predictive(*event[1:]).log_prob(event[0])
        return state.replace(summary=state.observe(*event)), score

    scores = np.asarray(lax.scan(step, trial.prior, trial.columns)[1])
    trial.require_close("the prior's log evidence", _log_evidence(trial.prior), 0, 1)
    evidence = _log_evidence(trial.whole)
    trial.require_close("the log evidence", evidence, scores.sum(), np.abs(scores).sum())


@jax.jit
def _draw_parameters(state: Model, seed: int) -> Array:
    return state.posterior().sample(jax.random.key(seed), (_SIMULATIONS,))


def _check_bayes(trial: Trial) -> None:
    @jax.jit
    def densities(state: Model, points: Array, columns: Any) -> tuple[Array, Array]:
        def at(point: Array) -> tuple[Array, Array]:
            each = jax.vmap(lambda *event: state.log_likelihood(point, *event))(*columns)
            return state.posterior().log_prob(point), each.sum()

        return jax.vmap(at)(points)

    points = np.asarray(_draw_parameters(trial.whole, trial.seed))[:16]
    before, likelihood = map(np.asarray, densities(trial.prior, points, trial.columns))
    after, _ = densities(trial.whole, points, trial.columns)
    expected = before + likelihood - _log_evidence(trial.whole)
    if not np.isfinite(expected).any():
        raise LawViolation(
            "prior × likelihood ÷ evidence is not finite at the posterior's own draws"
        )
    scale = np.abs(before) + np.abs(likelihood)
    trial.require_close("the log posterior density", after, expected, scale)


def _check_coverage(trial: Trial) -> None:
    # A few events each, so that the prior matters as much as the data.
    given = tuple(column[:8] for column in trial.columns[1:])
    size = min(8, len(trial))

    def simulate(prior: Model, given: Any, truth: Array, key: Array) -> list[Any]:
        def draw(key: Array, *given: Array) -> Any:
            return prior.draw(key, truth, *given)

        drawn = jax.vmap(draw)(jax.random.split(key, size), *given)
        events = drawn if isinstance(drawn, tuple) else (drawn, *given)
        return list(update(prior, events).marginals().values())

    @jax.jit
    def simulate_all(prior: Model, given: Any, truths: Array) -> list[Any]:
        keys = jax.random.split(jax.random.key(trial.seed + 1), _SIMULATIONS)
        return jax.vmap(simulate, (None, None, 0, 0))(prior, given, truths, keys)

    def stack_columns(parts: Any) -> Numbers:
        return np.hstack([np.reshape(np.asarray(part), (_SIMULATIONS, -1)) for part in parts])

    drawn = _draw_parameters(trial.prior, trial.seed)
    marginals, truths = simulate_all(trial.prior, given, drawn), stack_columns([drawn])
    for level in _LEVELS:
        ends = zip(*(marginal.interval(level) for marginal in marginals), strict=True)
        # Any further marginals are of functions of the parameters.
        lower, upper = (stack_columns(end)[:, : truths.shape[1]] for end in ends)
        # A vague prior draws parameters that float64 cannot hold, with no interval or one of no
        # width. They count as whichever of a hit and a miss is kinder.
        judged = lower < upper
        least = (judged & (lower <= truths) & (truths <= upper)).mean(0)
        most = least + (~judged).mean(0)
        room = _FALSE_ALARM_SDS * np.sqrt(level * (1 - level) / _SIMULATIONS) + trial.tolerance
        if (wrong := (least > level + room) | (most < level - room) | ~judged.any(0)).any():
            raise LawViolation(
                f"{level:.0%} intervals held the truth {least[wrong][0]:.1%} of the time"
            )


LAWS = (
    Law("count", "the summary counts the events", _check_count),
    Law("empty", "an empty or missing batch changes nothing", _check_empty),
    Law("split", "any split into batches gives the same posterior", _check_split),
    Law("order", "any order of the events gives the same posterior", _check_order, ("combine",)),
    Law("merge", "any merge of parts gives the same posterior", _check_merge, ("combine",)),
    Law("decay", "an event at half weight counts as half an event", _check_decay, ("decay",)),
    Law(
        "evidence",
        "the one-step log predictives sum to the log evidence",
        _check_evidence,
        ("predictive",),
        needs_evidence=True,
    ),
    Law(
        "bayes",
        "prior × likelihood ÷ evidence is the posterior",
        _check_bayes,
        ("posterior", "log_likelihood"),
        needs_evidence=True,
    ),
    Law(
        "coverage",
        "on data drawn from the prior, intervals cover at their level",
        _check_coverage,
        ("posterior", "draw"),
        needs_evidence=True,
    ),
)
