"""PTZ cameras: lock-on, pursuit, stationary hold, zoom, limits and joystick override."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from headctl.bench.baselines.velocity import ObsFaceTracker, VelocityBaselineController, VelocityPid
from headctl.bench.harness.metrics import OFFSET_COLUMNS, POSE_COLUMNS, select_time_range
from headctl.bench.harness.ptz_rig import PtzPlant, PtzRig, make_ptz_rig
from headctl.bench.harness.runner import (
    BenchmarkResult,
    Table,
    compute_geometric_mean,
    run_in_parallel,
)
from headctl.bench.harness.trials import STANDARD_MOTIONS, Score, make_trajectories
from headctl.bench.suites.scenarios import (
    ON_TARGET_TOLERANCE_PX,
    REST_DIRECTION_DEG,
    get_rest_direction_deg,
    is_same_lineage,
)
from headctl.control.controller import Controller
from headctl.control.messages import Mode, Move
from headctl.learning.model import HeadModel
from headctl.storage.model_schema import HeadData
from headctl.types import Pair
from sim.live import LIMIT_DEG
from sim.motions import (
    Motion,
    delay_motion,
    make_quasi_static_motion,
    make_sway_motion,
    make_wander_motion,
    make_waypoint_motion,
)
from sim.ptz import LOG_ZOOM_PER_STEP_PER_S, MAX_ZOOM, SPEED_TABLES, ZOOM_SLOWDOWNS, draw_ptz
from sim.scene import Scene

MOTION_SCALE = 0.6  # of the standard motions' amplitude
TELEPHOTO_MOTION_SCALE = 0.2  # at 20×, four times the image motion of a standard motion at 1×
# The tables whose speeds do not depend on the zoom.
FIXED_SPEED_TABLES = [name for name in SPEED_TABLES if name not in ZOOM_SLOWDOWNS]
PURSUIT_DELAYS_S = (0.2, 0.45)
JOYSTICK_REPEAT_INTERVAL_S = 0.2


def scale_motion(motion: Motion, scale: float = MOTION_SCALE) -> Motion:
    def get_direction_deg(time_s: float) -> Pair:
        azimuth_deg, elevation_deg = motion(time_s)
        return scale * azimuth_deg, scale * elevation_deg

    return get_direction_deg


def _make_delayed_sway(seed: int, scale: float, rest_s: float) -> Motion:
    return delay_motion(scale_motion(make_sway_motion(seed), scale), rest_s)


def make_slow_sway(seed: int, scale: float, rest_s: float) -> Motion:
    """Return a sway whose rest direction is within the image at full zoom."""
    sway = scale_motion(make_sway_motion(seed), scale)

    def get_direction_deg(time_s: float) -> Pair:
        moving_s = max(time_s - rest_s, 0)
        azimuth_deg, elevation_deg = sway(moving_s)
        fade = min(moving_s / 2, 1)
        return 0.5 + fade * azimuth_deg, 0.3 + fade * elevation_deg

    return get_direction_deg


def _get_position_report_scale(seed: int) -> int:
    """Return 0 for odd seeds, whose cameras report no position."""
    return 0 if seed % 2 else 1


def measure_lock_on_time_s(table_name: str, seed: int, delay_s: float) -> float:
    """Return the settling time with no model.

    A camera with one speed cannot stop more precisely than its command timing allows.
    """
    spec = draw_ptz(table_name, seed, delay_s)
    motion = make_quasi_static_motion(spec.optics, seed)
    rig = make_ptz_rig(spec, motion, seed, _get_position_report_scale(seed))
    rig.run_until(11 + 12 * min(delay_s, 1.5))
    return rig.compute_settling_time_s(ON_TARGET_TOLERANCE_PX)


def measure_pursuit_errors_px(
    table_name: str, seed: int, delay_s: float
) -> tuple[float, float, float]:
    """Return the mean errors of headctl, of the tuned velocity PID, and of obs-face-tracker."""
    spec = draw_ptz(table_name, seed, delay_s)
    plant = PtzPlant(spec, seed)
    trajectories = list(map(scale_motion, make_trajectories(STANDARD_MOTIONS, seed)))
    obs_gains = ObsFaceTracker.compute_default_gains(spec)
    headctl_scores = []
    obs_scores = []
    for trajectory in trajectories:
        headctl_scores.append(plant.score_controller(plant.make_controller(), trajectory))
        obs_controller = VelocityBaselineController(spec, ObsFaceTracker, obs_gains)
        obs_scores.append(plant.score_controller(obs_controller, trajectory))
    return (
        _compute_mean_error_px(headctl_scores),
        _compute_mean_error_px(plant.score_baseline(VelocityPid, trajectories)),
        _compute_mean_error_px(obs_scores),
    )


def _compute_mean_error_px(scores: Sequence[Score]) -> float:
    return compute_geometric_mean(score.error_px for score in scores)


def count_stationary_commands(table_name: str, seed: int) -> int:
    """Return the number of commands in 20 s on a stationary target, after lock-on."""
    rig = make_ptz_rig(draw_ptz(table_name, seed), get_rest_direction_deg, seed).run_until(32)
    return sum(time_s > 12 for time_s, *_ in rig.commands)


def measure_offset_during_zoom(table_name: str, seed: int, motion_scale: float = 0.06) -> float:
    """Return `measure_max_offset` while another client zooms to 10× in 7 s, and back.

    At 10×, the default `motion_scale` gives the image motion that `MOTION_SCALE` gives at 1×.
    """
    rig = make_ptz_rig(draw_ptz(table_name, seed), _make_delayed_sway(seed, motion_scale, 6), seed)
    head_model = rig.run_until(12).controller.head_model
    rig.head.targets[0].size_deg = 2.0
    for end_s, zoom_step in ((19, 3), (25, 0), (32, -3), (35, 0)):
        rig.external_zoom_step = zoom_step
        rig.run_until(end_s)
    return measure_max_offset(rig, 12, head_model)


def run_limit_trial(
    table_name: str, seed: int, has_position_reports: bool, delay_s: float = 0.45
) -> float:
    """Return `measure_limit_overshoot_deg` for a target that moves far beyond the limits."""
    motion = make_waypoint_motion(
        (8, *REST_DIRECTION_DEG),
        (11, 70, 0),
        (14, 70, 0),
        (20, -70, 0),
        (23, -70, 0),
        (26, 0, 0),
        (30, 0, 65),
    )
    rig = make_ptz_rig(draw_ptz(table_name, seed, delay_s), motion, seed, has_position_reports)
    return measure_limit_overshoot_deg(rig.run_until(34))


def measure_drift_deg(table_name: str, seed: int) -> float:
    """Return the error of the home pose after a minute's pursuit with no position reports."""
    motion = delay_motion(scale_motion(make_wander_motion(seed)), 6)
    rig = make_ptz_rig(draw_ptz(table_name, seed), motion, seed, position_report_scale=0)
    rig.head.targets[0].is_hidden = lambda time_s: time_s > 66
    return math.hypot(*rig.run_until(76).ground_truth[-1][POSE_COLUMNS])


