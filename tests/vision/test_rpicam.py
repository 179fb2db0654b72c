"""CSI cameras, against the fake `rpicam-vid` in rpicam_vid.py."""

import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from headctl.bench.harness.processes import is_process_alive, run_server, wait_until
from headctl.cli import app
from headctl.config.sources import load_config
from headctl.runtime import discovery
from headctl.runtime.factory import make_camera
from headctl.vision.cameras.frame_grabber import FrameGrabber


@pytest.fixture
def pid_reader(tmp_path, monkeypatch):
    """Put the fake on PATH. Return a function that lists the id of each process it has run as."""
    program_path = tmp_path / "rpicam-vid"
    source_path = Path(__file__).with_name("rpicam_vid.py")
    program_path.write_text(f"#!{sys.executable}\n{source_path.read_text()}")
    program_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda: [int(pid) for pid in (tmp_path / "pids").read_text().split()]


def make_csi_camera(name="rpicam"):
    return make_camera(load_config(camera=name, capture={"width": 64, "height": 48}))


def test_read_drops_queued_frames(pid_reader):
    with closing(make_csi_camera()) as camera:
        camera.open()
        first_image = camera.read()
        time.sleep(1)
        assert first_image.shape == (48, 64, 3)
        assert camera.read().mean() > first_image.mean() + 3
    assert not is_process_alive(*pid_reader())


def read_active_sensor_mode(tmp_path, name="rpicam", **capture):
    with closing(make_camera(load_config(camera=name, capture=capture))) as camera:
        camera.open()
        camera.read()
    return (tmp_path / "mode").read_text()


@pytest.mark.parametrize(
    ("sensor", "capture", "expected_mode"),
    [
        ("imx219", {}, "1640:1232:10"),
        ("imx708", {}, "2304:1296:10"),
        ("imx477", {}, "2028:1520:12"),
        ("ov5647", {}, "640:480:10"),  # 99% of the sensor's width
        ("ov5647", {"width": 1280, "height": 720}, "1296:972:10"),
        ("imx477", {"width": 640, "height": 360}, "2028:1520:12"),  # 2028×1080 has 95% of it
        ("imx219", {"fps": 60}, "1640:1232:8"),
        ("imx708", {"fps": 90}, "1536:864:10"),  # no uncropped mode reaches this rate
        ("imx708", {"fps": 240}, "1536:864:10"),  # no mode does
    ],
)
def test_the_sensor_mode_has_the_widest_view_at_the_requested_rate(
    pid_reader, tmp_path, monkeypatch, sensor, capture, expected_mode
):
    monkeypatch.setenv("RPICAM_SENSOR", sensor)
    assert read_active_sensor_mode(tmp_path, **capture) == expected_mode


def test_sensor_mode_is_chosen_for_the_selected_camera(pid_reader, tmp_path, monkeypatch):
    monkeypatch.setenv("RPICAM_SENSOR", "imx708,imx219,imx477")
    assert read_active_sensor_mode(tmp_path, "rpicam:1") == "1640:1232:10"


def test_the_binned_mode_is_used_when_the_listed_crops_are_invalid(
    pid_reader, tmp_path, monkeypatch
):
    monkeypatch.setenv("RPICAM_SENSOR", "imx219")
    monkeypatch.setenv("RPICAM_INVALID_CROPS", "1")
    assert read_active_sensor_mode(tmp_path) == "1640:1232:10"


def test_subprocess_is_restarted_after_it_is_killed(pid_reader):
    with closing(FrameGrabber(make_csi_camera())) as grabber:
        grabber.start()
        os.kill(pid_reader()[0], signal.SIGKILL)
        wait_until(
            lambda: len(pid_reader()) == 2 and grabber.wait_for_frame(0.1) and not grabber.fault
        )
    wait_until(lambda: not any(map(is_process_alive, pid_reader())))


def test_subprocess_exits_when_headctl_is_killed(pid_reader, tmp_path):
    with run_server(tmp_path, "--camera", "rpicam:0", "--target", "aruco"):
        assert is_process_alive(pid_reader()[-1])
    wait_until(lambda: not any(map(is_process_alive, pid_reader())))


def test_error_names_the_missing_camera_or_program(pid_reader, monkeypatch):
    with (
        closing(FrameGrabber(make_csi_camera("rpicam:1"))) as grabber,
        pytest.raises(OSError, match="not available"),
    ):
        grabber.start()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(OSError, match="apt install rpicam-apps"):
        make_csi_camera().open()


def test_devices_command_prints_a_complete_run_command(pid_reader, monkeypatch):
    board = discovery.Device("pca9685:1:0x40", "")
    monkeypatch.setattr(discovery, "discover_i2c_boards", lambda: [board])
    output = CliRunner().invoke(app, ["devices"]).output
    assert "CSI, imx708" in output
    assert "headctl run --camera rpicam:0 --servos pca9685:1:0x40" in output
