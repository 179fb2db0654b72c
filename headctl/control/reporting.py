"""The controller's state, for the status."""

import math
from functools import partial

import numpy as np

from headctl.control.actuators.base import Actuator
from headctl.control.candidates import is_any_candidate_present, list_candidates, project_zones_px
from headctl.control.diagnosis import diagnose_dead_joint
from headctl.control.messages import Bearing, Mode, Report
from headctl.control.state_machine import StateMachine
from headctl.control.states.manual import ManualState
from headctl.control.trainer import Trainer
from headctl.diagnostics import Code, Diagnostic
from headctl.estimation.estimator import Estimator
from headctl.estimation.state_estimate import StateEstimate
from headctl.estimation.tracks import TRACK_LOST_TIMEOUT_S
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.types import JOINT_NAMES, Pair

TARGET_LOOP_PROGRESS = 0.95  # the rest is identification
TARGET_LOOP_PROGRESS_MOVE_COUNT = 40


def create_report(
    machine: StateMachine, estimator: Estimator, actuator: Actuator, trainer: Trainer
) -> Report:
    is_model_valid = trainer.is_model_valid
    is_provisional = trainer.is_model_provisional
    estimate = estimator.get_estimate()
    fault = machine.fault
    mode = machine.state.mode
    reason = machine.state.reason
    warnings = _list_warnings(machine, actuator, estimate, is_model_valid)
    if fault and machine.is_stopped:
        warnings.insert(0, fault)
    elif fault:
        mode = Mode.FAULT
        reason = fault
    target = None if fault else estimate.target
    picked = estimator.target.selector.picked_track
    reference_scale = estimate.observation.reference_scale
    is_tracking = machine.state.mode is Mode.TRACKING
    gas = machine.gas
    zones = tuple(estimator.target.zones.active_zones)
    return Report(
        mode=mode,
        reason=reason.text,
        reason_code=reason.code,
        pose_deg=tuple(actuator.pose_deg.tolist()),
        target=target.detection if target else None,
        error_px=math.hypot(*target.error_px.tolist()) / reference_scale if target else None,
        prediction_px=_predict_target_px(estimator, estimate) if is_tracking else None,
        progress=_get_progress(machine, estimate, is_provisional),
        warnings=tuple(warning.text for warning in warnings),
        warning_codes=tuple(warning.code for warning in warnings),
        candidates=() if fault else list_candidates(estimator),
        is_candidate_present=is_any_candidate_present(estimator) and not fault,
        project_zones_px=partial(
            project_zones_px, zones, estimate.model, estimate.pose.joints_deg, estimate.geometry
        ),
        bearing=None if fault else _get_bearing(estimator, estimate),
        picked_id=picked.id if picked and picked in estimator.target.tracker.tracks else None,
        is_model_valid=is_model_valid,
        gas_sample_count=gas.sample_count if gas else 0,
        mean_reward_px=gas.mean_reward_px if gas and math.isfinite(gas.mean_reward_px) else None,
        zone_aims=estimator.target.zones.aims,
    )


def _list_warnings(
    machine: StateMachine, actuator: Actuator, estimate: StateEstimate, is_model_valid: bool
) -> list[Diagnostic]:
    warnings = machine.transient_warnings.list_active_warnings(machine.now_s)
    if is_model_valid:
        warnings += [
            Diagnostic(
                Code.JOINT_OBSTRUCTED,
                {"joint": JOINT_NAMES[obstruction.axis], "angle_deg": obstruction.angle_deg},
            )
            for obstruction in machine.joint_range.list_obstructions(machine.now_s)
        ]
    warnings += [
        diagnose_dead_joint(axis, actuator.limiter.limits_deg) for axis in machine.dead_axes
    ]
    warnings += actuator.list_warnings()
    if estimate.model and not is_model_valid and isinstance(machine.state, ManualState):
        warnings.append(Diagnostic(Code.MOUNTING_UNVERIFIED))
    return warnings


def _get_progress(machine: StateMachine, estimate: StateEstimate, is_provisional: bool) -> float:
    """With practice, identification counts for the first tenth."""
    training = machine.training
    if training and training.target_loop:
        return _get_target_loop_progress(training.target_loop) / (10 if training.round_count else 1)
    if is_provisional:
        return TARGET_LOOP_PROGRESS / (10 if training else 1)
    progress = machine.state.progress or float(estimate.model is not None)
    if training:
        return progress / 10 + 0.89 * training.completed_count / (training.round_count + 1)
    return progress


def _get_target_loop_progress(loop: TargetLoop) -> float:
    """Rise with every move, since the number of moves is not known in advance."""
    return -TARGET_LOOP_PROGRESS * math.expm1(-loop.move_count / TARGET_LOOP_PROGRESS_MOVE_COUNT)


def _predict_target_px(estimator: Estimator, estimate: StateEstimate) -> Pair:
    frame_s = estimate.pose.time_s
    position = estimate.trajectory.predict_positions(
        np.array([frame_s + estimate.plant_model.delay_s])
    )[0]
    return estimator.target.project_position(position, frame_s)


def _get_bearing(estimator: Estimator, estimate: StateEstimate) -> Bearing | None:
    if not (estimate.model and estimate.last_measurement) or estimate.lost_s > TRACK_LOST_TIMEOUT_S:
        return None
    velocity_deg_s = [0.0, 0.0]
    if estimate.rest_position is None:
        velocity_px_s = estimator.target.predictor.estimate_velocity()
        velocity_deg_s = (velocity_px_s / estimate.px_per_deg).tolist()
    return Bearing(*estimate.last_measurement.angles_deg.tolist(), *velocity_deg_s)
