"""The public face of a pipeline: its arguments, its lock, and the results that it gives."""

import inspect
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import pyarrow as pa

from streambayes.display import PATIENCE_SECONDS, Description, Displayable, format_call
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.engine import checkpoint, limits
from streambayes.engine.alerts.detector import reserve_memory
from streambayes.engine.answers.answerer import Answerer
from streambayes.engine.answers.choice import Choice, ChoiceOptions, read_offer
from streambayes.engine.arguments import Change, decode_arguments, needs_user_code, refuse_changes
from streambayes.engine.context import engine_context
from streambayes.engine.kernels.gpu.device import Device
from streambayes.engine.keys.given_key import read_key, unknown_key
from streambayes.engine.keys.hashing import NO_SLOT
from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.patterns import KeyPattern
from streambayes.engine.names import ModelTag
from streambayes.engine.operators import Add, Edit, Vitals
from streambayes.engine.pickling import PickledPipeline
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.recovery import Provenance, Savable
from streambayes.engine.results.blocks import Interval, SnapshotOptions
from streambayes.engine.results.forecasts import ForecastPlan, Horizon
from streambayes.engine.results.misfit import Misfit, find_misfit
from streambayes.engine.results.ranking import Ranking
from streambayes.engine.results.view import EngineView
from streambayes.engine.rewriting import KeyRemoval, rewrite_pipeline
from streambayes.engine.route.slot_map import NO_WINDOW
from streambayes.engine.spec import ModelSpec, build_spec
from streambayes.engine.state.changes import ChangePoints
from streambayes.engine.time.clock import Clock
from streambayes.engine.time.spec import Span
from streambayes.engine.validate.bad_rows import BadRow
from streambayes.engine.validate.categoricals import declared_levels
from streambayes.engine.validate.labels import count_open
from streambayes.errors import StreambayesWarning, UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.io.counts import Counts
from streambayes.io.forks import ProcessLock
from streambayes.io.read.frames import are_paths
from streambayes.keywords import check_keywords
from streambayes.models.core.model import Model
from streambayes.options import DEFAULT_MODEL
from streambayes.progress import ProgressBar
from streambayes.questions.arguments import select_marginal
from streambayes.spelling import opt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_KEYS = 3
_NOT_PICKLED = ("_lock", "_handing_over", "_taking", "_answerer")


