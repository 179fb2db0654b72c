"""A statistical model of a feature point tracker, for runs without rendering.

The constants were measured with headctl's own tracker, on rendered frames after JPEG compression.
"""

import math
from functools import lru_cache

import numpy as np

from headctl_jit import Matrix, Vector, compile_kernel, pack_record, share_with_kernels
from sim.head import SimFrame, SimHead
from sim.optics import Array, Lens, Pair, project_direction, unproject_point
from sim.scene import CLOCK_BOX, ROBOT_BOX, Box

FEATURE_COUNT = 50
CLOCK_FEATURE_COUNT = 20
ROBOT_FEATURE_COUNT = 40
# An image shift of this length leaves 1/e of the features. The rest blur or leave the frame.
SURVIVAL_DECAY_PX = 55.0
NOISE_STD_PX = 0.07  # with no image shift
NOISE_SHIFT_FRACTION = 0.005  # additional noise per pixel of image shift
OUTLIER_FRACTION = 0.03
OUTLIER_STD_PX = 4.0
CAPTURE_RANGE_PX = 90.0  # a shift this far from the expected one makes half the features outliers
FULL_FRAME_BOX = (0, 0, 1, 1)

# The pose of the middle row in degrees, and its change per row, which a rolling shutter causes.
RowPoses = tuple[Pair, Pair]


@share_with_kernels
def _get_row_pose_deg(poses: RowPoses, y_px: float) -> Pair:
    (pan_deg, tilt_deg), (pan_deg_per_px, tilt_deg_per_px) = poses
    return pan_deg + pan_deg_per_px * y_px, tilt_deg + tilt_deg_per_px * y_px


@compile_kernel
def _reproject_points_px(
    points_px: Matrix, previous_lens: Lens, previous_poses: RowPoses, lens: Lens, poses: RowPoses
) -> Array:
    """Return the current positions of the static `points_px`, point × (x, y), of the last frame."""
    current_px = np.empty(points_px.shape)
    for index in range(len(points_px)):
        x_px, y_px = points_px[index, 0], points_px[index, 1]
        pose_deg = _get_row_pose_deg(previous_poses, y_px)
        direction_deg = unproject_point(previous_lens, (x_px, y_px), pose_deg)
        # Fixed-point iteration: with a rolling shutter, the pose depends on the point's new row.
        for _ in range(2):
            x_px, y_px = project_direction(lens, direction_deg, _get_row_pose_deg(poses, y_px), 0.0)
        current_px[index, 0], current_px[index, 1] = x_px, y_px
    return current_px


@compile_kernel
def _add_tracking_errors(
    previous_px: Matrix,
    current_px: Matrix,
    expected_shift_px: Pair,
    outlier_samples: Vector,
    noise_samples: Matrix,
    survival_samples: Vector,
) -> tuple[Array, Array]:
    """Return both arrays without the lost features, and with noise and outliers in the second.

    The samples have one row for each point. `noise_samples` are normal, and the others uniform.
    """
    point_count = len(previous_px)
    shift_x_px = 0.0
    shift_y_px = 0.0
    for index in range(point_count):
        shift_x_px += (current_px[index, 0] - previous_px[index, 0]) / point_count
        shift_y_px += (current_px[index, 1] - previous_px[index, 1]) / point_count
    shift_length_px = math.hypot(shift_x_px, shift_y_px)
    residual_px = math.hypot(shift_x_px - expected_shift_px[0], shift_y_px - expected_shift_px[1])
    capture_probability = 1 / (1 + (residual_px / CAPTURE_RANGE_PX) ** 4)
    survival_probability = math.exp(-shift_length_px / SURVIVAL_DECAY_PX)

    starts_px = np.empty(previous_px.shape)
    ends_px = np.empty(previous_px.shape)
    tracked_count = 0
    for index in range(point_count):
        if survival_samples[index] >= survival_probability:
            continue
        if outlier_samples[index] < OUTLIER_FRACTION + 1 - capture_probability:
            noise_std_px = OUTLIER_STD_PX + residual_px
        else:
            noise_std_px = NOISE_STD_PX + NOISE_SHIFT_FRACTION * shift_length_px
        for axis in range(2):
            noise_px = noise_std_px * noise_samples[index, axis]
            starts_px[tracked_count, axis] = previous_px[index, axis]
            ends_px[tracked_count, axis] = current_px[index, axis] + noise_px
        tracked_count += 1
    return starts_px[:tracked_count], ends_px[:tracked_count]


