"""Predict the joint angles by running the plant model on the commands that were sent."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from headctl.learning.plant_model import (
    SIMULATION_STEP_S,
    PlantModel,
    compute_mean_setpoints_deg,
    create_rest_state,
    simulate_servos,
)
from headctl.tuning import get_config
from headctl.types import Array, Pair

COMMAND_HISTORY_WINDOW_S = 15.0  # of the commands that are kept for system identification
HISTORY_STEP_COUNT = round(3.0 / SIMULATION_STEP_S)  # of the simulated angles that are kept
INITIAL_COMMAND_TIME_S = -1e9  # before any real time, but finite, for interpolation


@dataclass(frozen=True)
class JointStatePredictorConfig:
    # A new plant model is simulated for this long before the oldest frame that it must explain.
    warm_up_s: float = 0.5


class JointStatePredictor:
    def __init__(self, start_deg: Array) -> None:
        self.plant_model = PlantModel()
        self.time_s = math.nan  # of `state`: the last whole simulation step before now
        self.state = create_rest_state(start_deg)
        # Rows of (time, pan, tilt).
        self._commands: deque[tuple[float, ...]] = deque(
            [(INITIAL_COMMAND_TIME_S, *start_deg.tolist())]
        )
        # One entry for each simulation step, up to `time_s`.
        self._angle_history_deg = deque([start_deg.tolist()], maxlen=HISTORY_STEP_COUNT)
        # Pairs of (time, state), from which the simulation can be repeated.
        self._checkpoints: deque[tuple[float, Array]] = deque(maxlen=HISTORY_STEP_COUNT)
        self._config = get_config(JointStatePredictorConfig)

    @property
    def last_command_s(self) -> float:
        return self._commands[-1][0]

    @property
    def setpoint_deg(self) -> Array:
        return np.array(self._commands[-1][1:])

    @property
    def settled_s(self) -> float:
        """Frames after this time show the head at rest."""
        return self.last_command_s + self.plant_model.settling_time_s

    def add_command(self, time_s: float, setpoint_deg: Pair) -> None:
        self._commands.append((time_s, *setpoint_deg))
        while self._commands[1][0] < time_s - COMMAND_HISTORY_WINDOW_S:
            self._commands.popleft()

    def get_command_history(self, since_s: float) -> Array:
        """Return rows of (time, pan, tilt), from the command that was in force at `since_s`."""
        commands = []
        for command in reversed(self._commands):
            commands.append(command)
            if command[0] <= since_s:
                break
        return np.array(commands[::-1], dtype=float)

    def advance_time(self, now_s: float) -> None:
        """Simulate every whole step up to `now_s`. After a long gap, simulate only its end."""
        elapsed_s = now_s - self.time_s
        if math.isnan(elapsed_s) or elapsed_s >= 2 * HISTORY_STEP_COUNT * SIMULATION_STEP_S:
            self.time_s = now_s - HISTORY_STEP_COUNT * SIMULATION_STEP_S
            self._checkpoints.clear()
        step_count = int((now_s - self.time_s) / SIMULATION_STEP_S)
        if step_count <= 0:
            return
        self._checkpoints.append((self.time_s, self.state))
        commands = self.get_command_history(self.time_s)
        setpoints_deg = compute_mean_setpoints_deg(commands, self.time_s, step_count)
        angles_deg, self.state = simulate_servos(
            self.plant_model.parameter_table, self.state, setpoints_deg
        )
        self._angle_history_deg.extend(angles_deg.tolist())
        self.time_s += step_count * SIMULATION_STEP_S

    def set_plant_model(self, plant_model: PlantModel) -> None:
        """Use `plant_model` from now on, and simulate again for the frames still in transit."""
        self.plant_model = plant_model
        now_s = self.time_s
        restart_s = now_s - plant_model.delay_s - self._config.warm_up_s
        while self._checkpoints and self.time_s > restart_s:
            self.time_s, self.state = self._checkpoints.pop()
        if now_s > self.time_s:
            step_count = round((now_s - self.time_s) / SIMULATION_STEP_S)
            for _ in range(min(step_count, len(self._angle_history_deg) - 1)):
                self._angle_history_deg.pop()
            self.advance_time(now_s + SIMULATION_STEP_S / 2)

    def get_delayed_angles_deg(self, frame_s: float) -> Array:
        """Return the joint angles one delay before `frame_s`, which that frame should show."""
        history_deg = self._angle_history_deg
        age_steps = (self.time_s - frame_s + self.plant_model.delay_s) / SIMULATION_STEP_S
        # `age_steps` is NaN until the first call of `advance_time`, and then becomes 0 too.
        age_steps = min(age_steps, len(history_deg) - 1) if age_steps > 0 else 0.0
        pan_deg, tilt_deg = history_deg[-1 - int(age_steps)]
        earlier_pan_deg, earlier_tilt_deg = history_deg[-1 - math.ceil(age_steps)]
        fraction = age_steps % 1
        pan_deg += fraction * (earlier_pan_deg - pan_deg)
        tilt_deg += fraction * (earlier_tilt_deg - tilt_deg)
        return np.array((pan_deg, tilt_deg))
