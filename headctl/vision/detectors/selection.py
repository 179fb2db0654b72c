"""`--target select`: track the object in a user's box with NanoTrack.

NanoTrack never reports a loss, so each of its boxes is verified against stored templates. A lost
object is searched for by normalised cross-correlation.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from headctl.estimation.tracks import MIN_SIMILARITY_SCHEDULE
from headctl.observation import Box, Sighting, TrackSimilarities
from headctl.tuning import get_config
from headctl.types import Array, Pair
from headctl.vision.detectors.nanotrack import MIN_BOX_SIDE_PX, NanoTrack
from headctl.vision.detectors.network import Tensor
from headctl.vision.detectors.patch import Detection, compute_relative_distance, merge_detections
from headctl.vision.tracklets.appearance import (
    BOX_HALVES_GRIDS,
    AppearanceDescriptor,
    compute_descriptor,
    compute_similarity,
)
from headctl.vision.tracklets.tracker import FlowTracker
from headctl.vision.tracklets.tracklet import Tracklet, TrackletParameters
from headctl.vision.types import Image

CENTRE_FEATURE_SLICE = np.s_[0, :, 2:6, 2:6]  # of NanoTrack's features: the box without its context
LONG_TERM_TEMPLATE_INDEX = 1
MIN_CORRELATION_KERNEL_PX = 4


@dataclass(frozen=True)
class TemplateSearchConfig:
    """A similarity is from 0 to 1, and compares a box with the stored templates."""

    min_tracking_similarity: float = 0.6  # to keep the target
    min_distractor_similarity: float = 0.75  # to report another object, which could be confused
    min_reacquisition_similarity: float = 0.935  # to accept a box as the target after an absence
    min_template_update_similarity: float = 0.8  # to update the templates
    min_stable_similarity: float = 0.98  # below this, detections and updates are more frequent
    max_template_update_distance_sizes: float = 1.0  # from the predicted box, for that update
    # The low-pass gain of the similarity, so that one poor frame does not lose the target.
    similarity_filter_gain: float = 0.3
    min_unfiltered_similarity: float = 0.3  # below this, one frame does lose it
    # Per update, of the initial, the long-term and the short-term template.
    template_update_gains: tuple[float, float, float] = (0.0, 0.03, 0.3)
    min_texture_std_levels: float = 2.0  # a more uniform selection is rejected
    thumbnail_size_px: int = 20  # the side of the box in the thumbnail that is correlated
    context_scale: float = 1.25  # with some context, even a uniform object has a pattern
    max_search_size_px: int = 320  # of the image's longer side, for the correlation
    search_scales: tuple[float, ...] = (1.0, 0.75, 1.33)  # of the mean box; one for each frame
    min_peak_correlation: float = 0.5  # for a candidate box
    max_peak_count: int = 3  # each candidate costs one inference
    flow_radius_fraction: float = 0.25  # of the object's size: the region for optical flow
    correction_time_constant_s: float = 0.3  # of the correction of the flow toward detections
    max_coast_s: float = 0.0  # the longest time on optical flow after a missed detection


@dataclass(frozen=True)
class _Template:
    features: Tensor  # NanoTrack's
    descriptor: AppearanceDescriptor
    thumbnail: Array

    def blend_with(self, sample: "_Template", gain: float) -> "_Template":
        return _Template(
            features=self.features + gain * (sample.features - self.features),
            descriptor=self.descriptor + gain * (sample.descriptor - self.descriptor),
            thumbnail=self.thumbnail + gain * (sample.thumbnail - self.thumbnail),
        )


def _compute_cosine_similarity(first: Tensor, second: Tensor) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


class TemplateSearch:
    """A `SearchStrategy` for one object. It detects nothing until `select_box` is called."""

    def __init__(self, network: NanoTrack) -> None:
        config = get_config(TemplateSearchConfig)
        self._config = config
        self.tracklet_parameters = TrackletParameters(
            flow_radius_fraction=config.flow_radius_fraction,
            correction_time_constant_s=config.correction_time_constant_s,
            max_coast_s=config.max_coast_s,
            min_stable_score=config.min_stable_similarity,
        )
        self._network = network
        self._search_count = 0
        self._filtered_similarity = 1.0
        self._templates: list[_Template] = []  # one for each of `template_update_gains`
        self._mean_box_fractions = np.zeros(4)  # a moving average of centre x, y, width and height
        self._candidates: list[Detection] = []  # from the last full-frame search
        # The next frame's search starts here, since a low score may only be due to motion blur.
        self._low_score_detection: Detection | None = None

    def select_box(self, image: Image, box: Box) -> None:
        """Take the templates from `box`. Raise ValueError if it is too small or has no texture."""
        left, top, width, height = box
        self._mean_box_fractions = np.array([left + width / 2, top + height / 2, width, height])
        detection = self._get_mean_box(image)
        if min(detection.sides_px) < MIN_BOX_SIDE_PX - 0.5:
            raise ValueError(f"box: its width and height must be at least {MIN_BOX_SIDE_PX} pixels")
        template = self._extract_template(image, detection)
        if template.thumbnail.std(axis=(0, 1)).max() < self._config.min_texture_std_levels:
            raise ValueError("box: its content is uniform, so there is nothing to track")
        self._templates = [template] * len(self._config.template_update_gains)
        self._search_count = 0

    def detect_in_roi(self, image: Image, prior: Detection) -> list[Detection]:
        config = self._config
        detection, sample = self._track_box(image, self._low_score_detection or prior)
        similarity = detection.score
        has_low_score = similarity <= config.min_tracking_similarity
        self._low_score_detection = detection if has_low_score else None
        self._filtered_similarity += config.similarity_filter_gain * (
            similarity - self._filtered_similarity
        )
        distance_sizes = compute_relative_distance(prior, detection)
        if (
            similarity > config.min_template_update_similarity
            and distance_sizes < config.max_template_update_distance_sizes
        ):
            self._update_templates(image, detection, sample)
        if similarity > config.min_unfiltered_similarity:
            similarity = max(similarity, self._filtered_similarity)
        if similarity > config.min_tracking_similarity:
            return [detection._replace(score=similarity)]
        return []

    def detect_full_frame(
        self, image: Image, prior: Detection | None, search_point: Pair | None
    ) -> list[Detection]:
        config = self._config
        if not self._templates:
            return []
        self._search_count += 1
        if prior is None:
            self._low_score_detection = None
        if self._search_count == 1:  # the object should still be in the selected box
            detections = self.detect_in_roi(image, self._get_mean_box(image))
            if detections:
                return detections
        scale = config.search_scales[self._search_count % len(config.search_scales)]
        peaks = self._find_correlation_peaks(image, scale)
        boxes = self._rank_boxes(image, merge_detections(self._candidates, peaks))
        if boxes:  # there is time to refine only one box per frame, so the best two alternate
            index = self._search_count % 2 % len(boxes)
            boxes[index], _ = self._track_box(image, boxes[index])
        self._candidates = merge_detections(
            [box for box in boxes if box.score > config.min_tracking_similarity]
        )
        return self._candidates

    def detect_other_targets(self, image: Image, target: Detection) -> list[Detection]:
        self._candidates = []
        min_similarity = self._config.min_distractor_similarity
        peaks = merge_detections([target], self._find_correlation_peaks(image, scale=1))[1:]
        # The colour similarity needs no inference, and is an upper bound on the similarity.
        peaks = [
            peak
            for peak in peaks
            if self._compute_colour_similarity(compute_descriptor(image, peak, BOX_HALVES_GRIDS))
            > min_similarity
        ]
        return [box for box in self._rank_boxes(image, peaks) if box.score > min_similarity]

    def _update_templates(self, image: Image, detection: Detection, sample: _Template) -> None:
        gains = self._config.template_update_gains
        self._templates = [
            template.blend_with(sample, gain)
            for template, gain in zip(self._templates, gains, strict=True)
        ]
        height, width = image.shape[:2]
        box_px = (*detection.point_px, *detection.sides_px)
        box_fractions = np.divide(box_px, (width, height, width, height))
        self._mean_box_fractions += gains[LONG_TERM_TEMPLATE_INDEX] * (
            box_fractions - self._mean_box_fractions
        )

    def _rank_boxes(self, image: Image, boxes: list[Detection]) -> list[Detection]:
        """Score the first `max_peak_count` boxes by similarity, and return them best first."""
        scored_boxes = [
            box._replace(score=self._compute_similarity(self._extract_template(image, box)))
            for box in boxes[: self._config.max_peak_count]
        ]
        return sorted(scored_boxes, key=lambda box: -box.score)

    def _track_box(self, image: Image, prior: Detection) -> tuple[Detection, _Template]:
        """Return NanoTrack's box near `prior`, scored by similarity, and that box's template."""
        detection = self._network.locate_template(image, self._templates[0].features, prior)
        sample = self._extract_template(image, detection)
        return detection._replace(score=self._compute_similarity(sample)), sample

    def _get_mean_box(self, image: Image) -> Detection:
        height, width = image.shape[:2]
        box_px = self._mean_box_fractions * (width, height, width, height)
        x_px, y_px, width_px, height_px = np.maximum(box_px, 1e-3).tolist()
        size_px = math.sqrt(width_px * height_px)
        return Detection(x_px, y_px, size_px, aspect_ratio=width_px / height_px)

    def _extract_template(self, image: Image, detection: Detection) -> _Template:
        context_scale = self._config.context_scale
        crop_size_px = [max(round(context_scale * side_px), 1) for side_px in detection.sides_px]
        crop = cv2.getRectSubPix(image, crop_size_px, detection.point_px)
        thumbnail_side_px = round(context_scale * self._config.thumbnail_size_px)
        thumbnail = cv2.resize(
            crop, (thumbnail_side_px, thumbnail_side_px), interpolation=cv2.INTER_AREA
        )
        return _Template(
            features=self._network.extract_features(image, detection),
            descriptor=compute_descriptor(image, detection, BOX_HALVES_GRIDS),
            thumbnail=thumbnail.astype(float),
        )

    def _compute_similarity(self, sample: _Template) -> float:
        """Multiply shape and colour similarity. Either alone may match a table to a person."""
        shape_similarity = max(
            _compute_cosine_similarity(
                template.features[CENTRE_FEATURE_SLICE], sample.features[CENTRE_FEATURE_SLICE]
            )
            for template in self._templates
        )
        return shape_similarity * self._compute_colour_similarity(sample.descriptor)

    def _compute_colour_similarity(self, descriptor: AppearanceDescriptor) -> float:
        return max(
            compute_similarity(template.descriptor, descriptor) for template in self._templates
        )

    def _find_correlation_peaks(self, image: Image, scale: float) -> list[Detection]:
        """Return the boxes, `scale` × the mean size, that best match the long-term thumbnail."""
        config = self._config
        mean_box = self._get_mean_box(image)
        image_size_px = image.shape[1::-1]
        zoom_xy = np.minimum(
            config.thumbnail_size_px / np.multiply(mean_box.sides_px, scale),
            config.max_search_size_px / max(image.shape),
        )
        search_size_px = np.maximum(np.rint(zoom_xy * image_size_px), 1).astype(int)
        kernel_size_px = np.rint(zoom_xy * mean_box.sides_px * scale * config.context_scale)
        kernel_size_px = np.maximum(kernel_size_px, MIN_CORRELATION_KERNEL_PX).astype(int)
        correlations = self._correlate_thumbnail(
            image, search_size_px.tolist(), kernel_size_px.tolist()
        )
        peaks: list[Detection] = []
        for _ in range(config.max_peak_count):
            _, correlation, _, peak_px = cv2.minMaxLoc(correlations)
            if not correlation > config.min_peak_correlation:
                break
            # Non-maximum suppression.
            cv2.circle(correlations, peak_px, int(kernel_size_px.max()), 0, cv2.FILLED)
            centre_px = peak_px + kernel_size_px % 2 / 2
            x_px, y_px = (centre_px / search_size_px * image_size_px).tolist()
            peaks.append(mean_box._replace(x_px=x_px, y_px=y_px, size_px=scale * mean_box.size_px))
        return peaks

    def _correlate_thumbnail(
        self, image: Image, search_size_px: list[int], kernel_size_px: list[int]
    ) -> Array:
        """Resize `image` and the long-term thumbnail, and return their correlation map."""
        thumbnail = self._templates[LONG_TERM_TEMPLATE_INDEX].thumbnail.astype(np.uint8)
        kernel = cv2.resize(thumbnail, kernel_size_px, interpolation=cv2.INTER_AREA)
        search_image = cv2.resize(image, search_size_px, interpolation=cv2.INTER_AREA)
        # The padding allows for an object that is partly outside the image.
        pad_x, pad_y = (side_px // 2 for side_px in kernel_size_px)
        padded_image = cv2.copyMakeBorder(
            search_image, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_REPLICATE
        )
        return np.asarray(cv2.matchTemplate(padded_image, kernel, cv2.TM_CCOEFF_NORMED))


class SelectionTracker(FlowTracker):
    """The `Detector` for `--target select`."""

    is_single_instance = True

    def __init__(self, network: NanoTrack) -> None:
        self._template_search = TemplateSearch(network)
        self._target_track_id: int | None = None
        super().__init__(self._template_search)

    def select_box(self, image: Image, box: Box) -> None:
        """Track `box`: left, top, width and height, in fractions of the image size."""
        self._template_search.select_box(image, box)
        self.reset_state()
        self._target_track_id = None

    def assign_tracks(self, target: Sighting | None, detections: dict[int, Sighting]) -> None:
        for track_id, detection in detections.items():
            if detection == target:
                self._target_track_id = track_id
                break
        super().assign_tracks(target, detections)

    def compute_similarities(self, tracklets: list[Tracklet]) -> TrackSimilarities:
        """Return the template similarities, rescaled for the target's track.

        The linear map takes `min_tracking_similarity` and `min_reacquisition_similarity` to the
        two ends of `MIN_SIMILARITY_SCHEDULE`.
        """
        if self._target_track_id is None:
            return ()
        config = get_config(TemplateSearchConfig)
        _, thresholds = MIN_SIMILARITY_SCHEDULE
        scores = np.array([tracklet.detection.score for tracklet in tracklets])
        margins = scores - config.min_tracking_similarity
        score_range = config.min_reacquisition_similarity - config.min_tracking_similarity
        similarities = thresholds[0] + margins * np.ptp(thresholds) / score_range
        return ((self._target_track_id, tuple(similarities.round(2).tolist())),)
