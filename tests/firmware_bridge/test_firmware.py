"""headctl_servos.ino: compiled, run in simavr behind a pty, and measured at its pins."""

import os
import shutil
import subprocess
import tty
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from firmware_bridge.servo import arduino
from firmware_bridge.servo.link import ServoLink
from headctl.bench.harness.processes import wait_until
from headctl.cli import app

ARDUINO_CORE_DIRECTORY = Path("/usr/share/arduino/hardware/arduino/avr")
CORE_SOURCE_DIRECTORY = ARDUINO_CORE_DIRECTORY / "cores" / "arduino"
CORE_SOURCE_NAMES = (
    "main.cpp",
    "HardwareSerial.cpp",
    "HardwareSerial0.cpp",
    "Print.cpp",
    "WMath.cpp",
    "abi.cpp",
    "wiring.c",
    "wiring_digital.c",
    "hooks.c",
)
AVR_GCC_COMMAND = (
    "avr-gcc",
    "-mmcu=atmega328p",
    "-Os",
    "-DF_CPU=16000000L",
    "-DDECIMAL_DIG=__DECIMAL_DIG__",
    "-ffunction-sections",
    "-Wl,--gc-sections",
    f"-I{CORE_SOURCE_DIRECTORY}",
    f"-I{ARDUINO_CORE_DIRECTORY}/variants/standard",
    "-std=gnu++11",
)
NARROW_WIRING = replace(arduino.ArduinoDriver.default_wiring, limits=((1200, 1800), (1000, 2000)))
SETTLING_PULSE_COUNT = 8  # these may predate the latest setpoint


@dataclass(frozen=True)
class AvrBoard:
    """The host's end of the simulated board's serial port, and the log of its pulses."""

    serial_fd: int
    pulse_log_path: Path

    def create_link(self, wiring=NARROW_WIRING):
        return ServoLink(arduino.ArduinoDriver, os.ttyname(self.serial_fd), wiring)

    def read_pulses_us(self, pin):
        """Return a row (start, width) for each pulse on `pin` so far."""
        complete_lines = self.pulse_log_path.read_text().split("\n")[:-1]
        rows = [line.split()[2:] for line in complete_lines if line.startswith(f"pulse {pin} ")]
        return np.array(rows, float).reshape(-1, 2)

    def measure_widths_us(self, pin, pulse_count=10):
        """Skip SETTLING_PULSE_COUNT pulses on `pin`, and return the widths of the next ones."""
        start_index = len(self.read_pulses_us(pin)) + SETTLING_PULSE_COUNT
        end_index = start_index + pulse_count
        wait_until(lambda: len(self.read_pulses_us(pin)) >= end_index)
        return self.read_pulses_us(pin)[start_index:end_index, 1]


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    """Build the firmware `sketch.elf` and the simulator `board`, and return their directory."""
    if not (
        shutil.which("avr-g++")
        and ARDUINO_CORE_DIRECTORY.is_dir()
        and Path("/usr/include/simavr").is_dir()
    ):
        pytest.skip("needs Debian's gcc-avr, avr-libc, arduino-core-avr, libsimavr-dev, libelf-dev")
    output_directory = tmp_path_factory.mktemp("firmware")
    assert CliRunner().invoke(app, ["firmware", str(output_directory)]).exit_code == 0
    sketch_path = output_directory / "headctl_servos" / "headctl_servos.ino"
    sketch_flags = ["-Wall", "-Werror", "-c", "-x", "c++", "-include", "Arduino.h"]
    core_paths = [CORE_SOURCE_DIRECTORY / name for name in CORE_SOURCE_NAMES]
    for command in (
        [*AVR_GCC_COMMAND, *sketch_flags, sketch_path, "-o", "sketch.o"],
        [*AVR_GCC_COMMAND, "sketch.o", *core_paths, "-o", "sketch.elf"],
        ["gcc", "-O2", Path(__file__).with_name("avr_board.c"), "-lsimavr", "-lelf", "-o", "board"],
    ):
        subprocess.run(command, cwd=output_directory, check=True)
    return output_directory


@pytest.fixture
def avr_board(build_directory, tmp_path):
    board_fd, host_fd = os.openpty()
    tty.setraw(host_fd)
    pulse_log_path = tmp_path / "pulses.log"
    command = [build_directory / "board", build_directory / "sketch.elf"]
    with pulse_log_path.open("w") as pulse_log:
        process = subprocess.Popen(command, stdin=board_fd, stdout=pulse_log)
    yield AvrBoard(host_fd, pulse_log_path)
    process.kill()
    process.wait()


def test_sketch_announces_boot_and_ignores_setpoints_until_configured(avr_board):
    setpoint_frame = arduino.encode_frame(arduino.SETPOINT_MESSAGE, 3000, 3000)
    hello_frame = arduino.encode_frame(arduino.HELLO_MESSAGE)
    os.write(avr_board.serial_fd, bytes(30) + setpoint_frame + hello_frame)
    expected_byte_count = 2 * arduino.FRAME_BYTES
    received_bytes = b""
    while len(received_bytes) < expected_byte_count:
        received_bytes += os.read(avr_board.serial_fd, expected_byte_count)
    assert list(arduino.parse_frames(received_bytes)) == [(0x85, 0, 0), (0x80, 0, 0)]
    assert len(avr_board.read_pulses_us(9)) == 0


def test_sketch_pulses_follow_setpoints_and_continue_after_disconnect(avr_board):
    with closing(avr_board.create_link()) as link:
        assert link.start() is None
        assert len(avr_board.read_pulses_us(9)) == 0
        for pan_us, tilt_us in ((1500, 1500), (1234.5, 1987), (1800, 1000)):
            link.move(((pan_us - 1500) * 0.09, (tilt_us - 1500) * 0.09))
            assert avr_board.measure_widths_us(9) == pytest.approx(pan_us, abs=2)
            assert avr_board.measure_widths_us(10) == pytest.approx(tilt_us, abs=2)
    assert avr_board.measure_widths_us(9, pulse_count=60) == pytest.approx(1800, abs=2)
    periods_us = np.diff(avr_board.read_pulses_us(9)[:, 0])
    assert periods_us == pytest.approx(20000, abs=2)
    with closing(avr_board.create_link()) as link:
        assert link.start() == pytest.approx((27, -45))


def test_sketch_enforces_limits_and_ignores_corrupt_frames(avr_board):
    with closing(avr_board.create_link()) as link:
        link.start()
    centre_frame = arduino.encode_frame(arduino.SETPOINT_MESSAGE, 3000, 3000)
    truncated_frame = centre_frame[:4]
    out_of_range_frame = arduino.encode_frame(arduino.SETPOINT_MESSAGE, 65535, 1)
    corrupt_frame = centre_frame[:3] + b"\0" + centre_frame[4:]
    os.write(avr_board.serial_fd, truncated_frame + out_of_range_frame + corrupt_frame)
    assert avr_board.measure_widths_us(9) == pytest.approx(1800, abs=2)
    assert avr_board.measure_widths_us(10) == pytest.approx(1000, abs=2)


def test_sketch_with_single_channel_pulses_only_that_pin(avr_board):
    with closing(avr_board.create_link(replace(NARROW_WIRING, channels=(10,)))) as link:
        link.start()
        link.move((9, 0))
        assert avr_board.measure_widths_us(10) == pytest.approx(1600, abs=2)
    assert len(avr_board.read_pulses_us(9)) == 0
