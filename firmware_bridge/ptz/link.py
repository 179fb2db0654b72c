"""A link to a PTZ camera, through a relay process that is restarted if it fails."""

import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from firmware_bridge.ptz.driver import STOP_STEPS, PositionScale, SpeedSteps
from firmware_bridge.ptz.drivers import PTZ_DRIVERS
from firmware_bridge.servo.driver import DEFAULT_LIMITS_DEG, Pair, ServoError
from firmware_bridge.transports.base import LoginError, SettingError

# A relay is killed if it sends no report for this long: while it connects, and once connected.
START_TIMEOUT_S = 25.0
RELAY_HEARTBEAT_TIMEOUT_S = 4.0
RELAY_EXIT_TIMEOUT_S = 1.5
RELAY_RESTART_INTERVAL_S = 0.2
ERROR_TYPES = {error_type.__name__: error_type for error_type in (LoginError, SettingError)}
# The relay must survive whatever terminates headctl: a signal to its process group, or the closing
# of its console.
if sys.platform == "win32":
    CREATION_FLAGS = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
else:
    CREATION_FLAGS = 0


@dataclass(frozen=True)
class PtzWiring:
    baud: int | None = None
    centre: Pair | None = None  # in camera units; by default, the first reported position
    units_per_deg: Pair | None = None
    limits: tuple[Pair, Pair] = DEFAULT_LIMITS_DEG  # in degrees about the centre
    profile: str | None = None  # the ONVIF media profile to stream, by name or token


