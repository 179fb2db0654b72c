"""The estimate that the controller's states read."""

from typing import NamedTuple, Protocol

from headctl.estimation.camera_pose import WorldTransform
from headctl.estimation.geometry import FrameGeometry
from headctl.estimation.monitor.model_monitor import ModelStatus
from headctl.estimation.pose import Pose
from headctl.estimation.target_estimator import TargetMeasurement
from headctl.learning.model import HeadModel
from headctl.learning.plant_model import PlantModel
from headctl.observation import Observation
from headctl.types import Array, Pair


class TargetTrajectory(Protocol):
    """The predicted world positions of the target, at frame times."""

    def predict_positions(self, times_s: Array) -> Array: ...

    def extrapolate_positions(self, times_s: Array) -> Array:
        """Extrapolate at constant velocity."""


class StateEstimate(NamedTuple):
    model: HeadModel | None
    # The latest frame
    observation: Observation
    geometry: FrameGeometry
    pose: Pose
    transform: WorldTransform
    frame_period_s: float
    is_low_texture: bool
    # The joints
    plant_model: PlantModel
    commanded_deg: Array
    prediction_time_s: float  # up to which the plant model has run
    last_command_s: float
    settled_s: float  # frames after this time show the head at rest
    max_delay_s: float
    # The target
    last_measurement: TargetMeasurement | None  # whether or not the latest frame shows the target
    lost_s: float
    switched_s: float  # when the target last changed to another track
    detector_noise_px: float
    trajectory: TargetTrajectory
    rest_position: Pair | None  # None unless the target is stationary
    # The model monitor
    model_status: ModelStatus
    stalled_directions: Pair  # for each joint, the side that it cannot reach: −1, 0 or 1
    is_drifting: bool
    recovery_pose_deg: Array

    @property
    def px_per_deg(self) -> Array:
        return self.transform.px_per_deg

    @property
    def target(self) -> TargetMeasurement | None:
        """The target's measurement in the latest frame, if it was detected there."""
        measurement = self.last_measurement
        return measurement if measurement and measurement.pose.time_s == self.pose.time_s else None

    @property
    def image_position_px(self) -> Array | None:
        """A signal that moves with the camera: its measured orientation, or else the target.

        Once there is a model, it is along the joints' axes.
        """
        if self.is_low_texture:
            return self.target.step_deg * self.px_per_deg if self.target else None
        return self.pose.measured_orientation_deg * self.px_per_deg
