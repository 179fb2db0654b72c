"""Step response, stationary hold, and computation time per frame."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headctl.bench.baselines.position import BaselineController, Pid
from headctl.bench.baselines.tuning import compute_settling_cost, optimise_gains
from headctl.bench.harness.runner import BenchmarkResult, Table, run_in_parallel
from headctl.bench.harness.trials import Plant
from headctl.bench.suites.scenarios import measure_stationary_hold, measure_step_response
from headctl.control.messages import Action, Request
from headctl.observation import FramePrediction, Observation, Sighting
from headctl.runtime.process import tune_process
from headctl.vision.cameras.frame_grabber import Frame
from headctl.vision.pipeline import VisionPipeline
from sim.head import SimFrame
from sim.motions import make_wander_motion, make_waypoint_motion
from sim.render import Renderer
from sim.scene import ball

FRAME_RATES_FPS = (15, 30, 120)
PID_DEAD_ZONE_PX = 7.0  # on each axis: two standard deviations of detector noise and bias together
TUNING_AMPLITUDES_DEG = (5.0, 10.0, 15.0)
TUNING_DURATION_S = 4
TIMING_DURATION_S = 90
CONTROLLER_NAMES = ("headctl", "pid")
METRIC_NAMES = ("overshoot", "settling_s", "still_travel_deg_s", "still_error_px")


def _evaluate_head(head_class: str, seed: int) -> list[tuple[float, ...]]:
    """Return one row of `METRIC_NAMES` for each of `CONTROLLER_NAMES`."""
    plant = Plant.draw_random(head_class, seed)
    return [_evaluate_headctl(plant), _evaluate_pid(plant)]


def _evaluate_headctl(plant: Plant) -> tuple[float, ...]:
    hold_results = [
        measure_stationary_hold(replace(plant.spec, fps=fps), plant.make_controller(), plant.seed)
        for fps in FRAME_RATES_FPS
    ]
    step_result = measure_step_response(plant.spec, plant.make_controller(), plant.seed)
    return *step_result, *np.max(hold_results, axis=0)


def _evaluate_pid(plant: Plant) -> tuple[float, ...]:
    """Tune on steps only, since the gains that track best oscillate after a step."""
    spec = plant.spec
    steps = [make_waypoint_motion((0, step_deg, step_deg)) for step_deg in TUNING_AMPLITUDES_DEG]
    gains = optimise_gains(spec, Pid, steps, TUNING_DURATION_S, compute_settling_cost, plant.seed)[
        0
    ]
    step_result = measure_step_response(spec, BaselineController(spec, Pid, gains), plant.seed)
    pid_with_dead_zone = BaselineController(spec, Pid, gains, PID_DEAD_ZONE_PX)
    return step_result + measure_stationary_hold(spec, pid_with_dead_zone, plant.seed)


class _TimedController:
    """Times camera motion estimation and the control step, with learning, on rendered frames.

    Detections come from the simulator, so no detector is timed.
    """

    def __init__(self, plant: Plant) -> None:
        self._controller = plant.make_controller()
        self.predict_frame = self._controller.predict_frame
        self._detections: list[Sighting] = []
        self._pipeline = VisionPipeline(lambda image: self._detections)
        self._vision_duration_s = 0.0
        self.rig = plant.make_rig(self, make_wander_motion(plant.seed))
        self.rig.vision = self._observe_frame
        self._renderer = Renderer(self.rig.head, [ball()])
        # For each step: up to the command, and including the deferred work after it.
        self.durations_s: list[tuple[float, float]] = []

    def _observe_frame(
        self, sim_frame: SimFrame, time_s: float, frame_index: int, prediction: FramePrediction
    ) -> Observation | None:
        self._detections = [Sighting(*blob) for blob in self.rig.head.detect_blobs(sim_frame)]
        frame = Frame(self._renderer(sim_frame), time_s, frame_index)
        start_s = time.perf_counter()
        prediction = self.predict_frame(frame_index, time_s)  # repeated, so that it is timed
        observation = self._pipeline.process_frame(frame, prediction)
        self._vision_duration_s = time.perf_counter() - start_s
        return observation

    def step(
        self, now_s: float, observation: Observation | None, requests: list[Request]
    ) -> Action:
        start_s = time.perf_counter() - self._vision_duration_s
        self._vision_duration_s = 0.0
        action = self._controller.step(now_s, observation, requests)
        command_s = time.perf_counter()
        self._pipeline.run_deferred_work({}, None)
        self.durations_s.append((command_s - start_s, time.perf_counter() - start_s))
        return action


def _measure_step_durations_ms(head_class: str, seed: int) -> list[list[float]]:
    """Return [median, 99th percentile] for each column of `_TimedController.durations_s`."""
    tune_process()  # as `headctl run` does
    controller = _TimedController(Plant.draw_random(head_class, seed))
    controller.rig.run_until(TIMING_DURATION_S)
    quantiles_s = np.quantile(controller.durations_s, (0.5, 0.99), axis=0)
    return list((1000 * quantiles_s.T).tolist())


def run_step_response_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    jobs = [(head_class, seed) for head_class in head_classes for seed in seeds]
    shape = len(head_classes), len(seeds), len(CONTROLLER_NAMES), len(METRIC_NAMES)
    results = np.reshape(run_in_parallel("heads", _evaluate_head, jobs), shape)
    header = ("head", "follower", *METRIC_NAMES)
    rows = []
    for class_index, head_class in enumerate(head_classes):
        for controller_index, controller_name in enumerate(CONTROLLER_NAMES):
            columns = results[class_index, :, controller_index].T
            cells = [f"{np.median(values):.2f} / {values.max():.2f}" for values in columns]
            rows.append((head_class, controller_name, *cells))

    durations_ms = run_in_parallel("timing", _measure_step_durations_ms, jobs[:1])[0]
    timing_rows = [
        ("up to the command", *durations_ms[0]),
        ("with feature detection after it", *durations_ms[1]),
    ]
    data = {"heads": [dict(zip(header, row, strict=True)) for row in rows], "step_ms": durations_ms}
    tables = [
        Table("A 15° jump, and a still target: median / worst", header, rows),
        Table("Camera motion and control step, ms", ("", "median", "99th percentile"), timing_rows),
    ]
    return BenchmarkResult(data, tables)
