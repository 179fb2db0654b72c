"""The camera's orientation in each frame, integrated from the background's image motion.

That integral is never corrected towards the joint angles. A target's position is measured with it,
and converted to joint angles with the current offset between the two, so any drift cancels.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.observation import CameraMotion
from headctl.tuning import get_config
from headctl.types import Array, Pair


@dataclass(frozen=True)
class PoseFusionConfig:
    # The standard deviation of the modelled rotation in one frame: a constant, plus a fraction of
    # the measured image motion.
    model_std_px: float = 0.3
    model_std_fraction: float = 0.2


@dataclass(frozen=True)
class Pose:
    time_s: float
    joints_deg: Array  # from the commands and the plant model
    # In the world frame, and in pixels until there is a gas. The modelled rotation has a small
    # weight in it, and stands in for a frame with no camera motion.
    measured_orientation_deg: Array
    # Where the background point now at the aim point was in the previous frame, relative to the aim
    # point. None if the camera's motion was not measured.
    previous_aim_point_px: Array | None = None

    @property
    def has_camera_motion(self) -> bool:
        return self.previous_aim_point_px is not None

    @property
    def offset_deg(self) -> Pair:
        """The measured orientation minus the modelled joint angles."""
        measured_pan_deg, measured_tilt_deg = self.measured_orientation_deg.tolist()
        pan_deg, tilt_deg = self.joints_deg.tolist()
        return measured_pan_deg - pan_deg, measured_tilt_deg - tilt_deg


def estimate_next_pose(
    previous_pose: Pose,
    time_s: float,
    joints_deg: Array,
    rotation_deg: Array,
    camera_motion: CameraMotion | None,
    aim_px: Array,
    gas: HeadGas | None,
) -> Pose:
    """Advance the orientation by the inverse-variance mean of the measured and modelled rotations.

    `rotation_deg` is the modelled rotation since `previous_pose`. It is used alone if there is no
    `camera_motion`, and not at all if there is no `gas` to relate degrees to pixels.
    """
    config = get_config(PoseFusionConfig)
    orientation_deg = previous_pose.measured_orientation_deg
    if camera_motion is None:
        return Pose(time_s, joints_deg, orientation_deg + (rotation_deg if gas else 0))
    flow_x_px, flow_y_px = camera_motion.compute_flow_px(*aim_px.tolist())
    previous_aim_point_px = np.array((-flow_x_px, -flow_y_px))
    if gas is None:
        orientation_px = orientation_deg + previous_aim_point_px
        return Pose(time_s, joints_deg, orientation_px, previous_aim_point_px)
    displacement_px = math.hypot(flow_x_px, flow_y_px)
    model_std_px = config.model_std_px + config.model_std_fraction * displacement_px
    gain = 1 / (1 + (camera_motion.std_px / model_std_px) ** 2)
    measured_rotation_deg = gas.predict_step_deg(previous_aim_point_px, previous_pose.joints_deg)
    pan_deg, tilt_deg = orientation_deg.tolist()
    modelled_pan_deg, modelled_tilt_deg = rotation_deg.tolist()
    measured_pan_deg, measured_tilt_deg = measured_rotation_deg.tolist()
    pan_deg += modelled_pan_deg + gain * (measured_pan_deg - modelled_pan_deg)
    tilt_deg += modelled_tilt_deg + gain * (measured_tilt_deg - modelled_tilt_deg)
    return Pose(time_s, joints_deg, np.array((pan_deg, tilt_deg)), previous_aim_point_px)
