"""The picture has not moved as predicted: return to where it last did, and wait."""

from dataclasses import dataclass

from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.tuning import get_config


@dataclass(frozen=True)
class RecoveryConfig:
    initial_retry_interval_s: float = 5.0  # after the first failed identification; it then triples
    max_retry_interval_s: float = 120.0  # so that a repaired head resumes by itself


class RecoveryState(State):
    mode = Mode.SEARCHING

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self.reason = context.check_reason
        pose_deg = previous.recovery_pose_deg if previous else None
        self._pose_deg = context.estimate.recovery_pose_deg if pose_deg is None else pose_deg

    def step(self, context: ControlContext) -> Setpoint | Event:
        pose_deg = self._pose_deg.clip(*context.limits_deg)
        if context.now_s > context.estimate.settled_s and (context.setpoint_deg == pose_deg).all():
            return Event.DONE
        return Setpoint(pose_deg, is_slow=True)


class NoResponseState(RecoveryState):
    """Retries with exponential backoff. A frozen picture counts as two more failed attempts."""

    mode = Mode.FAULT

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self.failed_attempt_count = 1 + (previous.failed_attempt_count if previous else 0)
        self.reason = self._cause = (previous and previous.failure) or Diagnostic(Code.NO_RESPONSE)
        self._first_detections = context.estimate.observation.detections

    def step(self, context: ControlContext) -> Setpoint | Event:
        config = get_config(RecoveryConfig)
        observation = context.estimate.observation
        output = super().step(context)
        is_frozen = (
            observation.is_duplicate_frame and observation.detections == self._first_detections
        )
        self.reason = self._cause
        if is_frozen and self._cause.code is Code.NO_RESPONSE:
            self.reason = Diagnostic(Code.FROZEN_OR_NO_RESPONSE)
        attempt_count = self.failed_attempt_count + (2 if is_frozen else 0)
        interval_s = config.initial_retry_interval_s * 3 ** min(attempt_count - 1, 3)
        is_retry_due = context.now_s - self.entered_s > min(interval_s, config.max_retry_interval_s)
        return output if is_retry_due or isinstance(output, Setpoint) else Setpoint()
