"""`follow.size`: zoom slowly until the target fills a fraction of the picture's height."""

import math
from dataclasses import dataclass

from headctl.estimation.state_estimate import StateEstimate
from headctl.tuning import get_config


@dataclass(frozen=True)
class ZoomControllerConfig:
    slow_fraction: float = 0.25  # of the zoom's steps, to adjust the size
    fast_fraction: float = 0.6  # of the zoom's steps, to keep or regain the target
    start_error: float = 0.2  # in the log size, above which a zoom starts
    stop_error: float = 0.04  # in the log size, below which it stops
    max_offset_to_zoom_in: float = 0.2  # of the recent peak tracking error, in half frame heights
    min_offset_to_zoom_out: float = 0.45  # likewise
    size_time_constant_s: float = 0.3  # of the filter on the measured size
    offset_time_constant_s: float = 3.0  # of the decay of that peak error
    target_timeout_s: float = 1.0  # after which the target counts as lost
    zoom_out_duration_s: float = 6.0  # after the target is lost
    end_stop_timeout_s: float = 1.5  # with no zoom measured for this long, the lens is at its end


class ZoomController:
    def __init__(self, step_count: int) -> None:
        self._step_count = step_count
        self._direction = 0  # positive is in
        self._end_stop_direction = 0
        self._log_size = math.nan
        self._peak_offset = 0.0
        self._target_detected_s = self._zoom_detected_s = self._previous_s = -math.inf
        self._config = get_config(ZoomControllerConfig)

    def select_zoom_step(
        self, now_s: float, estimate: StateEstimate, zoom_rate: float, size: float | None
    ) -> int:
        """`zoom_rate` is that of the log zoom, as measured. With no `size`, the result is 0."""
        config = self._config
        self._update_target(now_s, estimate, zoom_rate)
        delay_s = estimate.plant_model.delay_s
        lost_s = now_s - self._target_detected_s
        direction = 0
        fraction = 0.0
        if size:
            direction, fraction = self._select_direction(size, lost_s, zoom_rate * delay_s)
        if zoom_rate or direction != self._direction:
            self._zoom_detected_s = now_s
            if zoom_rate * self._end_stop_direction < 0:
                self._end_stop_direction = 0
        elif (
            direction
            and now_s - self._zoom_detected_s > delay_s + config.end_stop_timeout_s
            and lost_s < config.target_timeout_s
        ):
            self._end_stop_direction = direction
        self._direction = direction
        if direction == self._end_stop_direction:
            return 0
        return direction * math.ceil(self._step_count * fraction)

    def _update_target(self, now_s: float, estimate: StateEstimate, zoom_rate: float) -> None:
        config = self._config
        dt_s = min(now_s - self._previous_s, config.size_time_constant_s)
        observation = estimate.observation
        self._previous_s = now_s
        self._peak_offset *= math.exp(-dt_s / config.offset_time_constant_s)
        if target := estimate.target:
            log_size = math.log(max(target.detection.box[3], 1) / observation.height)
            self._log_size += zoom_rate * dt_s + dt_s / config.size_time_constant_s * (
                log_size - self._log_size
            )
            if now_s - self._target_detected_s > config.target_timeout_s:
                self._log_size = log_size
            self._target_detected_s = now_s
            offset = (
                2
                * math.hypot(*target.error_px)
                / (observation.height * observation.reference_scale)
            )
            self._peak_offset = max(self._peak_offset, offset)

    def _select_direction(
        self, size: float, lost_s: float, pending_log_zoom: float
    ) -> tuple[int, float]:
        """Return the direction, and the fraction of the steps."""
        config = self._config
        if lost_s > config.target_timeout_s:
            is_zooming_out = lost_s < config.target_timeout_s + config.zoom_out_duration_s
            return (-1 if is_zooming_out else 0), config.fast_fraction
        if self._peak_offset > config.min_offset_to_zoom_out:
            return -1, config.fast_fraction
        error = math.log(size) - self._log_size - pending_log_zoom
        if abs(error) > config.start_error or error * self._direction > config.stop_error:
            if error < 0:
                return -1, config.slow_fraction
            can_zoom_in = self._peak_offset < config.max_offset_to_zoom_in
            return (1 if can_zoom_in else 0), config.slow_fraction
        return 0, 0.0
