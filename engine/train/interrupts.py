"""Ctrl-C and SIGTERM, held back until the step in hand is whole."""

import signal
import threading
import time
from typing import Any, Self

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """While it is entered, a first signal is only noted."""

    def __init__(self) -> None:
        self.received = 0  # a signal's number
        self._when = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if not self.received:
            self.received, self._when = number, time.monotonic()
        elif time.monotonic() - self._when > 1:  # asked again, not just passed on by a launcher
            stop(number)


def stop(number: int) -> None:
    """Do what the signal would have done."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
