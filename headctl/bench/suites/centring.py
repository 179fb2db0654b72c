"""The neural gas against a single matrix: one-step centring, and pursuit at steep tilt."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from headctl.bench.harness.metrics import POSE_COLUMNS, select_time_range
from headctl.bench.harness.rig import Rig, make_rig
from headctl.bench.harness.runner import (
    BenchmarkResult,
    Table,
    compute_geometric_mean,
    run_in_parallel,
)
from headctl.bench.harness.stationary_target import get_command_to_pose_matrix
from headctl.bench.harness.trials import STANDARD_MOTIONS, Plant, make_standard_trajectory
from headctl.control.controller import Controller
from headctl.control.messages import Action, Learn
from headctl.learning.model import HeadModel
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.samples import train_gas
from headctl.types import Array, Pair
from sim.motions import Motion, delay_motion
from sim.recordings import Recording
from sim.specs import HeadSpec, draw_head

FIELDS_OF_VIEW_DEG = (62.0, 110.0)
MAX_POSE_DEG = 40.0
STEEP_TILT_DEG = 33.0
IDENTIFICATION_TIMEOUT_S = 30
TRAINING_DURATION_S = 30.0
TRACKING_DURATION_S = 300.0
TRAINING_ROUND_COUNT = 24  # as in `headctl learn`
TRIAL_COUNT = 1500
USABLE_IMAGE_FRACTION = 0.94

CENTRING_HEADER = ("head", "best matrix", "frozen gas", "gas", "fixed cells")
# For each table: its --json key, title, header, and columns of `_evaluate_head`'s result.
TABLE_DEFINITIONS = (
    ("practice", "One-step error after 30 s of practice, px", CENTRING_HEADER, slice(0, 4)),
    (
        "following",
        "After 5 minutes of following, over the poses visited, px",
        CENTRING_HEADER,
        slice(4, 8),
    ),
    ("steep", "Pursuit at steep tilt, px", ("head", "frozen gas", "practised gas"), slice(8, 10)),
)


class FrozenGas(HeadGas):
    """It keeps its initial matrix."""

    def reinforce_together(self, *arguments: Any, **keywords: Any) -> None:
        self.sample_count += 1  # or identification would go on correcting the matrix


class FixedCellsGas(HeadGas):
    def adapt_cells(self, x: Array) -> None:
        """Leave the cells where they start."""


def convert_gas(gas: HeadGas, gas_class: type[HeadGas]) -> HeadGas:
    converted = copy.deepcopy(gas)
    converted.__class__ = gas_class
    return converted


class ShadowGasRig(Rig[Controller]):
    """Also trains `shadow_gas`, whose cells are fixed, on the frames of each fit job."""

    shadow_gas: HeadGas | None = None

    def send_action(self, action: Action) -> None:
        super().send_action(action)
        job = action.fit_job
        if job and job.head_model and job.frame_history:
            self.shadow_gas = self.shadow_gas or convert_gas(job.head_model.gas, FixedCellsGas)
            commands = job.identification_data.commands
            train_gas(self.shadow_gas, job.frame_history, commands, job.head_model.plant_model)

    @classmethod
    def from_rig(cls, rig: Rig[Controller], seed: int) -> "ShadowGasRig":
        return cls(rig.head, rig.controller, seed)


class CentringEvaluator:
    """Computes the RMS error that remains after one step to a target, with ideal servos.

    Start poses and target directions are both drawn from `poses_deg`. Only the pairs with the
    target in view are kept.
    """

    def __init__(self, spec: HeadSpec, poses_deg: Array, rng: np.random.Generator) -> None:
        self._optics = spec.optics
        start_poses_deg, directions_deg = rng.choice(poses_deg, (2, TRIAL_COUNT))
        errors_px = np.column_stack(
            spec.optics.project_direction(tuple(directions_deg.T), tuple(start_poses_deg.T))
        )
        is_in_view = spec.optics.is_in_frame(tuple(errors_px.T / USABLE_IMAGE_FRACTION))
        self._errors_px = errors_px[is_in_view]
        self._start_poses_deg = start_poses_deg[is_in_view]
        self._target_directions_deg = directions_deg[is_in_view]
        self._command_to_pose_matrix = get_command_to_pose_matrix(spec)

    @classmethod
    def from_uniform_poses(cls, spec: HeadSpec, seed: int) -> "CentringEvaluator":
        rng = np.random.default_rng(seed)
        return cls(spec, rng.uniform(-MAX_POSE_DEG, MAX_POSE_DEG, (TRIAL_COUNT, 2)), rng)

    def _compute_residuals_px(self, inverse_jacobians: Array) -> Array:
        """Return the x and y errors after each step, given one 2×2 matrix or one per trial."""
        matrices = self._command_to_pose_matrix @ inverse_jacobians.reshape(-1, 2, 2)
        steps_deg = (matrices @ self._errors_px[..., None])[..., 0]
        end_poses_deg = self._start_poses_deg + steps_deg
        directions_deg = tuple(self._target_directions_deg.T)
        return np.ravel(self._optics.project_direction(directions_deg, tuple(end_poses_deg.T)))

    def compute_gas_error_px(self, gas: HeadGas) -> float:
        commands_deg = self._start_poses_deg @ np.linalg.inv(self._command_to_pose_matrix).T
        inverse_jacobians = gas.compute_inverse_jacobian(self._errors_px, commands_deg)
        return _compute_rms_distance_px(self._compute_residuals_px(inverse_jacobians))

    def compute_best_matrix_error_px(self) -> float:
        """Return the error of the single matrix that best fits the true geometry."""
        return _compute_rms_distance_px(least_squares(self._compute_residuals_px, np.zeros(4)).fun)

    def compare_models(self, initial_model: HeadModel, rig: ShadowGasRig) -> list[float]:
        """Return the errors in px of the best single matrix, the initial gas, and `rig`'s two."""
        return [
            self.compute_best_matrix_error_px(),
            self.compute_gas_error_px(initial_model.gas),
            self.compute_gas_error_px(run_until_identified(rig).gas),
            self.compute_gas_error_px(rig.shadow_gas or initial_model.gas),
        ]