def measure_override_latency_s(
    table_name: str, seed: int, has_position_reports: bool, motion_scale: float = 0.3
) -> float:
    """Return the time until the controller enters `manual`, while a joystick is held."""
    start_s = 14
    motion = _make_delayed_sway(seed, motion_scale, 6)
    rig = make_ptz_rig(draw_ptz(table_name, seed), motion, seed, has_position_reports)
    rig.run_until(start_s)
    while rig.now_s < 20 and rig.controller.get_report().mode is not Mode.MANUAL:
        rig.head.command_speed_steps(rig.now_s, (-14, 0, 0))
        rig.run_until(rig.now_s + JOYSTICK_REPEAT_INTERVAL_S)
    return rig.now_s - start_s


def measure_frozen_frame_stop_time_s(table_name: str, seed: int) -> float:
    """Return the time from the first frozen frame, with a clock overlay, to the stop command."""
    freeze_time_s = 13
    motion = make_waypoint_motion((8, *REST_DIRECTION_DEG), (9, -20, 0), (12, -20, 0), (15, 40, 0))
    scene = Scene(has_clock_overlay=True)
    rig = make_ptz_rig(draw_ptz(table_name, seed), motion, seed, scene=scene)
    rig.run_until(freeze_time_s)
    rig.head.scene = replace(scene, is_frozen=True)
    rig.run_until(17)
    if rig.head.speed_steps != (0, 0, 0):
        return math.inf
    return rig.commands[-1][0] - freeze_time_s


