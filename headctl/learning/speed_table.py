"""The rate of each discrete speed step of a PTZ camera, estimated online from measured rotation."""

import copy
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from headctl.tuning import get_config
from headctl.types import Array
from headctl_jit import MutableMatrix, MutableVector, Vector, compile_kernel, pack_record

NOMINAL_RATE_DEG_S = 8.0  # the assumed rate of the probe step, until the size of a degree is known
MAX_MEASURED_STEP_STD = 0.16  # a step counts as measured if its log rate has a smaller std
OUTLIER_SIGMAS = 4.0
RATE_LIMITS_DEG_S = (0.01, 2000.0)
LOG_RATE_LIMITS = math.log(RATE_LIMITS_DEG_S[0]), math.log(RATE_LIMITS_DEG_S[1])
# A zoom may compress the table: each log rate's distance from that of step 1 is multiplied by one
# factor. That factor is a random walk in the log zoom, with this standard deviation per unit. Over
# a 20× range it reaches 0.28, and a Panasonic AW-HE40's factor changes by 0.35.
COMPRESSION_STD = 0.16


@dataclass(frozen=True)
class SpeedTableConfig:
    # The prior mean: a rate is proportional to step ** exponent × exp(slope × step).
    prior_rate_exponent: float = 0.7
    prior_log_rate_per_step: float = 0.06
    # The prior standard deviations of a log rate.
    adjacent_step_std: float = 0.16  # from one step to the next
    independent_step_std: float = 0.06  # of each step alone
    probe_step_std: float = 0.02  # the same for the probe step, which defines the nominal degree
    table_slope_std: float = 0.6  # relative; the slope is zero on a camera with a single speed
    # Process noise on the log rate of each step that a sample used.
    process_noise_std: float = 0.002
    outlier_process_noise_std: float = 0.08  # if the sample was rejected
    max_log_rate_change: float = 0.7  # in one update
    # An update reduces the covariance by 1 / (1 + this × its largest change) of the usual amount.
    # The measurement is nonlinear in the log rates, so a large change is only a partial correction.
    nonlinearity_per_log_rate: float = 4.0


@compile_kernel
def _correct_log_rates(
    log_rates: MutableVector,
    covariance: MutableMatrix,
    durations_s: Vector,
    rotation_deg: float,
    noise_std_deg: float,
    config: SpeedTableConfig,
) -> tuple[Array, float, float]:
    """Run the measurement update of `SpeedTable.update_rates` in place.

    Return the log rates' covariance c with the rotation, and the factors m and k such that their
    mean has risen by m·c and their covariance has fallen by k·c·cᵀ. Both are 0 for an outlier.
    """
    step_count = len(log_rates)
    cross_covariance = np.zeros(step_count)
    innovation_deg = rotation_deg
    for step in range(step_count):
        # Each step's rotation is also the measurement's derivative by that step's log rate.
        step_rotation_deg = durations_s[step] * math.exp(log_rates[step])
        innovation_deg -= step_rotation_deg
        for row in range(step_count):
            cross_covariance[row] += covariance[row, step] * step_rotation_deg
    variance = noise_std_deg**2
    largest_cross = 0.0
    for step in range(step_count):
        if durations_s[step] != 0:
            variance += durations_s[step] * math.exp(log_rates[step]) * cross_covariance[step]
            largest_cross = max(largest_cross, abs(cross_covariance[step]))

    if innovation_deg**2 > OUTLIER_SIGMAS**2 * variance:
        # If outliers continue then the rate is wrong, and the added noise lets them in.
        process_noise_std = config.outlier_process_noise_std
        mean_factor = covariance_factor = 0.0
    else:
        process_noise_std = config.process_noise_std
        largest_change = largest_cross * abs(innovation_deg) / variance
        damping = max(largest_change / config.max_log_rate_change, 1.0)
        mean_factor = innovation_deg / variance / damping
        nonlinearity = config.nonlinearity_per_log_rate * largest_change / damping
        covariance_factor = 1 / (1 + nonlinearity) / variance

    for step in range(step_count):
        log_rate = log_rates[step] + mean_factor * cross_covariance[step]
        log_rates[step] = min(max(log_rate, LOG_RATE_LIMITS[0]), LOG_RATE_LIMITS[1])
        for row in range(step_count):
            product = cross_covariance[row] * cross_covariance[step]
            covariance[row, step] -= covariance_factor * product
        if durations_s[step] != 0:
            covariance[step, step] += process_noise_std**2
    return cross_covariance, mean_factor, covariance_factor


