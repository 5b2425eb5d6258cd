import json
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.errors import StreambayesError
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.server.ingest.batches import Delivery
from streambayes.server.transport.http.bodies import BodyParser, parse_json_together
from tests.server.contexts import chunk, context_of, normal
from tests.server.listeners import by_key, eventually
from tests.server.transport.http.serving import serving

CELLS = {
    "k": ["a", "b", "skip", ""],
    "x": ["1", "2.5", "7", "soon", ""],
    "t": ["100", "101", "130", "3", ""],
    "id": list(map(str, range(200))),
}


def operators():
    design = {"variant": "k", "control": "a", "metric": "x", "id": "id", "live": True}
    return [
        normal(where="k is distinct from 'skip'", id="id"),
        normal(time="t", window="10", lateness="1"),
        sb.Experiments(**design, where="k is distinct from 'skip'", unit="t"),
    ]


def delivery(rows, number=None):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return Delivery([chunk(**columns)], None if number is None else SequenceId("p", number, "row"))


def told(receipt):
    """Only five reasons are given, and which they are depends on their order."""
    return receipt.counts, len(receipt.reasons) == 5 or sorted(receipt.reasons)


def test_each_delivery_is_told_what_it_would_be_told_alone():
    random = Random(0)

    def draw(number):
        rows = [
            {n: random.choice(c) for n, c in CELLS.items()} for _ in range(random.randint(1, 3))
        ]
        return rows, random.choice([None, number + random.randrange(12)])

    with context_of(*operators()) as together, context_of(*operators()) as apart:
        for context in (together, apart):
            first = [{"k": k, "x": "1", "t": "100", "id": k} for k in "ab"]
            context.coordinator.push_all([delivery(first, 0)])
        for number in range(20):
            sent = [draw(6 * number) for _ in range(8)]
            gathered = together.coordinator.push_all([delivery(*each) for each in sent])
            alone = [apart.coordinator.push_all([delivery(*each)])[0] for each in sent]
            for one, other in zip(gathered, alone, strict=True):
                assert told(one) == told(other)
        assert together.coordinator.version == 21
        assert by_key(together, "mean") == by_key(apart, "mean")
        totals = [[each.counts for each in c.coordinator.vitals] for c in (together, apart)]
        assert totals[0] == totals[1]
        assert all(vars(totals[0][0] + totals[0][1]).values())


def test_a_delivery_that_is_refused_takes_no_other_with_it():
    with context_of(normal()) as context:
        context.coordinator.push([chunk(k=["a"], x=[0])], SequenceId("p", 0))
        sent = [Delivery([chunk(k=["a"], x=[number])]) for number in range(1, 8)]
        sent[4].sequence_id = SequenceId("p", 1, "row")
        answers = context.coordinator.push_all(sent)
        assert [isinstance(each, StreambayesError) for each in answers] == [
            n == 4 for n in range(7)
        ]
        assert (by_key(context), context.coordinator.refused) == ({"a": 7}, 1)


def test_a_stray_among_the_first_rows_does_not_settle_how_times_are_read():
    with context_of(normal(time="t")) as context:
        cells = [("soon", "5"), ("soon", "6"), ("1", "2024-01-01")]
        sent = [Delivery([chunk(k=["a"], x=[x], t=[t])]) for x, t in cells]
        assert [each.counts[0].used for each in context.coordinator.push_all(sent)] == [0, 0, 1]


def test_the_numbers_of_gathered_deliveries_outlast_a_crash(tmp_path):
    def numbered():
        return [Delivery([chunk(k=["a"], x=[n])], SequenceId(p, n)) for n in range(3) for p in "pq"]

    with context_of(state=tmp_path / "live") as context:
        context.coordinator.push_all(numbered())[-1].durable.result()
        sb.Engine.load(tmp_path / "live").save(tmp_path / "found")
    with context_of(state=tmp_path / "found") as context:
        assert by_key(context) == {"a": 6}
        assert [r.counts[0].duplicate for r in context.coordinator.push_all(numbered())] == [1] * 6


BODIES = [
    b'{"k": 1.10, "x": 1e-7}',
    b'{"k": "a"}\r\n{"x": 3, "more": {"x": 4}}\r\n',
    b'[{"k": "b", "x": 5},\n {"k": "],", "x": "6"}]',
    b'{\n  "k": "c",\n  "x": 7\n}\n',
    b'{"K": "d", "X": 8}',
    b'{"k": "e", "x": 9}\n\n{"k": "e", "x": 10}',
    b'{"k": "f", "x": 11}\n{"k": "cut',
    b'{"k": "g",\r"x": 12}',
    b'{"k": "\\ud800", "x": NaN}',
    b'{"k": "\xe9", "x": 13}',
    b'\xef\xbb\xbf{"k": "h", "x": 14}',
    b'{"k": "i", "x": 15}{"k": "i", "x": 16}',
    b"k,x\nj,17\n",
    b"[]",
    b"",
]


def contents(chunk):
    rows = [{n.lower(): v for n, v in row.items()} for row in chunk.batch.to_pylist()]
    places = list(map(chunk.place_of, range(len(rows))))
    return rows, places, chunk.lines.to_pylist(), chunk.broken


@given(st.lists(st.sampled_from(BODIES), min_size=2, max_size=6))
def test_a_body_parsed_with_others_gives_what_it_gives_alone(bodies):
    with context_of(key_columns=["k"]) as context:
        parser = BodyParser("", "")
        joined = parse_json_together([(parser, body) for body in bodies], context)
        for body, found in zip(bodies, joined, strict=True):
            if found:
                assert [contents(found)] == list(map(contents, parser.parse(body, context)))
        if set(bodies) <= set(BODIES[:4]):
            assert all(joined)


@pytest.mark.parametrize("bad", [b'{"k": "b", "x": "soon"}', b"{"], ids=["row", "body"])
def test_posts_that_wait_together_are_one_batch_and_have_their_own_replies(tmp_path, bad):
    with serving(state=tmp_path) as served, ThreadPoolExecutor(9) as clients:
        coordinator, posts = served.context.coordinator, served.listener._app._events._gathered
        bodies = [json.dumps([{"k": "a", "x": 1}] * rows).encode() for rows in range(1, 8)] + [bad]
        with coordinator.state.lock:
            first = clients.submit(served.events, bodies[0])
            eventually(lambda: coordinator.state.lock._waiters)
            replies = clients.map(served.events, bodies)
            eventually(lambda: len(posts._waiting) == len(bodies))
        *good, last = (reply.json() for reply in replies)
        assert [(each["used"], each["reasons"]) for each in good] == [(n, []) for n in range(1, 8)]
        assert "row 1: x is 'soon'" in str(last) or "unmatched" in last["error"]
        assert (first.result().json()["used"], coordinator.version) == (1, 2)
        assert sb.Engine.load(tmp_path).counts.used == 29
