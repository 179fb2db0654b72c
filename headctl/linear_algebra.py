"""Linear algebra for kernels. On small matrices it is quicker than LAPACK, and compiles sooner."""

import math

import numpy as np

from headctl.types import Array
from headctl_jit import Matrix, Vector, compile_kernel, share_with_kernels


@share_with_kernels
def compute_dot_product(first: Array, second: Array) -> float:
    total = 0.0
    for index in range(len(first)):
        total += first[index] * second[index]
    return total


@compile_kernel
def solve_positive_definite(matrix: Matrix, vector: Vector) -> Array:
    """Return x such that `matrix` · x = `vector`, by Cholesky factorisation.

    Only the lower triangle of `matrix` is read. If it is not positive definite, x is not finite.
    """
    size = len(vector)
    factor = np.empty((size, size))
    solution = np.empty(size)
    for row in range(size):
        for column in range(row + 1):
            remainder = matrix[row, column]
            for index in range(column):
                remainder -= factor[row, index] * factor[column, index]
            if column == row:
                factor[row, row] = math.sqrt(remainder)
            else:
                factor[row, column] = remainder / factor[column, column]

    for row in range(size):
        remainder = vector[row]
        for index in range(row):
            remainder -= factor[row, index] * solution[index]
        solution[row] = remainder / factor[row, row]
    for row in range(size - 1, -1, -1):
        remainder = solution[row]
        for index in range(row + 1, size):
            remainder -= factor[index, row] * solution[index]
        solution[row] = remainder / factor[row, row]
    return solution
