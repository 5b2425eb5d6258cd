"""Builds the snapshot and the history of experiments as Arrow tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import with_nulls
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.time.clock import Clock
from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.decisions import history
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.design.split import label_variant
from streambayes.experiments.results import reasons
from streambayes.experiments.results.decisions import decide_variants
from streambayes.experiments.results.forecast import forecast_needs
from streambayes.experiments.results.notes import write_notes
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.statistics.arms import any_in_group
from streambayes.experiments.statistics.best_arm import rank_arms
from streambayes.experiments.statistics.heterogeneity import log_heterogeneity
from streambayes.experiments.statistics.intervals import credible_interval
from streambayes.experiments.totals.columns import ROWS
from streambayes.io.arrays import Mask, Positions, as_text, from_numpy, from_texts, text_scalar
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import opt

PLOT_COLUMNS = ("is_rate", "group")
"""Whether a row's metric is a rate, and the number of its experiment or segment."""
_ARM_COLUMNS = ("n", "mean", "lower", "upper", "p_best", "expected_loss")
_COMPARISON_COLUMNS = ("difference", "lift", "lift_lower", "lift_upper", "e_value")
_SHRUNK_COLUMNS = ("shrunk_lift", "shrunk_lower", "shrunk_upper")
_RESERVED_NAMES = (
    *("experiment", "metric", "variant", "verdict", "reason", "weight", "time", "units"),
    *("breakdown", "decision", "advice", "harms", "role", "note", "more_units", "more_days"),
    *("p_value", "effect_differs"),
    *(*_ARM_COLUMNS, *_COMPARISON_COLUMNS, *_SHRUNK_COLUMNS, *PLOT_COLUMNS),
)
_EXPLORED = 0.1
"""This share of traffic is split evenly, since a variant without units can never show its worth."""


