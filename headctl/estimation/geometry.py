"""Conversions between the camera's pixels and reference pixels from the aim point."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from headctl.observation import compute_reference_scale
from headctl.types import Array, Pair


@dataclass(frozen=True)
class FrameGeometry:
    width_px: int = 1
    height_px: int = 1
    aim: Pair = (0.5, 0.5)  # in fractions of the image

    @cached_property
    def scale(self) -> float:
        """Reference pixels per pixel of the camera."""
        return compute_reference_scale(self.width_px, self.height_px)

    @cached_property
    def size_px(self) -> Array:
        return np.array([self.width_px * self.scale, self.height_px * self.scale])

    @cached_property
    def aim_px(self) -> Array:
        """The aim point, relative to the image's centre."""
        return np.asarray((np.array(self.aim) - 0.5) * self.size_px)

    @cached_property
    def edges_px(self) -> Array:
        """The image's edges, relative to the aim point: rows (low, high)."""
        half_size_px = self.size_px / 2
        return np.array([-half_size_px - self.aim_px, half_size_px - self.aim_px])

    def convert_to_frame_px(self, error_px: Array) -> Pair:
        x_px, y_px = error_px.tolist()
        aim_x, aim_y = self.aim
        return x_px / self.scale + aim_x * self.width_px, y_px / self.scale + aim_y * self.height_px

    def convert_to_error_px(self, point: Pair) -> Array:
        """Return `point`, given in fractions of the image, relative to the aim point."""
        low_px, high_px = self.edges_px
        return np.asarray(low_px + (high_px - low_px) * point)
