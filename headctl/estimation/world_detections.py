"""Detections in world coordinates: pixel-sized units along the joints' axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from headctl.observation import Observation, Sighting
from headctl.tuning import get_config
from headctl.types import Array, Pair

MAX_CANDIDATE_COUNT = 12

# Maps a detection's `error_px` to its `step_deg` and its `position`.
PointLocator = Callable[[Pair], tuple[Pair, Pair]]


@dataclass(frozen=True)
class WorldDetectionConfig:
    # A box counts as truncated if it is within this fraction of its size from the image's edge.
    edge_margin_fraction: float = 0.25


@dataclass(frozen=True)
class WorldDetection:
    detection: Sighting
    error_px: Pair  # from the aim point
    step_deg: Pair  # the joint rotation that would cancel `error_px`, according to the gas
    position: Pair
    size_px: float
    is_truncated: bool = False  # by the image's edge
    # By track id, for each track that has an appearance descriptor.
    similarities: dict[int, float] = field(default_factory=dict)
    tracklet_id: int | None = None
    zone_number: int = 0  # the sequence number of the newest ignore zone that contains it


def select_candidate_detections(
    observation: Observation,
    aim_px: Array,
    zone_numbers: Sequence[int] = (),
    target_px: Pair | None = None,
    locate_point: PointLocator | None = None,
) -> list[WorldDetection]:
    """Return at most `MAX_CANDIDATE_COUNT` detections, largest first.

    If there are more, the one nearest `target_px` has priority, and then those outside every zone.
    With no `locate_point`, `step_deg` and `position` equal `error_px`.
    """
    detections = observation.detections
    zone_numbers = zone_numbers or [0] * len(detections)
    indices = sorted(range(len(detections)), key=lambda index: -detections[index].size_px)
    if len(indices) > MAX_CANDIDATE_COUNT:
        indices.sort(key=lambda index: zone_numbers[index] > 0)
        if target_px:
            distances_px = [
                math.dist(target_px, (detection.x_px, detection.y_px)) for detection in detections
            ]
            indices.sort(key=lambda index: distances_px[index] > min(distances_px))
    return [
        _create_world_detection(observation, index, aim_px, zone_numbers[index], locate_point)
        for index in indices[:MAX_CANDIDATE_COUNT]
    ]


def _create_world_detection(
    observation: Observation,
    index: int,
    aim_px: Array,
    zone_number: int,
    locate_point: PointLocator | None,
) -> WorldDetection:
    config = get_config(WorldDetectionConfig)
    detection = observation.detections[index]
    scale = observation.reference_scale
    aim_x_px, aim_y_px = aim_px.tolist()
    error_px = (
        (detection.x_px - observation.width / 2) * scale - aim_x_px,
        (detection.y_px - observation.height / 2) * scale - aim_y_px,
    )
    step_deg, position = locate_point(error_px) if locate_point else (error_px, error_px)
    left_px, top_px, width_px, height_px = detection.box
    edge_distance_px = min(
        left_px,
        top_px,
        observation.width - left_px - width_px,
        observation.height - top_px - height_px,
    )
    return WorldDetection(
        detection=detection,
        error_px=error_px,
        step_deg=step_deg,
        position=position,
        size_px=max(detection.size_px, 1) * scale,
        is_truncated=edge_distance_px < config.edge_margin_fraction * detection.size_px,
        similarities={track_id: values[index] for track_id, values in observation.similarities},
        tracklet_id=observation.tracklet_ids[index] if observation.tracklet_ids else None,
        zone_number=zone_number,
    )
