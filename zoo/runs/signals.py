"""Turns Ctrl-C and SIGTERM into `Interrupted`, at once or after a short grace."""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from zoo.errors import Interrupted

#: How long an epoch may go on after a signal before it is abandoned.
GRACE_SECONDS = 2.0


def _interrupt(number: int, _frame: Any = None) -> NoReturn:
    raise Interrupted(number, "Interrupted.")


@contextmanager
def handling(handler: Callable[[int, Any], None] = _interrupt) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        numbers = ()  # type: ignore[assignment]
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    except SystemExit as stop:
        # Lightning answers a KeyboardInterrupt with exit status 1.
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


class StopRequest:
    """Notes a signal, for the end of the epoch. A second one, or the grace's end, interrupts."""

    def __init__(self) -> None:
        self.signal = 0
        self._timer: threading.Timer | None = None
        self._may_interrupt = True

    def note(self, number: int, _frame: Any = None) -> None:
        if not self.signal:
            self.signal = number
            if self._may_interrupt:
                self._timer = threading.Timer(GRACE_SECONDS, _thread.interrupt_main, [number])
                self._timer.daemon = True
                self._timer.start()
        elif self._may_interrupt:
            self._may_interrupt = False
            _interrupt(self.signal)

    def hold(self) -> None:
        """Interrupt no more, because the run is saving its state."""
        self._may_interrupt = False
        if self._timer is not None:
            self._timer.cancel()
