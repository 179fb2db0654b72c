"""The PTZ drivers and their relay, against emulated cameras on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest
from visca_over_ip import Camera

from firmware_bridge.ptz.drivers import PTZ_DRIVERS
from firmware_bridge.ptz.link import PtzLink
from firmware_bridge.servo.driver import ServoError
from headctl.bench.harness.processes import wait_until
from headctl.config.sources import load_config
from headctl.errors import ConfigError
from headctl.runtime.ptz_link import make_ptz_link
from sim.ptz_servers import PTZ_KINDS, serve_ptz

STOP_STEPS = (0, 0, 0)
DRIVE_FOREVER_SCRIPT = """
import sys
import time

from firmware_bridge.ptz.link import PtzLink

link = PtzLink(sys.argv[1])
link.start()
while True:
    link.set_speed_steps((24, 9, 2))
    time.sleep(0.03)
"""


class FakeMotors:
    """Records the latest speed steps, and reports a pose that only the test changes."""

    def __init__(self, pose_deg=(20.0, -10.0)):
        self.steps = STOP_STEPS
        self.pose_deg = pose_deg

    def set_speed_steps(self, steps):
        self.steps = steps

    def get_position_deg(self):
        return self.pose_deg


@contextmanager
def run_camera_emulator(protocol, **options):
    """Yield the motors, the emulator's server, and the --servos value that addresses it."""
    motors = FakeMotors()
    driver_name = protocol.partition(":")[0]
    with closing(serve_ptz(protocol, motors, "rtsp://camera:554/a", **options)) as server:
        yield motors, server, f"{driver_name}:{server.path}"


@contextmanager
def open_ptz_driver(protocol, **options):
    """Yield the motors, the server, and an open driver whose `stream_url` is from `open`."""
    with run_camera_emulator(protocol, **options) as (motors, server, servos):
        driver_name, _, address = servos.partition(":")
        with closing(PTZ_DRIVERS[driver_name](address)) as driver:
            driver.stream_url = driver.open()
            yield motors, server, driver


@pytest.mark.parametrize("protocol", PTZ_KINDS[:4])
def test_visca_delivers_every_command_with_two_command_slots(protocol):
    with open_ptz_driver(protocol) as (motors, _, driver):
        for steps in [(1, -1, 0), (-24, 18, 8), (0, 5, -1), (7, 0, 3), STOP_STEPS]:
            driver.set_velocity(steps[:2], steps[2])
            assert motors.steps == steps
        assert driver.read_position() == (288, -144)


def test_visca_supports_five_nibble_pan_fewer_speeds_and_missing_acks():
    with open_ptz_driver(
        "visca",
        pan_nibbles=5,
        units_per_deg=200,
        max_speed_steps=(15, 15),
        should_acknowledge=False,
    ) as (motors, _, driver):
        motors.pose_deg = (170, -10)
        assert driver.read_position() == (-34000, -2000)
        driver.set_velocity((24, 3), None)
        assert motors.steps == (15, 3, 0)
        driver.set_velocity((-2, -20), None)
        assert motors.steps == (-2, -15, 0)


def capture_first_packet(board, send_command, *arguments):
    """Return the first packet that `send_command(*arguments)` sends, less its sequence number."""
    chunks = []
    handle_bytes = board.handle_bytes

    def record_bytes(data):
        chunks.append(data)
        return handle_bytes(data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(board, "handle_bytes", record_bytes)
        send_command(*arguments)
    packet = next(filter(None, chunks))
    return packet[:4] + packet[8:]


def test_sony_packets_match_visca_over_ip_library(monkeypatch):
    with open_ptz_driver("visca:sony", slot_duration_s=0) as (_, server, driver):
        velocities = [((5, -3), None), ((-24, 18), None), (None, 4), (None, -8), (None, 0)]
        packets = [
            capture_first_packet(server.board, driver.set_velocity, *velocity)
            for velocity in velocities
        ]
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, "bind", lambda *_: None)  # the emulator has that port
            reference_client = Camera("127.0.0.1", int(server.path.rpartition(":")[2]))
        # The library's tilt is positive downward, and it counts zoom speeds from 0.
        expected_packets = [
            capture_first_packet(server.board, reference_client.pantilt, *speeds)
            for speeds in ((5, 3), (-24, -18))
        ]
        expected_packets += [
            capture_first_packet(server.board, reference_client.zoom, speed) for speed in (3, -7, 0)
        ]
        assert packets == expected_packets
        reference_client.close_connection()


