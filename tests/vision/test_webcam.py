"""Webcams, against a fake `cv2.VideoCapture` that has each platform's quirks."""

from types import SimpleNamespace

import cv2
import pytest

from headctl.config.capture import CaptureSettings
from headctl.runtime import discovery
from headctl.vision.cameras import webcam

MJPG = cv2.VideoWriter.fourcc(*"MJPG")
YUY2 = cv2.VideoWriter.fourcc(*"YUY2")
STREAM_PROPERTIES = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS)


@pytest.fixture
def install_capture(monkeypatch):
    """Return a function that emulates `platform`, and returns the list of captures created."""

    def install_fake_capture(platform, camera_count=1):
        captures = []

        class FakeCapture:
            """Quirk `slow_msmf`: on Windows, CAP_ANY prefers Media Foundation.

            Quirk `format_reset`: DirectShow returns to its default pixel format when the size or
            the rate is set.
            """

            def __init__(self, *arguments):
                self.backend = None
                self.is_open = False
                self.properties = {cv2.CAP_PROP_FOURCC: YUY2}
                captures.append(self)
                if arguments:
                    self.open(*arguments)

            def open(self, index, backend=cv2.CAP_ANY):
                is_msmf = platform == "win32" and backend == cv2.CAP_ANY
                self.backend = cv2.CAP_MSMF if is_msmf else backend
                self.is_open = index < camera_count

            def isOpened(self):
                return self.is_open

            def set(self, property_id, value):
                self.properties[property_id] = value
                if self.backend == cv2.CAP_DSHOW and property_id in STREAM_PROPERTIES:
                    self.properties[cv2.CAP_PROP_FOURCC] = YUY2

            def release(self):
                self.is_open = False

        monkeypatch.setattr(cv2, "VideoCapture", FakeCapture)
        for module in (webcam, discovery):
            monkeypatch.setattr(module, "sys", SimpleNamespace(platform=platform), raising=False)
        return captures

    return install_fake_capture


@pytest.mark.parametrize(
    ("platform", "expected_advice"),
    [
        ("linux", "`video` group"),
        ("win32", "desktop apps"),
        ("darwin", "System Settings"),
    ],
)
def test_open_error_gives_platform_specific_advice(install_capture, platform, expected_advice):
    install_capture(platform, camera_count=0)
    with pytest.raises(OSError, match=expected_advice) as error_info:
        webcam.open_webcam("0", CaptureSettings())
    assert ("`video` group" in str(error_info.value)) == (platform == "linux")


def test_windows_never_opens_a_webcam_through_media_foundation(install_capture):
    captures = install_capture("win32", camera_count=2)
    assert [device.name for device in discovery.discover_cameras()] == ["0", "1"]
    assert not any(capture.is_open for capture in captures)
    webcam.open_webcam("1", CaptureSettings())
    assert {capture.backend for capture in captures} == {cv2.CAP_DSHOW}


@pytest.mark.parametrize("platform", ["linux", "win32", "darwin"])
def test_the_requested_format_size_and_rate_are_in_effect(install_capture, platform):
    install_capture(platform)
    capture = webcam.open_webcam("0", CaptureSettings(width=1280, height=720, fps=25))
    assert capture.properties[cv2.CAP_PROP_FOURCC] == MJPG
    values = [capture.properties[property_id] for property_id in STREAM_PROPERTIES]
    assert values == [1280, 720, 25]


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_discovery_gives_platform_specific_advice_without_devices(install_capture, platform):
    install_capture(platform, camera_count=0)
    (camera,) = discovery.discover_cameras()
    assert camera.name is None
    assert "Privacy" in camera.detail
    assert discovery.discover_i2c_boards() == [
        discovery.Device(None, "I²C boards work on Linux only")
    ]
