"""Turn a frame into an observation: validate it, detect targets, and estimate camera motion."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from headctl.error_counter import ErrorCounter
from headctl.observation import FramePrediction, Observation, Sighting
from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.cameras.frame_validator import FrameValidator
from headctl.vision.cameras.jpeg import Jpeg, get_image
from headctl.vision.detectors.boxes import parse_detections
from headctl.vision.detectors.colour import ColourDetector
from headctl.vision.detectors.external import ExternalDetector
from headctl.vision.motion.estimator import CameraMotionEstimator
from headctl.vision.motion.feature_tracker import FeatureTracker
from headctl.vision.reduction import ReductionSelector, enlarge_detection
from headctl.vision.tracklets.tracker import FlowTracker
from headctl.vision.types import Detector, Image


@dataclass(frozen=True)
class VisionPipelineConfig:
    # The low-pass gain, per frame, of the fraction of processed frames that follow a dropped one.
    drop_filter_gain: float = 0.02
    # The detection interval is scaled by 1 + this × that fraction, so that on a slow computer
    # optical flow does more of the work.
    interval_scale_per_drop_fraction: float = 25.0
    max_detection_interval_scale: float = 4.0  # the upper limit of that scale


class VisionPipeline:
    def __init__(self, detector: Detector) -> None:
        self._config = get_config(VisionPipelineConfig)
        self._frame_validator = FrameValidator()
        self._feature_tracker = FeatureTracker()
        self._motion_estimator = CameraMotionEstimator()
        self._time_s = 0.0
        self._frame_index = -1
        self._drop_fraction = 0.0
        self._jpeg: Jpeg | None = None  # the last frame, if it is a valid JPEG
        # The last frame's detections in the reduced image, by their full-size equivalents.
        self._reduced_detections: dict[Sighting, Sighting] = {}
        self.set_detector(detector)

    @property
    def fault(self) -> str | None:
        return self._frame_validator.fault or self._detector_errors.fault

    @property
    def frame_fault(self) -> str | None:
        return self._frame_validator.fault

    @property
    def warning(self) -> str | None:
        return self.detector.warning if isinstance(self.detector, ExternalDetector) else None

    @property
    def reduction(self) -> int:
        """The reduction at which the next frame is processed, if it is a JPEG."""
        return self._reduction_selector.reduction

    @property
    def can_block(self) -> bool:
        """False if the detector is known to return within milliseconds."""
        return type(self.detector) is not ColourDetector

    def set_detector(self, detector: Detector) -> None:
        self.detector = detector
        self._detector_errors = ErrorCounter("the detector")
        self._background_scan_errors = ErrorCounter("the scan for other targets")
        self._tracker = detector if isinstance(detector, FlowTracker) else None
        self._are_detections_stale = True
        self._reduction_selector = ReductionSelector()
        # A user's detector gets the full picture. A single instance's tracker has a state in
        # pixels, which it cannot recover after a change of size.
        self._is_reducible = type(detector) is ColourDetector or type(detector) is FlowTracker

    def select_frame(self, newest_frame: Frame | None) -> Frame | None:
        """Return the frame to process now. An external detector's result may be for an old one."""
        if isinstance(self.detector, ExternalDetector):
            return self.detector.select_frame(newest_frame)
        return newest_frame

    def set_search_point(self, point: Pair) -> None:
        """Concentrate the next search at `point`, in fractions of the image size."""
        self._are_detections_stale = True
        if self._tracker:
            self._tracker.set_search_point(point)

    def drop_stale_detections(self, observation: Observation) -> Observation:
        """Remove the detections if the detector or search point has changed since their frame."""
        if self._are_detections_stale:
            return replace(observation, detections=(), similarities=(), tracklet_ids=())
        return observation

    def warm_up_detector(self, image: Image) -> None:
        """Run the detector once, since a neural network's first inference is slow."""
        self._detect_targets(image, FramePrediction())

    def process_frame(self, frame: Frame, prediction: FramePrediction) -> Observation | None:
        """Return the observation of `frame`, or None if the frame is black or frozen."""
        jpeg = frame.source if isinstance(frame.source, Jpeg) else None
        reduction = self.reduction if jpeg else 1
        image = get_image(frame.source, reduction)
        self._time_s = frame.time_s
        self._are_detections_stale = False
        self._adapt_detection_interval(frame.index)
        if not self._frame_validator.validate_frame(image, frame.time_s, prediction.is_head_moving):
            self._jpeg = None  # a change of reduction would hide a frozen picture
            return None
        self._jpeg = jpeg
        if reduction > 1 and prediction.target_px:
            x_px, y_px = prediction.target_px
            prediction = replace(prediction, target_px=(x_px / reduction, y_px / reduction))
        observation = self._detect_targets(image, prediction)
        previous_points_px, points_px = self._feature_tracker.track_features(
            image, observation.detections, prediction.background_shift_px
        )
        camera_motion = self._motion_estimator.estimate_motion(
            previous_points_px, points_px, prediction.is_head_moving
        )
        global_shift_px = None if camera_motion else self._feature_tracker.measure_global_shift_px()
        detections = observation.detections
        self._reduced_detections = {}
        if reduction > 1:
            detections = tuple(enlarge_detection(detection, reduction) for detection in detections)
            self._reduced_detections = dict(zip(detections, observation.detections, strict=True))
        width, height = frame.size_px
        return replace(
            observation,
            width=width,
            height=height,
            detections=detections,
            frame_index=frame.index,
            camera_motion=camera_motion,
            is_duplicate_frame=self._frame_validator.is_duplicate_frame,
            global_shift_px=global_shift_px,
        )

    def run_deferred_work(self, detections: Mapping[int, Sighting], target_id: int | None) -> None:
        """Run the slow steps, after the servo command is sent. `detections` is by track id."""
        self._feature_tracker.refresh_corners(
            self._time_s, self._motion_estimator.get_camera_fixed_mask
        )
        if self._are_detections_stale:
            return
        if self._tracker:
            with self._background_scan_errors.suppress_errors():
                reduced_detections = {
                    track_id: self._reduced_detections.get(detection, detection)
                    for track_id, detection in detections.items()
                }
                target = None if target_id is None else reduced_detections[target_id]
                self._tracker.assign_tracks(target, reduced_detections)
        if self._is_reducible and self._jpeg:
            target = None if target_id is None else detections.get(target_id)
            self._update_reduction(self._jpeg, target)

    def _update_reduction(self, jpeg: Jpeg, target: Sighting | None) -> None:
        previous_reduction = self.reduction
        self._reduction_selector.update_reduction(self._time_s, jpeg.size_px, target)
        if self._tracker and self.reduction != previous_reduction:
            image = get_image(jpeg, self.reduction)
            self._tracker.rescale_tracklets(previous_reduction / self.reduction, image)

    def _adapt_detection_interval(self, frame_index: int) -> None:
        config = self._config
        drop_count = min(frame_index - self._frame_index - 1, 1)
        self._drop_fraction += config.drop_filter_gain * (drop_count - self._drop_fraction)
        self._frame_index = frame_index
        if self._tracker:
            self._tracker.detection_interval_scale = min(
                1 + config.interval_scale_per_drop_fraction * self._drop_fraction,
                config.max_detection_interval_scale,
            )

    def _detect_targets(self, image: Image, prediction: FramePrediction) -> Observation:
        """Return an observation with detections only. It has none if the detector raises."""
        height, width = image.shape[:2]
        empty_observation = Observation(
            time_s=self._time_s, frame_index=-1, width=width, height=height, detections=()
        )
        with self._detector_errors.suppress_errors():
            if self._tracker:
                return self._tracker.process_frame(image, self._time_s, prediction)
            detections = parse_detections(self.detector(image), width, height)
            return replace(empty_observation, detections=detections)
        return empty_observation