@lru_cache(maxsize=16)
def _compute_corners_px(box: Box, width: int, height: int) -> tuple[Array, Array]:
    """Return the top left and bottom right corners, in pixels from the image centre."""
    low_px, high_px = (np.reshape(box, (2, 2)) - 0.5) * (width, height)
    return low_px, high_px


class SimFeatureTracker:
    def __init__(self, head: SimHead, seed: int = 0) -> None:
        self._head = head
        self._rng = np.random.default_rng(seed)
        self._previous_frame: SimFrame | None = None
        self._optics = head.spec.optics

    def track_features(self, frame: SimFrame, expected_shift_px: Pair) -> tuple[Array, Array]:
        """Return the feature points in the previous frame and in `frame`.

        Both arrays are point × (x, y), in pixels from the image centre. They are empty for the
        first frame, and after a change of optics.
        """
        scene = self._head.scene
        previous_frame = self._previous_frame
        has_new_optics = self._head.spec.optics != self._optics
        self._previous_frame = frame
        self._optics = self._head.spec.optics
        if previous_frame is None or has_new_optics:
            return np.zeros((0, 2)), np.zeros((0, 2))

        previous_px = self._sample_points_px(FULL_FRAME_BOX, 0 if scene.is_blank else FEATURE_COUNT)
        current_px = previous_px
        if len(previous_px) and not scene.is_frozen:
            current_px = _reproject_points_px(
                previous_px, *self._get_camera(previous_frame), *self._get_camera(frame)
            )
            previous_px, current_px = _add_tracking_errors(
                previous_px,
                current_px,
                (float(expected_shift_px[0]), float(expected_shift_px[1])),
                self._rng.random(FEATURE_COUNT),
                self._rng.standard_normal((FEATURE_COUNT, 2)),
                self._rng.random(FEATURE_COUNT),
            )
        if scene.has_clock_overlay:
            previous_px, current_px = self._add_camera_fixed_points(
                previous_px, current_px, CLOCK_BOX, CLOCK_FEATURE_COUNT
            )
        if scene.has_robot_part:
            previous_px, current_px = self._add_camera_fixed_points(
                previous_px, current_px, ROBOT_BOX, ROBOT_FEATURE_COUNT
            )
        return previous_px, current_px

    def _get_camera(self, frame: SimFrame) -> tuple[Lens, RowPoses]:
        """Return the lens and the poses of `frame`, as arguments for a kernel."""
        row_delay_s = self._head.compute_row_delay_s(1.0)
        pan_deg, tilt_deg = frame.pose_deg
        pan_deg_s, tilt_deg_s = frame.velocity_deg_s
        pose_deg = float(pan_deg), float(tilt_deg)
        change_deg_per_px = float(pan_deg_s * row_delay_s), float(tilt_deg_s * row_delay_s)
        return pack_record(self._head.get_optics(frame).lens), (pose_deg, change_deg_per_px)

    def _add_camera_fixed_points(
        self, previous_px: Array, current_px: Array, box: Box, point_count: int
    ) -> tuple[Array, Array]:
        """Replace the features that `box` occludes with `point_count` camera-fixed features."""
        low_px, high_px = _compute_corners_px(box, self._optics.width, self._optics.height)
        is_visible = ~((low_px < current_px) & (current_px < high_px)).all(axis=1)
        fixed_px = self._sample_points_px(box, point_count)
        jitter_px = self._rng.normal(0, NOISE_STD_PX / 2, fixed_px.shape)
        return (
            np.vstack([previous_px[is_visible], fixed_px]),
            np.vstack([current_px[is_visible], fixed_px + jitter_px]),
        )

    def _sample_points_px(self, box: Box, point_count: int) -> Array:
        low_px, high_px = _compute_corners_px(box, self._optics.width, self._optics.height)
        points_px: Array = low_px + (high_px - low_px) * self._rng.random((point_count, 2))
        return points_px
