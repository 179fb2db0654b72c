"""Single trials on simulated servo heads. The benchmarks report them, and the tests bound them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headctl.bench.harness.metrics import POSE_COLUMNS, TIME_COLUMN, select_time_range
from headctl.bench.harness.rig import Rig, RigController, make_rig
from headctl.control.controller import Controller
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.diagnostics import MODEL_ALARM_CODES, Code
from headctl.learning.model import HeadModel
from headctl.types import Pair
from sim.head import SimHead, Target
from sim.motions import (
    MOTIONS,
    cycle_motions,
    delay_motion,
    make_erratic_motion,
    make_sway_motion,
    make_waypoint_motion,
)
from sim.scene import Scene
from sim.specs import HeadSpec

ON_TARGET_TOLERANCE_PX = 15.0
IDENTIFICATION_DURATION_S = 10.0  # trials leave the target at rest for this long
REST_DIRECTION_DEG = (5.0, 3.0)
END_OF_REST_WAYPOINT = (IDENTIFICATION_DURATION_S, *REST_DIRECTION_DEG)
STEP_AMPLITUDE_DEG = 15.0
SETTLING_FRACTION = 0.1
MIN_VISIBLE_MOTION_PX = 5.0  # camera motion above this must be measurable in the image


def get_rest_direction_deg(time_s: float) -> Pair:
    """Return the direction of a stationary target. This is a `Motion`."""
    return REST_DIRECTION_DEG


def measure_step_response(
    spec: HeadSpec, controller: RigController, seed: int, step_time_s: float = 12.0
) -> tuple[float, float]:
    """Return the overshoot, as a fraction of `STEP_AMPLITUDE_DEG`, and the 10% settling time."""
    heading_rad = np.random.default_rng(seed).uniform(0, 2 * math.pi)
    unit_vector = np.array([math.cos(heading_rad), math.sin(heading_rad)])
    final_deg = np.add(REST_DIRECTION_DEG, STEP_AMPLITUDE_DEG * unit_vector)
    motion = make_waypoint_motion(
        (step_time_s, *REST_DIRECTION_DEG), (step_time_s + 0.001, final_deg[0], final_deg[1])
    )
    rig = Rig(SimHead(spec, [Target(motion)], seed), controller).run_until(step_time_s + 6)
    poses_deg = select_time_range(rig.ground_truth, step_time_s)[:, POSE_COLUMNS]
    overshoot_deg = float(((poses_deg - final_deg) @ unit_vector).max())
    tolerance_px = SETTLING_FRACTION * STEP_AMPLITUDE_DEG * spec.optics.px_per_deg
    settling_time_s = rig.compute_settling_time_s(tolerance_px, step_time_s)
    return max(overshoot_deg / STEP_AMPLITUDE_DEG, 0.0), settling_time_s


def measure_stationary_hold(
    spec: HeadSpec, controller: RigController, seed: int, noise_px: float = 2.5
) -> tuple[float, float]:
    """Return the command travel in °/s and the maximum error in px, on a stationary target."""
    start_s = 12
    noisy_spec = replace(spec, detector_noise_px=noise_px)
    head = SimHead(noisy_spec, [Target(get_rest_direction_deg)], seed)
    rig = Rig(head, controller, seed).run_until(start_s + 30)
    return rig.compute_travel_rate_deg_s(start_s), float(rig.compute_errors_px(start_s).max())


def train_actor_critic(spec: HeadSpec, seed: int, duration_s: float = 300.0) -> HeadModel:
    """Return a model whose actor-critic was trained from scratch, on each synthetic motion."""
    trajectories = [
        make_motion(seed + repetition)
        for repetition in range(2)
        for make_motion in MOTIONS.values()
    ]
    motion = cycle_motions(trajectories, IDENTIFICATION_DURATION_S, 25)
    rig = make_rig(spec, motion, seed, FollowSettings(policy="actor-critic"))
    head_model = rig.run_until(duration_s).controller.head_model
    assert head_model, f"no model was identified within duration_s={duration_s}"
    return head_model


def _identify_head_model(spec: HeadSpec, seed: int) -> HeadModel | None:
    rig = make_rig(spec, get_rest_direction_deg, seed)
    return rig.run_until(IDENTIFICATION_DURATION_S).controller.head_model


def make_remounted_spec(spec: HeadSpec, roll_deg: float = 180.0, zoom: float = 1.0) -> HeadSpec:
    optics = spec.optics
    return replace(
        spec,
        optics=replace(optics, roll_deg=optics.roll_deg + roll_deg, fov_deg=optics.fov_deg / zoom),
    )


def measure_remount_recovery_s(
    spec: HeadSpec, seed: int, roll_deg: float = 180.0, zoom: float = 1.0
) -> float:
    """Return the settling time after a remount. The target moves 4°, so that the head must move."""
    remount_time_s = IDENTIFICATION_DURATION_S
    motion = make_waypoint_motion(END_OF_REST_WAYPOINT, (remount_time_s + 0.5, 8, 5.5))
    rig = make_rig(spec, motion, seed).run_until(remount_time_s)
    rig.head.spec = make_remounted_spec(spec, roll_deg, zoom)
    tolerance_px = max(ON_TARGET_TOLERANCE_PX, rig.head.spec.lost_motion_px)
    return rig.run_until(remount_time_s + 22).compute_settling_time_s(tolerance_px, remount_time_s)


def measure_stale_model_recovery_s(spec: HeadSpec, seed: int) -> float:
    """Return the settling time from a model that was identified on another mounting."""
    previous_spec = make_remounted_spec(spec, np.random.default_rng(seed).uniform(45, 315))
    stale_model = _identify_head_model(previous_spec, seed)
    rig = make_rig(spec, get_rest_direction_deg, seed, head_model=stale_model)
    return rig.run_until(22).compute_settling_time_s(ON_TARGET_TOLERANCE_PX)


def measure_gain_error_recovery(
    spec: HeadSpec, seed: int, gain_factor: float = 10.0
) -> tuple[float, float]:
    """Return the time of the first model alarm, and the settling time, in seconds.

    The controller starts from a model whose local maps are multiplied by `gain_factor`.
    """
    head_model = _identify_head_model(spec, seed)
    assert head_model, f"no model was identified on seed={seed}"
    head_model.gas.rule.local_maps *= gain_factor
    rig = make_rig(spec, get_rest_direction_deg, seed, head_model=head_model)
    changes = record_status_changes(rig, 20)
    alarm_times_s = [change.time_s for change in changes if change.code in MODEL_ALARM_CODES]
    return min(alarm_times_s, default=math.inf), rig.compute_settling_time_s(ON_TARGET_TOLERANCE_PX)


def has_failed_after_delay_increase(spec: HeadSpec, seed: int) -> bool:
    """Return True if 15 s with 0.3 s of extra delay replace the model, or degrade tracking."""
    rig = make_rig(spec, delay_motion(make_sway_motion(seed), 6), seed).run_until(15)
    initial_model = rig.controller.head_model
    rig.head.spec = replace(spec, camera_delay_s=spec.camera_delay_s + 0.3)
    rig.run_until(30)
    rig.head.spec = spec
    rig.run_until(45)
    if not is_same_lineage(rig.controller.head_model, initial_model):
        return True
    return rig.compute_rms_error_px(40) > 3 * rig.compute_rms_error_px(10, 15) + 10


def measure_frozen_frame_response(
    spec: HeadSpec, seed: int, has_clock_overlay: bool = True
) -> tuple[float, float]:
    """Freeze the image during pursuit, while frames keep arriving.

    Return the seconds from the first missing response to the last command, and the command travel
    in degrees over the 20 s after the freeze.
    """
    freeze_time_s = 15
    duration_s = 20
    scene = Scene(has_clock_overlay=has_clock_overlay)
    rig = make_rig(spec, delay_motion(make_sway_motion(seed), 6), seed, scene=scene)
    rig.run_until(freeze_time_s)
    rig.head.scene = replace(scene, is_frozen=True)
    rig.run_until(freeze_time_s + duration_s)

    rows = select_time_range(rig.ground_truth, freeze_time_s - spec.camera_delay_s)
    poses_deg = rows[:, POSE_COLUMNS]
    displacements_px = np.hypot(*(poses_deg - poses_deg[0]).T) * spec.optics.px_per_deg
    is_visible = displacements_px > MIN_VISIBLE_MOTION_PX
    response_due_s = math.inf
    if is_visible.any():
        response_due_s = rows[is_visible.argmax(), TIME_COLUMN] + spec.camera_delay_s
    last_command_s = rig.commands[-1][0]
    travel_deg = duration_s * rig.compute_travel_rate_deg_s(freeze_time_s)
    return max(last_command_s - response_due_s, 0.0), travel_deg


def measure_occlusion_error_px(spec: HeadSpec, seed: int) -> float:
    """Return the error when a target that moves at 7°/s reappears after 1.2 s."""
    reappearance_s = 13.7
    motion = make_waypoint_motion(END_OF_REST_WAYPOINT, (IDENTIFICATION_DURATION_S + 5, -30, 3))
    rig = make_rig(spec, motion, seed)
    rig.head.targets[0].is_hidden = lambda time_s: 12.5 <= time_s < reappearance_s
    return float(rig.run_until(14.5).compute_errors_px(reappearance_s)[0])


def measure_distractor_error_px(spec: HeadSpec, seed: int) -> float:
    """Return the error on the target, after an identical distractor has crossed it."""
    crossing_time_s = 14
    rng = np.random.default_rng(seed)
    speed_deg_s = rng.uniform(6, 15)
    heading_rad = rng.uniform(0, 2 * math.pi)
    end_azimuth_deg = REST_DIRECTION_DEG[0] - 8 * rng.uniform(0, 4)
    # The target moves once before its rest, since one that has never moved has a lower priority.
    motion = make_waypoint_motion(
        (6, 0, 0),
        (7, *REST_DIRECTION_DEG),
        END_OF_REST_WAYPOINT,
        (IDENTIFICATION_DURATION_S + 8, end_azimuth_deg, REST_DIRECTION_DEG[1]),
    )
    azimuth_deg, elevation_deg = motion(crossing_time_s)
    azimuth_rate_deg_s = speed_deg_s * math.cos(heading_rad) + 2
    elevation_rate_deg_s = speed_deg_s * math.sin(heading_rad)

    def get_distractor_direction_deg(time_s: float) -> Pair:
        dt_s = time_s - crossing_time_s
        return azimuth_deg + azimuth_rate_deg_s * dt_s, elevation_deg + elevation_rate_deg_s * dt_s

    distractor = Target(get_distractor_direction_deg)
    distractor.is_hidden = lambda time_s: time_s < IDENTIFICATION_DURATION_S
    rig = make_rig(spec, motion, seed)
    rig.head.targets.append(distractor)
    return rig.run_until(19).compute_rms_error_px(17)


def measure_limit_recovery_s(spec: HeadSpec, seed: int) -> float:
    """Return the settling time from the target's return, after 10 s beyond a joint limit."""
    return_time_s = 23.5
    motion = make_waypoint_motion(END_OF_REST_WAYPOINT, (13, 55, 3), (23, 55, 3), (24, 35, 3))
    rig = make_rig(spec, motion, seed).run_until(29)
    return rig.compute_settling_time_s(ON_TARGET_TOLERANCE_PX, return_time_s)


