"""The text driver over UDP on loopback, and headctl_text.ino, which parses its lines."""

import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from firmware_bridge.servo.link import ServoLink
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.errors import ConfigError

STUB_DIRECTORY = Path(__file__).with_name("arduino_stubs")
COMPILER_FLAGS = ["-Wall", "-Werror", "-fsanitize=undefined", "-fno-sanitize-recover", "-x", "c++"]


@pytest.mark.parametrize(
    ("wiring", "setpoint_deg", "expected_line"),
    [
        ({}, (9, -18), b"1600,1300\n"),
        ({}, (500, -500), b"2000,1000\n"),
        ({"unit": "DEG"}, (9.4, -500), b"99,45\n"),
        ({"unit": "deg", "template": r"X{pan:03}Y{tilt:.1f}\r\n"}, (-1, 0.26), b"X089Y90.3\r\n"),
        ({"template": '{"p":{pan},"t":{tilt}}'}, (0, 9), b'{"p":1500,"t":1600}\n'),
        ({"channels": [0]}, (9, 0), b"1600\n"),
        ({"channels": [1, 0]}, (9, 0), b"1500,1600\n"),
        ({"unit": "deg", "limits": [[80.2, 99.7]] * 2}, (50, -50), b"99,81\n"),
    ],
)
def test_text_driver_formats_setpoint_as_one_line(wiring, setpoint_deg, expected_line):
    with socket.socket(type=socket.SOCK_DGRAM) as board_socket:
        board_socket.bind(("127.0.0.1", 0))
        board_socket.settimeout(20)
        servos = f"text:udp://127.0.0.1:{board_socket.getsockname()[1]}"
        config = load_config(camera="0", servos=servos, wiring=wiring)
        link = ServoLink(config.servo_driver_class, config.servos_address, config.resolved_wiring)
        with closing(link):
            link.start()
            link.move(setpoint_deg)
            assert board_socket.recv(99) == expected_line


@pytest.mark.parametrize(
    ("servos", "wiring", "expected_message"),
    [
        ("text:COM3", {"template": "{pan}"}, "lacks {tilt}"),
        ("text:COM3", {"template": "{pan},{tilt},{zoom}"}, "fields such as"),
        ("text:udp://127.0.0.1", {}, "a port from"),
        ("maestro:COM3", {"unit": "deg"}, "`text` driver alone"),
        ("maestro:COM3", {"template": "{pan},{tilt}"}, "`text` driver alone"),
    ],
)
def test_invalid_text_wiring_raises_descriptive_error(servos, wiring, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(camera="0", servos=servos, wiring=wiring)


def compile_sketch(tmp_path_factory, *defines):
    """Return a function that runs the sketch on serial input, and returns each (pin, pulse_us)."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    output_directory = tmp_path_factory.mktemp("text")
    result = CliRunner().invoke(app, ["firmware", str(output_directory), "--servos", "text"])
    assert result.exit_code == 0
    source_path = output_directory / "headctl_text" / "headctl_text.ino"
    executable_path = output_directory / "sketch"
    flags = [*COMPILER_FLAGS, *defines, f"-I{STUB_DIRECTORY}"]
    subprocess.run(["g++", *flags, source_path, "-o", executable_path], check=True)

    def run_sketch(serial_input):
        output = subprocess.check_output([executable_path], input=serial_input)
        banner, *pulse_lines = output.decode().splitlines()
        assert banner == "headctl ready"
        return [tuple(map(int, line.split())) for line in pulse_lines]

    return run_sketch


@pytest.fixture(scope="module")
def run_avr_sketch(tmp_path_factory):
    return compile_sketch(tmp_path_factory)


@pytest.fixture(scope="module")
def run_esp32_sketch(tmp_path_factory):
    return compile_sketch(tmp_path_factory, "-DESP32")


def test_the_esp32_sketch_avoids_the_usb_pins(run_esp32_sketch):
    assert run_esp32_sketch(b"") == []
    assert [pin for pin, _ in run_esp32_sketch(b"1500,1500\n")] == [4, 5]


def test_the_esp32_sketch_resolves_each_pulse_to_one_microsecond(run_esp32_sketch):
    expected_us = range(1000, 2001)
    serial_input = b"".join(b"%d,%d\n" % (pulse_us, pulse_us) for pulse_us in expected_us)
    pulses = run_esp32_sketch(serial_input)
    for joint in (0, 1):
        assert [pulse_us for _, pulse_us in pulses[joint::2]] == pytest.approx(expected_us, abs=1)


def test_sketch_outputs_clamped_pulses_for_valid_lines(run_avr_sketch):
    expected_pulses = [(9, 1500), (10, 1234), (9, 1000), (10, 2000), (9, 1600)]
    assert run_avr_sketch(b"1500,1234\r\n600,2400\n1600\n1700,17") == expected_pulses


@pytest.mark.parametrize(
    "line", [b"", b"1500,", b"15,1500", b"1500,1500,1500", b"-1500,1500", b"15x0,1500", b"9" * 40]
)
def test_sketch_ignores_malformed_line(run_avr_sketch, line):
    assert run_avr_sketch(line + b"\n1400,1400\n") == [(9, 1400), (10, 1400)]


@given(st.lists(st.binary(max_size=3) | st.sampled_from([b",", b"\n", b"700", b"2499", b"1"])))
def test_sketch_pulses_stay_within_limits_for_any_input(run_avr_sketch, chunks):
    assert all(1000 <= pulse_us <= 2000 for _, pulse_us in run_avr_sketch(b"".join(chunks)))