class Engine(Displayable, Savable):
    """A posterior for each key, kept up to date over any number of batches. It is thread-safe.

    A duration is text such as "90s" or "7d", or a `timedelta`, where times are timestamps. Where
    they are plain numbers, it is a number.

    Args:
        model: A model's name, a prior state, a NumPyro model, or the `module:attribute` of one.
        value: What to estimate from: a column or a SQL expression, such as "delay > 15". A model
            of vectors takes a list of them.
        by: The key columns or expressions. Each key gets its own posterior.
        where: A SQL filter. Only the rows that pass it are used.
        id: The column of event ids. A row whose id was seen before counts as a duplicate. A live
            engine remembers at least the latest 8 million.
        cluster: A column or expression, such as a user or a day. Rows that share it are not taken
            to be independent.
        prior: The prior of a named model, in its textbook parameters, such as
            `{"a": 2, "b": 20}` for `bernoulli`.
        pool: Whether to learn the prior from all keys.
        pool_by: Key columns that group the keys, the widest first. Each borrows from its group.
        trials: For `binomial`, the column or expression with each row's number of tries.
        exposure: For `poisson`, the column or expression with the span that each row covers.
        censored: For waits and lifetimes, a column or expression that is true where the wait had
            not yet ended.
        features: For a regression, the columns or expressions that explain the value.
        levels: The levels of each text feature, with the baseline first.
        intercept: Whether a regression has an intercept.
        categories: For `categorical`, the labels. By default, those that are seen.
        quantiles: For `quantiles`, which ones to give. By default 0.5, 0.9 and 0.99.
        noise_sd: The standard deviation of one value, if it is known.
        noise_cov: The covariance matrix of one event, if it is known.
        known: Parameters of the likelihood that are known, such as `{"shape": 2}`.
        components: For `mixture`, the number of normal distributions that are mixed.
        step: The span that a rate, a drift or a slope is per. By default it is a day, or 1 for
            times that are plain numbers. An autoregression learns its own.
        drift_sd: How far a state wanders in a step. By default it is learned.
        season: The period of a repeating pattern, such as "1d", or a list of periods.
        forecast: How far ahead to forecast, for a model that can.
        segment: For `changepoint`, the model that holds between changes. By default "normal".
        seed: The seed, for a model that draws random numbers.
        max_keys: The most keys to take.
        max_memory: The bytes that the keys may take. By default, three quarters of the machine's.
        time: The column or expression that says when each event happened.
        timezone: The zone of times that name none, such as "Europe/Paris".
        time_format: How times are written, such as "%d/%m/%Y", or "ms" since 1970.
        as_of: The time that results describe. Later events are left out.
        max_ahead: A time further than this in the future makes a bad row.
        half_life: An event's weight halves this often.
        window: Each key gets a posterior for each window of this length.
        slide: A window starts this often, so that windows overlap.
        lateness: A window closes once the clock is this far past its end. It implies `live`.
        keep_windows: Without `lateness`, the windows that stay open. It implies `live`.
        expire: A key that has been idle for longer than this is forgotten.
        live: Whether the stream has no end. An event that comes too late is then counted and
            returned, and is not a bad row. The clock ignores stray times, and runs on in silence.
        device: "cpu", "gpu" or a `jax.Device`. It is no part of what is stored.
        **inputs: For a model of your own, a column or SQL expression for each of its other inputs.

    Example:
        >>> engine = Engine("bernoulli", value="delay > 15", by="carrier")
        >>> _ = engine.update({"carrier": ["UA", "AA", "UA"], "delay": [20, 3, 45]})
        >>> engine.snapshot().select(["carrier", "n", "mean"]).to_pydict()
        {'carrier': ['AA', 'UA'], 'n': [1, 2], 'mean': [0.3333333333333333, 0.75]}
    """

    @check_keywords
    def __init__(
        self,
        model: str | Model | Callable[..., Any] = DEFAULT_MODEL,
        *,
        value: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        id: str | None = None,
        cluster: str | None = None,
        prior: Mapping[str, Any] | None = None,
        pool: bool | None = None,
        pool_by: str | Sequence[str] | None = None,
        trials: str | None = None,
        exposure: str | None = None,
        censored: str | None = None,
        features: str | Sequence[str] | None = None,
        levels: Mapping[str, Sequence[str]] | None = None,
        intercept: bool = True,
        categories: Sequence[str] | None = None,
        quantiles: Sequence[float] | None = None,
        noise_sd: float | None = None,
        noise_cov: Sequence[Sequence[float]] | None = None,
        known: Mapping[str, float] | None = None,
        components: int | None = None,
        step: Span | None = None,
        drift_sd: float | Sequence[float] | None = None,
        season: Span | Sequence[Span] | None = None,
        forecast: Span | None = None,
        segment: str | Model | None = None,
        seed: int | None = None,
        max_keys: int = limits.KEYS,
        max_memory: int | None = None,
        time: str | None = None,
        timezone: str | None = None,
        time_format: str | None = None,
        as_of: str | float | date | None = None,
        max_ahead: Span | None = None,
        half_life: Span | None = None,
        window: Span | None = None,
        slide: Span | None = None,
        lateness: Span | None = None,
        keep_windows: int | None = None,
        expire: Span | None = None,
        live: bool = False,
        device: str | Device = "cpu",
        **inputs: Any,
    ) -> None:
        self._given = {n: v for n, v in locals().items() if n not in ("self", "inputs")} | inputs
        if intercept is True:  # The default is not stored, since most models take no such setting.
            del self._given["intercept"]
        self.pipeline = Pipeline(build_spec(self._given))
        self._lock, self._provenance = ProcessLock("An engine"), Provenance()
        # Held while windows or changes are on their way out, so that none goes out twice.
        self._handing_over = threading.Lock()
        self._answerer: Answerer | None = None

    @classmethod
    def like(cls, stored: StoredState, **changed: Any) -> Self:
        """Make an engine without events, with the arguments of a stored one.

        Args:
            stored: A part of a checkpoint.
            **changed: Arguments that replace the stored ones.
        """
        checkpoint.require_engine(stored)
        return cls(**decode_arguments(stored.manifest["arguments"], changed))

    @property
    def spec(self) -> ModelSpec:
        """The arguments, checked and completed."""
        return self.pipeline.spec

    @property
    def tag(self) -> ModelTag | None:
        """Its name and number among the models of a command, if it has been one of those."""
        return self.spec.tag

    @tag.setter
    def tag(self, tag: ModelTag | None) -> None:
        with self._lock:
            self.pipeline.spec = replace(self.spec, tag=tag)

    @property
    def prior(self) -> Model:
        """The state that every key starts from."""
        return self.spec.prior

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments as they were given, in JSON's terms."""
        return self.spec.arguments

    @property
    def clock(self) -> Clock:
        """How far event time has come."""
        with self._lock:
            return self.pipeline.router.clock.at(time.time())

    @property
    def counts(self) -> Counts:
        """What became of the rows of all updates that succeeded."""
        with self._lock:
            return self.pipeline.state.counts

    @property
    def vitals(self) -> Vitals:
        """The counts, the number of keys in memory and the clock, as of one moment."""
        with self._lock:
            router = self.pipeline.router
            return Vitals(self.pipeline.state.counts, len(router.slot_map.keys.slots), router.clock)

    @property
    def expired(self) -> int:
        """How many times a key has been idle for longer than `expire`."""
        if not self.spec.time["expire"]:
            return 0
        with self._lock:
            router = self.pipeline.router
            live = router.slot_map.live_slots(router.clock.at(time.time()).now)
            return self.pipeline.state.freed + len(router.slot_map.slots) - len(live)

    @property
    def depends_on_order(self) -> bool:
        """Whether the same rows in another order could give another result."""
        return self.spec.depends_on_order

    @property
    def has_watermark(self) -> bool:
        """Whether events close windows or expire keys as they come, and so can make others late."""
        return self.spec.is_live and bool(self.spec.time.windows or self.spec.time["expire"])

    @property
    def has_closed_windows(self) -> bool:
        """Whether any windows have been handed over, and are in no later snapshot."""
        return self.pipeline.router.slot_map.first_window != NO_WINDOW

    @property
    def changes_in_silence(self) -> bool:
        """Whether results are moving with the wall clock, even while no event comes."""
        clock, spec = self.clock, self.spec
        closes = spec.time.windows and clock.is_arrival_time
        return bool(clock.silence and (spec.prior.can("at") or spec.time["expire"] or closes))

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that give categories, or the levels of a feature."""
        return self.pipeline.validator.selector.labels

    @property
    def answerer(self) -> Answerer:
        """What `predict`, `memberships` and `choose` are made of, for a server to call in steps."""
        if (answerer := self._answerer) is None or answerer.pipeline is not self.pipeline:
            self._answerer = answerer = Answerer(self.pipeline, self._lock)
        return answerer

    @check_keywords
    def update(
        self, data: Any, *, skip_bad: bool = False, hold: float | None = None, progress: bool = True
    ) -> list[BadRow]:
        """Take in a table, a stream of batches or files: all of it or, if this raises, none.

        The kernels may still be running on return, but `data` is free to be changed.

        Args:
            data: A dict of columns, anything with the Arrow C stream or array interface, or one or
                more paths. Files are sorted by time if the order matters, unless it is `live`.
            skip_bad: Whether to count and return bad rows. Otherwise one raises `BadRowError`.
            hold: For a live engine that has earlier events still to come. This update closes no
                window and expires no key past this time, in seconds since 1970 for timestamps.
            progress: Whether a long update shows its progress in a terminal or a notebook.

        Example:
            >>> Engine("poisson", value="x").update({"x": [3, -1]}, skip_bad=True)[0].position
            1
        """
        if scores := self.pipeline.scores:
            scores.wait_for_room()
        reads_files = are_paths(data)
        with self._lock, ProgressBar(wanted=progress, ticks=reads_files) as bar:
            pipeline = self._pipeline_for(data)
            add = pipeline.add_files if reads_files else partial(pipeline.add, now=None)
            with pipeline.transaction():
                bad_rows = list(add(data, skip_bad=skip_bad, hold=hold, bar=bar))
            self.pipeline = pipeline
            return bad_rows

    def wait(self) -> None:
        """Return when all queued work is done. The methods that give results wait by themselves."""
        with self._lock:
            self.pipeline.table.read()

    @check_keywords
    def snapshot(
        self,
        *,
        level: float = 0.95,
        interval: Interval = "central",
        above: float | None = None,
        parameter: str | Sequence[str] | None = None,
        sort: str | None = None,
        top: int | None = None,
        changed: bool = False,
        keys: Any = None,
        progress: bool = True,
    ) -> pa.Table:
        """Return the posteriors, a row for each key and parameter, in the order of the keys.

        Args:
            level: The probability of each interval.
            interval: "central", or "hpd" for the shortest interval.
            above: If given, `p_above` is the probability that the parameter exceeds it.
            parameter: The only parameter to give, or a list of them.
            sort: A column to order the keys by: an estimate, largest first, or a key, rising. Add
                ":asc" or ":desc" to choose.
            top: How many keys to give, by `sort` or else by the largest mean.
            changed: Whether to give only the keys that have moved since the last such snapshot.
            keys: A table of the only keys that are wanted.
            progress: Whether a model that is slow to fit shows its progress in a terminal or a
                notebook.

        Example:
            >>> engine = Engine("bernoulli", value="x")
            >>> _ = engine.update({"x": [1, 1, 1]})
            >>> engine.snapshot(above=0.5)["p_above"].to_pylist()
            [0.9375]
        """
        options = SnapshotOptions(level, interval, above)
        ranking = Ranking.of(parameter, sort, top)
        is_shown = progress and self.prior.is_costly
        bar = ProgressBar("keys", wanted=is_shown, ticks=True, before_first="Compiling and fitting")
        with bar, self._lock:
            view = self.pipeline.view()
            since = self.pipeline.reported if changed else None
            result = view.snapshot(view.rows_since(view.slots_of(keys), since), options, bar)
            result = ranking.apply(result)
            if changed and keys is None:
                self.pipeline.reported = view.version
            return result

    @check_keywords
    def forecast(
        self,
        ahead: Span | None = None,
        *,
        steps: int | None = None,
        level: float = 0.95,
        interval: Interval = "central",
        above: float | None = None,
        keys: Any = None,
    ) -> pa.Table:
        """Return the forecasts, a row for each key and step ahead, in the order of the keys.

        A step is a key's usual spacing, and `step` counts from its latest event. A key may have
        10,000 rows. Where there is no forecast, `reason` says why. Features take their usual
        values: to give future ones, use `predict`.

        Args:
            ahead: The steps within this long after the clock are given. By default it is the
                engine's `forecast`.
            steps: In place of `ahead`, how many steps to give after each key's own latest event.
            level: The probability of each interval.
            interval: "central", or "hpd" for the shortest interval.
            above: If given, `p_above` is the probability that the value exceeds it.
            keys: A table of the only keys that are wanted.
        """
        options = SnapshotOptions(level, interval, above)
        with self._lock:
            view = self.pipeline.view()
            horizon = Horizon.parse(view.spec, view.clock.dated, ahead, steps)
            plan = ForecastPlan.of(view, view.rows(view.slots_of(keys)), horizon)
            return pa.concat_tables(plan.tables(options))

    @check_keywords
    def plot(
        self,
        *,
        parameter: str | Sequence[str] | None = None,
        sort: str | None = None,
        top: int | None = None,
        keys: Any = None,
        level: float = 0.95,
        ahead: Span | None = None,
    ) -> "Figure":
        """Draw the estimates, and return the Matplotlib figure. A notebook shows it.

        It has an interval for each key or, with windows, each key's estimates over time. A model
        that forecasts gets a fan chart for each key.

        Args:
            parameter: The parameter to draw, or a list of them.
            sort: The snapshot's column by which to order the keys, such as "n" or "mean:asc".
            top: How many keys to draw, from the first in that order or else the highest mean.
            keys: A table of the only keys that are wanted.
            level: The probability of each interval.
            ahead: How far to draw forecasts. By default it is the engine's `forecast`.

        Example:
            >>> engine = Engine("bernoulli", value="x", by="k")
            >>> _ = engine.update({"k": ["a", "b", "a"], "x": [1, 0, 1]})
            >>> engine.plot(top=10).get_suptitle()
            'x by k, bernoulli model'
        """
        from streambayes.report.plots.engine import plot_engine

        return plot_engine(self, Ranking.of(parameter, sort, top), keys, level, ahead)

    def state(self, *key: Any) -> Model:
        """Return the state of one key.

        Args:
            *key: A value for each column of `by`. They may also come as one tuple, or as a dict.

        Example:
            >>> engine = Engine("bernoulli", value="x", by="k")
            >>> _ = engine.update({"k": ["a", "b", "a"], "x": [1, 0, 1]})
            >>> float(engine.state("a").posterior().mean())
            0.75
        """
        key = read_key(key, self.spec.by)
        with self._lock:
            view = self.pipeline.view()
            slots = view.slot_map.find([pa.array([part]) for part in key], 1, view.clock.now)
            if slots[0] == NO_SLOT:
                examples = view.rows(view.slots[:_SHOWN_KEYS]).columns
                raise unknown_key(key, examples, can_expire=bool(self.spec.time["expire"]))
            state: Model = jax.tree.map(lambda leaf: leaf[0, ...], view.states(view.rows(slots)))
            return state

    def posterior(self, *key: Any, parameter: str | None = None) -> Univariate | Joint:
        """Return the posterior distribution of one key.

        Args:
            *key: A value for each column of `by`.
            parameter: The one parameter that is wanted, as a snapshot names it. By default the
                distribution is of all the model's parameters together.

        Example:
            >>> engine = Engine("bernoulli", value="x", by="k")
            >>> _ = engine.update({"k": ["a", "b", "a"], "x": [1, 0, 1]})
            >>> print(engine.posterior("a").mean(), engine.posterior("a").sf(0.5))
            0.75 0.875
        """
        state = self.state(*key)
        if parameter is None and state.can("posterior"):
            return state.posterior()
        return select_marginal(state, parameter)

    def to_arviz(
        self, *key: Any, keys: Any = None, draws: int = 1000, seed: int = 0, joint: bool = True
    ) -> Any:
        """Return independent draws of the posterior, for `az.summary` and ArviZ's plots.

        The result is an `InferenceData` or, from ArviZ 1 on, a `DataTree`. Without `key` it has a
        dimension over the keys, of which there may be 1,000.

        Args:
            *key: A value for each column of `by`, if one key is wanted.
            keys: A table of the only keys that are wanted.
            draws: How many draws each of the four chains has.
            seed: The seed of the random numbers.
            joint: Whether the parameters are drawn together. If not, each parameter of a snapshot
                is drawn by itself, and the draws say nothing of how the parameters are related.
        """
        from streambayes.engine.results.draws import select_states
        from streambayes.models.core.drawing import states_to_arviz

        if key and keys is not None:
            raise UsageError("Give one key, or a table of keys, but not both.")
        if key:
            states, axis = [self.state(*key)], None
        else:
            with self._lock:
                states, axis = select_states(self.pipeline.view(), keys)
        with engine_context():
            return states_to_arviz(states, axis, draws=draws, seed=seed, joint=joint)

    def states(self) -> tuple[pa.Table, Model]:
        """Return the keys, and one state whose every leaf has an entry for each, for `jax.vmap`."""
        with self._lock:
            view = self.pipeline.view()
            rows = view.rows(view.slots)
            columns = list(map(narrow_offsets, rows.columns.values()))
            return pa.Table.from_arrays(columns, list(rows.columns)), view.states(rows)

    @check_keywords
    def predict(
        self,
        data: Any,
        *,
        level: float = 0.95,
        interval: Interval = "central",
        above: float | None = None,
    ) -> pa.Table:
        """Return the predictive of each row's value. Nothing is learned.

        A key that has not been seen, or will have expired by a row's time, is predicted from the
        prior and has an `n` of 0. Rows without the time column are predicted at the clock. With
        windows, a key's state is that of the earliest window that holds the clock.

        Args:
            data: Rows with the keys, and all of the model's inputs but the value.
            level: The probability of each interval.
            interval: "central", or "hpd" for the shortest interval.
            above: If given, `p_above` is the probability that the value exceeds it.

        Example:
            >>> engine = Engine("bernoulli", value="x", by="k")
            >>> _ = engine.update({"k": ["a", "a"], "x": [1, 1]})
            >>> engine.predict({"k": ["a", "new"]})["mean"].to_pylist()
            [0.75, 0.5]
        """
        options, answerer = SnapshotOptions(level, interval, above), self.answerer
        with engine_context():
            made = (answerer.predict(b, options) for b in answerer.rows_to_predict.read_all(data))
            return pa.concat_tables(each.to_table(self.spec.by) for each in made)

    @check_keywords
    def choose(
        self,
        offered: Any,
        *,
        parameter: str | None = None,
        lower_is_better: bool = False,
        seed: int | None = None,
        probability: bool = False,
    ) -> Choice:
        """Choose one of some keys by Thompson sampling. Nothing is learned.

        One value is drawn from each key's posterior as of now, and the best wins. A key that has
        not been seen has the prior, and is explored even if that is improper.

        Args:
            offered: A row for each key, with any features. In a dict, a single value in place of
                a column holds for every row.
            parameter: What is drawn. By default it is the model's main parameter or, for a model
                with features, the expected value at each row's.
            lower_is_better: Whether the smallest draw wins, as for a latency.
            seed: Makes the choice repeatable. Give each choice another.
            probability: Whether to estimate the probability with which the key was chosen.

        Example:
            >>> engine = Engine("bernoulli", value="clicked", by=["country", "arm"])
            >>> _ = engine.update(
            ...     {"country": ["FR"] * 60, "arm": ["a", "b"] * 30, "clicked": [0, 1] * 30}
            ... )
            >>> engine.choose({"country": "FR", "arm": ["a", "b"]}).key
            {'country': 'FR', 'arm': 'b'}
        """
        options = ChoiceOptions(parameter, lower_is_better, seed, probability)
        answerer, batch = self.answerer, read_offer(offered, options)
        reader = answerer.rows_to_offer(options)
        rows, names = reader.read(batch), reader.key_columns(batch.schema.names)
        with engine_context():
            return answerer.choose(rows, options, lambda i: {n: batch[n][i].as_py() for n in names})

    def memberships(self, data: Any) -> pa.Table:
        """Return each row's likeliest `component` of a mixture, and the probability `p[i]` of each.

        Args:
            data: Rows with the keys and the value.
        """
        answerer = self.answerer
        with engine_context():
            batches = answerer.rows_to_classify.read_all(data)
            return pa.concat_tables(map(answerer.classify, batches))

    def check_fit(self) -> Misfit | None:
        """Return how the events contradict the model, or None if its tests find nothing.

        It looks at a bounded sample of the events since the engine was made or loaded, for values
        that vary more than the model allows and for neighbours that depend on each other. A model
        that is slow to predict, such as a NumPyro model, gets only the second test. If that finds
        nothing, a warning says that the first was not made.

        Raises:
            UsageError: If neither test applies to this model.
            DataError: If there are too few events to test.

        Example:
            >>> engine = Engine("poisson", value="x")
            >>> _ = engine.update({"x": [0, 1, 40, 0, 90, 2, 0] * 20})
            >>> round(engine.check_fit().factor)
            7
        """
        with self._lock:
            found = find_misfit(self.pipeline.view())
        if found is None and self.prior.is_parametric and not self.spec.has_cheap_predictive:
            warnings.warn(
                "This is not a pass. No strong dependence between neighbouring events was found, "
                "but whether the values have the spread that this model predicts was not "
                "checked: compare them with the intervals of predict.",
                StreambayesWarning,
                stacklevel=2,
            )
        return found

    @check_keywords
    def learned_prior(self, *, level: float = 0.95) -> pa.Table:
        """Return what pooling has learned: a row for each group, window and parameter of the prior.

        Args:
            level: The probability of each interval.
        """
        with self._lock:
            return self.pipeline.view().learned_prior(SnapshotOptions(level))

    @check_keywords
    def groups(self, *, level: float = 0.95) -> pa.Table:
        """Return the estimates of the whole, and of the groups at each depth of `pool_by`.

        A group's estimate is the centre about which its members lie. `breakdown` names its columns.

        Args:
            level: The probability of each interval.
        """
        with self._lock:
            return self.pipeline.view().groups(SnapshotOptions(level))

    def closed_windows(
        self, *, level: float = 0.95, interval: Interval = "central", above: float | None = None
    ) -> pa.Table | None:
        """Return the snapshot of the windows that have closed since the last call, or None.

        The engine then forgets them, and frees their memory.

        Args:
            level: The probability of each interval.
            interval: "central", or "hpd" for the shortest interval.
            above: If given, `p_above` is the probability that the parameter exceeds it.
        """
        with self.closing_windows(SnapshotOptions(level, interval, above)) as windows:
            return windows

    @contextmanager
    def closing_windows(
        self, report: SnapshotOptions, now: float | None = None
    ) -> Iterator[pa.Table | None]:
        """Like `closed_windows`, but they are forgotten only if the block ends well. Updates go on.

        Args:
            report: What to say about each posterior.
            now: A time on the wall clock, before which no more batches will be said to have come.
        """
        with self._handing_over:
            with self._lock:
                router, labels = self.pipeline.router, count_open(self.pipeline.state.labels)
                clock = router.clock.at(now or time.time())
                stop = router.slot_map.first_window_to_keep(clock, router.most_slots(labels))
                any_closed = stop > router.slot_map.first_window
                view = self.pipeline.view(lasting=True) if any_closed else None
            rows = view.rows(view.slots, stop=stop) if view else None
            yield view.snapshot(rows, report) if view and rows and len(rows.slots) else None
            with self._lock:
                slot_map = self.pipeline.router.slot_map
                slot_map.first_window = max(stop, slot_map.first_window)

    def changes(self, *, clear: bool = False) -> pa.Table:
        """Return a row for each change point: the keys, `at`, `detected_at` and `probability`.

        Args:
            clear: Whether the engine then forgets them.
        """
        with self.taking_changes(clear=clear) as changes:
            return changes

    @contextmanager
    def taking_changes(self, *, clear: bool = True) -> Iterator[pa.Table]:
        """Like `changes`, but they are forgotten only if the block ends well. Updates go on.

        Args:
            clear: Whether the engine then forgets them.
        """
        if not self.prior.can("change"):
            raise UsageError(f"{self.prior.name} finds no changes. Use {opt.model('changepoint')}.")
        with self._handing_over:
            with self._lock:
                parts, by = self.pipeline.collect_changes(), self.spec.by
                clock = self.pipeline.router.clock if self.spec.time.column else None
            yield ChangePoints.concat(by, parts).to_table(by, clock)
            with self._lock:
                state, taken = self.pipeline.state, set(parts if clear else ())
                left = tuple(part for part in state.changes if part not in taken)
                self.pipeline.state = state._replace(changes=left)

    def merge(self, other: "Engine") -> None:
        """Take in all that another engine has learned.

        Args:
            other: An engine with the same model and keys, which has seen other events.
        """
        positions = self._provenance.positions.copy()
        stored = other.freeze().stored()
        positions.merge(other._provenance.positions)
        self.restore(stored)
        self._provenance.positions = positions

    def drop(self, /, *key: Any, **columns: Any) -> int:
        """Forget all that was learned of some keys, and return how many there were.

        Other keys keep their summaries, and a later event starts a dropped key anew. Each call
        takes a pass over all keys, so drop many at once.

        Args:
            *key: A value for each column of `by`.
            **columns: Or a value, or a list of them, for any of those columns. Every key that
                matches in all of them is dropped.

        Example:
            >>> engine = Engine("bernoulli", value="x", by="k")
            >>> _ = engine.update({"k": ["a", "b", "c", "d"], "x": [1, 0, 1, 1]})
            >>> engine.drop("a"), engine.drop(k=["b", "c"]), engine.snapshot()["k"].to_pylist()
            (1, 2, ['d'])
        """
        removal = KeyRemoval(KeyPattern.of(self.spec.by, key, columns))
        with self.rewriting(removal):
            return removal.count

    def columns(self, names: Sequence[str]) -> list[str]:
        """Return which of a source's columns this engine reads.

        Args:
            names: All of the source's columns.
        """
        with self._lock:
            return self.pipeline.validator.selector.columns(names)

    @contextmanager
    def transaction(self) -> Iterator[Add]:
        """Give a function like `update`, all of whose calls are undone if the block raises."""
        if scores := self.pipeline.scores:
            scores.wait_for_room()
        with self._lock, self.pipeline.transaction():
            yield self.pipeline.add

    def event_times(self, batch: pa.RecordBatch) -> Floats:
        """Return the times of some rows, with NaN for those that have none. Nothing is learned.

        Args:
            batch: Rows that have not been added yet.
        """
        with self._lock:
            return self.pipeline.validator.selector.peek_times(batch)

    def release(self, hold: float | None = None) -> None:
        """Let the watermark catch up with the latest event.

        Args:
            hold: A time that the watermark may not pass.
        """
        with self._lock:
            self.pipeline.router.clock = self.pipeline.router.clock.release(hold)

    def account(self, counts: Counts) -> None:
        """Count rows that were in no batch, such as broken lines of a file.

        Args:
            counts: What became of them.
        """
        with self._lock:
            self.pipeline.account(counts)

    def freeze(self) -> EngineView:
        """Return a copy to read or store on any thread, while this engine goes on."""
        with self._lock:
            return self.pipeline.view(lasting=True)

    def restore(self, stored: StoredState) -> None:
        """Take in a stored state.

        Args:
            stored: A part of a checkpoint, made with the same model and keys.
        """
        with self._lock, engine_context(), self.pipeline.transaction():
            self.pipeline.restore(stored)

    def compare(self, stored: StoredState) -> list[Change]:
        """Return the options in which this engine differs from a stored one.

        Args:
            stored: A part of a checkpoint.
        """
        checkpoint.require_engine(stored)
        return checkpoint.list_changes(stored, self.spec.for_stored(stored.manifest["identity"]))

    def resume(self, stored: StoredState) -> None:
        """Go on from a stored state, which may have had another prior, half-life or expiry.

        Args:
            stored: A part of a checkpoint, made with the same model and keys.
        """
        with self._lock, engine_context(), self.pipeline.transaction():
            self.pipeline.resume(stored)

    @contextmanager
    def rewriting(self, edit: Edit) -> Iterator[None]:
        """Replace all that was learned by an edited copy, if the block ends well.

        Args:
            edit: Takes the state as it would be stored, and gives the one to go on with.
        """
        with self._handing_over, self._lock:
            successor = rewrite_pipeline(self.pipeline, edit)
            yield
            self.pipeline = successor

    def as_stored(self, stored: StoredState) -> Self:
        """Make an engine with a stored one's limits, which turns away the same rows of a journal.

        Args:
            stored: A part of a checkpoint, made with the same model and keys.
        """
        refuse_changes(self.compare(stored))
        arguments = stored.manifest["arguments"]
        own = {n: self._given[n] for n in ("model", "segment") if needs_user_code(arguments.get(n))}
        if "max_memory" in stored.manifest:
            engine = self.like(stored, **own, max_memory=stored.manifest["max_memory"])
            if "alerts" in stored.manifest and not engine.pipeline.alerts:
                spec = reserve_memory(engine.spec, stored.manifest["alerts"]["key_bytes"])
                engine.pipeline = Pipeline(spec, engine.pipeline.scores)
            return engine
        # The version that wrote this journal believed every time, and turned no key away.
        engine = self.like(stored, **own, max_keys=limits.MOST_KEYS)
        engine.pipeline = Pipeline(replace(engine.spec, trusts_times=True), engine.pipeline.scores)
        return engine

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            # The first data may have declared levels, and a `jax.Device` belongs to one process.
            levels = {n: v for n, v in self.arguments.items() if n == "levels"}
            device = getattr(self._given["device"], "platform", self._given["device"])
            given = self._given | decode_arguments(levels, {"device": device})
            attributes = {n: v for n, v in vars(self).items() if n not in _NOT_PICKLED}
            attributes |= {"_given": given, "_provenance": deepcopy(self._provenance)}
            return attributes | {"pipeline": PickledPipeline.of(self.pipeline)}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._start_anew(state)
        state["pipeline"].fill(self.pipeline)
        vars(self).update(state, pipeline=self.pipeline)

    def _start_anew(self, state: Mapping[str, Any]) -> None:
        """Initialise an unpickled engine. A user's subclass may take other arguments than these."""
        Engine.__init__(self, **state["_given"])

    def _list_arguments(self) -> dict[str, Any]:
        """Return the arguments that were given, but for those that have their default values."""
        defaults = inspect.unwrap(Engine.__init__).__kwdefaults__
        given = self._given.items()
        return {n: v for n, v in given if not (np.isscalar(v) and v == defaults.get(n))}

    def _title(self) -> str:
        arguments = self._list_arguments()
        first = {name: arguments.get(name) for name in ("model", "value")}
        return format_call(type(self).__name__, first | arguments)

    def _describe(self, *, in_full: bool) -> Description:
        from streambayes.report.objects.engine import describe_pipeline

        with self._lock.held_within(PATIENCE_SECONDS):
            return describe_pipeline(self._title(), self.pipeline)

    def _pipeline_for(self, data: Any) -> Pipeline:
        """Return the pipeline or, if the first data have categorical features, its successor."""
        given, pipeline = self._given, self.pipeline
        if pipeline.state.counts.read or not (levels := declared_levels(data, given)):
            return pipeline
        spec = build_spec(given | {"levels": levels | dict(given["levels"] or {})})
        if pipeline.alerts:
            spec = reserve_memory(spec, pipeline.alerts.blank.nbytes)
        return Pipeline(spec, pipeline.scores)
