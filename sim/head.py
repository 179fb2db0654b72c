"""A camera on two servos, in simulated time."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sim.mechanics import Servo, ServoSpec
from sim.motions import Motion
from sim.optics import ArrayPair, Optics, Pair
from sim.scene import Scene
from sim.specs import HeadSpec

COMMAND_JITTER_FRACTION = 0.3  # of the command delay
STALL_DURATION_RANGE_S = (0.05, 0.6)  # sampled log-uniformly
BURST_FRAME_INTERVAL_S = 0.002  # between the queued frames that arrive after a stall
DETECTOR_BIAS_TIME_CONSTANT_S = 1.5

Blob = tuple[float, float, float]  # x, y and size in pixels, from the image's top left corner


@dataclass(eq=False)
class Target:
    motion: Motion
    size_deg: float = 4.0
    is_hidden: Callable[[float], bool] = lambda time_s: False
    distance_m: float = 3.5
    # x and y, in units of `HeadSpec.detector_noise_px`.
    detector_bias: list[float] = field(default_factory=lambda: [0.0, 0.0])


@dataclass(frozen=True)
class SimFrame:
    """The true camera state, averaged over the exposure of the image's middle row."""

    time_s: float
    pose_deg: Pair
    velocity_deg_s: Pair
    exposure_s: float
    zoom: float = 1.0

    def extrapolate_pose_deg(self, dt_s: Any) -> ArrayPair:
        """Return (pan, tilt) after `dt_s`, a float or an array, at constant velocity."""
        pan_deg, tilt_deg = self.pose_deg
        pan_deg_s, tilt_deg_s = self.velocity_deg_s
        return pan_deg + pan_deg_s * dt_s, tilt_deg + tilt_deg_s * dt_s


