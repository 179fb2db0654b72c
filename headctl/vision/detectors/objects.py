"""Detect people and the other COCO classes with FastestDet."""

import difflib
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from headctl.tuning import get_config
from headctl.types import Array
from headctl.vision.detectors.network import Network, compute_sigmoid, convert_to_tensor
from headctl.vision.detectors.network_detector import NetworkDetector
from headctl.vision.detectors.patch import Detection
from headctl.vision.tracklets.appearance import BOX_HALVES_GRIDS
from headctl.vision.types import Image

# The COCO data set's classes, in the order of the network's outputs.
COCO_LABELS = re.split(
    r",\s+",
    """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
    bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
    sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle,
    wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot,
    hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop,
    mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock,
    vase, scissors, teddy bear, hair drier, toothbrush""",
)
# The names that FastestDet's authors use for some classes.
LABEL_ALIASES = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
}
TRAINED_SIDE_PX = 352  # the input size in the model file, and the unit of a box's sides
ROI_SIDE_PX = 192
STRIDE_PX = 16  # of the output grid
# FastestDet's score is a weighted geometric mean of objectness and class probability.
OBJECTNESS_EXPONENT = 0.6
CLASS_EXPONENT = 0.4


@dataclass(frozen=True)
class ObjectDetectorConfig:
    roi_scale: float = 2.7  # the side of the region of interest ÷ the object's size
    min_tracking_score: float = 0.5  # near the predicted position
    min_detection_score: float = 0.68  # anywhere
    min_orientation_score: float = 0.85  # to change the estimate of the camera's roll
    nms_iou_threshold: float = 0.45  # non-maximum suppression drops a box that overlaps more
    # Boxes whose centres are within this fraction of the best box's sides are averaged.
    box_voting_distance_fraction: float = 0.25
    box_voting_exponent: int = 4  # each box's weight is its score to this power
    head_offset_widths: float = 0.25  # from the top of a person's box to the centre of the head
    flow_radius_fraction: float = 0.14  # of the object's size: the region for optical flow
    correction_time_constant_s: float = 0.8  # of the correction of the flow toward detections
    max_coast_s: float = 1.0  # the longest time on optical flow alone


def _normalise_label(label: str) -> str:
    return re.sub(r"[ _-]", "", LABEL_ALIASES.get(label, label))


def get_label_index(label: str) -> int:
    """Return the index of a COCO class, or raise ValueError with the most similar labels."""
    for index, coco_label in enumerate(COCO_LABELS):
        if _normalise_label(coco_label) == _normalise_label(label):
            return index
    substring_matches = [
        coco_label for coco_label in COCO_LABELS if len(label) > 2 and label in coco_label
    ]
    close_matches = difflib.get_close_matches(label, COCO_LABELS, n=4, cutoff=0)
    suggestions = dict.fromkeys(substring_matches + close_matches)
    raise ValueError(f"{label!r} is not a COCO class: the nearest are {', '.join(suggestions)}")


def _convert_shuffle_shape(side_px: int, shape: list[int]) -> list[int]:
    """Adapt a Reshape of FastestDet's channel shuffles to a square input of `side_px`.

    A shuffle flattens the feature map to channel × 2 × pixel, and then restores its two sides.
    """
    if len(shape) == 3:
        return [*shape[:2], -1]
    return [*shape[:-2], *(side * side_px // TRAINED_SIDE_PX for side in shape[-2:])]


class ObjectDetector(NetworkDetector):
    """A `PatchDetector`."""

    full_frame_size_px = (TRAINED_SIDE_PX, TRAINED_SIDE_PX)
    roi_size_px = (ROI_SIDE_PX, ROI_SIDE_PX)

    def __init__(
        self, model_path: Path, class_indices: list[int], should_aim_at_head: bool = False
    ) -> None:
        config = get_config(ObjectDetectorConfig)
        super().__init__(config, BOX_HALVES_GRIDS)
        self._config = config
        self._networks = {
            size_px: Network(model_path, size_px, partial(_convert_shuffle_shape, size_px[0]))
            for size_px in (self.full_frame_size_px, self.roi_size_px)
        }
        self._class_indices = class_indices
        self._should_aim_at_head = should_aim_at_head

    def detect_in_patch(self, image: Image) -> list[Detection]:
        config = self._config
        centres_px, sides_px, scores = self._predict_boxes(image)
        boxes_px = np.hstack([centres_px - sides_px / 2, sides_px])
        detections = []
        for index in cv2.dnn.NMSBoxes(
            boxes_px.tolist(), scores.tolist(), self.min_tracking_score, config.nms_iou_threshold
        ):
            # Box voting: neighbouring cells detect the same object, and their mean jitters less.
            max_offsets_px = config.box_voting_distance_fraction * sides_px[index]
            is_neighbour = (np.abs(centres_px - centres_px[index]) < max_offsets_px).all(axis=1)
            weights = scores[is_neighbour] ** config.box_voting_exponent
            box_px = weights @ boxes_px[is_neighbour] / weights.sum()
            detections.append(self._make_detection(box_px, float(scores[index])))
        return detections

    def _predict_boxes(self, image: Image) -> tuple[Array, Array, Array]:
        """Return the centres, sides and scores of the cells that detect a requested class."""
        height, width = image.shape[:2]
        tensor = convert_to_tensor(image)
        tensor *= 1 / 255
        # Channel × row × column. The channels are objectness, x, y, width, height and the classes.
        grid = self._networks[width, height].run_inference(tensor)[0][0]
        class_probabilities = grid[5:]
        requested_probabilities = class_probabilities[self._class_indices].max(axis=0)
        scores = grid[0] ** OBJECTNESS_EXPONENT * requested_probabilities**CLASS_EXPONENT
        is_requested_class = requested_probabilities == class_probabilities.max(axis=0)
        rows, columns = np.nonzero((scores > self.min_tracking_score) & is_requested_class)
        cells = grid[:5, rows, columns].astype(float)
        centres_px = (np.array([columns, rows]) + np.tanh(cells[1:3])).T * STRIDE_PX
        sides_px = compute_sigmoid(cells[3:5]).T * TRAINED_SIDE_PX
        return centres_px, sides_px, scores[rows, columns].astype(float)

    def _make_detection(self, box_px: Array, score: float) -> Detection:
        left, top, width, height = box_px.tolist()
        aim_offset_px = height / 2  # down from the top of the box
        if self._should_aim_at_head:
            aim_offset_px = min(self._config.head_offset_widths * width, aim_offset_px)
        return Detection(
            x_px=left + width / 2,
            y_px=top + aim_offset_px,
            size_px=math.sqrt(width * height),
            score=score,
            aspect_ratio=width / height,
            centre_offset_y=0.5 - aim_offset_px / height,
        )
