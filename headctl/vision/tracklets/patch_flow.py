"""Track one point into the next frame, by the Lucas–Kanade optical flow of its neighbourhood."""

import math
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.types import Image
from headctl_jit import ByteMatrix, compile_kernel, share_with_kernels

PATCH_SIZE_PX = 64  # the side of the extracted patch, after downscaling
UNIT_GRID = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)]
MIN_VARIANCE = 1e-6  # in squared grey levels; a smaller variance is rounding error


@dataclass(frozen=True)
class PatchFlowConfig:
    """Pixels are those of the downscaled patch."""

    nominal_radius_px: float = 9.0  # the patch is downscaled to give the grid about this radius
    min_radius_px: float = 4.0  # of the grid, for a small target
    # A second, wider grid includes the outline, which is all that persists as a head turns.
    wide_radius_scale: float = 1.8
    flow_window_px: int = 11  # the side of the Lucas–Kanade window
    pyramid_level_count: int = 2  # in addition to the patch
    min_correlation: float = 0.6  # between the aligned neighbourhoods, to accept a shift


@share_with_kernels
def _interpolate_level(patch: ByteMatrix, x_px: float, y_px: float) -> float:
    """Return the bilinear interpolation of `patch`. Its border is replicated."""
    x_px = min(max(x_px, 0.0), PATCH_SIZE_PX - 1.0)
    y_px = min(max(y_px, 0.0), PATCH_SIZE_PX - 1.0)
    column = min(int(x_px), PATCH_SIZE_PX - 2)
    row = min(int(y_px), PATCH_SIZE_PX - 2)
    right_weight = x_px - column
    lower_weight = y_px - row
    upper = (1 - right_weight) * patch[row, column] + right_weight * patch[row, column + 1]
    lower = (1 - right_weight) * patch[row + 1, column] + right_weight * patch[row + 1, column + 1]
    return float((1 - lower_weight) * upper + lower_weight * lower)


@compile_kernel
def correlate_windows(
    patch: ByteMatrix, next_patch: ByteMatrix, centre_px: Pair, shift_px: Pair, side_px: int
) -> float:
    """Return the correlation coefficient of two square windows, or 0 if either is uniform.

    One is at `centre_px` in `patch`, and the other is `shift_px` from there in `next_patch`.
    """
    total = next_total = 0.0
    square_total = next_square_total = product_total = 0.0
    for row in range(side_px):
        for column in range(side_px):
            x_px = centre_px[0] + column - (side_px - 1) / 2
            y_px = centre_px[1] + row - (side_px - 1) / 2
            level = _interpolate_level(patch, x_px, y_px)
            next_level = _interpolate_level(next_patch, x_px + shift_px[0], y_px + shift_px[1])
            total += level
            next_total += next_level
            square_total += level * level
            next_square_total += next_level * next_level
            product_total += level * next_level
    pixel_count = side_px * side_px
    variance = (square_total - total * total / pixel_count) / pixel_count
    next_variance = (next_square_total - next_total * next_total / pixel_count) / pixel_count
    covariance = (product_total - total * next_total / pixel_count) / pixel_count
    if min(variance, next_variance) < MIN_VARIANCE:
        return 0.0
    return covariance / math.sqrt(variance * next_variance)


def _compute_interquartile_mean(values: list[float]) -> float:
    trim_count = len(values) // 4
    central_values = sorted(values)[trim_count : len(values) - trim_count]
    return sum(central_values) / len(central_values)


def _crop_grey_square(image: Image, left: int, top: int, side_px: int) -> Image:
    """Return a square of `image` in grey. Outside the image, its border is replicated."""
    height, width = image.shape[:2]
    # Move a square that is wholly outside until it overlaps by one pixel: the result is the same.
    left = min(max(left, 1 - side_px), width - 1)
    top = min(max(top, 1 - side_px), height - 1)
    right = left + side_px
    bottom = top + side_px
    crop = cv2.cvtColor(image[max(top, 0) : bottom, max(left, 0) : right], cv2.COLOR_BGR2GRAY)
    if crop.shape != (side_px, side_px):
        margins_px = max(-top, 0), max(bottom - height, 0), max(-left, 0), max(right - width, 0)
        crop = cv2.copyMakeBorder(crop, *margins_px, cv2.BORDER_REPLICATE)
    return np.asarray(crop, np.uint8)


