"""`headctl init`, with an image directory as the camera and an emulated servo board."""

from contextlib import closing

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from headctl.cli import app
from headctl.config.sources import load_config
from headctl.runtime import discovery
from sim.devices import BOARDS
from sim.servers import SerialPort
from tests.firmware_bridge.fakes import FakeJoints

CENTRE_PULSE_US = 1500
DEG_PER_US = 0.09


@pytest.fixture(autouse=True)
def empty_discovery(monkeypatch):
    for name in ("discover_cameras", "discover_i2c_boards", "discover_serial_boards"):
        monkeypatch.setattr(discovery, name, list)


def run_init_command(path, *input_lines):
    return CliRunner().invoke(app, ["init", str(path)], input="\n".join([*input_lines, ""]))


def test_init_saves_jogged_angles_as_limits(tmp_path):
    image_directory = tmp_path / "clip"
    image_directory.mkdir()
    for name in ("1.png", "2.png"):
        cv2.imwrite(str(image_directory / name), np.full((48, 64, 3), 99, np.uint8))
    joints = FakeJoints()
    config_path = tmp_path / "my head.yaml"
    with closing(SerialPort(BOARDS["maestro"](joints))) as port:
        # Each prompt gets an invalid value, and then a valid one.
        camera_inputs = ["webcam", str(image_directory)]
        servos_inputs = ["teapot:1", f"maestro:{port.path}"]
        target_inputs = ["cat", "person"]
        channel_inputs = ["0,0", "0, 1"]
        setting_inputs = camera_inputs + servos_inputs + target_inputs + channel_inputs
        pan_keys = ["", "", "", "b", "y", "?", "", "", "", "y"]
        tilt_keys = ["y", "y", "", "y", "", "y"]  # the first range is empty, and is rejected
        result = run_init_command(config_path, *setting_inputs, "y", *pan_keys, *tilt_keys)
    assert result.exit_code == 0, result.output
    assert "did you mean object:cat" in result.output
    config = load_config(config_path)
    assert (config.camera, config.target) == (str(image_directory), "person")
    limits_deg = (np.array(config.resolved_wiring.limits) - CENTRE_PULSE_US) * DEG_PER_US
    assert limits_deg == pytest.approx(np.array([(-6, 9), (-3, 3)]), abs=0.05)
    assert max(abs(angle_deg) for _, angle_deg in joints.moves) < 9.1


def test_init_writes_no_file_on_abort_and_never_overwrites(tmp_path):
    config_path = tmp_path / "head.yaml"
    assert run_init_command(config_path).exit_code != 0
    assert not config_path.exists()
    assert run_init_command(config_path, "", "").exit_code == 0
    original_text = config_path.read_text()
    assert "not overwritten" in run_init_command(config_path, "", "aruco").output
    assert config_path.read_text() == original_text
