"""macOS is played by a module `fcntl` that has its command, F_FULLFSYNC."""

import errno
import fcntl
import os
from contextlib import closing

import pyarrow as pa
import pytest

from streambayes.io.appending import Appender
from streambayes.io.atomic import open_atomic, sync
from streambayes.io.state.checkpoint import Checkpoint
from streambayes.io.state.folder import locked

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
    with locked(tmp_path) as folder, closing(folder.new_journal()) as journal:
        journal.commit(journal.end, is_continued=True)
        folder.write(Checkpoint([], {}), journal)
    with open_atomic(str(tmp_path / "out.csv")):
        pass
    (appender := Appender(str(tmp_path / "log.jsonl"))).write(pa.table({"x": [1]}))
    appender.sync()
    assert set(macos) == {"full"}


def test_only_a_file_system_without_the_command_is_synced_plainly(macos):
    macos.append(errno.ENOTSUP)
    sync(0)
    assert macos == ["plain"]
    macos.append(errno.EIO)
    with pytest.raises(OSError, match=str(errno.EIO)):
        sync(0)
