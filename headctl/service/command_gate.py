"""Reject a motion command that predates the last Stop, has expired, or whose sender timed out.

Each response has the server's clock in `X-Clock`. A command may give its issue time on that clock
in `X-Issued-At`. Without that header, its issue time is its arrival time.
"""

import asyncio
import math
import threading
import time

from fastapi import HTTPException, Request

MAX_COMMAND_AGE_S = 2.5  # the page reports a failure after 3 s
HEARTBEAT_INTERVAL_S = 0.1
MIN_STALL_S = 0.4
BACKLOG_WINDOW_S = 0.5  # after a stall, the time to read the commands that arrived during it
DISCONNECT_WAIT_S = 0.05  # for the server to read the end of a closed connection
ISSUED_AT_HEADER = "X-Issued-At"


class StallMonitor:
    """Detects a suspension of the whole process, as a gap in a heartbeat."""

    def __init__(self, shutdown_event: threading.Event) -> None:
        self._lock = threading.Lock()
        self._last_heartbeat_time_s = time.perf_counter()
        self._stall_start_s = -math.inf
        self._stall_end_s = -math.inf
        threading.Thread(
            target=self._run_heartbeat, args=(shutdown_event,), name="heartbeat", daemon=True
        ).start()

    def poll_stall_start_s(self) -> float | None:
        """Record a heartbeat, and return the start time of the last stall.

        Return None if that stall ended over `BACKLOG_WINDOW_S` ago, since a command that arrives
        now was then not sent during it.
        """
        with self._lock:
            now_s = time.perf_counter()
            if now_s - self._last_heartbeat_time_s > MIN_STALL_S:
                self._stall_start_s = self._last_heartbeat_time_s
                self._stall_end_s = now_s
            self._last_heartbeat_time_s = now_s
            return self._stall_start_s if now_s < self._stall_end_s + BACKLOG_WINDOW_S else None

    def has_stalled_since(self, time_s: float) -> bool:
        self.poll_stall_start_s()  # the heartbeat thread may not have resumed yet
        return self._stall_end_s > time_s

    def _run_heartbeat(self, shutdown_event: threading.Event) -> None:
        while not shutdown_event.wait(HEARTBEAT_INTERVAL_S):
            self.poll_stall_start_s()


class CommandGate:
    def __init__(self, shutdown_event: threading.Event) -> None:
        self.stall_monitor = StallMonitor(shutdown_event)
        self._last_stop_time_s = -math.inf

    def record_stop(self, request: Request) -> None:
        """Record a Stop's issue time. A Stop is never rejected, whatever its age or its header."""
        try:
            issue_time_s = _get_issue_time_s(request)
        except HTTPException:
            issue_time_s = time.perf_counter()
        self._last_stop_time_s = max(self._last_stop_time_s, issue_time_s)

    async def check_command(self, request: Request) -> None:
        """Raise HTTPException if the command must not take effect."""
        issue_time_s = _get_issue_time_s(request)
        # Without a stall, a closed connection only means a client that does not read responses.
        # A loaded computer may take seconds to read the requests that arrived during a stall.
        if self.stall_monitor.has_stalled_since(request.state.arrival_s - MAX_COMMAND_AGE_S):
            await request.body()  # the disconnect is the next ASGI message after the body
            await asyncio.sleep(DISCONNECT_WAIT_S)
            if await request.is_disconnected():
                raise HTTPException(409, "the sender disconnected while headctl was suspended")
        if issue_time_s < self._last_stop_time_s:
            raise HTTPException(409, "the command was issued before the last stop: send it again")
        age_s = time.perf_counter() - issue_time_s
        if age_s > MAX_COMMAND_AGE_S:
            raise HTTPException(
                409,
                f"the command arrived {age_s:.1f} s late, and the limit is "
                f"{MAX_COMMAND_AGE_S:g} s: send it again",
            )


def _get_issue_time_s(request: Request) -> float:
    """Return the time in `X-Issued-At`, limited to the arrival time, which is also the default."""
    arrival_time_s: float = request.state.arrival_s
    try:
        issue_time_s = float(request.headers.get(ISSUED_AT_HEADER, arrival_time_s))
    except ValueError:
        issue_time_s = math.nan
    if not math.isfinite(issue_time_s):
        raise HTTPException(
            422, f"{ISSUED_AT_HEADER}: expected a finite number of seconds, as in X-Clock"
        )
    return min(issue_time_s, arrival_time_s)
