import json

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from tests.experiments.helpers import events, make_experiments, rows_of
from tests.report.examples import rows_of_tests
from tests.report.layout import PHONE, find_cut_text, use_paper
from tests.server.contexts import chunk, normal
from tests.server.transport.http.serving import refused, serving
from tests.server.transport.http.test_browser import browser, page  # noqa: F401

OPTIONS = {"experiment": "test", "by": "country", "unit": "user", "metric": "x,clicked"}


def test_readers_get_the_results_whole_filtered_or_by_the_page():
    data = events(0)
    with serving(normal(by="arm"), make_experiments(**OPTIONS, live=True)) as served:
        assert served.get("/experiments").json() == []
        assert served.get("/dashboard/experiments").json()["rows"] == []
        served.context.coordinator.push([chunk(**data.to_pydict())])
        expected = rows_of(data, **OPTIONS)
        assert served.get("/experiments").json() == expected
        page_of = served.get("/experiments?verdict=better&country=NA&offset=1&limit=2")
        wanted = [row for row in expected if (row["verdict"], row["country"]) == ("better", "NA")]
        assert (page_of.json(), page_of.headers["total-count"]) == (wanted[1:3], str(len(wanted)))
        stream = served.get("/experiments?format=arrow&model=1").content
        assert pa.ipc.open_stream(stream).read_all().to_pylist() == expected
        refused(served.get("/experiments?model=0"), 400, "in model 1")
        refused(served.get("/experiments?colour=red"), 400, "no filter 'colour'")
        refused(served.get("/experiments?level=0.9"), 400, "takes model, format")
        refused(served.get("/snapshot?model=1"), 400, "GET /experiments")
        refused(served.get("/dashboard/experiment?key=99"), 404, "no such experiment")


def test_a_server_of_models_says_that_it_has_no_experiments(served):
    refused(served.get("/experiments"), 400, "no experiments")


def test_a_long_reply_is_whole():
    with serving(make_experiments(experiment="test", trials="100", live=True)) as served:
        tests = [i // 2 for i in range(3000)]
        served.context.coordinator.push([chunk(test=tests, arm=["a", "b"] * 1500, x=[5] * 3000)])
        assert [row["experiment"] for row in served.get("/experiments").json()] == tests


@pytest.mark.slow
def test_the_page_lists_searches_and_follows_experiments(page):  # noqa: F811
    odd = "<img src=x onerror=alert(1)>"

    def day(name, a, b, n=1000):
        rows = [
            {"test": name, "arm": "a", "x": a, "n": 1000},
            {"test": name, "arm": odd, "x": b, "n": n},
        ]
        assert served.events(json.dumps(rows)).status_code == 200

    with serving(make_experiments(experiment="test", trials="n", live=True)) as served:
        page.goto(served.url)
        expect(page.locator("#empty")).to_be_visible()
        day("banner", 100, 100)
        day(odd, 100, 200)
        day("logo", 100, 50, n=500)
        names, detail = page.locator("#tests strong"), page.locator("#test-body")
        expect(names).to_have_text([odd, "logo", "banner"])
        expect(detail.locator(".finding")).to_contain_text(f"Ship {odd}")
        assert page.locator("main img[src=x]").count() == 0
        page.select_option("#test-decision", "invalid")
        expect(detail).to_contain_text("Sample ratio mismatch")
        page.select_option("#test-decision", "")
        page.keyboard.press("/")
        page.keyboard.type("BAN")
        expect(names).to_have_text(["banner"])
        page.locator("#tests button").press("Enter")
        day("banner", 200, 50)
        expect(page.locator("#tests .badge")).to_have_text("Harmful")
        expect(page.locator("#tests button")).to_be_focused()
        page.reload()
        detail.locator("summary").click()
        day("banner", 200, 50)
        expect(detail).to_contain_text("3,000")
        expect(detail.get_by_role("columnheader", name="e-value")).to_be_visible()
        expect(detail.locator("svg polyline")).to_have_count(3)
        expect(detail).to_contain_text("The lift over time")
        page.set_viewport_size({"width": 340, "height": 700})
        expect(detail.locator("figcaption").first).to_have_css("white-space", "normal")
        expect(page.locator("html")).to_have_js_property("scrollWidth", 340)


def test_the_list_counts_experiments_and_each_opens_with_its_segments():
    with serving(make_experiments(**OPTIONS, live=True)) as served:
        served.context.coordinator.push([chunk(**events(0).to_pydict())])
        listed = served.get("/dashboard/experiments?search=T2").json()
        assert (listed["total"], listed["counts"]["ship"]) == (1, 1)
        nodes = served.get(f"/dashboard/experiment?key={listed['rows'][0]['key']}").text
        assert all(words in nodes for words in ("t2", "By country", "NO: b", "NA: b"))
        shipped = served.get("/experiments?decision=ship&breakdown=overall&role=goal").json()
        assert {row["variant"] for row in shipped} == {"b"}
        refused(served.get("/dashboard/experiments?decision=better"), 400, "no decision 'better'")


@pytest.mark.slow
def test_the_last_of_many_opens_on_a_phone_and_prints_whole(page):  # noqa: F811
    with serving(make_experiments(experiment="test", trials="n", live=True)) as served:
        served.context.coordinator.push([chunk(**rows_of_tests(5000))])
        page.set_viewport_size(PHONE)
        page.goto(served.url)
        expect(page.locator("#test-range")).to_have_text("1–50 of 5,000")
        expect(page.locator("#tests .badge").first).to_be_in_viewport()
        page.fill("#test-search", "4999")
        expect(page.locator("#test-body")).to_contain_text("14,999")
        assert find_cut_text(page, "#test-body") == []
        page.fill("#test-search", "")
        expect(page.locator("#tests li")).to_have_count(50)
        use_paper(page)
        expect(page.get_by_role("columnheader", name="e-value")).to_be_visible()
        assert find_cut_text(page, "#experiments") == []
