"""One stationary target, and the error that one step toward it leaves."""

import math
from collections.abc import Callable

import numpy as np

from headctl.bench.harness.rig import SERVO_LIMITS_DEG
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.types import Array
from sim.motions import make_quasi_static_motion
from sim.specs import HeadSpec

FIELDS_OF_VIEW_DEG = (40.0, 120.0)
IMAGE_FRACTION = 0.8  # of the frame's width and height, in which the trials' targets lie
TRIAL_COUNT = 200
CANDIDATE_POSE_COUNT = 8000
MIN_TOLERANCE_PX = 8.0


def get_command_to_pose_matrix(spec: HeadSpec) -> Array:
    """Return the map from the two channels' nominal degrees to true pan and tilt."""
    matrix = np.diag([spec.pan.scale, spec.tilt.scale])
    return matrix[:, ::-1] if spec.has_swapped_channels else matrix


class StationaryTarget:
    """A target in view from the centre pose. Its trials start from poses that keep it in view."""

    def __init__(self, spec: HeadSpec, seed: int) -> None:
        self.spec = spec
        self.direction_deg = make_quasi_static_motion(spec.optics, seed)(0)
        self.tolerance_px = max(MIN_TOLERANCE_PX, spec.lost_motion_px)
        low_deg, high_deg = np.array(SERVO_LIMITS_DEG).T
        rng = np.random.default_rng([seed, 1])
        commands_deg = rng.uniform(low_deg, high_deg, (CANDIDATE_POSE_COUNT, 2))
        errors_px = self.compute_errors_px(commands_deg)
        is_in_view = spec.optics.is_in_frame(tuple(errors_px.T / IMAGE_FRACTION))
        self.trial_commands_deg = commands_deg[is_in_view][:TRIAL_COUNT]
        self.trial_errors_px = errors_px[is_in_view][:TRIAL_COUNT]

    def compute_errors_px(self, commands_deg: Array) -> Array:
        """Return the target's true position for each row, with no lost motion."""
        poses_deg = commands_deg @ get_command_to_pose_matrix(self.spec).T
        return np.stack(
            self.spec.optics.project_direction(self.direction_deg, tuple(poses_deg.T)), axis=-1
        )

    def compute_one_step_error_px(
        self, predict_steps_deg: Callable[[Array, Array], Array]
    ) -> float:
        """Return the RMS distance after one step. The function takes rows of errors and poses."""
        steps_deg = predict_steps_deg(self.trial_errors_px, self.trial_commands_deg)
        errors_px = self.compute_errors_px(self.trial_commands_deg + steps_deg)
        return math.sqrt(np.square(errors_px).sum(axis=1).mean())

    def compute_gas_error_px(self, gas: HeadGas) -> float:
        return self.compute_one_step_error_px(gas.rule.predict_steps_deg)
