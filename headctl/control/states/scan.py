"""`idle: scan`: visit a grid of waypoints, and dwell at each for the detector."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.control.limits import MAX_DT_S, clip_angles_deg, ramp_setpoint_deg
from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class ScanConfig:
    speed_deg_s: float = 35.0  # between waypoints: slow enough to measure the camera's motion
    min_dwell_s: float = 0.6  # at each waypoint, for the detector
    min_dwell_frame_count: int = 4  # the same, at a low frame rate
    # Of the frame's shorter side: the square that is visible at any roll.
    coverage_fraction: float = 0.68


class ScanState(State):
    mode = Mode.IDLE
    reason = Diagnostic(Code.SCANNING)

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self._waypoint_deg = context.setpoint_deg
        self._previous_s = context.now_s

    def step(self, context: ControlContext) -> Setpoint | Event:
        config = get_config(ScanConfig)
        estimate = context.estimate
        if alarm := context.alarm:
            return alarm
        if estimate.lost_s < TRACK_LOST_TIMEOUT_S or context.settings.idle != "scan":
            return Event.DONE
        dt_s = min(context.now_s - self._previous_s, MAX_DT_S)
        self._previous_s = context.now_s
        dwell_s = max(
            config.min_dwell_s,
            config.min_dwell_frame_count * max(estimate.frame_period_s, context.dt_s),
        )
        if estimate.pose.time_s > max(estimate.settled_s, self.entered_s) + dwell_s:
            # From the nearest waypoint to the next, so that a false alarm causes no restart.
            waypoints_deg = _create_waypoints_deg(context)
            nearest_index = int(np.hypot(*(waypoints_deg - self._waypoint_deg).T).argmin())
            self._waypoint_deg = waypoints_deg[(nearest_index + 1) % len(waypoints_deg)]
        # At low texture there is no response from which to explore the range.
        limits_deg = context.limits_deg if estimate.is_low_texture else context.explored_limits_deg
        end_deg = clip_angles_deg(self._waypoint_deg, limits_deg)
        if math.dist(end_deg, context.setpoint_deg.tolist()) <= 1e-6:
            return Setpoint()
        max_step_deg = config.speed_deg_s * dt_s
        return Setpoint(ramp_setpoint_deg(context.setpoint_deg, end_deg, max_step_deg, math.hypot))


def _create_waypoints_deg(context: ControlContext) -> Array:
    """Return the grid row by row, in alternating directions."""
    estimate = context.estimate
    fields_deg = (
        get_config(ScanConfig).coverage_fraction
        * np.ptp(estimate.geometry.edges_px, axis=0).min()
        / estimate.px_per_deg
    )
    pans_deg, tilts_deg = (
        np.linspace(low, high, 2 * max(math.ceil((high - low) / field_deg), 1) + 1)[1::2]
        for (low, high), field_deg in zip(context.limits_deg.T, fields_deg, strict=True)
    )
    rows = (pans_deg[:: -1 if index % 2 else 1] for index in range(len(tilts_deg)))
    return np.array([(pan, tilt) for tilt, row in zip(tilts_deg, rows, strict=True) for pan in row])
