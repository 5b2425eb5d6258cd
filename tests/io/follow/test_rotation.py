"""Logs that are rotated while nothing reads them, by each common scheme."""

import gzip
import logging.handlers
import os
import shutil
import time

import pytest

from streambayes.errors import DataError
from tests.io.follow.logrotate import logrotate


class Writer:
    """Appends rows with rising values to a log."""

    def __init__(self, path):
        self.path, self.count = path, 0
        path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, rows=3, path=None):
        with (path or self.path).open("a") as file:
            for _ in range(rows):
                self.count += 1
                file.write(f'{{"k": "a", "x": {self.count}}}\n')

    def since(self, count):
        return list(range(count + 1, self.count + 1))


def compress(path, target=None):
    """As most loggers do it, so that the file gets a new inode and a new time."""
    target = target or path.with_name(path.name + ".gz")
    target.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def renamed(pattern):
    """To a name with the number of the rotation, compressed if that ends in .gz."""

    def rotate(log, number):
        target = log.parent / pattern.format(n=number)
        target.parent.mkdir(parents=True, exist_ok=True)
        compress(log, target) if target.suffix == ".gz" else log.rename(target)

    return rotate


def kubelet(log, number):
    """It compresses a generation at the next rotation."""
    for older in log.parent.glob("app.log.*[0-9]"):
        compress(older)
    log.rename(log.with_name(f"app.log.20260131-12000{number}"))


def docker(log, number):
    for older in range(number - 1, 0, -1):
        log.with_name(f"app.log.{older}.gz").rename(log.with_name(f"app.log.{older + 1}.gz"))
    compress(log, log.with_name("app.log.1.gz"))


def python_handler(log, _):
    handler = logging.handlers.RotatingFileHandler(log, backupCount=9)
    handler.doRollover()
    handler.close()


def with_logrotate(*directives):
    def rotate(log, number):
        # Dated names must differ, though these rotations fall in one second.
        dated = [f"dateformat -%Y%m%d0{number}"] if "dateext" in directives else []
        logrotate(log, [*directives, *dated], log.parents[1])

    return rotate


def packer(program, extension):
    return "compress", f"compresscmd /usr/bin/{program}", f"compressext {extension}"


LOGROTATE = [
    ("create",),
    ("nocreate",),
    ("copytruncate",),
    ("create", "compress"),
    ("copytruncate", "compress"),
    ("create", "compress", "delaycompress"),
    ("create", "dateext"),
    ("create", "dateext", "extension .log", "compress"),
    ("create", "extension .log"),
    ("copytruncate", "extension .log"),
    ("create", "addextension .log"),
    ("create", "olddir old", "createolddir"),
    ("copytruncate", "olddir old", "createolddir", "compress", "delaycompress"),
    ("create", *packer("xz", ".xz")),
    ("create", *packer("zstd", ".zst")),
    ("create", *packer("bzip2", ".bz2")),
]
SCHEMES = {" ".join(each[:4]): with_logrotate(*each) for each in LOGROTATE} | {
    "log4j": renamed("app-{n}.log.gz"),
    "log4j by month": renamed("2026-01/app-01-31-2026-{n}.log.gz"),
    "logback": renamed("app.2026-01-31.{n}.log"),
    "logback archive": renamed("archived/app.2026-01-31.{n}.gz"),
    "lumberjack": renamed("app-2026-01-31T12-00-0{n}.000.log.gz"),
    "python by size": python_handler,
    "python by time": renamed("app.log.2026-01-31_12-00-0{n}"),
    "docker": docker,
    "kubelet": kubelet,
}


@pytest.fixture
def writer(tmp_path):
    return Writer(tmp_path / "logs" / "app.log")


def rotate_and_write(writer, rotate, numbers):
    for number in numbers:
        writer.write()
        rotate(writer.path, number)
    writer.write()


def add_neighbours(folder):
    (folder / "other").mkdir()
    names = ["app-errors.log", "app-errors.log.1", "app2.log", "app.log.bak", "app.csv"]
    for name in (*names, "other/app.log", "other/app.log.1"):
        (folder / name).write_text('{"k": "neighbour", "x": -1}\n')


