"""Timestamp frames, which are captured periodically but arrive with jitter, late or in bursts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from headctl.tuning import get_config

# σ of a normal variable, over the mean absolute difference between two of its samples.
STD_PER_MEAN_DIFFERENCE = 0.9
MIN_TIMESTAMP_STEP_S = 0.001  # keeps the timestamps strictly increasing


@dataclass(frozen=True)
class FrameClockConfig:
    initial_period_s: float = 1 / 30  # until it has been measured
    phase_noise_std_s: float = 2e-4  # the process noise of the phase, in one frame
    period_noise_std_s: float = 1e-5  # the process noise of the period, in one frame
    outlier_sigmas: float = 3.5  # the gate on the innovation
    # The filter is reset after this many consecutive outliers outside a burst, or by an innovation
    # over `max_stall_s`.
    resync_outlier_count: int = 3
    max_stall_s: float = 1.5
    # A reset takes the last interval as the period, up to ratio × the old period + margin.
    max_resync_period_ratio: float = 4.0
    resync_period_margin_s: float = 0.03
    frame_loss_time_constant_s: float = 30.0  # of the leaky count of frame losses

    initial_jitter_std_s: float = 0.005  # the prior of the arrival jitter
    prior_jitter_sample_count: int = 3  # the weight of that prior
    min_jitter_std_s: float = 1e-4  # added to each sample of the jitter
    max_jitter_sample_sigmas: float = 3.0  # each sample is clipped here
    min_jitter_weight: float = 0.02  # of one sample in the running mean

    min_period_weight: float = 0.1  # of one interval in the running mean `period_s`
    max_interval_periods: float = 3.0  # each interval is clipped here


class _Frame(NamedTuple):
    frame_index: int
    arrival_s: float
    timestamp_s: float


class FrameClock:
    """A Kalman filter on the phase (when the last frame was due) and on the camera's period.

    A late frame was either delayed or follows lost frames, and only later frames show which. So if
    the camera has recently lost frames, `is_timestamp_reliable` is False for a late one.
    """

    def __init__(self) -> None:
        config = get_config(FrameClockConfig)
        self._config = config
        self.period_s = config.initial_period_s  # between the frames that reach the controller
        self._jitter_std_s = config.initial_jitter_std_s
        self._previous_frame: _Frame | None = None
        self._recent_loss_count = 0.0
        self._frame_count = 0
        self._reset_filter(0.0, self.period_s)

    def predict_timestamp_s(self, index: int, arrival_s: float) -> float:
        """Approximate the result of `estimate_timestamp_s`, without updating the filter."""
        if self._previous_frame is None:
            return float(arrival_s)
        index_step = index - self._previous_frame.frame_index
        return min(self._due_s + index_step * self._camera_period_s, arrival_s)

    def estimate_timestamp_s(self, index: int, arrival_s: float) -> float:
        """Return when frame `index` would have arrived with no jitter or stall."""
        previous = self._previous_frame
        if previous is None or index <= previous.frame_index:
            timestamp_s = arrival_s
            self._reset_filter(arrival_s, self.period_s)
        else:
            index_step = index - previous.frame_index
            interval_s = (arrival_s - previous.arrival_s) / index_step
            timestamp_s = max(
                self._update_filter(index_step, interval_s, arrival_s),
                previous.timestamp_s + MIN_TIMESTAMP_STEP_S,
            )
            self._frame_count += 1
            self._update_period(timestamp_s - previous.timestamp_s)
        self._previous_frame = _Frame(index, arrival_s, timestamp_s)
        return timestamp_s

    def _reset_filter(self, due_s: float, period_s: float) -> None:
        self._due_s = due_s
        self._camera_period_s = period_s
        self._phase_variance = self._jitter_std_s**2
        self._period_variance = (period_s / 2) ** 2
        self._cross_covariance = 0.0
        self._outlier_count = 0
        self.is_timestamp_reliable = True

    def _update_period(self, dt_s: float) -> None:
        dt_s = min(dt_s, self._config.max_interval_periods * self.period_s)
        weight = max(1 / self._frame_count, self._config.min_period_weight)
        self.period_s += weight * (dt_s - self.period_s)

    def _update_filter(self, index_step: int, interval_s: float, arrival_s: float) -> float:
        """Return the frame's timestamp. `interval_s` is the time between arrivals, per index."""
        config = self._config
        self._propagate_state(index_step)
        due_s = self._due_s
        period_s = self._camera_period_s
        innovation_s = arrival_s - due_s
        variance = self._phase_variance + self._jitter_std_s**2
        gate_s = config.outlier_sigmas * math.sqrt(variance)

        if innovation_s > gate_s and self._has_lost_frames(interval_s, period_s):
            lost_duration_s = round(innovation_s / period_s) * period_s
            due_s += lost_duration_s
            innovation_s -= lost_duration_s
            self._due_s = due_s
            self._recent_loss_count += 1
        self._recent_loss_count *= 1 - period_s / config.frame_loss_time_constant_s
        self.is_timestamp_reliable = innovation_s <= gate_s or self._recent_loss_count < 1

        is_in_burst = innovation_s > self._jitter_std_s and interval_s < period_s / 2
        if is_in_burst:
            self._outlier_count = 0
            return due_s
        self._update_jitter(abs(interval_s - period_s), index_step)
        if abs(innovation_s) <= gate_s:
            self._correct_state(innovation_s, variance)
            self._outlier_count = 0
            return self._due_s

        self._outlier_count += 1
        is_stalled = abs(innovation_s) > config.max_stall_s
        if self._outlier_count >= config.resync_outlier_count or is_stalled:
            max_period_s = config.max_resync_period_ratio * period_s + config.resync_period_margin_s
            self._reset_filter(arrival_s, min(interval_s, max_period_s))
            return arrival_s
        return due_s if innovation_s > 0 else arrival_s

    def _propagate_state(self, index_step: int) -> None:
        """Advance the phase by `index_step` periods."""
        config = self._config
        self._due_s += index_step * self._camera_period_s
        cross_covariance = self._cross_covariance + index_step * self._period_variance
        self._phase_variance += index_step * (
            self._cross_covariance + cross_covariance + config.phase_noise_std_s**2
        )
        self._cross_covariance = cross_covariance
        self._period_variance += index_step * config.period_noise_std_s**2

    def _correct_state(self, innovation_s: float, variance: float) -> None:
        phase_gain = self._phase_variance / variance
        period_gain = self._cross_covariance / variance
        self._due_s += phase_gain * innovation_s
        self._camera_period_s += period_gain * innovation_s
        self._period_variance -= period_gain * self._cross_covariance
        self._cross_covariance -= phase_gain * self._cross_covariance
        self._phase_variance -= phase_gain * self._phase_variance

    def _has_lost_frames(self, interval_s: float, period_s: float) -> bool:
        """Return True if a late frame is as late as the previous one, which rules out a stall."""
        is_resync_next = self._outlier_count == self._config.resync_outlier_count - 1
        is_loss_suspected = not self.is_timestamp_reliable or is_resync_next
        return is_loss_suspected and period_s / 2 < interval_s < 1.5 * period_s

    def _update_jitter(self, interval_error_s: float, index_step: int) -> None:
        """Estimate the jitter from intervals, since a phase error would inflate the innovations."""
        config = self._config
        sample_s = min(
            STD_PER_MEAN_DIFFERENCE * interval_error_s * index_step,
            config.max_jitter_sample_sigmas * self._jitter_std_s,
        )
        sample_count = self._frame_count + config.prior_jitter_sample_count
        weight = max(1 / sample_count, config.min_jitter_weight)
        self._jitter_std_s += weight * (sample_s + config.min_jitter_std_s - self._jitter_std_s)
