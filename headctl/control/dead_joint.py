"""Periodically test a failed joint while the other tracks. If it is still dead, nothing moves."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.state_estimate import StateEstimate
from headctl.tuning import get_config
from headctl.types import Array

TEST_OFFSETS_DEG = (0.0, 3.0, -3.0, 0.0)


@dataclass(frozen=True)
class DeadJointTestConfig:
    initial_retry_interval_s: float = 5.0  # it doubles after each test
    max_retry_interval_s: float = 120.0  # so that a repaired joint resumes by itself
    min_response_px: float = 8.0  # well above the noise of the measured image position
    cross_axis_fraction: float = 0.15  # of the other joint's move, that may appear on this one


class DeadJointTest:
    def __init__(self) -> None:
        self.offset_deg = 0.0
        self.has_responded = False
        self._retry_interval_s = get_config(DeadJointTestConfig).initial_retry_interval_s
        self._next_sample_s = -math.inf
        self._positions_px: list[Array] = []

    def update(self, now_s: float, estimate: StateEstimate, axis: int) -> None:
        config = get_config(DeadJointTestConfig)
        if estimate.pose.time_s < self._next_sample_s:
            return
        position_px = estimate.image_position_px
        self._positions_px = [] if position_px is None else [*self._positions_px, position_px]
        self._next_sample_s = now_s + estimate.plant_model.compute_move_duration_s(
            np.ptp(TEST_OFFSETS_DEG)
        )
        if len(self._positions_px) == len(TEST_OFFSETS_DEG):
            first, positive, negative, last = self._positions_px
            response_px = np.abs(positive - negative - (first - last) / 3)  # less any linear drift
            min_response_px = (
                config.min_response_px + config.cross_axis_fraction * response_px[1 - axis]
            )
            self.has_responded = bool(response_px[axis] > min_response_px)
            self._next_sample_s = now_s + self._retry_interval_s
            self._retry_interval_s = min(2 * self._retry_interval_s, config.max_retry_interval_s)
            self._positions_px = []
        self.offset_deg = TEST_OFFSETS_DEG[len(self._positions_px)]
