"""The data that passes between vision and the controller for each frame."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.types import Array, Pair
from headctl_jit import share_with_kernels

Box = tuple[float, float, float, float]  # left, top, width, height
# For each track of known appearance: its id, and each detection's similarity to it, from 0 to 1.
TrackSimilarities = tuple[tuple[int, tuple[float, ...]], ...]

# Downstream of vision, distances are in reference pixels: those of a 640×480 image, whatever the
# camera's resolution.
REFERENCE_DIAGONAL_PX = 800.0
MIN_BACKGROUND_SHIFT_PX = 0.5


def compute_reference_scale(width: int, height: int) -> float:
    """Return the number of reference pixels per pixel of a `width` × `height` image."""
    return REFERENCE_DIAGONAL_PX / math.hypot(width, height)


@dataclass(frozen=True)
class Sighting:
    """A detection of a candidate target, in pixels from the image's top left corner."""

    x_px: float
    y_px: float
    size_px: float
    box_px: Box | None = None  # by default, a square of side `size_px` centred on the point

    def compute_distance_px(self, other: "Sighting") -> float:
        return math.hypot(self.x_px - other.x_px, self.y_px - other.y_px)

    @property
    def box(self) -> Box:
        side_px = self.size_px
        return self.box_px or (self.x_px - side_px / 2, self.y_px - side_px / 2, side_px, side_px)


@share_with_kernels
def compute_flow_terms(x_px: float, y_px: float) -> tuple[float, float, float, float, float, float]:
    """Return the terms that the coefficients of `CameraMotion` multiply, at one point."""
    x = x_px * (2 / REFERENCE_DIAGONAL_PX)
    y = y_px * (2 / REFERENCE_DIAGONAL_PX)
    return 1.0, x, y, x * x, x * y, y * y


@dataclass(frozen=True)
class CameraMotion:
    """A quadratic model of the background's optical flow since the previous observation.

    Positions are in reference pixels from the image centre.
    """

    # One (x, y) pair for each of the terms 1, x, y, x², xy and y², where x and y are the current
    # position in half reference diagonals.
    coefficients_px: tuple[Pair, ...]
    std_px: float  # the standard error of the flow at the image centre

    def compute_flow_px(self, x_px: float, y_px: float) -> Pair:
        """Return the displacement of the background point that is now at (`x_px`, `y_px`)."""
        terms = compute_flow_terms(x_px, y_px)
        flow_x_px = 0.0
        flow_y_px = 0.0
        for term, (x_coefficient, y_coefficient) in zip(terms, self.coefficients_px, strict=True):
            flow_x_px += term * x_coefficient
            flow_y_px += term * y_coefficient
        return flow_x_px, flow_y_px

    def compute_previous_points_px(self, point_px: Array) -> Array:
        """Return the previous position of the one background point that is now at `point_px`."""
        return np.asarray(point_px - self.compute_flow_px(*point_px.tolist()))


@dataclass(frozen=True)
class Observation:
    """The measurements from one frame."""

    time_s: float  # the frame's arrival time
    frame_index: int  # counts dropped frames too
    width: int
    height: int
    detections: tuple[Sighting, ...]
    camera_motion: CameraMotion | None = None
    is_duplicate_frame: bool = False  # nearly every pixel equals that of the previous frame
    global_shift_px: Pair | None = None  # a coarse fallback, set only without `camera_motion`
    similarities: TrackSimilarities = ()
    is_single_instance: bool = False  # the target is one specific object, and not any of a class
    tracklet_ids: tuple[int, ...] = ()  # one for each detection, constant while vision tracks it

    @property
    def reference_scale(self) -> float:
        return compute_reference_scale(self.width, self.height)

    @property
    def displacement_px(self) -> float:
        """The magnitude of the image motion, from `camera_motion` or else `global_shift_px`."""
        if self.camera_motion:
            return math.hypot(*self.camera_motion.coefficients_px[0])
        if self.global_shift_px:
            return math.hypot(*self.global_shift_px)
        return 0.0


@dataclass(frozen=True)
class FramePrediction:
    """The predicted content of the next frame, which initialises vision's searches."""

    target_px: Pair | None = None  # in camera pixels
    background_shift_px: Pair = (0.0, 0.0)  # in reference pixels
    is_head_moving: bool = False  # a move is commanded, though its image motion may be unknown

    @property
    def has_background_shift(self) -> bool:
        return math.hypot(*self.background_shift_px) > MIN_BACKGROUND_SHIFT_PX
