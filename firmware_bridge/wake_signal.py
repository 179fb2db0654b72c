"""A cheap way for one thread to wake another, for hand-offs that happen on every frame."""

import threading
from contextlib import suppress


class WakeSignal:
    """An event that each wait resets. It is one lock, where `threading.Event` is Python code."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # unlocked while the signal is set
        self._lock.acquire()

    def set(self) -> None:
        with suppress(RuntimeError):  # it is already set
            self._lock.release()

    def wait(self, timeout_s: float) -> bool:
        """Return True if the signal was set within `timeout_s`, or since the previous wait."""
        return self._lock.acquire(timeout=max(timeout_s, 0))
