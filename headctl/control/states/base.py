"""What every state receives, and what it may return."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from headctl.control.joint_range import JointRange
from headctl.control.messages import Mode
from headctl.control.settings import FollowSettings
from headctl.diagnostics import Diagnostic
from headctl.estimation.monitor.model_monitor import ModelStatus
from headctl.estimation.state_estimate import StateEstimate
from headctl.learning.identification import ModelFit
from headctl.learning.model_events import ModelOwner
from headctl.learning.neural_gas.target_loop import TargetLoop
from headctl.types import Array


class Event(Enum):
    TARGET_FOUND = auto()
    TARGET_LOST = auto()
    MODEL_NEEDED = auto()  # there is none, or it is unverified
    MODEL_MISMATCH = auto()  # the image motion differs from the prediction, or a joint stalls
    NO_RESPONSE = auto()  # the image does not move
    DONE = auto()
    SCAN = auto()
    TRAIN_ON_BACKGROUND = auto()
    TRAIN_ON_TARGET = auto()


@dataclass
class TrainingProgress:
    """A request for practice, and how far it has got. It outlasts a check of the model."""

    round_count: int
    start_deg: Array
    range_deg: Array  # rows (low, high), narrowed wherever the picture has not responded
    completed_count: int = 0
    target_loop: TargetLoop | None = None  # while a gas is learned from nothing, before the rounds


@dataclass(frozen=True)
class ControlContext:
    now_s: float
    dt_s: float  # since the previous step
    estimate: StateEstimate
    settings: FollowSettings
    setpoint_deg: Array  # the previous one
    home_deg: Array
    limits_deg: Array  # rows (low, high), narrowed by any obstruction
    joint_range: JointRange
    max_speed_deg_s: float
    is_model_valid: bool
    is_model_provisional: bool  # its gas is from the target loop, and its plant is not identified
    check_reason: Diagnostic  # of the latest check of the model
    trial_fit: ModelFit | None  # the best fit so far, during identification
    is_dynamic_scene: bool  # recent fits attribute most image motion to the scene
    training: TrainingProgress | None
    model_owner: ModelOwner  # receives the actor-critic's samples
    rng: np.random.Generator

    @property
    def explored_limits_deg(self) -> Array:
        """`limits_deg`, narrowed to near where the picture has responded."""
        return self.joint_range.get_explored_limits_deg(self.limits_deg)

    @property
    def is_movable(self) -> NDArray[np.bool]:
        """For each joint."""
        return np.asarray(self.limits_deg[0] < self.limits_deg[1])

    @property
    def alarm(self) -> Event | None:
        status = self.estimate.model_status
        if status is ModelStatus.NO_RESPONSE:
            return Event.NO_RESPONSE
        return None if status is ModelStatus.VALID and self.is_model_valid else Event.MODEL_MISMATCH


@dataclass(frozen=True)
class Setpoint:
    """Move the joints to `angles_deg`. None holds them."""

    angles_deg: Array | None = None
    is_slow: bool = False


@dataclass(frozen=True)
class ReferenceTrajectory:
    """Keep the camera on these angles, at the planner's `HORIZON_S`."""

    angles_deg: Array


class State(ABC):
    mode: Mode
    reason: Diagnostic
    progress: float | None = None  # of learning
    # These are read by the next state.
    recovery_pose_deg: Array | None = None  # if not where the picture last responded
    failure: Diagnostic | None = None
    failed_attempt_count = 0  # of consecutive identifications
    edge_loss_count = 0  # of consecutive targets that were lost at the picture's edge

    def __init__(self, context: ControlContext, previous: "State | None") -> None:
        self.entered_s = context.now_s

    @abstractmethod
    def step(self, context: ControlContext) -> Setpoint | ReferenceTrajectory | Event: ...
