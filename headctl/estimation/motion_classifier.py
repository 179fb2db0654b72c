"""Decide whether a track has moved against the background, by more than noise and parallax."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from headctl.estimation.world_detections import WorldDetection
from headctl.tuning import get_config
from headctl.types import Pair


@dataclass(frozen=True)
class MotionClassifierConfig:
    displacement_time_constant_s: float = 3.0  # of the leaky sums
    score_time_constant_s: float = 8.0  # of the decay of `motion_score`
    noise_sigmas: float = 7.0  # the displacement that the detector's jitter may cause
    size_noise_fraction: float = 0.15  # of the box's size: a detector also has low-frequency error
    # The fraction of the background's shift by which a stationary object may lag or lead it: by
    # parallax if it is near, and by far more if the image's edge truncates it.
    parallax_fraction: float = 0.2
    truncated_parallax_fraction: float = 0.7
    # Of the logarithm of the size. An object that approaches head-on only grows. Shrinking does not
    # count, since a box that motion blur has enlarged shrinks again.
    log_growth_threshold: float = 0.35
    min_motion_duration_s: float = 0.1  # above the threshold, for `has_moved`
    # So that a false positive expires: each second of motion is cancelled by this many at rest.
    rest_to_motion_time_ratio: float = 600.0


@dataclass(frozen=True)
class BackgroundMotion:
    """The background's image motion since the previous frame."""

    compute_shift_px: Callable[[Pair], Pair]  # at a point, given relative to the aim point
    relative_std: float  # of that shift, as a fraction of it
    detector_std_px: float


class MotionClassifier:
    """Compares leaky sums of one track's displacement and growth with their tolerances."""

    def __init__(self) -> None:
        self.motion_score = 0.0  # the recent peak, from 0 to 1, where 1 is the threshold
        self._motion_duration_s = 0.0
        # Image vectors are complex numbers: x + i·y.
        self._displacement_px = 0j  # relative to the background
        self._parallax_px = 0j  # the displacement that a stationary object may show
        self._background_std_px = 0.0
        self._log_growth = 0.0
        self._config = get_config(MotionClassifierConfig)

    @property
    def has_moved(self) -> bool:
        return self._motion_duration_s > self._config.min_motion_duration_s

    def update(
        self,
        dt_s: float,
        previous: WorldDetection,
        current: WorldDetection,
        background: BackgroundMotion,
    ) -> None:
        """Add the track's motion between its detections in two consecutive frames."""
        config = self._config
        self._update_sums(dt_s, previous, current, background)
        score = self._compute_score(current.size_px, background.detector_std_px)
        decay = math.exp(-dt_s / config.score_time_constant_s)
        self.motion_score = max(min(score, 1), self.motion_score * decay)
        if score > 1:
            rate = 1.0
        elif self.has_moved:
            rate = -1 / config.rest_to_motion_time_ratio
        else:
            rate = -1.0
        self._motion_duration_s = max(self._motion_duration_s + rate * dt_s, 0)

    def _update_sums(
        self,
        dt_s: float,
        previous: WorldDetection,
        current: WorldDetection,
        background: BackgroundMotion,
    ) -> None:
        config = self._config
        if previous.is_truncated or current.is_truncated:
            parallax_fraction = config.truncated_parallax_fraction
            log_growth = 0.0
        else:
            parallax_fraction = config.parallax_fraction
            log_growth = math.log(current.size_px / previous.size_px)
        background_shift_px = complex(*background.compute_shift_px(current.error_px))
        image_shift_px = complex(*current.error_px) - complex(*previous.error_px)
        displacement_px = image_shift_px - background_shift_px
        background_std_px = background.relative_std * abs(background_shift_px)

        decay = math.exp(-dt_s / config.displacement_time_constant_s)
        self._displacement_px = decay * self._displacement_px + displacement_px
        self._parallax_px = decay * self._parallax_px + background_shift_px * parallax_fraction
        self._background_std_px = decay * self._background_std_px + background_std_px
        self._log_growth = decay * self._log_growth + log_growth

    def _compute_score(self, size_px: float, detector_std_px: float) -> float:
        """Return the larger of displacement and growth, each divided by its tolerance."""
        config = self._config
        noise_px = config.noise_sigmas * detector_std_px + config.size_noise_fraction * size_px
        tolerance_px = noise_px + abs(self._parallax_px) + self._background_std_px
        growth_tolerance = (
            config.log_growth_threshold + noise_px / size_px - config.size_noise_fraction
        )
        return max(abs(self._displacement_px) / tolerance_px, self._log_growth / growth_tolerance)
