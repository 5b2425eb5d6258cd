import os
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.client.batches import split_batch
from streambayes.server.limits import Limits
from tests.server.contexts import context_of
from tests.server.listeners import by_key, events, listening, reason_for_giving_up, used

SCHEMES = ["tcp", "grpc", "http"]


@pytest.mark.parametrize("scheme", [*SCHEMES, "unix"])
def test_tables_of_any_kind_arrive_and_are_accounted_for(scheme, tmp_path):
    url = f"unix://{tmp_path}/s" if scheme == "unix" else f"{scheme}://:0"
    with context_of() as context, listening(context, url) as listener:
        with sb.Producer(listener.url) as producer:
            values = np.array([1.0, 2.0])
            producer.send({"k": ["a", "a"], "x": values})
            values[:] = 99
            producer.send(pd.DataFrame({"k": ["b", "b", "b"], "x": ["4", "NA", "many"]}))
            producer.send(events(""))
        assert producer.counts == sb.Counts(used=3, missing=1, rejected=1)
        assert producer.reasons[0].startswith("Row 4, counting from 0: x is 'many'")
        assert (producer.position, producer.durable) == (5, False)
        assert by_key(context, "mean") == {"a": 1.5, "b": 4}
        with pytest.raises(sb.UsageError, match="closed"):
            producer.send(events())


def test_a_schema_is_sent_again_whenever_it_changes():
    coded = [{"k": pa.array([key]).dictionary_encode(), "x": [1.0]} for key in "cd"]
    tables = [events(), events(), *coded, events(), {"x": [7], "k": ["e"]}, events(), events()]
    with context_of() as context, listening(context) as listener:
        with sb.Producer(listener.url, name="p") as producer:
            for table in tables:
                producer.send(table)
            producer.send(events(), first_row=0)
        assert by_key(context) == {"a": 5, "b": 5, "c": 1, "d": 1, "e": 1}
        assert (producer.counts.duplicate, context.refusals) == (2, {})


@pytest.mark.parametrize("scheme", ["tcp", "grpc"])
def test_a_table_is_cut_to_the_servers_limit(scheme):
    keys = pa.array([f"key {n % 3}" for n in range(30_000)]).dictionary_encode()
    with (
        context_of(limits=Limits(1 << 16)) as context,
        listening(context, f"{scheme}://:0") as door,
    ):
        with sb.Producer(door.url) as producer:
            producer.send({"k": keys, "x": np.ones(len(keys))})
        assert by_key(context) == {f"key {n}": 10_000 for n in range(3)}


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary("int32", "string")])
def test_pieces_fit_and_keep_every_row(kind):
    texts = ["x" * (n % 50) ** 2 + str(n) for n in range(500)]
    cut = list(split_batch(pa.record_batch({"k": pa.array(texts, kind)}), 5000))
    assert [text for piece in cut for text in piece["k"].to_pylist()] == texts
    assert max(piece.nbytes for piece in cut) <= 5000


@pytest.mark.parametrize("scheme", SCHEMES)
def test_it_outlasts_restarts(scheme, tmp_path):
    def produce(producer):
        with producer:
            while not enough.is_set():
                producer.send(events("a" * 1000))
                sent.append(1000)
                enough.wait(0.002)

    enough, sent, url, running = threading.Event(), [], f"{scheme}://:0", None
    with ThreadPoolExecutor(1) as pool:
        for round in range(3):
            with context_of(state=tmp_path) as context, listening(context, url) as listener:
                url, before = listener.url, used(context)
                running = running or pool.submit(produce, sb.Producer(url))
                while used(context) < before + 3000 and not running.done():
                    enough.wait(0.002)
                if round == 2:
                    enough.set()
                    running.result()
                    assert used(context) == sum(sent)
                context.coordinator.close()


def test_a_batch_whose_acknowledgement_was_lost_counts_once(monkeypatch):
    with context_of() as context, listening(context) as listener:
        push = context.coordinator.push

        def applied_but_not_answered(*arguments):
            push(*arguments)
            monkeypatch.undo()
            raise sb.UnavailableError("Gone.")

        monkeypatch.setattr(context.coordinator, "push", applied_but_not_answered)
        with sb.Producer(listener.url) as producer:
            producer.send(events())
            producer.send(events("c"))
        assert by_key(context) == {"a": 1, "b": 1, "c": 1}
        assert producer.counts == sb.Counts(used=1, duplicate=2)


def test_a_producer_that_is_never_closed_delivers_at_exit():
    with context_of() as context, listening(context) as listener:
        rows = "pa.table([pa.nulls(9), pa.nulls(9)], ['k', 'x'])"
        program = (
            f"import pyarrow as pa, streambayes as sb; sb.Producer({listener.url!r}).send({rows})"
        )
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "-c", program], env=os.environ | paths, check=True)
        assert context.coordinator.vitals[0].counts.missing == 9


def test_a_name_appends_unless_rows_are_said_to_be_old():
    with context_of() as context, listening(context) as listener:
        for expected in (0, 2):
            with sb.Producer(listener.url, name="p") as producer:
                assert producer.position == expected
                producer.send(events())
        with sb.Producer(listener.url, name="p") as producer:
            producer.send(events("ababc"), first_row=0)
            with pytest.raises(sb.UsageError, match="has sent 5 rows"):
                producer.send(events(), first_row=6)
        assert by_key(context) == {"a": 2, "b": 2, "c": 1}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_producers_with_one_name_drop_no_row_silently(scheme):
    with context_of() as context, listening(context, f"{scheme}://:0") as listener:
        first = sb.Producer(listener.url, name="p")
        with sb.Producer(listener.url, name="p") as second:
            second.send(events())
        first.send(events("cd"))
        with pytest.raises(sb.UsageError, match="name of its own"):
            first.close()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_server_that_has_lost_its_state_is_noticed(scheme):
    with context_of() as context, listening(context, f"{scheme}://:0") as listener:
        producer = sb.Producer(listener.url)
        producer.send(events())
        producer.flush()
    with context_of() as context, listening(context, listener.url):
        producer.send(events())
        with pytest.raises(sb.DataError, match="lost its state"):
            producer.close()
        assert used(context) == 0


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_refused_batch_stops_those_after_it(scheme):
    with context_of() as context, listening(context, f"{scheme}://:0") as listener:

        def produce():
            for batch in (events(), events().select(["k"]), events()):
                producer.send(batch)

        producer = sb.Producer(listener.url)
        with pytest.raises(sb.StreambayesError, match="no column 'x'"), producer:
            produce()
        assert producer.position == used(context) == 2


@pytest.mark.parametrize("scheme", SCHEMES)
def test_patience_ends_with_a_server_that_is_absent_or_mute(scheme):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{port.getsockname()[1]}"
        reason = reason_for_giving_up(
            lambda seconds: sb.Producer(url, patience=seconds), sb.UnavailableError, "refused"
        )
        assert re.search(r"Gave up.*refused", reason)
        port.listen()
        with pytest.raises(sb.UnavailableError, match="does not answer"):
            sb.Producer(url, patience=0.1)


def test_the_wrong_kind_of_port_is_said_to_be_so():
    with context_of() as context, listening(context) as tcp, listening(context, "http://:0") as web:
        with pytest.raises(sb.UsageError, match="not HTTP"):
            sb.Producer(tcp.url.replace("tcp", "http"))
        with pytest.raises(sb.UsageError, match="Check the scheme"):
            sb.Producer(web.url.replace("http", "tcp"))
