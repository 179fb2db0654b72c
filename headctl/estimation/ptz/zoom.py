"""Measure changes of zoom, and test whether the lens is at the zoom of a saved model."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from headctl.learning.speed_table import OUTLIER_SIGMAS, SpeedTable
from headctl.observation import REFERENCE_DIAGONAL_PX, CameraMotion, Observation
from headctl.tuning import get_config
from headctl.types import Array

MAX_EXPANSION_FRACTION = 0.5  # in one frame; keeps its logarithm finite


@dataclass(frozen=True)
class ZoomEstimatorConfig:
    rate_time_constant_s: float = 0.2  # of the low-pass filter on `log_zoom_rate`
    pending_zoom_time_constant_s: float = 0.5  # of the leaky sum of growth below the threshold
    # The thresholds on `log_zoom_rate`. That for the target's size is higher, unless a zoom has
    # been commanded, since a target also grows as it approaches.
    min_background_rate_per_s: float = 0.04
    min_target_rate_per_s: float = 0.25
    log_zoom_noise_per_px: float = 2e-4  # of image motion; raises the background's threshold


@dataclass(frozen=True)
class SavedZoomCheckConfig:
    gain_tolerance_fraction: float = 0.25  # the rate filter and the refits absorb a smaller error
    max_confirmed_error_fraction: float = 0.55  # the model monitor, which stays on, allows as much
    confidence_sigmas: float = 2.0  # the half-width of the gain's confidence interval


class ZoomEstimator:
    """Uses the divergence of the background's motion, or without that, the target's size."""

    def __init__(self) -> None:
        self.log_zoom_rate = 0.0  # per second
        self.is_zoom_commanded = False  # by this controller
        self._pending_log_zoom = 0.0  # measured, and not yet returned
        self._previous_size_px = math.nan
        self._config = get_config(ZoomEstimatorConfig)

    def estimate_zoom_factor(
        self, dt_s: float, observation: Observation, target_size_px: float
    ) -> float:
        """Return the zoom since the previous frame; exactly 1 if the rate is below its threshold.

        `target_size_px` is NaN if there is no target.
        """
        config = self._config
        log_growth = math.log(target_size_px / self._previous_size_px)
        self._previous_size_px = target_size_px
        min_rate = config.min_background_rate_per_s
        if observation.camera_motion:
            log_growth = _compute_log_expansion(observation.camera_motion)
            min_rate += config.log_zoom_noise_per_px * observation.displacement_px / dt_s
        elif not self.is_zoom_commanded:
            min_rate = config.min_target_rate_per_s
        if not observation.camera_motion and math.isnan(log_growth):
            log_growth = self.log_zoom_rate * dt_s * math.exp(-dt_s / config.rate_time_constant_s)

        innovation = log_growth - self.log_zoom_rate * dt_s
        self.log_zoom_rate += innovation / max(config.rate_time_constant_s, dt_s)
        decay = math.exp(-dt_s / config.pending_zoom_time_constant_s)
        self._pending_log_zoom = self._pending_log_zoom * decay + log_growth
        if abs(self.log_zoom_rate) < min_rate:
            return 1.0
        factor = math.exp(self._pending_log_zoom)
        self._pending_log_zoom = 0.0
        return factor


def _compute_log_expansion(camera_motion: CameraMotion) -> float:
    """Return the logarithm of the background's change of scale, from its motion's divergence."""
    _, (x_stretch_px, _), (_, y_stretch_px), *_ = camera_motion.coefficients_px
    expansion_fraction = (x_stretch_px + y_stretch_px) / REFERENCE_DIAGONAL_PX
    return -math.log1p(-min(expansion_fraction, MAX_EXPANSION_FRACTION))


class SavedZoomCheck:
    """A sequential test of whether the lens is still at the zoom at which a model was saved.

    The gain, measured over predicted rotation, is estimated by weighted least squares. The
    prediction uses a copy of the saved speed tables, because the live ones adapt to a wrong gain.
    """

    def __init__(
        self, speed_tables: tuple[SpeedTable, SpeedTable], px_per_deg: Array, start_deg: Array
    ) -> None:
        self.speed_tables = copy.deepcopy(speed_tables)
        self.px_per_deg = px_per_deg
        self.start_deg = start_deg
        self.is_probing = False  # the test is over, and the zoom is being measured again
        self.commanded_rotation_deg = np.zeros(2)  # since `start_deg`, by the saved rates
        self.measured_rotation_deg = np.zeros(2)  # by the saved gas, in frames with camera motion
        self.unmeasured_rotation_deg = np.zeros(2)  # by the rates, in the other frames
        self.recovery_pose_deg: Array | None = None  # the pose before the rejected moves
        self.report_offset_deg = np.zeros(2)  # reported minus estimated pose, while probing
        self._information = 0.0  # the inverse variance of the gain
        self._weighted_error = 0.0  # (gain − 1) × information
        self._config = get_config(SavedZoomCheckConfig)

    @property
    def is_rejected(self) -> bool:
        """The gain differs from 1 significantly, and by more than `gain_tolerance_fraction`."""
        significant_error = OUTLIER_SIGMAS * math.sqrt(self._information)
        tolerated_error = self._config.gain_tolerance_fraction * self._information
        return abs(self._weighted_error) > max(significant_error, tolerated_error)

    @property
    def is_confirmed(self) -> bool:
        """The gain's confidence interval lies within `max_confirmed_error_fraction` of 1."""
        config = self._config
        margin = config.confidence_sigmas * math.sqrt(self._information)
        max_error = config.max_confirmed_error_fraction * self._information
        return abs(self._weighted_error) + margin < max_error and not self.is_rejected

    def add_command(self, speed_steps: tuple[int, int], duration_s: float) -> None:
        """Integrate the pan and tilt steps that have been in effect for `duration_s`."""
        for axis, step in enumerate(speed_steps):
            rate_deg_s = self.speed_tables[axis].rates_deg_s[step]
            self.commanded_rotation_deg[axis] += rate_deg_s * duration_s

    def update(self, axis: int, durations_s: Array, rotation_deg: float, noise_deg: float) -> None:
        """Add one sample. The arguments after `axis` are those of `SpeedTable.update_rates`."""
        predicted_deg, variance = self.speed_tables[axis].predict_rotation(durations_s)
        if predicted_deg * rotation_deg < 0:  # no zoom reverses a move, but a joystick may
            return
        weight = predicted_deg / (variance + noise_deg**2)
        self._information += weight * predicted_deg
        self._weighted_error += weight * (rotation_deg - predicted_deg)
