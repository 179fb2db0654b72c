"""Run `TargetLoop` in time: make each move, wait until the target is at rest, and measure it."""

import math
import statistics
from collections import deque
from dataclasses import dataclass

import numpy as np

from headctl.control.limits import MAX_DT_S, SLOW_DEG_S, ramp_setpoint_deg
from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State
from headctl.diagnostics import Code, Diagnostic
from headctl.learning.model_events import GasReplacement
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.tuning import get_config
from headctl.types import Array

MOVES_PER_ROUND = 2  # of practice: away from the target, and back


@dataclass(frozen=True)
class TargetLoopStateConfig:
    rest_window_s: float = 0.12  # the target is at rest if it stays within the tolerance this long
    min_rest_frame_count: int = 3
    tolerance_px: float = 2.0  # for rest, and for a response; the detector's noise is added
    noise_sigmas: float = 2.5
    clear_response_ratio: float = 4.0  # over the tolerance: such a move's latency is reliable
    latency_margin_s: float = 0.3  # a response is overdue this long after the typical latency
    rest_timeout_s: float = 2.0  # after a move; then it gives no reward
    loss_timeout_s: float = 0.7  # with no target for this long, the move is reversed
    target_timeout_s: float = 15.0  # with none for this long, the loop fails
    max_unresponsive_count: int = 3  # of consecutive directions
    max_interruption_count: int = 8  # more than the rewarded moves since
    max_move_count: int = 400


@dataclass
class _Move:
    start_error_px: Array  # before any repeats of the move
    start_setpoint_deg: Array
    start_s: float
    sent_s: float = math.inf  # when the rate-limited setpoint arrived
    response_s: float = math.inf  # the first frame that showed the target move


