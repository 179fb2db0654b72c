"""What the `PatchDetector` implementations that run a neural network have in common."""

from typing import Protocol

from headctl.types import Array
from headctl.vision.tracklets.tracklet import TrackletParameters


class NetworkDetectorConstants(Protocol):
    """The shared fields of their configs. See `PatchDetector` and `TrackletParameters`."""

    @property
    def roi_scale(self) -> float: ...
    @property
    def min_tracking_score(self) -> float: ...
    @property
    def min_detection_score(self) -> float: ...
    @property
    def min_orientation_score(self) -> float: ...
    @property
    def flow_radius_fraction(self) -> float: ...
    @property
    def correction_time_constant_s(self) -> float: ...
    @property
    def max_coast_s(self) -> float: ...


class NetworkDetector:
    """Sets the attributes of a `PatchDetector` from `config`."""

    def __init__(
        self,
        config: NetworkDetectorConstants,
        descriptor_grids: Array,
        body_offset: float | None = None,
    ) -> None:
        self.roi_scale = config.roi_scale
        self.min_tracking_score = config.min_tracking_score
        self.min_detection_score = config.min_detection_score
        self.min_orientation_score: float | None = config.min_orientation_score
        self.tracklet_parameters = TrackletParameters(
            flow_radius_fraction=config.flow_radius_fraction,
            correction_time_constant_s=config.correction_time_constant_s,
            max_coast_s=config.max_coast_s,
            descriptor_grids=descriptor_grids,
            body_offset=body_offset,
        )
