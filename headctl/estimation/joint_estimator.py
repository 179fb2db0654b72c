"""The estimator's interface to an actuator: the joint angles that its commands imply."""

from abc import ABC, abstractmethod
from typing import ClassVar

from headctl.estimation.joint_state_predictor import JointStatePredictor
from headctl.estimation.pose import Pose
from headctl.types import Array


class JointEstimator(ABC):
    """The default methods are for position-controlled joints and a lens with no zoom."""

    max_delay_s: ClassVar[float]  # the longest that can be identified
    has_fixed_base: ClassVar[bool]
    is_velocity_controlled: ClassVar[bool] = False
    has_fixed_lens: ClassVar[bool] = False  # if True, `measure_zoom` is not called

    @property
    @abstractmethod
    def predictor(self) -> JointStatePredictor:
        """The plant model, run on the commands."""

    @property
    @abstractmethod
    def commanded_deg(self) -> Array: ...

    @abstractmethod
    def get_delayed_angles_deg(self, frame_s: float) -> Array:
        """Return the joint angles that the frame of time `frame_s` should show."""

    @abstractmethod
    def get_command_history(self, since_s: float) -> Array:
        """Return rows of (time, pan, tilt): the position commands that give the same motion."""

    def reset(self) -> None:
        """Reinitialise for the owner's current model."""

    def measure_zoom(self, dt_s: float, target_size_px: float) -> float:
        """Return the factor by which the lens has zoomed since the previous frame."""
        return 1.0

    def observe_motion(self, previous_pose: Pose, rotation_deg: Array) -> None:
        """Compare the camera's new pose with `previous_pose` and the modelled `rotation_deg`."""

    def get_drift_px(self, since_s: float) -> float:
        """Return how far the joints may have drifted from the command history."""
        return 0.0

    def get_monitored_pose(self, pose: Pose) -> Pose:
        """Return `pose` with the joint angles that the model monitor should test."""
        return pose

    def get_reached_deg(self, last_response_deg: Array) -> Array:
        """Return the angles that the joints are known to have reached."""
        return last_response_deg

    def get_recovery_pose_deg(self, last_valid_deg: Array) -> Array:
        """Return the pose to move back to when the model may be invalid."""
        return last_valid_deg


class PositionJointEstimator(JointEstimator):
    max_delay_s = 0.85
    has_fixed_base = False
    has_fixed_lens = True

    def __init__(self, start_deg: Array) -> None:
        self._predictor = JointStatePredictor(start_deg)

    @property
    def predictor(self) -> JointStatePredictor:
        return self._predictor

    @property
    def commanded_deg(self) -> Array:
        return self._predictor.setpoint_deg

    def get_delayed_angles_deg(self, frame_s: float) -> Array:
        return self._predictor.get_delayed_angles_deg(frame_s)

    def get_command_history(self, since_s: float) -> Array:
        return self._predictor.get_command_history(since_s)

    def restart_predictor(self, now_s: float, angles_deg: Array) -> None:
        self._predictor = JointStatePredictor(angles_deg)
        self._predictor.advance_time(now_s)
