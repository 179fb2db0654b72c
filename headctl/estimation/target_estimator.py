"""From each frame's detections to the target: associate, select, and update the prediction."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.detector_noise import DetectorNoiseEstimator
from headctl.estimation.joint_estimator import JointEstimator
from headctl.estimation.motion_classifier import BackgroundMotion
from headctl.estimation.pose import Pose
from headctl.estimation.stationary_detector import StationaryDetector
from headctl.estimation.target_predictor import TargetPredictor
from headctl.estimation.target_selector import SelectionPolicy, TargetSelector
from headctl.estimation.tracks import MultiObjectTracker, Track
from headctl.estimation.world_detections import (
    MAX_CANDIDATE_COUNT,
    WorldDetection,
    select_candidate_detections,
)
from headctl.estimation.zones import IgnoreZones
from headctl.learning.model_events import ModelOwner
from headctl.observation import Sighting
from headctl.tuning import get_config
from headctl.types import Array, Pair


@dataclass(frozen=True)
class TargetEstimatorConfig:
    # The prediction horizon beyond the delay: where a command has most of its effect.
    command_effect_lag_s: float = 0.12
    # With no camera-motion measurement: the standard deviation of when the joints move, and that of
    # the pose as a fraction of their rotation.
    timing_std_s: float = 0.004
    unmeasured_rotation_std_fraction: float = 0.1
    # The relative standard deviation of the background's motion, as measured and as modelled.
    measured_motion_std_fraction: float = 0.02
    modelled_motion_std_fraction: float = 0.15
    # The gas is exact at the aim point, and may be 100% wrong at this distance from it.
    gas_error_scale_px: float = 800.0
    max_size_age_s: float = 0.2  # of a target measurement whose size is used to measure a zoom


class TargetSettings(Protocol):
    @property
    def aim(self) -> Pair: ...
    @property
    def dead_zone_px(self) -> float: ...
    @property
    def attention(self) -> str: ...
    @property
    def home_after_s(self) -> float: ...


@dataclass(frozen=True)
class TargetMeasurement:
    """The target in one frame."""

    pose: Pose
    detection: Sighting
    error_px: Array  # from the aim point
    step_deg: Array  # the joint rotation that would cancel `error_px`, according to the gas
    position: Array  # in world coordinates
    is_continuous: bool = False  # with the previous measurement: the same target, and no jump

    @property
    def angles_deg(self) -> Array:
        """The joint angles that would aim at the target."""
        return self.pose.joints_deg + self.step_deg


class TargetEstimator:
    def __init__(
        self, owner: ModelOwner, camera: CameraPoseEstimator, joints: JointEstimator
    ) -> None:
        self.tracker = MultiObjectTracker()
        self.selector = TargetSelector()
        self.zones = IgnoreZones()
        self.detector_noise = DetectorNoiseEstimator()
        self.predictor = TargetPredictor(0.0, np.zeros(2))
        self.stationary_detector = StationaryDetector(0.0, np.zeros(2))
        self.last_measurement: TargetMeasurement | None = None
        self.updated_s = -math.inf  # a frame whose timestamp is unreliable gives no update
        self.switched_s = -math.inf  # when the target last changed to another track
        self._measured_track: Track | None = None  # of the last measurement
        self._owner = owner
        self._camera = camera
        self._joints = joints
        self._config = get_config(TargetEstimatorConfig)

    @property
    def lost_s(self) -> float:
        """The time since the target was last detected."""
        measurement = self.last_measurement
        return self.updated_s - measurement.pose.time_s if measurement else math.inf

    def reset(self) -> None:
        """Change to a new world frame, keeping only the tracks' identities."""
        self.predictor = TargetPredictor(0.0, np.zeros(2))
        self.stationary_detector = StationaryDetector(0.0, np.zeros(2))
        self.last_measurement = None
        self.tracker.recompute_positions(self._convert_to_world, self.selector.target)

    def drop_tracks(self) -> None:
        """Delete every track, so that the next frame's best candidate becomes the target."""
        self.tracker.tracks = []
        self.last_measurement = None
        self.selector = TargetSelector(self.zones.last_sequence_number)

    def apply_zoom(self, factor: float) -> None:
        self.predictor.apply_zoom(factor)
        self.stationary_detector.apply_zoom(factor)
        self.detector_noise.apply_zoom(factor)
        self.tracker.apply_zoom(factor)

    def measure_size_px(self) -> float:
        """Return the size of the new frame's detection nearest the target, or NaN."""
        measurement = self.last_measurement
        detections = self._camera.observation.detections
        if not (measurement and detections and self.lost_s < self._config.max_size_age_s):
            return math.nan
        return max(min(detections, key=measurement.detection.compute_distance_px).size_px, 1)

    def project_position(self, position: Array, frame_s: float) -> Pair:
        """Return a world position in the camera's pixels, in the frame of time `frame_s`."""
        return self._camera.project_position(position, self._joints.get_delayed_angles_deg(frame_s))

    def update(
        self, settings: TargetSettings, rotation_deg: Array, dt_s: float, is_base_moving: bool
    ) -> Array | None:
        """Process the camera's latest frame. Return the step to the target, if it is visible.

        `rotation_deg` is the modelled rotation of the joints since the previous frame.
        """
        pose = self._camera.pose
        has_model = self._owner.model is not None
        self.updated_s = pose.time_s
        predicted_position: Pair | None = None
        if has_model and self.last_measurement:
            predicted_position = tuple(self.predictor.predict_search_position(pose.time_s).tolist())
        track = self._select_track(settings, predicted_position, rotation_deg)
        if track is None:
            if self.selector.target is None:
                self.last_measurement = None
            return None

        is_continuous = track is self._measured_track and self.last_measurement is not None
        if self._measured_track not in (track, None):
            self.switched_s = pose.time_s
        detection = track.world_detection
        position = np.array(detection.position)
        if has_model:
            variances = self._compute_variances(detection, rotation_deg, dt_s, is_base_moving)
            innovation_px = math.inf
            if is_continuous and predicted_position:
                innovation_px = math.dist(detection.position, predicted_position)
            is_continuous = self._update_predictor(position, innovation_px, *variances)
            self.stationary_detector.update(
                pose.time_s, position, self.detector_noise.std_px, settings.dead_zone_px
            )
        self.last_measurement = TargetMeasurement(
            pose=pose,
            detection=detection.detection,
            error_px=np.array(detection.error_px),
            step_deg=np.array(detection.step_deg),
            position=position,
            is_continuous=is_continuous,
        )
        self._measured_track = track
        return self.last_measurement.step_deg

    def _select_track(
        self, settings: TargetSettings, predicted_position: Pair | None, rotation_deg: Array
    ) -> Track | None:
        """Update the tracks, and return the target's if it is visible."""
        camera = self._camera
        time_s = self.updated_s
        policy = SelectionPolicy(
            strategy=settings.attention if self._owner.model else "stay",
            lock_timeout_s=settings.home_after_s,
            is_single_instance=camera.observation.is_single_instance,
        )
        locked_track = self.selector.get_locked_track(time_s, policy)
        if locked_track is not self._measured_track:
            predicted_position = None
        self.tracker.update(
            time_s=time_s,
            detections=self._select_detections(locked_track, predicted_position),
            aim_position=camera.compute_world_position((0.0, 0.0)),
            background=self._get_background_motion(rotation_deg),
            locked_track=locked_track,
            predicted_position=predicted_position,
        )
        self.zones.update_ignored_tracks(time_s, self.tracker.tracks)
        return self.selector.select_target(
            time_s, self.tracker.tracks, self.zones.ignored_tracks, policy
        )

    def _select_detections(
        self, locked_track: Track | None, predicted_position: Pair | None
    ) -> list[WorldDetection]:
        """Apply the limit on candidates after the zones, and never to the current target."""
        camera = self._camera
        observation = camera.observation
        detections = observation.detections
        zone_numbers: list[int] = []
        if self._owner.model and self.zones.active_zones and detections:
            points_px = np.array([(detection.x_px, detection.y_px) for detection in detections])
            points = points_px / (observation.width, observation.height)
            zone_numbers = self.zones.locate_points(
                len(points), lambda aim: camera.get_aiming_angles_deg(points, aim)
            )
        target_px = None
        if locked_track and len(detections) > MAX_CANDIDATE_COUNT:
            if predicted_position is None:
                last_detection = locked_track.world_detection.detection
                target_px = (last_detection.x_px, last_detection.y_px)
            else:
                target_px = self.project_position(np.array(predicted_position), camera.pose.time_s)
        return select_candidate_detections(
            observation, camera.geometry.aim_px, zone_numbers, target_px, camera.locate_point
        )

    def _convert_to_world(self, detection: WorldDetection) -> WorldDetection:
        """Return `detection` with `step_deg` and `position` computed for the current pose."""
        step_deg, position = self._camera.locate_point(detection.error_px)
        return replace(detection, step_deg=step_deg, position=position)

    def _get_background_motion(self, rotation_deg: Array) -> BackgroundMotion | None:
        """Return the measured motion, or at low texture, that which `rotation_deg` implies."""
        camera = self._camera
        model = self._owner.model
        camera_motion = camera.observation.camera_motion
        if camera_motion and not camera.is_low_texture:
            aim_x_px, aim_y_px = camera.geometry.aim_px.tolist()

            def compute_shift_px(error_px: Pair) -> Pair:
                return camera_motion.compute_flow_px(error_px[0] + aim_x_px, error_px[1] + aim_y_px)

            return BackgroundMotion(
                compute_shift_px=compute_shift_px,
                relative_std=self._config.measured_motion_std_fraction,
                detector_std_px=self.detector_noise.std_px,
            )
        if model and camera.is_low_texture:
            x_px, y_px = model.gas.predict_error_px(rotation_deg, camera.pose.joints_deg).tolist()
            return BackgroundMotion(
                compute_shift_px=lambda error_px: (-x_px, -y_px),
                relative_std=self._config.modelled_motion_std_fraction,
                detector_std_px=self.detector_noise.std_px,
            )
        return None

    def _compute_variances(
        self, detection: WorldDetection, rotation_deg: Array, dt_s: float, is_base_moving: bool
    ) -> tuple[float, float]:
        """Return the variance of the position, and that of the world frame's drift since the
        previous measurement, both in px²."""
        config = self._config
        variance = self.detector_noise.std_px**2
        drift_variance = 0.0
        if not self._camera.pose.has_camera_motion or is_base_moving:
            rotation_px = math.hypot(*(rotation_deg * self._camera.px_per_deg).tolist())
            variance += (config.timing_std_s * rotation_px / dt_s) ** 2
            drift_variance += (config.unmeasured_rotation_std_fraction * rotation_px) ** 2
        if previous := self.last_measurement:
            x_px, y_px = detection.error_px
            previous_x_px, previous_y_px = previous.error_px.tolist()
            mean_error_px = math.hypot(x_px + previous_x_px, y_px + previous_y_px) / 2
            gas_error_fraction = mean_error_px / config.gas_error_scale_px
            displacement_px = math.hypot(x_px - previous_x_px, y_px - previous_y_px)
            drift_variance += (gas_error_fraction * displacement_px) ** 2
        return variance, drift_variance

    def _update_predictor(
        self, position: Array, innovation_px: float, variance: float, drift_variance: float
    ) -> bool:
        """Add `position`. At a discontinuity, reinitialise the predictor and return False."""
        time_s = self.updated_s
        if self.predictor.is_discontinuity(time_s, innovation_px, variance + drift_variance):
            self.predictor = TargetPredictor(time_s, position)
            self.stationary_detector = StationaryDetector(time_s, position)
            return False
        self.detector_noise.update(time_s, position)
        horizon_s = self._joints.predictor.plant_model.delay_s + self._config.command_effect_lag_s
        self.predictor.update(time_s, position, variance, drift_variance, horizon_s)
        return True
