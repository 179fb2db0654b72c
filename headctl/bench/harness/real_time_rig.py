"""The real-time rig: `headctl run` as a subprocess, on a simulated head served by this process."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Protocol, Self

import httpx

from headctl.bench.harness.metrics import (
    GroundTruthRecorder,
    compute_travel_deg,
    select_time_range,
)
from headctl.bench.harness.processes import Process, run_server
from headctl.config.sources import load_config
from headctl.runtime.simulation import make_sim_camera
from sim.devices import BOARDS
from sim.head import SimFrame
from sim.live import SimCamera, SimPtz
from sim.motions import delay_motion, make_wander_motion
from sim.ptz_servers import serve_ptz
from sim.servers import MjpegServer, SerialPort

MIN_SETTLING_TOLERANCE_PX = 15.0


class VideoServer(Protocol):
    url: str

    def close(self) -> None: ...


class DeviceServer(Protocol):
    path: str

    def close(self) -> None: ...


class RealTimeRig(GroundTruthRecorder):
    """A context manager that serves a simulated head's video and its actuator protocol.

    `driver` is a key of `BOARDS` for a servo head, and one of `PTZ_KINDS` for a PTZ camera, whose
    emulator also takes `ptz_options`. `target` is the value of `--target`. Times are on the
    simulator's clock, which starts when `camera.servos` is created.
    """

    def __init__(
        self,
        camera: SimCamera,
        driver: str = "maestro",
        target: str = "color:red",
        serve_video: Callable[[SimCamera], VideoServer] = MjpegServer,
        ptz_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(camera.servos.head)
        self.camera = camera
        self._driver = driver
        self._target = target
        self._serve_video = serve_video
        self._ptz_options = ptz_options or {}
        self._setpoints: list[tuple[float, ...]] = []  # at each frame: time, and each channel's
        camera.on_frame = self.record_frame

    @classmethod
    def from_sim_settings(
        cls, driver: str = "maestro", target: str = "color:red", **sim_settings: Any
    ) -> Self:
        """Return a rig on the head that `make_camera` builds."""
        return cls(make_camera(target, **sim_settings), driver, target)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.state_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.video_server = self._serve_video(self.camera)
            stack.callback(lambda: self.video_server.close())  # it may have been replaced
            self.connect_actuators()
            stack.callback(self.disconnect_actuators)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def now_s(self) -> float:
        return self.camera.servos.get_time_s()

    def run_server(
        self, *flags: object, source_directory: Path | None = None
    ) -> AbstractContextManager[tuple[Process, httpx.Client]]:
        """Return a context manager that runs `headctl run` on this head, with extra `flags`."""
        return run_server(
            self.state_directory,
            *("--camera", self.video_server.url),
            *("--servos", self._servos_argument),
            *("--target", self._target),
            *("--state-dir", self.state_directory),
            *flags,
            source_directory=source_directory,
        )

    def connect_actuators(self) -> None:
        """Start the emulated servo board or PTZ protocol server."""
        servos = self.camera.servos
        server: DeviceServer
        if isinstance(servos, SimPtz):
            server = serve_ptz(self._driver, servos, self.video_server.url, **self._ptz_options)
        else:
            server = SerialPort(BOARDS[self._driver](servos))
        self._device_server: DeviceServer | None = server
        address = server.path
        if address.startswith("/dev/"):
            # A pseudo-terminal's path changes on reconnection, so headctl is given a symlink.
            self._port_symlink.symlink_to(address)
            address = str(self._port_symlink)
        self._servos_argument = f"{self._driver.partition(':')[0]}:{address}"

    def disconnect_actuators(self) -> None:
        self._port_symlink.unlink(missing_ok=True)
        if self._device_server:
            self._device_server.close()
            self._device_server = None

    @property
    def _port_symlink(self) -> Path:
        return self.state_directory / "port"

    def reopen_video_server(self) -> None:
        """Serve MJPEG at the same URL again, after `video_server.close()`."""
        assert isinstance(self.video_server, MjpegServer), "only an MjpegServer can be reopened"
        self.video_server = MjpegServer(self.camera, self.video_server.port)

    def shift_target(self, shift_deg: float) -> None:
        """Move the target by `shift_deg` towards azimuth 0, and hold it there."""
        target = self.head.targets[0]
        azimuth_deg, elevation_deg = target.motion(self.now_s)
        direction_deg = azimuth_deg - math.copysign(shift_deg, azimuth_deg), elevation_deg
        target.motion = lambda time_s: direction_deg

    def repeat_wander_motion(self, period_s: float) -> None:
        """Give the target a periodic motion, so that different periods can be compared."""
        wander = make_wander_motion(1)
        self.head.targets[0].motion = delay_motion(
            lambda time_s: wander(abs(time_s % period_s - period_s / 2)), self.now_s
        )

    def record_frame(self, frame: SimFrame) -> None:
        super().record_frame(frame)
        self._setpoints.append((frame.time_s, *self.head.setpoints_deg))

    def clear_history(self) -> None:
        self.ground_truth = []
        self._setpoints = []

    def measure_settling_time_s(self, start_s: float, wait_s: float) -> float:
        """Sleep for `wait_s`, and return the settling time from `start_s`."""
        time.sleep(wait_s)
        tolerance_px = max(MIN_SETTLING_TOLERANCE_PX, self.head.spec.lost_motion_px)
        return self.compute_settling_time_s(tolerance_px, start_s)

    def compute_travel_rate_deg_s(self, start_s: float, end_s: float) -> float:
        """Return the path length of the setpoints, sampled at each frame, per second."""
        setpoints_deg = select_time_range(self._setpoints, start_s, end_s)[:, 1:]
        return compute_travel_deg(setpoints_deg) / (end_s - start_s)


def make_camera(target: str = "color:red", **sim_settings: Any) -> SimCamera:
    """Return the simulated head for these `sim.*` settings. The default motion is `still`."""
    return make_sim_camera(load_config(target=target, sim={"motion": "still"} | sim_settings))
