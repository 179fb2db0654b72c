"""All that the controller knows about the kind of hardware."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headctl.control.actuators.smoothing import TrajectorySmoother
from headctl.control.limits import Limiter
from headctl.control.messages import Action, Mode
from headctl.control.settings import FollowSettings
from headctl.control.states.base import ControlContext, ReferenceTrajectory, Setpoint
from headctl.diagnostics import Diagnostic
from headctl.estimation.joint_estimator import JointEstimator
from headctl.observation import Observation
from headctl.types import Array, Pair


@dataclass(frozen=True)
class Activity:
    """What the state machine is doing."""

    mode: Mode
    is_passive: bool  # stopped, faulted or overridden: nothing may be sent
    is_checking_model: bool  # recovering or identifying
    is_identifying: bool


class Actuator(ABC):
    """Each control step calls `begin_step`, then one of `hold_position`, `apply_setpoint` and
    `follow_trajectory`, and then `finish_step`. The other methods are optional hooks."""

    joints: JointEstimator

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        self.is_torque_disabled = False
        self._smoother = TrajectorySmoother()

    @property
    @abstractmethod
    def pose_deg(self) -> Array:
        """For the status."""

    @abstractmethod
    def begin_step(
        self,
        now_s: float,
        observation: Observation | None,
        is_frame_frozen: bool,
        activity: Activity,
    ) -> bool:
        """Return True if another controller has moved the camera.

        `is_frame_frozen` means that `observation` is a duplicate despite a commanded move.
        """

    def hold_position(self, now_s: float) -> None:
        self.limiter.update_setpoint(now_s, None)

    @abstractmethod
    def apply_setpoint(self, setpoint: Setpoint, now_s: float, dt_s: float) -> None: ...

    @abstractmethod
    def follow_trajectory(
        self, trajectory: ReferenceTrajectory, bounds_deg: Array, context: ControlContext
    ) -> None: ...

    @abstractmethod
    def finish_step(
        self, create_context: Callable[[], ControlContext], activity: Activity
    ) -> Action:
        """Return the command. `create_context` gives the context after the state's step."""

    def shape_reference(
        self, trajectory: ReferenceTrajectory, bounds_deg: Array, style: str
    ) -> Array:
        """Return the trajectory within `bounds_deg`, and in the chosen style."""
        raised_deg = np.maximum(trajectory.angles_deg, bounds_deg[0])
        reference_deg: Array = np.minimum(raised_deg, bounds_deg[1])
        if style != "smooth":
            return reference_deg
        joints_deg = self.joints.get_delayed_angles_deg(math.inf)
        return self._smoother.smooth_trajectory(
            self.joints.predictor.time_s, reference_deg, joints_deg
        )

    def apply_settings(self, settings: FollowSettings) -> bool:
        """Return True if the setpoint was within the new limits."""
        self.limiter.apply_settings(settings)
        was_within_limits = self.limiter.is_within_limits
        if self.is_torque_disabled:  # the first pulse causes a jump, which must end within them
            self.limiter.setpoint_deg = self.limiter.home_deg
        return was_within_limits

    def restrict_context(self, context: ControlContext) -> ControlContext:
        """Narrow the limits and the speed that the states may use."""
        return context

    def list_warnings(self) -> list[Diagnostic]:
        return []

    def advance_time(self, now_s: float) -> None:
        """Called before each request."""

    def handle_position_report(self, now_s: float, pose_deg: Pair) -> None: ...

    def handle_servo_restart(self, now_s: float, setpoint_deg: Pair | None) -> None: ...

    def handle_camera_dropout(self) -> None: ...

    def handle_model_load(self) -> None:
        """Called before a model that the user has supplied takes effect."""

    def handle_model_check(self, is_first_recovery: bool) -> None:
        """Called on entry to each state that recovers or identifies."""

    def handle_identification_retry(self, failed_attempt_count: int) -> None:
        """Called only while there is no model."""

    def handle_model_validation(self, is_first_model: bool) -> None: ...