def make_zoom_rig(
    table_name: str,
    seed: int,
    motion: Motion,
    initial_zoom: float = 1.0,
    head_model: HeadModel | None = None,
    delay_s: float = 0.2,
    **settings: Any,
) -> PtzRig[Controller]:
    """Return a rig whose 1° target fits in the image at full zoom."""
    spec = replace(draw_ptz(table_name, seed, delay_s), initial_zoom=initial_zoom)
    rig = make_ptz_rig(spec, motion, seed, _get_position_report_scale(seed), head_model, **settings)
    rig.head.targets[0].size_deg = 1.0
    return rig


def run_zoom(rig: PtzRig[Controller], zoom_step: int, hold_s: float) -> None:
    """Zoom at `zoom_step` for long enough to cross the whole range, and then run for `hold_s`."""
    duration_s = math.log(MAX_ZOOM) / (LOG_ZOOM_PER_STEP_PER_S * abs(zoom_step))
    rig.external_zoom_step = zoom_step
    rig.run_until(rig.now_s + duration_s + 0.3)
    rig.external_zoom_step = 0
    rig.run_until(rig.now_s + hold_s)


def measure_max_offset(
    rig: PtzRig[Controller], start_s: float, expected_model: HeadModel | None
) -> float:
    """Return the target's largest offset from the centre, as a fraction of the image size.

    0.5 is the edge. The result is infinite if the controller has replaced `expected_model`, or is
    in `manual`.
    """
    if (
        not is_same_lineage(rig.controller.head_model, expected_model)
        or rig.controller.get_report().mode is Mode.MANUAL
    ):
        return math.inf
    optics = rig.head.spec.optics
    offsets_px = select_time_range(rig.ground_truth, start_s)[:, OFFSET_COLUMNS]
    return float(abs(offsets_px / (optics.width, optics.height)).max())


def measure_limit_overshoot_deg(rig: PtzRig[Controller]) -> float:
    """Return how far the camera has passed a limit; negative if it stayed within the limits."""
    return rig.compute_max_angle_deg() - LIMIT_DEG


@cache
def _train_head(table_name: str, seed: int, is_zoomed: bool) -> HeadData:
    motion = _make_delayed_sway(seed, TELEPHOTO_MOTION_SCALE if is_zoomed else MOTION_SCALE, 5)
    rig = make_zoom_rig(table_name, seed, motion).run_until(12)
    if is_zoomed:
        run_zoom(rig, 4, hold_s=5)
    head_model = rig.controller.head_model
    assert head_model, f"no model was identified on table_name={table_name}, seed={seed}"
    return HeadData.from_head_model(head_model)


def load_trained_head(table_name: str, seed: int, is_zoomed: bool) -> HeadModel:
    """Return a model identified at 1×, and saved at 1× or, if `is_zoomed`, at full zoom."""
    return _train_head(table_name, seed, is_zoomed).to_head_model()


def run_zoom_cycle(table_name: str, seed: int, zoom_step: int = 3) -> float:
    """Return `measure_max_offset` while another client zooms fully in and out."""
    motion = _make_delayed_sway(seed, TELEPHOTO_MOTION_SCALE, 5)
    rig = make_zoom_rig(table_name, seed, motion).run_until(10)
    head_model = rig.controller.head_model
    run_zoom(rig, zoom_step, hold_s=5)
    run_zoom(rig, -zoom_step, hold_s=2)
    return measure_max_offset(rig, 10, head_model)


