"""Behaviour that differs between Linux, macOS and Windows. These tests run on all three."""

import mimetypes
import runpy
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import serial
from typer.testing import CliRunner

from firmware_bridge.servo.driver import ServoError
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import ServoLink
from firmware_bridge.transports.serial_port import describe_open_error
from headctl.bench.harness.processes import (
    TIMEOUT_SCALE,
    is_on_target,
    run_headctl,
    run_server,
    wait_for_output,
    wait_until,
)
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.runtime.factory import Application
from headctl.runtime.simulation import make_sim_camera
from headctl.service.app import create_app
from headctl.service.server import create_listening_socket, run_http_server
from headctl.storage.rig_lock import get_holder
from sim.devices import BOARDS
from sim.ptz_servers import serve_ptz
from sim.servers import MjpegServer, TcpSerialPort
from tests.firmware_bridge.fakes import SERIAL_DRIVER_NAMES, FakeJoints

ROOT_DIRECTORY = Path(__file__).parents[1]
EXIT_TIMEOUT_S = 120 * TIMEOUT_SCALE
# As on Windows, the simulator has no pseudo-terminals and cannot import `tty`.
SIMULATOR_CODE = """
import sys
sys.modules["tty"] = None
import sim.servers
sim.servers.HAS_PSEUDO_TERMINALS = False
from headctl.cli import app
app(["sim", *sys.argv[1:]])
"""


@pytest.fixture
def start_tcp_simulator(tmp_path):
    """Return a function that starts `headctl sim`, and returns the flags that it prints."""
    processes = []

    def start_simulator(*arguments):
        log_path = tmp_path / "sim.log"
        with log_path.open("w") as file:
            command = [sys.executable, "-c", SIMULATOR_CODE, *map(str, arguments)]
            processes.append(subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT))
        return wait_for_output(processes[-1], log_path, r"headctl run (.*)\n").split()

    yield start_simulator
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("driver_name", SERIAL_DRIVER_NAMES)
def test_serial_driver_moves_and_reconnects_over_tcp(driver_name):
    joints = FakeJoints()
    with closing(TcpSerialPort(BOARDS[driver_name](joints))) as port:
        config = load_config(camera="0", servos=f"{driver_name}:{port.path}")
        for setpoint_deg in ((10, -5), (-8, 3)):
            with closing(ServoLink(config.servo_driver_class, config.servos_address)) as link:
                link.start()
                link.move(setpoint_deg)
                expected_deg = pytest.approx(setpoint_deg, abs=0.8)
                wait_until(lambda expected_deg=expected_deg: joints.angles_deg == expected_deg)
                assert link.warning is None


@pytest.mark.parametrize("servos", ["maestro", "visca"])
@pytest.mark.slow
def test_the_command_that_sim_prints_works_without_pseudo_terminals(
    tmp_path, start_tcp_simulator, servos
):
    flags = start_tcp_simulator("--servos", servos)
    assert flags[flags.index("--servos") + 1].startswith(f"{servos}:tcp://127.0.0.1:")
    with run_server(tmp_path, *flags) as (_, client):
        wait_until(lambda: is_on_target(client), 120)
        with run_headctl(tmp_path / "second.log", "run", *flags, "--port", 0) as second_process:
            assert second_process.wait(EXIT_TIMEOUT_S) == 1
        first_address = str(client.base_url).rstrip("/")
        assert f"`headctl run` at {first_address}" in (tmp_path / "second.log").read_text()
        with run_headctl(
            tmp_path / "stop.log", "stop", "--port", client.base_url.port
        ) as stop_process:
            assert stop_process.wait(EXIT_TIMEOUT_S) == 0
        assert client.get("/v1/status").json()["mode"] == "stopped"


def test_sim_rejects_i2c_board_without_pseudo_terminals(monkeypatch):
    monkeypatch.setattr("headctl.commands.simulate.HAS_PSEUDO_TERMINALS", False)
    result = CliRunner().invoke(app, ["sim", "--servos", "pca9685"])
    assert result.exit_code == 2
    assert "Linux only" in result.output


@pytest.mark.parametrize("protocol", ["visca:tcp", "visca:udp"])
def test_watchdog_stops_ptz_camera_after_headctl_is_killed(tmp_path, protocol):
    """The camera is emulated in this process, so that it can kill `headctl run` during a move."""
    camera = make_sim_camera(load_config(sim={"head": "ptz"}))
    motors = KillingMotors(camera.servos)
    with (
        closing(MjpegServer(camera)) as stream,
        closing(serve_ptz(protocol, motors)) as ptz_server,
    ):
        flags = [
            "--camera",
            stream.url,
            "--servos",
            f"visca:{ptz_server.path}",
            "--target",
            "color:red",
        ]
        with run_headctl(tmp_path / "run.log", "run", "--port", 0, *flags) as process:
            motors.process = process
            process.wait(EXIT_TIMEOUT_S)
        assert motors.has_killed, (tmp_path / "run.log").read_text()
        # On Windows, `process` is the virtual environment's launcher, so check that headctl ended.
        wait_until(lambda: get_holder(f"visca:{ptz_server.path}") is None)
        wait_until(lambda: not any(motors.steps))


class KillingMotors:
    """Forwards to `motors`. Once `process` is set, a command to move kills that process."""

    def __init__(self, motors):
        self._motors = motors
        self.steps = (0, 0, 0)
        self.process = None
        self.has_killed = False

    def set_speed_steps(self, steps):
        self.steps = steps
        self._motors.set_speed_steps(steps)
        if self.process and any(steps):
            self.has_killed = True
            self.process.kill()

    def __getattr__(self, name):
        return getattr(self._motors, name)


def test_media_types_of_the_page_ignore_the_windows_registry():
    """Quirk `registry_media_types`: another program has mapped these extensions to text/plain."""
    for extension in (".js", ".css"):
        mimetypes.add_type("text/plain", extension)
    try:
        service = create_app(Application(load_config()), None, [], threading.Event())
        with (
            create_listening_socket("127.0.0.1", 0) as listener,
            run_http_server(service, listener),
        ):
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/page"
            for file_name, expected_type in (
                ("main.js", "text/javascript"),
                ("style.css", "text/css"),
            ):
                response = httpx.get(f"{address}/{file_name}", trust_env=False, timeout=30)
                assert response.headers["content-type"].startswith(expected_type)
    finally:
        mimetypes.init()


def test_missing_serial_port_error_suggests_devices_command():
    with pytest.raises(ServoError, match=r"no such port.*headctl devices"):
        ServoLink(DRIVERS["maestro"], "COM250").start()


def test_windows_access_denied_is_reported_as_port_in_use():
    message = "could not open port 'COM3': PermissionError(13, 'Access is denied.', None, 5)"
    assert "in use" in describe_open_error(serial.SerialException(message))


def test_task_script_selects_existing_portable_tests_off_linux():
    tasks = runpy.run_path(str(ROOT_DIRECTORY / "scripts" / "tasks.py"))
    assert all((ROOT_DIRECTORY / path).exists() for path in tasks["PORTABLE_TESTS"])
    assert "-o" in tasks["get_pytest_arguments"]([], "win32")
    assert "-o" not in tasks["get_pytest_arguments"]([], "linux")
