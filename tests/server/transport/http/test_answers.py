import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import streambayes as sb
from streambayes.engine.answers.rows import NewRowReader
from streambayes.server.transport.http.routes import answers
from tests.server.contexts import chunk, normal
from tests.server.transport.http.serving import refused, serving

EVENTS = {"k": ["a", "b"] * 10, "x": np.tile([0.0, 100], 10) + np.arange(20) % 3}


def arrow(table):
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def learned(served):
    served.context.coordinator.push([chunk(**EVENTS)])
    return served


def test_every_kind_of_body_gets_the_engine_s_predictions_in_order(learned, monkeypatch):
    engine, keys = learned.context.model().operator, ["b", "new", "a"]
    before, expected = engine.freeze().stored(), engine.predict({"k": keys}, level=0.8).to_pylist()
    rows = [{"k": key} for key in keys]
    for content, headers in [
        (json.dumps(rows), {}),
        ("\n".join(map(json.dumps, rows)), {}),
        ("K,other\nb,1\nnew,2\na,3\n", {"content-type": "text/csv"}),
        (gzip.compress(json.dumps(rows).encode()), {"content-encoding": "gzip"}),
        (arrow(pa.table({"k": keys})), {}),
    ]:
        assert (
            learned.post("/predict?level=0.8", content=content, headers=headers).json() == expected
        )
    monkeypatch.setattr(answers, "_PIECE_CELLS", 2)
    assert learned.post("/predict?level=0.8", json=rows).json() == expected
    above = engine.predict({"k": keys}, above=2).to_pylist()
    assert learned.post("/predict?above=2", json=rows).json() == above
    assert learned.post("/predict", json=[]).json() == []
    after = engine.freeze().stored()
    assert (after.manifest, after.tables) == (before.manifest, before.tables)
    assert learned.get("/healthz").json() == {"status": "ok"}


def test_an_answer_holds_the_batch_that_was_just_acknowledged(served):
    for count in range(1, 20):
        served.events(json.dumps({"k": 7, "x": count}))
        (row,) = served.post("/predict", json={"k": 7}).json()
        assert (row["n"], row["mean"]) == (count, pytest.approx((count + 1) / 2))
        assert served.post("/choose", json={"k": [7]}).json()["n"] == count


def test_other_requests_are_answered_while_a_batch_holds_the_engine(learned):
    engine, has_asked = learned.context.model().operator, threading.Event()
    look_up = engine.answerer._look_up
    engine.answerer._look_up = lambda rows: has_asked.set() or look_up(rows)
    with ThreadPoolExecutor(1) as thread:
        with engine.transaction() as add:
            waiting = thread.submit(learned.post, "/predict", json={"k": "a"})
            assert has_asked.wait(20)
            assert learned.get("/healthz").status_code == 200
            add(pa.record_batch({"k": ["a"] * 5, "x": [1.0] * 5}), skip_bad=False, now=None)
        assert waiting.result().json()[0]["n"] == 15


def test_a_chosen_key_can_be_posted_back(learned):
    for body in ({"k": ["a", "b"], "tags": [1, 2, 3]}, [{"k": "a"}, {"k": "b"}]):
        assert learned.post("/choose", json=body).json() == {
            "key": {"k": "b"},
            "position": 1,
            "n": 10,
        }
    least = learned.post("/choose?lower_is_better&probability=true", content="k\nb\na\n").json()
    assert least == {"key": {"k": "a"}, "position": 1, "n": 10, "probability": 1}
    for written in ("1.10", "12345678901234567890", "true", "null", '"é"'):
        key = learned.post("/choose", content=f'{{"k": [{written}]}}').json()["key"]
        learned.events(json.dumps(key | {"x": 1}))
        learned.events(f'{{"k": {written}, "x": 1}}')
        assert learned.post("/predict", json=key).json()[0]["n"] == 2


def test_a_key_that_is_an_expression_comes_back_as_its_columns():
    with serving(normal(by=["user.land", "lower(arm)"])) as served:
        offer = {"user": {"land": "FR"}, "arm": ["A", "B"]}
        chosen = served.post("/choose?seed=3", json=offer).json()
        assert chosen["key"] == {"user.land": "FR", "arm": "AB"[chosen["position"]]}
        served.events(json.dumps(chosen["key"] | {"x": 1}))
        assert served.post("/choose", json=offer | chosen["key"]).json()["n"] == 1


def test_a_seed_gives_the_choice_that_it_gives_in_python(served):
    engine, offer = served.context.model().operator, {"k": list("pqr")}
    chosen = [served.post(f"/choose?seed={n}", json=offer).json()["position"] for n in range(20)]
    assert chosen == [engine.choose(offer, seed=n).position for n in range(20)]
    assert set(chosen) == {0, 1, 2}


