"""Updates of the model that do not come from a fit.

Estimation and control send these to the trainer, the only writer of the model. Each is a pure
function from one model to the next.
"""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from headctl.learning.actor_critic.learner import ActorCritic
from headctl.learning.identification import MAX_SERVO_PARAMETERS, MIN_SERVO_PARAMETERS
from headctl.learning.model import HeadModel, create_actor
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel, ServoParameters
from headctl.learning.speed_table import SpeedTable
from headctl.types import Array

# The excitation is too slow to show a PTZ motor's acceleration, so its estimate starts no higher.
MAX_PTZ_ACCELERATION_DEG_S2 = 500.0
MAX_PTZ_LOST_MOTION_DEG = 1.0


class ModelEvent(ABC):
    should_reset_estimation: ClassVar[bool] = False  # True if the event changes the joints' units

    @abstractmethod
    def apply_to_model(self, model: HeadModel) -> HeadModel: ...


class ModelOwner(Protocol):
    @property
    def model(self) -> HeadModel | None: ...

    def send_event(self, event: ModelEvent) -> HeadModel:
        """Apply `event`, then publish and return the result. `model` must not be None."""


def _copy_speed_tables(model: HeadModel) -> tuple[SpeedTable, SpeedTable]:
    assert model.speed_tables
    return copy.deepcopy(model.speed_tables)


def _copy_or_create_actor(model: HeadModel) -> ActorCritic:
    return copy.deepcopy(model.actor) or create_actor()


@dataclass(frozen=True)
class ZoomChange(ModelEvent):
    """The image scale is multiplied by `factor`, so the gas's steps are divided by it."""

    factor: float

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        return replace(model, gas=model.gas.scale_steps(np.full(2, 1 / self.factor)))


@dataclass(frozen=True)
class SpeedTableZoom(ModelEvent):
    """The speed tables' prediction step for a measured zoom."""

    log_zoom_change: float

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        tables = _copy_speed_tables(model)
        for table in tables:
            table.apply_zoom(self.log_zoom_change)
        return replace(model, speed_tables=tables)


@dataclass(frozen=True)
class UnobservedZoom(ModelEvent):
    """The lens has zoomed unobserved, and only the rate of each of `pivot_steps` is measured."""

    log_zoom_change: float
    pivot_steps: tuple[int, int]

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        tables = _copy_speed_tables(model)
        for table, step in zip(tables, self.pivot_steps, strict=True):
            table.add_zoom_noise(self.log_zoom_change, pivot_step=step)
        return replace(model, speed_tables=tables)


@dataclass(frozen=True)
class SpeedTableReplacement(ModelEvent):
    tables: tuple[SpeedTable, SpeedTable]

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        return replace(model, speed_tables=self.tables)


@dataclass(frozen=True)
class SpeedSample(ModelEvent):
    """One measured rotation, for the measurement update of a joint's speed table."""

    axis: int
    durations_s: Array  # the net time on each step
    rotation_deg: float
    noise_std_deg: float

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        tables = _copy_speed_tables(model)
        tables[self.axis].update_rates(self.durations_s, self.rotation_deg, self.noise_std_deg)
        return replace(model, speed_tables=tables)


@dataclass(frozen=True)
class PositionFeedbackSigns(ModelEvent):
    signs: Array  # of each joint's reported position against its steps; 0 if it is not known

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        tables = _copy_speed_tables(model)
        for table, sign in zip(tables, self.signs, strict=True):
            if sign:
                table.position_feedback_sign = int(sign)
        return replace(model, speed_tables=tables)


@dataclass(frozen=True)
class InitialJointScale(ModelEvent):
    """Each nominal degree of a PTZ model becomes `scales` degrees."""

    scales: Array

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        tables = _copy_speed_tables(model)
        scales = self.scales.tolist()
        for table, scale in zip(tables, scales, strict=True):
            table.log_rates = table.log_rates + math.log(scale)
        pan, tilt = map(_scale_servo, model.plant_model.joints, scales)
        return replace(
            model,
            gas=model.gas.scale_steps(self.scales),
            speed_tables=tables,
            plant_model=PlantModel(model.plant_model.delay_s, (pan, tilt)),
        )


@dataclass(frozen=True)
class JointScaleCorrection(InitialJointScale):
    """An `InitialJointScale` for a model that estimation is already using."""

    should_reset_estimation = True


def _scale_servo(servo: ServoParameters, scale: float) -> ServoParameters:
    acceleration_deg_s2 = max(
        servo.max_acceleration_deg_s2 * scale, MIN_SERVO_PARAMETERS.max_acceleration_deg_s2
    )
    return replace(
        servo,
        max_speed_deg_s=MAX_SERVO_PARAMETERS.max_speed_deg_s,  # the speed table sets the speed
        max_acceleration_deg_s2=min(acceleration_deg_s2, MAX_PTZ_ACCELERATION_DEG_S2),
        dead_band_deg=min(servo.dead_band_deg * scale, MAX_PTZ_LOST_MOTION_DEG),
        backlash_deg=min(servo.backlash_deg * scale, MAX_PTZ_LOST_MOTION_DEG),
    )


@dataclass(frozen=True)
class ExplorationNoiseDraw(ModelEvent):
    """Draw the actor's next exploration noise, creating the actor if there is none."""

    amplitude: float

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        actor = _copy_or_create_actor(model)
        actor.noise_amplitude = self.amplitude
        return replace(model, actor=actor, exploration_noise=actor.draw_noise())


@dataclass(frozen=True)
class ActorSample(ModelEvent):
    """The reward of one action, which is an episode of its own."""

    state: Array
    noise: Array
    reward: float
    learning_rate: float
    actor_gain: float

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        actor = _copy_or_create_actor(model)
        actor.learning_rate_scale = self.learning_rate
        actor.actor_gain = self.actor_gain
        choice = actor.choose(self.state, self.noise)
        actor.reinforce(choice, self.reward, following=None)
        return replace(model, actor=actor, actor_sample_count=model.actor_sample_count + 1)


@dataclass(frozen=True)
class GasReplacement(ModelEvent):
    """The model takes a copy of a gas that has been trained on the target."""

    gas: HeadGas

    def apply_to_model(self, model: HeadModel) -> HeadModel:
        return replace(model, gas=copy.deepcopy(self.gas))
