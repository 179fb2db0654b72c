"""The controller: a function of time, observations and requests, with no I/O, threads or clock."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from headctl.control import messages
from headctl.control.actuators.base import Actuator
from headctl.control.actuators.position import PositionActuator
from headctl.control.actuators.velocity import VelocityActuator
from headctl.control.candidates import convert_box_to_zone_deg, pick_target
from headctl.control.diagnosis import diagnose_model_change
from headctl.control.limits import Limiter
from headctl.control.manual_moves import ManualRequest, create_manual_state
from headctl.control.messages import Action, FitJob, FitResult, Report, Request, SpeedSteps
from headctl.control.reporting import create_report
from headctl.control.settings import FollowSettings
from headctl.control.state_machine import StateMachine
from headctl.control.states.base import Setpoint
from headctl.control.states.manual import ManualState
from headctl.control.trainer import Trainer
from headctl.diagnostics import Code, Diagnostic
from headctl.errors import Refused
from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.estimator import Estimator
from headctl.estimation.zones import CENTRE_AIM
from headctl.learning.model import HeadModel
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.observation import FramePrediction, Observation
from headctl.tuning import get_config
from headctl.types import Pair

# With no frame for this long, the loop steps without one, since the target keeps moving.
MAX_STEP_INTERVAL_S = 0.045


@dataclass(frozen=True)
class ControllerConfig:
    # Before the warning: a rough first gain looks like base motion, until a refit corrects it.
    min_base_motion_s: float = 5.0


class Controller:
    """Each step runs the estimator, the state machine, the actuator and the trainer."""

    def __init__(
        self,
        settings: FollowSettings,
        servo_limits_deg: tuple[Pair, Pair],
        start_deg: Pair | None = (0.0, 0.0),
        head_model: HeadModel | None = None,
        archived_models: Iterable[HeadModel] = (),
        step_counts: SpeedSteps | None = None,
        seed: int = 0,
    ) -> None:
        """`start_deg` is the setpoint that the servos hold, or None if they are unpowered.

        `archived_models` are of this rig's other mountings. A PTZ camera has `step_counts`: the
        numbers of its pan, tilt and zoom speeds.
        """
        self._step_counts = step_counts
        model = head_model if head_model and self._is_compatible(head_model) else None
        self._trainer = trainer = Trainer(model, filter(self._is_compatible, archived_models))
        camera = CameraPoseEstimator(trainer)
        self.actuator: Actuator
        if step_counts:
            limiter = Limiter(servo_limits_deg, settings, _convert_reported_pose(start_deg, model))
            self.actuator = VelocityActuator(limiter, trainer, camera, step_counts)
        else:
            limiter = Limiter(servo_limits_deg, settings, start_deg)
            self.actuator = PositionActuator(limiter, trainer, is_torque_disabled=start_deg is None)
        self.estimator = Estimator(trainer, camera, self.actuator.joints)
        trainer.attach_estimator(self.estimator)
        self._machine = StateMachine(settings, trainer, self.estimator, self.actuator, seed)
        self._configure_zones()

    @property
    def head_model(self) -> HeadModel | None:
        """None if there is no model, or if it has never been valid."""
        return None if self._trainer.is_model_provisional else self._trainer.model

    @property
    def target_loop(self) -> TargetLoop | None:
        """While a gas is learned from nothing."""
        return self._machine.training.target_loop if self._machine.training else None

    @property
    def settings(self) -> FollowSettings:
        return self._machine.settings

    @property
    def is_stopped(self) -> bool:
        return self._machine.is_stopped

    def predict_frame(self, index: int, arrival_s: float) -> FramePrediction:
        return self.estimator.predict_frame(index, arrival_s)

    def get_report(self) -> Report:
        return create_report(self._machine, self.estimator, self.actuator, self._trainer)

    def step(
        self, now_s: float, observation: Observation | None, requests: Iterable[Request] = ()
    ) -> Action:
        """Run `compute_command` and then `create_fit_job`, and return both results."""
        action = self.compute_command(now_s, observation, requests)
        job = self.create_fit_job()
        return replace(action, fit_job=job) if job else action

    def compute_command(
        self, now_s: float, observation: Observation | None, requests: Iterable[Request] = ()
    ) -> Action:
        """Run the part of a step that the command depends on. The action has no fit job."""
        machine = self._machine
        actuator = self.actuator
        for request in requests:
            self.handle_request(now_s, request)
        is_frame_frozen = bool(
            observation
            and observation.is_duplicate_frame
            and self.predict_frame(observation.frame_index, observation.time_s).has_background_shift
        )
        if actuator.begin_step(now_s, observation, is_frame_frozen, machine.activity):
            machine.enter_override_state()
        machine.advance_time(now_s)
        actuator.joints.predictor.advance_time(now_s)
        if observation:
            self.estimator.update(observation, self.settings)

        if machine.fault or machine.is_stopped:
            actuator.hold_position(now_s)
        else:
            if observation:
                self._learn_from_frame(now_s)
            if actuator.is_torque_disabled:
                actuator.apply_setpoint(Setpoint(), now_s, machine.dt_s)
            else:
                machine.step()
        return actuator.finish_step(machine.create_context, machine.activity)

    def create_fit_job(self) -> FitJob | None:
        """Return a job if one is due. Call this once after each `compute_command`.

        Collecting a job's samples takes longer than the rest of a step, so send the command first.
        """
        machine = self._machine
        if machine.fault or machine.is_stopped:
            return None
        return self._trainer.create_job(machine.now_s, machine.activity.is_identifying)

    def _learn_from_frame(self, now_s: float) -> None:
        machine = self._machine
        monitor = self.estimator.monitor
        self._trainer.add_frame()
        if not self._trainer.is_model_valid:
            return
        reached_deg = self.actuator.joints.get_reached_deg(monitor.last_response_deg)
        machine.joint_range.update(now_s, reached_deg, monitor.stalled_directions)
        if monitor.base_motion.moving_duration_s > get_config(ControllerConfig).min_base_motion_s:
            machine.transient_warnings.add_warning(now_s, Diagnostic(Code.BASE_MOVING))
        is_manual = isinstance(machine.state, ManualState)
        if monitor.confirm_manual_change(is_manual, self.actuator.joints.predictor.settled_s):
            self._trainer.invalidate_model()

    def handle_request(self, now_s: float, request: Request) -> None:
        """Raise Refused or ValueError, having changed nothing, if the request cannot be met."""
        machine = self._machine
        target = self.estimator.target
        self._check_request(request)
        self.actuator.advance_time(now_s)
        match request:
            case messages.Stop():
                machine.enter_stopped_state()
            case messages.Track():
                estimate = self.estimator.get_estimate()
                keeps_tracks = estimate.target or estimate.observation.is_single_instance
                if machine.enter_automatic_mode() and not keeps_tracks:
                    target.drop_tracks()
            case messages.Home() | messages.Move() | messages.Look() | messages.Jog():
                estimate = self.estimator.get_estimate()
                is_valid = self._trainer.is_model_valid
                machine.enter_manual_state(
                    create_manual_state(
                        request, machine.state, estimate, self.actuator.limiter, is_valid
                    )
                )
            case messages.Learn(round_count, "target"):
                machine.cancel_training()
                machine.enter_target_loop(round_count)
                machine.reset_joint_range()
            case messages.Learn(round_count):
                self._load_model(None)
                machine.enter_training_mode(round_count)
            case messages.Practise(round_count):
                if self.target_loop:
                    machine.cancel_training()
                if not machine.training:
                    self._trainer.save_plant_model()
                machine.enter_training_mode(round_count)
            case messages.LoadModel(model):
                self.actuator.handle_model_load()
                self._load_model(model)
                machine.restart_automatic_mode()
            case messages.Pick():
                pick_target(request, self.estimator)
                machine.restart_automatic_mode()
            case messages.CancelPick():
                target.selector.cancel_pick()
            case messages.RestoreZoneAims(zone_aims):
                target.zones.set_aims(zone_aims)
                self._configure_zones()
            case messages.AddIgnoreZone(box):
                corners_deg = convert_box_to_zone_deg(box, self.estimator)
                target.zones.set_aims(((corners_deg, CENTRE_AIM),))
                self._apply_setting_changes(
                    {"ignore_zones_deg": (*self.settings.ignore_zones_deg, corners_deg)}
                )
            case messages.Configure(changes):
                self._apply_setting_changes(changes)
            case messages.ServosRestarted(setpoint_deg):
                self.actuator.handle_servo_restart(now_s, setpoint_deg)
                self._trainer.restart_estimation()
                machine.reset_joint_range()
                machine.restart_automatic_mode()
            case messages.DeviceFault():
                self._set_fault(request)
            case messages.PositionReport(pose_deg):
                self.actuator.handle_position_report(now_s, pose_deg)
            case FitResult():
                self._apply_fit(request)

    def _check_request(self, request: Request) -> None:
        if isinstance(request, messages.LoadModel) and not self._is_compatible(request.head_model):
            raise ValueError("that head was learned on another kind of rig")
        if (
            isinstance(request, messages.Learn | messages.Practise | ManualRequest)
            and self.is_stopped
        ):
            raise Refused("the head is stopped, and stays so until it is told to track")
        if isinstance(request, messages.Learn) and request.source == "target" and self._step_counts:
            raise Refused("source `target` needs servos that take angles, and not a PTZ camera")
        if isinstance(request, ManualRequest) and self._machine.fault:
            raise Refused(f"the head cannot move: {self._machine.fault.text}")

    def _is_compatible(self, model: HeadModel) -> bool:
        table_sizes = tuple(len(table.log_rates) for table in model.speed_tables or ())
        return not self._step_counts or table_sizes == tuple(self._step_counts[:2])

    def _apply_setting_changes(self, changes: dict[str, Any]) -> None:
        self._machine.apply_settings(
            FollowSettings.model_validate(self.settings.model_dump() | changes)
        )
        self._configure_zones()

    def _configure_zones(self) -> None:
        self.estimator.target.zones.set_active_zones(
            self.settings.ignore_zones_deg, self.settings.aim
        )

    def _load_model(self, model: HeadModel | None) -> None:
        self._machine.cancel_training()
        self._trainer.load_model(model)
        self._machine.reset_joint_range()

    def _set_fault(self, request: messages.DeviceFault) -> None:
        machine = self._machine
        if request.is_camera_fault and not machine.fault:
            self.actuator.handle_camera_dropout()
        machine.fault = None
        if request.reason:
            machine.fault = Diagnostic(Code(request.code), {"detail": request.reason})
        self._trainer.restart_estimation()
        machine.restart_automatic_mode()

    def _apply_fit(self, result: FitResult) -> None:
        machine = self._machine
        trainer = self._trainer
        previous = trainer.model
        was_valid = trainer.is_model_valid
        was_provisional = trainer.is_model_provisional
        limits_deg = self.actuator.limiter.limits_deg
        trainer.apply_result(
            result, machine.joint_range.apply_obstructions(machine.now_s, limits_deg)
        )
        model = trainer.model
        if was_valid or not (model and trainer.is_model_valid):
            return
        max_drift_s = math.inf if was_provisional else trainer.config.max_delay_drift_s
        change = previous and diagnose_model_change(previous, model, max_drift_s)
        if change:
            machine.transient_warnings.add_warning(machine.now_s, change)
        if change or machine.dead_axes or not previous:  # that explains the stalls
            machine.joint_range.clear_obstructions()
        self.actuator.handle_model_validation(is_first_model=previous is None)


def _convert_reported_pose(pose_deg: Pair | None, model: HeadModel | None) -> Pair:
    """Return a PTZ camera's reported pose in the directions of its speed steps."""
    pan_deg, tilt_deg = pose_deg or (0.0, 0.0)
    if not (model and model.speed_tables):
        return pan_deg, tilt_deg
    pan_sign, tilt_sign = (table.position_feedback_sign or 1 for table in model.speed_tables)
    return pan_sign * pan_deg, tilt_sign * tilt_deg
