"""An appearance descriptor: one colour histogram for a target's upper part, and one for its lower.

Brightness is relative to the mean of the image, so the descriptor is insensitive to illumination.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl.vision.detectors.patch import Detection
from headctl.vision.types import Image
from headctl_jit import (
    ByteImage,
    Matrix,
    MutableMatrix,
    Tensor3,
    compile_kernel,
    pack_record,
    share_with_kernels,
)

# Part × bin. Each part sums to the fraction of its samples that are inside the image.
AppearanceDescriptor = Array

SAMPLES_PER_SIDE = 10  # of each part's grid
ILLUMINATION_SAMPLES_PER_ROW = 16
# In logarithms of B, G and R: brightness, red against green, and blue against both.
AXIS_RANGES = ((-2.1, 0.9), (-0.5, 0.7), (-0.7, 0.5))
BINS_PER_AXIS = 7
BIN_CENTRES = np.array([np.linspace(low, high, BINS_PER_AXIS) for low, high in AXIS_RANGES])


@dataclass(frozen=True)
class AppearanceConfig:
    # Added before the logarithm, since the colour of a darker pixel is mostly noise.
    dark_offset_levels: float = 12.0
    bin_std_fraction: float = 0.55  # of a bin's width: the std of the Gaussian soft binning


def make_sample_grids(*rectangles: tuple[float, float, float]) -> Array:
    """Return sample points, part × point × 2, from each part's half width, top and bottom.

    All values are fractions of the box's sides, from its centre.
    """
    grids = [
        np.meshgrid(
            np.linspace(-half_width, half_width, SAMPLES_PER_SIDE),
            np.linspace(top, bottom, SAMPLES_PER_SIDE),
        )
        for half_width, top, bottom in rectangles
    ]
    return np.reshape(grids, (len(grids), 2, -1)).mT


BOX_HALVES_GRIDS = make_sample_grids((0.3, -0.45, 0.0), (0.3, 0.0, 0.45))
HEAD_AND_CHEST_GRIDS = make_sample_grids((0.4, -0.6, 0.4), (0.7, 0.9, 1.8))


def compute_descriptor(image: Image, detection: Detection, grids: Array) -> AppearanceDescriptor:
    """Return a joint histogram over the three colour axes for each part of `grids`."""
    centre_x_px, centre_y_px = detection.transform_to_image_px(0, 0)
    right_x_px, right_y_px = detection.transform_to_image_px(1, 0)
    below_x_px, below_y_px = detection.transform_to_image_px(0, 1)
    descriptor = np.zeros((len(grids), BINS_PER_AXIS**3))
    _accumulate_histograms(
        descriptor,
        np.empty_like(BIN_CENTRES),
        image,
        grids,
        (centre_x_px, centre_y_px),
        (right_x_px - centre_x_px, right_y_px - centre_y_px),
        (below_x_px - centre_x_px, below_y_px - centre_y_px),
        pack_record(get_config(AppearanceConfig)),
    )
    return descriptor


@share_with_kernels
def _estimate_mean_level(image: ByteImage) -> float:
    """Return the mean of B, G and R over a sparse grid of pixels."""
    height, width, channel_count = image.shape
    stride = max(width // ILLUMINATION_SAMPLES_PER_ROW, 1)
    total = 0.0
    sample_count = 0
    for row in range(0, height, stride):
        for column in range(0, width, stride):
            for channel in range(channel_count):
                total += image[row, column, channel]
                sample_count += 1
    return total / sample_count


@share_with_kernels
def _set_bin_weights(weights: MutableMatrix, axis: int, value: float, std_fraction: float) -> None:
    """Set `weights[axis]` to a Gaussian round `value`, sampled at the bins, with a sum of 1."""
    value = min(max(value, BIN_CENTRES[axis, 0]), BIN_CENTRES[axis, -1])
    std = std_fraction * (BIN_CENTRES[axis, 1] - BIN_CENTRES[axis, 0])
    total = 0.0
    for index in range(BINS_PER_AXIS):
        deviation = (value - BIN_CENTRES[axis, index]) / std
        weights[axis, index] = math.exp(-0.5 * deviation * deviation)
        total += weights[axis, index]
    for index in range(BINS_PER_AXIS):
        weights[axis, index] /= total


@share_with_kernels
def _add_sample(histograms: MutableMatrix, part: int, weights: Matrix, mass: float) -> None:
    """Add `mass` × the outer product of the three rows of `weights` to `histograms[part]`."""
    index = 0
    for brightness in range(BINS_PER_AXIS):
        for red_green in range(BINS_PER_AXIS):
            weight = mass * weights[0, brightness] * weights[1, red_green]
            for blue_yellow in range(BINS_PER_AXIS):
                histograms[part, index] += weight * weights[2, blue_yellow]
                index += 1


@compile_kernel
def _accumulate_histograms(
    histograms: MutableMatrix,
    weights: MutableMatrix,
    image: ByteImage,
    grids: Tensor3,
    centre_px: Pair,
    width_vector_px: Pair,
    height_vector_px: Pair,
    config: AppearanceConfig,
) -> None:
    """Add the pixel at each point of `grids` to `histograms`, which is part × bin.

    The two vectors are the oriented box's sides. `weights`, axis × bin, is scratch space.
    """
    height, width, _ = image.shape
    part_count, point_count, _ = grids.shape
    illumination = _estimate_mean_level(image) + config.dark_offset_levels
    for part in range(part_count):
        for point in range(point_count):
            right = grids[part, point, 0]
            down = grids[part, point, 1]
            column = int(centre_px[0] + right * width_vector_px[0] + down * height_vector_px[0])
            row = int(centre_px[1] + right * width_vector_px[1] + down * height_vector_px[1])
            if not (0 <= column < width and 0 <= row < height):
                continue
            log_blue = math.log((image[row, column, 0] + config.dark_offset_levels) / illumination)
            log_green = math.log((image[row, column, 1] + config.dark_offset_levels) / illumination)
            log_red = math.log((image[row, column, 2] + config.dark_offset_levels) / illumination)
            brightness = (log_blue + log_green + log_red) / 3
            red_green = log_red - log_green
            blue_yellow = log_blue - (log_green + log_red) / 2
            for axis, value in enumerate((brightness, red_green, blue_yellow)):
                _set_bin_weights(weights, axis, value, config.bin_std_fraction)
            _add_sample(histograms, part, weights, 1 / point_count)


@compile_kernel
def compute_similarity(first: Matrix, second: Matrix) -> float:
    """Return two descriptors' Bhattacharyya coefficient, from 0 to 1, over the parts in both."""
    part_count, bin_count = first.shape
    overlap = 0.0
    visible_fraction_sum = 0.0
    for part in range(part_count):
        first_fraction = 0.0
        second_fraction = 0.0
        for index in range(bin_count):
            overlap += math.sqrt(first[part, index] * second[part, index])
            first_fraction += first[part, index]
            second_fraction += second[part, index]
        visible_fraction_sum += math.sqrt(first_fraction * second_fraction)
    return overlap / (visible_fraction_sum + 1e-9)
