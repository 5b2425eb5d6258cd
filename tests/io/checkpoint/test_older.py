"""Keeping older checkpoints within their bounds, and backing a folder up."""

import errno
import itertools
import shutil
import time
from types import SimpleNamespace

import pytest

from streambayes.errors import DataError, UsageError
from streambayes.io.checkpoint import folder as folder_module
from streambayes.io.checkpoint import older
from streambayes.io.checkpoint.backup import back_up
from streambayes.io.checkpoint.folder import list_journals, lock_state_folder, read_state
from streambayes.io.checkpoint.older import Retention, list_kept, parse_time
from tests.io.checkpoint.test_folder import holding, numbers_in, serve

DAY = 86400


def kept_numbers(path):
    return [each.read().parts[0].tables["states"]["x"][0].as_py() for each in list_kept(path)]


def write(path, retention, ages):
    now = time.time()
    with lock_state_folder(path, retention) as folder:
        for age in ages:
            folder.write(holding(age), taken=now - age)


def test_keeping_one_writes_no_data_and_the_bounds_hold(tmp_path):
    write(tmp_path, Retention(count=4), range(20, 0, -1))
    kept = list_kept(tmp_path)
    assert len(kept) == 5
    assert kept[-1].path.samefile(tmp_path / "checkpoint.arrow")
    write(tmp_path, Retention(bytes=int(2.5 * kept[0].bytes)), [0])
    assert len(list_kept(tmp_path)) == 3
    write(tmp_path, Retention(count=0), [0])
    write(tmp_path, None, [0])
    assert (list_kept(tmp_path), numbers_in(tmp_path)) == ([], [0])


def test_one_goes_thirty_days_after_it_was_replaced(tmp_path):
    write(tmp_path, Retention(), [50 * DAY, 40 * DAY, 0])
    assert kept_numbers(tmp_path) == [40 * DAY, 0]


def test_the_checkpoint_of_a_writer_that_kept_none_is_kept_before_it_is_replaced(tmp_path):
    write(tmp_path, None, [20, 10])
    write(tmp_path, Retention(), [5])
    write(tmp_path, None, [0])
    assert kept_numbers(tmp_path) == [10, 5, 0]


def test_gaps_grow_with_age_and_both_ends_of_a_silence_stay():
    times, silence = [], (DAY, DAY + 6 * 3600)
    for now in (t for t in range(0, 2 * DAY, 60) if not silence[0] < t < silence[1]):
        times.append(now)
        if len(times) > 101:
            del times[older.choose_least_needed(times, now)]
    assert set(silence) < set(times)
    for earlier, later in itertools.pairwise(times):
        assert (earlier, later) == silence or later - earlier <= 0.15 * (now - later + 600)


def test_they_leave_room_for_the_live_state(tmp_path, monkeypatch):
    write(tmp_path, Retention(), range(9, 0, -1))
    size = list_kept(tmp_path)[0].bytes

    def usage(_):
        return SimpleNamespace(free=2**29 + int(size * (4.5 - len(list_kept(tmp_path)))))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    write(tmp_path, Retention(), [0])
    assert len(list_kept(tmp_path)) == 4


def test_they_give_way_to_a_quota(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    write(tmp_path, Retention(), range(9, 0, -1))
    monkeypatch.setattr(folder_module, "write_checkpoint", fail)
    with pytest.raises(OSError, match="quota"):
        write(tmp_path, Retention(), [0])
    assert (len(list_kept(tmp_path)), numbers_in(tmp_path)) == (5, [1])


def test_a_failure_to_keep_them_costs_no_checkpoint(tmp_path, caplog):
    (tmp_path / "older").write_text("in the way")
    write(tmp_path, Retention(), [2, 1, 0])
    assert numbers_in(tmp_path) == [0]
    assert ["Cannot keep older" in each for each in caplog.messages] == [True]


@pytest.mark.parametrize(
    "text", ["2024-03-08T14:00Z", " 2024-03-08 14:00:00 UTC", "2024-03-08t15:00+01:00"]
)
def test_times_as_people_write_them(text):
    assert parse_time("--to", text) == 1709906400
    assert parse_time("--to", "1h30m ago") == pytest.approx(time.time() - 5400, abs=60)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("2024-03-08 14:00", "no time zone"),
        ("14:00", "takes a time such as"),
        ("90", "takes a time such as"),
        ("", "takes a time such as"),
        ("9999-01-01T00:00Z", "in the future"),
    ],
)
def test_a_time_that_is_ambiguous_is_refused(text, reason):
    with pytest.raises(UsageError, match=reason):
        parse_time("--to", text)


def test_a_backup_has_the_journals_and_whole_lines_and_is_never_partial(tmp_path):
    serve(state := tmp_path / "state")
    (state / "rejects.jsonl").write_text('{"row": 1}\n{"ro')
    with read_state(state) as reader:
        back_up(reader, copy := tmp_path / "backups" / "one")
        for place, reason in ((copy, "exists already"), (state / "in", "inside the state")):
            with pytest.raises(UsageError, match=reason):
                back_up(reader, place)
    assert numbers_in(copy) == [0, 1, 2, 3]
    assert (copy / "rejects.jsonl").read_text() == '{"row": 1}\n'
    (journal,) = list_journals(state).values()
    journal.write_bytes(journal.read_bytes()[:-9])
    with read_state(state) as reader, pytest.raises(DataError, match="damaged"):
        back_up(reader, copy.with_name("two"))
    assert list(copy.parent.iterdir()) == [copy]
