"""A model for each key, fed by Arrow batches."""

import threading
from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any, Self

import pyarrow as pa

from streambayes.engine import limits
from streambayes.engine.asking import Asking
from streambayes.engine.capacity import default_memory
from streambayes.engine.categoricals import declared_levels
from streambayes.engine.columns import unclashed
from streambayes.engine.computing import computing
from streambayes.engine.counts import BadRow
from streambayes.engine.describing import Interval, Report
from streambayes.engine.device.choosing import Device, device_named
from streambayes.engine.learner import require_engine
from streambayes.engine.memberships import memberships
from streambayes.engine.pool import pooling_for, with_groups
from streambayes.engine.prediction import predictions
from streambayes.engine.priors import settled
from streambayes.engine.recipe import is_own, rebuilt_arguments, require_same
from streambayes.engine.reporter import Reporter
from streambayes.engine.saving import Provenance, Savable
from streambayes.engine.terms import Columns
from streambayes.engine.timing import Span, Timing
from streambayes.errors import UsageError
from streambayes.io.batches import batches_of
from streambayes.io.forks import ProcessLock
from streambayes.io.state.checkpoint import Stored
from streambayes.models.inputs import NO_TIME
from streambayes.models.model import Model

_NOT_ARGUMENTS = ("self", "inputs", "device", "max_memory", "__class__")


