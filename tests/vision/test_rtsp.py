"""RTSP cameras, against an emulated one that streams H.264."""

import time
from contextlib import closing

import numpy as np
import pytest
from typer.testing import CliRunner

from headctl.cli import app
from headctl.vision.cameras.frame_grabber import FrameGrabber
from headctl.vision.cameras.live import LiveCamera
from sim.devices.rtsp import RtspCamera


def read_grey_frame():
    time.sleep(1 / 30)
    return np.full((96, 128, 3), 150, np.uint8)


@pytest.mark.parametrize(
    "options",
    [
        {"password": "a#b"},
        {"tcp_handling": "refused"},
        {"tcp_handling": "mismatched"},
        pytest.param({"key_frame_delay_s": 9}, marks=pytest.mark.slow),
    ],
    ids=["digest", "tcp-refused", "tcp-mismatched", "late-key-frame"],
)
def test_the_stream_opens(options):
    with closing(RtspCamera(read_grey_frame, **options)) as camera:
        url = camera.url.replace("//", "//admin:a%23b@")
        with closing(FrameGrabber(LiveCamera(url))) as grabber:
            assert grabber.start().image.mean() == pytest.approx(150, abs=5)
        assert camera.failed_login_count == 0


def test_a_wrong_password_makes_one_attempt_and_exits_with_2():
    with closing(RtspCamera(read_grey_frame, password="other")) as camera:
        url = camera.url.replace("//", "//admin:hunter2@")
        result = CliRunner().invoke(app, ["learn", "--camera", url, "--target", "aruco"])
    assert (result.exit_code, camera.failed_login_count) == (2, 1)
    assert "refuses the login" in result.stderr
    assert "hunter2" not in result.stderr


def test_an_opencv_with_no_ffmpeg_is_named(monkeypatch, unused_port):
    monkeypatch.setattr("cv2.videoio_registry.hasBackend", lambda backend: False)
    with pytest.raises(OSError, match="OpenCV has no FFmpeg"):
        LiveCamera(f"rtsp://127.0.0.1:{unused_port}/live").open()
