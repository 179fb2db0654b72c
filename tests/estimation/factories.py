"""Synthetic detections for the tests of the tracker and the target selector."""

import numpy as np

from headctl.estimation.world_detections import WorldDetection
from headctl.observation import Sighting


def create_detection(x_px, tracklet_id=None, similarities=None, size_px=40):
    """Return a detection at (`x_px`, 0), in a world frame that equals the image's."""
    position = np.array([x_px, 0.0])
    return WorldDetection(
        detection=Sighting(x_px, 0, size_px),
        error_px=position,
        step_deg=position,
        position=position,
        size_px=size_px,
        similarities=similarities or {},
        tracklet_id=tracklet_id,
    )
