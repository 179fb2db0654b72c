"""The data for system identification, and the prediction error that the fit minimises.

A candidate model is scored on how well it predicts each feature point's distance ρ from the aim
point, a few frames ahead. In a low-texture scene the target is the only feature point.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from headctl.learning.model import HeadModel
from headctl.learning.plant_model import CommandPlayback
from headctl.types import Array
from headctl_jit import IntVector, Matrix, Tensor3, annotate_array, compile_kernel

PREDICTION_HORIZONS_S = np.array([0.067, 0.17])
VELOCITY_BASELINES_S = np.array([0.033, 0.1, 0.2, 0.4])  # a point's own velocity is taken over each
MIN_BASELINE_S = 0.005
# Starting values for the weights of those velocities: baseline × horizon.
STATIONARY_WEIGHTS = np.zeros((4, 2))
CONSTANT_VELOCITY_WEIGHTS = np.array([[0, 0], [0, 0], [0.7, 0.7], [0, 0]])
ACCELERATING_WEIGHTS = np.array([[0, 0], [2.2, 2.8], [-1.2, -1.9], [0, 0]])
UNIT_WEIGHTS = np.eye(4)[:, :, None] * np.ones(2)  # each selects one baseline
# These keep the linear estimate's weights finite, and its normal equations regular.
DISTANCE_OFFSET_PX = 10
RIDGE_PENALTY = 1e-6
MIN_DISTANCE_PX = 1e-9  # a point on the aim point has no direction

IntMatrix = Annotated[NDArray[np.int64], annotate_array(np.int64, 2)]
IntTensor3 = Annotated[NDArray[np.int64], annotate_array(np.int64, 3)]
# The result of `_select_frame_indices`, and each prediction's duration over each baseline's.
PredictionSchedule = tuple[IntVector, IntMatrix, IntTensor3, Tensor3]


@dataclass(frozen=True)
class IdentificationData:
    """Commands, and one feature point's motion in each frame."""

    commands: Array  # rows of (time, pan, tilt); the first is the pose that the head started from
    times_s: Array
    poses_deg: Array  # approximate: they only select the gas's local maps
    # The point in the previous frame and in this one, relative to the aim point.
    previous_positions_px: Array  # NaN where the track is not continuous with the previous frame
    current_positions_px: Array
    # The fit is scored on the distances of the points at these offsets from that one.
    reference_points_px: Array
    max_delay_s: float = 0.85

    @property
    def is_from_background(self) -> bool:
        return len(self.reference_points_px) > 1


@compile_kernel
def _extrapolate_rows(
    series: Matrix, velocity_weights: Matrix, schedule: PredictionSchedule
) -> Array:
    """Return extrapolated minus actual values for each row of `series`: row × horizon × frame."""
    end_indices, start_indices, baseline_indices, duration_ratios = schedule
    errors = np.empty((len(series), len(start_indices), len(end_indices)))
    for horizon in range(len(start_indices)):
        for frame in range(len(end_indices)):
            start = start_indices[horizon, frame]
            end = end_indices[frame]
            for row in range(len(series)):
                errors[row, horizon, frame] = series[row, start] - series[row, end]
            for baseline in range(len(velocity_weights)):
                weight = velocity_weights[baseline, horizon]
                if weight == 0:
                    continue
                weight *= duration_ratios[baseline, horizon, frame]
                earlier = baseline_indices[baseline, horizon, frame]
                for row in range(len(series)):
                    errors[row, horizon, frame] += weight * (
                        series[row, start] - series[row, earlier]
                    )
    return errors


