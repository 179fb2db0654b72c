"""The trainer's decisions, on planted fit results and with no simulated head."""

from dataclasses import replace

import numpy as np
import pytest

from headctl.control.messages import FitResult
from headctl.control.settings import FollowSettings
from headctl.control.trainer import Trainer
from headctl.estimation.camera_pose import CameraPoseEstimator
from headctl.estimation.estimator import Estimator
from headctl.estimation.joint_estimator import PositionJointEstimator
from headctl.learning.identification import ModelFit
from headctl.learning.model import HeadModel
from headctl.learning.model_events import InitialJointScale
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel, ServoParameters
from headctl.learning.speed_table import SpeedTable
from headctl.observation import CameraMotion, Observation

UPRIGHT = np.eye(2) / 10
INVERTED = -UPRIGHT
LIMITS_DEG = np.array([(-45.0, -45.0), (45.0, 45.0)])
NO_MOTION = CameraMotion(((0.0, 0.0),) * 6, 0.1)


def create_model(inverse_jacobian):
    return HeadModel(HeadGas.from_inverse_jacobian(inverse_jacobian, np.zeros(2)), PlantModel())


class TrainerHarness:
    """Feeds frames while the pan joint sweeps, and answers each job with a planted fit."""

    def __init__(self, model=None, archived_models=()):
        self.trainer = Trainer(model, archived_models)
        camera = CameraPoseEstimator(self.trainer)
        self._estimator = Estimator(self.trainer, camera, PositionJointEstimator(np.zeros(2)))
        self.trainer.attach_estimator(self._estimator)
        self._frame_index = 0

    def add_frames_until_job(self, min_duration_s=3.0):
        for count in range(600):
            self._frame_index += 1
            now_s = self._frame_index / 30
            predictor = self._estimator.joints.predictor
            predictor.advance_time(now_s)
            predictor.add_command(now_s, (10 * np.sin(now_s), 0.0))
            observation = Observation(now_s, self._frame_index, 640, 480, (), NO_MOTION)
            self._estimator.update(observation, FollowSettings())
            self.trainer.add_frame()
            if count / 30 >= min_duration_s and (job := self.trainer.create_job(now_s, True)):
                return job
        raise AssertionError("the trainer issued no job in 20 s")

    def apply_fit(self, job, inverse_jacobian, gain_std=0.01, residual_fraction=0.1):
        fit = ModelFit(
            inverse_jacobian=inverse_jacobian,
            regularised_inverse_jacobian=inverse_jacobian,
            plant_model=PlantModel(delay_s=0.123),
            relative_gain_std=gain_std,
            identification_data=job.identification_data,
            residual_fraction=residual_fraction,
            dead_joint=None,
        )
        self.trainer.apply_result(FitResult(job.job_id, fit), LIMITS_DEG)

    def run_fit(self, *arguments, **options):
        self.apply_fit(self.add_frames_until_job(), *arguments, **options)


def test_precise_fit_initialises_the_model():
    harness = TrainerHarness()
    harness.run_fit(INVERTED)
    model = harness.trainer.model
    assert harness.trainer.is_model_valid
    assert model.plant_model.delay_s == 0.123
    assert model.gas.predict_step_deg(np.array([50.0, 0]), np.zeros(2)) == pytest.approx((-5, 0))


@pytest.mark.parametrize("options", [{"gain_std": 0.4}, {"residual_fraction": 0.95}])
def test_poor_fit_creates_no_model(options):
    harness = TrainerHarness()
    harness.run_fit(UPRIGHT, **options)
    assert harness.trainer.model is None


def test_result_is_ignored_after_its_samples_are_discarded():
    harness = TrainerHarness()
    job = harness.add_frames_until_job()
    harness.trainer.discard_samples()
    harness.apply_fit(job, UPRIGHT)
    assert harness.trainer.model is None


def test_only_one_job_is_pending():
    harness = TrainerHarness()
    harness.add_frames_until_job()
    assert harness.trainer.create_job(100.0, is_identifying=True) is None


def test_matching_fit_validates_the_model_and_keeps_its_gas():
    harness = TrainerHarness(model := create_model(UPRIGHT))
    harness.trainer.invalidate_model()
    harness.run_fit(1.1 * UPRIGHT)
    assert harness.trainer.is_model_valid
    assert harness.trainer.model.gas is model.gas


@pytest.mark.parametrize("is_archived", [True, False])
def test_changed_mounting_restores_only_a_matching_archived_model(is_archived):
    archived = create_model(INVERTED if is_archived else 3 * UPRIGHT)
    harness = TrainerHarness(model := create_model(UPRIGHT), [archived])
    harness.trainer.invalidate_model()
    harness.run_fit(INVERTED)
    assert harness.trainer.model.lineage_id != model.lineage_id
    assert (harness.trainer.model.gas is archived.gas) == is_archived


@pytest.mark.parametrize(("gain_correction", "is_valid"), [(1.1, True), (1.5, False)])
def test_refit_invalidates_the_model_only_for_a_large_gain_error(gain_correction, is_valid):
    harness = TrainerHarness(create_model(UPRIGHT))
    harness.run_fit(gain_correction * np.eye(2))
    assert harness.trainer.is_model_valid == is_valid
    assert (harness.trainer.model.plant_model.delay_s == 0.123) == is_valid


def test_plant_model_restored_after_practice_has_the_current_scale():
    servo = ServoParameters(backlash_deg=0.4)
    tables = tuple(SpeedTable(np.zeros(3), np.eye(3), 0) for _ in range(2))
    model = replace(
        create_model(UPRIGHT), plant_model=PlantModel(0.1, (servo, servo)), speed_tables=tables
    )
    trainer = TrainerHarness(model).trainer
    trainer.save_plant_model()
    trainer.send_event(InitialJointScale(np.array([2.0, 2.0])))
    trainer.restore_plant_model()
    assert trainer.model.plant_model.joints[0].backlash_deg == pytest.approx(0.8)


@pytest.mark.parametrize(("sample_count", "expected_deg"), [(0, 10.5), (1, 10.0)])
def test_refit_corrects_the_gas_only_before_its_first_sample(sample_count, expected_deg):
    model = create_model(UPRIGHT)
    model.gas.sample_count = sample_count
    harness = TrainerHarness(model)
    harness.run_fit(1.1 * np.eye(2))
    gas = harness.trainer.model.gas
    assert gas.predict_step_deg(np.array([100.0, 0]), np.zeros(2))[0] == pytest.approx(expected_deg)
    # The store archives the saved model whenever the base matrix changes.
    assert np.array_equal(gas.rule.base_inverse_jacobian_deg_per_px, UPRIGHT)
