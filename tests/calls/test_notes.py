"""What a call tells its caller, and what it leaves alone."""

import logging
import signal
import threading

import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.jobs.runtime.feeder import Feeder

BAD = {"x": [1, 7, None, 0]}


def test_a_bad_row_raises_unless_it_may_be_skipped():
    with pytest.raises(sb.DataError, match="the data, row 2: x is 7"):
        sb.estimate(BAD, "bernoulli", value="x")
    with pytest.warns(sb.StreambayesWarning, match="1 row was rejected.*row 2: x is 7") as caught:
        result = sb.estimate(BAD, "bernoulli", value="x", skip_bad=True, full_output=True)
    assert [each.filename for each in caught] == [__file__]
    assert result.counts == sb.Counts(used=2, missing=1, rejected=1)
    assert result.tables["rejects"]["record"].to_pylist() == ['{"x":7}']


def test_a_contradicted_model_is_a_warning():
    with pytest.warns(sb.StreambayesWarning, match="too narrow"):
        sb.estimate({"x": [0, 1, 40, 0, 90, 2, 0] * 20}, "poisson", value="x")


def test_what_a_reader_logs_on_its_thread_is_a_warning_once(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("k,x,n\na,1,10\nb,0,20\nc,0,30\nTotal,1,60\n")
    with caplog.at_level(logging.INFO), pytest.warns(sb.StreambayesWarning) as caught:
        sb.estimate(path, "bernoulli", value="x", by="k")
    assert ["row 5 is left out" in str(each.message) for each in caught] == [True]
    assert caplog.messages[-1] == "4 read = 3 used + 0 missing + 0 filtered + 1 rejected"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": "3"}, "top.* takes a whole number"),
        ({"prior": [1, 2]}, "prior.* takes"),
        ({"frame": "panda"}, "Did you mean 'pandas'"),
        ({"scores": True, "rejects": True}, "full_output=True"),
        ({"state": "folder"}, "cannot take a frame"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(options, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.estimate(BAD, "bernoulli", value="x", **options)


def test_a_model_of_ones_own_takes_its_further_inputs():
    class Counted(sb.BetaBinomial):
        inputs = (sb.Input("value"), sb.Input("attempts"))

    result = sb.estimate({"x": [2], "n": [8]}, Counted(), value="x", attempts="n")
    assert result["mean"].to_pylist() == pytest.approx([0.3])


def test_an_interrupted_call_leaves_no_reader_no_file_and_no_handler(tmp_path, monkeypatch):
    def interrupt(*_):
        assert signal.getsignal(signal.SIGINT) is handler
        raise KeyboardInterrupt

    monkeypatch.setattr(Feeder, "_feed", interrupt)
    before, handler = set(threading.enumerate()), signal.getsignal(signal.SIGINT)
    many = [pa.table({"x": [1]})] * 16
    with pytest.raises(KeyboardInterrupt):
        sb.estimate(many, "bernoulli", value="x", out=tmp_path / "out.csv")
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert not list(tmp_path.iterdir())
