"""The snapshots of the plain models are checked with the catalogue, which compiles them anyway."""

import json

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.io.checkpoint.format import FORMAT, StoredState
from streambayes.models.catalogue import CATALOGUE
from tests.experiments.helpers import events, make_experiments
from tests.stored import banks, seasons
from tests.stored.cases import (
    EXPERIMENTS,
    HERE,
    INTEGRATED,
    ROWS,
    STREAMING,
    VARIANTS,
    assert_opens_as_recorded,
    assert_within_sds,
    own_model,
)

_COSTLY = (*INTEGRATED, *STREAMING)
_MARKS = {True: [pytest.mark.slow, pytest.mark.exhaustive], False: [pytest.mark.slow]}


def test_each_model_has_a_checkpoint_of_the_present_format():
    assert {*CATALOGUE, *VARIANTS} <= {path.name for path in (HERE / f"format-{FORMAT}").iterdir()}


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=_MARKS[case in _COSTLY]) for case in (*VARIANTS, *_COSTLY)],
)
def test_a_stored_state_gives_its_recorded_snapshot(case, quick_compiling):
    assert_opens_as_recorded(case)


@pytest.mark.parametrize("case", EXPERIMENTS)
def test_stored_experiments_give_their_recorded_results(case):
    assert_opens_as_recorded(case)


def test_a_ratios_covariate_in_a_state_without_cells_stays_a_quotient_within_each_row():
    options = {"unit": "user", "metric": "x/views"}
    ab = make_experiments(covariate="(before/views)", **options)
    ab.update(events(0))
    stored = ab.freeze().stored()
    arguments = stored.manifest["arguments"] | {"covariate": ["before/views"]}
    tables = {name: table for name, table in stored.tables.items() if name != "cells"}
    earlier = StoredState({**stored.manifest, "arguments": arguments}, tables)
    opened = sb.Experiments.like(earlier)
    opened.restore(earlier)
    assert opened.snapshot() == ab.snapshot()
    with pytest.raises(sb.UsageError, match="`covariate`"):
        make_experiments(covariate="before/views", **options).restore(earlier)


@pytest.mark.slow
@pytest.mark.parametrize("case", _COSTLY)
def test_a_costly_model_opens_with_its_summaries_whole(case):
    for path in HERE.glob(f"format-*/{case}"):
        stored = pa.ipc.open_file(path / "checkpoint.arrow").get_batch(0)["states_0"][0].as_py()
        loaded = sb.Engine.load(path, **own_model(case)).freeze().stored().tables["states"]
        np.testing.assert_equal(loaded.select(list(stored[0])).to_pylist(), stored)


@pytest.mark.slow
@pytest.mark.parametrize("half_life", [3, 5])
def test_a_state_from_before_landmarks_goes_on_forgetting(half_life, quick_compiling, tmp_path):
    stored = sb.Engine.load(path := HERE / "format-1/normal.half-life").freeze().stored()
    rows = pa.ipc.open_file(path / "checkpoint.arrow").get_batch(0)["states_0"][0].values
    states = pa.Table.from_struct_array(rows)
    assert "summary.latest" not in states.column_names
    options = {"value": "x", "by": "k", "time": "t", "half_life": half_life}
    engine = sb.Engine("normal", **options)
    engine.resume(StoredState(stored.manifest, stored.tables | {"states": states}))
    later = np.array([7.0, 9, 11, 10])
    engine.update({"k": ["a"] * 4, "x": later, "t": later})
    engine.save(tmp_path)
    row = sb.Engine.load(tmp_path).snapshot().to_pylist()[0]

    # The stored events have the old half-life until the stored clock, which is 8.
    ages = np.append((8 - np.delete(np.arange(9), 2)) / 3 + 3 / half_life, (11 - later) / half_life)
    mean = np.average(np.append(np.delete(ROWS["x"], 2), later), weights=2**-ages)
    assert (row["k"], row["n"]) == ("a", 12)
    assert (row["n_effective"], row["mean"]) == pytest.approx((sum(2**-ages), mean), rel=1e-13)


def test_a_checkpoint_is_read_with_pyarrow_alone():
    batch = pa.ipc.open_file(HERE / "format-1/bernoulli/checkpoint.arrow").get_batch(0)
    rows = batch["states_0"][0].as_py()
    assert [(row["key.k"], row["summary.count"]) for row in rows] == [("a", 8), ("b", 1)]
    assert json.loads(batch.schema.metadata[b"streambayes"])["format"] == 1


def test_stored_alerts_keep_their_open_incident():
    for path in HERE.glob("format-*/mean.alerts"):
        latest = sb.ScoringEngine.load(path).incidents().to_pylist()[-1]
        assert (latest["k"], latest["end"]) == ("a", None)


@pytest.mark.slow
def test_a_season_of_waves_opens_and_goes_on_as_it_did(quick_compiling, tmp_path):
    def assert_as_recorded(engine, name):
        recorded = pa.ipc.open_stream(HERE / f"seasonal-waves/{name}.arrows").read_all()
        for column in ("mean", "sd", "lower", "upper"):
            np.testing.assert_allclose(engine.snapshot()[column], recorded[column], rtol=1e-6)

    loaded = sb.Engine.load(HERE / "seasonal-waves")
    assert_as_recorded(loaded, "first")
    loaded.save(tmp_path)
    stored, resumed = loaded.freeze().stored(), sb.Engine("level", **seasons.ARGUMENTS)
    assert resumed.compare(stored) == []
    resumed.resume(stored)
    for engine in (resumed, sb.Engine.load(tmp_path)):
        engine.update(seasons.halves()[1])
        assert_as_recorded(engine, "second")
    with pytest.raises(sb.UsageError, match="`season`"):
        sb.Engine("level", **seasons.ARGUMENTS | {"season": "7d"}).resume(stored)


def full_bank(case):
    folder = HERE / "full-banks" / case
    names = (folder / f"{half}.arrows" for half in ("first", "second"))
    return sb.Engine.load(folder), *(pa.ipc.open_stream(name).read_all() for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=_MARKS[c != "trend"]) for c in (*banks.CASES, "trend.prior")],
)
def test_a_bank_of_every_ratio_opens_with_fewer_filters_and_goes_on(case, quick_compiling):
    engine, first, second = full_bank(case)
    # The still key's slope has a recorded sd that is 7% below that of a fine grid.
    assert_within_sds(engine.snapshot(), first, 0.08)
    engine.update(banks.halves()[1])
    assert_within_sds(engine.snapshot(), second, 0.08)
    assert engine.snapshot()["n"] == second["n"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["trend.prior", "level.season"])
def test_a_migrated_bank_is_stored_as_it_is(case, quick_compiling, tmp_path):
    engine = full_bank(case)[0]
    engine.save(tmp_path)
    again = sb.Engine.load(tmp_path)
    assert again.freeze().stored().tables["states"] == engine.freeze().stored().tables["states"]


@pytest.mark.slow
def test_a_prior_with_events_from_before_landmarks_may_be_given_again(quick_compiling):
    def load(values):
        prior = sb.Forgetting(sb.NormalInverseGamma(), half_life=2)
        return sb.Engine.load(
            HERE / "prior-with-events", model=sb.update(prior, values, time=times)
        )

    times = np.array([1, 2, 3])
    mean = np.average([1, 2, 4, 8], weights=2 ** (np.append(times, 5) / 2))
    assert load([1, 2, 4]).snapshot()["mean"][0].as_py() == pytest.approx(mean, rel=1e-13)
    with pytest.raises(sb.UsageError, match="for the prior"):
        load([1, 2, 7])
