"""The serial servo drivers, against emulated boards in simulated time."""

from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.servo.driver import ServoError
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import compute_limits_deg
from sim.devices import BOARDS
from sim.devices.board import convert_pulse_to_deg
from sim.devices.firmata import Firmata
from tests.firmware_bridge.fakes import (
    SERIAL_DRIVER_NAMES,
    FakeJoints,
    FakeSerialPort,
    get_tolerance_deg,
)

POLL_COUNT = 4  # a bus driver polls one servo per call, so this polls each twice
# Fault bits of a bus servo.
VOLTAGE_BIT = 1
OVERHEATING_BIT = 4
OVERLOAD_BIT = 32

parametrize_serial_drivers = pytest.mark.parametrize("driver_name", SERIAL_DRIVER_NAMES)
parametrize_bus_drivers = pytest.mark.parametrize("driver_name", ["feetech", "dynamixel"])


@pytest.fixture(autouse=True, scope="module")
def fake_clock():
    with (
        patch("firmware_bridge.servo.driver.time", FakeSerialPort),
        patch("sim.devices.firmata.time", FakeSerialPort),
        patch("firmware_bridge.servo.text.time", FakeSerialPort),
    ):
        yield


def create_driver(driver_name, joints, **port_options):
    """Return an emulated board that moves `joints`, and a driver connected to it."""
    board = BOARDS[driver_name](joints)
    driver_class = DRIVERS[driver_name]
    return board, driver_class(FakeSerialPort(board, **port_options), driver_class.default_wiring)


def poll_final_status(driver):
    statuses = [driver.poll_status() for _ in range(POLL_COUNT)]
    return statuses[-1]


def detect_restart(driver):
    return any(driver.poll_status().has_restarted for _ in range(POLL_COUNT))


def convert_to_device_units(driver, *angles_deg):
    centre = driver.default_wiring.centre[0]
    return tuple(centre + angle_deg / driver.deg_per_unit for angle_deg in angles_deg)


@parametrize_serial_drivers
@given(st.integers(0, 9999), st.booleans(), st.floats(0, 1), st.floats(0, 0.5))
def test_corrupt_replies_cause_no_hang_and_no_motion(
    driver_name, seed, has_echo, drop_probability, corruption_probability
):
    initial_angles_deg = [20, -10]
    joints = FakeJoints(*initial_angles_deg)
    _, driver = create_driver(
        driver_name,
        joints,
        seed=seed,
        has_echo=has_echo,
        corruption_probability=corruption_probability,
        drop_probability=drop_probability,
    )
    start_s = FakeSerialPort.now_s
    with suppress(ServoError):
        held_position = driver.start()
        expected_position = convert_to_device_units(driver, *initial_angles_deg)
        assert held_position is None or held_position == pytest.approx(expected_position, abs=1)
        poll_final_status(driver)
    assert FakeSerialPort.now_s - start_s < 15
    assert joints.angles_deg == pytest.approx(initial_angles_deg, abs=0.1)
    for channel, angle_deg in joints.moves:
        assert angle_deg == pytest.approx(initial_angles_deg[channel], abs=0.1)


@parametrize_serial_drivers
@pytest.mark.parametrize("has_echo", [False, True])
def test_driver_moves_joints_and_detects_restart(driver_name, has_echo):
    joints = FakeJoints()
    board, driver = create_driver(driver_name, joints, has_echo=has_echo)
    driver.start()
    driver.send_position(convert_to_device_units(driver, 30, -12))
    assert joints.angles_deg == pytest.approx([30, -12], abs=get_tolerance_deg(driver_name))
    assert not detect_restart(driver)
    board.reset()
    assert detect_restart(driver)
    driver.start()
    driver.send_position(convert_to_device_units(driver, 5, 6))
    assert joints.angles_deg == pytest.approx([5, 6], abs=get_tolerance_deg(driver_name))


@pytest.mark.parametrize("driver_name", ["maestro", "arduino", "firmata", "text"])
def test_driver_outputs_no_pulse_before_first_setpoint(driver_name):
    joints = FakeJoints()
    _, driver = create_driver(driver_name, joints)
    assert driver.start() is None
    assert not joints.moves


@parametrize_bus_drivers
def test_bus_driver_reports_faults_and_never_writes_eeprom(driver_name):
    board, driver = create_driver(driver_name, FakeJoints(7, 8))
    driver.start()
    board.memory[2][board.fault_address] = OVERHEATING_BIT | OVERLOAD_BIT
    assert "servo 2 reports overheating and overload" in poll_final_status(driver).warning
    board.memory[2][board.torque_address] = 0
    with pytest.raises(ServoError, match="shut down"):
        driver.start()
    assert board.eeprom_write_count == 0


@parametrize_bus_drivers
def test_bus_driver_rejects_wheel_mode_before_enabling_torque(driver_name):
    board, driver = create_driver(driver_name, FakeJoints())
    mode_address, _ = board.mode_register
    board.memory[2][mode_address] = 1
    with pytest.raises(ServoError, match="servo 2 is not in position mode"):
        driver.start()
    assert not any(memory[board.torque_address] for memory in board.memory.values())


@parametrize_serial_drivers
def test_single_channel_wiring_drives_only_one_servo(driver_name):
    driver_class = DRIVERS[driver_name]
    joints = FakeJoints()
    board = BOARDS[driver_name](joints)
    wiring = replace(driver_class.default_wiring, channels=driver_class.default_wiring.channels[:1])
    driver = driver_class(FakeSerialPort(board), wiring)
    driver.start()
    driver.send_position(convert_to_device_units(driver, 30, 0))
    assert compute_limits_deg(driver_class, wiring) == ((-45, 45), (0, 0))
    assert joints.angles_deg[0] == pytest.approx(30, abs=get_tolerance_deg(driver_name))
    assert {channel for channel, _ in joints.moves} == {0}
    assert not detect_restart(driver)
    board.reset()
    assert detect_restart(driver)


