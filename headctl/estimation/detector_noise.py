"""Estimate the standard deviation of the detector's position noise."""

import math
from collections import deque
from dataclasses import dataclass

from headctl.tuning import get_config
from headctl.types import Array

WINDOW_FRAME_COUNT = 4  # for a third divided difference
RAYLEIGH_MEAN_SIGMAS = 1.25  # the mean length of a 2-D normal error


@dataclass(frozen=True)
class DetectorNoiseConfig:
    initial_std_px: float = 1.0  # the prior
    prior_sample_count: int = 4  # the weight of that prior
    min_std_px: float = 0.25  # a floor on the estimate
    time_constant_s: float = 4.0  # of the running mean
    max_dt_s: float = 0.1  # limits the weight of a sample that follows a gap
    outlier_sigmas: float = 3.0  # samples are clipped here, since a jump of the target is not noise


class DetectorNoiseEstimator:
    """A running mean of the third divided difference of the target's position.

    Over four frames the trajectory is nearly a parabola, which that difference cancels.
    """

    def __init__(self) -> None:
        self._config = get_config(DetectorNoiseConfig)
        self.std_px = self._config.initial_std_px  # on each axis
        # Each position is x + iy, on which arithmetic is quicker than on an array.
        self._recent_positions: deque[tuple[float, complex]] = deque(maxlen=WINDOW_FRAME_COUNT)
        self._sample_count = self._config.prior_sample_count

    def apply_zoom(self, factor: float) -> None:
        self._recent_positions = deque(
            ((time_s, position * factor) for time_s, position in self._recent_positions),
            maxlen=WINDOW_FRAME_COUNT,
        )

    def update(self, time_s: float, position: Array) -> None:
        config = self._config
        self._recent_positions.append((time_s, complex(*position.tolist())))
        if len(self._recent_positions) < WINDOW_FRAME_COUNT:
            return
        times_s = [node_s for node_s, _ in self._recent_positions]
        difference = 0j
        noise_gain_squared = 0.0
        for node_s, node_position in self._recent_positions:
            coefficient = 1.0
            for other_s in times_s:
                if other_s != node_s:
                    coefficient /= node_s - other_s
            difference += coefficient * node_position
            noise_gain_squared += coefficient**2
        residual_px = abs(difference) / math.sqrt(noise_gain_squared)
        sample_px = min(residual_px / RAYLEIGH_MEAN_SIGMAS, config.outlier_sigmas * self.std_px)

        self._sample_count += 1
        dt_s = min(time_s - times_s[-2], config.max_dt_s)
        weight = max(1 / self._sample_count, dt_s / config.time_constant_s)
        self.std_px = max(self.std_px + weight * (sample_px - self.std_px), config.min_std_px)
