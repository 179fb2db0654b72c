"""The signal for system identification: random offsets, large enough for a clear response in the
picture, and small enough to keep its features in view."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from headctl.estimation.state_estimate import StateEstimate
from headctl.learning.identification import ModelFit
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class ExcitationConfig:
    min_amplitude_deg: float = 0.5  # a long lens sees only a few degrees
    max_amplitude_deg: float = 4.0  # above any servo's lost motion, and safe on an unknown mounting
    # Of the amplitude: slow enough that the latest camera responds before the target is lost.
    growth_per_s: float = 4.0
    # Random, or one delay could be mistaken for another.
    hold_range_s: tuple[float, float] = (0.2, 0.36)
    response_px: float = 30.0  # the desired image motion at first
    max_response_px: float = 80.0  # the same, if identification has not yet converged
    # The interval over which the one rises to the other.
    response_ramp_s: tuple[float, float] = (2.0, 4.0)
    response_window_s: float = 0.7  # over which the response is measured
    max_response_ratio: float = 4.0  # over the desired response; beyond it, the amplitude shrinks
    low_texture_max_amplitude_deg: float = 8.0  # larger, to exceed the target's own motion
    low_texture_response_px: float = 55.0  # likewise
    max_usable_gain_std: float = 2.0  # of a fit that may set each joint's amplitude
    max_shift_px: float = 30.0  # in one frame; more may lose the feature points
    max_move_duration_s: float = 0.3  # sets the lowest speed of a move
    dynamic_scene_speedup: float = 1.7  # quicker moves are easier to separate from other motion
    min_motion_px: float = 3.0  # a smaller response counts as none
    min_unscaled_fps: float = 10.0  # at a lower frame rate, the signal slows down
    signal_timeout_s: float = 2.0  # with neither camera motion nor a target to measure


def get_time_scale(estimate: StateEstimate) -> float:
    """Return the factor, at most 1, by which a low frame rate slows identification."""
    return math.sqrt(
        min(1 / estimate.frame_period_s / get_config(ExcitationConfig).min_unscaled_fps, 1)
    )


class ExcitationSignal:
    def __init__(self, estimate: StateEstimate, rng: np.random.Generator) -> None:
        self.offset_deg = np.zeros(2)
        self.speed_deg_s = np.zeros(2)
        self.has_image_moved = False
        self.elapsed_s = 0.0  # scaled by `get_time_scale`
        self.frame_count = 0
        self._rng = rng
        self._frame_s = estimate.pose.time_s
        self._amplitude_deg = np.full(2, get_config(ExcitationConfig).min_amplitude_deg)
        self._direction_rad = rng.uniform(0, 2 * math.pi)
        self._image_positions: deque[tuple[float, ...]] = deque()  # time, x, y
        self._remaining_hold_s = 0.0

    def reset_amplitude(self) -> None:
        self.offset_deg = np.zeros(2)
        self._amplitude_deg = np.full(2, get_config(ExcitationConfig).min_amplitude_deg)

    def update(
        self,
        estimate: StateEstimate,
        dt_s: float,
        fit: ModelFit | None,
        is_dynamic_scene: bool,
        max_speed_deg_s: float,
    ) -> None:
        config = get_config(ExcitationConfig)
        is_confident = fit is not None and fit.is_confident
        time_scale = get_time_scale(estimate)
        self.elapsed_s += dt_s * time_scale
        self._remaining_hold_s -= dt_s
        response_px = self._measure_response_px(estimate)
        noise_px = estimate.detector_noise_px if estimate.is_low_texture else 0.0
        self.has_image_moved |= response_px > config.min_motion_px + 6 * noise_px
        if is_dynamic_scene:  # the response then says nothing about the amplitude
            response_px = 0.0
            fit = fit if is_confident else None
        self._update_amplitude(estimate, fit, response_px, is_dynamic_scene)

        px_per_deg = fit.px_per_deg if fit else response_px / self._amplitude_deg + 1
        speed_deg_s = config.max_shift_px / px_per_deg / estimate.frame_period_s
        self.speed_deg_s = speed_deg_s.clip(
            self._amplitude_deg / config.max_move_duration_s * time_scale, max_speed_deg_s
        )
        if self._remaining_hold_s <= 0:
            self._draw_offset(is_confident, is_dynamic_scene)

    def _draw_offset(self, is_confident: bool, is_dynamic_scene: bool) -> None:
        """Turn by about a third of a circle. Varied sizes separate backlash from gain."""
        config = get_config(ExcitationConfig)
        rng = self._rng
        self._direction_rad += rng.choice([-1, 1]) * rng.uniform(1.3, 2.7)
        direction = np.array([math.cos(self._direction_rad), math.sin(self._direction_rad)])
        offset_deg = direction * self._amplitude_deg * (rng.uniform(0.4, 1) if is_confident else 1)
        move_s = float((abs(offset_deg - self.offset_deg) / self.speed_deg_s).max())
        hold_s = rng.uniform(*config.hold_range_s) / (
            config.dynamic_scene_speedup if is_dynamic_scene else 1
        )
        self._remaining_hold_s = max(hold_s, min(move_s, 1.0))
        self.offset_deg = offset_deg

    def _update_amplitude(
        self,
        estimate: StateEstimate,
        fit: ModelFit | None,
        response_px: float,
        is_dynamic_scene: bool,
    ) -> None:
        """Adapt the amplitude, which grows only with frames that could have shown a response."""
        config = get_config(ExcitationConfig)
        is_low_texture = estimate.is_low_texture
        dt_s = min(estimate.pose.time_s - self._frame_s, 1.5 * estimate.frame_period_s)
        self._frame_s = estimate.pose.time_s
        if dt_s > 0:
            self.frame_count += 1
        has_signal = is_low_texture or bool(estimate.observation.camera_motion)
        rate = get_time_scale(estimate)
        if is_dynamic_scene:
            rate *= config.dynamic_scene_speedup
        elif not has_signal:
            rate = 0.0
        growth = config.growth_per_s ** (dt_s * rate)
        initial_px = config.low_texture_response_px if is_low_texture else config.response_px
        desired_px = float(
            np.interp(self.elapsed_s, config.response_ramp_s, (initial_px, config.max_response_px))
        )
        exponent = 0
        if response_px < desired_px:
            exponent = 1
        elif response_px > config.max_response_ratio * desired_px:
            exponent = -1
        amplitude_deg: Array = self._amplitude_deg * growth**exponent
        if fit:
            required_deg = desired_px / fit.px_per_deg + fit.plant_model.lost_motion_deg
            # One joint's response may mask the other's.
            if fit.relative_gain_std < config.max_usable_gain_std:
                amplitude_deg = amplitude_deg.clip(
                    np.minimum(self._amplitude_deg * growth, required_deg)
                )
            amplitude_deg = (
                required_deg if fit.is_confident else np.minimum(amplitude_deg, 2 * required_deg)
            )
            amplitude_deg = np.where(
                fit.active_joint_mask, amplitude_deg, self._amplitude_deg * growth
            )
        is_on_target = is_low_texture and estimate.lost_s < config.signal_timeout_s
        max_deg = config.low_texture_max_amplitude_deg if is_on_target else config.max_amplitude_deg
        self._amplitude_deg = amplitude_deg.clip(config.min_amplitude_deg, max_deg)

    def _measure_response_px(self, estimate: StateEstimate) -> float:
        """Return the range of the picture's recent motion, less any linear drift."""
        samples = self._image_positions
        time_s = estimate.pose.time_s
        if time_s > self._frame_s and (position_px := estimate.image_position_px) is not None:
            samples.append((time_s, *position_px))
        while (
            len(samples) > 3
            and samples[0][0] < time_s - get_config(ExcitationConfig).response_window_s
        ):
            samples.popleft()
        if len(samples) < 3:
            return 0.0
        positions_px = np.array(samples)[:, 1:]
        residuals_px = positions_px - np.linspace(positions_px[0], positions_px[-1], len(samples))
        return float(np.hypot(*np.ptp(residuals_px, axis=0)))
