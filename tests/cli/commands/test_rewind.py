"""`rewind`, `drop`, `checkpoints` and `show --at` on a folder, against runs on the good rows."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import streambayes as sb
from streambayes.engine.names import ModelTag
from streambayes.engine.recovery import checkpoint_of
from streambayes.io.checkpoint.folder import lock_state_folder, read_state
from streambayes.io.checkpoint.older import Retention, format_time, list_kept
from streambayes.io.checkpoint.positions import SourcePositions
from tests.stored.cases import HERE

MODEL = "--model normal --value x --by k"
RUN = f"run log.csv {MODEL} --state state"
GOOD, BAD, LATER = "a,1\nb,2\na,3\nb,5\n", "a,900\nc,900\nb,\n", "a,2\nb,4\nd,1\n"


def now():
    return format_time(time.time())


def append(text):
    with Path("log.csv").open("a") as log:
        log.write(text)


@pytest.fixture
def spoiled(command):
    """A state that has read good, bad and later rows. Gives times before and after the bad ones."""
    append("k,x\n" + GOOD)
    command(RUN)
    start = now()
    append(BAD)
    stop = now()
    command(RUN)
    append(LATER)
    command(RUN)
    return start, stop


def fresh(command, *parts):
    return command(f"run events.csv {MODEL}", "k,x\n" + "".join(parts)).out


def test_by_default_all_later_rows_are_skipped_and_stay_accounted_for(command, spoiled):
    assert command(f"show state --at {spoiled[0]}").out == fresh(command, GOOD)
    assert sb.Engine.load("state", at=spoiled[0]).counts.used == 4
    read = sb.Engine.load("state").counts.read
    assert "5 later rows are skipped" in command(f"rewind state --to {spoiled[0]}").err
    counts = sb.Engine.load("state").counts
    assert (counts.read, counts.used, counts.filtered, counts.missing) == (read, 4, 5, 1)
    append("a,7\n")
    assert command(RUN).out == fresh(command, GOOD, "a,7\n")
    assert "before a rewind" in command("checkpoints state").column("note")


def test_rows_stay_skipped_where_none_is_left_and_an_option_changes(command, spoiled):
    command(f"rewind state --to {command('checkpoints state').column('time')[0]}")
    append(GOOD)
    assert command(f"{RUN} --max-keys 50").out == fresh(command, GOOD)


def test_until_skips_only_the_bad_rows(command, spoiled):
    done = command("rewind state --to {} --until {}".format(*spoiled))
    assert "2 later rows are skipped" in done.err
    assert "read again" in done.err
    assert command(RUN).out == fresh(command, GOOD, LATER)


def test_a_mended_log_is_read_again(command, spoiled):
    Path("log.csv").write_text("k,x\n" + GOOD + (mended := BAD.replace("900", "9")) + LATER)
    assert command(f"rewind state --to {spoiled[0]} --reread").status == 0
    assert command(RUN).out == fresh(command, GOOD, mended, LATER)


@pytest.mark.parametrize("how", ["", "--reread", "--until {}"])
def test_undoing_it_loses_no_row_of_a_file_and_counts_none_twice(command, spoiled, how):
    assert "nothing to undo" in command("rewind state --undo").err
    command(f"rewind state --to {spoiled[0]} {how.format(spoiled[1])}")
    append("a,7\n")
    rewound = command(RUN).out
    assert command("rewind state --undo").status == 0
    assert command(RUN).out == fresh(command, GOOD, BAD, LATER, "a,7\n")
    command("rewind state --undo")
    assert command(RUN).out == rewound


def test_a_checkpoint_that_was_rewound_past_brings_its_own_positions(command, spoiled):
    latest = now()
    command(f"rewind state --to {spoiled[0]} --reread")
    command(f"rewind state --to {latest}")
    assert command(RUN).out == fresh(command, GOOD, BAD, LATER)


def test_the_ids_of_skipped_events_are_remembered_unless_they_are_read_again(command):
    line = f"run events.csv {MODEL} --id id --state state"
    command(line, "id,k,x\n1,a,1\n")
    start = now()
    command(line, "id,k,x\n1,a,1\n2,a,900\n")
    for how, used in (("", 1), ("--reread", 2)):
        command(f"rewind state --to {start} {how}")
        (engine := sb.Engine.load("state")).update({"id": [2], "k": ["a"], "x": [9]})
        assert engine.counts.used == used


def test_a_crash_at_any_step_leaves_it_done_or_not_done(command, spoiled, monkeypatch):
    before, after, moments = fresh(command, GOOD, BAD, LATER), fresh(command, GOOD), []

    def watched(call):
        def step(*arguments, **named):
            moments.append(shutil.copytree("state", f"crash{len(moments)}"))
            return call(*arguments, **named)

        return step

    with monkeypatch.context() as patch:
        for name in ("replace", "link"):
            patch.setattr(os, name, watched(getattr(os, name)))
        command(f"rewind state --to {spoiled[0]}")
    found = [command(f"show {each}").out for each in moments]
    assert set(found) == {before, after}
    for folder, shown in zip(moments, found, strict=True):
        assert command(f"rewind {folder} --undo").status == (0 if shown == after else 2)
        assert command(f"show {folder}").out == before


@pytest.mark.slow
def test_models_that_were_added_removed_or_moved_since(command):
    kept, removed, added = (sb.Engine("normal", value=v, by="k") for v in ("x", "2 * x", "3 * x"))
    design = {"variant": "k", "control": "a", "metric": "x", "row_per_unit": True}
    tests = sb.Experiments(**design)
    for number, each in enumerate((removed, kept, tests, added)):
        each.tag = ModelTag(number)

    def store(*operators, x):
        for each in operators:
            each.update({"k": ["a", "b"] * 2, "x": np.add(x, [0, 1, 2, 4])})
        with lock_state_folder("state", Retention()) as folder:
            folder.write(checkpoint_of([each.freeze() for each in operators], SourcePositions()))

    store(removed, kept, tests, x=0)
    start, expected = now(), (kept.snapshot(), tests.snapshot())
    store(tests, added, kept, x=900)
    err = command(f"rewind state --to {start}").err
    assert "Model 3 was added since" in err
    assert "Model 0 was removed since" in err
    assert sb.Engine.load("state", number=1).snapshot() == expected[0]
    assert sb.Experiments.load("state", number=2).snapshot() == expected[1]
    assert sb.Engine.load("state", number=3).counts == sb.Counts(filtered=4)
    command("rewind state --undo")
    assert sb.Engine.load("state", number=3).snapshot() == added.snapshot()


def test_a_rewind_that_is_refused_changes_nothing(command, spoiled):
    stored, (start, stop) = Path("state/checkpoint.arrow").read_bytes(), spoiled
    damaged = [each for each in list_kept(Path("state")) if format_time(each.time) < start][-1]
    damaged.path.write_bytes(damaged.path.read_bytes()[:-20])
    assert "damaged" in command("checkpoints state").column("note")
    for line, reason in [
        ("rewind state --reread", "Give --to"),
        (f"rewind state --to {start} --undo", "Give --to"),
        (f"rewind state --to {start} --until {stop} --reread", "Give --to"),
        (f"rewind state --to {stop} --until {start}", "after --to"),
        ("rewind state --to 1d", "The oldest is of"),
        (f"rewind state --to {start}", "Choose another time"),
        ("rewind nowhere --to 1h", "no state"),
        ("checkpoints nowhere", "no older checkpoints"),
        (f"{RUN} --keep-checkpoints -1", "give 0"),
        ("drop state a", "Write it as 'k=a'"),
        ("drop state key=a", "no key column 'key'"),
        ("drop state k=A", "No key matches"),
        ("drop state k=a --only 1", "no model '1'"),
    ]:
        assert reason in command(line).err, line
    assert Path("state/checkpoint.arrow").read_bytes() == stored


def test_a_state_whose_copies_are_both_damaged_goes_on_from_an_older_one(command, spoiled):
    for path in Path("state").glob("checkpoint*"):
        path.write_bytes(b"damaged")
    assert "copy a file of older/ over checkpoint.arrow" in command(RUN).err
    shutil.copy(list_kept(Path("state"))[-2].path, "state/checkpoint.arrow")
    assert command("repair state").status == 0
    assert command(RUN).out == fresh(command, GOOD, BAD, LATER)


def test_a_released_state_can_be_rewound_to_after_one_run(command):
    (source,) = (HERE / "format-1").glob("normal.crashed*")
    shutil.copytree(source, "state")
    before = command("show state").out
    assert command("backup state copy").status == 0
    assert command("show copy").out == before
    with lock_state_folder("state", Retention()) as folder, folder.read() as reader:
        engine = sb.Engine.load("state")
        folder.write(checkpoint_of([engine.freeze()], engine._provenance.positions))
    assert command(f"rewind state --to {format_time(list_kept(Path('state'))[0].time)}").status == 0
    used = reader.checkpoint.parts[0].manifest["counts"]["used"]
    assert sb.Engine.load("state").counts.used == used < engine.counts.used


@pytest.mark.slow
def test_dropping_from_a_folder_keeps_what_other_keys_and_models_have_learned(command):
    Path("job.toml").write_text(
        'model = "normal"\nvalue = "x"\n'
        '[[models]]\nby = ["k"]\nalert = 0.001\nscores = "alerts.csv"\nout = "0.csv"\n'
        '[[models]]\nby = ["k", "x > 2"]\nout = "1.csv"\n'
        '[[models]]\nout = "2.csv"\n'
    )
    command("run events.csv --config job.toml --state state", "k,x\n" + GOOD + LATER + ",1\n")

    def keys():
        with read_state("state") as reader:
            first, second, _ = (part.tables for part in reader.checkpoint.parts)
        tables = first["states"], first["alerts"], second["states"]
        return [set(table["key.k"].to_pylist()) for table in tables]

    assert "Dropped 2 keys from model 1" in command("drop state k=a --only 1").err
    assert keys() == [{"a", "b", "d", ""}] * 2 + [{"b", "d", ""}]
    assert command("drop state k=b k=").status == 0
    assert keys() == [{"a", "d"}] * 2 + [{"d"}]
