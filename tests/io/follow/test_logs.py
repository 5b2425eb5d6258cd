"""Logs and workbooks as sources that are followed and resumed."""

import gzip
import shutil

import openpyxl
import pytest

from streambayes.errors import UsageError
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.kafka.decoder import MessageDecoder
from streambayes.io.read.options import ReadOptions, ReadRequest

ACCESS = '::1 - - [01/Jan/2027:08:41:09 +0000] "GET /a HTTP/1.1" 200 {} "-" "curl/8"\n'
LOGS = {
    "nginx": (ACCESS, {"format": "nginx"}),
    "logfmt": ('path="/a" bytes={}\n', {"format": "logfmt"}),
    "pattern": ("/a sent {}\n", {"pattern": r"(?P<path>\S+) sent (?P<bytes>\d+)"}),
}
SELECTION = ColumnSelector(keys=["path"], numbers=["bytes"])


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize(("line", "options"), LOGS.values(), ids=LOGS)
def test_a_log_is_followed_and_resumed_through_rotation(store, follow, tmp_path, line, options):
    store.keys, store.selection, log = ["path"], SELECTION, tmp_path / "access.log"
    append(log, line.format(1) + line.format(23)[:-2])
    follower = follow(log, options=options)
    assert follower.scan() == [1]
    append(log, line.format(23)[-2:] + "garbage\n" + line.format(4))
    assert (follower.scan(), store.rows, store.broken[0].row) == ([23, 4], [2, 4], 3)
    follower.close()
    append(log, line.format(5))
    (tmp_path / "access.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    append(log, line.format(6))
    assert (store.run(log, options=options), store.rows) == ([5, 6], [5, 1])
    assert store.run(log, options=options) == []


def test_a_followed_access_log_is_recognised_below_a_banner(store, follow, tmp_path, later):
    store.keys, store.selection, log = ["path"], SELECTION, tmp_path / "out.log"
    append(log, "Starting up\n" * 60)
    follower = follow(log)
    later()
    assert follower.scan() == []
    append(log, ACCESS.format(7))
    assert (follower.scan(), store.rows) == ([7], [61])


@pytest.mark.parametrize(("line", "options"), LOGS.values(), ids=LOGS)
def test_kafka_messages_may_be_lines_of_a_log(line, options):
    decoder = MessageDecoder(ReadRequest(SELECTION.columns, ReadOptions(**options)), [])
    texts = {10: line.format(1).strip(), 11: "garbage", 15: line.format(2) + line.format(3)}
    ((chunk, last),) = decoder.chunks("topic", [(n, text.encode()) for n, text in texts.items()])
    assert chunk.batch["bytes"].to_pylist() == ["1", "2", "3"]
    assert (chunk.rows.tolist(), chunk.broken[0].row, last) == ([10, 15, 15], 11, 15)


def test_a_workbook_counts_once_and_another_sheet_is_not_taken_for_it(store, tmp_path):
    book, path = openpyxl.Workbook(write_only=True), tmp_path / "book.xlsx"
    for name, value in ("Jan", 1), ("Feb", 2):
        sheet = book.create_sheet(name)
        sheet.append(["k", "x"])
        sheet.append(["a", value])
    book.save(path)
    assert store.run(path, options={"sheet": "Jan"}) == [1]
    assert (store.run(path, options={"sheet": "Jan"}), store.duplicates) == ([], 1)
    with pytest.raises(UsageError, match="with `sheet` 'Jan'"):
        store.run(path, options={"sheet": "Feb"})
    assert store.run(shutil.copy(path, tmp_path / "copy.xlsx"), options={"sheet": "Feb"}) == [2]
