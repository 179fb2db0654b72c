"""The position and rate limits on each setpoint."""

import math
from collections.abc import Callable

import numpy as np

from headctl.control.settings import FollowSettings
from headctl.errors import ConfigError
from headctl.scalars import clip_value
from headctl.types import Array, Pair

SLOW_DEG_S = 60.0
MAX_DT_S = 0.1  # so that a pause in the loop does not permit one large step


def get_joint_limits_deg(servo_limits_deg: tuple[Pair, Pair], settings: FollowSettings) -> Array:
    """Return rows (low, high): the servos' limits, narrowed by the settings."""
    rows = []
    for axis, name in enumerate(("pan_limits_deg", "tilt_limits_deg")):
        low, high = servo_limits_deg[axis]
        if low == high:  # there is no such joint
            rows.append((low, high))
            continue
        requested_low, requested_high = getattr(settings, name) or (low, high)
        description = f"the servo's limits, {low:g}° to {high:g}°"
        if requested_low >= high or requested_high <= low:
            raise ConfigError(f"{name} lies outside {description}")
        if settings.home_deg and not low <= settings.home_deg[axis] <= high:
            raise ConfigError(f"home_deg lies outside {description}")
        rows.append((max(low, requested_low), min(high, requested_high)))
    if all(low == high for low, high in rows):
        raise ConfigError("the servos' limits leave neither joint any room to move")
    return np.array(rows, dtype=float).T


def clip_angles_deg(angles_deg: Array, limits_deg: Array) -> Pair:
    """Return (pan, tilt) within `limits_deg`, which has rows (low, high)."""
    pan_deg, tilt_deg = angles_deg.tolist()
    (min_pan_deg, min_tilt_deg), (max_pan_deg, max_tilt_deg) = limits_deg.tolist()
    return (
        clip_value(pan_deg, min_pan_deg, max_pan_deg),
        clip_value(tilt_deg, min_tilt_deg, max_tilt_deg),
    )


def ramp_setpoint_deg(
    setpoint_deg: Array,
    end_deg: Array | Pair,
    max_step_deg: float,
    norm: Callable[[float, float], float] = max,
) -> Array:
    """Return the point on the line to `end_deg` that is at most `max_step_deg` from `setpoint_deg`.

    `norm` combines the joints' distances: `max` limits each joint, and `math.hypot` their path.
    """
    pan_deg, tilt_deg = setpoint_deg.tolist()
    pan_move_deg = end_deg[0] - pan_deg
    tilt_move_deg = end_deg[1] - tilt_deg
    distance_deg = norm(abs(pan_move_deg), abs(tilt_move_deg))
    if distance_deg <= max(max_step_deg, 0.0):
        return np.array(end_deg, dtype=float)
    pan_deg += pan_move_deg * max_step_deg / distance_deg
    tilt_deg += tilt_move_deg * max_step_deg / distance_deg
    return np.array((pan_deg, tilt_deg))


class Limiter:
    def __init__(
        self, servo_limits_deg: tuple[Pair, Pair], settings: FollowSettings, start_deg: Pair | None
    ) -> None:
        self._servo_limits_deg = servo_limits_deg
        self.supply_limit_deg_s = math.inf  # the speed that the power supply can sustain
        self.apply_settings(settings)
        self.setpoint_deg = self.home_deg if start_deg is None else np.array(start_deg, dtype=float)
        self._time_s: float | None = None

    def apply_settings(self, settings: FollowSettings) -> None:
        self.limits_deg = get_joint_limits_deg(self._servo_limits_deg, settings)
        self.home_deg = self.clip_pose(np.array(settings.home_deg or (0.0, 0.0)))
        self._configured_max_speed_deg_s = settings.top_speed_deg_s

    @property
    def max_speed_deg_s(self) -> float:
        return min(self._configured_max_speed_deg_s, self.supply_limit_deg_s)

    @property
    def is_within_limits(self) -> bool:
        return bool((self.clip_pose(self.setpoint_deg) == self.setpoint_deg).all())

    def clip_pose(self, pose_deg: Array) -> Array:
        return np.array(clip_angles_deg(pose_deg, self.limits_deg))

    def get_max_step_deg(self, now_s: float, is_slow: bool = False) -> float:
        dt_s = min(now_s - self._time_s, MAX_DT_S) if self._time_s is not None else 0.0
        return min(self.max_speed_deg_s, SLOW_DEG_S if is_slow else math.inf) * dt_s

    def update_setpoint(
        self, now_s: float, requested_deg: Array | None, is_slow: bool = False
    ) -> Array:
        """Move the setpoint toward `requested_deg`, no faster and no farther than allowed."""
        max_step_deg = self.get_max_step_deg(now_s, is_slow)
        self._time_s = now_s
        if requested_deg is not None and all(map(math.isfinite, requested_deg.tolist())):
            end_deg = clip_angles_deg(requested_deg, self.limits_deg)
            self.setpoint_deg = ramp_setpoint_deg(self.setpoint_deg, end_deg, max_step_deg)
        return self.setpoint_deg
