"""The laws. Each takes a trial, and raises `Breach` with what it found."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers
from streambayes.models.model import Model
from streambayes.models.steps import merge, update
from streambayes.testing.trial import Breach, Trial, answers

_WORLDS = 4000
_LEVELS = (0.5, 0.9)
_FALSE_ALARM_SDS = 5


@dataclasses.dataclass(frozen=True)
class Law:
    name: str
    statement: str
    check: Callable[[Trial], None]
    needs: tuple[str, ...] = ()
    """The optional methods that a model must have for the law to apply."""
    needs_evidence: bool = False

    def applies(self, trial: Trial) -> bool:
        able = all(map(trial.prior.can, self.needs))
        return able and (trial.has_evidence or not self.needs_evidence)


def _count(trial: Trial) -> None:
    trial.require_close("the prior's count", trial.prior.summary.count, 0, 0)
    trial.require_close("the count", trial.whole.summary.count, len(trial), 0)


def _empty(trial: Trial) -> None:
    missing = tuple(np.full((3, *column.shape[1:]), np.nan) for column in trial.columns)
    for state in (trial.prior, trial.whole):
        trial.require_same(trial.feed(state, slice(0)), state)
        trial.require_same(update(state, missing), state)


def _split(trial: Trial) -> None:
    rows, random = np.arange(len(trial)), np.random.default_rng(trial.seed)
    for cuts in (rows[1:100], np.sort(random.integers(len(trial), size=4))):
        state = trial.prior
        for piece in np.split(rows, cuts):
            state = trial.feed(state, piece)
        trial.require_same(state, trial.whole)


def _order(trial: Trial) -> None:
    shuffled = np.random.default_rng(trial.seed).permutation(len(trial))
    rising = np.argsort(trial.columns[0].reshape(len(trial), -1)[:, 0])
    for rows in (slice(None, None, -1), shuffled, rising):
        trial.require_same(trial.feed(trial.prior, rows), trial.whole)


def _merge(trial: Trial) -> None:
    pieces = np.split(np.arange(len(trial)), [1, max(1, len(trial) // 3)])
    a, b, c = (trial.feed(trial.prior, piece) for piece in pieces)
    trial.require_same(merge(merge(a, b), c), trial.whole)
    trial.require_same(merge(c, merge(a, b)), trial.whole)
    trial.require_same(merge(a, merge(c, b)), trial.whole)
    trial.require_same(merge(trial.prior, trial.whole), trial.whole)
    trial.require_same(merge(trial.whole, trial.prior), trial.whole)
    trial.require_same(merge(trial.prior, trial.prior), trial.prior)


@jax.jit
def _decayed(state: Model, weight: Array) -> Model:
    return state.replace(summary=state.decay(weight))


def _decay(trial: Trial) -> None:
    whole, quarter = trial.whole, _decayed(trial.whole, 0.25)
    trial.require_close("a quarter of the count", quarter.summary.count, len(trial) / 4, 0)
    trial.require_same(_decayed(whole, 1.0), whole)
    trial.require_same(_decayed(_decayed(whole, 0.5), 0.5), quarter)
    if trial.prior.can("combine"):
        half = _decayed(whole, 0.5)
        trial.require_same(merge(half, half), whole)
        trial.require_same(_decayed(whole, 2.0), trial.feed(whole, slice(None)))
        trial.require_same(trial.feed(_decayed(whole, 0.0), slice(None)), whole)


def _evidence(trial: Trial) -> None:
    def step(state: Model, event: tuple[Array, ...]) -> tuple[Model, Array]:
        score = state.predictive(*event[1:]).log_prob(event[0])
        return state.replace(summary=state.observe(*event)), score

    scores = np.asarray(lax.scan(step, trial.prior, trial.columns)[1])
    trial.require_close("the prior's log evidence", answers(trial.prior)["the log evidence"], 0, 1)
    evidence = answers(trial.whole)["the log evidence"]
    trial.require_close("the log evidence", evidence, scores.sum(), np.abs(scores).sum())


@jax.jit
def _draws(state: Model, seed: int) -> Array:
    return state.posterior().sample(jax.random.key(seed), (_WORLDS,))


def _bayes(trial: Trial) -> None:
    @jax.jit
    def densities(state: Model, points: Array, columns: Any) -> tuple[Array, Array]:
        def at(point: Array) -> tuple[Array, Array]:
            each = jax.vmap(lambda *event: state.log_likelihood(point, *event))(*columns)
            return state.posterior().log_prob(point), each.sum()

        return jax.vmap(at)(points)

    points = np.asarray(_draws(trial.whole, trial.seed))[:16]
    before, likelihood = map(np.asarray, densities(trial.prior, points, trial.columns))
    after, _ = densities(trial.whole, points, trial.columns)
    expected = before + likelihood - answers(trial.whole)["the log evidence"]
    if not np.isfinite(expected).any():
        raise Breach("prior × likelihood ÷ evidence is not finite at the posterior's own draws")
    scale = np.abs(before) + np.abs(likelihood)
    trial.require_close("the log posterior density", after, expected, scale)


def _coverage(trial: Trial) -> None:
    # A few events each, so that the prior matters as much as the data.
    given = tuple(column[:8] for column in trial.columns[1:])
    size = min(8, len(trial))

    def world(prior: Model, given: Any, truth: Array, key: Array) -> list[Any]:
        def draw(key: Array, *given: Array) -> Any:
            return prior.draw(key, truth, *given)

        drawn = jax.vmap(draw)(jax.random.split(key, size), *given)
        events = drawn if isinstance(drawn, tuple) else (drawn, *given)
        return list(update(prior, events).marginals().values())

    @jax.jit
    def worlds(prior: Model, given: Any, truths: Array) -> list[Any]:
        keys = jax.random.split(jax.random.key(trial.seed + 1), _WORLDS)
        return jax.vmap(world, (None, None, 0, 0))(prior, given, truths, keys)

    def side_by_side(parts: Any) -> Numbers:
        return np.hstack([np.reshape(np.asarray(part), (_WORLDS, -1)) for part in parts])

    drawn = _draws(trial.prior, trial.seed)
    marginals, truths = worlds(trial.prior, given, drawn), side_by_side([drawn])
    for level in _LEVELS:
        ends = zip(*(marginal.interval(level) for marginal in marginals), strict=True)
        # Any further marginals are of functions of the parameters.
        lower, upper = (side_by_side(end)[:, : truths.shape[1]] for end in ends)
        # A vague prior draws worlds that float64 cannot hold, with no interval or one of no
        # width. They count as whichever of a hit and a miss is kinder.
        judged = lower < upper
        least = (judged & (lower <= truths) & (truths <= upper)).mean(0)
        most = least + (~judged).mean(0)
        room = _FALSE_ALARM_SDS * np.sqrt(level * (1 - level) / _WORLDS) + trial.tolerance
        if (wrong := (least > level + room) | (most < level - room) | ~judged.any(0)).any():
            raise Breach(f"{level:.0%} intervals held the truth {least[wrong][0]:.1%} of the time")


LAWS = (
    Law("count", "the summary counts the events", _count),
    Law("empty", "an empty or missing batch changes nothing", _empty),
    Law("split", "any split into batches gives the same posterior", _split),
    Law("order", "any order of the events gives the same posterior", _order, ("combine",)),
    Law("merge", "any merge of parts gives the same posterior", _merge, ("combine",)),
    Law("decay", "an event at half weight counts as half an event", _decay, ("decay",)),
    Law(
        "evidence",
        "the one-step log predictives sum to the log evidence",
        _evidence,
        ("predictive",),
        needs_evidence=True,
    ),
    Law(
        "bayes",
        "prior × likelihood ÷ evidence is the posterior",
        _bayes,
        ("posterior", "log_likelihood"),
        needs_evidence=True,
    ),
    Law(
        "coverage",
        "on data drawn from the prior, intervals cover at their level",
        _coverage,
        ("posterior", "draw"),
        needs_evidence=True,
    ),
)
