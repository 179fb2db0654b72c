"""Routes that set the target type, and pick one of its candidates."""

from asyncio import to_thread
from typing import Annotated, Self

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, Field, StrictInt, model_validator

from headctl.control.messages import CancelPick, Pick
from headctl.fields import StrictModel, UnitFraction
from headctl.runtime.loop import Retarget
from headctl.service.context import MOTION_COMMAND_DEPENDENCIES, ContextDependency, ServiceContext
from headctl.service.routes.motion import Point
from headctl.service.status import Status
from headctl.vision.detectors.colour import sample_colour
from headctl.vision.detectors.registry import normalise_target
from headctl.vision.detectors.selection import SelectionTracker
from headctl.vision.types import Detector

router = APIRouter(tags=["target"])
MAX_TARGET_NAME_LENGTH = 80
MAX_BOX_EDGE_FRACTION = 1.001  # 1, with a tolerance for rounding


def _normalise_target_name(target: str) -> str:
    return "color" if target.strip().lower() in ("color", "colour") else normalise_target(target)


def _validate_box_bounds(box: tuple[float, ...]) -> tuple[float, ...]:
    left, top, width, height = box
    if max(left + width, top + height) > MAX_BOX_EDGE_FRACTION:
        raise ValueError("the box is not inside the image: x + width or y + height is over 1")
    return box


NormalisedBox = Annotated[
    tuple[UnitFraction, UnitFraction, UnitFraction, UnitFraction],
    AfterValidator(_validate_box_bounds),
    Field(description="x, y, width and height, as fractions of the image size"),
]


class PickBody(StrictModel):
    """Either a point, as fractions of the image size, or a candidate's id from the status."""

    x: UnitFraction | None = None
    y: UnitFraction | None = None
    id: StrictInt | None = None

    @model_validator(mode="after")
    def _validate_point_or_id(self) -> Self:
        is_point_only = self.x is not None and self.y is not None and self.id is None
        is_id_only = self.x is None and self.y is None and self.id is not None
        if not (is_point_only or is_id_only):
            raise ValueError("give either x and y, or an id")
        return self


class TargetName(StrictModel):
    target: str


class TargetBody(StrictModel):
    target: Annotated[
        str,
        Field(max_length=MAX_TARGET_NAME_LENGTH, examples=["face"]),
        AfterValidator(_normalise_target_name),
    ]
    box: NormalisedBox | None = Field(None, description="For `select`: the region to follow")
    point: Point | None = Field(None, description="For `color`: the point to sample the colour at")

    @model_validator(mode="after")
    def _validate_target_options(self) -> Self:
        if (self.target == "color") != (self.point is not None):
            raise ValueError("`color` with no colour needs a point, and no other target takes one")
        if self.box and self.target != "select":
            raise ValueError("only the target `select` takes a box")
        return self


async def load_detector(context: ServiceContext, target_name: str) -> Detector:
    """Create the detector in a thread. Raise 424 if its model file cannot be read or downloaded."""
    try:
        return await to_thread(context.application.create_detector, target_name)
    except OSError as error:
        raise HTTPException(424, str(error)) from None


@router.get("/target")
async def get_target(context: ContextDependency) -> TargetName:
    return TargetName(target=context.application.target)


@router.put("/target")
async def set_target(context: ContextDependency, body: TargetBody) -> TargetName:
    """Set the target to follow, and return its normalised name."""
    image = context.loop.snapshot.frame.image
    target_name = body.target
    if body.point:
        target_name = f"color:{sample_colour(image, body.point.x, body.point.y)}"
    detector = await load_detector(context, target_name)
    if body.box and isinstance(detector, SelectionTracker):
        try:
            await to_thread(detector.select_box, image, body.box)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
    await context.submit_request(Retarget(detector))
    context.application.set_target(target_name)
    context.application.overrides.set_overrides({"target": target_name})
    await context.save_overrides()
    if body.point:
        await context.submit_request(Pick((body.point.x, body.point.y)))
    return TargetName(target=target_name)


@router.post("/pick", dependencies=MOTION_COMMAND_DEPENDENCIES)
async def pick_candidate(context: ContextDependency, body: PickBody) -> Status:
    """Lock on to the candidate with this `id`, or to the one nearest the point (`x`, `y`)."""
    point = None if body.x is None or body.y is None else (body.x, body.y)
    return await context.submit_request(Pick(point, body.id))


@router.delete("/pick")
async def cancel_pick(context: ContextDependency) -> Status:
    """Cancel the pick, so that `follow.attention` selects the target again."""
    return await context.submit_request(CancelPick())
