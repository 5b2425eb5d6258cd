"""Scores how well each event was predicted, by its tails and its interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pyarrow as pa

from streambayes.distributions.arrays import Parameters
from streambayes.engine.kernels.prequential import PredictedBlock
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.columns import avoid_clashes
from streambayes.engine.spec import ModelSpec
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.validator import ValidatedBatch
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, from_texts, view_values
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.io.read.chunks import Chunk
from streambayes.models.core.model import Model
from streambayes.models.core.wrapper import Wrapper
from streambayes.spelling import for_caller, opt

Scores = dict[str, Floats]
"""Scores by name, each with a number for each event. NaN, or no entry, where it does not exist.

An outcome takes the stretch from `below` to `upto` of the predictive's probability, which is a
point unless the outcome has a probability of its own.
"""

_NUMBERS = ("mean", "median", "lower", "upper", "log_score", "p_tail")
_OWN = ("model", "source", "row", "time", "value", "likeliest", *_NUMBERS)
_TIE = 1e-12
_SMALLEST_TAIL = 1e-300


def require_scorable(spec: ModelSpec, alert: float | None) -> None:
    """Raise unless each event of this model has one prediction, by which it can be scored."""
    prior, value = spec.prior, spec.prior.inputs[0]
    if prior.can("with_exposure"):
        raise UsageError(
            f"The events of {prior.name} have no value to score. Count them for each stretch of "
            f"time with {opt.window}, and score the column n of that result with "
            f"{opt.model('mean')}."
        )
    if spec.pools:
        source = for_caller(python="`Engine.learned_prior`", command=opt.prior_out)
        raise UsageError(
            "A pooled prior is learned at a snapshot, from all events, so it cannot score any of "
            f"them. Learn it from an earlier log with {source}, and give it as {opt.prior}."
        )
    if not prior.can("predictive"):
        raise UsageError(f"{prior.name} cannot be scored: it has no predictive method.")
    if value.labels == ():
        raise UsageError(
            f"To score {prior.name}, list {opt.categories}: a label never seen has no probability."
        )
    if spec.time.slides:
        raise UsageError(
            f"With {opt.slide} an event is in several windows, so it has no one prediction. To "
            f"score it, use {opt.window} alone, or {opt.half_life}."
        )
    if alert is not None and not 0 < alert < 1:
        raise UsageError(f"{opt.alert} is {alert:g}, but it takes a probability such as 0.001.")
    if alert is not None and value.shape:
        raise UsageError(
            f"{prior.name} predicts a vector, which has no tail probability. Leave out "
            f"{opt.alert}, and judge by log_score."
        )


def densities(prior: Model, inputs: Sequence[Floats] | None = None) -> Any:
    """Return of how many numbers each event's score is a density. At 0 it is a probability.

    It is one number for all events or, if it depends on them and they are not given, None.
    """
    while isinstance(prior, Wrapper):
        prior = prior.inner
    if not prior.can("densities"):
        return int(prior.replace(summary=_OneEvent).densities())
    return None if inputs is None else np.asarray(_densities(prior, inputs[: len(prior.inputs)]))


class _OneEvent:
    """As much of a summary as the usual `densities` looks at."""

    count = 1


@jax.jit
def _densities(prior: Model, inputs: Sequence[Floats]) -> Any:
    def one(*event: Any) -> Any:
        return prior.replace(summary=prior.observe(*event)).densities() - prior.densities()

    return jax.vmap(one)(*inputs)


@dataclass(frozen=True)
class Scorer:
    """Works out scores from predictions. `member` is the place of a prior among the block's."""

    prior: Model
    options: SnapshotOptions

    def score(self, block: PredictedBlock, member: int) -> Scores:
        """Return all the scores of a block's events."""
        return self.score_tails(block, member) | self.locate(block, member)

    def score_tails(self, block: PredictedBlock, member: int) -> Scores:
        """Return the scores that need no quantile of the predictive, which are the quick ones."""
        answers, wanted = _select_member(block.answers, member), block.wanted
        scores = {name: answers[name][wanted] for name in ("log_score", "mean") if name in answers}
        if "chances" in answers:
            return scores | _score_labels(answers["chances"][wanted], block.inputs[0][wanted])
        if "predictive" not in answers:
            return scores
        predictive, value = answers["predictive"], block.inputs[0]
        upto, above = _call_for_rows(predictive, wanted, "tails", value)
        is_mass = np.broadcast_to(densities(self.prior, block.inputs) == 0, len(value))[wanted]
        censored = is_censored(self.prior, block.inputs)[wanted]
        mass = np.exp(np.where(is_mass & ~censored, scores["log_score"], -np.inf))
        # All that is known of a censored wait is that it lies in the upper tail.
        scores |= {"below": np.maximum(upto - mass, 0), "upto": np.where(censored, 1, upto)}
        return scores | {"p_tail": np.minimum(2 * np.minimum(scores["upto"], above + mass), 1)}

    def locate(self, block: PredictedBlock, member: int, chosen: Mask | None = None) -> Scores:
        """Return the intervals and medians of all events, or of the `chosen` and else NaN."""
        if "chances" in block.answers or "predictive" not in block.answers:
            return {}
        predictive = _select_member(block.answers["predictive"], member)
        rows = np.arange(len(block.inputs[0]))[block.wanted]
        some, at = (block.wanted, slice(None)) if chosen is None else (rows[chosen], chosen)
        bounds = "hpd" if self.options.interval == "hpd" else "interval"
        places = np.full((3, len(rows)), np.nan)
        if chosen is None or chosen.any():
            places[:2, at] = _call_for_rows(predictive, some, bounds, self.options.level)
            places[2, at] = _call_for_rows(predictive, some, "quantile", 0.5)
        return dict(zip(("lower", "upper", "median"), places, strict=True))

    def measure_surprises(self, block: PredictedBlock, member: int, scores: Scores) -> Floats:
        """Return minus the log of each event's tail probability, or NaN where it has none.

        Where that probability underflows, the log score goes on ranking the events. A density is
        first multiplied by the predictive's interquartile range, so that it has no unit.
        """
        tails = scores.get("p_tail", np.full(len(scores["log_score"]), np.nan))
        surprises: Floats = -np.log(np.maximum(tails, _SMALLEST_TAIL))
        if not (is_lost := tails < _SMALLEST_TAIL).any():
            return surprises
        rows, logs = np.arange(len(block.inputs[0]))[block.wanted][is_lost], scores["log_score"]
        is_density = np.broadcast_to(densities(self.prior, block.inputs), len(block.inputs[0]))[
            rows
        ]
        log_widths = np.zeros(len(rows))
        with np.errstate(all="ignore"):
            if is_density.any():
                predictive = _select_member(block.answers["predictive"], member)
                lower, upper = _call_for_rows(predictive, rows, "interval", 0.5)
                log_widths = np.where(is_density, np.log(upper - lower), 0)
            surprises[is_lost] += np.fmax(-logs[is_lost] - log_widths, 0)
        return surprises


