"""The change-point model, for a stream whose parameters hold for a while and then jump."""

from collections import OrderedDict
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced
from streambayes.distributions.discrete.bounded import SparseCategorical
from streambayes.distributions.vectorised import exp2_negative, log2_1p
from streambayes.errors import UsageError
from streambayes.models.changepoint.normal_scorer import NormalRunScorer
from streambayes.models.changepoint.runs import MAX_RUNS, MIN_RUNS, Runs
from streambayes.models.changepoint.scorer import RunScorer, Scores
from streambayes.models.conjugate.lognormal import LogNormal
from streambayes.models.conjugate.normal import NormalInverseGamma
from streambayes.models.core.inputs import LARGEST, NO_TIME, Input, Support
from streambayes.models.core.model import Marginals, Model
from streambayes.models.core.priors import check_parameter
from streambayes.models.core.wrapper import TIME, Wrapper, require_prior
from streambayes.models.exponential_family.base import FamilyModel
from streambayes.models.named_priors import build_prior
from streambayes.pytree import Pytree, static
from streambayes.spelling import opt

_SUPPORTS = {
    "hazard": Support("a chance above 0 and below 1, as 0.001 is", 1 / LARGEST, 1 - 2**-53),
    "outliers": Support("a share from 0 to 0.1", 0, 0.1),
    "threshold": Support("a probability from 0.5 to below 1, as 0.95 is", 0.5, 1 - 2**-53),
    "shortest": Support("a whole number of events, 2 or more", 2, 2**53, whole=True),
}
_RUNS = Support(f"a whole number from {MIN_RUNS} to {MAX_RUNS}", MIN_RUNS, MAX_RUNS, True)
_PRIOR_OUTLIERS = 0.1
"""The prior's count of outliers. It is below Jeffreys's ½, so that a first rare event is none."""


class ChangePointSummary(Pytree):
    """The runs, the state of their scorer, and the latest change that was reported."""

    count: Numbers
    runs: Runs
    judge: RunScorer
    """The scorer's state. Checkpoints hold it under this name."""
    reported: Numbers
    """The number of the event with which the last reported segment began, or 1."""
    revealed: Numbers
    """The probability of the change that the latest event revealed, or 0."""
    calibration: Any = None
    """What the scorer has learned of how the events depart from the segment's model."""


