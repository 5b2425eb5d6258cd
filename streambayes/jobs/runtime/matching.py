"""Decides which stored state each model of a config goes on from, on a restart or a reload.

A model is matched by its name. Any other takes the state that it differs least from, so its place
in the config does not matter. Nothing here changes a state.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

from streambayes.engine.arguments import Change
from streambayes.engine.names import ModelTag
from streambayes.engine.recovery import name_of
from streambayes.errors import UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.jobs.job import OperatorJob
from streambayes.jobs.options.run import ModelOptions
from streambayes.spelling import for_caller, opt

BuildJob = Callable[[int, StoredState | None], OperatorJob]
"""Gives the job of the model at some place in the config, as it is if it goes on from a state."""


class MismatchError(UsageError):
    """A model cannot go on from the stored states."""


@dataclass(frozen=True)
class StoredModels:
    """The states that models may go on from. Each has its tag."""

    running: Sequence[StoredState] = ()
    removed: Sequence[StoredState] = ()
    reserved: Collection[int] = ()
    """Other numbers that a new model may not take."""
    has_journal: bool = False
    """Whether the `running` ones have had events that their counts do not show."""

    def is_blank(self, part: StoredState) -> bool:
        """Return whether a state has learned nothing, so that nothing is lost with it."""
        return not (part.manifest["counts"]["used"] or self.has_journal or is_removed(part))


class Match(NamedTuple):
    """A job, and the state that it goes on from, if any."""

    job: OperatorJob
    part: StoredState | None
    tag: ModelTag
    changes: Sequence[Change] = ()


class Matching(NamedTuple):
    """A match for each model of a config, and the running models that it leaves out."""

    matches: list[Match]
    left_out: list[StoredState]
    discarded: list[StoredState]
    """The running models that go or start anew, and are not kept since they are blank."""


class _Rank(NamedTuple):
    """How badly a model fits a state. The lowest is best."""

    is_refused: bool
    is_removed: bool
    obstacles: int
    changes: int
    is_named_otherwise: bool
    other_options: int


class _Pair(NamedTuple):
    place: int
    part: StoredState
    rank: _Rank
    changes: Sequence[Change]
    refusal: str | None


def match_models(models: Sequence[ModelOptions], stored: StoredModels, build: BuildJob) -> Matching:
    """Give each model its state and its tag, or raise MismatchError for one that cannot go on."""
    free = {number_of(part): part for part in (*stored.running, *stored.removed)}
    taken = {*free, *(stored.reserved if free else ())}
    pairs: dict[int, _Pair] = {}
    by_name = {name_of(part).lower(): part for part in free.values()}
    for place, options in enumerate(models):
        if options.name and (part := by_name.get(options.name.lower())):
            pairs[place] = _compare(place, options, free.pop(number_of(part)), build)
    others = [(place, options) for place, options in enumerate(models) if place not in pairs]
    offers = [_compare(*each, part, build) for each in others for part in free.values()]
    offers = [each for each in offers if _is_possible(each, models[each.place])]
    offers.sort(key=lambda each: each.rank)
    while offers:
        best = offers.pop(0)
        pairs[best.place] = best
        rivals = [each for each in offers if each.place == best.place or each.part is best.part]
        _require_unambiguous(best, rivals)
        offers = [e for e in offers if e.place != best.place and e.part is not best.part]
        del free[number_of(best.part)]

    matches = []
    for place, options in enumerate(models):
        if (pair := pairs.get(place)) is None:
            taken.add(number := next(n for n in (place, *range(len(taken) + 1)) if n not in taken))
            matches.append(Match(build(place, None), None, ModelTag(number, options.name)))
            continue
        tag = ModelTag(number_of(pair.part), options.name)
        if pair.refusal is None:
            matches.append(Match(build(place, pair.part), pair.part, tag, pair.changes))
        elif stored.is_blank(pair.part):
            matches.append(Match(build(place, None), None, tag))
        else:
            raise MismatchError(_word_refusal(pair, by_name))
    resumed = {match.tag.number for match in matches if match.part}
    gone = [part for part in stored.running if number_of(part) not in resumed]
    left_out = [part for part in gone if not stored.is_blank(part)]
    return Matching(matches, left_out, list(filter(stored.is_blank, gone)))


def number_of(part: StoredState) -> int:
    return int(part.manifest["number"])


def is_removed(part: StoredState) -> bool:
    return "removed" in part.manifest


def mark_removed(part: StoredState, rows: Mapping[int, int]) -> StoredState:
    """Return a state with the time of its removal, and the `rows` of each model until then."""
    removal = {"time": time.time(), "rows": {str(number): rows[number] for number in rows}}
    return replace(part, manifest={**part.manifest, "removed": removal})


def describe_matching(matching: Matching, rows: Mapping[int, int], state: str | None) -> list[str]:
    """Return a sentence for each change. `rows` are those that each running model has had."""
    lines = [f"Model {name_of(p)} had used no row, and is given up." for p in matching.discarded]
    lines += [line for match in matching.matches for line in _describe_match(match, rows)]
    for name in map(name_of, matching.left_out):
        show = for_caller(
            python=f"sb.Engine.load({state!r}, {opt.number(name)})",
            command=f"streambayes show {state} {opt.number(name)}",
        )
        kept = (
            f"Its state is kept, and comes back with it. To see it: {show}. To delete it: "
            f"streambayes delete {state} {name}"
            if state
            else "Its state is kept in memory, and comes back with it until the server stops."
        )
        lines.append(f"Model {name} is removed. {kept}")
    return lines


def _compare(place: int, options: ModelOptions, part: StoredState, build: BuildJob) -> _Pair:
    manifest, changes, other_options = part.manifest, [], 0
    refusal: str | None
    try:
        job = build(place, part)
    except UsageError:
        # Either the options have a mistake, which this raises, or the state is another model's.
        job = build(place, None)
    try:
        changes = job.operator.compare(part)
    except UsageError as error:
        refusal, obstacles = str(error), len(vars(options))
    else:
        refused = [str(each) for each in changes if not each.carries_over]
        refusal = f"The stored state has {refused[0]}." if refused else None
        obstacles = len(refused)
        ours = {**job.arguments, "alert": options.alert}
        theirs = {**manifest["arguments"], "alert": manifest.get("alerts", {}).get("rate")}
        # Those in the identity have been compared, whatever their spelling.
        names = (ours.keys() | theirs.keys()) - manifest.get("identity", {}).keys()
        other_options = sum(ours.get(name) != theirs.get(name) for name in names)
    is_renamed = options.name != manifest["name"]
    rank = _Rank(
        bool(refusal), is_removed(part), obstacles, len(changes), is_renamed, other_options
    )
    return _Pair(place, part, rank, changes, refusal)


def _is_possible(pair: _Pair, options: ModelOptions) -> bool:
    """Return whether a model whose name no state has may be the one that made this state."""
    if options.name is None:
        # One that does not fit is refused, since it may be the running model with a typo.
        return not (pair.refusal and is_removed(pair.part))
    # A new name is how to ask for a new start, so it takes a state only if that fits.
    if pair.part.manifest["name"] is None:
        return not pair.refusal
    return not (pair.refusal or pair.changes or is_removed(pair.part))


def _require_unambiguous(best: _Pair, rivals: Sequence[_Pair]) -> None:
    """Raise if a changed model fits two states equally well, or two such models fit one."""
    tied = [each for each in rivals if each.rank[:4] == best.rank[:4]]
    if tied and best.changes and not best.refusal:
        names = " or ".join(dict.fromkeys(name_of(each.part) for each in (best, *tied)))
        raise MismatchError(
            f"It is not clear which model should go on from the state of model {names}. First give "
            "the models names, with no other change, and then change them."
        )


def _word_refusal(pair: _Pair, names: Collection[str]) -> str:
    name = name_of(pair.part)
    stem = "model" if name.isdecimal() else name[:60]
    new = next(each for n in count(2) if (each := f"{stem}-{n}").lower() not in names)
    return (
        f"{pair.refusal} So model {name} cannot go on from it. Give the options that it was made "
        f"with or, to start this model alone anew, a new name: {opt.name(new)}. "
        "Its old state is then kept, and it takes only new events."
    )


def _describe_match(match: Match, rows: Mapping[int, int]) -> Iterator[str]:
    part, name = match.part, match.tag.name
    if part is None:
        if any(rows.values()):
            yield f"Model {name} is new, and starts from now. No earlier input is read again."
        return
    if name != name_of(part):
        yield f"Model {name_of(part)} is now named {name}."
    if removal := part.manifest.get("removed"):
        since = datetime.fromtimestamp(round(removal["time"]), UTC).isoformat()
        missed = [rows[int(n)] - then for n, then in removal["rows"].items() if int(n) in rows]
        what = f"the {max(missed):,} rows" if max(missed, default=-1) >= 0 else "all"
        yield f"Model {name} is back with its state. It has missed {what} that came since {since}."
    if match.changes:
        options = ("prior" if c.option == "prior" else opt[c.option] for c in match.changes)
        yield f"Model {name} keeps its state, under its new {' and '.join(options)}."
