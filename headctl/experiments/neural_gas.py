"""The neural-gas paper's experiment (its section 4), and an ablation of its three extensions."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from headctl.bench.harness.runner import BenchmarkResult, Table, run_in_parallel
from headctl.learning import NeuralGas
from headctl.types import Array

MAX_PAPER_SAMPLES = 10**7
MAX_DEFAULT_SAMPLES = 10_000  # the default rule converges well before this
EVALUATION_SAMPLE_COUNTS = (100, 300, 700, 1500, 3000, 10_000, 30_000, 60_000, 100_000)
REPORTED_SAMPLE_COUNTS = (1500, 10_000, 100_000)
EVALUATION_GRID = np.dstack(np.meshgrid(*[np.linspace(-0.975, 0.975, 40)] * 2))
EVALUATION_POINTS = EVALUATION_GRID.reshape(-1, 2)
FIGURE_DPI = 80

# By name: the gas's constructor, and its maximum number of samples.
VARIANTS: dict[str, tuple[Callable[..., NeuralGas], int]] = {
    "as published": (NeuralGas.as_published, MAX_PAPER_SAMPLES),
    "+ smoothed output": (partial(NeuralGas.as_published, smooth=True), MAX_PAPER_SAMPLES),
    "+ growing to 200 cells": (
        partial(NeuralGas.as_published, cells=200, grow=True),
        MAX_PAPER_SAMPLES,
    ),
    "+ shrinking noise": (partial(NeuralGas.as_published, shrink_noise=True), MAX_PAPER_SAMPLES),
    "defaults": (NeuralGas, MAX_DEFAULT_SAMPLES),
    "- smoothed output": (partial(NeuralGas, smooth=False), MAX_DEFAULT_SAMPLES),
    "- growing cells": (partial(NeuralGas, grow=False), MAX_DEFAULT_SAMPLES),
    "- shrinking noise": (partial(NeuralGas, shrink_noise=False), MAX_DEFAULT_SAMPLES),
}


@dataclass(frozen=True)
class TrainingResult:
    gas: NeuralGas
    rms_errors: dict[int, float]  # by the number of samples
    time_per_sample_us: float


def evaluate_test_function(points: Array) -> Array:
    """Return Eq. 18 at each (x, y): (cos ½πx · sin ½πy, cos ½πy · sin ½πx)."""
    return np.asarray(np.cos(np.pi / 2 * points) * np.sin(np.pi / 2 * points[..., ::-1]))


def compute_rms_error(gas: NeuralGas) -> float:
    errors = gas.predict(EVALUATION_POINTS) - evaluate_test_function(EVALUATION_POINTS)
    return float(np.sqrt(np.square(errors).sum(axis=1).mean()))


def train_gas(create_gas: Callable[..., NeuralGas], sample_count: int, seed: int) -> TrainingResult:
    """Train a new gas on Eq. 18, at uniform random points within ±1."""
    gas = create_gas(seed=seed)
    points = np.random.default_rng([seed, 1]).uniform(-1, 1, (sample_count, 2))
    samples = zip(points, evaluate_test_function(points), strict=True)
    rms_errors = {}
    training_s = 0.0
    for sample_number, (point, expected_output) in enumerate(samples, 1):
        start_s = time.perf_counter()
        action = gas.propose(point)
        distance = float(np.hypot(*(action - expected_output)))  # Eq. 1
        gas.reinforce(point, action, distance)
        training_s += time.perf_counter() - start_s
        if sample_number in EVALUATION_SAMPLE_COUNTS or sample_number == sample_count:
            rms_errors[sample_number] = compute_rms_error(gas)
    return TrainingResult(gas, rms_errors, time_per_sample_us=1e6 * training_s / sample_count)


def run_neural_gas_experiment(
    seeds: range, sample_count: int, output_directory: Path
) -> BenchmarkResult:
    """Train every variant on every seed, and write the figures to `output_directory`."""
    jobs = [
        (create_gas, min(max_sample_count, sample_count), seed)
        for create_gas, max_sample_count in VARIANTS.values()
        for seed in seeds
    ]
    results = iter(run_in_parallel("learning", train_gas, jobs))
    runs_by_name = {name: [next(results) for _ in seeds] for name in VARIANTS}
    curves = {name: _compute_median_curve(runs) for name, runs in runs_by_name.items()}
    times_us = {
        name: float(np.median([run.time_per_sample_us for run in runs]))
        for name, runs in runs_by_name.items()
    }
    gases = {name: runs_by_name[name][0].gas for name in ("as published", "defaults")}
    _plot_figures(gases, curves, output_directory)

    variants = {name: {"rms_error": curves[name], "sample_us": times_us[name]} for name in VARIANTS}
    counts = [*(count for count in REPORTED_SAMPLE_COUNTS if count < sample_count), sample_count]
    title = f"RMS error on the paper's test function, median of {len(seeds)} seeds"
    header = ("variant", *(f"{count:,} samples" for count in counts), "µs a sample")
    rows = [
        (name, *(curves[name].get(count, "") for count in counts), times_us[name])
        for name in VARIANTS
    ]
    return BenchmarkResult({"variants": variants}, [Table(title, header, rows)])


def _compute_median_curve(runs: list[TrainingResult]) -> dict[int, float]:
    return {
        sample_count: float(np.median([run.rms_errors[sample_count] for run in runs]))
        for sample_count in runs[0].rms_errors
    }


def _plot_figures(
    gases: dict[str, NeuralGas], curves: dict[str, dict[int, float]], output_directory: Path
) -> None:
    """Draw the paper's figures 1 and 2, the cells, and the learning curves."""
    expected_surfaces = {"Eq. 18": evaluate_test_function(EVALUATION_GRID)}
    learned_surfaces = {
        name: gas.predict(EVALUATION_POINTS).reshape(EVALUATION_GRID.shape)
        for name, gas in gases.items()
    }
    _plot_surfaces(expected_surfaces, output_directory / "neural-gas-1-function.png")
    _plot_surfaces(learned_surfaces, output_directory / "neural-gas-2-learned.png")
    _plot_cells(gases, output_directory / "neural-gas-cells.png")
    _plot_learning_curves(curves, output_directory / "neural-gas-learning.png")


def _plot_surfaces(surfaces: dict[str, Array], path: Path) -> None:
    figure = Figure(figsize=(8, 3.6 * len(surfaces)), layout="constrained")
    rows = figure.subplots(len(surfaces), 2, squeeze=False, subplot_kw={"projection": "3d"})
    for row, (name, values) in zip(rows, surfaces.items(), strict=True):
        for output_index, axes in enumerate(row):
            axes.plot_surface(
                EVALUATION_GRID[..., 0],
                EVALUATION_GRID[..., 1],
                values[..., output_index],
                cmap="viridis",
            )
            axes.set(title=f"{name}: z{output_index + 1}", xlabel="x", ylabel="y")
    figure.savefig(path, dpi=FIGURE_DPI)


def _plot_cells(gases: dict[str, NeuralGas], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    for axes, (name, gas) in zip(figure.subplots(1, len(gases)), gases.items(), strict=True):
        for edge in gas.cells.get_edges():
            axes.plot(*gas.cells.positions[edge].T, color="silver")
        axes.plot(*gas.cells.positions.T, "o")
        axes.set(title=name, xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    figure.savefig(path, dpi=FIGURE_DPI)


def _plot_learning_curves(curves: dict[str, dict[int, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        line_style = "--" if name.startswith(("+", "-")) else "-"
        axes.loglog(list(curve), list(curve.values()), line_style, label=name)
    axes.set(xlabel="samples", ylabel="RMS error")
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=FIGURE_DPI)
