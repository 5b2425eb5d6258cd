"""Works out which keys are probably above or below a rule's bound."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from streambayes.alerting.rules import Rule
from streambayes.engine.context import engine_context
from streambayes.engine.keys.hashing import NO_SLOT, Ids
from streambayes.engine.results.blocks import concat_trees
from streambayes.engine.results.rows import ResultRows
from streambayes.engine.results.snapshot import posteriors
from streambayes.engine.results.view import EngineView
from streambayes.engine.route.slot_map import NO_WINDOW
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.inputs import NO_TIME

_FADED_EVENTS = 0.5
"""With less weight than this, a key's posterior is its prior, which must not keep it firing."""
_EVIDENCE = 3.0
"""Where the prior alone meets a rule, the events must multiply its odds by this."""
_FEW_EVENTS = 10
"""A key with fewer gets no help from a prior that leans towards the rule."""


class FiringLevels(NamedTuple):
    """The probability at which a rule fires, and the one for a key with few events."""

    usual: float
    of_few_events: float

    @classmethod
    def of(cls, rule: Rule, view: EngineView) -> "FiringLevels":
        """Return the rule's `probability`, raised where the prior would do the events' work.

        Under a uniform prior, one error in one request is above 5% with probability 99.75%.
        """
        prior, level = _prior_probability(rule, view), rule.probability
        usual = _multiply_odds(prior, _EVIDENCE) if prior >= level else level
        from_even_odds = _multiply_odds(prior, level / (1 - level)) if prior > 0.5 else level
        return cls(usual, max(usual, from_even_odds))


class Verdicts(NamedTuple):
    """The fields of a `Finding` for each of some keys. A number that is not known is NaN."""

    holds: Mask
    stays: Mask
    mean: Floats
    probability: Floats


@dataclass(frozen=True)
class Posteriors:
    """The marginal posteriors of `count` keys, computed once for all rules.

    A key has a row for each window that counts, and none if it is gone. `owners` has the position
    of each row's key.
    """

    count: int
    owners: Positions
    events: Floats
    marginals: dict[Any, Any]

    @classmethod
    def of(cls, view: EngineView, ids: Ids, is_alive: Mask, window: int) -> "Posteriors":
        """Describe the keys with these sorted ids. `window` is the one that is in progress."""
        slot_map = view.slot_map
        slots = owners = ids[is_alive]
        if slot_map.frees_slots:
            is_wanted = np.zeros(slot_map.keys.slots.stop, bool)
            is_wanted[owners] = True
            slots = view.slots[is_wanted[slot_map.key_ids(view.slots)]]
            owners = slot_map.key_ids(slots)
        if slot_map.windows is None or not len(slots):
            rows = _rows_at_clock(view, slots)
        else:
            # The window before counts too, since the one in progress starts without events.
            rows = _rows_of_windows(view, slots, range(window - 1, window + 1))
            assert rows.owners is not None
            owners = rows.owners[:, 0].astype(np.int32)
        return cls(len(ids), ids.searchsorted(owners), *_describe(view, rows))

    def have_faded(self) -> Mask:
        """Return which keys have too little weight of events left to keep an alert firing."""
        have_faded = np.ones(self.count, bool)
        have_faded[self.owners[self.events >= _FADED_EVENTS]] = False
        return have_faded

    def judge(self, rule: Rule, levels: FiringLevels, wanted: Mask, exact: Mask) -> Verdicts:
        """Hold the `wanted` keys against a rule.

        Only the `exact` keys, and those that their mean and sd leave in doubt, get a probability.
        """
        assert rule.bound is not None
        count, owners = self.count, self.owners
        verdicts = Verdicts(*np.zeros((2, count), bool), *np.full((2, count), np.nan))
        if not len(owners) or (found := _find_marginal(self.marginals, rule.parameter)) is None:
            return verdicts
        posterior, place, mean, sd = found
        with np.errstate(all="ignore"):
            distance = (mean - rule.bound) / sd * (1 if rule.kind == "above" else -1)
        level = np.where(self.events < _FEW_EVENTS, levels.of_few_events, levels.usual)
        # Cantelli's inequality: a tail that starts k sds from the mean holds 1 / (1 + k²) at most.
        reach = np.sqrt(level / (1 - level))
        is_sure, is_out = distance > reach, distance < -1 / reach
        is_wanted, probability = wanted[owners], np.full(len(owners), np.nan)
        rows = np.flatnonzero(is_wanted & (exact[owners] | ~(is_sure | is_out)))
        if len(rows):
            probability[rows] = _tail(rule, posterior, place, rows)
        holds = is_wanted & (is_sure | (probability >= level)) & (self.events >= rule.min_events)
        resolves_at = rule.resolve_probability or rule.probability / 2
        stays = holds | ((probability >= resolves_at) & (self.events >= _FADED_EVENTS))
        verdicts.holds[owners[holds]] = verdicts.stays[owners[stays]] = True
        # Of a key's windows, the likeliest is written last.
        rows = rows[np.argsort(np.nan_to_num(probability[rows], nan=-1), kind="stable")]
        verdicts.mean[owners[rows]] = mean[rows]
        verdicts.probability[owners[rows]] = probability[rows]
        return verdicts


