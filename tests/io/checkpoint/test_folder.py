import os
import shutil
import zlib
from contextlib import closing

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.errors import DataError, StreambayesError
from streambayes.io.checkpoint import folder as folder_module
from streambayes.io.checkpoint import format as checkpoint_module
from streambayes.io.checkpoint.folder import CHECKPOINT_FILES, lock_state_folder, read_state
from streambayes.io.checkpoint.format import (
    Checkpoint,
    CorruptionError,
    StoredState,
    read_checkpoint,
)
from streambayes.io.checkpoint.journal import JournalEntry, JournalReader
from streambayes.io.checkpoint.positions import SequenceId


def holding(*numbers):
    table = pa.table({"x": pa.array(numbers, pa.int64())})
    # Users' text cannot be taken for the checksum.
    return Checkpoint([StoredState({"by": "\x0e\0\0\0crc32=12345678"}, {"states": table})], {})


def entry(number):
    return JournalEntry(
        [pa.record_batch({"x": [number]})], 0.0, sequences=[(SequenceId("p", number), 1)]
    )


def numbers_in(path):
    with read_state(path) as reader:
        if reader is None:
            return []
        stored = reader.checkpoint.parts[0].tables["states"]["x"].to_pylist()
        return stored + [entry.batches[0]["x"][0].as_py() for entry in reader.entries()]


def serve(path, acknowledge=lambda number: None):
    """What a server does to its folder, ending in a crash: 0 and 1 stored, 2 and 3 journaled."""
    with lock_state_folder(path) as folder:
        folder.write(holding())
        first = folder.new_journal()
        folder.write(holding(), first)
        for number in (0, 1):
            first.append(entry(number))
            first.commit(first.end)
            acknowledge(number)
        second = folder.new_journal()
        first.commit(first.end, is_continued=True)
        for number in (2, 3):
            second.append(entry(number))
            second.commit(second.end)
            acknowledge(number)
            if number == 2:
                folder.write(holding(0, 1), second)
        first.close()
        second.close()


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    serve(path := tmp_path_factory.mktemp("crashed"))
    return path


