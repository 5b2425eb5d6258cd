"""A stream whose parameters hold for a while and then jump."""

from collections import OrderedDict
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced
from streambayes.distributions.atoms import Atoms
from streambayes.errors import UsageError
from streambayes.models.catalogue import prior_named
from streambayes.models.entry import Entry
from streambayes.models.family_model import FamilyModel
from streambayes.models.halving import halved, log2_1p
from streambayes.models.inputs import LARGEST, NO_TIME, Input, Support
from streambayes.models.lognormal import LogNormal
from streambayes.models.model import Marginals, Model
from streambayes.models.normal import NormalInverseGamma
from streambayes.models.priors import parameter
from streambayes.models.runs import FEWEST_RUNS, MOST_RUNS, Runs, least
from streambayes.models.segment_judge import Judge
from streambayes.models.segment_scale import ScaleJudge
from streambayes.models.wrapper import TIME, Wrapper, require_prior
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, static

_SUPPORTS = {
    "hazard": Support("a chance above 0 and below 1, as 0.001 is", 1 / LARGEST, 1 - 2**-53),
    "outliers": Support("a share from 0 to 0.1", 0, 0.1),
    "threshold": Support("a probability from 0.5 to below 1, as 0.95 is", 0.5, 1 - 2**-53),
    "shortest": Support("a whole number of events, 2 or more", 2, 2**53, whole=True),
}
_RUNS = Support(f"a whole number from {FEWEST_RUNS} to {MOST_RUNS}", FEWEST_RUNS, MOST_RUNS, True)
_PRIOR_OUTLIERS = 0.1
"""Below the ½ of Jeffreys's priors, so that the first of some rare event is no outlier."""


class Segments(Pytree):
    count: Numbers
    runs: Runs
    judge: Judge
    reported: Numbers
    """The number of the event with which the last reported segment began, or 1."""
    revealed: Numbers
    """The probability of the change that the latest event revealed, or 0."""


