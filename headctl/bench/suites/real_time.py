"""The pursuit benchmark in real time, through an MJPEG stream and a serial port.

Beside the servo heads, it runs a PTZ camera over VISCA, on the scaled motions of the PTZ benchmark.
"""

import math
from collections.abc import Sequence

from headctl.bench.baselines.position import Pid
from headctl.bench.baselines.velocity import VelocityPid
from headctl.bench.harness.ptz_rig import PtzPlant
from headctl.bench.harness.real_time_rig import RealTimeRig
from headctl.bench.harness.runner import BenchmarkResult, run_in_parallel
from headctl.bench.harness.trials import (
    INITIAL_REST_S,
    SCORING_START_S,
    TRIAL_DURATION_S,
    MotionFactories,
    Plant,
    Score,
    make_motion_groups,
    make_trajectories,
)
from headctl.bench.suites.ptz import scale_motion
from headctl.bench.suites.pursuit import (
    HEADCTL_LABEL,
    TrialResult,
    make_trial_results,
    summarise_results,
)
from headctl.runtime.process import tune_process
from sim.live import simulated_head
from sim.mechanics import Servo
from sim.motions import Motion, cycle_motions
from sim.ptz import PtzHead, draw_ptz
from sim.recordings import Recording
from sim.scene import ball

MIN_STARTUP_DURATION_S = 10.0  # for the process to start and to identify the head
# In its segment, each motion fades in, is scored as in simulated time, and fades out.
SEGMENT_SCORING_START_S = SCORING_START_S - INITIAL_REST_S
SEGMENT_SCORING_END_S = TRIAL_DURATION_S - INITIAL_REST_S
SEGMENT_DURATION_S = SEGMENT_SCORING_END_S + 2
PTZ_CLASS = "ptz"
PTZ_SPEED_TABLE = "evi-d100"
PTZ_DELAY_S = 0.2


def _draw_trial(head_class: str, seed: int, motions: MotionFactories) -> tuple[Plant, list[Motion]]:
    """Return a random plant, and the target's trajectories."""
    trajectories = make_trajectories(motions, seed)
    if head_class == PTZ_CLASS:
        plant = PtzPlant(draw_ptz(PTZ_SPEED_TABLE, seed, PTZ_DELAY_S), seed)
        return plant, list(map(scale_motion, trajectories))
    return Plant.draw_random(head_class, seed), trajectories


def _run_pid_trials(
    head_class: str, seed: int, group: str, motions: MotionFactories
) -> list[TrialResult]:
    """Score the PID in simulated time, without the extra delay of a stream and a port."""
    plant, trajectories = _draw_trial(head_class, seed, motions)
    scores = plant.score_baseline(VelocityPid if head_class == PTZ_CLASS else Pid, trajectories)
    return make_trial_results(head_class, seed, group, motions, {"pid": scores})


def _run_headctl_trials(
    head_class: str, seed: int, group: str, motions: MotionFactories
) -> list[TrialResult]:
    tune_process()
    plant, trajectories = _draw_trial(head_class, seed, motions)
    motion = cycle_motions(trajectories, math.inf, SEGMENT_DURATION_S)  # at rest until the launch
    camera = simulated_head(plant.spec, motion, ball(), seed, make_servo=plant.make_servo or Servo)
    driver = "visca" if head_class == PTZ_CLASS else "maestro"
    with RealTimeRig(camera, driver) as rig, rig.run_server() as (process, _):
        # However slow the launch, the target rests for as long as in simulated time.
        start_s = max(MIN_STARTUP_DURATION_S, rig.now_s + INITIAL_REST_S)
        rig.head.targets[0].motion = cycle_motions(trajectories, start_s, SEGMENT_DURATION_S)
        camera.wait_until(start_s + len(motions) * SEGMENT_DURATION_S - 1)
        if process.poll() is not None:
            raise OSError(f"`headctl run` exited early, with status {process.returncode}")
    scores = [
        _score_segment(rig, start_s + index * SEGMENT_DURATION_S) for index in range(len(motions))
    ]
    return make_trial_results(head_class, seed, group, motions, {HEADCTL_LABEL: scores})


def _score_segment(rig: RealTimeRig, segment_start_s: float) -> Score:
    start_s = segment_start_s + SEGMENT_SCORING_START_S
    end_s = segment_start_s + SEGMENT_SCORING_END_S
    if isinstance(rig.head, PtzHead):
        travel_deg_s = rig.compute_pose_travel_rate_deg_s(start_s, end_s)
    else:
        travel_deg_s = rig.compute_travel_rate_deg_s(start_s, end_s)
    return Score(
        error_px=rig.compute_rms_error_px(start_s, end_s),
        travel_deg_s=travel_deg_s,
        jerk_deg_s3=rig.compute_rms_jerk_deg_s3(start_s, end_s),
    )


def run_real_time_suite(
    head_classes: Sequence[str], seeds: range, recordings: Sequence[Recording]
) -> BenchmarkResult:
    jobs = [
        (head_class, seed, group, motions)
        for group, motions in make_motion_groups(recordings).items()
        if group != "swing"
        for head_class in (*head_classes, PTZ_CLASS)
        for seed in seeds
    ]
    results_by_job = run_in_parallel("tuning the PID", _run_pid_trials, jobs)
    results_by_job += run_in_parallel("running in real time", _run_headctl_trials, jobs)
    ratios = {
        "pid_error_over_ours": ("pid", HEADCTL_LABEL, "error_px"),
        "our_travel_over_pid": (HEADCTL_LABEL, "pid", "travel_deg_s"),
    }
    return summarise_results([result for results in results_by_job for result in results], ratios)
