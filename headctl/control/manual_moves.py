"""From a manual request to the state that carries it out."""

import math

import numpy as np

from headctl.control.limits import Limiter
from headctl.control.messages import Home, Jog, Look, Move
from headctl.control.states.base import State
from headctl.control.states.manual import ManualState
from headctl.diagnostics import Code, Diagnostic
from headctl.errors import Refused
from headctl.estimation.state_estimate import StateEstimate
from headctl.types import Array

ManualRequest = Home | Move | Look | Jog

# The view may slide along a limit if it then turns within this angle of the requested direction.
# Over 45°, one of two perpendicular arrows slides at any roll. The excess covers the model's error,
# which is up to 6.4° at a pose that the gas has visited once.
MAX_DEVIATION_DEG = 52.0


def create_manual_state(
    request: ManualRequest,
    state: State,
    estimate: StateEstimate,
    limiter: Limiter,
    is_model_valid: bool,
) -> ManualState:
    """Raise ValueError for a move beyond a limit, and Refused if a needed model is not valid."""
    if isinstance(request, Home):
        return ManualState(limiter.home_deg)
    # Relative requests start where the earlier ones will end, so that quick requests add up.
    pending_deg = limiter.clip_pose(
        state.setpoint_deg if isinstance(state, ManualState) else limiter.setpoint_deg
    )
    if isinstance(request, Move):
        return _create_move(request, pending_deg, limiter)
    if estimate.model is None or estimate.observation.frame_index < 0:
        raise Refused("it cannot turn the view until learning has finished: track first")
    if not is_model_valid:
        raise Refused(f"it cannot turn the view: {Diagnostic(Code.MOUNTING_UNVERIFIED).text}")
    if isinstance(request, Look):
        offset_px = estimate.geometry.convert_to_error_px((request.x, request.y))
        return _create_image_offset_move(
            offset_px, estimate.pose.joints_deg, limiter.setpoint_deg, estimate, limiter
        )
    offset_px = np.ptp(estimate.geometry.edges_px, axis=0) * (request.right, request.down)
    pose_deg = (
        pending_deg - state.lost_motion_deg if isinstance(state, ManualState) else pending_deg
    )
    return _create_image_offset_move(offset_px, pose_deg, pending_deg, estimate, limiter)


def _create_move(request: Move, pending_deg: Array, limiter: Limiter) -> ManualState:
    setpoint_deg = pending_deg.copy()
    for axis, name in enumerate(("pan_deg", "tilt_deg")):
        angle_deg = getattr(request, name)
        if angle_deg is None:
            continue
        if request.relative:
            angle_deg += pending_deg[axis]
        low_deg, high_deg = limiter.limits_deg[:, axis]
        if not low_deg - 1e-9 <= angle_deg <= high_deg + 1e-9:
            raise ValueError(
                f"{name}: {angle_deg:g}° is beyond the limits, {low_deg:g}° to {high_deg:g}°"
            )
        setpoint_deg[axis] = angle_deg
    return ManualState(setpoint_deg)


def _create_image_offset_move(
    offset_px: Array,
    pose_deg: Array,
    previous_deg: Array,
    estimate: StateEstimate,
    limiter: Limiter,
) -> ManualState:
    """Turn by `offset_px` from `pose_deg` in one step of the gas, as far as the limits allow."""
    assert estimate.model
    gas = estimate.model.gas
    max_lost_motion_deg = estimate.model.plant_model.lost_motion_deg
    step_deg = gas.predict_step_deg(offset_px, pose_deg)
    lost_motion_deg = np.tanh(step_deg * estimate.px_per_deg / 2) * max_lost_motion_deg / 2
    is_movable = estimate.model.active_joint_mask & np.less(*limiter.limits_deg)
    requested_deg = np.where(
        is_movable, pose_deg + step_deg + lost_motion_deg, limiter.clip_pose(previous_deg)
    )
    setpoint_deg = limiter.clip_pose(requested_deg)
    clipped_deg = np.minimum(abs(requested_deg - setpoint_deg), abs(step_deg))

    blocked_axis = int((clipped_deg * estimate.px_per_deg).argmax()) if clipped_deg.any() else None
    if blocked_axis is not None:
        reachable_px = gas.predict_error_px(step_deg - np.sign(step_deg) * clipped_deg, pose_deg)
        if not _is_aligned(offset_px, reachable_px):  # stop where the path meets the limit
            move_deg = requested_deg - previous_deg
            allowed_deg = (setpoint_deg - previous_deg)[blocked_axis]
            fraction = allowed_deg / move_deg[blocked_axis] if move_deg[blocked_axis] else 0.0
            setpoint_deg = limiter.clip_pose(previous_deg + fraction * move_deg)

    lost_motion_deg = np.where(
        setpoint_deg == previous_deg, setpoint_deg - pose_deg, lost_motion_deg
    )
    return ManualState(
        setpoint_deg,
        is_slow=False,
        blocked_axis=blocked_axis,
        lost_motion_deg=lost_motion_deg.clip(-max_lost_motion_deg, max_lost_motion_deg),
    )


def _is_aligned(first_px: Array, second_px: Array) -> bool:
    min_cosine = math.cos(math.radians(MAX_DEVIATION_DEG))
    return bool(first_px @ second_px > min_cosine * math.hypot(*first_px) * math.hypot(*second_px))