def run_auto_zoom(table_name: str, seed: int) -> float:
    """Return `measure_max_offset` while `follow.size` requests about 20×."""
    rig = make_zoom_rig(table_name, seed, make_slow_sway(seed, 0.1, 5), size=0.4).run_until(5)
    head_model = rig.controller.head_model
    return measure_max_offset(rig.run_until(28), 5, head_model)


def run_restart(table_name: str, seed: int, is_saved_zoomed: bool) -> float:
    """Return `measure_max_offset` after a start at the opposite zoom from the saved model's."""
    rest_s = 6
    head_model = load_trained_head(table_name, seed, is_saved_zoomed)
    if is_saved_zoomed:
        initial_zoom = 1.0
        motion = _make_delayed_sway(seed, MOTION_SCALE, rest_s)
    else:
        initial_zoom = MAX_ZOOM
        motion = make_slow_sway(seed, TELEPHOTO_MOTION_SCALE, rest_s)
    rig = make_zoom_rig(table_name, seed, motion, initial_zoom, head_model)
    return measure_max_offset(rig.run_until(16), rest_s, head_model)


def run_zoom_out_at_limit(table_name: str, seed: int) -> float:
    """Return `measure_limit_overshoot_deg` for a manual move during a zoom from 20× to 1×."""
    motion = make_waypoint_motion(
        (6, *REST_DIRECTION_DEG), (9, 25, 0), (14, 25, 0), (17, 22, 1), (20, 25, 0)
    )
    rig = make_zoom_rig(table_name, seed, motion, delay_s=0.45).run_until(10)
    run_zoom(rig, 7, hold_s=5)
    rig.requests.append(Move(LIMIT_DEG, 0))
    run_zoom(rig, -7, hold_s=3)
    return measure_limit_overshoot_deg(rig)


def run_restart_at_limit(table_name: str, seed: int) -> float:
    """Return `measure_limit_overshoot_deg` after a start at 1× from a model saved at 20×."""
    motion = make_waypoint_motion((6, *REST_DIRECTION_DEG), (11, 70, 0))
    head_model = load_trained_head(table_name, seed, is_zoomed=True)
    rig = make_zoom_rig(table_name, seed, motion, head_model=head_model)
    return measure_limit_overshoot_deg(rig.run_until(13))


def run_lock_on_at_full_zoom(table_name: str, seed: int) -> float:
    """Return the settling time to 25 px, or 0.12°, with no model. Backlash is up to 20 px there."""
    rig = make_zoom_rig(table_name, seed, lambda time_s: (0.8, -0.5), MAX_ZOOM)
    return rig.run_until(13).compute_settling_time_s(25)


# The keys are --json keys. Each trial takes a speed table's name and a seed.
ZOOM_TRIALS: dict[str, Callable[[str, int], float]] = {
    "on target at 1×, s": partial(measure_lock_on_time_s, delay_s=0.2),
    "on target at 20×, s": run_lock_on_at_full_zoom,
    "to 20× in 9 s and back: largest offset": run_zoom_cycle,
    "the same in 4 s": partial(run_zoom_cycle, zoom_step=7),
    "follow.size: largest offset": run_auto_zoom,
    "saved at 1×, started at 20×: largest offset": partial(run_restart, is_saved_zoomed=False),
    "saved at 20×, started at 1×: largest offset": partial(run_restart, is_saved_zoomed=True),
    "the same: past a limit, °": run_restart_at_limit,
    "past a limit while zooming out, °": run_zoom_out_at_limit,
}
TRIALS: dict[str, Callable[[str, int], float]] = {
    **{
        f"on target at {delay_s} s of delay, s": partial(measure_lock_on_time_s, delay_s=delay_s)
        for delay_s in (0.2, 0.45, 1, 2)
    },
    "commands on a still target": count_stationary_commands,
    "zoom to 10×: farthest from the middle": measure_offset_during_zoom,
    "the same, at 0.6 of the usual motion": partial(
        measure_offset_during_zoom, motion_scale=MOTION_SCALE
    ),
    "past a limit, with reports, °": partial(run_limit_trial, has_position_reports=True),
    "past a limit, without, °": partial(run_limit_trial, has_position_reports=False),
    "drift in a minute, without, °": measure_drift_deg,
    "yields to a joystick, with reports, s": partial(
        measure_override_latency_s, has_position_reports=True
    ),
    "yields to a joystick, without, s": partial(
        measure_override_latency_s, has_position_reports=False
    ),
    "stops on a frozen picture, s": measure_frozen_frame_stop_time_s,
}