@pytest.mark.parametrize("start", ["read", "unread", "empty", "absent"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_all_rows_from_the_naming_on_count_once_and_no_others(store, follow, writer, scheme, start):
    log, rotate = writer.path, SCHEMES[scheme]
    for number in (1, 2):
        writer.write()
        rotate(log, number)
    before = writer.count
    log.unlink(missing_ok=True)
    if start != "absent":
        writer.write(0 if start == "empty" else 3)
    follower = follow(log)
    seen = list(follower.scan()) if start == "read" else []
    follower.close()
    rotate_and_write(writer, rotate, (3, 4, 5))
    add_neighbours(log.parent)
    follower = follow(log)
    seen += follower.scan()
    assert (seen, store.gaps, store.broken) == (writer.since(before), [], [])
    # Once more while it is followed, and then between two runs.
    rotate_and_write(writer, rotate, (6,))
    seen += follower.scan()
    follower.close()
    rotate_and_write(writer, rotate, (7, 8))
    assert (seen + store.run(log), store.gaps) == (writer.since(before), [])
    assert (store.run(log), store.gaps) == ([], [])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_quiet_log_that_is_rotated_before_its_first_row_is_read(store, follow, writer, scheme):
    log, rotate = writer.path, SCHEMES[scheme]
    rotate_and_write(writer, rotate, (1,))
    for path in log.parent.rglob("*"):
        os.utime(path, (time.time() - (3600 if path == log else 7200),) * 2)
    follow(log).close()
    rotate(log, 2)
    writer.write()
    assert (list(follow(log).scan()), store.gaps, store.broken) == (writer.since(3), [], [])


@pytest.mark.parametrize("named", ["*.log", "app.log*", "."])
@pytest.mark.parametrize("scheme", ["create compress delaycompress", "log4j", "kubelet"])
def test_a_log_that_begins_after_its_glob_or_folder_was_named(store, follow, writer, scheme, named):
    follow(writer.path.parent / named).close()
    rotate_and_write(writer, SCHEMES[scheme], (1, 2, 3))
    assert (sorted(follow(writer.path.parent / named).scan()), store.gaps) == (writer.since(0), [])


@pytest.mark.parametrize("scheme", ["create compress", "copytruncate extension .log", "logback"])
def test_a_kill_after_any_chunk_of_the_generations(store, writer, scheme):
    writer.write()
    store.sources(writer.path)
    rotate_and_write(writer, SCHEMES[scheme], (1, 2, 3))
    seen, gaps = [], []
    for _ in range(6):
        seen += store.run(writer.path, chunks=1)
        gaps += store.gaps
    assert (seen, gaps) == (writer.since(0), [])


def test_generations_with_equal_rows_all_count(store, writer):
    for number in range(1, 6):
        writer.path.write_text('{"k": "a", "x": 1}\n')
        if number == 2:
            assert store.run(writer.path) == [1]
        if number < 5:
            python_handler(writer.path, number)
    assert store.run(writer.path) == [1, 1, 1]


@pytest.mark.parametrize("how", ["create", "copytruncate"])
def test_rotation_into_the_folder_next_door(store, writer, how):
    writer.write()
    store.run(writer.path)
    rotate_and_write(writer, with_logrotate(how, "olddir ../old", "createolddir", "compress"), "12")
    assert (store.run(writer.path), store.gaps) == (writer.since(3), [])


def test_a_link_to_a_log_that_is_rotated_elsewhere(store, writer, tmp_path):
    link = tmp_path / "containers" / "deep" / "pod_app.log"
    link.parent.mkdir(parents=True)
    link.symlink_to(writer.path)
    rotate_and_write(writer, kubelet, (1,))
    assert store.run(link) == writer.since(3)
    rotate_and_write(writer, kubelet, (2, 3, 4))
    assert (store.run(link), store.gaps) == (writer.since(6), [])


def test_a_link_that_moves_on_to_each_days_file(store, writer):
    seen = []
    for day in range(1, 6):
        writer.path.unlink(missing_ok=True)
        writer.path.symlink_to(f"access-2026010{day}.log")
        writer.write()
        seen += store.run(writer.path) if day in (2, 5) else []
    assert (seen, store.gaps) == (writer.since(3), [])


@pytest.mark.parametrize("neighbour", ["app-2.log", "app.2.log", "app-20260131.log", "a/app.log.1"])
def test_a_neighbour_that_is_named_like_a_generation_of_another_scheme(store, writer, neighbour):
    writer.write()
    store.run(writer.path)
    (writer.path.parent / "a").mkdir()
    (writer.path.parent / neighbour).write_text('{"k": "neighbour", "x": -1}\n')
    assert store.run(writer.path) == []
    rotate_and_write(writer, python_handler, (1, 2))
    assert (store.run(writer.path), store.gaps) == (writer.since(3), [])


def test_a_file_that_may_be_a_generation_or_a_workers_log_is_named(store, follow, writer):
    follow(writer.path).close()
    rotate_and_write(writer, renamed("app-{n}.log"), (1,))
    assert store.run(writer.path) == [4, 5, 6]
    assert ["app-1.log may be a rotated part" in gap for gap in store.gaps] == [True]
    assert store.run(writer.path, writer.path.with_name("app-1.log")) == [1, 2, 3]


def test_a_generation_that_is_being_compressed_counts_once(store, writer):
    writer.write()
    store.run(writer.path)
    rotate_and_write(writer, python_handler, (1, 2))
    plain, packed = (writer.path.with_name(name) for name in ("app.log.1", "app.log.1.gz"))
    data = gzip.compress(plain.read_bytes())
    packed.write_bytes(data[:20])
    assert store.run(writer.path) == writer.since(3)
    packed.write_bytes(data)
    assert store.run(writer.path) == []
    plain.unlink()
    assert (store.run(writer.path), store.gaps) == ([], [])


def test_a_snapshot_of_a_log_that_goes_on_is_no_generation(store, writer):
    writer.write()
    store.run(writer.path)
    shutil.copy(writer.path, writer.path.with_name("app.log.1"))
    writer.write()
    assert store.run(writer.path) == [4, 5, 6]


@pytest.mark.parametrize("is_read", [True, False])
def test_a_log_that_was_rotated_out_of_existence_is_reported(store, writer, caplog, is_read):
    rotate = with_logrotate("create", "rotate 2", "compress")
    rotate_and_write(writer, rotate, (1,))
    store.run(writer.path) if is_read else store.sources(writer.path)
    rotate_and_write(writer, rotate, (2, 3, 4))
    assert store.run(writer.path) == writer.since(9)
    assert ["is gone, so any rows" in gap for gap in store.gaps] == [True]
    assert store.gaps[0] in caplog.text
    assert (store.run(writer.path), store.gaps) == ([], [])


def test_a_missing_generation_is_reported_and_read_when_it_is_put_back(store, writer, tmp_path):
    writer.write()
    store.run(writer.path)
    rotate_and_write(writer, python_handler, (1, 2, 3))
    writer.path.with_name("app.log.2").rename(tmp_path / "away")
    assert store.run(writer.path) == [4, 5, 6, *writer.since(9)]
    assert ["number 2 is missing" in gap for gap in store.gaps] == [True]
    (tmp_path / "away").rename(writer.path.with_name("app.log.2"))
    assert store.run(writer.path) == [7, 8, 9]


def test_a_damaged_generation_is_reported_until_it_is_mended(store, follow, writer, later):
    later()
    writer.write()
    store.run(writer.path)
    rotate_and_write(writer, docker, (1, 2))
    damaged = writer.path.with_name("app.log.1.gz")
    damaged.write_bytes((data := damaged.read_bytes())[:-12])
    with pytest.raises(DataError, match=r"app\.log\.1\.gz: it is cut short"):
        store.run(writer.path)
    follower = follow(writer.path)
    assert follower.scan() == [4, 5, 6, 10, 11, 12]
    assert ["app.log.1.gz: it is cut" in each for each in store.chunks[-1].unreadable] == [True]
    damaged.write_bytes(data)
    assert (follower.scan(), store.chunks[-1].unreadable) == ([7, 8, 9], [])


def test_rows_that_were_seen_but_deleted_unread_are_reported(store, follow, writer):
    writer.path.write_text("k,x\na,1\na,2")
    follower = follow(writer.path.parent)
    assert follower.scan() == [1]
    follower.close()
    writer.path.unlink()
    follow(writer.path.parent).scan()
    assert ["after 1 rows had been read" in gap for gap in store.gaps] == [True]


def test_a_state_without_the_time_of_naming_takes_it_from_its_files(store, writer):
    rotate_and_write(writer, kubelet, (1,))
    os.utime(writer.path.with_name("app.log.20260131-120001"), (time.time() - 60,) * 2)
    store.run(writer.path)
    store.cursors = {
        key: cursor for key, cursor in store.cursors.items() if key.startswith("file:")
    }
    rotate_and_write(writer, renamed("app.{n}.log"), (1, 2))
    for path in writer.path.parent.glob("app.?.log"):
        os.utime(path, (time.time() + int(path.name[4]),) * 2)
    assert store.run(writer.path) == writer.since(6)


def test_a_file_that_was_both_renamed_and_edited_is_named(store, writer, caplog):
    writer.write(1000)
    store.run(writer.path)
    edited = writer.path.with_name("corrected.log")
    edited.write_text(writer.path.read_text().replace("900", "-1"))
    writer.path.unlink()
    assert len(store.run(edited)) == 1000
    assert "corrected.log begins like" in caplog.text


@pytest.mark.parametrize("scheme", ["copytruncate", "copytruncate compress"])
def test_a_writer_that_does_not_append_leaves_zeros_that_are_passed_over(
    store, follow, writer, scheme
):
    seen, follower = [], follow(writer.path)
    with writer.path.open("wb", buffering=0) as file:
        for number in range(6):
            file.write(b"".join(b'{"k":"a","x":%d}\n' % (500 * number + x) for x in range(500)))
            if number in (0, 1, 2, 5):
                seen += follower.scan()
                assert (store.broken, store.gaps) == ([], [])
            SCHEMES[scheme](writer.path, number)
    assert seen == list(range(3000))


@pytest.mark.parametrize("scheme", ["copytruncate", "python by size"])
def test_later_generations_of_csv_take_the_header_of_the_first(store, writer, scheme):
    def append(text):
        with writer.path.open("a") as file:
            file.write(text)

    append("Title\nx;k\n1,5;a\n")
    assert store.run(writer.path) == [1.5]
    for number, text in enumerate(["2,5;b\n", "3,5;c\n"]):
        SCHEMES[scheme](writer.path, number)
        append(text)
    assert (store.run(writer.path), store.names, store.rows) == ([2.5, 3.5], ["b", "c"], [1, 1])
    append("4,5;d\n")
    assert (store.run(writer.path), store.rows, store.broken) == ([4.5], [2], [])
    SCHEMES[scheme](writer.path, 3)
    append("Year;2026\nk;x\ne;5,5\n")
    assert (store.run(writer.path), store.names) == ([5.5], ["e"])


def test_a_log_that_is_moved_far_is_read_until_its_writer_moves_on(follow, writer, tmp_path, later):
    later()
    writer.write()
    follower = follow(writer.path)
    follower.scan()
    far = writer.path.rename(tmp_path / "far")
    assert (follower.scan(), follower.scan()) == ([], [])
    writer.write(path=far)
    assert follower.scan() == [4, 5, 6]


@pytest.mark.parametrize("when", ["whole", "half"])
def test_dated_backups_of_a_daily_export_are_no_generations(store, writer, when):
    seen, backups = [], writer.path.parent / "backups"
    backups.mkdir()
    for day in range(1, 5):
        writer.path.unlink(missing_ok=True)
        writer.write(300)
        shutil.copy(writer.path, backups / f"app-2026010{day}.log")
        writer.write(300 if when == "half" else 0)
        seen += store.run(writer.path)
    assert seen == writer.since(0)


def test_a_file_of_a_folder_that_was_deleted_before_its_turn_is_reported(store, writer):
    writer.write()
    store.sources(writer.path.parent, follow=True)
    writer.write(path=writer.path.with_name("other.log"))
    writer.path.unlink()
    assert (store.run(writer.path.parent), len(store.gaps)) == ([4, 5, 6], 1)
