"""The hill-car task (Maehara, Sugisaka and Shibata, Eq. 1 and 2).

The paper gives no mass, gravity or time step. These values reproduce its 37 feasible initial
states. Boolean masks replace branches, so that the same code is fast on floats and works on arrays.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sim.optics import Array

GRAVITY = 9.81
STEP_S = 0.05
MAX_FORCE = 3.0
MAX_SPEED = 4.0
MAX_STEPS = 200
MIN_POSITION = -1  # an episode fails below this
SUMMIT_POSITION = 1
INITIAL_STATES = np.array(
    [
        (position, velocity)
        for position in np.arange(-7, 8, 2) / 8
        for velocity in np.arange(-5, 6, 2) * 2 / 3
    ]
)

FloatOrArray = TypeVar("FloatOrArray", float, Array)


def _compute_acceleration(position: Any, force: Any) -> Any:
    """Evaluate Eq. 2 with a mass of 1. The slope is the derivative of Eq. 1."""
    left_slope = 2 * position + 1
    right_slope = (1 + 5 * position * position) ** -1.5
    slope = (position < 0) * left_slope + (position >= 0) * right_slope
    cosine = (1 + slope * slope) ** -0.5
    return (force - slope * cosine * GRAVITY) * cosine


def step_dynamics(
    position: FloatOrArray, velocity: FloatOrArray, force: FloatOrArray | float
) -> tuple[FloatOrArray, FloatOrArray]:
    """Return the position and velocity after one fourth-order Runge-Kutta step of `STEP_S`."""
    half_step_s = STEP_S / 2
    k1 = _compute_acceleration(position, force)
    k2 = _compute_acceleration(position + half_step_s * velocity, force)
    k3 = _compute_acceleration(position + half_step_s * (velocity + half_step_s * k1), force)
    k4 = _compute_acceleration(position + STEP_S * (velocity + half_step_s * k2), force)
    next_position = position + STEP_S * (velocity + STEP_S / 6 * (k1 + k2 + k3))
    next_velocity = velocity + STEP_S / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    upper_excess = (next_velocity > MAX_SPEED) * (next_velocity - MAX_SPEED)
    lower_excess = (next_velocity < -MAX_SPEED) * (next_velocity + MAX_SPEED)
    return next_position, next_velocity - (upper_excess + lower_excess)


def run_episodes(
    policy: Callable[[Array, Array], Array], initial_states: Array
) -> tuple[Array, Array]:
    """Run one episode from each (position, velocity) row of `initial_states`.

    Return each episode's step count to the summit (infinite on failure), and the trajectories as
    step × (position, velocity) × episode.
    """
    positions, velocities = initial_states.T
    step_counts = np.full(len(positions), np.inf)
    is_running = np.ones(len(positions), bool)
    trajectory = [(positions, velocities)]
    while is_running.any() and len(trajectory) <= MAX_STEPS:
        next_states = step_dynamics(positions, velocities, policy(positions, velocities))
        positions, velocities = np.where(is_running, next_states, (positions, velocities))
        step_counts[is_running & (positions >= SUMMIT_POSITION)] = len(trajectory)
        is_running &= (positions >= MIN_POSITION) & (positions < SUMMIT_POSITION)
        trajectory.append((positions, velocities))
    return step_counts, np.array(trajectory)
