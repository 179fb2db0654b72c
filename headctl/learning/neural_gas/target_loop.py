"""The paper's own loop: train the gas on one stationary target, from its distance alone.

Each move starts from the target's error, and is rewarded by the target's distance at rest. Once the
gas has a scale, moves alternate. One is the gas's proposal, which is its step plus noise. The next
turns away, to the error where the gas is least certain, and so supplies the next input X.

This module chooses the moves. It has no clock: `control/states/target_loop.py` waits for each.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class TargetLoopConfig:
    initial_move_deg: float = 0.5  # safe on any lens and mounting
    initial_practice_move_deg: float = 8.0  # for a gas that already has a scale
    move_growth: float = 1.6  # a move may be this many times one that the image responded to
    # With no scale, a move may shift the image by half the target's distance from the edge, within
    # this range.
    blind_shift_range_px: tuple[float, float] = (30.0, 90.0)
    max_usable_map_std: float = 0.5  # relative; until then, a move that raised ρ is retraced
    # A move with no response is repeated, to take up the lost motion, until it adds up to this.
    max_lost_motion_deg: float = 5.0
    image_fraction: float = 0.8  # of the way from the aim point to the edge, that a move may aim at
    edge_margin_sigmas: float = 1.5  # of the gas's error, kept between the target and the edge
    candidate_count: int = 12  # of errors to turn to; the least certain one is used
    # The gas has converged when its predicted one-step error is below this, or below this fraction
    # of the noise of a move.
    max_step_std_px: float = 8.0
    max_step_std_fraction: float = 0.7


class TargetLoop:
    """Call `choose_move_deg`, make that move, and then call one of the `record_` methods."""

    def __init__(self, gas: HeadGas, dead_joint: int | None = None) -> None:
        self.gas = gas
        self.move_count = 0
        self.unresponsive_count = 0  # of consecutive directions in which the image did not move
        self.step_std_px = math.inf  # the predicted one-step error, over the reachable errors
        self._config = get_config(TargetLoopConfig)
        self._known_dead_joint = dead_joint
        self._max_move_deg = self._config.initial_move_deg
        if gas.rule.has_scale:
            self._max_move_deg = self._config.initial_practice_move_deg
        self._is_proposal = True
        self._repeated_move_deg: Array | None = None
        self._start_input = np.zeros(4)  # X, before the move and any repeats of it
        self._last_move_deg = np.zeros(2)
        self._retrace_deg = np.zeros(2)  # reverses the last rewarded move, if that raised ρ
        self._deg_per_px = math.inf  # of the last rewarded move

    @property
    def dead_joint(self) -> int | None:
        shared_map = self.gas.rule.shared_map
        if self._known_dead_joint is None and shared_map and self.gas.rule.has_scale:
            return shared_map.dead_joint
        return self._known_dead_joint

    @property
    def tolerance_px(self) -> float:
        config = self._config
        return max(config.max_step_std_px, config.max_step_std_fraction * self.gas.rule.move_std_px)

    @property
    def has_converged(self) -> bool:
        return self.step_std_px < self.tolerance_px

    def choose_move_deg(
        self, error_px: Array, pose_deg: Array, limits_deg: Array, edges_px: Array
    ) -> Array:
        """Return a move within `limits_deg`. Both that and `edges_px` have rows (low, high)."""
        self.move_count += 1
        limits_deg = np.where(np.arange(2) == self.dead_joint, pose_deg, limits_deg)
        move_deg = self._repeated_move_deg
        if move_deg is None:
            self._start_input = np.concatenate([error_px, pose_deg])
            self._is_proposal = not (self.gas.rule.has_scale and self._is_proposal)
            if self._is_proposal:
                move_deg = self._propose_move_deg(edges_px)
            else:
                move_deg = self._choose_departure_deg(limits_deg, edges_px)
        self._last_move_deg = (pose_deg + move_deg).clip(*limits_deg) - pose_deg
        return np.asarray(self._last_move_deg)

    def record_response(self, pose_deg: Array, distance_px: float, shift_px: float) -> None:
        """Reward the move that ended at `pose_deg` with the target's distance, `distance_px`.

        `shift_px`, how far the target moved in the image, only limits the size of later moves.
        """
        config = self._config
        move_deg = pose_deg - self._start_input[2:]
        self.gas.reinforce(self._start_input, move_deg, distance_px)
        if self._is_proposal:
            self.gas.record_reward(distance_px)
        length_deg = math.hypot(*move_deg)
        self._max_move_deg = max(self._max_move_deg, config.move_growth * length_deg)
        self._deg_per_px = length_deg / shift_px
        has_improved = distance_px < math.hypot(*self._start_input[:2])
        self._retrace_deg = np.zeros(2) if has_improved else -move_deg
        self._repeated_move_deg = None
        self.unresponsive_count = 0

    def record_no_response(self, pose_deg: Array) -> None:
        total_deg = math.dist(pose_deg, self._start_input[2:])
        is_blocked = math.hypot(*self._last_move_deg) < self._config.initial_move_deg / 4
        if is_blocked or total_deg >= self._config.max_lost_motion_deg:
            self._repeated_move_deg = None
            self.unresponsive_count += 1
        else:
            self._repeated_move_deg = self._last_move_deg

    def record_interruption(self, return_move_deg: Array | None = None) -> None:
        """The move gave no reward. With `return_move_deg`, it lost the target and was reversed."""
        self._repeated_move_deg = None
        if return_move_deg is not None:
            self.gas.rule.record_move(return_move_deg)
            length_deg = math.hypot(*return_move_deg)
            self._max_move_deg = max(length_deg / 2, self._config.initial_move_deg)

    def _propose_move_deg(self, edges_px: Array) -> Array:
        """Run steps {2} and {3}. The step and the noise are each limited, so that both remain."""
        step_deg = self.gas.predict(self._start_input)
        noise_deg = self.gas.propose(self._start_input) - step_deg
        if not self.gas.rule.has_scale:
            self._limit_blind_moves(edges_px)
            shared_map = self.gas.rule.shared_map
            if not shared_map or shared_map.relative_std > self._config.max_usable_map_std:
                step_deg = self._retrace_deg
        else:  # aim no farther than the frame's edge
            noise_px = self.gas.predict_error_px(-noise_deg, self._start_input[2:] + step_deg)
            std_px = self.gas.compute_step_std_px(self._start_input[:2], self._start_input[2:])
            rooms_px = self._config.image_fraction * np.abs(np.where(noise_px < 0, *edges_px))
            rooms_px = np.maximum(rooms_px - self._config.edge_margin_sigmas * std_px, rooms_px / 4)
            noise_deg *= min((rooms_px / (np.abs(noise_px) + 1e-9)).min(), 1)
        return self._limit_length(self._limit_length(step_deg) + self._limit_length(noise_deg))

    def _limit_blind_moves(self, edges_px: Array) -> None:
        clearance_px = np.abs(edges_px - self._start_input[:2]).min()
        shift_px = float(np.clip(clearance_px / 2, *self._config.blind_shift_range_px))
        max_move_deg = max(shift_px * self._deg_per_px, self._config.initial_move_deg)
        self._max_move_deg = min(self._max_move_deg, max_move_deg)

    def _choose_departure_deg(self, limits_deg: Array, edges_px: Array) -> Array:
        """Return a move to the least certain of a few errors, and update `step_std_px`."""
        count = self._config.candidate_count
        fractions = self.gas.rng.uniform(size=(4 * count, 2))
        low_px, high_px = self._config.image_fraction * edges_px
        errors_px = low_px + fractions * (high_px - low_px)

        # The poses that give those errors, and after the limits, the errors that they give.
        rule = self.gas.rule
        aim_deg = self._start_input[2:] + self.gas.predict(self._start_input)
        poses_deg = np.broadcast_to(aim_deg, errors_px.shape)
        for _ in range(2):
            poses_deg = aim_deg - rule.predict_steps_deg(errors_px, poses_deg)
        poses_deg = poses_deg.clip(*limits_deg)
        errors_px = rule.invert_steps_px(aim_deg - poses_deg, poses_deg)

        # A target beyond a limit, or off a single joint's path, can only be approached.
        nearest_deg = aim_deg.clip(*limits_deg)
        nearest_px = rule.invert_steps_px(aim_deg - nearest_deg, nearest_deg)
        features = rule.compute_features(errors_px, poses_deg)
        stds_px = rule.compute_std_px(features - rule.compute_features(nearest_px, nearest_deg))
        is_visible = ((edges_px[0] < errors_px) & (errors_px < edges_px[1])).all(axis=1)
        if is_visible.any():
            self.step_std_px = math.sqrt(np.square(stds_px[is_visible]).mean())
        clearances_px = np.minimum(errors_px - edges_px[0], edges_px[1] - errors_px).min(axis=1)
        margins_px = clearances_px - self._config.edge_margin_sigmas * stds_px
        best_index = np.where(margins_px > 0, stds_px, margins_px)[:count].argmax()
        return self._limit_length(poses_deg[best_index] - self._start_input[2:])

    def _limit_length(self, move_deg: Array) -> Array:
        return move_deg * min(self._max_move_deg / (math.hypot(*move_deg) + 1e-12), 1)
