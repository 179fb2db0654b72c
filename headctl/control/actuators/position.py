"""Servos, which take angles."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headctl.control.actuators.base import Activity, Actuator
from headctl.control.actuators.brownout import BrownoutDetector
from headctl.control.limits import Limiter
from headctl.control.messages import Action
from headctl.control.planner import solve_mpc
from headctl.control.states.base import ControlContext, ReferenceTrajectory, Setpoint
from headctl.control.trainer import Trainer
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.joint_estimator import PositionJointEstimator
from headctl.observation import Observation
from headctl.tuning import get_config
from headctl.types import Array, Pair


@dataclass(frozen=True)
class PositionActuatorConfig:
    # After a change of target: a quick turn would blur both it and the feature points.
    slow_switch_s: float = 0.5


class PositionActuator(Actuator):
    joints: PositionJointEstimator

    def __init__(self, limiter: Limiter, trainer: Trainer, is_torque_disabled: bool) -> None:
        super().__init__(limiter)
        self.joints = PositionJointEstimator(limiter.setpoint_deg)
        self.is_torque_disabled = is_torque_disabled
        self._trainer = trainer
        self._brownout = BrownoutDetector()
        self._command_deg: Pair | None = None

    @property
    def pose_deg(self) -> Array:
        return self.limiter.setpoint_deg

    def begin_step(
        self,
        now_s: float,
        observation: Observation | None,
        is_frame_frozen: bool,
        activity: Activity,
    ) -> bool:
        self._command_deg = None
        if observation:
            self._brownout.add_frame(now_s)
        return False

    def apply_setpoint(self, setpoint: Setpoint, now_s: float, dt_s: float) -> None:
        previous_deg = self.limiter.setpoint_deg
        next_deg = self.limiter.update_setpoint(now_s, setpoint.angles_deg, setpoint.is_slow)
        if not self.is_torque_disabled and (next_deg == previous_deg).all():
            return
        self.is_torque_disabled = False
        self._command_deg = tuple(next_deg.tolist())
        self._brownout.add_move(now_s, next_deg - previous_deg, dt_s)
        effective_deg = np.where(
            self._trainer.active_joint_mask, next_deg, self.joints.commanded_deg
        )
        self.joints.predictor.add_command(now_s, tuple(effective_deg.tolist()))

    def follow_trajectory(
        self, trajectory: ReferenceTrajectory, bounds_deg: Array, context: ControlContext
    ) -> None:
        now_s = context.now_s
        previous_deg = context.setpoint_deg
        reference_deg = self.shape_reference(trajectory, bounds_deg, context.settings.style)
        is_slow = (
            now_s - context.estimate.switched_s < get_config(PositionActuatorConfig).slow_switch_s
        )
        max_step_deg = self.limiter.get_max_step_deg(now_s, is_slow)
        bounds_deg = bounds_deg.clip(previous_deg - max_step_deg, previous_deg + max_step_deg)
        angles_deg = solve_mpc(
            self.joints.predictor, now_s, context.dt_s, reference_deg, previous_deg, bounds_deg
        )
        self.apply_setpoint(Setpoint(angles_deg), now_s, context.dt_s)

    def finish_step(
        self, create_context: Callable[[], ControlContext], activity: Activity
    ) -> Action:
        return Action(self._command_deg)

    def list_warnings(self) -> list[Diagnostic]:
        if not self._brownout.is_detected:
            return []
        return [Diagnostic(Code.BROWNOUT, {"speed_deg_s": self._brownout.max_speed_deg_s})]

    def handle_servo_restart(self, now_s: float, setpoint_deg: Pair | None) -> None:
        self.is_torque_disabled = setpoint_deg is None
        limiter = self.limiter
        limiter.setpoint_deg = np.array(
            setpoint_deg or limiter.clip_pose(limiter.setpoint_deg), float
        )
        self.joints.restart_predictor(now_s, limiter.setpoint_deg)

    def handle_camera_dropout(self) -> None:
        self._brownout.add_dropout()
        self.limiter.supply_limit_deg_s = self._brownout.max_speed_deg_s
