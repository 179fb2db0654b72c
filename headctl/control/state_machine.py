"""Every transition between states, and every entry action."""

import math
from functools import cache

import numpy as np

from headctl.control.actuators.base import Activity, Actuator
from headctl.control.dead_joint import DeadJointTest
from headctl.control.diagnosis import TransientWarnings
from headctl.control.joint_range import JointRange
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.control.states.base import ControlContext, Event, Setpoint, State, TrainingProgress
from headctl.control.states.identify import IdentifyState
from headctl.control.states.idle import IdleState, StartupState
from headctl.control.states.manual import ManualState, OverrideState, StoppedState
from headctl.control.states.recovery import NoResponseState, RecoveryState
from headctl.control.states.scan import ScanState
from headctl.control.states.search import SearchState
from headctl.control.states.target_loop import TargetLoopState
from headctl.control.states.tracking import TrackingState
from headctl.control.states.training import TrainingSweepState
from headctl.control.trainer import Trainer
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.estimator import Estimator
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.types import JOINT_NAMES

MAX_LOOP_PERIOD_S = 1.0  # a longer interval between steps is a pause

ALARMS: dict[Event, type[State]] = {
    Event.MODEL_MISMATCH: RecoveryState,
    Event.NO_RESPONSE: NoResponseState,
}
TRANSITIONS: dict[type[State], dict[Event, type[State]]] = {
    StartupState: {Event.DONE: IdleState},
    IdleState: {
        Event.TARGET_FOUND: TrackingState,
        Event.MODEL_NEEDED: IdentifyState,
        Event.SCAN: ScanState,
        Event.TRAIN_ON_BACKGROUND: TrainingSweepState,
        Event.TRAIN_ON_TARGET: TargetLoopState,
        **ALARMS,
    },
    ScanState: {Event.DONE: IdleState, **ALARMS},
    IdentifyState: {
        Event.DONE: IdleState,
        Event.TARGET_LOST: IdleState,
        Event.NO_RESPONSE: NoResponseState,
    },
    TrainingSweepState: {Event.DONE: IdleState, **ALARMS},
    TargetLoopState: {Event.DONE: IdleState, **ALARMS},
    TrackingState: {Event.TARGET_LOST: SearchState, **ALARMS},
    SearchState: {Event.TARGET_FOUND: TrackingState, Event.DONE: IdleState, **ALARMS},
    RecoveryState: {Event.DONE: IdentifyState},
    NoResponseState: {Event.DONE: IdentifyState},
}


@cache
def _create_activity(state_type: type[State], mode: Mode, has_fault: bool) -> Activity:
    return Activity(
        mode=mode,
        is_passive=has_fault or issubclass(state_type, StoppedState | OverrideState),
        is_checking_model=issubclass(state_type, IdentifyState | RecoveryState),
        is_identifying=issubclass(state_type, IdentifyState),
    )


