"""Remote files under a state, and followed."""

import io
import zipfile

import pytest

from streambayes.errors import DataError
from streambayes.io.read import chunks
from tests.io.storage.samples import MANY, as_csv, as_parquet


def test_only_new_objects_and_lines_count(s3, proxy, store):
    s3.put("a.csv", as_csv([1, 2]))
    s3.put("b.parquet", as_parquet(MANY))
    assert store.run(s3.url) == [1, 2, *MANY]
    proxy.received = 0
    assert (store.run(s3.url), store.duplicates) == ([], len(MANY) + 2)
    assert proxy.received < 20_000
    s3.put("a.csv", as_csv([1, 2, 3]))
    s3.put("c.csv", as_csv([1, 2]))
    assert (store.run(f"{s3.url}/*.csv", s3.url), store.rows) == ([3, 1, 2], [4, 2, 3])
    assert store.run(s3.url) == []


@pytest.mark.parametrize("encode", [as_csv, as_parquet])
def test_a_killed_run_goes_on(s3, store, monkeypatch, encode):
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 10)
    url = s3.put("a", encode(range(35)))
    runs = [store.run(url, chunks=1) for _ in range(6)]
    assert all(runs[:4])
    assert [x for run in runs for x in run] == list(range(35))


def test_a_moved_object_is_recognised_and_a_copy_is_not(s3, store):
    s3.put("new/a.csv", data := as_csv(range(500)))
    store.run(s3.url)
    s3.put("old/b.csv", data)
    s3.delete("new/a.csv")
    assert (store.run(s3.url), store.duplicates) == ([], 500)
    assert store.run(s3.put("c.csv", data)) == list(range(500))
    assert store.run(s3.url) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (as_csv([1, 2]), as_csv([1, 3, 4])),
        (as_csv([1, 2]), as_csv([1])),
        (as_csv([1, 2])[:-1], as_csv([1, 25])),
        (as_parquet([1, 2]), as_parquet([1, 2, 3])),
    ],
    ids=["edited", "cut", "continued", "exported"],
)
def test_a_replaced_object_is_an_error(s3, store, before, after):
    store.run(s3.put("a", before))
    with pytest.raises(DataError, match="/a: it has been replaced since 2 of its rows"):
        store.run(s3.put("a", after))
    assert store.values == []


def test_a_zip_counts_once_and_another_sheet_is_not_passed_over(s3, store):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", as_csv([1, 2]))
    assert [store.run(s3.put("a.zip", data.getvalue())) for _ in range(2)] == [[1, 2], []]
    with pytest.raises(DataError, match="with another `sheet`"):
        store.run(s3.url, options={"sheet": "May"})


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_file_on_the_web_counts_once_however_it_is_signed(web, store, has_ranges):
    web.has_ranges, web.files = has_ranges, {"/a": as_csv([1]), "/a?day=2": as_csv([5])}
    assert store.run(f"{web.url}/a?sig=hush1") == [1]
    web.files["/a"] = as_csv([1, 2])
    assert store.run(f"{web.url}/a?sig=hush2", f"{web.url}/a?day=2") == [2, 5]
    assert store.run(f"{web.url}/a?ticket=hush3") == []
    assert "hush" not in str(store.cursors)


def test_a_followed_folder_outlasts_a_bad_object_and_an_outage(s3, proxy, store, follow):
    follower = follow(s3.url)
    assert follower.scan() == []
    s3.put("b.csv", as_csv([1]))
    s3.put("a.parquet", as_parquet([2])[:-9])
    assert (follower.scan(), len(store.broken)) == ([1], 1)
    assert (follower.scan(), store.broken) == ([], [])
    assert "a.parquet" in store.chunks[-1].unreadable[0]
    s3.put("a.parquet", as_parquet([2]))
    proxy.cuts = [0] * 100
    assert follower.scan() == []
    assert "cannot be reached" in store.chunks[-1].unreadable[0]
    proxy.cuts = []
    assert (follower.scan(), store.chunks[-1].unreadable) == ([2], [])
