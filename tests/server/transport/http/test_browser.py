"""The dashboard in Chromium."""

import json
import re
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect, sync_playwright

import streambayes as sb
from streambayes.server.access import Access
from tests.experiments.helpers import make_experiments
from tests.reference.forecasters import WALK
from tests.server.contexts import chunk, context_of, normal
from tests.server.listeners import TOKEN, eventually, listening, used
from tests.server.transport.http.serving import program, serving

pytestmark = pytest.mark.slow
FLAGS = "gpu quic background-networking component-update sync"
HURRY = "const wait = setTimeout; setTimeout = (action, ms) => wait(action, ms / 5);"
NAMES = "#keys tbody th"
ALERTS = re.compile(r"/alerts\?")
CENTRES = """(selectors) => selectors.map((s) => [...document.querySelectorAll(s)].map((each) => {
    const box = each.getBoundingClientRect();
    return [box.x + box.width / 2, each.textContent];
}))"""


@pytest.fixture(scope="module")
def browser():
    path, flags = program("chromium"), [f"--disable-{name}" for name in FLAGS.split()]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--no-first-run", *flags])


@pytest.fixture
def page(browser, request):
    """It fails the test if a script throws, or tries what the page's policy forbids."""
    settings = {"viewport": {"width": 1280, "height": 720}} | getattr(request, "param", {})
    with browser.new_context(**settings) as context:
        context.add_init_script(HURRY)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults


def fill(served, count=60):
    """Key i has i + 2 events, and a mean of 100 - i."""
    keys = [f"key {i:02}" for i in range(count) for _ in range(i + 2)]
    values = np.concatenate([100 - i + np.linspace(-1, 1, i + 2) for i in range(count)])
    served.context.coordinator.push([chunk(k=keys, x=values)])


def test_from_no_events_to_odd_keys_bad_rows_trouble_and_a_lost_server(page, served):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(served.url)
    expect(page.locator("#with-curl")).to_contain_text(f"{served.url}/events")
    expect(page.locator("#kept")).to_contain_text("Not kept")
    keys = ["<img src=x onerror=alert(1)>", "18446744073709551617", "null", None, ""]
    rows = [{"k": key, "x": i + x} for i, key in enumerate(keys) for x in range(9 - i)]
    served.events(json.dumps([*rows, {"k": "a", "x": "<b>soon</b>"}]))
    expect(page.locator(NAMES)).to_have_text([*keys[:3], "null", "empty"])
    expect(page.locator("#detail-key")).to_have_text(keys[0])
    for place, events in ((3, "6 events"), (2, "7 events"), (4, "5 events")):
        page.locator(NAMES).nth(place).click()
        expect(page.locator("#estimate-about")).to_contain_text(events)
    page.click("#rejected")
    expect(page.locator("#rejects code")).to_contain_text("<b>soon</b>")
    assert page.locator("main img[src=x], dialog code b").count() == 0
    page.keyboard.press("Escape")
    expect(page.locator("#rejected")).to_be_focused()
    served.context.output_failures.append("The disk is full.")
    expect(page.locator("#trouble")).to_have_text("The disk is full.")
    served.context.output_failures.clear()
    served.listener.drain(time.monotonic() + 1)
    expect(page.locator("#link")).to_have_text("Disconnected")
    with listening(served.context, served.url):
        expect(page.locator("#trouble")).to_be_hidden()
    assert all(url.startswith(served.url) for url in requested)


def test_the_keyboard_does_everything_and_the_url_remembers_it(page, served):
    fill(served)
    page.goto(served.url)
    names, press, focus = page.locator(NAMES), page.keyboard.press, page.locator(":focus")
    expect(names.first).to_have_text("key 59")
    size = names.count()
    for key in ("/", "ArrowDown", "End", "ArrowDown"):
        press(key)
    expect(focus).to_have_text(f"key {59 - size}")
    expect(page.locator("#range")).to_have_text(f"{size + 1}–{2 * size} of 60")
    press("/")
    page.keyboard.type("KEY 1")
    expect(page.locator("#range")).to_contain_text("1–")
    expect(names.first).to_have_text("key 51")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        press(key)
    expect(page.locator("#detail-key")).to_have_text("key 41")
    expect(page.locator("#estimate")).to_have_text("59.00")
    served.context.coordinator.push([chunk(k=["key 41"] * 50, x=[59.0] * 50)])
    expect(names.first).to_have_text("key 41")
    expect(focus).to_have_text("key 41")
    for key in ("Tab", "Tab", "Home"):
        press(key)
    expect(page.locator("#density output")).to_contain_text("P(above 58.")
    page.get_by_role("button", name="Mean").press("Enter")
    page.locator("#parameter").press("ArrowDown")
    expect(page.locator("#density b")).to_have_text("Posterior of variance")
    expect(page.locator("#keys.is-stale")).to_have_count(0)
    before = names.all_text_contents()
    page.reload()
    expect(names).to_have_text(before)
    expect(page.locator("#search")).to_have_value("KEY 1")
    expect(page.locator("#detail-key")).to_have_text("key 41")
    press("Escape")
    expect(page).not_to_have_url(re.compile("key="))


