"""The appearance descriptors of each track, for re-identification.

Descriptors stay in memory: no observation, status or file contains one.
"""

import math
from collections.abc import Container
from dataclasses import dataclass

from headctl.estimation.tracks import MAX_TRACK_COUNT, WEAK_SIMILARITY_MARGIN
from headctl.observation import TrackSimilarities
from headctl.tuning import get_config
from headctl.vision.tracklets.appearance import AppearanceDescriptor, compute_similarity

MIN_AGE_S = 0.01  # prevents division by zero at a track's first update


@dataclass(frozen=True)
class GalleryConfig:
    # Each track has one moving average for each: its recent and its long-term appearance.
    descriptor_time_constants_s: tuple[float, ...] = (1.0, 8.0)
    max_update_interval_s: float = 0.3  # limits the weight of the first sample after a gap


@dataclass(frozen=True)
class _GalleryEntry:
    creation_time_s: float
    update_time_s: float
    descriptors: list[AppearanceDescriptor]  # one for each time constant

    def compute_similarity(self, descriptor: AppearanceDescriptor) -> float:
        return round(max(compute_similarity(descriptor, mean) for mean in self.descriptors), 2)


class Gallery:
    def __init__(self) -> None:
        self._config = get_config(GalleryConfig)
        self._entries: dict[int, _GalleryEntry] = {}  # by track id, least recently updated first

    def update_descriptors(
        self,
        track_id: int,
        descriptor: AppearanceDescriptor,
        time_s: float,
        visible_track_ids: Container[int],
    ) -> None:
        """Blend `descriptor` into a track's averages, unless it matches another track better."""
        similarities = {
            entry_id: entry.compute_similarity(descriptor)
            for entry_id, entry in self._entries.items()
            if entry_id in visible_track_ids
        }
        max_similarity = max(similarities.values(), default=0)
        if similarities.get(track_id, 1) < max_similarity - WEAK_SIMILARITY_MARGIN:
            return  # two tracks may have been swapped, which only the old descriptors can reveal

        time_constants_s = self._config.descriptor_time_constants_s
        entry = self._entries.pop(track_id, None)
        if entry is None:
            entry = _GalleryEntry(time_s, time_s, [descriptor] * len(time_constants_s))
        dt_s = min(time_s - entry.update_time_s, self._config.max_update_interval_s)
        age_s = time_s - entry.creation_time_s + MIN_AGE_S
        descriptors = []
        for mean, time_constant_s in zip(entry.descriptors, time_constants_s, strict=True):
            gain = -math.expm1(-dt_s / min(time_constant_s, age_s))
            descriptors.append(mean + gain * (descriptor - mean))
        self._entries[track_id] = _GalleryEntry(entry.creation_time_s, time_s, descriptors)
        if len(self._entries) > MAX_TRACK_COUNT:
            del self._entries[next(iter(self._entries))]

    def compute_similarities(self, descriptors: list[AppearanceDescriptor]) -> TrackSimilarities:
        if not descriptors:
            return ()
        return tuple(
            (track_id, tuple(map(entry.compute_similarity, descriptors)))
            for track_id, entry in self._entries.items()
        )
