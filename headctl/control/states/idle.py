"""Wait for a target, and if none appears, apply `follow.idle`."""

import numpy as np

from headctl.control.limits import clip_angles_deg
from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S

MAX_STARTUP_MOVE_DEG = 45.0  # an unpowered servo may rest this far from its first setpoint


class IdleState(State):
    mode = Mode.IDLE
    reason = Diagnostic(Code.WAITING)

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self._is_home_due = previous is not None and previous.mode is Mode.SEARCHING

    def step(self, context: ControlContext) -> Setpoint | Event:
        estimate = context.estimate
        is_valid = context.is_model_valid
        if context.training and context.training.target_loop:
            return Event.TRAIN_ON_TARGET
        if is_valid and (alarm := context.alarm):
            return alarm
        if is_valid and context.training:
            return Event.TRAIN_ON_TARGET if estimate.is_low_texture else Event.TRAIN_ON_BACKGROUND
        if estimate.lost_s < TRACK_LOST_TIMEOUT_S:
            return Event.TARGET_FOUND if is_valid else Event.MODEL_NEEDED
        if estimate.observation.camera_motion and not (estimate.is_low_texture or is_valid):
            return Event.MODEL_NEEDED
        needs_target = estimate.is_low_texture and not is_valid
        self.reason = Diagnostic(Code.LOW_TEXTURE if needs_target else Code.WAITING)
        if is_valid and context.settings.idle == "scan":
            return Event.SCAN
        self._is_home_due |= context.now_s - self.entered_s > context.settings.home_after_s
        if self._is_home_due and context.settings.idle != "hold":
            return Setpoint(
                np.array(clip_angles_deg(context.home_deg, context.limits_deg)), is_slow=True
            )
        return Setpoint(context.setpoint_deg, is_slow=True)


class StartupState(State):
    """Servos that were unpowered, or are beyond a limit, first reach a known pose."""

    mode = Mode.IDLE
    reason = Diagnostic(Code.STARTING)

    def step(self, context: ControlContext) -> Setpoint | Event:
        estimate = context.estimate
        allowed_deg = context.setpoint_deg.clip(*context.limits_deg)
        arrival_s = estimate.last_command_s + estimate.plant_model.compute_move_duration_s(
            MAX_STARTUP_MOVE_DEG
        )
        is_at_rest = context.now_s > arrival_s or estimate.last_command_s <= self.entered_s
        if is_at_rest and (allowed_deg == context.setpoint_deg).all():
            return Event.DONE
        return Setpoint(allowed_deg, is_slow=True)