def test_a_crash_at_any_step_loses_nothing_even_if_one_copy_is_then_damaged(tmp_path, monkeypatch):
    acknowledged, moments = [], []

    def watched(call):
        def step(*arguments, **named):
            moments.append((tmp_path / str(len(moments)), list(acknowledged)))
            shutil.copytree(tmp_path / "live", moments[-1][0])
            return call(*arguments, **named)

        return step

    (tmp_path / "live").mkdir()
    with monkeypatch.context() as patch:
        for name in ("fsync", "pwrite", "replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        serve(tmp_path / "live", acknowledged.append)
    assert len(moments) > 40
    for path, safe in moments:
        found = numbers_in(path)
        assert found == list(range(len(found)))
        assert len(found) >= len(safe)
        for name in CHECKPOINT_FILES if safe else ():
            sound = (path / name).read_bytes()
            (path / name).write_bytes(sound[:100])
            assert numbers_in(path) == found
            (path / name).write_bytes(sound)


def test_a_reader_sees_no_damage_when_a_server_goes_on_to_its_next_journal(tmp_path, monkeypatch):
    def read_and_let_the_server_go_on(*arguments):
        reader = JournalReader(*arguments)
        first.commit(first.end, is_continued=True)
        second.append(entry(1))
        second.commit(second.end)
        return reader

    monkeypatch.setattr(folder_module, "JournalReader", read_and_let_the_server_go_on)
    with lock_state_folder(tmp_path) as folder, closing(folder.new_journal()) as first:
        folder.write(holding(), first)
        first.append(entry(0))
        with closing(folder.new_journal()) as second:
            assert numbers_in(tmp_path) == [0]


def test_every_changed_bit_and_every_cut_of_a_checkpoint_is_noticed(crashed):
    sound = (crashed / CHECKPOINT_FILES[0]).read_bytes()
    for place in range(len(sound)):
        flipped = bytearray(sound)
        flipped[place] ^= 1 << place % 8
        for damaged in (flipped, sound[:place], sound[place + 1 :]):
            with pytest.raises(CorruptionError):
                read_checkpoint(pa.py_buffer(damaged))


def test_the_checksum_is_that_of_the_file_without_its_digits(crashed):
    digits = (
        pa.ipc.open_file(crashed / CHECKPOINT_FILES[0])
        .metadata[b"checksum"]
        .removeprefix(b"crc32=")
    )
    before, _, after = (crashed / CHECKPOINT_FILES[0]).read_bytes().rpartition(digits)
    assert zlib.crc32(before + after) == int(digits, 16)


@settings(max_examples=300)
@given(data=st.data())
def test_damage_gives_all_the_events_or_an_error(crashed, tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(crashed, path)
    names = data.draw(
        st.sets(st.sampled_from([*CHECKPOINT_FILES, "journal-3"]), min_size=1, max_size=2)
    )
    for name in names:
        sound = (path / name).read_bytes()
        start = data.draw(st.integers(0, len(sound)))
        stop = data.draw(st.integers(start, len(sound)) | st.just(start + 8) | st.just(len(sound)))
        (path / name).write_bytes(sound[:start] + data.draw(st.binary(max_size=8)) + sound[stop:])
        if data.draw(st.integers(0, 9)) == 0:
            (path / name).unlink()
    try:
        found = numbers_in(path)
    except DataError as error:
        found = str(error)
    assert found == [0, 1, 2, 3] or (
        "lost" in found and names not in ({CHECKPOINT_FILES[0]}, {CHECKPOINT_FILES[1]})
    )


def test_a_write_that_a_crash_cut_short_is_not_damage(crashed, tmp_path):
    shutil.copytree(crashed, tmp_path / "state")
    with (tmp_path / "state/journal-3").open("ab") as file:
        file.write(b"\x01" * 30)
    (tmp_path / "state/journal-4").touch()
    assert numbers_in(tmp_path / "state") == [0, 1, 2, 3]


def test_an_older_checkpoint_put_back_is_not_taken_for_the_whole(crashed, tmp_path):
    with lock_state_folder(tmp_path) as folder:
        folder.write(holding())
    shutil.copy(crashed / "journal-3", tmp_path)
    with pytest.raises(DataError, match="journal-3 follows a checkpoint that is damaged or"):
        numbers_in(tmp_path)


def test_a_later_format_is_refused_and_not_taken_for_damage(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, lock_state_folder(tmp_path) as folder:
        patch.setattr(checkpoint_module, "FORMAT", 99)
        folder.write(holding(1))
    with pytest.raises(DataError, match=r"has format 99.*Upgrade"):
        numbers_in(tmp_path)


def test_a_folder_has_one_writer_and_is_private(tmp_path):
    with lock_state_folder(tmp_path / "state") as folder:
        folder.write(holding(1))
        with pytest.raises(StreambayesError, match="in use"), lock_state_folder(tmp_path / "state"):
            pass
        assert numbers_in(tmp_path / "state") == [1]
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.rglob("*"))


def test_deleting_the_lock_lets_no_second_writer_in(tmp_path):
    with lock_state_folder(tmp_path):
        (tmp_path / "lock").unlink()
        with pytest.raises(StreambayesError, match="in use"), lock_state_folder(tmp_path):
            pass


def test_a_writer_whose_folder_was_replaced_leaves_the_new_one_alone(tmp_path):
    with lock_state_folder(tmp_path / "state") as first:
        shutil.rmtree(tmp_path / "state")
        with lock_state_folder(tmp_path / "state") as second:
            second.write(holding(2))
            for write in (lambda: first.write(holding(1)), first.new_journal):
                with pytest.raises(OSError, match="replaced"):
                    write()
    assert numbers_in(tmp_path / "state") == [2]