def test_intervals_share_an_axis_in_both_themes_and_on_a_phone(page, served):
    fill(served, 8)
    page.emulate_media(reduced_motion="reduce")
    page.goto(f"{served.url}/?{urlencode({'sort': 'mean:desc', 'parameter': 'gone'})}")
    expect(page.locator(NAMES)).to_have_count(8)

    def dots_are_at_their_means():
        # In one step, since the page may draw itself again between two.
        ticks, dots = page.evaluate(CENTRES, ["#axis span", ".dot"])
        scale = np.polyfit([x for x, _ in ticks], [float(text) for _, text in ticks], 1)
        means = np.polyval(scale, [x for x, _ in dots])
        return means == pytest.approx(np.arange(93, 101), abs=0.1)

    eventually(dots_are_at_their_means)
    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(243, 245, 248)")
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", "rgb(12, 16, 23)")
    page.click("#theme")
    expect(body).to_have_css("background-color", "rgb(243, 245, 248)")
    page.set_viewport_size({"width": 340, "height": 700})
    for shown, hidden, action in (
        ("#keys", "#density", NAMES),
        ("#density", "#keys", "#close-detail"),
    ):
        expect(page.locator(shown)).to_be_visible()
        expect(page.locator(hidden)).to_be_hidden()
        expect(page.locator("html")).to_have_js_property("scrollWidth", 340)
        page.locator(action).first.click()
    expect(page.locator(":focus")).to_have_text("key 07")


def test_a_token_is_asked_for_and_is_in_no_url(page):
    with serving(access=Access(TOKEN)) as served:
        fill(served, 3)
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(served.url)
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wröng\n")
        expect(page.locator("#token-fault")).to_contain_text("did not take")
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.locator(NAMES)).to_have_count(3)
        other = page.context.new_page()
        other.goto(f"{served.url}/#token={TOKEN}")
        expect(other.locator(NAMES)).to_have_count(3)
        assert TOKEN not in "".join([*urls, other.url])


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>Another page")


def test_another_origin_s_page_gets_nowhere(page, served):
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://localhost:{other.server_port}")
        other.shutdown()
    script = """async (url) => {
        const body = "k,x\\na,1\\n";
        const post = fetch(url + "/events", {method: "POST", body, mode: "no-cors"});
        return (await Promise.allSettled([post, fetch(url + "/snapshot")])).map((r) => r.status);
    }"""
    assert page.evaluate(script, served.url) == ["rejected", "rejected"]
    assert (used(served.context), served.context.refusals["http"]) == (0, 2)


def test_each_model_has_its_view(page):
    tests = make_experiments(variant="k", row_per_unit=True, live=True)
    with context_of(tests, normal(time="t", window=10), normal(by=None)) as context:
        context.coordinator.push(
            [chunk(k=["a"] * 6, x=[1.0, 2, 3, 5, 8, 9], t=[1, 2, 11, 12, 21, 22])]
        )
        context.models[:] = [replace(m, name=n) for m, n in zip(context.models, "ABC", strict=True)]
        with listening(context, "http://:0") as listener:
            page.goto(listener.url)
            expect(page.locator("#experiments")).to_be_visible()
            page.select_option("#model", "B")
            expect(page.locator("#history output")).to_have_text("3 windows.")
            expect(page.locator("#estimate")).to_have_text("8.5")
            page.select_option("#model", "C")
            expect(page.locator("#detail-key")).to_have_text("All events")
            page.go_back()
            expect(page.locator(NAMES)).to_have_text(["a"])
            first, second, third = context.models
            context.models[:] = [first, replace(second, name="D"), replace(third, name="B")]
            expect(page.locator("#detail-key")).to_have_text("All events")
            context.models[2] = third
            expect(page.locator("#gone h2")).to_have_text("The server has no model “B”")
            page.goto(f"{listener.url}/?model=2")
            expect(page).to_have_url(re.compile("model=C"))


