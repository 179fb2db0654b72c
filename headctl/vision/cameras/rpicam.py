"""A Raspberry Pi CSI camera, read as MJPEG from an `rpicam-vid` subprocess."""

import os
import select
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress

from headctl.config.capture import CaptureSettings
from headctl.vision.cameras.jpeg import Jpeg, JpegCamera
from headctl.vision.cameras.jpeg_parser import JpegStreamParser
from headctl.vision.rpicam_modes import CsiCamera, choose_mode, parse_cameras

PROGRAM = "rpicam-vid"
# Makes the kernel kill the subprocess when headctl exits, for any reason.
PARENT_DEATH_SIGNAL_PREFIX = ("setpriv", "--pdeathsig", "KILL")
OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 2.0
PIPE_SIZE_BYTES = 2**20
JPEG_QUALITY = 80  # the default of 50 blurs the feature points
MAX_STDERR_BYTES = 2**16
MAX_ERROR_LENGTH = 200


def list_cameras() -> list[CsiCamera]:
    with suppress(OSError, subprocess.TimeoutExpired):
        result = subprocess.run(
            [PROGRAM, "--list-cameras"], capture_output=True, timeout=OPEN_TIMEOUT_S
        )
        return parse_cameras((result.stdout + result.stderr).decode(errors="replace"))
    return []


class RpiCamera(JpegCamera):
    def __init__(self, camera_index: int = 0, settings: CaptureSettings | None = None) -> None:
        self._camera_index = camera_index
        self._settings = settings or CaptureSettings()
        self._exit_stack = ExitStack()
        self._sensor_mode: str | None = None  # cached, so that a restart keeps the field of view

    def open(self) -> None:
        if not shutil.which(PROGRAM):
            raise OSError(
                f"{PROGRAM} is not installed: on Raspberry Pi OS, `sudo apt install rpicam-apps`"
            )
        import fcntl  # absent on Windows

        self._sensor_mode = self._sensor_mode or self._find_sensor_mode()
        self._stderr_file = self._exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = subprocess.Popen(
            [*PARENT_DEATH_SIGNAL_PREFIX, PROGRAM, *self._build_arguments()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            start_new_session=True,  # so that only headctl receives Ctrl-C
        )
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(process.kill)
        assert process.stdout
        self._stdout_fd = process.stdout.fileno()
        self._parser = JpegStreamParser()
        self._timeout_s = OPEN_TIMEOUT_S  # until the first frame
        with suppress(OSError):  # old frames then queue in the pipe, where a read can drop them
            fcntl.fcntl(self._stdout_fd, fcntl.F_SETPIPE_SZ, PIPE_SIZE_BYTES)

    def read_source(self, reduction: int) -> Jpeg:
        """Return the newest complete frame in the pipe, and drop the older ones."""
        deadline_s = time.perf_counter() + self._timeout_s
        while (remaining_s := deadline_s - time.perf_counter()) > 0:
            readable_fds, _, _ = select.select([self._stdout_fd], [], [], remaining_s)
            if not readable_fds:
                continue
            data = os.read(self._stdout_fd, PIPE_SIZE_BYTES)
            if not data:
                break
            self._parser.append_bytes(data)
            jpegs = list(iter(self._parser.pop_jpeg, None))
            if jpegs and jpegs[-1].decode_image(reduction) is not None:
                self._timeout_s = READ_TIMEOUT_S
                return jpegs[-1]
        raise OSError(
            f"the camera rpicam:{self._camera_index} sends no frames ({self._read_last_error()}): "
            "check its ribbon cable, and that nothing else is using it; `headctl devices` lists "
            "cameras"
        )

    def close(self) -> None:
        self._exit_stack.close()

    def _find_sensor_mode(self) -> str | None:
        for camera in list_cameras():
            if camera.index == self._camera_index and camera.modes:
                return choose_mode(camera.modes, self._settings)
        return None

    def _build_arguments(self) -> list[str]:
        settings = self._settings
        arguments = [
            *("--camera", str(self._camera_index)),
            *("--timeout", "0"),
            "--nopreview",
            "--flush",
            *("--output", "-"),
            *("--codec", "mjpeg"),
            *("--quality", str(JPEG_QUALITY)),
            *("--width", str(settings.width)),
            *("--height", str(settings.height)),
            *("--framerate", f"{settings.fps:g}"),
        ]
        if settings.exposure:
            arguments += ["--shutter", f"{settings.exposure:.0f}"]
        if self._sensor_mode:
            arguments += ["--mode", self._sensor_mode]
        return arguments

    def _read_last_error(self) -> str:
        stderr = os.pread(self._stderr_file.fileno(), MAX_STDERR_BYTES, 0).decode(errors="replace")
        errors = [
            line.split("ERROR")[-1].strip(":* ") for line in stderr.splitlines() if "ERROR" in line
        ]
        return errors[-1][:MAX_ERROR_LENGTH] if errors else f"{PROGRAM} logged no error"
