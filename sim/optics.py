"""The camera model: projection from world directions to pixels, and its inverse.

The camera's axes are (right, down, forward). The panned frame, which turns with pan but not with
tilt, has the axes (right, up, ahead).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headctl_jit import MutableMatrix, compile_kernel, pack_record, share_with_kernels

Pair = tuple[float, float]
ArrayPair = tuple[Any, Any]
Array = NDArray[np.float64]

MIN_RADIUS = 1e-30  # avoids a division by zero on the optical axis


@dataclass(frozen=True)
class Lens:
    """The constants of a projection, derived from `Optics`."""

    focal_px: float
    barrel_coefficient: float
    corner_angle_rad: float  # from the optical axis to the image corner
    cos_roll: float
    sin_roll: float
    x_sign: float  # -1 if the image is mirrored


@share_with_kernels
def project_direction(lens: Lens, direction_deg: Pair, pose_deg: Pair, offset_ratio: float) -> Pair:
    """Project (azimuth, elevation), at the pose (pan, tilt), to pixels from the centre.

    `offset_ratio` is the lens's distance from the rotation axes ÷ the target's.
    """
    azimuth_rad = math.radians(direction_deg[0] - pose_deg[0])
    elevation_rad = math.radians(direction_deg[1])
    tilt_rad = math.radians(pose_deg[1])
    sin_tilt = math.sin(tilt_rad)
    cos_tilt = math.cos(tilt_rad)
    cos_elevation = math.cos(elevation_rad)

    right = cos_elevation * math.sin(azimuth_rad)
    up = math.sin(elevation_rad)
    ahead = cos_elevation * math.cos(azimuth_rad)
    down = ahead * sin_tilt - up * cos_tilt
    forward = ahead * cos_tilt + up * sin_tilt - offset_ratio

    radial = math.sqrt(right * right + down * down)
    off_axis_rad = math.atan2(radial, forward)
    # Beyond the image corner the radius grows linearly, so a lost target has a finite error.
    clipped_rad = min(off_axis_rad, lens.corner_angle_rad)
    barrel = lens.barrel_coefficient
    radius_px = lens.focal_px * (
        math.tan(barrel * clipped_rad) / barrel + off_axis_rad - clipped_rad
    )
    scale_px = radius_px / max(radial, MIN_RADIUS)
    x_px = scale_px * (right * lens.cos_roll - down * lens.sin_roll)
    y_px = scale_px * (down * lens.cos_roll + right * lens.sin_roll)
    return lens.x_sign * x_px, y_px


@share_with_kernels
def unproject_point(lens: Lens, point_px: Pair, pose_deg: Pair) -> Pair:
    """Invert `project_direction`, for a point inside the frame and at infinite distance."""
    x_px = lens.x_sign * point_px[0]
    y_px = point_px[1]
    radius_px = math.sqrt(x_px * x_px + y_px * y_px)
    barrel = lens.barrel_coefficient
    off_axis_rad = math.atan(radius_px * barrel / lens.focal_px) / barrel
    tilt_rad = math.radians(pose_deg[1])
    sin_tilt = math.sin(tilt_rad)
    cos_tilt = math.cos(tilt_rad)

    scale_per_px = math.sin(off_axis_rad) / max(radius_px, MIN_RADIUS)
    right = scale_per_px * (x_px * lens.cos_roll + y_px * lens.sin_roll)
    down = scale_per_px * (y_px * lens.cos_roll - x_px * lens.sin_roll)
    forward = math.cos(off_axis_rad)
    ahead = forward * cos_tilt + down * sin_tilt
    up = forward * sin_tilt - down * cos_tilt

    azimuth_deg = pose_deg[0] + math.degrees(math.atan2(right, ahead))
    elevation_deg = math.degrees(math.atan2(up, math.sqrt(right * right + ahead * ahead)))
    return azimuth_deg, elevation_deg


@compile_kernel
def _transform_columns(
    lens: Lens, columns: MutableMatrix, is_inverse: bool, offset_ratio: float
) -> None:
    """Project or unproject rows 0 and 1 of `columns` in place, at the poses in rows 2 and 3."""
    for index in range(columns.shape[1]):
        coordinates = columns[0, index], columns[1, index]
        pose_deg = columns[2, index], columns[3, index]
        if is_inverse:
            coordinates = unproject_point(lens, coordinates, pose_deg)
        else:
            coordinates = project_direction(lens, coordinates, pose_deg, offset_ratio)
        columns[0, index], columns[1, index] = coordinates


@dataclass(frozen=True)
class Optics:
    """A lens that projects a ray θ off the optical axis to the radius f·tan(kθ)/k.

    Each coordinate may be a float or an array.
    """

    fov_deg: float = 62.0  # horizontal
    barrel_coefficient: float = 0.85  # k: 1 is a pinhole, and less gives barrel distortion
    roll_deg: float = 0.0
    is_mirrored: bool = False
    width: int = 640
    height: int = 480
    offset_m: float = 0.0  # of the lens, in front of the rotation axes
    zoom: float = 1.0

    @cached_property
    def focal_px(self) -> float:
        barrel = self.barrel_coefficient
        normalised_half_width = math.tan(barrel * math.radians(self.fov_deg / 2)) / barrel
        return self.zoom * self.width / 2 / normalised_half_width

    @cached_property
    def px_per_deg(self) -> float:
        """The scale at the image centre."""
        return math.radians(self.focal_px)

    @cached_property
    def lens(self) -> Lens:
        barrel = self.barrel_coefficient
        corner_radius_px = math.hypot(self.width, self.height) / 2
        return Lens(
            focal_px=self.focal_px,
            barrel_coefficient=barrel,
            corner_angle_rad=math.atan(corner_radius_px * barrel / self.focal_px) / barrel,
            cos_roll=math.cos(math.radians(self.roll_deg)),
            sin_roll=math.sin(math.radians(self.roll_deg)),
            x_sign=-1.0 if self.is_mirrored else 1.0,
        )

    def project_direction(
        self, direction_deg: ArrayPair, pose_deg: ArrayPair, distance_m: float = math.inf
    ) -> ArrayPair:
        """Project (azimuth, elevation), at the pose (pan, tilt), to pixels from the centre."""
        offset_ratio = self.offset_m / distance_m
        if _has_array(*direction_deg, *pose_deg):
            return self._transform_arrays(direction_deg, pose_deg, False, offset_ratio)
        return project_direction(self.lens, direction_deg, pose_deg, offset_ratio)

    def unproject_point(self, point_px: ArrayPair, pose_deg: ArrayPair) -> ArrayPair:
        """Invert `project_direction`, for a point inside the frame and at infinite distance."""
        if _has_array(*point_px, *pose_deg):
            return self._transform_arrays(point_px, pose_deg, True, 0.0)
        return unproject_point(self.lens, point_px, pose_deg)

    def _transform_arrays(
        self, coordinates: ArrayPair, pose_deg: ArrayPair, is_inverse: bool, offset_ratio: float
    ) -> ArrayPair:
        rows = np.empty((4, *np.broadcast(*coordinates, *pose_deg).shape))
        rows[0], rows[1] = coordinates
        rows[2], rows[3] = pose_deg
        _transform_columns(pack_record(self.lens), rows.reshape(4, -1), is_inverse, offset_ratio)
        return rows[0], rows[1]

    def is_in_frame(self, point_px: ArrayPair) -> Any:
        """Return whether `point_px`, measured from the image centre, is inside the image."""
        return (abs(point_px[0]) < self.width / 2) & (abs(point_px[1]) < self.height / 2)


def _has_array(*values: Any) -> bool:
    return np.ndarray in map(type, values)
