"""The learned model of one head."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID, uuid4

import numpy as np
from numpy.typing import NDArray

from headctl.learning.actor_critic.learner import ActorCritic
from headctl.learning.actor_critic.networks import Network
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.plant_model import PlantModel
from headctl.learning.speed_table import SpeedTable
from headctl.types import Array

ACTOR_GRID_SHAPE = (4, 3)
ACTOR_HIDDEN_UNIT_COUNT = 12
ACTOR_OUTPUT_COUNT = 3  # the value, and two actions
ACTOR_SAMPLES_PER_VERSION = 30  # about one second
MAX_ARCHIVED_MODELS = 4
ModelType = TypeVar("ModelType")


def select_models_to_keep(
    newest_first: list[ModelType], get_sample_count: Callable[[ModelType], int]
) -> list[ModelType]:
    """Return the replaced models to archive: the one with the most samples, then the newest."""
    most_trained = max(newest_first, key=get_sample_count)
    others = [model for model in newest_first if model is not most_trained]
    return [most_trained, *others][:MAX_ARCHIVED_MODELS]


def get_active_joint_mask(dead_joint: int | None) -> NDArray[np.bool]:
    return np.array([axis != dead_joint for axis in range(2)])


def create_actor() -> ActorCritic:
    return ActorCritic(
        Network.gauss_sigmoid(
            grid=ACTOR_GRID_SHAPE, outputs=ACTOR_OUTPUT_COUNT, hidden=ACTOR_HIDDEN_UNIT_COUNT
        )
    )


@dataclass(frozen=True)
class HeadModel:
    """An immutable model. The trainer publishes a new one for each change."""

    gas: HeadGas
    plant_model: PlantModel
    actor: ActorCritic | None = None  # None until the actor-critic policy has been used
    actor_sample_count: int = 0
    dead_joint: int | None = None  # a joint with no response; its gain in the gas is a placeholder
    speed_tables: tuple[SpeedTable, SpeedTable] | None = None  # of a velocity-controlled head
    exploration_noise: Array | None = None  # the actor's latest draw; not saved
    lineage_id: UUID = field(default_factory=uuid4)  # shared by the updates of one identified model

    @property
    def active_joint_mask(self) -> NDArray[np.bool]:
        return get_active_joint_mask(self.dead_joint)

    def copy(self) -> "HeadModel":
        return copy.deepcopy(self)

    @property
    def version(self) -> object:
        """A value to compare for equality. It changes when a learned parameter does."""
        return (
            self.plant_model,
            self.dead_joint,
            self.gas.rule.local_maps.tobytes(),
            self.gas.rule.base_inverse_jacobian_deg_per_px.tobytes(),
            self.actor_sample_count // ACTOR_SAMPLES_PER_VERSION,
            [
                (table.log_rates.round(2).tobytes(), table.position_feedback_sign)
                for table in self.speed_tables or ()
            ],
        )