@dataclass
class _Compression:
    """One more state of the filter: how far the table's shape is from that at the widest zoom.

    The log rates include `mean` × `direction`, so a sample of one step corrects all the others.
    """

    direction: Array  # each log rate minus that of step 1, at the widest zoom
    cross_covariance: Array  # with the log rates
    mean: float = 0.0
    variance: float = 0.0
    log_zoom: float = 0.0  # of the present zoom over the widest


@dataclass
class SpeedTable:
    """An extended Kalman filter on the logarithms of one joint's rates in deg/s, from step 1 up.

    Its arrays are replaced and never modified in place, so copies share them, and derived arrays
    are cached.
    """

    log_rates: Array
    covariance: Array
    # 1 if the reported position rises with a positive step, −1 if it falls, and 0 if unknown.
    position_feedback_sign: int = 0
    _compression: _Compression | None = field(default=None, repr=False)  # not saved

    def __setattr__(self, name: str, value: object) -> None:
        """Assign a field, and invalidate the cached properties."""
        super().__setattr__(name, value)
        for property_name in ("rates_deg_s", "log_rate_stds", "_largest_measured_step"):
            self.__dict__.pop(property_name, None)

    def __deepcopy__(self, memo: object) -> "SpeedTable":
        table = object.__new__(SpeedTable)
        table.__dict__.update(self.__dict__, _compression=copy.copy(self._compression))
        return table

    @classmethod
    def create_prior(cls, step_count: int, probe_step: int) -> "SpeedTable":
        """Return a table in which `probe_step` has `NOMINAL_RATE_DEG_S`.

        The other log rates are a random walk outward from it, about a curve of uncertain slope.
        """
        config = get_config(SpeedTableConfig)
        steps = np.arange(1, step_count + 1)
        offsets = steps - probe_step
        log_ratios = (
            config.prior_rate_exponent * np.log(steps / probe_step)
            + config.prior_log_rate_per_step * offsets
        )
        is_same_side = np.outer(offsets, offsets) > 0
        shared_counts = np.where(is_same_side, np.minimum.outer(abs(offsets), abs(offsets)), 0)
        independent_stds = np.where(offsets, config.independent_step_std, config.probe_step_std)
        covariance = (
            config.adjacent_step_std**2 * shared_counts
            + config.table_slope_std**2 * np.outer(log_ratios, log_ratios)
            + np.diag(independent_stds**2)
        )
        return cls(np.log(NOMINAL_RATE_DEG_S) + log_ratios, covariance)

    @cached_property
    def rates_deg_s(self) -> Array:
        """Signed rates, indexed by the signed step. Step 0 is a stop."""
        rates = np.exp(self.log_rates)
        return np.concatenate([[0], rates, -rates[::-1]])

    @cached_property
    def log_rate_stds(self) -> Array:
        """Standard deviations of the log rates, indexed by the signed step."""
        stds = np.sqrt(self.covariance.diagonal())
        return np.concatenate([[0], stds, stds[::-1]])

    @cached_property
    def _largest_measured_step(self) -> int:
        """0 if no step is measured."""
        (measured_indices,) = (self.covariance.diagonal() < MAX_MEASURED_STEP_STD**2).nonzero()
        return int(measured_indices[-1]) + 1 if len(measured_indices) else 0

    def get_exploration_stds(self, probe_step: int) -> Array:
        """Return standard deviations that show which steps are measured, by the signed step.

        After a zoom, the noise that all steps share can leave none under `MAX_MEASURED_STEP_STD`,
        from `probe_step` up. One sample removes that noise, so the result is then conditional on
        that step's rate.
        """
        if self._largest_measured_step >= probe_step:
            return self.log_rate_stds
        index = probe_step - 1
        variances = self.covariance.diagonal()
        variances = variances - self.covariance[index] ** 2 / variances[index]
        stds = np.sqrt(variances.clip(min=0))
        return np.concatenate([[0], stds, stds[::-1]])

    def apply_zoom(self, log_zoom_change: float) -> None:
        """Run the filter's prediction step for a zoom by a factor of exp(`log_zoom_change`).

        Zooming in, the compression is a random walk. Zooming out, it is a Brownian bridge back to
        zero at the widest zoom so far, where the table is again as it was.
        """
        if log_zoom_change > 0:
            if self._compression is None:
                self._compression = _Compression(
                    direction=self.log_rates - self.log_rates[0],
                    cross_covariance=np.zeros_like(self.log_rates),
                )
            self._predict_compression(self._compression, 0.0, log_zoom_change)
            self._compression.log_zoom += log_zoom_change
            return
        remaining_distance = -log_zoom_change
        compression = self._compression
        if compression:
            distance = min(remaining_distance, compression.log_zoom)
            fraction = distance / compression.log_zoom
            self._predict_compression(compression, fraction, distance * (1 - fraction))
            compression.log_zoom -= distance
            remaining_distance -= distance
            if compression.log_zoom > 0:
                return
        self.add_zoom_noise(remaining_distance, pivot_step=1)

    def _predict_compression(
        self, compression: _Compression, decay: float, log_zoom_distance: float
    ) -> None:
        """Remove the fraction `decay` of the compression, and add the process noise for
        `log_zoom_distance`. The log rates change with it."""
        direction = compression.direction
        cross = compression.cross_covariance
        noise_variance = COMPRESSION_STD**2 * log_zoom_distance
        change_variance = decay**2 * compression.variance + noise_variance
        self.log_rates = self.log_rates - decay * compression.mean * direction
        self.covariance = (
            self.covariance
            + change_variance * np.outer(direction, direction)
            - decay * (np.outer(direction, cross) + np.outer(cross, direction))
        )
        remaining_cross = (1 - decay) * (cross - decay * compression.variance * direction)
        compression.cross_covariance = remaining_cross + noise_variance * direction
        compression.variance = (1 - decay) ** 2 * compression.variance + noise_variance
        compression.mean *= 1 - decay

    def add_zoom_noise(self, log_zoom_change: float, pivot_step: int) -> None:
        """Add the process noise of an unmodelled zoom, and reset the compression's reference.

        The rate of `pivot_step` gains no uncertainty.
        """
        direction = self.log_rates - self.log_rates[pivot_step - 1]
        variance = COMPRESSION_STD**2 * abs(log_zoom_change)
        self.covariance = self.covariance + variance * np.outer(direction, direction)
        self._compression = None

    def predict_rotation(self, durations_s: Array) -> tuple[float, float]:
        """Return the mean and variance of the rotation in degrees, given the time on each step."""
        step_rotations_deg = durations_s * np.exp(self.log_rates)
        variance = step_rotations_deg @ self.covariance @ step_rotations_deg
        return float(step_rotations_deg.sum()), float(variance)

    def update_rates(self, durations_s: Array, rotation_deg: float, noise_std_deg: float) -> None:
        """Run the filter's measurement update.

        `durations_s` is the time on each step, minus the time on its negative. `rotation_deg` is
        the measured rotation: the one that takes the feature point now at the aim point there from
        its earlier position.
        """
        log_rates = self.log_rates.copy()
        covariance = self.covariance.copy()
        config = pack_record(get_config(SpeedTableConfig))
        cross_covariance, mean_factor, covariance_factor = _correct_log_rates(
            log_rates, covariance, durations_s, rotation_deg, noise_std_deg, config
        )
        if compression := self._compression:
            step_rotations_deg = durations_s * np.exp(self.log_rates)
            rotation_covariance = float(compression.cross_covariance @ step_rotations_deg)
            gain = covariance_factor * rotation_covariance
            compression.mean += mean_factor * rotation_covariance
            compression.variance -= gain * rotation_covariance
            compression.cross_covariance = compression.cross_covariance - gain * cross_covariance
        self.log_rates = log_rates
        self.covariance = covariance
