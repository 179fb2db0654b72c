"""The simulated-time rig: a controller in closed loop with a simulated servo head."""

from collections.abc import Callable, Iterator
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from headctl.bench.harness.metrics import GroundTruthRecorder, compute_travel_deg
from headctl.control.controller import MAX_STEP_INTERVAL_S, Controller
from headctl.control.messages import Action, FitResult, Request
from headctl.control.settings import FollowSettings
from headctl.learning.model import HeadModel
from headctl.observation import FramePrediction, Observation, Sighting, compute_reference_scale
from headctl.vision.motion.estimator import CameraMotionEstimator
from sim.feature_tracker import SimFeatureTracker
from sim.head import SimFrame, SimHead, Target
from sim.live import SimServos
from sim.motions import Motion
from sim.scene import Scene
from sim.specs import HeadSpec

SERVO_LIMITS_DEG = SimServos.limits_deg
# Approximate durations in real time. Of the frames that arrive while one is being processed, only
# the newest is observed.
FIT_DURATION_S = 0.15
FRAME_PROCESSING_TIME_S = 0.004


class RigController(Protocol):
    def step(
        self, now_s: float, observation: Observation | None, requests: list[Request], /
    ) -> Action: ...


ControllerT = TypeVar("ControllerT", bound=RigController)
# Maps (frame, time_s, frame_index, prediction) to an observation; None if the image is unusable.
VisionFunction = Callable[[SimFrame, float, int, FramePrediction], Observation | None]


def iterate_frame_arrivals(
    head: SimHead, detector_latency_s: float = 0.0
) -> Iterator[tuple[float, list[SimFrame]]]:
    """Yield the time of each control step, and the frames that arrived since the previous one."""
    now_s = 0.0
    while True:
        next_frame_s = max(head.next_arrival_s, now_s + FRAME_PROCESSING_TIME_S)
        now_s = min(next_frame_s, now_s + MAX_STEP_INTERVAL_S)
        frames = []
        while head.next_arrival_s <= now_s:
            frames.append(head.capture_next_frame())
        if frames:
            now_s += detector_latency_s
        yield now_s, frames


class SyntheticVision:
    """A `VisionFunction` that takes detections and feature points from the simulator.

    No image is rendered.
    """

    def __init__(self, head: SimHead, seed: int, should_estimate_motion: bool) -> None:
        self._head = head
        self._should_estimate_motion = should_estimate_motion
        self._feature_tracker = SimFeatureTracker(head, seed)
        self._motion_estimator = CameraMotionEstimator()
        self._detections: tuple[Sighting, ...] = ()

    def __call__(
        self, frame: SimFrame, time_s: float, frame_index: int, prediction: FramePrediction
    ) -> Observation:
        optics = self._head.spec.optics
        is_frozen = self._head.scene.is_frozen
        if not is_frozen:
            self._detections = tuple(Sighting(*blob) for blob in self._head.detect_blobs(frame))
        camera_motion = None
        if self._should_estimate_motion:
            scale = compute_reference_scale(optics.width, optics.height)
            shift_x_px, shift_y_px = prediction.background_shift_px
            previous_px, current_px = self._feature_tracker.track_features(
                frame, (shift_x_px / scale, shift_y_px / scale)
            )
            camera_motion = self._motion_estimator.estimate_motion(
                previous_px * scale, current_px * scale, prediction.is_head_moving
            )
        size = optics.width, optics.height
        return Observation(time_s, frame_index, *size, self._detections, camera_motion, is_frozen)


class Rig(GroundTruthRecorder, Generic[ControllerT]):
    """Steps `controller` as the control loop would.

    A slow detector blocks the loop for `detector_latency_s` on each frame. Camera motion is
    estimated only if the controller has a `predict_frame` method.
    """

    def __init__(
        self, head: SimHead, controller: ControllerT, seed: int = 0, detector_latency_s: float = 0.0
    ) -> None:
        super().__init__(head)
        self.controller = controller
        self.now_s = 0.0
        self.requests: list[Request] = []  # delivered on the next step
        self.commands: list[tuple[float, float, float]] = []  # time, first channel, second channel
        self._predict_frame: Callable[[int, float], FramePrediction] | None = getattr(
            controller, "predict_frame", None
        )
        self.vision: VisionFunction = SyntheticVision(head, seed, self._predict_frame is not None)
        self._has_detector_latency = detector_latency_s > 0
        self._frame_arrivals = iterate_frame_arrivals(head, detector_latency_s)
        self._frame_index = -1
        self._pending_fit_results: list[tuple[float, FitResult]] = []  # with their due times

    def step(self) -> Observation | None:
        """Run one control step, and return its observation."""
        self.now_s, frames = next(self._frame_arrivals)
        self._frame_index += len(frames)
        for frame in frames:
            self.record_frame(frame)
        observation = self._observe_frame(frames[-1]) if frames else None
        action = self.controller.step(self.now_s, observation, self._pop_requests())
        self.send_action(action)
        if action.fit_job:
            self._pending_fit_results.append((self.now_s + FIT_DURATION_S, action.fit_job.run()))
        return observation

    def _observe_frame(self, frame: SimFrame) -> Observation | None:
        arrival_s = self.head.last_arrival_s if self._has_detector_latency else self.now_s
        if self._predict_frame:
            prediction = self._predict_frame(self._frame_index, arrival_s)
        else:
            prediction = FramePrediction()
        return self.vision(frame, arrival_s, self._frame_index, prediction)

    def _pop_requests(self) -> list[Request]:
        """Return the queued requests, followed by the fit results that are due."""
        requests = self.requests
        self.requests = []
        while self._pending_fit_results and self._pending_fit_results[0][0] <= self.now_s:
            requests.append(self._pending_fit_results.pop(0)[1])
        return requests

    def send_action(self, action: Action) -> None:
        """Command the head. A rig for another kind of actuator overrides this."""
        if action.setpoint_deg:
            self.head.command_joints(self.now_s, action.setpoint_deg)
            self.commands.append((self.now_s, *action.setpoint_deg))

    def run_until(self, time_s: float) -> Self:
        while min(self.head.next_arrival_s, self.now_s + MAX_STEP_INTERVAL_S) < time_s:
            self.step()
        return self

    def compute_travel_rate_deg_s(self, start_s: float) -> float:
        """Return the path length of the commands since `start_s`, per second."""
        commands = np.array(self.commands)
        first_index = max(int(np.searchsorted(commands[:, 0], start_s)) - 1, 0)
        return compute_travel_deg(commands[first_index:, 1:]) / (self.now_s - start_s)

    def compute_max_command_deg(self) -> float:
        """Return the largest magnitude of a setpoint on either channel."""
        return float(np.abs(np.array(self.commands)[:, 1:]).max())


def make_rig(
    spec: HeadSpec,
    motion: Motion,
    seed: int = 0,
    settings: FollowSettings | None = None,
    head_model: HeadModel | None = None,
    scene: Scene | None = None,
) -> Rig[Controller]:
    """Return a rig with headctl's controller, which starts from `head_model`, if given."""
    controller = Controller(
        settings or FollowSettings(), SERVO_LIMITS_DEG, head_model=head_model, seed=seed
    )
    return Rig(SimHead(spec, [Target(motion)], seed, scene), controller, seed)
