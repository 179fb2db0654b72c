"""The I²C drivers, through smbus2, against emulated registers."""

import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import adafruit_pca9685
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.servo.driver import ServoError
from firmware_bridge.servo.drivers import DRIVERS
from firmware_bridge.servo.link import ServoLink
from headctl.bench.harness.processes import wait_until
from headctl.config.sources import load_config
from headctl.errors import ConfigError
from headctl.runtime import discovery
from sim.devices import BOARDS
from sim.servers import SerialPort
from tests.firmware_bridge.fakes import I2C_DRIVER_NAMES, FakeJoints

OPEN_CHANNEL_SCRIPT = """
import sys

import smbus2.smbus2

import sim.i2c
from firmware_bridge.transports.i2c import I2cTransport

smbus2.smbus2.ioctl = sim.i2c.ioctl
I2cTransport(sys.argv[1], 0x40, [int(sys.argv[2])]).open()
"""


@contextmanager
def open_i2c_driver(driver_name, chip=None, **wiring_overrides):
    """Yield an emulated chip, by default a new one, and a driver connected to it."""
    driver_class = DRIVERS[driver_name]
    chip = chip or BOARDS[driver_name](FakeJoints())
    wiring = replace(driver_class.default_wiring, **wiring_overrides)
    with (
        closing(SerialPort(chip)) as bus,
        closing(driver_class.create_transport(bus.path, wiring)) as transport,
    ):
        transport.open()
        yield chip, driver_class(transport, wiring)


class AdafruitBus:
    """The I²C bus interface of Adafruit's library, on an emulated chip."""

    def __init__(self, chip):
        self._chip = chip

    def try_lock(self):
        return True

    def unlock(self):
        pass

    def writeto(self, address, buffer, start=0, end=None):
        data = bytes(buffer[start:end])
        if data:
            self._chip.handle_transfer(data[0], len(data) - 1, data[1:])

    def writeto_then_readfrom(self, address, out_buffer, in_buffer, in_start=0, in_end=None, **_):
        byte_count = len(in_buffer[in_start:in_end])
        in_buffer[in_start:in_end] = self._chip.handle_transfer(out_buffer[0], byte_count, None)


def create_adafruit_board(frequency_hz):
    """Return an emulated PCA9685, and the instance of Adafruit's driver that has configured it."""
    chip = BOARDS["pca9685"](FakeJoints())
    adafruit_driver = adafruit_pca9685.PCA9685(AdafruitBus(chip))
    adafruit_driver.frequency = frequency_hz
    return chip, adafruit_driver


def test_pca9685_registers_match_adafruit_library():
    reference_chip, adafruit_driver = create_adafruit_board(50)
    with open_i2c_driver("pca9685", channels=(3, 12)) as (chip, driver):
        driver.start()

        @given(st.floats(1090, 1830), st.floats(1090, 1830))
        def assert_registers_match(pan_us, tilt_us):
            driver.send_position((pan_us, tilt_us))
            for channel, pulse_us in ((3, pan_us), (12, tilt_us)):
                pulse_ticks = round(pulse_us * adafruit_driver.frequency * 4096e-6)
                adafruit_driver.channels[channel].duty_cycle = 16 * pulse_ticks
            assert chip.memory[1:] == reference_chip.memory[1:]
            # Adafruit's library also clears the all-call bit of MODE1.
            assert chip.memory[0] == reference_chip.memory[0] | 1

        assert_registers_match()


@pytest.mark.parametrize("frequency_hz", [50, 60])
def test_pca9685_driver_preserves_pulses_on_other_channels(frequency_hz):
    chip, adafruit_driver = create_adafruit_board(frequency_hz)
    adafruit_driver.channels[7].duty_cycle = 5000
    initial_widths_us = chip.get_pulse_widths_us()
    with open_i2c_driver("pca9685", chip) as (_, driver):
        assert driver.start() is None
        assert chip.get_pulse_widths_us() == initial_widths_us
        driver.send_position((1200, 1700))
        assert driver.start() == pytest.approx((1200, 1700), abs=2.5)
    expected_widths_us = [1200, 1700, *initial_widths_us[2:]]
    assert chip.get_pulse_widths_us() == pytest.approx(expected_widths_us, abs=2.5)