def build_snapshot(
    state: ExperimentState, looks: LookBatch, clock: Clock, *, shapes: bool
) -> pa.Table:
    """Build a row for each group, metric and variant of one look."""
    design, invalid = state.design, reasons.explain_invalid(state, looks)
    metrics = range(len(design.metrics))
    arms = np.tile(looks.arm, len(metrics))
    order, columns = sort_rows(state, arms, np.repeat(metrics, len(looks)))

    def join(by_metric: Iterable[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(list(by_metric))[order]

    def add_numbers(by_metric: Sequence[Mapping[str, NDArray[Any]]]) -> None:
        columns.update(with_nulls({n: join(each[n] for each in by_metric) for n in by_metric[0]}))

    def add_texts(name: str, by_metric: Iterable[Iterable[str | None]]) -> None:
        columns[name] = from_texts(chain.from_iterable(by_metric)).take(from_numpy(order))

    add_numbers(numbers := [_compute_numbers(looks, metric) for metric in metrics])
    contradicted = [
        state.verdicts.find_contradicted(looks, i, own["lift_lower"], own["lift_upper"])
        for i, own in enumerate(numbers)
    ]
    texts = [reasons.explain_verdicts(state, looks, i, invalid, contradicted[i]) for i in metrics]
    add_texts("verdict", (words for words, _ in texts))
    add_texts("reason", (sentences for _, sentences in texts))
    if any(metric.prior for metric in design.metrics):
        add_numbers([_shrink_lifts(looks, metric) for metric in metrics])
    if shapes:
        group = state.arms.layout.group[looks.arm]
        add_numbers([{"is_rate": each.arms.binary, "group": group} for each in looks.statistics])
    if design.weights:
        harmful = np.any([np.zeros(len(looks)), *reasons.find_harms(state, looks).values()], axis=0)
        is_invalid = np.isin(looks.controls, list(invalid))[looks.group]
        weights = _allocate_traffic(looks, numbers[0]["p_best"], harmful, is_invalid)
        add_numbers([{"weight": weights}] * len(metrics))
    needs = [forecast_needs(state, looks, metric, clock, list(invalid)) for metric in metrics]
    both = [own | more for own, more in zip(numbers, needs, strict=True)]
    decisions = decide_variants(state, looks, both, contradicted, invalid)
    add_texts("decision", [[each.word for each in decisions]] * len(metrics))
    add_texts("advice", [[each.advice for each in decisions]] * len(metrics))
    add_numbers([{"harms": np.array([each.harms for each in decisions], bool)}] * len(metrics))
    add_texts("role", ([metric.role] * len(looks) for metric in design.metrics))
    differs = [_test_segments(looks, metric) for metric in metrics]
    add_texts("note", (write_notes(state, looks, i, each) for i, each in enumerate(differs)))
    for name in needs[0]:
        counts = join(each[name] for each in needs)
        columns[name] = from_numpy(np.nan_to_num(counts).astype(np.int64), ~np.isnan(counts))
    if design.final or design.max_units:
        p_values = (np.exp(-np.maximum(evidence, 0)) for evidence in looks.log_evidence)
        add_numbers([{"p_value": _by_entry(looks, [each])[0]} for each in p_values])
    if design.by:
        columns["effect_differs"] = from_numpy((found := join(differs)) == 1, ~np.isnan(found))
    return pa.Table.from_pydict(columns)


def build_history(state: ExperimentState, looks: LookBatch, clock: Clock) -> pa.Table:
    """Build the history of one look's experiments, which ends with that look."""
    past = state.tables["history"].values
    past = past[np.isin(past[:, 0], looks.arm)]
    rows = np.concatenate([past, history.compute_rows(looks, np.arange(len(looks.treated)))])
    order, columns = sort_rows(state, rows[:, 0].astype(np.int64), rows[:, 1].astype(np.int64))
    arms, metrics, times, units, lift, lower, upper, log_e = rows[order].T
    if state.design.time:
        columns["time"] = clock.column(times)
    columns["units"] = from_numpy(units.astype(np.int64))
    numbers = {"lift": lift, "lift_lower": lower, "lift_upper": upper, "e_value": np.exp(log_e)}
    columns |= with_nulls(numbers)
    # The last look may be in the history already.
    identities = np.nan_to_num([arms, metrics, units, lift], posinf=0, neginf=0)
    is_new = np.asarray(np.diff(identities, append=np.nan).any(axis=0))
    return pa.Table.from_pydict(columns).filter(from_numpy(is_new))


def sort_rows(
    state: ExperimentState, arms: Positions, metrics: Positions
) -> tuple[Positions, dict[str, pa.Array]]:
    """Sort rows by group, metric and variant. Return their order, and those columns in it."""
    design, layout = state.design, state.arms.layout
    _, examples, places = np.unique(layout.group[arms], return_index=True, return_inverse=True)
    keys, names = state.arms.keys(arms[examples]), from_texts(state.arms.labels)
    count, views = len(design.experiment_keys), from_numpy(layout.view[arms[examples]])
    group_ranks = sort_order([*keys[:count], views, *keys[count:]]).argsort()
    planned = layout.planned_place
    label_ranks = np.where(planned < 0, sort_order([names]).argsort(), planned - len(planned))
    order = np.lexsort((label_ranks[layout.label[arms]], metrics, group_ranks[places]))
    by_group = {"experiment": join_keys(keys[:count], len(examples))}
    by_group |= zip(avoid_clashes(design.keys[count:], _RESERVED_NAMES), keys[count:], strict=True)
    if design.by:
        breakdowns = from_texts(", ".join(names) or "overall" for names in design.breakdowns)
        by_group["breakdown"] = breakdowns.take(views)
    group_of_row = from_numpy(places[order])
    columns = {name: narrow_offsets(key.take(group_of_row)) for name, key in by_group.items()}
    columns["metric"] = from_texts(m.name for m in design.metrics).take(from_numpy(metrics[order]))
    columns["variant"] = names.take(from_numpy(layout.label[arms[order]]))
    return order, columns


def find_experiments(state: ExperimentState, names: Sequence[Any]) -> Positions:
    """Find experiments by their names in a result. Without `experiment` there is one, unnamed."""
    numbers = np.unique(state.arms.layout.experiment[1:])
    if state.design.experiment and not names:
        raise UsageError("Name the experiments, as the result's column experiment does.")
    if names and not state.design.experiment:
        raise UsageError(f"Without {opt.experiment} there is one experiment, so give no name.")
    if not len(numbers):
        raise UsageError("No experiment has had a row yet.")
    if not state.design.experiment:
        return numbers.astype(np.int64)
    keys = join_keys(state.arms.experiment_keys(numbers), len(numbers))
    known = dict(zip(as_text(key_text.format_keys(keys)).to_pylist(), numbers, strict=True))
    for name in (name for name in map(label_variant, names) if name not in known):
        raise unknown_name("experiment", name, [each for each in known if each])
    return np.unique([known[name] for name in map(label_variant, names)]).astype(np.int64)


def _compute_numbers(looks: LookBatch, metric: int) -> dict[str, Floats]:
    design, (n, arms, *_), test = looks.design, looks.statistics[metric], looks.tests[metric]
    bounds = credible_interval(arms, design.level, from_summaries=bool(design.summary))
    competing = replace(arms, n=arms.n * ~looks.is_stray)
    chances = rank_arms(competing, looks.group, design.metrics[metric].sign)
    own: tuple[Any, ...] = n.astype(np.int64), arms.mean, *bounds, *chances
    lifts = test.lift, *test.interval(looks.log_needed[metric])
    compared = _by_entry(looks, [test.difference, *lifts, np.exp(looks.log_e[metric])])
    return dict(zip(_ARM_COLUMNS + _COMPARISON_COLUMNS, (*own, *compared), strict=True))


def _test_segments(looks: LookBatch, metric: int) -> Floats:
    """Give 1 for each entry whose lift differs among its view's segments, 0 if not, or else NaN."""
    design, treated = looks.design, looks.treated
    if not design.by:
        return np.full(len(looks), np.nan)
    overall = looks.overall[treated]
    owners = overall * len(design.breakdowns) + looks.view[treated]
    evidence = log_heterogeneity(looks.tests[metric], owners, is_single_look=design.final)
    needed = looks.log_needed[metric][np.searchsorted(treated, overall)]
    differs = np.where(np.isnan(evidence), np.nan, evidence >= needed)
    return np.asarray(_by_entry(looks, [differs])[0])


def _shrink_lifts(looks: LookBatch, metric: int) -> dict[str, Floats]:
    if (prior := looks.design.metrics[metric].prior) is None:
        return dict.fromkeys(_SHRUNK_COLUMNS, np.full(len(looks), np.nan))
    shrunk = prior.shrunk(*looks.tests[metric].log_ratio(), looks.design.level)
    return dict(zip(_SHRUNK_COLUMNS, _by_entry(looks, shrunk), strict=True))


def _by_entry(looks: LookBatch, by_comparison: Sequence[Floats]) -> Floats:
    """Spread each array over all the entries, with NaN for the controls."""
    spread = np.full((len(by_comparison), len(looks)), np.nan)
    spread[:, looks.treated] = by_comparison
    return spread


def _allocate_traffic(looks: LookBatch, p_best: Floats, harmful: Mask, invalid: Mask) -> Floats:
    """Share out new units by Thompson sampling: by each variant's chance of being the best.

    A harmful, stray or absent variant gets none. The split is even while a group is invalid or
    short of data.
    """

    def normalise(amounts: Floats) -> Floats:
        return amounts / np.bincount(looks.group, amounts)[looks.group]

    early = np.isnan(p_best) | invalid
    early[looks.treated] |= ~looks.tests[0].ready
    exists = (looks.totals[looks.overall, ROWS] > 0) | bool(looks.design.planned)
    allowed = (~harmful | invalid) & exists & ~looks.is_stray
    allowed |= ~any_in_group(allowed, looks.group) & (looks.label == 0)
    is_even = any_in_group(early & allowed, looks.group)
    chances = np.where(is_even, 1, np.nan_to_num(p_best) + 1e-300) * allowed
    even = normalise(allowed.astype(np.float64))
    return np.asarray(_EXPLORED * even + (1 - _EXPLORED) * normalise(chances))


def join_keys(keys: Sequence[pa.Array], count: int) -> pa.Array:
    """Return the column `experiment`: the one key that names it, or several joined by a slash."""
    if len(keys) < 2:
        return keys[0] if keys else pa.nulls(count, pa.string())
    texts = (as_text(key_text.format_keys(key)) for key in keys)
    return pc.binary_join_element_wise(*texts, text_scalar("/"), null_handling="replace")
