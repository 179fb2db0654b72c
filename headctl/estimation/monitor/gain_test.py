"""Detect a camera that has been rotated, mirrored or zoomed, or whose delay has changed."""

from collections import deque

from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.pose_sample import PoseSample


class GainTest:
    """A running regression of measured on predicted motion.

    Both are second differences, which cancel a constant rotation of the base. Both are complex
    numbers (pan + i·tilt, in pixels), so one complex gain holds a rotation and a scale.
    """

    def __init__(
        self, verified_until_s: float, is_dynamic_scene: bool, config: MonitorConfig
    ) -> None:
        """Treat any residual up to `verified_until_s` as noise: the model is valid until then."""
        self._samples: deque[tuple[float, complex, complex]] = deque()  # time, predicted, measured
        # Running means of the products of the second differences.
        self._cross = 0j  # measured × the conjugate of predicted
        self._mirrored_cross = 0j  # measured × predicted
        self._predicted_power = 0.0
        self._measured_power = 0.0
        self._unmeasured_px = 0j
        self._min_snr = config.min_static_snr
        self._min_motion_px = config.min_response_px
        if is_dynamic_scene:
            self._min_snr = config.min_dynamic_snr
            self._min_motion_px += config.dynamic_scene_px
        self._verified_until_s = verified_until_s
        self._config = config

    def update(
        self, pose: PoseSample, previous_pose: PoseSample, dt_s: float, lost_motion_px: float
    ) -> bool:
        """Return True if the gain differs significantly from 1, by over `max_gain_error`."""
        config = self._config
        if not pose.has_camera_motion:
            # The orientation came from the model, and would agree with it.
            self._unmeasured_px += pose.modelled_px - previous_pose.modelled_px
        self._update_moments(pose, dt_s)
        power = self._predicted_power

        # The least-squares gain is `cross / power`, so its error is `error / power`.
        # Motion within the lost motion is no evidence. Noise is what no mounting could explain.
        prior_power = (self._min_motion_px + lost_motion_px / 4) ** 2
        explained_power = max(abs(self._cross), abs(self._mirrored_cross)) ** 2 / (power + 1e-9)
        noise_power = self._measured_power - explained_power
        error = abs(self._cross - power)
        is_significant = error**2 > self._min_snr * noise_power * power
        return is_significant and error > config.max_gain_error * (power + prior_power)

    def _update_moments(self, pose: PoseSample, dt_s: float) -> None:
        config = self._config
        predicted, measured = self._compute_second_differences(pose)
        measured_square = abs(measured) ** 2
        if pose.time_s <= self._verified_until_s:
            residual_scale = config.time_constant_s / config.difference_interval_s
            measured_square = abs(measured - predicted) ** 2 * residual_scale
            predicted = 0j
        weight = dt_s / config.time_constant_s
        self._cross += weight * (measured * predicted.conjugate() - self._cross)
        self._mirrored_cross += weight * (measured * predicted - self._mirrored_cross)
        self._predicted_power += weight * (abs(predicted) ** 2 - self._predicted_power)
        self._measured_power += weight * (measured_square - self._measured_power)

    def _compute_second_differences(self, pose: PoseSample) -> tuple[complex, complex]:
        """Add `pose` to the window. Return the predicted and the measured second difference."""
        samples = self._samples
        last_predicted = pose.modelled_px - self._unmeasured_px
        last_measured = pose.measured_px - self._unmeasured_px
        samples.append((pose.time_s, last_predicted, last_measured))
        start_s = pose.time_s - 2 * self._config.difference_interval_s
        while len(samples) > 3 and samples[1][0] < start_s:
            samples.popleft()
        first_s, first_predicted, first_measured = samples[0]
        middle_s, middle_predicted, middle_measured = samples[len(samples) // 2]
        fraction = (middle_s - first_s) / max(pose.time_s - first_s, 1e-6)
        return (
            first_predicted + fraction * (last_predicted - first_predicted) - middle_predicted,
            first_measured + fraction * (last_measured - first_measured) - middle_measured,
        )