class StateMachine:
    """`TRANSITIONS` holds those that states cause. The `enter_` methods hold those from outside."""

    def __init__(
        self,
        settings: FollowSettings,
        trainer: Trainer,
        estimator: Estimator,
        actuator: Actuator,
        seed: int,
    ) -> None:
        self.settings = settings
        self.now_s = -math.inf
        self.dt_s = 0.0
        self.fault: Diagnostic | None = None  # of a device; it suspends every state
        self.training: TrainingProgress | None = None
        self.joint_range = JointRange(actuator.limiter.setpoint_deg)
        self.transient_warnings = TransientWarnings()
        self._trainer = trainer
        self._estimator = estimator
        self._actuator = actuator
        self._rng = np.random.default_rng(seed)
        self._check_reason = Diagnostic(Code.CHECKING_MOUNTING)
        self._dead_joint_test = DeadJointTest()
        self._state: State = StartupState(self.create_context(), None)

    @property
    def state(self) -> State:
        return self._state

    @property
    def is_stopped(self) -> bool:
        return isinstance(self._state, StoppedState)

    @property
    def is_user_controlled(self) -> bool:
        return isinstance(self._state, StoppedState | ManualState | OverrideState)

    @property
    def activity(self) -> Activity:
        return _create_activity(type(self._state), self._state.mode, self.fault is not None)

    @property
    def gas(self) -> HeadGas | None:
        if self.training and self.training.target_loop:
            return self.training.target_loop.gas
        return self._trainer.model.gas if self._trainer.model else None

    @property
    def dead_axes(self) -> list[int]:
        """The joints that are configured, but move nothing."""
        if not self._has_dead_joint:
            return []
        is_active = self._trainer.active_joint_mask.tolist()
        low_deg, high_deg = self._actuator.limiter.limits_deg.tolist()
        return [axis for axis in range(2) if not is_active[axis] and low_deg[axis] < high_deg[axis]]

    def advance_time(self, now_s: float) -> None:
        self.dt_s = min(now_s - self.now_s, MAX_LOOP_PERIOD_S)
        self.now_s = now_s

    def step(self) -> None:
        """Follow transitions until a state gives an output, and pass that to the actuator."""
        if self._is_testing_dead_joint:
            self._dead_joint_test.update(
                self.now_s, self._estimator.get_estimate(), self.dead_axes[0]
            )
            if self._dead_joint_test.has_responded:
                self._change_state(IdentifyState)
        while isinstance(output := self._state.step(context := self.create_context()), Event):
            self._change_state(TRANSITIONS[type(self._state)][output])

        if isinstance(output, Setpoint):
            self._actuator.apply_setpoint(
                self._add_dead_joint_test(output, context), self.now_s, self.dt_s
            )
        else:
            measurement = context.estimate.last_measurement
            step_deg = tuple(measurement.step_deg.tolist()) if measurement else (0.0, 0.0)
            bounds_deg = self.joint_range.get_explored_limits_deg(context.limits_deg, step_deg)
            self._actuator.follow_trajectory(output, bounds_deg, context)

    def create_context(self) -> ControlContext:
        limiter = self._actuator.limiter
        trainer = self._trainer
        estimate = self._estimator.get_estimate()
        limits_deg = self.joint_range.apply_obstructions(self.now_s, limiter.limits_deg)
        if self._has_dead_joint:
            # Both limits of a dead joint are at the angle of its test.
            test_deg = limiter.clip_pose(estimate.commanded_deg + self._dead_joint_test.offset_deg)
            limits_deg = np.where(trainer.active_joint_mask, limits_deg, test_deg)
        context = ControlContext(
            now_s=self.now_s,
            dt_s=self.dt_s,
            estimate=estimate,
            settings=self.settings,
            setpoint_deg=limiter.setpoint_deg,
            home_deg=limiter.home_deg,
            limits_deg=limits_deg,
            joint_range=self.joint_range,
            max_speed_deg_s=limiter.max_speed_deg_s,
            is_model_valid=trainer.is_model_valid,
            is_model_provisional=trainer.is_model_provisional,
            check_reason=self._check_reason,
            trial_fit=trainer.trial_fit,
            is_dynamic_scene=trainer.is_dynamic_scene,
            training=self.training,
            model_owner=trainer,
            rng=self._rng,
        )
        return self._actuator.restrict_context(context)

    def enter_stopped_state(self) -> None:
        self.cancel_training()
        self._state = StoppedState(self.create_context(), None)

    def enter_override_state(self) -> None:
        self.cancel_training()
        self._state = OverrideState(self.create_context(), None)

    def enter_manual_state(self, state: ManualState) -> None:
        self.cancel_training()
        self._state = state

    def enter_automatic_mode(self) -> bool:
        """Handle a request to track. Return True if that has restarted the machine."""
        needs_restart = (
            self.is_user_controlled
            or isinstance(self._state, NoResponseState)
            or bool(self.training)
        )
        self.cancel_training()
        self._dead_joint_test = DeadJointTest()
        if needs_restart:
            self._enter_startup_state()
        return needs_restart

    def enter_training_mode(self, round_count: int) -> None:
        limiter = self._actuator.limiter
        training = TrainingProgress(round_count, limiter.setpoint_deg, limiter.limits_deg)
        self.training = training if round_count else None
        self._enter_startup_state()

    def enter_target_loop(self, round_count: int) -> None:
        """Learn a gas from nothing, identify the plant, and then practise."""
        limiter = self._actuator.limiter
        loop = TargetLoop(HeadGas(seed=int(self._rng.integers(2**32))))
        self.training = TrainingProgress(
            round_count, limiter.setpoint_deg, limiter.limits_deg, target_loop=loop
        )
        self._trainer.suspend_model()
        self._enter_startup_state()

    def restart_automatic_mode(self) -> None:
        """Start again after a change of model, target or device, unless the user has control."""
        if not self.is_user_controlled:
            self._enter_startup_state()

    def apply_settings(self, settings: FollowSettings) -> None:
        was_within_limits = self._actuator.apply_settings(settings)
        self.settings = settings
        # The change may have removed the cause of a failed identification.
        if isinstance(self._state, NoResponseState) or not was_within_limits:
            self.restart_automatic_mode()

    def reset_joint_range(self) -> None:
        self.joint_range = JointRange(self._actuator.limiter.setpoint_deg)

    def _enter_startup_state(self) -> None:
        self._state = StartupState(self.create_context(), None)

    def _change_state(self, state_type: type[State]) -> None:
        previous = self._state
        is_model_check = issubclass(state_type, RecoveryState | IdentifyState)
        is_retry = state_type is IdentifyState and isinstance(previous, NoResponseState)
        if is_retry and not self._trainer.model:
            self._actuator.handle_identification_retry(previous.failed_attempt_count)
        if is_model_check:
            self._actuator.handle_model_check(is_first_recovery=state_type is RecoveryState)
        if state_type is RecoveryState:
            self.transient_warnings.clear_warnings()  # they rested on the model
            self._check_reason = self._diagnose_alarm()

        self._state = state_type(self.create_context(), previous)

        if is_model_check:
            self._trainer.invalidate_model()
            self._dead_joint_test = DeadJointTest()
        if state_type is NoResponseState and isinstance(previous, IdentifyState):
            self.joint_range.clear_obstructions()  # a loss of power explains the stalls
        if state_type is IdleState and isinstance(previous, TrainingSweepState | TargetLoopState):
            self._finish_training(previous.failure)

    def _finish_training(self, failure: Diagnostic | None) -> None:
        training = self.training
        assert training
        if failure:
            self.transient_warnings.add_warning(self.now_s, failure)
        if training.target_loop and not failure:
            loop = training.target_loop
            self._trainer.load_provisional_model(loop.gas, loop.dead_joint)
            training.target_loop = None
            if training.round_count:
                return
        elif not training.target_loop:
            self._trainer.restore_plant_model()
        self.cancel_training()

    def cancel_training(self) -> None:
        """If the target loop has not succeeded, the previous model is used again."""
        if self.training and self.training.target_loop:
            self._trainer.resume_model()
        self.training = None

    def _diagnose_alarm(self) -> Diagnostic:
        stalled_axes = np.flatnonzero(self._estimator.monitor.stalled_directions)
        if len(stalled_axes):
            return Diagnostic(Code.CHECKING_OBSTRUCTION, {"joint": JOINT_NAMES[stalled_axes[0]]})
        return Diagnostic(Code.CHECKING_MOUNTING)

    @property
    def _has_dead_joint(self) -> bool:
        model = self._trainer.model
        return model is not None and model.dead_joint is not None and self._trainer.is_model_valid

    @property
    def _is_testing_dead_joint(self) -> bool:
        return bool(self.dead_axes) and isinstance(self._state, IdleState | TrackingState)

    def _add_dead_joint_test(self, setpoint: Setpoint, context: ControlContext) -> Setpoint:
        if not self._is_testing_dead_joint:
            return setpoint
        angles_deg = context.setpoint_deg if setpoint.angles_deg is None else setpoint.angles_deg
        return Setpoint(
            np.where(self._trainer.active_joint_mask, angles_deg, context.limits_deg[0]),
            setpoint.is_slow,
        )
