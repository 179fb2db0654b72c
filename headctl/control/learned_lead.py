"""Lead the target by what the Gauss-Sigmoid actor-critic has learned, in place of the predictor.

The actor sets two gains: on the target's velocity, and on its change of velocity. So the lead, and
the exploration with it, is bounded by the target's own motion, and is zero when the target rests.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from headctl.estimation.target_estimator import TargetMeasurement
from headctl.learning.model_events import ActorSample, ExplorationNoiseDraw, ModelOwner
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class LearnedLeadConfig:
    velocity_windows_s: tuple[float, float] = (0.1, 0.3)  # of the recent and the mean velocity
    max_gains: tuple[float, float] = (1.6, 1.6)  # on the velocity, and on its change
    noise_hold_s: float = 0.25  # the servos would filter out anything briefer
    initial_noise: float = 0.8  # the exploration noise's amplitude
    min_noise: float = 0.3  # its floor, so that learning continues
    half_decay_sample_count: int = 4000  # the noise and the learning rate have halved by then
    effect_lag_s: float = 0.08  # beyond the delay, until a command has most of its effect
    max_reward_age_s: float = 0.1  # a later frame is not attributed to the action
    learning_rate: float = 0.1  # initially, relative to the paper's
    min_learning_rate_fraction: float = 0.15  # its floor, so that a new kind of motion is learned
    actor_gain: float = 10.0  # scales the temporal-difference error in the actor's update


class LearnedLead:
    def __init__(self, owner: ModelOwner) -> None:
        self._owner = owner
        self._positions: deque[tuple[float, ...]] = deque(maxlen=64)  # time, x, y
        self._pending_actions: deque[tuple[float, Array, Array]] = deque()  # due time, state, noise
        self._next_draw_s = -math.inf
        self._mean_distance_px = 20.0

    @property
    def _decay(self) -> float:
        assert self._owner.model
        return 1 / (
            1
            + self._owner.model.actor_sample_count
            / get_config(LearnedLeadConfig).half_decay_sample_count
        )

    def update(self, measurement: TargetMeasurement) -> None:
        """The frame's distance is the reward for the action of one delay earlier."""
        config = get_config(LearnedLeadConfig)
        time_s = measurement.pose.time_s
        distance_px = math.hypot(*measurement.error_px)
        if self._positions and time_s == self._positions[-1][0]:
            return
        if not measurement.is_continuous:
            self._positions.clear()
            self._pending_actions.clear()
        self._positions.append((time_s, *measurement.position))
        self._mean_distance_px += 0.01 * (distance_px - self._mean_distance_px)
        while self._pending_actions and self._pending_actions[0][0] <= time_s:
            due_s, state, noise = self._pending_actions.popleft()
            if time_s - due_s < config.max_reward_age_s:
                # −distance, scaled and shifted into the critic's range.
                reward = max(0.8 - 0.3 * distance_px / (self._mean_distance_px + 2), -0.2)
                learning_rate = config.learning_rate * max(
                    self._decay, config.min_learning_rate_fraction
                )
                self._owner.send_event(
                    ActorSample(state, noise, reward, learning_rate, config.actor_gain)
                )

    def predict_positions(self, now_s: float, times_s: Array) -> Array:
        """Return the room positions at which to aim, in the frames of `times_s`."""
        config = get_config(LearnedLeadConfig)
        sample_times_s, *axes = np.array(self._positions).T
        position = np.array([axis[-1] for axis in axes])
        windows_s = np.array(config.velocity_windows_s)
        earlier_times_s = sample_times_s[-1] - windows_s
        earlier_positions = np.array(
            [np.interp(earlier_times_s, sample_times_s, axis) for axis in axes]
        ).T
        velocity, mean_velocity = (position - earlier_positions) / windows_s[:, None]
        state = _encode_state(math.hypot(*velocity), math.hypot(*mean_velocity))

        if now_s >= self._next_draw_s:
            self._owner.send_event(
                ExplorationNoiseDraw(max(config.initial_noise * self._decay, config.min_noise))
            )
            self._next_draw_s = now_s + config.noise_hold_s
        model = self._owner.model
        assert model
        assert model.actor
        noise = model.exploration_noise
        assert noise is not None
        gains = np.array(config.max_gains) * model.actor.choose(state, noise).action
        self._pending_actions.append(
            (now_s + model.plant_model.delay_s + config.effect_lag_s, state, noise)
        )
        lead_velocity = gains[0] * velocity + gains[1] * (velocity - mean_velocity)
        return np.asarray(position + np.outer(times_s - sample_times_s[-1], lead_velocity))


def _encode_state(speed_px_s: float, mean_speed_px_s: float) -> Array:
    """Return the log speed and the relative change of speed, each in about −1 to 1."""
    log_speed = math.tanh(math.log((mean_speed_px_s + 1) / 60) / 1.5)
    return np.array(
        [log_speed, 2 * (speed_px_s - mean_speed_px_s) / (speed_px_s + mean_speed_px_s + 20)]
    )
