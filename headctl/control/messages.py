"""The controller's requests and outputs. A user's request is validated on construction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass as validated_dataclass

from headctl.diagnostics import Code
from headctl.estimation.zones import ZoneAims
from headctl.fields import SignedFraction, UnitFraction
from headctl.learning.identification import ModelFit, fit_initial_model, refit_model
from headctl.learning.identification_data import IdentificationData
from headctl.learning.model import HeadModel
from headctl.learning.neural_gas.head_gas import HeadGas
from headctl.learning.neural_gas.samples import FrameHistory, train_gas
from headctl.learning.plant_model import PlantModel
from headctl.observation import Sighting
from headctl.types import Pair

SpeedSteps = tuple[int, int, int]  # a PTZ camera's pan, tilt and zoom
Polygons = tuple[tuple[Pair, ...], ...]
LearningSource = Literal["background", "target"]


class Mode(StrEnum):
    IDLE = "idle"
    LEARNING = "learning"
    TRACKING = "tracking"
    SEARCHING = "searching"
    MANUAL = "manual"
    STOPPED = "stopped"
    FAULT = "fault"


@dataclass(frozen=True)
class Track:
    """Follow the target, after identification if there is no valid model."""


@dataclass(frozen=True)
class Stop:
    """Hold still until `Track`."""


@validated_dataclass(frozen=True)
class Learn:
    """Discard the model and identify a new one, then make `rounds` training sweeps.

    With `source` "target", the gas is first learned from a stationary target's distance alone. The
    present model is kept until that succeeds.
    """

    rounds: NonNegativeInt = 0
    source: LearningSource = "background"


@validated_dataclass(frozen=True)
class Practise:
    """Train the existing model on `rounds` sweeps."""

    rounds: PositiveInt = 24


@dataclass(frozen=True)
class Home:
    """Go to the home pose, and stay there."""


@validated_dataclass(frozen=True)
class Move:
    """Move the joints manually. A joint whose angle is None keeps its setpoint."""

    pan_deg: float | None = None
    tilt_deg: float | None = None
    relative: bool = False


@validated_dataclass(frozen=True)
class Look:
    """Turn to a point, given in fractions of the picture's width and height."""

    x: UnitFraction
    y: UnitFraction


@validated_dataclass(frozen=True)
class Jog:
    """Turn the view by fractions of the picture's width and height. Requests add up."""

    right: SignedFraction = 0.0
    down: SignedFraction = 0.0


@validated_dataclass(frozen=True)
class Pick:
    """Lock on to the candidate nearest `near`, or the one with `id`.

    With neither, drop every track and select the most prominent candidate.
    """

    near: tuple[UnitFraction, UnitFraction] | None = None
    id: int | None = None


@dataclass(frozen=True)
class CancelPick:
    """Let `follow.attention` choose the target again."""


@validated_dataclass(frozen=True)
class RestoreZoneAims:
    """Restore the aim point under which each ignored zone was defined."""

    zone_aims: ZoneAims


@validated_dataclass(frozen=True)
class AddIgnoreZone:
    """Ignore targets in the part of the room that `box` now shows, in fractions of the frame."""

    box: tuple[UnitFraction, UnitFraction, UnitFraction, UnitFraction]


@validated_dataclass(frozen=True)
class Configure:
    changes: dict[str, Any]  # to FollowSettings


@dataclass(frozen=True)
class LoadModel:
    head_model: HeadModel


@dataclass(frozen=True)
class DeviceFault:
    """A device or the video has failed. A `reason` of None clears the fault."""

    reason: str | None
    is_camera_fault: bool = False
    code: Code = Code.SERVO_FAULT


@dataclass(frozen=True)
class ServosRestarted:
    """The servos have restarted, and hold `setpoint_deg`. None means that torque is disabled."""

    setpoint_deg: Pair | None


@dataclass(frozen=True)
class PositionReport:
    """Position feedback from a PTZ camera."""

    pose_deg: Pair


@dataclass(frozen=True)
class FitResult:
    job_id: int
    fit: ModelFit | None
    gas: HeadGas | None = None  # trained on the new samples