def test_a_row_of_categories_is_one_element():
    with serving(sb.Engine("categorical", value="x", by="k", live=True)) as served:
        assert served.post("/predict", json={"k": "a"}).json() == [
            {"k": "a", "n": 0, "entries": []}
        ]
        served.events("k,x\na,v\na,u\na,v\n")
        first, second = served.post("/predict", json=[{"k": "a"}, {"k": "b"}]).json()
        chances = [
            {each["entry"]: each["mean"] for each in row["entries"]} for row in (first, second)
        ]
        assert chances == [pytest.approx({"u": 0.4, "v": 0.6}), pytest.approx({"u": 0.5, "v": 0.5})]


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/predict", '{"kk": "a"}', "There is no column 'k'"),
        ("/predict", "x\n1\n", "There is no column 'k'"),
        ("/predict", '{"k": "a"}\n{"k": ', "POST /predict, row 2"),
        ("/predict", "", "empty"),
        ("/predict?level=95", '{"k": "a"}', "level is 95"),
        ("/predict?levl=0.9", '{"k": "a"}', "Did you mean 'level'"),
        ("/predict?model=4", '{"k": "a"}', "There is no model"),
        ("/choose", "[]", "No key is offered"),
        ("/choose", '{"k": []}', "No key is offered"),
        ("/choose", '{"k": [7, "7"]}', "offer the same key"),
        ("/choose", '{"arm": ["a"]}', "There is no column 'k'"),
        ("/choose?parameter=p", '{"k": ["a"]}', "There is no parameter 'p'"),
        ("/choose?seed=-1", '{"k": ["a"]}', "seed is -1"),
        ("/choose?probability=maybe", '{"k": ["a"]}', "true or false"),
    ],
)
def test_a_wrong_request_is_told_why(shared, path, body, reason):
    refused(shared.post(path, content=body), 400, reason)


def test_too_many_keys_are_refused(shared):
    refused(shared.post("/choose?probability", json={"k": [*range(1001)]}), 413, "1,000 keys")


@pytest.fixture(scope="module")
def shared():
    levels = {"c": ["u", "7", "true"]}
    regression = sb.Engine("regression", value="x", by="k", features="f, c", levels=levels)
    random = np.random.default_rng(0)
    events = {"k": random.choice(["a", "7", "true", "", "1.5", "0"], 200).tolist()}
    events |= {"c": random.choice(levels["c"], 200).tolist()}
    regression.update(events | dict(zip("xf", random.normal(size=(2, 200)), strict=True)))
    with serving(normal(), regression) as served:
        yield served


def test_a_bad_row_is_named(shared):
    rows = [{"k": "a", "f": 1, "c": "u"}, {"k": "a", "f": 1, "c": "w"}]
    refused(shared.post("/predict?model=1", json=rows), 400, "POST /predict, row 2: c is 'w'")


ODD = ["null", "true", "-0", "7", "7.0", "1.50", "1e400", "NaN", "9" * 17, "9" * 400, "[7]", "{}"]
ODD += ['"7"', '""', '"NA"', '" u"', '"\\ud800"', '"\\u0000"', '"é"']


def cells(*usual):
    return st.one_of(*usual * 3, st.sampled_from(ODD))


ROWS = st.builds(
    '{{"{}": {}, "f": {}, "c": {}{}}}'.format,
    st.sampled_from(["k", "k", "K"]),
    cells(st.sampled_from(['"a"', "7", "true", "0"])),
    cells(st.floats(-1e9, 1e9).map(repr), st.integers().map(str)),
    cells(st.sampled_from(['"u"', "7", "true"])),
    st.sampled_from(["", "", ', "k": "7"', ', "z": [1]', ', "z": "\\ud800"', ', "z": NaN']),
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(ROWS, min_size=1, max_size=2), st.sampled_from(["/predict?", "/choose?seed=1&"]))
def test_plain_rows_get_what_the_general_reader_gives(shared, monkeypatch, rows, path):
    def ask():
        reply = shared.post(f"{path}model=1", content=f"[{','.join(rows)}]")
        return reply.status_code, reply.text

    with monkeypatch.context() as patch:
        patch.setattr(NewRowReader, "read_plain", lambda *_: None)
        expected = ask()
    assert ask() == expected


def test_plain_rows_do_without_the_general_reader(shared, monkeypatch):
    monkeypatch.delattr(NewRowReader, "read")
    row = {"k": "a", "f": 0.5, "c": "u"}
    assert shared.post("/predict?model=1", json=row).json()[0]["sd"] > 0
    assert shared.post("/choose?model=1", json=row | {"k": ["a", 7]}).json()["n"] > 0
