"""The size of a PTZ model's degree, and whether the lens is at the zoom of a saved model.

The image gives only the product of the zoom and a step's rate. Position reports separate the two.
Without them, the lens is assumed to be wide, so that the camera stops short of its limits.
"""

import math
from dataclasses import dataclass

import numpy as np

from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.ptz.dead_reckoning import DeadReckoning
from headctl.estimation.ptz.position_feedback import PositionFeedback
from headctl.estimation.ptz.zoom import SavedZoomCheck
from headctl.learning.model import HeadModel
from headctl.learning.model_events import (
    InitialJointScale,
    JointScaleCorrection,
    ModelOwner,
    PositionFeedbackSigns,
    SpeedTableReplacement,
    SpeedTableZoom,
    UnobservedZoom,
    ZoomChange,
)
from headctl.learning.speed_table import COMPRESSION_STD, MAX_MEASURED_STEP_STD, SpeedTable
from headctl.tuning import get_config
from headctl.types import Array

INITIAL_PROBE_FRACTION = 1 / 4  # of the number of speed steps
_NO_OFFSET_DEG = np.broadcast_to(0.0, 2)  # read-only


@dataclass(frozen=True)
class PtzCalibrationConfig:
    wide_lens_px_per_deg: float = 8.0  # the scale that is assumed with no position reports
    scale_interval_s: float = 3.0  # between comparisons of the model's degree with the camera's
    unverified_scale_interval_s: float = 0.5  # the same, after the zoom has been recalibrated
    max_log_scale_error: float = 0.12  # a smaller error in a degree's size is not corrected
    min_scale_travel_deg: float = 4.0  # the motion that is needed to correct a verified scale
    scale_sigmas: float = 3.0  # the margin on a degree's size, with no position reports
    recovery_window_s: float = 1.0  # `SavedZoomCheck` rejects a wrong zoom within this much motion


def select_probe_steps(step_counts: tuple[int, int], fraction: float) -> list[int]:
    return [max(round(fraction * count), 1) for count in step_counts]


def create_prior_tables(
    step_counts: tuple[int, int], probe_steps: list[int]
) -> tuple[SpeedTable, SpeedTable]:
    pan_table, tilt_table = map(SpeedTable.create_prior, step_counts, probe_steps)
    return pan_table, tilt_table


