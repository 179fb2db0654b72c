"""Count the frames since the image last changed, so that a fruitless search is not repeated."""

from dataclasses import dataclass

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.vision.types import Image

# A cell is about the size of the smallest face that a magnified search detects.
THUMBNAIL_SIZE_PX = (80, 60)
SAMPLES_PER_CELL_SIDE = 4


@dataclass(frozen=True)
class SceneChangeConfig:
    # A cell has changed if B, G or R differs by more than the sum of these two terms.
    min_change_levels: float = 4.0  # for sensor noise
    min_change_fraction: float = 0.04  # of the image's mean level


class SceneChangeDetector:
    """Compares each image with the last one that differed, so a slow change accumulates."""

    def __init__(self) -> None:
        self._config = get_config(SceneChangeConfig)
        self.unchanged_frame_count = 0
        self._reference: Image | None = None
        self._threshold_levels = 0.0

    def reset_state(self) -> None:
        self.unchanged_frame_count = 0
        self._reference = None

    def update_count(self, image: Image) -> None:
        """Increment `unchanged_frame_count`, or set it to 0 if `image` has changed."""
        thumbnail = _make_thumbnail(image)
        if (
            self._reference is not None
            and cv2.norm(thumbnail, self._reference, cv2.NORM_INF) <= self._threshold_levels
        ):
            self.unchanged_frame_count += 1
            return
        config = self._config
        self.unchanged_frame_count = 0
        self._reference = thumbnail
        mean_level = float(thumbnail.mean())
        self._threshold_levels = config.min_change_levels + config.min_change_fraction * mean_level


def _make_thumbnail(image: Image) -> Image:
    """Average a fixed number of samples in each cell, so the time is the same for any image."""
    samples = cv2.resize(image, [SAMPLES_PER_CELL_SIDE * side for side in THUMBNAIL_SIZE_PX])
    return np.asarray(cv2.resize(samples, THUMBNAIL_SIZE_PX, interpolation=cv2.INTER_AREA))