class ChangePoint(Wrapper):
    """Bayesian online change-point detection, after Adams and MacKay (2007).

    Events follow `segment`, a model's name or prior, whose parameters are drawn afresh before an
    event with the chance `hazard`. A run is a guess that the current segment began at some event.
    Each event starts a run, in place of the least likely of `runs`, and multiplies every weight:

        weight′ ∝ weight · ((predictive(x) / the best of all runs' predictives)^w + ε)

    The second term stands for an outlier, which a run leaves out of its summary. ε is the share of
    events that the likeliest run has left out, and at most `outliers`. The power w is learned, and
    falls where counts are overdispersed, or where the values of the default segment are skewed,
    heavy-tailed or correlated. That segment's predictive is Student's.

    A change is reported when, with a probability of `threshold`, the current segment has had
    `shortest` events and began at least as many after the last one that was reported.

    Args:
        segment: The model between changes, as a name or a prior. It must merge and predict.
        hazard: The chance of a change before any one event.
        outliers: The most that the chance of an outlier may be.
        threshold: The probability at which a change is reported.
        shortest: The fewest events in a reported segment.
        runs: How many guesses at the segment's start are kept.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(ChangePoint("poisson"), [4, 6, 5] * 10 + [50, 40] * 5)
        >>> print(state.change()[0], state.run_length().mode(), state.posterior().mean())
        31.0 10.0 45.05
    """

    segment: Any = "normal"
    hazard: Numbers = 1e-6
    outliers: Numbers = 0.01
    threshold: Numbers = 0.95
    shortest: Numbers = 10
    runs: int = static(default=20)

    name: ClassVar[str] = "changepoint"
    added_fields: ClassVar[tuple[str, ...]] = ("calibration",)

    def __post_init__(self) -> None:
        segment = build_prior(self.segment) if isinstance(self.segment, str) else self.segment
        _require_conjugate(segment)
        self._set_fields(segment=segment, runs=int(check_parameter("runs", self.runs, _RUNS)))
        self._check_fields(**_SUPPORTS)
        super().__post_init__()

    @property
    def inner(self) -> Model:
        """The model between changes, `segment`."""
        inner: Model = self.segment
        return inner

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (*self.inner.inputs, TIME)

    @property
    def current(self) -> Model:
        """The state of the segment's model after the likeliest run's events, outliers aside."""
        runs = self.summary.runs
        return self.inner.replace(summary=runs.take_leader(runs.summaries))

    def can(self, method: str) -> bool:
        return self.inner.can(method) if method == "posterior" else super().can(method)

    def empty(self) -> ChangePointSummary:
        # Once made, a state keeps its kind of scorer: under a trace the prior cannot be read.
        scorer = _choose_scorer(self.inner) if self.summary is None else self.summary.judge
        zero, runs = np.zeros(()), Runs.empty(self.runs, self.inner.empty())
        scorer = jax.tree.map(lambda _: zero, scorer)
        calibration = scorer.empty_calibration(self.inner, self.runs)
        return ChangePointSummary(zero, runs, scorer, np.ones(()), zero, calibration)

    @in_float64
    def observe(self, *event: Any, **named: Any) -> Any:
        event, named, time = self._split_time(event, named)
        rest = self.inner.inputs[len(event) :]
        event += tuple(named.get(part.name, part.default) for part in rest)
        summary, leader, number = self.summary, self.current.summary, self.summary.count + 1

        length = number - summary.runs.take_leader(summary.runs.firsts)
        share = jnp.minimum((length - leader.count + _PRIOR_OUTLIERS) / length, self.outliers)
        # Above 0 in any case, so that some weight survives the most unlikely event.
        share = jnp.maximum(share, 1 / LARGEST)

        time = jnp.where(time == NO_TIME, number, time)
        runs = summary.runs.start_run(number, time, self.inner.empty(), self.hazard)
        most_bits = jnp.where(self.outliers > 0, log2_1p(1 / share - 1), np.inf)
        scores = summary.judge.score(self.inner, runs, event, summary.calibration, most_bits)
        runs = runs.update(
            lambda run: self.inner.replace(summary=run).observe(*event),
            taken=scores.taken,
            likelihoods=exp2_negative(scores.bits) + share,
        )
        return self._report_change(runs, scores)

    @in_float64
    def change(self) -> tuple[Array, Array]:
        runs, revealed = self.summary.runs, self.summary.revealed
        at = runs.take_leader(runs.times)
        return jnp.where(revealed > 0, at, jnp.nan), jnp.where(revealed > 0, revealed, jnp.nan)

    @in_float64
    def run_length(self) -> SparseCategorical:
        """Return the distribution of how many events the current segment has had.

        The latest event and any outliers are included.
        """
        runs = self.summary.runs
        return SparseCategorical(self.summary.count + 1 - runs.firsts, runs.weights)

    def marginals(self) -> Marginals:
        return self.report()[0]

    def report(self) -> tuple[Marginals, Array, Array | int]:
        marginals, _, failure = self.current.report()
        # Ordered, because JAX sorts the keys of a plain dict.
        marginals = OrderedDict([*marginals.items(), ("run_length", self.run_length())])
        return marginals, self.log_evidence(), failure

    def posterior(self) -> Any:
        return self.current.posterior()

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the predictive of the current segment, should it go on.

        Args:
            *given: The event's other inputs, in the order of `inputs`.
            **named: Any of those inputs by name.
        """
        given, named, _ = self._split_time(given, named, skipped=1)
        return self.current.predictive(*given, **named)

    def _report_change(self, runs: Runs, scores: Scores) -> ChangePointSummary:
        """Return the new summary, with any change that the latest event revealed."""
        # The count and the change are made of reductions. Could they be worked out from the old
        # summary instead, XLA would copy an engine's whole table to read it after each write.
        count, first = runs.firsts.max(), runs.take_leader(runs.firsts)

        def is_reportable(first: Array) -> Numbers:
            before, since = first - self.summary.reported, count + 1 - first
            return (before >= self.shortest) & (since >= self.shortest)

        shows_change = is_reportable(runs.firsts) & is_reportable(first)
        probability = jnp.where(shows_change, runs.weights, 0).sum()
        is_found = probability >= self.threshold
        reported = jnp.where(is_found, first, self.summary.reported)
        revealed = is_found * jnp.minimum(probability, 1)
        return ChangePointSummary(
            count, runs, scores.scorer, reported, revealed, scores.calibration
        )


def _require_conjugate(segment: Any) -> None:
    """Raise `UsageError` unless the model can serve as a segment's."""
    require_prior("segment", segment)
    able = segment.can("combine") and segment.can("predictive")
    if not able or segment.takes_time:
        raise UsageError(
            f"segment is {segment.name}, but must be a model that can merge and predict and "
            "takes no time, such as normal, poisson or bernoulli."
        )
    if isinstance(segment, FamilyModel):
        raise UsageError(
            f"segment is {segment.name}, whose predictive is integrated: too slow to do for every "
            "run and event. Use a model with a closed form, such as lognormal or normal."
        )
    if any(part.labels == () for part in segment.inputs):
        raise UsageError(
            f"A {segment.name} segment needs its list of categories: {opt.categories}."
        )


def _choose_scorer(segment: Any) -> RunScorer:
    """Return the scorer for a segment's model. A normal one with no prior needs its own."""
    normal = type(segment) in (NormalInverseGamma, LogNormal)
    if normal and not is_traced(segment) and segment.kappa == segment.df == 0:
        return NormalRunScorer.empty(logarithmic=isinstance(segment, LogNormal))
    return RunScorer()
