"""System identification: excite the head until a fit is good, or until a timeout."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.control import diagnosis
from headctl.control.excitation import ExcitationConfig, ExcitationSignal, get_time_scale
from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State
from headctl.control.states.recovery import NoResponseState
from headctl.diagnostics import Code, Diagnostic
from headctl.learning.identification import ModelFit
from headctl.tuning import get_config


@dataclass(frozen=True)
class IdentifyStateConfig:
    timeout_s: float = 9.0  # doubled once a fit is confident
    no_response_timeout_s: float = 3.5  # if the image has not moved at all
    signal_gap_s: float = 0.25  # after this, the excitation restarts from its smallest amplitude
    typical_duration_s: float = 3.0  # for the progress bar
    max_uncertain_approach_deg: float = 12.0  # toward the target, on a fit that is not confident
    approach_time_constant_s: float = 0.2  # of that approach


class IdentifyState(State):
    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self.recovery_pose_deg = self._start_deg = self._centre_deg = context.setpoint_deg
        self._status = Mode.LEARNING, Diagnostic(Code.IDENTIFYING)
        if context.estimate.model and not context.is_model_provisional:
            self._status = Mode.SEARCHING, context.check_reason
        # A retry reports the previous fault until it has a confident fit.
        self._initial_status = self._status
        if isinstance(previous, NoResponseState):
            self.failed_attempt_count = previous.failed_attempt_count
            self._initial_status = previous.mode, previous.reason
        self.mode, self.reason = self._initial_status
        self._excitation = ExcitationSignal(context.estimate, context.rng)
        self._last_signal_s = self._previous_s = context.now_s

    def step(self, context: ControlContext) -> Setpoint | Event:
        config = get_config(IdentifyStateConfig)
        now_s = context.now_s
        estimate = context.estimate
        fit = context.trial_fit
        excitation = self._excitation
        if context.is_model_valid:
            return self._finish_identification(context, Event.DONE)
        is_confident = fit is not None and fit.is_confident
        self.mode, self.reason = self._status if is_confident else self._initial_status
        self.progress = (
            None if estimate.model else min(excitation.elapsed_s / config.typical_duration_s, 0.95)
        )
        if estimate.image_position_px is not None or estimate.observation.global_shift_px:
            self._last_signal_s = now_s
        elif now_s - self._last_signal_s > get_config(ExcitationConfig).signal_timeout_s:
            return self._finish_identification(context, Event.TARGET_LOST)
        if self._has_failed(context, is_confident):
            self.failure = self._diagnose_failure(context)
            return Event.NO_RESPONSE

        dt_s = now_s - self._previous_s or estimate.frame_period_s
        self._previous_s = now_s
        excitation.update(estimate, dt_s, fit, context.is_dynamic_scene, context.max_speed_deg_s)
        # A far target shows only whether a move leads toward it, so that fit must get nearer first.
        is_from_target = fit is not None and not fit.identification_data.is_from_background
        if fit and (is_confident or (is_from_target and not context.is_dynamic_scene)):
            self._approach_target(context, fit, dt_s)
        if now_s - self._last_signal_s > config.signal_gap_s / get_time_scale(estimate):
            excitation.reset_amplitude()
        return self._create_setpoint(context, dt_s)

    def _has_failed(self, context: ControlContext, is_confident: bool) -> bool:
        config = get_config(IdentifyStateConfig)
        # Within the servos' lost motion, a fit can be confident and yet far off.
        is_range_too_narrow = np.ptp(context.limits_deg, axis=0).max() < diagnosis.MIN_RANGE_DEG
        timeout_s = config.no_response_timeout_s
        if self._excitation.has_image_moved:
            timeout_s = 2 * config.timeout_s if is_confident else config.timeout_s
        return self._excitation.elapsed_s > timeout_s or (
            is_range_too_narrow and not context.estimate.model
        )

    def _diagnose_failure(self, context: ControlContext) -> Diagnostic:
        return diagnosis.diagnose_identification_failure(
            limits_deg=context.limits_deg,
            max_speed_deg_s=context.max_speed_deg_s,
            fps=self._excitation.frame_count / (context.now_s - self.entered_s + 1e-9),
            is_low_texture=context.estimate.is_low_texture,
            has_image_moved=self._excitation.has_image_moved,
            max_delay_s=context.estimate.max_delay_s,
        )

    def _create_setpoint(self, context: ControlContext, dt_s: float) -> Setpoint:
        """At a limit, excite on its inner side."""
        (low_deg, high_deg) = context.limits_deg
        offset_deg = self._excitation.offset_deg
        margin_deg = np.minimum(np.abs(offset_deg), (high_deg - low_deg) / 2)
        angles_deg = self._centre_deg.clip(low_deg + margin_deg, high_deg - margin_deg) + offset_deg
        previous_deg = context.setpoint_deg
        max_step_deg = self._excitation.speed_deg_s * dt_s
        return Setpoint(
            angles_deg.clip(low_deg, high_deg).clip(
                previous_deg - max_step_deg, previous_deg + max_step_deg
            )
        )

    def _approach_target(self, context: ControlContext, fit: ModelFit, dt_s: float) -> None:
        """Move the excitation's centre slowly, since the fit may be poor."""
        config = get_config(IdentifyStateConfig)
        if target := context.estimate.target:
            angles_deg = target.pose.joints_deg + fit.regularised_inverse_jacobian @ target.error_px
            reach_deg = np.where(
                fit.active_joint_mask,
                math.inf if fit.is_confident else config.max_uncertain_approach_deg,
                0,
            )
            angles_deg = angles_deg.clip(self._start_deg - reach_deg, self._start_deg + reach_deg)
            fraction = -math.expm1(-dt_s / config.approach_time_constant_s)
            self._centre_deg = self._centre_deg + fraction * (angles_deg - self._centre_deg)

    def _finish_identification(self, context: ControlContext, event: Event) -> Setpoint | Event:
        """With no target, first return to the starting pose."""
        start_deg = self._start_deg.clip(*context.limits_deg)
        if (
            context.estimate.lost_s > get_config(ExcitationConfig).signal_timeout_s
            and (context.setpoint_deg != start_deg).any()
        ):
            return Setpoint(start_deg, is_slow=True)
        return event