class DistancePredictor:
    """Predicts each feature point's distance from the aim point, for a batch of candidate models.

    A point's world position is step + image Jacobian · pose. Its step is its image error times the
    gas's inverse Jacobian, or is the error itself if there is no model yet.

    The world position is extrapolated by a weighted sum of its recent velocities, since a target
    may walk and the base may turn. The weights are fitted too: with fixed ones, a head that tracks
    well would be indistinguishable from one with zero gain.

    If `frame_count` is 0, no method may be called.
    """

    def __init__(self, data: IdentificationData, model: HeadModel | None) -> None:
        self.identification_data = data
        end_indices, start_indices, baseline_indices = _select_frame_indices(data)
        self.frame_count = len(end_indices)
        if not self.frame_count:
            return
        start_times_s = data.times_s[start_indices]
        horizons_s = data.times_s[end_indices] - start_times_s
        baselines_s = np.maximum(start_times_s - data.times_s[baseline_indices], MIN_BASELINE_S)
        self._schedule = end_indices, start_indices, baseline_indices, horizons_s / baselines_s

        inverse_jacobians, step_changes = _compute_step_changes(data, model)
        self._steps = np.cumsum(step_changes, axis=0).T.copy()  # axis × frame
        # From a step to pixels: image axis × step axis × frame. None with no model.
        self._local_jacobians = None
        if model:
            local_jacobians = np.linalg.inv(inverse_jacobians[end_indices])
            self._local_jacobians = local_jacobians.transpose(1, 2, 0).copy()
        # Reference point × axis × 1 (for the horizons) × frame.
        self._end_positions_px = (
            data.current_positions_px[end_indices].T + data.reference_points_px[..., None]
        )[:, :, None].copy()
        self._distances_px = _compute_lengths(self._end_positions_px)
        self.command_playback = CommandPlayback(data.commands, data.times_s)

    def compute_stationary_residuals_px(self, velocity_weights: Array) -> Array:
        """Return the residuals of a model with zero gain."""
        positions_px = self._predict_positions_px(self._steps, velocity_weights)
        return _compute_lengths(positions_px) - self._distances_px

    def compute_residuals_px(
        self, image_jacobian: Array, poses_deg: Array, velocity_weights: Array
    ) -> Array:
        """Return predicted minus measured distance: reference point × horizon × frame.

        `poses_deg` is joint × frame. It and `image_jacobian` may have a leading batch axis, and the
        result then has one too.
        """
        world_positions = self._steps + image_jacobian @ poses_deg
        positions_px = self._predict_positions_px(world_positions, velocity_weights)
        return _compute_lengths(positions_px) - self._distances_px

    def compute_derivatives(
        self,
        image_jacobian: Array,
        poses_deg: Array,
        velocity_weights: Array,
        pose_changes_deg: Array,
    ) -> tuple[Array, Array, Array]:
        """Return the derivatives of `compute_residuals_px`, each with its shape as the last axes.

        They are along `image_jacobian` (2 × 2), along each joint's row of `pose_changes_deg`
        (change × joint), and along `velocity_weights` (baseline × horizon).
        """
        world_positions = self._steps + image_jacobian @ poses_deg
        positions_px = self._predict_positions_px(world_positions, velocity_weights)
        # The gradient of a distance is a unit vector: axis × reference point × horizon × frame.
        lengths_px = np.maximum(_compute_lengths(positions_px), MIN_DISTANCE_PX)
        gradients = positions_px.swapaxes(0, 1) / lengths_px
        if self._local_jacobians is not None:
            gradients = np.einsum("irhk,ijk->jrhk", gradients, self._local_jacobians)

        pose_errors_deg = self._extrapolate(poses_deg, velocity_weights)
        along_jacobian = gradients[:, None] * pose_errors_deg[:, None]
        joint_gradients = np.einsum("irhk,ij->jrhk", gradients, image_jacobian)
        change_errors_deg = self._extrapolate(pose_changes_deg, velocity_weights)
        along_poses = joint_gradients * change_errors_deg[:, :, None]

        # The error is affine in the weights, and a weight affects only its own horizon.
        baseline_count, horizon_count = velocity_weights.shape
        hold_errors = self._extrapolate(world_positions, STATIONARY_WEIGHTS)
        velocity_terms = [
            self._extrapolate(world_positions, weights) - hold_errors for weights in UNIT_WEIGHTS
        ]
        along_baselines = np.einsum("irhk,bihk->brhk", gradients, velocity_terms)
        along_weights = np.zeros((baseline_count, horizon_count, *lengths_px.shape))
        for horizon in range(horizon_count):
            along_weights[:, horizon, :, horizon] = along_baselines[:, :, horizon]
        return along_jacobian, along_poses, along_weights

    def solve_linear_estimate(
        self, poses_deg: Array, velocity_weights: Array
    ) -> tuple[Array, Array]:
        """Return each plant model's mean absolute residual in pixels, and its image Jacobian J.

        With x the position predicted at zero gain and q the pose's term, ρ² = |x + J·q|² is linear
        in J and JᵀJ. Weighted linear least squares treats those as seven independent unknowns.
        """
        x0, x1 = self._predict_positions_px(self._steps, velocity_weights).swapaxes(0, 1)
        q0, q1 = self._extrapolate(poses_deg, velocity_weights).swapaxes(0, 1)[:, :, None]
        # The weights convert a residual of ρ² to one of ρ.
        weights = 1 / (self._distances_px + np.hypot(x0, x1) + DISTANCE_OFFSET_PX)
        factor_pairs = (x0, q0), (x0, q1), (x1, q0), (x1, q1), (q0, q0), (q1, q1), (q0, q1)
        terms = np.empty((len(poses_deg), len(factor_pairs), *weights.shape))
        for index, (first, second) in enumerate(factor_pairs):
            np.multiply(2 * weights * first, second, out=terms[:, index])
        regressors = terms.reshape(*terms.shape[:2], -1)
        observations = ((self._distances_px**2 - x0**2 - x1**2) * weights).reshape(-1, 1)
        normal_matrices = regressors @ regressors.mT + RIDGE_PENALTY * np.eye(regressors.shape[1])
        solutions = np.linalg.solve(normal_matrices, regressors @ observations)
        image_jacobians = np.asarray(solutions[:, :4], float).reshape(-1, 2, 2)
        residuals_px = self.compute_residuals_px(image_jacobians, poses_deg, velocity_weights)
        return np.abs(residuals_px).mean(axis=(1, 2, 3)), image_jacobians

    def _predict_positions_px(self, world_positions: Array, velocity_weights: Array) -> Array:
        """Return … × reference point × axis × horizon × frame, from … × axis × frame."""
        errors = self._extrapolate(world_positions, velocity_weights)
        if self._local_jacobians is not None:
            errors = np.einsum("ijk,...jhk->...ihk", self._local_jacobians, errors)
        return np.asarray(self._end_positions_px + errors[..., None, :, :, :])

    def _extrapolate(self, series: Array, velocity_weights: Array) -> Array:
        """Return the error of extrapolating `series` (… × frame): … × horizon × frame."""
        rows = series.reshape(-1, series.shape[-1])
        errors = _extrapolate_rows(rows, velocity_weights, self._schedule)
        return errors.reshape(series.shape[:-1] + errors.shape[1:])


