"""The blend of the head's local maps at one input, as kernels.

A 2 × 2 matrix is a tuple of its entries, row by row. `local_map_rule.py` defines the blend.
"""

import math

import numpy as np

from headctl.learning.neural_gas.cells import compute_gaussian_weights
from headctl.learning.neural_gas.map_prior import BLEND_WIDTH, INPUT_SCALES
from headctl.types import Array, Pair
from headctl_jit import Matrix, Tensor3, compile_kernel, share_with_kernels

# Of the fixed-point iteration from a step to its error.
MAX_INVERSION_ITERATIONS = 4
INVERSION_TOLERANCE_PX = 0.1
SCALE_TUPLE = tuple(INPUT_SCALES.tolist())  # of constant length, so the compiler unrolls its loop

Matrix2 = tuple[float, float, float, float]
# The cells' positions, their maps (cell × input × output), and the base inverse Jacobian.
BlendArrays = tuple[Matrix, Tensor3, Matrix]


@share_with_kernels
def multiply_vector(matrix: Matrix2, vector: Pair) -> Pair:
    x, y = vector
    return matrix[0] * x + matrix[1] * y, matrix[2] * x + matrix[3] * y


@share_with_kernels
def invert_matrix(matrix: Matrix2) -> Matrix2:
    a, b, c, d = matrix
    determinant = a * d - b * c
    return d / determinant, -b / determinant, -c / determinant, a / determinant


@share_with_kernels
def compute_cell_weights(positions: Array, error_px: Pair, pose_deg: Pair) -> Array:
    """Return the weights hᵢ."""
    return compute_gaussian_weights(positions, SCALE_TUPLE, error_px + pose_deg, BLEND_WIDTH)


@share_with_kernels
def combine_maps(arrays: BlendArrays, weights: Array) -> Matrix2:
    """Return the inverse Jacobian in deg/px: base · Σ hᵢ · Aᵢ."""
    _, local_maps, base = arrays
    xx = xy = yx = yy = 0.0  # input, output
    for cell in range(len(weights)):
        xx += weights[cell] * local_maps[cell, 0, 0]
        xy += weights[cell] * local_maps[cell, 0, 1]
        yx += weights[cell] * local_maps[cell, 1, 0]
        yy += weights[cell] * local_maps[cell, 1, 1]
    base_entries = base[0, 0], base[0, 1], base[1, 0], base[1, 1]
    pan_per_x, tilt_per_x = multiply_vector(base_entries, (xx, xy))
    pan_per_y, tilt_per_y = multiply_vector(base_entries, (yx, yy))
    return pan_per_x, pan_per_y, tilt_per_x, tilt_per_y


@compile_kernel
def blend_maps(arrays: BlendArrays, error_px: Pair, pose_deg: Pair) -> Matrix2:
    """Return the inverse Jacobian at one input."""
    return combine_maps(arrays, compute_cell_weights(arrays[0], error_px, pose_deg))


@share_with_kernels
def invert_step_px(arrays: BlendArrays, step_deg: Pair, pose_deg: Pair, error_px: Pair) -> Pair:
    """Return the error whose step is `step_deg`, by fixed-point iteration from `error_px`."""
    for _ in range(MAX_INVERSION_ITERATIONS):
        previous_x_px, previous_y_px = error_px
        error_px = multiply_vector(invert_matrix(blend_maps(arrays, error_px, pose_deg)), step_deg)
        change_px = math.hypot(error_px[0] - previous_x_px, error_px[1] - previous_y_px)
        if change_px < INVERSION_TOLERANCE_PX:
            break
    return error_px


@compile_kernel
def blend_maps_at_rows(arrays: BlendArrays, errors_px: Matrix, poses_deg: Matrix) -> Array:
    """Return the entries of each row's inverse Jacobian: row × 4."""
    entries = np.empty((len(errors_px), 4))
    for row in range(len(entries)):
        error_px = errors_px[row, 0], errors_px[row, 1]
        matrix = blend_maps(arrays, error_px, (poses_deg[row, 0], poses_deg[row, 1]))
        for entry in range(4):
            entries[row, entry] = matrix[entry]
    return entries


@compile_kernel
def invert_steps_at_rows(
    arrays: BlendArrays, steps_deg: Matrix, poses_deg: Matrix, initial_errors_px: Matrix
) -> Array:
    """Run `invert_step_px` on each row."""
    errors_px = np.empty((len(steps_deg), 2))
    for row in range(len(errors_px)):
        errors_px[row, 0], errors_px[row, 1] = invert_step_px(
            arrays,
            (steps_deg[row, 0], steps_deg[row, 1]),
            (poses_deg[row, 0], poses_deg[row, 1]),
            (initial_errors_px[row, 0], initial_errors_px[row, 1]),
        )
    return errors_px