@pytest.mark.parametrize("board_type", ["uno", "uno-r4", "mbed"])
@given(st.floats(544, 1490), st.floats(1510, 2400), st.floats(0, 1))
def test_firmata_pulse_is_accurate_and_within_limits_on_every_board(
    board_type, low_us, high_us, fraction
):
    joints = FakeJoints()
    pulse_us = low_us + fraction * (high_us - low_us)
    wiring = replace(DRIVERS["firmata"].default_wiring, limits=((low_us, high_us),) * 2)
    driver = DRIVERS["firmata"](FakeSerialPort(Firmata(joints, board_type)), wiring)
    driver.start()
    driver.send_position((pulse_us, 1500))
    assert joints.angles_deg[0] == pytest.approx(convert_pulse_to_deg(pulse_us), abs=1.05)
    for _, angle_deg in joints.moves:
        assert convert_pulse_to_deg(low_us) <= angle_deg <= convert_pulse_to_deg(high_us)


def test_firmata_waits_for_mega_bootloader_to_exit():
    joints = FakeJoints()
    port = FakeSerialPort(Firmata(joints, "mega"))
    driver = DRIVERS["firmata"](port, DRIVERS["firmata"].default_wiring)
    driver.start()
    driver.send_position(convert_to_device_units(driver, 20, -10))
    assert joints.angles_deg == pytest.approx([20, -10], abs=0.5)


@parametrize_bus_drivers
def test_stored_limits_narrow_wiring_limits(driver_name):
    board, driver = create_driver(driver_name, FakeJoints())
    board.store_limits(2, 1900, 4000)
    driver.start()
    assert driver.wiring.limits == ((1536, 2560), (1900, 2560))


@parametrize_bus_drivers
@pytest.mark.parametrize(
    ("tilt_deg", "stored_limits_ticks", "expected_message"),
    [(-40, (1900, 2200), "servo 2 is at 1593"), (90, (3000, 3200), "wiring.limits")],
)
def test_conflict_with_stored_limits_fails_start_without_motion(
    driver_name, tilt_deg, stored_limits_ticks, expected_message
):
    joints = FakeJoints(0, tilt_deg)
    board, driver = create_driver(driver_name, joints)
    low_ticks, high_ticks = stored_limits_ticks
    board.store_limits(2, low_ticks, high_ticks)
    with pytest.raises(ServoError, match=f"{expected_message}.*{low_ticks} to {high_ticks}"):
        driver.start()
    assert not joints.moves


@parametrize_bus_drivers
@pytest.mark.parametrize("revolution_count", [-2, -1, 3])
def test_multi_turn_servo_starts_without_motion(driver_name, revolution_count):
    joints = FakeJoints(20, -10)
    board, driver = create_driver(driver_name, joints)
    board.revolution_count = revolution_count
    assert driver.start() == pytest.approx(convert_to_device_units(driver, 20, -10), abs=1)
    assert joints.angles_deg == pytest.approx([20, -10], abs=0.1)


def test_feetech_start_sets_max_acceleration_and_clears_speed_limit():
    acceleration_address = 41
    speed_address = 46
    board, driver = create_driver("feetech", FakeJoints())
    board.memory[1][acceleration_address] = 5
    board.memory[1][speed_address] = 200
    driver.start()
    register_values = [
        (memory[acceleration_address], memory[speed_address], memory[speed_address + 1])
        for memory in board.memory.values()
    ]
    assert register_values == [(254, 0, 0)] * 2


def test_overloaded_servo_gets_no_setpoint_until_power_cycle():
    joints = FakeJoints()
    board, driver = create_driver("feetech", joints)
    driver.start()
    board.memory[2][board.fault_address] = OVERLOAD_BIT
    assert "overload" in poll_final_status(driver).warning
    driver.send_position(convert_to_device_units(driver, 20, 20))
    driver.start()
    assert joints.angles_deg == pytest.approx([20, 0], abs=0.1)
    assert board.memory[2][board.fault_address] == OVERLOAD_BIT
    board.reset()
    assert poll_final_status(driver).has_restarted
    driver.start()
    driver.send_position(convert_to_device_units(driver, 5, 5))
    assert joints.angles_deg == pytest.approx([5, 5], abs=0.1)


@parametrize_bus_drivers
def test_voltage_fault_warns_without_blocking_setpoints(driver_name):
    joints = FakeJoints()
    board, driver = create_driver(driver_name, joints)
    board.memory[1][board.fault_address] = VOLTAGE_BIT
    driver.start()
    driver.send_position(convert_to_device_units(driver, 20, 20))
    assert joints.angles_deg == pytest.approx([20, 20], abs=0.1)
    assert poll_final_status(driver).warning == "servo 1 reports a bad voltage"


def test_maestro_timeout_error_names_serial_mode():
    board, driver = create_driver("maestro", FakeJoints())
    board.is_usb_dual_port = False
    with pytest.raises(ServoError, match="Dual Port"):
        driver.start()


def test_maestro_driver_warns_when_board_clips_pulse():
    _, driver = create_driver("maestro", FakeJoints())
    driver.start()
    driver.send_position((1000, 2000))
    assert poll_final_status(driver).warning is None
    driver.send_position((1500, 2200))
    assert "clips channel 1 at 2000 µs" in poll_final_status(driver).warning
