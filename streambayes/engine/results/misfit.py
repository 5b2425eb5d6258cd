"""Checks whether a sample of the events contradicts the model, so that its intervals are narrow.

Two things are looked for: values that vary more than the model allows, and neighbours that depend
on each other. Each is a mean of squares that is at most 1 under the model, whatever the values'
distribution. A finding must pass Chernoff's bound for that mean, with each square capped.
That takes thousands of events, so in a smaller sample a runs test may show the dependence instead.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from streambayes.engine.context import engine_context
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.results.blocks import StateBuilder, concat_trees, map_blocks
from streambayes.engine.results.view import EngineView
from streambayes.engine.tracing import cached_jit
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.inputs import NO_TIME
from streambayes.options import DEFAULT_MODEL
from streambayes.spelling import opt

_CAP, _LOG_ODDS = 8.0, 12.0
"""Data from the model pass one of the tests with a chance of under e⁻¹²."""
_FEWEST_EVENTS, _LEAST_FACTOR = 30, 1.3
_BLOCK_LENGTHS = (4, 16, 64, 256, 1024)
_FEWEST_BLOCKS = 16
_HALF_LIVES = 3


class TooFewEventsError(DataError):
    """The sample of events is too small for any test."""


@dataclass(frozen=True)
class Misfit:
    """How the events contradict an engine's model. `str` says so in a sentence, with advice.

    Args:
        model: The model's name.
        dispersion: The values' variance over what the model allows, or 1 if that fits.
        dependence: The variance of a sum of neighbours over that of independent values, or 1.
        advice: What to use.

    Example:
        >>> print(Misfit("poisson", dispersion=9, dependence=1, advice="Use another model."))
        These intervals are at least 3 times too narrow: the values have 9 times the variance that \
poisson allows. Use another model.
    """

    model: str
    dispersion: float
    dependence: float
    advice: str

    @property
    def factor(self) -> float:
        """How many times too narrow the intervals are. Slower swings may add to it."""
        return math.sqrt(self.dispersion * self.dependence)

    def __str__(self) -> str:
        found = []
        if self.dispersion > 1:
            times = _round(self.dispersion)
            found.append(f"the values have {times} times the variance that {self.model} allows")
        if self.dependence > 1:
            events = _round(self.dependence)
            found.append(f"neighbouring events are alike, so that {events} count as one")
        too_narrow = f"These intervals are at least {_round(self.factor)} times too narrow"
        return f"{too_narrow}: {', and '.join(found)}. {self.advice}"


def find_misfit(view: EngineView) -> Misfit | None:
    """Return how the engine's sample contradicts its model, if it plainly does.

    It raises where nothing can be tested, since None would look like a pass.
    """
    prior, (slots, inputs) = view.spec.prior, _events_to_check(view)
    if obstacle := view.spec.obstacle_to_checking:
        raise UsageError(f"The fit of {prior.name} cannot be checked here: {obstacle}.")
    if len(slots) < _FEWEST_EVENTS or len(np.unique(slots)) == len(slots):
        raise TooFewEventsError(
            f"There are too few events to check the fit. It takes {_FEWEST_EVENTS}, with several "
            "of one key, since the engine was made or loaded: a checkpoint holds no events."
        )
    values, residuals = inputs[0], np.full(len(slots), np.nan)
    if prior.is_parametric and view.spec.has_cheap_predictive:
        residuals = _pearson_residuals(view, slots, inputs)
    # A predictive with no variance, as the log-normal's, still leaves the values' order to check.
    has_residuals = np.isfinite(residuals).any()
    residuals = residuals if has_residuals else values
    is_known = np.isfinite(residuals)
    keys = slots[is_known].astype(np.int64)
    sizes = np.bincount(keys)[keys]
    centred = residuals[is_known] - np.bincount(keys, residuals[is_known])[keys] / sizes
    squares = centred**2 * sizes / np.maximum(sizes - 1, 1)
    dispersion = _plain_excess(squares[sizes > 1]) if has_residuals else 1.0
    variances = np.bincount(keys, squares)[keys] / sizes
    varies = (variances > 0) & (bool(view.spec.time.column) | ~_is_sorted(keys, values[is_known]))
    keys, standardised = keys[varies], centred[varies] / np.sqrt(variances[varies])
    # With other inputs, residuals have different medians even where the model fits.
    is_shown = len(inputs) == 1 and _has_few_runs(keys, standardised)
    dependence = _find_dependence(keys, standardised, is_shown=is_shown)
    found = Misfit(prior.name, dispersion, dependence, _advise(view, dependence > 1))
    return found if found.factor >= _LEAST_FACTOR else None


def _events_to_check(view: EngineView) -> tuple[Ids, list[Floats]]:
    """Return the slots and inputs of the sample's events that still count, by slot and time."""
    spec, sample = view.spec, view.state.sample
    # In a long file that is sorted by value, the first run holds only the most extreme.
    if not (pieces := [piece for piece in sample.pieces if piece.run or sample.stride == 1]):
        return np.zeros(0, np.int32), []
    columns = zip(*((piece.slots, piece.times, *piece.inputs) for piece in pieces), strict=True)
    slots, times, *inputs = map(np.concatenate, columns)
    order = np.lexsort((times, slots))
    if half_life := spec.time["half_life"]:
        now = view.clock.now if spec.time.column else sample.seen
        order = order[times[order] >= now - _HALF_LIVES * half_life]
    return slots[order], [column[order] for column in inputs]


