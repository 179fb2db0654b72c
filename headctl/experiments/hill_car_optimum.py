"""The optimal policy for the hill-car task, by value iteration."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.optimize import brentq

from headctl.types import Array
from sim.hill_car import MAX_FORCE, MAX_SPEED, run_episodes, step_dynamics

GRID_SIZE = 401
FORCES = np.array([-1.0, 0.0, 1.0]) * MAX_FORCE
DISCOUNT = 0.98
ITERATION_COUNT = 70  # more than the steps of the longest optimal trajectory
TURNING_POINT_BRACKET = (-0.99, -0.55)


def compute_optimal_policy() -> Callable[[Array, Array], Array]:
    """Return a function from positions and velocities to the optimal forces."""
    values = np.zeros((GRID_SIZE, GRID_SIZE))

    def interpolate_values(positions: Array, velocities: Array) -> Array:
        indices = np.array([positions + 1, velocities / MAX_SPEED + 1]) * (GRID_SIZE - 1) / 2
        interior_values = map_coordinates(values, indices, order=1, mode="nearest")
        return np.where(
            positions >= 1, 1.0, np.where(positions < -1, 0.0, DISCOUNT * interior_values)
        )

    def select_forces(positions: Array, velocities: Array) -> Array:
        action_values = [
            interpolate_values(*step_dynamics(positions, velocities, force))
            for force in FORCES.tolist()
        ]
        return np.asarray(FORCES[np.argmax(action_values, axis=0)])

    axis = np.linspace(-1, 1, GRID_SIZE)
    grid_positions, grid_velocities = np.meshgrid(axis, axis * MAX_SPEED, indexing="ij")
    next_states = [
        step_dynamics(grid_positions, grid_velocities, force) for force in FORCES.tolist()
    ]
    for _ in range(ITERATION_COUNT):
        values = np.max([interpolate_values(*states) for states in next_states], axis=0)
    return select_forces


def find_turning_point() -> float:
    """Return the largest x on the left slope from which full force takes a car at rest to the top.

    The paper gives −0.74.
    """

    def apply_full_force(positions: Array, velocities: Array) -> Array:
        return np.full_like(positions, MAX_FORCE)

    def compute_success_sign(start_position: float) -> float:
        _, trajectory = run_episodes(apply_full_force, np.array([[start_position, 0.0]]))
        return 0.5 if trajectory[:, 0].max() >= 1 else -0.5

    return float(brentq(compute_success_sign, *TURNING_POINT_BRACKET, xtol=1e-4))
