"""Track the background's Shi–Tomasi corners with pyramidal Lucas–Kanade optical flow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from headctl.observation import Sighting, compute_reference_scale
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl.vision.motion.global_shift import estimate_global_shift_px
from headctl.vision.types import Image
from headctl_jit import ByteMatrix, Vector, annotate_array, compile_kernel

Float32Matrix = Annotated[NDArray[np.float32], annotate_array(np.float32, 2)]
Corners = Float32Matrix  # corner × 2, in pixels of the working image

MAX_COORDINATE_PX = 1e4  # prevents integer overflow in OpenCV's drawing functions


@dataclass(frozen=True)
class FeatureTrackerConfig:
    """Pixels are those of the working image, and levels are grey levels."""

    max_working_diagonal_px: float = 560.0  # a larger frame is halved, repeatedly
    min_working_diagonal_px: float = 200.0  # a smaller one is doubled, or few windows would fit
    max_corner_count: int = 80  # of the background; twice as many candidates are detected
    min_corner_distance_px: int = 14  # between two corners
    min_corner_quality_fraction: float = 0.001  # of the best corner's
    corner_block_size_px: int = 5  # the neighbourhood over which that quality is computed
    # The side of the Lucas–Kanade window. OpenCV vectorises it in groups of 8 columns.
    flow_window_px: int = 16
    pyramid_level_count: int = 3  # in addition to the working image
    # The pyramid is used only if more than this fraction of the corners fail without it.
    max_failed_fraction: float = 0.1
    min_flow_eigenvalue: float = 1e-5  # OpenCV's `minEigThreshold`
    # A corner's weakest gradient ÷ its window's difference between frames. Sensor noise alone
    # makes corners of about 0.55.
    min_gradient_to_noise_ratio: float = 1.0
    min_noise_levels: float = 0.8  # a compressed image has less noise, but has false corners
    # The noise estimate's largest growth per frame: a scene cut or a jolt also makes frames differ.
    noise_step_ratio: float = 1.2
    corner_detection_interval_s: float = 0.3  # while enough corners survive
    # The longer interval while the corners number at least this fraction of `max_corner_count`.
    max_corner_detection_interval_s: float = 1.0
    min_complete_fraction: float = 0.9
    min_surviving_fraction: float = 0.7  # with fewer corners left, detection runs early
    min_corner_detection_interval_s: float = 0.05  # limits the rate of those early runs
    # One camera-fixed corner in this many is kept: they must not displace the background's, but
    # may be misclassified.
    camera_fixed_corner_stride: int = 4
    target_mask_radius_scale: float = 0.9  # the masked radius round a target ÷ the target's size


class FeatureTracker:
    def __init__(self) -> None:
        self._config = get_config(FeatureTrackerConfig)
        self._grey_image: Image | None = None
        self._previous_grey_image: Image | None = None
        self._corners: Corners = np.zeros((0, 2), np.float32)
        self._gradients = np.zeros(0)  # each corner's weakest, in grey levels per pixel
        self._noise_level = self._config.min_noise_levels
        self._background_mask: Image = np.zeros((0, 0), np.uint8)
        self._last_detection_time_s = -math.inf
        self._detected_corner_count = 0
        self._upscale_factor = 1.0

    def track_features(
        self, image: Image, detections: Sequence[Sighting], expected_shift_px: Pair
    ) -> tuple[Array, Array]:
        """Return the previous and current positions of the corners outside `detections`.

        Both arrays are point × 2, in reference pixels from the image centre.
        """
        previous_image = self._grey_image
        grey_image = self._make_working_image(image)
        if previous_image is not None and previous_image.shape != grey_image.shape:
            previous_image = None
        working_scale = len(grey_image) / len(image)
        self._background_mask = self._make_background_mask(grey_image, detections, working_scale)
        self._upscale_factor = max(working_scale, 1)
        self._grey_image = grey_image
        self._previous_grey_image = previous_image
        if previous_image is None or len(self._corners) == 0:
            self._corners = self._corners[:0]
            self._gradients = self._gradients[:0]
            return np.zeros((0, 2)), np.zeros((0, 2))
        corners, valid_indices = self._track_corners(previous_image, grey_image, expected_shift_px)
        previous_corners = self._corners.take(valid_indices, axis=0)
        self._corners = corners.take(valid_indices, axis=0)
        self._gradients = self._gradients.take(valid_indices)
        return (
            self._convert_to_reference_px(previous_corners),
            self._convert_to_reference_px(self._corners),
        )

    def measure_global_shift_px(self) -> Pair | None:
        if self._previous_grey_image is None or self._grey_image is None:
            return None
        return estimate_global_shift_px(self._previous_grey_image, self._grey_image)

    def refresh_corners(
        self, time_s: float, get_camera_fixed_mask: Callable[[Array], NDArray[np.bool]]
    ) -> None:
        """Replace the corners if they are old or depleted. This is the slowest step."""
        config = self._config
        if self._grey_image is None or not self._is_detection_due(time_s):
            return
        corners, gradients = self._detect_corners(self._grey_image)
        is_sharp = gradients > config.min_gradient_to_noise_ratio * self._noise_level
        is_camera_fixed = get_camera_fixed_mask(self._convert_to_reference_px(corners))
        indices = [
            *np.flatnonzero(is_sharp & ~is_camera_fixed)[: config.max_corner_count],
            *np.flatnonzero(is_sharp & is_camera_fixed)[:: config.camera_fixed_corner_stride],
        ]
        self._corners = corners[indices]
        self._gradients = gradients[indices]
        if not indices:  # noise is measured only at corners, so an overestimate would be permanent
            self._noise_level = max(
                self._noise_level / config.noise_step_ratio, config.min_noise_levels
            )
        self._last_detection_time_s = time_s
        self._detected_corner_count = len(self._corners)

    def _track_corners(
        self, previous_image: Image, grey_image: Image, expected_shift_px: Pair
    ) -> tuple[Corners, NDArray[np.intp]]:
        """Return the corners' new positions and the valid ones' indices. Update the noise estimate.

        `expected_shift_px` is usually near enough for the search to need no pyramid.
        """
        config = self._config
        height, width = grey_image.shape
        reference_scale = compute_reference_scale(width, height)
        shift_px = np.array(
            [axis_px / reference_scale for axis_px in expected_shift_px], np.float32
        )
        for level_count in (0, config.pyramid_level_count):
            flow: Any = cv2.calcOpticalFlowPyrLK(
                previous_image,
                grey_image,
                self._corners,
                self._corners + shift_px,
                winSize=(config.flow_window_px, config.flow_window_px),
                maxLevel=level_count,
                flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
                minEigThreshold=config.min_flow_eigenvalue,
            )
            corners, statuses, differences = flow
            valid_indices, failed_count, min_difference = _validate_flow(
                corners,
                statuses,
                differences,
                self._gradients,
                self._background_mask,
                config.min_gradient_to_noise_ratio,
            )
            if failed_count <= config.max_failed_fraction * (failed_count + len(valid_indices)):
                break
        if math.isfinite(min_difference):
            self._noise_level = min(
                max(min_difference, config.min_noise_levels),
                config.noise_step_ratio * self._noise_level,
            )
        return corners, valid_indices

    def _is_detection_due(self, time_s: float) -> bool:
        config = self._config
        interval_s = config.corner_detection_interval_s
        if len(self._corners) >= config.min_complete_fraction * config.max_corner_count:
            interval_s = config.max_corner_detection_interval_s
        if time_s - self._last_detection_time_s > interval_s:
            return True
        return (
            len(self._corners) < config.min_surviving_fraction * self._detected_corner_count
            and time_s > self._last_detection_time_s + config.min_corner_detection_interval_s
        )

    def _detect_corners(self, grey_image: Image) -> tuple[Corners, Array]:
        """Return the background's corners, best first, and each one's weakest gradient."""
        config = self._config
        corners, eigenvalues = cv2.goodFeaturesToTrackWithQuality(
            grey_image,
            2 * config.max_corner_count,
            config.min_corner_quality_fraction,
            config.min_corner_distance_px,
            self._background_mask,
            blockSize=config.corner_block_size_px,
        )
        if corners is None:
            return np.zeros((0, 2), np.float32), np.zeros(0)
        # OpenCV's eigenvalues are those of gradients that are scaled by 2 / 255.
        gradients = np.sqrt(np.ravel(eigenvalues), dtype=float) * 255 / 2 * self._upscale_factor
        return np.array(corners, np.float32).reshape(-1, 2), gradients

    def _convert_to_reference_px(self, corners: Corners) -> Array:
        height, width = self._background_mask.shape
        scale = compute_reference_scale(width, height)
        return _centre_and_scale_corners(corners, width, height, scale)

    def _make_working_image(self, image: Image) -> Image:
        """Convert to grey, and scale by a power of two.

        Halving averages out noise, and is many times faster than any other ratio.
        """
        config = self._config
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        while math.hypot(*grey.shape) > config.max_working_diagonal_px and min(grey.shape) > 1:
            even_sized = grey[: grey.shape[0] // 2 * 2, : grey.shape[1] // 2 * 2]
            grey = cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        while math.hypot(*grey.shape) < config.min_working_diagonal_px:
            grey = cv2.pyrUp(grey)
        return np.asarray(grey)

    def _make_background_mask(
        self, grey_image: Image, detections: Sequence[Sighting], working_scale: float
    ) -> Image:
        """Return a mask that is 0 on the detections and at the image border, and 255 elsewhere."""
        margin_px = (self._config.flow_window_px - 1) // 2
        mask = np.zeros(grey_image.shape, np.uint8)
        mask[margin_px:-margin_px, margin_px:-margin_px] = 255
        for detection in detections:
            x_px, y_px, size_px, left, top, width, height = (
                int(min(max(value_px * working_scale, -MAX_COORDINATE_PX), MAX_COORDINATE_PX))
                for value_px in (detection.x_px, detection.y_px, detection.size_px, *detection.box)
            )
            radius_px = int(self._config.target_mask_radius_scale * max(size_px, 0)) + margin_px
            cv2.circle(mask, (x_px, y_px), radius_px, 0, cv2.FILLED)
            # A person's point is on the head, so the box is masked too, to cover the body.
            top_left = (left - margin_px, top - margin_px)
            bottom_right = (left + width + margin_px, top + height + margin_px)
            cv2.rectangle(mask, top_left, bottom_right, 0, cv2.FILLED)
        return mask


@compile_kernel
def _validate_flow(
    corners: Corners,
    statuses: ByteMatrix,
    differences: Float32Matrix,
    gradients: Vector,
    background_mask: ByteMatrix,
    min_gradient_to_noise_ratio: float,
) -> tuple[NDArray[np.intp], int, float]:
    """Test Lucas–Kanade's results: `corners`, and one column each of `statuses` and `differences`.

    Return the valid corners' indices, the number of failures, and the least difference of a corner
    on the background, or inf. A corner that has left the background is neither valid nor a failure.
    """
    height, width = background_mask.shape
    valid_indices = np.empty(len(corners), np.intp)
    valid_count = 0
    failed_count = 0
    min_difference = math.inf
    for index in range(len(corners)):
        column = min(max(int(corners[index, 0]), 0), width - 1)
        row = min(max(int(corners[index, 1]), 0), height - 1)
        if statuses[index, 0] == 0:
            failed_count += 1
        elif background_mask[row, column]:
            min_difference = min(min_difference, differences[index, 0])
            if gradients[index] > min_gradient_to_noise_ratio * differences[index, 0]:
                valid_indices[valid_count] = index
                valid_count += 1
            else:
                failed_count += 1
    return valid_indices[:valid_count], failed_count, min_difference


@compile_kernel
def _centre_and_scale_corners(corners: Corners, width: int, height: int, scale: float) -> Array:
    """Return each corner's offset from the centre of a `width` × `height` image, × `scale`."""
    points_px = np.empty((len(corners), 2))
    for index in range(len(corners)):
        points_px[index, 0] = (corners[index, 0] - (width - 1) / 2) * scale
        points_px[index, 1] = (corners[index, 1] - (height - 1) / 2) * scale
    return points_px