def _compute_rms_distance_px(residuals_px: Array) -> float:
    """Return the RMS distance, given a flat array that holds both the x and the y residuals."""
    return math.sqrt(2 * np.mean(residuals_px**2))


def make_rig_without_target(spec: HeadSpec, seed: int) -> Rig[Controller]:
    rig = make_rig(spec, lambda time_s: (0, 0), seed)
    rig.head.targets[0].is_hidden = lambda time_s: True
    return rig


def run_until_identified(rig: Rig[Controller]) -> HeadModel:
    """Run until the controller has a model, and return a copy of it."""
    while rig.controller.head_model is None and rig.now_s < IDENTIFICATION_TIMEOUT_S:
        rig.step()
    assert rig.controller.head_model, f"no model was identified within {rig.now_s:.0f} s"
    return rig.controller.head_model.copy()


def train_without_target(spec: HeadSpec, seed: int) -> tuple[HeadModel, HeadModel]:
    """Return the model after identification, and after a training sweep with no target."""
    rig = make_rig_without_target(spec, seed)
    return run_training(rig), run_until_identified(rig)


def run_training(rig: Rig[Controller]) -> HeadModel:
    """Identify a model, and run the training sweep. Return the model from before the sweep."""
    rig.requests.append(Learn(TRAINING_ROUND_COUNT))
    initial_model = run_until_identified(rig)
    rig.run_until(rig.now_s + TRAINING_DURATION_S)
    return initial_model


def _compute_steep_direction_deg(trajectory: Motion, time_s: float) -> Pair:
    azimuth_deg, elevation_deg = trajectory(time_s)
    return azimuth_deg, STEEP_TILT_DEG + elevation_deg / 2


def measure_centring_after_tracking(
    spec: HeadSpec, seed: int, trajectory: Motion, duration_s: float
) -> list[float]:
    """Track for `duration_s`, and return `compare_models` over the poses that were visited."""
    rig = ShadowGasRig.from_rig(make_rig(spec, delay_motion(trajectory, 4), seed), seed)
    initial_model = run_until_identified(rig)
    rig.run_until(duration_s)
    poses_deg = select_time_range(rig.ground_truth, 6)[:, POSE_COLUMNS]
    evaluator = CentringEvaluator(spec, poses_deg, np.random.default_rng(seed))
    return evaluator.compare_models(initial_model, rig)


def _evaluate_head(
    head_class: str, seed: int, fov_deg: float, make_motion: Callable[[int], Motion]
) -> list[float]:
    """Return the errors in px, in the order of `TABLE_DEFINITIONS`."""
    spec = draw_head(head_class, seed, (fov_deg, fov_deg))
    rig = ShadowGasRig.from_rig(make_rig_without_target(spec, seed), seed)
    initial_model = run_training(rig)
    trained_model = run_until_identified(rig)
    frozen_model = replace(initial_model, gas=convert_gas(initial_model.gas, FrozenGas))
    evaluator = CentringEvaluator.from_uniform_poses(spec, seed)
    errors_px = evaluator.compare_models(initial_model, rig)
    errors_px += measure_centring_after_tracking(spec, seed, make_motion(seed), TRACKING_DURATION_S)
    plant = Plant(spec, seed)
    steep_trajectory = partial(_compute_steep_direction_deg, make_standard_trajectory(seed))
    for head_model in (frozen_model, trained_model):
        score = plant.score_controller(plant.make_controller(head_model), steep_trajectory)
        errors_px.append(score.error_px)
    return errors_px


def run_centring_suite(
    head_classes: Sequence[str], seeds: range, recordings: Sequence[Recording]
) -> BenchmarkResult:
    recordings_by_name = {recording.name: recording for recording in recordings}
    factories = [*(recordings_by_name or STANDARD_MOTIONS).values()]
    groups = [
        (head_class, fov_deg) for fov_deg in FIELDS_OF_VIEW_DEG for head_class in head_classes
    ]
    heads = [(head_class, seed, fov_deg) for head_class, fov_deg in groups for seed in seeds]
    jobs = [(*head, factories[index % len(factories)]) for index, head in enumerate(heads)]
    results = run_in_parallel("heads", _evaluate_head, jobs)
    errors_px = np.reshape(results, (len(groups), len(seeds), -1))
    means_px = [list(map(compute_geometric_mean, group_px.T)) for group_px in errors_px]
    labels = [f"{head_class}, {fov_deg:g}°" for head_class, fov_deg in groups]

    data: dict[str, Any] = {}
    tables = []
    for key, title, header, columns in TABLE_DEFINITIONS:
        rows = [(label, *row[columns]) for label, row in zip(labels, means_px, strict=True)]
        tables.append(Table(title, header, rows))
        data[key] = [dict(zip(header, row, strict=True)) for row in rows]
    data["heads"] = errors_px.tolist()
    return BenchmarkResult(data, tables)
