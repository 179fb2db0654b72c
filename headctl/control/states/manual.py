"""The states in which the user has control. Only a request leaves them."""

import numpy as np

from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.types import JOINT_NAMES, Array


class StoppedState(State):
    mode = Mode.STOPPED
    reason = Diagnostic(Code.STOPPED)

    def step(self, context: ControlContext) -> Setpoint:
        return Setpoint()


class OverrideState(State):
    """Another controller, such as a joystick, has moved the camera."""

    mode = Mode.MANUAL
    reason = Diagnostic(Code.OVERRIDDEN)

    def step(self, context: ControlContext) -> Setpoint:
        return Setpoint()


class ManualState(State):
    mode = Mode.MANUAL
    reason = Diagnostic(Code.MANUAL)

    def __init__(
        self,
        setpoint_deg: Array,
        is_slow: bool = True,
        blocked_axis: int | None = None,
        lost_motion_deg: Array | None = None,
    ) -> None:
        """`lost_motion_deg` is the part of `setpoint_deg` that only takes up backlash."""
        self.setpoint_deg = setpoint_deg
        self.lost_motion_deg = np.zeros(2) if lost_motion_deg is None else lost_motion_deg
        self._is_slow = is_slow
        if blocked_axis is not None:
            self.reason = Diagnostic(Code.MANUAL_AT_LIMIT, {"joint": JOINT_NAMES[blocked_axis]})

    def step(self, context: ControlContext) -> Setpoint:
        return Setpoint(self.setpoint_deg, self._is_slow)
