"""The classes of head, and seeded random samples from them."""

from dataclasses import dataclass, field, replace

import numpy as np

from sim.mechanics import ServoSpec
from sim.optics import Optics, Pair


@dataclass(frozen=True)
class HeadClass:
    """The distribution of a `HeadSpec`. Each `Pair` is a (low, high) range, sampled uniformly."""

    camera_delay_s: Pair
    fps: Pair
    command_delay_s: Pair
    servo_ranges: dict[str, Pair] = field(hash=False)  # by field of `ServoSpec`, in sampling order
    frame_jitter_s: float = 0.005
    stall_rate_hz: float = 0.0


# Fitted to a gyro log of a real SG90, on a board that sends pulses at 50 Hz.
SG90_RANGES = {
    "frequency_rad_s": (24, 29),
    "damping_ratio": (0.42, 0.62),
    "max_speed_deg_s": (300, 600),
    "max_acceleration_deg_s2": (8000, 16000),
    "dead_band_deg": (0.4, 0.8),
    "backlash_deg": (0.3, 1.0),
    "resolution_deg": (0.09, 0.44),
    "command_period_s": (0.02, 0.02),
    "resonance_hz": (8.0, 15.0),
}
# As identified on hardware for the SO-ARM100, ±25%.
STS3215_RANGES = {
    "frequency_rad_s": (19, 31),
    "damping_ratio": (0.32, 0.54),
    "max_speed_deg_s": (200, 320),
    "max_acceleration_deg_s2": (5100, 8600),
    "dead_band_deg": (0.1, 0.2),
    "backlash_deg": (0.2, 1.3),
    "profile_acceleration_deg_s2": (400, 2200),
    "resolution_deg": (0.088, 0.088),
}
GEARED_SERVO_RANGES = {
    "frequency_rad_s": (60, 90),
    "damping_ratio": (0.7, 1.0),
    "max_speed_deg_s": (40, 120),
    "max_acceleration_deg_s2": (3000, 6000),
    "dead_band_deg": (0.05, 0.05),
    "backlash_deg": (0, 0.3),
    "profile_acceleration_deg_s2": (150, 400),
}
SMALL_SERVO_RANGES = SG90_RANGES | {
    "max_speed_deg_s": (60, 400),
    "dead_band_deg": (0.05, 0.6),
    "backlash_deg": (0, 0.6),
}
# An estimate, with no ramp: an SG90's speed and lag, an STS3215's dead band and resolution, and the
# small servos' backlash.
FIRST_ORDER_SERVO_RANGES = {
    "time_constant_s": (0.03, 0.05),
    "max_speed_deg_s": (300, 600),
    "dead_band_deg": (0.1, 0.2),
    "backlash_deg": (0, 0.6),
    "resolution_deg": (0.088, 0.088),
}
# The classes with a second-order servo. A class's index is a part of its heads' random seed.
HEAD_CLASSES = {
    "hobby": HeadClass(
        camera_delay_s=(0.06, 0.13),
        fps=(30, 30),
        command_delay_s=(0.006, 0.022),
        servo_ranges=SG90_RANGES,
    ),
    "smart": HeadClass(
        camera_delay_s=(0.035, 0.08),
        fps=(30, 60),
        command_delay_s=(0.002, 0.008),
        servo_ranges=STS3215_RANGES,
    ),
    "geared": HeadClass(
        camera_delay_s=(0.06, 0.13),
        fps=(30, 30),
        command_delay_s=(0.002, 0.008),
        servo_ranges=GEARED_SERVO_RANGES,
    ),
    "netcam": HeadClass(
        camera_delay_s=(0.13, 0.4),
        fps=(15, 25),
        command_delay_s=(0.006, 0.022),
        servo_ranges=SMALL_SERVO_RANGES,
        frame_jitter_s=0.015,
        stall_rate_hz=1.0,
    ),
}
ALL_HEAD_CLASSES = HEAD_CLASSES | {
    "digital": HeadClass(
        camera_delay_s=(0.055, 0.055),
        fps=(30, 30),
        command_delay_s=(0.002, 0.008),
        servo_ranges=FIRST_ORDER_SERVO_RANGES,
    ),
}
EXPOSURE_RANGE_S = (0.008, 0.033)
READOUT_RANGE_S = (0.0, 0.025)
BARREL_COEFFICIENT_RANGE = (0.6, 0.95)
LENS_OFFSET_RANGE_M = (0.02, 0.05)
DETECTOR_NOISE_RANGE_PX = (0.5, 1.0)  # covers the measured noise of our face and person detectors


