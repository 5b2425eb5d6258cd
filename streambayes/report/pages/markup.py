"""The elements that pages are built from, as a tree of lists that goes out as HTML or as JSON.

A string in the tree is always text, so names from the data can never become markup.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import chain
from typing import Any

HtmlNode = list[Any]
"""A tag's name, its attributes, and then its children."""
TableCell = HtmlNode | str

_UNCLOSED = {"input", "tr", "th", "td"}
"""HTML needs no end tag for these, which in a page of many tables would be a tenth of its size."""
_FEW_COLUMNS = 7


def tag(
    name: str, classes: str = "", *children: HtmlNode | str | None, **attributes: object
) -> HtmlNode:
    """Make an element, without its empty children. `_` in an attribute's name stands for `-`."""
    named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    return [name, named | ({"class": classes} if classes else {}), *filter(None, children)]


def render_html(node: HtmlNode | str) -> str:
    """Render a tree as HTML, with all text and attributes escaped.

    >>> render_html(tag("p", "quiet", "a < b", tag("a", "", "&", href="#e1")))
    '<p class="quiet">a &lt; b<a href="#e1">&amp;</a></p>'
    """
    if isinstance(node, str):
        return escape(node)
    name, attributes, *children = node
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    end = "" if name in _UNCLOSED else f"</{name}>"
    return f"<{name}{written}>{''.join(map(render_html, children))}{end}"


def make_table(headings: Sequence[str], lines: Iterable[Iterable[TableCell]]) -> HtmlNode:
    """Make a table whose first column names its rows. Where it cannot fit, each row wraps.

    The cells of a wide table carry their headings, to show when a row takes several lines.
    """
    is_wide = len(headings) > _FEW_COLUMNS
    labels = [{"data_heading": heading} if is_wide else {} for heading in headings]
    head = tag("tr", "", *(tag("th", "", heading) for heading in headings))
    body = (
        tag("tr", "", *(tag("td", "", cell, **labels[i]) for i, cell in enumerate(cells)))
        for cells in lines
    )
    table = tag("table", "", tag("thead", "", head), tag("tbody", "", *body))
    return tag("div", "numbers" + " wide" * is_wide, table)


def make_disclosure(summary: Iterable[TableCell], parts: Iterable[HtmlNode]) -> list[HtmlNode]:
    """Make a line that opens to show some parts.

    They follow the `<details>`, and the style sheet hides them, since not every browser can
    print what is inside a closed one.
    """
    return [tag("details", "", tag("summary", "", *summary)), tag("div", "", *parts)]


def make_figure(chart: HtmlNode, caption: str, legend: Iterable[tuple[str, str]] = ()) -> HtmlNode:
    """Make a chart's figure. `legend` has the colour and the name of each line."""
    names = [make_swatch(colour, name) for colour, name in legend]
    key = tag("div", "legend", *names) if names else None
    return tag("figure", "", chart, key, tag("figcaption", "", caption))


def make_swatch(colour: str, name: str) -> HtmlNode:
    """Make a name that starts with a dot in the colour of its line."""
    return tag("span", "", tag("i", f"swatch {colour}"), name)


def make_terms(terms: Mapping[str, str], classes: str = "") -> HtmlNode:
    """Make a list of terms, each with its meaning."""
    pairs = ((tag("dt", "", term), tag("dd", "", meaning)) for term, meaning in terms.items())
    return tag("dl", classes, *chain.from_iterable(pairs))