class PatchFlowTracker:
    """Tracks the pixels of `image` that are within `radius_px` of `point_px`."""

    def __init__(
        self, image: Image, point_px: Pair, radius_px: float, is_wide_only: bool = False
    ) -> None:
        config = get_config(PatchFlowConfig)
        self._config = config
        wide_scale = config.wide_radius_scale
        self._radius_scales = (wide_scale,) if is_wide_only else (1.0, wide_scale)
        # The factor and the patch's corner are integers, since interpolation would add jitter.
        self._downscale_factor = max(round(radius_px / config.nominal_radius_px), 1)
        self._point_px = point_px
        self._radius_px = max(radius_px / self._downscale_factor, config.min_radius_px)
        self._patch, self._corner_px = self._extract_patch(image, self._point_px)

    def track_point(self, image: Image, predicted_px: Pair) -> Pair | None:
        """Return the point's position in the next `image`, or None if tracking fails."""
        next_patch, corner_px = self._extract_patch(image, predicted_px)
        for radius_scale in self._radius_scales:
            shift_px = self._estimate_shift_px(next_patch, radius_scale * self._radius_px)
            if shift_px is not None:
                return (
                    self._point_px[0] + corner_px[0] - self._corner_px[0] + shift_px[0],
                    self._point_px[1] + corner_px[1] - self._corner_px[1] + shift_px[1],
                )
        return None

    def compute_correlation(self, other: "PatchFlowTracker") -> float:
        """Correlate the two points' wide neighbourhoods. Return 0 if their scales differ."""
        if other._downscale_factor != self._downscale_factor:
            return 0.0
        x_px, y_px = self._get_point_in_patch_px()
        other_x_px, other_y_px = other._get_point_in_patch_px()
        shift_px = other_x_px - x_px, other_y_px - y_px
        side_px = self._compute_window_side_px(self._config.wide_radius_scale * self._radius_px)
        return correlate_windows(self._patch, other._patch, (x_px, y_px), shift_px, side_px)

    def _get_point_in_patch_px(self) -> Pair:
        """Return the point in OpenCV's coordinates, which are those of pixel centres."""
        return (
            (self._point_px[0] - self._corner_px[0]) / self._downscale_factor - 0.5,
            (self._point_px[1] - self._corner_px[1]) / self._downscale_factor - 0.5,
        )

    def _compute_window_side_px(self, radius_px: float) -> int:
        return math.ceil(2 * radius_px + self._config.nominal_radius_px)

    def _extract_patch(self, image: Image, centre_px: Pair) -> tuple[Image, Pair]:
        """Return the downscaled grey patch, and the position of its top left corner in `image`."""
        side_px = PATCH_SIZE_PX * self._downscale_factor
        left = round(centre_px[0] - side_px / 2)
        top = round(centre_px[1] - side_px / 2)
        crop = _crop_grey_square(image, left, top, side_px)
        patch = cv2.resize(crop, (PATCH_SIZE_PX, PATCH_SIZE_PX), interpolation=cv2.INTER_AREA)
        return np.asarray(patch), (left, top)

    def _estimate_shift_px(self, next_patch: Image, radius_px: float) -> Pair | None:
        """Return the interquartile mean of the grid's flow in image pixels, if it correlates."""
        config = self._config
        factor = self._downscale_factor
        centre_x_px, centre_y_px = self._get_point_in_patch_px()
        points_px = np.array(
            [(centre_x_px + x * radius_px, centre_y_px + y * radius_px) for x, y in UNIT_GRID],
            np.float32,
        )
        next_points_px, statuses, _ = cv2.calcOpticalFlowPyrLK(
            self._patch,
            next_patch,
            points_px,
            points_px.copy(),
            winSize=(config.flow_window_px, config.flow_window_px),
            maxLevel=config.pyramid_level_count,
        )
        shifts_px = list(compress((next_points_px - points_px).tolist(), statuses.ravel().tolist()))
        if len(shifts_px) < len(UNIT_GRID) / 2:
            return None
        shift_x_px = _compute_interquartile_mean([x_px for x_px, _ in shifts_px])
        shift_y_px = _compute_interquartile_mean([y_px for _, y_px in shifts_px])

        side_px = self._compute_window_side_px(radius_px)
        correlation = correlate_windows(
            self._patch, next_patch, (centre_x_px, centre_y_px), (shift_x_px, shift_y_px), side_px
        )
        if correlation > config.min_correlation:
            return shift_x_px * factor, shift_y_px * factor
        return None