def _run_trial(trial_name: str, table_name: str, seed: int) -> float:
    return (TRIALS | ZOOM_TRIALS)[trial_name](table_name, seed)


def _tabulate_trials(seeds: range) -> Table:
    jobs = list(product(TRIALS, FIXED_SPEED_TABLES, seeds))
    shape = len(TRIALS), len(FIXED_SPEED_TABLES), len(seeds)
    results = np.reshape(run_in_parallel("trials", _run_trial, jobs), shape)
    rows = [
        (trial_name, *values.max(axis=1).tolist(), np.median(values))
        for trial_name, values in zip(TRIALS, results, strict=True)
    ]
    header = ("measure", *FIXED_SPEED_TABLES, "median of all")
    return Table("The worst on each speed table", header, rows)


def _tabulate_pursuit(seeds: range) -> Table:
    rows = []
    for delay_s in PURSUIT_DELAYS_S:
        jobs = list(product(FIXED_SPEED_TABLES, seeds, [delay_s]))
        errors_px = run_in_parallel("pursuit", measure_pursuit_errors_px, jobs)
        log_errors = np.log(errors_px).reshape(len(FIXED_SPEED_TABLES), len(seeds), -1)
        headctl_logs, pid_logs, obs_logs = log_errors.mean(axis=1).T
        for label, logs in (
            ("our error, px", headctl_logs),
            ("PID ÷ ours", pid_logs - headctl_logs),
            ("obs ÷ ours", obs_logs - headctl_logs),
        ):
            rows.append((f"{label} at {delay_s} s", *np.exp([*logs, logs.mean()]).tolist()))
    return Table("Pursuit", ("measure", *FIXED_SPEED_TABLES, "all"), rows)


def _tabulate_zoom_trials(table_name: str, seeds: range) -> Table:
    jobs = list(product(ZOOM_TRIALS, [table_name], seeds))
    results = np.reshape(run_in_parallel(table_name, _run_trial, jobs), (len(ZOOM_TRIALS), -1))
    rows = [
        (trial_name, float(values.max()), float(np.median(values)))
        for trial_name, values in zip(ZOOM_TRIALS, results, strict=True)
    ]
    return Table(f"Zoom on {table_name}", ("measure", "worst", "median"), rows)


def _index_rows(table: Table, speed_table_names: Sequence[str]) -> dict[str, Any]:
    """Return the table's values by row label, and then by speed table, for --json."""
    keys = (*speed_table_names, "all")
    return {str(label): dict(zip(keys, values, strict=True)) for label, *values in table.rows}


def run_ptz_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    """Run every trial on every speed table. `head_classes` is unused."""
    tables = [_tabulate_trials(seeds), _tabulate_pursuit(seeds)]
    data: dict[str, Any] = {}
    for table in tables:
        data |= _index_rows(table, FIXED_SPEED_TABLES)
    for table_name in ZOOM_SLOWDOWNS:
        tables.append(_tabulate_zoom_trials(table_name, seeds))
        data |= _index_rows(tables[-1], [table_name])
    return BenchmarkResult(data, tables)
