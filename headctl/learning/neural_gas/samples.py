"""Reinforcement samples from the background, for moves that the head was making anyway.

A move is a pair of frames, and the arrays of pairs run end frame × start frame. For each move:

1. From the commands alone, the gas predicts which point of the start frame ends on the aim point.
2. Four points are chosen about it. Their known offsets are the exploration noise of Eq. 10. A fifth
   starts on the aim point, and so tests the gas at the error where it ends.
3. The measured camera motion carries each point to the end frame, and its distance ρ from the aim
   point there is its reward.

The camera motion has two other uses, and neither gives a sample a direction. Its scatter weights
the moves, and its shear calibrates the rolling shutter.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import CommandPlayback, PlantModel
from headctl.observation import compute_flow_terms
from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import (
    IntVector,
    Matrix,
    Tensor3,
    Vector,
    compile_kernel,
    share_with_kernels,
)

MIN_MOVE_PX = 50.0  # a shorter move is mostly lost motion
SHEAR_BASELINE_PX = 200.0  # the rolling shutter is measured between two rows this far apart
INVERSION_ITERATION_COUNT = 3  # of the fixed-point iteration that inverts a camera motion
NOISE_DIRECTIONS = np.array([(1.0, 0), (-1, 0), (0, 1), (0, -1)])  # two antithetic pairs
# A move's points: four that should arrive near the aim point, and one that departs from it.
ARRIVING_POINTS = slice(0, 4)
DEPARTING_POINTS = slice(4, 5)
POINT_COUNT = 5
MAX_INVERSION_ERROR = 0.01  # relative to the move

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class GasSamplingConfig:
    max_frame_count: int = 150  # a longer history is subsampled
    max_move_count: int = 150  # in one call of `train_gas`
    move_spacing_px: float = 10.0  # the image moves this far for each move that is drawn
    stationary_frame_weight: float = 0.02  # small, so that a long rest counts as about one pose
    max_noise_px: float = 16.0  # the nearer together the points, the less the lens distorts them

    # The terms of a move's noise. Moves share frames, so each counts for less than its own error
    # suggests, and there is a floor.
    min_move_std_px: float = 3.0
    frame_time_std_s: float = 0.006  # of a frame's capture time, relative to the joints
    lost_motion_error_fraction: float = 0.2  # the plant model's relative error in lost motion
    reversal_speed_px_s: float = 20.0  # below about this, the side of the backlash is unknown
    shutter_regularisation_px_s: float = 300.0  # with less change of velocity, the estimate shrinks


@dataclass(frozen=True)
class FrameHistory:
    """The last few seconds, with one entry for each frame."""

    times_s: Array
    # Each frame's `CameraMotion.coefficients_px`: frame × term × axis. NaN if it was not measured.
    flow_coefficients_px: Array
    camera_motion_stds_px: Array
    usable_frame_mask: NDArray[np.bool]  # the model was valid, and the base was stationary
    aim_px: Array
    image_bounds_px: Array  # from the aim point: rows (low, high)
    last_training_s: float  # the moves that ended before this have already been used
    joint_drift_px: float = 0.0  # how far the joints may have drifted from their commands


def train_gas(
    gas: HeadGas, history: FrameHistory, commands: Array, plant_model: PlantModel
) -> None:
    """Train `gas` in place on moves that end after `history.last_training_s`.

    `commands` has rows of (time, pan, tilt).
    """
    playback = CommandPlayback(commands, history.times_s)
    poses_deg = playback.compute_delayed_angles_deg(
        plant_model.delay_s, plant_model.parameter_table
    )[0].T
    velocities_deg_s = np.gradient(poses_deg, history.times_s, axis=0)
    ends, starts, stds_px = _draw_moves(gas, history, plant_model, poses_deg, velocities_deg_s)
    if not len(ends):
        return
    moves_deg = poses_deg[ends] - poses_deg[starts]
    start_poses_deg = np.repeat(poses_deg[starts, None], POINT_COUNT, axis=1)
    end_poses_deg = start_poses_deg + moves_deg[:, None]
    points_px, predicted_ends_px = _choose_points_px(gas, start_poses_deg, end_poses_deg)
    distances_px = measure_distances_px(history, points_px, starts, ends)

    # A rolling shutter shows each row at another time. The gas predicts how far a point has moved.
    row_time_s = _estimate_rolling_shutter_s_per_px(history)
    skews_deg = row_time_s * points_px[..., 1:] * velocities_deg_s[starts, None]
    points_px = _predict_shifted_points_px(
        gas, points_px, start_poses_deg + skews_deg, start_poses_deg
    )
    inputs = np.concatenate([points_px, start_poses_deg], axis=2)
    skews_deg = row_time_s * predicted_ends_px[..., 1:] * velocities_deg_s[ends, None]
    skewed_ends_px = _predict_shifted_points_px(
        gas, predicted_ends_px, end_poses_deg, end_poses_deg + skews_deg
    )
    distances_px -= np.linalg.norm(skewed_ends_px, axis=2) - np.linalg.norm(
        predicted_ends_px, axis=2
    )

    is_finite = np.isfinite(distances_px) & np.isfinite(inputs).all(axis=2)
    can_arrive = is_finite[:, ARRIVING_POINTS].all(axis=1)
    can_depart = is_finite[:, DEPARTING_POINTS].all(axis=1)
    rewarded_distances_px = distances_px[:, ARRIVING_POINTS].mean(axis=1)
    for move, (move_deg, std_px) in enumerate(zip(moves_deg, stds_px, strict=True)):
        for group, is_usable in ((ARRIVING_POINTS, can_arrive), (DEPARTING_POINTS, can_depart)):
            if is_usable[move]:
                gas.reinforce_together(
                    inputs[move, group], move_deg, distances_px[move, group], std_px
                )
        if can_arrive[move]:
            gas.record_reward(float(rewarded_distances_px[move]))


def _predict_shifted_points_px(
    gas: HeadGas, points_px: Array, poses_deg: Array, new_poses_deg: Array
) -> Array:
    """Return where `points_px` are after a small turn from `poses_deg` to `new_poses_deg`."""
    rule = gas.rule
    steps_deg = rule.predict_steps_deg(points_px, poses_deg)
    return rule.invert_steps_px(steps_deg + poses_deg - new_poses_deg, new_poses_deg, points_px)


def _draw_moves(
    gas: HeadGas,
    history: FrameHistory,
    plant_model: PlantModel,
    poses_deg: Array,
    velocities_deg_s: Array,
) -> tuple[Indices, Indices, Array]:
    """Return end frames, start frames and noise stds, favouring long moves with little noise."""
    config = get_config(GasSamplingConfig)
    frames = np.arange(0, len(poses_deg), math.ceil(len(poses_deg) / config.max_frame_count))
    px_per_deg = gas.compute_px_per_deg(poses_deg[-1])
    steps_px = np.diff(poses_deg[frames], axis=0, prepend=poses_deg[:1]) * px_per_deg
    frame_weights = np.minimum(np.hypot(*steps_px.T) / config.move_spacing_px, 1)
    frame_weights += config.stationary_frame_weight
    start_weights = np.where(history.usable_frame_mask[frames], frame_weights, 0.0)
    end_weights = np.where(history.times_s[frames] > history.last_training_s, start_weights, 0.0)
    weights = _compute_move_lengths_px(gas, history, poses_deg, frames)
    weights *= np.outer(end_weights, start_weights)
    move_count = int(min(end_weights.sum(), weights.any(axis=1).sum(), config.max_move_count))
    if not move_count:
        return frames[:0], frames[:0], np.zeros(0)

    ends, starts = weights.nonzero()
    motion_variances = np.cumsum(np.square(history.camera_motion_stds_px))[frames]
    variances = (
        _compute_move_variances(
            velocities_deg_s[frames] * px_per_deg,
            plant_model.lost_motion_deg * px_per_deg,
            ends,
            starts,
        )
        + np.square(_estimate_disturbance_stds_deg(gas, history, poses_deg) * px_per_deg).sum()
        + history.joint_drift_px**2
        + (motion_variances[ends] - motion_variances[starts])
    )
    weights = weights[ends, starts] / variances
    pairs = gas.rng.choice(len(weights), move_count, replace=False, p=weights / weights.sum())
    return frames[ends[pairs]], frames[starts[pairs]], np.sqrt(variances[pairs])


def _compute_move_lengths_px(
    gas: HeadGas, history: FrameHistory, poses_deg: Array, frames: Indices
) -> Array:
    """Return each move's predicted length, or 0 if it is too short or cannot be measured."""
    poses_deg = poses_deg[frames]
    jacobians = np.linalg.inv(gas.compute_inverse_jacobian(np.zeros_like(poses_deg), poses_deg))
    margin_px = _get_noise_px(gas)
    low_px, high_px = history.image_bounds_px
    # With the aim point near an edge, the margin must not exclude the aim point itself.
    bounds_px = np.array([np.minimum(low_px + margin_px, -1), np.maximum(high_px - margin_px, 1)])
    gap_counts = np.cumsum(np.isnan(history.flow_coefficients_px[:, 0, 0]))[frames]
    return _compute_visible_lengths_px(jacobians.astype(float), poses_deg, bounds_px, gap_counts)