class SimHead:
    """The servos, the camera's timing and a detector noise model.

    The mechanics lag the clock by one camera delay, so each delayed frame is computed on demand.
    Replace `spec` during a run to remount the camera or change its timing.
    """

    def __init__(
        self,
        spec: HeadSpec,
        targets: Sequence[Target],
        seed: int = 0,
        scene: Scene | None = None,
        make_servo: Callable[[ServoSpec], Servo] = Servo,
    ) -> None:
        self.spec = spec
        self.scene = scene or Scene()
        self.targets = list(targets)
        self.pan = make_servo(spec.pan)
        self.tilt = make_servo(spec.tilt)
        self.channels = (
            (self.tilt, self.pan) if spec.has_swapped_channels else (self.pan, self.tilt)
        )
        # Separate streams, so that every controller gets the same frame timing and the same noise.
        self._frame_rng = random.Random(3 * seed)
        self._command_rng = random.Random(3 * seed + 1)
        self._noise_rng = random.Random(3 * seed + 2)
        self.setpoints_deg = [0.0, 0.0]  # the latest on each channel
        self.next_capture_s = 0.0
        self.next_arrival_s = spec.camera_delay_s
        self.last_arrival_s = spec.camera_delay_s
        self._queued_frame_count = 0

    def command_joints(self, time_s: float, setpoint_deg: Pair) -> None:
        for channel, angle_deg in enumerate(setpoint_deg):
            self.command_channel(time_s, channel, angle_deg)

    def command_channel(self, time_s: float, channel: int, angle_deg: float) -> None:
        self.setpoints_deg[channel] = angle_deg
        self.channels[channel].queue_command(self.sample_command_arrival_s(time_s), angle_deg)

    def sample_command_arrival_s(self, sent_s: float) -> float:
        jitter = self._command_rng.uniform(-COMMAND_JITTER_FRACTION, COMMAND_JITTER_FRACTION)
        return sent_s + self.spec.command_delay_s * (1 + jitter)

    def get_optics(self, frame: SimFrame) -> Optics:
        """Return the optics at the zoom of `frame`."""
        return self.spec.optics if frame.zoom == 1 else _apply_zoom(self.spec.optics, frame.zoom)

    def expose_frame(self, time_s: float) -> SimFrame:
        """Return the frame whose exposure is centred on `time_s`, from three samples of pose."""
        exposure_s = min(self.spec.exposure_s, 1 / self.spec.fps)
        sample_interval_s = 1 / 3 * exposure_s
        first_pan_deg, first_tilt_deg = self._advance_pose_deg(time_s - sample_interval_s)
        middle_pan_deg, middle_tilt_deg = self._advance_pose_deg(time_s)
        last_pan_deg, last_tilt_deg = self._advance_pose_deg(time_s + sample_interval_s)
        return SimFrame(
            time_s=time_s,
            pose_deg=(
                (first_pan_deg + middle_pan_deg + last_pan_deg) / 3,
                (first_tilt_deg + middle_tilt_deg + last_tilt_deg) / 3,
            ),
            velocity_deg_s=(
                1.5 * (last_pan_deg - first_pan_deg) / exposure_s,
                1.5 * (last_tilt_deg - first_tilt_deg) / exposure_s,
            ),
            exposure_s=exposure_s,
        )

    def _advance_pose_deg(self, time_s: float) -> Pair:
        """Advance the servos to `time_s`, and return the camera's pose, base rotation included."""
        yaw_deg, pitch_deg = self.scene.base_motion(time_s)
        return self.pan.advance_to(time_s) + yaw_deg, self.tilt.advance_to(time_s) + pitch_deg

    def capture_next_frame(self) -> SimFrame:
        """Expose the frame that is due at `next_arrival_s`, and schedule the one after it."""
        frame = self.expose_frame(self.next_capture_s)
        self._schedule_capture()
        self._schedule_arrival()
        return frame

    def _schedule_capture(self) -> None:
        """Advance `next_capture_s` by one frame, and past the stall if the frame queue is full."""
        spec = self.spec
        self.next_capture_s += 1 / spec.fps
        backlog_s = self.next_arrival_s - self.next_capture_s - spec.camera_delay_s
        self._queued_frame_count = self._queued_frame_count + 1 if backlog_s > 1 / spec.fps else 0
        if self._queued_frame_count >= spec.max_queued_frames:
            self.next_capture_s += int(backlog_s * spec.fps + 1) / spec.fps

    def _schedule_arrival(self) -> None:
        """Sample `next_arrival_s`, with jitter and network stalls. Frames arrive in order."""
        spec = self.spec
        rng = self._frame_rng
        latency_s = spec.camera_delay_s + rng.uniform(-1, 1) * spec.frame_jitter_s
        if rng.random() < spec.stall_rate_hz / spec.fps:
            latency_s += math.exp(rng.uniform(*map(math.log, STALL_DURATION_RANGE_S)))
        self.last_arrival_s = self.next_arrival_s
        self.next_arrival_s = max(
            self.next_capture_s + latency_s, self.next_arrival_s + BURST_FRAME_INTERVAL_S
        )

    def compute_offset_px(self, target: Target, frame: SimFrame, dt_s: float = 0.0) -> Pair:
        """Return the true offset of `target` from the image centre, `dt_s` after `frame`.

        The offset is also defined for a target that is hidden or outside the frame.
        """
        direction_deg = target.motion(frame.time_s + dt_s)
        x_px, y_px = self.get_optics(frame).project_direction(
            direction_deg, frame.extrapolate_pose_deg(dt_s), target.distance_m
        )
        return float(x_px), float(y_px)

    def compute_true_offset_px(self, frame: SimFrame) -> Pair:
        """Return the true offset of the first target from the image centre."""
        return self.compute_offset_px(self.targets[0], frame)

    def compute_row_delay_s(self, y_px: Any) -> Any:
        """Return the rolling shutter's delay for the row `y_px` below the middle row."""
        return self.spec.readout_s * y_px / self.spec.optics.height

    def sample_detector_errors(self) -> tuple[bool, list[Pair]]:
        """Return whether the detector misses this frame, and each target's error in pixels.

        The error is white noise plus a bias, which is a first-order Gauss-Markov process.
        """
        rng = self._noise_rng
        noise_px = self.spec.detector_noise_px
        correlation = math.exp(-1 / (self.spec.fps * DETECTOR_BIAS_TIME_CONSTANT_S))
        innovation_std = math.sqrt(1 - correlation**2)
        errors_px = []
        for target in self.targets:
            target.detector_bias = [
                rng.gauss(correlation * bias, innovation_std) for bias in target.detector_bias
            ]
            x_px, y_px = (noise_px * rng.gauss(bias, 1) for bias in target.detector_bias)
            errors_px.append((x_px, y_px))
        return rng.random() < self.spec.detector_miss_probability, errors_px

    def sample_detections(self, frame: SimFrame) -> list[tuple[Target, Pair, float]]:
        """Return (target, noisy offset in pixels, row delay in s) for each target not hidden."""
        is_missed, errors_px = self.sample_detector_errors()
        if is_missed:
            return []
        detections = []
        for target, (error_x_px, error_y_px) in zip(self.targets, errors_px, strict=True):
            if not target.is_hidden(frame.time_s):
                row_delay_s = self.compute_row_delay_s(self.compute_offset_px(target, frame)[1])
                x_px, y_px = self.compute_offset_px(target, frame, row_delay_s)
                detections.append((target, (x_px + error_x_px, y_px + error_y_px), row_delay_s))
        return detections

    def detect_blobs(self, frame: SimFrame) -> list[Blob]:
        """Return the output of a blob detector on `frame`, without rendering."""
        optics = self.get_optics(frame)
        blobs: list[Blob] = []
        for target, (x_px, y_px), _ in self.sample_detections(frame):
            if optics.is_in_frame((x_px, y_px)):
                size_px = target.size_deg * optics.px_per_deg
                _add_blob(blobs, x_px + optics.width / 2, y_px + optics.height / 2, size_px)
        return blobs


@lru_cache(maxsize=4)
def _apply_zoom(optics: Optics, zoom: float) -> Optics:
    return replace(optics, zoom=zoom)


def _add_blob(blobs: list[Blob], x_px: float, y_px: float, size_px: float) -> None:
    """Append a blob to `blobs`, merged with the first one that it overlaps."""
    for other in blobs:
        other_x_px, other_y_px, other_size_px = other
        distance_px = math.hypot(x_px - other_x_px, y_px - other_y_px)
        if distance_px < (size_px + other_size_px) / 2:
            blobs.remove(other)
            x_px = (x_px + other_x_px) / 2
            y_px = (y_px + other_y_px) / 2
            size_px = math.hypot(size_px, distance_px)
            break
    blobs.append((x_px, y_px, size_px))
