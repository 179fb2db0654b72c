"""A watchdog process that drives a PTZ camera, and stops it if headctl exits or hangs.

The first line of stdin is a JSON list: the driver's name and its arguments. Each later line is a
command of four integers: the pan, tilt and zoom speed steps, and 1 to force a stop or else 0. At
the end of input, or after COMMAND_TIMEOUT_S without a command, the relay stops the camera.

Each line of stdout is a JSON report, with some of the keys `fault`, `error_type`, `stream`,
`position` and `scale`.
"""

import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from firmware_bridge.ptz.driver import STOP_STEPS, PtzDriver, SpeedSteps
from firmware_bridge.ptz.drivers import PTZ_DRIVERS
from firmware_bridge.transports.base import (
    LoginError,
    ServoError,
    SettingError,
    get_login_retry_delay_s,
)
from firmware_bridge.wake_signal import WakeSignal

COMMAND_TIMEOUT_S = 0.35
POSITION_POLL_INTERVAL_S = 0.15
# While the camera moves, a due poll waits this long for a command to follow, so as to delay none.
POSITION_POLL_SLACK_S = 0.04
RETRY_INTERVAL_S = 0.2
STOPPED_RETRY_INTERVAL_S = 1.0
# A stop is sent twice, since its acknowledgement may have been a late one for another command.
RESEND_DELAY_S = 0.3
SHUTDOWN_TIMEOUT_S = 60.0  # how long to keep trying to stop a camera that may still be moving