def test_pca9685_in_use_at_led_frequency_is_rejected_with_outputs_unchanged():
    chip, adafruit_driver = create_adafruit_board(1000)
    adafruit_driver.channels[7].duty_cycle = 30000
    initial_widths_us = chip.get_pulse_widths_us()
    with (
        open_i2c_driver("pca9685", chip) as (_, driver),
        pytest.raises(ServoError, match="channel 7"),
    ):
        driver.start()
    assert chip.get_pulse_widths_us() == initial_widths_us


def test_open_drain_outputs_become_push_pull_without_emitting_stale_pulses():
    joints = FakeJoints()
    chip = BOARDS["pca9685"](joints)
    chip.apply_open_drain_quirk((2400, 1500))
    with open_i2c_driver("pca9685", chip) as (_, driver):
        assert driver.start() is None
        assert joints.moves == []
        driver.send_position((1200, 1700))
    assert chip.get_pulse_widths_us()[:2] == pytest.approx([1200, 1700], abs=2.5)


def test_change_to_open_drain_while_running_is_reported_as_restart():
    with open_i2c_driver("pca9685") as (chip, driver):
        driver.start()
        driver.send_position((1200, 1700))
        chip.memory[1] = 0  # MODE2
        assert driver.poll_status().has_restarted


def test_open_drain_board_with_another_active_channel_is_rejected():
    chip = BOARDS["pca9685"](FakeJoints())
    chip.apply_open_drain_quirk((1500, 1500))
    with (
        open_i2c_driver("pca9685", chip, channels=(0,)) as (_, driver),
        pytest.raises(ServoError, match=r"channel 1 .* open-drain"),
    ):
        driver.start()
    assert not any(chip.get_pulse_widths_us())


@pytest.mark.parametrize("oscillator_mhz", [23, 27])
def test_pca9685_default_limits_tolerate_oscillator_error(oscillator_mhz):
    with open_i2c_driver("pca9685") as (chip, driver):
        chip.oscillator_mhz = oscillator_mhz
        driver.start()
        driver.send_position((0, 5000))
    pan_us, tilt_us = chip.get_pulse_widths_us()[:2]
    assert 1000 <= pan_us < tilt_us <= 2000


@pytest.mark.parametrize("driver_name", I2C_DRIVER_NAMES)
def test_i2c_driver_outputs_no_pulse_before_first_setpoint_and_detects_restart(driver_name):
    channels = DRIVERS[driver_name].default_wiring.channels[1:]
    with open_i2c_driver(driver_name, channels=channels) as (chip, driver):
        assert driver.start() is None
        assert not any(chip.get_pulse_widths_us())
        driver.send_position((1600, 1500))
        assert chip.get_pulse_widths_us()[:2] == pytest.approx([0, 1600], abs=2.5)
        assert not driver.poll_status().has_restarted
        chip.reset()
        assert driver.poll_status().has_restarted


def test_pimoroni_driver_preserves_led_bits_and_retries_busy_transfers():
    with open_i2c_driver("pimoroni") as (chip, driver):
        chip.memory[0] = 0b11100
        chip.busy_transfer_count = 5
        driver.start()
        driver.send_position((1100, 1800))
    assert chip.memory[0] == 0b11111
    assert chip.get_pulse_widths_us() == [1100, 1800]


