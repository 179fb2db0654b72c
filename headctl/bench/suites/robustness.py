"""Recovery from faults, and pursuit on many random heads."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from headctl.bench.baselines.position import Pid
from headctl.bench.harness.runner import BenchmarkResult, Table, run_in_parallel
from headctl.bench.harness.trials import (
    INITIAL_REST_S,
    SCORING_START_S,
    Plant,
    make_standard_trajectory,
)
from headctl.bench.suites import scenarios
from sim.motions import cycle_motions
from sim.specs import draw_head

# Each key holds one label for each value that the trial returns.
RECOVERY_TRIALS: dict[tuple[str, ...], Callable[..., Any]] = {
    ("camera turned over: on target, s",): scenarios.measure_remount_recovery_s,
    ("stale saved head: on target, s",): scenarios.measure_stale_model_recovery_s,
    ("hidden for 1.2 s: error on return, px",): scenarios.measure_occlusion_error_px,
    ("twin crosses: error on the first, px",): scenarios.measure_distractor_error_px,
    ("10 s beyond a limit: on target, s",): scenarios.measure_limit_recovery_s,
    ("maps ×10: noticed, s", "maps ×10: on target, s"): scenarios.measure_gain_error_recovery,
    ("frames 0.3 s later for a while: gas lost",): scenarios.has_failed_after_delay_increase,
    ("frozen: still, s", "frozen: travel, °"): partial(
        scenarios.measure_frozen_frame_response, has_clock_overlay=False
    ),
    ("frozen, with a clock: still, s", "frozen, with a clock: travel, °"): (
        scenarios.measure_frozen_frame_response
    ),
}
FALSE_ALARM_TOTAL_DURATION_S = 3600.0
MOTION_END_S = 48.0
FADE_OUT_END_S = MOTION_END_S + 2  # from then on, the target is stationary
RANDOM_TRIAL_DURATION_S = 60.0
STATIONARY_WINDOW_S = 4  # at the end of the trial
MAX_STATIONARY_TRAVEL_DEG_S = 0.5


def run_recovery_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    jobs = [(draw_head(head_class, seed), seed) for head_class in head_classes for seed in seeds]
    rows: list[tuple[str, float, float]] = []
    for labels, run_trial in RECOVERY_TRIALS.items():
        results = np.array(run_in_parallel(labels[0].partition(":")[0], run_trial, jobs), float)
        for label, values in zip(labels, results.reshape(len(jobs), -1).T, strict=True):
            rows.append((label, float(np.median(values)), float(values.max())))

    duration_s = FALSE_ALARM_TOTAL_DURATION_S / len(head_classes)
    alarm_jobs = [(spec, seed, duration_s) for spec, seed in jobs[:: len(seeds)]]
    counts_by_class = run_in_parallel("erratic motion", scenarios.count_false_alarms, alarm_jobs)
    learning_count, alarm_count = np.sum(counts_by_class, axis=0).tolist()
    counts = {"false_relearning": learning_count, "checks": alarm_count}

    data = {label: {"median": median, "worst": worst} for label, median, worst in rows} | counts
    tables = [
        Table(f"Recovery on {len(jobs)} heads", ("fault", "median", "worst"), rows),
        Table("An hour of erratic motion", ("event", "times"), list(counts.items())),
    ]
    return BenchmarkResult(data, tables)


def run_random_head_trial(head_class: str, seed: int) -> tuple[float, int, float]:
    """Return the PID's error ÷ headctl's, the lost frame count, and the final travel in °/s."""
    plant = Plant(draw_head(head_class, seed, (50.0, 100.0), (1.0, 1.5)), seed)
    trajectory = make_standard_trajectory(seed)
    motion = cycle_motions([trajectory], INITIAL_REST_S, FADE_OUT_END_S - INITIAL_REST_S)
    rig = plant.make_rig(
        plant.make_controller(), lambda time_s: motion(min(time_s, FADE_OUT_END_S))
    )
    rig.run_until(RANDOM_TRIAL_DURATION_S)
    (pid_score,) = plant.score_baseline(Pid, [trajectory], MOTION_END_S)
    return (
        pid_score.error_px / rig.compute_rms_error_px(SCORING_START_S, MOTION_END_S),
        rig.count_lost_frames(),
        rig.compute_travel_rate_deg_s(RANDOM_TRIAL_DURATION_S - STATIONARY_WINDOW_S),
    )


def run_random_heads_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    jobs = [(head_class, seed) for head_class in head_classes for seed in seeds]
    results = run_in_parallel("heads", run_random_head_trial, jobs)
    error_ratios, lost_frame_counts, travel_rates_deg_s = np.array(results).T

    def list_failed_heads(has_failed: Iterable[object]) -> list[str]:
        return [f"{head_class} {seed}" for head_class, seed in compress(jobs, has_failed)]

    data = {
        "heads": len(jobs),
        "median_pid_error_over_ours": float(np.median(error_ratios)),
        "least_pid_error_over_ours": float(error_ratios.min()),
        "worse_than_the_pid": list_failed_heads(error_ratios < 1),
        "lost_the_target": list_failed_heads(lost_frame_counts > 0),
        "hunted": list_failed_heads(travel_rates_deg_s > MAX_STATIONARY_TRAVEL_DEG_S),
    }
    return BenchmarkResult(data, [Table("A minute each", ("measure", ""), list(data.items()))])
