"""Type aliases and vector validation shared by the learners and the controller."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Pair = tuple[float, float]
JOINT_NAMES = ("pan", "tilt")


def validate_vector(values: ArrayLike, size: int, name: str) -> Array:
    """Return `values` as a finite array of shape (size,), or raise ValueError naming `name`."""
    vector = np.array(values, dtype=float, ndmin=1)
    if vector.shape != (size,) or not math.isfinite(vector.sum()):
        raise ValueError(f"{name} must be {size} finite numbers, not {values!r}")
    return vector
