"""Routes for presets: named poses, which persist across restarts."""

import unicodedata
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request
from pydantic import AfterValidator

from headctl.service.context import ContextDependency, ServiceContext
from headctl.service.status import Pose
from headctl.types import JOINT_NAMES, Pair

router = APIRouter(tags=["presets"])
MAX_PRESET_COUNT = 32
MAX_PRESET_NAME_LENGTH = 40


def _normalise_preset_name(text: str) -> str:
    """Return `text` in Unicode NFC with its whitespace collapsed, or raise ValueError."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    is_path_segment = "/" not in name and name.strip(".") != ""
    if not (is_path_segment and len(name) <= MAX_PRESET_NAME_LENGTH and name.isprintable()):
        raise ValueError(
            f"a preset's name must have 1 to {MAX_PRESET_NAME_LENGTH} printable characters, "
            "not only dots, and no /"
        )
    return name


PresetName = Annotated[str, AfterValidator(_normalise_preset_name)]


def get_preset(context: ServiceContext, name: str) -> Pose:
    """Return the pose of the preset `name`, or raise a 404 that lists the presets."""
    presets = context.get_status().presets
    if name not in presets:
        raise HTTPException(
            404, f"there is no preset {name!r}; there are: {', '.join(presets) or 'none'}"
        )
    return presets[name]


def _check_joint_limits(pose_deg: Pair, limits_deg: tuple[Pair, Pair]) -> None:
    for joint_name, angle_deg, (low, high) in zip(JOINT_NAMES, pose_deg, limits_deg, strict=True):
        if not low <= angle_deg <= high:
            raise HTTPException(
                422, f"{joint_name}_deg: {angle_deg:g}° is beyond the limits, {low:g}° to {high:g}°"
            )


@router.get("/presets")
async def list_presets(context: ContextDependency) -> dict[str, Pose]:
    return context.get_status().presets


@router.put("/presets/{name:path}")
async def save_preset(
    context: ContextDependency, request: Request, name: PresetName, body: Pose | None = None
) -> dict[str, Pose]:
    """Save a pose as the preset `name`. With no body, save the head's current pose."""
    status = context.get_status()
    overrides = context.application.overrides
    requested_name = unicodedata.normalize("NFC", request.path_params["name"])
    if name in overrides.presets and name != requested_name:
        raise HTTPException(
            409,
            f"the name differs from the preset {name!r} only in its spaces: to replace that "
            "preset, give its exact name",
        )
    pose = body or status.pose
    pose_deg = (pose.pan_deg, pose.tilt_deg)
    _check_joint_limits(pose_deg, status.limits_deg)
    if len(overrides.presets.keys() | {name}) > MAX_PRESET_COUNT:
        raise HTTPException(
            422, f"there are already {MAX_PRESET_COUNT} presets, which is the limit"
        )
    overrides.presets = overrides.presets | {name: pose_deg}
    await context.save_overrides()
    return context.get_status().presets


@router.delete("/presets/{name:path}")
async def delete_preset(context: ContextDependency, name: PresetName) -> dict[str, Pose]:
    get_preset(context, name)  # raises 404 for an unknown name
    overrides = context.application.overrides
    overrides.presets = {
        preset_name: pose_deg
        for preset_name, pose_deg in overrides.presets.items()
        if preset_name != name
    }
    await context.save_overrides()
    return context.get_status().presets
