"""The optical flow of one point."""

import cv2
import numpy as np
import pytest

from headctl.vision.tracklets.patch_flow import PatchFlowTracker, correlate_windows


def make_textured_image(seed):
    noise = np.random.default_rng(seed).integers(0, 255, (60, 80, 3), np.uint8)
    return cv2.resize(noise, (640, 480), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("point_px", [(320.3, 240.6), (30, 30), (610, 450)])
def test_subpixel_shift_is_measured_even_near_the_border(point_px):
    image = make_textured_image(0)
    next_image = cv2.warpAffine(image, np.array([[1, 0, 2.5], [0, 1, -1.25]]), (640, 480))
    tracked_px = PatchFlowTracker(image, point_px, 18).track_point(next_image, point_px)
    assert np.subtract(tracked_px, point_px) == pytest.approx((2.5, -1.25), abs=0.1)


@pytest.mark.parametrize("predicted_px", [(320, 240), (-900, 240), (5000, 5000)])
def test_tracking_fails_in_an_unrelated_image_or_outside_it(predicted_px):
    tracker = PatchFlowTracker(make_textured_image(0), (320, 240), 18)
    assert tracker.track_point(make_textured_image(1), predicted_px) is None


def test_window_correlation_matches_opencv_and_is_zero_for_a_uniform_window():
    patch = make_textured_image(0)[:64, :64, 0].copy()
    window = cv2.getRectSubPix(patch, (27, 27), (30.5, 31.25))
    shifted_window = cv2.getRectSubPix(patch, (27, 27), (33.0, 30.0))
    expected = cv2.matchTemplate(window, shifted_window, cv2.TM_CCOEFF_NORMED)[0, 0]
    correlation = correlate_windows(patch, patch, (30.5, 31.25), (2.5, -1.25), 27)
    assert correlation == pytest.approx(expected, abs=0.002)
    assert correlate_windows(patch, np.full_like(patch, 77), (30.5, 31.25), (0.3, 0.1), 27) == 0
