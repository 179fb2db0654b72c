"""How far each joint can really move. The range grows only as the picture responds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headctl.scalars import clip_value
from headctl.tuning import get_config
from headctl.types import Array, Pair


@dataclass(frozen=True)
class JointRangeConfig:
    margin_deg: float = 12.0  # how far a joint may go past its verified range
    # A joint that gets this far past an obstruction shows that it has gone.
    clearance_deg: float = 3.0
    initial_lifetime_s: float = 30.0  # an obstruction may be a false alarm, so it expires
    lifetime_growth: int = 4  # the factor, each time that it is detected again


class Obstruction(NamedTuple):
    end: int  # 0 for the low limit, 1 for the high one
    axis: int
    angle_deg: float
    expiry_s: float
    lifetime_s: float


class JointRange:
    def __init__(self, pose_deg: Array) -> None:
        # For each joint, the range in which the picture has responded.
        self._min_verified_deg: list[float] = pose_deg.tolist()
        self._max_verified_deg: list[float] = pose_deg.tolist()
        self._obstructions: dict[tuple[int, int], Obstruction] = {}

    def update(self, now_s: float, reached_deg: Array, stalled_directions: Pair) -> None:
        """Extend the range to `reached_deg`, and record an obstruction where a joint stalls."""
        config = get_config(JointRangeConfig)
        for axis, angle_deg in enumerate(reached_deg.tolist()):
            if angle_deg < self._min_verified_deg[axis]:
                self._min_verified_deg[axis] = angle_deg
            elif angle_deg > self._max_verified_deg[axis]:
                self._max_verified_deg[axis] = angle_deg
        for (end, axis), obstruction in list(self._obstructions.items()):
            excess_deg = (reached_deg[axis] - obstruction.angle_deg) * (2 * end - 1)
            if now_s > obstruction.expiry_s and excess_deg > config.clearance_deg:
                del self._obstructions[end, axis]
        for axis, direction in enumerate(stalled_directions):
            if not direction:
                continue
            end = int(direction > 0)
            previous = self._obstructions.get((end, axis))
            if now_s > (previous.expiry_s if previous else -math.inf):
                lifetime_s = (
                    config.lifetime_growth * previous.lifetime_s
                    if previous
                    else config.initial_lifetime_s
                )
                self._obstructions[end, axis] = Obstruction(
                    end, axis, reached_deg[axis], now_s + lifetime_s, lifetime_s
                )

    def clear_obstructions(self) -> None:
        self._obstructions.clear()

    def list_obstructions(self, now_s: float) -> list[Obstruction]:
        return [
            obstruction
            for obstruction in self._obstructions.values()
            if now_s < obstruction.expiry_s
        ]

    def apply_obstructions(self, now_s: float, limits_deg: Array) -> Array:
        """Return `limits_deg`, rows (low, high), narrowed by the known obstructions."""
        if not self._obstructions:
            return limits_deg
        narrowed_deg = limits_deg.copy()
        for end, axis, angle_deg, *_ in self.list_obstructions(now_s):
            narrowed_deg[end, axis] = np.clip(angle_deg, *narrowed_deg[:, axis])
        return narrowed_deg

    def get_explored_limits_deg(self, limits_deg: Array, step_deg: Pair = (0.0, 0.0)) -> Array:
        """Return the verified range plus a margin that grows with `step_deg`, within the limits."""
        min_margin_deg = get_config(JointRangeConfig).margin_deg
        lows_deg, highs_deg = limits_deg.tolist()
        for axis in range(2):
            margin_deg = min_margin_deg + 1.5 * abs(step_deg[axis])
            low_deg = lows_deg[axis]
            high_deg = highs_deg[axis]
            lows_deg[axis] = clip_value(
                self._min_verified_deg[axis] - margin_deg, low_deg, high_deg
            )
            highs_deg[axis] = clip_value(
                self._max_verified_deg[axis] + margin_deg, low_deg, high_deg
            )
        return np.array((lows_deg, highs_deg))
