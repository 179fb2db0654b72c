"""Estimate the translation of the whole image, for when no camera motion fits the feature points.

The result may be the shift of a foreground object, and not of the background. That suffices for
system identification, since a step of the head shifts both equally.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from headctl.observation import compute_reference_scale
from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.types import Image

WORKING_SIZE_PX = (96, 72)
TAPER_WINDOW = cv2.createHanningWindow(WORKING_SIZE_PX, cv2.CV_32F) ** 0.5


@dataclass(frozen=True)
class GlobalShiftConfig:
    min_peak_response: float = 0.15  # of the phase correlation, from 0 to 1
    # Of the high-passed image. Sensor noise has less, but occasionally gives such a peak.
    min_texture_std_levels: float = 1.5
    high_pass_kernel_px: int = 9  # the side of the box filter whose output is subtracted


def estimate_global_shift_px(previous_image: Image, image: Image) -> Pair | None:
    """Return the shift between two grey images in reference pixels, by phase correlation."""
    config = get_config(GlobalShiftConfig)
    previous, current = (
        cv2.resize(grey, WORKING_SIZE_PX, interpolation=cv2.INTER_AREA).astype(np.float32)
        for grey in (previous_image, image)
    )
    low_passed = cv2.blur(current, (config.high_pass_kernel_px, config.high_pass_kernel_px))
    if (current - low_passed).std() < config.min_texture_std_levels:
        return None
    working_shift_px, peak_response = cv2.phaseCorrelate(
        previous - previous.mean(), current - current.mean(), TAPER_WINDOW
    )
    if not peak_response > config.min_peak_response:  # also rejects NaN
        return None
    size_px = image.shape[::-1]
    shift_px = np.multiply(working_shift_px, size_px) / WORKING_SIZE_PX
    x_px, y_px = (shift_px * compute_reference_scale(*size_px)).round(2).tolist()
    return x_px, y_px
