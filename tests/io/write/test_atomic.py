"""macOS is played by a module `fcntl` that has its command, F_FULLFSYNC."""

import errno
import fcntl
import os
from contextlib import closing

import pyarrow as pa
import pytest

from streambayes.io.checkpoint.folder import lock_state_folder
from streambayes.io.checkpoint.format import Checkpoint
from streambayes.io.write.appending import FileAppender
from streambayes.io.write.atomic import open_atomic, replace_atomically, sync_file

F_FULLFSYNC = 51


@pytest.fixture
def macos(monkeypatch):
    """The ways in which files were synced. A number in the list is the next call's error."""
    calls = []

    def control(descriptor, command):
        assert command == F_FULLFSYNC
        if calls and isinstance(calls[-1], int):
            raise OSError(calls.pop(), "")
        calls.append("full")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    return calls


def test_everything_that_is_synced_reaches_the_disk_on_macos(macos, tmp_path):
    with lock_state_folder(tmp_path) as folder, closing(folder.new_journal()) as journal:
        journal.commit(journal.end, is_continued=True)
        folder.write(Checkpoint([], {}), journal)
    with open_atomic(str(tmp_path / "out.csv")):
        pass
    (appender := FileAppender(str(tmp_path / "log.jsonl"))).write(pa.table({"x": [1]}))
    appender.sync()
    assert set(macos) == {"full"}


def test_only_a_file_system_without_the_command_is_synced_plainly(macos):
    macos.append(errno.ENOTSUP)
    sync_file(0)
    assert macos == ["plain"]
    macos.append(errno.EIO)
    with pytest.raises(OSError, match=str(errno.EIO)):
        sync_file(0)


def test_a_draft_replaces_its_target_only_if_the_block_succeeds(tmp_path):
    target, draft = tmp_path / "state", tmp_path / "draft"
    with replace_atomically(target, draft, 0o600) as file:
        file.write(b"first")
    assert target.stat().st_mode & 0o777 == 0o600
    with pytest.raises(KeyError), replace_atomically(target, draft):
        raise KeyError
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"first")
    draft.write_bytes(b"left by a crash")
    with replace_atomically(target, draft) as file:
        file.write(b"next")
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"next")
