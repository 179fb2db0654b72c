"""Choose how far a JPEG is reduced as it is decoded, from the size of the followed target.

A reduction is the integer that divides the width and the height. Halving them halves the time that
a large JPEG takes to decode.
"""

import math
from dataclasses import dataclass

from headctl.observation import Sighting
from headctl.tuning import get_config
from headctl.vision.cameras.jpeg import DECODE_FLAGS


@dataclass(frozen=True)
class ReductionConfig:
    """Pixels are those of the reduced image."""

    min_image_size_px: int = 640  # of the longer side
    min_target_size_px: float = 48.0  # to start a reduction
    min_kept_target_size_px: float = 36.0  # to keep it
    target_timeout_s: float = 0.5  # with no target for this long, the search is at full size


class ReductionSelector:
    def __init__(self) -> None:
        self._config = get_config(ReductionConfig)
        self.reduction = 1
        self._last_target_time_s = -math.inf

    def update_reduction(
        self, time_s: float, image_size_px: tuple[int, int], target: Sighting | None
    ) -> None:
        """Set `reduction` for the next frame. The arguments are in the full picture's pixels."""
        config = self._config
        if target is None:
            if time_s - self._last_target_time_s > config.target_timeout_s:
                self.reduction = 1
            return
        self._last_target_time_s = time_s
        self.reduction = max(
            reduction
            for reduction in DECODE_FLAGS
            if reduction == 1 or self._is_allowed(reduction, image_size_px, target.size_px)
        )

    def _is_allowed(
        self, reduction: int, image_size_px: tuple[int, int], target_size_px: float
    ) -> bool:
        config = self._config
        min_target_size_px = config.min_target_size_px
        if reduction <= self.reduction:
            min_target_size_px = config.min_kept_target_size_px
        return (
            max(image_size_px) >= reduction * config.min_image_size_px
            and target_size_px >= reduction * min_target_size_px
        )


def enlarge_detection(detection: Sighting, reduction: int) -> Sighting:
    """Convert `detection` from the reduced image's pixels to the full picture's."""
    box_px = None
    if detection.box_px:
        left, top, width, height = detection.box_px
        box_px = left * reduction, top * reduction, width * reduction, height * reduction
    return Sighting(
        x_px=detection.x_px * reduction,
        y_px=detection.y_px * reduction,
        size_px=detection.size_px * reduction,
        box_px=box_px,
    )