def count_false_alarms(spec: HeadSpec, seed: int, duration_s: float) -> tuple[int, int]:
    """Count the re-identifications and the model alarms of a fault-free head, in erratic motion."""
    motion = delay_motion(make_erratic_motion(seed), IDENTIFICATION_DURATION_S)
    rig = make_rig(spec, motion, seed).run_until(IDENTIFICATION_DURATION_S)
    changes = record_status_changes(rig, IDENTIFICATION_DURATION_S + duration_s)
    learning_count = sum(change.mode is Mode.LEARNING for change in changes)
    alarm_count = sum(change.code in MODEL_ALARM_CODES for change in changes)
    return learning_count, alarm_count


def is_same_lineage(first: HeadModel | None, second: HeadModel | None) -> bool:
    """Return True if both are updates of one identified model."""
    return first is not None and second is not None and first.lineage_id == second.lineage_id


class StatusChange(NamedTuple):
    time_s: float
    mode: Mode
    code: Code


def record_status_changes(rig: Rig[Controller], end_s: float) -> list[StatusChange]:
    """Run until `end_s`. Return the first status, and each change of mode or reason code."""
    changes: list[StatusChange] = []
    while rig.head.next_arrival_s < end_s:
        rig.step()
        report = rig.controller.get_report()
        if not changes or (changes[-1].mode, changes[-1].code) != (report.mode, report.reason_code):
            changes.append(StatusChange(rig.now_s, report.mode, report.reason_code))
    return changes