class Engine(Reporter, Savable):
    """Keeps one posterior for each key, over any number of batches.

    >>> engine = Engine("bernoulli", value="delay > 15", by="carrier")
    >>> _ = engine.update({"carrier": ["UA", "AA", "UA"], "delay": [20, 3, 45]})
    >>> engine.snapshot().select(["carrier", "n", "mean"]).to_pydict()
    {'carrier': ['AA', 'UA'], 'n': [1, 2], 'mean': [0.3333333333333333, 0.75]}

    `model` is a prior state, the `module:attribute` of one, or a name, which the arguments from
    `prior` to `intercept` complete. Each of the model's inputs (`value`, `trials`, `features`…) is
    given as a column or a SQL expression, as is the filter `where`. `seed` goes to a model that has
    a field of that name. Any thread may call any method.

    With `pool` the prior is learned from all keys, and with `pool_by` from those that agree in
    these key columns.

    The arguments from `time` on are the command line's options of the same names. An event that
    comes too late for its model, window or key is a bad row, unless the engine is `live`, as it
    is with `lateness` or `keep_windows`: then it is counted and returned. A live engine's clock
    ignores stray times, and goes on through silence. `max_memory` is in bytes.

    `device` is "cpu", "gpu" or a `jax.Device`. It is no part of what is stored.
    """

    def __init__(
        self,
        model: str | Model,
        *,
        by: str | Sequence[str] | None = None,
        where: str | None = None,
        prior: Mapping[str, Any] | None = None,
        pool: bool | None = None,
        pool_by: str | Sequence[str] | None = None,
        known: Mapping[str, float] | None = None,
        noise_sd: float | None = None,
        noise_cov: Any = None,
        categories: Sequence[str] | None = None,
        drift_sd: Any = None,
        segment: str | Model | None = None,
        components: int | None = None,
        intercept: bool = True,
        levels: Mapping[str, Sequence[str]] | None = None,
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
        step: Span | None = None,
        season: Span | None = None,
        forecast: Span | None = None,
        live: bool = False,
        device: str | Device = "cpu",
        **inputs: Columns | None,
    ) -> None:
        arguments = {n: v for n, v in locals().items() if n not in _NOT_ARGUMENTS} | inputs
        by = [by] if isinstance(by, str) else list(by or ())
        pool_by = [pool_by] if isinstance(pool_by, str) else list(pool_by or ())
        if (whole := with_groups(by, pool_by)) != by:
            arguments["by"] = by = whole
        if len(set(by)) < len(by):
            raise UsageError(f"by names a column twice: {', '.join(by)}.")
        if not 0 < max_keys <= limits.MOST_KEYS:
            raise UsageError(f"max_keys is {max_keys:,}, but must be 1 to {limits.MOST_KEYS:,}.")
        if max_memory is not None and max_memory <= 0:
            raise UsageError(f"max_memory is {max_memory}, but it is a number of bytes above 0.")
        if keep_windows is not None and (
            window is None or lateness is not None or keep_windows < 1
        ):
            raise UsageError(
                "--keep-windows is a number from 1 up, for --window without --lateness."
            )
        spans = {"half_life": half_life, "window": window, "slide": slide, "lateness": lateness}
        spans |= {"expire": expire, "step": step, "season": season, "forecast": forecast}
        timing = Timing.of(time, timezone, time_format, as_of, max_ahead=max_ahead, **spans)
        settings: dict[str, Any] = {f"known_{n.casefold()}": v for n, v in (known or {}).items()}
        settings |= {"noise_sd": noise_sd, "noise_cov": noise_cov, "categories": categories}
        settings |= {"drift_sd": drift_sd, "segment": segment, "components": components}
        settings |= {} if intercept else {"intercept": False}
        given = {name: columns for name, columns in inputs.items() if columns is not None}
        state, terms = settled(model, prior, settings, given, levels or {}, timing, seed)
        pools = bool(pool_by) if pool is None else pool
        super().__init__(
            state,
            terms,
            by,
            where,
            timing,
            arguments,
            is_live=live or lateness is not None or keep_windows is not None,
            max_keys=max_keys,
            max_memory=max_memory or default_memory(),
            keep_windows=keep_windows,
            pooling=pooling_for(state, by, pool_by) if pools else None,
            device=device_named(device),
        )
        if lateness is not None and self._store.has_open_labels:
            raise UsageError("A window that has closed can gain no category. Give --categories.")
        self._asking = Asking(state, terms, by, timing)
        self._asking_with_value = partial(Asking, state, terms, by, timing, valued=True)
        self._handing_over = threading.Lock()
        self._models = {"model": model, "segment": segment}
        self._provenance, self._updating = Provenance(), ProcessLock("An engine")
        self._given: dict[str, Any] = arguments | {"device": device, "max_memory": max_memory}
        """What makes an engine like this one, should the first data bring a feature's levels."""

    @classmethod
    def like(cls, stored: Stored, **changed: Any) -> Self:
        """An engine without events, made as a stored one was."""
        require_engine(stored)
        return cls(**rebuilt_arguments(stored.manifest["arguments"], changed))

    def as_stored(self, stored: Stored) -> Self:
        """With the stored limits, so that it turns away the same rows."""
        require_engine(stored)
        require_same(stored.manifest["identity"], self._identity)
        arguments = stored.manifest["arguments"]
        own = {name: model for name, model in self._models.items() if is_own(arguments.get(name))}
        if "max_memory" in stored.manifest:
            return self.like(stored, **own, max_memory=stored.manifest["max_memory"])
        # The version that wrote this journal believed every time, and turned no key away.
        engine = self.like(stored, **own, max_keys=limits.MOST_KEYS)
        engine._doubts_times = False
        return engine

    def update(
        self, data: Any, *, skip_bad: bool = False, hold: float | None = None
    ) -> list[BadRow]:
        """Take in a table or a stream of batches: all of it or, if this raises, none.

        A bad row raises `BadRowError`. With `skip_bad`, such rows are counted and returned.
        The kernels may still be running on return, but `data` is free to be changed.

        `hold` is for a live engine that has earlier events still to come: this update closes no
        window and expires no key past that time, which is in seconds since 1970 for timestamps.
        """
        with self._updating:
            engine = self._with_levels_of(data)
            with engine.transaction() as add:
                refused = list(add(data, skip_bad=skip_bad, now=None, hold=hold))
            if engine is not self:
                with self._lock:
                    self.__dict__ = engine.__dict__
            return refused

    def _with_levels_of(self, data: Any) -> Self:
        """This engine or, if its first data have categorical features, one to take its place."""
        given = self._given
        if self.counts.read or not (levels := declared_levels(data, given)):
            return self
        stated: dict[str, Any] = {"levels": levels | dict(given["levels"] or {})}
        engine = type(self)(**given | stated)
        engine._lock, engine._updating = self._lock, self._updating
        engine._provenance = self._provenance
        return engine

    def merge(self, other: "Engine") -> None:
        """Take in all that an engine with the same model and keys has learned."""
        positions = self._provenance.positions.copy()
        stored = other.freeze().stored()
        positions.join(other._provenance.positions)
        self.restore(stored)
        self._provenance.positions = positions

    def predict(
        self, data: Any, *, level: float = 0.95, interval: Interval = "central"
    ) -> pa.Table:
        """The predictive of each row's value, from its keys and other inputs. Nothing is learned.

        A key that has not been seen is predicted from the prior, and has an `n` of 0. Rows
        without the time column are predicted at the clock. A key that will have expired by a
        row's time counts as not seen.
        """
        if not self.prior.can("predictive"):
            raise UsageError(f"{self.prior.name} cannot predict: it has no predictive method.")
        answer = partial(predictions, report=Report(level, interval))
        return self._answers(data, self._asking, "entry", answer)

    def memberships(self, data: Any) -> pa.Table:
        """For a mixture, each row's likeliest `component`, and the probability `p[i]` of each."""
        if not self.prior.can("classifier"):
            raise UsageError(f"{self.prior.name} has no components. Use --model mixture.")
        return self._answers(data, self._asking_with_value(), "component", memberships)

    def _answers(self, data: Any, asking: Asking, own: str, answer: Any) -> pa.Table:
        parts, offset = [], 0
        with self._lock, computing():
            store, names, maker = self._store, unclashed(self._by, [own]), self._frozen().maker
            clock = store.present
            for batch in batches_of(data):
                rows = asking.screened(batch, offset, clock)
                slots = asking.slots(rows, len(batch), store.places, clock)
                table, now = store.table(), max(clock.now, NO_TIME)
                parts.append(answer(rows, names, table, slots, now, maker))
                offset += len(batch)
        return pa.concat_tables(parts)