def list_parameters(view: EngineView) -> list[str]:
    """Return the names of a model's parameters."""
    _, marginals = _describe(view, _rows_at_clock(view, np.zeros(0, np.int32)))
    return [entry for name in marginals for entry in ((name,) if isinstance(name, str) else name)]


def window_in_progress(view: EngineView, time: float) -> int:
    """Return the number of the earliest window that holds a time, or else `NO_WINDOW`."""
    if (windows := view.slot_map.windows) is None or not math.isfinite(time):
        return NO_WINDOW
    times, length = windows.rescale(np.array([time]))
    return int(windows.first_window((times // float(length)).astype(np.int64))[0])


def _prior_probability(rule: Rule, view: EngineView) -> float:
    """Return the rule's probability for a key without events. It is NaN for a learned prior."""
    if view.spec.pools:
        return math.nan
    # Before any time has passed, since a silence is evidence to a model of rates.
    view = replace(view, clock=view.spec.time.first_clock())
    _, marginals = _describe(view, _rows_at_clock(view, np.array([NO_SLOT], np.int32)))
    found = _find_marginal(marginals, rule.parameter)
    return float(_tail(rule, *found[:2], np.arange(1))[0]) if found else math.nan


def _multiply_odds(probability: float, factor: float) -> float:
    return min(factor * probability / (factor * probability + 1 - probability), 1 - 2**-53)


def _rows_at_clock(view: EngineView, slots: Ids) -> ResultRows:
    return ResultRows({}, view.summaries, slots, np.full(len(slots), max(view.clock.now, NO_TIME)))


def _rows_of_windows(view: EngineView, slots: Ids, wanted: range) -> ResultRows:
    """Return the rows of some windows, without the work of any others."""
    slot_map = copy(view.slot_map)
    assert slot_map.windows
    slot_map.first_window = max(slot_map.first_window, wanted.start)
    panes, ids = slot_map.panes(slots), slot_map.key_ids(slots)
    is_old = panes < wanted.start * slot_map.windows.stride
    # A key's last earlier pane stays, for a model to which the empty windows after it are results.
    last_old = np.full(slot_map.keys.slots.stop, NO_WINDOW)
    np.maximum.at(last_old, ids[is_old], panes[is_old])
    return replace(view, slot_map=slot_map).rows(slots[panes >= last_old[ids]], stop=wanted.stop)


def _describe(view: EngineView, rows: ResultRows) -> tuple[Floats, dict[Any, Any]]:
    """Return the weight of each row's events, and each marginal with its mean and sd."""
    with engine_context():
        first, *rest = posteriors(rows, view.builder)
        by_key, marginals = concat_trees([first, *rest]) if rest else first
    return by_key.get("n_effective", by_key["n"]), marginals


def _find_marginal(
    marginals: dict[Any, Any], parameter: str | None
) -> tuple[Any, int | None, Floats, Floats] | None:
    """Return a parameter's distribution, its place there if that is a vector's, mean and sd."""
    for name, (posterior, mean, sd) in marginals.items():
        if name == parameter:
            return posterior, None, np.ravel(mean), np.ravel(sd)
        if not isinstance(name, str) and parameter in name:
            place = name.index(parameter)
            mean, sd = (np.reshape(each, (-1, len(name)))[:, place] for each in (mean, sd))
            return posterior, place, mean, sd
    return None


def _tail(rule: Rule, posterior: Any, place: int | None, rows: Positions) -> Floats:
    assert rule.bound is not None
    with engine_context():
        some = jax.tree.map(lambda leaf: leaf[rows], posterior)
        some = some if place is None else some.entry(place)
        if rule.kind == "above":
            return np.ravel(some.sf(rule.bound))
        return np.ravel(some.cdf(math.ceil(rule.bound) - 1 if some.discrete else rule.bound))
