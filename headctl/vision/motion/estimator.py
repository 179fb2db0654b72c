"""Fit the camera motion to feature points, rejecting those that move or are fixed to the camera.

Points are point × 2 arrays, in reference pixels from the image centre. A flow is the `TERM_COUNT`
× 2 coefficients of `CameraMotion`.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headctl.linear_algebra import solve_positive_definite
from headctl.observation import REFERENCE_DIAGONAL_PX, CameraMotion, compute_flow_terms
from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import (
    BoolVector,
    Matrix,
    MutableMatrix,
    compile_kernel,
    pack_record,
    share_with_kernels,
)

Mask = NDArray[np.bool]
TermValues = tuple[float, float, float, float, float, float]

TERM_COUNT = 6  # 1, x, y, x², xy, y²
REFIT_COUNT = 2
OUTPUT_DECIMALS = 3  # results are rounded, so that a recording stores them exactly
MIN_OUTPUT_STD_PX = 0.001
RANSAC_SAMPLE_SIZE = 4
# The flow of a homography near the identity has 8 parameters. This is the parameter that each
# term's (x, y) coefficients equal, or -1 for a coefficient of zero.
HOMOGRAPHY_PARAMETER_INDICES = np.array([[0, 3], [1, 4], [2, 5], [6, -1], [7, 6], [-1, 7]])
HOMOGRAPHY_PARAMETER_COUNT = 8
# Park and Miller's generator draws RANSAC's samples, so a fit depends on its arguments alone.
RANDOM_MULTIPLIER = 48271
RANDOM_MODULUS = 2**31 - 1


@dataclass(frozen=True)
class CameraMotionConfig:
    """Distances are in reference pixels, and "the shift" is the points' median displacement."""

    min_point_count: int = 8  # of inliers; must exceed `TERM_COUNT`
    min_inlier_fraction: float = 1 / 3  # of the usable points
    point_noise_std_px: float = 0.12  # the tracking error of a sharp corner
    noise_std_fraction: float = 0.01  # of the shift: added to that error for the first fit
    noise_floor_fraction: float = 0.25  # of `point_noise_std_px`: the residual's minimum std
    # RANSAC's inlier threshold is this many `point_noise_std_px`, plus the distortion below.
    ransac_threshold_stds: float = 6.0
    # Lens distortion makes the flow differ from a homography by up to this fraction of the shift.
    max_distortion_fraction: float = 0.06
    max_ransac_iteration_count: int = 200  # bounds the time per frame
    ransac_confidence: float = 0.999  # it stops at this probability of an all-inlier sample
    outlier_variance_ratio: float = 8.0  # a larger squared residual ÷ variance is an outlier
    # The prior std of each term's coefficient, as a fraction of the shift plus the offset.
    prior_std_fractions: TermValues = (100.0, 0.5, 0.5, 0.3, 0.3, 0.3)
    prior_shift_offset_px: float = 0.5  # keeps the prior std above zero at rest
    # The inliers' positions need this std in every direction, or they may all be on one object.
    min_position_std_px: float = 35.0
    max_stationary_shift_px: float = 0.5  # a point that moves less is stationary
    min_moving_shift_px: float = 1.5  # a point, or the background, that moves more is moving
    cell_size_px: float = 32.0  # of the grid of camera-fixed scores
    camera_fixed_rise_gain: float = 0.25  # per frame, with a stationary point in the cell
    camera_fixed_decay_gain: float = 0.0625  # per frame, with a moving point in the cell
    min_camera_fixed_score: float = 0.5  # from 0 to 1: above this, a cell's points are excluded