class ChangePoint(Wrapper):
    """Bayesian online change-point detection, after Adams and MacKay (2007).

    Events follow `segment`, a model's name or prior, whose parameters are drawn afresh before an
    event with the chance `hazard`. A run is a guess that the current segment began at some event.
    Each event starts a run, in place of the least likely of `runs`, and multiplies every weight:

        weight′ ∝ weight · (predictive(x) + ε · the best of all runs' predictives)

    The second term stands for an outlier, and a run for which it is the larger leaves the event
    out. ε is the share of events that the likeliest run has left out, and at most `outliers`.

    A change is reported when, with a probability of `threshold`, the current segment has had
    `shortest` events and began at least as many after the last one that was reported.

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

    def __post_init__(self) -> None:
        segment = prior_named(self.segment) if isinstance(self.segment, str) else self.segment
        _require_conjugate(segment)
        self._settle(segment=segment, runs=int(parameter("runs", self.runs, _RUNS)))
        for name, support in _SUPPORTS.items():
            self._settle(**{name: parameter(name, getattr(self, name), support)})
        super().__post_init__()

    @property
    def _inner(self) -> Model:
        inner: Model = self.segment
        return inner

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (*self._inner.inputs, TIME)

    @property
    def current(self) -> Model:
        """The state of the segment's model after the likeliest run's events, outliers aside."""
        runs = self.summary.runs
        return self._inner.replace(summary=runs.of_leader(runs.summaries))

    def can(self, method: str) -> bool:
        return self._inner.can(method) if method == "posterior" else super().can(method)

    def empty(self) -> Segments:
        # Once made, a state keeps its kind of judge: under a trace the prior cannot be read.
        judge = _judge_of(self._inner) if self.summary is None else self.summary.judge
        zero, runs = np.zeros(()), Runs.empty(self.runs, self._inner.empty())
        return Segments(zero, runs, jax.tree.map(lambda _: zero, judge), np.ones(()), zero)

    @in_float64
    def observe(self, *event: Any, **named: Any) -> Any:
        event, named, time = self._split(event, named)
        rest = self._inner.inputs[len(event) :]
        event += tuple(named.get(part.name, part.default) for part in rest)
        seen, leader, number = self.summary, self.current.summary, self.summary.count + 1

        length = number - seen.runs.of_leader(seen.runs.firsts)
        share = jnp.minimum((length - leader.count + _PRIOR_OUTLIERS) / length, self.outliers)
        # Above 0 in any case, so that some weight survives the most unlikely event.
        share = jnp.maximum(share, 1 / LARGEST)

        time = jnp.where(time == NO_TIME, number, time)
        runs = seen.runs.with_new(number, time, self._inner.empty(), self.hazard)
        judge, bits, unformed = seen.judge.score(self._inner, runs.summaries, leader, event)
        bits -= least(bits)
        runs = runs.after(
            lambda summary: self._inner.replace(summary=summary).observe(*event),
            taken=unformed | (bits <= jnp.where(self.outliers > 0, log2_1p(1 / share - 1), np.inf)),
            likelihoods=halved(seen.judge.worth() * bits) + share,
        )
        return self._with_news(runs, judge)

    @in_float64
    def change(self) -> tuple[Array, Array]:
        runs, revealed = self.summary.runs, self.summary.revealed
        at = runs.of_leader(runs.times)
        return jnp.where(revealed > 0, at, jnp.nan), jnp.where(revealed > 0, revealed, jnp.nan)

    @in_float64
    def run_length(self) -> Atoms:
        """How many events the current segment has had, the latest and any outliers included."""
        return Atoms(self.summary.count + 1 - self.summary.runs.firsts, self.summary.runs.weights)

    def marginals(self) -> Marginals:
        return self.report()[0]

    def log_evidence(self) -> Array:
        return as_float64(jnp.nan)

    def report(self) -> tuple[Marginals, Array, Array | int]:
        marginals, _, failure = self.current.report()
        # Ordered, because JAX sorts the keys of a plain dict.
        marginals = OrderedDict([*marginals.items(), ("run_length", self.run_length())])
        return marginals, self.log_evidence(), failure

    def posterior(self) -> Any:
        return self.current.posterior()

    def predictive(self, *given: Any, **named: Any) -> Any:
        """That of the current segment, should it go on."""
        given, named, _ = self._split(given, named, skipped=1)
        return self.current.predictive(*given, **named)

    def _with_news(self, runs: Runs, judge: Judge) -> Segments:
        # The count and the news are made of reductions. Could they be worked out from the old
        # summary instead, XLA would copy an engine's whole table to read it after each write.
        count, first = runs.firsts.max(), runs.of_leader(runs.firsts)

        def is_news(first: Array) -> Numbers:
            before, since = first - self.summary.reported, count + 1 - first
            return (before >= self.shortest) & (since >= self.shortest)

        probability = jnp.where(is_news(runs.firsts) & is_news(first), runs.weights, 0).sum()
        found = probability >= self.threshold
        reported = jnp.where(found, first, self.summary.reported)
        return Segments(count, runs, judge, reported, found * jnp.minimum(probability, 1))


def _require_conjugate(segment: Any) -> None:
    require_prior("segment", segment)
    able = segment.can("combine") and segment.can("predictive")
    if not able or segment.inputs[-1].name == "time":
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
        raise UsageError(f"A {segment.name} segment needs its list of categories: --categories.")


def _judge_of(segment: Any) -> Judge:
    normal = type(segment) in (NormalInverseGamma, LogNormal)
    if normal and not is_traced(segment) and segment.kappa == segment.df == 0:
        return ScaleJudge.empty(logarithmic=isinstance(segment, LogNormal))
    return Judge()


ENTRY = Entry(
    (ChangePoint,),
    group="Over time",
    about="Sudden changes, and the parameters since the last one.",
    use_when="A stream holds steady and then jumps, as after a release or a fault. --segment "
    "names the model between changes, normal by default, and --changes lists them. A lone "
    "outlier is not a change. For gradual movement use level or trend.",
    parameters="Those of the segment's model, from the current segment's events, and "
    "run_length, the number of those events.",
    prior="hazard=1e-6,outliers=0.01,threshold=0.95,shortest=10,runs=20: the chance of a change "
    "at an event, the most that an outlier's chance may be, the probability at which a change is "
    "reported, the fewest events in a reported segment, and how many guesses at its start are "
    "kept. Any other name belongs to the segment's prior, which is learned by default.",
    example="--model changepoint --segment poisson --value errors --by service --time ts",
)