class PtzLink:
    def __init__(
        self,
        servos: str,
        wiring: PtzWiring | None = None,
        on_centre: Callable[[Pair], str | None] = lambda centre: None,
        on_scale: Callable[[PositionScale], Pair] = lambda scale: scale.units_per_deg,
    ) -> None:
        """Parse `servos`, which has the syntax of --servos, without connecting.

        Unless `wiring.centre` is set, `on_centre` gets the first reported position. It may save
        it, and may return a warning. Unless `wiring.units_per_deg` is set, `on_scale` gets the
        camera's scale and returns the units per degree to use.
        """
        wiring = wiring or PtzWiring()
        driver_name, _, address = servos.partition(":")
        self._driver = PTZ_DRIVERS[driver_name](address)  # never opened: the relay has its own
        self._relay_arguments = [driver_name, address, wiring.baud, wiring.profile]
        self.limits_deg = wiring.limits
        self.steps = self._driver.speed_step_counts
        self.position_scale: PositionScale | None = None  # as the camera reports it
        self.units_per_deg = wiring.units_per_deg or self._driver.position_scale.units_per_deg
        self.fault: str | None = None
        self.warning: str | None = None
        self._has_configured_units = wiring.units_per_deg is not None
        self._centre = wiring.centre
        self._on_centre = on_centre
        self._on_scale = on_scale
        self._error_type: type[ServoError] = ServoError  # of `fault`
        self._stream_url: str | None = None
        self._pose_deg: Pair | None = None
        self._report_deadline_s = math.inf
        self._sent_steps = STOP_STEPS
        self._process: subprocess.Popen[str] | None = None
        self._ready_event = threading.Event()
        self._close_event = threading.Event()
        self._thread = threading.Thread(
            target=self._supervise_relay, name="headctl-ptz", daemon=True
        )

    def start(self) -> Pair | None:
        """Connect, or raise ServoError. Return the pose in degrees, if the camera reports one."""
        if self._relay_arguments[0] == "onvif" and not find_spec("onvif"):
            raise ModuleNotFoundError("ONVIF needs the extra headctl[onvif]", name="onvif")
        if self._thread.ident is None:
            self._thread.start()
        if self._ready_event.wait(START_TIMEOUT_S):
            fault = self.fault
        else:
            fault = f"{self._driver.name}: no response within {START_TIMEOUT_S:g} s"
        if fault:
            self.close()
            raise self._error_type(fault)
        return self._pose_deg

    def get_stream_url(self) -> str:
        """Return the URL of the camera's video stream, connecting first if necessary."""
        if self._stream_url is None:
            self.start()
        if self.fault and self._error_type is LoginError:  # the stream uses the same credentials
            raise ServoError(self.fault)
        return str(self._stream_url)

    def set_speed_steps(self, steps: SpeedSteps, force_stop: bool = False) -> None:
        """Send `steps`. The camera stops unless the next call comes within a third of a second.

        With `force_stop`, the relay commands every axis, even one that it considers stopped.
        """
        process = self._process
        if process is None or process.stdin is None:
            return
        self._kill_relay_if_hung(process)
        if steps == self._sent_steps == STOP_STEPS and not force_stop:
            return  # a stop does not time out, and a new relay begins with one
        self._sent_steps = steps
        pan_step, tilt_step, zoom_step = steps
        with suppress(OSError, ValueError):
            process.stdin.write(f"{pan_step} {tilt_step} {zoom_step} {force_stop:d}\n")
            process.stdin.flush()

    def poll_position(self) -> Pair | None:
        """Return the pose in degrees, if the camera has reported one since the previous call."""
        pose_deg = self._pose_deg
        self._pose_deg = None
        return pose_deg

    def close(self) -> None:
        """Request a stop. The relay keeps running until the camera has acknowledged it."""
        self._close_event.set()
        self.set_speed_steps(STOP_STEPS)
        process = self._process
        if process and process.stdin:
            with suppress(OSError):
                process.stdin.close()
            self._thread.join(RELAY_EXIT_TIMEOUT_S)
            self._kill_relay_if_hung(process)

    def _kill_relay_if_hung(self, process: subprocess.Popen[str]) -> None:
        if time.monotonic() > self._report_deadline_s:
            process.kill()

    def _supervise_relay(self) -> None:
        while not self._close_event.is_set():
            with suppress(BrokenPipeError):
                self._run_relay()
            if not (self._close_event.is_set() and self.fault):  # keep the cause of a failed start
                self._handle_report({"fault": "the relay process has exited"})
            self._close_event.wait(RELAY_RESTART_INTERVAL_S)

    def _run_relay(self) -> None:
        """Spawn the relay process, and handle its reports until it exits."""
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "firmware_bridge.ptz.relay"],
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=CREATION_FLAGS,
        ) as process:
            print(json.dumps(self._relay_arguments), file=process.stdin, flush=True)
            self._report_deadline_s = time.monotonic() + START_TIMEOUT_S
            self._process = process
            for line in process.stdout or ():
                self._handle_report(json.loads(line))

    def _handle_report(self, report: dict[str, Any]) -> None:
        if position := report.get("position"):
            units_per_deg, units_per_revolution, model = report["scale"]
            scale = PositionScale(tuple(units_per_deg), units_per_revolution, model)
            self._update_pose(position, scale)
        if "fault" in report:
            self._stream_url = report.get("stream") or self._stream_url
            self._error_type = ERROR_TYPES.get(report.get("error_type", ""), ServoError)
            self.fault = f"{self._driver.name}: {report['fault']}" if report["fault"] else None
        self._report_deadline_s = time.monotonic() + self._get_report_timeout_s()
        self._ready_event.set()

    def _get_report_timeout_s(self) -> float:
        if not self.fault:
            return RELAY_HEARTBEAT_TIMEOUT_S
        # A new relay would reset the login backoff, and the camera could lock the account.
        return math.inf if self._error_type is LoginError else START_TIMEOUT_S

    def _update_pose(self, position: Pair, scale: PositionScale) -> None:
        """Convert `position` from camera units to degrees about the centre, and store it."""
        if scale != self.position_scale and not self._has_configured_units:
            self.units_per_deg = self._on_scale(scale)
        self.position_scale = scale
        if self._centre is None:
            self.warning = self._on_centre(position)
            self._centre = position
        pan_units = math.remainder(position[0] - self._centre[0], scale.units_per_revolution)
        tilt_units = position[1] - self._centre[1]
        self._pose_deg = pan_units / self.units_per_deg[0], tilt_units / self.units_per_deg[1]