class CameraMotionEstimator:
    def __init__(self) -> None:
        self._config = get_config(CameraMotionConfig)
        self._config_record = pack_record(self._config)
        grid_size = math.ceil(REFERENCE_DIAGONAL_PX / self._config.cell_size_px) + 1
        # For each cell of the image, how often it has been stationary while the background moved.
        self._camera_fixed_scores = np.zeros((grid_size, grid_size))

    def get_camera_fixed_mask(self, points_px: Array) -> Mask:
        return _classify_points(
            points_px, points_px, self._camera_fixed_scores, self._config_record
        )[0]

    def estimate_motion(
        self, previous_points_px: Array, points_px: Array, is_head_moving: bool
    ) -> CameraMotion | None:
        """Return the motion between two sets of points, or None if no model fits.

        Points on a timestamp overlay or on the robot are stationary while the head moves, and may
        outnumber the background's. They are excluded then, and their cells are remembered for
        moves that are too slow to distinguish them.
        """
        scores = self._camera_fixed_scores
        is_camera_fixed, is_stationary, stationary_count = _classify_points(
            previous_points_px, points_px, scores, self._config_record
        )
        motion = None
        if is_head_moving and stationary_count:
            is_excluded = is_camera_fixed | is_stationary
            motion = self._fit_motion(previous_points_px, points_px, is_excluded)
        is_background_moving = (
            motion is not None
            and math.hypot(*motion.coefficients_px[0]) > self._config.min_moving_shift_px
        )
        if not is_background_moving:
            motion = self._fit_motion(previous_points_px, points_px, is_camera_fixed)
        _update_camera_fixed_scores(
            scores, previous_points_px, points_px, is_background_moving, self._config_record
        )
        return motion

    def _fit_motion(
        self, previous_points_px: Array, points_px: Array, is_excluded: Mask
    ) -> CameraMotion | None:
        config = self._config_record
        terms, shifts_px, median_shift_px = _prepare_regression(
            previous_points_px, points_px, is_excluded
        )
        if len(terms) < self._config.min_point_count:
            return None
        initial_flow_px = _find_consensus_flow(terms, shifts_px, median_shift_px, config)
        flow_px, std_px = refine_flow(terms, shifts_px, median_shift_px, initial_flow_px, config)
        if not math.isfinite(std_px):
            return None
        return CameraMotion(
            coefficients_px=tuple(map(tuple, flow_px.tolist())),
            std_px=round(std_px + MIN_OUTPUT_STD_PX, OUTPUT_DECIMALS),
        )


@share_with_kernels
def _get_cell(points_px: Array, index: int, grid_size: int, cell_size_px: float) -> tuple[int, int]:
    column = int(points_px[index, 0] / cell_size_px + grid_size / 2)
    row = int(points_px[index, 1] / cell_size_px + grid_size / 2)
    return min(max(column, 0), grid_size - 1), min(max(row, 0), grid_size - 1)


@share_with_kernels
def _compute_distance_px(previous_points_px: Array, points_px: Array, index: int) -> float:
    shift_x_px = points_px[index, 0] - previous_points_px[index, 0]
    shift_y_px = points_px[index, 1] - previous_points_px[index, 1]
    return math.sqrt(shift_x_px * shift_x_px + shift_y_px * shift_y_px)


@compile_kernel
def _classify_points(
    previous_points_px: Matrix, points_px: Matrix, scores: Matrix, config: CameraMotionConfig
) -> tuple[Mask, Mask, int]:
    """Return which points are in camera-fixed cells, which are stationary, and how many are."""
    is_camera_fixed = np.empty(len(points_px), np.bool_)
    is_stationary = np.empty(len(points_px), np.bool_)
    stationary_count = 0
    for index in range(len(points_px)):
        cell = _get_cell(points_px, index, len(scores), config.cell_size_px)
        is_camera_fixed[index] = scores[cell] > config.min_camera_fixed_score
        distance_px = _compute_distance_px(previous_points_px, points_px, index)
        is_stationary[index] = distance_px < config.max_stationary_shift_px
        if is_stationary[index]:
            stationary_count += 1
    return is_camera_fixed, is_stationary, stationary_count