class PtzCalibration:
    def __init__(
        self,
        owner: ModelOwner,
        camera: CameraPoseEstimator,
        reckoning: DeadReckoning,
        step_counts: tuple[int, int],
    ) -> None:
        self.position_feedback = PositionFeedback()
        self.probe_steps = select_probe_steps(step_counts, INITIAL_PROBE_FRACTION)
        self.start_deg = reckoning.commanded_deg  # where the camera was when it last had no model
        self.zoom_check: SavedZoomCheck | None = None  # until a saved model's zoom is verified
        self.is_scale_unverified = np.zeros(2, bool)  # for each joint, after `recalibrate_zoom`
        self.is_checking_model = False
        self._previous_model: HeadModel | None = None  # at the last reset
        self._scale_checked_s = -math.inf
        self._pending_log_zoom = 0.0  # measured, and not yet applied to the speed tables
        self._step_counts = step_counts
        self._owner = owner
        self._camera = camera
        self._reckoning = reckoning
        self._config = get_config(PtzCalibrationConfig)

    @property
    def is_measuring_zoom(self) -> bool:
        """From the rejection of a saved model's zoom until the present one has been identified."""
        return self.zoom_check is not None and self.zoom_check.is_probing

    @property
    def report_offset_deg(self) -> Array:
        """Reported minus commanded angles. It is zero except while the zoom is being measured,
        since a correction of the origin would then distort the measurement."""
        return self.zoom_check.report_offset_deg if self.zoom_check else _NO_OFFSET_DEG

    def set_probe_fraction(self, fraction: float) -> None:
        """Choose the one step of each joint that is used until there is a model."""
        self.probe_steps = select_probe_steps(self._step_counts, fraction)
        self._reckoning.odometry.speed_tables = create_prior_tables(
            self._step_counts, self.probe_steps
        )

    def reset(self) -> None:
        """Select the speed tables for the owner's model: absent, refitted, saved or new."""
        model = self._owner.model
        previous_model = self._previous_model
        reckoning = self._reckoning
        self._previous_model = model
        if model is None:
            reckoning.odometry.speed_tables = create_prior_tables(
                self._step_counts, self.probe_steps
            )
            self.start_deg = reckoning.commanded_deg
            self.zoom_check = None
            self.is_scale_unverified = np.zeros(2, bool)
            self._pending_log_zoom = 0.0
        elif previous_model and previous_model.lineage_id == model.lineage_id:
            assert model.speed_tables
            reckoning.odometry.speed_tables = model.speed_tables
        elif model.speed_tables and not self.is_checking_model:  # a saved model
            reckoning.odometry.speed_tables = model.speed_tables
            px_per_deg = model.gas.compute_px_per_deg(reckoning.commanded_deg)
            self.zoom_check = SavedZoomCheck(
                model.speed_tables, px_per_deg, reckoning.commanded_deg
            )
        else:  # a model that has just been identified, at the rates in use
            model = reckoning.send_event(SpeedTableReplacement(reckoning.odometry.speed_tables))
            if previous_model is None:
                self._set_initial_scale(model)
        self.position_feedback.clear_frames()

    def apply_zoom(self, factor: float) -> None:
        if factor != 1 and self._owner.model:
            self._owner.send_event(ZoomChange(factor))
            self._pending_log_zoom += math.log(factor)
            if self.zoom_check:
                self.zoom_check.px_per_deg = self.zoom_check.px_per_deg * factor
        # At low texture, no sample could reduce the added uncertainty, so it is deferred.
        if self._pending_log_zoom and not self._camera.is_low_texture:
            self._reckoning.send_event(SpeedTableZoom(self._pending_log_zoom))
            if self.zoom_check and not self.is_measuring_zoom:
                for table in self.zoom_check.speed_tables:
                    table.apply_zoom(self._pending_log_zoom)
            self._pending_log_zoom = 0.0

    def correct_scale(self, now_s: float) -> bool:
        """Periodically match the model's degree to the camera's. Return True if it has changed."""
        config = self._config
        model = self._owner.model
        reckoning = self._reckoning
        if not model or self.is_checking_model or self.zoom_check:
            return False
        interval_s = config.scale_interval_s
        if any(self.is_scale_unverified.tolist()):
            interval_s = config.unverified_scale_interval_s
        if now_s < self._scale_checked_s + interval_s:
            return False
        self._scale_checked_s = now_s

        # At full zoom, limits in estimated degrees may be less than `min_scale_travel_deg` apart.
        is_any_travel_enough = self.is_scale_unverified | (reckoning.report_signs == 0)
        min_travel_deg = np.where(is_any_travel_enough, 0, config.min_scale_travel_deg)
        scales = self._measure_scales(model, np.eye(2), min_travel_deg)
        self.is_scale_unverified &= scales == 0
        scales = np.where(scales, scales, 1.0)
        is_unreported = reckoning.report_signs == 0  # `_measure_scales` may have changed the signs
        if not self._camera.is_low_texture:
            # Rescale a degree that implies a lens wider than `wide_lens_px_per_deg`.
            px_per_deg = np.hypot(*np.linalg.inv(model.gas.rule.base_inverse_jacobian_deg_per_px))
            lens_scales = (px_per_deg / config.wide_lens_px_per_deg).clip(max=1)
            scales = np.where(self.is_scale_unverified & is_unreported, lens_scales, scales)
        if abs(np.log(scales)).max() <= config.max_log_scale_error:
            return False
        shift_deg = (scales - 1) * (reckoning.commanded_deg - self.start_deg)
        reckoning.origin_deg = reckoning.origin_deg + np.where(is_unreported, shift_deg, 0.0)
        reckoning.send_event(JointScaleCorrection(scales))
        return True

    def reject_saved_zoom(self) -> None:
        """Discard what the speed tables have learned under a zoom that may be wrong."""
        check = self.zoom_check
        reckoning = self._reckoning
        if not check or not self._owner.model or check.is_probing:
            return
        check.is_probing = True
        plant_model = reckoning.send_event(SpeedTableReplacement(check.speed_tables)).plant_model
        reckoning.rebuild_predictor(plant_model)
        # The image's corrections to the pose were wrongly scaled: return to dead reckoning.
        shift_deg = check.start_deg + check.commanded_rotation_deg - reckoning.commanded_deg
        reckoning.shift_origin(np.where(reckoning.report_signs == 0, shift_deg, 0.0))
        # A gain that is too high has turned the camera past the target.
        since_s = reckoning.odometry.time_s - plant_model.delay_s - self._config.recovery_window_s
        check.recovery_pose_deg = (
            reckoning.odometry.compute_setpoint_deg(since_s) + reckoning.origin_deg
        )

    def select_zoom_probe_step(self, axis: int) -> int:
        """Return the one step with which to measure the zoom: of the tried steps, the nearest to
        the one that probes a new camera. With several, the table's shape would bias the result."""
        table = self._reckoning.odometry.speed_tables[axis]
        stds = table.get_exploration_stds(self.probe_steps[axis])
        steps = 1 + np.flatnonzero(stds[1 : self._step_counts[axis] + 1] < MAX_MEASURED_STEP_STD)
        return int(steps[abs(steps - self.probe_steps[axis]).argmin()])

    def recalibrate_zoom(self) -> None:
        """Update the model, once identification has fitted its saved gas to the present zoom.

        The other rates become uncertain relative to the probe step, and so does a degree's size.
        """
        check = self.zoom_check
        model = self._owner.model
        reckoning = self._reckoning
        self.zoom_check = None
        if not check or not model or not check.is_probing:
            return
        px_per_deg = model.gas.compute_px_per_deg(check.start_deg)
        log_zoom_change = float(np.log(px_per_deg / check.px_per_deg).mean())
        probe_steps = self.select_zoom_probe_step(0), self.select_zoom_probe_step(1)
        scales = self._compute_conservative_scales(px_per_deg, log_zoom_change, probe_steps)
        reckoning.send_event(UnobservedZoom(log_zoom_change, probe_steps))
        rotation_deg = (
            check.measured_rotation_deg * check.px_per_deg / px_per_deg
            + check.unmeasured_rotation_deg
        )
        shift_deg = check.start_deg + rotation_deg * scales - self._camera.pose.joints_deg
        shift_deg = np.where(reckoning.report_signs, check.report_offset_deg, shift_deg)
        reckoning.origin_deg = reckoning.origin_deg + shift_deg
        is_large_change = abs(log_zoom_change) > self._config.max_log_scale_error
        self.is_scale_unverified = np.full(2, is_large_change)
        reckoning.send_event(JointScaleCorrection(scales))

    def _compute_conservative_scales(
        self, px_per_deg: Array, log_zoom_change: float, probe_steps: tuple[int, int]
    ) -> Array:
        """Return each joint's scale correction: 1, unless it has no reports and the lens is wider.

        Then the probe step may be faster than was saved. Assume so, to stay within the limits.
        """
        config = self._config
        scales = np.ones(2)
        for axis, table in enumerate(self._reckoning.odometry.speed_tables):
            if not table.position_feedback_sign and log_zoom_change < 0:
                compression_std = COMPRESSION_STD * math.sqrt(-log_zoom_change)
                log_rate_ratio = abs(table.log_rates[probe_steps[axis] - 1] - table.log_rates[0])
                max_scale = math.exp(config.scale_sigmas * compression_std * log_rate_ratio)
                scales[axis] = np.clip(px_per_deg[axis] / config.wide_lens_px_per_deg, 1, max_scale)
        return scales

    def _set_initial_scale(self, model: HeadModel) -> None:
        reckoning = self._reckoning
        scales = self._measure_scales(model, model.gas.rule.base_inverse_jacobian_deg_per_px)
        px_per_deg = model.gas.compute_px_per_deg(reckoning.commanded_deg)
        scales = np.where(scales, scales, px_per_deg / self._config.wide_lens_px_per_deg)
        shift_deg = (scales - 1) * (reckoning.commanded_deg - self.start_deg)
        reckoning.origin_deg = reckoning.origin_deg + shift_deg
        reckoning.send_event(InitialJointScale(scales))

    def _measure_scales(
        self, model: HeadModel, orientation_to_deg: Array, min_travel_deg: Array | float = 0.0
    ) -> Array:
        """Return reported degrees per model degree; 0 where reports and image disagree."""
        max_lag_s = model.plant_model.delay_s + self._reckoning.max_report_lag_s
        scales = self.position_feedback.estimate_scales(
            max_lag_s, orientation_to_deg, min_travel_deg
        )
        self._reckoning.send_event(PositionFeedbackSigns(np.sign(scales)))
        return abs(scales)