def _pearson_residuals(view: EngineView, slots: Ids, inputs: list[Floats]) -> Floats:
    """Return each value's distance from its key's predictive mean, in predictive sds."""
    values, *given = inputs
    # With nothing given, all rows of a key have one answer.
    asked, which = (slots, slice(None)) if given else np.unique(slots, return_inverse=True)
    builder = StateBuilder(view.summaries.prior, 0.0)
    step = partial(_predictive_moments, builder, max(view.clock.now, NO_TIME))
    with engine_context(), np.errstate(all="ignore"):
        mean, sd = concat_trees(map_blocks(step, view.summaries, asked, given))
        residuals: Floats = (values - mean[which]) / sd[which]
    return residuals


@cached_jit
def _predictive_moments(builder: StateBuilder, now: Any, summaries: Any, *given: Any) -> Any:
    def one(summary: Any, *given: Any) -> Any:
        predictive: Any = builder.state(summary, now).predictive(*given)
        return predictive.mean(), predictive.sd()

    return jax.vmap(one)(summaries, *given)


def _is_sorted(keys: Positions, values: Floats) -> Any:
    """Flag the events of keys whose values only rise or only fall, which is no order of time."""
    steps = np.diff(values, prepend=0) * (np.diff(keys, prepend=-1) == 0)
    return ((np.bincount(keys, steps > 0) == 0) | (np.bincount(keys, steps < 0) == 0))[keys]


def _has_few_runs(keys: Positions, values: Floats) -> bool:
    """Return whether neighbours are on one side of their key's median plainly too often.

    This is Wald and Wolfowitz's test, with Hoeffding's bound. Ties are broken at random.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(keys)), values, keys))
    middles = (keys.searchsorted(keys) + keys.searchsorted(keys, "right") - 1) / 2
    sides = np.sign(order.argsort() - middles)
    agreements = (sides[1:] * sides[:-1])[keys[1:] == keys[:-1]]
    return bool(agreements.sum() > math.sqrt(2 * _LOG_ODDS * len(agreements)))


def _find_dependence(keys: Positions, standardised: Floats, *, is_shown: bool) -> float:
    """Return the largest excess in the variance of sums over blocks of neighbours.

    An excess must be plain, unless the dependence `is_shown` already and the blocks are not few.
    """
    starts = keys.searchsorted(keys)
    places, left = np.arange(len(keys)) - starts, keys.searchsorted(keys, "right") - starts
    totals, found = np.append(0, standardised.cumsum()), [1.0]
    for length in _BLOCK_LENGTHS:
        firsts = np.flatnonzero((places % length == 0) & (places + length <= left))
        squares = (totals[firsts + length] - totals[firsts]) ** 2 / length
        is_trusted = is_shown and len(squares) >= _FEWEST_BLOCKS
        found.append(float(squares.mean()) if is_trusted else _plain_excess(squares))
    return max(found)


def _plain_excess(squares: Floats) -> float:
    """Return the mean of some squares if it is plainly above 1, and otherwise 1."""
    capped = np.minimum(squares, _CAP).mean() if len(squares) else 0.0
    if capped <= 1:
        return 1.0
    log_odds = len(squares) / _CAP * (capped * math.log(capped) - capped + 1)
    return float(squares.mean()) if log_odds >= _LOG_ODDS else 1.0


def _advise(view: EngineView, is_dependent: bool) -> str:
    spec = view.spec
    cluster = f"Add {opt.cluster} by spans of time that outlast the correlation, such as weeks."
    if list(spec.terms) != ["value"]:
        if spec.pools:
            return f"Only {opt.model('mean')} pools events that are not independent."
        return cluster if is_dependent else f"Add {opt.cluster}, with a row's own id."
    if not spec.prior.is_parametric:
        return f"Add {opt.time}." if spec.prior.name == DEFAULT_MODEL else cluster
    with_time = f" with {opt.time}" * (is_dependent and not spec.time.column)
    return f"Use {opt.model('mean')}{with_time}."


def _round(x: float) -> str:
    return f"{float(f'{x:.2g}'):,g}"
