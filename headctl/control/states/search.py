"""The target is out of sight: continue along its path, then aim where it was last seen."""

import math
from dataclasses import dataclass

from headctl.control.messages import Mode
from headctl.control.planner import get_reference_times_s
from headctl.control.states.base import ControlContext, Event, ReferenceTrajectory, Setpoint, State
from headctl.control.states.tracking import is_target_out_of_reach
from headctl.diagnostics import Code, Diagnostic
from headctl.tuning import get_config


@dataclass(frozen=True)
class SearchConfig:
    extrapolation_timeout_s: float = 2.0  # for which a lost target's path is continued
    out_of_reach_timeout_s: float = 20.0  # of the wait at a limit, for a target that left beyond it
    # A target lost this far out has left the frame; nearer in, it is occluded.
    min_edge_error_px: float = 150.0


class SearchState(State):
    mode = Mode.SEARCHING
    reason = Diagnostic(Code.TARGET_LOST)

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        estimate = context.estimate
        measurement = context.estimate.last_measurement
        is_at_edge = (
            measurement is not None
            and math.hypot(*measurement.error_px) > get_config(SearchConfig).min_edge_error_px
        )
        # With no camera-motion measurement, it may be the head that has diverged.
        if (
            previous
            and is_at_edge
            and estimate.is_low_texture
            and not is_target_out_of_reach(context)
        ):
            self.edge_loss_count = previous.edge_loss_count + 1

    def step(self, context: ControlContext) -> Setpoint | ReferenceTrajectory | Event:
        config = get_config(SearchConfig)
        estimate = context.estimate
        timeout_s = context.settings.home_after_s
        if alarm := context.alarm:
            return alarm
        if estimate.target:
            return Event.TARGET_FOUND
        if estimate.last_measurement is None:
            return Event.DONE
        if self.edge_loss_count > 1:
            return Event.MODEL_MISMATCH
        if self.edge_loss_count and estimate.lost_s < timeout_s:
            return Setpoint(estimate.recovery_pose_deg.clip(*context.limits_deg), is_slow=True)
        if estimate.lost_s < config.extrapolation_timeout_s:
            positions = estimate.trajectory.extrapolate_positions(
                get_reference_times_s(estimate, context.dt_s)
            )
            return ReferenceTrajectory(estimate.transform.convert_to_joints_deg(positions))
        # A selection is recognised only when it is wholly in view, which is unlikely at a limit.
        if is_target_out_of_reach(context) and not estimate.observation.is_single_instance:
            timeout_s = max(timeout_s, config.out_of_reach_timeout_s)
        if estimate.lost_s > timeout_s:
            return Event.DONE
        return Setpoint(estimate.last_measurement.angles_deg, is_slow=True)
