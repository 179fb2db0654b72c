"""The actuator interfaces that the loop requires, and senders that tolerate a driver's errors."""

import math
from typing import Protocol, runtime_checkable

from headctl.control.messages import Action, PositionReport, ServosRestarted, SpeedSteps
from headctl.error_counter import ErrorCounter
from headctl.types import Pair

ZERO_SPEED_STEPS = (0, 0, 0)


class Servos(Protocol):
    """Two position-controlled joints. Angles are in nominal degrees from each joint's centre.

    Optional members:
    - `fault`: a message while setpoints are not delivered, and otherwise None.
    - `warning`: a message for the status, or None.
    - `hold()`: for a driver that restores its setpoint after a power loss. It disables that until
      the next `move`, and returns what `start` would return.
    """

    @property
    def limits_deg(self) -> tuple[Pair, Pair]: ...

    def start(self) -> Pair | None:
        """Connect without moving. Return the held setpoint, or None if torque is disabled."""

    def move(self, setpoint_deg: Pair, /) -> None:
        """Send a (pan, tilt) setpoint. This call must not block."""

    def close(self) -> None: ...


@runtime_checkable
class Motors(Protocol):
    """Two velocity-controlled joints and a zoom, as on a PTZ camera."""

    @property
    def limits_deg(self) -> tuple[Pair, Pair]: ...

    @property
    def steps(self) -> SpeedSteps:
        """The number of speed steps of pan, tilt and zoom."""

    def start(self) -> Pair | None:
        """Connect without moving. Return the pose, or None if the device reports none."""

    def set_speed_steps(self, steps: SpeedSteps, force_stop: bool = False) -> None:
        """Set the signed speed steps. This is called on every control step, and must not block.

        With `force_stop`, send a stop even if the motors are assumed to be stopped.
        """

    def poll_position(self) -> Pair | None:
        """Return the pose reported since the previous call, or None."""

    def close(self) -> None: ...


class VelocitySender:
    """Sends each action's speed steps to `Motors`."""

    def __init__(self, motors: Motors) -> None:
        self._motors = motors
        self._error_counter = ErrorCounter("the PTZ driver")
        self._is_stopped = False

    def start(self) -> Pair | None:
        return _sanitise_angles(self._motors.start())

    @property
    def fault(self) -> str | None:
        return self._error_counter.fault or getattr(self._motors, "fault", None)

    def send_action(self, action: Action, is_stopped: bool) -> None:
        steps = ZERO_SPEED_STEPS if is_stopped else action.speed_steps
        force_stop = is_stopped and not self._is_stopped
        with self._error_counter.suppress_errors():
            self._motors.set_speed_steps(steps, force_stop)
            self._is_stopped = is_stopped

    def poll_feedback(self) -> PositionReport | None:
        pose_deg = _sanitise_angles(self._motors.poll_position())
        return PositionReport(pose_deg) if pose_deg else None


class SetpointSender:
    """Sends each action's setpoint to `Servos`. A failed send is retried, except while stopped."""

    def __init__(self, servos: Servos) -> None:
        self._servos = servos
        self._error_counter = ErrorCounter("the servo driver")
        self._held_setpoint_deg: Pair | None = None
        self._pending_setpoint_deg: Pair | None = None
        self._is_holding = True  # from start-up or a stop, until the next setpoint is delivered

    def start(self) -> Pair | None:
        self._held_setpoint_deg = _sanitise_angles(self._servos.start())
        return self._held_setpoint_deg

    @property
    def fault(self) -> str | None:
        return self._error_counter.fault or getattr(self._servos, "fault", None)

    def send_action(self, action: Action, is_stopped: bool) -> None:
        if action.setpoint_deg:
            self._pending_setpoint_deg = action.setpoint_deg
        if is_stopped:
            self._is_holding = True
        elif self._pending_setpoint_deg:
            with self._error_counter.suppress_errors():
                self._servos.move(self._pending_setpoint_deg)
                self._held_setpoint_deg = self._pending_setpoint_deg
                self._pending_setpoint_deg = None
                self._is_holding = False

    def poll_feedback(self) -> ServosRestarted | None:
        """While holding, keep restarted servos at their new angles, and report those angles."""
        if not self._is_holding:
            return None
        hold_servos = getattr(self._servos, "hold", None)
        if not hold_servos:
            return None
        previous_setpoint_deg = self._held_setpoint_deg
        self._held_setpoint_deg = _sanitise_angles(hold_servos())
        if self._held_setpoint_deg == previous_setpoint_deg:
            return None
        self._pending_setpoint_deg = None
        return ServosRestarted(self._held_setpoint_deg)


def _sanitise_angles(angles_deg: Pair | None) -> Pair | None:
    """Return a driver's angles as two floats, or None unless they are two finite numbers."""
    if angles_deg is None or len(angles_deg) != 2 or not all(map(math.isfinite, angles_deg)):
        return None
    return float(angles_deg[0]), float(angles_deg[1])