def _select_member(answers: Any, member: int) -> Any:
    return jax.tree.map(lambda leaf: leaf[member], answers)


def is_censored(prior: Model, inputs: Sequence[Floats]) -> Mask:
    names = [part.name for part in prior.inputs]
    if "censored" not in names:
        return np.zeros(len(inputs[0]), bool)
    return inputs[names.index("censored")] > 0


def _call_for_rows(predictive: Any, rows: Any, method: str, argument: Any) -> Any:
    """Return a method's answer for some rows. A predictive that compiles for it keeps its shape."""
    if not isinstance(predictive, Parameters):
        return np.asarray(getattr(predictive, method)(argument))[..., rows]
    some = jax.tree.map(lambda leaf: leaf[rows], predictive)
    return getattr(some, method)(argument[rows] if np.ndim(argument) else argument)


def _score_labels(chances: Floats, value: Floats) -> Scores:
    """Score labels. They have no order of their own, so they go by their chances."""
    own = np.take_along_axis(chances, value.astype(np.int64)[:, None], 1)
    upto = np.minimum((chances * (chances <= own * (1 + _TIE))).sum(1), 1)
    return {
        "likeliest": np.where(np.isnan(upto), np.nan, chances.argmax(1)),
        "below": (chances * (chances < own * (1 - _TIE))).sum(1),
        "upto": upto,
        "p_tail": upto,
        # Halved, so that two labels score as a yes or no does.
        "brier": ((chances**2).sum(1) - 2 * own[:, 0] + 1) / 2,
    }


def build_scores_table(
    prior: Model,
    by: Sequence[str],
    clock: Clock,
    batch: ValidatedBatch,
    positions: Positions,
    scores: Scores,
    *,
    first_row: int,
    only_alerts: bool,
) -> pa.Table:
    """Return a row for each event at `positions` of the batch, or for each that is an alert."""
    blank = np.full(len(positions), np.nan)
    incidents = scores.get("incident", blank)
    kept = incidents > 0 if only_alerts else slice(None)
    positions, part = positions[kept], prior.inputs[0]
    columns = {"row": from_numpy(positions + first_row)}
    names = avoid_clashes(by, _OWN + ("incident",) * only_alerts)
    for name, key in zip(names, batch.keys, strict=True):
        columns[name] = narrow_offsets(key_text.decode_keys(key).take(from_numpy(positions)))
    if batch.times is not None:
        columns["time"] = clock.column(batch.times.values[positions])
    numbers = {name: scores.get(name, blank)[kept] for name in (*_NUMBERS, "likeliest")}
    values = batch.inputs[0][positions]
    if part.labels:
        for name, at in (("value", values), ("likeliest", numbers["likeliest"])):
            codes = from_numpy(np.nan_to_num(at).astype(np.int64), ~np.isnan(at))
            columns[name] = from_texts(part.labels).take(codes)
    elif not part.shape:
        columns["value"] = from_numpy(values)
    for name in ("log_score",) if part.shape else _NUMBERS[4 * bool(part.labels) :]:
        columns[name] = from_numpy(numbers[name], ~np.isnan(numbers[name]))
    if only_alerts:
        columns["incident"] = from_numpy(incidents[kept].astype(np.int64))
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def add_row_sources(scores: pa.Table, chunk: Chunk, first_row: int) -> pa.Table:
    """Add each row's source, and its number there. `first_row` is that of the chunk's first."""
    positions = view_values(scores["row"].combine_chunks(), np.int64) - first_row
    if chunk.sources is None:
        sources = pa.repeat(from_texts([chunk.source])[0], len(positions))
    else:
        sources = chunk.sources.take(from_numpy(positions)).cast(pa.string())
    at = scores.column_names.index("row")
    scores = scores.set_column(at, "row", from_numpy(chunk.row_numbers(positions)))
    return scores.add_column(at, "source", sources)


def concat_scores(blocks: Sequence[Scores]) -> Scores:
    if not blocks:
        return {"log_score": np.zeros(0)}
    if len(blocks) == 1:
        return blocks[0]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