@share_with_kernels
def _is_inside(bounds_px: Array, x_px: float, y_px: float) -> bool:
    return bool(
        bounds_px[0, 0] < x_px < bounds_px[1, 0] and bounds_px[0, 1] < y_px < bounds_px[1, 1]
    )


@compile_kernel
def _compute_visible_lengths_px(
    image_jacobians: Tensor3, poses_deg: Matrix, bounds_px: Matrix, gap_counts: IntVector
) -> Array:
    """Follow each end frame's aim point backward, until it leaves `bounds_px` or meets a gap."""
    lengths_px = np.zeros((len(poses_deg), len(poses_deg)))
    for end in range(len(poses_deg)):
        for start in range(end - 1, -1, -1):
            pan_deg = poses_deg[end, 0] - poses_deg[start, 0]
            tilt_deg = poses_deg[end, 1] - poses_deg[start, 1]
            x_px = image_jacobians[start, 0, 0] * pan_deg + image_jacobians[start, 0, 1] * tilt_deg
            y_px = image_jacobians[start, 1, 0] * pan_deg + image_jacobians[start, 1, 1] * tilt_deg
            if gap_counts[start] != gap_counts[end] or not _is_inside(bounds_px, x_px, y_px):
                break
            length_px = math.sqrt(x_px**2 + y_px**2)
            if length_px > MIN_MOVE_PX:
                lengths_px[end, start] = length_px
    return lengths_px


