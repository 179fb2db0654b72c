"""`learn --source target`: how many moves it takes, and how well the head then follows."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from headctl.bench.harness.rig import Rig, make_rig
from headctl.bench.harness.runner import (
    BenchmarkResult,
    Table,
    compute_geometric_mean,
    run_in_parallel,
)
from headctl.bench.harness.stationary_target import FIELDS_OF_VIEW_DEG, StationaryTarget
from headctl.bench.harness.trials import Plant, make_standard_trajectory
from headctl.control.controller import Controller
from headctl.control.messages import Learn
from headctl.diagnostics import Code
from headctl.learning.model import HeadModel
from sim.specs import draw_any_head

TIMEOUT_S = 600.0
MAX_MOVE_COUNT = 250
MAX_PURSUIT_HEAD_COUNT = 12


@dataclass(frozen=True)
class TargetLoopResult:
    moves_to_tolerance: float  # after which the one-step error stayed within it; inf if never
    move_count: int
    duration_s: float  # until the plant was identified too; inf if the loop failed
    error_px: float  # of one step, when the loop ended
    tolerance_px: float
    lost_frame_count: int


def run_target_loop(rig: Rig[Controller], target: StationaryTarget) -> TargetLoopResult:
    controller = rig.controller
    rig.requests.append(Learn(source="target"))
    rig.step()
    loop = controller.target_loop
    assert loop
    sample_count = 0
    error_px = moves_to_tolerance = math.inf
    while controller.target_loop and rig.now_s < TIMEOUT_S:
        rig.step()
        if loop.gas.sample_count > sample_count:
            sample_count = loop.gas.sample_count
            error_px = target.compute_gas_error_px(loop.gas)
            is_within_tolerance = error_px < target.tolerance_px
            moves_to_tolerance = (
                min(moves_to_tolerance, loop.move_count) if is_within_tolerance else math.inf
            )
    has_failed = Code.TARGET_LOOP_FAILED in controller.get_report().warning_codes
    while controller.head_model is None and rig.now_s < TIMEOUT_S:
        rig.step()
    # Identification replaces a gas that it refutes.
    has_succeeded = not has_failed and controller.get_report().gas_sample_count > 0
    return TargetLoopResult(
        moves_to_tolerance=moves_to_tolerance,
        move_count=loop.move_count,
        duration_s=rig.now_s if has_succeeded else math.inf,
        error_px=error_px,
        tolerance_px=target.tolerance_px,
        lost_frame_count=rig.count_lost_frames(),
    )


def _evaluate_head(seed: int, should_pursue: bool) -> tuple[TargetLoopResult, float]:
    """Also return the pursuit error, over that of a head that started as usual, or else NaN."""
    spec = draw_any_head(seed, FIELDS_OF_VIEW_DEG)
    target = StationaryTarget(spec, seed)
    rig = make_rig(spec, lambda time_s: target.direction_deg, seed)
    result = run_target_loop(rig, target)
    if not should_pursue:
        return result, math.nan
    plant = Plant(spec, seed)

    def measure_pursuit_px(model: HeadModel | None) -> float:
        controller = plant.make_controller(model)
        return plant.score_controller(controller, make_standard_trajectory(seed)).error_px

    return result, measure_pursuit_px(rig.controller.head_model) / measure_pursuit_px(None)


def run_target_loop_suite(head_classes: Sequence[str], seeds: range) -> BenchmarkResult:
    """The seed chooses the class, so each class gets `len(seeds)` heads."""
    head_count = len(seeds) * len(head_classes)
    jobs = [(seeds.start + index, index < MAX_PURSUIT_HEAD_COUNT) for index in range(head_count)]
    results, ratios = zip(*run_in_parallel("heads", _evaluate_head, jobs), strict=True)
    columns = {
        name: np.array([asdict(result)[name] for result in results]) for name in asdict(results[0])
    }
    pursuit_ratios = [ratio for ratio in ratios if math.isfinite(ratio)]
    rows = [
        (label, float(np.median(columns[name])), float(columns[name].max()))
        for label, name in (
            ("moves until one step is within 8 px, or the lost motion", "moves_to_tolerance"),
            ("moves in all", "move_count"),
            ("one-step error at the end, px", "error_px"),
            ("time until tracking, s", "duration_s"),
        )
    ]
    summary = {
        "heads": head_count,
        f"within {MAX_MOVE_COUNT} moves": int(
            (columns["moves_to_tolerance"] <= MAX_MOVE_COUNT).sum()
        ),
        "succeeded": int(np.isfinite(columns["duration_s"]).sum()),
        "target left the frame": int((columns["lost_frame_count"] > 0).sum()),
        "pursuit error, over the usual start's: mean": compute_geometric_mean(pursuit_ratios),
        "pursuit error, over the usual start's: worst": max(pursuit_ratios),
    }
    tables = [
        Table("Learning from the target alone", ("", "median", "worst"), rows),
        Table("Over all heads", ("", "value"), list(summary.items())),
    ]
    return BenchmarkResult({"summary": summary, "heads": list(map(asdict, results))}, tables)
