"""How objects show themselves: as text in a terminal, and as HTML in a notebook.

An object says what there is to show in a `Description`, and both forms are rendered from that.
"""

import dataclasses
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PATIENCE_SECONDS = 0.5
"""How long printing waits for an object that another call is using."""

MOST_ENTRIES, _DEEPEST = 8, 4
"""A value with more entries than this, or nested more deeply, is abbreviated."""
_LONGEST_TEXT = 200
_WIDEST_COLUMN = 60
"""One very long key must not pad all the others."""

# The styles name no colour of text or background, so that they suit any theme.
_BOX_STYLE = "border-left:3px solid #8888;padding:2px 0 2px 10px;overflow-x:auto;line-height:1.45"
_TITLE_STYLE = "font-family:monospace;font-weight:bold;overflow-wrap:anywhere"
_LINE_STYLE = "margin:2px 0;max-width:60em;overflow-wrap:anywhere"
_TABLE_STYLE = (
    "color:inherit;border-collapse:collapse;margin:6px 0;font-variant-numeric:tabular-nums"
)
_CELL_STYLE = "padding:2px 10px;border-bottom:1px solid #8884;white-space:nowrap"


@dataclass(frozen=True)
class Column:
    """A column of a table, already formatted. Numbers go to the right, and text to the left."""

    heading: str
    cells: Sequence[str]
    is_number: bool


@dataclass(frozen=True)
class Description:
    """What an object shows of itself, from top to bottom. Every string is text, never markup."""

    title: str
    lines: Sequence[str] = ()
    table: Sequence[Column] = ()
    notes: Sequence[str] = ()

    def to_text(self) -> str:
        parts = [self.title, *self.lines, *align_columns(self.table), *self.notes]
        return "\n".join(filter(None, parts))

    def to_html(self) -> str:
        parts = [_element("div", _TITLE_STYLE, escape(self.title))]
        parts += (_element("div", _LINE_STYLE, escape(line)) for line in self.lines)
        parts += [_render_table(self.table)] if self.table else []
        parts += (_element("div", _LINE_STYLE, escape(note)) for note in self.notes)
        # The classes keep MathJax from reading the text between two dollar signs as a formula.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}" style="{_BOX_STYLE}">{"".join(parts)}</div>'


class Displayable:
    """The base that gives a class its `repr` and its HTML form, both from `_describe`."""

    def _title(self) -> str:
        """One line that takes no computing. By default, the call that would make a dataclass."""
        return format_value(self)

    def _describe(self, *, in_full: bool) -> Description:
        """Say what to show, quickly and without changing anything. HTML is shown `in_full`."""
        return Description(self._title())

    def __repr__(self) -> str:
        return self._describe_safely(in_full=False).to_text()

    def _repr_html_(self) -> str:
        return self._describe_safely(in_full=True).to_html()

    def _describe_safely(self, *, in_full: bool) -> Description:
        """Debuggers and tracebacks print half-made objects, and a user's model may raise."""
        title = f"{type(self).__name__}(…)"
        try:
            title = self._title()
            return self._describe(in_full=in_full)
        except Exception as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            return Description(title, notes=[f"No more can be shown: {reason}"])


