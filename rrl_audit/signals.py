"""Requests to stop: an interrupt, a hang-up, or the system's own."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def stops_handled(handler: Any) -> Iterator[None]:
    """Let `handler` take the requests to stop, but for those that the program is to ignore."""
    with ExitStack() as restore:
        for number in _STOPS:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                with suppress(ValueError):  # only the main thread can take signals
                    restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def stops_deferred() -> Iterator[None]:
    """Hold them back until the block is done."""
    with ExitStack() as due, stops_handled(lambda n, _: due.callback(signal.raise_signal, n)):
        yield
