"""Aim where the target will be, and send nothing while it is stationary."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.control.learned_lead import LearnedLead
from headctl.control.limits import clip_angles_deg
from headctl.control.messages import Mode
from headctl.control.planner import HORIZON_S, get_reference_times_s
from headctl.control.states.base import ControlContext, Event, ReferenceTrajectory, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class TrackingConfig:
    # So that the reason does not flicker for a target just at a limit.
    out_of_reach_hold_s: float = 1.5
    max_acquired_error_px: float = 75.0  # a smaller error resets `edge_loss_count`
    noise_sigmas: float = 2.0  # the smallest dead zone, in standard deviations of the detector
    # With each correction on a stationary target, so that corrections end.
    dead_zone_growth_px: float = 1.0


class TrackingState(State):
    mode = Mode.TRACKING
    reason = Diagnostic(Code.FOLLOWING)

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self.edge_loss_count = previous.edge_loss_count if previous else 0
        self._learned_lead = LearnedLead(context.model_owner)
        self._out_of_reach_s = -math.inf
        self._reset_corrections()

    def step(self, context: ControlContext) -> Setpoint | ReferenceTrajectory | Event:
        estimate = context.estimate
        measurement = context.estimate.last_measurement
        if alarm := context.alarm:
            return alarm
        if measurement is None or estimate.lost_s > TRACK_LOST_TIMEOUT_S:
            return Event.TARGET_LOST
        if (
            self.edge_loss_count
            and estimate.target
            and math.hypot(*measurement.error_px) < get_config(TrackingConfig).max_acquired_error_px
        ):
            self.edge_loss_count = 0
        self._update_reason(context)

        if estimate.rest_position is not None and not estimate.is_drifting:
            angles_deg = estimate.transform.convert_to_joints_deg(np.array(estimate.rest_position))
            return self._hold_on_target(context, angles_deg)
        self._reset_corrections()
        times_s = get_reference_times_s(estimate, context.dt_s)
        if context.settings.policy == "actor-critic":
            self._learned_lead.update(measurement)
            positions = self._learned_lead.predict_positions(context.now_s, times_s)
        else:
            positions = estimate.trajectory.predict_positions(times_s)
        return ReferenceTrajectory(estimate.transform.convert_to_joints_deg(positions))

    def _update_reason(self, context: ControlContext) -> None:
        if is_target_out_of_reach(context):
            self._out_of_reach_s = context.now_s
        is_recent = (
            context.now_s - self._out_of_reach_s < get_config(TrackingConfig).out_of_reach_hold_s
        )
        code = Code.TARGET_OUT_OF_REACH if is_recent else Code.FOLLOWING
        if code is not self.reason.code:
            self.reason = Diagnostic(code)

    def _reset_corrections(self) -> None:
        self._correction_count = 0
        self._correction_end_s = -math.inf
        self._is_aim_accepted = False

    def _hold_on_target(
        self, context: ControlContext, angles_deg: Array
    ) -> Setpoint | ReferenceTrajectory:
        """Correct the aim only once frames show the head at rest, and then for just one move."""
        config = get_config(TrackingConfig)
        estimate = context.estimate
        plant_model = context.estimate.plant_model
        if context.now_s < self._correction_end_s:
            return ReferenceTrajectory(np.full((len(HORIZON_S), 2), angles_deg))
        if estimate.pose.time_s <= estimate.settled_s:
            return Setpoint()
        error_deg = clip_angles_deg(angles_deg, context.limits_deg) - estimate.pose.joints_deg
        error_deg *= context.is_movable
        noise_margin_px = config.noise_sigmas * estimate.detector_noise_px
        tolerance_px = max(context.settings.dead_zone_px, noise_margin_px)
        tolerance_px += config.dead_zone_growth_px * self._correction_count
        if self._is_aim_accepted:  # hysteresis: the test repeats on every frame
            tolerance_px += noise_margin_px
        error_px = math.hypot(*(error_deg * estimate.px_per_deg).tolist())
        self._is_aim_accepted = error_px <= tolerance_px
        if not self._is_aim_accepted:
            self._correction_count += 1
            duration_s = plant_model.compute_move_duration_s(error_deg) - plant_model.delay_s
            self._correction_end_s = context.now_s + duration_s
        return Setpoint()


def is_target_out_of_reach(context: ControlContext) -> bool:
    """Return True if the target was last seen beyond a limit of a joint that can move."""
    measurement = context.estimate.last_measurement
    angles_deg = measurement.angles_deg if measurement else context.home_deg
    lows_deg, highs_deg = context.limits_deg.tolist()
    for angle_deg, low_deg, high_deg in zip(angles_deg.tolist(), lows_deg, highs_deg, strict=True):
        if low_deg < high_deg and not low_deg <= angle_deg <= high_deg:
            return True
    return False