class TargetLoopState(State):
    """With a valid model, this is practice at low texture. With none, it learns from nothing."""

    mode = Mode.LEARNING

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        training = context.training
        assert training
        self._training = training
        self._is_practice = training.target_loop is None
        if training.target_loop:
            self._loop = training.target_loop
            self._loop.record_interruption()
        else:
            assert context.estimate.model
            model = context.estimate.model.copy()
            self._loop = TargetLoop(model.gas, model.dead_joint)
        self.reason = Diagnostic(
            Code.PRACTISING_ON_TARGET if self._is_practice else Code.LEARNING_ON_TARGET
        )
        self._config = get_config(TargetLoopStateConfig)
        self._setpoint_deg = context.setpoint_deg
        self._move: _Move | None = None
        self._samples: deque[tuple[float, ...]] = deque()  # the target's time, x and y
        self._detected_s = self._wait_start_s = context.now_s
        self._earliest_frame_s = context.estimate.settled_s  # of a measurement
        self._latencies_s: deque[float] = deque(maxlen=5)
        self._best_distance_px = math.inf
        self._best_setpoint_deg = context.setpoint_deg  # at which the target was that near the aim
        self._interruption_count = 0
        self._reward_count = 0

    def step(self, context: ControlContext) -> Setpoint | Event:
        if self._is_practice and (alarm := context.alarm):
            return alarm
        if self._is_practice and (model := context.estimate.model):  # a zoom may have rescaled it
            base = model.gas.rule.base_inverse_jacobian_deg_per_px
            self._loop.gas.rule.base_inverse_jacobian_deg_per_px = base
        self._setpoint_deg = self._setpoint_deg.clip(*context.limits_deg)
        self._add_frame(context)
        if (context.setpoint_deg == self._setpoint_deg).all():
            if self._move:
                self._finish_move(context, self._move)
            elif (error_px := self._measure_error_px(context)) is not None:
                self._start_move(context, error_px, start_error_px=error_px)
            elif self._is_rest_overdue(context):
                self._interrupt_move(context)
            elif self._is_target_lost(context):  # it was last seen at the very edge
                self._setpoint_deg = self._best_setpoint_deg
        self.failure = self._diagnose_failure(context)
        if self.failure or self._is_complete:
            return Event.DONE
        return self._create_setpoint(context)

    def _create_setpoint(self, context: ControlContext) -> Setpoint:
        """Approach the end of the move at `SLOW_DEG_S`, for both joints together."""
        max_step_deg = SLOW_DEG_S * min(context.dt_s, MAX_DT_S)
        next_deg = ramp_setpoint_deg(
            context.setpoint_deg, self._setpoint_deg, max_step_deg, math.hypot
        )
        return Setpoint(next_deg, is_slow=True)

    @property
    def _is_complete(self) -> bool:
        if self._is_practice:
            return self._training.completed_count >= self._training.round_count
        return self._loop.has_converged

    def _diagnose_failure(self, context: ControlContext) -> Diagnostic | None:
        config = self._config
        if self._loop.unresponsive_count >= config.max_unresponsive_count:
            cause = Diagnostic(Code.NO_RESPONSE).text
        elif context.now_s - self._detected_s > config.target_timeout_s:
            cause = f"no target was in view for {config.target_timeout_s:g} s"
        elif self._interruption_count >= config.max_interruption_count:
            cause = "the target must hold still, and stay in view"
        elif self._loop.move_count > config.max_move_count and not self._is_practice:
            cause = f"it did not converge in {config.max_move_count} moves; hold the target still"
        else:
            return None
        return Diagnostic(Code.TARGET_LOOP_FAILED, {"cause": cause})

    def _add_frame(self, context: ControlContext) -> None:
        target = context.estimate.target
        samples = self._samples
        if not target or (samples and samples[-1][0] == target.pose.time_s):
            return
        time_s = target.pose.time_s
        self._detected_s = context.now_s
        samples.append((time_s, *target.error_px))
        if (move := self._move) and move.response_s == math.inf:
            shift_px = math.dist(target.error_px, move.start_error_px)
            if shift_px > self._get_tolerance_px(context) and time_s > move.start_s:
                move.response_s = time_s
        while (
            len(samples) > self._config.min_rest_frame_count
            and samples[1][0] <= time_s - self._config.rest_window_s
        ):
            samples.popleft()

    def _measure_error_px(self, context: ControlContext) -> Array | None:
        """Return the target's mean error, if it is at rest in frames that show the whole move."""
        samples = self._samples
        if len(samples) < self._config.min_rest_frame_count or not context.estimate.target:
            return None
        errors_px = np.array(samples)[:, 1:]
        mean_px: Array = errors_px.mean(axis=0)
        is_at_rest = np.abs(errors_px - mean_px).max() < self._get_tolerance_px(context) / 2
        return mean_px if is_at_rest and samples[0][0] >= self._earliest_frame_s else None

    def _get_tolerance_px(self, context: ControlContext) -> float:
        config = self._config
        return config.tolerance_px + config.noise_sigmas * context.estimate.detector_noise_px

    def _get_pose_deg(self, context: ControlContext) -> Array:
        return context.estimate.pose.joints_deg if self._is_practice else context.setpoint_deg

    def _is_target_lost(self, context: ControlContext) -> bool:
        timeout_s = self._config.loss_timeout_s + context.estimate.frame_period_s
        return context.now_s - max(self._detected_s, self._wait_start_s) > timeout_s

    def _is_rest_overdue(self, context: ControlContext) -> bool:
        timeout_s = self._config.rest_timeout_s + context.estimate.frame_period_s * 6
        return context.now_s - self._wait_start_s > timeout_s and bool(context.estimate.target)

    def _start_move(self, context: ControlContext, error_px: Array, start_error_px: Array) -> None:
        """Move from `error_px`. The response is measured from `start_error_px`."""
        pose_deg = self._get_pose_deg(context)
        limits_deg = context.limits_deg + pose_deg - context.setpoint_deg  # they bound the setpoint
        edges_px = context.estimate.geometry.edges_px
        move_deg = self._loop.choose_move_deg(error_px, pose_deg, limits_deg, edges_px)
        if math.hypot(*error_px) < self._best_distance_px:
            self._best_distance_px = math.hypot(*error_px)
            self._best_setpoint_deg = context.setpoint_deg
        self._move = _Move(start_error_px, context.setpoint_deg, context.now_s)
        self._setpoint_deg = (context.setpoint_deg + move_deg).clip(*context.limits_deg)
        self._earliest_frame_s = math.inf

    def _finish_move(self, context: ControlContext, move: _Move) -> None:
        """Reward `move` and start the next, once the target is at rest."""
        config = self._config
        estimate = context.estimate
        if move.sent_s == math.inf:
            move.sent_s = self._wait_start_s = context.now_s
        self._earliest_frame_s = move.sent_s + self._estimate_latency_s(context, move)
        error_px = self._measure_error_px(context)

        if self._is_target_lost(context):
            self._interrupt_move(context, return_deg=move.start_setpoint_deg)
        elif estimate.switched_s > move.start_s or self._is_rest_overdue(context):
            self._interrupt_move(context)
        elif error_px is not None:
            shift_px = math.dist(error_px, move.start_error_px)
            if shift_px < self._get_tolerance_px(context):
                self._loop.record_no_response(self._get_pose_deg(context))
                self._start_move(context, error_px, move.start_error_px)
                return
            if shift_px > config.clear_response_ratio * self._get_tolerance_px(context):
                self._latencies_s.append(move.response_s - move.start_s)
            self._reward_move(context, math.hypot(*error_px), shift_px)
            self._start_move(context, error_px, start_error_px=error_px)

    def _estimate_latency_s(self, context: ControlContext, move: _Move) -> float:
        """Return how long after its last command the frames show the end of `move`."""
        if not self._latencies_s:
            return context.estimate.max_delay_s
        typical_s = statistics.median(self._latencies_s)
        if move.response_s == math.inf:
            return typical_s + self._config.latency_margin_s
        return max(typical_s, move.response_s - move.start_s)

    def _reward_move(self, context: ControlContext, distance_px: float, shift_px: float) -> None:
        self._loop.record_response(self._get_pose_deg(context), distance_px, shift_px)
        self._interruption_count = max(self._interruption_count - 1, 0)
        if self._is_practice:
            context.model_owner.send_event(GasReplacement(self._loop.gas))
            self._reward_count += 1
            if self._reward_count % MOVES_PER_ROUND == 0:
                self._training.completed_count += 1

    def _interrupt_move(self, context: ControlContext, return_deg: Array | None = None) -> None:
        """Give up the reward. With `return_deg`, go back to where the target was last measured."""
        self._interruption_count += 1
        self._move = None
        self._wait_start_s = self._earliest_frame_s = context.now_s
        if return_deg is None:
            self._loop.record_interruption()
            return
        move_deg = return_deg - self._setpoint_deg
        self._loop.record_interruption(move_deg)
        self._setpoint_deg = return_deg
        duration_s = math.hypot(*move_deg) / min(context.max_speed_deg_s, SLOW_DEG_S)
        self._earliest_frame_s += duration_s + context.estimate.max_delay_s
        self._wait_start_s = self._earliest_frame_s
