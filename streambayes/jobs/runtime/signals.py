"""What SIGTERM, Ctrl-C and SIGHUP do to a command that goes on for long."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue


@contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Make SIGTERM and Ctrl-C set `stop`, and SIGHUP too if it would else end the process.

    A second SIGTERM or Ctrl-C ends the process at once, which a state folder survives.
    """
    forceful = [signal.SIGTERM, signal.SIGINT]

    def ask(number: int, _: object) -> None:
        # A terminal that closes may send SIGHUP twice.
        for each in forceful if number in forceful else ():
            signal.signal(each, lambda again, _: os._exit(128 + again))
        # The interrupted code may hold the event's own lock.
        threading.Thread(target=stop.set).start()

    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []
    before = {number: signal.signal(number, ask) for number in (*forceful, *hangup)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Hangups:
    """Catches SIGHUP during a block, and keeps it until some thread asks."""

    def __init__(self) -> None:
        # Unlike an event, this queue may be used by a handler that has interrupted its user.
        self._queue: SimpleQueue[bool] = SimpleQueue()
        is_detached = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # As by nohup.
        self._terminals = [] if is_detached else list(filter(os.isatty, range(3)))

    def __enter__(self) -> "Hangups":
        self._before = signal.signal(signal.SIGHUP, lambda *_: self._queue.put(True))
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGHUP, self._before)

    @property
    def is_terminal_closed(self) -> bool:
        """Whether the terminal in which the command was started has gone."""
        return not all(map(os.isatty, self._terminals))

    def wait(self) -> bool:
        """Return True after one or more signals, or False after `end`."""
        found = [self._queue.get()]
        while not self._queue.empty():
            found.append(self._queue.get())
        return all(found)

    def end(self) -> None:
        """Make `wait` return False."""
        self._queue.put(False)
