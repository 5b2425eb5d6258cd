"""Answers questions about new rows from a pipeline, which it holds up only to copy their keys."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.display import Displayable
from streambayes.engine.answers import choice, prediction
from streambayes.engine.answers.choice import Choice, ChoiceOptions
from streambayes.engine.answers.prediction import Predictions
from streambayes.engine.answers.rows import NewRowReader, NewRows
from streambayes.engine.answers.states import FoundKeys, KeyStates, ModelBasis
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.errors import UsageError
from streambayes.models.core.inputs import Input
from streambayes.spelling import opt

_KEPT_BYTES, _ENTRY_OVERHEAD_BYTES = 2**23, 2**11


class Answerer(Displayable):
    """Predicts, classifies and chooses for one pipeline, whose `lock` it is given. Thread-safe.

    A caller validates its rows with the reader for its question, and then asks, inside
    `engine_context`. An answer holds every batch that was applied before it was asked for, and no
    part of one. Nothing is learned.
    """

    def __init__(self, pipeline: Pipeline, lock: AbstractContextManager[None]) -> None:
        self.pipeline, self._lock = pipeline, lock
        self._basis: ModelBasis | None = None

    @cached_property
    def rows_to_predict(self) -> NewRowReader:
        """The reader of rows with the keys, and all of the model's inputs but the value."""
        if not (prior := self.pipeline.spec.prior).can("predictive"):
            raise UsageError(f"{prior.name} cannot predict: it has no predictive method.")
        return self._make_reader(prior.inputs[1:])

    @cached_property
    def rows_to_classify(self) -> NewRowReader:
        """The reader of rows with the keys and the value."""
        if not (prior := self.pipeline.spec.prior).can("classifier"):
            raise UsageError(f"{prior.name} has no components. Use {opt.model('mixture')}.")
        return self._make_reader(prior.inputs)

    def rows_to_offer(self, options: ChoiceOptions) -> NewRowReader:
        """Return the reader of rows with the keys, and any features if no parameter is named."""
        if options.parameter is None and self._rows_with_features:
            prior = self.pipeline.spec.prior
            if not (prior.can("predictor") or prior.can("posterior")):
                raise UsageError(
                    f"With these options {prior.name} has no joint posterior, so it cannot choose "
                    "by features. Name a coefficient as `parameter`."
                )
            return self._rows_with_features
        return self._rows_of_keys

    def predict(self, rows: NewRows, options: SnapshotOptions) -> Predictions:
        """Return the rows' predictives. A single row's is kept while its state is the same."""
        states = self._look_up(rows)
        depends_on_others = states.priors is not None or states.exposure is not None
        if rows.size != 1 or rows.used is not None or depends_on_others:
            return prediction.predict(rows, states, options)
        numbers = b"".join([each.tobytes() for each in (states.summaries.shards[0], *rows.inputs)])
        basis, moment = states.basis, states.basis.moves_with_clock and states.now
        known: Predictions | None = basis.predictions.get(key := (numbers, moment, options))
        if known is not None:
            return known._replace(keys=rows.keys)
        made = prediction.predict(rows, states, options)
        entry_bytes = len(numbers) + 4 * made.columns["mean"].nbytes + _ENTRY_OVERHEAD_BYTES
        if len(basis.predictions) * entry_bytes > _KEPT_BYTES:
            basis.predictions.clear()
        basis.predictions[key] = made._replace(keys=[])
        return made

    def predict_blocks(
        self, rows: NewRows, options: SnapshotOptions, cells: int
    ) -> Iterator[Predictions]:
        """Like `predict`, in blocks of about `cells` rows and entries, to bound their memory."""
        if rows.size <= (step := max(cells // self.count_entries(), 1)):
            yield self.predict(rows, options)
            return
        states = self._look_up(rows)
        for part in (slice(start, start + step) for start in range(0, rows.size, step)):
            yield prediction.predict(rows.part(part), states.part(part), options)

    def count_entries(self) -> int:
        """Return how many predictives a row has: one, or one for each entry of its value."""
        labels, value = self.pipeline.state.labels, self.pipeline.spec.prior.inputs[0]
        return max(len(value.entries or (labels.names if labels else ())), 1)

    def classify(self, rows: NewRows) -> pa.Table:
        return prediction.classify(rows, self._look_up(rows), self.pipeline.spec.by)

    def choose(
        self, rows: NewRows, options: ChoiceOptions, key_at: Callable[[int], dict[str, Any]]
    ) -> Choice:
        """Choose among the rows. `key_at` gives the key columns of the row at a position."""
        choice.require_offer(rows.size, options)
        choice.require_complete(rows)
        basis, parameter = (states := self._look_up(rows)).basis, None
        if not rows.inputs:
            model = basis.builder.prior.name
            parameter = choice.find_parameter(options.parameter, basis.parameters, model)
        target = choice.Target(parameter, basis.has_proper_prior)
        position, count, probability = choice.choose(rows, states, target, options)
        return Choice(key_at(position), position, count, probability)

    @cached_property
    def _rows_of_keys(self) -> NewRowReader:
        return self._make_reader(())

    @cached_property
    def _rows_with_features(self) -> NewRowReader | None:
        features = [part for part in self.pipeline.spec.prior.inputs if part.name == "features"]
        return self._make_reader(features) if features else None

    def _make_reader(self, inputs: Sequence[Input]) -> NewRowReader:
        return NewRowReader(self.pipeline.spec, inputs, self.pipeline.validator)

    def _look_up(self, rows: NewRows) -> KeyStates:
        """Copy the states of the rows' keys. All that takes long comes after the lock."""
        pipeline, basis, view = self.pipeline, self._basis, None
        with self._lock:
            router, table = pipeline.router, pipeline.table.read()
            clock, slot_map = router.clock.at(time.time()), router.slot_map
            found = FoundKeys.of(slot_map, table, clock.now, rows)
            is_stale = basis is None or not basis.suits(table.prior, pipeline.state.open_labels)
            # A prior that is learned from all keys needs a copy of them all.
            if (pools := pipeline.spec.pools) or is_stale:
                view = pipeline.view(lasting=pools)
        if rows.times and {rows.times.dated, clock.dated} == {True, False}:
            kind = "timestamps" if clock.dated else "plain numbers"
            name = pipeline.spec.time.column
            raise UsageError(f"{name} must hold {kind}, as it did in the events.")
        if view and is_stale:
            self._basis = basis = ModelBasis(view)
        assert basis
        summaries = found.merge(slot_map.windows, basis.blank)
        priors = found.pooled_priors(view, rows) if view and pools else None
        exposure = clock.exposure(pipeline.spec.time["expire"]) if basis.has_exposure else None
        if exposure is not None and (windows := slot_map.windows):
            first = found.window * windows.stride
            start, stop = windows.edges(np.array([first, first + windows.size]))
            exposure = exposure.replace(start=np.maximum(exposure.start, start), stop=stop)
        return KeyStates(basis, summaries, found.places, clock.now, priors, exposure)
