"""NanoTrack v3, a Siamese single-object tracker. It returns a box even if the object is absent."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headctl.tuning import get_config
from headctl.types import Array
from headctl.vision.detectors.network import Network, Tensor, compute_sigmoid, convert_to_tensor
from headctl.vision.detectors.patch import Detection, Patch
from headctl.vision.types import Image

TEMPLATE_SIZE_PX = 127
SEARCH_SIZE_PX = 255
GRID_SIZE = 15  # the output's cells per side
STRIDE_PX = 16
HANN_WINDOW = np.outer(np.hanning(GRID_SIZE), np.hanning(GRID_SIZE)).ravel()
# From the centre of the search patch: (x, y) × cell.
CELL_OFFSETS_PX = (
    np.indices((GRID_SIZE, GRID_SIZE))[::-1].reshape(2, -1) - GRID_SIZE // 2
) * STRIDE_PX
MIN_BOX_SIDE_PX = 8


@dataclass(frozen=True)
class NanoTrackConfig:
    """The defaults are those of NanoTrack's authors."""

    window_weight: float = 0.455  # of the Hann window, which penalises displacement
    shape_change_penalty: float = 0.138  # on changes of scale and aspect ratio
    size_filter_gain: float = 0.348  # the low-pass gain of the box's sides, at a score of 1


def _compute_context_side_px(sides_px: Array) -> Array:
    """Return the side of the square that holds a box and its context. Axis 0 is width, height."""
    return np.asarray(np.sqrt(np.prod(sides_px + sides_px.mean(axis=0), axis=0)))


class NanoTrack:
    def __init__(self, backbone_path: Path, head_path: Path) -> None:
        self._config = get_config(NanoTrackConfig)
        self._backbones = {
            side_px: Network(backbone_path, (side_px, side_px))
            for side_px in (TEMPLATE_SIZE_PX, SEARCH_SIZE_PX)
        }
        self._head = Network(head_path)

    def extract_features(
        self, image: Image, box: Detection, side_px: int = TEMPLATE_SIZE_PX
    ) -> Tensor:
        """Return the backbone's features of `box` and its context, for an input of `side_px`."""
        zoom = TEMPLATE_SIZE_PX / float(_compute_context_side_px(np.array(box.sides_px)))
        patch = Patch(centre_px=box.point_px, zoom=zoom, roll_deg=0, size_px=(side_px, side_px))
        tensor = convert_to_tensor(patch.extract_pixels(image))
        (features,) = self._backbones[side_px].run_inference(tensor)
        return features

    def locate_template(
        self, image: Image, template_features: Tensor, prior: Detection
    ) -> Detection:
        """Return the box near `prior` that best matches `template_features`."""
        config = self._config
        search_features = self.extract_features(image, prior, SEARCH_SIZE_PX)
        logits, edge_distances = (
            np.reshape(output, (-1, GRID_SIZE**2))
            for output in self._head.run_inference(template_features, search_features)
        )
        prior_sides_px = np.array(prior.sides_px)
        context_side_px = _compute_context_side_px(prior_sides_px)
        # From each cell to the edges of its box: (left, top, right, bottom) × cell.
        edge_distances_px = edge_distances * context_side_px / TEMPLATE_SIZE_PX
        cell_sides_px = np.maximum(edge_distances_px[:2] + edge_distances_px[2:], 1)

        shape_changes = np.abs(np.log(_compute_context_side_px(cell_sides_px) / context_side_px))
        shape_changes += np.abs(np.log(cell_sides_px[0] / cell_sides_px[1] / prior.aspect_ratio))
        shape_factors = np.exp(-np.expm1(shape_changes) * config.shape_change_penalty)
        scores = compute_sigmoid(logits[1] - logits[0]) * shape_factors
        windowed_scores = (1 - config.window_weight) * scores + config.window_weight * HANN_WINDOW
        best_cell = windowed_scores.argmax()

        shift_px = CELL_OFFSETS_PX[:, best_cell] * context_side_px / TEMPLATE_SIZE_PX
        shift_px += (edge_distances_px[2:, best_cell] - edge_distances_px[:2, best_cell]) / 2
        size_gain = config.size_filter_gain * scores[best_cell]
        sides_px = prior_sides_px + size_gain * (cell_sides_px[:, best_cell] - prior_sides_px)
        image_size_px = image.shape[1::-1]
        x_px, y_px = np.clip(prior.point_px + shift_px, 0, image_size_px).tolist()
        width_px, height_px = np.clip(sides_px, MIN_BOX_SIDE_PX, image_size_px).tolist()
        return Detection(
            x_px=x_px,
            y_px=y_px,
            size_px=math.sqrt(width_px * height_px),
            score=float(scores[best_cell]),
            aspect_ratio=width_px / height_px,
        )
