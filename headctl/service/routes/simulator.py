"""Routes that edit the simulated scene, and read the PID baseline."""

from asyncio import to_thread
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import Field

from headctl.fields import Number
from headctl.service.context import ContextDependency
from headctl.service.status import Scene
from headctl.types import Pair

router = APIRouter(tags=["simulator"])
NOT_SIMULATED_MESSAGE = "this route needs the simulated camera (`camera: sim`)"
DragFraction = Annotated[Number, Field(ge=-0.5, le=0.5)]


class SceneBody(Scene):
    drag: tuple[DragFraction, DragFraction] = Field(
        (0, 0), description="Move the target right and down, by fractions of the image size"
    )


@router.get("/sim")
async def get_scene(context: ContextDependency) -> Scene:
    return await update_scene(context, SceneBody())


@router.patch("/sim")
async def update_scene(context: ContextDependency, body: SceneBody) -> Scene:
    """Update only the scene fields that are in the body."""
    simulation = context.application.simulation
    if simulation is None:
        raise HTTPException(409, NOT_SIMULATED_MESSAGE)
    scene_editor = simulation.scene_editor
    for field_name in body.model_fields_set - {"drag"}:
        setattr(scene_editor, field_name, getattr(body, field_name))
    if any(body.drag):
        scene_editor.drag_target(*body.drag)
    return Scene.model_validate(scene_editor, from_attributes=True)


@router.get("/sim/pid")
async def get_pid_errors(context: ContextDependency) -> list[Pair]:
    """Return the tracking error of a tuned PID controller on a copy of the simulated head, as
    pairs of age in seconds and error in pixels. The list is empty for the few seconds of tuning."""
    if context.get_pid_errors_px is None:
        if context.application.start_baseline is None:
            raise HTTPException(409, NOT_SIMULATED_MESSAGE)
        context.get_pid_errors_px = context.application.start_baseline()
    return await to_thread(context.get_pid_errors_px)
