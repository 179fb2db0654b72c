"""Start-up with no model: lock-on, a moving or late target, one joint, and a low frame rate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headctl.bench.harness.metrics import OFFSET_COLUMNS, select_time_range
from headctl.bench.harness.rig import SERVO_LIMITS_DEG, Rig, make_rig
from headctl.bench.harness.runner import (
    BenchmarkResult,
    Table,
    compute_geometric_mean,
    run_in_parallel,
)
from headctl.bench.harness.trials import (
    INITIAL_REST_S,
    SCORING_START_S,
    STANDARD_MOTIONS,
    TRIAL_DURATION_S,
    Plant,
    make_standard_trajectory,
)
from headctl.bench.suites.scenarios import (
    ON_TARGET_TOLERANCE_PX,
    REST_DIRECTION_DEG,
    measure_stationary_hold,
)
from headctl.control.controller import Controller
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.types import Pair
from sim.head import SimHead, Target
from sim.motions import Motion, delay_motion, make_quasi_static_motion, make_waypoint_motion
from sim.recordings import Recording
from sim.specs import HeadSpec, draw_any_head, draw_head

MIN_WIDE_FOV_DEG = 20.0  # with at least this field of view, the target must never leave the image
TARGET_ARRIVAL_TIME_S = 9.0
MAX_LATE_TARGET_TRIAL_COUNT = 100

SummaryRow = tuple[str, float, float]  # label, mean, worst


@dataclass(frozen=True)
class LockOnResult:
    lock_on_time_s: float  # the settling time, from the first command
    lost_frame_count: int
    max_command_deg: float
    fov_deg: float


def measure_lock_on(seed: int) -> LockOnResult:
    spec = draw_any_head(seed)
    rig = make_rig(spec, make_quasi_static_motion(spec.optics, seed), seed).run_until(16)
    tolerance_px = max(ON_TARGET_TOLERANCE_PX, spec.lost_motion_px)
    return LockOnResult(
        lock_on_time_s=rig.compute_settling_time_s(tolerance_px, rig.commands[0][0]),
        lost_frame_count=rig.count_lost_frames(),
        max_command_deg=rig.compute_max_command_deg(),
        fov_deg=spec.optics.fov_deg,
    )


def measure_moving_lock_on_time_s(seed: int, make_motion: Callable[[int], Motion]) -> float:
    """Return the time from the first command until `tracking`, with the target in view."""
    spec = draw_any_head(seed, (40.0, 120.0))
    trajectory = make_motion(seed)
    time_offset_s = np.random.default_rng(seed).uniform(0, 60)
    initial_deg = make_quasi_static_motion(spec.optics, seed)(0)
    shift_deg = np.subtract(initial_deg, trajectory(time_offset_s)).tolist()

    def get_direction_deg(time_s: float) -> Pair:
        azimuth_deg, elevation_deg = trajectory(time_offset_s + time_s)
        return azimuth_deg + shift_deg[0], elevation_deg + shift_deg[1]

    rig = make_rig(spec, get_direction_deg, seed)
    while rig.now_s < 15:
        if not rig.step():
            continue
        x_px, y_px = rig.ground_truth[-1][OFFSET_COLUMNS]
        is_in_view = spec.optics.is_in_frame((x_px, y_px))
        if is_in_view and rig.controller.get_report().mode is Mode.TRACKING:
            return rig.now_s - rig.commands[0][0]
    return math.inf


def measure_acquisition_overhead_s(spec: HeadSpec, seed: int) -> float:
    """Return the settling time on a target that appears after identification, less its minimum.

    The minimum is the camera delay plus the duration of an ideal move.
    """
    motion = make_quasi_static_motion(spec.optics, seed)
    tolerance_px = max(ON_TARGET_TOLERANCE_PX, spec.lost_motion_px)
    rig = make_rig(spec, motion, seed)
    rig.head.targets[0].is_hidden = lambda time_s: time_s < TARGET_ARRIVAL_TIME_S
    rig.run_until(TARGET_ARRIVAL_TIME_S + 4)
    settling_time_s = rig.compute_settling_time_s(tolerance_px, TARGET_ARRIVAL_TIME_S)
    move_time_s = _measure_ideal_move_time_s(spec, motion, seed, tolerance_px)
    return settling_time_s - spec.camera_delay_s - move_time_s


def _measure_ideal_move_time_s(
    spec: HeadSpec, motion: Motion, seed: int, tolerance_px: float
) -> float:
    """Return the time to come within `tolerance_px` of the final pose, given the exact setpoint."""
    sample_rate_hz = 30
    head = SimHead(spec, [Target(motion)], seed)
    pan_deg, tilt_deg = np.divide(motion(TARGET_ARRIVAL_TIME_S), (spec.pan.scale, spec.tilt.scale))
    head.command_joints(
        0, (tilt_deg, pan_deg) if spec.has_swapped_channels else (pan_deg, tilt_deg)
    )
    times_s = [index / sample_rate_hz for index in range(1, 3 * sample_rate_hz)]
    poses_deg = np.array([head.expose_frame(time_s).pose_deg for time_s in times_s])
    distances_px = np.hypot(*(poses_deg - poses_deg[-1]).T) * spec.optics.px_per_deg
    return times_s[int(np.argmax(distances_px < tolerance_px))]


def measure_single_joint_error_px(
    spec: HeadSpec, seed: int, second_joint_state: str, end_s: float = TRIAL_DURATION_S
) -> float:
    """Return the RMS error along the first joint's direction in the image.

    `second_joint_state` is `whole` (working), `dead` (unpowered) or `absent` (configured with no
    range).
    """
    motion = delay_motion(make_standard_trajectory(seed), INITIAL_REST_S)
    second_limits_deg = (0.0, 0.0) if second_joint_state == "absent" else SERVO_LIMITS_DEG[1]
    # Less motion along the second joint keeps the target in the image.
    scales = (0.4, 1) if spec.has_swapped_channels else (1, 0.6)
    head = SimHead(spec, [Target(lambda time_s: tuple(np.multiply(motion(time_s), scales)))], seed)
    head.channels[1].is_powered = second_joint_state == "whole"
    controller = Controller(FollowSettings(), (SERVO_LIMITS_DEG[0], second_limits_deg), seed=seed)
    rig = Rig(head, controller, seed).run_until(end_s)

    first_axis_deg = (0, 1) if spec.has_swapped_channels else (1, 0)
    first_axis_px = np.array(spec.optics.project_direction(first_axis_deg, (0, 0)))
    offsets_px = select_time_range(rig.ground_truth, SCORING_START_S)[:, OFFSET_COLUMNS]
    errors_px = offsets_px @ first_axis_px / math.hypot(*first_axis_px)
    return math.sqrt(np.mean(errors_px**2))


def measure_low_frame_rate_tracking(
    spec: HeadSpec, seed: int, fps: float, detector_latency_s: float
) -> tuple[float, float]:
    """Return the seconds until `tracking`, and the RMS error once the target moves at 3°/s."""
    motion_start_s = 20
    end_s = 30
    motion = make_waypoint_motion((motion_start_s, *REST_DIRECTION_DEG), (end_s, -25, 3))
    head = SimHead(replace(spec, fps=fps), [Target(motion)], seed)
    controller = Controller(FollowSettings(), SERVO_LIMITS_DEG, seed=seed)
    rig = Rig(head, controller, seed, detector_latency_s)
    while rig.now_s < motion_start_s and controller.get_report().mode is not Mode.TRACKING:
        rig.step()
    tracking_start_s = rig.now_s
    return tracking_start_s, rig.run_until(end_s).compute_rms_error_px(motion_start_s)


def measure_quantised_servo_tracking(
    seed: int, resolution_deg: float
) -> tuple[float, float, float]:
    """Return a hobby head's pursuit error in px, and the result of `measure_stationary_hold`."""
    spec = draw_head("hobby", seed).replace_servo_fields(resolution_deg=resolution_deg)
    plant = Plant(spec, seed)
    score = plant.score_controller(plant.make_controller(), make_standard_trajectory(seed))
    hold = measure_stationary_hold(spec, plant.make_controller(), seed, noise_px=1.0)
    return score.error_px, *hold


