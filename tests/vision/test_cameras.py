"""Clip playback, the frame grabber and the frame validator."""

from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from headctl.bench.harness.processes import wait_until
from headctl.vision.cameras.clip import ClipCamera
from headctl.vision.cameras.frame_grabber import FrameGrabber
from headctl.vision.cameras.frame_validator import FrameValidator


class CountingCamera:
    """Returns grey frames whose level is their number, and fails after `max_frame_count`."""

    def __init__(self, max_frame_count):
        self.max_frame_count = max_frame_count
        self.frame_count = 0
        self.open_count = 0

    def open(self):
        self.open_count += 1

    def read(self):
        if self.frame_count == self.max_frame_count:
            raise OSError("unplugged")
        self.frame_count += 1
        return np.full((8, 8), self.frame_count, np.uint8)

    def close(self):
        pass


def make_noisy_images(image_count):
    rng = np.random.default_rng(0)
    return list(rng.integers(100, 110, (image_count, 48, 64, 3), dtype=np.uint8))


def validate_frames(images):
    """Return (is_valid, fault) for each image, at 30 frames per second."""
    validator = FrameValidator()
    return [
        (validator.validate_frame(image, index / 30), validator.fault)
        for index, image in enumerate(images)
    ]


def test_clip_plays_forwards_then_backwards(tmp_path):
    path = str(tmp_path / "ramp.mp4")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (480, 32))
    for index in range(110):  # the position of a white bar encodes the index
        image = np.zeros((32, 480, 3), np.uint8)
        image[:, 4 * index : 4 * index + 4] = 255
        writer.write(image)
    writer.release()
    clip = ClipCamera(path)
    clip.open()
    indices = [int(image[16, :, 1].argmax()) // 4 for image in islice(clip.frames, 230)]
    assert clip.fps == 25
    assert indices == [*range(110), *range(108, 0, -1), *range(12)]


def test_clip_rejects_a_file_that_is_not_a_video(tmp_path):
    path = tmp_path / "notes.mp4"
    path.write_text("hello")
    with pytest.raises(OSError, match="not a video"):
        ClipCamera(str(path)).open()


def test_grabber_returns_only_the_newest_frame_and_reopens_after_read_error():
    camera = CountingCamera(max_frame_count=50)
    grabber = FrameGrabber(camera)
    grabber.start()
    wait_until(lambda: grabber.fault == "unplugged")
    assert grabber.wait_for_frame(1).image[0, 0].tolist() == [50, 50, 50]
    assert grabber.wait_for_frame(0.01) is None
    camera.max_frame_count = 51
    assert grabber.wait_for_frame(20).image[0, 0, 0] == 51
    assert camera.open_count > 1
    grabber.close()


def test_grabber_timestamps_frames_with_perf_counter(monkeypatch):
    """`time.monotonic` is too coarse on Windows."""
    monkeypatch.setattr(
        "headctl.vision.cameras.frame_grabber.time", SimpleNamespace(perf_counter=lambda: 12.5)
    )
    with closing(FrameGrabber(CountingCamera(max_frame_count=5))) as grabber:
        assert grabber.start().time_s == 12.5


def test_validator_rejects_and_reports_black_and_frozen_frames():
    images = make_noisy_images(10)
    for invalid_image, expected_fault in ((images[-1], "frozen"), (images[0] // 20, "black")):
        results = validate_frames([*images, *[invalid_image] * 30, images[0]])
        assert not any(is_valid for is_valid, _ in results[10:40])
        _, fault = results[39]
        assert expected_fault in fault
        assert results[40] == (True, None)


def test_validator_detects_a_freeze_after_one_near_duplicate_frame():
    images = make_noisy_images(20)
    images[10] = images[9].copy()
    images[10][0, 0] = 0
    _, fault = validate_frames([*images, *[images[-1]] * 30])[-1]
    assert "frozen" in fault


def test_validator_accepts_a_static_noise_free_scene():
    assert validate_frames([np.full((48, 64, 3), 100, np.uint8)] * 40)[-1] == (True, None)
