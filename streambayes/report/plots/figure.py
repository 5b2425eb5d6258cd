"""What all plots share: their colours, their captions, and how they are shown and saved."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, BinaryIO

import matplotlib
from matplotlib.figure import Figure

from streambayes.display import abbreviate
from streambayes.errors import UsageError
from streambayes.io.write.escaping import escape_controls

INK, PALE = "#14406b", "#7fb0dc"
_FORMATS = ("png", "svg", "pdf")
_STYLE: Any = {
    # A key such as "$\frac" is text, and not a formula.
    "text.parse_math": False,
    "svg.hashsalt": "streambayes",
    "font.size": 9,
    # The plots' own colours are chosen for a white background, whatever style a notebook has.
    **dict.fromkeys(("figure.facecolor", "axes.facecolor"), "white"),
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), "black"),
    **dict.fromkeys(("xtick.color", "ytick.color"), "black"),
}
_NOTEBOOK_DPI = 100


@contextmanager
def plot_style() -> Iterator[None]:
    """Use the plots' style in a block or, as a decorator, in a function."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


class PlotFigure(Figure):
    """A figure that pyplot does not track, so it needs no display and never has to be closed.

    A notebook therefore shows it only as a cell's result, and not again when the cell ends.
    """

    def draw(self, renderer: Any) -> None:
        # Ticks are made as they are drawn, and take the style that holds then.
        with plot_style():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """Jupyter's picture. It has its own way to show a figure only once pyplot is in use."""
        self.savefig(picture := io.BytesIO(), format="png", dpi=_NOTEBOOK_DPI)
        return picture.getvalue()


def make_figure(width: float, height: float) -> Figure:
    """Make an empty figure, of a size in inches."""
    return PlotFigure(figsize=(width, height), layout="constrained")


def choose_plot_format(path: str) -> str:
    """Tell a plot's format from the name of its file."""
    extension = PurePath(path).suffix[1:].lower()
    if extension not in _FORMATS:
        raise UsageError(f"Cannot tell what to draw from the name {path}. Use .png, .svg or .pdf.")
    return extension


def save_plot(draw: Callable[[], Figure], file: BinaryIO, format: str) -> None:
    """Draw a figure in the plots' style, and write it without a date, so that a rerun is equal."""
    with plot_style():
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        draw().savefig(file, format=format, dpi=130, metadata=undated)


def describe_intervals(level: float) -> str:
    """Begin a caption, by saying what the dots and the bands are."""
    return f"Posterior means and {100 * level:.10g}% credible intervals"


def add_caption(figure: Figure, title: str, notes: Sequence[str]) -> Figure:
    """Put a title above a figure, and some sentences below it."""
    figure.suptitle(shorten(title, 90), x=0.01, ha="left", fontweight="bold", fontsize=11)
    caption = textwrap.fill(". ".join(notes) + ".", int(15 * figure.get_figwidth()))
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=8, color="0.35")
    return figure


def shorten(text: str, most: int) -> str:
    """Make text printable, and cut out its middle if it has more than `most` characters."""
    return abbreviate(escape_controls(text), most)
