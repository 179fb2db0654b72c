"""The Gauss-Sigmoid paper's comparison of three networks on the hill-car task (its section 5)."""

import math
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from headctl.bench.harness.runner import BenchmarkResult, Table, run_in_parallel
from headctl.experiments import hill_car_figures
from headctl.experiments.hill_car_optimum import compute_optimal_policy, find_turning_point
from headctl.learning import ActorCritic, Network
from headctl.types import Array
from sim.hill_car import (
    INITIAL_STATES,
    MAX_FORCE,
    MAX_SPEED,
    MAX_STEPS,
    run_episodes,
    step_dynamics,
)

TRAINING_STEP_COUNT = 300_000  # the paper's
EVALUATION_INTERVAL_STEPS = 5000
EARLY_EVALUATION_INDEX = 30_000 // EVALUATION_INTERVAL_STEPS - 1
VALLEY_POSITION = -0.5
VALLEY_START_STATE = np.array([[VALLEY_POSITION, 0.0]])
# Departure: the learning rates decay exponentially, from this fraction of a run to this scale at
# its end. The paper's are constant, and with those the policy does not converge.
DECAY_START_FRACTION = 0.4
FINAL_LEARNING_RATE_SCALE = 0.05


@dataclass(frozen=True)
class AgentSpec:
    create_network: Callable[..., Network]
    discount: float = 0.98
    actor_gain: float = 4.0


NETWORK_SPECS = {
    "sigmoid": AgentSpec(Network.sigmoid, actor_gain=5),
    "rbf": AgentSpec(Network.rbf),
    "gauss-sigmoid": AgentSpec(Network.gauss_sigmoid, discount=0.97, actor_gain=12),
}
SMALL_GRID_SPECS = {
    f"{size}x{size} {name}": AgentSpec(
        partial(Network.gauss_sigmoid, (size, size), learn_gaussians=should_learn_gaussians)
    )
    for size in (8, 5)
    for name, should_learn_gaussians in (("fixed", False), ("learned", True))
}


@dataclass(frozen=True)
class TrainingResult:
    agent: ActorCritic
    learning_curve: list[float]  # mean steps at each evaluation; a failure counts as `MAX_STEPS`
    solved_count: int
    valley_trajectory: Array  # rows of (x, v), from `VALLEY_START_STATE`
    duration_s: float

    @property
    def back_swing_count(self) -> int:
        """The number of reversals from leftward to rightward motion, on the left slope."""
        positions, velocities = self.valley_trajectory.T
        is_reversal = (velocities[:-1] < 0) & (velocities[1:] >= 0)
        return int((is_reversal & (positions[1:] < VALLEY_POSITION)).sum())

    @property
    def early_mean_steps(self) -> float:
        """The learning curve at `EARLY_EVALUATION_INDEX`, or NaN if the run was shorter."""
        if len(self.learning_curve) <= EARLY_EVALUATION_INDEX:
            return math.nan
        return self.learning_curve[EARLY_EVALUATION_INDEX]


def train_agent(
    spec: AgentSpec, seed: int, evaluation_states: Array, step_count: int = TRAINING_STEP_COUNT
) -> TrainingResult:
    """Train on episodes from random states, and evaluate without noise from `evaluation_states`."""
    start_s = time.perf_counter()
    rng = random.Random(seed)
    agent = ActorCritic(
        spec.create_network(seed=seed), seed, discount=spec.discount, actor_gain=spec.actor_gain
    )

    def compute_forces(positions: Array, velocities: Array) -> Array:
        states = np.column_stack([positions, velocities / MAX_SPEED])
        return MAX_FORCE * agent.predict_action(states)[:, 0]

    choice = None
    learning_curve = []
    steps_to_goal = np.zeros(0)
    for step_number in range(1, step_count + 1):
        if choice is None:
            position = rng.uniform(-1, 1)
            velocity = rng.uniform(-MAX_SPEED, MAX_SPEED)
            episode_step_count = 0
            choice = agent.choose((position, velocity / MAX_SPEED))
        position, velocity = step_dynamics(position, velocity, MAX_FORCE * float(choice.action[0]))
        reward = 1.0 if position >= 1 else 0.0
        next_choice = None  # at either end of the track, P(xₜ) is 0 in Eq. 8
        if -1 <= position < 1:
            next_choice = agent.choose((position, velocity / MAX_SPEED))
        agent.reinforce(choice, reward, next_choice)
        episode_step_count += 1
        choice = next_choice if episode_step_count < MAX_STEPS else None

        if step_number % EVALUATION_INTERVAL_STEPS == 0 or step_number == step_count:
            steps_to_goal, _ = run_episodes(compute_forces, evaluation_states)
            learning_curve.append(float(np.minimum(steps_to_goal, MAX_STEPS).mean()))
            agent.learning_rate_scale = _compute_learning_rate_scale(step_number / step_count)

    _, trajectories = run_episodes(compute_forces, VALLEY_START_STATE)
    return TrainingResult(
        agent=agent,
        learning_curve=learning_curve,
        solved_count=int(np.isfinite(steps_to_goal).sum()),
        valley_trajectory=trajectories[..., 0],
        duration_s=time.perf_counter() - start_s,
    )


