"""Detect blobs of one colour, by thresholding in HSV."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from headctl.observation import Sighting
from headctl.tuning import get_config
from headctl.vision.types import Image
from headctl_jit import ByteImage, compile_kernel, share_with_kernels

HUE_COUNT = 180  # OpenCV's hue is in units of 2°
MAX_HUE = HUE_COUNT - 1
MAX_LEVEL = 255
SAMPLE_SIZE_PX = (5, 5)
MEDIAN_KERNEL_PX = 3
# Seed pixels are those whose column ≡ `SEED_SHEAR_PX` × row, modulo a period. The sparse lattice
# is nearly hexagonal, and has a point in every disc of diameter `SPARSE_SEED_GAP_PX`. The dense one
# has a point in every 2×2 square.
SEED_SHEAR_PX = 4
SPARSE_SEED_PERIOD_PX = 15
SPARSE_SEED_GAP_PX = 4.8
DENSE_SEED_PERIOD_PX = 3
TILE_SIZE_PX = 4  # the mask grows from the seeds in squares of this side

Bounds = tuple[int, int]  # inclusive
HsvBounds = tuple[Bounds, Bounds, Bounds]


@dataclass(frozen=True)
class ColourDetectorConfig:
    working_size_px: int = 640  # the longer side is divided by an integer, to at least this
    min_blob_size_fraction: float = 0.006  # of the image diagonal
    max_noise_size_fraction: float = 0.018  # of the diagonal: a blob of sensor or JPEG noise
    min_noise_size_ratio: float = 5.0  # the largest blob is at least this many times a noise blob
    # A small blob within this many sizes of the largest is a fragment of its edge.
    max_fragment_distance_sizes: float = 0.75
    # The remaining fields turn a `#rrggbb` sample into a range.
    min_chromatic_saturation_levels: int = 45  # a paler sample has no reliable hue
    min_chromatic_value_levels: int = 40  # a darker one has no reliable hue or saturation
    achromatic_tolerance_levels: int = 25  # of saturation and value, for those samples
    hue_tolerance_levels: int = 8  # in each direction, in units of 2°
    min_saturation_fraction: float = 0.6  # of the sample's saturation
    min_value_fraction: float = 0.45  # of the sample's value


@dataclass(frozen=True)
class HsvRange:
    """Inclusive ranges in OpenCV's HSV. Hue runs from 0 to 179, and its range may wrap round."""

    hue: tuple[int, int] = (0, MAX_HUE)
    saturation: tuple[int, int] = (100, MAX_LEVEL)
    value: tuple[int, int] = (60, MAX_LEVEL)

    @property
    def typical_bgr(self) -> tuple[int, int, int]:
        """The colour at the central hue, three quarters up the other two ranges."""
        first_hue, last_hue = self.hue
        hue = (first_hue + (last_hue - first_hue) % HUE_COUNT // 2) % HUE_COUNT
        saturation, value = (
            round(0.25 * low + 0.75 * high) for low, high in (self.saturation, self.value)
        )
        pixel = np.array([[[hue, saturation, value]]], np.uint8)
        blue, green, red = cv2.cvtColor(pixel, cv2.COLOR_HSV2BGR).ravel()
        return int(blue), int(green), int(red)


COLOURS = {
    "red": HsvRange(hue=(170, 8), saturation=(120, 255)),  # skin has this hue, but less saturation
    "orange": HsvRange(hue=(9, 21), saturation=(140, 255), value=(140, 255)),
    "brown": HsvRange(hue=(6, 22), saturation=(100, 255), value=(40, 150)),
    "yellow": HsvRange(hue=(22, 35), value=(110, 255)),
    "green": HsvRange(hue=(36, 84), saturation=(70, 255), value=(45, 255)),
    "cyan": HsvRange(hue=(85, 99)),
    "blue": HsvRange(hue=(100, 129), value=(45, 255)),
    "purple": HsvRange(hue=(130, 152), saturation=(70, 255), value=(45, 255)),
    "magenta": HsvRange(hue=(143, 165)),
    "pink": HsvRange(hue=(150, 177), saturation=(50, 200), value=(150, 255)),
    "white": HsvRange(saturation=(0, 35), value=(225, 255)),
    "grey": HsvRange(saturation=(0, 30), value=(80, 180)),
    "black": HsvRange(saturation=(0, 255), value=(0, 40)),
}
COLOURS |= {"gray": COLOURS["grey"], "violet": COLOURS["purple"], "teal": COLOURS["cyan"]}


def parse_colour(name: str) -> HsvRange:
    """Return the range for a colour's name, or the range round a sample such as `#d02020`."""
    if name in COLOURS:
        return COLOURS[name]
    if not re.fullmatch("#[0-9a-f]{6}", name):
        raise ValueError(f"unknown colour {name!r}: use #rrggbb, or one of {', '.join(COLOURS)}")
    pixel = np.frombuffer(bytes.fromhex(name[1:]), np.uint8).reshape(1, 1, 3)
    hue, saturation, value = map(int, cv2.cvtColor(pixel, cv2.COLOR_RGB2HSV).ravel())
    return _make_range_from_sample(hue, saturation, value)


def _make_range_from_sample(hue: int, saturation: int, value: int) -> HsvRange:
    config = get_config(ColourDetectorConfig)
    is_dark = value < config.min_chromatic_value_levels
    if is_dark or saturation < config.min_chromatic_saturation_levels:
        tolerance = config.achromatic_tolerance_levels
        return HsvRange(
            saturation=(0, MAX_LEVEL if is_dark else saturation + tolerance),
            value=(max(value - tolerance, 0), min(value + tolerance, MAX_LEVEL)),
        )
    tolerance = config.hue_tolerance_levels
    return HsvRange(
        hue=((hue - tolerance) % HUE_COUNT, (hue + tolerance) % HUE_COUNT),
        saturation=(round(config.min_saturation_fraction * saturation), MAX_LEVEL),
        value=(round(config.min_value_fraction * value), MAX_LEVEL),
    )


def sample_colour(image: Image, x_fraction: float, y_fraction: float) -> str:
    """Return the median `#rrggbb` round a point that is given in fractions of the image size."""
    height, width = image.shape[:2]
    centre_px = (x_fraction * width - 0.5, y_fraction * height - 0.5)
    patch = cv2.getRectSubPix(image, SAMPLE_SIZE_PX, centre_px)
    median_rgb = np.median(np.asarray(patch), axis=(0, 1))[::-1]
    return "#" + bytes(median_rgb.astype(np.uint8)).hex()


@share_with_kernels
def _is_in_range(bgr: tuple[int, int, int], bounds: HsvBounds) -> bool:
    """Return True if the pixel's rounded hue, saturation and value are within `bounds`."""
    (first_hue, last_hue), (min_saturation, max_saturation), (min_value, max_value) = bounds
    # In a kernel, `int` alone would leave a channel unsigned.
    blue = int(np.int64(bgr[0]))
    green = int(np.int64(bgr[1]))
    red = int(np.int64(bgr[2]))
    value = max(blue, green, red)
    chroma = value - min(blue, green, red)
    # The saturation is MAX_LEVEL × chroma ÷ value. Cross-multiplying avoids that division.
    numerator = 2 * MAX_LEVEL * chroma
    divisor = max(value, 1)
    if not (2 * min_saturation - 1) * divisor <= numerator < (2 * max_saturation + 1) * divisor:
        return False
    if not min_value <= value <= max_value:
        return False
    if value == red:
        sector_offset = green - blue
    elif value == green:
        sector_offset = blue - red + 2 * chroma
    else:
        sector_offset = red - green + 4 * chroma
    hue = math.floor(HUE_COUNT / 6 * sector_offset / max(chroma, 1) + 0.5) % HUE_COUNT
    if first_hue <= last_hue:
        return first_hue <= hue <= last_hue
    return hue >= first_hue or hue <= last_hue


@compile_kernel
def _compute_mask(
    image: ByteImage, bounds: HsvBounds, seed_period_px: int
) -> tuple[Image, tuple[int, int]]:
    """Return a mask that is 255 on the regions within `bounds` that contain a seed pixel.

    The mask is cropped to those regions and a margin, and the second result is its left and top.
    Only the seeds and those regions are tested: it is a flood fill over tiles, which spreads to
    the neighbours of each tile that has a pixel in range.
    """
    height, width, _ = image.shape
    mask = np.zeros((height, width), np.uint8)
    tile_row_count = (height + TILE_SIZE_PX - 1) // TILE_SIZE_PX
    tile_column_count = (width + TILE_SIZE_PX - 1) // TILE_SIZE_PX
    tile_count = tile_row_count * tile_column_count
    is_queued = np.zeros(tile_count, np.bool_)
    stack = np.empty(tile_count, np.int64)
    stack_size = 0
    for row in range(height):
        for column in range(SEED_SHEAR_PX * row % seed_period_px, width, seed_period_px):
            bgr = image[row, column, 0], image[row, column, 1], image[row, column, 2]
            if _is_in_range(bgr, bounds):
                tile = row // TILE_SIZE_PX * tile_column_count + column // TILE_SIZE_PX
                if not is_queued[tile]:
                    is_queued[tile] = True
                    stack[stack_size] = tile
                    stack_size += 1

    crop_left = width
    crop_top = height
    crop_right = 0
    crop_bottom = 0
    while stack_size:
        stack_size -= 1
        tile_row, tile_column = divmod(stack[stack_size], tile_column_count)
        top = tile_row * TILE_SIZE_PX
        left = tile_column * TILE_SIZE_PX
        crop_left = min(crop_left, left)
        crop_top = min(crop_top, top)
        crop_right = max(crop_right, left + TILE_SIZE_PX)
        crop_bottom = max(crop_bottom, top + TILE_SIZE_PX)
        has_pixel_in_range = False
        for row in range(top, min(top + TILE_SIZE_PX, height)):
            for column in range(left, min(left + TILE_SIZE_PX, width)):
                bgr = image[row, column, 0], image[row, column, 1], image[row, column, 2]
                if _is_in_range(bgr, bounds):
                    mask[row, column] = MAX_LEVEL
                    has_pixel_in_range = True
        if not has_pixel_in_range:
            continue
        for row in range(max(tile_row - 1, 0), min(tile_row + 2, tile_row_count)):
            for column in range(max(tile_column - 1, 0), min(tile_column + 2, tile_column_count)):
                tile = row * tile_column_count + column
                if not is_queued[tile]:
                    is_queued[tile] = True
                    stack[stack_size] = tile
                    stack_size += 1
    return mask[crop_top:crop_bottom, crop_left:crop_right], (crop_left, crop_top)


@dataclass(frozen=True)
class ColourDetector:
    hsv_range: HsvRange

    def __call__(self, image: Image) -> list[Sighting]:
        blobs = self._find_blobs(image)
        if not blobs:
            return []
        largest_blob = max(blobs, key=lambda blob: blob.size_px)
        diagonal_px = math.hypot(*image.shape[:2])
        return [blob for blob in blobs if not _is_noise_blob(blob, largest_blob, diagonal_px)]

    def _find_blobs(self, image: Image) -> list[Sighting]:
        """Return each blob's centroid, and the diameter of a circle of equal area."""
        config = get_config(ColourDetectorConfig)
        downscale_factor = max(max(image.shape) // config.working_size_px, 1)
        if downscale_factor > 1:
            scale = 1 / downscale_factor
            image = np.asarray(cv2.resize(image, None, fx=scale, fy=scale))
        min_size_px = config.min_blob_size_fraction * math.hypot(*image.shape[:2])
        blobs = []
        for contour in self._find_contours(image, min_size_px):
            moments = cv2.moments(contour)
            area = moments["m00"]
            size_px = 2 * math.sqrt(area / math.pi)
            if size_px >= min_size_px:
                blob = Sighting(
                    x_px=(moments["m10"] / area + 0.5) * downscale_factor,
                    y_px=(moments["m01"] / area + 0.5) * downscale_factor,
                    size_px=size_px * downscale_factor,
                )
                blobs.append(blob)
        return blobs

    def _find_contours(self, image: Image, min_size_px: float) -> Sequence[NDArray[Any]]:
        """Return the median-filtered mask's outlines. Those under `min_size_px` may be absent."""
        hsv_range = self.hsv_range
        is_sparse = min_size_px >= SPARSE_SEED_GAP_PX
        mask, offset_px = _compute_mask(
            image,
            (hsv_range.hue, hsv_range.saturation, hsv_range.value),
            SPARSE_SEED_PERIOD_PX if is_sparse else DENSE_SEED_PERIOD_PX,
        )
        if mask.size == 0:
            return ()
        contours, _ = cv2.findContours(
            cv2.medianBlur(mask, MEDIAN_KERNEL_PX),
            cv2.RETR_EXTERNAL,
            cv2.CHAIN_APPROX_SIMPLE,
            offset=offset_px,
        )
        return contours


def _is_noise_blob(blob: Sighting, largest_blob: Sighting, diagonal_px: float) -> bool:
    """Return True if `blob` is a fragment of the edge of `largest_blob`, or noise.

    A distant blob above the noise size is kept, since `largest_blob` may be in an ignored zone.
    """
    config = get_config(ColourDetectorConfig)
    is_small = blob.size_px <= largest_blob.size_px / config.min_noise_size_ratio
    max_fragment_distance_px = config.max_fragment_distance_sizes * largest_blob.size_px
    is_adjacent = blob.compute_distance_px(largest_blob) < max_fragment_distance_px
    return is_small and (is_adjacent or blob.size_px < config.max_noise_size_fraction * diagonal_px)
