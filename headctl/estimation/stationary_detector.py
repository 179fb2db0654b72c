"""Detect that the target is at rest, with hysteresis. Positions are in world coordinates."""

import math
from collections import deque
from dataclasses import dataclass

from headctl.tuning import get_config
from headctl.types import Array, Pair


@dataclass(frozen=True)
class StationaryDetectorConfig:
    smoothing_time_constant_s: float = 0.1  # of the low-pass filter on the position
    window_s: float = 2.5  # with a shorter one, every pause of a moving target would count as rest
    rest_position_time_constant_s: float = 10.0  # of the running mean `rest_position`
    # The distance from `rest_position` that ends a rest. A detector's low-frequency error is about
    # as large as its jitter, and does not average out.
    motion_threshold_sigmas: float = 5.0
    rest_threshold_fraction: float = 0.5  # of that distance: the radius for a rest to begin


class StationaryDetector:
    def __init__(self, time_s: float, position: Array) -> None:
        self.rest_position: Pair | None = None  # None while the target moves
        self._smoothed_positions = deque([(time_s, *position.tolist())])  # rows of (time, x, y)
        self._state_start_s = time_s  # of the current rest or motion
        self._config = get_config(StationaryDetectorConfig)

    def apply_zoom(self, factor: float) -> None:
        self._smoothed_positions = deque(
            (time_s, x * factor, y * factor) for time_s, x, y in self._smoothed_positions
        )
        if self.rest_position is not None:
            rest_x, rest_y = self.rest_position
            self.rest_position = (rest_x * factor, rest_y * factor)

    def update(self, time_s: float, position: Array, noise_px: float, dead_zone_px: float) -> None:
        """Add a measurement, whose standard deviation is `noise_px`."""
        config = self._config
        x, y = position.tolist()
        previous_s, previous_x, previous_y = self._smoothed_positions[-1]
        dt_s = time_s - previous_s
        decay = math.exp(-dt_s / config.smoothing_time_constant_s)
        smoothed_position = (x + decay * (previous_x - x), y + decay * (previous_y - y))
        self._smoothed_positions.append((time_s, *smoothed_position))
        while self._smoothed_positions[1][0] < time_s - config.window_s:
            self._smoothed_positions.popleft()

        threshold_px = max(dead_zone_px, config.motion_threshold_sigmas * noise_px)
        state_duration_s = time_s - self._state_start_s
        if self.rest_position is not None:
            weight = dt_s / min(state_duration_s, config.rest_position_time_constant_s)
            weight = min(weight, 1)
            rest_x, rest_y = self.rest_position
            self.rest_position = (rest_x + weight * (x - rest_x), rest_y + weight * (y - rest_y))
            if math.dist(smoothed_position, self.rest_position) > threshold_px:
                self.rest_position = None
                self._state_start_s = time_s
        elif state_duration_s > config.window_s:
            self.rest_position = self._find_rest_position(threshold_px)
            if self.rest_position is not None:
                self._state_start_s = time_s - config.window_s

    def _find_rest_position(self, threshold_px: float) -> Pair | None:
        """Return the window's mean position, if every position in the window is close to it."""
        samples = self._smoothed_positions
        if math.dist(samples[-1][1:], samples[0][1:]) >= threshold_px:  # a cheap early exit
            return None
        _, x_values, y_values = zip(*samples, strict=True)
        mean_x = sum(x_values) / len(samples)
        mean_y = sum(y_values) / len(samples)
        radius_px = threshold_px * self._config.rest_threshold_fraction
        if all(math.hypot(x - mean_x, y - mean_y) < radius_px for _, x, y in samples):
            return mean_x, mean_y
        return None
