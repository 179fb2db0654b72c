"""The safety limits on a PTZ camera's speed steps: its top speed, and its position limits."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from headctl.types import Array, Pair
from headctl_jit import BoolVector, Vector, compile_kernel, pack_record


@dataclass(frozen=True)
class VelocityLimiter:
    overrun_s: float = 0.1  # for which a step may outlast its command in normal running
    hang_s: float = 0.7  # the same if headctl hangs, until the link stops the camera
    margin_deg: float = 0.4  # reports are in whole units, and gears have backlash
    rate_sigmas: float = 2.0  # the margin on each step's log rate
    slowest_ratio: float = 1.3  # steps within this ratio of the slowest count as the slowest
    unconfirmed_travel_fraction: float = 0.25  # the margin on travel that no frame shows yet

    def select_safe_steps(
        self,
        *,
        is_candidate: NDArray[np.bool],
        rates_deg_s: Array,
        log_rate_stds: Array,
        max_speed_deg_s: float,
        position_deg: float,
        limits_deg: Array,
        unconfirmed_travel_deg: float,
        travel_uncertainty_deg: float,
        stalled_direction: float,
    ) -> NDArray[np.bool]:
        """Return which candidates of one joint may be sent. Arrays are indexed by step.

        A step is safe if it could run for `hang_s` and stay within `limits_deg`. The slowest needs
        only `overrun_s`, and is exempt from `max_speed_deg_s`, or the joint could never move or
        reach a limit. Step 0, a stop, is always safe.
        """
        margin_deg = (
            travel_uncertainty_deg
            + self.unconfirmed_travel_fraction * unconfirmed_travel_deg
            + self.margin_deg
        )
        clearances_deg = (
            position_deg - limits_deg.item(0) - margin_deg,
            limits_deg.item(1) - position_deg - margin_deg,
        )
        return _select_safe_steps(
            is_candidate,
            rates_deg_s,
            log_rate_stds,
            max_speed_deg_s,
            clearances_deg,
            stalled_direction,
            self._record,
        )

    @cached_property
    def _record(self) -> "VelocityLimiter":
        record: VelocityLimiter = pack_record(self)
        return record


@compile_kernel
def _select_safe_steps(
    is_candidate: BoolVector,
    rates_deg_s: Vector,
    log_rate_stds: Vector,
    max_speed_deg_s: float,
    clearances_deg: Pair,
    stalled_direction: float,
    limiter: VelocityLimiter,
) -> NDArray[np.bool]:
    """`clearances_deg` is how far the joint may turn in the negative and positive directions."""
    upper_speeds_deg_s = np.empty(len(rates_deg_s))
    slowest_deg_s = math.inf
    for step in range(1, len(rates_deg_s)):
        rate_margin = math.exp(limiter.rate_sigmas * log_rate_stds[step])
        upper_speeds_deg_s[step] = abs(rates_deg_s[step]) * rate_margin
        if is_candidate[step]:
            slowest_deg_s = min(slowest_deg_s, upper_speeds_deg_s[step])

    is_safe = np.empty(len(rates_deg_s), np.bool_)
    is_safe[0] = True
    for step in range(1, len(rates_deg_s)):
        rate_deg_s = rates_deg_s[step]
        is_slowest = upper_speeds_deg_s[step] <= limiter.slowest_ratio * slowest_deg_s
        duration_s = limiter.overrun_s if is_slowest else limiter.hang_s
        clearance_deg = clearances_deg[0] if rate_deg_s < 0 else clearances_deg[1]
        is_safe[step] = (
            is_candidate[step]
            and upper_speeds_deg_s[step] * duration_s < clearance_deg
            and (is_slowest or abs(rate_deg_s) <= max_speed_deg_s)
            and rate_deg_s * stalled_direction <= 0
        )
    return is_safe