class HasMarginals(Displayable):
    """The base of states and distributions, which are printed and plotted by their marginals."""

    def plot(
        self, parameter: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> "Figure":
        """Draw the density or the mass of each parameter, and return the Matplotlib figure.

        For a state it is the posterior, and a proper prior is drawn too. Of a batch, the first few
        members are drawn.

        Args:
            parameter: The parameter to draw, or a list of them. By default each has a panel.
            level: The probability of the interval that is shaded.
        """
        from streambayes.report.plots.densities import draw_marginals

        parameters = [parameter] if isinstance(parameter, str) else list(parameter or ())
        return draw_marginals(self, parameters, level)

    def _marginals_by_name(self) -> Mapping[Any, Any]:
        """What a state's `marginals` is, for a subclass that is neither a state nor univariate."""
        raise NotImplementedError

    def _describe(self, *, in_full: bool) -> Description:
        from streambayes.report.objects.marginals import describe_marginals

        return describe_marginals(self, in_full=in_full)


def format_call(name: str, arguments: Mapping[str, Any], depth: int = 0) -> str:
    """Format a call with keyword arguments, leaving out those that are None.

    >>> format_call("Beta", {"a": np.float64(2), "b": np.ones((3, 40)), "c": None, "f": abs})
    'Beta(a=2, b=float64[3,40], f=abs)'
    """
    given = {key: value for key, value in arguments.items() if value is not None}
    return f"{name}({', '.join(f'{k}={format_value(v, depth + 1)}' for k, v in given.items())})"


def format_value(value: Any, depth: int = 0) -> str:
    """Format a value in one short line. A large or traced array shows only its type and shape.

    >>> format_value({"by": ["a"], "sd": np.array([1 / 3, 2e6]), "levels": tuple(range(20))})
    "{'by': ['a'], 'sd': [0.333333, 2e+06], 'levels': (0, 1, 2, 3, 4, 5, 6, 7, …)}"
    """
    kind, is_deep = type(value), depth >= _DEEPEST
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        if is_deep:
            return f"{kind.__name__}(…)"
        return format_call(kind.__name__, _list_fields(value), depth)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return _format_array(value)
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return format(float(value), ".6g")
    if isinstance(value, Mapping):
        return _join("{}", (f"{k!r}: {format_value(v, depth + 1)}" for k, v in value.items()))
    if isinstance(value, list | tuple):
        entries = (format_value(each, depth + 1) for each in value)
        return _join("[]" if isinstance(value, list) else "()", entries)
    has_repr = any("__repr__" in vars(base) for base in kind.__mro__[:-1])
    if callable(value) or isinstance(value, Displayable) or not has_repr:
        return str(getattr(value, "__name__", f"{kind.__name__}(…)"))
    return abbreviate(repr(value), _LONGEST_TEXT)


def _list_fields(value: Any) -> dict[str, Any]:
    """Return the arguments of a dataclass or a named tuple, without options at their defaults."""
    if not dataclasses.is_dataclass(value):
        return dict(value._asdict())
    fields = [f for f in dataclasses.fields(value) if f.init and f.repr and f.name[0] != "_"]
    values = {field.name: getattr(value, field.name) for field in fields}
    unset = {f.name for f in fields if f.metadata.get("static") and values[f.name] == f.default}
    return {name: each for name, each in values.items() if name not in unset}


def abbreviate(text: str, most: int) -> str:
    """Cut out the middle of a text that has more than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def align_columns(columns: Collection[Column]) -> list[str]:
    """Lay out a table as lines of text, of which the first has the headings."""
    if not columns:
        return []
    from rich.cells import cell_len

    padded = []
    for column in columns:
        texts = [column.heading, *column.cells]
        width = min(_WIDEST_COLUMN, max(map(cell_len, texts)))
        pairs = ((text, " " * (width - cell_len(text))) for text in texts)
        padded.append([pad + text if column.is_number else text + pad for text, pad in pairs])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _format_array(array: Any) -> str:
    outline = f"{array.dtype}[{','.join(map(str, array.shape))}]"
    if np.prod(array.shape) > MOST_ENTRIES or not hasattr(array, "__array__"):
        return outline
    try:
        return format_value(np.asarray(array).tolist())
    except TypeError:  # It is traced, or a random key.
        return outline


def _join(brackets: str, entries: Iterator[str]) -> str:
    shown = [each for _, each in zip(range(MOST_ENTRIES), entries, strict=False)]
    shown += ["…"] * (next(entries, None) is not None)
    comma = "," * (brackets == "()" and len(shown) == 1)
    return f"{brackets[0]}{', '.join(shown)}{comma}{brackets[1]}"


def _element(tag: str, style: str, markup: str) -> str:
    return f'<{tag} style="{style}">{markup}</{tag}>'


def _render_table(columns: Sequence[Column]) -> str:
    styles = [f"{_CELL_STYLE};text-align:{'right' if c.is_number else 'left'}" for c in columns]

    def render_row(tag: str, texts: Sequence[str]) -> str:
        cells = zip(styles, map(escape, texts), strict=True)
        return f"<tr>{''.join(_element(tag, *cell) for cell in cells)}</tr>"

    head = render_row("th", [column.heading for column in columns])
    body = (render_row("td", row) for row in zip(*(c.cells for c in columns), strict=True))
    return _element("table", _TABLE_STYLE, f"<thead>{head}</thead><tbody>{''.join(body)}</tbody>")
