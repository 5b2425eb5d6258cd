"""The reports in Chromium: on a phone, on paper, and with and without a script."""

import pytest
from playwright.sync_api import expect

from tests.experiments.helpers import events, make_experiments
from tests.report.examples import many_tests, poor_replay
from tests.report.layout import PHONE, find_cut_text, use_paper
from tests.server.transport.http.test_browser import browser, page  # noqa: F401


def segments_over_time():
    options = {"by": "country", "unit": "user", "time": "t", "guardrail": "clicked"}
    ab = make_experiments(experiment="test", weights=True, max_units=10**5, **options)
    ab.update(events(0))
    return ab


def rare_metric_and_long_names():
    ab = make_experiments(trials="90000000", time="day")
    arms = ["a", "a_very_long_name_" * 5] * 3
    ab.update({"arm": arms, "day": [1, 1, 2, 2, 3, 3], "x": [2, 3000, 1, 4000, 3, 3500]})
    return ab


@pytest.mark.parametrize("make", [segments_over_time, rare_metric_and_long_names, poor_replay])
def test_nothing_is_cut_on_a_phone_or_on_paper(page, make):  # noqa: F811
    page.set_content(make().report())
    use_paper(page)
    assert find_cut_text(page) == []
    for selector in ("td", ".legend .swatch"):
        assert page.locator(f"{selector}:visible").count() == page.locator(selector).count() > 0
    # A printer leaves backgrounds out.
    expect(page.locator(".legend .swatch").first).to_have_css("border-top-style", "solid")
    page.emulate_media(media="screen")
    page.set_viewport_size(PHONE)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert find_cut_text(page) == []
    expect(page.locator(".badge, .lead").first).to_be_in_viewport(ratio=1)


def test_an_experiment_is_found_and_opened_and_only_what_is_found_prints(page):  # noqa: F811
    page.set_content(many_tests(300).report())
    shown = page.locator(".entry:visible")
    page.get_by_role("combobox").select_option("ship")
    expect(shown).to_have_count(100)
    page.get_by_role("searchbox").fill("TEST 298")
    expect(page.get_by_role("status")).to_have_text("1 of them shown.")
    expect(shown.get_by_role("table")).to_have_count(0)
    shown.locator("summary").first.click()
    expect(shown.get_by_role("table")).to_contain_text("10,298")
    use_paper(page)
    expect(page.get_by_role("table")).to_have_count(2)


def test_the_report_reads_and_prints_whole_without_a_script(browser):  # noqa: F811
    with browser.new_context(java_script_enabled=False) as context:
        plain = context.new_page()
        plain.set_content(many_tests(12).report())
        expect(plain.get_by_role("searchbox")).to_have_count(0)
        plain.get_by_text("test 0002").click()
        expect(plain.get_by_role("table")).to_contain_text("10,002")
        use_paper(plain)
        expect(plain.get_by_role("table")).to_have_count(24)
