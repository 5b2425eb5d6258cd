"""What it means for a combination to work: each option against an engine that lacks it."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streambayes as sb
from tests.combinations.subjects import ROWS

HALF_LIFE, EXPIRE, WINDOW, SLIDE = 1, 2, 2, 1
OPTIONS = {
    "--half-life": {"half_life": HALF_LIFE},
    "--window": {"window": WINDOW},
    "--slide": {"window": WINDOW, "slide": SLIDE},
    "--expire": {"expire": EXPIRE},
    "--pool": {"pool": True},
}
_ESTIMATES = ("mean", "sd", "lower", "upper")
_CLOCK = pc.max(ROWS["t"]).as_py()
_MIDWAY = len(ROWS) // 2 - 1


def arguments_of(subject, options):
    added = {name: value for option in options for name, value in OPTIONS.get(option, {}).items()}
    return {**subject.arguments, "by": "k", "time": "t", **added}


def check(subject, options, folder):
    """`folder` is where a checkpoint may go."""
    arguments = arguments_of(subject, options)
    kind = sb.ScoringEngine if "replay" in options else sb.Engine
    engine, scores = kind(**arguments), []
    engine.update(ROWS[:_MIDWAY])
    if "--state" in options:
        scores += [engine.scores()] if "replay" in options else []
        engine.save(folder)
        engine = kind.load(folder)
    engine.update(ROWS[_MIDWAY:])
    snapshot = engine.snapshot()
    assert engine.counts.used == len(ROWS)
    assert snapshot["lower"].null_count < len(snapshot) / 2
    plain = frozenset(options) & {"--half-life", "--pool"}
    if subject.has_exposure:
        _check_exposure(subject, options, snapshot)
        return
    _assert_same(snapshot, _stretch_by_stretch(subject, options, plain), _tolerance(engine))
    if "--half-life" in options:
        _check_forgetting(subject, plain)
    if "--pool" in options:
        _check_pooling(subject, plain)
    if "replay" in options:
        _check_scores(subject, options, pa.concat_tables([*scores, engine.scores()]))


def _check_exposure(subject, options, snapshot):
    """A rate depends on when all keys were watched, so it is checked by dividing, row by row."""
    undisturbed = sb.Engine(**arguments_of(subject, options))
    undisturbed.update(ROWS)
    _assert_same(snapshot, undisturbed.snapshot(), 1e-9)
    if "--pool" in options:
        _check_pooling(subject, frozenset(options) & {"--half-life", "--pool"})
        return
    expires = "--expire" in options and "--window" not in options
    rows = _lives().filter(pc.field("alive")) if expires else ROWS
    fall = np.log(2) / HALF_LIFE if "--half-life" in options else 1e-14
    for row in snapshot.to_pylist():
        times = rows["t"].to_numpy()[rows["k"].to_numpy() == row["k"]]
        start = max(row.get("window_start", 0), times[0] - EXPIRE if expires else 0, 0)
        stop = row.get("window_end", np.inf)
        times, end = times[(times >= start) & (times < stop)], min(stop, _CLOCK)
        rate = np.exp(fall * (times - end)).sum() * fall / -np.expm1(fall * (start - end))
        np.testing.assert_allclose([row["n"], row["mean"]], [len(times), rate], rtol=1e-9)


def _stretch_by_stretch(subject, options, plain):
    """The snapshot, from engines without windows, expiry or a restart, fed key by key."""
    if not {"--window", "--slide"} & set(options):
        rows = _lives().filter(pc.field("alive")) if "--expire" in options else ROWS
        return _snapshot(subject, plain, rows)
    stride, parts = SLIDE if "--slide" in options else WINDOW, []
    for start in range(stride - WINDOW, int(_CLOCK) + 1, stride):
        rows = ROWS.filter((pc.field("t") >= start) & (pc.field("t") < start + WINDOW))
        part = _snapshot(subject, plain, rows, min(start + WINDOW, _CLOCK))
        parts.append(part.append_column("window_start", pa.repeat(start, len(part))))
    return pa.concat_tables(parts).sort_by([("k", "ascending"), ("window_start", "ascending")])


@cache
def _check_forgetting(subject, plain):
    fading, lasting = _snapshot(subject, plain, ROWS), _snapshot(subject, plain - {"--half-life"})
    weights = 2.0 ** ((ROWS["t"].to_numpy() - _CLOCK) / HALF_LIFE)
    expected = [weights[ROWS["k"].to_numpy() == key].sum() for key in fading["k"].to_pylist()]
    np.testing.assert_allclose(fading["n_effective"], expected, rtol=1e-12)
    prior = sb.Engine(**subject.arguments).prior
    endless = _snapshot(subject, plain, half_life=1e15)
    _assert_same(endless, lasting, max(1e-7, prior.tolerance), _ESTIMATES)
    if prior.can("combine") and "--pool" not in plain:
        # A row of weight 1/4 that comes four times counts as it would without forgetting.
        days = ROWS["day"].to_numpy()
        repeated = ROWS.take(np.repeat(np.arange(len(ROWS)), 2 ** (days.max() - days)))
        made_up = _snapshot(subject, plain, repeated, days.max(), time="day")
        # Other times give other intervals, where a model learns from them what events share.
        columns = ["mean"] if "timed" in vars(prior) else _ESTIMATES
        _assert_same(made_up, lasting, max(1e-7, prior.tolerance), columns)


@cache
def _check_pooling(subject, plain):
    pooled, alone = (_snapshot(subject, each) for each in (plain, plain - {"--pool"}))
    first = pc.field("parameter") == pooled["parameter"][0]
    means = np.array([each.filter(first)["mean"].to_numpy() for each in (pooled, alone)])
    pooled, alone = means[:, np.isfinite(means).all(0)]
    assert pooled.std() < alone.std()
    assert alone.min() < pooled.min() <= pooled.max() < alone.max()


def _check_scores(subject, options, scores):
    """A replay scores as the engine did, and each stretch as if it were a key of its own."""
    expected = _replayed(subject, frozenset(options) & {"--half-life"}, _stretch(options))
    assert expected["log_score"].null_count < len(ROWS) * 3 / 4
    names = [
        name for name in ("log_score", "mean", "lower", "p_tail") if name in scores.schema.names
    ]
    for found in (scores, _replayed(subject, frozenset(options), None)):
        _assert_same(found, expected, 1e-7, ["row", *names])
    _check_last_prediction(subject, frozenset(options) & {"--half-life"})


@cache
def _check_last_prediction(subject, plain):
    scores = _replayed(subject, plain, None)
    if "lower" in scores.schema.names:
        engine = sb.Engine(**arguments_of(subject, plain))
        engine.update(ROWS[:-1])
        _assert_same(scores[-1:], engine.predict(ROWS[-1:]), _tolerance(engine), ["mean", "lower"])


@cache
def _replayed(subject, options, stretch):
    arguments, parts = arguments_of(subject, options), []
    arguments["by"] = ["k", stretch] if stretch else "k"
    rows = _lives().append_column("window", pc.divide(ROWS["day"], WINDOW))
    sb.Replay(arguments.pop("model"), **arguments).run(rows, scores=parts.append)
    return pa.concat_tables(parts)


def _stretch(options):
    return "life" if "--expire" in options else "window" if "--window" in options else None


def _lives():
    """The rows, with the number of each one's life and whether that life lasts to the end."""
    latest, lives, numbers = {}, {}, []
    for key, time in zip(ROWS["k"].to_pylist(), ROWS["t"].to_pylist(), strict=True):
        lives[key] = lives.get(key, 0) + (time - latest.get(key, time) > EXPIRE)
        latest[key] = time
        numbers.append((key, lives[key]))
    alive = [life == lives[key] and _CLOCK - latest[key] <= EXPIRE for key, life in numbers]
    return ROWS.append_column("life", [[n for _, n in numbers]]).append_column("alive", [alive])


def _snapshot(subject, options, rows=ROWS, as_of=_CLOCK, **changed):
    engine = sb.Engine(**arguments_of(subject, options) | changed, as_of=as_of)
    engine.update(rows.sort_by("k"))
    return engine.snapshot()


def _tolerance(engine):
    """Panes are merged, which an approximate model does to within what it states."""
    return max(1e-7, engine.prior.tolerance if engine.spec.time["slide"] else 0)


def _assert_same(found, expected, tolerance, names=None):
    for name in names or expected.column_names:
        if pa.types.is_floating(expected[name].type):
            pair = (table[name].to_numpy() for table in (found, expected))
            np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert found[name].to_pylist() == expected[name].to_pylist(), name
