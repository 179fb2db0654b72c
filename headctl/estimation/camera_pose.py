"""The camera's orientation in each frame, and the world coordinates derived from it.

A world position is in pixel-sized units along the joints' axes:

    (joint angles + offset) × `px_per_deg`

The offset is the measured orientation minus the modelled joint angles, so a position does not move
when the plant model is wrong.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from headctl.estimation.geometry import FrameGeometry
from headctl.estimation.pose import Pose, estimate_next_pose
from headctl.learning.model_events import ModelOwner
from headctl.observation import Observation
from headctl.tuning import get_config
from headctl.types import Array, Pair

MIN_MOTION_FRACTION = 0.7  # of recent frames with a camera-motion measurement; less is low texture


@dataclass(frozen=True)
class CameraPoseConfig:
    # Of the offset's low-pass filter: a shorter error of the plant model is not worth correcting.
    offset_time_constant_s: float = 0.35
    # The same while joints that take speeds are moving, since their errors accumulate. At rest, a
    # quick correction would cancel a joystick's command before it shows as an override.
    integrating_offset_time_constant_s: float = 0.1
    texture_time_constant_s: float = 1.0  # of the fraction of frames with measured camera motion
    max_texture_dt_s: float = 0.1  # limits the weight of one frame in that fraction


class WorldTransform(NamedTuple):
    """The map from world positions to the joint angles that aim at them."""

    px_per_deg: Array
    offset_deg: Array

    def convert_to_joints_deg(self, positions: Array) -> Array:
        return positions / self.px_per_deg - self.offset_deg


class CameraPoseEstimator:
    """Holds the latest observation, with the camera's pose and the world transform at that time."""

    def __init__(self, owner: ModelOwner) -> None:
        self.observation = Observation(
            time_s=-math.inf, frame_index=-1, width=1, height=1, detections=()
        )
        self.geometry = FrameGeometry()
        self.pose = Pose(-math.inf, np.zeros(2), np.zeros(2))
        self.px_per_deg = np.ones(2)  # pixels per degree of each joint
        self._offset_deg = (0.0, 0.0)
        self._filtered_offset_deg = np.zeros(2)
        self._motion_fraction = 1.0
        self._owner = owner
        self._config = get_config(CameraPoseConfig)

    @property
    def is_low_texture(self) -> bool:
        """Too few frames have a camera-motion measurement, so only the target shows a move."""
        return self._motion_fraction < MIN_MOTION_FRACTION

    @property
    def transform(self) -> WorldTransform:
        return WorldTransform(self.px_per_deg, self._filtered_offset_deg)

    def reset_scale(self) -> None:
        model = self._owner.model
        self.px_per_deg = (
            model.gas.compute_px_per_deg(self.pose.joints_deg) if model else np.ones(2)
        )

    def reset_pose(self, joints_deg: Array) -> None:
        self.pose = Pose(self.pose.time_s, joints_deg, np.zeros(2))
        self._offset_deg = (0.0, 0.0)
        self._filtered_offset_deg = np.zeros(2)

    def set_observation(self, observation: Observation, aim: Pair) -> None:
        self.observation = observation
        geometry = self.geometry
        layout = observation.width, observation.height, aim
        if layout != (geometry.width_px, geometry.height_px, geometry.aim):
            self.geometry = FrameGeometry(*layout)

    def update_pose(
        self, time_s: float, joints_deg: Array, rotation_deg: Array, is_base_moving: bool
    ) -> None:
        """Estimate the new pose. `rotation_deg` is modelled, since the previous frame."""
        previous_pose = self.pose
        model = self._owner.model
        # At low texture, the few measurements that do arrive are unreliable.
        camera_motion = None if self.is_low_texture else self.observation.camera_motion
        self.pose = estimate_next_pose(
            previous_pose=previous_pose,
            time_s=time_s,
            joints_deg=joints_deg,
            rotation_deg=rotation_deg,
            camera_motion=camera_motion,
            aim_px=self.geometry.aim_px,
            gas=model.gas if model else None,
        )
        # A rotating base must be predicted like the target itself, so positions rotate with it.
        if not is_base_moving:
            pan_deg, tilt_deg = self._offset_deg
            new_pan_deg, new_tilt_deg = self.pose.offset_deg
            old_pan_deg, old_tilt_deg = previous_pose.offset_deg
            self._offset_deg = (
                pan_deg + new_pan_deg - old_pan_deg,
                tilt_deg + new_tilt_deg - old_tilt_deg,
            )

    def update_texture(self, dt_s: float) -> None:
        """Update the running fraction of frames that have a camera-motion measurement."""
        weight = min(dt_s, self._config.max_texture_dt_s) / self._config.texture_time_constant_s
        sample = 1.0 if self.observation.camera_motion else 0.0
        self._motion_fraction += weight * (sample - self._motion_fraction)

    def filter_offset(self, dt_s: float, is_error_accumulating: bool) -> None:
        time_constant_s = self._config.offset_time_constant_s
        if is_error_accumulating:
            time_constant_s = self._config.integrating_offset_time_constant_s
        decay = math.exp(-dt_s / time_constant_s)
        pan_deg, tilt_deg = self._offset_deg
        filtered_pan_deg, filtered_tilt_deg = self._filtered_offset_deg.tolist()
        filtered_pan_deg = decay * filtered_pan_deg + (1 - decay) * pan_deg
        filtered_tilt_deg = decay * filtered_tilt_deg + (1 - decay) * tilt_deg
        self._filtered_offset_deg = np.array((filtered_pan_deg, filtered_tilt_deg))

    def shift_joints(self, shift_deg: Array) -> None:
        """Correct the modelled joint angles, and leave every world position unchanged."""
        self.pose = replace(self.pose, joints_deg=self.pose.joints_deg + shift_deg)
        pan_deg, tilt_deg = self._offset_deg
        pan_shift_deg, tilt_shift_deg = shift_deg.tolist()
        self._offset_deg = (pan_deg - pan_shift_deg, tilt_deg - tilt_shift_deg)
        self._filtered_offset_deg = self._filtered_offset_deg - shift_deg

    def compute_world_position(self, step_deg: Pair) -> Pair:
        """Return the world position at which the joint rotation `step_deg` would aim the camera."""
        pan_deg, tilt_deg = self.pose.joints_deg.tolist()
        pan_scale, tilt_scale = self.px_per_deg.tolist()
        pan_offset_deg, tilt_offset_deg = self._offset_deg
        return (
            (pan_deg + pan_offset_deg + step_deg[0]) * pan_scale,
            (tilt_deg + tilt_offset_deg + step_deg[1]) * tilt_scale,
        )

    def locate_point(self, error_px: Pair) -> tuple[Pair, Pair]:
        """Return the joint rotation that would cancel `error_px`, and the point's world position.

        With no model, the rotation is `error_px` itself.
        """
        step_deg = error_px
        if model := self._owner.model:
            steps_deg = model.gas.predict_step_deg(np.array(error_px), self.pose.joints_deg)
            step_deg = tuple(steps_deg.tolist())
        return step_deg, self.compute_world_position(step_deg)

    def get_aiming_angles_deg(self, points: Array, aim: Pair) -> Array:
        """Return the joint angles that would put each row of `points` on `aim`.

        Both are in fractions of the image.
        """
        assert self._owner.model
        errors_px = (points - aim) * self.geometry.size_px
        poses_deg = np.broadcast_to(self.pose.joints_deg, errors_px.shape)
        inverse_jacobians = self._owner.model.gas.compute_inverse_jacobian(errors_px, poses_deg)
        return np.asarray(poses_deg + np.einsum("nij,nj->ni", inverse_jacobians, errors_px))

    def project_position(self, position: Array, joints_deg: Array) -> Pair:
        """Return a world position in the camera's pixels, with the joints at `joints_deg`."""
        assert self._owner.model
        step_deg = self.transform.convert_to_joints_deg(position) - joints_deg
        return self.geometry.convert_to_frame_px(
            self._owner.model.gas.predict_error_px(step_deg, joints_deg)
        )
