"""`style: smooth`: converge on the reference trajectory with little jerk."""

from dataclasses import dataclass

import numpy as np

from headctl.control.planner import HORIZON_S
from headctl.tuning import get_config
from headctl.types import Array

_FREE_TRANSITIONS = np.array(
    [((1, time_s, time_s**2 / 2), (0, 1, time_s), (0, 0, 1)) for time_s in HORIZON_S]
)
_PARABOLA_FIT = np.linalg.pinv(_FREE_TRANSITIONS[:, 0])


@dataclass(frozen=True)
class SmoothingConfig:
    bandwidth_rad_s: float = 4.5  # lower is calmer, and lags more


class TrajectorySmoother:
    def __init__(self) -> None:
        # Error dynamics in (angle, velocity, acceleration): minimum jerk, with more damping.
        bandwidth_rad_s = get_config(SmoothingConfig).bandwidth_rad_s
        feedback_gains = (bandwidth_rad_s**3, 2.2 * bandwidth_rad_s**2, 2.2 * bandwidth_rad_s)
        dynamics = np.array([(0, 1, 0), (0, 0, 1), np.negative(feedback_gains)])
        poles, modes = np.linalg.eig(dynamics)
        mode_decays = np.exp(HORIZON_S[:, None, None] * poles)
        self._error_transitions = (modes * mode_decays @ np.linalg.inv(modes)).real
        self._time_s = -np.inf
        self._states = np.zeros((0, 3, 2))

    def smooth_trajectory(self, time_s: float, reference_deg: Array, joints_deg: Array) -> Array:
        """After a pause, the result starts from rest at `joints_deg`."""
        state = np.outer((1, 0, 0), joints_deg)
        if time_s - self._time_s < HORIZON_S[-1]:
            state = self._states[np.abs(HORIZON_S - (time_s - self._time_s)).argmin()]
        reference_state = _PARABOLA_FIT @ reference_deg
        self._time_s = time_s
        errors = self._error_transitions @ (state - reference_state)
        self._states = _FREE_TRANSITIONS @ reference_state + errors
        return np.asarray(self._states[:, 0])