def _get_noise_px(gas: HeadGas) -> float:
    return min(gas.rule.noise_amplitude_px, get_config(GasSamplingConfig).max_noise_px)


def _choose_points_px(
    gas: HeadGas, start_poses_deg: Array, end_poses_deg: Array
) -> tuple[Array, Array]:
    """Return the points, and where the gas expects them to end. Both are move × point × axis.

    A point is NaN where the gas cannot be inverted.
    """
    rule = gas.rule
    moves_deg = end_poses_deg - start_poses_deg
    noise_px = _get_noise_px(gas)
    ends_px = np.zeros_like(moves_deg)
    ends_px[:, ARRIVING_POINTS] = noise_px * NOISE_DIRECTIONS
    steps_deg = moves_deg + rule.predict_steps_deg(ends_px, end_poses_deg)
    points_px = rule.invert_steps_px(steps_deg, start_poses_deg)
    points_px[:, DEPARTING_POINTS] = 0

    remainders_deg = rule.predict_steps_deg(points_px, start_poses_deg) - moves_deg
    ends_px = rule.invert_steps_px(remainders_deg, end_poses_deg)
    residuals_deg = rule.predict_steps_deg(ends_px, end_poses_deg) - remainders_deg
    is_valid = (
        np.linalg.norm(residuals_deg / np.linalg.norm(moves_deg, axis=2, keepdims=True), axis=2)
        < MAX_INVERSION_ERROR
    )
    is_valid[:, ARRIVING_POINTS] &= (
        np.linalg.norm(ends_px[:, ARRIVING_POINTS], axis=2) < 2 * noise_px
    )
    return np.where(is_valid[..., None], points_px, np.nan), ends_px


def measure_distances_px(
    history: FrameHistory, points_px: Array, starts: Indices, ends: Indices
) -> Array:
    """Return each point's distance from the aim point in its move's end frame: move × point.

    The result is NaN for a point that leaves the frame.
    """
    margin_px = get_config(GasSamplingConfig).max_noise_px
    bounds_px = history.image_bounds_px + np.array([[-margin_px], [margin_px]], float)
    return _track_distances_px(
        history.flow_coefficients_px, history.aim_px, bounds_px, points_px, starts, ends
    )


@share_with_kernels
def _evaluate_flow_px(coefficients_px: Array, x_px: float, y_px: float) -> Any:
    """Return `CameraMotion`'s quadratic, whose terms are the first axis of `coefficients_px`."""
    terms = compute_flow_terms(x_px, y_px)
    flow_px = coefficients_px[0] * terms[0]
    for index in range(1, len(terms)):
        flow_px = flow_px + coefficients_px[index] * terms[index]
    return flow_px


