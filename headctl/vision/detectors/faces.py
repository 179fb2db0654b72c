"""Detect faces with YuNet."""

import math
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.vision.detectors.network import Network, Tensor, convert_to_tensor
from headctl.vision.detectors.network_detector import NetworkDetector
from headctl.vision.detectors.patch import Detection
from headctl.vision.tracklets.appearance import HEAD_AND_CHEST_GRIDS
from headctl.vision.types import Image

STRIDES_PX = (8, 16, 32)  # of YuNet's three output grids


@dataclass(frozen=True)
class FaceDetectorConfig:
    roi_scale: float = 2.6  # the side of the region of interest ÷ the face's size
    min_tracking_score: float = 0.5  # near the predicted position
    min_detection_score: float = 0.7  # anywhere
    min_orientation_score: float = 0.85  # to change the estimate of the camera's roll
    nms_iou_threshold: float = 0.3  # non-maximum suppression drops a box that overlaps more
    flow_radius_fraction: float = 0.28  # of the face's size: the region for optical flow
    correction_time_constant_s: float = 0.4  # of the correction of the flow toward detections
    max_coast_s: float = 6.0  # the longest time on optical flow alone
    body_offset_heights: float = 0.9  # down to the region that is tracked as the face turns away


class FaceDetector(NetworkDetector):
    """A `PatchDetector`."""

    full_frame_size_px = (512, 384)
    roi_size_px = (128, 128)

    def __init__(self, model_path: Path) -> None:
        config = get_config(FaceDetectorConfig)
        super().__init__(config, HEAD_AND_CHEST_GRIDS, config.body_offset_heights)
        self._config = config
        self._networks = {
            size_px: Network(model_path, size_px)
            for size_px in (self.full_frame_size_px, self.roi_size_px)
        }

    def detect_in_patch(self, image: Image) -> list[Detection]:
        height, width = image.shape[:2]
        outputs = self._networks[width, height].run_inference(convert_to_tensor(image))
        faces = []
        for level, stride_px in enumerate(STRIDES_PX):
            grids = outputs[level :: len(STRIDES_PX)]
            faces += _decode_grids(grids, stride_px, width // stride_px, self.min_tracking_score)
        kept_indices = cv2.dnn.NMSBoxes(
            [face[:4] for face in faces],
            [face[-1] for face in faces],
            self.min_tracking_score,
            self._config.nms_iou_threshold,
        )
        return [_parse_face(faces[index]) for index in kept_indices]


def _decode_grids(
    grids: list[Tensor], stride_px: int, column_count: int, min_score: float
) -> list[list[float]]:
    """Return a row for `_parse_face` from each cell that scores above `min_score`.

    `grids` are YuNet's four outputs for one stride, each 1 × cell × channel. Positions are in
    strides from the cell's top left corner, and a box's sides are logarithms of strides.
    """
    class_probabilities, objectness, boxes, landmarks = grids
    squared_scores = (class_probabilities * objectness).ravel()
    faces = []
    for cell in np.flatnonzero(squared_scores > min_score**2).tolist():
        row, column = divmod(cell, column_count)
        offset_x, offset_y, log_width, log_height = boxes[0, cell].tolist()
        width_px = math.exp(log_width) * stride_px
        height_px = math.exp(log_height) * stride_px
        left_px = (column + offset_x) * stride_px - width_px / 2
        top_px = (row + offset_y) * stride_px - height_px / 2
        landmarks_px = [
            (origin + offset) * stride_px
            for origin, offset in zip(cycle((column, row)), landmarks[0, cell].tolist())
        ]
        score = math.sqrt(squared_scores[cell])
        faces.append([left_px, top_px, width_px, height_px, *landmarks_px, score])
    return faces


def _parse_face(row: list[float]) -> Detection:
    """Convert a row of a box, five (x, y) landmarks and a score."""
    left, top, width, height, *landmarks_px, score = row
    right_eye, left_eye, nose, right_mouth, left_mouth = zip(
        landmarks_px[::2], landmarks_px[1::2], strict=True
    )
    # The roll is that of the axis from eyes to mouth: in profile, the eye line is less reliable.
    axis_x, axis_y = (
        right_mouth[index] + left_mouth[index] - right_eye[index] - left_eye[index]
        for index in range(2)
    )
    x_px = left + width / 2
    return Detection(
        x_px=x_px,
        y_px=top + height / 2,
        size_px=math.sqrt(max(width * height, 1)),
        score=score,
        roll_deg=math.degrees(math.atan2(-axis_x, axis_y)),
        aspect_ratio=max(width, 1) / max(height, 1),
        centroid_offset_x=(x_px - nose[0]) / max(width, 1),  # the head is opposite the nose
    )
