"""Holding back an interrupt, for work that must not be cut in two."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C or SIGTERM takes effect when the block ends. A second one does at once."""
    held: list[int] = []

    def release() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held.pop())

    def hold(number: int, _: object) -> None:
        if held:
            release()
        else:
            held.append(number)

    def is_ours(number: int) -> bool:
        return signal.getsignal(number) is not None  # A handler from C could not be put back.

    is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    earlier = {number: signal.signal(number, hold) for number in numbers if is_ours(number)}
    try:
        yield
    finally:
        release()