def alert(key, state="firing", rule="slow"):
    described = {
        "summary": "<b>It is slow.</b>",
        "parameter": "variance",
        "since": time.time() - 600,
    }
    return {"rule": rule, "model": "0", "key": {"k": key}, "state": state, **described}


def test_what_is_firing_comes_first_and_a_click_opens_its_key(page, served):
    big = 2**60 + 1
    served.context.coordinator.push([chunk(k=[7, 7, 7, big, big], x=[1.0, 2, 3, 4, 5])])
    reply = {"rules": [], "alerts": [], "trouble": None}

    def answer(route):
        limit = int(route.request.url.partition("limit=")[2] or 1000)
        route.fulfill(json=reply | {"alerts": reply["alerts"][:limit]})

    page.route(ALERTS, answer)
    page.goto(served.url)
    expect(page.locator(NAMES)).to_have_count(2)
    expect(page.locator("#alerts")).to_be_hidden()
    rule = {"name": "slow", "model": "0", "condition": "mean above 2", "firing": 0, "pending": 0}
    reply["rules"] = [rule | {"name": "other"}, rule]
    expect(page.locator("#alerts-title")).to_have_text("Nothing is firing")

    expect(page.locator("#detail-key")).to_have_text("7")
    reply |= {"rules": [rule | {"firing": 1}], "alerts": [alert(big)]}
    expect(page.locator("#detail-key")).to_have_text(str(big))

    reply["rules"] = [rule | {"name": "other", "pending": 1}, rule | {"firing": 5000}]
    reply["alerts"] = [*map(alert, [big, *range(100, 5099)]), alert(7, "pending", "other")]
    reply["trouble"] = "The receiver answers 503."
    expect(page).to_have_title(re.compile(r"^\(5,000 firing\) "))
    expect(page.locator("#alerts-title")).to_have_text("5,000 firing · 1 pending")
    expect(page.locator("#delivery")).to_contain_text("answers 503")
    expect(page.locator(".alert .state")).to_have_text(["Firing"] * 3 + ["Pending"])
    expect(page.locator(".alert").first).to_contain_text("<b>It is slow.</b>10 min, since")
    page.locator(".alert").first.click()
    expect(page.locator("#detail-key")).to_have_text(str(big))
    expect(page.locator("#density b")).to_have_text("Posterior of variance")
    expect(page.locator("#keys [data-alert=firing] th")).to_have_text(str(big))
    page.get_by_text("4,997 more").click()
    expect(page.locator(".alert")).to_have_count(201)
    alerts, tiles = (page.locator(name).bounding_box() for name in ("#alerts", "#tiles"))
    assert alerts["y"] < tiles["y"] < 360

    page.route(ALERTS, lambda route: route.fulfill(status=500, json={"error": "A fault."}))
    expect(page.locator("#alerts-title")).to_have_text("Alerts are unknown")


def test_refused_batches_and_absent_fields_show_with_their_reasons(page, served):
    served.events(b"k,y\na,1\n")
    served.events(b'{"k": "a", "xx": 1}')
    served.context.log.__self__.clear()
    page.goto(served.url)
    expect(page.locator("#rejected small")).to_have_text("1 batch refused")
    expect(page.locator("#warnings")).to_contain_text("'x'")
    page.click("#rejected")
    expect(page.locator("#refused b")).to_contain_text("'x'")
    expect(page.locator("#about-missing")).to_contain_text("1 row had no value")


@pytest.mark.parametrize("page", [{"timezone_id": "America/Los_Angeles"}], indirect=True)
def test_gaps_changes_and_silence_are_shown_in_one_labelled_zone(page):
    def stamps(*hours):
        return pa.array([3600 * hour for hour in hours], pa.timestamp("s", "UTC"))

    with serving(normal(time="t", window="1h")) as served:
        keys, hours = [*"aaaa", *"ssss", *"abab"], [10, 10, 11, 11, *[41] * 4, *[50] * 4]
        served.context.coordinator.push([chunk(k=keys, t=stamps(*hours), x=[1.0, 2] * 5 + [9, 9])])
        changes = pa.table({"k": ["a"] * 5, "at": stamps(10, 11, 12, 13, 14)})
        served.context.model().feed.add("changepoints", changes)
        page.goto(f"{served.url}/?key=%5B%22a%22%5D")
        expect(page.locator("#lag small")).to_have_text("clock 2 Jan 1970, 18:00 PST")
        expect(page.locator("#estimate-about")).to_contain_text("from 2 Jan 1970, 18:00 PST")
        expect(page.locator("#changes")).to_have_text(re.compile("^5 changes.*(PST.*){5}"))
        expect(page.locator("#history .change")).to_have_count(5)
        # Two windows are joined, and the one after the gap stands alone.
        expect(page.locator("#history .line")).to_have_attribute(
            "d", re.compile("^M[^ML]+L[^ML]+M[^ML]+$")
        )
        expect(page.locator(".is-silent th")).to_have_text("ssilent 9 h")
        page.select_option("#zone", "UTC")
        page.click(".is-silent")
        expect(page.locator("#silence")).to_have_text("Silent for 9 h, since 2 Jan 1970, 17:00 UTC")
        assert "PST" not in page.locator("body").inner_text()


PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_a_phone_shows_long_keys_whole_and_a_tap_reads_a_chart(page):
    keys = [f"/api/v2/organisations/:id/projects/:id/{end}/summary" for end in ("builds", "users")]
    with serving(sb.Engine("lognormal", value="x", by="k")) as served:
        served.context.coordinator.push([chunk(k=sorted(keys * 3), x=[101.0, 103, 105] * 2)])
        for hours in (9, 3, 0):
            served.context.history.sample(served.context.model(), time.time() - 3600 * hours)
        page.goto(served.url)
        expect(page.locator(NAMES)).to_have_text(keys)
        expect(page.locator("#keys .value")).to_have_text(["median", "103.0", "103.0"])
        is_cut = "(b) => b.scrollWidth > b.clientWidth || b.scrollHeight > b.clientHeight"
        assert not any(each.evaluate(is_cut) for each in page.locator(f"{NAMES} button").all())
        expect(page.locator("html")).to_have_js_property("scrollWidth", 390)
        page.locator(NAMES).last.tap()
        page.locator("#density .chart").tap()
        expect(page.locator("#density output")).to_contain_text("P(above 103.")
        expect(page.locator("#history output")).to_have_text("The last 3.0 h.")
        page.tap("#span")
        expect(page.locator("#history output")).to_have_text("The last 9.0 h.")


def test_a_paused_or_lost_page_shows_one_moment_and_says_which(page, served):
    fill(served, 3)
    page.goto(served.url)
    expect(page.locator(NAMES)).to_have_count(3)
    page.click("#pause")
    expect(page.locator("#link")).to_contain_text("Paused at")
    served.context.coordinator.push([chunk(k=["key 00"] * 8, x=[100.0] * 8)])
    page.locator(NAMES).get_by_text("key 00").click()
    expect(page.locator("#estimate-about")).to_contain_text("10 events")
    assert page.locator(".is-shown .count").text_content() == "10"
    expect(page.locator("#used strong")).to_have_text("17")

    served.listener.drain(time.monotonic() + 1)
    page.select_option("#sort", "mean:asc")
    expect(page.locator("#trouble")).to_contain_text("What is shown is from")
    expect(page.locator("#sort")).to_have_value("n:desc")
    page.locator(NAMES).get_by_text("key 01").click()
    expect(page.locator("#detail-note")).to_contain_text("when the server answers")
    with listening(served.context, served.url):
        expect(page.locator("#detail-key")).to_have_text("key 01")
        expect(page.locator(NAMES)).to_have_text(["key 02", "key 01", "key 00"])


def test_a_key_that_is_forecast_has_a_fan_that_can_be_read(page):
    with serving(sb.Engine(WALK, value="x", by="k", time="t")) as served:
        served.events(b"k,t,x\na,8,1\na,9,4\na,10,3\nlone,10,1\n")
        page.goto(served.url)
        expect(page.locator("#forecast output")).to_have_text("24 ahead. Bands: 50%, 80%, 95%.")
        # In one script, since the chart may be drawn anew between two calls.
        bands = "[...document.querySelectorAll('#forecast .fan')]"
        heights = page.evaluate(f"() => {bands}.map(band => band.getBBox().height)")
        assert np.array(heights) / heights[0] == pytest.approx([1, 0.654, 0.344], abs=0.02)
        for key, reading in (("Home", "1.00, 8"), ("End", "3.0 (−6.6 to 12.6), 34")):
            page.locator("#forecast .chart").press(key)
            expect(page.locator("#forecast output")).to_have_text(reading)
        page.locator(NAMES).nth(1).click()
        expect(page.locator("#forecast .note")).to_contain_text("too few")
