"""Practice: moves that are made only to train the neural gas, over a growing range."""

import math
from dataclasses import dataclass

import numpy as np

from headctl.control.limits import MAX_DT_S, ramp_setpoint_deg
from headctl.control.messages import Mode
from headctl.control.states.base import ControlContext, Event, Setpoint, State, TrainingProgress
from headctl.diagnostics import Code, Diagnostic
from headctl.tuning import get_config
from headctl.types import Array

# At each candidate pose, the uncertainty of a step is averaged over these errors.
SAMPLE_ERRORS_PX = 200.0 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])


@dataclass(frozen=True)
class PracticeConfig:
    initial_half_range_deg: float = 10.0  # of the first sweep
    range_growth_deg: float = 8.0  # each way, in each round
    max_image_speed_px_s: float = 700.0  # any faster, and the feature points blur
    # Of each joint: most heads can keep up, and both together stay under 60.
    sweep_deg_s: float = 40.0
    candidate_count: int = 8  # of end points; a far one, where the gas is uncertain, is used
    response_timeout_s: float = 0.6  # beyond the delay; then the sweep ends


class TrainingSweepState(State):
    """Each round is one sweep across the room. The last returns to the starting pose."""

    mode = Mode.LEARNING
    reason = Diagnostic(Code.PRACTISING)

    def __init__(self, context: ControlContext, previous: State | None) -> None:
        super().__init__(context, previous)
        self._end_deg = context.setpoint_deg
        self._previous_s = context.now_s
        self._moved_s = -math.inf

    def step(self, context: ControlContext) -> Setpoint | Event:
        config = get_config(PracticeConfig)
        now_s = context.now_s
        setpoint_deg = context.setpoint_deg
        training = context.training
        assert training
        if alarm := context.alarm:
            return alarm
        dt_s = min(now_s - self._previous_s, MAX_DT_S)
        self._previous_s = now_s
        if math.dist(self._end_deg, setpoint_deg) < 1e-6:
            if training.completed_count > training.round_count:
                return Event.DONE if now_s > context.estimate.settled_s else Setpoint()
            self._end_deg = _draw_sweep_end_deg(context, training)
            self._moved_s = now_s
            training.completed_count += 1
        speed_deg_s = min(
            config.sweep_deg_s, config.max_image_speed_px_s / context.estimate.px_per_deg.max()
        )
        next_deg = ramp_setpoint_deg(setpoint_deg, self._end_deg, speed_deg_s * dt_s)

        # Go only a little past where the picture has responded. If it does not, end the sweep.
        low_deg, high_deg = context.explored_limits_deg
        is_blocked = [
            next_deg < low_deg.clip(max=setpoint_deg),
            next_deg > high_deg.clip(setpoint_deg),
        ]
        if not np.any(is_blocked):
            self._moved_s = now_s
            return Setpoint(next_deg, is_slow=True)
        if now_s > self._moved_s + context.estimate.plant_model.delay_s + config.response_timeout_s:
            training.range_deg = np.where(is_blocked, setpoint_deg, training.range_deg)
            self._end_deg = setpoint_deg
        return Setpoint()


def _draw_sweep_end_deg(context: ControlContext, training: TrainingProgress) -> Array:
    config = get_config(PracticeConfig)
    training.range_deg = training.range_deg.clip(*context.limits_deg)
    if training.completed_count == training.round_count:
        return training.start_deg.clip(*training.range_deg)
    half_deg = config.initial_half_range_deg + config.range_growth_deg * training.completed_count
    range_deg = training.start_deg + np.array([[-half_deg], [half_deg]])
    low_deg, high_deg = range_deg.clip(*training.range_deg)
    candidates_deg = context.rng.uniform(low_deg, high_deg, (config.candidate_count, 2))
    assert context.estimate.model
    errors_px, poses_deg = np.broadcast_arrays(SAMPLE_ERRORS_PX[:, None], candidates_deg)
    stds_px = context.estimate.model.gas.compute_step_std_px(errors_px, poses_deg).mean(axis=0)
    distances_deg = np.hypot(*(candidates_deg - context.setpoint_deg).T)
    return np.asarray(candidates_deg[(distances_deg * stds_px).argmax()])
