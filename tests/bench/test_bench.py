import math
from dataclasses import replace

import numpy as np
import pytest

from headctl.bench.baselines.hindsight import score_hindsight_predictor
from headctl.bench.baselines.position import BaselineController, Pid, SmithPredictor
from headctl.bench.harness.metrics import GroundTruthRecorder
from headctl.bench.harness.rig import make_rig
from headctl.bench.harness.trials import MUJOCO, STANDARD_MOTIONS, Plant, Score
from headctl.bench.suites.pursuit import make_trial_results, summarise_results
from headctl.bench.suites.scenarios import measure_step_response
from sim.head import SimHead
from sim.motions import make_sway_motion, make_swing_motion, make_wander_motion
from sim.specs import draw_head


@pytest.mark.parametrize("head_class", ["hobby", "geared", MUJOCO])
@pytest.mark.slow
def test_controller_halves_tuned_pid_error_with_similar_travel(head_class):
    plant = Plant.draw_random(head_class, 20)
    trajectory = make_sway_motion(20)
    (pid_score,) = plant.score_baseline(Pid, [trajectory], end_s=24)
    headctl_score = plant.score_controller(plant.make_controller(), trajectory, end_s=24)
    assert pid_score.error_px < 70, "the PID lost the target, so the error ratio is invalid"
    assert pid_score.error_px > 2 * headctl_score.error_px
    assert headctl_score.travel_deg_s < 1.3 * pid_score.travel_deg_s


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("law_class", [Pid, SmithPredictor])
@pytest.mark.quick_case("SmithPredictor-3")
def test_baseline_settles_after_step_on_random_mounting(seed, law_class):
    spec = draw_head("hobby", seed)
    loop_delay_s = 0.2
    detuning_factor = 0.7 if law_class is Pid else 0.1
    axis_gains = (
        law_class.initial_gains[0]
        * loop_delay_s**law_class.delay_exponents
        * detuning_factor**law_class.detuning_exponents
    )
    controller = BaselineController(spec, law_class, np.tile(axis_gains, (2, 1)).T)
    _, settling_time_s = measure_step_response(spec, controller, seed)
    assert settling_time_s < 2


def test_hindsight_bound_is_zero_on_noiseless_sinusoid_and_grows_with_noise():
    spec = draw_head("digital", 0)
    swing = make_swing_motion(0)
    assert score_hindsight_predictor(replace(spec, detector_noise_px=0), swing, 0).error_px < 0.01
    assert score_hindsight_predictor(replace(spec, detector_noise_px=1), swing, 0).error_px > 0.5


def test_hindsight_bound_grows_with_delay():
    spec = draw_head("digital", 0)
    wander = make_wander_motion(0)
    error_px = score_hindsight_predictor(spec, wander, 0).error_px
    delayed_score = score_hindsight_predictor(replace(spec, camera_delay_s=0.3), wander, 0)
    assert delayed_score.error_px > 3 * error_px


def test_ratio_omits_motion_groups_without_its_denominator():
    scores = {"headctl": [Score(3, 1, 1)]}
    results = make_trial_results("hobby", 0, "usual", ["sway"], scores)
    scores["bound"] = [Score(2, 1, 1)]
    results += make_trial_results("hobby", 0, "people", ["walk"], scores)
    data = summarise_results(results, {"ratio": ("headctl", "bound", "error_px")}).data
    assert data["ratio"] == {"people": pytest.approx({"hobby": 1.5, "all": 1.5})}


def test_rms_error_includes_frames_with_target_out_of_view():
    rig = make_rig(draw_head("hobby", 0), lambda time_s: (80, 0)).run_until(2)
    assert rig.compute_rms_error_px() > 700


@pytest.mark.parametrize(
    ("errors_px", "expected_intervals_s", "expected_settling_s"),
    [
        ([99, 0, 0, 0, 0], [], 0),
        ([0, 20, 0, 20, 0], [[0, 1], [2, 3]], 3),
        ([0, 0, 0, 20, 20], [[2, math.inf]], math.inf),
    ],
)
def test_settling_time_is_end_of_last_off_target_interval(
    errors_px, expected_intervals_s, expected_settling_s
):
    recorder = GroundTruthRecorder(SimHead(draw_head("hobby", 0), []))
    recorder.ground_truth = [(time_s, x_px, 0, 0, 0) for time_s, x_px in enumerate(errors_px)]
    assert recorder.find_off_target_intervals_s(15, start_s=1).tolist() == expected_intervals_s
    assert recorder.compute_settling_time_s(15, start_s=1) == expected_settling_s


def test_ratio_is_geometric_mean_with_confidence_interval_over_heads():
    results = []
    for seed, pid_error_px in enumerate((2, 8)):
        scores = {"headctl": [Score(1, 1, 1)] * 3, "pid": [Score(pid_error_px, 1, 1)] * 3}
        results += make_trial_results("hobby", seed, "usual", STANDARD_MOTIONS, scores)
    data = summarise_results(results, {"ratio": ("pid", "headctl", "error_px")}).data
    critical_value = 12.706  # Student's t at 97.5%, with one degree of freedom
    _, upper_bound = data["ratio_interval"]["usual"]["all"]
    assert data["ratio"]["usual"]["hobby"] == pytest.approx(4)
    assert upper_bound == pytest.approx(4 * 2**critical_value, rel=0.01)
