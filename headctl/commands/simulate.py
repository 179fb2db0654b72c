"""`headctl sim`: serve a simulated head as an MJPEG stream and an emulated device."""

import math
import shlex
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TextIO

from headctl.commands.terminal import install_signal_handlers
from headctl.config.paths import expand_user_path
from headctl.config.schema import ONVIF, Config
from headctl.errors import ConfigError
from headctl.runtime.process import tune_process
from headctl.runtime.simulation import make_sim_camera
from headctl.storage.rig_id import I2C_DRIVERS
from sim.devices import BOARDS
from sim.devices.registers import I2cChip
from sim.head import SimFrame
from sim.live import SimCamera, SimPtz
from sim.ptz_servers import PTZ_KINDS, serve_ptz
from sim.servers import HAS_PSEUDO_TERMINALS, MjpegServer, SerialPort

SHUTDOWN_POLL_INTERVAL_S = 0.2


def run_simulator(
    config: Config, driver_name: str, stream_port: int, ground_truth_path: Path | None
) -> None:
    """Start the servers, print the `headctl run` command for them, and block until a signal."""
    _validate_driver(driver_name, config)
    if driver_name in PTZ_KINDS:
        config = config.model_copy(update={"sim": config.sim.model_copy(update={"head": "ptz"})})
    tune_process()
    shutdown_event = install_signal_handlers()
    camera = make_sim_camera(config)
    with ExitStack() as stack:
        if ground_truth_path:
            file = stack.enter_context(expand_user_path(ground_truth_path).open("w", buffering=1))
            _attach_ground_truth_log(camera, file)
        stream = stack.enter_context(closing(MjpegServer(camera, stream_port)))
        device_server = (
            serve_ptz(driver_name, camera.servos, stream.url)
            if isinstance(camera.servos, SimPtz)
            else SerialPort(BOARDS[driver_name](camera.servos))
        )
        stack.callback(device_server.close)
        servos = f"{driver_name.partition(':')[0]}:{device_server.path}"
        command = ["headctl", "run"]
        if isinstance(getattr(device_server, "board", None), I2cChip):
            command = ["python", "-m", "sim.i2c", *command]
        if driver_name != ONVIF:  # an ONVIF device reports its stream's URL
            command += ["--camera", stream.url]
        command += ["--servos", servos, "--target", config.target_name]
        print(f"camera: {stream.url}\nservos: {servos}\n")
        print(shlex.join(command), flush=True)
        while not shutdown_event.wait(SHUTDOWN_POLL_INTERVAL_S):
            pass


def _validate_driver(driver_name: str, config: Config) -> None:
    driver_names = [*BOARDS, *PTZ_KINDS]
    if driver_name not in driver_names:
        raise ConfigError(f"servos: {driver_name!r} is not one of {', '.join(driver_names)}")
    if config.sim.head == "ptz" and driver_name not in PTZ_KINDS:
        raise ConfigError(f"servos: a PTZ head requires one of {', '.join(PTZ_KINDS)}")
    if driver_name in I2C_DRIVERS and not HAS_PSEUDO_TERMINALS:
        raise ConfigError(f"servos: {driver_name} is an I²C board, and those work on Linux only")


def _attach_ground_truth_log(camera: SimCamera, file: TextIO) -> None:
    """Write a CSV row to `file` for each frame, with the true tracking error and pose."""
    head = camera.servos.head
    file.write("time_s,error_px,pan_deg,tilt_deg\n")

    def write_row(frame: SimFrame) -> None:
        error_px = math.hypot(*head.compute_true_offset_px(frame))
        row = (frame.time_s, error_px, *frame.pose_deg)
        file.write(",".join(f"{value:.4f}" for value in row) + "\n")

    camera.on_frame = write_row
