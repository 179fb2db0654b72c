"""`style: smooth` against a jerk-limited PID, and `policy: actor-critic` against the gas's step."""

from collections.abc import Callable, Sequence

from headctl.bench.baselines.position import BaselineController, GasStepController, Pid
from headctl.bench.baselines.tuning import make_jerk_limited_cost
from headctl.bench.harness.rig import RigController
from headctl.bench.harness.runner import BenchmarkResult, compute_geometric_mean, run_in_parallel
from headctl.bench.harness.trials import STANDARD_MOTIONS, Plant, Score, make_trajectories
from headctl.bench.suites.pursuit import TrialResult, make_trial_results, summarise_results
from headctl.bench.suites.scenarios import train_actor_critic

TRAINING_SEED_OFFSET = 1000  # so that the actor is trained and scored on different trajectories


def _evaluate_head(head_class: str, seed: int) -> list[TrialResult]:
    plant = Plant.draw_random(head_class, seed)
    trajectories = make_trajectories(STANDARD_MOTIONS, seed)

    def score_trajectories(make_controller: Callable[[], RigController]) -> list[Score]:
        return [
            plant.score_controller(make_controller(), trajectory) for trajectory in trajectories
        ]

    smooth_scores = score_trajectories(lambda: plant.make_controller(style="smooth"))
    max_jerk_deg_s3 = compute_geometric_mean(score.jerk_deg_s3 for score in smooth_scores)
    compute_cost = make_jerk_limited_cost(max_jerk_deg_s3)
    gains = plant.tune_gains(Pid, trajectories, compute_cost, amplitude_scales=(1,))[0]
    head_model = train_actor_critic(plant.spec, seed + TRAINING_SEED_OFFSET)
    scores = {
        "smooth": smooth_scores,
        "calm pid": score_trajectories(lambda: BaselineController(plant.spec, Pid, gains)),
        "actor": score_trajectories(
            lambda: plant.make_controller(head_model.copy(), policy="actor-critic")
        ),
        "plain step": score_trajectories(lambda: GasStepController(head_model)),
    }
    return make_trial_results(head_class, seed, "usual", STANDARD_MOTIONS, scores)


def run_styles_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    jobs = [(head_class, seed) for head_class in head_classes for seed in seeds]
    results_by_job = run_in_parallel("heads", _evaluate_head, jobs)
    ratios = {
        "calm_pid_error_over_smooth": ("calm pid", "smooth", "error_px"),
        "calm_pid_jerk_over_smooth": ("calm pid", "smooth", "jerk_deg_s3"),
        "plain_step_error_over_actor": ("plain step", "actor", "error_px"),
    }
    return summarise_results([result for results in results_by_job for result in results], ratios)