def run_lock_on_suite(
    head_classes: Sequence[str], seeds: range, recordings: Sequence[Recording]
) -> BenchmarkResult:
    class_count = len(head_classes)
    head_seeds = range(seeds.start * class_count, seeds.stop * class_count)
    results = run_in_parallel("still targets", measure_lock_on, [(seed,) for seed in head_seeds])
    still_s = np.array([result.lock_on_time_s for result in results])
    lost_results = [result for result in results if result.lost_frame_count > 0]

    factories = [*(recordings or STANDARD_MOTIONS.values())]
    moving_jobs = [(seed, factories[seed // class_count % len(factories)]) for seed in head_seeds]
    moving_s = np.array(
        run_in_parallel("moving targets", measure_moving_lock_on_time_s, moving_jobs)
    )

    late_jobs = [(draw_any_head(seed), seed) for seed in head_seeds[:MAX_LATE_TARGET_TRIAL_COUNT]]
    late_s = np.array(run_in_parallel("late targets", measure_acquisition_overhead_s, late_jobs))
    data = {
        "heads": len(results),
        "median_s": float(np.median(still_s)),
        "within_6_s": int((still_s <= 6).sum()),
        "within_10_s": int((still_s <= 10).sum()),
        "slowest_s": float(still_s.max()),
        "heads_that_lost_the_target": len(lost_results),
        "of_those_from_20_deg": sum(result.fov_deg >= MIN_WIDE_FOV_DEG for result in lost_results),
        "widest_command_deg": max(result.max_command_deg for result in results),
        "moving_target_median_s": float(np.median(moving_s)),
        "moving_target_within_6_s": int((moving_s <= 6).sum()),
        "late_targets": len(late_s),
        "late_target_median_extra_s": float(np.median(late_s)),
        "late_target_within_half_a_second": int((late_s <= 0.5).sum()),
    }
    table = Table("Lock-on from nothing learned", ("measure", ""), list(data.items()))
    return BenchmarkResult(data, [table])


def run_rigs_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    heads = [(draw_head(head_class, seed), seed) for head_class in head_classes for seed in seeds]
    rows = [
        *_run_single_joint_trials(heads),
        *_run_low_frame_rate_trials(heads),
        *_run_quantised_servo_trials(range(2 * seeds.start, 2 * seeds.stop)),
    ]
    data = {label: {"mean": mean, "worst": float(worst)} for label, mean, worst in rows}
    return BenchmarkResult(data, [Table(f"On {len(heads)} heads", ("rig", "mean", "worst"), rows)])


def _run_single_joint_trials(heads: Sequence[tuple[HeadSpec, int]]) -> list[SummaryRow]:
    errors_px = {}
    for state in ("whole", "absent", "dead"):
        jobs = [(spec, seed, state) for spec, seed in heads]
        errors_px[state] = np.array(run_in_parallel(state, measure_single_joint_error_px, jobs))
    rows = []
    for state in ("absent", "dead"):
        ratios = errors_px[state] / errors_px["whole"]
        label = f"second joint {state}: error ÷ a whole head's"
        rows.append((label, compute_geometric_mean(ratios), ratios.max()))
    return rows


def _run_low_frame_rate_trials(heads: Sequence[tuple[HeadSpec, int]]) -> list[SummaryRow]:
    rows = []
    for name, fps, detector_latency_s in (("500 ms detector", 30, 0.5), ("3 fps camera", 3, 0)):
        jobs = [(spec, seed, fps, detector_latency_s) for spec, seed in heads]
        columns = np.transpose(run_in_parallel(name, measure_low_frame_rate_tracking, jobs))
        for metric, values in zip(("tracking after, s", "error, px"), columns, strict=True):
            rows.append((f"{name}: {metric}", compute_geometric_mean(values), values.max()))
    return rows


def _run_quantised_servo_trials(seeds: range) -> list[SummaryRow]:
    metrics = "pursuit, px", "still travel, °/s", "still error, px"
    rows = []
    for name, resolution_deg in (("steps of 1 µs", 0.09), ("Firmata's steps", 0.8)):
        jobs = [(seed, resolution_deg) for seed in seeds]
        columns = np.transpose(run_in_parallel(name, measure_quantised_servo_tracking, jobs))
        for metric, values in zip(metrics, columns, strict=True):
            rows.append((f"hobby, {name}: {metric}", values.mean(), values.max()))
    return rows
