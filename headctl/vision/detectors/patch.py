"""Detections, and the rotated and scaled image patches in which a detector finds them."""

import math
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.types import Pair
from headctl.vision.types import Image

BORDER_BGR = (110, 110, 110)  # fills the part of a patch that is outside the image


@dataclass(frozen=True)
class DetectionMergeConfig:
    min_separation_sizes: float = 0.6  # nearer detections, in sizes of the larger, are one object


class Detection(NamedTuple):
    """An aim point, and the oriented box round it."""

    x_px: float
    y_px: float
    size_px: float  # the geometric mean of the box's sides
    score: float = 1.0
    roll_deg: float = 0.0  # clockwise from upright, if the detector estimates it
    aspect_ratio: float = 1.0  # width ÷ height, when upright
    centre_offset_y: float = 0.0  # from the point down to the box's centre, in box heights
    centroid_offset_x: float = 0.0  # rightward to the centroid of an object in profile, in widths

    @property
    def point_px(self) -> Pair:
        return self.x_px, self.y_px

    @property
    def sides_px(self) -> Pair:
        aspect_root = math.sqrt(self.aspect_ratio)
        return self.size_px * aspect_root, self.size_px / aspect_root

    def is_inside(self, image: Image) -> bool:
        height, width = image.shape[:2]
        return 0 <= self.x_px <= width and 0 <= self.y_px <= height

    def transform_to_image_px(self, x_fraction: float, y_fraction: float) -> Pair:
        """Map a point, in fractions of the upright box's sides from its centre, to the image."""
        cosine, sine = _compute_cosine_and_sine(self.roll_deg)
        width_px, height_px = self.sides_px
        right_px = x_fraction * width_px
        down_px = (y_fraction + self.centre_offset_y) * height_px
        return (
            self.x_px + cosine * right_px - sine * down_px,
            self.y_px + sine * right_px + cosine * down_px,
        )

    def compute_bounding_box_px(self) -> tuple[int, int, int, int]:
        """Return the left, top, width and height of the axis-aligned box round the oriented one."""
        cosine, sine = _compute_cosine_and_sine(self.roll_deg)
        upright_width_px, upright_height_px = self.sides_px
        width_px = abs(cosine) * upright_width_px + abs(sine) * upright_height_px
        height_px = abs(sine) * upright_width_px + abs(cosine) * upright_height_px
        centre_x_px, centre_y_px = self.transform_to_image_px(0, 0)
        left_px = centre_x_px - width_px / 2
        top_px = centre_y_px - height_px / 2
        return round(left_px), round(top_px), round(width_px), round(height_px)


def _compute_cosine_and_sine(angle_deg: float) -> Pair:
    angle_rad = math.radians(angle_deg)
    return math.cos(angle_rad), math.sin(angle_rad)


def compute_relative_distance(first: Detection, second: Detection) -> float:
    """Return the distance between the two points, in sizes of `first`."""
    return math.hypot(first.x_px - second.x_px, first.y_px - second.y_px) / first.size_px


def merge_detections(*detection_lists: list[Detection]) -> list[Detection]:
    """Concatenate the lists, without duplicates or parts of an earlier detection."""
    min_separation_sizes = get_config(DetectionMergeConfig).min_separation_sizes
    merged: list[Detection] = []
    for detection in chain(*detection_lists):
        if all(
            compute_relative_distance(earlier, detection) > min_separation_sizes
            and compute_relative_distance(detection, earlier) > min_separation_sizes
            for earlier in merged
        ):
            merged.append(detection)
    return merged


@dataclass(frozen=True)
class Patch:
    """A similarity transform from a region of an image to a detector's input."""

    centre_px: Pair  # in the image
    zoom: float  # patch pixels per image pixel
    roll_deg: float  # an object rotated this far clockwise in the image is upright in the patch
    size_px: tuple[int, int]  # width and height

    @classmethod
    def from_full_frame(cls, image: Image, roll_deg: float, size_px: tuple[int, int]) -> "Patch":
        """Fit `image` into the patch. At an oblique roll, crop the corners to keep resolution."""
        height, width = image.shape[:2]
        cosine, sine = _compute_cosine_and_sine(roll_deg)
        rotated_width = math.hypot(width * cosine, height * sine)
        rotated_height = math.hypot(width * sine, height * cosine)
        return cls(
            centre_px=(width / 2, height / 2),
            zoom=min(size_px[0] / rotated_width, size_px[1] / rotated_height),
            roll_deg=roll_deg,
            size_px=size_px,
        )

    def extract_pixels(self, image: Image) -> Image:
        cosine, sine = _compute_cosine_and_sine(self.roll_deg)
        # OpenCV's coordinates are those of pixel centres.
        origin_x_px, origin_y_px = self._transform_point_to_image(0.5, 0.5)
        transform = np.array(
            [
                [cosine / self.zoom, -sine / self.zoom, origin_x_px - 0.5],
                [sine / self.zoom, cosine / self.zoom, origin_y_px - 0.5],
            ]
        )
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(
            cv2.warpAffine(image, transform, self.size_px, flags=flags, borderValue=BORDER_BGR)
        )

    def transform_to_image(self, detection: Detection) -> Detection:
        x_px, y_px = self._transform_point_to_image(detection.x_px, detection.y_px)
        return detection._replace(
            x_px=x_px,
            y_px=y_px,
            size_px=detection.size_px / self.zoom,
            roll_deg=detection.roll_deg + self.roll_deg,
        )

    def _transform_point_to_image(self, x_px: float, y_px: float) -> Pair:
        cosine, sine = _compute_cosine_and_sine(self.roll_deg)
        offset_x_px = (x_px - self.size_px[0] / 2) / self.zoom
        offset_y_px = (y_px - self.size_px[1] / 2) / self.zoom
        return (
            self.centre_px[0] + cosine * offset_x_px - sine * offset_y_px,
            self.centre_px[1] + sine * offset_x_px + cosine * offset_y_px,
        )
