"""Routes for the status and for motion commands."""

from typing import Annotated, Self

from fastapi import APIRouter, Request
from pydantic import Field, StrictBool, model_validator

from headctl.control.messages import (
    Home,
    Jog,
    Learn,
    LearningSource,
    Look,
    Move,
    Practise,
    Stop,
    Track,
)
from headctl.fields import Number, SignedFraction, StrictModel, UnitFraction
from headctl.service.context import MOTION_COMMAND_DEPENDENCIES, ContextDependency
from headctl.service.routes.presets import PresetName, get_preset
from headctl.service.status import Status

router = APIRouter(tags=["head"])
MAX_ROUND_COUNT = 1000
DEFAULT_PRACTICE_ROUND_COUNT = Practise().rounds


class MoveBody(StrictModel):
    pan_deg: Number | None = Field(None, description="The angle of the first channel's joint")
    tilt_deg: Number | None = None
    relative: StrictBool = False
    preset: PresetName | None = None

    @model_validator(mode="after")
    def _validate_angles_or_preset(self) -> Self:
        has_angle = self.pan_deg is not None or self.tilt_deg is not None
        if has_angle == bool(self.preset) or (self.preset and self.relative):
            raise ValueError("give pan_deg, tilt_deg or both; or a preset alone")
        return self


class Point(StrictModel):
    """A point, as fractions of the image's width and height from its top left corner."""

    x: UnitFraction
    y: UnitFraction


class LearnBody(StrictModel):
    rounds: Annotated[
        int, Field(ge=0, le=MAX_ROUND_COUNT, description="The number of training sweeps to add")
    ] = 0
    source: LearningSource = Field(
        "background",
        description="With `target`, the neural gas learns from the distance of a stationary "
        "target alone, before the plant is identified. A PTZ camera refuses that with 409.",
    )


class PractiseBody(StrictModel):
    rounds: Annotated[
        int, Field(ge=1, le=MAX_ROUND_COUNT, description="The number of training sweeps")
    ] = DEFAULT_PRACTICE_ROUND_COUNT


class JogBody(StrictModel):
    """An offset, as fractions of the image's width and height. Negative is left, or up."""

    right: SignedFraction = 0.0
    down: SignedFraction = 0.0


@router.get("/status")
async def get_status(context: ContextDependency) -> Status:
    return context.get_status()


@router.post("/track", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def start_tracking(context: ContextDependency) -> Status:
    """Follow the target. If there is no valid head model, learn one first."""
    return await context.submit_request(Track())


@router.post("/stop")
async def stop_head(context: ContextDependency, request: Request) -> Status:
    """Stop the head. It stays stopped until `track`, across restarts too."""
    context.command_gate.record_stop(request)
    return await context.submit_request(Stop())


@router.post("/home", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def move_to_home(context: ContextDependency) -> Status:
    """Move to the home pose, and hold it in `manual` mode."""
    return await context.submit_request(Home())


@router.post("/learn", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def start_learning(context: ContextDependency, body: LearnBody | None = None) -> Status:
    """Learn a new head model. The saved model is kept until the new one is valid."""
    body = body or LearnBody()
    return await context.submit_request(Learn(body.rounds, body.source))


@router.post("/practise", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def start_practice(context: ContextDependency, body: PractiseBody | None = None) -> Status:
    """Sweep the room `rounds` times, and add the samples to the current head model."""
    return await context.submit_request(Practise((body or PractiseBody()).rounds))


@router.post("/jog", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def jog_view(context: ContextDependency, body: JogBody) -> Status:
    """Turn the view by `right` and `down`, in `manual` mode. Successive requests accumulate."""
    return await context.submit_request(Jog(body.right, body.down))


@router.post("/move", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def move_head(context: ContextDependency, body: MoveBody) -> Status:
    """Move to joint angles or to a preset, in `manual` mode. With `relative`, the angles are
    offsets from the current setpoint."""
    pose = get_preset(context, body.preset) if body.preset else body
    return await context.submit_request(Move(pose.pan_deg, pose.tilt_deg, body.relative))


@router.post("/look", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def look_at_point(context: ContextDependency, body: Point) -> Status:
    """Turn to an image point in one step of the learned model, and hold there in `manual` mode."""
    return await context.submit_request(Look(body.x, body.y))