def test_link_reports_unresponsive_i2c_board_and_recovers():
    joints = FakeJoints()
    chip = BOARDS["pca9685"](joints)
    with closing(SerialPort(chip)) as bus, closing(ServoLink(DRIVERS["pca9685"], bus.path)) as link:
        link.start()
        chip.address = 0x41
        assert "no response at I²C address 0x40" in wait_until(lambda: link.fault)
        link.move((10, -10))
        chip.address = 0x40
        wait_until(lambda: joints.angles_deg == pytest.approx([10, -10], abs=0.25))


def test_second_process_can_open_only_unlocked_channels():
    with open_i2c_driver("pca9685") as (_, driver):
        command = [sys.executable, "-c", OPEN_CHANNEL_SCRIPT, driver._port.name]
        locked_channel_result = subprocess.run([*command, "1"], capture_output=True)
        unlocked_channel_result = subprocess.run([*command, "2"], capture_output=True)
    assert b"in use" in locked_channel_result.stderr
    assert unlocked_channel_result.returncode == 0


@pytest.mark.parametrize(
    ("servos", "expected_servos"),
    [
        ("pca9685:1", "pca9685:1:0x40"),
        ("PCA9685: /dev/i2c-1 : 41", "pca9685:1:0x41"),
        ("pca9685:1:65", "pca9685:1:0x41"),
        ("pimoroni", "pimoroni:1"),
    ],
)
def test_bus_and_address_notations_are_normalised(servos, expected_servos):
    assert load_config(camera="0", servos=servos).servos == expected_servos


@pytest.mark.parametrize("servos", ["pca9685", "pca9685:1:0x70", "pca9685:one", "pca9685:1:0x15"])
def test_invalid_bus_or_address_error_shows_usage(servos):
    with pytest.raises(ConfigError, match=r"write pca9685:BUS\[:ADDRESS\]"):
        load_config(camera="0", servos=servos)


def test_missing_bus_error_explains_how_to_enable_i2c(tmp_path, monkeypatch):
    with pytest.raises(ServoError, match="raspi-config"):
        ServoLink(DRIVERS["pca9685"], "987").start()
    monkeypatch.setattr(discovery, "DEVICE_DIRECTORY", tmp_path)
    assert "raspi-config" in discovery.discover_i2c_boards()[0].detail


@pytest.mark.parametrize("driver_name", I2C_DRIVER_NAMES)
def test_discovery_finds_board_without_changing_registers(driver_name, tmp_path, monkeypatch):
    chip = BOARDS[driver_name](FakeJoints())
    initial_memory = bytes(chip.memory)
    monkeypatch.setattr(discovery, "DEVICE_DIRECTORY", tmp_path)
    with closing(SerialPort(chip)) as bus:
        (tmp_path / "i2c-901").symlink_to(bus.path)
        (device,) = discovery.discover_i2c_boards()
    assert device.name.startswith(f"{driver_name}:{tmp_path}/i2c-901")
    assert chip.memory == initial_memory


@pytest.mark.parametrize(
    ("adapter_name", "is_probed"),
    [
        ("Synopsys DesignWare I2C adapter", True),  # a Pi 5's header
        ("107d508200.i2c", False),  # a Pi 5's HDMI ports
        ("107d508280.i2c", False),
        ("bcm2835 (i2c@7e804000)", True),  # a Pi 4's header
        ("fef04500.i2c", False),  # a Pi 4's HDMI port
    ],
)
def test_discovery_skips_hdmi_buses(adapter_name, is_probed, tmp_path, monkeypatch):
    sysfs_directory = tmp_path / "adapters"
    monkeypatch.setattr(discovery, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(discovery, "I2C_SYSFS_DIRECTORY", sysfs_directory)
    (sysfs_directory / "i2c-901").mkdir(parents=True)
    (sysfs_directory / "i2c-901" / "name").write_text(f"{adapter_name}\n")
    with closing(SerialPort(BOARDS["pca9685"](FakeJoints()))) as bus:
        (tmp_path / "i2c-901").symlink_to(bus.path)
        assert bool(discovery.get_first_device_name(discovery.discover_i2c_boards())) == is_probed
