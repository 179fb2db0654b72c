"""Each estimator is given data with a known value, and must recover that value."""

import numpy as np
import pytest
from scipy.linalg import expm

from headctl.estimation import filter_bank
from headctl.estimation.detector_noise import DetectorNoiseEstimator
from headctl.estimation.frame_clock import FrameClock
from headctl.estimation.joint_state_predictor import JointStatePredictor
from headctl.estimation.monitor.config import MonitorConfig
from headctl.estimation.monitor.model_monitor import ModelMonitor, ModelStatus
from headctl.estimation.pose import Pose, estimate_next_pose
from headctl.estimation.stationary_detector import StationaryDetector
from headctl.estimation.target_predictor import TargetPredictor
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel, ServoParameters
from headctl.observation import CameraMotion, Observation
from headctl.tuning import override_configs

ZERO = np.zeros(2)


def create_frame_times_s(duration_s, fps=30):
    return (np.arange(1, round(duration_s * fps)) / fps).tolist()


def estimate_timestamps_s(clock, arrivals_s):
    return [
        clock.estimate_timestamp_s(index, arrival_s) for index, arrival_s in enumerate(arrivals_s)
    ]


def run_monitor(measure_orientation_deg):
    """Move both joints for 2 s. Return the monitor, and its first status other than VALID."""
    monitor = ModelMonitor(Pose(0, ZERO, ZERO), px_per_deg=np.full(2, 10.0))
    first_status = ModelStatus.VALID
    for time_s in create_frame_times_s(2):
        joints_deg = 8 * np.sin([4 * time_s, -3 * time_s])
        monitor.update(
            pose=Pose(time_s, joints_deg, measure_orientation_deg(joints_deg, time_s), ZERO),
            step_deg=np.full(2, 5.0),
            observation=Observation(0, 0, 640, 480, ()),
            is_low_texture=False,
            plant_model=PlantModel(),
        )
        if first_status is ModelStatus.VALID:
            first_status = monitor.status
    return monitor, first_status


def test_frame_clock_removes_jitter_and_follows_frame_rate_change():
    capture_times_s = np.concatenate([np.arange(150) / 30, 5 + np.arange(100) / 15])
    jitter_s = np.random.default_rng(0).uniform(-0.008, 0.008, len(capture_times_s))
    clock = FrameClock()
    errors_s = estimate_timestamps_s(clock, capture_times_s + jitter_s) - capture_times_s
    assert errors_s[50:150].std() < jitter_s.std() / 2
    assert np.abs(errors_s[160:]).max() < 0.02
    assert clock.period_s == pytest.approx(1 / 15, rel=0.05)


def test_frame_clock_recovers_capture_times_of_burst():
    capture_times_s = np.arange(100) / 20
    is_delayed = (capture_times_s > 2) & (capture_times_s < 2.5)
    arrivals_s = np.where(is_delayed, 2.48 + capture_times_s / 200, capture_times_s)
    timestamps_s = estimate_timestamps_s(FrameClock(), arrivals_s)
    assert timestamps_s[20:] == pytest.approx(capture_times_s[20:], abs=0.003)


@pytest.mark.parametrize("fps", [15, 120])
@pytest.mark.parametrize("true_std_px", [0.4, 2.5])
def test_detector_noise_is_estimated_on_moving_target(fps, true_std_px):
    estimator = DetectorNoiseEstimator()
    rng = np.random.default_rng(0)
    for time_s in create_frame_times_s(20, fps):
        estimator.update(time_s, 100 * np.sin(2 * time_s) + rng.normal(0, true_std_px, 2))
    assert estimator.std_px == pytest.approx(true_std_px, rel=0.2)


@pytest.mark.parametrize("fps", [15, 120])
@pytest.mark.parametrize(
    "get_position",
    [
        lambda time_s: np.array([80 * time_s, -30 * time_s]),
        lambda time_s: 100 * np.sin([3.1 * time_s, 2.3 * time_s]),
    ],
    ids=["linear", "sinusoidal"],
)
def test_target_predictor_predicts_trajectory_and_detects_discontinuity(fps, get_position):
    horizon_s = 0.25
    predictor = TargetPredictor(0, get_position(0))
    rng = np.random.default_rng(0)
    residuals_px = []
    for time_s in create_frame_times_s(10, fps):
        position = get_position(time_s) + rng.normal(0, 1, 2)
        predictor.update(time_s, position, variance=1, drift_variance=0, horizon_s=horizon_s)
        (predicted_position,) = predictor.predict_positions(np.array([time_s + horizon_s]))
        residuals_px.append(predicted_position - get_position(time_s + horizon_s))
    assert np.sqrt(np.mean(np.square(residuals_px[-2 * fps :]))) < 3
    innovation_px = np.hypot(*(predictor.predict_search_position(10) - get_position(10)))
    assert not predictor.is_discontinuity(10, innovation_px, variance=1)
    assert predictor.is_discontinuity(10, innovation_px=70, variance=1)


def test_stationary_detector_finds_rest_position_in_noise_and_clears_it_on_motion():
    rng = np.random.default_rng(0)
    detector = StationaryDetector(0, np.array([40.0, 10]))
    for time_s in create_frame_times_s(6):
        detector.update(time_s, rng.normal((40, 10), 2.5), noise_px=2.5, dead_zone_px=2.5)
    assert detector.rest_position == pytest.approx((40, 10), abs=0.7)
    for time_s in create_frame_times_s(0.5):
        position = np.array([40 + 60 * time_s, 10])
        detector.update(6 + time_s, position, noise_px=2.5, dead_zone_px=2.5)
    assert detector.rest_position is None


