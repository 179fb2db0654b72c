"""Error tolerance for a component: one error drops one frame, and persistent errors are a fault."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Consecutive errors become a fault once they reach both of these thresholds.
MIN_FAULT_ERROR_COUNT = 3
MIN_FAULT_DURATION_S = 0.5
LOG_INTERVAL_S = 60.0
MAX_ERROR_TEXT_LENGTH = 300

log = logging.getLogger(__name__)


class ErrorCounter:
    """Counts a component's consecutive errors. One successful call clears the count and `fault`."""

    def __init__(self, component_name: str) -> None:
        self.last_error: Exception | None = None  # None if the latest call succeeded
        self.fault: str | None = None
        self.consecutive_error_count = 0
        self._component_name = component_name
        self._first_error_s = 0.0
        self._next_log_s = 0.0

    @contextmanager
    def suppress_errors(self) -> Iterator[None]:
        """Record and suppress any `Exception` raised in the block."""
        try:
            yield
        except Exception as error:
            self._record_error(error, time.perf_counter())
        else:
            self.last_error = None
            self.fault = None
            self.consecutive_error_count = 0

    def _record_error(self, error: Exception, now_s: float) -> None:
        if self.consecutive_error_count == 0:
            self._first_error_s = now_s
        self.last_error = error.with_traceback(None)
        self.consecutive_error_count += 1
        error_text = " ".join(f"{type(error).__name__}: {error}".split())[:MAX_ERROR_TEXT_LENGTH]
        if (
            self.consecutive_error_count >= MIN_FAULT_ERROR_COUNT
            and now_s - self._first_error_s >= MIN_FAULT_DURATION_S
        ):
            if isinstance(error, OSError) and error.errno is None:  # a message written for users
                self.fault = str(error)
            else:
                self.fault = f"{self._component_name} keeps failing: {error_text}"
        if now_s > self._next_log_s:
            self._next_log_s = now_s + LOG_INTERVAL_S
            log.warning(
                "%s failed, and will be retried: %s", self._component_name.capitalize(), error_text
            )