@compile_kernel
def _track_distances_px(
    flow_coefficients_px: Tensor3,
    aim_px: Vector,
    bounds_px: Matrix,
    points_px: Tensor3,
    starts: IntVector,
    ends: IntVector,
) -> Array:
    """Propagate each point through the frames of its move, and return only its final distance."""
    distances_px = np.empty(points_px.shape[:2])
    for move in range(len(points_px)):
        for point in range(points_px.shape[1]):
            x_px = points_px[move, point, 0]
            y_px = points_px[move, point, 1]
            for frame in range(starts[move] + 1, ends[move] + 1):
                if not _is_inside(bounds_px, x_px, y_px):
                    x_px = math.nan
                    break
                x_coefficients_px = flow_coefficients_px[frame, :, 0]
                y_coefficients_px = flow_coefficients_px[frame, :, 1]
                # A shift is a function of a point's new position, so this must iterate.
                shift_x_px = shift_y_px = 0.0
                for _ in range(INVERSION_ITERATION_COUNT):
                    new_x_px = aim_px[0] + x_px + shift_x_px
                    new_y_px = aim_px[1] + y_px + shift_y_px
                    shift_x_px = _evaluate_flow_px(x_coefficients_px, new_x_px, new_y_px)
                    shift_y_px = _evaluate_flow_px(y_coefficients_px, new_x_px, new_y_px)
                x_px += shift_x_px
                y_px += shift_y_px
            distances_px[move, point] = math.sqrt(x_px**2 + y_px**2)
    return distances_px


def _compute_shifts_px(history: FrameHistory, x_px: float, y_px: float) -> Array:
    """Return how far the feature at this position moved into each frame: frame × axis.

    The result is NaN for a frame with no camera motion.
    """
    return np.asarray(_evaluate_flow_px(history.flow_coefficients_px.swapaxes(0, 1), x_px, y_px))


def _estimate_disturbance_stds_deg(gas: HeadGas, history: FrameHistory, poses_deg: Array) -> Array:
    """Return each joint's std of the camera motion that is no function of the pose.

    A moving scene causes that, and an error of the gas does not. It only weights the samples.
    """
    previous_px = -_compute_shifts_px(history, *history.aim_px)
    measured_moves_deg = gas.rule.predict_steps_deg(previous_px, poses_deg)
    simulated_moves_deg = np.diff(poses_deg, axis=0, prepend=np.nan)
    offsets_deg = np.nancumsum(measured_moves_deg - simulated_moves_deg, axis=0)

    pan, tilt = (poses_deg - poses_deg.mean(axis=0)).T
    regressors = np.column_stack([np.ones_like(pan), pan, tilt, pan * tilt])
    disturbances_deg = offsets_deg - regressors @ np.linalg.lstsq(regressors, offsets_deg)[0]
    return np.asarray(disturbances_deg.std(axis=0))


def _estimate_rolling_shutter_s_per_px(history: FrameHistory) -> float:
    """Return the readout time of one row, by regressing the shear on the change of velocity."""
    upper_shifts_px = _compute_shifts_px(history, 0, -SHEAR_BASELINE_PX / 2)
    lower_shifts_px = _compute_shifts_px(history, 0, SHEAR_BASELINE_PX / 2)
    shifts_px = (upper_shifts_px + lower_shifts_px) / 2
    shears = (lower_shifts_px - upper_shifts_px) / SHEAR_BASELINE_PX
    velocities_px_s = shifts_px[1:] / np.diff(history.times_s[:, None], axis=0)
    velocity_changes_px_s = (velocities_px_s[2:] - velocities_px_s[:-2]) / 2
    rows = np.hstack([shifts_px[2:-1], velocity_changes_px_s, shears[2:-1]])
    rows = rows[np.isfinite(rows).all(axis=1)]

    # A rotation of the camera also shears the image, so the shift is regressed out first.
    regressors = rows[:, :2]
    observations = rows[:, 2:]
    residuals = observations - regressors @ np.linalg.lstsq(regressors, observations)[0]
    velocity_residuals = residuals[:, :2]
    shear_residuals = residuals[:, 2:]
    ridge = get_config(GasSamplingConfig).shutter_regularisation_px_s ** 2
    return float(
        (velocity_residuals * shear_residuals).sum() / (np.square(velocity_residuals).sum() + ridge)
    )


def _compute_move_variances(
    velocities_px_s: Array, lost_motion_px: Array, ends: Indices, starts: Indices
) -> Array:
    """Return the variance of the move between each pair of frames, in px².

    Errors of timing and of lost motion cancel if the joints have the same velocity in both frames.
    """
    config = get_config(GasSamplingConfig)
    directions = np.tanh(velocities_px_s / config.reversal_speed_px_s)
    timing_errors_px = config.frame_time_std_s * velocities_px_s
    offsets_px = directions * config.lost_motion_error_fraction * lost_motion_px
    errors_px = np.vstack([timing_errors_px.T, offsets_px.T])
    differences_px = errors_px.take(ends, axis=1) - errors_px.take(starts, axis=1)
    return np.asarray(config.min_move_std_px**2 + np.square(differences_px).sum(axis=0))