def test_pose_follows_precise_camera_motion_and_otherwise_modelled_rotation():
    gas = HeadGas.from_inverse_jacobian(np.diag([0.1, -0.1]), ZERO)
    rotation_deg = np.array([3.0, 0])
    coefficients_px = ((-20.0, 10.0), *[(0.0, 0.0)] * 5)

    def estimate_orientation_deg(camera_motion):
        return estimate_next_pose(
            previous_pose=Pose(0, ZERO, ZERO),
            time_s=1,
            joints_deg=rotation_deg,
            rotation_deg=rotation_deg,
            camera_motion=camera_motion,
            aim_px=ZERO,
            gas=gas,
        ).measured_orientation_deg

    precise_deg = estimate_orientation_deg(CameraMotion(coefficients_px, std_px=0.05))
    imprecise_deg = estimate_orientation_deg(CameraMotion(coefficients_px, std_px=500))
    unmeasured_deg = estimate_orientation_deg(None)
    assert precise_deg == pytest.approx((2, 1), abs=0.01)
    assert imprecise_deg == pytest.approx(unmeasured_deg, abs=0.01)
    assert unmeasured_deg == pytest.approx(rotation_deg)


def test_joint_predictor_applies_delay_and_is_continuous_when_plant_model_is_set():
    slow_servo = ServoParameters(60, 1, 20, 1e4, 0, 0)
    predictor = JointStatePredictor(ZERO)
    predictor.set_plant_model(PlantModel(0.3, (slow_servo, slow_servo)))
    predictor.advance_time(0)
    predictor.add_command(0, (40, 0))
    for time_s in create_frame_times_s(1.5):
        predictor.advance_time(time_s)
    angles_deg = predictor.get_delayed_angles_deg(1.3)
    assert angles_deg == pytest.approx((20 * (1 - slow_servo.lag_s), 0), abs=0.3)
    predictor.set_plant_model(predictor.plant_model)
    assert predictor.get_delayed_angles_deg(1.3) == pytest.approx(angles_deg, abs=0.01)


MONITOR_CASES = {
    "valid": (lambda joints_deg, time_s: joints_deg, ModelStatus.VALID, False),
    "rotating-base": (lambda joints_deg, time_s: joints_deg + 10 * time_s, ModelStatus.VALID, True),
    "pan-stalled": (lambda joints_deg, time_s: joints_deg * (0, 1), ModelStatus.STALLED, True),
    "both-stalled": (lambda joints_deg, time_s: 0 * joints_deg, ModelStatus.NO_RESPONSE, True),
    "inverted": (lambda joints_deg, time_s: -joints_deg, ModelStatus.CHANGED, True),
    "axes-swapped": (lambda joints_deg, time_s: joints_deg[::-1], ModelStatus.CHANGED, True),
    "scaled": (lambda joints_deg, time_s: 3 * joints_deg, ModelStatus.CHANGED, True),
}


@pytest.mark.parametrize("case_name", MONITOR_CASES)
def test_model_monitor_classifies_injected_fault(case_name):
    measure_orientation_deg, expected_status, is_base_moving = MONITOR_CASES[case_name]
    monitor, status = run_monitor(measure_orientation_deg)
    assert status is expected_status
    assert monitor.base_motion.is_moving == is_base_moving


def test_model_monitor_uses_overridden_config():
    with override_configs(MonitorConfig(max_gain_error=5.0)):
        _, status = run_monitor(lambda joints_deg, time_s: 3 * joints_deg)
    assert status is ModelStatus.VALID


@pytest.mark.parametrize("dt_s", [0.004, 0.033, 0.45, 2.5])
def test_filter_bank_transition_equals_matrix_exponential(dt_s):
    transitions = filter_bank._compute_transitions(dt_s)
    for eigenvalue, transition in zip(filter_bank._EIGENVALUES, transitions, strict=True):
        # The state is a mode and its integral.
        expected = expm(np.array([[eigenvalue, 0], [1, 0]]) * dt_s)[:, 0]
        assert transition == pytest.approx(expected, abs=1e-6)


def test_target_predictor_uses_the_other_axis_when_it_leads():
    """The y axis repeats the x axis's random walk one horizon later, so x predicts y."""
    fps = 30
    lag_frame_count = 7
    horizon_s = lag_frame_count / fps
    rng = np.random.default_rng(100)
    walk_px = np.convolve(rng.normal(0, 1, 40 * fps), np.ones(8), "same").cumsum()
    positions = np.column_stack([walk_px[lag_frame_count:], walk_px[:-lag_frame_count]])
    predictor = TargetPredictor(0, positions[0])
    residuals_px = []
    for index in range(1, len(positions) - lag_frame_count):
        time_s = index / fps
        position = positions[index] + rng.normal(0, 1, 2)
        predictor.update(time_s, position, variance=1, drift_variance=0, horizon_s=horizon_s)
        (predicted_position,) = predictor.predict_positions(np.array([time_s + horizon_s]))
        residuals_px.append(predicted_position - positions[index + lag_frame_count])
    x_rms_px, y_rms_px = np.sqrt(np.mean(np.square(residuals_px[-10 * fps :]), axis=0))
    assert y_rms_px < 0.5 * x_rms_px
