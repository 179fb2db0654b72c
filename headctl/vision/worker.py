"""Run vision on its own thread, so that a detector that blocks cannot block a stop."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from firmware_bridge.wake_signal import WakeSignal

DETECTOR_TIMEOUT_S = 2.0  # three times the period of the lowest usable frame rate
Result = TypeVar("Result")


class VisionJob(Generic[Result]):
    """A call and its outcome, for one waiting thread. It costs less than a `Future`."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self.is_done = False
        self._function = function
        self._error: BaseException | None = None
        self._done_signal = WakeSignal()

    def run(self) -> None:
        try:
            self._result = self._function()
        except BaseException as error:
            self._error = error
        self.is_done = True
        self._done_signal.set()

    def wait_until_done(self, timeout_s: float) -> bool:
        return self.is_done or self._done_signal.wait(timeout_s)

    def get_result(self) -> Result:
        """Return the finished call's result, or raise its exception."""
        if self._error is not None:
            raise self._error
        return self._result


class VisionWorker:
    """A serial executor on a daemon thread, so that a blocked call does not delay process exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[VisionJob[Any] | None] = SimpleQueue()
        self._last_job: VisionJob[Any] | None = None
        self._last_submit_time_s = 0.0
        self._thread = threading.Thread(target=self._run_jobs, name="headctl-vision", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._last_job is not None and not self._last_job.is_done

    @property
    def fault(self) -> str | None:
        if self.is_busy and time.perf_counter() > self._last_submit_time_s + DETECTOR_TIMEOUT_S:
            return f"the detector is blocked: it has not returned for {DETECTOR_TIMEOUT_S:g} s"
        return None

    def submit_job(self, function: Callable[[], Result]) -> VisionJob[Result]:
        job = VisionJob(function)
        self._last_submit_time_s = time.perf_counter()  # first, since `fault` takes no lock
        self._last_job = job
        self._jobs.put(job)
        return job

    def close(self, timeout_s: float = 0.0) -> None:
        """End the thread once its current call returns, and wait up to `timeout_s` for that."""
        self._jobs.put(None)
        self._thread.join(timeout_s)

    def _run_jobs(self) -> None:
        for job in iter(self._jobs.get, None):
            job.run()
