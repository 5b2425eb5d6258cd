import json
import threading
import time
from contextlib import closing

import pytest

from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.follow import files, tracker
from streambayes.io.follow.sources import SourceContext, open_sources
from streambayes.io.read.formats import lines
from streambayes.io.read.options import ReadOptions, ReadRequest


class Store:
    """A consumer that keeps rows and cursors together, as a checkpoint does."""

    def __init__(self, by="k"):
        self.cursors, self.keys = {}, [by] if by else []
        self.selection = ColumnSelector(keys=self.keys, numbers=["x"])
        self.clear()

    def clear(self):
        self.values, self.names, self.rows, self.broken, self.faults = [], [], [], [], []
        self.duplicates, self.chunks, self.gaps = 0, [], []

    def sources(self, *paths, options=None, whole_rows=False, kafka=None, **how):
        """The chunks of each source, from the stored cursors on."""
        options = ReadOptions(**options or {})
        context = SourceContext(
            ReadRequest(self.selection.columns, options, whole_rows, self.keys, ()),
            json.loads(json.dumps(self.cursors)),
            settings={"kafka": kafka or {}},
            store_cursors=self.keep,
            **how,
        )
        return [source.chunks for source in open_sources([*map(str, paths)], context)]

    def take(self, chunk):
        if chunk.batch.num_columns:
            selected = self.selection.apply(chunk.batch)
            self.names += selected.keys[0].to_pylist() if self.keys else []
            self.rows += chunk.row_numbers(range(len(chunk.batch))).tolist()
            self.faults += [fault.problem for fault in selected.invalid]
            self.values += [None if x != x else x for x in selected.numbers[0].tolist()]
        self.broken += chunk.broken
        self.duplicates += chunk.duplicates
        self.gaps += chunk.gaps
        self.chunks.append(chunk)
        self.keep(chunk.cursors)

    def keep(self, cursors):
        merged = self.cursors | cursors
        self.cursors = {key: cursor for key, cursor in merged.items() if cursor is not None}

    def run(self, *paths, chunks=None, **how):
        """The values that one run adds, if it is killed after so many chunks."""
        self.clear()
        for source in self.sources(*paths, **how):
            with closing(source):
                for chunk in source:
                    self.take(chunk)
                    if len(self.chunks) == chunks:
                        return self.values
        return self.values


class Follower:
    """Follows files in step with the test, by standing in for the event that paces the scans."""

    def __init__(self, store, *paths, **how):
        self._store = store
        (self._source,) = store.sources(*paths, follow=True, stop=self, **how)
        self._turns = threading.Semaphore(0), threading.Semaphore(0)
        self._stopped, self._failure = False, None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def _follow(self):
        self._turns[0].acquire()
        try:
            for chunk in self._source:
                self._store.take(chunk)
        except Exception as failure:
            self._failure = failure
        self._turns[1].release()

    def is_set(self):
        return self._stopped

    def wait(self, _):
        self._turns[1].release()
        self._turns[0].acquire()

    def scan(self):
        """The values that one scan adds."""
        self._store.clear()
        self._turns[0].release()
        assert self._turns[1].acquire(timeout=30)
        if self._failure:
            raise self._failure
        return self._store.values

    def close(self):
        self._stopped = True
        self._turns[0].release()
        self._thread.join()


class Background:
    """A source on a thread, as in a server."""

    def __init__(self, store, *paths, **how):
        self.stop, self.failure, self._taking = threading.Event(), None, threading.Lock()
        (source,) = store.sources(*paths, stop=self.stop, **how)

        def consume():
            try:
                for chunk in source:
                    with self._taking:
                        store.take(chunk)
            except Exception as failure:
                self.failure = failure

        self.thread = threading.Thread(target=consume, daemon=True)
        self.thread.start()

    def until(self, condition):
        """It is never asked in the middle of a chunk."""
        due = time.monotonic() + 60
        while True:
            is_alive = self.thread.is_alive()
            with self._taking:
                if condition():
                    return
            assert is_alive, self.failure
            assert time.monotonic() < due
            time.sleep(0.005)

    def close(self):
        self.stop.set()
        self.thread.join(30)
        assert not self.thread.is_alive()


@pytest.fixture
def store():
    return Store()


@pytest.fixture(scope="session")
def kinds():
    """The classes, for property tests, which need a new one of each for every example."""
    return Store, Follower


def _starter(kind, store):
    started = []

    def start(*paths, **how):
        started.append(kind(store, *paths, **how))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def follow(store):
    yield from _starter(Follower, store)


@pytest.fixture
def background(store):
    yield from _starter(Background, store)


@pytest.fixture(autouse=True)
def later(monkeypatch):
    """Makes all waiting be over. Until it is called, none ever is."""

    def wait_for(seconds):
        for module, name in (
            (lines, "MAX_WAIT_SECONDS"),
            (tracker, "GRACE_SECONDS"),
            (files, "WRITING_SECONDS"),
        ):
            monkeypatch.setattr(module, name, seconds)

    wait_for(3600)
    return lambda: wait_for(0)