def _compute_learning_rate_scale(run_fraction: float) -> float:
    decay_fraction = max(run_fraction - DECAY_START_FRACTION, 0) / (1 - DECAY_START_FRACTION)
    return float(FINAL_LEARNING_RATE_SCALE**decay_fraction)


def run_hill_car_experiment(
    seeds: range, step_count: int, output_directory: Path, network_name: str | None = None
) -> BenchmarkResult:
    """Train every network, or only `network_name`, and write the figures to `output_directory`."""
    optimal_step_counts, _ = run_episodes(compute_optimal_policy(), INITIAL_STATES)
    is_feasible = np.isfinite(optimal_step_counts)
    feasible_states = INITIAL_STATES[is_feasible]
    optimal_mean_steps = float(optimal_step_counts[is_feasible].mean())

    specs = NETWORK_SPECS | SMALL_GRID_SPECS
    if network_name:
        specs = {network_name: NETWORK_SPECS[network_name]}
    jobs = [(spec, seed, feasible_states, step_count) for spec in specs.values() for seed in seeds]
    results = iter(run_in_parallel("training", train_agent, jobs))
    runs_by_name = {name: [next(results) for _ in seeds] for name in specs}
    _plot_figures(runs_by_name, optimal_mean_steps, output_directory)

    task = {
        "feasible": len(feasible_states),
        "starts": len(INITIAL_STATES),
        "optimal_steps": optimal_mean_steps,
        "must_pass_x": find_turning_point(),
    }
    summaries = {
        name: _summarise_runs(runs, optimal_mean_steps, len(feasible_states))
        for name, runs in runs_by_name.items()
    }
    data = task | {
        "networks": {name: summaries[name] for name in specs if name in NETWORK_SPECS},
        "small_grids": {name: summaries[name] for name in specs if name in SMALL_GRID_SPECS},
    }
    header = ("network", *next(iter(summaries.values())))
    rows = [(name, *summary.values()) for name, summary in summaries.items()]
    tables = [
        Table("The task", list(task), [list(task.values())]),
        Table(f"After {step_count:,} steps, median of {len(seeds)} seeds", header, rows),
    ]
    return BenchmarkResult(data, tables)


def _summarise_runs(
    runs: list[TrainingResult], optimal_mean_steps: float, feasible_count: int
) -> dict[str, Any]:
    mean_steps = float(np.median([run.learning_curve[-1] for run in runs]))
    return {
        "solved": int(np.median([run.solved_count for run in runs])),
        "mean_steps": mean_steps,
        "over_optimum_percent": 100 * (mean_steps / optimal_mean_steps - 1),
        "seeds_solving_all": sum(run.solved_count == feasible_count for run in runs),
        "back_swings": int(np.median([run.back_swing_count for run in runs])),
        "mean_steps_at_30000": float(np.median([run.early_mean_steps for run in runs])),
        "seconds": float(np.median([run.duration_s for run in runs])),
    }


def _plot_figures(
    runs_by_name: dict[str, list[TrainingResult]], optimal_mean_steps: float, output_directory: Path
) -> None:
    def select_median_agents(names: Iterable[str]) -> hill_car_figures.AgentTrajectories:
        agents = {}
        for name in names:
            runs = sorted(runs_by_name[name], key=lambda run: run.learning_curve[-1])
            median_run = runs[len(runs) // 2]
            agents[name] = (median_run.agent, median_run.valley_trajectory)
        return agents

    network_names = [name for name in runs_by_name if name in NETWORK_SPECS]
    hill_car_figures.plot_policies(select_median_agents(network_names), output_directory)
    curves = {
        name: np.median([run.learning_curve for run in runs_by_name[name]], axis=0)
        for name in network_names
    }
    hill_car_figures.plot_learning_curves(
        curves, EVALUATION_INTERVAL_STEPS, optimal_mean_steps, output_directory
    )
    small_grid_names = [name for name in runs_by_name if name in SMALL_GRID_SPECS]
    if small_grid_names:
        hill_car_figures.plot_gaussians(select_median_agents(small_grid_names), output_directory)