@pytest.mark.parametrize(
    ("options", "expected_position"),
    [
        ({}, pytest.approx((20 / 170, -10 / 90), abs=1e-3)),
        (
            {"has_digest_auth": True, "can_accept_timeout": False, "can_report_position": False},
            None,
        ),
    ],
    ids=["token", "digest"],
)
def test_onvif_authenticates_by_token_or_digest_despite_clock_offset(options, expected_position):
    with open_ptz_driver("onvif", **options) as (motors, _, driver):
        assert driver.stream_url == "rtsp://admin:sim%231@127.0.0.1:554/a"
        driver.set_velocity((28, -28), 8)
        assert motors.steps == (24, -20, 8)
        driver.set_velocity((0, 0), 0)
        assert motors.steps == STOP_STEPS
        assert driver.read_position() == expected_position


def test_login_error_names_credentials_without_leaking_password():
    with run_camera_emulator("onvif", password="other") as (*_, servos):
        assert "sim%231" not in load_config(servos=servos).servos_name
        with pytest.raises(ServoError, match="user and password") as exception_info:
            PtzLink(servos).start()
    assert "sim" not in str(exception_info.value)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("protocol", ["visca", "visca:tcp"])
def test_relay_stops_camera_when_parent_is_killed_or_suspended(protocol, signal_number):
    with run_camera_emulator(protocol) as (motors, _, servos):
        command = [sys.executable, "-c", DRIVE_FOREVER_SCRIPT, servos]
        process = subprocess.Popen(command, start_new_session=True)
        try:
            wait_until(lambda: motors.steps == (24, 9, 2))
            os.killpg(process.pid, signal_number)
            wait_until(lambda: motors.steps == STOP_STEPS)
        finally:
            process.kill()
            process.wait()


def test_link_restarts_killed_relay_and_relay_resends_stop_until_acknowledged():
    def send_pan_command():
        """Return True if the motors have received one."""
        link.set_speed_steps((5, 0, 0))
        return motors.steps == (5, 0, 0)

    with (
        run_camera_emulator("visca:udp") as (motors, server, servos),
        closing(PtzLink(servos)) as link,
    ):
        link.start()
        wait_until(send_pan_command)
        link._process.kill()
        wait_until(lambda: motors.steps == STOP_STEPS)
        wait_until(send_pan_command)

        handle_bytes = server.board.handle_bytes
        server.board.handle_bytes = lambda data: b""
        assert "answer" in wait_until(lambda: link.fault)
        link.close()
        time.sleep(0.3)
        assert motors.steps != STOP_STEPS
        server.board.handle_bytes = handle_bytes
        wait_until(lambda: motors.steps == STOP_STEPS)


@pytest.mark.parametrize("first_output", ["", '{"fault": "no reply"}'], ids=["silent", "faulted"])
def test_link_replaces_relay_that_hangs_while_connecting(monkeypatch, first_output):
    hung_relays = []
    spawn_process = subprocess.Popen

    def spawn_hung_relay(_, **options):
        monkeypatch.setattr(subprocess, "Popen", spawn_process)
        script = f"import time; {first_output!r} and print({first_output!r}); time.sleep(60)"
        hung_relays.append(spawn_process([sys.executable, "-u", "-c", script], **options))
        return hung_relays[0]

    def is_hung_relay_killed():
        link.set_speed_steps(STOP_STEPS)
        return hung_relays and hung_relays[0].poll() is not None

    def send_pan_command():
        link.set_speed_steps((5, 0, 0))
        return motors.steps == (5, 0, 0)

    with run_camera_emulator("visca:udp") as (motors, _, servos), closing(PtzLink(servos)) as link:
        link.start()
        with monkeypatch.context() as patch:
            patch.setattr("firmware_bridge.ptz.link.START_TIMEOUT_S", 1.0)
            monkeypatch.setattr(subprocess, "Popen", spawn_hung_relay)
            link._process.kill()
            wait_until(is_hung_relay_killed)
        wait_until(lambda: not link.fault)
        wait_until(send_pan_command)


def test_relay_imports_neither_numba_nor_numpy():
    script = "import sys, firmware_bridge.ptz.relay; print({'numba', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_first_reported_position_persists_as_centre():
    with run_camera_emulator("visca:udp") as (motors, _, servos):
        for pose_deg, expected_pose_deg in (((20, -10), (0, 0)), ((50, 0), (30, 10))):
            motors.pose_deg = pose_deg
            config = load_config(camera="0", servos=servos, wiring={"units_per_deg": [14.4, 14.4]})
            with closing(make_ptz_link(config)) as link:
                assert link.start() == pytest.approx(expected_pose_deg)


@pytest.mark.parametrize(
    ("servos", "wiring", "expected_message"),
    [
        ("visca:http://camera", {}, "visca:sony://HOST"),
        ("onvif://admin:pa/ss@camera", {}, "%2F"),
        ("visca:COM3", {"channels": [0]}, "not for PTZ"),
        ("visca:COM3", {"limits": [[1000, 2000]] * 2}, "degrees about its centre"),
    ],
)
def test_invalid_ptz_setting_raises_descriptive_error(servos, wiring, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(camera="0", servos=servos, wiring=wiring)
