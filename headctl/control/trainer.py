"""The only writer of the model. It issues fit jobs, and decides what their results mean."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from headctl.control.messages import FitJob, FitResult
from headctl.control.training_window import TrainingWindow, TrainingWindowConfig
from headctl.estimation.estimator import Estimator
from headctl.learning.identification import ModelFit
from headctl.learning.model import HeadModel, select_models_to_keep
from headctl.learning.model_events import ModelEvent
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.samples import MIN_MOVE_PX
from headctl.learning.plant_model import PlantModel
from headctl.tuning import get_config
from headctl.types import Array


@dataclass(frozen=True)
class TrainerConfig:
    first_fit_s: float = 0.7  # of frames, before the first fit of an identification
    fit_interval_s: float = 0.2  # during identification
    refit_interval_s: float = 3.0  # with a valid model
    typical_job_s: float = 0.16  # slower jobs are issued less often, to keep the frame rate
    # A fit is accepted if its relative gain std is under a limit that rises with time.
    acceptance_times_s: tuple[float, ...] = (1.5, 2.5, 3.5, 4.5)
    acceptance_stds: tuple[float, ...] = (0.04, 0.08, 0.15, 0.25)
    dynamic_scene_extension_s: float = 1.5  # of those times
    background_timeout_s: float = 3.0  # then every other fit uses the target instead
    dynamic_scene_residual: float = 0.4  # the unexplained fraction that marks a dynamic scene
    max_residual: float = 0.85  # the unexplained fraction of a usable fit
    max_gain_drift: float = 0.25  # a larger gain error means another mounting
    refit_gain_weight: float = 0.5  # under 1, since successive refits share frames
    max_delay_drift_s: float = 0.04  # a larger change of the delay is reported
    min_dead_joint_move_deg: float = 5.0  # more than any lost motion


class Trainer:
    """At most one job is pending. Call `attach_estimator` before any other method."""

    _estimator: Estimator

    def __init__(self, model: HeadModel | None, archived_models: Iterable[HeadModel] = ()) -> None:
        self.config = get_config(TrainerConfig)
        self._model = model
        self._is_model_valid = model is not None
        self._archived_models = list(archived_models)
        self._saved_plant_model: PlantModel | None = None
        self._suspended: tuple[HeadModel | None, bool, bool] = None, False, False
        self.is_model_provisional = False
        self._job_id = 0
        self.discard_samples()

    def attach_estimator(self, estimator: Estimator) -> None:
        """`estimator` supplies the frames, and is reset whenever the model's coordinates change."""
        self._estimator = estimator

    @property
    def model(self) -> HeadModel | None:
        return self._model

    @property
    def is_model_valid(self) -> bool:
        return self._is_model_valid

    @property
    def active_joint_mask(self) -> NDArray[np.bool]:
        """For each joint, whether it is expected to move."""
        if self._model and self._is_model_valid:
            return self._model.active_joint_mask
        return np.full(2, True)

    @property
    def is_dynamic_scene(self) -> bool:
        """Most of the picture's motion is not the head's."""
        return sum(self._residuals) > self.config.dynamic_scene_residual * len(self._residuals)

    def send_event(self, event: ModelEvent) -> HeadModel:
        assert self._model
        previous = self._model
        self._model = event.apply_to_model(previous)
        if self._saved_plant_model and self._model.plant_model is not previous.plant_model:
            saved = replace(previous, plant_model=self._saved_plant_model)
            self._saved_plant_model = event.apply_to_model(saved).plant_model  # it is rescaled too
        if event.should_reset_estimation:
            self._estimator.reset()
        return self._model

    def discard_samples(self) -> None:
        """Drop the recent frames, and the result of any pending job."""
        self.trial_fit: ModelFit | None = None  # the best so far, during identification
        self._residuals: deque[float] = deque(maxlen=6)  # of the latest identification fits
        self._window = TrainingWindow()
        self._is_job_pending = False
        self._job_issued_s = -math.inf
        self._job_duration_s = 0.0

    def invalidate_model(self) -> None:
        """The model is kept, but must be verified by identification."""
        self._is_model_valid = False
        self.discard_samples()

    def restart_estimation(self) -> None:
        self.discard_samples()
        self._estimator.reset()

    def load_model(self, model: HeadModel | None) -> None:
        """Archive the current model. None means that the next one is learned from nothing."""
        self._replace_model(model and replace(model, lineage_id=uuid4()))
        self._is_model_valid = model is not None
        self.is_model_provisional = False
        self.restart_estimation()

    def suspend_model(self) -> None:
        """Work with no model, until `resume_model` or `load_provisional_model`."""
        self._suspended = self._model, self._is_model_valid, self.is_model_provisional
        self._model = None
        self._is_model_valid = False
        self.is_model_provisional = False
        self.restart_estimation()

    def resume_model(self) -> None:
        self._model, self._is_model_valid, self.is_model_provisional = self._suspended
        self.restart_estimation()

    def load_provisional_model(self, gas: HeadGas, dead_joint: int | None) -> None:
        """Archive the suspended model, for one whose plant must now be identified."""
        self._model, _, _ = self._suspended
        self._replace_model(HeadModel(gas, PlantModel(), dead_joint=dead_joint))
        self.is_model_provisional = True
        self.restart_estimation()

    def save_plant_model(self) -> None:
        """Call before practice, whose slow moves cannot separate a servo's lag from the delay."""
        self._saved_plant_model = self._model.plant_model if self._model else None

    def restore_plant_model(self) -> None:
        if self._model and self._saved_plant_model:
            self._model = replace(self._model, plant_model=self._saved_plant_model)
        self.restart_estimation()

    def add_frame(self) -> None:
        self._window.add_frame(self._estimator)

    def create_job(self, now_s: float, is_identifying: bool) -> FitJob | None:
        is_identifying = is_identifying and not self._is_model_valid
        if self._is_job_pending:
            self._job_duration_s = now_s - self._job_issued_s
            return None
        if not self._is_job_due(now_s, is_identifying):
            return None
        estimator = self._estimator
        since_s = self._job_issued_s
        self._job_issued_s = now_s
        # With no good fit, the feature points may be on people: try the target in turn.
        is_background_suspect = (
            self._window.duration_s > self.config.background_timeout_s
            or estimator.camera.is_low_texture
        )
        data = self._window.create_identification_data(
            estimator,
            valid_model=self._model if self._is_model_valid else None,
            prefers_target=is_identifying and is_background_suspect and self._job_id % 2 == 1,
        )
        travel_deg = (
            np.ptp(data.poses_deg, axis=0)
            - 2 * estimator.joints.predictor.plant_model.lost_motion_deg
        )
        if (
            not is_identifying
            and (travel_deg * estimator.camera.px_per_deg).max() < MIN_MOVE_PX / 2
        ):
            return None
        self._job_id += 1
        self._is_job_pending = True
        if is_identifying or not self._model:
            return FitJob(
                self._job_id,
                data,
                initial_plant_model=self.trial_fit.plant_model if self.trial_fit else None,
            )
        return FitJob(
            self._job_id,
            data,
            self._model.copy(),
            self._window.create_gas_samples(estimator, since_s),
        )

    def _is_job_due(self, now_s: float, is_identifying: bool) -> bool:
        config = self.config
        if not (is_identifying or self._is_model_valid):
            return False
        slowdown = max(self._job_duration_s / config.typical_job_s, 1) ** 1.5
        interval_s = config.fit_interval_s if is_identifying else config.refit_interval_s
        min_duration_s = config.first_fit_s if is_identifying else config.refit_interval_s
        window_s = get_config(TrainingWindowConfig).window_s
        is_interval_over = now_s - self._job_issued_s >= min(interval_s * slowdown, window_s)
        return is_interval_over and self._window.duration_s >= min_duration_s

    def apply_result(self, result: FitResult, limits_deg: Array) -> None:
        """A result is ignored if its samples have been discarded since the job was issued."""
        was_valid = self._is_model_valid
        if self._is_job_pending and result.job_id == self._job_id:
            self._is_job_pending = False
            if result.fit and was_valid:
                self._apply_refit(result.fit, result.gas)
            elif result.fit:
                self._apply_identification(result.fit, limits_deg)
        if self._is_model_valid and not was_valid:
            self._estimator.reset(self.is_dynamic_scene)
        elif source := self.trial_fit or self._model:
            self._estimator.joints.predictor.set_plant_model(source.plant_model)

    def _apply_refit(self, fit: ModelFit, gas: HeadGas | None) -> None:
        """The gain of a refit is relative to the model."""
        assert self._model
        if _compute_gain_error(fit.inverse_jacobian) > self.config.max_gain_drift:
            self.invalidate_model()
            return
        gas = gas or self._model.gas
        if not gas.sample_count:  # until its first reward, identification still initialises it
            correction = self.config.refit_gain_weight * (fit.inverse_jacobian - np.eye(2))
            gas = gas.transform_steps(np.eye(2) + correction)
        self._model = replace(self._model, gas=gas, plant_model=fit.plant_model)

    def _apply_identification(self, fit: ModelFit, limits_deg: Array) -> None:
        """Keep a usable `fit` as the trial fit, and accept it if it is conclusive."""
        self._residuals.append(fit.residual_fraction)
        if not fit.residual_fraction < self.config.max_residual:
            is_background = fit.identification_data.is_from_background
            if (
                self.trial_fit
                and self.trial_fit.identification_data.is_from_background == is_background
            ):
                self.trial_fit = None
            return
        self.trial_fit = fit
        if (axis := fit.dead_joint) is not None:
            travel_deg = (
                np.ptp(fit.identification_data.poses_deg[:, axis])
                + fit.plant_model.lost_motion_deg[axis]
            )
            if travel_deg < min(
                self.config.min_dead_joint_move_deg, 0.8 * np.ptp(limits_deg[:, axis])
            ):
                return
        self._conclude_identification(fit)
        if self._is_model_valid:
            self.is_model_provisional = False
            self.trial_fit = None
            self._saved_plant_model = fit.plant_model

    def _conclude_identification(self, fit: ModelFit) -> None:
        """Validate the model if the fit confirms it, or replace it if the fit refutes it."""
        config = self.config
        duration_s = self._window.duration_s
        effective_s = duration_s
        if self.is_dynamic_scene:
            effective_s -= config.dynamic_scene_extension_s
        is_precise = fit.relative_gain_std < np.interp(
            effective_s, config.acceptance_times_s, config.acceptance_stds, left=0
        )
        if self._model and self._model.speed_tables and is_precise:
            self._model = self._compensate_zoom(self._model, fit)
        model = self._model
        gain_error = (
            _compute_gain_error(self._compute_correction(model, fit)) if model else math.inf
        )

        max_gain_error = config.max_gain_drift
        if (
            self.is_model_provisional
        ):  # its gas has just been trained, so the fit is the less certain
            max_gain_error += 4 * fit.relative_gain_std

        if model and gain_error < max_gain_error:
            has_same_delay = (
                abs(fit.plant_model.delay_s - model.plant_model.delay_s) <= config.max_delay_drift_s
            )
            is_adequate = (
                fit.relative_gain_std < config.max_gain_drift
                and duration_s > config.background_timeout_s
                and has_same_delay
                and not self.is_model_provisional
            )
            if is_precise or is_adequate:
                plant_model = fit.plant_model if is_precise else model.plant_model
                self._model = replace(model, plant_model=plant_model, dead_joint=fit.dead_joint)
                self._is_model_valid = True
        elif is_precise:
            is_significant = gain_error - config.max_gain_drift > 4 * fit.relative_gain_std
            if is_significant or duration_s > config.acceptance_times_s[-1] + 2:
                self._replace_model(self._select_model(fit))
                self._is_model_valid = True

    def _select_model(self, fit: ModelFit) -> HeadModel:
        """Return the most trained archived model that matches the fit, or else a new one."""
        candidates = self._archived_models if self._model else []  # none after `load_model(None)`
        matches = [
            archived
            for archived in candidates
            if _compute_gain_error(self._compute_correction(archived, fit))
            < self.config.max_gain_drift
        ]
        if model := max(matches, key=lambda archived: archived.gas.sample_count, default=None):
            return replace(model, plant_model=fit.plant_model, dead_joint=fit.dead_joint)
        gas = HeadGas.from_inverse_jacobian(
            fit.inverse_jacobian, self._estimator.camera.pose.joints_deg
        )
        return HeadModel(gas, fit.plant_model, dead_joint=fit.dead_joint)

    def _replace_model(self, model: HeadModel | None) -> None:
        if self._model:
            self._archived_models = select_models_to_keep(
                [self._model, *self._archived_models], lambda archived: archived.gas.sample_count
            )
        self._archived_models = [
            archived
            for archived in self._archived_models
            if not model or archived.lineage_id != model.lineage_id
        ]
        self._model = model

    def _compute_correction(self, model: HeadModel, fit: ModelFit) -> Array:
        """Return the matrix that takes the model's steps to the fit's, on the joints that moved."""
        model_jacobian = model.gas.predict_error_px(
            np.eye(2), self._estimator.camera.pose.joints_deg
        )
        fit_jacobian = np.where(
            fit.active_joint_mask, np.linalg.inv(fit.inverse_jacobian), model_jacobian
        )
        return model_jacobian @ np.linalg.pinv(fit_jacobian)

    def _compensate_zoom(self, model: HeadModel, fit: ModelFit) -> HeadModel:
        """Rescale the gas if it differs from the fit by nothing but an unobserved zoom."""
        correction = self._compute_correction(model, fit)
        scale = math.sqrt(max(np.linalg.det(correction), 1e-9))
        if _compute_gain_error(correction / scale) < self.config.max_gain_drift:
            return replace(model, gas=model.gas.scale_steps(np.full(2, scale)))
        return model


def _compute_gain_error(correction: Array) -> float:
    return float(np.linalg.norm(correction - np.eye(2), 2))