class Relay:
    def __init__(self, driver: PtzDriver, clock: Callable[[], float] = time.monotonic) -> None:
        self._driver = driver
        self._clock = clock
        self._wake_signal = WakeSignal()
        # The steps and their arrival time, in one tuple so that they are updated atomically.
        self._latest_command: tuple[SpeedSteps, float] = STOP_STEPS, -math.inf
        self._is_stop_forced = False
        self._shutdown_requested_s = math.inf
        self._is_possibly_moving = False
        self._login_failure_count = 0

    def read_commands(self) -> None:
        """Read commands from stdin until it closes, and then request a shutdown."""
        for line in sys.stdin:
            pan_step, tilt_step, zoom_step, force_stop = map(int, line.split())
            steps = pan_step, tilt_step, zoom_step
            previous_steps, previous_s = self._latest_command
            now_s = self._clock()
            self._latest_command = steps, now_s
            if force_stop > 0:
                self._is_stop_forced = True
            has_timed_out = now_s >= previous_s + COMMAND_TIMEOUT_S
            if force_stop > 0 or steps != previous_steps or has_timed_out:
                self._wake_signal.set()
        self.request_shutdown()

    def request_shutdown(self, *_: object) -> None:
        """Make `run` stop the camera and return. This is also a signal handler."""
        self._shutdown_requested_s = min(self._shutdown_requested_s, self._clock())
        self._wake_signal.set()

    def run(self) -> None:
        """Drive the camera until shutdown, and reconnect after each error."""
        while self._clock() < self._get_exit_deadline_s():
            try:
                self._run_session()
            except LoginError as error:
                _write_report(fault=str(error), error_type=LoginError.__name__)
                self._wait_after_login_failure()
            except Exception as error:
                _report_error(error)
                time.sleep(
                    RETRY_INTERVAL_S if self._is_possibly_moving else STOPPED_RETRY_INTERVAL_S
                )
            finally:
                self._driver.close()

    def _get_exit_deadline_s(self) -> float:
        if self._is_possibly_moving:
            return self._shutdown_requested_s + SHUTDOWN_TIMEOUT_S
        return self._shutdown_requested_s

    def _wait_after_login_failure(self) -> None:
        """Sleep for the login backoff, or until shutdown."""
        self._login_failure_count += 1
        self._is_possibly_moving = False  # no stop can be delivered, so do not delay the exit
        retry_due_s = self._clock() + get_login_retry_delay_s(self._login_failure_count)
        while self._clock() < min(retry_due_s, self._shutdown_requested_s):
            time.sleep(RETRY_INTERVAL_S)

    def _get_requested_steps(self) -> SpeedSteps:
        """Return the latest command, or STOP_STEPS after its timeout or a shutdown request."""
        steps, received_s = self._latest_command
        if self._clock() < min(received_s + COMMAND_TIMEOUT_S, self._shutdown_requested_s):
            return steps
        return STOP_STEPS

    def _run_session(self) -> None:
        """Connect, stop the camera, send the first report, and run the command loop."""
        stream_url = self._driver.open()
        self._send_steps(STOP_STEPS, previous_steps=None)
        position = self._driver.read_position()
        self._login_failure_count = 0
        _write_report(
            fault=None, stream=stream_url, position=position, scale=self._driver.position_scale
        )
        self._run_command_loop()

    def _run_command_loop(self) -> None:
        """Send commands and poll the position. After shutdown, return once the stop is resent."""
        sent_steps = STOP_STEPS
        previous_steps = STOP_STEPS  # the command before `sent_steps`
        resend_due_s = math.inf
        poll_due_s = 0.0

        def is_command_due() -> bool:
            return (
                self._is_stop_forced
                or self._get_requested_steps() != sent_steps
                or self._clock() > resend_due_s
            )

        while (
            self._clock() < self._shutdown_requested_s
            or self._is_possibly_moving
            or resend_due_s < math.inf
        ):
            if not is_command_due():
                wake_s = min(resend_due_s, poll_due_s)
                if any(sent_steps):
                    timeout_due_s = self._latest_command[1] + COMMAND_TIMEOUT_S
                    wake_s = min(resend_due_s, poll_due_s + POSITION_POLL_SLACK_S, timeout_due_s)
                self._wake_signal.wait(max(wake_s - self._clock(), 0))
            steps = self._get_requested_steps()
            now_s = self._clock()
            is_stop_forced = self._is_stop_forced
            self._is_stop_forced = False
            if is_stop_forced or steps != sent_steps:
                self._send_steps(steps, None if is_stop_forced else sent_steps)
                previous_steps = sent_steps
                sent_steps = steps
                resend_due_s = now_s + min(RESEND_DELAY_S, self._driver.refresh_interval_s)
            elif now_s > resend_due_s:
                self._send_steps(steps, previous_steps)
                resend_due_s = now_s + self._driver.refresh_interval_s if any(steps) else math.inf
            if now_s > poll_due_s:
                position = self._driver.read_position(is_command_due)
                if position or not is_command_due():  # an interrupted poll stays due
                    poll_due_s = now_s + POSITION_POLL_INTERVAL_S
                _write_report(position=position, scale=self._driver.position_scale)

    def _send_steps(self, steps: SpeedSteps, previous_steps: SpeedSteps | None) -> None:
        """Send `steps`, omitting pan/tilt or zoom if it is zero in `previous_steps` too.

        Another controller may be driving the omitted axes. With `previous_steps` None, send all.
        """
        has_pan_tilt = previous_steps is None or any(steps[:2] + previous_steps[:2])
        has_zoom = previous_steps is None or any((steps[2], previous_steps[2]))
        if any(steps):
            self._is_possibly_moving = True  # the command may take effect even if the call fails
        self._driver.set_velocity(
            steps[:2] if has_pan_tilt else None, steps[2] if has_zoom else None
        )
        self._is_possibly_moving = any(steps)


def _write_report(**report: Any) -> None:
    """Write one JSON line, or drop it if the pipe is full or closed: headctl may have hung."""
    with suppress(OSError):
        os.write(sys.stdout.fileno(), json.dumps(report).encode() + b"\n")


def _report_error(error: Exception) -> None:
    fault = str(error) if isinstance(error, ServoError) else f"the connection was lost ({error})"
    error_type = SettingError.__name__ if isinstance(error, SettingError) else None
    _write_report(fault=fault, error_type=error_type)


def main() -> None:
    driver_name, *driver_arguments = json.loads(sys.stdin.readline())
    relay = Relay(PTZ_DRIVERS[driver_name](*driver_arguments))
    if sys.platform != "win32":
        os.set_blocking(sys.stdout.fileno(), False)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, relay.request_shutdown)
    threading.Thread(target=relay.read_commands, daemon=True).start()
    relay.run()
    os._exit(0)  # skips interpreter shutdown, since the reader thread may hold the lock of stdin


if __name__ == "__main__":
    main()