@dataclass(frozen=True)
class HeadSpec:
    pan: ServoSpec
    tilt: ServoSpec
    has_swapped_channels: bool  # the first channel drives tilt
    optics: Optics
    fps: float
    camera_delay_s: float
    frame_jitter_s: float  # each frame arrives up to this much early or late
    stall_rate_hz: float  # of the network; the delayed frames then arrive in a burst
    exposure_s: float
    readout_s: float  # of a rolling shutter, from the top row to the bottom
    command_delay_s: float
    detector_noise_px: float  # per axis: the standard deviation of both white noise and slow bias
    detector_miss_probability: float = 0.02  # per frame
    max_queued_frames: int = 99  # that the camera buffers during a stall; the rest are dropped

    @property
    def lost_motion_px(self) -> float:
        """Dead band plus backlash, in pixels: the limit of the head's guaranteed accuracy."""
        lost_motion_deg = max(
            servo.dead_band_deg + servo.backlash_deg for servo in (self.pan, self.tilt)
        )
        return lost_motion_deg * self.optics.px_per_deg

    @property
    def delay_s(self) -> float:
        """The mean time from a command to the first frame that could show it."""
        return self.command_delay_s + self.pan.command_period_s / 2 + self.camera_delay_s

    def replace_servo_fields(self, **changes: float) -> "HeadSpec":
        """Return a copy with `changes` applied to both servos."""
        return replace(self, pan=replace(self.pan, **changes), tilt=replace(self.tilt, **changes))


def draw_head(
    class_name: str,
    seed: int,
    fov_range_deg: Pair = (62.0, 62.0),
    scale_range: Pair = (1.0, 1.0),
) -> HeadSpec:
    """Sample a head of one of `ALL_HEAD_CLASSES`, on a random mounting.

    The field of view and the servo scales are sampled log-uniformly.
    """
    rng = np.random.default_rng([seed, list(ALL_HEAD_CLASSES).index(class_name)])
    head_class = ALL_HEAD_CLASSES[class_name]

    def draw_log_uniform(bounds: Pair) -> float:
        return float(np.exp(rng.uniform(*np.log(bounds))))

    def draw_servo_spec() -> ServoSpec:
        fields = {name: rng.uniform(*bounds) for name, bounds in head_class.servo_ranges.items()}
        scale = draw_log_uniform(scale_range)
        is_reversed = rng.random() < 0.5
        return ServoSpec(**fields, scale=-scale if is_reversed else scale)

    fps = rng.uniform(*head_class.fps)
    return HeadSpec(
        pan=draw_servo_spec(),
        tilt=draw_servo_spec(),
        has_swapped_channels=rng.random() < 0.5,
        optics=Optics(
            fov_deg=draw_log_uniform(fov_range_deg),
            barrel_coefficient=rng.uniform(*BARREL_COEFFICIENT_RANGE),
            roll_deg=rng.uniform(0, 360),
            is_mirrored=rng.random() < 0.5,
            offset_m=rng.uniform(*LENS_OFFSET_RANGE_M),
        ),
        fps=fps,
        camera_delay_s=rng.uniform(*head_class.camera_delay_s),
        frame_jitter_s=head_class.frame_jitter_s,
        stall_rate_hz=head_class.stall_rate_hz,
        exposure_s=rng.uniform(*EXPOSURE_RANGE_S),
        readout_s=min(rng.uniform(*READOUT_RANGE_S), 1 / fps),
        command_delay_s=rng.uniform(*head_class.command_delay_s),
        detector_noise_px=rng.uniform(*DETECTOR_NOISE_RANGE_PX),
    )


def draw_any_head(seed: int, fov_range_deg: Pair = (8.0, 120.0)) -> HeadSpec:
    """Sample a head of any of `HEAD_CLASSES`, with servos at half to twice their nominal scale."""
    class_name = list(HEAD_CLASSES)[seed % len(HEAD_CLASSES)]
    return draw_head(class_name, seed, fov_range_deg, scale_range=(0.5, 2.0))