@dataclass(frozen=True)
class FitJob:
    """A fit that is too slow for the control step. Any thread may run it, and post the result."""

    job_id: int
    identification_data: IdentificationData
    head_model: HeadModel | None = None  # a copy, for the job to change
    frame_history: FrameHistory | None = None
    initial_plant_model: PlantModel | None = None  # from the last fit during identification

    def run(self) -> FitResult:
        """Return the result. Raise FloatingPointError if any of its values is not finite."""
        result = self._compute_result()
        arrays: list[ArrayLike] = []
        if fit := result.fit:
            arrays += [fit.inverse_jacobian, fit.regularised_inverse_jacobian]
            arrays += [fit.plant_model.delay_s, fit.plant_model.parameter_table]
        if gas := result.gas:
            arrays += [gas.rule.local_maps, gas.rule.covariance, gas.cells.positions]
        if not all(np.isfinite(array).all() for array in arrays):
            raise FloatingPointError(f"the result of fit job {self.job_id} is not finite")
        return result

    def _compute_result(self) -> FitResult:
        data = self.identification_data
        if not (self.head_model and self.frame_history):
            return FitResult(self.job_id, fit_initial_model(data, self.initial_plant_model))
        fit = refit_model(data, self.head_model)
        gas = self.head_model.gas
        previous_sample_count = gas.sample_count
        train_gas(gas, self.frame_history, data.commands, (fit or self.head_model).plant_model)
        has_new_samples = gas.sample_count > previous_sample_count
        return FitResult(self.job_id, fit, gas if has_new_samples else None)


Request = (
    Track
    | Stop
    | Learn
    | Practise
    | Home
    | Move
    | Look
    | Jog
    | Pick
    | CancelPick
    | AddIgnoreZone
    | RestoreZoneAims
    | Configure
    | LoadModel
    | DeviceFault
    | ServosRestarted
    | PositionReport
    | FitResult
)


@dataclass(frozen=True)
class Candidate:
    """A visible track that could become the target."""

    id: int
    detection: Sighting
    age_s: float
    moved: bool  # against the background, at any time
    followed: bool
    ignored: bool  # it is in an ignored zone


@dataclass(frozen=True)
class Bearing:
    """The joint angles that would aim at the target, and how fast it moves against the room."""

    pan_deg: float
    tilt_deg: float
    pan_deg_s: float
    tilt_deg_s: float


@dataclass(frozen=True)
class Report:
    """The controller's state at one moment."""

    mode: Mode
    reason: str
    reason_code: Code
    pose_deg: Pair  # as commanded
    target: Sighting | None
    error_px: float | None
    prediction_px: Pair | None  # the predicted target position, in this frame
    progress: float  # of learning, 0 to 1
    warnings: tuple[str, ...] = ()
    warning_codes: tuple[Code, ...] = ()  # one for each warning
    candidates: tuple[Candidate, ...] = ()
    is_candidate_present: bool = False  # with hysteresis, so this frame may not show one
    # Computes `zones_px`. It reads only immutable values, so any thread may call it.
    project_zones_px: Callable[[], Polygons] = field(default=tuple, compare=False, repr=False)
    bearing: Bearing | None = None
    picked_id: int | None = None
    is_model_valid: bool = False  # there is a model, and it is verified
    zone_aims: ZoneAims = ()
    gas_sample_count: int = 0
    mean_reward_px: float | None = None  # None until the gas has a reward in this run

    @cached_property
    def zones_px(self) -> Polygons:
        """The ignored zones' corners, in this picture."""
        return self.project_zones_px()

    @property
    def detections(self) -> dict[int, Sighting]:
        """The candidates' detections, by id."""
        return {candidate.id: candidate.detection for candidate in self.candidates}

    @property
    def target_id(self) -> int | None:
        return next((candidate.id for candidate in self.candidates if candidate.followed), None)


@dataclass(frozen=True)
class Action:
    setpoint_deg: Pair | None  # None: send nothing
    fit_job: FitJob | None = None
    speed_steps: SpeedSteps = (0, 0, 0)  # for a head that takes speeds
