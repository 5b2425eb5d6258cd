"""A progress bar for a terminal or a notebook, which appears once a task has proved to be long."""

import sys
import threading
import time
from typing import Protocol, Self

_QUIET_SECONDS = 1.0
_TICK_SECONDS, _REDRAW_SECONDS = 1.0, 0.2
_BAR_CHARACTERS = 30


class _Display(Protocol):
    def show(self, text: str, fraction: float | None) -> None: ...

    def clear(self) -> None: ...


class ProgressBar:
    """Counts the work that is done, and shows it after the first second. Any thread may use it.

    It shows nothing unless it is `wanted`, and nothing in a pipe or a log. As a context manager it
    is closed at the end of the block.

    With `ticks`, a thread also draws it while the count stands still, as when a model is being
    compiled. That costs too much for a task that is usually quick. Until something has been
    counted, the bar has the text `before_first`.
    """

    def __init__(
        self,
        unit: str = "rows",
        *,
        wanted: bool = True,
        ticks: bool = False,
        before_first: str = "Working",
    ) -> None:
        self._before_first = before_first
        self.count, self._unit, self._start = 0, unit, time.monotonic()
        self._fraction: float | None = None
        self._is_wanted, self._lock = wanted, threading.Lock()
        self._display: _Display | None = None
        self._closed = threading.Event() if ticks and self.can_be_seen else None
        if self._closed:
            threading.Thread(
                None, self._tick, "streambayes-bar", [self._closed], daemon=True
            ).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # For good, although another thread may have yet to learn that the task is over.
        self._is_wanted = False
        if self._closed:
            self._closed.set()
        self.hide()

    @property
    def can_be_seen(self) -> bool:
        """Whether it will appear if the task is long enough."""
        return self._is_wanted and (_is_in_notebook() or bool(sys.stderr and sys.stderr.isatty()))

    def advance(self, count: int, fraction: float | None) -> None:
        """Add to the count. `fraction` is the share of all the work, or None if that is unknown."""
        with self._lock:
            self.count, self._fraction = self.count + count, fraction
            if self._display or fraction != 1:
                self._draw()

    def hide(self) -> None:
        """Clear the line, for a result or an error. The next `advance` draws it again."""
        with self._lock:
            display, self._display = self._display, None
            if display:
                display.clear()

    def _tick(self, closed: threading.Event) -> None:
        closed.wait(_QUIET_SECONDS)
        while not closed.wait(_TICK_SECONDS):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        if (seconds := time.monotonic() - self._start) < _QUIET_SECONDS or not self.can_be_seen:
            return
        if self._display is None:
            self._display = _NotebookDisplay() if _is_in_notebook() else _TerminalDisplay()
        done = f"{self.count:,} {self._unit}" if self.count else self._before_first
        self._display.show(f"{done}, {seconds:.0f} s", self._fraction)


class _TerminalDisplay:
    """Rich's bar, on standard error."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        still = not console.is_interactive
        self._bar = Progress(console=console, transient=True, redirect_stdout=False, disable=still)
        self._task = self._bar.add_task("", total=None)

    def show(self, text: str, fraction: float | None) -> None:
        total = None if fraction is None else 1
        self._bar.update(self._task, total=total, completed=fraction, description=text)
        self._bar.start()

    def clear(self) -> None:
        self._bar.stop()


class _NotebookDisplay:
    """An output of the cell that is replaced as it goes. Rich's own would need ipywidgets."""

    def __init__(self) -> None:
        self._handle = sys.modules["IPython"].display.DisplayHandle()
        self._drawn_at: float | None = None

    def show(self, text: str, fraction: float | None) -> None:
        now, is_first = time.monotonic(), self._drawn_at is None
        if self._drawn_at is not None and now - self._drawn_at < _REDRAW_SECONDS:
            return
        if fraction is not None:
            filled = round(min(fraction, 1) * _BAR_CHARACTERS)
            text += f" {'█' * filled}{'░' * (_BAR_CHARACTERS - filled)} {fraction:.0%}"
        self._drawn_at = now
        (self._handle.display if is_first else self._handle.update)({"text/plain": text}, raw=True)

    def clear(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)


def _is_in_notebook() -> bool:
    """Whether this is a Jupyter kernel. Does not import IPython, which a kernel has done."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
