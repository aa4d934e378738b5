"""Ctrl+C and SIGTERM as a request to stop, rather than as an exception at any line."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

log = logging.getLogger(__name__)

_SIGNALS = [
    s for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if (s := getattr(signal, name, None))
]


class StopRequest:
    """The first signal sets `requested`. Another one interrupts, in case a game has hung, unless
    the work in hand is `shielded`.
    """

    def __init__(self) -> None:
        self.requested = False
        self._shields = 0

    def __enter__(self) -> Self:
        in_main_thread = threading.current_thread() is threading.main_thread()
        # Under nohup, SIGHUP is ignored on purpose.
        wanted = [
            s for s in _SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN
        ]
        self._previous = {s: signal.signal(s, self._handle) for s in wanted if in_main_thread}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, *_: object) -> None:
        if self.requested and not self._shields:
            self._shields += 1  # what follows is the final save, which nothing may interrupt
            raise KeyboardInterrupt
        self.requested = True

    @contextmanager
    def shielded(self) -> Iterator[None]:
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1

    def shield_from_now_on(self) -> None:
        self._shields += 1
