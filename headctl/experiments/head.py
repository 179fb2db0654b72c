"""The experiment that the neural-gas paper set as its aim: learn to centre a target from ρ alone.

Each move goes from rest to rest, so the heads here have their lens, mounting, lost motion and
detector noise, but no dynamics. `headctl bench --part target` runs the same loop in time.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from headctl.bench.harness.rig import SERVO_LIMITS_DEG
from headctl.bench.harness.runner import BenchmarkResult, Table, run_in_parallel
from headctl.bench.harness.stationary_target import (
    FIELDS_OF_VIEW_DEG,
    StationaryTarget,
    get_command_to_pose_matrix,
)
from headctl.learning import NeuralGas
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.types import Array
from sim.specs import draw_any_head

MAX_LOOP_MOVE_COUNT = 300  # our rule has converged well before this
EVALUATION_MOVE_COUNTS = (1, 10, 20, 30, 45, 60, 80, 100, 150, 300, 1000, 3000, 10_000, 30_000)
REPORTED_MOVE_COUNTS = (30, 60, 100, 300, 10_000)
MIN_RESPONSE_PX = 4.0
EDGES_PX = np.array([(-320.0, -240.0), (320.0, 240.0)])
FIGURE_DPI = 80

LearningCurve = dict[int, float]  # the one-step error in px, by the number of moves


class StaticHead:
    def __init__(self, target: StationaryTarget, seed: int) -> None:
        spec = target.spec
        self.command_deg = np.zeros(2)
        self._target = target
        self._shaft_deg = np.zeros(2)  # in the channels' nominal degrees
        self._rng = np.random.default_rng([seed, 2])
        lost_motion_deg = [
            servo.backlash_deg + servo.dead_band_deg for servo in (spec.pan, spec.tilt)
        ]
        to_nominal = np.abs(np.linalg.inv(get_command_to_pose_matrix(spec)))
        self._lost_motion_deg = to_nominal @ lost_motion_deg

    def move_to(self, command_deg: Array) -> Array:
        """Return the target's measured error after the move."""
        self.command_deg = command_deg
        half_deg = self._lost_motion_deg / 2
        self._shaft_deg = self._shaft_deg.clip(command_deg - half_deg, command_deg + half_deg)
        noise_px = self._rng.normal(0, self._target.spec.detector_noise_px, 2)
        return self._target.compute_errors_px(self._shaft_deg) + noise_px


def train_with_target_loop(seed: int, move_count: int) -> LearningCurve:
    """Every move counts, whether it turns toward the target or away."""
    target = StationaryTarget(draw_any_head(seed, FIELDS_OF_VIEW_DEG), seed)
    head = StaticHead(target, seed)
    loop = TargetLoop(HeadGas(seed=seed))
    error_px = rewarded_error_px = head.move_to(np.zeros(2))
    curve = {}
    for move_number in range(1, min(move_count, MAX_LOOP_MOVE_COUNT) + 1):
        start_deg = head.command_deg
        move_deg = loop.choose_move_deg(error_px, start_deg, np.array(SERVO_LIMITS_DEG).T, EDGES_PX)
        error_px = head.move_to(start_deg + move_deg)
        shift_px = math.dist(error_px, rewarded_error_px)
        if (np.abs(error_px) > EDGES_PX[1]).any():
            error_px = rewarded_error_px = head.move_to(start_deg)
            loop.record_interruption(-move_deg)
        elif shift_px < MIN_RESPONSE_PX:
            loop.record_no_response(head.command_deg)
        else:
            loop.record_response(head.command_deg, math.hypot(*error_px), shift_px)
            rewarded_error_px = error_px
        if move_number in EVALUATION_MOVE_COUNTS:
            curve[move_number] = target.compute_gas_error_px(loop.gas)
    return curve


def train_as_published(seed: int, move_count: int) -> LearningCurve:
    """The published rule has three advantages here: it is told the scale of a step, each new error
    is set up for it at no cost, and it is rewarded even if the target leaves the frame."""
    target = StationaryTarget(draw_any_head(seed, FIELDS_OF_VIEW_DEG), seed)
    head = StaticHead(target, seed)
    gas = NeuralGas.as_published(seed=seed)
    unit_px = np.abs(target.trial_errors_px).max()
    unit_deg = np.ptp(target.trial_commands_deg, axis=0) / 2
    curve = {}
    start_commands_deg = np.random.default_rng(seed).choice(target.trial_commands_deg, move_count)
    for move_number, start_deg in enumerate(start_commands_deg, 1):
        x = head.move_to(start_deg) / unit_px
        action = gas.propose(x)
        error_px = head.move_to(start_deg + action * unit_deg)
        gas.reinforce(x, action, min(math.hypot(*error_px) / unit_px, 4.0))
        if move_number in EVALUATION_MOVE_COUNTS or move_number == move_count:
            curve[move_number] = target.compute_one_step_error_px(
                lambda errors_px, _: gas.predict(errors_px / unit_px) * unit_deg
            )
    return curve


TRAINERS = {"as published": train_as_published, "ours": train_with_target_loop}


def _train_rule(rule_name: str, seed: int, move_count: int) -> LearningCurve:
    return TRAINERS[rule_name](seed, move_count)


def run_head_experiment(seeds: range, move_count: int, output_directory: Path) -> BenchmarkResult:
    jobs = [(rule_name, seed, move_count) for rule_name in TRAINERS for seed in seeds]
    results = iter(run_in_parallel("learning", _train_rule, jobs))
    curves = {rule_name: [next(results) for _ in seeds] for rule_name in TRAINERS}
    medians = {
        rule_name: {count: float(np.median([run[count] for run in runs])) for count in runs[0]}
        for rule_name, runs in curves.items()
    }
    _plot_curves(curves, medians).savefig(output_directory / "head-learning.png", dpi=FIGURE_DPI)
    counts = sorted({count for count in REPORTED_MOVE_COUNTS if count < move_count} | {move_count})
    rows = [(name, *(curve.get(count, "") for count in counts)) for name, curve in medians.items()]
    table = Table("One-step error in px, by moves", ("rule", *map(str, counts)), rows)
    return BenchmarkResult({"one_step_error_px": medians}, [table])


def _plot_curves(
    curves: dict[str, list[LearningCurve]], medians: dict[str, LearningCurve]
) -> Figure:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for rule_name, median in medians.items():
        [line] = axes.loglog(list(median), list(median.values()), "o-", label=rule_name)
        for curve in curves[rule_name]:
            axes.loglog(list(curve), list(curve.values()), color=line.get_color(), alpha=0.2)
    axes.set(
        xlabel="moves", ylabel="RMS error after one step, px", title="Each head, and the median"
    )
    axes.legend()
    return figure
