"""The colour detector's mask, on synthetic images."""

import cv2
import numpy as np
import pytest

from headctl.vision.detectors.colour import COLOURS, ColourDetector


@pytest.mark.parametrize("name", ["red", "green", "blue", "pink", "white", "black"])
def test_range_agrees_with_opencv_hsv(name):
    hsv_range = COLOURS[name]
    first_hue, last_hue = hsv_range.hue
    for bgr in np.random.default_rng(0).integers(0, 256, (500, 3), np.uint8):
        image = np.full((8, 8, 3), bgr)
        hue, saturation, value = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)[0, 0].tolist()
        is_expected = (
            (hue - first_hue) % 180 <= (last_hue - first_hue) % 180
            and hsv_range.saturation[0] <= saturation <= hsv_range.saturation[1]
            and hsv_range.value[0] <= value <= hsv_range.value[1]
        )
        assert bool(ColourDetector(hsv_range)(image)) == is_expected, bgr


@pytest.mark.parametrize(("height", "width"), [(6, 6), (2, 40), (40, 2)])
def test_smallest_blobs_are_found_at_every_offset(height, width):
    detector = ColourDetector(COLOURS["red"])
    for top, left in np.ndindex(15, 15):
        image = np.zeros((480, 640, 3), np.uint8)
        image[top + 5 : top + 5 + height, left + 5 : left + 5 + width, 2] = 200
        (blob,) = detector(image)
        assert (blob.x_px, blob.y_px) == pytest.approx((left + 5 + width / 2, top + 5 + height / 2))
