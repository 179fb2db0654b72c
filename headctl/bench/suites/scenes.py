"""Scenes that disturb camera motion estimation, rendered for the real vision pipeline."""

from collections.abc import Sequence

from headctl.bench.baselines.position import Pid
from headctl.bench.harness.rendered_vision import attach_rendered_vision
from headctl.bench.harness.runner import BenchmarkResult, run_in_parallel
from headctl.bench.harness.trials import (
    INITIAL_REST_S,
    STANDARD_MOTIONS,
    TRIAL_DURATION_S,
    Plant,
    Score,
    make_trajectories,
)
from headctl.bench.suites.pursuit import TrialResult, make_trial_results, summarise_results
from headctl.vision.detectors.registry import parse_target
from sim.motions import Motion, delay_motion
from sim.render import Renderer
from sim.scene import SCENES, Scene, ball


def score_rendered_scene(plant: Plant, trajectory: Motion, scene: Scene) -> Score:
    rig = plant.make_rig(plant.make_controller(), delay_motion(trajectory, INITIAL_REST_S), scene)
    detector = parse_target("color:red")(None)
    attach_rendered_vision(rig, detector, Renderer(rig.head, [ball()], plant.seed))
    return Score.from_rig(rig.run_until(TRIAL_DURATION_S))


def _evaluate_head(head_class: str, seed: int) -> list[TrialResult]:
    """Score every scene on only one of the motions, since rendering is slow."""
    plant = Plant.draw_random(head_class, seed)
    trajectories = make_trajectories(STANDARD_MOTIONS, seed)
    motion_index = seed % len(STANDARD_MOTIONS)
    scores = {
        name: [score_rendered_scene(plant, trajectories[motion_index], scene)]
        for name, scene in SCENES.items()
    }
    scores["pid"] = [plant.score_baseline(Pid, trajectories)[motion_index]]
    motion_name = list(STANDARD_MOTIONS)[motion_index]
    return make_trial_results(head_class, seed, "usual", [motion_name], scores)


def run_scenes_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    jobs = [(head_class, seed) for head_class in head_classes for seed in seeds]
    results_by_job = run_in_parallel("heads", _evaluate_head, jobs)
    ratios = {}
    for name in ("clock", "robot", "moving-base"):
        ratios[f"{name}_error_over_room"] = name, "room", "error_px"
    for name in ("room", "blank"):
        ratios[f"pid_error_over_{name}"] = "pid", name, "error_px"
    return summarise_results([result for results in results_by_job for result in results], ratios)