@compile_kernel
def _update_camera_fixed_scores(
    scores: MutableMatrix,
    previous_points_px: Matrix,
    points_px: Matrix,
    is_background_moving: bool,
    config: CameraMotionConfig,
) -> None:
    """Raise the score of each cell with a stationary point, and lower it with a moving one."""
    grid_size = len(scores)
    has_stationary_point = np.zeros((grid_size, grid_size), np.bool_)
    has_moving_point = np.zeros((grid_size, grid_size), np.bool_)
    for index in range(len(points_px)):
        cell = _get_cell(points_px, index, grid_size, config.cell_size_px)
        distance_px = _compute_distance_px(previous_points_px, points_px, index)
        if distance_px < config.max_stationary_shift_px:
            has_stationary_point[cell] = True
        if distance_px > config.min_moving_shift_px:
            has_moving_point[cell] = True
    for column in range(grid_size):
        for row in range(grid_size):
            if is_background_moving and has_stationary_point[column, row]:
                scores[column, row] += config.camera_fixed_rise_gain * (1 - scores[column, row])
            if has_moving_point[column, row]:
                scores[column, row] *= 1 - config.camera_fixed_decay_gain


@compile_kernel
def _prepare_regression(
    previous_points_px: Matrix, points_px: Matrix, is_excluded: BoolVector
) -> tuple[Array, Array, float]:
    """Return the other points' terms (point × `TERM_COUNT`), shifts, and median shift length."""
    terms = np.empty((len(points_px), TERM_COUNT))
    shifts_px = np.empty((len(points_px), 2))
    sorted_distances_px = np.empty(len(points_px))
    count = 0
    for index in range(len(points_px)):
        if is_excluded[index]:
            continue
        for term, value in enumerate(compute_flow_terms(points_px[index, 0], points_px[index, 1])):
            terms[count, term] = value
        for axis in range(2):
            shifts_px[count, axis] = points_px[index, axis] - previous_points_px[index, axis]

        distance_px = _compute_distance_px(previous_points_px, points_px, index)
        rank = count
        while rank > 0 and sorted_distances_px[rank - 1] > distance_px:
            sorted_distances_px[rank] = sorted_distances_px[rank - 1]
            rank -= 1
        sorted_distances_px[rank] = distance_px
        count += 1
    median_shift_px = sorted_distances_px[count // 2] if count else 0.0
    return terms[:count], shifts_px[:count], median_shift_px


@share_with_kernels
def _compute_point_variance(median_shift_px: float, config: CameraMotionConfig) -> float:
    """Return the variance of a point's shift that is assumed before any residual is known."""
    std_px = config.point_noise_std_px + config.noise_std_fraction * median_shift_px
    return std_px * std_px


@share_with_kernels
def _compute_inlier_threshold_px(median_shift_px: float, config: CameraMotionConfig) -> float:
    noise_px = config.ransac_threshold_stds * config.point_noise_std_px
    return noise_px + config.max_distortion_fraction * median_shift_px


@share_with_kernels
def _compute_squared_residual(terms: Array, shifts_px: Array, flow_px: Array, index: int) -> float:
    residual_x_px: float = shifts_px[index, 0]
    residual_y_px: float = shifts_px[index, 1]
    for term in range(TERM_COUNT):
        residual_x_px -= terms[index, term] * flow_px[term, 0]
        residual_y_px -= terms[index, term] * flow_px[term, 1]
    return residual_x_px * residual_x_px + residual_y_px * residual_y_px


@share_with_kernels
def _select_inliers(
    terms: Array, shifts_px: Array, flow_px: Array, threshold_px: float, is_inlier: Mask
) -> tuple[int, float]:
    """Fill `is_inlier`. Return the inlier count, and the sum of the truncated squared residuals."""
    max_squared_residual = threshold_px * threshold_px
    inlier_count = 0
    cost = 0.0
    for index in range(len(terms)):
        squared_residual = _compute_squared_residual(terms, shifts_px, flow_px, index)
        is_inlier[index] = squared_residual < max_squared_residual
        if is_inlier[index]:
            inlier_count += 1
            cost += squared_residual
        else:
            cost += max_squared_residual
    return inlier_count, cost


@share_with_kernels
def _build_normal_equations(
    terms: Array,
    shifts_px: Array,
    is_inlier: Mask,
    variance: float,
    median_shift_px: float,
    config: CameraMotionConfig,
) -> tuple[Array, Array]:
    """Return the flow's posterior precision (its lower triangle) and information, × `variance`."""
    precision = np.zeros((TERM_COUNT, TERM_COUNT))
    information = np.zeros((TERM_COUNT, 2))
    for index in range(len(terms)):
        if is_inlier[index]:
            for row in range(TERM_COUNT):
                term = terms[index, row]
                information[row, 0] += term * shifts_px[index, 0]
                information[row, 1] += term * shifts_px[index, 1]
                for column in range(row + 1):
                    precision[row, column] += term * terms[index, column]
    prior_scale_px = median_shift_px + config.prior_shift_offset_px
    for row in range(TERM_COUNT):
        prior_std_px = config.prior_std_fractions[row] * prior_scale_px
        precision[row, row] += variance / (prior_std_px * prior_std_px)
    return precision, information


@share_with_kernels
def _solve_homography_flow(precision: Array, information: Array) -> Array:
    """Solve the normal equations under the constraints of `HOMOGRAPHY_PARAMETER_INDICES`."""
    matrix = np.zeros((HOMOGRAPHY_PARAMETER_COUNT, HOMOGRAPHY_PARAMETER_COUNT))
    vector = np.zeros(HOMOGRAPHY_PARAMETER_COUNT)
    for axis in range(2):
        for term in range(TERM_COUNT):
            row = HOMOGRAPHY_PARAMETER_INDICES[term, axis]
            if row >= 0:
                vector[row] += information[term, axis]
                for other_term in range(term + 1):
                    column = HOMOGRAPHY_PARAMETER_INDICES[other_term, axis]
                    if column >= 0:
                        matrix[row, column] += precision[term, other_term]
    parameters = solve_positive_definite(matrix, vector)
    flow_px = np.zeros((TERM_COUNT, 2))
    for axis in range(2):
        for term in range(TERM_COUNT):
            if HOMOGRAPHY_PARAMETER_INDICES[term, axis] >= 0:
                flow_px[term, axis] = parameters[HOMOGRAPHY_PARAMETER_INDICES[term, axis]]
    return flow_px


@compile_kernel
def _find_consensus_flow(
    terms: Matrix, shifts_px: Matrix, median_shift_px: float, config: CameraMotionConfig
) -> Array:
    """Return the flow of the homography that most points agree with, by locally optimised RANSAC.

    After each improvement, the next hypothesis is fitted to its inliers and not to a random sample.
    """
    point_count = len(terms)
    variance = _compute_point_variance(median_shift_px, config)
    threshold_px = _compute_inlier_threshold_px(median_shift_px, config)
    is_selected = np.empty(point_count, np.bool_)
    best_flow_px = np.zeros((TERM_COUNT, 2))
    best_cost = math.inf
    best_inlier_count = 0
    should_refit = False
    sample_count = 0
    random_state = 1
    for _ in range(config.max_ransac_iteration_count):
        if not should_refit:
            clean_probability = math.pow(best_inlier_count / point_count, RANSAC_SAMPLE_SIZE)
            if 1 - math.pow(1 - clean_probability, sample_count) > config.ransac_confidence:
                break
            for index in range(point_count):
                is_selected[index] = False
            for _ in range(RANSAC_SAMPLE_SIZE):
                random_state = random_state * RANDOM_MULTIPLIER % RANDOM_MODULUS
                is_selected[random_state % point_count] = True
            sample_count += 1
        precision, information = _build_normal_equations(
            terms, shifts_px, is_selected, variance, median_shift_px, config
        )
        flow_px = _solve_homography_flow(precision, information)
        inlier_count, cost = _select_inliers(terms, shifts_px, flow_px, threshold_px, is_selected)
        should_refit = cost < best_cost and (inlier_count > best_inlier_count or not should_refit)
        if cost < best_cost:
            best_flow_px = flow_px
            best_cost = cost
            best_inlier_count = inlier_count
    return best_flow_px


@share_with_kernels
def _compute_min_position_variance(terms: Array, is_inlier: Mask, inlier_count: int) -> float:
    """Return the variance of the inliers' positions along their narrowest direction, in px²."""
    means = np.zeros(TERM_COUNT)
    for index in range(len(terms)):
        if is_inlier[index]:
            for term in range(TERM_COUNT):
                means[term] += terms[index, term] / inlier_count
    variance_x = means[3] - means[1] * means[1]
    covariance = means[4] - means[1] * means[2]
    variance_y = means[5] - means[2] * means[2]
    min_eigenvalue: float = (
        variance_x + variance_y - math.hypot(variance_x - variance_y, 2 * covariance)
    ) / 2
    return min_eigenvalue * (REFERENCE_DIAGONAL_PX * REFERENCE_DIAGONAL_PX / 4)


@compile_kernel
def refine_flow(
    terms: Matrix,
    shifts_px: Matrix,
    median_shift_px: float,
    initial_flow_px: Matrix,
    config: CameraMotionConfig,
) -> tuple[Array, float]:
    """Fit a flow to the points that agree with `initial_flow_px`, by Bayesian linear regression.

    After each fit, the noise is estimated again and outliers are dropped. Return the rounded flow
    and its standard error at the image centre, which is inf if the inliers are few or clustered.
    """
    flow_px = np.zeros((TERM_COUNT, 2))
    is_inlier = np.empty(len(terms), np.bool_)
    threshold_px = _compute_inlier_threshold_px(median_shift_px, config)
    inlier_count, _ = _select_inliers(terms, shifts_px, initial_flow_px, threshold_px, is_inlier)
    variance = _compute_point_variance(median_shift_px, config)
    min_std_px = config.noise_floor_fraction * config.point_noise_std_px
    squared_residuals = np.zeros(len(terms))
    constant_term = np.zeros(TERM_COUNT)
    constant_term[0] = 1.0
    std_px = math.inf
    for _ in range(REFIT_COUNT):
        if inlier_count < max(config.min_point_count, config.min_inlier_fraction * len(terms)):
            return flow_px, math.inf
        precision, information = _build_normal_equations(
            terms, shifts_px, is_inlier, variance, median_shift_px, config
        )
        std_px = math.sqrt(variance * solve_positive_definite(precision, constant_term)[0])
        for axis in range(2):
            coefficients_px = solve_positive_definite(precision, information[:, axis])
            for term in range(TERM_COUNT):
                flow_px[term, axis] = coefficients_px[term]

        residual_sum = 0.0
        for index in range(len(terms)):
            if is_inlier[index]:
                squared_residual = _compute_squared_residual(terms, shifts_px, flow_px, index)
                squared_residuals[index] = squared_residual
                residual_sum += squared_residual
        variance = residual_sum / (2 * (inlier_count - TERM_COUNT)) + min_std_px * min_std_px
        max_squared_residual = config.outlier_variance_ratio * variance
        for index in range(len(terms)):
            if is_inlier[index] and squared_residuals[index] >= max_squared_residual:
                is_inlier[index] = False
                inlier_count -= 1

    position_variance = _compute_min_position_variance(terms, is_inlier, inlier_count)
    if position_variance < config.min_position_std_px * config.min_position_std_px:
        return flow_px, math.inf
    for term in range(TERM_COUNT):
        for axis in range(2):
            flow_px[term, axis] = round(flow_px[term, axis], OUTPUT_DECIMALS)
    return flow_px, std_px
