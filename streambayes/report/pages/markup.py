"""The elements that pages are built from, as a tree of lists that goes out as HTML or as JSON.

A string in the tree is always text, so names from the data can never become markup.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import chain
from typing import Any

from streambayes.engine import Counts

HtmlNode = list[Any]
"""A tag's name, its attributes, and then its children."""
TableCell = HtmlNode | str

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""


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
    return f"<{name}{written}>{''.join(map(render_html, children))}</{name}>"


def render_page(title: str, parts: Sequence[HtmlNode], counts: Counts, classes: str = "") -> str:
    """Render a whole page: the title, the parts, and what became of the rows."""
    footer = tag("p", "quiet", f"Rows: {counts}. Made by streambayes.")
    main = tag("main", "results", tag("h1", "", title), *parts, footer)
    body = render_html(tag("body", f"report {classes}".strip(), main))
    return f"{_HEAD}<title>{escape(title)}</title><style>{read_style()}</style>{body}</html>\n"


def read_style() -> str:
    """Read the style sheet, which the dashboard uses too."""
    return files(__package__).joinpath("page.css").read_text("utf-8")


def make_table(
    classes: str, headings: Iterable[str], lines: Iterable[Iterable[TableCell]]
) -> HtmlNode:
    """Make a table. It scrolls if it must, so it takes the keyboard's focus."""
    head = tag("tr", "", *(tag("th", "", heading) for heading in headings))
    body = (tag("tr", "", *(tag("td", "", cell) for cell in cells)) for cells in lines)
    table = tag("table", "", tag("thead", "", head), tag("tbody", "", *body))
    return tag("div", classes, table, tabindex=0)


def make_figures(charts: Mapping[str, HtmlNode | None]) -> HtmlNode:
    """Make a row of charts, which are given by their captions. A missing one is left out."""
    figures = (tag("figure", "", svg, tag("figcaption", "", t)) for t, svg in charts.items() if svg)
    return tag("div", "figures", *figures)


def make_legend(colour: str, *label: HtmlNode | str | None) -> HtmlNode:
    """Make a label that starts with a dot in the colour of its line."""
    return tag("span", "", tag("i", f"swatch {colour}"), *label)


def make_glossary(terms: Mapping[str, str]) -> list[HtmlNode]:
    """Make the section that explains a page's terms."""
    pairs = ((tag("dt", "", term), tag("dd", "", meaning)) for term, meaning in terms.items())
    return [tag("h2", "", "How to read this"), tag("dl", "", *chain.from_iterable(pairs))]
