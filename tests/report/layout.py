"""Checks in a browser that a page's text can be read on a phone and on paper."""

PHONE = {"width": 390, "height": 844}
_A4_INSIDE_MARGINS = {"width": 718, "height": 1047}
_FIND_CUT_TEXT = """(root) => {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), cut = [];
    while (walker.nextNode()) {
        const text = walker.currentNode, range = new Range();
        range.selectNode(text);
        const box = range.getBoundingClientRect();
        if (!box.width) continue;
        let isCut = box.left < 0 || box.right > document.documentElement.clientWidth;
        for (let frame = text.parentElement; frame; frame = frame.parentElement) {
            if (getComputedStyle(frame).overflow === "visible" && !frame.matches("td")) continue;
            const { left, right, bottom } = frame.getBoundingClientRect();
            isCut ||= box.left < left - 1 || box.right > right + 1 || box.bottom > bottom + 1;
        }
        if (isCut) cut.push(text.data);
    }
    return cut;
}"""


def find_cut_text(page, selector="main"):
    """The texts that pass the side of the page, or leave their cell, chart or scrolling box."""
    return page.locator(selector).evaluate(_FIND_CUT_TEXT)


def use_paper(page):
    page.emulate_media(media="print")
    page.set_viewport_size(_A4_INSIDE_MARGINS)
