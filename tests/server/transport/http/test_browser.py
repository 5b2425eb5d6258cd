"""The dashboard in Chromium."""

import json
import re
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from streambayes.server.access import Access
from tests.experiments.helpers import make_experiments
from tests.server.contexts import chunk, context_of, normal
from tests.server.listeners import TOKEN, eventually, listening, used
from tests.server.transport.http.serving import program, serving

pytestmark = pytest.mark.slow
FLAGS = "gpu quic background-networking component-update sync"
HURRY = "const wait = setTimeout; setTimeout = (action, ms) => wait(action, ms / 5);"
NAMES = "#keys tbody th"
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
def page(browser):
    """It fails the test if a script throws, or tries what the page's policy forbids."""
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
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
        with listening(replace(context, titles=list("ABC")), "http://:0") as listener:
            page.goto(listener.url)
            expect(page.locator("#experiments")).to_be_visible()
            page.select_option("#model", "B")
            expect(page.locator("#history output")).to_have_text("3 windows.")
            expect(page.locator("#estimate")).to_have_text("8.5")
            page.select_option("#model", "C")
            expect(page.locator("#detail-key")).to_have_text("All events")
            page.go_back()
            expect(page.locator(NAMES)).to_have_text(["a"])
