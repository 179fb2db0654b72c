"""Detect a camera that loses power when the servos move quickly, and derive a safe speed."""

import math
from collections import deque
from dataclasses import dataclass

from headctl.tuning import get_config
from headctl.types import Array

MIN_INTERVAL_S = 0.02  # a servo takes one setpoint in each pulse period


@dataclass(frozen=True)
class BrownoutConfig:
    # A move that causes a dropout is sent from this long before the last frame.
    cause_before_s: float = 0.7
    cause_after_s: float = 0.1  # until this long after it
    min_speed_ratio: float = 0.9  # of the move before a dropout to the quickest that caused none
    min_dropout_count: int = 2  # consecutive; one may be a coincidence
    speed_factor: float = 0.5  # applied to the speed that caused a dropout
    min_speed_deg_s: float = 8.0  # system identification still converges at this speed


class BrownoutDetector:
    """A dropout counts if it follows a move about as quick as any since the last dropout.

    Any other dropout has another cause, such as a weak network, and removes the speed limit.
    """

    def __init__(self) -> None:
        self.max_speed_deg_s = math.inf
        self._speeds: deque[tuple[float, float]] = deque()  # (time_s, speed_deg_s), oldest first
        self._max_fault_free_speed_deg_s = 0.0
        self._frame_s = -math.inf
        self._dropout_count = 0

    @property
    def is_detected(self) -> bool:
        return math.isfinite(self.max_speed_deg_s)

    def add_move(self, now_s: float, move_deg: Array, interval_s: float) -> None:
        if now_s < self._frame_s + get_config(BrownoutConfig).cause_after_s:
            speed_deg_s = max(map(abs, move_deg.tolist())) / max(interval_s, MIN_INTERVAL_S)
            self._speeds.append((now_s, speed_deg_s))

    def add_frame(self, now_s: float) -> None:
        self._frame_s = now_s
        while (
            self._speeds and self._speeds[0][0] < now_s - get_config(BrownoutConfig).cause_before_s
        ):
            _, speed_deg_s = self._speeds.popleft()
            self._max_fault_free_speed_deg_s = max(self._max_fault_free_speed_deg_s, speed_deg_s)

    def add_dropout(self) -> None:
        config = get_config(BrownoutConfig)
        peak_deg_s = max((speed_deg_s for _, speed_deg_s in self._speeds), default=0.0)
        if peak_deg_s > config.min_speed_ratio * max(
            self._max_fault_free_speed_deg_s, config.min_speed_deg_s
        ):
            self._dropout_count += 1
            if self._dropout_count >= config.min_dropout_count:
                safe_deg_s = config.speed_factor * min(peak_deg_s, self.max_speed_deg_s)
                self.max_speed_deg_s = max(safe_deg_s, config.min_speed_deg_s)
        else:
            self._dropout_count = 0
            self.max_speed_deg_s = math.inf
        self._speeds.clear()
        self._max_fault_free_speed_deg_s = 0.0
