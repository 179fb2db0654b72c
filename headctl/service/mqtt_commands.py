"""Forward MQTT commands to the REST routes, in order and without a backlog."""

import logging
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import httpx

from headctl.service.command_gate import ISSUED_AT_HEADER, StallMonitor

MAX_PAYLOAD_BYTES = 400
# A command in a burst may have been queued at the broker since the burst began.
MAX_BURST_GAP_S = 0.1
MAX_QUEUE_DELAY_S = 1.0
REQUEST_TIMEOUT_S = 120.0  # a new target may have to download its model
log = logging.getLogger(__name__)


class RestCommand(NamedTuple):
    method: str
    route: str
    body: dict[str, str] | None
    issue_time_s: float


class CommandForwarder:
    """Queues commands. Each replaces a pending one for its route, and a stop replaces them all."""

    def __init__(self, rest_client: httpx.Client, stall_monitor: StallMonitor) -> None:
        self._rest_client = rest_client
        self._stall_monitor = stall_monitor
        self._last_receive_time_s = -math.inf
        self._burst_start_s = -math.inf
        self._lock = threading.Lock()
        self._pending_commands: dict[str, RestCommand] = {}  # by route, oldest first
        self._motion_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mqtt-motion")
        # A separate thread, so that a stop does not wait for a change of target.
        self._target_executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="mqtt-target")

    def submit_command(self, command_name: str, payload: bytes) -> None:
        """Queue a command without blocking. `command_name` is the last level of its topic."""
        issue_time_s = self._estimate_issue_time_s()
        text = payload.decode(errors="replace")
        switch_state = text.strip().upper() if command_name == "tracking" else None
        if command_name == "stop" or switch_state == "OFF":
            self._enqueue_command(RestCommand("POST", "stop", None, issue_time_s))
        elif command_name == "home":
            self._enqueue_command(RestCommand("POST", "home", None, issue_time_s))
        elif len(payload) > MAX_PAYLOAD_BYTES:
            log.warning("An MQTT command is over the limit of %d bytes.", MAX_PAYLOAD_BYTES)
        elif switch_state == "ON":
            self._enqueue_command(RestCommand("POST", "track", None, issue_time_s))
        elif command_name == "preset":
            self._enqueue_command(RestCommand("POST", "move", {"preset": text}, issue_time_s))
        elif command_name == "target":
            command = RestCommand("PUT", "target", {"target": text}, issue_time_s)
            self._target_executor.submit(self._send_command, command)

    def _estimate_issue_time_s(self) -> float:
        """Return the earliest time at which a command that arrives now may have been published."""
        now_s = time.perf_counter()
        if now_s - self._last_receive_time_s > MAX_BURST_GAP_S:
            self._burst_start_s = now_s
        self._last_receive_time_s = now_s
        stall_start_s = self._stall_monitor.poll_stall_start_s() or math.inf
        return min(stall_start_s, max(self._burst_start_s, now_s - MAX_QUEUE_DELAY_S))

    def _enqueue_command(self, command: RestCommand) -> None:
        with self._lock:
            if command.route == "stop":
                self._pending_commands.clear()
            self._pending_commands.pop(command.route, None)  # so that the new one goes last
            self._pending_commands[command.route] = command
        self._motion_executor.submit(self._send_oldest_command)

    def _send_oldest_command(self) -> None:
        with self._lock:
            if not self._pending_commands:
                return
            oldest_route = next(iter(self._pending_commands))
            command = self._pending_commands.pop(oldest_route)
        self._send_command(command)

    def _send_command(self, command: RestCommand) -> None:
        with suppress(httpx.HTTPError):
            response = self._rest_client.request(
                command.method,
                command.route,
                json=command.body,
                headers={ISSUED_AT_HEADER: repr(command.issue_time_s)},
                timeout=REQUEST_TIMEOUT_S,
            )
            if response.is_error:
                log.warning("An MQTT command was refused: %s", response.text)