def _compute_lengths(positions_px: Array) -> Array:
    """Return the norm along the axis that precedes horizon × frame."""
    squares_px2 = np.square(positions_px)
    return np.asarray(np.sqrt(squares_px2[..., 0, :, :] + squares_px2[..., 1, :, :]))


def _select_frame_indices(
    data: IdentificationData,
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices at which predictions end and start, and at which their baselines start.

    The shapes are frame, horizon × frame, and baseline × horizon × frame. No prediction or baseline
    crosses a gap in the track.
    """
    frame_count = len(data.times_s)
    period_s = 1.0
    if frame_count > 1:
        period_s = (data.times_s[-1] - data.times_s[0]) / (frame_count - 1)

    def convert_to_frame_counts(durations_s: Array) -> NDArray[np.intp]:
        min_counts = np.arange(len(durations_s)) + 1  # so that they differ at a low frame rate
        return np.asarray(np.maximum(np.rint(durations_s / period_s), min_counts), dtype=np.intp)

    horizon_counts = convert_to_frame_counts(PREDICTION_HORIZONS_S)
    baseline_counts = convert_to_frame_counts(VELOCITY_BASELINES_S)
    indices = np.arange(frame_count)
    is_gap = np.isnan(data.previous_positions_px[:, 0])
    track_start_indices = np.maximum.accumulate(np.where(is_gap, indices, 0))
    frame_step = max(round(VELOCITY_BASELINES_S[0] / period_s), 1)
    end_indices = np.flatnonzero(indices - track_start_indices > horizon_counts[-1])[::frame_step]
    start_indices = end_indices - horizon_counts[:, None]
    baseline_indices = np.maximum(
        start_indices - baseline_counts[:, None, None], track_start_indices[end_indices]
    )
    return end_indices, start_indices, baseline_indices


def _compute_step_changes(data: IdentificationData, model: HeadModel | None) -> tuple[Array, Array]:
    """Return each frame's inverse Jacobian, and the change of the point's step in that frame."""
    current_px = data.current_positions_px
    previous_px = np.nan_to_num(data.previous_positions_px)
    if model:
        current_maps = model.gas.compute_inverse_jacobian(current_px, data.poses_deg)
        previous_poses_deg = np.roll(data.poses_deg, 1, axis=0)
        previous_maps = model.gas.compute_inverse_jacobian(previous_px, previous_poses_deg)
    else:
        current_maps = np.tile(np.eye(2), (len(current_px), 1, 1))
        previous_maps = current_maps
    changes = current_maps @ current_px[..., None] - previous_maps @ previous_px[..., None]
    return current_maps, changes[..., 0]
