"""ServoLink's thread, against emulated boards behind pseudo-terminals."""

import threading
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest

from firmware_bridge.servo.driver import ServoError
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import ServoLink
from firmware_bridge.transports.serial_port import find_persistent_path
from headctl.bench.harness.processes import wait_until
from sim.devices import BOARDS
from sim.servers import SerialPort
from tests.firmware_bridge.fakes import BIDIRECTIONAL_DRIVER_NAMES, I2C_DRIVER_NAMES, FakeJoints

parametrize_all_drivers = pytest.mark.parametrize("driver_name", DRIVERS)


def wait_for_angles(joints, *expected_deg):
    wait_until(lambda: joints.angles_deg == pytest.approx(expected_deg, abs=0.8))


@contextmanager
def open_link(driver_name, board):
    """Serve `board` on a pseudo-terminal, and yield a started link to it."""
    with (
        closing(SerialPort(board)) as port,
        closing(ServoLink(DRIVERS[driver_name], port.path)) as link,
    ):
        link.start()
        yield link


@contextmanager
def open_link_at_ten_degrees(driver_name):
    joints = FakeJoints()
    board = BOARDS[driver_name](joints)
    with open_link(driver_name, board) as link:
        link.move((10, 10))
        wait_for_angles(joints, 10, 10)
        yield joints, board, link


@parametrize_all_drivers
def test_link_clamps_setpoints_locks_port_and_reconnects_after_replug(driver_name, tmp_path):
    joints = FakeJoints()
    port = SerialPort(BOARDS[driver_name](joints))
    symlink_path = tmp_path / "by id"
    symlink_path.symlink_to(port.path)
    with closing(ServoLink(DRIVERS[driver_name], str(symlink_path))) as link:
        link.start()
        link.move((500, -500))
        wait_for_angles(joints, link.limits_deg[0][1], link.limits_deg[1][0])
        if driver_name not in I2C_DRIVER_NAMES:  # an I²C lock excludes only other processes
            with pytest.raises(ServoError, match="in use"):
                ServoLink(DRIVERS[driver_name], str(symlink_path)).start()
        symlink_path.unlink()
        port.close()
        assert "servos on" in wait_until(lambda: link.fault)
        link.move((10, 10))
        with closing(SerialPort(BOARDS[driver_name](joints))) as new_port:
            symlink_path.symlink_to(new_port.path)
            wait_for_angles(joints, 10, 10)
            wait_until(lambda: link.fault is None)


@pytest.mark.parametrize("driver_name", ["feetech", "dynamixel"])
def test_link_reports_power_loss_and_ramps_back_to_setpoint(driver_name):
    with open_link_at_ten_degrees(driver_name) as (joints, board, link):
        board.is_powered = False
        assert "servo power" in wait_until(lambda: link.fault)
        board.reset()
        joints.angles_deg = [10, -60]  # the tilt joint has sagged past its limit
        joints.moves = []
        board.is_powered = True
        wait_for_angles(joints, 10, 10)
    tilts_deg = [-60, *(angle_deg for channel, angle_deg in joints.moves if channel == 1)]
    assert max(abs(end_deg - start_deg) for start_deg, end_deg in pairwise(tilts_deg)) < 2


@pytest.mark.parametrize("driver_name", BIDIRECTIONAL_DRIVER_NAMES)
def test_link_sends_setpoints_while_reply_is_pending(driver_name):
    joints = FakeJoints()
    board = BOARDS[driver_name](joints)
    handle_bytes = board.handle_bytes
    reply_dropped_event = threading.Event()

    def drop_reply(data):
        if handle_bytes(data):
            reply_dropped_event.set()
        return b""

    with open_link(driver_name, board) as link:
        board.handle_bytes = drop_reply
        assert reply_dropped_event.wait(20), "the link sent no request that needs a reply in 20 s"
        link.move((20, 0))
        wait_for_angles(joints, 20, 0)


@parametrize_all_drivers
def test_hold_prevents_return_to_setpoint_after_restart(driver_name):
    with open_link_at_ten_degrees(driver_name) as (joints, board, link):
        assert link.hold() == (10, 10)
        joints.angles_deg = [-20, 5]
        board.reset()
        wait_until(lambda: link.warning)
        assert link.hold() in (None, pytest.approx((-20, 5), abs=0.1))
    assert joints.angles_deg == pytest.approx([-20, 5], abs=0.1)


@pytest.mark.parametrize("driver_name", BIDIRECTIONAL_DRIVER_NAMES)
def test_blocked_link_does_not_queue_setpoints(driver_name):
    joints = FakeJoints()
    board = BOARDS[driver_name](joints)
    handle_bytes = board.handle_bytes
    unblocked_event = threading.Event()

    def handle_bytes_when_unblocked(data):
        unblocked_event.wait()
        return handle_bytes(data)

    board.handle_bytes = handle_bytes_when_unblocked
    unblocked_event.set()
    with open_link(driver_name, board) as link:
        unblocked_event.clear()
        for step in range(100):
            link.move((step / 10, 0))
            time.sleep(0.02)
        link.move((20, 0))
        unblocked_event.set()
        wait_for_angles(joints, 20, 0)
    # No setpoint is written after a status poll has failed. The ramp back takes about 12.
    setpoint_count = len(joints.moves) / 2
    assert setpoint_count < 60


def test_missing_port_error_names_path_and_remedy():
    with pytest.raises(ServoError, match=r"/dev/nothing.*headctl devices"):
        ServoLink(DRIVERS["maestro"], "/dev/nothing").start()


def test_find_persistent_path_prefers_by_id_symlink(tmp_path):
    by_id_directory = tmp_path / "by-id"
    device_path = tmp_path / "ttyACM0"
    by_id_directory.mkdir()
    (by_id_directory / "usb-Pololu").symlink_to(device_path)
    assert find_persistent_path(str(device_path), by_id_directory).endswith("usb-Pololu")
    assert find_persistent_path("COM3", by_id_directory) == "COM3"
