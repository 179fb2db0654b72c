"""An ONVIF driver, on onvif-zeep-async. It moves the camera with ContinuousMove and Stop only."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from firmware_bridge.ptz.driver import STOP_STEPS, PtzDriver
from firmware_bridge.ptz.onvif_capabilities import (
    DEGREE_SCALE,
    GENERIC_SCALE,
    get_position_scale,
    select_profiles,
)
from firmware_bridge.servo.driver import Pair, ServoError
from firmware_bridge.transports.base import LoginError

if TYPE_CHECKING:
    from firmware_bridge.ptz.onvif_login import OnvifLogin

DEFAULT_PORT = 80
CONNECT_TIMEOUT_S = 15.0
REQUEST_TIMEOUT_S = 2.0
STOP_OVERLAP_S = 0.2  # the longest that Stop waits for the response to a zero-velocity move
MOVE_TIMEOUT = timedelta(seconds=1)  # some cameras reject this field, and some ignore it
POLL_INTERVAL_S = 0.005
# After this many consecutive faults, GetStatus is retried only at this interval.
MAX_STATUS_FAULT_COUNT = 3
STATUS_RETRY_INTERVAL_S = 2.0
VELOCITY_EXPONENT = 1.3  # of velocity against speed step: low speeds need the finer resolution
MAX_GENERIC_POSITION = 2  # the generic space is −1 to 1, so a larger position is in degrees
MAX_FAULT_TEXT_LENGTH = 100
STREAM_SETUP = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}
STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https")


class OnvifFaultError(ServoError):
    """The camera has responded with a fault."""


class OnvifDriver(PtzDriver):
    usage = "://USER:PASSWORD@HOST[:PORT]"
    speed_step_counts = (28, 28, 8)
    refresh_interval_s = 0.4
    has_stream = True

    def __init__(self, address: str, baud: int | None = None, profile: str | None = None) -> None:
        try:
            url = urlsplit(f"http:{address}")
            host = url.hostname or ""
            self._port = DEFAULT_PORT if url.port is None else url.port
        except ValueError:
            host = ""
        if not (host and self._port) or "@" in url.path + url.query + url.fragment:
            raise ValueError("in a password, write # / ? @ % as %23 %2F %3F %40 %25")
        self._host = f"[{host}]" if ":" in host else host
        self._credentials = unquote(url.username or ""), unquote(url.password or "")
        self.name = f"onvif://{self._host}:{self._port}"
        self.position_scale = GENERIC_SCALE
        self._profile_name = profile
        self._runner: asyncio.Runner | None = None
        self._login: OnvifLogin | None = None
        self._move_timeout: timedelta | None = MOVE_TIMEOUT  # None once the camera has rejected it
        self._commanded_steps = STOP_STEPS
        self._has_scale = False

    def open(self) -> str:
        self._runner = asyncio.Runner()
        self._status_task: asyncio.Task[Any] | None = None
        self._status_fault_count = 0
        self._status_due_s = 0.0
        return str(self._runner.run(_translate_errors(self._connect_camera(), CONNECT_TIMEOUT_S)))

    async def _connect_camera(self) -> str:
        """Log in, select the profiles, and return the stream URL."""
        from firmware_bridge.ptz.onvif_login import OnvifLogin

        self._login = OnvifLogin(self._host, self._port, *self._credentials)
        camera = await self._login.connect_camera()
        stream_profile, self._ptz_profile = select_profiles(camera.profiles, self._profile_name)
        self._ptz_service = await camera.create_ptz_service()
        media_service = await camera.create_media_service()
        response = await media_service.GetStreamUri(
            {"StreamSetup": STREAM_SETUP, "ProfileToken": stream_profile.token}
        )
        return self._build_stream_url(response.Uri)

    def _build_stream_url(self, reported_url: str) -> str:
        """Return `reported_url` with the configured host and credentials."""
        url = urlsplit(reported_url)
        netloc = f"{self._host}:{url.port}" if url.port else self._host
        if any(self._credentials):
            user, password = self._credentials
            netloc = f"{quote(user, safe='')}:{quote(password, safe='')}@{netloc}"
        if url.scheme not in STREAM_SCHEMES:
            raise ServoError(f"the camera's stream URL has the unsupported scheme {url.scheme!r}")
        return url._replace(netloc=netloc).geturl()

    def close(self) -> None:
        runner = self._runner
        login = self._login
        self._runner = None
        self._login = None
        if runner:
            with runner, suppress(ServoError):
                if login:
                    runner.run(_translate_errors(login.close()))

    def set_velocity(self, pan_tilt_steps: tuple[int, int] | None, zoom_step: int | None) -> None:
        """Send every axis that is to keep moving, since a ContinuousMove replaces the last one."""
        previous_steps = self._commanded_steps
        pan_step, tilt_step = pan_tilt_steps or previous_steps[:2]
        steps = (pan_step, tilt_step, previous_steps[2] if zoom_step is None else zoom_step)
        self._commanded_steps = steps
        if not any(steps):
            self._run_request(
                self._send_stop(
                    has_pan_tilt=pan_tilt_steps is not None, has_zoom=zoom_step is not None
                )
            )
            return
        # Some cameras ignore a zero velocity, and only Stop ends the motion of that axis.
        is_pan_stopping, is_tilt_stopping, is_zoom_stopping = (
            previous_step != 0 and step == 0
            for previous_step, step in zip(previous_steps, steps, strict=True)
        )
        is_pan_tilt_stopping = is_pan_stopping or is_tilt_stopping
        if is_pan_tilt_stopping or is_zoom_stopping:
            with suppress(OnvifFaultError):
                self._run_request(
                    self._call_operation(
                        "Stop", PanTilt=is_pan_tilt_stopping, Zoom=is_zoom_stopping
                    )
                )
        has_zoom = steps[2] != 0 or zoom_step == 0
        self._run_request(self._send_continuous_move(has_pan_tilt=True, has_zoom=has_zoom))

    async def _send_stop(self, has_pan_tilt: bool, has_zoom: bool) -> None:
        """Send a zero velocity and Stop, and raise only if both fail.

        Some cameras ignore or lack one of the two.
        """
        move_task = asyncio.create_task(self._send_continuous_move(has_pan_tilt, has_zoom))
        await asyncio.wait([move_task], timeout=STOP_OVERLAP_S)
        stop_request = self._call_operation("Stop", PanTilt=has_pan_tilt, Zoom=has_zoom)
        results = await asyncio.gather(move_task, stop_request, return_exceptions=True)
        if all(isinstance(result, BaseException) for result in results):
            move_task.result()  # raises the task's exception

    async def _send_continuous_move(self, has_pan_tilt: bool, has_zoom: bool) -> None:
        """Send the commanded steps. After a fault, retry without Timeout, and then without Zoom."""
        pan_velocity, tilt_velocity, zoom_velocity = (
            math.copysign((abs(step) / step_count) ** VELOCITY_EXPONENT, step)
            for step, step_count in zip(self._commanded_steps, self.speed_step_counts, strict=True)
        )
        pan_tilt = {"PanTilt": {"x": pan_velocity, "y": tilt_velocity}} if has_pan_tilt else {}
        velocities = []
        if has_zoom:
            velocities.append(pan_tilt | {"Zoom": {"x": zoom_velocity}})
        if has_pan_tilt:
            velocities.append(pan_tilt)
        timeouts = [None] if self._move_timeout is None else [self._move_timeout, None]
        attempts = [(velocity, timeout) for velocity in velocities for timeout in timeouts]
        for attempt_number, (velocity, timeout) in enumerate(attempts, start=1):
            try:
                await self._call_operation("ContinuousMove", Velocity=velocity, Timeout=timeout)
            except OnvifFaultError:
                if attempt_number == len(attempts):
                    raise
            else:
                self._move_timeout = timeout
                return

    def read_position(self, is_interrupted: Callable[[], bool] = bool) -> Pair | None:
        if not self._has_scale:
            self._run_request(self._read_scale())
        while time.monotonic() > self._status_due_s and not is_interrupted():
            finished_task = self._poll_status_task()
            if finished_task is None:
                continue
            try:
                position = self._run_request(finished_task).Position
            except OnvifFaultError:
                self._status_fault_count += 1
                if self._status_fault_count >= MAX_STATUS_FAULT_COUNT:
                    self._status_due_s = time.monotonic() + STATUS_RETRY_INTERVAL_S
                continue
            self._status_fault_count = 0
            if position and position.PanTilt:
                return self._convert_position(position.PanTilt)
            return None
        return None

    def _poll_status_task(self) -> asyncio.Task[Any] | None:
        """Run the GetStatus request for up to POLL_INTERVAL_S, and return its task if finished.

        A request is started only if none is pending.
        """
        assert self._runner
        if self._status_task is None:
            request = self._call_operation("GetStatus")
            self._status_task = self._runner.get_loop().create_task(request)
        task = self._status_task
        finished_tasks, _ = self._runner.run(asyncio.wait([task], timeout=POLL_INTERVAL_S))
        if not finished_tasks:
            return None
        self._status_task = None
        return task

    def _convert_position(self, pan_tilt: Any) -> Pair:
        if (
            self.position_scale == GENERIC_SCALE
            and max(abs(pan_tilt.x), abs(pan_tilt.y)) > MAX_GENERIC_POSITION
        ):
            self.position_scale = DEGREE_SCALE  # the camera reports degrees without declaring it
        return pan_tilt.x, pan_tilt.y

    async def _read_scale(self) -> None:
        """Set `position_scale` from the configuration's position spaces, or else the node's."""
        configuration = self._ptz_profile.PTZConfiguration
        spaces = []
        with suppress(OnvifFaultError, AttributeError):
            request = {"ConfigurationToken": configuration.token}
            options = await _translate_errors(self._ptz_service.GetConfigurationOptions(request))
            spaces = options.Spaces.AbsolutePanTiltPositionSpace
        if not spaces:
            with suppress(OnvifFaultError, AttributeError, IndexError):
                nodes = await _translate_errors(self._ptz_service.GetNodes())
                spaces = nodes[0].SupportedPTZSpaces.AbsolutePanTiltPositionSpace
        space_uri = configuration.DefaultAbsolutePantTiltPositionSpace  # ONVIF's own spelling
        self.position_scale = get_position_scale(spaces, space_uri)
        self._has_scale = True

    async def _call_operation(self, operation: str, **fields: Any) -> Any:
        request = {"ProfileToken": self._ptz_profile.token, **fields}
        return await _translate_errors(getattr(self._ptz_service, operation)(request))

    def _run_request(self, request: Awaitable[Any]) -> Any:
        """Run `request` to completion. A login failure after a clock step is only a ServoError."""
        assert self._runner
        assert self._login
        try:
            return self._runner.get_loop().run_until_complete(request)
        except LoginError:
            if self._runner.run(_translate_errors(self._login.has_clock_changed())):
                raise ServoError("the camera's clock has changed: reconnecting") from None
            raise


async def _translate_errors(request: Awaitable[Any], timeout_s: float = REQUEST_TIMEOUT_S) -> Any:
    """Await `request` for up to `timeout_s`, and convert any exception to a ServoError."""
    import aiohttp

    from firmware_bridge.ptz.onvif_login import CredentialsRefusedError

    try:
        return await asyncio.wait_for(request, timeout_s)
    except ServoError:
        raise
    except CredentialsRefusedError:
        raise LoginError(
            "the camera refuses the login: check the user and password, and that user's PTZ rights"
        ) from None
    except (OSError, aiohttp.ClientError):
        raise ServoError(
            "the camera does not answer: check its address and its ONVIF port, which is often 80, "
            "8000, 2020, 888 or 5000"
        ) from None
    except Exception as error:
        cause = " ".join(str(error).split())[:MAX_FAULT_TEXT_LENGTH]
        raise OnvifFaultError(
            f"the camera refuses the request ({cause}): check that ONVIF is enabled"
        ) from None
